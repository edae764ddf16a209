"""The nodes and edges of a decoder, and their names."""

import re
from bisect import bisect, bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple, Self

from ..errors import InputError, NotApplicable
from .components import Component, Computes
from .hook_points import EVERY, HookPoint, Signal

QKV = ("q", "k", "v")
WHOLE = "in"  # the one input of an MLP or of the logits


class Kind(IntEnum):
    """What a node is, in the order in which a layer computes them."""

    EMBED = 0
    HEAD = 1
    MLP = 2
    LOGITS = 3


_OUTPUTS = Signal.STREAM, Signal.HEADS, Signal.MLP_ADDED, Signal.STREAM  # by kind
_INPUTS = Signal.STREAM, Signal.HEAD_INPUTS, Signal.MLP_STREAM, Signal.STREAM


class Node(NamedTuple):
    """Nodes sort in the order in which the model computes them."""

    layer: int
    kind: Kind
    head: int = 0

    @property
    def noun(self) -> str:
        return self.kind.name.lower()

    @property
    def vector(self) -> HookPoint:
        """The hook point that holds its output."""
        return HookPoint(max(self.layer, 0), _OUTPUTS[self.kind])

    @property
    def entry(self) -> int:
        """Which part of that vector is its own."""
        return self.head if self.kind == Kind.HEAD else EVERY

    @property
    def reads(self) -> HookPoint:
        """The hook point at which its edges enter."""
        return HookPoint(self.layer, _INPUTS[self.kind])

    def __str__(self) -> str:
        first = "embed" if self.layer < 0 else f"resid{self.layer}"
        return (first, f"L{self.layer}H{self.head}", f"MLP{self.layer}", "logits")[self.kind]


class Edge(NamedTuple):
    """An edge leads from a sender's output to one input of a receiver, before the receiver's norm."""

    sender: Node
    receiver: Node
    input: str = WHOLE

    @property
    def noun(self) -> str:
        return "edge"

    def __str__(self) -> str:
        return f"{self.sender}->{self.receiver}" + ("" if self.input == WHOLE else f".{self.input}")


EMBED = Node(-1, Kind.EMBED)
LOGITS = Node(10**9, Kind.LOGITS)
EVERY_EDGE = Edge(EMBED, LOGITS, "every")  # stands for all edges in a patch, since a model can have millions

_HEAD = re.compile(r"(?:l|a|layer)?\s*(\d{1,6})\s*(?:\.?\s*h(?:ead)?|\.)\s*(\d{1,6})", re.IGNORECASE)
_MLP = re.compile(r"m(?:lp)?\s*(\d{1,6})", re.IGNORECASE)
_EDGE = re.compile(r"([\w. ]{1,30})(?:->|→)([\w. ]{1,30}?)(?:\.([qkv])|<([qkv])>)?", re.IGNORECASE)
_ENDS = {"embed": EMBED, "input": EMBED, "resid start": EMBED, "logits": LOGITS, "resid end": LOGITS}


def head(layer: int, index: int) -> Node:
    return Node(layer, Kind.HEAD, index)


def mlp(layer: int) -> Node:
    return Node(layer, Kind.MLP)


def stream(layer: int) -> Node:
    """Name the residual stream before a layer. It is no part of the graph, but is patched as the embedding is."""
    return Node(layer, Kind.EMBED)


def parse_node(name: str) -> Node:
    if match := _HEAD.fullmatch(name.strip()):
        return head(int(match[1]), int(match[2]))
    if match := _MLP.fullmatch(name.strip()):
        return mlp(int(match[1]))
    raise InputError(f"'{name}' is not a head or an MLP. Write L9H9, 9.9, a9.h9 or MLP8, counting from 0.")


def parse_edges(name: str) -> list[Edge]:
    """Read L8H6->L9H9.q, EAP-IG's a8.h6->a9.h9<q> or auto-circuit's A8.6->A9.9.Q. No input means all three."""
    match = _EDGE.fullmatch(name.strip())
    if match is None:
        raise InputError(f"'{name}' is not an edge. Write L8H6->L9H9.q, a8.h6->a9.h9<q> or A8.6->A9.9.Q.")
    sender, receiver = (_ENDS.get(end.strip().casefold()) or parse_node(end) for end in match.group(1, 2))
    given = (match[3] or match[4] or "").lower()
    if sender[:2] >= receiver[:2] or given not in ("", *inputs_of(receiver)):
        raise InputError(f"'{name}' is not an edge: it must lead forwards, and only heads have a q, k or v.")
    return [Edge(sender, receiver, one) for one in ((given,) if given else inputs_of(receiver))]


def inputs_of(receiver: Node) -> tuple[str, ...]:
    return QKV if receiver.kind == Kind.HEAD else (WHOLE,)


@dataclass(frozen=True)
class Graph:
    """A model's components, which say what nodes and edges it has. A layer's heads are numbered across its mixers."""

    components: tuple[Component, ...]
    parallel: bool = False  # attention and MLP read the same stream, as in Pythia

    @classmethod
    def uniform(cls, n_layers: int, n_heads: int, parallel: bool = False, has_mlps: bool = True) -> Self:
        """Return the graph of a plain transformer of this size."""
        parts = [(Computes.ATTENTION, n_heads), *[(Computes.MLP, 1)] * has_mlps]
        return cls(tuple(Component(layer, *part) for layer in range(n_layers) for part in parts), parallel)

    @cached_property
    def component_of(self) -> dict[Node, Component]:
        """Every head and MLP, in the model's order."""
        found, counts = {}, Counter[int]()
        for one in self.components:
            if one.computes is Computes.MLP:
                found[mlp(one.layer)] = one
            else:
                found |= {head(one.layer, counts[one.layer] + index): one for index in range(one.n_units)}
                counts[one.layer] += one.n_units
        return found

    @cached_property
    def n_layers(self) -> int:
        return 1 + self.components[-1].layer

    @cached_property
    def heads(self) -> tuple[Node, ...]:
        return tuple(node for node in self.component_of if node.kind == Kind.HEAD)

    @cached_property
    def mlps(self) -> tuple[Node, ...]:
        return tuple(node for node in self.component_of if node.kind == Kind.MLP)

    def heads_in(self, layer: int) -> tuple[Node, ...]:
        return self.heads[bisect_left(self.heads, (layer,)) : bisect_left(self.heads, (layer + 1,))]

    def mixers_in(self, layer: int) -> list[Component]:
        return [one for one in self.components if one.layer == layer and one.computes is not Computes.MLP]

    def head_shape(self, layer: int) -> tuple[int, int]:
        """Return the number of a layer's heads, and the width of the widest."""
        return len(self.heads_in(layer)), max((one.width for one in self.mixers_in(layer)), default=0)

    @cached_property
    def most_heads(self) -> int:
        """In one layer."""
        return 1 + max((node.head for node in self.heads), default=-1)

    def attends(self, node: Node) -> bool:
        return self.component_of[node].computes is Computes.ATTENTION

    def is_whole_component(self, node: Node) -> bool:
        """Say whether the node is an MLP, or a mixer that is not divided into heads."""
        return self.component_of[node].n_units == 1 and not self.attends(node)

    def require_attention(self, heads: Iterable[Node]) -> None:
        for node in (node for node in heads if not self.attends(node)):
            raise NotApplicable(f"{node} is a head of a {self.component_of[node].computes}, so it does not attend.")

    def why_absent(self, node: Node, model: str) -> str:
        if node.layer >= self.n_layers:
            has = f"which has layers 0 to {self.n_layers - 1}"
        elif node.kind == Kind.MLP:
            has = f"whose layer {node.layer} has no MLP that can be patched"
        else:
            count = len(self.heads_in(node.layer))
            has = f"whose layer {node.layer} has " + (f"heads 0 to {count - 1}" if count else "no heads")
        return f"{node} is not in {model}, {has}."

    @cached_property
    def senders(self) -> tuple[Node, ...]:
        return tuple(sorted([EMBED, *self.heads, *self.mlps]))

    @cached_property
    def inputs(self) -> tuple[tuple[Node, str], ...]:
        """Every input of every receiver, in the model's order."""
        return tuple((node, name) for node in (*self.senders[1:], LOGITS) for name in inputs_of(node))

    def __contains__(self, unit: Node | Edge) -> bool:
        if isinstance(unit, Node):
            return unit in self._sender_index or (unit.kind == Kind.EMBED and 0 <= unit.layer < self.n_layers)
        if unit == EVERY_EDGE:
            return True
        has_ends = unit.sender in self._sender_index and (unit.receiver, unit.input) in self._first_edge_into
        return has_ends and self.feeds(unit.sender, unit.receiver)

    def n_feeding(self, receiver: Node) -> int:
        """Count the senders that reach the receiver. They are the first ones of `senders`."""
        layer, kind, _ = receiver
        return bisect_left(self.senders, (layer, Kind.HEAD if self.parallel else kind))

    def feeds(self, sender: Node, receiver: Node) -> bool:
        return self._sender_index[sender] < self.n_feeding(receiver)

    def edges(self) -> Iterator[Edge]:
        return (
            Edge(sender, node, name) for node, name in self.inputs for sender in self.senders[: self.n_feeding(node)]
        )

    @cached_property
    def every_edge(self) -> tuple[Edge, ...]:
        return tuple(self.edges())

    @property
    def n_edges(self) -> int:
        return self._first_edge_into[LOGITS, WHOLE] + self.n_feeding(LOGITS)

    def edges_of(self, node: Node) -> list[Edge]:
        """List the edges into the node and out of it."""
        feeding = self.senders[: self.n_feeding(node)] if node != EMBED else ()
        into = (Edge(sender, node, name) for sender in feeding for name in inputs_of(node))
        return [*into, *(Edge(node, later, name) for later, name in self.inputs if self.feeds(node, later))]

    def edge_index(self, edge: Edge) -> int:
        """Return the edge's index in `edges`."""
        return self._first_edge_into[edge.receiver, edge.input] + self._sender_index[edge.sender]

    def edge_at(self, index: int) -> Edge:
        entered = self.inputs[bisect(self.inputs, index, key=self._first_edge_into.__getitem__) - 1]
        return Edge(self.senders[index - self._first_edge_into[entered]], *entered)

    @cached_property
    def _sender_index(self) -> dict[Node, int]:
        return {node: index for index, node in enumerate(self.senders)}

    @cached_property
    def _first_edge_into(self) -> dict[tuple[Node, str], int]:
        starts, count = {}, 0
        for node, name in self.inputs:
            starts[node, name] = count
            count += self.n_feeding(node)
        return starts
