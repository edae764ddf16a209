"""Set up control tasks, which test the same circuit on prompts that it should have nothing to do with."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from circuit_assay import Experiment, NotApplicable
from circuit_assay.common.experiment.inputs import PromptSpec, read_controls
from circuit_assay.common.experiment.setup import set_up_beside
from circuit_assay.common.memo import remembered
from circuit_assay.common.settings import Settings
from circuit_assay.common.tasks import DEFAULT_TASKS
from circuit_assay.unstable import InputError

if TYPE_CHECKING:
    from circuit_assay.common.engine.engine import Engine

# A task that declares no mechanisms is assumed to use these.
_USUAL_MECHANISMS = frozenset({"induction", "copying"})


def control_experiments(experiment: Experiment, names: tuple[str, ...] = ()) -> dict[str, Experiment]:
    """Return the control tasks that the model can do. They have other labels, so units are patched at every token."""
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
    if engine.model.interface.is_encoder:
        raise NotApplicable("The built-in control tasks are texts to continue. Give prompt files as --controls.")
    if not engine.model.has_tokenizer:
        raise NotApplicable(
            "The built-in control tasks are English, and the model has no tokenizer. Give files of ids as --controls."
        )
    found = []
    for task in (task for task in DEFAULT_TASKS if not task.mechanisms & mechanisms):
        with suppress(InputError):  # This tokenizer cannot express the task.
            spec = PromptSpec(task.name, task, is_further=True)
            found.append(set_up_beside(engine, spec, settings, engine.prompts.encoder.plain))
    return found
