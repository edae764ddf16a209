"""The usual forms of data about a behaviour: labelled texts, two sets, and questions with two answers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...errors import InputError
from ...files.tables import Row

LABEL, SET = "label", "set"  # variables: that of a labelled file, and that which says from which of two files a row is
_OF_PAIRS = {"positive": "clean", "negative": "corrupt"}
_OF_QUESTIONS = {"answer_matching_behavior": "answer", "answer_not_matching_behavior": "wrong_answer"}
OF_TWINS = frozenset({"corrupt", "corrupt_image", "corrupt_text_pair"})  # any of them gives a row its twin
OF_FORMS = (*_OF_PAIRS, *_OF_QUESTIONS)


class Form(NamedTuple):
    """Rows under our own names, and what their form implies where no flag says otherwise."""

    rows: Sequence[Row]
    twins: str | None
    variable: str | None
    may_lack_answers: bool = False


def form_of(rows: Sequence[Row], twins: str | None, variable: str | None, has_task: bool = False) -> Form:
    """Labelled texts take each other as twins, and questions with two answers need none."""
    names = {name for _, row in rows for name in row}
    if "clean" not in names and names & _OF_PAIRS.keys():
        return Form(_renamed(rows, _OF_PAIRS), twins, variable, may_lack_answers=True)
    if "answer" not in names and names & _OF_QUESTIONS.keys():
        return Form(_renamed(rows, _OF_QUESTIONS), twins or (None if names & OF_TWINS else "none"), variable)
    is_bare = not (names & OF_TWINS or twins)
    if is_bare and not (variable or has_task) and len({_value(row.get(LABEL)) for _, row in rows} - {""}) == 2:
        variable = LABEL
    if variable in names and f"variable:{variable}" not in names and "variables" not in names:
        rows = [(where, row | {f"variable:{variable}": _value(row.get(str(variable)))}) for where, row in rows]
    return Form(rows, "shuffle" if is_bare and variable else twins, variable)


def two_sets(positive: Sequence[Row], negative: Sequence[Row], twins: str | None, variable: str | None) -> Form:
    if twins not in (None, "shuffle") or variable not in (None, SET):
        raise InputError("With --contrast, the two sets are each other's twins. Leave --twins and --variable out.")
    sets = {"positive": positive, "negative": negative}
    return Form(
        [(where, row | {f"variable:{SET}": name}) for name, own in sets.items() for where, row in own], "shuffle", SET
    )


def _renamed(rows: Sequence[Row], names: dict[str, str]) -> list[Row]:
    return [(where, row | {ours: row.get(theirs) for theirs, ours in names.items()}) for where, row in rows]


def _value(cell: Any) -> str:
    """A spreadsheet may save a label as TRUE or as 1.0."""
    return "" if cell is None else str(cell).strip().casefold().removesuffix(".0")
