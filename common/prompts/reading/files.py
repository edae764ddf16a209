"""Users' prompts, from a table, JSON or plain text."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...errors import InputError, NoAnswers, NoTwins
from ...files.documents import field_name
from ...files.tables import Columns, Row, is_json, listed, read_rows
from ...units.images import Box
from ...units.sites import label_name
from ..ids import ids_in, with_id_answers
from ..labels import place_of
from ..numerals import whole_number
from ..pairs import END, Answers, Pair, Place, Score, Tokens
from .cells import alternatives, texts, without_stray_spaces
from .columns import AS_IDS, columns_of, proposal
from .facts import SUBJECT, as_prompt, has_topics, is_fact
from .forms import OF_TWINS
from .images import IMAGE_COLUMNS, with_pictures
from .messages import conversations_in, text_of

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": None, "none": None}

_ABOUT_LABEL = " A `label` is read only with --tasks greater_than, and must be a year below 99."
_NO_TWINS = (
    "Add a column corrupt, or name yours as in --columns corrupt=COLUMN. Or have twins made: --twins shuffle takes "
    "another row with another answer, --twins noise adds noise to the embeddings of a labelled word, and --twins none "
    "ablates to the mean over the file. For labelled texts give --variable COLUMN, and for two sets --contrast FILE."
)

FromLabel = Callable[[str], Answers | None]  # a task's right and wrong answers for a row's `label`


def read_pairs(
    path: Path,
    from_label: FromLabel | None = None,
    *,
    score: Score = Score.LOGIT_DIFF,
    columns: Iterable[str] = (),
    encoding: str | None = None,
    every_column: bool = True,
    needs_twins: bool = True,
) -> list[Pair]:
    """The score decides which answers are needed. Without `every_column`, the file may lack some of `columns`."""
    wanted = columns_of(columns, every_column)
    return pairs_of(rows_in(path, wanted, encoding), wanted, score, from_label, needs_twins, is_table=not is_json(path))


def rows_in(path: Path, wanted: Columns, encoding: str | None) -> list[Row]:
    return with_pictures(read_rows(path, wanted, encoding), path.parent)


def pairs_of(
    rows: Sequence[Row],
    wanted: Columns,
    score: Score,
    from_label: FromLabel | None,
    needs_twins: bool,
    is_table: bool = False,
) -> list[Pair]:
    may_be_facts = () if has_topics([row for _, row in rows]) else rows
    facts = {where: as_prompt(row, where, is_table) for where, row in may_be_facts if is_fact(row)}
    rows = [(where, facts[where][0] if where in facts else row) for where, row in rows]
    found = dict.fromkeys(name for _, row in rows for name in row)
    if OF_TWINS.isdisjoint(found) and needs_twins:
        raise NoTwins(f"{rows[0][0]} has no corrupted twin. {_NO_TWINS} Its columns are: {listed(found)}.")
    ids = {name for name, other in AS_IDS.items() if other in found and (other in wanted.renamed or name not in found)}
    has_years = _has_years_as_ids(rows, found) and (from_label or AS_IDS["answer"] not in wanted.renamed)
    pairs = []
    for where, row in rows:
        if has_years:
            answers = _answers_for_year(row, where, score, from_label)
        else:
            answers = _answers(row, where, ids, score, from_label)
        pair = _pair(where, row, answers, is_table, found)
        pairs.append(_with_subject(pair, *facts[where][1:]) if where in facts else pair)
    return pairs


def _with_subject(pair: Pair, own: Place, of_twin: Place | None) -> Pair:
    if SUBJECT in pair.positions:
        return pair
    twin_positions = {**({} if of_twin is None else {SUBJECT: of_twin}), **pair.twin_positions}
    return replace(pair, positions={SUBJECT: own, **pair.positions}, twin_positions=twin_positions)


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
    if not score.needs_answers:
        return (), ()
    raise InputError(
        f"{where}: in this file correct_idx holds the prompt's year and no token id. Give --tasks greater_than, and in "
        "each row a year below 99."
    )


def _prompts(row: dict[str, Any], names: Sequence[str], where: str, is_table: bool) -> list[str | Tokens]:
    prompts: list[str | Tokens] = []
    for name in names:
        prompts += [ids] if (ids := ids_in(row.get(name))) else texts(row.get(name), name, where)
    if len(prompts) > 2:
        raise InputError(f"{where}: clean and corrupt must each be one text, or a list of token ids.")
    clean, twin = prompts
    if is_table and isinstance(clean, str) and isinstance(twin, str):
        if names[0] == names[1]:  # a text with no twin has nothing to say if a space is meant
            return [without_stray_spaces(clean, "")] * 2
        return [without_stray_spaces(clean, twin), without_stray_spaces(twin, clean)]
    return prompts


def _pair(where: str, row: dict[str, Any], answers: Answers, is_table: bool, columns: Collection[str]) -> Pair:
    """What the file does not give of the twin, such as its text beside a corrupt_image, is as in the prompt."""

    def both(name: str, of_twin: str) -> tuple[str, str]:
        return name, of_twin if of_twin in columns else name

    if "corrupt" in columns:
        row.setdefault("corrupt", None)
    pictures = tuple(row[name] for name in both(*IMAGE_COLUMNS)) if "image" in columns else ()
    second_texts = _second_texts(row, both("text_pair", "corrupt_text_pair"), columns, where)
    messages, clean, twin = conversations_in(row, where, is_table), *list[str | Tokens](("", ""))
    if messages or not pictures or "clean" in columns or "corrupt" in columns:
        clean, twin = map(text_of, messages) if messages else _prompts(row, both("clean", "corrupt"), where, is_table)
    bare = Pair(clean, twin, *answers, second_texts=second_texts)
    if row.get("word_idxs"):
        row["positions"] = row["word_idxs"]
    joined = str(row.get("joined")).strip().casefold()
    if joined not in _TRUTH:
        raise InputError(f"{where}: joined is '{joined}'. Write true or false, or leave it empty.")
    own, of_twin = (
        {label_name(k): place_of(v, text, where) for k, v in _family(row, kind, where).items() if label_name(k) != END}
        for kind, text in zip(
            ("position", "corrupt_position"), bare.whole_texts if second_texts else (clean, twin), strict=True
        )
    )
    for label in (label for label, place in of_twin.items() if Box in (type(place), type(own.get(label)))):
        raise InputError(f"{where}: a box means the same part of both images. Leave corrupt_position:{label} out.")
    for label in of_twin.keys() - own.keys() - ({SUBJECT} if SUBJECT in row else set()):
        raise InputError(f"{where} has corrupt_position:{label} and no position:{label}. Add that column.")
    pair = replace(
        bare,
        pictures=pictures,
        template=str(row.get("template") or "").strip().casefold() or None,
        positions=own,
        twin_positions=of_twin,
        has_twin=not OF_TWINS.isdisjoint(columns),
        variables={field_name(name): value for name, value in _family(row, "variable", where).items()},
        joined=_TRUTH[joined],
        where=where,
        cells=row | {name: row[name].file for name in IMAGE_COLUMNS if name in row},
        messages=messages,
        n_tokens=_tokens_counted(row),
        counterfactual=alternatives(row["counterfactual"], "counterfactual", where)
        if row.get("counterfactual")
        else (),
    )
    return pair if isinstance(clean, str) else with_id_answers(pair)


def _second_texts(row: dict[str, Any], names: Sequence[str], columns: Collection[str], where: str) -> tuple[str, ...]:
    if not any(name in columns for name in names):
        return ()
    if len(found := [text.strip(" ") for name in names for text in texts(row.get(name), name, where)]) > 2:
        raise InputError(f"{where}: text_pair and corrupt_text_pair must each be one text.")
    return tuple(found)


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
    if not present[0] and score.needs_answers:
        hint = _ABOUT_LABEL if "label" in row else ""
        raise NoAnswers(f"{where} has no answers. {proposal(row)} --score kl and --score loss need none.{hint}")
    if not present[1] and score.is_contrast:
        raise NoAnswers(
            f"{where}: wrong_answer is missing, which the score {score} needs. Use --score logprob or --score kl, or "
            f"name it with --columns wrong_answer=COLUMN. The columns are: {listed(row)}."
        )
    return given("answer", score.needs_answers), given("wrong_answer", score.is_contrast)


def _family(row: dict[str, Any], kind: str, where: str) -> dict[str, str]:
    """Return the columns `kind:name` together with the JSON object `kinds`."""
    nested = row.get(f"{kind}s") or {}
    if not isinstance(nested, dict):
        raise InputError(f"{where}: {kind}s must be an object. In a table, use columns named {kind}:NAME.")
    flat = {key.partition(":")[2]: value for key, value in row.items() if key.startswith(f"{kind}:")}
    return {name: str(value).strip() for name, value in (nested | flat).items() if value not in (None, "")}
