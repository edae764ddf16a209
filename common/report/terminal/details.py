"""A result's quantities as tables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from ...evaluation.appearance import Section
from ...evaluation.results import MetricResult
from ...evaluation.scripts import appearance_of
from ..numbers import interval, number
from .console import new_table

_COMPANIONS = ("mean abs", "flips")
_BAR = 8  # characters on each side of zero
_MOST_ROWS, _MOST_TEXTS = 40, 20


def detail_tables(result: MetricResult, circuit: Mapping[str, Any], ascii_only: bool) -> list[Table]:
    """One table of single quantities, and one for each kind of row, such as heads."""
    singles = new_table("quantity", "value", "95% interval", *_COMPANIONS)
    columns = defaultdict(list)
    for name, place in result.layout.items():
        if place.in_grid:
            continue
        if place.per is not None:
            columns[place.per].append(name)
        elif name != result.headline or place.mean_abs:
            extra = ("" if companion is None else number(companion) for companion in _companions(result, name))
            singles.add_row(name, number(result.quantities[name]), interval(result.intervals.get(name)), *extra)
    singles.columns[-len(_COMPANIONS) :] = [c for c in singles.columns[-len(_COMPANIONS) :] if any(c.cells)]
    listed = product(circuit.get("roles", {}).items(), ("heads", "neurons", "features"))
    roles = {member: name for (name, role), kind in listed for member in role.get(kind, ())}
    own = [section for section in appearance_of(result).sections(result) if section.replaces]
    for section in own:
        columns.pop(str(section.replaces), None)
    tables = [_unit_table(result, unit, names, roles, ascii_only) for unit, names in columns.items()]
    return [table for table in (singles, *tables, *map(_section_table, own)) if table.row_count]


def _section_table(section: Section) -> Table:
    """Its cells are plain text, whatever markup a model wrote."""
    table, rows = new_table(*section.headers), section.rows
    if section.widths:
        table = Table(
            box=box.HORIZONTALS, show_lines=True, show_edge=False, pad_edge=False, expand=True, header_style=""
        )
        for header, width in zip(section.headers, section.widths, strict=False):
            table.add_column(header, ratio=width, overflow="fold")
        if len(rows) > _MOST_TEXTS:
            table.caption, table.caption_justify = f"The first {_MOST_TEXTS} of {len(rows)}; --json has all.", "left"
            rows = rows[:_MOST_TEXTS]
    for row in rows:
        table.add_row(*(Text(number(cell)) for cell in row))
    return table


def _unit_table(result: MetricResult, unit: str, names: list[str], roles: Mapping[str, str], ascii_only: bool) -> Table:
    """The first quantity gets its interval, a bar and its companions."""
    lead = result.quantities[names[0]]
    sizes = {key: abs(value) for key, value in lead.items() if isinstance(value, float)}
    keys = (
        list(lead) if len(lead) <= _MOST_ROWS else sorted(lead, key=lambda key: -sizes.get(key, 0))[: _MOST_ROWS // 2]
    )
    cells: dict[str, Sequence[str | Text]] = {unit: keys}
    if unit in ("head", "neuron", "feature") and set(roles.values()) - {"unassigned"}:
        cells["role"] = [roles.get(key, "") for key in keys]
    for name in names:
        cells[result.layout[name].label] = [number(result.quantities[name].get(key)) for key in keys]
        if name == names[0] and sizes:
            cells[""] = _bars([lead[key] if key in sizes else 0 for key in keys], "#" if ascii_only else "█")
            if name in result.intervals:
                cells["95% interval"] = [interval(result.intervals[name][key]) for key in keys]
            for header, companion in zip(_COMPANIONS, _companions(result, name), strict=True):
                if companion and any(value is not None for value in companion.values()):
                    cells[header] = [number(companion[key]) for key in keys]
    table = new_table(*cells)
    for row in zip(*cells.values(), strict=True):
        table.add_row(*row)
    if len(keys) < len(lead):
        table.caption, table.caption_justify = f"The largest {len(keys)} of {len(lead)}; --json has all.", "left"
    return table


def _companions(result: MetricResult, name: str) -> list[Any]:
    place = result.layout[name]
    return [result.quantities.get(key or "") for key in (place.mean_abs, place.flip_rate)]


def _bars(values: Sequence[float], block: str) -> list[Text]:
    largest = max(map(abs, values)) or 1
    lengths = [round(_BAR * value / largest) for value in values]
    left = max(0, -min(lengths))
    return [Text.assemble(((block * -n).rjust(left), "red"), "|", (block * n, "cyan")) for n in lengths]
