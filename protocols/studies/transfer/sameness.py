"""Holds every model to the first one's shape and prompts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from circuit_assay import Experiment
from circuit_assay.common.errors import InputError
from circuit_assay.common.experiment.inputs import PromptSpec
from circuit_assay.common.experiment.setup import set_up
from circuit_assay.common.models.shapes import Shape, shape_of
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import Settings

if TYPE_CHECKING:
    from circuit_assay.common.models.model import Model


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
