"""Peak memory and time of testing 20 features of a random cross-layer transcoder of over 8 GB, for distilgpt2.

uv run python benchmarks/memory/transcoder_memory.py FOLDER

The transcoder is written into FOLDER, unless it is there already.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import yaml
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.shared import machine, timed

MODEL, FEATURES, CLAIMED = "distilgpt2", 106_496, 20
# These model-written prompts and twins differ in the subject's number.
PAIRS = [
    (f"The {noun}s {place}", f"The {noun} {place}")
    for noun in ("key", "book", "cup", "picture")
    for place in ("on the table", "near the door")
]
ACTIVE = 50  # about so many features of a layer fire on a token
CONFIG = {
    "model_name": MODEL,
    "model_kind": "cross_layer_transcoder",
    "feature_input_hook": "hook_resid_mid",
    "feature_output_hook": "hook_mlp_out",
}


def streams() -> list[torch.Tensor]:
    """Return each layer's stream after attention, on the tokens of the prompts and twins but for BOS."""
    model, tokenizer = AutoModelForCausalLM.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL)
    found: list[list[torch.Tensor]] = [[] for _ in model.transformer.h]
    for block, own in zip(model.transformer.h, found, strict=True):
        block.ln_2.register_forward_pre_hook(lambda _, inputs, own=own: own.append(inputs[0][0, 1:]))
    for text in (text for pair in PAIRS for text in pair):
        model.transformer(tokenizer(tokenizer.bos_token + text, return_tensors="pt").input_ids)
    return [torch.cat(own) for own in found]


@torch.no_grad()
def write(folder: Path) -> None:
    """Write the transcoder, and beside it the prompts and a claim of the features that fire most on them."""
    torch.manual_seed(0)
    folder.mkdir(parents=True, exist_ok=True)
    layers, claim = streams(), []
    for layer, stream in enumerate(layers):
        mean, d = stream.mean(0), stream.shape[1]
        encoder = torch.randn(FEATURES, d) / (stream - mean).norm(dim=1).mean()
        before = (stream - mean) @ encoder.T
        threshold = before.flatten().topk(ACTIVE * len(stream)).values[-1]
        strongest = (before * (before > threshold)).sum(0).topk(len(range(layer, CLAIMED, len(layers)))).indices
        claim += [f"clt.{layer}/{number}" for number in strongest.tolist()]
        own = {"W_enc": encoder, "b_enc": -encoder @ mean, "b_dec": 0 * mean, "threshold": threshold.repeat(FEATURES)}
        save_file({f"{name}_{layer}": tensor for name, tensor in own.items()}, folder / f"W_enc_{layer}.safetensors")
        decoder = torch.empty(FEATURES, len(layers) - layer, d).uniform_(-0.02, 0.02)
        save_file({f"W_dec_{layer}": decoder}, folder / f"W_dec_{layer}.safetensors")
    (folder / "config.yaml").write_text(yaml.safe_dump(CONFIG))
    rows = ["clean,corrupt,answer,wrong_answer", *(f"{clean},{twin},are,is" for clean, twin in PAIRS)]
    (folder / "prompts.csv").write_text("\n".join(rows))
    (folder / "claim.yaml").write_text(yaml.safe_dump({"dictionaries": {"clt": "."}, "features": claim}))


@torch.no_grad()
def write_graph(folder: Path) -> None:
    """Pin the features that fire most on the first prompt, with a supernode for each layer. The links are made up."""
    tokenizer, layers, nodes = AutoTokenizer.from_pretrained(MODEL), streams(), []
    ids = tokenizer(prompt := tokenizer.bos_token + PAIRS[0][0]).input_ids
    for layer, stream in enumerate(layers):
        weights = load_file(folder / f"W_enc_{layer}.safetensors")
        before = stream[: len(ids) - 1] @ weights[f"W_enc_{layer}"].T + weights[f"b_enc_{layer}"]
        for size, index in zip(*before.flatten().topk(len(range(layer, CLAIMED, len(layers)))), strict=True):
            position, number = divmod(int(index), FEATURES)
            name = f"{layer}_{number}_{position + 1}"
            nodes.append({"node_id": name, "feature_type": "cross layer transcoder", "activation": float(size)})
    pins, logit = (
        [node["node_id"] for node in nodes],
        f"{len(layers) + 1}_{tokenizer(' are').input_ids[0]}_{len(ids) - 1}",
    )
    supernodes = [[f"layer {n}", *(pin for pin in pins if pin.startswith(f"{n}_"))] for n in range(len(layers))]
    graph = {
        "metadata": {"scan": MODEL, "prompt": prompt, "prompt_tokens": [tokenizer.decode([one]) for one in ids]},
        "qParams": {"pinnedIds": pins, "supernodes": supernodes},
        "nodes": [*nodes, {"node_id": logit, "feature_type": "logit", "is_target_logit": True}],
        "links": [{"source": pin, "target": logit, "weight": 0.1} for pin in pins],
    }
    (folder / "graph.json").write_text(json.dumps(graph))


def measure(label: str, *arguments: object) -> dict:
    """Run a command, print its time and its peak resident memory, and return its JSON."""
    command = [Path(sys.executable).with_name("circuit-assay"), *map(str, arguments), "--json", "--no-cache"]
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, stdout=output)
        seconds, (_, status, usage) = timed(lambda: os.wait4(process.pid, 0))
        assert status == 0, command
        cpu, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9
        print(f"{label}: {seconds:.0f} s ({cpu:.0f} s of CPU), {peak:.2f} GB", flush=True)
        output.seek(0)
        return json.load(output)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for file, writing in (("claim.yaml", write), ("graph.json", write_graph)):
        if not (folder / file).is_file():
            # A child's peak counts what its parent held when it began, so the weights are made in another process.
            writer = multiprocessing.get_context("spawn").Process(target=writing, args=(folder,))
            writer.start()
            writer.join()
    print(f"{machine()}; {sum(file.stat().st_size for file in folder.glob('*.safetensors')) / 1e9:.1f} GB on disk")
    graph = "--model", MODEL, "--circuit", folder / "graph.json", "--dictionary", f"clt={folder}"
    report = measure("the review of a graph", "review", *graph)
    print("It drew", " and ".join(str(result["null"]["n"]) for result in report["results"]), "random circuits.")
    claim = "--model", MODEL, "--circuit", folder / "claim.yaml", "--prompts", folder / "prompts.csv"
    (result,) = measure(f"mediation_v2, {len(PAIRS)} prompts", "run", "mediation_v2", *claim)["results"]
    active = [fit["mean_active"] for fit in result["dictionaries"]["by_name"].values()]
    print(f"It drew {result['null']['n']} random circuits, and {sum(active):.0f} features fire on a token.")
    measure("faithfulness, with 2 random circuits", "run", "faithfulness", *claim, "--n-null", 2)
