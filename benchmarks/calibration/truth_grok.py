"""Trains a one-layer transformer on addition modulo 47 until it generalises, as Nanda et al. 2023 do modulo 113.

OMP_NUM_THREADS=1 uv run python benchmarks/calibration/truth_grok.py build/truth
"""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

MODULUS, WIDTH, HEADS, NEURONS = 47, 64, 4, 128
TRAINED_SHARE, STEPS = 0.6, 4000


class Adder(nn.Module):
    """Its parameters have the names of TransformerLens's native model. It computes only the last token, for speed."""

    def __init__(self) -> None:
        super().__init__()
        self.tok_embed, self.pos = nn.Embedding(MODULUS + 1, WIDTH), nn.Embedding(3, WIDTH)
        self.attn = nn.ModuleDict({name: nn.Linear(WIDTH, WIDTH) for name in "qkvo"})
        self.mlp = nn.ModuleDict({"fc_in": nn.Linear(WIDTH, NEURONS), "fc_out": nn.Linear(NEURONS, WIDTH)})
        self.head = nn.Linear(WIDTH, MODULUS, bias=False)
        for table in self.tok_embed, self.pos:
            nn.init.normal_(table.weight, std=WIDTH**-0.5)

    def forward(self, tokens: Tensor) -> Tensor:
        table = (self.tok_embed.weight[:, None] + self.pos.weight).flatten(0, 1)  # by token and position
        rows, last = tokens * 3 + torch.arange(3), table[-1]
        query = self.attn["q"](last).view(HEADS, -1)
        keys, values = (self.attn[name](table).unflatten(1, (HEADS, -1)) for name in "kv")
        pattern = ((keys * query).sum(-1) / (WIDTH / HEADS) ** 0.5)[rows].softmax(1)
        stream = last + self.attn["o"]((pattern[..., None] * values[rows]).sum(1).flatten(1))
        logits: Tensor = self.head(stream + self.mlp["fc_out"](self.mlp["fc_in"](stream).relu()))
        return logits


def train(folder: Path) -> None:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # weight decay drives unused weights into denormals, which are slow
    pairs = torch.cartesian_prod(torch.arange(MODULUS), torch.arange(MODULUS))[torch.randperm(MODULUS**2)]
    tokens, sums = nn.functional.pad(pairs, (0, 1), value=MODULUS), pairs.sum(1) % MODULUS
    cut, model = int(TRAINED_SHARE * len(pairs)), Adder()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, weight_decay=1.0, betas=(0.9, 0.98))
    for step in range(STEPS + 1):
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(tokens[:cut]).double(), sums[:cut]))
        optimizer.step()
        if step % 250 == 0:
            right = (model(tokens).argmax(1) == sums).float()
            print(
                f"step {step}: accuracy {right[:cut].mean():.3f} trained, {right[cut:].mean():.3f} unseen", flush=True
            )
    config = {"n_layers": 1, "n_heads": HEADS, "d_model": WIDTH, "d_head": WIDTH // HEADS, "d_mlp": NEURONS, "n_ctx": 3}
    config |= {"d_vocab": MODULUS + 1, "d_vocab_out": MODULUS}
    about = {
        "config": config | {"act_fn": "relu", "normalization_type": None},
        "inputs": tokens[cut:].tolist(),
        "logits": model(tokens[cut:]).tolist(),
    }
    weights = {
        f"layers.0.{name}" if name.startswith(("attn", "mlp")) else name: weight
        for name, weight in model.state_dict().items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    save_file(weights, folder / "addition.safetensors")
    (folder / "addition.json").write_text(json.dumps(about))


if __name__ == "__main__":
    train(Path(sys.argv[1]))
