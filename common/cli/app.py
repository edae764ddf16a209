"""The `circuit-assay` command."""

from collections.abc import Sequence
from importlib.metadata import version as installed_version
from itertools import takewhile
from typing import Annotated

import typer
from rich.table import Table

from ..circuits.files import published, published_names
from ..evaluation.metric import Metric
from ..evaluation.running.runner import discover_flags
from ..evaluation.scripts import all_scripts, find_script, in_protocols
from ..report.terminal.console import stdout
from ..tasks import TASKS
from .align import ALIGN_FLAGS, ROW, align
from .atlas import ATLAS_FLAGS, ATLAS_SETTINGS, atlas
from .circuits import EXPORT_FLAGS, SEARCH_FLAGS, discover, export
from .command import command_frame, plain_app, run_script
from .flags import OUT, with_flags
from .report import REPORT_FLAGS, report
from .rerun import rerun
from .selfcheck import MODEL, SELFCHECK_FLAGS, selfcheck
from .sweep import SWEEP_FLAGS, SWEPT, job, sweep

app = plain_app(no_args_is_help=True)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(installed_version("circuit-assay"))
        raise typer.Exit


@app.callback()
def about(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Test a claimed transformer circuit by intervention, with intervals and random-circuit controls."""


def _add_command(name: str, text: str, filled: Sequence[str]) -> None:
    """Add a command that runs the script of its name. Its first arguments are the values of these flags."""

    def command(context: typer.Context) -> None:
        values = list(takewhile(lambda word: not word.startswith("-"), context.args[: len(filled)]))
        words = [word for pair in zip(filled, values, strict=False) for word in pair] + context.args[len(values) :]
        if len(values) < len(filled) and not {"-h", "--help"} & set(words):
            context.fail(f"Give {len(filled)} arguments first. They stand for {' and '.join(filled)}.")
        run_script(find_script(name), words, " ".join(["circuit-assay", name, *(flag[2:].upper() for flag in filled)]))

    passing_on = {"allow_extra_args": True, "ignore_unknown_options": True}
    app.command(name, help=text, context_settings=passing_on, add_help_option=False)(command)


for _name, (_text, _filled) in in_protocols(":COMMANDS").items():
    _add_command(_name, _text, _filled)


@app.command(context_settings={"allow_extra_args": True, "allow_interspersed_args": False})
def run(
    context: typer.Context, name: Annotated[str, typer.Argument(help="A name from `list`, or ./my_metric.py.")]
) -> None:
    """Run one metric or protocol. `run NAME --help` shows its flags."""
    with command_frame():
        script = find_script(name)
    run_script(script, context.args, f"circuit-assay run {name}")


app.command()(with_flags(atlas, ATLAS_SETTINGS, ATLAS_FLAGS))
app.command()(with_flags(report, {}, REPORT_FLAGS))
app.command()(rerun)
app.command()(with_flags(sweep, SWEPT, SWEEP_FLAGS))
app.command(hidden=True)(job)
app.command()(with_flags(discover, discover_flags(), [*SEARCH_FLAGS, OUT]))
app.command()(with_flags(align, ALIGN_FLAGS, [ROW]))
app.command()(with_flags(export, EXPORT_FLAGS, [OUT]))
app.command()(with_flags(selfcheck, SELFCHECK_FLAGS, [MODEL]))


@app.command("list")
def list_everything() -> None:
    """List the metrics, protocols, tasks and published circuits."""
    scripts = all_scripts().values()
    circuits = map(published, published_names())
    sections = {
        "Metrics": [(s.name, s.about.title) for s in scripts if isinstance(s, Metric)],
        "Protocols": [(s.name, s.about.title) for s in scripts if not isinstance(s, Metric)],
        "Tasks": [(task.name, task.summary) for task in TASKS.values()],
        "Circuits": [(c.name, f"{len(c.heads)} heads of {c.model}, tested as {c.level}. {c.source}") for c in circuits],
    }
    table = Table(box=None, show_header=False, pad_edge=False)
    for heading, rows in sections.items():
        table.add_row(heading, style="bold")
        for name, text in rows:
            table.add_row(f"  {name}", text)
    stdout().print(table)
