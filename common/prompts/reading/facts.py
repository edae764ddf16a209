"""Rows in the forms of CounterFact and of Meng et al.'s known facts: a template with {}, a subject and a target."""

from collections.abc import Sequence
from typing import Any

from ...errors import InputError
from ...files.documents import field_name
from ..labels import place_of
from ..pairs import Character, Place
from .cells import texts, without_stray_spaces

SUBJECT = "subject"
_NAMES = {
    "clean": ("template", "relation"),
    "answer": ("target", "target_true", "attribute"),
    "wrong_answer": ("target_new", "target_false"),
}
_TRUE_TARGETS, _TRUTH_MARKS = ("target_true", "true_target"), ("label", "truth", "is_true")
OF_FACTS = ("requested_rewrite", *(name for names in _NAMES.values() for name in names), *_TRUE_TARGETS, *_TRUTH_MARKS)


def is_fact(row: dict[str, Any]) -> bool:
    """In a file with twins of its own, a column `subject` is only the user's note."""
    return "requested_rewrite" in row or (SUBJECT in row and "corrupt" not in row)


def has_topics(rows: Sequence[dict[str, Any]]) -> bool:
    """Say whether `subject` is a note, such as "anatomy", which most prompts neither hold nor have a slot for."""

    def is_topic(row: dict[str, Any]) -> bool:
        prompt, subject = row.get("clean"), str(row.get(SUBJECT)).strip().casefold()
        is_absent = not isinstance(prompt, str) or not ("{}" in prompt or subject in prompt.casefold())
        return bool(prompt) and is_absent and row.keys().isdisjoint(("requested_rewrite", "corrupt_subject"))

    return 2 * sum(map(is_topic, rows)) > len(rows)


def as_prompt(row: dict[str, Any], where: str, is_table: bool) -> tuple[dict[str, Any], Place, Place | None]:
    """Return the row under our own names, with the place of its subject in the prompt and, if it has one, the twin."""
    nested = row.get("requested_rewrite") or {}
    if not isinstance(nested, dict):
        raise InputError(f"{where}: requested_rewrite must be one object, with a prompt, a subject and a target_true.")
    row = row | {"clean" if field_name(key) == "prompt" else field_name(key): cell for key, cell in nested.items()}
    for ours, theirs in _NAMES.items():
        if ours not in row and (name := next((name for name in theirs if name in row), None)):
            row[ours] = _text(row[name])
            if ours == "answer" and name not in _TRUE_TARGETS:
                _require_true(row, name, where)
    if not isinstance(row.get("clean"), str):
        raise InputError(f"{where}: the prompt is missing. Give a prompt, or a template with {{}} for the subject.")
    (prompt,), subject = texts(row["clean"], "the prompt", where), _subject(row, SUBJECT, where, is_table)
    prompt = without_stray_spaces(prompt, "") if is_table else prompt
    before, slot, after = prompt.partition("{}")
    if not slot:
        # The prompt is written out. Its template says which mention is meant, where there are several.
        subject, start = subject.strip(), str(row.get("template") or "").find("{}")
        is_there = start >= 0 and prompt.startswith(subject, start)
        place = Character(start + len(subject) - 1) if is_there else place_of(subject, prompt, where)
        if not isinstance(place, Character):  # the subject is a number
            place = place_of(f"{subject}#1", prompt, where)
        assert isinstance(place, Character)
        before, after = prompt[: place.offset + 1 - len(subject)], prompt[place.offset + 1 :]
    if "{}" in after:
        raise InputError(f"{where}: the template has {{}} twice. Keep one, for the subject.")
    row |= {"clean": before + subject + after, "template": row.get("template") or f"{before}{{}}{after}"}
    other = _subject(row, "corrupt_subject", where, is_table) if "corrupt_subject" in row else None
    if other:
        row["corrupt"] = before + other + after
    return row, _place(before, subject), _place(before, other) if other else None


def _place(before: str, subject: str) -> Character:
    return Character(len(before + subject.rstrip()) - 1, len(subject.strip()))


def _text(cell: Any) -> Any:
    return cell.get("str") if isinstance(cell, dict) else cell


def _require_true(row: dict[str, Any], name: str, where: str) -> None:
    """In a file of true and false statements, the target is only what the statement says."""
    for other in _TRUE_TARGETS:
        if row.get(other) and str(_text(row[other])).strip() != str(row["answer"]).strip():
            raise InputError(
                f"{where}: {name} and {other} differ. Say which is the right answer, as in --columns answer={other}."
            )
    for mark in _TRUTH_MARKS:
        if str(row.get(mark)).strip().casefold() in ("0", "0.0", "false", "no"):
            raise InputError(
                f"{where}: {mark} marks this fact as false, and {name} would count as its right answer. Remove such "
                f"rows, or name the column of right answers, as in --columns answer={name}."
            )


def _subject(row: dict[str, Any], name: str, where: str, is_table: bool) -> str:
    if not (isinstance(subject := row.get(name), str) and subject.strip()):
        raise InputError(f"{where}: {name} is empty, so its span has no token. Fill it in or remove the row.")
    return subject.strip() if is_table else subject
