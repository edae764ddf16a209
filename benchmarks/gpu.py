"""CUDA against the CPU, and the fast back end against hooks, on a large Llama with random weights.

uv run python benchmarks/gpu.py
"""

import tempfile

import numpy as np
import torch
import transformers

from benchmarks.shared import edge_attributions, machine, save_with_numbers_as_words, timed
from circuit_assay import Site
from circuit_assay.common.experiment.inputs import PromptSpec
from circuit_assay.common.experiment.setup import set_up
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.models.model import Model
from circuit_assay.common.prompts.pairs import Pair
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import Settings
from circuit_assay.common.stats.arithmetic import Array
from circuit_assay.common.stats.estimates import prepare

SIZES = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_attention_heads": 32}
VOCABULARY = 32_000


def save_model(folder: str) -> None:
    torch.manual_seed(0)
    config = transformers.LlamaConfig(vocab_size=VOCABULARY, num_key_value_heads=8, **SIZES)
    with torch.device("cuda"):
        save_with_numbers_as_words(transformers.LlamaForCausalLM(config), folder)


def work(model: Model, backend: str, n_prompts: int) -> tuple[tuple[float, Array], tuple[float, Array]]:
    """Each of 26 heads corrupted at all positions, and every edge's attribution."""
    rng = np.random.default_rng(0)
    heads = [model.graph.heads[index] for index in rng.choice(len(model.graph.heads), 26, replace=False)]
    rows = rng.integers(1, VOCABULARY, (n_prompts, 2, 16)).tolist()
    pairs = tuple(Pair(tuple(one), (*one[:2], *other[2:]), (one[3],), (other[3],)) for one, other in rows)
    experiment = set_up(model, PromptSpec("random", None, pairs), Settings(backend=backend), Reporter())
    effects = [experiment.clean - experiment.clean.patch([Site(head)], experiment.twin) for head in heads]
    seconds, _ = timed(lambda: prepare(effects))
    edges = timed(lambda: edge_attributions(experiment, experiment.rows))
    return (seconds, np.array([effect.per_prompt.values for effect in effects])), edges


def difference(one: Array, other: Array) -> str:
    return f"{np.linalg.norm(one - other) / np.linalg.norm(other):.0e}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        save_model(folder)
        gpu, cpu = (load_model(folder, device=device) for device in ("cuda", "cpu"))
    print(f"{machine()}; {sum(p.numel() for p in gpu.own.parameters()) / 1e9:.1f}B parameters")
    names = "26 heads", "edge attribution"
    for name, (_, ours), (_, theirs) in zip(names, work(gpu, "fast", 4), work(cpu, "fast", 4), strict=True):
        print(f"{name}, 4 prompts: CUDA differs from the CPU by {difference(ours, theirs)}")
    work(gpu, "hooks", 4)  # warms up
    for name, (quick, ours), (slow, theirs) in zip(names, work(gpu, "fast", 50), work(gpu, "hooks", 50), strict=True):
        print(f"{name}, 50 prompts: fast {quick:.2f} s, hooks {slow:.2f} s, differing by {difference(ours, theirs)}")
