"""Models whose circuits are known from elsewhere, with their prompts and with true and false claims about them.

The files come from `truth_compile.py` and `truth_grok.py`. No true claim here rests on a patch or an ablation.
"""

import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from safetensors.torch import load_file
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.utilities import tracr

from circuit_assay.common.api.arguments import circuit_of
from circuit_assay.common.circuits.circuit import Circuit, Role
from circuit_assay.common.prompts.pairs import Pair
from circuit_assay.common.settings import DEFAULT_PROMPTS
from circuit_assay.common.tasks.task import Task
from circuit_assay.common.units.graph import head
from testbed.trials import without

HEADS_PER_TRUE_HEAD = 50  # in each layer, so that about 2% of random circuits hold a true head
DECOYS = 3  # of each true head
SPARE = 4  # dimensions of the stream that nothing reads
KEY_SHARE = 0.05  # of the embedding's power, from which a frequency counts as a key one

# Each program with the level at which it is whole. In `pattern`, the last letter reaches the answer through MLPs alone.
PROGRAMS = dict.fromkeys(("hist", "sort", "reverse", "rare", "shift", "frequency"), "heads") | {"pattern": "nodes"}

Claims = Callable[[random.Random], dict[str, Circuit]]


class Lookup(Task):
    """Prompts from a list, with each answer equally often. A twin is any prompt that has another answer."""

    name, summary = "lookup", ""
    strata = causal = ("output",)
    held_out = ("draw",)

    def __init__(self, tokens: np.ndarray, answers: np.ndarray, labels: dict[str, np.ndarray]) -> None:
        self._tokens, self._labels = tokens, labels
        order = np.random.default_rng(0).permutation(len(tokens))
        rows = {str(answer): order[answers[order] == answer] for answer in np.unique(answers)}
        # Every fourth draw is held out, and with a multiple of four no row is on both sides.
        self._rows = {answer: own[: len(own) // 4 * 4] for answer, own in rows.items() if len(own) >= 4}

    def domains(self, encoder):
        outputs, draws = list(self._rows), list(map(str, range(256)))
        return {"template": ["one"], "output": outputs, "draw": draws, "other": outputs, "other_draw": draws}

    def interchanged(self, base, changes):
        values = {**base, **changes}
        return values | {"other": base["output"]} if values["other"] == values["output"] else values

    def render(self, values, encoder):
        output, other = values["output"], values["other"]
        if output == other:
            return None
        row, twin = self._row(output, values["draw"]), self._row(other, values["other_draw"])
        positions = {label: int(places[row]) for label, places in self._labels.items()}
        clean, corrupt = (tuple(self._tokens[one].tolist()) for one in (row, twin))
        return Pair(clean, corrupt, (int(output),), (int(other),), positions=positions)

    def rows(self, seed: int) -> list[dict]:
        """Draw distinct prompts, as the rows of a file. An answer with few prompts runs out."""
        rng, domains, rows = random.Random(seed), self.domains(None), {}
        while len(rows) < DEFAULT_PROMPTS:
            if pair := self.render({name: rng.choice(values) for name, values in domains.items()}, None):
                answers = {"answer": pair.answers[0], "wrong_answer": pair.wrong_answers[0]}
                rows[pair.clean] = {"clean": pair.clean, "corrupt": pair.twin, "positions": pair.positions} | answers
        return list(rows.values())

    def _row(self, answer: str, draw: str) -> int:
        return self._rows[answer][int(draw) % len(self._rows[answer])]


@dataclass(frozen=True)
class Known:
    config: dict
    weights: dict[str, torch.Tensor]
    task: Lookup
    true: Circuit
    false: Claims  # those that are not drawn as the null's are

    def model(self) -> TransformerBridge:
        model = TransformerBridge.boot_native(self.config)
        model.load_state_dict(self.weights, strict=False)  # The bridge lists MLP weights twice. `check` finds any gap.
        return model.eval()

    def check(self, tokens: np.ndarray, logits: np.ndarray, answers: np.ndarray) -> None:
        """Hold the loaded model to its maker's logits, and to the right answers."""
        model, rows = self.model(), np.random.default_rng(0).permutation(len(tokens))[:1000]
        with torch.no_grad():
            own = model(torch.tensor(tokens[rows]).long())[:, -1].numpy()
        np.testing.assert_allclose(own, logits[rows], atol=1e-3)
        np.testing.assert_array_equal(own.argmax(1), answers[rows])


def compiled(folder: Path, name: str, n_heads: int | None = None) -> Known:
    """Load a Tracr program, and pad it."""
    about, arrays = json.loads((folder / f"{name}.json").read_text()), dict(np.load(folder / f"{name}.npz"))
    params: dict[str, dict[str, np.ndarray]] = {}
    for module, part in (key.split(":") for key in arrays if ":" in key):
        params.setdefault(module, {})[part] = arrays[f"{module}:{part}"]
    assembled = SimpleNamespace(
        params=params,
        model_config=SimpleNamespace(**about["config"]),
        residual_labels=about["residual_labels"],
        output_encoder=SimpleNamespace(encoding_map=about["outputs"]),
    )
    config = tracr.make_tracr_transformer_bridge_config(assembled)
    weights = tracr.make_tracr_transformer_bridge_state_dict(assembled, about["output_label"])
    parts = list(_parts(weights, config.n_layers, config.d_head))
    heads = [part for part in parts if part.index is not None]
    n_heads = n_heads or HEADS_PER_TRUE_HEAD * len(heads)
    decoys = {head(part.layer, part.index): _decoy_slots(part.index, config.n_heads) for part in heads}

    # Where a head puts all its attention from the last token on one token, Tracr's own pattern says on which.
    patterns = {f"source_{part.name}": arrays["attention"][part.layer, :, part.index] for part in heads}
    labels = {label: pattern.argmax(1) for label, pattern in patterns.items() if pattern.max(1).min() > 0.99}
    outputs = set(weights["head.weight"].any(0).nonzero().flatten().tolist())
    true = _claim_of(parts, outputs, set(labels), PROGRAMS[name])

    def with_all_decoys(role: Role) -> Role:
        added = (head(real.layer, slot) for real in role.heads for slot in decoys[real])
        return replace(role, nodes=(*role.nodes, *added))

    def false(rng: random.Random) -> dict[str, Circuit]:
        role = rng.choice([role for role in true.roles if role.heads])
        (real,) = role.heads
        decoy = head(real.layer, rng.choice(decoys[real]))
        with_decoy = tuple(replace(r, nodes=(real, decoy)) if r == role else r for r in true.roles)
        claims = {"decoy instead": true.with_stand_ins({real: decoy}), "decoy added": replace(true, roles=with_decoy)}
        claims["mostly decoys"] = replace(true, roles=tuple(map(with_all_decoys, true.roles)))
        return claims | ({"lacks a part": without(true, role.name)} if len(heads) > 1 else {})

    shape = {key: getattr(config, key) for key in ("n_layers", "d_head", "d_mlp", "n_ctx", "d_vocab", "d_vocab_out")}
    shape |= {key: getattr(config, key) for key in ("act_fn", "attention_dir", "normalization_type")}
    known = Known(
        shape | {"n_heads": n_heads, "d_model": config.d_model + SPARE},
        _padded(weights, heads, n_heads, config),
        Lookup(arrays["tokens"], arrays["answers"], labels),
        true,
        false,
    )
    known.check(arrays["tokens"], arrays["stream"] @ weights["head.weight"].numpy().T, arrays["answers"])
    return known


@dataclass(frozen=True)
class _Part:
    """A head or an MLP that the compiler filled, with the dimensions of the stream that it reads and writes."""

    layer: int
    index: int | None  # an MLP has none
    reads: dict[str, set[int]]  # by input
    writes: set[int]

    @property
    def name(self) -> str:
        return f"mlp_{self.layer}" if self.index is None else f"head_{self.layer}_{self.index}"


def _parts(weights: dict[str, torch.Tensor], n_layers: int, d_head: int) -> Iterator[_Part]:
    """Tracr gives each variable its own dimensions and leaves all other weights at 0, so these are its layout."""

    def used(matrix: torch.Tensor) -> set[int]:
        return set(matrix.any(0).nonzero().flatten().tolist())

    for layer in range(n_layers):
        attention, mlp = f"layers.{layer}.attn", f"layers.{layer}.mlp"
        for index, out in enumerate(weights[f"{attention}.o.weight"].T.split(d_head)):
            reads = {name: used(weights[f"{attention}.{name}.weight"].split(d_head)[index]) for name in "qkv"}
            if out.any():
                yield _Part(layer, index, reads, used(out))
        if writes := used(weights[f"{mlp}.fc_out.weight"].T):
            yield _Part(layer, None, {"": used(weights[f"{mlp}.fc_in.weight"])}, writes)


def _claim_of(parts: list[_Part], outputs: set[int], labels: set[str], level: str) -> Circuit:
    """Each part is a role, and a pathway joins two parts if one reads what the other writes."""
    pathways = [{"sender": part.name, "receiver": "logits"} for part in parts if part.writes & outputs]
    for sender, receiver in combinations(parts, 2):
        if inputs := [name for name, read in receiver.reads.items() if read & sender.writes]:
            pathways.append({"sender": sender.name, "receiver": receiver.name, "inputs": list(filter(None, inputs))})
    heads = [part for part in parts if part.index is not None]
    last = [part for part in heads if part.layer == heads[-1].layer]
    roles: dict[str, dict] = {}
    for part in parts:
        role = roles[part.name] = {"mlps": [part.layer]}
        if part.index is not None:
            role = roles[part.name] = {"heads": [f"L{part.layer}H{part.index}"]}
        if part in last:  # No later head reads its other tokens.
            role["position"] = "end"
            role["attends_to"] = sorted(labels & {f"source_{part.name}"})
        if last == [part]:
            role["variable"] = "output"
    return circuit_of({"level": level, "roles": roles, "pathways": pathways})


def _decoy_slots(index: int, n_compiled: int) -> range:
    return range(n_compiled + index * DECOYS, n_compiled + (index + 1) * DECOYS)


def _padded(weights: dict[str, torch.Tensor], heads: list[_Part], n_heads: int, config) -> dict[str, torch.Tensor]:
    """Add heads that write only into spare dimensions. A decoy is otherwise a true head, and an idle head is random."""
    generator, d_head, d_model = torch.Generator().manual_seed(0), config.d_head, config.d_model
    padded = {}
    for name, weight in weights.items():
        if name.endswith("fc_out.weight"):
            padded[name] = torch.nn.functional.pad(weight, (0, 0, 0, SPARE))
        elif name.endswith(("weight", "o.bias", "fc_out.bias")):
            padded[name] = torch.nn.functional.pad(weight, (0, SPARE))
        else:
            padded[name] = weight
    for layer in range(config.n_layers):
        prefix = f"layers.{layer}.attn"
        inputs = torch.randn(3, n_heads, d_head, d_model + SPARE, generator=generator) / 2
        out = torch.randn(n_heads, d_head, d_model + SPARE, generator=generator) / 2
        inputs[..., d_model:], out[..., :d_model] = 0, 0
        for index in (part.index for part in heads if part.layer == layer):
            own = torch.stack([padded[f"{prefix}.{name}.weight"].split(d_head)[index] for name in "qkv"])
            inputs[:, [index, *_decoy_slots(index, config.n_heads)]] = own[:, None]
            out[index] = torch.nn.functional.pad(weights[f"{prefix}.o.weight"].T.split(d_head)[index], (0, SPARE))
        for name, matrix in zip("qkv", inputs, strict=True):
            padded[f"{prefix}.{name}.weight"] = matrix.flatten(0, 1)
            padded[f"{prefix}.{name}.bias"] = torch.zeros(n_heads * d_head)
        padded[f"{prefix}.o.weight"] = out.flatten(0, 1).T
    return padded


def addition(folder: Path, where: str) -> Known:
    """Claim the cosine and the sine of each key frequency, in the `embedding` or in the `neurons`."""
    about, weights = json.loads((folder / "addition.json").read_text()), load_file(folder / "addition.safetensors")
    tokens, modulus = np.array(about["inputs"]), about["config"]["d_vocab_out"]
    answers, embedding = tokens[:, :2].sum(1) % modulus, weights["tok_embed.weight"][:modulus]
    power = torch.fft.rfft(embedding, dim=0).abs().square().sum(1)
    shares = dict(enumerate((power[1:] / power[1:].sum()).tolist(), 1))
    keys = [frequency for frequency, share in shares.items() if share > KEY_SHARE]
    by_number, place = {
        "embedding": (embedding, {"site": "blocks.0.hook_resid_pre"}),
        "neurons": (
            weights["head.weight"] @ weights["layers.0.mlp.fc_out.weight"],
            {"site": "blocks.0.mlp.hook_post", "position": "end", "variable": "output"},
        ),
    }[where]
    waves = torch.view_as_real(torch.fft.rfft(by_number, dim=0)).mT  # by frequency, cosine or sine, and dimension

    def claim(spans: list[np.ndarray]) -> Circuit:
        directions = {
            f"wave_{number}": place | {"values": span.tolist(), "key": ":"} for number, span in enumerate(spans)
        }
        return circuit_of({"directions": directions})

    def false(rng: random.Random) -> dict[str, Circuit]:
        true, numbers = [waves[key].numpy() for key in keys], np.random.default_rng(rng.getrandbits(32))
        others = rng.sample(true, len(true) - 1)
        # A decoy is a frequency that the model does not use, without what it shares with the key ones.
        span = np.linalg.qr(np.concatenate(true).T)[0]
        unused = rng.sample([frequency for frequency in shares if frequency not in keys], DECOYS * len(keys))
        decoy, *more = (wave - wave @ span @ span.T for wave in waves[unused].numpy())
        return {
            "evenly random": claim([numbers.normal(size=one.shape) for one in true]),
            "lacks a part": claim(others),
            "decoy instead": claim([*others, decoy]),
            "decoy added": claim([*true, decoy]),
            "mostly decoys": claim([*true, decoy, *more]),
        }

    known = Known(about["config"], weights, Lookup(tokens, answers, {}), claim([waves[k].numpy() for k in keys]), false)
    known.check(tokens, np.array(about["logits"]), answers)
    return known


MODELS: dict[str, Callable[[Path], Known]] = {
    **{name: partial(compiled, name=name) for name in PROGRAMS},
    **{f"addition-{where}": partial(addition, where=where) for where in ("neurons", "embedding")},
    **{f"{name}-16-heads": partial(compiled, name=name, n_heads=16) for name in PROGRAMS},
}
