"""Seeded, unique and balanced prompts from a task."""

import random
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from copy import copy
from dataclasses import replace
from enum import Enum
from itertools import product

from ..errors import InputError, NotApplicable
from ..prompts.encoding import Encoder
from ..prompts.pairs import Example, Text
from ..prompts.splits import texts_at_stake
from .task import TEMPLATE, Domains, Task, Values

_TRIES = 500  # for each prompt


class Split(Enum):
    """Which quarters of each held-out variable's values are used."""

    MAIN = (0, 1, 2)
    TRAIN = (0, 1)
    VALIDATION = (2,)
    TEST = (3,)


class Sampler:
    """Draws a task's prompts for one tokenizer, seed and split."""

    def __init__(
        self,
        task: Task,
        encoder: Encoder,
        seed: int | str,
        split: Split = Split.MAIN,
        skip_unequal: bool = False,
        is_taken: Callable[[Example], bool] = lambda example: False,
    ) -> None:
        self._is_taken = is_taken
        self._skips_unequal = skip_unequal or task.has_equal_twins
        encoder.require_text()
        self.task, self._encoder, self._seed, self._split = task, encoder, seed, split
        self.domains: Domains = {
            name: [value for index, value in enumerate(values) if name not in task.held_out or index % 4 in split.value]
            for name, values in task.domains(encoder).items()
        }
        if empty := [name for name, values in self.domains.items() if not values]:
            raise InputError(f"The task {task.name} has too few values of '{empty[0]}' that suit this tokenizer.")

    def of(self, split: Split) -> "Sampler":
        if not self.task.held_out:
            raise NotApplicable("The task holds no templates or words out. List some variables under `held_out`.")
        try:
            other = Sampler(self.task, self._encoder, self._seed, split, self._skips_unequal, self._is_taken)
            other.sample(1)
        except InputError as error:
            raise NotApplicable(f"No {split.name.lower()} prompts can be held out. {error}") from error
        return other

    def sample(self, count: int, avoid: Iterable[Example] = (), *, or_fewer: bool = False) -> list[Example]:
        """A smaller count gives the first prompts of a larger one."""
        rng = self.rng("prompts")
        balanced = (TEMPLATE, *self.task.strata)
        combinations = list(product(*(self.domains[name] for name in balanced)))
        rng.shuffle(combinations)
        cells = deque(combinations)
        seen = {example.clean.tokens for example in avoid}
        examples: list[Example] = []
        while cells and len(examples) < count:
            cell = cells.popleft()
            if example := self.draw(dict(zip(balanced, cell, strict=True)), rng, avoid=seen):
                seen.add(example.clean.tokens)
                examples.append(example)
                cells.append(cell)
        if not examples:
            wanted = "has as many tokens" if self._skips_unequal else "differs from it"
            raise InputError(f"The task {self.task.name} gives no prompt whose twin {wanted}. Add words.")
        if len(examples) < count and not or_fewer:
            raise InputError(f"The task {self.task.name} has only {len(examples)} distinct prompts. Lower --n-prompts.")
        return examples

    def without(self, is_seen: Callable[[Text], bool], like: Sequence[Example]) -> "Sampler":
        """Return one that draws no prompt or twin that has been seen. `like` shows whether twins are at stake."""
        n_texts, other = len(texts_at_stake(like)[0]), copy(self)
        other._is_taken = lambda one: self._is_taken(one) or any(map(is_seen, (one.clean, one.twin)[:n_texts]))
        return other

    def apart(self, purpose: str, count: int, others: Sequence[Example]) -> list[Example]:
        """Draw up to so many prompts from another stream of draws, which share no text with the others."""
        seen = {tokens for example in others for tokens in example.texts}
        other = self.without(lambda text: text.tokens in seen, others)
        other._seed = f"{self._seed}/{purpose}"
        try:
            return other.sample(count, or_fewer=True)
        except InputError:
            return []

    def like(self, examples: Iterable[Example], keep: Collection[str], purpose: str) -> list[Example]:
        """Draw for each example a new one of the same template and length that agrees on the kept variables."""
        rng, found = self.rng(purpose), []
        for example in examples:
            fixed = {name: example.variables[name] for name in (TEMPLATE, *keep)}
            other = self.draw(fixed, rng, avoid={example.clean.tokens}, length=len(example.clean.tokens))
            if other is None:
                raise NotApplicable(f"The task has no second prompt with the same {', '.join(fixed)}. Add words.")
            found.append(other)
        return found

    def draw(
        self, fixed: Values, rng: random.Random, avoid: Collection[tuple[int, ...]] = (), length: int | None = None
    ) -> Example | None:
        for _ in range(_TRIES):
            example = self.build({name: rng.choice(values) for name, values in self.domains.items()} | dict(fixed))
            if example and example.clean.tokens not in avoid and length in (None, len(example.clean.tokens)):
                return example
        return None

    def build(self, values: Values, twin: str | None = None) -> Example | None:
        """`twin` names one of the task's other kinds of twin."""
        pair = self.task.render(values, self._encoder)
        if pair is None:
            return None
        pair = replace(pair, twin=self.task.other_twins(values)[twin]) if twin else pair
        where = pair.where or f"A prompt of the task {self.task.name}"
        example = self._encoder.encode(replace(pair, template=values[TEMPLATE], variables=values, where=where))
        is_skipped = self._skips_unequal and len(example.clean.tokens) != len(example.twin.tokens)
        return None if is_skipped or self._is_taken(example) else example

    def rng(self, purpose: str) -> random.Random:
        return random.Random(f"{self.task.name}/{self._seed}/{self._split.name}/{purpose}")
