"""Control tasks: the same circuit on prompts that it should have nothing to do with."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from ..errors import InputError, NotApplicable
from ..experiment.experiment import Experiment
from ..experiment.inputs import PromptSpec, read_controls
from ..experiment.setup import set_up_beside
from ..memo import remembered
from ..settings import Settings
from ..tasks import DEFAULT_TASKS

if TYPE_CHECKING:
    from ..engine.engine import Engine

_USUAL_MECHANISMS = frozenset({"induction", "copying"})  # assumed of a task that we know nothing about


def control_experiments(experiment: Experiment, names: tuple[str, ...] = ()) -> dict[str, Experiment]:
    """Other tasks have other position labels, so the heads are patched everywhere in them."""
    own = (experiment.task and experiment.task.mechanisms) or _USUAL_MECHANISMS
    circuit = experiment.circuit.everywhere()
    controls = {
        control.name: replace(control, circuit=circuit, level=experiment.level).first(experiment.max_prompts)
        for control in _candidates(experiment.engine, names, experiment.settings, own)
        if control.gap.differs_from_zero and control.gap.point > 0
    }
    if not controls:
        raise NotApplicable("The model does none of the control tasks. Name some that it does with --controls.")
    return controls


@remembered
def _candidates(
    engine: "Engine", names: tuple[str, ...], settings: Settings, mechanisms: frozenset[str]
) -> list[Experiment]:
    if named := read_controls(names, settings):
        return [set_up_beside(engine, spec, settings) for spec in named]
    found = []
    for task in (task for task in DEFAULT_TASKS if not task.mechanisms & mechanisms):
        with suppress(InputError):  # this tokenizer cannot express the task
            found.append(set_up_beside(engine, PromptSpec.of(task), settings, plain=True))
    return found
