"""The keywords of a command: the shared flags, and the keyword parameters of its metrics. They become settings."""

import inspect
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial, wraps
from pathlib import Path
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter, ValidationError

from ..circuits.circuit import NO_CIRCUIT
from ..errors import InputError, unknown
from ..experiment.experiment import Experiment
from ..experiment.options import Option
from ..files.documents import field_name
from ..levels import level_for
from ..prompts.named_options import EXAMPLE_OF, as_entry, named_options
from ..settings import SHARED_FLAGS, GivenOption, OptionValue, Settings, Topic, as_flag, check_range
from ..units.sites import Unit

# The commands, the Python functions and a result's config use these names already.
_TAKEN = {
    *(name for name in SHARED_FLAGS if name != "variable"),  # a script's own --variable takes the shared one's place
    *("help", "json", "out", "plot", "check", "debug", "quick", "tokenizer", "name", "what"),
    *("script", "script_file", "script_options", "circuits", "scores", "task_files", "in_memory", "bos_token"),
    *("sequential_null", "n_rows", "prompt_rows", "prompts_sha256", "files_sha256", "commits"),
    *("contrast_rows", "implied", "prompt_images"),
}
_SIMPLE = (bool, int, float, str, Path)
_SETTINGS = TypeAdapter(Settings)


@dataclass(frozen=True)
class Keyword:
    """One keyword parameter of one metric."""

    name: str
    metric: str
    type: Any
    default: OptionValue | None
    option: Option

    @property
    def is_list(self) -> bool:
        return _item_type(self.type) is not None

    @property
    def takes_code(self) -> bool:
        return self.option.kind == "code"

    @property
    def value_type(self) -> Any:
        """The type of the value, or of each value in a list."""
        return _item_type(self.type) or _without_none(self.type)

    @property
    def choices(self) -> tuple[Any, ...]:
        return get_args(self.value_type)

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.type)

    def parsed(self, value: object) -> Any:
        """Return the value in the type that the function declares, or raise an error that says what is wrong."""
        try:
            parsed = self._adapter.validate_python(value)
        except ValidationError as error:
            if self.choices and isinstance(value, str):
                raise unknown(self.name, value, map(str, self.choices)) from error
            raise InputError(f"{self.name}: {error.errors()[0]['msg']}") from error
        for number in parsed if self.is_list else [parsed]:
            check_range(self.name, number, self.option.within)
            if isinstance(number, float) and not math.isfinite(number):
                raise InputError(f"{as_flag(self.name)} is {number}. Give a finite number.")
        return parsed

    def refuse_by(self, check: Callable[..., object], *arguments: object) -> None:
        """Call one of the option's checks, whose ValueError is the user's mistake and no fault of the metric."""
        try:
            check(*arguments)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{as_flag(self.name)}: {error}") from error

    def accepts(self, value: object) -> bool:
        with suppress(InputError):
            self.parsed(value)
            return True
        return False


# By name, each flag of a command and the metrics' parameters that stand behind it. A shared flag has none.
Flags = dict[str, Sequence[Keyword]]


def shared(*wanted: Topic | str, but: Iterable[str] = ()) -> Flags:
    """Select shared flags by their topics or their names."""
    chosen = (name for name, flag in SHARED_FLAGS.items() if flag.topic in wanted or name in wanted)
    return {name: () for name in chosen if name not in but}


def by_flag(keywords: Iterable[Keyword]) -> Flags:
    flags: Flags = {}
    for keyword in dict.fromkeys(keywords):
        flags[keyword.name] = [*flags.get(keyword.name, ()), keyword]
    return flags


def settings_from(values: Mapping[str, Any], known: Flags, base: Settings | None = None) -> Settings:
    """Check the values of flags, which may come from a command line, from Python or from a file.

    The flags that are not given are as in `base`, or else have their defaults.
    """
    for name in values.keys() - known.keys():
        raise unknown("flag", name, known)
    flags = {name: _as_typed(name, value) for name, value in values.items() if not known[name]}
    for name in EXAMPLE_OF:  # so that a mistake shows before the model is loaded
        named_options(flags.get(name, ()), name)
    try:
        settings = _SETTINGS.validate_python({name: getattr(base or Settings, name) for name in SHARED_FLAGS} | flags)
    except ValidationError as error:
        problem = error.errors()[0]
        message = ": ".join([*map(str, problem["loc"]), problem["msg"].removeprefix("Value error, ")])
        raise InputError(message) from error
    level_for(NO_CIRCUIT, settings.level)  # which refuses an unknown name
    kept = [option for option in (base or settings).options if option.name not in values]
    given = [option for name in sorted(values) if known[name] and (option := _given(known[name], values[name]))]
    settings = replace(settings, options=(*kept, *given))
    for option in (option for option in given if not option.function):
        takers = [keyword for keyword in known[option.name] if keyword.accepts(option.value)]
        for check, keyword in {keyword.option.check: keyword for keyword in takers}.items():
            if check:
                keyword.refuse_by(check, keyword.parsed(option.value), settings, {taker.metric for taker in takers})
    return settings


def keywords_of(function: Callable[..., object], metric: str) -> tuple[Keyword, ...]:
    """Find the parameters that have a default and a type that can be typed on a command line."""
    found = []
    for parameter in list(inspect.signature(function).parameters.values())[1:]:
        is_named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        is_free = parameter.name not in _TAKEN and not parameter.name.startswith("_")
        if not (is_named and is_free) or parameter.default is parameter.empty:
            continue
        declared = _type_of(parameter, function)
        declared, *notes = get_args(declared) if get_origin(declared) is Annotated else [declared]
        option = next((note for note in notes if isinstance(note, Option)), Option())
        keyword = Keyword(parameter.name, metric, declared, as_stored(parameter.default), option)
        is_simple = keyword.value_type in _SIMPLE or get_origin(keyword.value_type) is Literal
        if is_simple and (keyword.default is not None or parameter.default is None):
            found.append(keyword)
    return tuple(found)


def arguments_for(keywords: Sequence[Keyword], settings: Settings) -> dict[str, Any]:
    """Select the given values that these keywords take. Two metrics may share a flag and differ in its choices."""
    given = {option.name: option for option in settings.options}
    taken = ((k, given[k.name]) for k in keywords if k.name in given and k.accepts(given[k.name].value))
    return {keyword.name: option.function or keyword.parsed(option.value) for keyword, option in taken}


def check_fit(keywords: Sequence[Keyword], experiment: Experiment) -> None:
    """Refuse a value that does not fit the model or the circuit. Inside a metric, that could only be a failure."""
    given = arguments_for(keywords, experiment.settings)
    for keyword in keywords:
        if keyword.option.fits and keyword.name in given:
            keyword.refuse_by(keyword.option.fits, given[keyword.name], experiment)


def split(lists: Iterable[str]) -> tuple[str, ...]:
    return tuple(name.strip() for text in lists for name in re.split("[,;]", text) if name.strip())


def as_stored(value: object) -> Any:
    """Convert a value to the form in which settings and results hold it, or to None if they cannot."""
    if isinstance(value, list | tuple):
        items = tuple(map(as_stored, value))
        return None if None in items else items
    return str(value) if isinstance(value, Path) else value if isinstance(value, _SIMPLE) else None


def _as_typed(name: str, value: Any) -> Any:
    """Convert the objects that Python callers may give for a shared flag to the text that stands for them."""
    if isinstance(value, Mapping) and name in ("columns", "dictionary"):
        value = [f"{key}={member}" for key, member in value.items()]
    if isinstance(value, Mapping) and name in EXAMPLE_OF:
        value = [as_entry(key, member, name) for key, member in value.items()]
    if name == "vector_key" and isinstance(value, int):
        return str(value)
    if name == "variable" and isinstance(value, str):
        return field_name(value)
    if name == "heads":
        return ",".join(texts) if (texts := texts_of(value)) else None
    if SHARED_FLAGS[name].is_list:
        return texts_of(value) if name in EXAMPLE_OF else split(texts_of(value))  # a named option may hold commas
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def texts_of(value: Any) -> tuple[str, ...]:
    is_one = not isinstance(value, Iterable | None) or isinstance(value, str | Unit)
    return tuple(map(str, [value] if is_one else () if value is None else value))


def _given(keywords: Sequence[Keyword], value: Any) -> GivenOption | None:
    """Check the value of an option. It counts as not given if it changes nothing for any metric."""
    if callable(value) and all(keyword.takes_code for keyword in keywords):
        # It is wrapped anew, so that no run remembers what the function gave in an earlier one.
        return GivenOption(
            keywords[0].name, getattr(value, "__name__", "function"), "code", wraps(value)(partial(value))
        )
    if value is not None and all(keyword.is_list for keyword in keywords):
        value = split(texts_of(value)) or None
    if (value := os.fspath(value) if isinstance(value, os.PathLike) else value) is None:
        return None
    takers = [keyword for keyword in keywords if keyword.accepts(value)] or keywords
    stored = as_stored(takers[0].parsed(value))
    is_default = all(stored == keyword.default for keyword in takers)
    return None if is_default else GivenOption(takers[0].name, stored, takers[0].option.kind)


def _type_of(parameter: inspect.Parameter, function: Callable[..., object]) -> Any:
    if parameter.annotation is parameter.empty:
        return str | None if parameter.default is None else type(parameter.default)
    # One at a time, since another annotation may name a type that is imported for the type checker alone.
    alone = SimpleNamespace(__annotations__={"value": parameter.annotation})
    with suppress(NameError):
        return get_type_hints(alone, getattr(inspect.unwrap(function), "__globals__", {}), include_extras=True)["value"]
    return object


def _without_none(declared: Any) -> Any:
    members = [member for member in get_args(declared) if member is not NoneType]
    return members[0] if get_origin(declared) in (Union, UnionType) and len(members) == 1 else declared


def _item_type(declared: Any) -> Any:
    origin, members = get_origin(declared := _without_none(declared)), get_args(declared)
    return members[0] if (origin in (list, Sequence) and members) or (origin is tuple and ... in members) else None
