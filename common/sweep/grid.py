"""A sweep's grid. A cell is one model, revision, task and seed; it is one job, and has one file for each script."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..evaluation.metric import Assay, Suite
from ..evaluation.results import Report
from ..evaluation.running import fingerprints
from ..evaluation.scripts import find_script
from ..experiment.inputs import read_inputs
from ..files.documents import Names, Schema
from ..models.hub import newest_commit
from ..report.groups import read_report
from ..settings import Settings

MAX_CELLS = 10_000


class GridFile(Schema):
    """The axes of a sweep, and the flags that all its cells share."""

    models: Names = []
    revisions: Names = []
    tasks: Names = []
    seeds: Names = []
    metrics: Names = []
    flags: dict[str, Any] = {}


@dataclass(frozen=True)
class Cell:
    """One job: its settings, and the file that each script writes."""

    settings: Settings
    files: dict[str, Path]  # by what `find_script` takes

    @property
    def label(self) -> str:
        return _label(self.settings)

    def report(self, script: str) -> Report | None:
        """None if it is missing or damaged, or a metric in it broke."""
        try:
            report = read_report(self.files[script])
        except InputError:
            return None
        return None if any(result.outcome == "error" for result in report.results) else report

    def missing(self) -> list[str]:
        return [script for script in self.files if self.report(script) is None]


def scripts_named(names: Sequence[str]) -> list[Assay]:
    if not names:
        raise InputError("Name what to measure with --metrics, such as a06 or audit. `circuit-assay list` has all.")
    return list(dict.fromkeys(script for name in names for script in _scripts(name)))


def cells_of(grid: GridFile, scripts: Sequence[Assay], shared: Settings, folder: Path) -> list[Cell]:
    if not all(re.fullmatch(r"\d{1,10}", seed) for seed in grid.seeds):
        raise InputError(f"--seeds must be whole numbers, not {', '.join(grid.seeds)}.")
    axes: list[Sequence[Any]] = [
        grid.models or [shared.model],
        grid.revisions or [shared.revision],
        [(task,) for task in grid.tasks] or [shared.tasks],
        list(map(int, grid.seeds)) or [shared.seed],
    ]
    if prod(map(len, axes)) > MAX_CELLS:
        raise InputError(f"The grid has {prod(map(len, axes)):,} cells; the limit is {MAX_CELLS:,}. Split it.")
    inputs, cells = {tasks: read_inputs(replace(shared, tasks=tasks)) for tasks in axes[2]}, []
    newest = cache(newest_commit)  # of an adapter's base
    for model, revision, tasks, seed in product(*map(dict.fromkeys, axes)):
        settings, files = replace(shared, model=model, revision=revision, tasks=tasks, seed=seed), {}
        for script in scripts:
            # Other flags or other content in the input files give another name, so no stale file counts as done.
            asked = [fingerprints.of_question(m, inputs[tasks].specs, inputs[tasks], settings) for m, _ in script.table]
            asked += [fingerprints.of_script(script.file)] if script.file else []
            weights = fingerprints.of_weights(model, revision, newest) if Path(model).is_dir() else None
            name = re.sub(r"[^\w.-]+", "_", f"{_label(settings)[-120:]} {script.name}").lstrip("._-")
            files[script.file or script.name] = folder / f"{name}-{fingerprints.digest(weights, *asked)[:10]}.json"
        cells.append(Cell(settings, files))
    return cells


def _scripts(name: str) -> list[Assay]:
    script = find_script(name)
    if isinstance(script, Suite):
        if script.is_met:  # Its scripts are cut to its questions, and a job would find the whole ones by their names.
            raise InputError(f"{script.name} cannot be swept. Name its metrics, or audit.")
        return [part for part in script.scripts if script.is_wanted(part.name, (), False)]
    if not isinstance(script, Assay):
        raise InputError(f"{script.name} has no task or circuit, so it cannot be swept. Run it in a shell loop.")
    return [script]


def _label(settings: Settings) -> str:
    return " ".join(filter(None, (settings.model, settings.revision, *settings.tasks, f"seed {settings.seed}")))
