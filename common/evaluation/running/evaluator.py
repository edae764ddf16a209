"""Answers from the cache where it can, and loads the model only when it cannot."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from os.path import isdir, isfile
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np

from ...circuits.dictionaries import is_folder
from ...experiment.experiment import Experiment, Partner
from ...experiment.inputs import Inputs, PromptSpec, read_controls
from ...experiment.options import check_fit
from ...experiment.setup import fitted, partner_beside, set_up, set_up_beside
from ...files.digests import cache_folder
from ...levels.features import dictionary_sources
from ...models.hub import newest_commit
from ...process import importing_libraries
from ...reporter import Reporter
from ...settings import Settings
from ...stats.arithmetic import Array
from ..evaluate import evaluate
from ..metric import Assay, Metric
from ..null import further_values
from . import cache, fingerprints
from .cache import Entry, Values
from .claims import choose_claim, with_any_circuit
from .reports import Measured, entry_of

if TYPE_CHECKING:
    from ...models.model import Model


class Evaluator(ExitStack):
    """Evaluates metrics on the experiments that the settings describe. Leaving it frees their records."""

    def __init__(self, settings: Settings, inputs: Inputs, reporter: Reporter) -> None:
        super().__init__()
        self.settings, self.inputs, self.reporter = settings, inputs, reporter
        # Nothing can be known of a model or a function that is handed in: it may have been changed in memory.
        given = inputs.in_memory
        on_hub = not all(map(is_folder, dictionary_sources(settings, inputs.circuit).values()))  # of no known commit
        self._caching = not (settings.no_cache or given.model or given.score or given.script or on_hub)
        self._weights = None
        if self._caching:
            self._weights = fingerprints.of_weights(settings.model, settings.revision, newest_commit)
        self._entries: dict[tuple[object, ...], Entry] = {}
        self.load_seconds, self.n_cached = 0.0, 0

    def measured(self, script: Assay, specs: Sequence[PromptSpec], verdicts_only: bool = False) -> Measured:
        return Measured.of(
            script,
            lambda metric: self._entry(metric, specs),
            lambda metric, circuits: self._further(metric, specs, circuits),
            verdicts_only,
        )

    def _entry(self, metric: Metric, specs: Sequence[PromptSpec]) -> Entry:
        """A metric that several protocols use is measured once."""
        name = metric, *(spec.name for spec in specs)
        if name not in self._entries:
            question = self._question(metric, specs)
            recalled = self._recall(metric, question) if _can_be_recalled(metric, self.settings) else None
            self._entries[name] = recalled or self._compute(metric, specs, question)
        return self._entries[name]

    def _further(self, metric: Metric, specs: Sequence[PromptSpec], circuits: Sequence[int]) -> Array:
        question = fingerprints.digest(self._question(metric, specs), list(circuits))
        found = cache.load(self._key(question), Values) if self._caches(metric) else None
        if found is None:
            experiment = self._experiment(metric, specs)
            self.reporter.stage(f"{metric.name} on {experiment.name}, more random circuits")
            try:
                values = further_values(metric, experiment, circuits)
            except Exception as error:  # the other results are not to be lost
                self.reporter.broke(error)
                self.reporter.notice(f"{metric.name} broke on random circuits, which count as doing as well: {error}")
                return np.full(len(circuits), np.nan)
            found = Values(values=[value if np.isfinite(value) else None for value in values])
            self._store(metric, question, found)
        return np.array(found.values, float)

    @cached_property
    def experiments(self) -> dict[str, Experiment]:
        """All at once, so that a circuit that does not fit is refused before the long work."""
        chosen = (choose_claim(experiment, self.inputs.circuit) for experiment in self.without_circuits.values())
        return {experiment.name: fitted(experiment, circuit) for circuit, experiment in chosen}

    @cached_property
    def without_circuits(self) -> dict[str, Experiment]:
        started, (spec, *others) = perf_counter(), self.inputs.specs
        model = self.inputs.in_memory.model or load(self.settings, self.reporter)
        first = set_up(model, spec, self.settings, self.reporter)
        # Reference cycles keep an engine until the next full collection, so a loop of calls would pile up records.
        self.callback(first.engine.records.clear)
        self.load_seconds = perf_counter() - started
        if self._caching:
            # Loading may have fetched the model, or a newer commit of it.
            self._weights = fingerprints.of_weights(self.settings.model, self.settings.revision)
        experiments = [first, *(set_up_beside(first.engine, spec, self.settings) for spec in others)]
        # Controls that do not fit are refused before the long work, too.
        further = read_controls(self.settings.further_prompts, self.settings)
        controls = [set_up_beside(first.engine, spec, self.settings) for spec in further]
        self._n_skipped = sum(experiment.prompts.n_skipped for experiment in (*experiments, *controls))
        return {experiment.name: experiment for experiment in experiments}

    def _question(self, metric: Metric, specs: Sequence[PromptSpec]) -> str:
        asked = fingerprints.of_question(metric, specs, self.inputs, replace(self.settings, verdicts_only=False))
        variant = (
            metric.lower_is_better,
            metric.value_only,
            metric.only_opens_null,
            metric.null and (metric.null.prompts,),
        )
        return fingerprints.digest(asked, fingerprints.of_script(metric), variant)

    def _key(self, question: str) -> str:
        return fingerprints.digest(question, self._weights, fingerprints.of_code())

    def _caches(self, metric: Metric) -> bool:
        """Keys are made of the files on disk, so those must be the code that runs."""
        if self._caching and (reason := fingerprints.why_untrue(metric)):
            self.reporter.notice(f"The cache is not used, since {reason}")
            return False
        return bool(self._caching and self._weights)

    def _recall(self, metric: Metric, question: str) -> Entry | None:
        entry = cache.load(self._key(question), Entry) if self._caches(metric) else None
        if entry:
            self.n_cached += 1
            for notice in entry.notices:
                self.reporter.notice(notice)
        return entry

    def _experiment(self, metric: Metric, specs: Sequence[PromptSpec]) -> Experiment:
        if metric.compares_tasks:
            one, other = self.without_circuits[specs[0].name], specs[1]
            named = Partner(other.name, lambda: self.without_circuits[other.name])
            partner = named if other in self.inputs.specs else partner_beside(one.engine, other, self.settings)
            return replace(one, partner=partner)
        if metric.circuit == "required":
            return self.experiments[specs[0].name]
        experiment = self.without_circuits[specs[0].name]
        return with_any_circuit(experiment, self.inputs.circuit) if metric.circuit == "optional" else experiment

    def _compute(self, metric: Metric, specs: Sequence[PromptSpec], question: str) -> Entry:
        experiment = self._experiment(metric, specs)
        check_fit(metric.keywords, experiment)
        entry = entry_of(metric, evaluate(metric, experiment).result, experiment)
        entry.provenance.skipped_rows = self._n_skipped
        if entry.result.outcome != "error":
            self._store(metric, question, entry)
        return entry

    def _store(self, metric: Metric, question: str, answer: Entry | Values) -> None:
        if self._caches(metric):
            try:
                cache.store(self._key(question), answer)
            except OSError as error:
                self._caching = False
                self.reporter.notice(f"Results are not cached, since {cache_folder()}: {error.strerror}.")


def _can_be_recalled(metric: Metric, settings: Settings) -> bool:
    """A cached result would write no file, and nothing is known of what a folder holds or a new path is for."""
    arguments = metric.arguments(settings)
    for option in (option for option in settings.options if option.name in arguments):
        is_path = any(keyword.name == option.name and keyword.value_type is Path for keyword in metric.keywords)
        # Unlike those of Path, these functions take a text that is too long to be a path.
        is_unknown = any(map(isdir, option.texts)) or (is_path and not all(map(isfile, option.texts)))
        if option.is_output or is_unknown:
            return False
    return True


def load(settings: Settings, reporter: Reporter) -> "Model":
    """Torch is imported here, after the flags and files have been checked."""
    reporter.stage(f"Loading {settings.model}")
    with importing_libraries():
        from ...models.loading import load_model

        return load_model(settings.model, revision=settings.revision, dtype=settings.dtype, device=settings.device)
