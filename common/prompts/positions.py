"""Finds the positions that prompts of different lengths share: by their labels, and from the end."""

from collections.abc import Callable, Sequence

import numpy as np

from ..units.images import is_of_image
from .alignment import first_difference
from .pairs import END, IMAGE, Example

_MOST_FROM_END = 40


def aligned_positions(examples: Sequence[Example], labelled_only: bool = False, spans: bool = False) -> list[str]:
    """List the labels that every prompt has, the token after each, and tokens counted from the end, in text order.

    One is counted from the end only if it lies on the same side of each label in all prompts. Otherwise it would be a
    name in some and a verb in others. With `spans`, a label of several tokens also gives its first and middle ones.
    An image and each box in it count as one position.
    """

    def places(label: str) -> tuple[int | None, ...]:
        return tuple(example.clean.position(label) for example in examples)

    def is_in_image(label: str) -> bool:
        return any(is_of_image(example.clean.tokens[_at(example, label)]) for example in examples)

    labels = shared_labels(examples)
    regions = [label for label in labels if examples[0].clean.is_region(label)]
    labels = [END, *(label for label in labels if label == IMAGE or label not in regions)]
    anchors, from_end = np.array(list(map(places, labels))), []
    for label in (f"{END}-{distance}" for distance in range(1, 0 if labelled_only else _MOST_FROM_END)):
        if None not in (own := places(label)) and not np.ptp(np.sign(anchors - own), axis=1).any():
            from_end.append(label)
    firsts = [f"{label}.first" for label in labels[1:] if spans]
    named: dict[tuple[int | None, ...], str] = {}
    for label in (*labels, *firsts, *(f"{label}+1" for label in labels), *from_end):
        if None not in (own := places(label)) and not is_in_image(label):
            named.setdefault(own, label)
    found = sorted([*named.values(), *regions], key=lambda label: sum(filter(None, places(label))))
    for label in (label for label in labels[1:] if spans and label in named.values()):
        if any(example.clean.span(f"{label}.middle") for example in examples):
            found.insert(found.index(label), f"{label}.middle")
    return found


def shared_labels(examples: Sequence[Example]) -> list[str]:
    """List the labels that were given to every prompt, the shortest first."""
    first = examples[0].clean
    labels = sorted({*first.positions, *first.regions}, key=lambda label: (len(label), label))
    return [label for label in labels if all(example.clean.position(label) is not None for example in examples)]


def reachable(examples: Sequence[Example], labels: Sequence[str], first_felt: Callable[[int], int]) -> list[str]:
    """Leave out the labels that come before any prompt can feel the first token in which it differs from its twin."""
    firsts = [0 if e.clean == e.twin else first_felt(first_difference(e.clean, e.twin)) for e in examples]
    return [at for at in labels if any(_at(e, at) >= first for e, first in zip(examples, firsts, strict=True))]


def shared_token(examples: Sequence[Example], label: str) -> int | None:
    tokens = {tuple(example.clean.tokens[at] for at in example.clean.tokens_at(label) or ()) for example in examples}
    return next(iter(tokens))[0] if len(tokens) == 1 == len(next(iter(tokens))) else None


def _at(example: Example, label: str) -> int:
    return example.clean.position(label) or 0
