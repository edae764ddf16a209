"""These names serve the built-in scripts, and are no part of the public interface. Any release may change them.

Code that only one script needs is in `protocols/support/`. Importing this module must not import torch.
"""

from circuit_assay.common.circuits.circuit import GRAPH_LEVELS, LATENT_LEVELS, Pathway, Role
from circuit_assay.common.diagnosis.trials import ablated, alone, points
from circuit_assay.common.evaluation.metric import BatchedNull, Study
from circuit_assay.common.evaluation.results import MetricResult
from circuit_assay.common.experiment.experiment import Experiment
from circuit_assay.common.methods import alignment, interchange, maps, operations, probes, references, supernodes
from circuit_assay.common.methods.attributions import Attributions, GradientAt
from circuit_assay.common.methods.parts import MOST_UNITS, Parts
from circuit_assay.common.methods.phrases import strength
from circuit_assay.common.methods.references import SIGNIFICANT
from circuit_assay.common.prompts.pairs import Score
from circuit_assay.common.stats.estimates import Sample, prepare, stack
from circuit_assay.common.stats.intervals import intervals
from circuit_assay.common.units.graph import EMBED, Edge, Kind, Node, head
from circuit_assay.common.units.sites import Member, Unit, sender_of

__all__ = [
    "EMBED",
    "GRAPH_LEVELS",
    "LATENT_LEVELS",
    "MOST_UNITS",
    "SIGNIFICANT",
    "Attributions",
    "BatchedNull",
    "Edge",
    "GradientAt",
    "Kind",
    "Member",
    "MetricResult",
    "Node",
    "Parts",
    "Pathway",
    "Role",
    "Score",
    "Study",
    "Unit",
    "ablated",
    "alignment",
    "alone",
    "direct_effects",
    "head",
    "interchange",
    "intervals",
    "maps",
    "operations",
    "points",
    "prepare",
    "probes",
    "references",
    "sender_of",
    "stack",
    "strength",
    "supernodes",
]


def direct_effects(experiment: Experiment) -> Sample:
    """Return what each of `graph.senders` writes into each prompt's score, then the biases' and normaliser's parts."""
    from circuit_assay.common.engine.readings import direct

    return experiment.selection.read(direct.direct_effects)
