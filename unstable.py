"""These names serve the built-in scripts, and are no part of the public interface. Any release may change them.

Importing this module must not import torch.
"""

from circuit_assay.common.caveat import Caveat, coded
from circuit_assay.common.circuits.circuit import GRAPH_LEVELS, LATENT_LEVELS, Pathway, Role
from circuit_assay.common.circuits.files import named_circuit
from circuit_assay.common.diagnosis import repair as repairs
from circuit_assay.common.diagnosis import search
from circuit_assay.common.diagnosis.parts import parts_of
from circuit_assay.common.diagnosis.trials import ablated, alone, distance, points
from circuit_assay.common.evaluation.appearance import Section
from circuit_assay.common.evaluation.metric import About, Assay, BatchedNull, Study, Suite
from circuit_assay.common.evaluation.results import MetricResult
from circuit_assay.common.evaluation.running.claims import choose_claim
from circuit_assay.common.evaluation.scripts import all_protocols
from circuit_assay.common.experiment.experiment import Experiment
from circuit_assay.common.experiment.found_on import as_found_on
from circuit_assay.common.experiment.measurement import Listing
from circuit_assay.common.experiment.setup import fitted
from circuit_assay.common.levels import level_for
from circuit_assay.common.levels.level import Kinship
from circuit_assay.common.methods import alignment, interchange, maps, operations, references, supernodes
from circuit_assay.common.methods.attributions import Attributions, GradientAt
from circuit_assay.common.methods.parts import MOST_UNITS, Parts
from circuit_assay.common.methods.phrases import strength
from circuit_assay.common.methods.references import SIGNIFICANT
from circuit_assay.common.prompts.pairs import Score
from circuit_assay.common.prompts.scores import row_of
from circuit_assay.common.report.numbers import interval, number
from circuit_assay.common.runs import Run
from circuit_assay.common.stats.arithmetic import Array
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
    "About",
    "Array",
    "Assay",
    "Attributions",
    "BatchedNull",
    "Caveat",
    "Edge",
    "GradientAt",
    "Kind",
    "Kinship",
    "Listing",
    "Member",
    "MetricResult",
    "Node",
    "Parts",
    "Pathway",
    "Role",
    "Run",
    "Sample",
    "Score",
    "Section",
    "Study",
    "Suite",
    "Unit",
    "ablated",
    "alignment",
    "all_protocols",
    "alone",
    "as_found_on",
    "choose_claim",
    "coded",
    "direct_effects",
    "distance",
    "fitted",
    "head",
    "interchange",
    "interval",
    "intervals",
    "level_for",
    "maps",
    "named_circuit",
    "number",
    "operations",
    "parts_of",
    "points",
    "prepare",
    "references",
    "repairs",
    "row_of",
    "search",
    "sender_of",
    "stack",
    "strength",
    "supernodes",
]


def direct_effects(experiment: Experiment) -> Sample:
    """Return what each of `graph.senders` writes into each prompt's score, then the biases' and normaliser's parts."""
    from circuit_assay.common.engine.readings import direct

    return experiment.selection.read(direct.direct_effects)
