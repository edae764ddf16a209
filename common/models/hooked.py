"""One forward pass through TransformerLens's hooks. No other module names a hook."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from ..units.graph import EMBED, LOGITS, Kind
from ..units.latents import Point, Signal
from ..units.sites import Stage

_HOOKS = {
    Signal.HEADS: "attn.hook_z",
    Signal.ATTENTION: "attn.hook_out",
    Signal.ATTENTION_ADDED: "hook_attn_out",
    Signal.MIDSTREAM: "hook_attn_out",
    Signal.NORMALIZED: "ln2.hook_normalized",
    Signal.MLP_INPUT: "mlp.hook_in",
    Signal.NEURONS: "mlp.out.hook_in",  # hook_post would be the output of a mixture of experts
    Signal.MLP: "mlp.hook_out",
    Signal.MLP_ADDED: "hook_mlp_out",
}


class Tap(NamedTuple):
    """Reads or changes one of the model's vectors. `edit` takes it for some tokens, and their places."""

    point: Point
    edit: Callable[[Tensor, Tensor], Tensor]


def through(taps: Sequence[Tap], point: Point, vector: Float[Tensor, "tokens d"], places: Tensor) -> Tensor:
    for tap in taps:
        vector = tap.edit(vector, places) if tap.point == point else vector
    return vector


class HookedPass:
    """Keeps every stage's output. Subclasses change outputs and inputs, which have tokens on their first axis."""

    def __init__(self, bridge: Any, taps: Sequence[Tap] = ()) -> None:
        self._bridge, self._taps = bridge, taps
        self.streams: list[Tensor] = []
        self.heads: list[Tensor] = []
        self.mlps: list[Tensor] = []
        self._calls: dict[int, tuple[tuple[Any, ...], dict[str, Any]]] = {}
        self._rerouted: Tensor | None = None
        self._repeating = self._ends_early = False

    def on_output(self, stage: Stage, output: Tensor) -> Tensor:
        return output

    def on_input(self, stage: Stage, stream: Float[Tensor, "tokens d"]) -> Float[Tensor, "tokens d"]:
        """What an MLP or the logits read."""
        return stream

    def head_inputs(self, layer: int, stream: Float[Tensor, "tokens d"]) -> Float[Tensor, "tokens heads 3 d"] | None:
        """What each head's query, key and value read, if not the stream itself."""
        return None

    def __call__(
        self, tokens: Int[Tensor, "rows width"], shift: Float[Tensor, "tokens d"] | None = None
    ) -> Float[Tensor, "rows width vocabulary"]:
        """`shift` is added to the embeddings."""
        edits: dict[str, Callable[[Tensor], Tensor]] = {"ln_final.hook_in": self._final}
        with ExitStack() as cleanup:
            for layer, block in enumerate(self._bridge.blocks):
                edits[f"blocks.{layer}.hook_in"] = partial(self._stream, layer, shift)
                edits[f"blocks.{layer}.attn.hook_z"] = partial(self._heads, layer)
                reader = "mlp" if _reads_raw_stream(block) else "ln2"
                edits[f"blocks.{layer}.{reader}.hook_in"] = partial(self.on_input, Stage(layer, Kind.MLP))
                edits[f"blocks.{layer}.hook_mlp_out"] = partial(self._mlp, layer)
                before = partial(self._before_attention, layer)
                cleanup.enter_context(block.attn.register_forward_pre_hook(before, with_kwargs=True))
            self._places, known = torch.arange(tokens.numel(), device=tokens.device), self._bridge.hook_dict
            inner = sorted({tap.point for tap in self._taps if tap.point.signal != Signal.STREAM})
            tapped = [(f"blocks.{point.layer}.{_HOOKS[point.signal]}", partial(self._tapped, point)) for point in inner]
            named: list[tuple[str, Callable[[Tensor], Tensor]]] = [*tapped, *edits.items()]
            hooks = [(name, partial(self._flat, edit, tokens.numel())) for name, edit in named if name in known]
            with self._bridge.hooks(fwd_hooks=hooks):
                logits: Tensor = self._bridge(tokens, use_cache=False)
        return logits

    def final_stream(self, tokens: Int[Tensor, "rows width"], shift: Tensor | None) -> Float[Tensor, "tokens d"]:
        """What the logits read. The pass ends there."""
        self._ends_early = True
        try:
            self(tokens, shift)
        except _Reached as reached:
            stream: Tensor = reached.args[0]
        return stream

    def logits_at(
        self,
        tokens: Int[Tensor, "rows width"],
        shift: Tensor | None,
        places: Tensor,
        unembed: Callable[[Tensor], Tensor],
    ) -> Float[Tensor, "places vocabulary"]:
        """For a model that does more to its logits. Only the places are unembedded, and by this function."""
        head = self._bridge.unembed
        with (
            head.register_forward_pre_hook(lambda _, args: args[0].flatten(0, 1)[None, places.to(args[0].device)]),
            head.register_forward_hook(lambda _, args, __: unembed(args[0])),
        ):
            return self(tokens, shift)[0]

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
        projected = []
        for name, stream in zip("QKV", block.ln1.original_component(streams).unbind(2), strict=True):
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
            attention.forward(*args, **kwargs)
        return outputs[0].reshape(qkv[0].shape)

    def _flat(self, edit: Callable[[Tensor], Tensor], n_tokens: int, value: Tensor, hook: Any) -> Tensor:
        if self._repeating:
            return value
        return edit(value.reshape(n_tokens, *value.shape[2:] or (-1,))).reshape(value.shape)

    def _tapped(self, point: Point, vector: Tensor) -> Tensor:
        if point.signal == Signal.MIDSTREAM:  # it has no hook of its own, so the change goes with the attention's
            stream = self.streams[-1].to(vector.device)
            return through(self._taps, point, stream + vector, self._places) - stream
        return through(self._taps, point, vector.flatten(1), self._places).reshape(vector.shape)

    def _before_attention(self, layer: int, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._calls[layer] = args, kwargs
        streams = self.head_inputs(layer, self.streams[layer])
        self._rerouted = None if streams is None else self.attend(layer, streams)

    def _stream(self, layer: int, shift: Tensor | None, stream: Tensor) -> Tensor:
        if layer == 0:
            stream = self.on_output(Stage(*EMBED[:2]), stream if shift is None else stream + shift)
        self.streams.append(stream := self._tapped(Point(layer, Signal.STREAM), stream))
        return stream

    def _heads(self, layer: int, output: Tensor) -> Tensor:
        # TransformerLens cuts the heads by the size of their queries, and DeepSeek's values have another.
        output = output.reshape(len(output), self._bridge.cfg.n_heads, -1)
        self.heads.append(self.on_output(Stage(layer, Kind.HEAD), output if self._rerouted is None else self._rerouted))
        return self.heads[-1]

    def _mlp(self, layer: int, output: Tensor) -> Tensor:
        self.mlps.append(self.on_output(Stage(layer, Kind.MLP), output))
        return self.mlps[-1]

    def _final(self, stream: Tensor) -> Tensor:
        self.streams.append(stream := self._tapped(Point(len(self.streams), Signal.STREAM), stream))
        stream = self.on_input(Stage(*LOGITS[:2]), stream)
        if self._ends_early:
            raise _Reached(stream)
        return stream


def _reads_raw_stream(block: Any) -> bool:
    """As in OLMo-2, whose only norms come after attention and the MLP, and across all heads' queries and keys."""
    return "ln1_post" in block.submodules and "ln1" not in block.submodules


def attention_patterns(bridge: Any, tokens: Int[Tensor, "rows width"]) -> list[Float[Tensor, "rows heads query key"]]:
    """One for each layer, or none if the model does not expose them."""
    patterns: list[Tensor] = []
    names = (f"blocks.{layer}.attn.hook_pattern" for layer in range(len(bridge.blocks)))
    hooks = [(name, lambda pattern, hook: patterns.append(pattern)) for name in names if name in bridge.hook_dict]
    with bridge.hooks(fwd_hooks=hooks):
        bridge(tokens, use_cache=False)
    return patterns


class _Reached(Exception):
    pass


@torch.no_grad()
def first_stream(bridge: Any, tokens: Int[Tensor, "rows width"]) -> Float[Tensor, "rows width d"]:
    """What the first block reads: the embeddings after any scale, norm or projection. No block runs."""
    streams: list[Tensor] = []

    def stop(stream: Tensor, hook: Any) -> None:
        streams.append(stream)
        raise _Reached

    with suppress(_Reached), bridge.hooks(fwd_hooks=[("blocks.0.hook_in", stop)]):
        bridge(tokens, use_cache=False)
    return streams[0]
