"""Arrays of numbers, from a file's content or from Python."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .text import MEGABYTE

Arrays = dict[str, NDArray[np.float64]]  # by their names in the file. A file of one array calls it ""

MAX_BYTES = 1024 * MEGABYTE


def as_arrays(content: Any, where: str) -> Arrays:
    """Take one array, or all that a mapping holds at any depth. Entries that are not numbers are notes."""
    check_size(8 * _count(content, {}), where)
    found = list(_named("", content))
    if not found:
        raise InputError(f"{where} holds no vector or matrix of numbers. Give rows of one length.")
    if len(dict(found)) < len(found):
        raise InputError(f"{where} has two arrays of one name. Rename one.")
    return dict(found)


def check_size(n_bytes: int, where: object) -> None:
    if n_bytes > MAX_BYTES:
        raise InputError(
            f"{where} takes {n_bytes // MEGABYTE:,} MB in memory, and the limit is {MAX_BYTES // MEGABYTE:,} MB. "
            "Save the vectors by themselves."
        )


def _count(value: Any, known: dict[int, int]) -> int:
    """A file stores once what it holds many times, and so does a tensor that has been expanded."""
    if not isinstance(value, Mapping | list | tuple):
        return math.prod(getattr(value, "shape", ()))
    if id(value) not in known:
        known[id(value)] = sum(_count(one, known) for one in (value.values() if isinstance(value, Mapping) else value))
    return known[id(value)]


def _named(name: str, value: Any) -> Iterator[tuple[str, NDArray[np.float64]]]:
    if isinstance(value, Mapping):
        for key, member in value.items():
            yield from _named(f"{name}.{key}" if name else str(key), member)
    elif (array := _as_array(value)) is not None:
        yield name, array
    elif name and isinstance(value, list | tuple):
        for number, member in enumerate(value):
            yield from _named(f"{name}[{number}]", member)


def _as_array(value: Any) -> NDArray[np.float64] | None:
    if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        value = list(map(_as_array, value))
    value = value.detach().cpu().to_dense().double() if hasattr(value, "detach") else value
    try:
        array = np.asarray(value, np.float64)
    except (TypeError, ValueError):
        return None
    return array if array.ndim and array.size else None
