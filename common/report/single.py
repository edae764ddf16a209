"""One metric's or protocol's result, as a notebook shows it."""

import textwrap
from functools import partial

from matplotlib.figure import Figure

from ..errors import InputError
from ..evaluation.results import MetricResult, Report
from .figures.canvas import TEXT_WIDTH, Drawing, canvas, styled
from .figures.choice import figures_of
from .figures.rows import LONGEST_NAME, draw_rows, rows_label, rows_of
from .figures.strips import add_strip_legend, draw_strip, evidence
from .groups import groups_of
from .labels import column_label, plain, value_label
from .numbers import subject_of
from .page import template
from .terminal.details import detail_tables
from .terminal.grids import grid_tables
from .terminal.tables import SUMMARY_HEADERS, summary_cells


def html_of(report: Report) -> str:
    report = report.for_people()
    first = report.results[0]
    circuit = report.config.get("circuits", {}).get(first.task, {})
    tables = [] if report.protocols else [*grid_tables(first, 10**6), *detail_tables(first, circuit, ascii_only=False)]
    return template("single.html").render(
        subject=subject_of(first, report.config),
        results=report.results,
        protocol=next(iter(report.protocols), None),
        warnings=dict.fromkeys(warning for result in report.results for warning in result.warnings),
        headers=SUMMARY_HEADERS,
        cells_of=summary_cells,
        tables=tables,
    )


def figure_of(report: Report) -> Figure:
    draw = drawing_of(report)
    with styled():
        return draw()


def drawing_of(report: Report) -> Drawing:
    """Of one task."""
    (group,) = groups_of([report])
    own = [plot.draw for plot in figures_of(group) if plot.name not in ("circuit", "edges", "layers")]
    measured = [result for result in group.results if result.value is not None]
    if not (measured or own):
        raise InputError(f"There is no value to plot. {group.results[0].reason}")
    if report.protocols or len(measured) > 1:
        return partial(evidence, measured)
    return own[0] if own else partial(_value_and_table, measured[0])


def _value_and_table(result: MetricResult) -> Figure:
    """The first column that has intervals is drawn."""
    key = next((key for key, place in result.layout.items() if place.per and key in result.intervals), None)
    rows = rows_of(result, key) if key else []
    heights = [0.45, *([0.18 * len(rows) + 0.2] if rows else [])]
    # The titles are centred on the axes, which long names of rows make narrow.
    room = int(72 - 0.8 * max((len(plain(row.name, LONGEST_NAME)) for row in rows), default=0))
    titles = (plain(f"{result.title} ({result.task})"), value_label(result))
    title, value = (textwrap.fill(text, room) for text in titles)
    wrapped = title.count("\n") + value.count("\n")
    figure = canvas(TEXT_WIDTH, sum(heights) + 0.55 + 0.45 * len(heights) + 0.15 * wrapped)
    top, *below = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    draw_strip(top, result)
    top.set_xlabel(value, fontsize=9)
    top.set_title(title, fontsize=9.5)
    add_strip_legend(figure, [result])
    if key and rows:
        draw_rows(below[0], rows)
        below[0].set_xlabel(textwrap.fill(column_label(result, key), room))
        below[0].set_ylabel(rows_label(result, key, plain(result.layout[key].per or "")))
    return figure
