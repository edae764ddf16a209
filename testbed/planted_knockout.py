"""A planted model for knockouts: two heads of layer 1 read the cue from the last token, among 46 that leak.

A prompt is `<s> CUE WORD WORD WORD ?`, and its twin has the cue `off`. The cue comes in several strengths, and each
other head reads a little of the cue and of the words from a token of its own, so effects vary over prompts.
"""

import random
from itertools import product

from testbed.planted import CUE, FILLERS, Planted

N_LAYERS, N_HEADS = 3, 16
STRENGTHS = {f"on{number}": 0.5 + number / 7 for number in range(8)}
SHARES = (0.45, 0.3)  # of the cue, which L1H0 and L1H1 write into the score
KEYS = ("cue", "pair", "unlabelled", "end")


def build() -> Planted:
    rng = random.Random(0)
    tokens = {word: {"word": rng.gauss(0, 1)} for word in FILLERS}
    model = Planted(N_LAYERS, tokens | {word: {"cue": size} for word, size in STRENGTHS.items()}, N_HEADS)
    for layer, index in product(range(N_LAYERS), range(N_HEADS)):
        if layer == 1 and index < len(SHARES):
            model.head(layer, index, "cue", {"out": SHARES[index]}, at=CUE)
        else:
            reads, writes = {"cue": rng.random(), "word": rng.gauss(0, 1)}, {"out": rng.gauss(0.03, 0.03)}
            model.head(layer, index, reads, writes, at=rng.randint(CUE, CUE + 4), sharp=rng.uniform(0.5, 3))
    return model


def rows(count: int, seed: int) -> list[dict]:
    """The label `pair` has the two words after the cue."""
    rng, found = random.Random(seed), []
    for _ in range(count):
        cue, words = rng.choice(list(STRENGTHS)), rng.sample(FILLERS[2:], 3)
        texts = {name: " ".join([own, *words, "?"]) for name, own in (("clean", cue), ("corrupt", "off"))}
        labels = {"position:cue": 0, "position:pair": " ".join(words[:2])}
        found.append(texts | {"answer": "yes", "wrong_answer": "no"} | labels)
    return found


def claim(heads: str = "L1H0,L1H1", key: str = "cue") -> dict:
    """The defaults are the truth."""
    return {"roles": {"read": {"heads": heads, "position": "end", "attends_to": key}}}


def random_heads(rng: random.Random, count: int, layers: range = range(N_LAYERS)) -> str:
    """Draw heads without the code that draws the null."""
    return ",".join(rng.sample([f"L{layer}H{index}" for layer in layers for index in range(N_HEADS)], count))
