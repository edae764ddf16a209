"""A unit is something whose value can be replaced. A site is a unit at a position."""

from functools import cache
from typing import NamedTuple, Self

from ..errors import InputError
from .directions import Direction, SiteName
from .graph import EMBED, Edge, Node, parse_edges, parse_node
from .hook_points import HookPoint
from .latents import Latent, latent_named

Unit = Node | Edge | Latent
Member = Node | Latent  # a role lists these. Each is an `entry` of a `vector`, and only edges are not
Vector = HookPoint | Latent  # one of the model's own vectors, or what a basis reads from one


class _Site(NamedTuple):
    unit: Unit
    at: str | None


class Site(_Site):
    """A unit at one labelled position, or at all. Both may be spelt as in files: `Site("L9H9", "S2")`.

    The unit may also be one of the model's whole vectors, as in `Site("blocks.6.hook_resid_pre", "end")`.
    """

    __slots__ = ()

    def __new__(cls, unit: Unit | str, at: str | None = None) -> Self:
        if not isinstance(unit, Unit):
            unit, *others = as_units(unit)
            if others:
                raise ValueError(f"A site is one edge. Say which input is meant, as in {unit}.")
        if not isinstance(at, str | None):
            raise ValueError(f"The position {at!r} is no label. Give one such as 'end', or 'end-2' for an offset.")
        return tuple.__new__(cls, (unit, at and _position(at)))


@cache
def _position(label: str) -> str | None:
    return None if label_name(label) == "all" else label_name(label)


def label_name(text: str) -> str:
    return "".join(text.casefold().split())


def parse_units(name: str) -> list[Unit]:
    """Read the name of a node, the embedding, a latent, or an edge into one input or all three."""
    if latent := latent_named(name):
        return [latent]
    if "->" in name or "→" in name:
        return list(parse_edges(name))
    return [EMBED if name.strip().casefold() in ("embed", "input") else parse_node(name)]


def as_units(given: object) -> list[Unit]:
    """Take a unit, or its name, from a user's code. A mistake there must be raised, and not become a result."""
    if isinstance(given, Unit):
        return [given]
    if not isinstance(given, str):
        raise ValueError(f"{given!r} is not a unit. Give one of experiment.units, or a name such as 'L9H9'.")
    try:
        if not given.strip().casefold().startswith("blocks."):
            return parse_units(given)
        if (site := SiteName.of(given, "Site")).layer is None or not site.is_single:
            raise InputError(f"'{given}' is a vector in several layers. Name each layer's by itself.")
        return [Direction.whole(site.point(site.layer))]
    except InputError as error:
        raise ValueError(str(error)) from None


def sender_of(unit: Unit) -> Member:
    """Return the node whose output an edge carries. Any other unit is its own sender."""
    return unit.sender if isinstance(unit, Edge) else unit
