"""Finished results on disk. An entry is written whole or not at all, so processes can share the folder."""

from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from ...files.digests import cache_folder
from ...files.text import write_atomically
from ..results import MetricResult, Provenance
from .fingerprints import digest


class Entry(BaseModel):
    """A result, and what a report needs to say about it without the model."""

    model_config = ConfigDict(defer_build=True)

    result: MetricResult
    provenance: Provenance
    bos_token: str | None
    circuit: dict[str, Any] | None = None
    scores: dict[str, float] = {}  # all those of the circuit's file, if the metric read them
    notices: list[str] = []


class Values(BaseModel):
    """A metric's values on random circuits that only a protocol asked for. None stands for no value."""

    model_config = ConfigDict(defer_build=True)

    values: list[float | None]


Stored = TypeVar("Stored", bound=BaseModel)


def load(key: str, kind: type[Stored]) -> Stored | None:
    """None if there is no entry, or it is damaged."""
    try:
        checksum, _, text = (cache_folder() / f"{key}.entry").read_text(encoding="utf-8").partition("\n")
        return kind.model_validate_json(text) if checksum == digest(key, text) else None
    except (OSError, UnicodeDecodeError, ValidationError):
        return None


def store(key: str, entry: BaseModel) -> None:
    text = entry.model_dump_json()
    cache_folder().mkdir(parents=True, exist_ok=True)
    write_atomically(cache_folder() / f"{key}.entry", f"{digest(key, text)}\n{text}")
