"""Find the built-in scripts and the user's. Names that start with a digit cannot stand in an import statement."""

import copy
import inspect
import pkgutil
import sys
import traceback
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from ..errors import InputError, unknown
from ..installation import PACKAGE, ROOT
from ..settings import SHARED_FLAGS
from .appearance import USUAL, Appearance
from .keywords import Flags, by_flag, shared
from .metric import Assay, Metric, Protocol, Script, Suite
from .results import MetricResult

_Script = TypeVar("_Script", bound=Script)
_helpers: dict[str, ModuleType] = {}  # the modules beside it that the last script of a user imported


def load_metric(name: str) -> Metric:
    """Return a built-in metric by its name, its id or its script's name, as `circuit-assay list` gives them."""
    if found := _named(name, _metrics()):
        return found
    raise unknown("metric", name, (metric.name for metric in _metrics().values()))


@cache
def built_in() -> dict[str, Script]:
    """Return the built-in scripts, by module name."""
    return _metrics() | {name: import_module(f"{PACKAGE}.{name}").PROTOCOL for name in _modules("protocols")}


def all_protocols() -> list[Protocol]:
    """The audit asks for these while it is being imported, and so has no table yet."""
    found = (getattr(import_module(f"{PACKAGE}.{name}"), "PROTOCOL", None) for name in _modules("protocols"))
    return [script for script in found if isinstance(script, Protocol)]


def all_scripts() -> dict[str, Script]:
    """Leave out the suites, which are made of the others."""
    return {module: script for module, script in built_in().items() if not isinstance(script, Suite)}


def assay_flags(*others: Script) -> Flags:
    """List the flags of all built-in metrics and protocols, and of these other scripts."""
    scripts = [*(script for script in built_in().values() if isinstance(script, Assay)), *others]
    return shared(*SHARED_FLAGS) | by_flag(keyword for script in scripts for keyword in script.keywords)


def built_in_metric(name: str) -> Metric | None:
    return next(
        (metric for script in all_scripts().values() for metric, _ in script.table if metric.name == name), None
    )


def appearance_of(result: MetricResult) -> Appearance:
    """Return what the built-in metric of its name declares. A result that holds nothing has nothing to show."""
    return metric.shown if result.quantities and (metric := built_in_metric(result.metric)) else USUAL


def in_protocols(name: str) -> Any:
    """Return what a name of the form MODULE:NAME stands for. This package may not import the scripts, which use it."""
    return pkgutil.resolve_name(f"{PACKAGE}.protocols.{name}".replace(".:", ":"))


def find_script(name: str) -> Script:
    """Return a user's .py file, or a built-in script by name, id or file name."""
    path = Path(name)
    if path.suffix == ".py" and path.is_file() and path.resolve() not in own_files():
        return from_file(_declared_in(path), name)
    if found := _named(name, scripts := built_in()):
        return found
    if path.suffix == ".py":
        raise InputError(f"There is no script {name}. Check the path, or see `circuit-assay list`.")
    raise unknown("metric or protocol", name, (script.name for script in scripts.values()))


def _named(name: str, scripts: Mapping[str, _Script]) -> _Script | None:
    wanted = name.casefold().removesuffix(".py").replace("-", "_").rpartition("/")[2]
    for module, script in scripts.items():
        if wanted in (script.name, script.id.casefold(), module.casefold(), module.rpartition(".")[2].casefold()):
            return script
    return None


def from_file(script: Script, file: str) -> Script:
    """Mark a user's script with its file, by which its results are repeated."""
    if not isinstance(script, Assay) or Path(file).resolve() in own_files():
        return script
    if isinstance(script, Protocol):
        (script := copy.copy(script)).file = file
        return script
    return replace(script, file=file)


@cache
def own_files() -> set[Path]:
    """Return the source files and circuits that the cache fingerprints as the product's own."""
    modules = (f"{name}.py" for name in (*in_protocols(":NUMBERED"), "unstable"))
    patterns = (*modules, "common/**/*.py", "protocols/**/*.py", "circuits/*.yaml")
    return {file.resolve() for pattern in patterns for file in ROOT.glob(pattern)}


def is_built_in(metric: Metric) -> bool:
    return inspect.isfunction(metric.function) and Path(inspect.getfile(metric.function)).resolve() in own_files()


def _declared_in(path: Path) -> Assay:
    """Return the file's `PROTOCOL`, its `measure`, or else its only metric."""
    names = executed(path)
    declared = [value for value in names.values() if isinstance(value, Metric) and not is_built_in(value)]
    for found in (names.get("PROTOCOL"), names.get("measure"), declared[0] if len(declared) == 1 else None):
        if isinstance(found, Assay):
            return found
    raise InputError(f"{path} has {len(declared)} metrics. Put @metric on one function, and name it `measure`.")


def executed(path: Path) -> dict[str, Any]:
    """Run the file and return its names. As under `python PATH`, it may import the modules beside it.

    Those are imported anew each time, so that a notebook can edit them between runs.
    """
    for name in [name for name, helper in _helpers.items() if sys.modules.get(name) is helper]:
        del sys.modules[name]
    invalidate_caches()
    module, file = ModuleType(f"{PACKAGE}_script_{path.stem}"), str(path.resolve())
    module.__file__, sys.modules[module.__name__] = file, module  # dataclasses look their module up by its name
    folder, imported, writes_none = Path(file).parent, set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True  # cached bytecode would miss an edit within the same second
    try:
        exec(compile(path.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise InputError(f"{where}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode, beside = writes_none, {own.stem for own in folder.iterdir()} - {PACKAGE}
        _helpers.update(
            {name: sys.modules[name] for name in set(sys.modules) - imported if name.split(".")[0] in beside}
        )
    return vars(module)


@cache
def _metrics() -> dict[str, Metric]:
    modules = *in_protocols(":NUMBERED"), *_modules("protocols.metrics")
    return {name: import_module(f"{PACKAGE}.{name}").measure for name in modules}


def _modules(package: str) -> list[str]:
    """List the scripts in a package. A package inside it, such as `protocols.support`, is not a script."""
    found = pkgutil.iter_modules([ROOT.joinpath(*package.split("."))], f"{package}.")
    return [module.name for module in found if not module.ispkg]
