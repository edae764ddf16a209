"""The `sweep` command, and the hidden `job` command that its jobs run."""

import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from ..errors import InputError
from ..evaluation.keywords import Flags, settings_from, split
from ..evaluation.metric import Script
from ..evaluation.running.runner import for_bare_prompts, reads_prompts_only
from ..evaluation.scripts import assay_flags
from ..files.documents import field_name, read_document, validate
from ..files.text import make_folder, printable
from ..report.groups import groups_of, read_report
from ..report.terminal.progress import TerminalReporter
from ..report.terminal.scorecard import show_comparison
from ..report.tidy import to_csv
from ..settings import OUTPUT_KINDS, Settings
from ..sweep.grid import Cell, GridFile, cells_of, scripts_named
from ..sweep.jobs import Resources, work
from ..sweep.local import run_here
from ..sweep.outdated import FOLDER, set_aside
from ..sweep.slurm import run_on_slurm
from .command import METRIC_BROKE, command_frame
from .flags import Flag
from .outputs import check_outputs

_AXES = {
    "models": "Models, separated by commas.",
    "revisions": "Revisions of each model.",
    "tasks": "Tasks or task files.",
    "seeds": "Seeds.",
    "scores": "Scores, in place of --score.",
    "ablations": "Ablations, in place of --ablation. A metric that takes none runs once.",
    "metrics": "Metrics and protocols, or audit for all.",
}
_SET_BY_AXES = ("model", "revision", "tasks", "seed")


def _flags_for(*scripts: Script) -> Flags:
    """Options that name an output are left out, since every job would write to the same place."""
    return {
        name: keywords
        for name, keywords in assay_flags(*scripts).items()
        if name not in _SET_BY_AXES and not any(keyword.option.kind in OUTPUT_KINDS for keyword in keywords)
    }


SWEPT = _flags_for()
SWEEP_FLAGS: list[Flag] = [
    ("context", typer.Context, None),
    ("grid", Annotated[Path | None, Argument(help="A YAML file with the same lists, and further `flags`.")], None),
    ("out_dir", Annotated[Path, Option(help="Where results, logs and the merged table go.")], Path("sweep")),
    *((name, Annotated[list[str] | None, Option(help=text)], None) for name, text in _AXES.items()),
    *((field.name, field.type, field.default) for field in fields(Resources)),
]


def sweep(*, context: typer.Context, grid: Path | None, out_dir: Path, **flags: Any) -> None:
    """Run metrics over a grid of models, tasks and choices. A second run does only what is missing or outdated."""
    with command_frame() as writer:
        wanted = Resources(**{field.name: flags.pop(field.name) for field in fields(Resources)})
        file = validate(GridFile, read_document(grid), str(grid)) if grid else GridFile()
        axes = {name: list(split(flags.pop(name) or getattr(file, name))) for name in _AXES}
        scripts = scripts_named(axes["metrics"])
        settings = _shared_settings(file, flags, context, known := _flags_for(*scripts))
        if reads_prompts_only(scripts) and settings.prompts:
            settings = for_bare_prompts(settings)
        cells = cells_of(file.model_copy(update=axes), scripts, settings, known, out_dir.resolve())
        make_folder(out_dir, "--out-dir")
        summary = out_dir / "summary.csv"
        for settings in {cell.settings.tasks: cell.settings for cell in cells}.values():
            check_outputs({"--out-dir": summary}, settings, [grid] if grid else [])
        if count := set_aside(cells, scripts):
            _say(
                f"{count} results are from other code or an older model. They move to {out_dir / FOLDER} and run again."
            )
        pending = [cell for cell in cells if cell.missing()]
        _say(f"{len(cells) - len(pending)} of {len(cells)} jobs are already done.")
        failures = _run(pending, wanted, out_dir.resolve() / "logs") if pending else {}
        groups = groups_of([report for cell in cells for report in map(cell.report, cell.files) if report])
        writer.write(summary, to_csv(groups, details=False), "--out-dir")
        show_comparison(groups)
        for label, reason in failures.items():
            _say(f"Failed: {label}: {reason}")
    raise typer.Exit(METRIC_BROKE if failures else 0)


def job(spec: Path) -> None:
    with command_frame(), TerminalReporter(debug=True) as reporter:
        work(spec, reporter)


def _run(cells: Sequence[Cell], wanted: Resources, logs: Path) -> dict[str, str]:
    """The reason for each cell that failed."""
    make_folder(logs, "--out-dir")
    failures, run = {}, run_on_slurm if wanted.executor == "slurm" else run_here
    with _stoppable(), closing(run(cells, wanted, logs)) as endings:
        for number, (cell, error) in enumerate(endings, 1):
            if cell.missing():
                failures[cell.label] = error or _broken_metrics(cell) or "it ended without a result."
            _say(f"[{number}/{len(cells)}] {cell.label}: {'failed' if cell.label in failures else 'done'}")
    return failures


@contextmanager
def _stoppable() -> Iterator[None]:
    """A signal unwinds the stack, which stops the jobs. One that is ignored, as under nohup, stays so."""

    def stop(number: int, frame: object) -> None:
        _say("Stopping the jobs. The same command goes on from here.")
        sys.exit(128 + number)

    heeded = [n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, stop) for number in heeded}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def _shared_settings(file: GridFile, flags: dict[str, Any], context: typer.Context, known: Flags) -> Settings:
    """The grid file's flags, overridden by those that were given."""
    sources = {name: context.get_parameter_source(name) for name in flags}
    given = {name: flags[name] for name, source in sources.items() if source and source.name == "COMMANDLINE"}
    of_file = {field_name(name): value for name, value in file.flags.items()}
    if given.keys() & {"circuit", "heads"}:
        of_file = {name: value for name, value in of_file.items() if name not in ("circuit", "heads", "top_edges")}
    return settings_from(of_file | given, known)


def _broken_metrics(cell: Cell) -> str:
    try:
        results = [result for script in cell.missing() for result in read_report(cell.files[script]).results]
    except InputError:
        return ""
    return "; ".join(f"{result.metric}: {result.reason}" for result in results if result.outcome == "error")
