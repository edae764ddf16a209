"""How often claims of MLPs alone beat their null, in a planted model. A fair null gives random claims at most 5%.

OMP_NUM_THREADS=1 uv run python benchmarks/calibration/mlps.py [DRAWS]
"""

import random
import sys
import tempfile
from collections.abc import Iterator

from circuit_assay.common.circuits.schema import from_document
from circuit_assay.common.evaluation.null import SIGNIFICANT
from circuit_assay.common.evaluation.scripts import find_script
from circuit_assay.common.experiment.inputs import PromptSpec
from circuit_assay.common.experiment.setup import fitted, set_up
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.models.model import Model
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import DEFAULT_PROMPTS, Settings
from testbed import recall
from testbed.trials import Observation, Trial, print_table

WITH_NULL = tuple(map(find_script, ("mediation", "mediation_v2")))
NECESSITY, A06 = find_script("partial_necessity"), find_script("a06")
COLUMNS = [*(f"`{metric.name}`" for metric in WITH_NULL), "`partial_necessity` passes", "A06 passes"]
SHARING = 40  # so many random claims share their prompts


def draw(model: Model, seed: int) -> Iterator[Observation]:
    prompts, rng = PromptSpec("recall", None, tuple(recall.pairs(DEFAULT_PROMPTS, seed))), random.Random(seed)
    blank = set_up(model, prompts, Settings(seed=seed), Reporter())
    wrong = ("wrong layers", recall.claim(first=2)), ("wrong position", recall.claim(position="end"))
    for kind, claim in (
        ("true", recall.claim()),
        *wrong,
        *(("random", recall.random_claim(rng)) for _ in range(SHARING)),
    ):
        experiment = fitted(blank, from_document(claim, kind, kind))
        trial, circuit = Trial(experiment), experiment.circuit
        found = [trial.summary(metric, circuit).p_value <= SIGNIFICANT for metric in WITH_NULL]
        found.append(trial.passes(NECESSITY, NECESSITY.threshold, circuit))
        found.append(trial.meets(A06, circuit) and trial.beats_null(A06, circuit))
        yield from ((kind, column, counts) for column, counts in zip(COLUMNS, found, strict=True))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        model = load_model(recall.build().save(folder), dtype="float64", device="cpu")
        draws = int(sys.argv[1]) if sys.argv[1:] else 200
        seen = [observation for seed in range(draws // SHARING) for observation in draw(model, seed)]
    print_table(seen, ["true", "wrong layers", "wrong position", "random"], COLUMNS)
