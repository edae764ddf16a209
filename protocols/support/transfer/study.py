"""Run a transfer, from settings to a report, with one model in memory at a time."""

import gc
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import perf_counter
from typing import TYPE_CHECKING, Annotated

import numpy as np

from circuit_assay.common.circuits.circuit import Circuit
from circuit_assay.common.errors import InputError, ModelNotLoaded
from circuit_assay.common.evaluation.results import Report, Seconds
from circuit_assay.common.evaluation.running.cache import Entry
from circuit_assay.common.evaluation.running.claims import choose_claim
from circuit_assay.common.evaluation.running.evaluator import load
from circuit_assay.common.evaluation.running.reports import Measured, report_of
from circuit_assay.common.experiment.experiment import Experiment
from circuit_assay.common.experiment.inputs import InMemory, Inputs, read_inputs
from circuit_assay.common.experiment.options import Option
from circuit_assay.common.experiment.setup import fitted, is_for, set_up
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import Settings

from .comparison import compared
from .lineup import Entrant, lineup
from .readings import Reading, in_one_model, read, unread
from .sameness import FirstModel

if TYPE_CHECKING:
    from circuit_assay.common.models.model import Model

MODELS = Option("Models of one shape, with commas or the flag repeated. The others are compared with the first.")
REVISIONS = Option("Revisions of --model, or of each of --models, such as step1000,step8000.")


def run_study(
    settings: Settings,
    reporter: Reporter,
    in_memory: InMemory,
    models: Annotated[Sequence[str], MODELS] = (),
    revisions: Annotated[Sequence[str], REVISIONS] = (),
) -> Report:
    entrants, started = lineup(settings, models, revisions, in_memory), perf_counter()
    settings = replace(settings, model=entrants[0].name, n_null=0)
    transfer = _Transfer(settings, read_inputs(settings, in_memory), entrants, reporter)
    if transfer.inputs.circuit is None:  # Discovery takes long, so a model that does not fit is refused before it.
        transfer.visit_all(lambda *_: None)
    transfer.visit_all(transfer.measure)
    names = ", ".join(dict.fromkeys(one.label if in_memory.models else one.name for one in entrants))
    measured = []
    for task, entry in transfer.entries.items():
        readings = transfer.readings[task] | transfer.unloaded
        entry.result = compared(entry.result, {one.label: readings[one.label] for one in entrants}, names)
        measured.append(Measured(in_one_model, [entry], lambda *_: np.empty(0)))
    report = report_of("transfer", measured, settings, transfer.inputs)
    report.config |= {"models": list(models), "revisions": list(revisions), "commits": transfer.commits}
    if in_memory.models:
        report.config["in_memory"].append("models")
    loading = transfer.load_seconds
    report.provenance.model_revision = None  # There are several, and the config has them.
    report.provenance.seconds = Seconds(load=round(loading, 2), compute=round(perf_counter() - started - loading, 2))
    return report


class _Transfer:
    """Gathers the readings, and keeps nothing that refers to a model that it has loaded."""

    def __init__(self, settings: Settings, inputs: Inputs, entrants: Sequence[Entrant], reporter: Reporter) -> None:
        self.settings, self.inputs, self.entrants, self.reporter = settings, inputs, entrants, reporter
        self.readings: dict[str, dict[str, Reading]] = defaultdict(dict)  # by task and label
        self.unloaded: dict[str, Reading] = {}  # by label
        self.entries: dict[str, Entry] = {}  # the first model's, by task
        self.commits: dict[str, str] = {}
        self.load_seconds = 0.0
        self._references: dict[str, FirstModel] = {}
        self._claims: dict[str, Circuit] = {}

    def visit_all(self, work: Callable[[Experiment, str], None]) -> None:
        """Do the work on each task in each model. It is given an experiment with no circuit, and the label."""
        for entrant in self.entrants:
            try:
                self._visit(entrant, work)
                self.unloaded.pop(entrant.label, None)
            except ModelNotLoaded as error:
                if entrant is self.entrants[0]:
                    raise
                self.reporter.notice(f"{entrant.label} is left out. {error}")
                self.unloaded[entrant.label] = unread(str(error))
            gc.collect()  # A model lies in reference cycles, and has to go before the next one comes.

    def measure(self, blank: Experiment, label: str) -> None:
        if blank.name not in self._claims:
            self._claims[blank.name], _ = choose_claim(blank, self.inputs.circuit)
        claim, experiment = choose_claim(blank, self._claims[blank.name])
        # That a claim is from one of these models and tested in the others is the point, and needs no warning.
        is_at_home = any(is_for(claim, entrant.name) for entrant in self.entrants)
        experiment = fitted(experiment, replace(claim, model=None) if is_at_home else claim)
        reading, entry = read(experiment.with_circuit(replace(experiment.circuit, model=claim.model)))
        first = self.entries.setdefault(blank.name, entry).result
        if (own := entry.result.units_claimed) and first.units_claimed and own[1] != first.units_claimed[1]:
            raise InputError(
                f"{label} has {own[1]:,} {first.level}, and {self.entrants[0].label} has {first.units_claimed[1]:,}. "
                "Give models of one shape."
            )
        self.readings[blank.name][label] = reading

    def _visit(self, entrant: Entrant, work: Callable[[Experiment, str], None]) -> None:
        started = perf_counter()
        model = entrant.loaded or self._load(entrant)
        self.load_seconds += perf_counter() - started
        if model.revision:
            self.commits[entrant.address] = model.revision
        with model.in_use():
            for spec in self.inputs.specs:
                if reference := self._references.get(spec.name):
                    blank = reference.set_up(model, entrant.label, spec, self.settings, self.reporter)
                else:
                    blank = set_up(model, spec, self.settings, self.reporter)
                    self._references[spec.name] = FirstModel.of(blank, entrant.label)
                work(blank, entrant.label)
                blank.engine.records.clear()

    def _load(self, entrant: Entrant) -> "Model":
        settings = replace(self.settings, model=entrant.name, revision=entrant.revision)
        if commit := self.inputs.in_memory.commits.get(entrant.address):
            try:
                return load(replace(settings, revision=commit), self.reporter)
            except ModelNotLoaded:
                self.reporter.notice(f"The commit {commit} of {entrant.name} cannot be loaded. Trying the current one.")
        return load(settings, self.reporter)
