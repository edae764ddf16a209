"""A script as a command: flags in; tables or JSON and an exit status out."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer

from ..errors import InputError
from ..evaluation.keywords import flags_of, settings_from
from ..evaluation.metric import Script, Study
from ..evaluation.results import Report
from ..files.text import printable
from .flags import OUTPUT_FLAGS, PLOT, with_flags
from .outputs import check_outputs, writing
from .plots import kind_of, write_plots

CHECK_FAILED, BAD_INPUT, METRIC_BROKE = 1, 2, 3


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
def bad_input_exits() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        raise typer.Exit(BAD_INPUT) from error


def run_script(script: Script, args: Sequence[str] | None = None, name: str | None = None) -> None:
    known = flags_of(script)

    def command(*, json: bool, out: Path | None, plot: Path | None, check: bool, debug: bool, **flags: Any) -> None:
        with bad_input_exits(), writing() as writer:
            settings = settings_from(flags, known)
            own_script = None if isinstance(script, Study) else script.file
            check_outputs({"--out": out, "--plot": plot}, settings, scripts=[own_script])
            if plot:
                kind_of(plot)
            # Imported late, to keep --help and mistakes in flags quick.
            from ..evaluation.running.runner import run
            from ..report.terminal.tables import show

            with writer.reporter(debug) as reporter:
                report = run(script, settings, reporter)
            try:
                if plot:
                    write_plots(report, plot, writer, reporter)
            finally:
                writer.deliver(report, json=json, out=out, show=show)
        raise typer.Exit(exit_status(report, check))

    defaults = {"model": script.model} if isinstance(script, Study) else {}
    app = plain_app()
    app.command(help=script.about.text)(with_flags(command, known, [*OUTPUT_FLAGS, PLOT], **defaults))
    app(args=args, prog_name=name)


def exit_status(report: Report, check: bool) -> int:
    if any(result.outcome == "error" for result in report.results):
        return METRIC_BROKE
    unmet = any(result.threshold is not None and result.outcome != "pass" for result in report.results)
    unmet |= any(protocol.verdict != "pass" for protocol in report.protocols)
    return CHECK_FAILED if check and unmet else 0
