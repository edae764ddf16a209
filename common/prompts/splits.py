"""Parts prompts into those that a search may see and those that test what it finds, with no text on both sides.

A text counts whether it is a prompt or a twin. A search that has seen A beside its twin B does too well on B beside A.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from .pairs import Example, Text
from .prompts import Prompts, Rows


def texts_at_stake(examples: Sequence[Example], twins_are_shuffled: bool = False) -> list[tuple[Text, ...]]:
    """For each example, return the texts that a search must not have seen if the example is to test what it found.

    Shuffled twins are drawn anew on each side. A twin that all prompts share is no sample, but a fixed ablation as the
    mean is.
    """
    is_one_twin = len({e.twin.tokens for e in examples}) == 1 < len({e.clean.tokens for e in examples})
    return [(e.clean,) if twins_are_shuffled or is_one_twin else (e.clean, e.twin) for e in examples]


def words_of(prompts: Prompts, text: Text) -> str:
    """Texts that differ only in their white space count as one."""
    return "".join(prompts.decode(text.tokens).split())


def balanced(prompts: Prompts, order: Sequence[int]) -> list[int]:
    """Spread the rows in which a twin makes the same change evenly over this order.

    Where a file has as many changes of (A) to (B) as of (B) to (A), so must a half, or its direction is the letter.
    """
    alike = defaultdict(list)
    for row in order:
        clean, twin = map(Counter, prompts.examples[row].texts)
        change = (
            (frozenset(clean - twin), frozenset(twin - clean)) if prompts.has_twins else prompts.examples[row].answers
        )
        alike[row if prompts.shuffling else change].append(row)
    shares = {row: (number + 0.5) / len(rows) for rows in alike.values() for number, row in enumerate(rows)}
    return sorted(order, key=shares.__getitem__)


def divided(prompts: Prompts, order: Sequence[int], count: int) -> tuple[Rows, Rows]:
    """Take about so many of these rows, the first ones if they can be, and also return those that share no text.

    The texts are lined up so that those of one row stand close together, and the line is cut where both sides come
    nearest to their sizes. A row with a text on each side of the cut is in neither.
    """
    examples = [prompts.examples[row] for row in order]
    texts = [[words_of(prompts, text) for text in own] for own in texts_at_stake(examples, bool(prompts.shuffling))]
    places = _lined_up(texts)
    firsts, lasts = (np.array([end(places[text] for text in own) for own in texts]) for end in (min, max))
    cuts = np.arange(len(places) + 1)
    before, after = np.searchsorted(np.sort(lasts), cuts), len(order) - np.searchsorted(np.sort(firsts), cuts)
    cut = np.argmax(np.minimum(before / count, after / (len(order) - count)))
    rows = np.array(order)
    return tuple(sorted(rows[lasts < cut].tolist())), tuple(sorted(rows[firsts >= cut].tolist()))


def _lined_up(rows: Sequence[Iterable[Hashable]]) -> dict[Hashable, int]:
    """Give each text a place, going breadth first from each row to those that share a text with it."""
    neighbours: dict[Hashable, list[Hashable]] = defaultdict(list)
    for own in rows:
        for text in own:
            neighbours[text].extend(own)
    places: dict[Hashable, int] = {}
    for start in neighbours:
        reached = [start]
        for text in reached:
            if text not in places:
                places[text] = len(places)
                reached += neighbours[text]
    return places
