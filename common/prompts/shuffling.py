"""Gives prompts that have no twins each other as twins."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from ..errors import InputError
from .alignment import as_twin
from .pairs import Example, Tokens

_TRIES = 30  # at exchanging two rows' twins, before a row's twin is used a second time


@dataclass(frozen=True)
class Shuffling:
    """Rows that take each other as twins. A part of them takes its twins from that part alone."""

    examples: Sequence[Example]  # as they were given
    seed: int
    needs_wrong_answers: bool  # a row that has none then takes its twin's answers
    variable: str | None = None  # of which a twin has another value, where it would otherwise have another answer

    def twinned(self) -> list[Example]:
        """Copies of a row get one twin, or they would count as further pairs."""
        originals = {self._kind(example): example for example in self.examples}
        rows = list(originals.values())
        twins = dict(zip(originals, map(rows.__getitem__, self._twins_among(rows)), strict=True))

        def twinned(example: Example) -> Example:
            other = twins[self._kind(example)]
            wrong = example.wrong_answers or (other.answers if self.needs_wrong_answers else ())
            return replace(example, twin=as_twin(other.clean, example.clean), wrong_answers=wrong)

        return list(map(twinned, self.examples))

    def _kind(self, example: Example) -> tuple[Tokens, frozenset[object]]:
        """Return the text, and what its twin must have none of."""
        apart: set[object] = {example.value_of(self.variable)} if self.variable else set()
        if not self.variable or (self.needs_wrong_answers and not example.wrong_answers):
            apart.update(example.answers)
        return example.clean.tokens, frozenset(apart)

    def _twins_among(self, examples: Sequence[Example]) -> Iterator[int]:
        """Each row serves once, where the answers or the variable allow it."""
        kinds = list(map(self._kind, examples))

        def suits(own: int, other: int) -> bool:
            return kinds[own][0] != kinds[other][0] and kinds[own][1].isdisjoint(kinds[other][1])

        rng, rows = random.Random(f"{self.seed}/twins"), range(len(examples))
        twins, candidates = rng.sample(rows, len(rows)), rng.sample(rows, len(rows))
        for row in rows:
            for other in () if suits(row, twins[row]) else rng.choices(rows, k=_TRIES):
                if suits(row, twins[other]) and suits(other, twins[row]):
                    twins[row], twins[other] = twins[other], twins[row]
                    break
        for row, example in enumerate(examples):
            start = rng.randrange(len(rows))
            others = (candidates[(start + step) % len(rows)] for step in rows)
            if (twin := next((one for one in chain([twins[row]], others) if suits(row, one)), None)) is None:
                what = f"value of {self.variable}" if self.variable else "answer" if example.answers else "text"
                raise InputError(
                    f"{example.where} has no other row with another {what}, which --twins shuffle needs. Add rows, or "
                    "use --twins noise or --twins none."
                )
            yield twin
