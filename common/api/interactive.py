"""An experiment that stays loaded, for notebooks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self, cast

from ..caveat import Caveat
from ..circuits.circuit import NO_CIRCUIT
from ..errors import InputError
from ..evaluation.evaluate import evaluate
from ..evaluation.keywords import by_flag, check_fit, settings_from, shared
from ..evaluation.metric import Assay, Metric, Protocol, Script, Suite
from ..evaluation.per_prompt import per_prompt
from ..evaluation.quantities import Quantities
from ..evaluation.running.cache import Entry
from ..evaluation.running.claims import choose_claim
from ..evaluation.running.evaluator import Evaluator, load
from ..evaluation.running.reports import entry_of
from ..evaluation.running.runner import run_with, task_pairs
from ..evaluation.scripts import find_script
from ..experiment.experiment import Experiment
from ..experiment.inputs import Inputs, PromptSpec, check_options
from ..experiment.setup import fitted, partner_beside, set_up
from ..files.text import sha256_of
from ..prompts.scores import row_of
from ..report.terminal.progress import TerminalReporter
from ..settings import Settings
from ..stats.estimates import prepare
from ..tasks import find_task
from .arguments import Measurable, circuit_of, is_name, script_of, with_functions
from .result import Result
from .review import Review

if TYPE_CHECKING:
    from ..prompts.prompts import Prompts


@dataclass(frozen=True, repr=False, kw_only=True)
class InteractiveExperiment(Experiment):
    """An experiment that can also measure. Whatever it has run is kept, and shared with `with_circuit`'s."""

    _inputs: Inputs
    _reporter: TerminalReporter
    _circuit_caveats: tuple[Caveat, ...]  # those that go when the circuit does
    _load_seconds: float
    _with_all_prompts: "Mapping[Prompts, Experiment]"  # for prompts that lack the circuit's own, one that has them

    @classmethod
    def start(cls, settings: Settings, inputs: Inputs, reporter: TerminalReporter) -> Self:
        started = perf_counter()
        model = inputs.in_memory.model or load(settings, reporter)
        load_seconds = perf_counter() - started
        with model.in_use():
            blank = set_up(model, inputs.specs[0], settings, reporter)
            circuit, unfitted = choose_claim(blank, inputs.circuit)
            core = fitted(unfitted, circuit)
            # After discovery, other claims are tested on the same prompts as the discovered one.
            blank = blank if inputs.circuit else unfitted
            reporter.stage("Recording the prompts and their twins")
            prepare([core.gap])  # which also shows a fault in the user's score at once
        return cls(
            **_parts(core),
            _inputs=inputs,
            _reporter=reporter,
            _circuit_caveats=core.caveats[len(blank.caveats) :],
            _with_all_prompts={core.prompts: blank},
            _load_seconds=load_seconds,
        )

    def with_circuit(self, circuit: Any) -> Self:
        """Return an experiment with another claim: heads, a circuit file's path or content, or a published name.

        The prompts that the new circuit was found on are left out. Any that were left out for the old one come back.
        """
        claim = circuit_of(circuit).beside(self.circuit)
        whole = self._with_all_prompts.get(self.prompts, self) if self.only_rows is None else self
        blank = replace(
            self._core(),
            engine=whole.engine,
            sampler=whole.sampler,
            settings=replace(self.settings, circuit=None, pins=None, heads=None, top_edges=None),
            caveats=tuple(caveat for caveat in self.caveats if caveat not in self._circuit_caveats),
        )
        asked, unfitted = choose_claim(blank, claim)
        core = fitted(unfitted, asked)
        return replace(
            self,
            **_parts(core),
            _inputs=replace(self._inputs, circuit=claim, in_memory=replace(self._inputs.in_memory, circuit=claim)),
            _circuit_caveats=core.caveats[len(blank.caveats) :],
            _with_all_prompts={core.prompts: blank} if blank.only_rows is None else {},
        )

    def measure(self, what: Measurable, **flags: Any) -> Result:
        """Measure a metric or a protocol, given by its name, as a script's path, or as a function of an experiment.

        The keywords are `n_null`, `variable`, a protocol's `verdicts_only`, and the metric's own flags. A metric that
        compares tasks takes the other as `tasks`. An exception in a metric is raised.
        """
        what = with_functions(what, flags)
        if not isinstance(script := script_of(what), Assay):
            raise InputError(f"{script.name} is no metric or protocol. Use circuit_assay.run.")
        evaluator = self._evaluator(script, flags, is_own=not is_name(what))
        with self._in_use():
            report = self._report(evaluator, script)
            arrays = [per_prompt(evaluator.experiment, evaluator.quantities.get(one.name)) for one, _ in script.table]
        as_given = sorted(self.rows, key=self.prompts.number)
        texts = [row_of(self.prompts.examples[row], self.prompts.encoder) for row in as_given]
        prompts = {name: [str(row[name]) for row in texts] for name in ("clean", "corrupt")}
        return Result(report, arrays, prompts)

    def review(self, **flags: Any) -> Review:
        """Answer a reviewer's questions about the claim. The keywords are `n_null` and the flags of its metrics."""
        evaluator = self._evaluator(suite := cast(Suite, find_script("review")), flags)
        with self._in_use():
            return Review(self._report(evaluator, suite.as_asked(evaluator.settings, flags)))

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        self.model.require_unchanged()
        with self._reporter, self.model.in_use():
            yield

    def _report(self, evaluator: Evaluator, script: Script) -> dict[str, Any]:
        report = run_with(evaluator, script)
        report.provenance.seconds.load = round(self._load_seconds, 2)
        return report.model_dump(mode="json")

    def _evaluator(self, script: Script, flags: dict[str, Any], is_own: bool = False) -> "_Loaded":
        compares_tasks = isinstance(script, Metric) and script.compares_tasks
        changeable = ["tasks"] if compares_tasks else ["n_null", "variable"]
        changeable += ["verdicts_only"] * isinstance(script, Protocol)
        settings = settings_from(flags, shared(*changeable) | by_flag(script.keywords), base=self.settings)
        if any(keyword.option.kind != "value" for keyword in script.keywords):  # it reads prompt files, which is slow
            check_options(settings)
        files, in_memory = sha256_of(settings.files) | dict(self._inputs.files_sha256), self._inputs.in_memory
        inputs = replace(self._inputs, files_sha256=files, in_memory=replace(in_memory, script=is_own))
        check_fit(script.keywords, core := replace(self._core(), settings=settings))
        if not compares_tasks:
            is_unused = isinstance(script, Metric) and script.circuit == "unused"
            return _Loaded(replace(core, circuit=NO_CIRCUIT) if is_unused else core, inputs)
        if "tasks" in flags and len(settings.tasks) != 1:
            raise InputError(f"{script.name} compares this experiment's task with one other. Name one in tasks.")
        other = PromptSpec.of(find_task(*settings.tasks)) if "tasks" in flags else next(task_pairs(inputs, False))[1]
        # As the command would name them. A file of prompts cannot be given beside a task.
        own = self.settings.tasks or (self.name,)
        names = (*own, *(settings.tasks if "tasks" in flags else [other.name]))
        settings = replace(settings, tasks=self.settings.tasks if inputs.specs[0].pairs else names)
        inputs = replace(inputs, specs=(*inputs.specs, other))
        partner = partner_beside(self.engine, other, settings)
        return _Loaded(replace(core, settings=settings, circuit=NO_CIRCUIT, partner=partner), inputs)

    def _core(self) -> Experiment:
        return Experiment(**_parts(self))


class _Loaded(Evaluator):
    """Evaluates on an experiment that is set up already. It caches nothing, and raises a metric's exception."""

    def __init__(self, experiment: Experiment, inputs: Inputs) -> None:
        super().__init__(experiment.settings, inputs, experiment.reporter)
        self.experiment, self._caching = experiment, False
        self.quantities: dict[str, Quantities | None] = {}  # by metric

    def can_draw_more(self, spec: PromptSpec) -> bool:
        is_as_drawn = self.experiment.sampler is not None and self.experiment.only_rows is None
        return is_as_drawn and super().can_draw_more(spec)

    def _experiment(self, metric: Metric, specs: Sequence[PromptSpec]) -> Experiment:
        choose, own = metric.chooses_claim, self.experiment
        return self._chosen(choose, own, own.circuit) if choose else own

    def _compute(self, metric: Metric, specs: Sequence[PromptSpec]) -> Entry:
        if (found := evaluate(metric, experiment := self._experiment(metric, specs))).error:
            raise found.error
        self.quantities[metric.name] = found.quantities
        return entry_of(metric, found.result, experiment)

    def _broke_on_null(self, metric: Metric, error: Exception) -> None:
        raise error


def _parts(experiment: Experiment) -> dict[str, Any]:
    return {part.name: getattr(experiment, part.name) for part in fields(Experiment)}
