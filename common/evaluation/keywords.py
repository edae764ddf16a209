"""Which flags a script takes, and settings from their values."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..errors import InputError, unknown
from ..prompts.chat_options import as_entry, chat_options
from ..settings import OF_SOME_METRICS, Settings
from ..units.graph import Node
from .metric import Metric, Script, Study

SEQUENTIAL = "sequential_null"  # in a config, whose n_null is then the most that were allowed
LIST_FLAGS = ("tasks", "heads", "controls", "stimuli", "columns", "dictionary", "into", "chat_option")
_ABOUT_CHAT = ("chat", "system", "prefill", "chat_option")
DISCOVER_FLAGS = (
    *("model", "revision", "dtype", "device", "tasks", "prompts", "n_prompts", "skip_unequal", "seed"),
    *("columns", "encoding", "score", "level", "faithfulness", "bos", "backend", "batch_size", "gradient_at"),
    *("dictionary", "errors", *_ABOUT_CHAT),
)
_SHARED = tuple(setting.name for setting in fields(Settings) if setting.name not in OF_SOME_METRICS)
_ABOUT_CIRCUITS = (
    "circuit",
    "heads",
    "level",
    "dictionary",
    "errors",
    "top_edges",
    "faithfulness",
    "positions",
    "n_null",
)
_ABOUT_PROMPTS = ("tasks", "prompts", "columns", "score", "skip_unequal", "no_cache", *_ABOUT_CHAT)


def flags_of_all(scripts: Iterable[Script]) -> list[str]:
    return list(dict.fromkeys(name for script in scripts for name in flags_of(script)))


def flags_of(script: Script) -> list[str]:
    without: tuple[str, ...] = ()
    if isinstance(script, Study):
        without = _ABOUT_CIRCUITS + _ABOUT_PROMPTS
    elif isinstance(script, Metric) and (script.compares_tasks or script.circuit != "required"):
        naming = ("circuit", "heads") if script.circuit == "optional" else ()
        without = tuple(name for name in _ABOUT_CIRCUITS if name not in naming)
    return [name for name in (*_SHARED, *script.options) if name not in without]


def methods_of(scripts: Iterable[Script]) -> list[str]:
    """What --method may be, with the default first. A script of the user's own may read the released ones."""
    metrics = (metric for script in scripts if not isinstance(script, Study) for metric, _ in script.table)
    return list(dict.fromkeys(method for metric in metrics for method in metric.methods)) or ["edges", "kramar"]


def settings_from(
    values: dict[str, Any], build: Callable[[dict[str, Any]], Settings] = lambda v: Settings(**v)
) -> Settings:
    lists = {name: split(values.get(name) or ()) for name in LIST_FLAGS}
    lists["chat_option"] = tuple(values.get("chat_option") or ())  # a value may hold commas
    chat_options(lists["chat_option"])  # so that a mistake shows before the model is loaded
    return build(values | lists | {"heads": ",".join(values["heads"]) if values.get("heads") else None})


def settings_from_keywords(flags: dict[str, Any], known: Sequence[str]) -> Settings:
    """For values that no command line has checked: from Python, or from a file."""
    for name in flags.keys() - known:
        raise unknown("flag", name, known)
    values = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in flags.items()}
    for name in ("columns", "dictionary"):
        if isinstance(values.get(name), Mapping):
            values[name] = [f"{key}={value}" for key, value in values[name].items()]
    if isinstance(values.get("chat_option"), Mapping):
        values["chat_option"] = [as_entry(name, value) for name, value in values["chat_option"].items()]
    for name in values.keys() & LIST_FLAGS:
        is_one = not isinstance(values[name], Iterable | None) or isinstance(values[name], str | Node)
        values[name] = list(map(str, [values[name]] if is_one else () if values[name] is None else values[name]))
    try:
        return settings_from(values, TypeAdapter(Settings).validate_python)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            ": ".join([*map(str, problem["loc"]), problem["msg"].removeprefix("Value error, ")])
        ) from error


def split(lists: Iterable[str]) -> tuple[str, ...]:
    return tuple(name.strip() for text in lists for name in re.split("[,;]", text) if name.strip())


def changed(settings: Settings, flags: dict[str, Any], known: Sequence[str]) -> Settings:
    """The same settings but for these."""
    given = settings_from_keywords(flags, known)
    return replace(settings, **{name: getattr(given, name) for name in flags})


def settings_of(config: Mapping[str, Any]) -> Settings:
    """Those of a stored report. A flag that it does not know has its default."""
    return settings_from_keywords(flags_in(config), [setting.name for setting in fields(Settings)])


def flags_in(config: Mapping[str, Any]) -> dict[str, Any]:
    """As they were given."""
    flags = {setting.name: config[setting.name] for setting in fields(Settings) if setting.name in config}
    return flags | {"n_null": None} if config.get(SEQUENTIAL) else flags
