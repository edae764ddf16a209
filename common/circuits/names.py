"""Units from their names in a file. An error says which file."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from ..errors import InputError
from ..units.graph import Edge, parse_edges
from ..units.sites import Unit, parse_units
from .scores import Scores


def edges_named(names: Iterable[str], where: str) -> tuple[Edge, ...]:
    with _within(where):
        return tuple(sorted({edge for name in names for edge in parse_edges(name)}))


def units_named(names: Iterable[str], where: str) -> tuple[Unit, ...]:
    with _within(where):
        return tuple(dict.fromkeys(unit for name in names for unit in parse_units(name)))


def scores_of(by_name: Mapping[str, float], where: str) -> Scores:
    with _within(where):
        return Scores((unit, score) for name, score in by_name.items() for unit in parse_units(name))


@contextmanager
def _within(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from error
