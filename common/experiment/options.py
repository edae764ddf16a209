"""A metric's options. They are the keyword parameters of its function, and each becomes a flag."""

import inspect
import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter, ValidationError

from ..errors import InputError, unknown
from ..settings import SHARED_FLAGS, OptionKind, OptionValue, Settings, as_flag
from .experiment import Experiment

# The commands, the Python functions and a result's config use these names already.
_TAKEN = {
    *(name for name in SHARED_FLAGS if name != "variable"),  # a script's own --variable takes the shared one's place
    *("help", "json", "out", "plot", "check", "debug", "quick", "tokenizer", "name", "what"),
    *("script", "script_file", "script_options", "circuits", "scores", "task_files", "in_memory", "bos_token"),
    *("sequential_null", "n_rows", "prompt_rows", "prompts_sha256", "files_sha256", "commits"),
}
_SIMPLE = (bool, int, float, str, Path)


@dataclass(frozen=True)
class Option:
    """Describes a metric's flag, as in `depth: Annotated[int, Option("How many layers.", within=(1, 12))] = 3`.

    `within` gives the least and the greatest number that is allowed. `kind` is "output_file" or "output_folder" if
    the metric writes there: the path is then checked before the work, and the result never comes from the cache. It
    is "prompts" if the value lists further tasks or prompt files.

    The two functions may raise ValueError to refuse a value. `check` is called before the model is loaded, with the
    value, the shared flags and the names of the metrics that take the value. `fits` is called with the value and the
    experiment, before the metric runs.
    """

    help: str = ""
    within: tuple[float, float] | None = None
    kind: OptionKind = "value"
    check: Callable[[Any, Settings, Collection[str]], object] | None = None
    fits: Callable[[Any, Experiment], object] | None = None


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
    def value_type(self) -> Any:
        """The type of the value, or of each value in a list."""
        return _item_type(self.type) or _without_none(self.type)

    @property
    def choices(self) -> tuple[Any, ...]:
        return get_args(self.value_type)

    def parsed(self, value: object) -> Any:
        """Return the value in the type that the function declares, or raise an error that says what is wrong."""
        try:
            parsed = TypeAdapter(self.type).validate_python(value)
        except ValidationError as error:
            if self.choices and isinstance(value, str):
                raise unknown(self.name, value, map(str, self.choices)) from error
            raise InputError(f"{self.name}: {error.errors()[0]['msg']}") from error
        for number in parsed if self.is_list else [parsed]:
            if (limits := self.option.within) and not limits[0] <= number <= limits[1]:
                raise InputError(f"{as_flag(self.name)} is {number}. Give a number from {limits[0]} to {limits[1]:,}.")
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
    given = {option.name: option.value for option in settings.options}
    return {k.name: k.parsed(given[k.name]) for k in keywords if k.name in given and k.accepts(given[k.name])}


def check_fit(keywords: Sequence[Keyword], experiment: Experiment) -> None:
    """Refuse a value that does not fit the model or the circuit. Inside a metric, that could only be a failure."""
    given = arguments_for(keywords, experiment.settings)
    for keyword in keywords:
        if keyword.option.fits and keyword.name in given:
            keyword.refuse_by(keyword.option.fits, given[keyword.name], experiment)


def as_stored(value: object) -> Any:
    """Convert a value to the form in which settings and results hold it, or to None if they cannot."""
    if isinstance(value, list | tuple):
        items = tuple(map(as_stored, value))
        return None if None in items else items
    return str(value) if isinstance(value, Path) else value if isinstance(value, _SIMPLE) else None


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
