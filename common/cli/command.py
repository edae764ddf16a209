"""A script as a command: flags in; tables or JSON and an exit status out."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer

from ..errors import InputError
from ..evaluation.keywords import settings_from
from ..evaluation.metric import Script, Study, Suite
from ..evaluation.results import Report
from ..evaluation.running.runner import run
from ..files.text import printable
from ..report.terminal.progress import TerminalReporter
from ..settings import as_flag
from .documents import kind_of, write_documents, write_plots
from .flags import DOCUMENT_FLAGS, RESULT_FLAGS, Flag, path, switch, with_flags
from .outputs import Writer, check_outputs

CHECK_FAILED, BAD_INPUT, METRIC_BROKE, INTERRUPTED = 1, 2, 3, 130
_PLOT: Flag = ("plot", path("Draw the result: a .pdf, .svg or .png."), None)


def plain_app(**options: Any) -> typer.Typer:
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
    return typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings=settings,
        **options,
    )


@contextmanager
def command_frame() -> Iterator[Writer]:
    """Bad input ends in one message. So do files that could not be written, but only after the result is printed."""
    try:
        yield (writer := Writer())
        if writer.failures:
            first, *others = writer.failures
            raise InputError(f"{first} Of the other files, {len(others)} failed too." if others else str(first))
    except InputError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        raise typer.Exit(BAD_INPUT) from error


def run_script(script: Script, args: Sequence[str] | None = None, name: str | None = None) -> None:
    is_met, check_text = script.is_met if isinstance(script, Suite) else None, "every threshold and verdict passes"
    if is_met:
        check_text = (
            "the claim is needed and enough, and no answer is no, apart from those on choices, leanness and probes"
        )
    written = DOCUMENT_FLAGS if isinstance(script, Suite) else [_PLOT]

    def command(*, json: bool, out: Path | None, check: bool, debug: bool, **flags: Any) -> None:
        with command_frame() as writer:
            files = {as_flag(name): flags.pop(name) for name, *_ in written}
            settings = settings_from(flags, script.flags)
            check_outputs({"--out": out, **files}, settings, scripts=[script.file])
            if plot := files.get("--plot"):
                kind_of(plot)
            with TerminalReporter(debug) as reporter:
                report = run(script, settings, reporter)
            writer.failures += reporter.not_written
            try:
                write_documents([report], files, writer)
                if plot:
                    write_plots(report, plot, writer, reporter)
            finally:
                writer.deliver(report, json=json, out=out)
        is_passed = all(map(is_met, report.reviews)) if is_met else _is_passed(report)
        raise typer.Exit(exit_status([report], check and not is_passed))

    extra = [*written, *RESULT_FLAGS, switch("check", f"Exit with 1 unless {check_text}.")]
    defaults = {"model": script.model} if isinstance(script, Study) else {}
    app = plain_app()
    app.command(help=script.about.text)(with_flags(command, script.flags, extra, **defaults))
    app(args=args, prog_name=name)


def exit_status(reports: Sequence[Report], check_failed: bool = False) -> int:
    reviews = [review for report in reports for review in report.reviews]
    if any(review.interrupted for review in reviews):
        return INTERRUPTED
    results = [*(report.results for report in reports), *(review.further_results for review in reviews)]
    if any(result.outcome == "error" for some in results for result in some):
        return METRIC_BROKE
    return CHECK_FAILED if check_failed else 0


def _is_passed(report: Report) -> bool:
    outcomes = [result.outcome for result in report.results if result.threshold is not None]
    return {*outcomes, *(protocol.verdict for protocol in report.protocols)} <= {"pass"}
