"""How far bfloat16 is from float32: on either back end, and in Hugging Face's own two kinds of attention.

uv run python benchmarks/published/half_precision.py [MODEL ...]

Each figure is the mean KL divergence of the next token from Hugging Face's in float32, on IOI prompts and their twins.
"""

import sys

import torch
from transformers import AutoModelForCausalLM

from benchmarks.shared import experiment_on, machine
from circuit_assay import Experiment
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.settings import Settings

MODELS = ("EleutherAI/pythia-160m", "HuggingFaceTB/SmolLM2-135M")
N_PROMPTS = 50


def ours(experiment: Experiment) -> torch.Tensor:
    engine = experiment.engine
    outputs = (engine.record(engine.batch(experiment.rows), source).output for source in (engine.clean, engine.twin))
    return torch.cat([engine.model.logits_from(output) for output in outputs])


def theirs(name: str, texts: list[tuple[int, ...]], dtype: torch.dtype, attention: str) -> torch.Tensor:
    """The unembedding is in float32, as ours is, or its rounding would count against Hugging Face alone."""
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, attn_implementation=attention)
    hidden = torch.stack([model.base_model(torch.tensor([text])).last_hidden_state[0, -1] for text in texts])
    return hidden.float() @ model.get_output_embeddings().weight.float().T


@torch.no_grad()
def compare(name: str) -> None:
    model, found = load_model(name, dtype="bfloat16", device="cpu"), {}
    for backend in ("fast", "hooks"):
        experiment = experiment_on(model, Settings(heads="L0H0", n_prompts=N_PROMPTS, backend=backend))
        found[backend] = ours(experiment)
    texts = [getattr(example, side).tokens for side in ("clean", "twin") for example in experiment.examples]
    found |= {attention: theirs(name, texts, torch.bfloat16, attention) for attention in ("sdpa", "eager")}
    exact = theirs(name, texts, torch.float32, "sdpa").double().log_softmax(-1)
    divergences = [(exact.exp() * (exact - logits.double().log_softmax(-1))).sum(-1) for logits in found.values()]
    cells = [f"{each.mean():.3g} ± {each.std() / len(each) ** 0.5:.1g}" for each in divergences]
    print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    print(f"{machine()}\n| model | fast | hooks | Hugging Face's SDPA | its eager attention |")
    for name in sys.argv[1:] or MODELS:
        compare(name)
