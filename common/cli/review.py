"""The `review` command, and the files in which it, `audit` and `report` hand a review on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from ..evaluation.answers import is_met
from ..evaluation.keywords import flags_of, settings_from
from ..evaluation.results import Report
from ..evaluation.running.audit import review as run_review
from ..evaluation.suites import review_scripts
from ..report.groups import groups_of
from ..report.terminal.review import show_review
from .command import CHECK_FAILED, bad_input_exits, exit_status
from .flags import OUTPUT_FLAGS, Flag
from .outputs import Writer, check_outputs, writing

_FOR_PAPER = "Write the review's table, a paragraph on the methods and their BibTeX, as {}."
_CHECK = "Exit with 1 unless the claim is needed and enough, and no answer is no."
Html = Annotated[Path | None, Option(help="Write the report as one HTML file.", readable=False)]
Latex = Annotated[Path | None, Option(help=_FOR_PAPER.format("a LaTeX document"), readable=False)]
Markdown = Annotated[Path | None, Option(help=_FOR_PAPER.format("Markdown"), readable=False)]
PAPER_FLAGS: list[Flag] = [("latex", Latex, None), ("markdown", Markdown, None)]

REVIEWED = flags_of(*review_scripts())
REVIEW_FLAGS: list[Flag] = [
    ("html", Html, None),
    *PAPER_FLAGS,
    *(flag for flag in OUTPUT_FLAGS if flag[0] != "check"),
    ("check", Annotated[bool, Option("--check", help=_CHECK)], False),
]


def review(*, json: bool, out: Path | None, check: bool, debug: bool, **flags: Any) -> None:
    """Answer a reviewer's questions on one screen: is the claim needed, is it enough, and where does it break?"""
    with bad_input_exits(), writing() as writer:
        documents = documents_among(flags)
        settings = settings_from(flags, REVIEWED)
        check_outputs({"--out": out, **documents}, settings)
        with writer.reporter(debug) as reporter:
            report = run_review(settings, reporter)
        try:
            write_documents([report], documents, writer)
        finally:
            writer.deliver(report, json=json, out=out, show=show_review)
    is_unmet = check and not all(map(is_met, report.reviews))
    raise typer.Exit(exit_status(report, check=False) or (CHECK_FAILED if is_unmet else 0))


def documents_among(flags: dict[str, Any]) -> dict[str, Path | None]:
    """Remove the flags that name a page or a text for a paper, and return their paths."""
    return {f"--{name}": flags.pop(name, None) for name in ("html", "latex", "markdown")}


def write_documents(reports: Sequence[Report], paths: dict[str, Path | None], writer: Writer) -> None:
    """Imports are late, since those of the page take a second."""
    if path := paths.get("--html"):
        from ..report.page import to_html

        writer.write(path, to_html(groups_of(reports)), "--html")
    if any(map(paths.get, ("--latex", "--markdown"))):
        from ..report.paper.documents import to_latex, to_markdown

        for flag, text_of in (("--latex", to_latex), ("--markdown", to_markdown)):
            if path := paths.get(flag):
                writer.write(path, text_of(reports), flag)
