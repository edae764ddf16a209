"""A run's responses, what a judge makes of them, and the signs that an edit has broken the model."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Self, TypeVar

import numpy as np

from circuit_assay import Experiment, Measurement, Option
from circuit_assay.common.experiment.measurement import Unfinished
from circuit_assay.common.interventions import Intervention
from circuit_assay.common.memo import remembered
from circuit_assay.common.prompts.pairs import Example, Score, Tokens
from circuit_assay.common.stats.estimates import Estimate, Mean, Sample
from circuit_assay.unstable import Array, Listing, MetricResult, Run, Section, row_of

from .judges import Judge, JudgeFailed, JudgeName, Match, judge_of

if TYPE_CHECKING:
    from circuit_assay.common.engine.engine import Engine

T = TypeVar("T")

Length = Annotated[int, Option("The most tokens that a response may have.", within=(1, 4096))]
Temperature = Annotated[
    float, Option("Sample at this temperature, with the same seed for both responses. 0 is greedy.", within=(0, 100))
]

LESS_LIKELY = 2.0  # nats for each token
MORE_REPETITION = 0.2
_PHRASE = 3  # tokens


@dataclass(frozen=True)
class Asking:
    """How responses are generated and judged."""

    max_new_tokens: int
    temperature: float
    judge: Judge | None

    @classmethod
    def of(
        cls, experiment: Experiment, match: Match, judge: JudgeName, max_new_tokens: int, temperature: float
    ) -> Self:
        return cls(max_new_tokens, temperature, judge_of(experiment, match, judge))

    def prepare(self, experiment: Experiment, runs: Iterable[Run]) -> None:
        """Generate the responses of these runs together, before each is asked for."""
        experiment.clean.responses(self.max_new_tokens, self.temperature, runs)


class Responses:
    """One run's responses to an experiment's prompts. An edited run's have the unedited ones as `plain`."""

    def __init__(self, experiment: Experiment, asking: Asking, edited: Run | None = None) -> None:
        found = (edited or experiment.clean).responses(asking.max_new_tokens, asking.temperature, [experiment.clean])
        self.experiment, self._judge = experiment, asking.judge
        self.texts, self._tokens = [one.text for one in found], tuple(one.tokens for one in found)
        self.plain: Responses = Responses(experiment, asking) if edited else self

    @cached_property
    def judged(self) -> Sample:
        assert self._judge
        rows = [row_of(example, self.experiment.prompts.encoder) for example in self.experiment.examples]
        try:
            return self._sample(self._judge.scores(self.texts, rows))
        except JudgeFailed as error:
            kept = Measurement(Estimate.fixed(0, 1), tables=[self.side_by_side(is_judged=False)])
            raise Unfinished(str(error), kept) from error

    @property
    def judged_change(self) -> Estimate:
        """With a judge of yes or no, each draw holds about half a change each way, or none would leave no doubt."""
        after, before = self.judged, self.plain.judged
        if not (before.are_flags and after.are_flags):
            return (after - before).mean()
        return Mean(after.rate() + (1 - before).rate() - 1, after - before).within(-1, 1)

    @property
    def changed(self) -> Estimate:
        return self._sample(own != plain for own, plain in zip(self._tokens, self.plain._tokens, strict=True)).rate()

    def log_probability(self) -> Estimate:
        """Return the mean over responses of the unpatched model's log-probability for each token."""
        return self._sample(_log_probabilities(self.experiment.engine, self.experiment.rows, self._tokens)).mean()

    def repetition(self) -> Estimate:
        """Return the mean share of a response's runs of three tokens that repeat an earlier one."""
        phrases = ([own[first : first + _PHRASE] for first in range(len(own) + 1 - _PHRASE)] for own in self._tokens)
        return self._sample(1 - len(set(own)) / len(own) if own else 0 for own in phrases).mean()

    def likelihood_lost(self) -> Estimate:
        return self.plain.log_probability() - self.log_probability()

    def repetition_gained(self) -> Estimate:
        return self.repetition() - self.plain.repetition()

    def signs_of_damage(self) -> list[str]:
        signs, advice = [], "The edit may have broken the model, which also changes a behaviour. Read the texts."
        before, after = float(self.plain.log_probability()), float(self.log_probability())
        if after < before - LESS_LIKELY:
            signs.append(
                f"The unpatched model finds the patched responses far less likely than its own: {after:.1f} against "
                f"{before:.1f} in log-probability for each token. {advice}"
            )
        before, after = float(self.plain.repetition()), float(self.repetition())
        if after > before + MORE_REPETITION:
            signs.append(
                f"The patched responses repeat themselves: {after:.0%} of their runs of {_PHRASE} tokens are repeats, "
                f"against {before:.0%} without the edit. {advice}"
            )
        return signs

    def by_number(self, values: Iterable[T]) -> dict[int, T]:
        return dict(sorted(zip(self.experiment.numbers, values, strict=True), key=lambda item: item[0]))

    def side_by_side(self, is_judged: bool, control: Callable[[], "Responses | None"] | None = None) -> Listing:
        """Each column goes by the numbers that the user's prompts have. `control` gives those under a random claim."""

        def prompt(example: Example) -> str:
            typed, encoder = example.cells.get("clean"), self.experiment.prompts.encoder
            read = encoder.for_generation(example.clean).tokens
            return typed if isinstance(typed, str) else encoder.decode(read[encoder.bos :])

        runs = {"": self.plain} | ({} if self.plain is self else {"patched_": self})
        columns = {f"{kind}responses": self.by_number(own.texts) for kind, own in runs.items()}
        scores = {
            f"{kind}judgements": self.by_number(own.judged.values.tolist()) for kind, own in runs.items() if is_judged
        }
        random = {"random_responses": lambda: own.by_number(own.texts) if (own := control()) else {}} if control else {}
        prompts = self.experiment.examples
        return Listing("response", prompts=lambda: self.by_number(map(prompt, prompts)), **columns, **scores, **random)

    def _sample(self, values: Iterable[float]) -> Sample:
        array = np.fromiter(values, float)
        return Sample(self.experiment.selection, lambda: array, may_be_flags=lambda: True)


@remembered
def _log_probabilities(engine: "Engine", rows: Sequence[int], responses: Sequence[Tokens]) -> Array:
    prompts = (engine.prompts.encoder.for_generation(engine.examples[row].clean) for row in rows)
    examples = [Example(prompt, prompt, (response,), ()) for prompt, response in zip(prompts, responses, strict=True)]
    answered = engine.on(engine.prompts.others("responses", examples, Score.LOGPROB))
    (totals,) = answered.scores([Intervention(answered.clean)], answered.prompts.rows)
    return np.asarray(totals / np.array(list(map(len, responses))))


def about_judge(judge: Judge) -> dict[str, str | None]:
    return {"judge": judge.name, "judge_digest": judge.digest}


def as_section(result: MetricResult) -> list[Section]:
    if "responses" not in (found := result.quantities):
        return []
    names = {"prompts": "prompt", "responses": "response", "patched_responses": "patched response"}
    columns = {header: found[key] for key, header in names.items() if key in found}
    widths = [2, *[3] * (len(columns) - 1)]
    if judgements := [found[key] for key in ("judgements", "patched_judgements") if key in found]:
        columns["judge"] = {row: " to ".join(f"{own[row]:z.3g}" for own in judgements) for row in found["prompts"]}
    rows = [[row, *(column[row] for column in columns.values())] for row in found["prompts"]]
    about = f"What the model wrote as it is, and with the claim {found.get('edit', 'ablated or steered')}."
    title = "The responses" if result.metric == "responses" else f"The responses: {result.title}"
    sections = [Section(title, about, ["row", *columns], rows, "response", [None, *widths, *[None] * bool(judgements)])]
    if random := found.get("random_responses"):
        rows = [[row, found["prompts"][row], text] for row, text in random.items()]
        about = "What it wrote under the same edit of the first random claim."
        sections.append(
            Section(f"{title}, under a control", about, ["row", "prompt", "response"], rows, None, (None, 2, 3))
        )
    return sections
