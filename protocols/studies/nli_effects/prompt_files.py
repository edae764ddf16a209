"""The study's interventions as prompts with twins, on which heads can be tested as their mediators."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .effects import Variants
from .items import SLOT, Input

_LABELS = ("premise_word", "hypothesis_word")


class Question(NamedTuple):
    """How a model is asked about an input."""

    texts: Callable[[str, str], Sequence[str]]  # from the premise and the hypothesis: one text, or a pair of texts
    entailed: tuple[str, ...]  # the answers that say so
    others: tuple[str, ...]


def as_json_lines(drawn: Sequence[Variants], question: Question) -> str:
    """The prompt is the base input, and its twin the changed one, which has the other right label."""
    return "".join(json.dumps(_row(one, question), ensure_ascii=False) + "\n" for one in drawn)


def _row(one: Variants, question: Question) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for item, columns in ((one.base, ("clean", "text_pair")), (one.changed, ("corrupt", "corrupt_text_pair"))):
        row.update(zip(columns, question.texts(*item.sentences), strict=False))
    answers = question.entailed, question.others
    row["answer"], row["wrong_answer"] = answers if one.base.entailed else answers[::-1]
    for item, kind in ((one.base, "position"), (one.changed, "corrupt_position")):
        row |= {f"{kind}:{label}": place for label, place in _places(item, question)}
    return row | {"variable:monotonicity": one.base.context.feature, "variable:relation": one.base.words.feature}


def _places(item: Input, question: Question) -> Iterator[tuple[str, str]]:
    """A word may also stand elsewhere in the texts, so its occurrence is given. A part of a word gets no label."""
    whole = "\n".join(question.texts(*item.sentences))
    first, between, _ = "\n".join(question.texts(item.context.text, item.context.text)).split(SLOT)
    offsets = len(first), len(first + item.words.premise + between)
    for label, word, offset in zip(_LABELS, item.words[:2], offsets, strict=True):
        starts = [found.start() for found in re.finditer(rf"(?<!\w){re.escape(str(word))}(?!\w)", whole)]
        if offset in starts:
            yield label, f"{word}#{starts.index(offset) + 1}"
