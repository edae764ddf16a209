"""The records of a CSV or TSV file, whether a program saved it or a person typed it."""

import csv
import re
from collections.abc import Iterator, Sequence

from ..errors import InputError

SEPARATORS = ",;\t|"
_SPACED_QUOTE = re.compile('[ \u00a0]+"')


def header_cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])


def records(lines: Sequence[str], header: int, separator: str, name: str) -> Iterator[tuple[str, list[str]]]:
    """Those below the header's line, each with where it stands."""
    width, padded = len(header_cells(lines[header], separator)), f"{separator} " in lines[header]
    is_aligned = f"  {separator}" in lines[header] or f" {separator} " in lines[header]  # spaces fill its columns
    start = header + 1
    while start < len(lines):
        where, typed, fault = f"{name}, line {start + 1}", lines[start].rstrip("\n").split(separator), None
        try:
            cells, length = _record(lines, start, separator, padded)
            if any(map(_SPACED_QUOTE.match, cells)) and re.search(
                f'{re.escape(separator)}[ \u00a0]+"[^"]', lines[start]
            ):
                cells, length = _record(lines, start, separator, padded=True)
        except csv.Error as error:
            cells, fault = [], error
        # With a separator that prose does not hold, people type quotes as part of the text.
        if separator != "," and len(cells) != width == len(typed) and (fault or separator == "\t"):
            cells, length = typed, 1
        elif fault:
            raise InputError(f"{where}: {fault}. Check the quotes in that row.") from fault
        # Even an empty surplus cell may mean that an unquoted separator has shifted the others.
        if len(cells) > width and any(map(str.strip, cells)):
            raise InputError(
                f"{where} has {len(cells)} cells but the header has {width}. "
                f"Put quotes around text that contains {separator!r}."
            )
        yield where, [cell.rstrip(" ") if is_aligned and "\n" not in cell else cell for cell in cells]
        start += length


def _record(lines: Sequence[str], start: int, separator: str, padded: bool) -> tuple[list[str], int]:
    """The cells, and how many lines they take."""
    rest = (lines[index] for index in range(start, len(lines)))
    if padded:
        rest = (line.replace(f'{separator}\u00a0"', f'{separator} "') for line in rest)
    reader = csv.reader(rest, delimiter=separator, skipinitialspace=padded, strict=True)
    return next(reader), reader.line_num
