"""The look of what goes to stdout."""

import io
import sys

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ...evaluation.caveats import LEAST_ACCURACY
from ...evaluation.results import MetricResult

STYLES = {"pass": "green", "fail": "red", "error": "red", "not_applicable": "yellow", "incomplete": "yellow"}
STYLES |= {"yes": "green", "no": "red", "unclear": "yellow"}
STYLES |= {"supported": "green", "not_supported": "red", "depends": "yellow", "unsettled": "yellow"}


def stdout() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot spell must not lose a result.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Names come from users' files, so nothing is read as markup.
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 116
    return console


def outcome(name: str) -> Text:
    return Text(name.replace("_", " "), STYLES.get(name, ""))


def outcome_of(result: MetricResult) -> Text:
    """An outcome on a task that the model hardly does must not stand alone."""
    if result.accuracy is None or result.accuracy >= LEAST_ACCURACY:
        return outcome(result.outcome)
    return outcome(result.outcome) + Text(f" (accuracy {result.accuracy:.0%})", "yellow")


def new_table(*headers: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="underline")
    for header in headers:
        textual = header in (headers[0], "metric", "role", "outcome", "", "fires_on", "promotes", "link")
        table.add_column(header, justify="left" if textual else "right", overflow="fold")
    return table
