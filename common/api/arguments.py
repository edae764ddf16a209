"""Tells Python's objects from the values of flags."""

import inspect
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeGuard

from ..circuits.circuit import Circuit
from ..circuits.directions import from_vector_flags
from ..circuits.files import named_circuit
from ..circuits.schema import from_document
from ..errors import InputError
from ..evaluation.keywords import Flags, settings_from
from ..evaluation.metric import Metric, MetricFunction, Protocol, Script, metric
from ..evaluation.scripts import find_script
from ..experiment.inputs import InMemory
from ..files.documents import as_document
from ..prompts.reading.in_memory import records_of
from ..settings import VECTOR_FLAGS, Settings
from ..units.sites import Unit

Measurable = str | os.PathLike[str] | Metric | Protocol | MetricFunction


def is_name(value: object) -> TypeGuard[str | os.PathLike[str] | None]:
    return isinstance(value, str | os.PathLike | None)


def script_of(what: Measurable) -> Script:
    if isinstance(what, str | os.PathLike):
        return find_script(os.fspath(what))
    if isinstance(what, Metric | Protocol):
        return what
    if not callable(what):
        raise InputError(f"{what!r} cannot be measured. Give a metric's or protocol's name, or a function.")
    return metric(what)


def with_functions(what: Measurable, flags: dict[str, Any]) -> Measurable:
    """Take from the flags any function that the metric has a parameter but no flag for, and bind it."""
    given = [name for name, value in flags.items() if callable(value) and name != "score"]
    if not given or not isinstance(script := script_of(what), Metric):
        return what
    free = inspect.signature(script.function).parameters.keys() - {k.name for k in script.keywords if k.takes_code}
    taken = {name: flags.pop(name) for name in given if name in free}
    return replace(script, function=partial(script.function, **taken)) if taken else what


def circuit_of(given: Any) -> Circuit:
    """From a circuit file's content, a list of heads or edges, or text: heads, a published name or a file."""
    if isinstance(given, Circuit):
        return given
    if isinstance(given, Mapping):
        return from_document(as_document(given), "circuit", "own")
    if isinstance(given, str | os.PathLike):
        return named_circuit(os.fspath(given))
    units = [given] if isinstance(given, Unit) or not isinstance(given, Iterable) else given
    names = as_document([str(unit) if isinstance(unit, Unit) else unit for unit in units])
    kind = "edges" if names and all(isinstance(name, str) and "->" in name for name in names) else "heads"
    return from_document({kind: names}, "circuit", kind)


def arguments(model: Any, tokenizer: Any, flags: dict[str, Any], known: Flags) -> tuple[Settings, InMemory]:
    if "vector" in known and not is_name(flags.get("vector")):
        if flags.get("circuit") is not None:
            raise InputError("circuit and vector both name the claim. Give one of them.")
        vector, key, site, at = (flags.pop(name, None) for name in VECTOR_FLAGS)
        flags["circuit"] = from_vector_flags(vector, site, at, None if key is None else str(key))
    objects = {
        name: flags.pop(name)
        for name in ("circuit", "prompts", "contrast", "score")
        if name in known and not is_name(flags.get(name))
    }
    settings = settings_from(flags, known)
    if "circuit" in objects and settings.heads is not None:
        raise InputError("circuit and heads both name the circuit. Give one of them.")
    if "score" in objects and not callable(objects["score"]):
        raise InputError("score must be the name of a score, or a function of the logits and the rows.")
    in_memory = InMemory(
        circuit=circuit_of(objects["circuit"]) if "circuit" in objects else None,
        prompts=records_of(objects["prompts"]) if "prompts" in objects else None,
        contrast=records_of(objects["contrast"]) if "contrast" in objects else None,
        score=objects.get("score"),
    )
    if is_name(model):
        return replace(settings, model=os.fspath(model or settings.model)), in_memory
    if (settings.revision, settings.dtype, settings.device) != (None, Settings.dtype, Settings.device):
        raise InputError("A loaded model is used as it is. Leave out revision, dtype and device.")
    from ..models.loading import borrow

    loaded = borrow(model, tokenizer)
    dtype: Any = str(loaded.dtype).removeprefix("torch.")
    return replace(settings, model=loaded.name, dtype=dtype), replace(in_memory, model=loaded)
