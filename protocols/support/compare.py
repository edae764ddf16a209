"""Set up the second circuit of a comparison, on the same prompts as the first."""

from circuit_assay.common.caveat import Caveat, coded
from circuit_assay.common.circuits.files import named_circuit
from circuit_assay.common.errors import NotApplicable
from circuit_assay.common.evaluation.running.claims import choose_claim
from circuit_assay.common.experiment.experiment import Experiment
from circuit_assay.common.experiment.options import Option
from circuit_assay.common.experiment.setup import fitted
from circuit_assay.common.levels import level_for

AGAINST = Option(
    "The other circuit: a published one's name, a file, or heads.",
    check=lambda name, settings, _: named_circuit(name, settings.top_edges),
)


def side_by_side(experiment: Experiment, against: str) -> tuple[Experiment, Experiment, list[Caveat]]:
    """Return an experiment for each circuit, and the warnings about the second.

    Both leave out the prompts on which the second circuit was found.
    """
    level, graph = experiment.level, experiment.graph
    circuit = named_circuit(against, experiment.settings.top_edges)
    if (theirs := level_for(circuit, experiment.settings.level_asked)).name != level.name:
        raise NotApplicable(f"One circuit claims {level.name} and the other {theirs.name}. Choose one --level.")
    own_caveats = experiment.caveats
    circuit, experiment = choose_claim(experiment, circuit)
    other = fitted(experiment, circuit.beside(experiment.circuit))
    if other.engine is not experiment.engine or other.level.size(graph) != level.size(graph):
        raise NotApplicable("The circuits differ in their dictionaries or error terms, so their F has different zeros.")
    if set(other.free) != set(experiment.free):
        raise NotApplicable("The circuits leave different units free, so their F has different zeros. List the same.")
    caveats = *other.caveats[len(own_caveats) :], *coded("untested_parts", level.untested(circuit).values())
    return experiment, other, [caveat._replace(text=f"{circuit.name}: {caveat.text}") for caveat in caveats]
