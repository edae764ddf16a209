"""An encoder of a known family: a classifier of texts, or a masked language model."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from ...errors import InputError
from ...units.components import Component, Computes
from ...units.graph import LOGITS, Graph, Node
from ..borrowed import Borrowed
from ..compute.attention import unrounded_attention
from ..compute.products import may_pack, multiply_our_way
from ..compute.unembedding import Unembedding
from ..hooked import Wrapped
from ..model import Model
from .families import FAMILIES
from .hooked import WrappedEncoder, taps_of


class EncoderModel(Model):
    """Its `final_norm` is all that its head does before the last linear map, which is a plain norm only in ViT."""

    has_plain_logits = True
    prepends_bos = False
    is_causal = False
    why_not_fast = "it is an encoder"

    def __init__(
        self,
        own: Any,
        tokenizer: Any,
        name: str,
        revision: str | None = None,
        caveats: Sequence[str] = (),
        borrowed: Borrowed | None = None,
    ) -> None:
        config, self.own, self.name = own.config, own, name
        self.family = family = FAMILIES[config.model_type]
        self.layers = own.base_model.get_submodule(family.layers)
        self._transform, self._linear = ((self.interface.fills_mask and family.filler) or family.classifier)(own)
        super().__init__(own, tokenizer, (config.hidden_size, *self._limits), name, revision, caveats, borrowed)
        for module in (module for module in own.modules() if hasattr(module, "chunk_size_feed_forward")):
            module.chunk_size_feed_forward = 0  # a hook must see all tokens at once
        multiply_our_way(self.layers, may_pack(self.layers))
        n_heads, is_a_sum, components = config.num_attention_heads, bool(family.norms_before), []
        for layer in range(len(self.layers)):
            width, taps = self.part(layer, family.out).in_features // n_heads, taps_of(family, layer)
            components.append(Component(layer, Computes.ATTENTION, n_heads, width, is_a_sum, taps[0]))
            components.append(Component(layer, Computes.MLP, 1, self.width, is_a_sum, taps[1]))
        self.graph = Graph(tuple(components))
        self._set_up_input()

    @property
    def _limits(self) -> tuple[int, int]:
        """Its vocabulary and its context."""
        config = self.own.config
        unused = config.pad_token_id + 1 if self.family.counts_from_padding else 0
        return config.vocab_size, config.max_position_embeddings - unused

    def _set_up_input(self) -> None:
        if not self.has_tokenizer or not self.tokenizer.is_fast or not self.tokenizer.sep_token_id:
            raise InputError(f"{self.name} needs its own tokenizer. Save that beside it, or give it as tokenizer=.")
        self.tokenizer.bos_token = self.tokenizer.cls_token  # which a text's digest leaves out
        trial = self.tokenizer("a", "a", return_token_type_ids=None)
        self._has_types = any(trial.get("token_type_ids", ())) and hasattr(self.own.config, "type_vocab_size")
        tokens = torch.tensor([trial["input_ids"]])
        if self._has_types and self._inputs(tokens)["token_type_ids"].tolist() != [trial["token_type_ids"]]:
            raise InputError(f"The tokenizer of {self.name} marks a second text in an unknown way. Use another.")
        self.trial_tokens = self.trial_tokens.clamp(min=1)

    def part(self, layer: int, path: str) -> Any:
        return self.layers[layer].get_submodule(path)

    def _inputs(self, tokens: Int[Tensor, "rows width"]) -> dict[str, Tensor]:
        """A second text begins after the first separator, so the tokens say which type each of them has."""
        if not self._has_types:
            return {"input_ids": tokens}
        is_separator = (tokens == self.tokenizer.sep_token_id).long()
        types = (is_separator.cumsum(1) - is_separator).clamp(max=self.own.config.type_vocab_size > 1)
        return {"input_ids": tokens, "token_type_ids": types}

    def embedded(self, tokens: Int[Tensor, "rows width"]) -> Float[Tensor, "rows width d"]:
        stream: Tensor = self.own.base_model.embeddings(**self._inputs(tokens))
        return stream

    def padding(self, tokens: Int[Tensor, "rows width"]) -> Float[Tensor, "rows 1 1 width"] | None:
        """Return what is added to the attention scores. A batch fills its rows with 0, in which no text ends."""
        if not (is_filled := (tokens != 0).flip(1).cumsum(1).flip(1) == 0).any():
            return None
        return is_filled[:, None, None].to(self.dtype) * torch.finfo(self.dtype).min

    @property
    def wrapped(self) -> Wrapped:
        return WrappedEncoder(self, self.graph)

    def takes_edges(self, receiver: Node) -> bool:
        return self.has_midstream

    @property
    def has_midstream(self) -> bool:
        return bool(self.family.norms_before)

    @property
    def why_no_edges(self) -> str:
        return (
            f"In {self.name} a norm follows each sum, so what a head or an MLP writes is no term of the later streams, "
            "and neither an edge nor a direct path has an effect of its own."
        )

    @property
    def centres(self) -> bool:
        return True

    @property
    def n_outputs(self) -> int:
        return self._linear.out_features

    @property
    def final_norm(self) -> Callable[[Tensor], Tensor]:
        return lambda stream: self._transform(stream.to(self._linear.weight.device)).to(stream.device)

    @cached_property
    def unembed(self) -> Unembedding:
        return Unembedding(self._linear.weight, self._linear.bias)

    def logits_of(self, stream: Tensor, tokens: Sequence[Sequence[int]]) -> Tensor:
        self.require_edges(into=[LOGITS])  # its callers take a head's output out of the last stream
        return super().logits_of(stream, tokens)

    def own_logits(self, tokens: Tensor) -> Tensor:
        with unrounded_attention(self.dtype):
            logits: Tensor = self.own(**self._inputs(tokens)).logits
        return logits[:, 0] if self.interface.fills_mask else logits

    @torch.no_grad()
    def first_stream(self, tokens: Tensor) -> Tensor:
        return self.embedded(tokens)

    def output_weight(self, layer: int) -> Tensor:
        return torch.unflatten(self.part(layer, self.family.out).weight.T, 0, self.graph.head_shape(layer))

    def output_bias(self, layer: int) -> Tensor | None:
        bias: Tensor | None = self.part(layer, self.family.out).bias
        return bias
