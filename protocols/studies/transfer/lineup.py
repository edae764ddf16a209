"""Which models a transfer compares, and what each is called."""

import re
from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from circuit_assay.common.errors import InputError
from circuit_assay.common.experiment.inputs import InMemory
from circuit_assay.common.settings import Settings

if TYPE_CHECKING:
    from circuit_assay.common.models.model import Model

_STEP = re.compile(r"(.*)(?:step|checkpoint)[-_]?(\d{1,12})(?!\d)", re.IGNORECASE)


class Entrant(NamedTuple):
    """One of the models."""

    label: str
    name: str
    revision: str | None = None
    loaded: "Model | None" = None

    @property
    def address(self) -> str:
        return f"{self.name}@{self.revision}" if self.revision else self.name


def lineup(settings: Settings, models: Sequence[str], revisions: Sequence[str], in_memory: InMemory) -> list[Entrant]:
    if revisions and settings.revision:
        raise InputError("--revision and --revisions both name revisions. Give one of them.")
    if models and settings.model not in (Settings.model, models[0]):
        raise InputError("--model and --models both name models. List them all in --models.")
    entrants = [
        Entrant(label, model) if isinstance(model, str) else Entrant(label, model.name, loaded=model)
        for label, model in in_memory.models.items()
    ]
    if not entrants:
        each: Sequence[str | None] = revisions or (settings.revision,)
        for name, revision in product(models or [settings.model], each):
            entrant = Entrant("", name, revision)
            entrants.append(entrant._replace(label=revision if revision and not models[1:] else entrant.address))
    if len(entrants) < 2:
        raise InputError("A transfer compares at least two models. List them in --models, or in --revisions.")
    labels = [entrant.label for entrant in entrants]
    for label in (label for label in labels if labels.count(label) > 1):
        raise InputError(f"{label} is listed twice. Name each model once.")
    return entrants


def training_steps(labels: Sequence[str]) -> dict[str, int]:
    """Read names such as step1000 or run/checkpoint-500, if all of them are steps of one run."""
    matches = {label: match for label in labels if (match := _STEP.match(label))}
    steps = {label: int(match[2]) for label, match in matches.items()}
    is_one_run = len({match[1] for match in matches.values()}) == 1
    return steps if is_one_run and len(set(steps.values())) == len(labels) else {}
