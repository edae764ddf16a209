"""What a metric returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ..caveat import Caveat
from ..stats.estimates import Estimate

Column = Mapping[Any, Any] | Callable[[], Mapping[Any, Any]]  # for each row an estimate or a plain value


class Table:
    """Quantities that have a value for each head, role or other row: `Table("head", effect=effects)`.

    In the JSON that column is `effect_per_head`. The first column is the one that is drawn.
    """

    def __init__(self, per: str, /, **columns: Column) -> None:
        self.per, self.columns = per, columns

    def key(self, column: str) -> str:
        return f"{column}_per_{self.per}"


class Listing(Table):
    """A table whose columns go by their own names in the JSON."""

    def key(self, column: str) -> str:
        return column


@dataclass(frozen=True)
class Grid:
    """A map. In the JSON it is the quantities `rows`, `columns` and `values`."""

    axes: tuple[str, str]  # what the rows and the columns are
    rows: Sequence[object]
    columns: Sequence[object]
    values: Sequence[Sequence[Estimate | None]]
    label: str  # what a value is
    drawn: Mapping[str, Any] = field(default_factory=dict)  # further quantities, which only its figures show


@dataclass(frozen=True)
class Measurement:
    """A metric's value with its details. A detail that is given as a function is not computed for random circuits."""

    value: Estimate
    quantities: Mapping[str, Any] = field(default_factory=dict)  # estimates or plain values
    reading: Callable[[], str] | None = None  # says in a sentence what the value means
    n_items: int | None = None  # if it is measured on other items than the experiment's prompts
    n_distinct: int | None = None  # of those items, if they do not come from the experiment's prompts
    warnings: Sequence[str | Caveat] | Callable[[], Sequence[str | Caveat]] = ()
    tables: Sequence[Table] = ()
    no_value: str | None = None  # why the value is NaN, where the details are worth having all the same
    grid: Grid | None = None
    by_construction: bool = False  # the value could be no other, so it is no evidence and no threshold is applied
    no_pass: Callable[[], str | None] | None = None  # says why meeting the threshold would show nothing, if so
    positions: Literal["declared", "all"] | None = None  # where the claim was patched, if that hangs on its level
    controls: Callable[[Sequence[int]], Sequence[Estimate]] | None = None  # by their numbers, if the null asks for it


class Unfinished(ValueError):
    """A metric has broken, and the details that it had by then are worth keeping."""

    def __init__(self, message: str, kept: Measurement) -> None:
        super().__init__(message)
        self.kept = replace(kept, value=Estimate.fixed(float("nan"), 1), reading=None)
