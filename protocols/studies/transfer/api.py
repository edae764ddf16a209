"""`transfer` from Python, where the models may be objects."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from circuit_assay.common.api.arguments import arguments, is_name
from circuit_assay.common.api.result import Result
from circuit_assay.common.errors import InputError
from circuit_assay.common.evaluation.running import runner
from circuit_assay.common.evaluation.scripts import find_script
from circuit_assay.common.report.terminal.progress import TerminalReporter

if TYPE_CHECKING:
    from circuit_assay.common.models.model import Model


def transfer(models: Any = None, *, model: Any = None, tokenizer: Any = None, **flags: Any) -> Result:
    """Test one claim on one task in several models of one shape, and compare each with the first.

    `models` is a list of names or loaded models, or a dictionary of them by the labels that they are to have.
    `tokenizer` serves all Hugging Face models among them, and a pair `(model, tokenizer)` brings its own. For
    checkpoints on the hub, give `model` and `revisions`. The other keywords are those of `run`.
    """
    script, debug = find_script("transfer"), bool(flags.pop("debug", False))
    if not is_name(model) or not isinstance(models, Sequence | Mapping | os.PathLike | None):
        raise InputError("Give loaded models as a list or a dictionary, as in transfer([base, tuned], tokenizer=...).")
    are_names = is_name(models) or (isinstance(models, Sequence) and all(map(is_name, models)))
    if not are_names and (model or flags.get("revision") or flags.get("revisions")):
        raise InputError("These models are used as they are. Leave out model, revision and revisions.")
    settings, in_memory = arguments(model, None, flags | ({"models": models} if are_names else {}), script.flags)
    if len(settings.tasks) > 1:
        raise InputError('A Result is on one task. Name one in tasks, or use run("transfer", ...) for several.')
    if not are_names and isinstance(models, Sequence | Mapping):
        in_memory = replace(in_memory, models=_by_label(models, tokenizer))
    with TerminalReporter(debug) as reporter:
        return Result(runner.run(script, settings, reporter, in_memory).model_dump(mode="json"), [{}], {})


def _by_label(models: Sequence[Any] | Mapping[Any, Any], tokenizer: Any) -> dict[str, "Model | str"]:
    from circuit_assay.common.models.loading import borrow

    def taken(model: Any) -> "Model | str":
        if isinstance(model, str | os.PathLike):
            return str(model)
        return borrow(*model) if isinstance(model, tuple) else borrow(model, tokenizer)

    if isinstance(models, Mapping):
        return {str(label): taken(model) for label, model in models.items()}
    found = list(map(taken, models))
    names = [model if isinstance(model, str) else model.name for model in found]
    # A model that was trained in memory still has its base's name.
    labels = (name if names.count(name) == 1 else f"{name} ({number})" for number, name in enumerate(names, 1))
    return dict(zip(labels, found, strict=True))
