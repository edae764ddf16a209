"""Tables as people save them: any usual separator, any header case, a title, empty rows."""

import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from ..errors import InputError
from .delimited import SEPARATORS, header_cells, records
from .documents import MAX_JSON_BYTES, field_name, json_values
from .text import read_text
from .workbooks import sheets_of

MAX_ROWS = 100_000
_HEADER_WITHIN = 30  # lines

T = TypeVar("T")
Row = tuple[str, dict[str, Any]]  # where it stands, for messages, and its cells by column


@dataclass(frozen=True)
class Columns:
    """The columns that a table needs, and the other names that they may go by."""

    required: tuple[str, ...]
    renamed: Mapping[str, str] = field(default_factory=dict)  # the user's choice of a file's column for one of ours
    synonyms: Mapping[str, str] = field(default_factory=dict)  # other spellings of our names
    aliases: Mapping[str, str] = field(default_factory=dict)  # other tools' names, read where ours is absent
    flag: str | None = None  # that renames them
    every_renamed: bool = False  # must be in the file
    stand_ins: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # each makes a required column needless
    is_read: Callable[[str], bool] = lambda name: False  # of two lines that could be the header, one has more of these

    def of(self, header: Iterable[Any]) -> list[str]:
        """Return what each column stands for, which is nothing if another was chosen in its place."""
        names = list(map(column_name, header))
        chosen = {theirs: ours for ours, theirs in self.renamed.items() if theirs in names}
        meant = ((name, self.synonyms.get(name, name)) for name in names)
        names = [chosen.get(name, "" if ours in chosen.values() else ours) for name, ours in meant]
        for alias, ours in self.aliases.items():
            if alias in names and ours not in names:
                names = [ours if name == alias else name for name in names]
        return names

    def n_read(self, header: Collection[Any]) -> int:
        """Count the columns that would be read, if this can be the header at all."""
        return 0 if self.missing(header) else max(1, sum(map(self.is_read, self.of(header))))

    def missing(self, header: Collection[Any]) -> list[str]:
        names, theirs = self.of(header), set(map(column_name, header))
        unmet = (ours for ours, name in self.renamed.items() if self.every_renamed and name not in theirs)
        absent = (name for name in self.required if {name, *self.stand_ins.get(name, ())}.isdisjoint(names))
        return list(dict.fromkeys([*absent, *unmet]))

    def refusal(self, where: object, header: Sequence[Any]) -> InputError:
        missing, found = self.missing(header), listed(map(column_name, header))
        wanted = ", ".join(self.renamed.get(name, name) for name in missing)
        proposal = ",".join(f"{name}=COLUMN" for name in missing)
        remedy = f"Say which to use, as in {self.flag} {proposal}" if self.flag else "Rename them"
        return InputError(f"{where} has no column named {wanted}. Its columns are: {found}. {remedy}.")


def column_name(header: Any) -> str:
    kind, colon, name = str(header).partition(":")
    return f"{field_name(kind)}:{name.strip().casefold()}" if colon else field_name(kind)


def listed(names: Iterable[str]) -> str:
    return ", ".join(name[:40] for name in islice(filter(None, names), 40)) or "none"


def is_json(path: Path) -> bool:
    return path.suffix.lower() in (".json", ".jsonl", ".ndjson")


def read_rows(path: Path, columns: Columns, encoding: str | None = None) -> list[Row]:
    """Read the rows of a CSV, TSV, Excel, JSON or JSON Lines file. `encoding` is that of the first two."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".parquet"):
        raise InputError(f"{path}: {suffix} files are not read. Save it as .xlsx or CSV.")
    if is_json(path):
        found = _json_rows(path, columns)
    else:
        found = _sheet_rows(path, columns) if suffix == ".xlsx" else _delimited_rows(path, columns, encoding)
    return within_limits(found, path)


def within_limits(found: Iterable[T], where: object) -> list[T]:
    rows = list(islice(found, MAX_ROWS + 1))
    if len(rows) > MAX_ROWS:
        raise InputError(f"{where} has more than the limit of {MAX_ROWS:,} rows. Use a part of it.")
    if not rows:
        raise InputError(f"{where} has no rows. Add at least one.")
    return rows


def named_cells(item: Mapping[str, Any], where: str, columns: Columns) -> dict[str, Any]:
    if columns.flag and columns.missing(item):
        raise columns.refusal(where, list(item))
    return dict(zip(_distinct(columns.of(item), where), item.values(), strict=True))


def _json_rows(path: Path, columns: Columns) -> Iterator[Row]:
    text = read_text(path, MAX_JSON_BYTES)
    values = list(islice(json_values(text, str(path)), MAX_ROWS + 1))
    # In JSON Lines each value is a row, and so is a list of token ids that stands alone.
    are_rows = len(values) > 1 or re.match(r"\s*\[\s*-?\d", text)
    for line, value in values:
        shared: dict[str, Any] = {}
        holds_rows = isinstance(value, list) and (not are_rows or any(isinstance(item, dict) for item in value))
        if isinstance(value, dict) and isinstance(value.get("prompts"), list):  # auto-circuit's form
            value, shared = value["prompts"], {key: value[key] for key in ("word_idxs", "seq_labels") if key in value}
            holds_rows = True
        for number, item in enumerate(value, 1) if holds_rows else [(0, value)]:
            where = f"{path}, item {number}" if number else f"{path}, line {line}"
            if isinstance(item, str | list) and len(columns.required) == 1:
                item = {columns.required[0]: item}
            if not isinstance(item, dict):
                raise InputError(f"{where} must be an object with named fields.")
            yield where, shared | named_cells(item, where, columns)


def _delimited_rows(path: Path, columns: Columns, encoding: str | None) -> Iterator[Row]:
    remedy = "Save it as UTF-8, or name its encoding, as in --encoding windows-1252."
    text = read_text(path, MAX_JSON_BYTES, encoding, remedy)
    if fenced := re.fullmatch(r"```\w*(\r?\n.*\n)```\s*", text, re.DOTALL):  # as it is copied from Markdown
        text = fenced[1]
    lines = io.StringIO(text, newline=None).readlines()
    readings = {
        (number, separator): header_cells(line, separator)
        for number, line in enumerate(lines[:_HEADER_WITHIN])
        for separator in "\t" * (path.suffix.lower() == ".tsv") + SEPARATORS  # the first wins a tie
    }
    (number, separator), header = max(readings.items(), key=lambda item: columns.n_read(item[1]), default=((0, ""), []))
    is_list = path.suffix.lower() == ".txt" and len(columns.required) == 1 and not columns.renamed
    has_header = columns.n_read(header) > 1 and not _is_prose(lines[number:], separator, columns)
    if is_list and not has_header and not all("\t" in line for line in lines if line.strip()):
        return _lines(lines, path, columns)
    if columns.missing(header):
        raise columns.refusal(path, _likeliest(readings.values(), columns))
    return _named(header, f"{path}, line {number + 1}", records(lines, number, separator, str(path)), columns)


def _is_prose(lines: Sequence[str], separator: str, columns: Columns) -> bool:
    """A line such as "Question, answer, prompt" is no header if most lines below it lack the columns that it names."""
    header, *below = (header_cells(line, separator) for line in lines if line.strip())
    last = max(number for number, name in enumerate(columns.of(header)) if columns.is_read(name))
    is_spaced = any(separator + space in lines[0] for space in " \u00a0")
    return is_spaced and 2 * sum(len(cells) <= last for cells in below) > len(below)


def _lines(lines: Sequence[str], path: Path, columns: Columns) -> Iterator[Row]:
    """Plain text has one item in each line. Only its first can be a header."""
    filled = [(number, line.rstrip("\n")) for number, line in enumerate(lines, 1) if line.strip()]
    has_header = bool(filled) and not columns.missing([filled[0][1]])
    return ((f"{path}, line {number}", {columns.required[0]: line}) for number, line in filled[has_header:])


def _sheet_rows(path: Path, columns: Columns) -> Iterator[Row]:
    with sheets_of(path) as sheets:
        seen, found_in = [], {}
        for title, rows in sheets.items():
            numbered = _placed(rows, f"{path}, sheet {title}")
            top = list(islice(numbered, _HEADER_WITHIN))
            seen += [header for _, header in top]
            counts = [columns.n_read(header) for _, header in top]
            if any(counts):
                (where, header), below = top[best := counts.index(max(counts))], chain(top[best + 1 :], numbered)
                found_in[title] = max(counts) > 1, _named(header, where, below, columns)
        # A sheet of notes may have a cell that reads like the name of one column.
        tables = {
            title: rows
            for title, (is_wide, rows) in found_in.items()
            if is_wide == any(w for w, _ in found_in.values())
        }
        if len(tables) > 1:
            raise InputError(
                f"{path} has a table in each of the sheets {listed(tables)}. Keep one, or hide the others."
            )
        if not tables:
            raise columns.refusal(path, _likeliest(seen, columns))
        found = list(islice(tables.popitem()[1], MAX_ROWS + 1))
    return iter(found)


def _placed(rows: Iterable[list[Any]], sheet: str) -> Iterator[tuple[str, list[Any]]]:
    return ((f"{sheet}, row {number}", row) for number, row in enumerate(rows, 1))


def _named(header: list[Any], where: str, rows: Iterable[tuple[str, list[Any]]], columns: Columns) -> Iterator[Row]:
    names = _distinct(columns.of(header), where)
    for place, cells in rows:
        repeats_header = len(cells) == len(names) and columns.of(cells) == names
        if any(str(cell).strip() for cell in cells) and not repeats_header:
            yield place, dict.fromkeys(names, "") | dict(zip(names, cells, strict=False))


def _likeliest(lines: Iterable[list[Any]], columns: Columns) -> list[Any]:
    """Return the line that is most like a header: with the wanted names, or else with the most single words."""

    def likeness(cells: list[Any]) -> tuple[int, bool]:
        words = [cell for cell in map(str, cells) if cell.strip()]
        return -len(columns.missing(cells)), len(words) > 1 and all(len(word.split()) <= 3 for word in words)

    return max(lines, key=likeness, default=[])


def _distinct(columns: list[str], where: str) -> list[str]:
    seen = set()
    for name in filter(None, columns):
        if name in seen:
            raise InputError(f"{where}: two columns both mean '{name}'. Keep one.")
        seen.add(name)
    return columns
