"""Gradient attributions as estimates, with the exact patches that they approximate."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from ..errors import NotApplicable
from ..experiment.experiment import Experiment
from ..experiment.options import Option
from ..interventions import Source
from ..prompts.pairs import Score
from ..runs import Run
from ..stats.arithmetic import Array
from ..stats.effects import Effect
from ..stats.estimates import Estimate, stack
from ..stats.ranks import spearman
from ..units.graph import QKV, Edge, Graph, Kind, Node
from ..units.sites import Site

CHECKED_ITEMS = 32  # for the comparison with exact patching
CHECKED_PROMPTS = 16

_OUTPUT = "out"

GradientRun = Literal["corrupt", "clean"]
GradientAt = Annotated[
    GradientRun | None, Option("The run in which gradients are taken. [default: corrupt; clean for --method kramar]")
]


@dataclass(frozen=True)
class ClaimedPart:
    """An edge, node or latent of the circuit: its place among all scores, and the sites that patch it exactly."""

    name: str
    index: int
    sites: list[Site]


class Attributions:
    """Scores of all the model's edges, of all its nodes, or of the latents that are active, at all positions."""

    def __init__(self, experiment: Experiment, gradient_at: GradientRun | None = None, *, nodes: bool = False) -> None:
        from ..engine.gradients.nodes import node_attributions

        self._experiment, self._nodes, level = experiment, nodes, experiment.level
        if nodes and not level.is_of_graph:
            raise NotApplicable(f"--method kramar is for heads and MLPs. Leave it out for {level.name}.")
        source = gradient_run(experiment, gradient_at or ("clean" if nodes else "corrupt"))
        self._at_clean = source is experiment.engine.clean
        self.weights: Array | None = None  # if only a sample of the other edges is ranked, what each stands for
        if nodes:
            experiment.model.require_edges()
            means, self.unit = experiment.selection.read(node_attributions, source).mean(), "node"
            self.claims, self.kinds = _claimed_nodes(experiment), _node_kinds(experiment.graph)
        else:
            found = experiment.ranking.among_peers(source)
            self.unit, means, columns, self.kinds, self.weights = found
            self.claims = [ClaimedPart(str(unit), column, [Site(unit)]) for unit, column in columns.items()]
        # With no gap, every attribution is noise, however the claimed ones rank.
        self.means = means.map(lambda means, _: means, experiment.gap)
        self.claimed = np.array([claim.index for claim in self.claims])

    @property
    def warnings(self) -> list[str]:
        if self.weights is None:
            return []
        sampled, every = np.count_nonzero(self.weights), self._experiment.graph.n_edges
        return [f"The claimed edges are ranked against a sample of {sampled:,} of the model's {every:,}, by kind."]

    def on_check_prompts(self) -> "Attributions":
        gradient_at: GradientRun = "clean" if self._at_clean else "corrupt"
        return Attributions(self._experiment.first(CHECKED_PROMPTS), gradient_at, nodes=self._nodes)

    def rank_agreement(self, scores: Estimate) -> Estimate:
        """Return Spearman's correlation with the size of the exact patch, over a seeded sample of the claims."""
        claims = self._experiment.rng("exact").sample(self.claims, min(len(self.claims), CHECKED_ITEMS))
        effects = [self._exact(claim) for claim in claims]
        sizes = stack(effect.mean_absolute if self._nodes else abs(effect) for effect in effects)
        return scores[[claim.index for claim in claims]].map(spearman, sizes)

    def _exact(self, claim: ClaimedPart) -> Effect:
        runs: tuple[Run, Run] = self._experiment.twin, self._experiment.clean
        base, donor = runs[::-1] if self._at_clean else runs
        return base.patch(claim.sites, donor) - base


def gradient_run(experiment: Experiment, gradient_at: GradientRun | None) -> Source:
    engine = experiment.engine
    if gradient_at != "clean":
        return engine.twin
    if engine.score in (Score.KL, Score.KL_ANSWER):
        raise NotApplicable("KL is at its best in the clean run, where its gradient is 0. Use --gradient-at corrupt.")
    return engine.clean


def _claimed_nodes(experiment: Experiment) -> list[ClaimedPart]:
    """List each node's output, and each query, key or value that a claimed edge enters."""
    graph = experiment.graph
    order = {port: index for index, port in enumerate(_ports(graph))}
    claims = [ClaimedPart(str(node), order[node, _OUTPUT], [Site(node)]) for node in experiment.circuit.nodes]
    entered = {(edge.receiver, edge.input) for edge in experiment.claimed_edges if edge.input in QKV}
    for node, name in sorted(entered):
        sites = [Site(Edge(sender, node, name)) for sender in graph.senders[: graph.n_feeding(node)]]
        claims.append(ClaimedPart(f"{node}.{name}", order[node, name], sites))
    return claims


def _ports(graph: Graph) -> list[tuple[Node, str]]:
    return [(node, name) for node in graph.component_of for name in (*QKV * (node.kind == Kind.HEAD), _OUTPUT)]


def _node_kinds(graph: Graph) -> Array:
    return np.array([(*QKV, _OUTPUT).index(name) + (node.kind == Kind.MLP) for node, name in _ports(graph)])
