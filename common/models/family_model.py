"""A model of a known family. It needs no trial run, and no TransformerLens unless hooks are asked for."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..units.components import Component, Computes
from ..units.graph import Graph, Node
from ..units.hook_points import HookPoint, Signal
from .borrowed import Borrowed
from .compute.attention import unrounded_attention
from .compute.unembedding import Unembedding
from .hooked import Wrapped
from .model import Model, on_own_device


class FamilyModel(Model):
    """Its wiring is read from `blocks`."""

    has_plain_logits = True

    def __init__(
        self,
        own: Any,
        tokenizer: Any,
        name: str,
        revision: str | None = None,
        caveats: Sequence[str] = (),
        borrowed: Borrowed | None = None,
    ) -> None:
        config = own.config.get_text_config()
        sizes = config.hidden_size, config.vocab_size, config.max_position_embeddings
        super().__init__(own, tokenizer, sizes, name, revision, caveats, borrowed)
        self._layers, self._hooked, components = self.blocks.layers, list[Model](), []
        for index, layer in enumerate(self._layers):
            # A norm after attention would scale the output's bias, though that belongs to no head.
            adds_straight = layer.norm_after_attention is None or layer.out.bias is None
            components.append(Component(index, Computes.ATTENTION, layer.n_heads, layer.d_head, adds_straight))
            components.append(Component(index, Computes.MLP, 1, self.width, adds_straight))
        self.graph = Graph(tuple(components), self.blocks.parallel)

    @property
    def wrapped(self) -> Wrapped:
        if not self._hooked:
            from .bridges import hooked_copy

            with self.in_use():
                self._hooked.append(hooked_copy(self.own, self.tokenizer, self.name))
        return self._hooked[0].wrapped

    @property
    def prepends_bos(self) -> bool:
        return self.blocks.family.prepends_bos and self.has_bos

    def takes_edges(self, receiver: Node) -> bool:
        """Hooks may be in use because the model is not what its family says. Its trial run then has the last word."""
        if self.couples_heads:
            return self.graph.components[0].adds_straight
        return all(hooked.takes_edges(receiver) for hooked in self._hooked)

    @property
    def has_midstream(self) -> bool:
        return not self.graph.parallel and all(hooked.has_midstream for hooked in self._hooked)

    @property
    def is_causal(self) -> bool:
        return all(hooked.is_causal for hooked in self._hooked)

    @property
    def known_neurons(self) -> list[int] | None:
        return None if self._hooked else [layer.down.weight.shape[1] for layer in self._layers]

    @property
    def couples_heads(self) -> bool:
        return self._layers[0].norm_after_attention is not None

    @cached_property
    def final_norm(self) -> Callable[[Tensor], Tensor]:
        return on_own_device(self.blocks.final_norm.module)

    @cached_property
    def unembed(self) -> Unembedding:
        head, config = self.own.get_output_embeddings(), self.own.config
        is_capped = config.model_type in ("gemma2", "gemma3_text")
        return Unembedding(head.weight, head.bias, config.final_logit_softcapping if is_capped else None)

    def own_logits(self, tokens: Tensor) -> Tensor:
        ids, inputs = self.inputs(tokens)
        with unrounded_attention(self.dtype):
            logits: Tensor = self.own(ids, use_cache=False, logits_to_keep=1, **inputs).logits[:, -1]
        return logits

    @torch.no_grad()
    def first_stream(self, tokens: Tensor) -> Tensor:
        return self.blocks.embed(tokens, torch.arange(tokens.shape[1], device=tokens.device))

    def output_weight(self, layer: int) -> Tensor:
        weight, gain = self._layers[layer].out.weight.T, self.gain_after(Signal.HEADS.at(layer))
        return torch.unflatten(
            weight if gain is None else weight * gain.to(weight), 0, (self._layers[layer].n_heads, -1)
        )

    def gain_after(self, point: HookPoint) -> Tensor | None:
        layer = self._layers[point.layer]
        norm = layer.norm_after_attention if point.signal < Signal.MIDSTREAM else layer.norm_after_mlp
        return norm.gain if norm else None

    def as_written(self, layer: int, heads: Tensor) -> Tensor:
        own = self._layers[layer]
        if own.norm_after_attention is None:
            return heads
        return (heads * own.norm_after_attention.scale(own.out(heads.flatten(1)))[:, None]).to(heads)

    def output_bias(self, layer: int) -> Tensor | None:
        return self._layers[layer].out.bias
