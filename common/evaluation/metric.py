"""What scripts declare: metrics, protocols, suites and studies."""

import inspect
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Concatenate, Literal, cast, overload

import numpy as np

from ..circuits.circuit import Circuit
from ..errors import InputError, NotApplicable
from ..experiment.experiment import Experiment
from ..experiment.measurement import Measurement
from ..experiment.options import Option
from ..levels import LEVELS, level_named
from ..levels.level import Part
from ..settings import Settings, Topic, as_flag
from ..stats.arithmetic import Array
from ..stats.estimates import Estimate, Sample
from .appearance import USUAL, Appearance
from .evidence import Evidence
from .keywords import Flags, Keyword, arguments_for, by_flag, keywords_of, shared
from .results import MetricResult, ReviewResult

MetricFunction = Callable[Concatenate[Experiment, ...], Measurement | Estimate | Sample]
# It gets the claim, if one is given. It returns one in which nothing is left open, and the prompts that are to test it.
Chooser = Callable[[Experiment, Circuit | None], tuple[Circuit, Experiment]]

_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt}


@dataclass(frozen=True)
class Threshold:
    """What a value must do to pass."""

    comparison: Literal[">", ">=", "<"]
    value: float

    @property
    def is_upper(self) -> bool:
        return self.comparison == "<"

    def passes(self, value: float) -> bool:
        return bool(self.passed_by(np.array(value, float)))

    def passed_by(self, values: Array) -> Array:
        # A mean of rates that equals the threshold may be computed as a hair more or less.
        return np.asarray(_COMPARISONS[self.comparison](values.round(9), self.value))

    def __str__(self) -> str:
        return f"{self.comparison} {self.value:g}"


def above(value: float) -> Threshold:
    """Return a threshold that values over this one pass."""
    return Threshold(">", value)


def at_least(value: float) -> Threshold:
    """Return a threshold that this value and higher ones pass."""
    return Threshold(">=", value)


def below(value: float) -> Threshold:
    """Return a threshold that values under this one pass. Lower is then also better against random circuits."""
    return Threshold("<", value)


@dataclass(frozen=True)
class Null:
    """How a metric is compared with random circuits. With `prompts`, they run on only so many of the prompts."""

    prompts: int | None = None  # a costly metric uses only so many, for its own circuit too
    # The value is what exceeds the null's 95th percentile. Then `prompts` suits only a metric in which no heads score
    # 0 on any prompts, or the bar would stand higher or lower on the few than on all.
    subtracted: bool = False
    two_sided: bool = False  # a random circuit does as well if its value is as far from 0, with either sign
    is_like_claim: bool = False  # its controls are made to match what the claim does, so the measurement gives them


@dataclass(frozen=True, kw_only=True)
class BatchedNull(Null):
    """For a metric that must compute something before it can describe its runs."""

    # It does that for many circuits at once, and remembers it. It is also given the metric's options.
    prepare: Callable[Concatenate[Sequence[Experiment], ...], object]
    # It gives a random circuit's value in place of the metric, if a random circuit is to get more tries than the claim.
    of_random: Callable[Concatenate[Experiment, ...], Estimate] | None = None


@dataclass(frozen=True)
class About:
    """A script's docstring: a title, then paragraphs, some of which begin with a known label."""

    text: str

    @classmethod
    def of(cls, doc: str | None, name: str = "") -> "About":
        return cls(inspect.cleandoc(doc or name))

    @property
    def title(self) -> str:
        return self.text.partition("\n")[0].rstrip(".")

    def paragraph(self, label: str) -> str:
        found = next((part for part in self.text.split("\n\n") if part.startswith(f"{label}:")), "")
        return " ".join(found.removeprefix(f"{label}:").split())


@dataclass(frozen=True)
class Metric:
    """A function of an experiment, with what `@metric` declares about it."""

    name: str
    id: str
    headline: str  # the name of the value among the quantities
    function: MetricFunction
    about: About
    threshold: Threshold | None
    null: Null | None
    keywords: tuple[Keyword, ...]  # its options
    lower_is_better: bool  # against random circuits
    circuit: Literal["required", "optional", "unused"]  # only one that requires it tests a claim
    only_levels: tuple[str, ...] | None  # if it has a meaning only at some
    shown: Appearance = USUAL

    # What it measures
    compares_tasks: bool = False
    everywhere: bool = False  # it takes the circuit at all positions, whatever is declared
    undeclared_at: Literal["all", "last"] = "all"  # where it patches a head that declares no position
    also_tests: tuple[Part, ...] = ()  # besides the level's units
    ranks_units: bool = False  # it sets the claim's units against the level's others, so the level must list those
    reads_scores: bool = False  # of the circuit's file, so that its result must hold them all
    takes_graph_prompt: bool = False  # it has a meaning on the one prompt of an attribution graph
    reads_prompts_only: bool = False  # so that a file may lack twins and answers
    further_flags: tuple[str, ...] = ()  # shared ones, which it reads although it tests no claim
    chooses_claim: Chooser | None = None  # in place of the usual choice
    draws_own_control: bool = False  # its value is already a comparison with random circuits
    # Cheap metrics go first, which never changes a result. This is the cost of the value for the IOI circuit, in
    # plain forward passes of its prompts. It need only be rough.
    cost: float = 5.0

    # How it is run this time
    file: str | None = None  # a user's script, as they named it
    value_only: bool = False  # its details are left out, and so cost no runs
    n_prompts: int | None = None  # at a later look, so many of the task's prompts in place of the experiment's
    only_opens_null: bool = False  # a sequential null ends at the first random circuit that can be scored

    @property
    def flags(self) -> Flags:
        topics = [
            Topic.MODEL,
            Topic.COMPUTE,
            Topic.DRAW,
            Topic.PROMPTS,
            *[Topic.CIRCUIT] * (self.circuit == "optional"),
        ]
        tests_claim = self.circuit == "required" and not self.compares_tasks
        own = shared(*Topic, but=["verdicts_only"]) if tests_claim else shared(*topics, "no_cache", *self.further_flags)
        return own | by_flag(self.keywords)

    @property
    def levels(self) -> tuple[str, ...]:
        return self.only_levels or tuple(
            name for name, one in LEVELS.items() if one.ranks_units or not self.ranks_units
        )

    def held_to(self, threshold: Threshold | None) -> "Metric":
        """A protocol's threshold says which way is better, whatever the metric's own does."""
        if threshold is None or threshold.is_upper == self.lower_is_better:
            return self
        return replace(self, lower_is_better=threshold.is_upper)

    def result(self, **found: Any) -> MetricResult:
        title = self.about.title
        return MetricResult(
            metric=self.name, id=self.id, headline=self.headline, title=title, label=self.shown.label, **found
        )

    def arguments(self, settings: Settings) -> dict[str, Any]:
        """Select the options that the user gave for this metric."""
        return arguments_for(self.keywords, settings)

    def __call__(self, experiment: Experiment, **options: Any) -> Measurement:
        if (level := experiment.level.name) not in self.levels:
            coarser = [name for name in self.levels if LEVELS[name].is_of_graph and experiment.level.is_of_graph]
            remedy = f"It is for {' or '.join(self.levels)}."
            remedy = f"--level {coarser[-1]} tests the claim's {coarser[-1]}." if coarser else remedy
            raise NotApplicable(f"This has no meaning for a claim of {level}. {remedy}")
        if experiment.prompts.of_graph and not self.takes_graph_prompt:
            raise NotApplicable("This needs many prompts, and a graph has one. Give --tasks or --prompts beside it.")
        found = self.function(experiment, **self.arguments(experiment.settings) | options)
        measurement = found if isinstance(found, Measurement) else Measurement(cast(Estimate, found))
        if self.value_only:
            measurement = replace(measurement, quantities={}, tables=(), reading=None)
        value: object = measurement.value
        if isinstance(value, Sample):
            return replace(measurement, value=value.mean())
        if not isinstance(value, Estimate):
            raise TypeError(
                f"The value of {self.name} is a {type(value).__name__}, which has no interval. Return an estimate, "
                "such as experiment.noising(experiment.sites()), without turning it into a number."
            )
        return measurement

    @property
    def table(self) -> Sequence[tuple["Metric", Threshold | None]]:
        return [(self, self.threshold)]


@overload
def metric(name: MetricFunction, /) -> Metric: ...
@overload
def metric(name: str | None = None, id: str | None = None, **declared: Any) -> Callable[[MetricFunction], Metric]: ...
def metric(
    name: MetricFunction | str | None = None,
    id: str | None = None,
    *,
    headline: str | None = None,
    passes: Threshold | None = None,
    null: Null | None = Null(),
    levels: tuple[str, ...] | None = None,
    circuit: Literal["required", "optional", "unused"] = "required",
    **traits: Any,
) -> Metric | Callable[[MetricFunction], Metric]:
    """Makes a function of an experiment a metric, which gets an interval and a null. Use it bare or with arguments.

    The name is by default the function's. The description is its docstring or, if it is a script's `measure`, the
    script's. `passes` is a threshold such as above(0.5), and `null=None` leaves the random circuits out. The
    function's keyword parameters become flags, and `Option` describes one. The `traits` serve built-in metrics only.
    """
    if not isinstance(passes, Threshold | None):
        raise InputError(f"passes is {passes!r}. Give above(X), at_least(X) or below(X).")
    for level in levels or ():
        level_named(level)

    def declare(function: MetricFunction) -> Metric:
        own_name, text = getattr(function, "__name__", "metric").strip("<>"), inspect.getdoc(function)
        if own_name == "measure" and inspect.isfunction(function):
            text = text or function.__globals__.get("__doc__")
        called = name if isinstance(name, str) else own_name
        identity = called, id or called, headline or called, function, About.of(text, called)
        keywords, is_upper = keywords_of(function, called), passes is not None and passes.is_upper
        return Metric(*identity, passes, null, keywords, is_upper, circuit, levels, **traits)

    return declare(name) if callable(name) else declare


def shown_as(label: str | None = None, **more: Any) -> Callable[[Metric], Metric]:
    """Put this above `@metric` to say in plain words what the value is, for figures. `more` serves built-in metrics."""
    return lambda declared: replace(declared, shown=Appearance(label, **more))


class Protocol:
    """A table of metrics and their thresholds, which gives a verdict."""

    compares_tasks = False
    file: str | None = None  # a user's script, as they named it

    def __init__(
        self,
        name: str,
        doc: str | None,
        table: Sequence[tuple[Metric, Threshold | None]],
        conclusion: Callable[[Mapping[str, MetricResult]], str] | None = None,
        note: str | None = None,
        expected_to_fail: bool = False,
    ) -> None:
        """`conclusion` turns the metrics' results into a sentence that goes with the verdict, as `note` does.

        A paragraph of `doc` that begins "Asks:" is the protocol's question in plain words. One that a sound claim is
        `expected_to_fail` is left out of a count of passes.
        """
        if not any(threshold for _, threshold in table):
            raise InputError(f"The protocol {name} has no threshold, so it could give no verdict. Add one.")
        self.name, self.id, self.conclusion = name, name.upper(), conclusion
        self.table = [(member.held_to(threshold), threshold) for member, threshold in table]
        self.about, self.note = About.of(doc, name), note
        self.expected_to_fail = expected_to_fail
        self.keywords = tuple(keyword for member, _ in table for keyword in member.keywords)
        self.flags = shared(*Topic) | by_flag(self.keywords)


Assay = Metric | Protocol


@dataclass(frozen=True)
class Reviewer:
    """Makes a review of one task's results."""

    answer: Callable[[Evidence], ReviewResult]
    metrics: Sequence[Metric]  # of the first answers, as they are measured again at later looks
    afterwards: Sequence[Metric]  # these are measured only once the first answers are known


@dataclass(frozen=True)
class Suite:
    """A table of metrics and protocols that share one model and its runs, and the review that is made of them."""

    name: str
    about: About
    scripts: Sequence[Assay]
    # It is given a script's name, the results so far on the same task, and whether the prompt is a graph's own.
    is_wanted: Callable[[str, Sequence[MetricResult], bool], bool]
    reviewer: Reviewer
    is_met: Callable[[ReviewResult], bool] | None = None  # what --check asks, in place of every threshold and verdict
    quick: tuple[int, int] | None = None  # the prompts and the random circuits of a first look, if it offers one
    variant: "tuple[tuple[str, ...], Suite] | None" = None  # any of these options selects that suite in its place
    file: None = None

    def as_asked(self, settings: Settings, meant: Iterable[str] | None = None) -> "Suite":
        """Return the suite that the options select, and refuse any that is `meant` for it and that it would ignore."""
        if not self.variant:
            return self
        (selecting, other), given = self.variant, {option.name: option.value for option in settings.options}
        chosen = replace(self, variant=None) if given.keys().isdisjoint(selecting) else other
        unread = given.keys() & by_flag(self.keywords).keys() - arguments_for(chosen.keywords, settings).keys()
        for name in sorted(unread.intersection(given if meant is None else meant)):
            flags = " or ".join(map(as_flag, selecting))
            raise InputError(
                f"{as_flag(name)} {given[name]} has no meaning with{'out' * (chosen is not other)} {flags}."
            )
        return chosen

    @property
    def id(self) -> str:
        return self.name

    @property
    def parts(self) -> Sequence[Assay]:
        return [*self.scripts, *self.reviewer.afterwards]

    @property
    def table(self) -> Sequence[tuple[Metric, Threshold | None]]:
        return [row for script in self.parts for row in script.table]

    @property
    def keywords(self) -> tuple[Keyword, ...]:
        keywords = tuple(keyword for script in self.parts for keyword in script.keywords)
        keywords += self.variant[1].keywords if self.variant else ()
        if not self.quick:
            return keywords
        text = "Use {} prompts and {} random circuits, for a first look.".format(*self.quick)
        return *keywords, Keyword("quick", self.name, bool, False, Option(text))

    @property
    def flags(self) -> Flags:
        return shared(*(name for script in self.parts for name in script.flags)) | by_flag(self.keywords)


class Study:
    """An experiment that loads its own models, and has no verdict.

    `entries` gets the evaluator and the study's options, and returns an entry for each result. A study that tests a
    claim names the metric that it measures `in_each_model`, and has the flags for circuits and prompts.
    """

    file = None

    def __init__(
        self, name: str, doc: str | None, entries: Callable[..., Any], model: str, in_each_model: Metric | None = None
    ) -> None:
        self.name, self.id, self.about = name, name, About.of(doc, name)
        self.entries, self.model, self.keywords = entries, model, keywords_of(entries, name)
        self.table = in_each_model.table if in_each_model else []
        topics = set(Topic) - {Topic.WORK} if in_each_model else {Topic.MODEL, Topic.COMPUTE, Topic.DRAW}
        self.flags = shared(*topics) | by_flag(self.keywords)


Script = Assay | Suite | Study
