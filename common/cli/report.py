"""The `report` command."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from ..files.text import make_folder
from ..report.groups import groups_of, read_reports
from ..report.terminal.scorecard import show_any, show_comparison
from ..report.tidy import to_csv
from ..settings import as_flag
from .command import command_frame
from .documents import write_documents
from .flags import DOCUMENT_FLAGS, Flag, path
from .outputs import check_outputs

REPORT_FLAGS: list[Flag] = [
    (
        "results",
        Annotated[list[Path], Argument(help="Files written by --out, or a sweep's folder.", readable=False)],
        ...,
    ),
    *DOCUMENT_FLAGS,
    ("csv", path("Write every number as tidy CSV."), None),
    ("figures", path("Write each figure into this folder."), None),
    ("figure_format", Annotated[Literal["svg", "pdf", "png"], Option(help="The form of those files.")], "svg"),
]


def report(*, results: list[Path], figures: Path | None, figure_format: str, **paths: Any) -> None:
    """Show saved results again, with no model. Several results are compared."""
    with command_frame() as writer:
        read = [*results, *(file for folder in results for file in folder.glob("*.json"))]
        check_outputs(files := {as_flag(name): file for name, file in paths.items()}, inputs=read)
        reports = read_reports(results)
        groups, drawn = groups_of(reports), {}
        if figures:
            from ..report.page import figure_files

            make_folder(figures, "--figures")
            drawn = {figures / name: content for name, content in figure_files(groups, figure_format)}
        for file in drawn:
            check_outputs(files | {"--figures": file}, inputs=read)
        write_documents(reports, files, writer)
        if csv := files["--csv"]:
            writer.write(csv, to_csv(groups), "--csv")
        for file, content in drawn.items():
            writer.write(file, content, "--figures")
        if len(reports) > 1:
            show_comparison(groups)
        else:
            show_any(reports[0])
