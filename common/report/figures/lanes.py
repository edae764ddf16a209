"""Places a diagram's boxes and arrows across the page, so that nothing in a row overlaps (Sugiyama et al. 1981).

Boxes stand in the even rows. An arrow has a slot of its own in each row that it passes, so it crosses no box or label.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

import numpy as np

_SWEEPS = 12


@dataclass(eq=False)
class Slot:
    """Room in one row, which reaches so far to the left and to the right of its `x`."""

    row: int
    left: float
    right: float
    x: float = 0


def arrange(slots: Iterable[Slot], chains: Iterable[Sequence[Slot]]) -> None:
    """Move each slot towards those that a chain joins it to, going down the rows and up them in turn."""
    rows, joined = defaultdict(list), defaultdict(list)
    for slot in slots:
        rows[slot.row].append(slot)
    for upper, lower in (pair for chain in chains for pair in pairwise(chain)):
        joined[upper].append(lower)
        joined[lower].append(upper)
    for row in rows.values():
        _place(row, dict.fromkeys(row, 0))
    for sweep in range(2 * _SWEEPS):
        step = -1 if sweep % 2 else 1
        for number in sorted(rows)[::step]:
            wanted = {}
            for slot in rows[number]:
                # The first sweeps follow one side, which untangles the arrows. The others follow both, and straighten.
                pulls = [other.x for other in joined[slot] if other.row == number - step or sweep >= _SWEEPS]
                wanted[slot] = fmean(pulls or [slot.x])
            rows[number].sort(key=wanted.__getitem__)
            _place(rows[number], wanted)
    # An arrow then bends once between two rows of boxes, on the side where it joins others.
    for row in (row for number, row in rows.items() if number % 2):
        _place(row, {slot: min(joined[slot], key=lambda end: (len(joined[end]) > 2, end.left)).x for slot in row})


def kept_apart(wanted: Sequence[float], distances: Sequence[float]) -> list[float]:
    """Return places near the wanted ones and in their order, with at least these distances between neighbours."""
    packed = np.cumsum([0, *distances])
    slack = np.array(wanted) - packed
    pushed_right, pushed_left = np.maximum.accumulate(slack), np.minimum.accumulate(slack[::-1])[::-1]
    return list(map(float, packed + (pushed_right + pushed_left) / 2))


def _place(row: list[Slot], wanted: dict[Slot, float]) -> None:
    places = kept_apart([wanted[slot] for slot in row], [one.right + other.left for one, other in pairwise(row)])
    for slot, x in zip(row, places, strict=True):
        slot.x = x
