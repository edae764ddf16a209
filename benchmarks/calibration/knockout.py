"""How often true and false claims pass `knockout` in a planted model, and how often they beat their random heads.

OMP_NUM_THREADS=1 uv run python benchmarks/calibration/knockout.py [DRAWS]
"""

import random
import sys
import tempfile
from collections.abc import Iterator

import circuit_assay
from circuit_assay.common.circuits.schema import from_document
from circuit_assay.common.evaluation.evaluate import evaluate
from circuit_assay.common.evaluation.null import SIGNIFICANT
from circuit_assay.common.evaluation.scripts import find_script
from circuit_assay.common.evaluation.verdicts import judged_alone
from circuit_assay.common.experiment.setup import fitted
from circuit_assay.common.settings import DEFAULT_PROMPTS
from testbed.planted_knockout import KEYS, build, claim, random_heads, rows
from testbed.trials import Observation, print_table

KNOCKOUT = find_script("knockout")
KINDS = {
    "true": lambda rng: claim(),
    "true heads, wrong key": lambda rng: claim(key=rng.choice(KEYS[1:])),
    "two random heads of their layer, true key": lambda rng: claim(random_heads(rng, 2, range(1, 2))),
    "1 to 24 random heads, true key": lambda rng: claim(random_heads(rng, rng.randint(1, 24))),
    "1 to 24 random heads, random key": lambda rng: claim(random_heads(rng, rng.randint(1, 24)), rng.choice(KEYS)),
}
COLUMNS = ["over the threshold", "beats its null", "passes"]


def draw(model: str, seed: int) -> Iterator[Observation]:
    """New prompts, and one claim of each kind."""
    flags = {"model": model, "dtype": "float64", "device": "cpu", "seed": seed}
    blank = circuit_assay.experiment(prompts=rows(DEFAULT_PROMPTS, seed), circuit=claim(), **flags)._core()
    rng = random.Random(seed)
    for kind, drawn in KINDS.items():
        experiment = fitted(blank, from_document(drawn(rng), kind, kind))
        result = judged_alone(evaluate(KNOCKOUT, experiment).result, KNOCKOUT, experiment.settings.n_null)
        found = KNOCKOUT.threshold.passes(result.value), result.null.p_value <= SIGNIFICANT, result.outcome == "pass"
        yield from ((kind, column, counts) for column, counts in zip(COLUMNS, found, strict=True))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        model, draws = build().save(folder), int(sys.argv[1]) if sys.argv[1:] else 200
        print_table([observation for seed in range(draws) for observation in draw(model, seed)], list(KINDS), COLUMNS)
