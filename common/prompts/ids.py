"""Prompts and answers that are token ids."""

import re
from dataclasses import replace
from typing import Any

from ..errors import InputError
from .numerals import whole_number
from .pairs import Pair, Tokens

LIST_OF_IDS = re.compile(r"\s*\[\s*\d+(\s*[,\s]\s*\d+)+\s*\]\s*")
HOW_TO_READ_TEXT = "For text, save its tokenizer into its folder, or pass it from Python as tokenizer=."


def ids_in(cell: Any) -> Tokens | None:
    """Return the ids of a list of numbers, and None for any other cell."""
    if not isinstance(cell, list) or not cell:
        return None
    numbers = [whole_number(item) if isinstance(item, str) else None for item in cell]
    return None if None in numbers else tuple(number for number in numbers if number is not None)


def with_id_answers(pair: Pair) -> Pair:
    """After a prompt of ids, an answer that is a whole number is an id too."""

    def read(answers: tuple[str | int, ...]) -> tuple[str | int, ...]:
        numbers = (whole_number(str(answer)) for answer in answers)
        return tuple(answer if number is None else number for answer, number in zip(answers, numbers, strict=True))

    right, wrong, counterfactual = map(read, (pair.answers, pair.wrong_answers, pair.counterfactual))
    return replace(pair, answers=right, wrong_answers=wrong, counterfactual=counterfactual)


def as_ids(pair: Pair) -> Pair:
    """Read a pair for a model with no tokenizer, whose prompts in a table are numbers with spaces or commas between."""

    def read(prompt: str | Tokens) -> Tokens:
        if not isinstance(prompt, str):
            return prompt
        if not re.fullmatch(r"[\s,;\[\]()]*(-?\d{1,9}([\s,;\[\]()]+|\Z))+", prompt):
            raise InputError(
                f"{pair.where}: the model has no tokenizer, so give the prompt as ids, as in [3, 17, 5]. "
                f"{HOW_TO_READ_TEXT}"
            )
        return tuple(map(int, re.findall(r"-?\d+", prompt)))

    pair = with_id_answers(replace(pair, clean=read(pair.clean), twin=read(pair.twin)))
    for answer in (one for one in pair.answers + pair.wrong_answers + pair.counterfactual if isinstance(one, str)):
        raise InputError(f"{pair.where}: the model has no tokenizer, so the answer {answer!r} must be a token's id.")
    return pair
