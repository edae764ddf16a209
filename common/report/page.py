"""The report as one HTML file that needs nothing else, and its figures as files of their own."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template
from markupsafe import Markup

from ..evaluation.caveats import LEAST_ACCURACY
from ..evaluation.results import MetricResult
from ..evaluation.running.config import changed_flags
from ..evaluation.scripts import appearance_of
from .figures.canvas import Drawing, inline, marked, saved
from .figures.choice import figures_of
from .figures.strips import evidence, strip
from .groups import ResultGroup
from .numbers import about_dictionaries, interval, number, value_of
from .review import HEADERS, about_looks, cells_of, explanation_of


def to_html(groups: Sequence[ResultGroup]) -> str:
    return template("page.html").render(groups=groups, comparison=_comparison(groups))


@cache
def template(name: str) -> Template:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": number,
        "interval": interval,
        "value": value_of,
        "dictionaries": about_dictionaries,
        "svg": _svg,
        "strip": lambda r: _svg(partial(strip, r)),
    }
    environment.globals |= {
        "review_headers": HEADERS,
        "review_cells": cells_of,
        "explanation_of": explanation_of,
        "about_looks": about_looks,
        "figures_of": figures_of,
        "appearance_of": appearance_of,
        "rows_of": lambda table: zip(*(column.cells for column in table.columns), strict=True),
        "changed_flags": changed_flags,
        "least_accuracy": LEAST_ACCURACY,
    }
    return environment.get_template(name)


def figure_files(groups: Sequence[ResultGroup], kind: str) -> Iterator[tuple[str, bytes]]:
    for index, group in enumerate(groups, 1):
        drawings = {plot.name: plot.draw for plot in figures_of(group)}
        if measured := [result for result in group.results if result.value is not None]:
            drawings["evidence"] = partial(evidence, measured)
        for name, draw in drawings.items():
            yield re.sub(r"[^\w-]+", "_", f"{index}-{name}")[:100] + f".{kind}", saved(marked(draw, group.quick), kind)


def _svg(draw: Drawing, mark: str = "") -> Markup:
    return Markup(inline(marked(draw, mark)))  # matplotlib escapes the text in it


def _comparison(groups: Sequence[ResultGroup]) -> dict[tuple[str | None, str], list[MetricResult | None]]:
    rows: dict[tuple[str | None, str], list[MetricResult | None]] = {}
    for column, group in enumerate(groups):
        for result in group.results:
            rows.setdefault((result.protocol, result.metric), [None] * len(groups))[column] = result
    return rows
