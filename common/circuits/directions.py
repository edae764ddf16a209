"""Directions as a circuit's file and the flags name them. Each is a role of its own."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import FiniteFloat

from ..errors import InputError
from ..files.arrays import as_arrays
from ..files.documents import Names, Schema, field_name
from ..units.directions import Direction, SiteName, VectorSource
from ..units.sites import Member, label_name
from .circuit import Circuit, Role


class DirectionEntry(Schema):
    """One entry under `directions:`."""

    site: str
    file: str | None = None
    key: str | None = None
    values: Any = None
    position: Names = []
    variable: Names = []
    added_at: str | None = None
    strength: FiniteFloat | None = None


def role_of(name: str, entry: DirectionEntry, where: str) -> Role:
    if (entry.file is None) == (entry.values is None):
        raise InputError(f"{where}: the direction {name} needs either a `file` or its `values`. Give one of them.")
    values = None
    if entry.values is not None:
        arrays = as_arrays(entry.values, f"{where}: the direction {name}")
        if "" not in arrays:
            raise InputError(f"{where}: the direction {name} is a mapping of arrays. Give one vector or matrix.")
        values = _as_tuples(arrays[""].tolist())
    file = entry.file and os.path.expanduser(entry.file)  # noqa: PTH111 (it never raises)
    source = VectorSource(name, SiteName.of(entry.site, where), file, entry.key, values)
    positions = tuple(label_name(label) for label in entry.position if label_name(label) != "all")
    if (added_at := SiteName.of(entry.added_at, where) if entry.added_at else None) and not added_at.is_single:
        raise InputError(f"{where}: `added_at` of the direction {name} must be one layer's site. Leave it out for all.")
    role = Role(name, (), positions, variables=tuple(map(field_name, entry.variable)), strength=entry.strength)
    return replace(role, latents=(Direction.unread(source),), added_at=added_at)


def from_vector_flags(vector: Any, site: str | None, at: str | None, key: str | None) -> Circuit:
    """`vector` is a file's name or, from Python, the numbers themselves."""
    if site is None:
        raise InputError(
            "--vector needs --site, as in blocks.6.hook_resid_pre. It is never guessed, since tools differ on whether "
            "a layer's number means its input or its output."
        )
    numbers = {"file": vector} if isinstance(vector, str) else {"values": vector}
    entry = DirectionEntry.model_validate({"site": site, "key": key, "position": at or [], **numbers})
    name = Path(vector).stem if isinstance(vector, str) else "vector"
    return Circuit(name, (role_of("direction", entry, "--site" if isinstance(vector, str) else "vector"),))


def entries_of(circuit: Circuit) -> dict[str, dict[str, Any]]:
    """Return what a file has under `directions:`."""
    entries = {}
    for role in circuit.roles:
        for source in _sources(role):
            entry: dict[str, Any] = {
                "file": source.file,
                "key": source.key,
                "site": str(source.site),
                "position": list(role.positions),
            }
            entry |= {"added_at": role.added_at and str(role.added_at), "strength": role.strength}
            entry |= {"variable": list(role.variables), "values": source.values and _as_lists(source.values)}
            entries[role.name] = {key: value for key, value in entry.items() if value}
    return entries


def vector_files(circuit: Circuit | None) -> list[str]:
    return [source.file for role in (circuit.roles if circuit else ()) for source in _sources(role) if source.file]


def with_vector_files(circuit: Circuit, moved: Callable[[str], str]) -> Circuit:
    """Return the same claim with other paths to its files."""
    stand_ins: dict[Member, Member] = {
        one: Direction(replace(one.subspace, source=replace(source, file=moved(source.file))), one.number)
        for one in circuit.latents
        if isinstance(one, Direction) and (source := one.subspace.source) and source.file
    }
    return circuit.with_stand_ins(stand_ins) if stand_ins else circuit


def _sources(role: Role) -> list[VectorSource]:
    found = (one.subspace.source for one in role.latents if isinstance(one, Direction))
    return [source for source in dict.fromkeys(found) if source]


def _as_tuples(values: Any) -> Any:
    return tuple(map(_as_tuples, values)) if isinstance(values, list) else values


def _as_lists(values: Any) -> Any:
    return list(map(_as_lists, values)) if isinstance(values, tuple) else values
