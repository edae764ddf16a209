"""Chooses a back end that gives the model's own logits."""

from collections.abc import Callable
from functools import cached_property, partial

import torch

from ..errors import InputError
from ..interventions import Source
from ..models.model import Model
from ..prompts.pairs import END, START, Example, Text, Tokens
from ..units.images import is_of_image
from .backend import Backend
from .batch import Batch
from .fast.backend import FastBackend
from .hooks import HooksBackend


class BackendChoice:
    """Some faults, such as a wrong attention window, show only from some length on, so longer prompts renew it."""

    def __init__(self, name: str, model: Model, notify: Callable[[str], None]) -> None:
        self._choose, self._choose_hooks = (partial(_choose, own, model, notify) for own in (name, "hooks"))
        self._longest: dict[bool, Tokens] = {False: tuple(model.trial_tokens[0].tolist())}  # with an image, or not
        self.backend = self._choose(self._longest[False])

    @cached_property
    def hooks(self) -> Backend:
        """The hooks back end, for what the fast one cannot do."""
        if self.backend.name == "hooks":
            return self.backend
        return list(map(self._choose_hooks, self._longest.values())).pop()

    def changes_for(self, prompt: Tokens) -> bool:
        """Check the back end before this prompt is run, and say whether another has taken its place."""
        if len(prompt) <= len(self._longest.get(has_image := any(map(is_of_image, prompt)), ())):
            return False
        backend = (self._choose_hooks if self.backend.name == "hooks" else self._choose)(prompt)
        self._longest[has_image] = prompt
        vars(self).pop("hooks", None)
        if changed := backend.name != self.backend.name:
            self.backend = backend
        return changed


def _choose(name: str, model: Model, notify: Callable[[str], None], prompt: Tokens) -> Backend:
    if name != "hooks":
        reason = model.why_not_fast
        if model.tower and model.tower.family.token_types and any(map(is_of_image, prompt)):
            reason = reason or "it treats an image's tokens unlike those of text"
        if reason is None and _agrees(fast := FastBackend(model), model, prompt):
            return fast
        reason = reason or "its logits differ from the model's own"
        if name == "fast":
            raise InputError(f"--backend fast cannot run {model.name}: {reason}. Use --backend hooks.")
    if not _agrees(hooks := HooksBackend(model), model, prompt):
        remedy = "Try --backend fast." if name == "hooks" and not model.why_not_fast else "Choose another --model."
        remedy = "Remove the hooks that are on it." if model.has_hooks else remedy
        runner = "A pass through its layers" if model.interface.is_encoder else "TransformerLens"
        raise InputError(
            f"{runner} does not give {model.name}'s own logits on {len(prompt)} tokens, so its hooks would test "
            f"another model. {remedy}"
        )
    if model.has_hooks and model.is_causal and len(prompt) > 1 and not _agrees(hooks, model, prompt, prompt[:-1]):
        raise InputError(
            f"The hooks on {model.name} act otherwise in a padded batch than on one prompt, as one on the last "
            "position does. Make them treat all rows and positions alike, or remove them."
        )
    if name != "hooks" and not model.interface.is_encoder:  # which has no faster one
        notify(f"Using the slower hooks back end. The fast one cannot run {model.name}: {reason}.")
    return hooks


@torch.no_grad()
def _agrees(backend: Backend, model: Model, *prompts: Tokens) -> bool:
    """The model reads each prompt alone, and the back end reads them in one batch."""
    scored_at = START if model.interface.is_encoder else END
    source = Source(tuple(Text(prompt, scored_at=scored_at) for prompt in prompts))
    examples = [Example(text, text, (), ()) for text in source.texts]
    with model.in_use():
        batch = Batch(examples, tuple(range(len(prompts))), source, model.device)
        own = torch.cat([model.own_logits(torch.tensor([prompt], device=model.device)) for prompt in prompts])
        # An overflow is reported by the metrics, with its remedy.
        return not own.isfinite().all() or model.predict_alike(own, model.logits_from(backend.forward(batch).output))
