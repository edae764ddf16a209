"""Judge generated texts, and look for signs that an edit has broken the model."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any, SupportsFloat, TypeVar

import numpy as np

from circuit_assay import Experiment
from circuit_assay.common.interventions import Intervention
from circuit_assay.common.memo import remembered
from circuit_assay.common.prompts.pairs import Example, Score, Tokens
from circuit_assay.common.settings import Settings
from circuit_assay.common.stats.estimates import Estimate, Mean, Sample
from circuit_assay.unstable import Array, InputError, Listing, MetricResult, Run, Section, row_of

if TYPE_CHECKING:
    from circuit_assay.common.engine.engine import Engine

T = TypeVar("T")
Judge = Callable[[str, dict[str, Any]], SupportsFloat]  # It takes a response and its prompt's row.

_LESS_LIKELY = 2.0  # nats for each token
_MORE_REPETITION = 0.2
_PHRASE = 3  # tokens


class Responses:
    """One run's responses to an experiment's prompts."""

    def __init__(self, experiment: Experiment, run: Run, max_new_tokens: int, temperature: float) -> None:
        self._experiment, found = experiment, run.responses(max_new_tokens, temperature)
        self.texts, self._tokens = [one.text for one in found], tuple(one.tokens for one in found)

    def judged(self, judge: Judge) -> Sample:
        scores = []
        for text, example in zip(self.texts, self._experiment.examples, strict=True):
            score = judge(text, row_of(example, self._experiment.prompts.encoder))
            if not isinstance(score, SupportsFloat) or not math.isfinite(score):
                raise ValueError(f"judge gave {score!r} for the response {text!r}. Return a bool or a finite number.")
            scores.append(float(score))
        return self._sample(scores)

    def differs_from(self, other: "Responses") -> Sample:
        return self._sample(own != theirs for own, theirs in zip(self._tokens, other._tokens, strict=True))

    def log_probability(self) -> Estimate:
        """Return the mean over responses of the unpatched model's log-probability for each token."""
        experiment = self._experiment
        return self._sample(_log_probabilities(experiment.engine, experiment.rows, self._tokens)).mean()

    def repetition(self) -> Estimate:
        """Return the mean share of a response's runs of three tokens that repeat an earlier one."""
        phrases = ([own[first : first + _PHRASE] for first in range(len(own) + 1 - _PHRASE)] for own in self._tokens)
        return self._sample(1 - len(set(own)) / len(own) if own else 0 for own in phrases).mean()

    def _sample(self, values: Iterable[float]) -> Sample:
        array = np.fromiter(values, float)
        return Sample(self._experiment.selection, lambda: array, may_be_flags=lambda: True)


@remembered
def _log_probabilities(engine: "Engine", rows: Sequence[int], responses: Sequence[Tokens]) -> Array:
    prompts = (engine.prompts.encoder.for_generation(engine.examples[row].clean) for row in rows)
    examples = [Example(prompt, prompt, (response,), ()) for prompt, response in zip(prompts, responses, strict=True)]
    answered = engine.on(engine.prompts.others("responses", examples, Score.LOGPROB))
    (totals,) = answered.scores([Intervention(answered.clean)], answered.prompts.rows)
    return np.asarray(totals / np.array(list(map(len, responses))))


def judge_of(pattern: str | None, judge: Judge | None) -> Judge | None:
    if pattern is None:
        return judge
    if judge is not None:
        raise ValueError("match and judge both name the judge. Give one of them.")
    return lambda text, row: re.search(pattern, text) is not None


def paired_change(before: Sample, after: Sample) -> Estimate:
    """With a judge of yes or no, each draw holds about half a change each way, or no change would leave no doubt."""
    if not (before.are_flags and after.are_flags):
        return (after - before).mean()
    return Mean(after.rate() + (1 - before).rate() - 1, after - before).within(-1, 1)


def signs_of_damage(plain: Responses, patched: Responses) -> list[str]:
    signs, advice = [], "The edit may have broken the model, which also changes a behaviour. Read the texts."
    before, after = float(plain.log_probability()), float(patched.log_probability())
    if after < before - _LESS_LIKELY:
        signs.append(
            f"The unpatched model finds the patched responses far less likely than its own: {after:.1f} against "
            f"{before:.1f} in log-probability for each token. {advice}"
        )
    before, after = float(plain.repetition()), float(patched.repetition())
    if after > before + _MORE_REPETITION:
        signs.append(
            f"The patched responses repeat themselves: {after:.0%} of their runs of {_PHRASE} tokens are repeats, "
            f"against {before:.0%} without the edit. {advice}"
        )
    return signs


def side_by_side(experiment: Experiment, plain: Responses, patched: Responses, **judgements: Sample) -> Listing:
    """Each column goes by the numbers that the user's prompts have."""

    def by_number(values: Iterable[T]) -> dict[int, T]:
        return dict(sorted(zip(experiment.numbers, values, strict=True), key=lambda item: item[0]))

    def prompt(example: Example) -> str:
        typed, encoder = example.cells.get("clean"), experiment.prompts.encoder
        read = encoder.for_generation(example.clean).tokens
        return typed if isinstance(typed, str) else encoder.decode(read[encoder.bos :])

    return Listing(
        "response",
        prompts=lambda: by_number(map(prompt, experiment.examples)),
        responses=by_number(plain.texts),
        patched_responses=by_number(patched.texts),
        **{name: by_number(sample.values.tolist()) for name, sample in judgements.items()},
    )


def as_section(result: MetricResult) -> list[Section]:
    found, headers = result.quantities, ["row", "prompt", "response", "patched response"]
    rows = [
        [row, text, found["responses"][row], found["patched_responses"][row]] for row, text in found["prompts"].items()
    ]
    if "judgements" in found:
        headers.append("judge")
        for cells in rows:
            cells.append(f"{found['judgements'][cells[0]]:z.3g} to {found['patched_judgements'][cells[0]]:z.3g}")
    about = "What the model wrote as it is, and with the claim ablated or steered."
    return [Section("The responses", about, headers, rows, replaces="response", widths=(None, 2, 3, 3, None))]


def check_pattern(pattern: str, settings: Settings, metrics: Collection[str]) -> None:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"it is no regular expression ({error}). Put a backslash before a literal ( or [.") from error


def check_steers_alone(strength: float, settings: Settings, metrics: Collection[str]) -> None:
    if any(option.name == "ablation" and option.value != "zero" for option in settings.options):
        raise InputError("--strength steers, and --ablation ablates. Give one of them.")


def fits_directions(strength: float, experiment: Experiment) -> None:
    if (level := experiment.level.name) != "directions":
        raise ValueError(f"only a direction can be added, and this is a claim of {level}. Leave it out to ablate them.")
