"""Digests of everything that a result depends on. None of them needs torch."""

import hashlib
import os
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from ...circuits.dictionaries import files_of
from ...circuits.directions import vector_files
from ...experiment.inputs import Inputs, PromptSpec
from ...files.text import sha256_of
from ...levels.features import dictionary_sources
from ...models.hub import base_of, commit_of, official_name, snapshot_of
from ...settings import SHARED_FLAGS, Settings
from ..metric import Metric
from ..scripts import own_files

LIBRARIES = ("torch", "transformer-lens", "transformers", "numpy")
version_of = cache(version)

# These flags name or describe files, which count by what is read from them.
_ABOUT_FILES = ("tasks", "prompts", "contrast", "circuit", "pins", "heads", "vector")
_HOW_FILES_ARE_READ = ("columns", "encoding", "top_edges")
_CHANGE_NO_NUMBER = ("batch_size", "no_cache")


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def of_question(metric: Metric, specs: Iterable[PromptSpec], inputs: Inputs, settings: Settings) -> str:
    """What is asked, whichever weights and code answer it."""
    arguments, ignored = metric.arguments(settings), {*_ABOUT_FILES, *_CHANGE_NO_NUMBER}
    chooses = [metric.chooses_claim.__name__] if metric.chooses_claim else []  # That may read any option.
    options = [option for option in settings.options if (option.name in arguments or chooses) and not option.is_output]
    files = [inputs.files_sha256[name] for option in options for name in option.files if name in inputs.files_sha256]
    ignored |= set() if files else set(_HOW_FILES_ARE_READ)
    # Defaults are left out, so that a new flag does not rename a sweep's finished files.
    flags = {name: getattr(settings, name) for name in SHARED_FLAGS if name not in ignored}
    return digest(
        metric.name,
        {name: value for name, value in flags.items() if value != getattr(Settings, name)},
        sorted((option.name, option.value) for option in options),
        files,
        list(map(_content, specs)),
        None if metric.compares_tasks or metric.circuit == "unused" else (inputs.circuit, settings.discovers),
        *(
            inputs.files_sha256.get(f)
            for s in dictionary_sources(settings, inputs.circuit).values()
            for f in files_of(s)
        ),
        *map(inputs.files_sha256.get, vector_files(inputs.circuit)),
        *chooses,
        *map(inputs.files_sha256.get, inputs.control_images if files else ()),
    )


def of_weights(
    name: str, revision: str | None, commit: Callable[[str, str | None], str | None] = commit_of
) -> str | None:
    """Return a hub model's commit or the state of a folder's files, and the same of an adapter's base.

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
    return digest(uuid.uuid4()) if is_edited() else of_source()


@cache
def of_source() -> str:
    return digest(list(map(version_of, LIBRARIES)), [file.read_bytes() for file in sorted(own_files())])


def of_script(file: str) -> str:
    """Digest a user's script, and the modules and packages beside it."""
    folder = Path(file).resolve().parent
    packaged = (module for marker in folder.glob("*/__init__.py") for module in marker.parent.rglob("*.py"))
    return digest(Path(file).name, list(sha256_of(sorted(map(str, [*folder.glob("*.py"), *packaged]))).values()))


def is_edited() -> bool:
    """Say whether our own source has changed since this process imported it."""
    return _stamps() != _STAMPS_AT_IMPORT


def _stamps() -> list[tuple[int, int, int]] | None:
    """Any write to a file changes its stamp."""
    with suppress(OSError):
        return [(own.st_size, own.st_mtime_ns, own.st_ctime_ns) for own in map(os.stat, own_files())]
    return None


def _content(spec: PromptSpec) -> object:
    further = [content for pair in spec.pairs or () for content in pair.further_content]
    return spec.name, spec.task and (spec.task.name, spec.task.document), spec.pairs, *further


_STAMPS_AT_IMPORT = _stamps()
