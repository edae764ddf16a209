"""A result's grid of values as shaded tables."""

from collections.abc import Iterator

from rich.table import Table
from rich.text import Text

from ...evaluation.results import MetricResult

_MOST_ROWS = 100
_NOTABLE = 0.05  # of the largest cell
_MARKED = "* stands out: a 95% band over the whole map does not hold 0 there."
_UNMARKED = "There is no band over the whole map, which takes more prompts. So no cell is marked."


def grid_tables(result: MetricResult, width: int) -> Iterator[Table]:
    """As many as it takes to fit the width. Columns of attention with nothing in them are left out."""
    if (place := result.layout.get("values")) is None or place.axes is None:
        return
    found = result.quantities
    rows, of_effects = list(enumerate(map(str, found["rows"]))), "attention_per_head" not in found
    if len(rows) > _MOST_ROWS and not of_effects:
        rows = [row for row in rows if row[1] in found["attention_per_head"]]
    values, marked = found["values"], set(result.standing_out if of_effects else ())  # attention is never 0
    sizes = [max(abs(values[row][column] or 0) for row, _ in rows) for column in range(len(found["columns"]))]
    tokens = found.get("tokens") or [None] * len(sizes)
    headers = [
        f"{name}".replace("→", "\n→") + f"\n{token!r}" * bool(token)
        for name, token in zip(found["columns"], tokens, strict=True)
    ]
    shown = [column for column, size in enumerate(sizes) if size >= 0.2 or of_effects]
    groups: list[list[int]] = [[]]
    room = width - 8
    for column in shown:
        needed = 2 + max(6, *map(len, headers[column].splitlines()))
        if needed > room and groups[-1]:
            groups, room = [*groups, []], width - 8
        groups[-1].append(column)
        room -= needed
    for group in filter(None, groups):
        title = f"{place.label[0].upper()}{place.label[1:]}, by {place.axes[0]} and {place.axes[1]}"
        table = Table(box=None, pad_edge=False, header_style="underline", title=title, title_justify="left")
        table.add_column(place.axes[0], min_width=5)
        for column in group:
            table.add_column(headers[column], justify="right", min_width=5)
        for row, name in rows:
            cells = (_shaded(values[row][column], max(sizes)) + " *"[(row, column) in marked] for column in group)
            table.add_row(name, *cells)
        if of_effects:
            table.caption, table.caption_justify = _MARKED if result.band else _UNMARKED, "left"
        yield table


def _shaded(value: float | None, largest: float) -> Text:
    if value is None or abs(value) < 0.005:
        return Text("-" if value is None else ".", "dim")
    share = abs(value) / largest
    colour = "blue" if value > 0 else "dark_orange"
    return Text(f"{value:.2f}", "dim" if share < _NOTABLE else colour if share < 0.4 else f"bold reverse {colour}")
