"""Other tools' circuits: the graphs of EAP-IG and MIB, old and new, and auto-circuit's edge names."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Any

from pydantic import BeforeValidator

from ..errors import InputError
from ..files.documents import Lenient, field_name, validate
from ..units.graph import EMBED, LOGITS, WHOLE, Edge, Graph, Node
from ..units.sites import Unit
from .circuit import Circuit, nodes_of
from .names import edges_named, scores_of, units_named
from .schema import from_document, to_document
from .scores import NO_SCORES

_MOST_OF_ALL_EDGES = 0.9  # a file that marks more is a table of scores, not a circuit
_ENDS = ("input", "logits")
_field_name = lru_cache(field_name)


@dataclass(slots=True)
class _Entry:
    """A node or an edge. It is no `Schema`, which would be slow for a graph that has millions."""

    in_graph: bool | None = None  # a bare score says nothing, and counts as marked
    score: float | None = None
    neurons: Sequence[bool] = ()
    neurons_scores: Sequence[float] = ()

    @property
    def is_summed(self) -> bool:
        """An attribution is linear in a node's output, so those of its dimensions add up to its own."""
        return bool(self.neurons_scores) and (self.score is None or math.isnan(self.score))


def _entry(value: Any) -> Any:
    """Old files give a bare boolean, and auto-circuit a bare score."""
    if not isinstance(value, dict):
        value = {"in_graph" if isinstance(value, bool) else "score": value}
    return {_field_name(key): member for key, member in value.items() if member is not None}


class _Shape(Lenient):
    n_layers: int
    n_heads: int
    parallel_attn_mlp: bool = False
    attn_only: bool = False


class _OwnClaim(Lenient):
    """The whole claim, since marks cannot hold roles, positions or a head with no edge."""

    circuit: dict[str, Any]
    marks: str  # a digest of what was marked when it was written


class _GraphFile(Lenient):
    cfg: _Shape | None = None
    nodes: dict[str, Annotated[_Entry, BeforeValidator(_entry)]] = {}
    edges: dict[str, Annotated[_Entry, BeforeValidator(_entry)]] = {}
    neurons: dict[str, list[bool]] = {}  # old files keep the nodes' masks here
    # These are ours, and EAP-IG passes them over.
    level: str | None = None
    scored: list[str] | None = None  # where not all are: its loader wants a score for every edge
    free: list[str] = []
    claim: _OwnClaim | None = None


def foreign_circuit(document: Any, where: str, name: str, by_score: bool = False) -> Circuit | None:
    """Return None for a document of another form. With `by_score`, the caller chooses the units by their scores."""
    if isinstance(document, list | dict) and document and all(isinstance(key, str) and "->" in key for key in document):
        document = {"edges": document if isinstance(document, dict) else dict.fromkeys(document, True)}
    if not isinstance(document, dict) or not ("cfg" in document or isinstance(document.get("edges"), dict)):
        return None
    file = validate(_GraphFile, document, where)
    _refuse_masks(file, where)
    numbers = dict(_numbers(file))
    for unit in (unit for unit, score in numbers.items() if math.isinf(score)):
        raise InputError(f"{where}: the score of {unit} is infinite. Correct or remove it.")
    scores = scores_of({unit: score for unit, score in numbers.items() if not math.isnan(score)}, where)
    caveats = list(_about_scores(file, numbers, where)) if by_score else []
    if file.claim and file.claim.marks == _digest([*_in_graph(file.nodes), *_in_graph(file.edges)]):
        circuit = from_document(file.claim.circuit, where, name)
    else:
        circuit = Circuit(name, ()) if by_score else _marked(file, where, name)
        if _is_table(file, circuit):
            raise InputError(f"{where} claims nearly every edge of the model. Choose the strongest with --top-edges N.")
        if file.claim:
            # Whatever it now marks may have been chosen by these scores, and so on the same prompts.
            circuit = replace(circuit, found_on=from_document(file.claim.circuit, where, name).found_on)
            caveats.append(f"The marks in {where} were edited. They are tested, and its key `claim` is passed over.")
    return replace(
        circuit,
        name=name,
        shape=(file.cfg.n_layers, file.cfg.n_heads) if file.cfg else None,
        level=file.level or circuit.level,
        free=units_named(file.free, where),
        scores=scores,
        caveats=tuple(caveats),
    )


def _in_graph(entries: Mapping[str, _Entry]) -> list[str]:
    return [name for name, entry in entries.items() if entry.in_graph is not False]


def _digest(marked: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(sorted(marked)).encode()).hexdigest()[:16]


def _marked(file: _GraphFile, where: str, name: str) -> Circuit:
    """Nodes may be marked with none of their edges; only a file with no marked edge is a circuit of nodes."""
    if edges := edges_named(_in_graph(file.edges), where):
        return Circuit.of_edges(edges, name)
    nodes = units_named((node for node in _in_graph(file.nodes) if node not in _ENDS), where)
    return Circuit.of((node for node in nodes if isinstance(node, Node)), name)


def _is_table(file: _GraphFile, circuit: Circuit) -> bool:
    """Bare scores come with no shape, so they are held against the smallest model that has their heads."""
    shape = file.cfg
    if shape is None and circuit.heads and all(entry.in_graph is None for entry in file.edges.values()):
        layers, heads = circuit.nodes[-1].layer + 1, max(node.head for node in circuit.heads) + 1
        attn_only = not circuit.mlps and len(circuit.heads) > 1  # all edges of one head are still a claim
        shape = _Shape(n_layers=layers, n_heads=heads, parallel_attn_mlp=True, attn_only=attn_only)
    return shape is not None and len(circuit.edges) > _MOST_OF_ALL_EDGES * _edge_count(shape)


def _refuse_masks(file: _GraphFile, where: str) -> None:
    masks = [*((node, entry.neurons) for node, entry in file.nodes.items()), *file.neurons.items()]
    left_out = file.nodes.keys() - _in_graph(file.nodes)
    if any(node not in left_out and node != "logits" and not all(mask) for node, mask in masks):
        raise InputError(f"{where} claims single dimensions of its nodes' outputs, which cannot be tested here.")


def _numbers(file: _GraphFile) -> Iterator[tuple[str, float]]:
    """Each unit's score, which may be NaN. EAP-IG gives every edge a 0 where it has scored only nodes."""
    for node, entry in file.nodes.items():
        if node not in _ENDS and (score := sum(entry.neurons_scores) if entry.is_summed else entry.score) is not None:
            yield node, score
    listed = file.edges if file.scored is None else {e: file.edges[e] for e in file.scored if e in file.edges}
    if any(entry.score for entry in listed.values()):
        yield from ((edge, entry.score) for edge, entry in listed.items() if entry.score is not None)


def _about_scores(file: _GraphFile, numbers: Mapping[str, float], where: str) -> Iterator[str]:
    has_edges = any("->" in unit and not math.isnan(score) for unit, score in numbers.items())
    ranked = {unit: score for unit, score in numbers.items() if "->" in unit or not has_edges}
    if lacking := [unit for unit, score in ranked.items() if math.isnan(score)]:
        yield f"{len(lacking):,} scores in {where} are NaN, as that of {lacking[0]} is. --top-edges leaves those out."
    if not has_edges and any(node.is_summed for node in file.nodes.values()):
        yield f"{where} scores single dimensions, which cannot be tested here. Each node is ranked by their sum."


def to_eap_ig(circuit: Circuit, graph: Graph, d_model: int, stability: Mapping[Unit, float]) -> dict[str, Any]:
    """Every node and edge is listed, since versions of EAP-IG differ in what they assume of the unlisted.

    Its graphs always have MLPs, so those that the model lacks are listed too, and are neither marked nor scored.
    """
    of_edges = circuit.own_level == "edges"
    claimed = set((circuit.wired(graph) if of_edges else circuit).claimed_edges(graph))
    if not circuit.is_wired:
        claimed |= {Edge(node, LOGITS) for node in circuit.nodes}
    # EAP-IG has no free units, and ablates whatever is not marked.
    marked = claimed.union(circuit.free_edges(graph) if of_edges else ())
    joined = {EMBED, LOGITS, *circuit.nodes, *nodes_of(unit for unit in marked if isinstance(unit, Edge))}

    def entry(unit: Unit, in_graph: bool, default_score: float | None) -> dict[str, Any]:
        extras = {"score": circuit.scores.get(unit, default_score), "stability": stability.get(unit)}
        return {key: value for key, value in extras.items() if value is not None} | {"in_graph": in_graph}

    def edge_name(edge: Edge) -> str:
        return f"{_name(edge.sender)}->{_name(edge.receiver)}" + ("" if edge.input == WHOLE else f"<{edge.input}>")

    scored = [unit for unit in circuit.scores if isinstance(unit, Edge)]
    theirs = Graph.uniform(graph.n_layers, graph.most_heads, graph.parallel)  # their files know no other
    nodes = {_name(node): entry(node, node in joined, None) for node in (*theirs.senders, LOGITS)}
    edges = {edge_name(e): entry(e, e in marked, float(e in claimed and not scored)) for e in theirs.edges()}
    return {
        "cfg": {
            "n_layers": graph.n_layers,
            "n_heads": graph.most_heads,
            "parallel_attn_mlp": graph.parallel,
            "d_model": d_model,
            **({} if graph.mlps else {"attn_only": True}),
        },
        "level": circuit.own_level,
        "free": list(map(str, circuit.free)),
        "scored": list(map(edge_name, scored)) if len(scored) < theirs.n_edges else None,
        "claim": {
            "circuit": to_document(replace(circuit, level=None, free=(), scores=NO_SCORES)),
            "marks": _digest(name for name, own in (nodes | edges).items() if own["in_graph"]),
        },
        "nodes": nodes,
        "edges": edges,
    }


def _name(node: Node) -> str:
    return ("input", f"a{node.layer}.h{node.head}", f"m{node.layer}", "logits")[node.kind]


def _edge_count(shape: _Shape) -> int:
    layers, heads, mlps = shape.n_layers, shape.n_heads, 0 if shape.attn_only else 1
    feeding = layers + (heads + mlps) * layers * (layers - 1) // 2
    within_layers = 0 if shape.parallel_attn_mlp else layers * heads * mlps
    return feeding * (3 * heads + mlps) + within_layers + 1 + layers * (heads + mlps)
