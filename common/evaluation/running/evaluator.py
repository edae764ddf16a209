"""Answers from the cache where it can, and loads the model only when it cannot."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from os.path import isdir, isfile
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ...circuits.circuit import Circuit
from ...circuits.dictionaries import is_folder
from ...errors import ModelNotLoaded
from ...experiment.experiment import Experiment, Partner
from ...experiment.inputs import Inputs, PromptSpec, read_controls
from ...experiment.measurement import Unfinished
from ...experiment.setup import fitted, partner_beside, require_fit, set_up, set_up_beside
from ...files.digests import cache_folder
from ...levels.features import dictionary_sources
from ...models.hub import newest_commit
from ...process import importing_libraries
from ...reporter import Reporter
from ...settings import Settings
from ...stats.arithmetic import Array
from ..evaluate import evaluate, failing_with
from ..keywords import arguments_for, check_fit
from ..metric import Assay, Chooser, Metric, Protocol, Study
from ..null import further_values
from . import cache, fingerprints
from .cache import Entry, Values
from .claims import choose_claim, with_any_circuit
from .reports import Measured, entry_of
from .shortcut import needed_entries

if TYPE_CHECKING:
    from ...models.model import Model

_Done = TypeVar("_Done")


class Evaluator(ExitStack):
    """Evaluates scripts on the experiments that the settings describe. Leaving it frees their records."""

    def __init__(self, settings: Settings, inputs: Inputs, reporter: Reporter) -> None:
        super().__init__()
        self.settings, self.inputs, self.reporter = settings, inputs, reporter
        # Nothing can be known of a model or a function that is handed in: it may have been changed in memory.
        given = inputs.in_memory
        on_hub = not all(map(is_folder, dictionary_sources(settings, inputs.circuit).values()))  # of no known commit
        runs_code = given.score or given.script or settings.further("code")
        self._caching = not (settings.no_cache or given.model or runs_code or on_hub)
        self._entries: dict[tuple[object, ...], Entry] = {}
        self._with_chosen_claims: dict[tuple[Chooser, str], Experiment] = {}
        self.load_seconds, self.n_cached = 0.0, 0
        self.commits: dict[str, str] = {}  # of a study's models, if it has several

    def measured(self, script: Assay | Study, specs: Sequence[PromptSpec], verdicts_only: bool = False) -> Measured:
        """Measure the script's metrics or, for a protocol's verdict alone, those that it hangs on."""
        if isinstance(script, Study):
            return Measured(script, script.entries(self, **arguments_for(script.keywords, self.settings)))
        # Nor can it be known what code a user's script runs.
        metrics, cached = [metric for metric, _ in script.table], script.file is None
        entry_for = partial(self._entry, specs=specs, cached=cached)
        if is_brief := verdicts_only and isinstance(script, Protocol):
            entries = needed_entries(script, entry_for)
        else:
            entries = list(map(entry_for, metrics))
        return Measured(script, entries, lambda row, some: self._further(metrics[row], specs, some, cached), is_brief)

    def can_draw_more(self, spec: PromptSpec) -> bool:
        """Say whether the prompts come from a task, and the user has left their number open."""
        return spec.task is not None and spec.pairs is None and self.settings.n_prompts is None

    @contextmanager
    def loading(self) -> Iterator[None]:
        """A report gives the time within it apart from the rest."""
        started = perf_counter()
        yield
        self.load_seconds += perf_counter() - started

    def _entry(self, metric: Metric, specs: Sequence[PromptSpec], cached: bool) -> Entry:
        """A metric that several protocols use is measured once."""
        name = metric, *(spec.name for spec in specs)
        if name not in self._entries:
            question = self._question(metric, specs) if cached else None
            if entry := _can_be_recalled(metric, self.settings) and self._recall(question, Entry):
                self.n_cached += 1
                for notice in entry.notices:
                    self.reporter.notice(notice)
            elif (entry := self._compute(metric, specs)).result.outcome != "error":
                self._store(question, entry)
            self._entries[name] = entry
        return self._entries[name]

    def _further(self, metric: Metric, specs: Sequence[PromptSpec], circuits: Sequence[int], cached: bool) -> Array:
        question = self._question(metric, specs, list(circuits)) if cached else None
        if (found := self._recall(question, Values)) is None:
            experiment = self._experiment(metric, specs)
            self.reporter.stage(f"{metric.name} on {experiment.name}, more random circuits")
            try:
                values = further_values(metric, experiment, circuits)
            except Exception as error:  # the other results are not to be lost
                self._broke_on_null(metric, error)
                return np.full(len(circuits), np.nan)
            found = Values(values=[value if np.isfinite(value) else None for value in values])
            self._store(question, found)
        return np.array(found.values, float)

    def _broke_on_null(self, metric: Metric, error: Exception) -> None:
        self.reporter.broke(error)
        self.reporter.notice(f"{metric.name} broke on random circuits, which count as doing as well: {error}")

    @cached_property
    def experiments(self) -> dict[str, Experiment]:
        """All at once, so that a circuit that does not fit is refused before the long work."""
        chosen = (choose_claim(experiment, self.inputs.circuit) for experiment in self.without_circuits.values())
        return {experiment.name: fitted(experiment, circuit) for circuit, experiment in chosen}

    @cached_property
    def without_circuits(self) -> dict[str, Experiment]:
        spec, *others = self.inputs.specs
        with self.loading():
            model = self.inputs.in_memory.model or load(self.settings, self.reporter, self.inputs.specs)
            first = set_up(model, spec, self.settings, self.reporter)
        # Reference cycles keep an engine until the next full collection, so a loop of calls would pile up records.
        self.callback(first.engine.records.clear)
        if self._caching:
            # Loading may have fetched the model, or a newer commit of it.
            self._weights = fingerprints.of_weights(self.settings.model, self.settings.revision)
        experiments = [first, *(set_up_beside(first.engine, spec, self.settings) for spec in others)]
        # Controls that do not fit are refused before the long work, too.
        further = read_controls(self.settings.further("prompts"), self.settings)
        controls = [set_up_beside(first.engine, spec, self.settings) for spec in further]
        self._n_skipped = sum(experiment.prompts.n_skipped for experiment in (*experiments, *controls))
        return {experiment.name: experiment for experiment in experiments}

    @cached_property
    def _weights(self) -> str | None:
        return fingerprints.of_weights(self.settings.model, self.settings.revision, newest_commit)

    def _question(self, metric: Metric, specs: Sequence[PromptSpec], *circuits: list[int]) -> str | None:
        if not self._caching:
            return None
        asked = fingerprints.of_question(metric, specs, self.inputs, replace(self.settings, verdicts_only=False))
        variant = metric.lower_is_better, metric.value_only, metric.only_opens_null, metric.n_prompts
        return fingerprints.digest(asked, variant, metric.null and (metric.null.prompts,), *circuits)

    def _key(self, question: str | None) -> str | None:
        """Keys are made of the files on disk, so those must be the code that runs."""
        if question and fingerprints.is_edited():
            why = "circuit-assay's own source has changed since this process imported it. Start Python again."
            self.reporter.notice(f"The cache is not used, since {why}")
            return None
        return question and self._weights and fingerprints.digest(question, self._weights, fingerprints.of_source())

    def _recall(self, question: str | None, kind: type[cache.Stored]) -> cache.Stored | None:
        return cache.load(key, kind) if (key := self._key(question)) else None

    def _experiment(self, metric: Metric, specs: Sequence[PromptSpec]) -> Experiment:
        if metric.compares_tasks:
            one, other = self.without_circuits[specs[0].name], specs[1]
            named = Partner(other.name, lambda: self.without_circuits[other.name])
            partner = named if other in self.inputs.specs else partner_beside(one.engine, other, self.settings)
            return replace(one, partner=partner)
        if choose := metric.chooses_claim:
            return self._chosen(choose, self.without_circuits[specs[0].name], self.inputs.circuit)
        if metric.circuit == "required":
            return self.experiments[specs[0].name]
        experiment = self.without_circuits[specs[0].name]
        return with_any_circuit(experiment, self.inputs.circuit) if metric.circuit == "optional" else experiment

    def _chosen(self, choose: Chooser, experiment: Experiment, circuit: Circuit | None) -> Experiment:
        if (key := (choose, experiment.name)) not in self._with_chosen_claims:
            circuit, experiment = choose(experiment, circuit)
            self._with_chosen_claims[key] = fitted(experiment, circuit)
        return self._with_chosen_claims[key]

    def _compute(self, metric: Metric, specs: Sequence[PromptSpec]) -> Entry:
        try:
            experiment = self._experiment(metric, specs)
        except Unfinished as error:  # while the claim was being chosen
            metric, experiment = failing_with(metric, error), self.without_circuits[specs[0].name]
        check_fit(metric.keywords, experiment)
        entry = entry_of(metric, evaluate(metric, experiment).result, experiment)
        entry.provenance.skipped_rows = self._n_skipped
        return entry

    def _store(self, question: str | None, answer: Entry | Values) -> None:
        if key := self._key(question):
            try:
                cache.store(key, answer)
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


def at_commit(
    commit: str | None, work: Callable[[Settings, Reporter], _Done], settings: Settings, reporter: Reporter
) -> _Done:
    """Do the work with the model as a stored result had it, or else as it is now."""
    if commit:
        try:
            return work(replace(settings, revision=commit), reporter)
        except ModelNotLoaded:
            reporter.notice(f"The commit {commit} of {settings.model} cannot be loaded. Trying the current one.")
    return work(settings, reporter)


def load(settings: Settings, reporter: Reporter, specs: Sequence[PromptSpec] = ()) -> "Model":
    """Torch is imported here, after the flags and files have been checked. The prompts are, before the weights load."""
    reporter.stage(f"Loading {settings.model}")
    with importing_libraries():
        from ...models.loading import load_model

        how = {"dtype": settings.dtype, "device": settings.device}
        return load_model(
            settings.model, revision=settings.revision, check=partial(require_fit, specs, settings), **how
        )
