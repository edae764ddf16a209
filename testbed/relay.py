"""A planted model for calibration: a known circuit of six heads among 42 that leak a little of everything.

A prompt is `<s> CUE HEAT WORD FILLER`, and each of the four pairs of cue and heat has its own answer. Two heads fetch
the variables, two relay them and two write the answer. Cue and heat come in several strengths, and the word and the
template's filler shift the MLPs, so effects vary over prompts and over templates.
"""

import json
import random
from dataclasses import replace
from itertools import product
from pathlib import Path

from circuit_assay.common.circuits.circuit import Circuit
from circuit_assay.common.circuits.schema import from_document
from circuit_assay.common.prompts.pairs import Pair
from circuit_assay.common.tasks.task import Task, fill
from testbed.planted import CUE, END, FILLERS, Planted, claim

N_HEADS, N_LATENTS = 16, 256
STRENGTHS = [str(number) for number in range(8)]
WORDS = [f"n{number}" for number in range(48)]
OPPOSITE = {"on": "off", "off": "on", "hot": "cold", "cold": "hot"}
PADDING = {"um": {"word": 1.0}, "er": {"filler": -1.5}, "so": {"word": -0.5, "filler": 1.0}}
_PAIRS = ("on", "off"), ("hot", "cold")
ANSWERS = {("on", "hot"): "yes", ("on", "cold"): "no", ("off", "hot"): "maybe", ("off", "cold"): "never"}
STAGES = (
    ("cue", "heat"),
    ("a", "b"),
    ("c", "d"),
    ("x", "y"),
)  # the features that each layer reads, and the next writes


class Relay(Task):
    name, summary = "relay", ""
    strata = causal = ("cue", "heat")
    held_out = ("template", "word")

    def domains(self, encoder):
        templates = [f"{{cue}} {{heat}} {{word}} {filler}" for filler in FILLERS]
        strengths = dict.fromkeys(("of_cue", "of_heat"), STRENGTHS)
        return {"template": templates, "cue": ["on", "off"], "heat": ["hot", "cold"], "word": WORDS, **strengths}

    def render(self, values, encoder):
        def text(cue, heat):
            return fill(values["template"], {**values, "cue": cue + values["of_cue"], "heat": heat + values["of_heat"]})

        own = values["cue"], values["heat"]
        other = tuple(OPPOSITE[value] for value in own)
        (clean, positions), (twin, _) = text(*own), text(*other)
        wrong = tuple(answer for answer in ANSWERS.values() if answer != ANSWERS[own])
        return Pair(clean, twin, (ANSWERS[own],), wrong, positions=positions)


class PaddedRelay(Relay):
    """Each twin has one to three filler tokens, which may stand before any of its words."""

    has_equal_twins = False

    def render(self, values, encoder):
        pair, rng = super().render(values, encoder), random.Random(str(sorted(values.items())))
        slots = values["template"].split()
        for _ in range(rng.randint(1, 3)):
            slots.insert(rng.randrange(len(slots)), rng.choice(list(PADDING)))
        twin, positions = fill(" ".join(slots), dict(zip(("cue", "heat", "word"), pair.twin.split(), strict=False)))
        return replace(pair, twin=twin, twin_positions=positions)


def true_circuit() -> Circuit:
    roles = {name: f"L{layer}H0,L{layer}H1" for layer, name in enumerate(("fetch", "relay", "write"))}
    declared = {"position": "end", "attends_to": "end", "variable": ["cue", "heat"]}
    document = claim(roles, "fetch -> relay v", "relay -> write v", "write -> logits", **declared)
    document["roles"]["fetch"]["attends_to"] = ["cue", "heat"]
    return from_document(document, "the planted circuit", "relay")


def build(more_tokens: dict[str, dict[str, float]] | None = None) -> Planted:
    rng = random.Random(0)
    model = Planted(tokens=_tokens(rng) | (more_tokens or {}), heads=N_HEADS)
    model.head(0, 0, "cue", "a", at=CUE).head(0, 1, "heat", "b", at=CUE + 1)
    for layer, (index, share) in product((1, 2), enumerate((0.55, 0.45))):
        first, second = ((read, {write: share}) for read, write in zip(STAGES[layer], STAGES[layer + 1], strict=True))
        model.head(layer, index, *first, also=[second])
    model.head(1, 2, "tone", "pitch", at=CUE + 2, sharp=2)  # all that the control task needs

    def mixture(names, size):
        return {name: rng.gauss(0, size) for name in names}

    for layer in range(3):
        known = ["word", "filler", "tone", *(name for stage in STAGES[: layer + 1] for name in stage)]
        for index in range(2 + (layer == 1), N_HEADS):
            at, sharp = rng.randint(CUE, END), rng.uniform(0.2, 1)
            model.head(layer, index, mixture(known, 0.5), mixture(STAGES[layer + 1], 0.12), at=at, sharp=sharp)
        for _ in range(6):
            model.relu(layer, mixture([*known, *STAGES[layer + 1]], 0.5), mixture(STAGES[layer + 1], 0.1))
    return _with_logits(model)


def build_by_content() -> Planted:
    """Build a model that is the same on the prompts, but whose heads find their tokens wherever those stand.

    The feature that marks a position moves into the embeddings of the tokens that belong there. Padding has none.
    """
    planted = build(PADDING)
    body, cues = planted.model.transformer, [[word + n for word in pair for n in STRENGTHS] for pair in _PAIRS]
    for position, tokens in enumerate((*cues, [*WORDS, "up", "down"], FILLERS), CUE):
        mark = planted._write(f"at{position}")
        body.wpe.weight[position] -= mark
        body.wte.weight[list(map(planted.vocabulary.index, tokens))] += mark
    return planted


def build_with_neurons() -> tuple[Planted, list[dict]]:
    """The same task, relayed and written by four neurons in each of two MLPs, and the weights of a dictionary for each.

    Its first four features are what those neurons write. The other neurons and features leak a little of everything.
    """
    rng = random.Random(0)
    model, dictionaries = Planted(layers=2, tokens=_tokens(rng), heads=N_HEADS, n_neurons=N_LATENTS), []
    model.head(0, 0, "cue", "a", at=CUE).head(0, 1, "heat", "b", at=CUE + 1).head(1, 2, "tone", "pitch", at=CUE + 2)
    model.head(0, 2, "word", "word", at=CUE + 2)

    def mixture(names, size):
        return {name: rng.gauss(0, size) for name in names}

    for layer in range(2):
        reads, writes = STAGES[layer + 1 : layer + 3]
        signed = list(product(zip(reads, writes, strict=True), (1, -1)))
        for (read, write), sign in signed:
            model.relu(layer, {read: sign}, {write: sign})
        features = [({write: sign}, {write: 0.9 * sign}) for (_, write), sign in signed]
        for _ in range(N_LATENTS - len(signed)):
            model.relu(layer, mixture([*reads, "word", "filler", "tone"], 0.5), mixture(writes, 0.03))
            features.append((mixture(writes, 0.7), mixture(writes, 0.02)))
        dictionaries.append(model.dictionary(features))
    return _with_logits(model), dictionaries


def true_latents(level: str) -> Circuit:
    name = {"neurons": "L{}N{}", "features": "mlp{}/{}"}[level]
    roles = {role: ",".join(name.format(layer, n) for n in range(4)) for layer, role in enumerate(("relay", "write"))}
    document = claim(roles, "relay -> write v", "write -> logits", position="end", variable=["cue", "heat"])
    return from_document(document, "the planted circuit", "relay")


def _with_logits(model: Planted) -> Planted:
    for (cue, heat), token in ANSWERS.items():
        model.logit(token, {"x": 2 if cue == "on" else -2, "y": 2 if heat == "hot" else -2})
    return model.logit("high", {"pitch": 2, "x": 0.3}).logit("low", {"pitch": -2})


def write_controls(path: Path) -> str:
    rows = [
        f"on{strength} hot0 up {filler},on{strength} hot0 down {filler},high,low"
        for strength, filler in product(STRENGTHS, FILLERS)
    ]
    path.write_text("\n".join(["clean,corrupt,answer,wrong_answer", *rows]))
    return str(path)


def write_stimuli(path: Path, count: int, seed: int) -> str:
    """For the linguistic probes: minimal pairs that the planted circuit decides."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        (cue, heat), answer = rng.choice(list(ANSWERS.items()))
        words = cue + rng.choice(STRENGTHS), heat + rng.choice(STRENGTHS), rng.choice(WORDS), rng.choice(FILLERS)
        good_and_bad = {"one_prefix_word_good": answer, "one_prefix_word_bad": ANSWERS[OPPOSITE[cue], heat]}
        rows.append(json.dumps({"one_prefix_prefix": " ".join(words), **good_and_bad}))
    path.write_text("\n".join(rows))
    return str(path)


def _tokens(rng: random.Random) -> dict[str, dict[str, float]]:
    tokens = {word: {} for word in (*ANSWERS.values(), "high", "low")} | {"up": {"tone": 1}, "down": {"tone": -1}}
    for word, feature, sign in (("on", "cue", 1), ("off", "cue", -1), ("hot", "heat", 1), ("cold", "heat", -1)):
        tokens |= {word + strength: {feature: sign * rng.uniform(0.3, 1.5)} for strength in STRENGTHS}
    tokens |= {word: {"word": rng.gauss(0, 1)} for word in WORDS}
    return tokens | {filler: {"filler": rng.gauss(0, 1.5)} for filler in FILLERS}
