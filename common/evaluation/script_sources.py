"""The files that a user's script is made of, and whether the code in memory is still what they hold.

Python imports a module once, so a process can go on running a helper whose file has since been edited. The helpers that
a script imports are therefore imported anew with it. Those that the user imported are not ours to replace.
"""

import ast
import inspect
import sys
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import invalidate_caches
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from ..installation import PACKAGE
from .metric import Assay, Metric

_STARTED = time.time_ns()


class Stamp(NamedTuple):
    """Any write to a file changes it."""

    size: int
    modified: int
    changed: int


class _Loaded(NamedTuple):
    stamps: dict[Path, Stamp]
    doubtful: list[str]  # the modules that may hold other code than their files


_loaded: dict[Path, _Loaded] = {}  # by script


class FromSource(SourceFileLoader):
    """It reads no cached bytecode, which misses an edit within the same second. It also marks a module as ours."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


class _Finder(MetaPathFinder):
    """Has these files loaded `FromSource`."""

    def __init__(self, files: Collection[Path]) -> None:
        self._files = files

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if not (spec and spec.origin and Path(spec.origin) in self._files):
            return None
        spec.loader = FromSource(name, spec.origin)
        return spec


def stamps_of(files: Iterable[Path]) -> dict[Path, Stamp]:
    found = {}
    for file in files:
        with suppress(OSError):
            status = file.stat()
            found[file] = Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return found


def script_files(metric: Metric) -> set[Path]:
    """The script, the file of the metric's function, and their helpers."""
    assert metric.file
    scripts = {Path(metric.file).resolve()}
    if inspect.isfunction(metric.function):
        scripts.add(Path(inspect.getfile(metric.function)).resolve())
    return {file for script in scripts for file in _with_helpers(script)}


@contextmanager
def fresh_helpers(script: Path) -> Iterator[list[str]]:
    """Within it, the script's helpers are imported from their files. It gives the names of those that cannot be."""
    for name, module in list(sys.modules.items()):
        if _is_ours(module):
            del sys.modules[name]
            parent, _, child = name.rpartition(".")
            _namespace(sys.modules.get(parent)).pop(child, None)  # `from parent import child` looks there
    invalidate_caches()
    script = script.resolve()
    # They are known by name, since a module of that name from another folder would be imported in their place.
    helpers = {file.relative_to(script.parent).parts[0].removesuffix(".py") for file in _imported_by(script)}
    sys.meta_path.insert(0, finder := _Finder(_with_helpers(script)))
    try:
        yield [name for name in _foreign_modules() if name.partition(".")[0] in helpers]
    finally:
        sys.meta_path.remove(finder)


def note_loaded(script: Assay, imported_before: Sequence[str]) -> None:
    """A module that Python imported itself is trusted if its file is older than our own import."""
    assert script.file
    stamps = stamps_of({file for metric, _ in script.table for file in script_files(metric)})
    edited = {file.resolve() for file, stamp in stamps.items() if max(stamp.modified, stamp.changed) > _STARTED}
    names = {file.name for file in stamps}  # resolving the thousands of other modules' paths would be slow
    stale = [name for name, file in _foreign_modules().items() if file.name in names and file.resolve() in edited]
    _loaded[Path(script.file).resolve()] = _Loaded(stamps, [*imported_before, *stale])


def why_not_as_on_disk(metric: Metric) -> str | None:
    """None if the metric's code is known to be that of its files."""
    if metric.file is None:
        return None
    loaded = _loaded.get(Path(metric.file).resolve())
    if not loaded or stamps_of(loaded.stamps) != loaded.stamps:
        return f"{metric.file} or a file beside it has changed since it was loaded."
    if loaded.doubtful:
        return (
            f"{metric.file} runs with the module {loaded.doubtful[0]} as this process imported it earlier. After an "
            "edit, reload that module or start Python again."
        )
    return None


def _with_helpers(script: Path) -> set[Path]:
    return {script, *script.parent.glob("*.py"), *_imported_by(script)}


def _imported_by(script: Path) -> set[Path]:
    """The modules and whole packages beside it that it imports, in a function or through one another too."""
    found: set[Path] = set()
    unread = {script}
    while unread:
        names = {name for file in unread for name in _imports(file)} - {PACKAGE}
        unread = {file for name in names for p in (f"{name}.py", f"{name}/**/*.py") for file in script.parent.glob(p)}
        unread -= found
        found |= unread
    return found


def _imports(file: Path) -> Iterator[str]:
    with suppress(OSError, SyntaxError, ValueError):  # importing it will say what is wrong
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def _foreign_modules() -> dict[str, Path]:
    """The files of the modules that we did not load."""
    files = {
        name: _namespace(module).get("__file__") for name, module in sys.modules.copy().items() if not _is_ours(module)
    }
    return {name: Path(file) for name, file in files.items() if isinstance(file, str)}


def _is_ours(module: object) -> bool:
    return isinstance(_namespace(module).get("__loader__"), FromSource)


def _namespace(module: object) -> dict[str, Any]:
    """Asking a lazy module for an attribute could make it import something."""
    return getattr(module, "__dict__", {})
