"""Users' prompt pairs, from a table or JSON."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files.documents import field_name
from ..files.tables import Columns, Row, is_json, listed, read_rows
from ..units.sites import label_name
from .cells import alternatives, texts, whole_number, without_stray_spaces
from .columns import AS_IDS, columns_of, proposal
from .messages import conversations_in, text_of
from .pairs import END, Answers, Character, Pair, Score

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": None, "none": None}

FromLabel = Callable[[str], Answers | None]  # a task's right and wrong answers for a row's `label`


def read_pairs(
    path: Path,
    from_label: FromLabel | None = None,
    *,
    score: Score = Score.LOGIT_DIFF,
    columns: Iterable[str] = (),
    encoding: str | None = None,
    every_column: bool = True,
) -> list[Pair]:
    """The score decides which answers are needed. Without `every_column`, the file may lack some of `columns`."""
    wanted = columns_of(columns, every_column)
    return pairs_of(read_rows(path, wanted, encoding), wanted, score, from_label, is_table=not is_json(path))


def pairs_of(
    rows: Sequence[Row], wanted: Columns, score: Score, from_label: FromLabel | None, is_table: bool = False
) -> list[Pair]:
    found = dict.fromkeys(name for _, row in rows for name in row)
    ids = {name for name, other in AS_IDS.items() if other in found and (other in wanted.renamed or name not in found)}
    if _has_years_as_ids(rows, found) and (from_label or AS_IDS["answer"] not in wanted.renamed):
        return [_pair(where, row, _answers_for_year(row, where, score, from_label), is_table) for where, row in rows]
    return [_pair(where, row, _answers(row, where, ids, score, from_label), is_table) for where, row in rows]


def _has_years_as_ids(rows: Sequence[Row], found: Collection[str]) -> bool:
    """MIB's file for greater-than has the last digits of the prompt's year where its other files have a token's id."""

    def is_year(row: dict[str, Any]) -> bool:
        year = whole_number(str(row.get(AS_IDS["answer"])))
        return year is not None and bool(re.search(rf"\b\d\d{year:02}\b.*\b\d\d\s*\Z", str(row.get("clean"))))

    has_answers = any(name in found for name in (*AS_IDS, AS_IDS["wrong_answer"]))
    return not has_answers and sum(is_year(row) for _, row in rows) > len(rows) / 2  # a faulty row is named later


def _answers_for_year(row: dict[str, Any], where: str, score: Score, from_label: FromLabel | None) -> Answers:
    if from_label and (answers := from_label(str(row.get(AS_IDS["answer"])).strip())):
        return answers
    if score == Score.KL:
        return (), ()
    raise InputError(
        f"{where}: in this file correct_idx holds the prompt's year and no token id. Give --tasks greater_than, and in "
        "each row a year below 99."
    )


def _pair(where: str, row: dict[str, Any], answers: Answers, is_table: bool) -> Pair:
    if messages := conversations_in(row, where, is_table):
        prompts = list(map(text_of, messages))
    else:
        prompts = [text for name in ("clean", "corrupt") for text in texts(row.get(name), name, where)]
    if len(prompts) > 2:
        raise InputError(f"{where}: clean and corrupt must each be one text, not a list.")
    clean, twin = prompts
    if is_table and not messages:
        clean, twin = without_stray_spaces(clean, twin), without_stray_spaces(twin, clean)
    if row.get("word_idxs"):
        row["positions"] = row["word_idxs"]
    joined = str(row.get("joined")).strip().casefold()
    if joined not in _TRUTH:
        raise InputError(f"{where}: joined is '{joined}'. Write true or false, or leave it empty.")
    places = _family(row, "position", where)
    return Pair(
        clean,
        twin,
        *answers,
        template=str(row.get("template") or "").strip().casefold() or None,
        positions={label_name(k): _place(v, clean, where) for k, v in places.items() if label_name(k) != END},
        variables={field_name(name): value for name, value in _family(row, "variable", where).items()},
        joined=_TRUTH[joined],
        where=where,
        cells=row,
        messages=messages,
        n_tokens=_tokens_counted(row),
    )


def _tokens_counted(row: dict[str, Any]) -> int | None:
    """auto-circuit's `word_idxs` count one tokenizer's tokens, and `seq_labels` or the index of `end` say how many."""
    numbers = {label_name(k): whole_number(str(v)) for k, v in (row.get("word_idxs") or {}).items()}
    last, labels = numbers.pop(END, None), row.get("seq_labels")
    if all(number is None for number in numbers.values()):
        return None
    if isinstance(labels, list) and labels:
        return len(labels)
    return last + 1 if last is not None and last >= 0 else None


def _answers(row: dict[str, Any], where: str, ids: set[str], score: Score, from_label: FromLabel | None) -> Answers:
    def given(kind: str, needed: bool) -> tuple[str | int, ...]:
        name = AS_IDS[kind] if kind in ids else kind
        if not needed and row.get(name) in (None, "", []):
            return ()
        found = alternatives(row.get(name), name, where)
        tokens = tuple(token for token in map(whole_number, found) if token is not None)
        if kind in ids and len(tokens) < len(found):
            raise InputError(f"{where}: {name} must hold token numbers.")
        return tokens if kind in ids else found

    present = [kind in row or AS_IDS[kind] in row for kind in AS_IDS]
    if not any(present) and from_label and (answers := from_label(str(row.get("label")).strip())):
        return answers
    if not present[0] and score != Score.KL:
        hint = " A `label` is read only with --tasks greater_than, and must be a year below 99." * ("label" in row)
        raise InputError(f"{where} has no answers. {proposal(row)} --score kl needs none.{hint}")
    if not present[1] and score.is_contrast:
        raise InputError(
            f"{where}: wrong_answer is missing, which the score {score} needs. Use --score logprob or --score kl, or "
            f"name it with --columns wrong_answer=COLUMN. The columns are: {listed(row)}."
        )
    return given("answer", score != Score.KL), given("wrong_answer", score.is_contrast)


def _family(row: dict[str, Any], kind: str, where: str) -> dict[str, str]:
    """The columns `kind:name` together with the JSON object `kinds`."""
    nested = row.get(f"{kind}s") or {}
    if not isinstance(nested, dict):
        raise InputError(f"{where}: {kind}s must be an object. In a table, use columns named {kind}:NAME.")
    flat = {key.partition(":")[2]: value for key, value in row.items() if key.startswith(f"{kind}:")}
    return {name: str(value).strip() for name, value in (nested | flat).items() if value not in (None, "")}


def _place(text: str, prompt: str, where: str) -> int | Character:
    """A token's number, a word of the prompt, or a word with its occurrence as in Mary#2."""
    if (number := whole_number(text)) is not None:
        return number
    counted = re.fullmatch(r"(.+)#([1-9]\d{0,5})", text)
    word, occurrence = (counted[1], int(counted[2])) if counted else (text, 1)
    ends = [match.end() for match in re.finditer(rf"(?<!\w){re.escape(word)}(?!\w)", prompt)]
    if len(ends) < occurrence:
        raise InputError(f"{where}: the position '{text}' is not in the prompt. Give one of its words or a number.")
    if len(ends) > 1 and not counted:
        raise InputError(f"{where}: '{word}' stands {len(ends)} times in the prompt. Say which, as in {word}#2.")
    return Character(ends[occurrence - 1] - 1)
