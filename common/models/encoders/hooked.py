"""One forward pass through an encoder, with PyTorch's own hooks on its modules."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from ...units.components import Taps
from ...units.graph import QKV
from ...units.hook_points import Signal
from ..compute.attention import unrounded_attention
from ..compute.products import upcast
from ..hooked import Hook, HookedPass, Wrapped
from ..taps import INPUT, OUTPUT, PATTERN, SCORES, tap
from .families import EncoderFamily


def taps_of(family: EncoderFamily, layer: int) -> tuple[Taps, Taps]:
    """Return the places at which a layer's attention and its MLP are hooked."""
    added, written = f"{family.out}.{OUTPUT}", f"{family.down}.{OUTPUT}"
    attention = {
        Signal.SCORES: f"{family.attention}.{SCORES}",
        Signal.PATTERN: f"{family.attention}.{PATTERN}",
        Signal.HEADS: f"{family.out}.{INPUT}",
        Signal.ATTENTION: added,
        Signal.ATTENTION_ADDED: added,
        **({Signal.MIDSTREAM: added} if family.norms_before else {}),
    }
    mlp = {
        Signal.MLP_STREAM: f"{family.norms_before[1] if family.norms_before else family.up}.{INPUT}",
        Signal.MLP_INPUT: f"{family.up}.{INPUT}",
        Signal.NEURONS: f"{family.down}.{INPUT}",
        Signal.MLP: written,
        Signal.MLP_ADDED: written,
    }
    one, other = ({signal: (f"blocks.{layer}.{name}",) for signal, name in own.items()} for own in (attention, mlp))
    return one, other


class WrappedEncoder(Wrapped):
    """Its `bridge` is the `EncoderModel` itself."""

    @property
    def blocks(self) -> Any:
        return self.bridge.layers

    def run(self, tokens: Int[Tensor, "rows width"], hooks: Iterable[Hook] = (), **inputs: Any) -> HookedPass:
        return _EncoderPass(self, tokens, hooks, **inputs)

    def down_weight(self, layer: int) -> Tensor:
        weight: Tensor = self.bridge.part(layer, self.bridge.family.down).weight.T
        return weight


class _EncoderPass(HookedPass):
    def logits(self, *last: Hook) -> Float[Tensor, "rows width outputs"]:
        model = self._bridge
        for hook in last:
            self._hooks.points[hook.point].append(hook)
        ends = nn.ModuleDict({"blocks": model.layers, "ln_final": nn.Identity()})  # under TransformerLens's names
        with ExitStack() as cleanup, unrounded_attention(model.dtype):
            for name, function in self._functions(cleanup):
                path, _, place = name.rpartition(".")
                tap(ends.get_submodule(path), place, function, self._tokens.shape, cleanup)
            stream, mask = model.embedded(self._tokens), model.padding(self._tokens)
            for layer, block in enumerate(model.layers):
                if Signal.HEAD_INPUTS.at(layer) in self._hooks.points and model.family.norms_before:
                    self._reroute(layer, cleanup)
                stream = block(stream, mask)
            logits: Tensor = model.unembed(model.final_norm(ends["ln_final"](stream)))
        return logits

    def _reroute(self, layer: int, cleanup: ExitStack) -> None:
        """Give each head's query, key and value a stream of its own."""
        model, projected = self._bridge, list[Tensor]()

        def project(*_: Any) -> None:
            copies = self._stream[:, None, None].expand(-1, len(self._graph.heads_in(layer)), len(QKV), -1)
            projected.extend(self._projected(layer, self._hooks(Signal.HEAD_INPUTS.at(layer), copies)))

        cleanup.enter_context(model.part(layer, model.family.attention).register_forward_pre_hook(project))
        for number, path in enumerate(model.family.qkv):
            replaced = partial(lambda number, _, __, own: projected[number].reshape(own.shape), number)
            cleanup.enter_context(model.part(layer, path).register_forward_hook(replaced))

    def _projected(self, layer: int, streams: Float[Tensor, "tokens heads 3 d"]) -> list[Tensor]:
        model, family, found = self._bridge, self._bridge.family, []
        streams = streams.to(model.part(layer, family.out).weight.device)
        read = model.part(layer, family.norms_before[0])(streams) if family.norms_before else streams
        for path, own in zip(family.qkv, read.unbind(2), strict=True):
            linear = model.part(layer, path)
            product = torch.einsum("thd,hed->the", own, linear.weight.unflatten(0, (streams.shape[1], -1)))
            found.append(product if linear.bias is None else product + linear.bias.view(product.shape[1:]))
        return found

    def attend(self, layer: int, streams: Float[Tensor, "tokens heads 3 d"]) -> Float[Tensor, "tokens heads d_head"]:
        q, k, v = (
            upcast(one).unflatten(0, self._tokens.shape).transpose(1, 2) for one in self._projected(layer, streams)
        )
        mask = self._bridge.padding(self._tokens)
        heads = nn.functional.scaled_dot_product_attention(q, k, v, None if mask is None else mask.to(q))
        return heads.transpose(1, 2).flatten(0, 1).to(streams.dtype)
