"""How often claims of directions pass in a planted model: the true one, found ones, random ones and an illusion.

OMP_NUM_THREADS=1 uv run python benchmarks/calibration/directions.py [DRAWS]
"""

import sys
import tempfile
from collections.abc import Iterator

import numpy as np

from circuit_assay.common.circuits.circuit import Circuit
from circuit_assay.common.circuits.directions import from_vector_flags
from circuit_assay.common.evaluation.null import SIGNIFICANT, random_circuits
from circuit_assay.common.evaluation.running.evaluator import Evaluator
from circuit_assay.common.evaluation.scripts import find_script
from circuit_assay.common.experiment.experiment import Experiment
from circuit_assay.common.experiment.inputs import InMemory, read_inputs
from circuit_assay.common.experiment.setup import fitted
from circuit_assay.common.methods.discovery import Search, discover
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.models.model import Model
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import Settings
from testbed import planted
from testbed.trials import Observation, Trial, print_table

STREAM, NEURONS = "blocks.1.hook_resid_pre", "blocks.0.mlp.hook_post"
WITH_NULL, DORMANT = tuple(map(find_script, ("mediation_v2", "steering"))), find_script("dormant_pathway")
PROTOCOLS = tuple(map(find_script, ("a04", "a06")))
COLUMNS = [*(f"`{metric.name}` beats its null" for metric in WITH_NULL), "`dormant_pathway` passes"]
COLUMNS += [f"{protocol.id} passes" for protocol in PROTOCOLS]
METHODS, SHARING = ("mean-difference", "probe", "das"), 10  # so many random claims of each kind share their prompts


def on_prompts(model: Model, seed: int) -> Experiment:
    settings = Settings(seed=seed, site=STREAM, at="end", variable="cue")
    inputs = read_inputs(settings, InMemory(model, prompts=planted.varied_rows(50, seed)))
    (experiment,) = Evaluator(settings, inputs, Reporter()).without_circuits.values()
    return experiment


def claims(other: Experiment, seed: int) -> Iterator[tuple[str, Circuit]]:
    """The found and the random directions come from other prompts than those that test them."""
    true = from_vector_flags(planted.directions().vector("a"), STREAM, "end", None)
    yield "planted", true
    yield "illusion", from_vector_flags(planted.ILLUSION, NEURONS, "end", None)
    for method in METHODS:
        yield f"found by {method}", discover(other, Search(method)).circuit
    for circuit in random_circuits(fitted(other, true), SHARING):
        yield "random, by covariance", circuit
    for vector in np.random.default_rng(seed).normal(size=(SHARING, planted.WIDTH)):
        yield "random, evenly", from_vector_flags(vector, STREAM, "end", None)


def draw(model: Model, seed: int) -> Iterator[Observation]:
    blank = on_prompts(model, seed)
    for kind, claim in claims(on_prompts(model, 1000 + seed), seed):
        trial = Trial(experiment := fitted(blank, claim))
        circuit = experiment.circuit
        nulls = (trial.value(metric, circuit) is not None and trial.summary(metric, circuit) for metric in WITH_NULL)
        found = [bool(null) and null.p_value <= SIGNIFICANT for null in nulls]
        found.append(trial.passes(DORMANT, DORMANT.threshold, circuit))
        found += [trial.meets(protocol, circuit) and trial.beats_null(protocol, circuit) for protocol in PROTOCOLS]
        yield from ((kind, column, counts) for column, counts in zip(COLUMNS, found, strict=True))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        model = load_model(planted.directions().save(folder), dtype="float64", device="cpu")
        seen = [one for seed in range(int(sys.argv[1]) if sys.argv[1:] else 20) for one in draw(model, seed)]
    print_table(seen, list(dict.fromkeys(kind for kind, _, _ in seen)), COLUMNS)
