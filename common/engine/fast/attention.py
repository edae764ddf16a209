"""Attention from packed tokens to the keys of their rows."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from ...models.compute.products import upcast
from ...models.layer import Layer
from ...units.hook_points import Signal
from ..packing import Packed


class Attended(NamedTuple):
    """The keys and values at some positions of each row, and the tokens as they lie in those rows.

    The heads of a group count as further queries, so that its keys are read once.
    """

    tokens: Packed
    keys: Float[Tensor, "places groups d_head"]
    values: Float[Tensor, "places groups d_head"]

    def fused(self, layer: Layer, queries: Tensor) -> Float[Tensor, "tokens heads d_head"]:
        q, visible = self._by_group(queries), self.tokens.visible(layer.window)
        if (sharing := q.shape[2] // visible.shape[2]) > 1:
            visible = visible.repeat(1, 1, sharing, 1)
        k, v = self._by_row(self.keys), self._by_row(self.values)
        heads = torch.nn.functional.scaled_dot_product_attention(q, k, v, visible, scale=layer.scale)
        return self.tokens.packed(self._by_head(heads))

    def scores(self, layer: Layer, queries: Tensor) -> Float[Tensor, "tokens heads keys"]:
        products = self._by_head(upcast(self._by_group(queries)) @ upcast(self._by_row(self.keys)).mT)
        cap = layer.cap
        scores = products * layer.scale if cap is None else (products * (layer.scale / cap)).tanh() * cap
        return self.tokens.packed(scores.masked_fill(~self.tokens.visible(layer.window), -torch.inf))

    def mixed(self, pattern: Float[Tensor, "tokens heads keys"]) -> Float[Tensor, "tokens heads d_head"]:
        return self.tokens.packed(self._by_head(self._by_group(pattern).to(self.values) @ self._by_row(self.values)))

    def _by_row(self, tensor: Tensor) -> Float[Tensor, "rows groups keys d_head"]:
        return torch.unflatten(tensor, 0, (len(self.tokens.pad), -1)).transpose(1, 2)

    def _by_group(self, tensor: Float[Tensor, "tokens heads n"]) -> Float[Tensor, "rows groups queries n"]:
        return torch.unflatten(self.tokens.padded(tensor), 1, (self.keys.shape[1], -1)).flatten(2, 3)

    def _by_head(self, tensor: Float[Tensor, "rows groups queries n"]) -> Float[Tensor, "rows heads queries n"]:
        return torch.unflatten(tensor, 2, (-1, self.tokens.pad.shape[1])).flatten(1, 2)


def attend(
    layer: Layer,
    queries: Float[Tensor, "tokens heads d_head"],
    *parts: Attended,
    hooked: Callable[[Signal, Tensor], Tensor] | None = None,
) -> Float[Tensor, "tokens heads d_head"]:
    """The `parts` hold the positions in order. The scores are formed only if they are hooked, capped or in parts."""
    if layer.cap is None and not hooked and not parts[1:]:
        return parts[0].fused(layer, queries)
    own = [part.scores(layer, queries) for part in parts]
    scores = torch.cat(own, -1) if own[1:] else own[0]
    pattern = hooked(Signal.PATTERN, hooked(Signal.SCORES, scores).softmax(-1)) if hooked else scores.softmax(-1)
    return reduce(torch.add, map(Attended.mixed, parts, pattern.split([one.shape[-1] for one in own], -1)))
