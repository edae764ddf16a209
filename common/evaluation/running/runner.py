"""Runs a script, from settings to a report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from time import perf_counter

from ...circuits.circuit import NO_CIRCUIT
from ...errors import InputError, NoAnswers, NoTwins
from ...experiment.experiment import Experiment
from ...experiment.found_on import apart_from
from ...experiment.inputs import NOTHING_IN_MEMORY, InMemory, Inputs, PromptSpec, read_inputs
from ...levels import level_for
from ...methods.discovery import USUAL, Discovery, Search, discover, for_discovery, tested
from ...reporter import Reporter
from ...settings import GivenOption, Settings, Topic
from ...tasks import DEFAULT_TASKS
from ..keywords import Flags, by_flag, shared
from ..metric import Assay, Metric, Protocol, Script, Study, Suite
from ..results import Report, Seconds
from ..scripts import in_protocols
from .evaluator import Evaluator
from .reports import Measured, report_of
from .reviewing import reviewed

_DEFAULT_PAIR = ("ioi", "greater_than")
_BY_JUDGE = "support.behaviour.search"
_METRIC_STEPS = 0.2  # a single metric's share of the progress bar, where a protocol has 1

Work = list[tuple[Assay | Study, Sequence[PromptSpec]]]


def run(script: Script, settings: Settings, reporter: Reporter, in_memory: InMemory = NOTHING_IN_MEMORY) -> Report:
    script = script.as_asked(settings) if isinstance(script, Suite) else script
    if reads_prompts_only([script]):
        settings = for_bare_prompts(settings, in_memory)
    if isinstance(script, Metric):
        if script.compares_tasks and not (settings.tasks or settings.prompts or in_memory.prompts):
            settings = replace(settings, tasks=_DEFAULT_PAIR)
    elif isinstance(script, Suite) and script.quick and GivenOption("quick", True) in settings.options:
        n_prompts, most = script.quick
        n_null = most if settings.n_null is None else min(settings.n_null, most)
        settings = replace(settings, n_prompts=settings.n_prompts or n_prompts, n_null=n_null)
    with Evaluator(settings, read_inputs(settings, in_memory), reporter) as evaluator:
        return run_with(evaluator, script)


def run_with(evaluator: Evaluator, script: Script) -> Report:
    """This is the one loop of commands, sweeps, notebooks and studies. They differ in their evaluators alone."""
    started, loaded_before, cached_before = perf_counter(), evaluator.load_seconds, evaluator.n_cached
    work, measured = _work_of(script, evaluator.inputs), list[Measured]()
    afterwards = script.reviewer.afterwards if isinstance(script, Suite) else ()
    rest: Work = [(part, [spec]) for part in afterwards for spec in evaluator.inputs.specs]
    if isinstance(script, Suite) and any(isinstance(part, Protocol) for part in script.scripts):
        work = _with_verdicts_first(evaluator, work, sum(_steps(part, script) for part, _ in (*work, *rest)))

    def measure(work: Work) -> None:
        for part, specs in work:
            earlier = [entry.result for one in measured for entry in one.entries if entry.result.task == specs[0].name]
            if not isinstance(script, Suite) or script.is_wanted(part.name, earlier, bool(specs[0].graph)):
                measured.append(evaluator.measured(part, specs, evaluator.settings.verdicts_only))
            evaluator.reporter.advance(_steps(part, script))

    measure(work)
    if isinstance(script, Suite) and not evaluator.settings.verdicts_only:
        report = reviewed(evaluator, script, measured, partial(measure, rest))
    else:
        report = report_of(script, measured, evaluator.settings, evaluator.inputs)
    if isinstance(script, Study):
        report.config["commits"] = evaluator.commits
    loading = evaluator.load_seconds - loaded_before
    report.provenance.seconds = Seconds(load=round(loading, 2), compute=round(perf_counter() - started - loading, 2))
    report.provenance.cached_results = evaluator.n_cached - cached_before
    return report


def _work_of(script: Script, inputs: Inputs) -> Work:
    if isinstance(script, Study):
        return [(script, inputs.specs)]
    return [
        (part, specs)
        for part in (script.scripts if isinstance(script, Suite) else [script])
        for specs in (task_pairs(inputs, every=part is script) if part.compares_tasks else zip(inputs.specs))
    ]


def reads_prompts_only(scripts: Sequence[Script]) -> bool:
    return all(script.table and all(metric.reads_prompts_only for metric, _ in script.table) for script in scripts)


def for_bare_prompts(settings: Settings, in_memory: InMemory = NOTHING_IN_MEMORY) -> Settings:
    """Add the flags that let these prompts be read, if they have no twins or no answers. Any score will do."""
    scored = replace(settings, score=settings.score or "kl")
    try:
        inputs = read_inputs(settings, in_memory)
    except NoTwins:
        return replace(scored, twins="none")
    except NoAnswers:
        return scored
    return scored if settings.twins or inputs.specs[0].chosen_score else settings


def _with_verdicts_first(evaluator: Evaluator, work: Work, later_steps: float) -> Work:
    """Reach and announce each verdict, the cheapest first. Return the work that is left, which reuses those runs."""
    settings, reporter = evaluator.settings, evaluator.reporter
    protocols = [(script, specs) for script, specs in work if isinstance(script, Protocol) and not specs[0].graph]
    if settings.verdicts_only and not protocols:
        raise InputError("No protocol applies to a graph's own prompt. Leave --verdicts-only out, or give --tasks.")
    reporter.plan(len(protocols) + (0 if settings.verdicts_only else later_steps))
    for script, specs in sorted(protocols, key=lambda one: sum(metric.cost for metric, _ in one[0].table)):
        _, found = evaluator.measured(script, specs, verdicts_only=True).judged(settings.n_null)
        assert found
        reporter.announce(f"{found.verdict:10}  {script.id} on {found.task}: {found.question or found.title}")
        reporter.advance(1)
    return list(protocols) if settings.verdicts_only else work


def _steps(part: Script, whole: Script) -> float:
    """Its time hangs on how many random circuits it will draw, so the cost of its values says next to nothing."""
    is_rarely_run = isinstance(whole, Suite) and not whole.is_wanted(part.name, (), False)
    return 0 if is_rarely_run else 1 if isinstance(part, Protocol) else _METRIC_STEPS


def discover_flags() -> Flags:
    topics = Topic.MODEL, Topic.COMPUTE, Topic.DRAW, Topic.PROMPTS, Topic.LEVEL, Topic.DISCOVERY
    return shared(*topics) | by_flag(in_protocols(f"{_BY_JUDGE}:KEYWORDS"))


def discovered(
    settings: Settings, reporter: Reporter, in_memory: InMemory = NOTHING_IN_MEMORY, search: Search = USUAL
) -> tuple[Experiment, Discovery]:
    """The experiment is on the prompts that were left for testing, if any were."""
    search.check(settings)
    if find := in_protocols(f"{_BY_JUDGE}:finder_for")(settings):
        settings = for_bare_prompts(settings, in_memory)
    inputs = read_inputs(settings, in_memory)
    if len(inputs.specs) > 1:
        raise InputError("A circuit is discovered for one task at a time. Name one in --tasks.")
    with Evaluator(settings, inputs, reporter) as evaluator:
        (experiment,) = evaluator.without_circuits.values()
        experiment.prompts.encoder.check_chat_options(generates=bool(find))
        is_tested = search.roles or not level_for(NO_CIRCUIT, settings.level_asked).is_of_graph
        if not search.ranks(settings) or (is_tested and not experiment.sampler):
            choosing = for_discovery(experiment)
        elif experiment.sampler:
            choosing = for_discovery(experiment, experiment.n_prompts)
        else:
            reporter.notice(f"Discovery uses all {experiment.n_prompts} prompts. Test the circuit on others.")
            return experiment, replace(discover(experiment, search), is_apart=False)
        found = discover(choosing, search, find)
        experiment = apart_from(experiment, found.circuit)
        return experiment, tested(found, experiment) if is_tested else found


def task_pairs(inputs: Inputs, every: bool) -> Iterator[tuple[PromptSpec, PromptSpec]]:
    """Every two of the named tasks, or the one that is named with every other built-in one, or only the first."""
    first, *others = inputs.specs
    if others:
        return combinations(inputs.specs, 2)
    built_in = [PromptSpec.of(task) for task in DEFAULT_TASKS if task is not first.task]
    return ((first, other) for other in built_in[: None if every else 1])
