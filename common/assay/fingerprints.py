"""Digests of everything that a result depends on. None of them needs torch or the network."""

import hashlib
from collections.abc import Iterable
from dataclasses import asdict
from functools import cache
from pathlib import Path

from common.assay.inputs import Inputs, Subject, read_controls
from common.assay.metric import Metric
from common.assay.provenance import packages
from common.assay.scripts import all_scripts, installation
from common.models.hub import commit_of
from common.probes.files import read_stimuli
from common.settings import OF_SOME_METRICS, Settings

# Flags that name files count by their content, and these others change no number.
_NOT_AS_WRITTEN = ("tasks", "prompts", "circuit", "heads", "top_edges", "controls", "stimuli", "batch_size", "no_cache")


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def of_question(metric: Metric, subjects: Iterable[Subject], inputs: Inputs, settings: Settings) -> str:
    """What is asked, whichever weights and code answer it."""
    ignored = {*_NOT_AS_WRITTEN, *OF_SOME_METRICS} - (set(metric.options) - set(_NOT_AS_WRITTEN))
    # Defaults are left out, so that a new flag does not rename a sweep's finished files.
    changed = {name: value for name, value in asdict(settings).items() if value != getattr(Settings, name)}
    return digest(
        metric.name,
        {name: value for name, value in changed.items() if name not in ignored},
        list(map(_content, subjects)),
        None if metric.compares_tasks else (inputs.circuit, settings.discovers),
        list(map(_content, read_controls(settings))) if "controls" in metric.options else None,
        read_stimuli(settings.stimuli).get(metric.name) if "stimuli" in metric.options else None,
    )


def of_weights(name: str, revision: str | None) -> str | None:
    """A hub model's commit, or the state of a folder's files. None if the model has not been downloaded."""
    if Path(name).is_dir():
        files = ((file.name, file.stat()) for file in sorted(Path(name).iterdir()) if file.is_file())
        return digest(Path(name).resolve(), [(n, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for n, s in files])
    return commit_of(name, revision)


@cache
def of_code() -> str:
    """The source itself, since a version number stays the same while a checkout is edited."""
    root = installation()
    files = {root / f"{module.replace('.', '/')}.py" for module in all_scripts()}
    files |= {*root.glob("common/**/*.py"), *root.glob("circuits/*.yaml")}
    return digest(packages(), [file.read_bytes() for file in sorted(files)])


def _content(subject: Subject) -> object:
    return subject.name, subject.task and (subject.task.name, subject.task.document), subject.pairs
