"""A circuit: the claim that is put to the test."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, TypeVar, cast

from ..errors import InputError, NotApplicable
from ..units.directions import SiteName
from ..units.graph import EMBED, LOGITS, QKV, WHOLE, Edge, Graph, Kind, Node, inputs_of
from ..units.latents import Latent, in_order
from ..units.sites import Member, Site, Unit
from .dictionaries import Sources
from .pinned_graph import PinnedGraph
from .scores import NO_SCORES, Scores

UNASSIGNED = "unassigned"  # the role of heads that were listed without one
OUTPUT = "logits"  # stands for the logits as the receiver of a pathway

GRAPH_LEVELS = ("heads", "nodes", "edges")
LATENT_LEVELS = ("neurons", "features")

_Member = TypeVar("_Member", bound=Member)


@dataclass(frozen=True)
class Role:
    """Heads, MLPs or latents that are said to do one job, and where and how they do it."""

    name: str
    nodes: tuple[Node, ...]
    positions: tuple[str, ...] = ()  # none declared: it acts everywhere
    attends_to: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    copies: str | None = None  # the label of a token whose logit the heads raise...
    suppresses: str | None = None  # ...or lower
    everywhere: bool = False  # it is patched at all positions, whatever it declares
    latents: tuple[Latent, ...] = ()
    proposed: bool = False  # by discovery, where no person has claimed it
    added_at: SiteName | None = None  # the one of a direction's sites at which it steers, if not at all
    strength: float | None = None  # the multiple of its vector that is said to bring the behaviour about

    @property
    def members(self) -> tuple[Member, ...]:
        return (*self.nodes, *self.latents)

    def listing(self, members: Iterable[Member]) -> "Role":
        """Return the same role with these in place of its own."""
        given = set(members)
        nodes, latents = (
            (one for one in given if isinstance(one, Node)),
            (one for one in given if not isinstance(one, Node)),
        )
        return replace(self, nodes=tuple(sorted(nodes)), latents=tuple(sorted(latents, key=in_order)))

    @property
    def heads(self) -> tuple[Node, ...]:
        return tuple(node for node in self.nodes if node.kind == Kind.HEAD)

    def sites(self, units: Iterable[Unit] | None = None) -> list[Site]:
        """Return the role's nodes, or other units, at the role's positions."""
        positions = self.positions if self.positions and not self.everywhere else (None,)
        return [Site(unit, at) for unit in (self.nodes if units is None else units) for at in positions]


@dataclass(frozen=True)
class Pathway:
    """The claim that one role feeds these inputs of another."""

    sender: str
    receiver: str
    inputs: tuple[str, ...] = QKV

    def __str__(self) -> str:
        return f"{self.sender} -> {self.receiver}"


@dataclass(frozen=True)
class Circuit:
    """Roles and their wiring. A plain list of heads is one role with no name."""

    name: str
    roles: tuple[Role, ...]
    pathways: tuple[Pathway, ...] = ()
    model: str | None = None
    task: str | None = None
    source: str | None = None
    edges: tuple[Edge, ...] = ()  # claimed one by one, besides the pathways
    shape: tuple[int, int] | None = None  # the layers and heads of the model that it was made for
    level: str | None = None  # if its file declares one, or its form tells it
    free: tuple[Unit, ...] = ()  # outside the claim, and never ablated
    scores: Scores = field(default=NO_SCORES, compare=False)
    dictionaries: Sources = ()
    errors: Literal["keep", "ablate"] | None = None  # whether the dictionaries' error terms are in the universe
    found_on: tuple[str, ...] = ()  # digests of the prompts that chose its units, which cannot test it
    pinned_graph: PinnedGraph | None = None  # if the claim comes from an attribution graph
    caveats: tuple[str, ...] = field(default=(), compare=False)  # what every result must say of how its file was read

    @classmethod
    def of(cls, members: Iterable[Member], name: str = "heads") -> "Circuit":
        return cls(name, (Role(UNASSIGNED, ()).listing(members),))

    @classmethod
    def of_edges(cls, edges: Iterable[Edge], name: str) -> "Circuit":
        edges = tuple(sorted(edges))
        return replace(cls.of(nodes_of(edges), name), edges=edges, level="edges")

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(sorted({node for role in self.roles for node in role.nodes}))

    @cached_property
    def latents(self) -> tuple[Latent, ...]:
        return tuple(sorted({latent for role in self.roles for latent in role.latents}, key=in_order))

    @property
    def members(self) -> tuple[Member, ...]:
        return (*self.nodes, *self.latents)

    @cached_property
    def heads(self) -> tuple[Node, ...]:
        return tuple(node for node in self.nodes if node.kind == Kind.HEAD)

    @property
    def mlps(self) -> tuple[Node, ...]:
        return tuple(node for node in self.nodes if node.kind == Kind.MLP)

    @property
    def labels(self) -> set[str]:
        return {site.at for role in self.roles for site in role.sites(role.members[:1]) if site.at}

    @property
    def has_roles(self) -> bool:
        return any(role.name != UNASSIGNED for role in self.roles)

    @property
    def is_wired(self) -> bool:
        return bool(self.pathways or self.edges)

    @property
    def own_level(self) -> str:
        """The level that its file declares, or else that of the finest units that it lists."""
        finest = type(self.latents[-1]).key() if self.latents else "nodes" if self.mlps else "heads"
        return self.level or finest

    def require_links(self) -> list[Pathway]:
        """Return the pathways from one role to another."""
        if not (found := [p for p in self.pathways if p.receiver not in (OUTPUT, p.sender)]):
            raise NotApplicable("The circuit has no pathway between two roles. Add pathways to its file.")
        return found

    def free_edges(self, graph: Graph) -> list[Edge]:
        """A free node keeps all its edges."""
        of_nodes = (edge for unit in self.free if isinstance(unit, Node) for edge in graph.edges_of(unit))
        return sorted({*(unit for unit in self.free if isinstance(unit, Edge)), *of_nodes})

    def role(self, name: str) -> Role:
        return next(role for role in self.roles if role.name == name)

    def sites(self, nodes: Iterable[Unit] | None = None) -> list[Site]:
        """Return where these nodes, or else all the circuit's heads, are said to act."""
        chosen = set(self.heads if nodes is None else nodes)
        return [site for role in self.roles for site in role.sites() if site.unit in chosen]

    def pathway_edges(self, pathway: Pathway, graph: Graph) -> list[Edge]:
        receivers = (LOGITS,) if pathway.receiver == OUTPUT else self.role(pathway.receiver).nodes
        return _forward_edges(self.role(pathway.sender).nodes, receivers, pathway.inputs, graph)

    def edge_sites(self, edges: Iterable[Edge]) -> list[Site]:
        """An edge is patched where its sender acts."""
        positions: dict[Unit, list[str | None]] = {}
        for site in self.sites(self.nodes):
            positions.setdefault(site.unit, []).append(site.at)
        return [Site(edge, at) for edge in edges for at in positions.get(edge.sender, [None])]

    def inner_edges(self, graph: Graph) -> list[Edge]:
        return _forward_edges(self.nodes, self.nodes, QKV, graph)

    def wired(self, graph: Graph) -> "Circuit":
        """If no wiring is declared, claim every edge among the nodes, from the embedding and to the logits."""
        if self.is_wired:
            return self
        return replace(self, edges=tuple(_forward_edges((EMBED, *self.nodes), (*self.nodes, LOGITS), QKV, graph)))

    def claimed_edges(self, graph: Graph) -> list[Edge]:
        """List the declared edges or, with none declared, every forward edge inside the circuit."""
        if not self.is_wired:
            return self.inner_edges(graph)
        return sorted({*self.edges, *(edge for p in self.pathways for edge in self.pathway_edges(p, graph))})

    def everywhere(self) -> "Circuit":
        """Return the same claim, patched at all positions."""
        return replace(self, roles=tuple(replace(role, everywhere=True) for role in self.roles))

    def as_declared(self) -> "Circuit":
        """Return the same claim, patched where its roles say that they act."""
        return replace(self, roles=tuple(replace(role, everywhere=False) for role in self.roles))

    def with_stand_ins(self, stand_ins: Mapping[Member, Member]) -> "Circuit":
        """Other heads or latents take over the roles, positions and pathways."""

        def new(member: _Member) -> _Member:
            return cast(_Member, stand_ins.get(member, member))

        roles = (replace(r, nodes=tuple(map(new, r.nodes)), latents=tuple(map(new, r.latents))) for r in self.roles)
        return replace(self, roles=tuple(roles), edges=tuple(Edge(new(s), new(r), name) for s, r, name in self.edges))

    def pinning(self, graph: PinnedGraph) -> "Circuit":
        """Return the claim of this graph's pins, with its supernodes as the roles."""
        everywhere = any(role.everywhere for role in self.roles)
        roles = (Role(name, (), everywhere=everywhere).listing(own) for name, own in graph.features_by_role.items())
        return replace(self, roles=tuple(roles), pinned_graph=graph)

    @property
    def is_as_pinned(self) -> bool:
        """Whether it has a graph, and its roles have not been changed since."""
        roles = {role.name: set(role.members) for role in self.roles}
        return self.pinned_graph is not None and roles == self.pinned_graph.features_by_role

    def beside(self, other: "Circuit") -> "Circuit":
        """A bare list of features means those of the other's dictionaries."""
        if self.dictionaries or not self.latents:
            return self
        return replace(self, dictionaries=other.dictionaries, errors=self.errors or other.errors)

    def check_fits(self, graph: Graph, model: str) -> None:
        if self.shape not in (None, (graph.n_layers, graph.most_heads)):
            raise InputError(
                f"The circuit {self.name} was made for a model with {self.shape} layers and heads, and {model} has "
                f"{graph.n_layers, graph.most_heads}. Give its own model as --model."
            )
        others = [*self.free, *self.scores]
        edges = [*self.edges, *(unit for unit in others if isinstance(unit, Edge))]
        for node in sorted({*self.nodes, *nodes_of(edges), *(unit for unit in others if isinstance(unit, Node))}):
            if node not in graph:
                raise InputError(f"{graph.why_absent(node, model)} Correct --heads or the circuit file.")
        for edge in edges:
            if not graph.feeds(edge.sender, edge.receiver):
                raise InputError(f"{model} runs attention and MLP in parallel, so it has no edge {edge}. Remove it.")


NO_CIRCUIT = Circuit("none", ())


def nodes_of(edges: Iterable[Edge]) -> set[Node]:
    return {node for edge in edges for node in edge[:2] if node.kind in (Kind.HEAD, Kind.MLP)}


def _forward_edges(
    senders: Iterable[Node], receivers: tuple[Node, ...], inputs: tuple[str, ...], graph: Graph
) -> list[Edge]:
    return [
        Edge(sender, receiver, name)
        for sender in senders
        for receiver in receivers
        for name in inputs_of(receiver)
        if graph.feeds(sender, receiver) and name in (*inputs, WHOLE)
    ]
