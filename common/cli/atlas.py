"""The `atlas` command."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument

from ..circuits.files import published_names
from ..errors import unknown
from ..evaluation.keywords import settings_from, shared, split
from ..evaluation.running.runner import run
from ..evaluation.scripts import find_script
from ..files.documents import field_name
from ..files.text import make_folder
from ..report.groups import groups_of
from ..report.terminal.progress import TerminalReporter
from ..report.terminal.scorecard import show_atlas
from ..settings import Topic
from .command import INTERRUPTED, command_frame, exit_status
from .documents import write_documents
from .flags import DEBUG, HTML, Flag, path
from .outputs import check_outputs

_AUDIT = find_script("audit")
ATLAS_SETTINGS = shared(Topic.COMPUTE, Topic.DRAW, Topic.WORK, but=["encoding"]) | {"quick": _AUDIT.flags["quick"]}
ATLAS_FLAGS: list[Flag] = [
    ("circuits", Annotated[list[str] | None, Argument(help="Only these published circuits.")], None),
    ("out_dir", path("Write each audit's JSON into this folder."), None),
    HTML,
    DEBUG,
]


def atlas(*, circuits: list[str] | None, out_dir: Path | None, html: Path | None, debug: bool, **flags: Any) -> None:
    """Audit every published circuit on its own task, at the level of its claim.

    Each finished metric is cached, so an interrupted atlas goes on where it stopped.
    """
    with command_frame() as writer:
        settings = settings_from(flags, ATLAS_SETTINGS)
        names = list(dict.fromkeys(map(field_name, split(circuits or ()))))
        for name in set(names) - set(published_names()):
            raise unknown("circuit", name, published_names())
        if out_dir:
            make_folder(out_dir, "--out-dir")
        names = names or published_names()
        for name in names:
            result = out_dir / f"{name}.json" if out_dir else None
            check_outputs({"--html": html, "--out-dir": result}, replace(settings, circuit=name))
        reports = []
        for name in names:
            with TerminalReporter(debug) as reporter:
                reports.append(run(_AUDIT, replace(settings, circuit=name), reporter))
            if out_dir:
                writer.write(out_dir / f"{name}.json", reports[-1].model_dump_json(indent=1) + "\n", "--out-dir")
            if exit_status(reports) == INTERRUPTED:
                break
        show_atlas(groups_of(reports))
        write_documents(reports, {"--html": html}, writer)
    raise typer.Exit(exit_status(reports))
