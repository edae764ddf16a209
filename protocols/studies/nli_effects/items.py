"""An item is a context with a monotonicity, or a word pair with a relation. The built-in ones are model-written."""

from pathlib import Path
from typing import Any, NamedTuple

from circuit_assay.common.files.tables import Columns, read_rows
from circuit_assay.unstable import InputError, field_name

SLOT = "{x}"
MONOTONICITIES = ("up", "down")
RELATIONS = ("narrower", "broader", "none")  # These compare the premise's word with the hypothesis's.

_SPELLINGS = {
    "up": ("upward", "upward_monotone", "↑"),
    "down": ("downward", "downward_monotone", "↓"),
    "narrower": ("⊑", "<=", "<", "leq", "hyponym", "forward"),
    "broader": ("⊒", ">=", ">", "geq", "hypernym", "reverse"),
    "none": ("#", "unrelated", "independent"),
}


class Context(NamedTuple):
    """A sentence with a gap, which is upward or downward monotone."""

    text: str
    feature: str  # This is its monotonicity.
    frame: str = ""  # Contexts of one frame are worded alike and differ in monotonicity.


class WordPair(NamedTuple):
    """Two words for a context's gap, and their relation."""

    premise: str
    hypothesis: str
    feature: str  # This is their relation.

    @property
    def frame(self) -> frozenset[str]:
        return frozenset((self.premise, self.hypothesis))


class Input(NamedTuple):
    """A context filled with a word pair: one premise and one hypothesis."""

    context: Context
    words: WordPair

    @property
    def sentences(self) -> tuple[str, str]:
        premise, hypothesis = (self.context.text.replace(SLOT, word) for word in self.words[:2])
        return premise, hypothesis

    @property
    def entailed(self) -> bool:
        return (self.context.feature, self.words.feature) in (("up", "narrower"), ("down", "broader"))


_FRAMES = (
    ("There are some {x} in the picture.", "There are no {x} in the picture."),
    ("She bought {x} yesterday.", "She did not buy any {x} yesterday."),
    ("He has seen {x} here.", "He has never seen {x} here."),
    ("Somebody mentioned {x} at the meeting.", "Nobody mentioned {x} at the meeting."),
    ("They arrived with {x}.", "They arrived without {x}."),
    ("At least three {x} were found.", "At most three {x} were found."),
    ("Some {x} were counted.", "All {x} were counted."),
    ("The shop sometimes sells {x}.", "The shop never sells {x}."),
    ("We managed to find {x}.", "We failed to find any {x}."),
    ("It is true that she owns {x}.", "It is false that she owns {x}."),
    ("Some of the boxes contained {x}.", "None of the boxes contained {x}."),
    ("One of the boys drew {x}.", "Neither of the boys drew {x}."),
)
_KINDS = (
    *(("dogs", "animals"), ("roses", "flowers"), ("oaks", "trees"), ("sparrows", "birds"), ("trucks", "vehicles")),
    *(("hammers", "tools"), ("novels", "books"), ("rifles", "weapons"), ("carrots", "vegetables"), ("ants", "insects")),
    *(("violins", "instruments"), ("diamonds", "gems"), ("cobras", "snakes"), ("canoes", "boats"), ("dolls", "toys")),
    ("shirts", "clothes"),
)


def built_in_contexts() -> list[Context]:
    return [
        Context(text, feature, frame[0])
        for frame in _FRAMES
        for text, feature in zip(frame, MONOTONICITIES, strict=True)
    ]


def built_in_word_pairs() -> list[WordPair]:
    pairs = []
    for number, (narrow, broad) in enumerate(_KINDS):
        unrelated = _KINDS[(number + 7) % len(_KINDS)][number % 2]
        pairs += [
            WordPair(narrow, broad, "narrower"),
            WordPair(broad, narrow, "broader"),
            WordPair(narrow, unrelated, "none"),
        ]
    return pairs


def read_contexts(path: Path, encoding: str | None = None) -> list[Context]:
    contexts = []
    for where, row in read_rows(path, Columns(("context", "monotonicity")), encoding):
        text = _cell(row, "context", where).replace(SLOT.upper(), SLOT)
        if text.count(SLOT) != 1:
            raise InputError(f"{where}: the context must have {SLOT} once, where the word goes.")
        contexts.append(
            Context(text, _choice(row, "monotonicity", MONOTONICITIES, where), str(row.get("frame") or "").strip())
        )
    return sorted(set(contexts))  # Sorting keeps the order of the rows from changing the draw.


def read_word_pairs(path: Path, encoding: str | None = None) -> list[WordPair]:
    pairs = (
        WordPair(
            _cell(row, "premise", where), _cell(row, "hypothesis", where), _choice(row, "relation", RELATIONS, where)
        )
        for where, row in read_rows(path, Columns(("premise", "hypothesis", "relation")), encoding)
    )
    return sorted(set(pairs))


def _cell(row: dict[str, Any], name: str, where: str) -> str:
    if not isinstance(text := row.get(name), str) or not text.strip():
        raise InputError(f"{where}: {name} is empty or not text. Fill it in or remove the row.")
    return text.strip()


def _choice(row: dict[str, Any], name: str, choices: tuple[str, ...], where: str) -> str:
    text = field_name(_cell(row, name, where))
    for choice in choices:
        if text in (choice, *_SPELLINGS[choice]):
            return choice
    raise InputError(f"{where}: the {name} is '{text}'. Write one of: {', '.join(choices)}.")
