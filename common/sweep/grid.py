"""A sweep's grid. A cell has one value of each axis. It is one job, and has one file for each script."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..evaluation.keywords import Flags, settings_from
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
    scores: Names = []
    ablations: Names = []
    metrics: Names = []
    flags: dict[str, Any] = {}


@dataclass(frozen=True)
class Cell:
    """One job: its settings, and the file that each script writes."""

    settings: Settings
    files: dict[str, Path]  # by what `find_script` takes
    label: str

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


def cells_of(grid: GridFile, scripts: Sequence[Assay], shared: Settings, known: Flags, folder: Path) -> list[Cell]:
    """A script that an axis changes nothing for, as one that takes no ablation, runs at its first value alone."""
    if not all(re.fullmatch(r"\d{1,10}", seed) for seed in grid.seeds):
        raise InputError(f"--seeds must be whole numbers, not {', '.join(grid.seeds)}.")
    if grid.ablations and not any(keyword.name == "ablation" for script in scripts for keyword in script.keywords):
        raise InputError("--ablations: none of these metrics takes an ablation. Leave it out.")
    axes: list[Sequence[Any]] = [
        grid.models or [shared.model],
        grid.revisions or [shared.revision],
        [(task,) for task in grid.tasks] or [shared.tasks],
        list(map(int, grid.seeds)) or [shared.seed],
    ]
    varied = {name: values for name, values in (("score", grid.scores), ("ablation", grid.ablations)) if values}
    if (count := prod(map(len, (*axes, *varied.values())))) > MAX_CELLS:
        raise InputError(f"The grid has {count:,} cells; the limit is {MAX_CELLS:,}. Split it.")
    choices = [dict(zip(varied, values, strict=True)) for values in product(*map(dict.fromkeys, varied.values()))]
    newest, cells = cache(newest_commit), []  # of an adapter's base
    inputs = cache(lambda tasks, score: read_inputs(replace(shared, tasks=tasks, score=score)))
    for model, revision, tasks, seed in product(*map(dict.fromkeys, axes)):
        weights = fingerprints.of_weights(model, revision, newest) if Path(model).is_dir() else None
        questions = set[tuple[Assay, str]]()
        for choice in choices:
            settings = settings_from(
                choice, known, replace(shared, model=model, revision=revision, tasks=tasks, seed=seed)
            )
            label = " ".join([*filter(None, (model, revision, *tasks)), f"seed {seed}", *choice.values()])
            files, read = {}, inputs(tasks, settings.score)
            for script in scripts:
                # Other flags or other content in the input files give another name, so no stale file counts as done.
                asked = [fingerprints.of_question(metric, read.specs, read, settings) for metric, _ in script.table]
                asked += [fingerprints.of_script(script.file)] if script.file else []
                digest, name = (
                    fingerprints.digest(weights, *asked),
                    re.sub(r"[^\w.-]+", "_", f"{label[-120:]} {script.name}"),
                )
                if (script, digest) not in questions and _takes(script, choice):
                    questions.add((script, digest))
                    files[script.file or script.name] = folder / f"{name.lstrip('._-')}-{digest[:10]}.json"
            cells += [Cell(settings, files, label)] if files else []
    return cells


def _takes(script: Assay, choice: dict[str, str]) -> bool:
    """Say whether the script has no ablation at all, or has this one among its own."""
    keywords = [keyword for keyword in script.keywords if keyword.name in choice]
    return not keywords or any(keyword.accepts(choice[keyword.name]) for keyword in keywords)


def _scripts(name: str) -> list[Assay]:
    script = find_script(name)
    if isinstance(script, Suite):
        if script.is_met:  # Its scripts are cut to its questions, and a job would find the whole ones by their names.
            raise InputError(f"{script.name} cannot be swept. Name its metrics, or audit.")
        return [part for part in script.parts if script.is_wanted(part.name, (), False)]
    if not isinstance(script, Assay):
        raise InputError(f"{script.name} has no task or circuit, so it cannot be swept. Run it in a shell loop.")
    return [script]
