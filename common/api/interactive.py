"""An experiment that stays loaded, for notebooks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self

from ..caveat import Caveat
from ..circuits.circuit import NO_CIRCUIT
from ..errors import InputError
from ..evaluation.evaluate import Evaluation, evaluate
from ..evaluation.keywords import changed, check_values, options_of, shared
from ..evaluation.metric import Assay, Metric, Protocol, Study
from ..evaluation.null import further_values
from ..evaluation.per_prompt import per_prompt
from ..evaluation.results import Report, Seconds
from ..evaluation.running.cache import Entry
from ..evaluation.running.claims import choose_claim
from ..evaluation.running.evaluator import load
from ..evaluation.running.reports import Measured, entry_of, report_of, results_of
from ..evaluation.running.runner import task_pairs
from ..evaluation.suites import SUITES, is_wanted, review_scripts
from ..experiment.experiment import Experiment
from ..experiment.inputs import Inputs, PromptSpec, check_options
from ..experiment.options import check_fit
from ..experiment.setup import fitted, partner_beside, set_up
from ..files.text import sha256_of
from ..prompts.scores import row_of
from ..report.terminal.progress import TerminalReporter
from ..settings import Settings
from ..stats.arithmetic import Array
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
        if isinstance(script := script_of(what), Study):
            raise InputError(f"{script.name} loads its own models. Use circuit_assay.run.")
        core, inputs = self._for([script], flags)
        inputs = replace(inputs, in_memory=replace(inputs.in_memory, script=not is_name(what)))
        report, arrays = self._report(script.name, [script], core, inputs)
        as_given = sorted(self.rows, key=self.prompts.number)
        texts = [row_of(self.prompts.examples[row], self.prompts.encoder) for row in as_given]
        prompts = {name: [str(row[name]) for row in texts] for name in ("clean", "corrupt")}
        return Result(report.model_dump(mode="json"), arrays, prompts)

    def review(self, **flags: Any) -> Review:
        """Answer a reviewer's questions about the claim. The keywords are `n_null` and the flags of its metrics."""
        scripts = review_scripts()
        report, _ = self._report("review", scripts, *self._for(scripts, flags))
        return Review(report.model_dump(mode="json"))

    def _report(
        self, name: str, scripts: Sequence[Assay], core: Experiment, inputs: Inputs
    ) -> tuple[Report, list[dict[str, Array]]]:
        """Also return each metric's values by prompt."""
        started, measured, arrays = perf_counter(), list[Measured](), []
        self.model.require_unchanged()
        with self._reporter, self.model.in_use():
            for script in scripts:
                if name in SUITES and not is_wanted(script, results_of(measured, self.name), self.prompts.of_graph):
                    continue
                found: dict[str, Evaluation] = {}
                entry, further = partial(_entry, core, found), partial(_further, core)
                measured.append(Measured.of(script, entry, further, core.settings.verdicts_only))
                quantities = (found[one.name].quantities if one.name in found else None for one, _ in script.table)
                arrays += [per_prompt(core, own) for own in quantities]
            report = report_of(name, measured, core.settings, inputs)
        seconds = perf_counter() - started
        report.provenance.seconds = Seconds(load=round(self._load_seconds, 2), compute=round(seconds, 2))
        return report, arrays

    def _for(self, scripts: Sequence[Assay], flags: dict[str, Any]) -> tuple[Experiment, Inputs]:
        """Return the experiment that the scripts' metrics see. Scripts that run together are of one kind."""
        script = scripts[0]
        known = shared(*(["tasks"] if script.compares_tasks else ["n_null", "variable"])) | options_of(*scripts)
        known |= shared("verdicts_only") if isinstance(script, Protocol) else {}
        settings = changed(self.settings, flags, known)
        check_values(settings, {name: known[name] for name in flags})
        check_options(settings)
        files = sha256_of(settings.files) | dict(self._inputs.files_sha256)
        core, inputs = replace(self._core(), settings=settings), replace(self._inputs, files_sha256=files)
        check_fit([keyword for one in scripts for keyword in one.keywords], core)
        if isinstance(script, Metric) and script.circuit == "unused":
            return replace(core, circuit=NO_CIRCUIT), inputs
        if not script.compares_tasks:
            return core, inputs
        if "tasks" in flags and len(settings.tasks) != 1:
            raise InputError(f"{script.name} compares this experiment's task with one other. Name one in tasks.")
        other = PromptSpec.of(find_task(*settings.tasks)) if "tasks" in flags else next(task_pairs(inputs, False))[1]
        # As the command would name them. A file of prompts cannot be given beside a task.
        own = self.settings.tasks or (self.name,)
        names = (*own, *(settings.tasks if "tasks" in flags else [other.name]))
        settings = replace(settings, tasks=self.settings.tasks if inputs.specs[0].pairs else names)
        inputs = replace(inputs, specs=(*inputs.specs, other))
        partner = partner_beside(self.engine, other, settings)
        return replace(core, settings=settings, circuit=NO_CIRCUIT, partner=partner), inputs

    def _core(self) -> Experiment:
        return Experiment(**_parts(self))


def _entry(core: Experiment, found: dict[str, Evaluation], metric: Metric) -> Entry:
    found[metric.name] = evaluation = evaluate(metric, core)
    if evaluation.error:
        raise evaluation.error
    return entry_of(metric, evaluation.result, core)


def _further(core: Experiment, metric: Metric, circuits: Sequence[int]) -> Array:
    return further_values(metric, core, circuits)


def _parts(experiment: Experiment) -> dict[str, Any]:
    return {part.name: getattr(experiment, part.name) for part in fields(Experiment)}
