"""Users' prompt pairs from a list of dictionaries or a DataFrame. They are read as the same rows in a file would be."""

import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...files.tables import Columns, Row, named_cells, within_limits
from .images import IN_MEMORY, is_image, with_pictures


def records_of(table: Any) -> list[dict[Any, Any]]:
    is_frame = hasattr(table, "iloc") and hasattr(table, "columns")  # pandas is not imported to find out
    if is_frame and not table.columns.is_unique:
        raise InputError("prompts has two columns of one name. Keep one.")
    records = table.to_dict("records") if is_frame else table
    if isinstance(records, Mapping) or not isinstance(records, Iterable):
        raise InputError("prompts must be a file, a DataFrame, or a list with a dictionary for each prompt.")
    found = within_limits(records, "prompts")
    found = [
        {"clean": item} if isinstance(item, str | list | tuple) or hasattr(item, "shape") else item for item in found
    ]
    for number, record in enumerate(found, 1):
        if not isinstance(record, Mapping):
            raise InputError(
                f"prompts, row {number} must be a text, a list of ids, or a dictionary with the key clean."
            )
    return list(map(dict, found))


def as_json(records: Iterable[Mapping[Any, Any]], wanted: Columns, with_images: bool = False) -> list[dict[str, Any]]:
    """Return the rows with the cells that make the pairs as text. Other cells may hold anything, and are left empty."""
    return [
        {
            str(key): (cell if with_images and is_image(cell) else _as_text(cell)) if wanted.is_read(name) else None
            for name, (key, cell) in zip(wanted.of(record), record.items(), strict=True)
        }
        for record in records
    ]


def rows_in_memory(records: Sequence[Mapping[Any, Any]], wanted: Columns, name: str = "prompts") -> list[Row]:
    places = (f"{name}, row {number}" for number in range(1, len(records) + 1))
    rows = zip(places, as_json(records, wanted, with_images=True), strict=True)
    return with_pictures([(where, named_cells(row, where, wanted)) for where, row in rows], Path())


def _as_text(cell: Any) -> Any:
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(cell, str | bool):
        return cell
    if is_image(cell):
        return IN_MEMORY
    if isinstance(cell, os.PathLike):
        return os.fspath(cell)
    if isinstance(cell, Mapping):
        return {str(key): _as_text(member) for key, member in cell.items()}
    if isinstance(cell, list | tuple):
        return list(map(_as_text, cell))
    if isinstance(cell, numbers.Real) and cell == cell:  # NaN is pandas's empty cell
        # One empty cell makes pandas turn a column of whole numbers into floats.
        return str(cell).removesuffix(".0")
    return None
