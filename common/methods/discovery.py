"""Finds a circuit on some prompts, to be tested on others. `ranking` serves every level; for heads the default is:

1. Rank the heads by the size of their edges' summed attribution (EAP-IG, Hanna et al. 2024).
2. Take more and more from the top, until they keep the wanted faithfulness with all other heads corrupted.
3. Corrupt each of them in turn, and drop those that make no real difference while the rest still suffice.
4. Claim the strongest edges among the heads and from them to the logits.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from typing import Any, get_args

import numpy as np

from ..caveat import Caveat
from ..circuits.circuit import LATENT_LEVELS, NO_CIRCUIT, Circuit
from ..circuits.levels import HEADS, LEVELS
from ..circuits.schema import to_document
from ..errors import InputError, NonFinite, NotApplicable, unknown
from ..experiment.experiment import Experiment
from ..experiment.found_on import as_found_on, digests_of, on_examples
from ..experiment.inputs import dictionary_sources
from ..experiment.setup import at_level, fitted, with_caveat
from ..settings import Settings
from ..stats.arithmetic import Array
from ..stats.estimates import prepare
from ..units.graph import LOGITS, Edge, Graph, Node
from ..units.sites import Unit
from .attributions import GradientRun
from .edge_scores import mean_scores, sender_scores
from .ranking import Method, rank, rounded
from .roles import with_roles

_PROMPTS = 32
_BLENDS = tuple((step + 0.5) / 4 for step in range(4))
_GROWTH = 1.3
_NO_DIFFERENCE = 0.02  # in faithfulness
_EDGE_MASS = 0.9  # the claimed edges hold this share of the attribution inside the circuit


@dataclass(frozen=True)
class Search:
    """What the user asks of discovery, besides the settings."""

    method: Method | None = None
    size: int | None = None
    roles: bool = False
    gradient_at: GradientRun | None = None

    @classmethod
    def taken_from(cls, flags: dict[str, Any]) -> "Search":
        """Remove the flags of a search from these, and return it."""
        return cls(**{part.name: flags.pop(part.name) for part in fields(cls) if part.name in flags})

    def __post_init__(self) -> None:
        if self.method not in (None, *get_args(Method)):
            raise unknown("method", str(self.method), get_args(Method))
        if self.gradient_at not in (None, *get_args(GradientRun)):
            raise unknown("gradient_at", str(self.gradient_at), get_args(GradientRun))
        if self.size is not None and not (isinstance(self.size, Integral) and self.size > 0):
            raise InputError(f"--size is {self.size}. Give a whole number above 0.")

    def ranks(self, settings: Settings) -> bool:
        return bool(self.method or self.size) or settings.level_asked not in ("auto", "heads")


USUAL = Search()


@dataclass(frozen=True)
class Discovery:
    """A circuit that was found, and the evidence for it."""

    circuit: Circuit
    faithfulness: float  # on the prompts that it was found on
    stability: Mapping[Unit, float] = field(default_factory=dict)
    edge_scores: Array | None = None  # of all the model's edges, where the circuit's own scores are of heads
    is_apart: bool = True  # whether prompts were left to test it on
    held_out: float | None = None  # the faithfulness on other prompts

    @property
    def document(self) -> dict[str, Any]:
        stability = {str(unit): share for unit, share in self.stability.items()}
        return to_document(self.circuit, all_scores=True) | ({"stability": stability} if stability else {})


def split_for_discovery(experiment: Experiment, count: int = _PROMPTS) -> tuple[Experiment, Experiment]:
    """On prompts to discover on, and on prompts to test on. They share none."""
    examples, sampler = experiment.examples, experiment.sampler
    if sampler and len(others := sampler.apart("discovery", count, examples)) >= count // 2:
        return on_examples(experiment, others), experiment
    digests = digests_of(experiment)
    digest_of = {example.clean.tokens: digest for example, digest in zip(examples, digests, strict=True)}
    distinct = list(dict.fromkeys(digest_of[tokens] for tokens in sorted(digest_of)))
    if len(distinct) < 8:
        raise InputError(
            "Discovering a circuit needs at least 8 distinct prompts. Add some, or give --circuit or --heads."
        )
    order = np.random.default_rng(experiment.settings.seed).permutation(len(distinct))
    seen = {distinct[index] for index in order[: min(_PROMPTS, len(distinct) // 2)]}
    used, left = ([e for e in examples if (digest_of[e.clean.tokens] in seen) == side] for side in (True, False))
    text = f"Discovery takes {len(used)} of the prompts, and the circuit is tested on the other {len(left)}."
    return on_examples(experiment, used), with_caveat(on_examples(experiment, left), Caveat("prompts_left_out", text))


def discover(experiment: Experiment, search: Search = USUAL) -> Discovery:
    model, level = experiment.model, LEVELS.get(experiment.settings.level_asked, HEADS)
    if search.roles and level is not HEADS:
        raise InputError(f"--roles proposes roles for heads, and --level is {level.name}. Leave one out.")
    experiment = at_level(experiment, level, NO_CIRCUIT).with_circuit(Circuit.of(experiment.graph.heads))
    try:
        experiment.reporter.stage(f"Discovery: ranking {level.name}")
        float(experiment.gap / experiment.gap)
        if search.ranks(experiment.settings):
            found = Discovery(*rank(experiment, search.method, search.size, search.gradient_at))
        else:
            found = _heads(experiment)
        if search.roles:
            experiment.reporter.stage("Discovery: proposing roles")
            circuit = with_roles(experiment.with_circuit(found.circuit))
            found = replace(found, circuit=circuit, edge_scores=None)
            found = replace(found, faithfulness=float(experiment.with_circuit(circuit).faithfulness_of(circuit.heads)))
    except (NotApplicable, NonFinite) as error:
        raise InputError(f"No circuit can be discovered for {experiment.name} on {model.name}. {error}") from error
    source = (
        f"Discovered by circuit-assay on {len(experiment.rows)} prompts, where it keeps {found.faithfulness:z.2f} of "
        "the effect"
    )
    circuit = as_found_on(replace(found.circuit, model=model.name, task=experiment.name, source=source), experiment)
    dictionaries = tuple(dictionary_sources(experiment.settings, None).items())
    return replace(found, circuit=replace(circuit, dictionaries=dictionaries, errors=experiment.settings.errors))


def tested(found: Discovery, experiment: Experiment) -> Discovery:
    """With its F on prompts that played no part in finding it. Among many units or roles, some fit by chance."""
    experiment = fitted(experiment, found.circuit)
    kept = experiment.faithfulness_of(experiment.units)
    try:
        text = f", and {kept:z.2f} on {len(experiment.rows)} others"
    except (NotApplicable, NonFinite):
        return found
    return replace(found, held_out=float(kept), circuit=replace(found.circuit, source=f"{found.circuit.source}{text}"))


def discover_apart(experiment: Experiment) -> tuple[Circuit, Experiment]:
    """A circuit, and an experiment whose prompts played no part in finding it."""
    choosing, testing = split_for_discovery(experiment)
    found = discover(choosing)
    circuit, level = found.circuit, found.circuit.level or "heads"
    units = circuit.edges if level == "edges" else circuit.members
    names = "." if level in ("edges", *LATENT_LEVELS) else f": {' '.join(map(str, units))}"
    experiment.reporter.notice(
        f"Discovered {len(units)} {level} that keep {found.faithfulness:z.0%} of the effect{names}"
    )
    return found.circuit, testing


def _heads(experiment: Experiment) -> Discovery:
    graph = experiment.graph
    edge_scores, scores = _attribute(experiment)
    experiment.reporter.stage("Discovery: confirming by patching")
    ranked = [graph.heads[index] for index in np.argsort(-abs(scores), kind="stable")]
    circuit = Circuit.of(_confirmed(experiment, _enough(experiment, ranked)), "auto")
    edges = () if edge_scores is None else _strongest_edges(circuit, graph, edge_scores)
    circuit = replace(circuit, edges=edges, scores=rounded(graph.heads, scores))
    return Discovery(circuit, float(experiment.faithfulness_of(circuit.heads)), edge_scores=edge_scores)


def _attribute(experiment: Experiment) -> tuple[Array | None, Array]:
    """Every edge's score and every head's. Without edges or a gradient, each head is patched for real."""
    graph = experiment.graph
    try:
        scores = mean_scores(experiment, _BLENDS)
    except NotApplicable:
        effects = [experiment.denoising(experiment.sites(head)) for head in graph.heads]
        prepare(effects)
        return None, np.array([float(effect) for effect in effects])
    totals = dict(zip(graph.senders, sender_scores(experiment, _BLENDS).mean(0, np.float64), strict=True))
    return scores, np.array([totals[head] for head in graph.heads])


def _enough(experiment: Experiment, ranked: Sequence[Node]) -> list[Node]:
    count = 1
    while count < len(ranked) and float(experiment.faithfulness_of(ranked[:count])) < experiment.settings.faithfulness:
        count = max(count + 1, round(count * _GROWTH))
    return list(ranked[:count])


def _confirmed(experiment: Experiment, heads: list[Node]) -> list[Node]:
    whole = experiment.faithfulness_of(heads)
    losses = {head: whole - experiment.faithfulness_of(set(heads) - {head}) for head in heads}
    prepare(losses.values())
    sizes = {head: abs(float(loss)) for head, loss in losses.items()}
    spare = sorted((head for head in heads if sizes[head] < _NO_DIFFERENCE), key=sizes.__getitem__)
    # Heads that are each spare may not be so together, so as many go as a bisection finds safe.
    safe, unsafe = 0, min(len(spare), len(heads) - 1) + 1
    while unsafe - safe > 1:
        middle = (safe + unsafe) // 2
        enough = float(experiment.faithfulness_of(set(heads) - set(spare[:middle]))) >= experiment.settings.faithfulness
        safe, unsafe = (middle, unsafe) if enough else (safe, middle)
    return sorted(set(heads) - set(spare[:safe]))


def _strongest_edges(circuit: Circuit, graph: Graph, scores: Array) -> tuple[Edge, ...]:
    strongest: list[Edge] = []
    # Edges into the logits are far stronger than the others, and would crowd them out.
    for edges in (circuit.inner_edges(graph), [Edge(head, LOGITS) for head in circuit.heads]):
        sizes = np.abs(scores[[graph.edge_index(edge) for edge in edges]])
        order = np.argsort(-sizes, kind="stable")
        before = np.cumsum(sizes[order]) - sizes[order]
        strongest += [edges[index] for index in order[(before < _EDGE_MASS * sizes.sum()) & (sizes[order] > 1e-6)]]
    return tuple(sorted(strongest))
