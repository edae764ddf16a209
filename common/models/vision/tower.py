"""Runs a decoder's vision tower once for each image, and hands its features to the language model."""

from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from cachetools import LRUCache
from jaxtyping import Float, Int
from torch import Tensor

from ...errors import InputError
from ...units.images import MOST_TOKENS
from ...units.vision_families import VISION_FAMILIES
from ..compute.products import multiply_our_way
from ..skeletons import skeleton
from .processor import Processor

_MOST_BYTES = 2**32  # of features on the host. Past that, the least recently used are computed again
_OF_TEXT = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")


class _Encoded(NamedTuple):
    features: Float[Tensor, "tokens entries d"]  # the embedding, and then what is added after each early layer
    grid: Tensor | None


class Tower:
    """A claim is about the language model, so nothing in the tower is patched, and its output can be kept."""

    def __init__(self, model: Any, processor: Processor) -> None:
        """`model` is Hugging Face's."""
        self._model, self.processor, self.family = model, processor, VISION_FAMILIES[model.config.model_type]
        self._known: LRUCache[int, _Encoded] = LRUCache(_MOST_BYTES, lambda one: min(one.features.nbytes, _MOST_BYTES))

    def embedded(self, tokens: Int[Tensor, "*tokens"], table: Any) -> Float[Tensor, "*tokens d"]:
        """`table` embeds the tokens of text."""
        stream: Tensor = table(tokens.clamp(min=0))
        if (of_images := tokens < 0).any():
            stream[of_images.to(stream.device)] = self._features(tokens[of_images])[:, 0].to(stream)
        return stream

    def inputs(
        self, tokens: Int[Tensor, "rows width"], towards: tuple[Tensor, float] | None = None
    ) -> tuple[Tensor, dict[str, Any]]:
        """Return the ids and the further arguments of the model's forward pass.

        What later layers get of the images goes part of the way `towards` what they would get for other tokens.
        """
        if not (of_images := tokens < 0).any():
            return tokens, {}
        own, family = tokens[of_images], self.family
        features = self._features(own).to(tokens.device)
        first, later = features[:, 0], features[:, 1:]
        if towards and family.feeds_later_layers:
            theirs = towards[0][of_images]
            later = later.lerp(self._features(theirs.where(theirs < 0, own))[:, 1:].to(later), towards[1])
        output = SimpleNamespace(
            pooler_output=first if family.stacks_images else [first],
            deepstack_features=[[entry] for entry in later.unbind(1)],
        )
        inputs: dict[str, Any] = {"mm_encoder_outputs": {"image": output}}
        if family.token_types:
            inputs[family.token_types] = of_images.long()
        if family.has_grid:
            grids = [self._encoded(first).grid for first in own[own % MOST_TOKENS == 0].tolist()]
            inputs["image_grid_thw"] = torch.cat([grid for grid in grids if grid is not None]).to(tokens.device)
        return tokens.masked_fill(of_images, self._model.config.image_token_id), inputs

    def positions(self, tokens: Int[Tensor, "rows width"], usual: Int[Tensor, "rows columns"]) -> Tensor:
        """Return the model's own position ids for the tokens at these positions of each row."""
        ids, inputs = self.inputs(tokens)
        if "image_grid_thw" not in inputs:
            return usual
        own, _ = self._model.base_model.get_rope_index(ids, inputs["mm_token_type_ids"], inputs["image_grid_thw"])
        found: Tensor = own.gather(2, usual.clamp(max=tokens.shape[1] - 1).expand(len(own), -1, -1))
        return found

    def _features(self, tokens: Int[Tensor, " tokens"]) -> Float[Tensor, "tokens entries d"]:
        numbers = tokens.cpu() % MOST_TOKENS
        firsts, counts = torch.unique_consecutive(tokens.cpu() - numbers, return_counts=True)
        parts = zip(firsts.tolist(), numbers.split(counts.tolist()), strict=True)
        return torch.cat([self._encoded(first).features[own] for first, own in parts])

    def _encoded(self, first_token: int) -> _Encoded:
        if first_token not in self._known:
            self._known[first_token] = self._encode(first_token)
        return self._known[first_token]

    @cached_property
    def _quick(self) -> Any:
        """No attention pattern of the tower is read, so a copy of its modules can use torch's fused attention."""
        own = skeleton(self._model).eval()
        own.set_attn_implementation("sdpa")
        multiply_our_way(own.base_model, packs=False)
        return own.base_model

    @torch.no_grad()
    def _encode(self, first_token: int) -> _Encoded:
        model, (picture, options) = self._model, self.processor.image_of(first_token)
        made = self.processor.prepared(picture, options, text=[self.processor.own.image_token])
        pixels = {name: value for name, value in made.to(model.device, model.dtype).items() if name not in _OF_TEXT}
        output = self._quick.get_image_features(**pixels, return_dict=True)
        entries = [output.pooler_output, *(output.deepstack_features if self.family.feeds_later_layers else ())]
        features = torch.stack([torch.cat(list(entry)).flatten(0, -2).cpu() for entry in entries], dim=1)
        if len(features) != (count := int((made["input_ids"] == model.config.image_token_id).sum())):
            raise InputError(
                f"The processor writes {count} tokens for an image, and the model makes {len(features)} of it. Use the "
                "model's own processor, with no --processor-option that changes the size of its tiles."
            )
        return _Encoded(features, made.get("image_grid_thw"))
