"""Which circuit an experiment tests."""

from ...caveat import coded
from ...circuits.circuit import NO_CIRCUIT, Circuit
from ...circuits.files import published, published_names
from ...experiment.experiment import Experiment
from ...experiment.found_on import apart_from
from ...experiment.inputs import at_positions_asked
from ...experiment.setup import checked, is_for, with_caveat
from ...levels import level_for
from ...methods.discovery import discover_apart
from ...methods.sides import variable_of
from ...tasks import TASKS


def choose_claim(experiment: Experiment, circuit: Circuit | None) -> tuple[Circuit, Experiment]:
    """If no circuit is given, take the task's published one or else one that is discovered on other prompts.

    The experiment that comes with it has the prompts that are left to test it on.
    """
    if circuit is None and not experiment.settings.discovers and (circuit := _published(experiment)) is None:
        model, level = experiment.model, level_for(NO_CIRCUIT, experiment.settings.level_asked)
        of = "" if level.is_of_graph else f" of {level.name}"
        experiment.reporter.notice(
            f"No circuit{of} is published for {experiment.name} on {model.name}: discovering one."
        )
    if circuit is None:
        return discover_apart(experiment)
    shuffling, variable = experiment.prompts.shuffling, variable_of(experiment.with_circuit(circuit))
    if shuffling and variable not in (None, shuffling.variable):
        experiment = experiment.on_own_engine(experiment.rows, variable)
    for caveat in coded("circuit_file", circuit.caveats):
        experiment = with_caveat(experiment, caveat)
    return at_positions_asked(circuit, experiment.settings), apart_from(experiment, circuit)


def with_any_circuit(experiment: Experiment, circuit: Circuit | None) -> Experiment:
    """For a metric that tests no claim, but can use a circuit's heads and roles. None is discovered unasked."""
    if experiment.settings.discovers:
        circuit, experiment = discover_apart(experiment)
    if circuit := circuit or _published(experiment):
        experiment = checked(experiment, circuit)
    return experiment.with_circuit(circuit or NO_CIRCUIT)


def _published(experiment: Experiment) -> Circuit | None:
    name = experiment.name
    if not level_for(NO_CIRCUIT, experiment.settings.level_asked).is_of_graph:
        return None
    if experiment.task is None or experiment.task is not TASKS.get(name) or name not in published_names():
        return None
    return circuit if is_for(circuit := published(name), experiment.model.name) else None
