"""Puts what a user gave into a seeded order that does not depend on the order in which it was given.

Whatever then takes the first few, splits them in halves or resamples them makes a fair draw from all, and makes the
same draw from a file that was sorted otherwise.
"""

import hashlib
from collections.abc import Callable, Iterable
from typing import TypeVar

from .pairs import Example

T = TypeVar("T")


def in_seeded_order(items: Iterable[T], seed: int, content: Callable[[T], object] = repr) -> list[T]:
    return sorted(items, key=lambda item: digest_of(seed, content(item)))


def examples_in_seeded_order(examples: Iterable[Example], seed: int) -> list[Example]:
    """The texts alone decide, so that a column which a run does not read changes no draw. The rest settles ties."""
    by_cells = in_seeded_order(examples, seed, lambda example: example.cells)
    return in_seeded_order(in_seeded_order(by_cells, seed, _besides_texts), seed, lambda example: example.texts)


def _besides_texts(example: Example) -> object:
    answers = sorted(example.answers), sorted(example.wrong_answers)
    return answers, sorted(example.clean.positions.items()), sorted(example.variables.items()), example.template


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def digest_of_texts(examples: Iterable[Example]) -> str:
    return digest_of(*dict.fromkeys(example.texts for example in examples))
