"""One forward pass through TransformerLens's hooks. No other module knows TransformerLens's names for them."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from ..units.graph import LOGITS, QKV
from ..units.hook_points import HookPoint, Signal
from .compute.attention import unrounded_attention

_NAMES = {
    Signal.STREAM: "hook_in",
    Signal.QUERIES: "attn.q.hook_out",
    Signal.KEYS: "attn.k.hook_out",
    Signal.HEADS: "attn.hook_z",
    Signal.ATTENTION: "attn.hook_out",
    Signal.ATTENTION_ADDED: "hook_attn_out",
    Signal.MIDSTREAM: "hook_attn_out",
    Signal.MLP_STREAM: "ln2.hook_in",
    Signal.NORMALIZED: "ln2.hook_normalized",
    Signal.MLP_INPUT: "mlp.hook_in",
    Signal.NEURONS: "mlp.out.hook_in",  # hook_post would be the output of a mixture of experts
    Signal.MLP: "mlp.hook_out",
    Signal.MLP_ADDED: "hook_mlp_out",
}


class Hook(NamedTuple):
    """Reads or changes one of the model's vectors, on either back end.

    The function gets the vector of some tokens, which lie along its first axis, and their places in the batch.
    """

    point: HookPoint
    function: Callable[[Tensor, Tensor], Tensor]


class Hooks:
    """The hooks of one pass over the tokens at `places`. Those at one hook point run in the order given."""

    def __init__(self, hooks: Iterable[Hook], places: Int[Tensor, " tokens"]) -> None:
        self._places = places
        self.points: dict[HookPoint, list[Hook]] = defaultdict(list)
        for hook in hooks:
            self.points[hook.point].append(hook)

    def __call__(self, point: HookPoint, vector: Tensor) -> Tensor:
        for hook in self.points.get(point, ()):
            vector = hook.function(vector, self._places)
        return vector


def keeping(points: Iterable[HookPoint], kept: dict[HookPoint, Tensor]) -> list[Hook]:
    """Return hooks that put the vectors at these hook points into `kept`."""
    return [Hook(point, partial(_keep, kept, point)) for point in points]


def _keep(kept: dict[HookPoint, Tensor], point: HookPoint, vector: Tensor, places: Tensor) -> Tensor:
    kept[point] = vector
    return vector


class HookedPass:
    """Runs the model on some tokens with hooks. A hook at a point that the model lacks is never called."""

    def __init__(self, bridge: Any, tokens: Int[Tensor, "rows width"], hooks: Iterable[Hook] = ()) -> None:
        self._bridge, self._tokens = bridge, tokens
        self.places = torch.arange(tokens.numel(), device=tokens.device)
        self._hooks = Hooks(hooks, self.places)
        self._calls: dict[int, tuple[tuple[Any, ...], dict[str, Any]]] = {}
        self._rerouted: Tensor | None = None
        self._repeating = self._ends_early = False

    def logits(self) -> Float[Tensor, "rows width vocabulary"]:
        blocks, known = self._bridge.blocks, self._bridge.hook_dict
        points = {*self._hooks.points, *map(Signal.STREAM.at, range(len(blocks)))}
        points |= {Signal.HEADS.at(layer) for layer, signal in points if signal == Signal.HEAD_INPUTS}
        functions: list[tuple[str, Callable[[Tensor], Tensor]]] = [("ln_final.hook_in", self._final)]
        for point in sorted(point for point in points if point.layer < len(blocks) and point.signal in _NAMES):
            lacks_norm = point.signal == Signal.MLP_STREAM and _reads_raw_stream(blocks[point.layer])
            name = _NAMES[Signal.MLP_INPUT if lacks_norm else point.signal]
            functions.append((f"blocks.{point.layer}.{name}", partial(self._at, point)))
        with ExitStack() as cleanup:
            for layer, block in enumerate(blocks):
                before = partial(self._before_attention, layer)
                cleanup.enter_context(block.attn.register_forward_pre_hook(before, with_kwargs=True))
            hooks = [(name, partial(self._flat, function)) for name, function in functions if name in known]
            with self._bridge.hooks(fwd_hooks=hooks):
                return bridge_logits(self._bridge, self._tokens)

    def final_stream(self) -> Float[Tensor, "tokens d"]:
        """Return what the logits read. The pass ends there."""
        self._ends_early = True
        try:
            self.logits()
        except _Reached as reached:
            stream: Tensor = reached.args[0]
        return stream

    def logits_at(self, places: Tensor, unembed: Callable[[Tensor], Tensor]) -> Float[Tensor, "places vocabulary"]:
        """Serve a model that does more to its logits. Only the places are unembedded, and by this function."""
        head = self._bridge.unembed
        with (
            head.register_forward_pre_hook(lambda _, args: args[0].flatten(0, 1)[None, places.to(args[0].device)]),
            head.register_forward_hook(lambda _, args, __: unembed(args[0])),
        ):
            return self.logits()[0]

    def attend(self, layer: int, streams: Float[Tensor, "tokens heads 3 d"]) -> Float[Tensor, "tokens heads d_head"]:
        """Repeat the layer's attention with an input of its own for each head's query, key and value.

        Heads that share keys and values take turns, so that a change reaches one head alone.
        """
        block, n_heads = self._bridge.blocks[layer], streams.shape[1]
        streams = streams.to(block.attn.W_Q.device)
        if _reads_raw_stream(block):  # each head's turn is the whole layer on that head's inputs
            modules = [getattr(block.attn, name).original_component for name in "qkv"]
            each = (
                [module(own) for module, own in zip(modules, inputs.unbind(1), strict=True)]
                for inputs in streams.unbind(1)
            )
            turns = [self._repeat_attention(layer, *qkv).unflatten(1, (n_heads, -1)) for qkv in each]
            return torch.stack([turn[:, head] for head, turn in enumerate(turns)], dim=1)
        sharing = n_heads // (self._bridge.cfg.n_key_value_heads or n_heads)
        # A shortformer adds its positions to what the queries and keys read, and not to the stream.
        positions, projected = self._calls[layer][1].get("shortformer_pos_embed"), []
        for name, stream in zip("QKV", block.ln1.original_component(streams).unbind(2), strict=True):
            if positions is not None and name != "V":
                stream = stream + positions.flatten(0, 1)[:, None]
            weight, bias = getattr(block.attn, f"W_{name}"), getattr(block.attn, f"b_{name}", None)
            repeats = n_heads // len(weight)
            product = torch.einsum("thd,hde->the", stream, weight.repeat_interleave(repeats, dim=0))
            projected.append(product if bias is None else product + bias.repeat_interleave(repeats, dim=0))
        queries, keys, values = projected
        turns = [
            self._repeat_attention(layer, queries, keys[:, turn::sharing], values[:, turn::sharing])[:, turn::sharing]
            for turn in range(sharing)
        ]
        return torch.stack(turns, dim=2).flatten(1, 2)

    def _repeat_attention(self, layer: int, *qkv: Tensor) -> Tensor:
        attention, (args, kwargs) = self._bridge.blocks[layer].attn, self._calls[layer]
        outputs: list[Tensor] = []
        with ExitStack() as cleanup:
            for module, value in zip((attention.q, attention.k, attention.v), qkv, strict=True):
                cleanup.enter_context(
                    module.register_forward_hook(lambda _, __, old, new=value: new.reshape(old.shape))
                )
            cleanup.enter_context(attention.o.hook_in.register_forward_hook(lambda _, __, z: outputs.append(z)))
            self._repeating = True
            cleanup.callback(setattr, self, "_repeating", False)
            cleanup.enter_context(unrounded_attention(qkv[0].dtype))
            attention.forward(*args, **kwargs)
        return outputs[0].reshape(qkv[0].shape)

    def _flat(self, function: Callable[[Tensor], Tensor], value: Tensor, hook: Any) -> Tensor:
        return value if self._repeating else function(value.reshape(len(self.places), -1)).reshape(value.shape)

    def _at(self, point: HookPoint, vector: Tensor) -> Tensor:
        if point.signal == Signal.MIDSTREAM:  # it has no hook of its own, so the change goes with the attention's
            stream = self._stream.to(vector.device)
            return self._hooks(point, stream + vector) - stream
        if point.signal == Signal.HEADS:
            vector = vector.unflatten(1, (self._bridge.cfg.n_heads, -1)) if self._rerouted is None else self._rerouted
        vector = self._hooks(point, vector)
        if point.signal == Signal.STREAM:
            self._stream: Tensor = vector
        return vector

    def _before_attention(self, layer: int, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._calls[layer], self._rerouted = (args, kwargs), None
        if (point := Signal.HEAD_INPUTS.at(layer)) in self._hooks.points:
            copies = self._stream[:, None, None].expand(-1, self._bridge.cfg.n_heads, len(QKV), -1)
            self._rerouted = self.attend(layer, self._hooks(point, copies))

    def _final(self, stream: Tensor) -> Tensor:
        stream = self._hooks(LOGITS.reads, self._hooks(Signal.STREAM.at(len(self._bridge.blocks)), stream))
        if self._ends_early:
            raise _Reached(stream)
        return stream


def bridge_logits(bridge: Any, tokens: Int[Tensor, "rows width"]) -> Float[Tensor, "rows width vocabulary"]:
    with unrounded_attention(next(bridge.original_model.parameters()).dtype):
        logits: Tensor = bridge(tokens, use_cache=False)
    return logits


def _reads_raw_stream(block: Any) -> bool:
    """OLMo-2 does. Its only norms come after attention and the MLP, and across all heads' queries and keys."""
    return "ln1_post" in block.submodules and "ln1" not in block.submodules


def attention_patterns(bridge: Any, tokens: Int[Tensor, "rows width"]) -> list[Float[Tensor, "rows heads query key"]]:
    """Return a pattern for each layer, or none if the model does not expose them."""
    patterns: list[Tensor] = []
    names = (f"blocks.{layer}.attn.hook_pattern" for layer in range(len(bridge.blocks)))
    hooks = [(name, lambda pattern, hook: patterns.append(pattern)) for name in names if name in bridge.hook_dict]
    with bridge.hooks(fwd_hooks=hooks):
        bridge_logits(bridge, tokens)
    return patterns


class _Reached(Exception):
    pass


@torch.no_grad()
def first_stream(bridge: Any, tokens: Int[Tensor, "rows width"]) -> Float[Tensor, "rows width d"]:
    """Return what the first block reads: the embeddings after any scale, norm or projection. No block runs."""
    streams: list[Tensor] = []

    def stop(stream: Tensor, hook: Any) -> None:
        streams.append(stream)
        raise _Reached

    with suppress(_Reached), bridge.hooks(fwd_hooks=[("blocks.0.hook_in", stop)]):
        bridge(tokens, use_cache=False)
    return streams[0]
