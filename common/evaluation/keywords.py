"""Finds the flags that a script takes, and turns their values into settings."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..circuits.circuit import NO_CIRCUIT
from ..errors import InputError, unknown
from ..experiment.options import Keyword, arguments_for, as_stored
from ..files.documents import field_name
from ..levels import level_for
from ..prompts.chat_options import as_entry, chat_options
from ..settings import SHARED_FLAGS, GivenOption, Settings, as_flag
from ..stats.sequential import MOST
from ..units.sites import Unit
from .metric import Metric, Protocol, Script, Study
from .scripts import all_scripts, is_built_in

# By name, each flag of a command and the metrics' parameters that stand behind it. A shared flag has none.
Flags = Mapping[str, Sequence[Keyword]]

_SETTINGS = TypeAdapter(Settings)
_SEQUENTIAL = "sequential_null"  # in a config, whose n_null is then the most that were allowed
_OWN_OPTIONS = "script_options"  # in a config, the names of the options of the user's own metrics
LIST_FLAGS = ("tasks", "heads", "columns", "dictionary", "chat_option", "noise_at")
ABOUT_TWINS = ("twins", "noise_at", "noise", "variable")
ABOUT_VECTORS = ("vector", "vector_key", "site", "at")
_ABOUT_CHAT = ("chat", "system", "prefill", "chat_option")
_ABOUT_CIRCUITS = (
    *("circuit", "pins", "heads", "any_model", "level", "dictionary", "errors", *ABOUT_VECTORS),
    *("top_edges", "faithfulness", "positions", "n_null"),
)
_ABOUT_PROMPTS = ("tasks", "prompts", "columns", "score", "skip_unequal", "no_cache", *ABOUT_TWINS, *_ABOUT_CHAT)


def shared(*names: str) -> dict[str, Sequence[Keyword]]:
    return dict.fromkeys(names, ())


DISCOVER_FLAGS = shared(
    *("model", "revision", "dtype", "device", "tasks", "prompts", "n_prompts", "skip_unequal", "seed"),
    *("columns", "encoding", "score", "level", "faithfulness", "bos", "backend", "batch_size"),
    *("dictionary", "errors", "site", "at", *ABOUT_TWINS, *_ABOUT_CHAT),
)


def flags_of(*scripts: Script) -> dict[str, Sequence[Keyword]]:
    """List the flags of a command that runs these scripts."""
    return shared(*(name for script in scripts for name in _shared_flags_of(script))) | options_of(*scripts)


def options_of(*scripts: Script) -> dict[str, Sequence[Keyword]]:
    options: dict[str, Sequence[Keyword]] = {}
    for keyword in dict.fromkeys(keyword for script in scripts for keyword in script.keywords):
        options[keyword.name] = [*options.get(keyword.name, ()), keyword]
    return options


def _shared_flags_of(script: Script) -> list[str]:
    without: tuple[str, ...] = ()
    if isinstance(script, Study):
        without = ("n_null", "no_cache") if script.tests_claim else _ABOUT_CIRCUITS + _ABOUT_PROMPTS
    elif isinstance(script, Metric) and (script.compares_tasks or script.circuit != "required"):
        naming = ("circuit", "heads", "any_model") if script.circuit == "optional" else ()
        without = tuple(name for name in _ABOUT_CIRCUITS if name not in naming)
    without += () if isinstance(script, Protocol) else ("verdicts_only",)
    return [name for name in SHARED_FLAGS if name not in without]


def settings_from(values: Mapping[str, Any], known: Flags) -> Settings:
    """Check the values of flags, which may come from a command line, from Python or from a file."""
    for name in values.keys() - known.keys():
        raise unknown("flag", name, known)
    flags = {name: _as_typed(name, value) for name, value in values.items() if not known[name]}
    chat_options(flags.get("chat_option", ()))  # so that a mistake shows before the model is loaded
    options = (_given(known[name], value) for name, value in sorted(values.items()) if known[name])
    try:
        settings = _SETTINGS.validate_python(flags)
    except ValidationError as error:
        problem = error.errors()[0]
        message = ": ".join([*map(str, problem["loc"]), problem["msg"].removeprefix("Value error, ")])
        raise InputError(message) from error
    level_for(NO_CIRCUIT, settings.level)  # which refuses an unknown name
    return replace(settings, options=tuple(filter(None, options)))


def _as_typed(name: str, value: Any) -> Any:
    """Convert the objects that Python callers may give for a shared flag to the text that stands for them."""
    if isinstance(value, Mapping) and name in ("columns", "dictionary"):
        value = [f"{key}={member}" for key, member in value.items()]
    if isinstance(value, Mapping) and name == "chat_option":
        value = [as_entry(key, member) for key, member in value.items()]
    if name == "vector_key" and isinstance(value, int):
        return str(value)
    if name == "variable" and isinstance(value, str):
        return field_name(value)
    if name == "heads":
        return ",".join(texts) if (texts := _texts(value)) else None
    if name in LIST_FLAGS:
        return _texts(value) if name == "chat_option" else split(_texts(value))  # a chat option may hold commas
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _texts(value: Any) -> tuple[str, ...]:
    is_one = not isinstance(value, Iterable | None) or isinstance(value, str | Unit)
    return tuple(map(str, [value] if is_one else () if value is None else value))


def _given(keywords: Sequence[Keyword], value: Any) -> GivenOption | None:
    """Check the value of an option. It counts as not given if it changes nothing for any metric."""
    if value is not None and all(keyword.is_list for keyword in keywords):
        value = split(_texts(value)) or None
    if (value := os.fspath(value) if isinstance(value, os.PathLike) else value) is None:
        return None
    takers = [keyword for keyword in keywords if keyword.accepts(value)] or keywords
    stored = as_stored(takers[0].parsed(value))
    is_default = all(stored == keyword.default for keyword in takers)
    return None if is_default else GivenOption(takers[0].name, stored, takers[0].option.kind)


def split(lists: Iterable[str]) -> tuple[str, ...]:
    return tuple(name.strip() for text in lists for name in re.split("[,;]", text) if name.strip())


def changed(settings: Settings, values: Mapping[str, Any], known: Flags) -> Settings:
    """Return the same settings but for these flags."""
    given = settings_from(values, known)
    options = (*(option for option in settings.options if option.name not in values), *given.options)
    return replace(settings, **{name: getattr(given, name) for name in values if not known[name]}, options=options)


def check_values(settings: Settings, known: Flags) -> None:
    """Run the checks that metrics declare for their options and that need no model."""
    for name, keywords in known.items():
        takers = [keyword for keyword in keywords if arguments_for([keyword], settings)]
        for check, keyword in {keyword.option.check: keyword for keyword in takers}.items():
            if check:
                keyword.refuse_by(check, arguments_for([keyword], settings)[name], settings, {k.metric for k in takers})


def config_of(settings: Settings, scripts: Sequence[Script]) -> dict[str, Any]:
    """List every flag's value. The options of the other built-in metrics have their defaults, so all keys exist."""
    config = {name: getattr(settings, name) for name in SHARED_FLAGS}
    for options in (options_of(*all_scripts().values()), options_of(*scripts)):
        config |= {name: keywords[0].default for name, keywords in options.items()}
    for name, keywords in options_of(*scripts).items():
        if given := arguments_for(keywords, settings):
            config[name] = as_stored(given[name])
        elif len({keyword.default for keyword in keywords}) > 1:
            config[name] = None  # each metric has used its own default
    if own := _own_options(scripts):
        config[_OWN_OPTIONS] = own
    return config | ({"n_null": MOST, _SEQUENTIAL: True} if settings.n_null is None else {_SEQUENTIAL: False})


def settings_of(config: Mapping[str, Any], scripts: Sequence[Script]) -> Settings:
    """Read the settings of a stored report of these scripts. A flag that the report lacks has its default."""
    known = shared(*SHARED_FLAGS) | options_of(*scripts)
    # If the user's script had no such option then, a key of that name holds a built-in metric's default.
    added_since = set(_own_options(scripts)).difference(config.get(_OWN_OPTIONS, ()))
    values = {name: config[name] for name in known if name in config and name not in added_since}
    return settings_from(values | {"n_null": None} if config.get(_SEQUENTIAL) else values, known)


def _own_options(scripts: Sequence[Script]) -> list[str]:
    metrics = (metric for script in scripts if not isinstance(script, Study) for metric, _ in script.table)
    return sorted({keyword.name for metric in metrics if not is_built_in(metric) for keyword in metric.keywords})


def changed_flags(config: Mapping[str, Any]) -> dict[str, str]:
    """Show the flags of a stored report that do not have their defaults, and all options of the user's own."""
    defaults = config_of(Settings(), []) | dict.fromkeys(config.get(_OWN_OPTIONS, ()))
    given = {name: as_stored(config.get(name, default)) for name, default in defaults.items() if name != _SEQUENTIAL}
    changes = {name: value for name, value in given.items() if value not in (defaults[name], None)}
    return {as_flag(name): ",".join(_texts(value)) for name, value in changes.items()}
