"""Run a transfer, with one model in memory at a time."""

import gc
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated

from circuit_assay import Experiment, Option
from circuit_assay.common.errors import InputError, ModelNotLoaded
from circuit_assay.common.evaluation.running.cache import Entry
from circuit_assay.common.evaluation.running.evaluator import Evaluator, at_commit, load
from circuit_assay.common.experiment.setup import fitted, is_for, set_up
from circuit_assay.unstable import Circuit, choose_claim

from .lineup import Entrant, FirstModel, lineup
from .readings import Reading, compared, read, unread

MODELS = Option("Models of one shape, separated by commas. The others are compared with the first.", kind="models")
REVISIONS = Option("Revisions of --model, or of each of --models, such as step1000,step8000.")


def entries(
    evaluator: Evaluator,
    models: Annotated[Sequence[str], MODELS] = (),
    revisions: Annotated[Sequence[str], REVISIONS] = (),
) -> list[Entry]:
    in_memory = evaluator.inputs.in_memory
    entrants = lineup(evaluator.settings, models, revisions, in_memory)
    evaluator.settings = replace(evaluator.settings, model=entrants[0].name, n_null=0)
    transfer = _Transfer(evaluator, entrants)
    if evaluator.inputs.circuit is None:  # Discovery takes long, so a model that does not fit is refused before it.
        transfer.visit_all(lambda *_: None)
    transfer.visit_all(transfer.measure)
    names = ", ".join(dict.fromkeys(one.label if in_memory.models else one.name for one in entrants))
    for task, entry in transfer.entries.items():
        readings = transfer.readings[task] | transfer.unloaded
        entry.result = compared(entry.result, {one.label: readings[one.label] for one in entrants}, names)
        entry.provenance.model_revision = None  # There are several, and the config has them.
    return list(transfer.entries.values())


class _Transfer:
    """Gathers the readings, and keeps nothing that refers to a model that it has loaded."""

    def __init__(self, evaluator: Evaluator, entrants: Sequence[Entrant]) -> None:
        self.settings, self.inputs, self.reporter = evaluator.settings, evaluator.inputs, evaluator.reporter
        self.evaluator, self.entrants = evaluator, entrants
        self.readings: dict[str, dict[str, Reading]] = defaultdict(dict)  # by task and label
        self.unloaded: dict[str, Reading] = {}  # by label
        self.entries: dict[str, Entry] = {}  # the first model's, by task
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
        settings = replace(self.settings, model=entrant.name, revision=entrant.revision)
        commit = self.inputs.in_memory.commits.get(entrant.address)
        with self.evaluator.loading():
            model = entrant.loaded or at_commit(commit, load, settings, self.reporter)
        if model.revision:
            self.evaluator.commits[entrant.address] = model.revision
        with model.in_use():
            for spec in self.inputs.specs:
                if reference := self._references.get(spec.name):
                    blank = reference.set_up(model, entrant.label, spec, self.settings, self.reporter)
                else:
                    blank = set_up(model, spec, self.settings, self.reporter)
                    self._references[spec.name] = FirstModel.of(blank, entrant.label)
                work(blank, entrant.label)
                blank.engine.records.clear()
