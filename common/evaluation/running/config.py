"""The flags in a report's `config`, from which a run can be repeated."""

from collections.abc import Mapping
from typing import Any

from ...settings import OUTPUT_KINDS, SHARED_FLAGS, Settings, as_flag
from ...stats.sequential import MOST
from ..keywords import arguments_for, as_stored, by_flag, settings_from, shared, texts_of
from ..metric import Script
from ..scripts import all_scripts, is_built_in

_SEQUENTIAL = "sequential_null"  # n_null is then the most that were allowed
_OWN_OPTIONS = "script_options"  # the names of the options of the user's own metrics


def config_of(settings: Settings, script: Script) -> dict[str, Any]:
    """List every flag's value. The options of the other built-in metrics have their defaults, so all keys exist."""
    config = _defaults() | {name: getattr(settings, name) for name in SHARED_FLAGS}
    for name, keywords in by_flag(script.keywords).items():
        is_agreed = len({keyword.default for keyword in keywords}) == 1  # or each metric has used its own default
        given = arguments_for(keywords, settings)
        config[name] = as_stored(given[name]) if given else keywords[0].default if is_agreed else None
    if own := _own_options(script):
        config[_OWN_OPTIONS] = own
    return config | {_SEQUENTIAL: settings.n_null is None} | ({"n_null": MOST} if settings.n_null is None else {})


def settings_of(config: Mapping[str, Any], script: Script) -> Settings:
    """Read the settings of a stored report of this script. A flag that the report lacks has its default."""
    # A result may come from anyone, so it does not get to say where files are written.
    known = shared(*SHARED_FLAGS) | by_flag(one for one in script.keywords if one.option.kind not in OUTPUT_KINDS)
    # If the user's script had no such option then, a key of that name holds a built-in metric's default.
    added_since = set(_own_options(script)).difference(config.get(_OWN_OPTIONS, ()))
    values = {name: config[name] for name in known if name in config and name not in added_since}
    return settings_from(values | {"n_null": None} if config.get(_SEQUENTIAL) else values, known)


def changed_flags(config: Mapping[str, Any]) -> dict[str, str]:
    """Show the flags of a stored report that do not have their defaults, and all options of the user's own."""
    defaults = _defaults() | {"n_null": MOST} | dict.fromkeys(config.get(_OWN_OPTIONS, ()))
    given = {name: as_stored(config.get(name, default)) for name, default in defaults.items()}
    changes = {name: value for name, value in given.items() if value not in (defaults[name], None)}
    return {as_flag(name): ",".join(texts_of(value)) for name, value in changes.items()}


def _defaults() -> dict[str, Any]:
    options = by_flag(keyword for script in all_scripts().values() for keyword in script.keywords)
    return {name: getattr(Settings, name) for name in SHARED_FLAGS} | {n: own[0].default for n, own in options.items()}


def _own_options(script: Script) -> list[str]:
    return sorted({one.name for metric, _ in script.table if not is_built_in(metric) for one in metric.keywords})
