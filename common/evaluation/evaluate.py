"""The one evaluator: from a metric and an experiment to a result."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from ..caveat import Caveat, coded
from ..circuits.circuit import NO_CIRCUIT
from ..errors import InputError, NonFinite, NotApplicable
from ..experiment.experiment import Experiment
from ..experiment.measurement import Measurement, Unfinished
from ..experiment.setup import HOW_ALIGNED
from ..reporter import Reporter
from ..stats.intervals import LEAST_TEMPLATES, intervals, template_interval
from ..tasks.task import TEMPLATE
from ..units.latents import Feature
from ..units.sites import Site
from . import caveats
from .metric import Metric
from .null import compare_with_null, shortfall
from .quantities import Quantities
from .results import Dictionaries, DictionaryFit, DirectionUsed, MetricResult, NullSummary, Placement


@dataclass
class Evaluation:
    """A result, with the estimates behind its numbers or the exception that broke it."""

    result: MetricResult
    quantities: Quantities | None = None
    error: Exception | None = None


def evaluate(metric: Metric, experiment: Experiment) -> Evaluation:
    """A metric that breaks gives an `error` result, so that other metrics are not lost."""
    experiment.prompts.encoder.check_chat_options(generates=metric.reads_prompts_only)
    circuit, partner = experiment.circuit if metric.circuit == "required" else NO_CIRCUIT, experiment.partner
    task = f"{experiment.name}+{partner.name}" if partner else experiment.name
    blank = metric.result(model=experiment.model.name, task=task, n_prompts=experiment.n_prompts)
    if count := metric.n_prompts:
        usual = replace(metric, n_prompts=None)
        return attempted(blank, lambda _: evaluate(usual, experiment.extended(count)), experiment.reporter)
    if circuit.roles:
        blank.circuit, blank.heads_claimed = circuit.name, (len(circuit.heads), len(experiment.graph.heads))
        blank.level, blank.free = experiment.level.name, list(map(str, circuit.free))
        blank.directions = DirectionUsed.among(experiment.units)
        blank.units_claimed = len(blank.directions or experiment.units), experiment.level.size(experiment.graph)
        blank.positions = "declared" if circuit.labels and not metric.everywhere else metric.undeclared_at
    found = attempted(blank, partial(_measured, metric, experiment), experiment.reporter)
    if (result := found.result).outcome == "error":
        return found
    has_fit = circuit.roles and not experiment.prompts.of_graph  # a few tokens say little of it
    result.dictionaries = _dictionaries_in(experiment) if has_fit else None
    about = [one for one in experiment.caveats if one.code != "chosen_score" and not one.text.endswith(HOW_ALIGNED)]
    if not metric.reads_prompts_only:
        result.accuracy = caveats.accuracy_of(experiment)
        about = list(caveats.about_prompts(experiment, result.accuracy))
        # With no twins, the gap is by definition the whole vector's effect.
        if circuit.roles and experiment.prompts.has_twins and (wholes := experiment.level.whole_sites(circuit)):
            with suppress(NotApplicable, NonFinite):
                lost = experiment.noising(wholes)
                result.whole_vector, (result.whole_vector_ci,) = float(lost), intervals([lost])
    untested = (text for part, text in experiment.level.untested(circuit).items() if part not in metric.also_tests)
    result.warn([*about, *coded("untested_parts", untested)], first=True)
    return found


def attempted(blank: MetricResult, fill: Callable[[MetricResult], Evaluation], reporter: Reporter) -> Evaluation:
    try:
        return fill(blank.model_copy())
    except (NotApplicable, InputError) as reason:  # such as stimuli that are too long for this model
        blank.outcome, blank.reason = "not_applicable", str(reason)
    except Unfinished as error:
        reporter.broke(error)
        blank.outcome, blank.reason = "error", str(error)
        return replace(filled(blank, error.kept, Quantities(blank.headline, error.kept)), error=error)
    except Exception as error:
        reporter.broke(error)
        blank.outcome = "error"
        blank.reason = str(error) if isinstance(error, NonFinite) else f"{type(error).__name__}: {error}"
        return Evaluation(blank, error=error)
    return Evaluation(blank)


def failing_with(metric: Metric, error: Exception) -> Metric:
    def fail(experiment: Experiment, **_: object) -> Measurement:
        raise error

    return replace(metric, function=fail, only_levels=None)


def filled(result: MetricResult, measurement: Measurement, quantities: Quantities) -> Evaluation:
    result.quantities, result.intervals = quantities.values_and_intervals()
    result.layout, result.band = quantities.layout, quantities.band()
    result.value, result.ci = result.quantities[result.headline], result.intervals[result.headline]
    result.reading = measurement.reading() if measurement.reading else None
    result.n_prompts = measurement.n_items or result.n_prompts
    result.positions = measurement.positions or result.positions
    return Evaluation(result, quantities)


def _measured(metric: Metric, experiment: Experiment, result: MetricResult) -> Evaluation:
    reporter, label = experiment.reporter, f"{metric.name} on {result.task}"
    label += f", {experiment.n_prompts} prompts" * (experiment.engine.first_look is not experiment.engine)
    subtracted = metric.null is not None and metric.null.subtracted
    if subtracted and experiment.settings.n_null == 0:
        raise NotApplicable("The value is measured against random circuits. Set --n-null above 0.")
    reporter.stage(label)
    measurement = metric(experiment)
    value, quantities = measurement.value, Quantities(metric.headline, measurement)
    if measurement.no_value:
        result.outcome, result.reason = "not_applicable", measurement.no_value
        result.n_distinct = measurement.n_distinct
        result.warn(_own_warnings(measurement))
        return filled(result, measurement, quantities)
    float(value)  # raises before the null is paid for, if there is no value

    reporter.stage(f"{label}, random circuits")
    try:
        result.null = compare_with_null(metric, experiment, measurement)
    except Unfinished as error:  # What is kept must be the claim's own, and not that of a random one.
        raise Unfinished(f"On a random claim: {error}", measurement) from error
    if subtracted:
        if reason := experiment.random_circuits.why_none():
            raise NotApplicable(f"The value is measured against random circuits. {reason}")
        if result.null is None or result.null.unscored:
            raise NotApplicable("Not every random circuit has a value, so their best is unknown. Use more prompts.")
        result.null.subtracted, raw = True, f"raw_{metric.headline}"
        quantities.by_key[metric.headline] = value - result.null.p95
        quantities.add(raw, Placement(label=raw), value)
    found = filled(result, measurement, quantities)
    populations = {population for population, _ in value.needs} or {experiment.selection}
    result.n_templates = min(len(set(population.templates)) for population in populations) or None
    if (sampler := experiment.sampler) and experiment.selection in populations:
        every = sampler.task.domains(experiment.prompts.encoder)[TEMPLATE]
        result.n_templates_held_out = len(every) - len(sampler.domains[TEMPLATE])
    if result.ci and (count := result.n_templates or 0) >= LEAST_TEMPLATES and not measurement.n_distinct:
        result.ci_templates = template_interval(quantities.by_key[metric.headline], result.ci, count)
    distinct = len({example.clean.tokens for example in experiment.examples})
    result.n_distinct = measurement.n_distinct or min(distinct, result.n_prompts)
    result.by_construction = measurement.by_construction
    result.no_pass = caveats.why_no_pass(experiment, result.n_distinct, not metric.reads_prompts_only)
    result.no_pass = result.no_pass or (measurement.no_pass() if measurement.no_pass else None)
    result.warn(() if experiment.prompts.of_graph else caveats.about_few(result.n_distinct))
    result.warn(_own_warnings(measurement))
    result.warn(coded("cancellation", quantities.cancellation_warnings(experiment.gap)))
    if metric.null and experiment.settings.n_null != 0 and not (metric.only_opens_null and result.null):
        result.warn(
            _about_null(
                result.null,
                experiment.random_circuits.why_none() if result.circuit or not measurement.controls else None,
            )
        )
    return found


def _own_warnings(measurement: Measurement) -> list[Caveat]:
    own = measurement.warnings() if callable(measurement.warnings) else measurement.warnings
    return [Caveat("metric", warning) if isinstance(warning, str) else warning for warning in own]


def _about_null(null: NullSummary | None, why_none: str | None) -> Iterator[Caveat]:
    if why_none:
        yield Caveat("no_control", f"{why_none} So the value has no control.")
    elif null is None:
        yield Caveat("no_control", "No random circuit could be scored, so the value has no control.")
    else:
        if null.unscored:
            lost = f"{len(null.unscored)} of {null.n} random circuits could not be scored, and count as doing as well."
            yield Caveat("weak_control", lost)
        if doubt := shortfall(null):
            yield Caveat("weak_control", f"{doubt}, so this is weak evidence.")


def _dictionaries_in(experiment: Experiment) -> Dictionaries | None:
    """Every result about features says this of its dictionaries."""
    if not (loaded := experiment.level.dictionaries):
        return None
    from ..engine.readings.latents import surveys

    fits = {
        basis.owner: DictionaryFit(
            site=loaded[basis].site,
            n_features=loaded[basis].width,
            centred=loaded[basis].centred,
            mean_active=survey.mean_active,
            explained_variance=survey.explained_variance if math.isfinite(survey.explained_variance) else None,
        )
        for basis, survey in surveys(experiment.engine, Feature).items()
    }
    found = Dictionaries(errors=experiment.level.errors, by_name=fits)
    with suppress(NotApplicable, NonFinite):
        share = experiment.noising(Site(basis.error) for basis in loaded)
        found.error_share, (found.error_share_ci,) = float(share), intervals([share])
    return found
