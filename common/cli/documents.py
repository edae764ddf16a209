"""Results as figures, pages and texts for a paper. Imports are late, since those of figures take a second."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..errors import InputError
from ..evaluation.results import Report
from ..report.groups import groups_of
from ..reporter import Reporter
from .outputs import Writer

KINDS = ("pdf", "svg", "png")


def kind_of(path: Path) -> str:
    if (kind := path.suffix.lower()[1:]) not in KINDS:
        raise InputError(f"--plot {path} must end in .pdf, .svg or .png.")
    return kind


def write_plots(report: Report, path: Path, writer: Writer, reporter: Reporter) -> None:
    """With several tasks, each gets a file that is named after it."""
    from ..report.figures.canvas import saved
    from ..report.single import drawing_of

    tasks = list(dict.fromkeys(result.task for result in report.results))
    for number, task in enumerate(tasks, 1):
        own = {part: [one for one in getattr(report, part) if one.task == task] for part in ("results", "protocols")}
        name = re.sub(r"[^\w+-]+", "_", task)[:60]
        file = path.with_stem(f"{path.stem}-{number}-{name}") if tasks[1:] else path
        try:
            figure = saved(drawing_of(report.model_copy(update=own)), kind_of(path))
        except InputError as error:
            reporter.notice(f"{file} was not written. {error}")
            continue
        if writer.write(file, figure, "--plot") and tasks[1:]:
            reporter.notice(f"The figure for {task} is {file}.")


def write_documents(reports: Sequence[Report], paths: Mapping[str, Path | None], writer: Writer) -> None:
    if path := paths.get("--html"):
        from ..report.page import to_html

        writer.write(path, to_html(groups_of(reports)), "--html")
    if any(map(paths.get, ("--latex", "--markdown"))):
        from ..report.paper import to_latex, to_markdown

        for flag, text_of in (("--latex", to_latex), ("--markdown", to_markdown)):
            if path := paths.get(flag):
                writer.write(path, text_of(reports), flag)
