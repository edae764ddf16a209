"""These names serve the built-in scripts, and are no part of the public interface. Any release may change them.

Importing this module must not import torch.
"""

from circuit_assay.common.caveat import Caveat, coded
from circuit_assay.common.circuits.circuit import GRAPH_LEVELS, LATENT_LEVELS, OUTPUT, Circuit, Pathway, Role
from circuit_assay.common.circuits.files import named_circuit
from circuit_assay.common.diagnosis import repair as repairs
from circuit_assay.common.diagnosis import search
from circuit_assay.common.diagnosis.parts import parts_of
from circuit_assay.common.diagnosis.trials import ablated, alone, attributions, distance, points
from circuit_assay.common.errors import InputError
from circuit_assay.common.evaluation.appearance import Section
from circuit_assay.common.evaluation.metric import About, Assay, BatchedNull, Reviewer, Study, Suite
from circuit_assay.common.evaluation.null import TIE
from circuit_assay.common.evaluation.quantities import plain_numbers
from circuit_assay.common.evaluation.results import MetricResult
from circuit_assay.common.evaluation.running.claims import choose_claim
from circuit_assay.common.evaluation.scripts import all_protocols
from circuit_assay.common.experiment.experiment import Experiment
from circuit_assay.common.experiment.found_on import as_found_on
from circuit_assay.common.experiment.measurement import Listing
from circuit_assay.common.experiment.options import Ablation
from circuit_assay.common.experiment.setup import fitted
from circuit_assay.common.files.documents import field_name
from circuit_assay.common.files.text import NotWritten, write_output
from circuit_assay.common.levels import level_for
from circuit_assay.common.levels.ranking import Kinship
from circuit_assay.common.methods import alignment, blocking, interchange, maps, operations, references, supernodes
from circuit_assay.common.methods.attributions import Attributions, GradientAt
from circuit_assay.common.methods.parts import MOST_UNITS, Parts, strongest
from circuit_assay.common.methods.phrases import strength
from circuit_assay.common.methods.ranking import default_scores
from circuit_assay.common.methods.references import SIGNIFICANT
from circuit_assay.common.prompts.pairs import START, Score
from circuit_assay.common.prompts.scores import row_of
from circuit_assay.common.report.numbers import interval, number
from circuit_assay.common.runs import Run
from circuit_assay.common.stats.arithmetic import Array
from circuit_assay.common.stats.estimates import Sample, prepare, stack
from circuit_assay.common.stats.intervals import intervals
from circuit_assay.common.stats.similarity import Cloud, compare, debiased_cka, recentred
from circuit_assay.common.units.directions import Direction
from circuit_assay.common.units.graph import (
    EMBED,
    LOGITS,
    Edge,
    Graph,
    Kind,
    Node,
    head,
    inputs_of,
    mlp,
    parse_node,
    stream,
)
from circuit_assay.common.units.hook_points import Signal
from circuit_assay.common.units.latents import ERROR, Latent
from circuit_assay.common.units.sites import Member, Unit, sender_of

__all__ = [
    "EMBED",
    "ERROR",
    "GRAPH_LEVELS",
    "LATENT_LEVELS",
    "LOGITS",
    "MOST_UNITS",
    "OUTPUT",
    "SIGNIFICANT",
    "START",
    "TIE",
    "Ablation",
    "About",
    "Array",
    "Assay",
    "Attributions",
    "BatchedNull",
    "Caveat",
    "Circuit",
    "Cloud",
    "Direction",
    "Edge",
    "GradientAt",
    "Graph",
    "InputError",
    "Kind",
    "Kinship",
    "Latent",
    "Listing",
    "Member",
    "MetricResult",
    "Node",
    "NotWritten",
    "Parts",
    "Pathway",
    "Reviewer",
    "Role",
    "Run",
    "Sample",
    "Score",
    "Section",
    "Signal",
    "Study",
    "Suite",
    "Unit",
    "ablated",
    "alignment",
    "all_protocols",
    "alone",
    "as_found_on",
    "attributions",
    "blocking",
    "choose_claim",
    "coded",
    "compare",
    "debiased_cka",
    "default_scores",
    "direct_effects",
    "distance",
    "field_name",
    "fitted",
    "head",
    "inputs_of",
    "interchange",
    "interval",
    "intervals",
    "level_for",
    "maps",
    "mlp",
    "named_circuit",
    "number",
    "operations",
    "parse_node",
    "parts_of",
    "plain_numbers",
    "points",
    "prepare",
    "recentred",
    "references",
    "repairs",
    "row_of",
    "search",
    "sender_of",
    "stack",
    "stream",
    "strength",
    "strongest",
    "supernodes",
    "write_output",
]


def direct_effects(experiment: Experiment) -> Sample:
    """Return what each of `graph.senders` writes into each prompt's score, then the biases' and normaliser's parts."""
    from circuit_assay.common.engine.readings import direct

    return experiment.selection.read(direct.direct_effects)
