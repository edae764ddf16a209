"""What a reader must know of the prompts before trusting a value."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ..caveat import Caveat, coded
from ..errors import NonFinite, NotApplicable
from ..experiment.experiment import Experiment
from ..stats.arithmetic import Array
from ..stats.estimates import ROUNDING

LEAST_ACCURACY = 0.65
LEAST_PROMPTS = 10  # with fewer, a 95% interval holds the truth far less often: half the time with two
_OUTLYING = 15  # median absolute deviations, or about ten standard deviations
_CARRIED = 0.25  # of the mean
_NAMED = 5


def accuracy_of(experiment: Experiment) -> float | None:
    try:
        return float(experiment.contrasted.clean.score.positive.rate())
    except (NonFinite, NotApplicable):
        return None


def about_prompts(experiment: Experiment, accuracy: float | None) -> Iterator[Caveat]:
    if experiment.prompts.of_graph:
        yield Caveat("one_prompt", "This is the graph's own prompt, and one prompt gives no interval.")
        yield from experiment.caveats
        return
    if reversed_gap := _reversed_gap(experiment):
        yield Caveat("reversed_gap", reversed_gap)
    elif accuracy is not None and accuracy < LEAST_ACCURACY:
        gap = experiment.contrasted.gap
        meaning = (
            f", although they score clearly above {_baseline(experiment)}. It may favour one answer in any case."
            if gap.differs_from_zero and gap.point > 0
            else ": it does not do this task."
        )
        text = f"The model prefers the right answer on only {accuracy:.0%} of the {experiment.prompts.called}{meaning}"
        yield Caveat("low_accuracy", text)
    yield from experiment.caveats
    yield from coded("outlying_prompts", _carried_by_few(experiment.distinct))


def why_no_pass(experiment: Experiment, n_distinct: int, reads_score: bool) -> str | None:
    """Say why no value on these prompts can earn a pass, if none can. The reason continues a sentence after "but"."""
    if experiment.prompts.of_graph:  # the claim is about that one prompt, so there is no sample to doubt
        return None
    if reads_score and _reversed_gap(experiment):
        return f"the prompts score below {_baseline(experiment)}, so the right and wrong answers may be exchanged"
    if n_distinct < LEAST_PROMPTS:
        return f"there are fewer than {LEAST_PROMPTS} distinct prompts"
    return None


def _reversed_gap(experiment: Experiment) -> str | None:
    """Shares of a negative gap look just like those of a positive one."""
    with suppress(NonFinite):
        if (gap := experiment.gap.point) < -ROUNDING:
            twins = ", or the prompts and twins," * experiment.prompts.has_twins
            return (
                f"The {experiment.prompts.called} score {-gap:.3g} below {_baseline(experiment)}, so nothing passes. "
                f"Check that the right and wrong answers{twins} are not exchanged."
            )
    return None


def _baseline(experiment: Experiment) -> str:
    ablated = f"what they do with every {experiment.level.unit} at its mean"
    return "their twins" if experiment.prompts.has_twins else ablated


def about_few(n_distinct: int) -> Iterator[Caveat]:
    if n_distinct < LEAST_PROMPTS:
        yield Caveat(
            "few_prompts",
            f"With only {n_distinct} distinct prompt{'s' * (n_distinct != 1)} the interval cannot be trusted, and "
            f"this cannot pass. Use at least {LEAST_PROMPTS}.",
        )


def _carried_by_few(experiment: Experiment) -> Iterator[str]:
    gap = experiment.clean - experiment.twin
    try:
        samples = {"score": experiment.clean.score.values, "gap": gap.per_prompt.values}
    except NonFinite:
        return
    for name, values in samples.items():
        if rows := _outliers(values):
            examples, numbers, decode = experiment.examples, experiment.numbers, experiment.prompts.decode
            named = (
                f"number {numbers[row]}, ending {decode(examples[row].clean.tokens[-6:])!r} ({values[row]:.3g})"
                for row in rows[:_NAMED]
            )
            yield (
                f"{len(rows)} of the {len(values)} {experiment.prompts.called} carry the mean {name}, which is "
                f"{values.mean():.3g} with them and {np.delete(values, rows).mean():.3g} without: {'; '.join(named)}."
            )
            return


def _outliers(values: Array) -> list[int]:
    """A tenth of the rows at most, the furthest first, if they lie far out and move the mean."""
    distances = abs(values - np.median(values))
    far = np.flatnonzero(distances > max(_OUTLYING * np.median(distances), 1e-3))
    far = far[np.argsort(-distances[far], kind="stable")][: max(1, len(values) // 10)]
    if not len(far) or len(values) < LEAST_PROMPTS:
        return []
    rest = np.delete(values, far)
    is_large = distances[far] > 3 * abs(rest).mean()  # or scores that crowd at a ceiling would make outliers of all
    moved = abs(values.mean() - rest.mean()) > _CARRIED * abs(rest.mean())
    return far[is_large].tolist() if moved else []
