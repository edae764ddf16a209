"""Places labels on tokens: where a user's word or number is in the prompt, and in a twin of another length."""

import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from itertools import pairwise

from ..errors import InputError
from ..units.images import Box
from .alignment import matched
from .numerals import whole_number
from .pairs import Character, Pair, Place, Tokens

Block = tuple[range, range]  # tokens of the prompt, and those of the twin that stand for them

_BOX = re.compile(r"box[\s:(\[]*" + r"[\s,;]+".join([r"(\d{1,9}(?:\.\d*)?)"] * 4) + r"[\s)\]]*", re.IGNORECASE)


def require_unused(labels: set[str], pair: Pair) -> None:
    """Refuse a pair that places one of the labels which its kind of model sets."""
    for label in sorted(labels & {*pair.positions, *pair.twin_positions}):
        raise InputError(f"{pair.where}: the label {label} is set by itself. Remove or rename position:{label}.")


def place_of(text: str, prompt: str | Tokens, where: str) -> Place:
    """Read a token's number, a range such as 2..4, words of the prompt, or those with their occurrence, as in Al#2.

    A box in an image is given by its left, top, right and bottom edges in pixels, as in box(0, 0, 64, 32).
    """
    if edges := _BOX.fullmatch(text):
        return _box(Box(*map(float, edges.groups())), text, where)
    if (number := whole_number(text)) is not None:
        return number
    if numbers := re.fullmatch(r"(-?\d{1,9})\s*\.\.\s*(-?\d{1,9})", text):
        return range(int(numbers[1]), int(numbers[2]) + 1)
    counted = re.fullmatch(r"(.+)#([1-9]\d{0,5})", text)
    word, occurrence = (counted[1], int(counted[2])) if counted else (text, 1)
    found = re.finditer(rf"(?<!\w){re.escape(word)}(?!\w)", prompt) if isinstance(prompt, str) else ()
    if len(ends := [match.end() for match in found]) < occurrence:
        raise InputError(f"{where}: the position '{text}' is not in the prompt. Give one of its words or a number.")
    if len(ends) > 1 and not counted:
        raise InputError(f"{where}: '{word}' stands {len(ends)} times in the prompt. Say which, as in {word}#2.")
    return Character(ends[occurrence - 1] - 1, len(word))


def _box(box: Box, text: str, where: str) -> Box:
    if box.right <= box.left or box.bottom <= box.top or max(box) <= 1:
        raise InputError(f"{where}: {text} is no box. Give its left, top, right and bottom edges, in pixels.")
    return box


def moved(places: Mapping[str, Place], at: int, by: int) -> dict[str, Place]:
    """Return the places of the same words, once the text has got so many characters longer at this offset."""

    def one(place: Place) -> Place:
        if not isinstance(place, Character) or place.offset < at:
            return place
        return Character(place.offset + by, place.length + by * (place.offset + 1 - place.length < at))

    return {label: one(place) for label, place in places.items()}


def token_numbers(place: int | range, count: int, what: str, within: str) -> range:
    """Check a token's number or a range of them. A negative one counts from the end."""
    ends = (place, place) if isinstance(place, int) else (place.start, place.stop - 1)
    shown = place if isinstance(place, int) else f"{ends[0]}..{ends[1]}"
    if not all(-count <= end < count for end in ends):
        raise InputError(f"{what} is {shown}, but {within} has {count} tokens. Count tokens from 0, without BOS.")
    if not (numbers := range(ends[0] % count, ends[1] % count + 1)):
        raise InputError(f"{what} is {shown}, which is an empty span. Give its first token first.")
    return numbers


def blocks_of(own: Tokens, other: Tokens, word_starts: tuple[Sequence[int], Sequence[int]] | None) -> list[Block]:
    """Pair the words in order if the two texts have equally many, and otherwise pair what a diff of their tokens does.

    A diff alone would follow a name that the twin has moved, where the label means its place in the sentence.
    """
    if word_starts and len(word_starts[0]) == len(word_starts[1]) > 1:
        words = (pairwise([0, *starts[1:], len(text)]) for starts, text in zip(word_starts, (own, other), strict=True))
        return [(range(*ours), range(*theirs)) for ours, theirs in zip(*words, strict=True)]
    blocks = []
    for _, first, end, their_first, their_end in SequenceMatcher(None, own, other, autojunk=False).get_opcodes():
        their_first = min(their_first, len(other) - 1)  # tokens that the twin lacks go with the one that follows
        blocks.append((range(first, end), range(their_first, max(their_end, their_first + 1))))
    return blocks


def in_twin(span: range, own: Tokens, other: Tokens, blocks: Sequence[Block]) -> range:
    """Return the twin's tokens that stand for a labelled span of the prompt."""

    def counterpart(position: int, is_first: bool) -> int:
        ours, theirs = next(block for block in blocks if position in block[0])
        found = matched(own, ours, other, theirs)
        if not is_first:
            return found[position - ours.start]
        return min(found[position - ours.start - 1] + 1, theirs[-1]) if position > ours.start else theirs.start

    last = counterpart(span[-1], is_first=False)
    return range(min(counterpart(span.start, is_first=True), last), last + 1)
