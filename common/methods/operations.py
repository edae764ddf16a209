"""What heads and MLPs do, apart from the score: their outputs, their attention and their copying."""

import numpy as np

from ..circuits.circuit import Role
from ..errors import NotApplicable
from ..experiment.experiment import Experiment
from ..prompts.pairs import CLS, MASK, START
from ..prompts.positions import aligned_positions, shared_labels
from ..stats.estimates import Estimate, Sample, across
from ..units.graph import LOGITS, Node

ANSWER = "answer"  # what `copies` and `suppresses` may name besides a label
_ROUNDING = 1e-6
_UNLABELLED = 8  # positions


def position_of(experiment: Experiment, role: Role) -> str:
    """Return where the role is looked at: its first declared position, or where the score is read."""
    return _present(experiment, role.positions[0]) if role.positions else experiment.prompts.scored_at


def rule_scores(experiment: Experiment, role: Role) -> dict[str, Sample]:
    """Return how well each of the model's heads follows each rule that the role declares."""
    from ..engine.readings.nodes import attention, copying

    read, rules = experiment.selection.read, {}
    if role.attends_to:
        experiment.graph.require_attention(role.heads)
        # All roles' links are read in one pass.
        roles = [other for other in experiment.roles if other.attends_to]
        links = sorted({(position_of(experiment, r), _present(experiment, to)) for r in roles for to in r.attends_to})
        own = [links.index((position_of(experiment, role), to)) for to in role.attends_to]
        rules["attention"] = read(attention, tuple(links)).map(lambda values: values[:, own].sum(1))
    for name, label, sign in (("copying", role.copies, 1), ("suppression", role.suppresses, -1)):
        if label:
            experiment.model.require_edges(into=[LOGITS])
            rules[name] = read(copying, position_of(experiment, role), _copied(experiment, label)) * sign
    return rules


def above_outsiders(experiment: Experiment, means: Estimate, role: Role) -> dict[Node, Estimate]:
    """Return how far each head's score on a rule lies above the 95th percentile of its kind outside the circuit."""
    graph, bars = experiment.graph, {}
    for attends in set(map(graph.attends, role.heads)):
        alike = ((index, other) for index, other in enumerate(graph.heads) if graph.attends(other) == attends)
        if not (outside := [index for index, other in alike if other not in experiment.circuit.heads]):
            raise NotApplicable("No rule can be compared with outside heads, since the circuit has all. Claim fewer.")
        bars[attends] = means[outside].map(lambda others: np.quantile(others, 0.95, axis=1))
    return {head: means[graph.heads.index(head)] - bars[graph.attends(head)] for head in role.heads}


def following_rules(experiment: Experiment) -> tuple[dict[str, dict[Node, Estimate]], dict[Node, Estimate]]:
    """Return the scores of the circuit's heads by rule, and whether each head beats the outsiders on all its rules."""
    heads = experiment.graph.heads
    scores: dict[str, dict[Node, Estimate]] = {}
    margins: dict[Node, list[Estimate]] = {}
    for role in experiment.roles:
        for rule, sample in rule_scores(experiment, role).items():
            means = sample.mean()
            for head, margin in above_outsiders(experiment, means, role).items():
                scores.setdefault(rule, {})[head] = means[heads.index(head)]
                margins.setdefault(head, []).append(margin)
    if not margins:
        raise NotApplicable(
            "No rule can be compared with outside heads. Give roles `attends_to`, `copies` or `suppresses`."
        )
    return scores, {head: across(np.min, own).map(np.greater, _ROUNDING) for head, own in sorted(margins.items())}


def _copied(experiment: Experiment, label: str) -> str | None:
    """The answer need not stand in the prompt."""
    if label != ANSWER or not experiment.missing_labels([ANSWER]):
        if experiment.model.n_outputs != experiment.model.vocabulary:
            raise NotApplicable("The model's outputs are not its tokens, so no head can copy one. Name `answer`.")
        return _present(experiment, label)
    if not all(example.answers for example in experiment.examples):
        raise NotApplicable("The prompts have no right answers for a head to write. Add the column answer.")
    return None


def attention_positions(experiment: Experiment) -> list[str]:
    """List the labelled positions and, if the user has given none, the last tokens. The first token is left out."""
    labels = aligned_positions(experiment.examples, labelled_only=True)
    if len(labels) == 1 or (
        experiment.model.interface.is_encoder and {*shared_labels(experiment.examples)} <= {CLS, MASK}
    ):
        every = aligned_positions(experiment.examples)
        labels = [label for label in every if label in labels or label in every[-_UNLABELLED:]]
    return [label for label in labels if label != START and any(e.clean.position(label) for e in experiment.examples)]


def _present(experiment: Experiment, label: str) -> str:
    if experiment.missing_labels([label]):
        raise NotApplicable(f"Not every prompt has the position '{label}'. Add a column position:{label}.")
    return label
