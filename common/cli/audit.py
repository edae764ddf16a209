"""The `audit` and `report` commands."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from ..evaluation.keywords import flags_of, settings_from
from ..evaluation.running.audit import QUICK_NULL, QUICK_PROMPTS
from ..evaluation.running.audit import audit as run_audit
from ..evaluation.suites import audit_scripts
from ..files.text import make_folder
from ..report.groups import ResultGroup, groups_of, read_reports
from ..report.terminal.scorecard import show_any, show_comparison, show_scorecard
from ..report.tidy import to_csv
from .command import bad_input_exits, exit_status
from .flags import Flag
from .outputs import check_outputs, writing
from .review import Html, Latex, Markdown, documents_among, write_documents

AUDITED = flags_of(*audit_scripts())
_QUICK = f"Use {QUICK_PROMPTS} prompts and {QUICK_NULL} random circuits, for a first look."
AUDIT_FLAGS: list[Flag] = [("html", Html, None), ("quick", Annotated[bool, Option("--quick", help=_QUICK)], False)]


def audit(*, quick: bool, json: bool, out: Path | None, check: bool, debug: bool, **flags: Any) -> None:
    """Run the review, the nine protocols, the hypothesis tests, `diagnose` and the single metrics.

    Each finished metric is cached, so an interrupted audit goes on where it stopped.
    """
    with bad_input_exits(), writing() as writer:
        documents = documents_among(flags)
        settings = settings_from(flags, AUDITED)
        check_outputs({"--out": out, **documents}, settings)
        with writer.reporter(debug) as reporter:
            report = run_audit(settings, quick, reporter)
        try:
            write_documents([report], documents, writer)
        finally:
            writer.deliver(report, json=json, out=out, show=show_scorecard)
    raise typer.Exit(exit_status(report, check))


def report(
    results: Annotated[list[Path], Argument(help="Files written by --out, or a sweep's folder.", readable=False)],
    html: Html = None,
    latex: Latex = None,
    markdown: Markdown = None,
    csv: Annotated[Path | None, Option(help="Write every number as tidy CSV.", readable=False)] = None,
    figures: Annotated[Path | None, Option(help="Write each figure into this folder.", readable=False)] = None,
    figure_format: Annotated[Literal["svg", "pdf", "png"], Option(help="The form of those files.")] = "svg",
) -> None:
    """Show saved results again, with no model. Several results are compared."""
    with bad_input_exits(), writing() as writer:
        read = [*results, *(file for folder in results for file in folder.glob("*.json"))]
        documents = {"--html": html, "--latex": latex, "--markdown": markdown}
        check_outputs({**documents, "--csv": csv}, inputs=read)
        reports = read_reports(results)
        groups = groups_of(reports)
        drawn = _figure_files(groups, figures, figure_format) if figures else {}
        for path in drawn:
            check_outputs({**documents, "--csv": csv, "--figures": path}, inputs=read)
        write_documents(reports, documents, writer)
        if csv:
            writer.write(csv, to_csv(groups), "--csv")
        for path, content in drawn.items():
            writer.write(path, content, "--figures")
        if len(reports) > 1:
            show_comparison(groups)
        else:
            show_any(reports[0])


def _figure_files(groups: Sequence[ResultGroup], folder: Path, kind: str) -> dict[Path, bytes]:
    from ..report.page import figure_files

    make_folder(folder, "--figures")
    return {folder / name: content for name, content in figure_files(groups, kind)}
