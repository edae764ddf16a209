"""What a metric declares about how its stored results are shown."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .results import MetricResult


class Section(NamedTuple):
    """A table that a metric lays out itself. A cell is a text, or a list of tokens."""

    title: str
    about: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str | list[str]]]
    replaces: str | None = None  # the kind of row whose usual table it stands for; with none, only pages show it
    widths: Sequence[int | None] = ()  # if it holds whole texts, the shares of the width that their columns take


class Appearance(NamedTuple):
    """The arguments of `shown_as`."""

    label: str | None = None  # what the value is
    rows: str | None = None  # what the first column of its first table is
    figures: str | None = None  # MODULE:FUNCTION in `protocols`, by name because matplotlib is slow to import
    arrow_widths: str | None = None  # the quantity that has a size for each pathway or edge in the claim's diagram
    sections: Callable[[MetricResult], Sequence[Section]] = lambda result: ()
    repeated: tuple[str, ...] = ()  # the columns that `rerun` compares besides the value


USUAL = Appearance()
