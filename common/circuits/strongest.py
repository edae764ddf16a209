"""`--top-edges`: the claim of the units with the largest scores in a file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ..errors import InputError
from ..units.graph import Edge, Kind, Node
from ..units.sites import Unit
from .circuit import Circuit
from .level import Level
from .levels import EDGES, HEADS, NODES


def strongest(circuit: Circuit, count: int, where: str) -> Circuit:
    """Takes edges or, if no edge has a score, nodes."""
    level, sizes = _scored(circuit)
    if not any(sizes.values()):
        raise InputError(f"--top-edges: the edges in {where} have no scores, nor have the nodes. Leave the flag out.")
    if circuit.has_roles:
        raise InputError(f"--top-edges would undo the roles in {where}. Leave the flag out.")
    ranked = sorted(sizes, key=sizes.__getitem__, reverse=True)
    top = level.circuit_of(ranked[:count], circuit.name)
    caveats = (*circuit.caveats, *_about_cut(level, [sizes[unit] for unit in ranked], count, where))
    return replace(circuit, roles=top.roles, pathways=(), edges=top.edges, level=top.level, caveats=caveats)


def _scored(circuit: Circuit) -> tuple[Level, Mapping[Unit, float]]:
    sizes = {unit: abs(score) for unit, score in circuit.scores.items()}
    edges: dict[Unit, float] = {unit: size for unit, size in sizes.items() if isinstance(unit, Edge)}
    if any(edges.values()):
        return EDGES, edges
    nodes = [unit for unit in sizes if isinstance(unit, Node) and unit.kind in (Kind.HEAD, Kind.MLP)]
    return NODES if any(node.kind == Kind.MLP for node in nodes) else HEADS, {node: sizes[node] for node in nodes}


def _about_cut(level: Level, falling: Sequence[float], count: int, where: str) -> Iterator[str]:
    if level is not EDGES:
        yield f"{where} scores {level.name} and no edges, so --top-edges takes {level.name}."
    if count > len(falling):
        yield f"--top-edges is {count:,}, and {where} scores only {len(falling):,} {level.name}. All are claimed."
    elif count < len(falling) and (last := falling[count - 1]) == falling[count]:
        yield (
            f"--top-edges {count:,} cuts through {falling.count(last):,} {level.name} whose scores all have the size "
            f"{last:g}. The first {count - falling.index(last):,} of them in {where} are claimed, which is arbitrary."
        )
