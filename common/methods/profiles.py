"""What each head of a circuit is seen to do: where it acts, what it reads, and whom it feeds."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..experiment.experiment import Experiment
from ..levels.edge_scores import mean_scores
from ..levels.ranking import IG_BLENDS
from ..stats.arithmetic import Array
from ..units.graph import LOGITS, Edge, Kind, Node
from .maps import positions_of
from .operations import attention_positions

Outlet = Literal["logits", "queries", "others"]  # the last are keys, values and MLPs

_AT_ONE_PLACE = 0.6  # of a head's attribution


@dataclass(frozen=True)
class Profile:
    """One head."""

    at: str | None  # None if no one position has most of its effect
    outlet: Outlet  # where most of its effect goes
    helps: bool
    size: float  # of its attribution, as a share of the gap
    attention: dict[str, float]  # from that position or the scored one, to each position but the first


def profiles_of(experiment: Experiment) -> dict[Node, Profile]:
    from ..engine.gradients.latents import cell_attributions
    from ..engine.readings.nodes import attention

    graph, read, heads = experiment.graph, experiment.selection.read, experiment.circuit.heads
    labels, keys = positions_of(experiment), attention_positions(experiment)
    scored_at = experiment.prompts.scored_at
    sizes = abs(read(cell_attributions, Kind.HEAD, (*labels, None), IG_BLENDS).values)
    places: dict[Node, str | None] = {}
    for head in heads:
        *each, whole = sizes[:, head.layer, :, head.head].mean(0)
        places[head] = labels[int(np.argmax(each))] if max(each) >= _AT_ONE_PLACE * max(whole, sum(each)) else None
    links = [(query, key) for query in sorted({at or scored_at for at in places.values()}) for key in keys]
    means, edges = read(attention, tuple(links)).values.mean(0), edge_shares(experiment)
    profiles = {}
    for head, at in places.items():
        flows = _flows(experiment, head, edges)
        outlet = max(flows, key=lambda name: abs(flows[name]))
        own = {key: float(means[links.index((at or scored_at, key)), graph.heads.index(head)]) for key in keys}
        profiles[head] = Profile(at, outlet, flows[outlet] > 0, sum(map(abs, flows.values())), own)
    return profiles


def edge_shares(experiment: Experiment) -> Array:
    """Return each edge's attribution, as a share of the gap."""
    return mean_scores(experiment.selection, IG_BLENDS) / float(experiment.gap)


def _flows(experiment: Experiment, head: Node, edges: Array) -> dict[Outlet, float]:
    """Later heads work against a head that writes the answer as well as for it, so signs are kept."""
    flows: dict[Outlet, float] = defaultdict(float)
    for edge in (edge for edge in experiment.graph.edges_of(head) if edge.sender == head):
        flows[_outlet(edge)] += float(edges[experiment.graph.edge_index(edge)])
    return flows


def _outlet(edge: Edge) -> Outlet:
    return "logits" if edge.receiver == LOGITS else "queries" if edge.input == "q" else "others"
