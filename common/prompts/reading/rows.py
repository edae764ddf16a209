"""Encodes a user's rows, and says what is odd about them."""

import re
from collections.abc import Callable, Sequence

from ...errors import InputError
from ..encoding import Encoder, ForeignToken
from ..ids import LIST_OF_IDS
from ..pairs import Example, Pair
from ..spacing import leading_spaces, trailing_spaces

_SHOWN = 3
_UNSEEN = re.compile("[\x00-\x08\x0e-\x1f\u00a0\u2007\u200b\u202f\u2060\ufeff]")


def encode_rows(
    pairs: Sequence[Pair], encoder: Encoder, skip_unequal: bool, notify: Callable[[str], None]
) -> list[Example]:
    if encoder.reads_text and all(isinstance(pair.clean, str) and LIST_OF_IDS.fullmatch(pair.clean) for pair in pairs):
        raise InputError(
            f"{pairs[0].where}: every prompt is a text that looks like a list of token ids. To mean ids, give them as "
            "lists in JSON, without quotes. To mean text, add a word or a sign to it."
        )
    examples = [_encoded(pair, encoder) for pair in pairs]
    if skip_unequal:
        examples = [example for example in examples if len(example.clean.tokens) == len(example.twin.tokens)]
    if not examples:
        raise InputError("No row is left after skipping those whose twin has another length. Correct the file.")
    if len(examples) < len(pairs):
        notify(f"Skipped {len(pairs) - len(examples)} of {len(pairs)} rows whose twin has another length.")
    if not encoder.reads_text:
        return _with_repeats_noted(examples, notify)
    if any(isinstance(answer, int) for pair in pairs for answer in pair.answers + pair.wrong_answers):
        shown = (_spelt(example, encoder) for example in examples[:_SHOWN])
        notify(f"The answers are token ids. Check that they decode as you meant: {'; '.join(shown)}.")
    if odd := [(pair, found[0]) for pair in pairs if (found := _UNSEEN.search(f"{pair.clean}{pair.twin}"))]:
        notify(
            f"{len(odd)} rows hold a no-break space or an invisible character, which changes their tokens "
            f"({odd[0][0].where}: U+{ord(odd[0][1]):04X}). Remove it unless you mean it."
        )
    if spaced := [pair for pair in pairs if 1 in (leading_spaces(str(pair.clean)), leading_spaces(str(pair.twin)))]:
        notify(
            f"{len(spaced)} rows have a text that begins with a space, which changes its first token "
            f"({spaced[0].where}). Remove it unless you mean it."
        )
    endings = (encoder.decode(example.clean.tokens[-4:]) for example in examples if not example.answers)
    if unanswered := sum(trailing_spaces(text) == 1 for text in endings):
        notify(
            f"{unanswered} prompts have no answer and end in a space, so the token after that space is scored. "
            "If the space belongs to the next word, remove it or add the column answer."
        )
    return _with_repeats_noted(examples, notify)


def _encoded(pair: Pair, encoder: Encoder) -> Example:
    try:
        return encoder.encode(pair)
    except ForeignToken as error:
        raise InputError(
            f"{error} So the file is for another tokenizer, and the ids of its other rows mean other words too. Give "
            "the answers as text, or use the model that the file was made for."
        ) from error


def _with_repeats_noted(examples: list[Example], notify: Callable[[str], None]) -> list[Example]:
    if (n_distinct := len({example.texts for example in examples})) < len(examples):
        notify(
            f"{len(examples) - n_distinct} rows repeat an earlier one. They weigh in the values but add no evidence, "
            f"so intervals and counts go by the {n_distinct} distinct pairs."
        )
    return examples


def _spelt(example: Example, encoder: Encoder) -> str:
    right, wrong = (
        ", ".join(repr(encoder.answer_text(a)) for a in some[:1]) for some in (example.answers, example.wrong_answers)
    )
    return f"{encoder.decode(example.clean.tokens[-4:])!r} -> {right}" + (f", not {wrong}" if wrong else "")
