"""Which models a transfer compares and what each is called. All are held to the first one's shape and prompts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, NamedTuple, Self

from circuit_assay import Experiment
from circuit_assay.common.experiment.inputs import InMemory, PromptSpec
from circuit_assay.common.experiment.setup import set_up
from circuit_assay.common.models.shapes import Shape, shape_of
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import Settings
from circuit_assay.unstable import InputError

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


@dataclass(frozen=True)
class FirstModel:
    """One task in the first model."""

    label: str
    shape: Shape
    bos_token: str | None
    prompts: Sequence[object]

    @classmethod
    def of(cls, experiment: Experiment, label: str) -> Self:
        return cls(label, shape_of(experiment.model), experiment.prompts.encoder.bos_token, _as_seen(experiment))

    def set_up(
        self, model: "Model", label: str, spec: PromptSpec, settings: Settings, reporter: Reporter
    ) -> Experiment:
        """Set the task up in another model, or refuse that model."""
        if (shape := shape_of(model)) != self.shape:
            raise InputError(f"{label} has {shape}, and {self.label} has {self.shape}. Give models of one shape.")
        # Whether BOS is added by default depends on a model's name, so the first model decides for all.
        settings = settings if settings.chat else replace(settings, bos=bool(self.bos_token))
        try:
            experiment = set_up(model, spec, settings, reporter)
        except InputError as error:
            raise InputError(f"{label} cannot be given the prompts of {self.label}. {error}") from error
        if _as_seen(experiment) == self.prompts:
            return experiment
        if not settings.chat and (own := experiment.prompts.encoder.bos_token) != self.bos_token:
            raise InputError(
                f"{self.label} begins its prompts with {self.bos_token} and {label} with {own}, so the two would not "
                "be tested on the same prompts. Give --no-bos."
            )
        cause = "tokenizers or chat templates" if settings.chat else "tokenizers"
        raise InputError(
            f"The {cause} of {self.label} and {label} turn the prompts or answers into different tokens, so the two "
            "would not be tested on the same prompts. Test each model by itself, with --any-model."
        )


def _as_seen(experiment: Experiment) -> list[object]:
    """The text counts too, since two tokenizers may mean different words by the same ids."""
    decode = experiment.prompts.decode
    return [
        (one.clean, one.twin, one.answers, one.wrong_answers, decode(one.clean.tokens), decode(one.twin.tokens))
        for one in experiment.examples
    ]
