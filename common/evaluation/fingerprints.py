"""Digests of everything that a result depends on. None of them needs torch."""

import hashlib
import uuid
from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import cache
from pathlib import Path

from ..circuits.dictionaries import files_of
from ..experiment.inputs import Inputs, PromptSpec, dictionary_sources, read_controls, read_other_circuit
from ..files.text import sha256_of
from ..models.hub import base_of, commit_of, official_name, snapshot_of
from ..probes.files import read_stimuli
from ..settings import OF_SOME_METRICS, Settings
from .metric import Metric
from .provenance import packages
from .script_sources import script_files, stamps_of, why_not_as_on_disk
from .scripts import own_files

# Flags that name files count by their content, and these others change no number.
_NOT_AS_WRITTEN = (
    *("tasks", "prompts", "columns", "encoding", "circuit", "heads", "top_edges", "controls", "stimuli"),
    "against",
    *("batch_size", "no_cache", "repair"),
)
_OWN_AT_IMPORT = stamps_of(own_files())


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def of_question(metric: Metric, specs: Iterable[PromptSpec], inputs: Inputs, settings: Settings) -> str:
    """What is asked, whichever weights and code answer it."""
    ignored = {*_NOT_AS_WRITTEN, *OF_SOME_METRICS} - (set(metric.options) - set(_NOT_AS_WRITTEN))
    # Defaults are left out, so that a new flag does not rename a sweep's finished files.
    changed = {name: value for name, value in asdict(settings).items() if value != getattr(Settings, name)}
    return digest(
        metric.name,
        {name: value for name, value in changed.items() if name not in ignored},
        list(map(_content, specs)),
        None if metric.compares_tasks or metric.circuit == "unused" else (inputs.circuit, settings.discovers),
        list(map(_content, read_controls(settings))) if "controls" in metric.options else None,
        read_stimuli(settings.stimuli, settings.encoding).get(metric.name) if "stimuli" in metric.options else None,
        read_other_circuit(settings) if "against" in metric.options else None,
        *(
            inputs.files_sha256.get(f)
            for s in dictionary_sources(settings, inputs.circuit).values()
            for f in files_of(s)
        ),
    )


def of_weights(
    name: str, revision: str | None, commit: Callable[[str, str | None], str | None] = commit_of
) -> str | None:
    """A hub model's commit or the state of a folder's files, and the same of an adapter's base.

    It is None before a download. `commit` says where a commit is looked up.
    """

    def of_one(name: str, revision: str | None) -> str | None:
        if not Path(name).is_dir():
            return commit(name, revision)
        files = ((file.name, file.stat()) for file in sorted(Path(name).iterdir()) if file.is_file())
        return digest(Path(name).resolve(), [(n, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for n, s in files])

    name = official_name(name)
    own, folder = of_one(name, revision), Path(name) if Path(name).is_dir() else snapshot_of(name, revision)
    if not (base := folder and base_of(folder)):
        return own
    return (weights := of_one(*base)) and digest(own, weights)


def of_code() -> str:
    """The source itself, since a version number stays the same while a checkout is edited.

    After an edit, a process may be running a mixture of old and new modules, which is like no other code.
    """
    return digest(uuid.uuid4()) if _is_edited() else _of_source()


@cache
def _of_source() -> str:
    return digest(packages(), [file.read_bytes() for file in sorted(own_files())])


def of_script(metric: Metric) -> str | None:
    """For a user's script: its code, that of the metric's function, and the modules and packages beside them."""
    if metric.file is None:
        return None
    return digest(Path(metric.file).name, list(sha256_of(sorted(map(str, script_files(metric)))).values()))


def why_untrue(metric: Metric) -> str | None:
    """Why the digests of the files may not be those of the code that runs, if there is a reason."""
    if _is_edited():
        return "circuit-assay's own source has changed since this process imported it. Start Python again."
    return why_not_as_on_disk(metric)


def _is_edited() -> bool:
    return stamps_of(own_files()) != _OWN_AT_IMPORT


def _content(spec: PromptSpec) -> object:
    return spec.name, spec.task and (spec.task.name, spec.task.document), spec.pairs
