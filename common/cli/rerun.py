"""The `rerun` command."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..evaluation.results import Report
from ..evaluation.running.rerun import rerun as repeat
from ..evaluation.running.rerun import script_to_repeat, settings_to_repeat
from ..files.text import printable
from ..report import differences
from ..report.groups import read_report
from ..report.terminal.console import stdout
from ..report.terminal.progress import TerminalReporter
from .command import command_frame, exit_status
from .outputs import check_outputs


def rerun(
    result: Annotated[Path, Argument(help="A file written by --out, or one of a sweep's.", readable=False)],
    model: Annotated[str | None, Option(help="In place of the result's model.")] = None,
    revision: Annotated[str | None, Option(help="In place of the commit that the result was made with.")] = None,
    any_model: Annotated[bool, Option("--any-model", help="Let --model be another than the circuit's own.")] = False,
    device: Annotated[str | None, Option(help="In place of the result's --device.")] = None,
    script: Annotated[str | None, Option(help="The script, if the result is of a metric that is not built in.")] = None,
    judge: Annotated[str | None, Option(help="The judge's file, if the result was judged by one.")] = None,
    json: Annotated[bool, Option("--json", help="Print the new JSON. What differs then goes to stderr.")] = False,
    out: Annotated[Path | None, Option(help="Write the new JSON to this file.", readable=False)] = None,
    check: Annotated[bool, Option("--check", help="Exit with 1 unless every result is the same.")] = False,
    debug: Annotated[bool, Option("--debug", help="Show the traceback of a metric that breaks.")] = False,
) -> None:
    """Repeat a stored result from its settings, without the cache, and say what differs.

    Run it in the folder where the result was made, if that names files by relative paths.
    """
    given = {"model": model, "revision": revision, "device": device, "any_model": any_model, "judge": judge}
    overrides = {name: value for name, value in given.items() if value}
    with command_frame() as writer:
        stored = read_report(result)
        found = script_to_repeat(stored, script)
        check_outputs({"--out": out}, settings_to_repeat(stored, overrides, found), [result], [script])
        with TerminalReporter(debug) as reporter:
            new, changed_files = repeat(stored, overrides, found, reporter)
        writer.deliver(new, json=json, out=out)
        differs = _show_differences(stored, new, changed_files, json)
    raise typer.Exit(exit_status([new], check and differs))


def _show_differences(stored: Report, new: Report, changed_files: Sequence[str], json: bool) -> bool:
    """Returns whether any result differs."""
    conditions = [*changed_files, *differences.of_conditions(stored, new)]
    results = list(differences.of_results(stored, new))
    lines = [
        *_listed(
            conditions,
            "What differs from the stored run:",
            "The versions, the model's revision and the files are the same.",
        ),
        *_listed(results, "Results that differ:", "Every result is the same, to within 0.001."),
    ]
    if json:
        print(*lines, sep="\n", file=sys.stderr)
    else:
        stdout().print("", *lines, sep="\n", soft_wrap=True)
    return bool(results)


def _listed(sentences: Sequence[str], heading: str, if_none: str) -> list[str]:
    return [heading, *(f"- {printable(sentence)}" for sentence in sentences)] if sentences else [if_none]
