"""The functions of `circuit_assay`."""

import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from ..errors import InputError
from ..evaluation.keywords import settings_from, shared
from ..evaluation.metric import Study
from ..evaluation.results import Report
from ..evaluation.running import runner
from ..evaluation.scripts import assay_flags
from ..experiment.inputs import InMemory, read_inputs
from ..methods.discovery import Search
from ..report.terminal.progress import TerminalReporter
from ..report.terminal.scorecard import show_any
from .arguments import Measurable, arguments, is_name, script_of, with_functions
from .interactive import InteractiveExperiment
from .result import Result
from .review import Review


def experiment(*, model: Any = None, tokenizer: Any = None, **flags: Any) -> InteractiveExperiment:
    """Load a model, run it on one task's prompts, and return an experiment whose `measure` gives results.

    It takes the keywords of `run`. Bad input raises ValueError.
    """
    reporter = TerminalReporter(bool(flags.pop("debug", False)))
    settings, in_memory = arguments(model, tokenizer, flags, assay_flags())
    inputs = read_inputs(settings, in_memory)
    if len(inputs.specs) > 1:
        raise InputError("An experiment is on one task. Name one in tasks, or use run for several.")
    with reporter, _working_on(in_memory):
        return InteractiveExperiment.start(settings, inputs, reporter)


def run(name: Measurable, *, model: Any = None, tokenizer: Any = None, **flags: Any) -> dict[str, Any]:
    """Run a metric, a protocol, "review" or "audit", and return what its script prints with --json.

    `model` is a name, a TransformerBridge, or a Hugging Face model with its `tokenizer`. The other keywords are the
    script's flags, with underscores. `circuit` may also be a dictionary in the form of a circuit file, `prompts` a list
    of dictionaries or a DataFrame, and `score` a function. Bad input raises ValueError.
    """
    name = with_functions(name, flags)
    script, debug = script_of(name), bool(flags.pop("debug", False))
    if isinstance(script, Study):
        if not is_name(model):
            raise InputError(f"{script.name} loads its own model. Give its name or folder.")
        model = model or script.model
    settings, in_memory = arguments(model, tokenizer, flags, script.flags)
    with TerminalReporter(debug) as reporter, _working_on(in_memory):
        report = runner.run(script, settings, reporter, replace(in_memory, script=not is_name(name)))
    return report.model_dump(mode="json")


def review(*, model: Any = None, tokenizer: Any = None, **flags: Any) -> Review:
    """Answer a reviewer's questions about one claim on one task. It takes the keywords of `run`."""
    if len(settings_from({"tasks": flags.get("tasks")}, shared("tasks")).tasks) > 1:
        raise InputError("A Review is on one task. Name one in tasks, or use run for several.")
    return Review(run("review", model=model, tokenizer=tokenizer, **flags))


def discover(*, model: Any = None, tokenizer: Any = None, **flags: Any) -> dict[str, Any]:
    """Find a circuit for one task, and return it in the form of a circuit file."""
    search = Search.taken_from(flags)
    settings, in_memory = arguments(model, tokenizer, flags, runner.discover_flags())
    with TerminalReporter() as reporter, _working_on(in_memory):
        return runner.discovered(settings, reporter, in_memory, search)[1].document


def show(report: dict[str, Any] | Result | Review) -> None:
    """Print a report, a result or a review as the scripts do."""
    show_any(Report.model_validate(report.to_dict() if isinstance(report, Result | Review) else report))


def _working_on(in_memory: InMemory) -> AbstractContextManager[None]:
    """Set the caller's modes of torch aside, and those of the caller's model."""
    if in_memory.model:
        return in_memory.model.in_use()
    if "torch" not in sys.modules:  # so no mode is on, and a cached result need not wait for the import
        return nullcontext()
    from ..models.compute.modes import usual_modes

    return usual_modes()
