"""`--plot`: a result's figure as a file."""

import re
from pathlib import Path

from ..errors import InputError
from ..evaluation.results import Report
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
