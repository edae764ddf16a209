"""Trials of claims about the relay model, whose circuit is known."""

import multiprocessing
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

from circuit_assay import Experiment, Protocol
from circuit_assay.common.circuits.circuit import Circuit
from circuit_assay.common.circuits.schema import from_document, to_document
from circuit_assay.common.evaluation.keywords import settings_from
from circuit_assay.common.evaluation.scripts import assay_flags
from circuit_assay.common.experiment.inputs import PromptSpec
from circuit_assay.common.experiment.setup import fitted, set_up
from circuit_assay.common.models.model import Model
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import DEFAULT_PROMPTS
from circuit_assay.protocols.support.probes.items import PROBES
from testbed import relay
from testbed.trials import (
    PROTOCOLS,
    TESTS,
    Observation,
    Trial,
)

ADDED = {"nodes": {"mlps": ["0", "1", "2"]}, "edges": {"edges": ["embed->L0H0.v", "embed->L0H1.v"]}}
LEVELS = {"heads": {}, "edges": ADDED["edges"]}
# These are cheap and few random claims meet them, so they go first.
STERN = ("path_patching", "resample_complement", "composition_test", "binding_theory")


def planted_experiment(
    model: Model,
    folder: Path,
    seed: int,
    n_prompts: int = DEFAULT_PROMPTS,
    circuit: Circuit | None = None,
    task: type[relay.Relay] = relay.Relay,
) -> Experiment:
    """The folder holds the controls."""
    items = relay.write_stimuli(folder / f"{multiprocessing.current_process().name}.jsonl", n_prompts, seed)
    stimuli = tuple(f"{probe}={items}" for probe in PROBES)
    flags = {"seed": seed, "n_prompts": n_prompts, "controls": folder / "controls.csv", "stimuli": stimuli}
    settings = settings_from(flags, assay_flags())
    return fitted(set_up(model, PromptSpec.of(task()), settings, Reporter()), circuit or relay.true_circuit())


def draw_with_padded_twins(
    model: Model, folder: Path, level: str, seed: int, n_random: int, protocols: Sequence[Protocol] = PROTOCOLS
) -> Iterator[Observation]:
    """Judge so many random claims on new prompts or, with none, the true claim."""
    claim = from_document(to_document(relay.true_circuit()) | LEVELS[level] | {"level": level}, level, level)
    experiment = planted_experiment(model, folder, seed, circuit=claim, task=relay.PaddedRelay)
    true, trial, rng = experiment.circuit, Trial(experiment), random.Random(seed)
    claims = [experiment.level.null(true, experiment.graph).draw(rng) for _ in range(n_random)] or [true]
    column = f"{level}, {'random' if n_random else 'true'}"
    for protocol in (p for p in protocols if all(level in metric.levels for metric, _ in TESTS[p])):
        meeting = claims
        for metric, bar in sorted(TESTS[protocol], key=lambda test: test[0].name not in STERN):
            meeting = trial.passing(metric, bar, meeting)
        for circuit in claims:
            yield protocol.name, column, circuit in meeting
            yield protocol.name, f"{column} passes", circuit in meeting and trial.beats_null(protocol, circuit)
