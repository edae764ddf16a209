"""A planted model for claims of MLPs alone: two neighbouring MLPs of twelve recall a fact at the subject.

A prompt is `<s> CUE SUBJECT WORD WORD WORD ?`, and its twin has the other cue. A head copies the cue to every later
token, MLPs 4 and 5 make a fact of it at the subject, and a late head takes that to the end. All MLPs leak a little.
"""

import random

from circuit_assay.common.prompts.pairs import Pair
from testbed.planted import CUE, FILLERS, Planted

N_LAYERS = 12
POSITIONS = ("cue", "subject", "end-3", "end-2", "end-1", "end")


def build() -> Planted:
    rng = random.Random(0)
    model = Planted(layers=N_LAYERS, tokens={word: {"word": rng.gauss(0, 1)} for word in FILLERS}, heads=2)
    model.head(0, 0, "cue", "a", at=CUE).relu(4, "a", {"fact": 0.5}).relu(5, "a", {"fact": 0.5})
    model.head(9, 0, "fact", "out", at=CUE + 1)
    for layer in range(N_LAYERS):
        for _ in range(3):
            reads = {name: rng.gauss(0, 1) for name in ("a", "word", "one")}
            model.relu(layer, reads, {name: rng.gauss(0, 0.05) for name in ("leak", "out")})
    for position in range(CUE, CUE + 5):
        model.head(6 + position, 1, "leak", {"out": 1}, at=position)
    return model


def pairs(count: int, seed: int) -> list[Pair]:
    rng = random.Random(seed)
    texts = (" ".join(rng.choices(FILLERS, k=4)) for _ in range(count))
    return [Pair(f"on {t} ?", f"off {t} ?", ("yes",), ("no",), positions={"cue": 0, "subject": 1}) for t in texts]


def claim(first: int = 4, count: int = 2, position: str = "subject") -> dict:
    """Claim so many neighbouring MLPs at one position. The defaults are the truth."""
    return {"roles": {"recall": {"mlps": list(map(str, range(first, first + count))), "position": position}}}


def random_claim(rng: random.Random) -> dict:
    """Draw one to three neighbouring MLPs and a position, without the code that draws the null."""
    count = rng.randint(1, 3)
    return claim(rng.randint(0, N_LAYERS - count), count, rng.choice(POSITIONS))
