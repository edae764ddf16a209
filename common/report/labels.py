"""Plain words for what a figure shows. A metric of the user's own goes by its own names."""

import re

from ..evaluation.results import MetricResult
from ..evaluation.scripts import appearance_of


def plain(name: str, most: int | None = None) -> str:
    """Show a name with spaces between its words, and in at most so many characters. A blank such as ___ stays."""
    text = re.sub(r"(?<=[^\W_])_+(?=[^\W_])", " ", name).replace("->", "→")
    return text if most is None or len(text) <= most else f"{text[: most - 1]}…"


def value_label(result: MetricResult) -> str:
    label = result.label or appearance_of(result).label or plain(result.headline)
    return f"{label} − random circuits' 95th percentile" if result.null and result.null.subtracted else label


def column_label(result: MetricResult, key: str) -> str:
    return appearance_of(result).rows or plain(result.layout[key].label)
