"""One forward pass through a model that TransformerLens wraps, with hooks on any of its components' vectors."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple, cast
from unittest.mock import patch

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformers import Cache

from ..errors import NotApplicable
from ..units.components import Component
from ..units.graph import LOGITS, QKV, Graph, mlp
from ..units.hook_points import HookPoint, Signal
from .compute.attention import unrounded_attention
from .compute.products import linear
from .taps import Function, bridge_logits, module_at, tapped

_OF_STREAM = (Signal.STREAM, Signal.HEAD_INPUTS, Signal.MIDSTREAM)
_ADDED = (Signal.ATTENTION_ADDED, Signal.MIDSTREAM, Signal.MLP_ADDED)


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


class Wrapped(NamedTuple):
    """A TransformerBridge, and its components with the places at which they are hooked."""

    bridge: Any
    graph: Graph

    @property
    def blocks(self) -> Any:
        return self.bridge.blocks

    def run(self, tokens: Int[Tensor, "rows width"], hooks: Iterable[Hook] = (), **inputs: Any) -> "HookedPass":
        return HookedPass(self, tokens, hooks, **inputs)

    def down_weight(self, layer: int) -> Tensor:
        path = self.graph.component_of[mlp(layer)].hooked_at[Signal.NEURONS][0].removesuffix(".hook_in")
        is_named = path.endswith(".out")
        weight: Tensor = module_at(self.bridge, path[:-4]).W_out if is_named else module_at(self.bridge, path).weight.T
        return weight

    @torch.no_grad()
    def value_bias(self, layer: int, with_norm: bool) -> Float[Tensor, " heads*d_head"]:
        """Return what each head's output holds whatever it attends to. `with_norm` adds the norm's bias to that."""
        block = self.bridge.blocks[layer]
        weight, bias = block.attn.W_V, block.attn.b_V
        read = block.ln1.original_component(torch.zeros_like(weight[:1, :, 0]))[0] * with_norm
        total: Tensor = read @ weight + (0 if bias is None else bias)
        return total.repeat_interleave(len(self.graph.heads_in(layer)) // len(total), dim=0).flatten()


class HookedPass:
    """Runs the model on some tokens with hooks. A hook at a point that the model lacks is never called."""

    def __init__(
        self, wrapped: Wrapped, tokens: Int[Tensor, "rows width"], hooks: Iterable[Hook] = (), **inputs: Tensor
    ) -> None:
        (self._bridge, self._graph), self._tokens, self._inputs = wrapped, tokens, inputs
        self.places = torch.arange(tokens.numel(), device=tokens.device)
        self._hooks = Hooks(hooks, self.places)
        self._calls: dict[int, tuple[tuple[Any, ...], dict[str, Any]]] = {}
        self._earlier_turns: list[Tensor] = []
        self._last_turn = ExitStack()  # which is the model's own call of the attention
        self._repeating = False

    def logits(self, *last: Hook) -> Float[Tensor, "rows width vocabulary"]:
        for hook in last:
            self._hooks.points[hook.point].append(hook)
        with ExitStack() as cleanup, self._last_turn:
            for layer, block in enumerate(self._bridge.blocks):
                if "attn" in block._modules:
                    before = partial(self._before_attention, layer)
                    cleanup.enter_context(block.attn.register_forward_pre_hook(before, with_kwargs=True))
            with tapped(self._bridge, self._functions(cleanup), self._tokens.shape):
                return bridge_logits(self._bridge, self._tokens, **self._inputs)

    def _functions(self, cleanup: ExitStack) -> Iterator[tuple[str, Function]]:
        graph, points = self._graph, set(self._hooks.points)
        points |= {Signal.HEADS.at(layer) for layer, signal in points if signal == Signal.HEAD_INPUTS}
        yield "ln_final.hook_in", partial(self._flat, self._final)
        for layer in {layer for layer, signal in points if signal in _OF_STREAM and layer < graph.n_layers}:
            yield f"blocks.{layer}.hook_in", partial(self._flat, partial(self._at, Signal.STREAM.at(layer)))
        for point in sorted(points):
            owners = [one for one in graph.components if one.layer == point.layer and point.signal in one.hooked_at]
            if point.signal == Signal.HEADS and len(owners) > 1:
                joined = _JoinedHeads(owners, partial(self._hooks, point))
                yield from joined.functions(self._bridge.blocks[point.layer].original_component, cleanup)
            elif owners:
                names, function = owners[0].hooked_at[point.signal], cast(Function, partial(self._at, point))
                if point.signal in _ADDED:
                    function = _Sum(len(names), owners[0].scale, function)
                is_by_key = point.signal in (Signal.SCORES, Signal.PATTERN)
                yield from ((name, partial(_by_query if is_by_key else self._flat, function)) for name in names)

    def logits_at(self, places: Tensor, unembed: Callable[[Tensor], Tensor]) -> Float[Tensor, "places vocabulary"]:
        """Serve a model that does more to its logits. Only the places are unembedded, and by this function."""
        head = self._bridge.unembed
        with (
            head.register_forward_pre_hook(lambda _, args: args[0].flatten(0, 1)[None, places.to(args[0].device)]),
            head.register_forward_hook(lambda _, args, __: unembed(args[0])),
        ):
            return self.logits()[0]

    def attend(self, layer: int, streams: Float[Tensor, "tokens heads 3 d"]) -> Float[Tensor, "tokens heads d_head"]:
        """Repeat the layer's attention with an input of its own for each head's query, key and value."""
        return _in_turn([self._repeat_attention(layer, qkv) for qkv in self._turns(layer, streams)])

    def _turns(self, layer: int, streams: Float[Tensor, "tokens heads 3 d"]) -> list[Sequence[Tensor]]:
        """Return queries, keys and values. Heads that share the last two take turns, so a change reaches one alone."""
        block = self._bridge.blocks[layer]
        are_alike = streams.stride(1) == 0 and not streams.requires_grad  # a gradient is each head's own
        by_name = (streams[:, :1] if are_alike else streams).to(block.attn.W_Q.device).permute(2, 1, 0, 3)
        if _reads_raw_stream(block):  # each head's turn is the whole layer on that head's inputs
            modules = [getattr(block.attn, name).original_component for name in "qkv"]
            return [[module(own) for module, own in zip(modules, one, strict=True)] for one in by_name.unbind(1)]
        # A shortformer adds its positions to what the queries and keys read, and not to the stream.
        positions, projected = self._calls[layer][1].get("shortformer_pos_embed"), []
        for name, read in zip("QKV", map(block.ln1.original_component, by_name), strict=True):
            read = read if positions is None or name == "V" else read + positions.flatten(0, 1)
            weight, bias = getattr(block.attn, f"W_{name}"), getattr(block.attn, f"b_{name}", None)
            if are_alike:
                product = linear(read[0], weight.mT.flatten(0, 1)).unflatten(1, (len(weight), 1, -1))
            else:
                product = read.reshape(len(weight), -1, read.shape[2]) @ weight
                product = product.unflatten(1, (-1, len(streams))).permute(2, 0, 1, 3)
            projected.append(product if bias is None else product + bias[:, None])
        queries, keys, values = projected  # (tokens, groups, heads in a group, d_head)
        return [(queries, *own) for own in zip(keys.unbind(2), values.unbind(2), strict=True)]

    def _repeat_attention(self, layer: int, qkv: Sequence[Tensor]) -> Tensor:
        attention, (args, kwargs) = self._bridge.blocks[layer].attn, self._calls[layer]

        def until(stop: Hook) -> None:
            with ExitStack() as cleanup:
                _give(attention, qkv, cleanup)
                cleanup.enter_context(
                    attention.o.hook_in.register_forward_hook(lambda _, __, heads: stop.function(heads, self.places))
                )
                cleanup.enter_context(patch.object(self, "_repeating", True))
                cleanup.enter_context(unrounded_attention(qkv[0].dtype))
                attention.forward(*args, **kwargs)

        heads, _ = reached(Signal.HEADS.at(layer), until)
        return heads.reshape(len(self.places), len(self._graph.heads_in(layer)), -1)

    def _flat(self, function: Function, value: Tensor) -> Tensor:
        return value if self._repeating else function(value.reshape(len(self.places), -1)).reshape(value.shape)

    def _at(self, point: HookPoint, vector: Tensor) -> Tensor:
        if point.signal == Signal.MIDSTREAM:  # it has no hook of its own, so the change goes with the attention's
            stream = self._stream.to(vector.device)
            return self._hooks(point, stream + vector) - stream
        if point.signal == Signal.HEADS:
            own = vector.unflatten(1, (len(self._graph.heads_in(point.layer)), -1))
            vector, self._earlier_turns = _in_turn([*self._earlier_turns, own]), []
            self._last_turn.close()
        vector = self._hooks(point, vector)
        if point.signal == Signal.STREAM:
            self._stream: Tensor = vector
        return vector

    def _before_attention(self, layer: int, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._calls[layer] = args, kwargs
        if (point := Signal.HEAD_INPUTS.at(layer)) in self._hooks.points:
            copies = self._stream[:, None, None].expand(-1, len(self._graph.heads_in(layer)), len(QKV), -1)
            *earlier, last = self._turns(layer, self._hooks(point, copies))
            self._earlier_turns = [self._repeat_attention(layer, qkv) for qkv in earlier]
            _give(module, last, self._last_turn)

    def _final(self, stream: Tensor) -> Tensor:
        return self._hooks(LOGITS.reads, self._hooks(Signal.STREAM.at(self._graph.n_layers), stream))


def _give(attention: Any, qkv: Sequence[Tensor], cleanup: ExitStack) -> None:
    """Make an attention take these queries, keys and values, and spare it the products that would give its own."""
    for module, given in zip((attention.q, attention.k, attention.v), qkv, strict=True):
        cleanup.enter_context(module.register_forward_hook(lambda _, __, old, new=given: new.reshape(old.shape)))
        if type(product := module.original_component) is nn.Linear:
            cleanup.enter_context(patch.object(product, "forward", partial(_zeros, product.out_features)))


def _zeros(width: int, read: Tensor) -> Tensor:
    return read.new_zeros(*read.shape[:-1], width)


def _in_turn(turns: Sequence[Float[Tensor, "tokens heads d_head"]]) -> Tensor:
    """Take each head's output from its own turn."""
    own = [heads[:, number :: len(turns)] for number, heads in enumerate(turns)]
    return torch.stack(own, dim=2).flatten(1, 2) if own[1:] else turns[0]


def _by_query(function: Function, value: Float[Tensor, "rows heads queries keys"]) -> Tensor:
    return torch.unflatten(function(value.transpose(1, 2).flatten(0, 1)), 0, (len(value), -1)).transpose(1, 2)


class _Sum:
    """Shows a function what some modules add to the stream together. The last to run gives the result for all."""

    def __init__(self, count: int, scale: float, function: Function) -> None:
        self._count, self._scale, self._function, self._parts = count, scale, function, list[Tensor]()

    def __call__(self, part: Tensor) -> Tensor:
        self._parts.append(part)
        if len(self._parts) < self._count:
            return torch.zeros_like(part)
        total, self._parts = sum(self._parts[1:], self._parts[0]), []
        if self._scale == 1:
            return self._function(total)
        new = self._function(added := total * self._scale)
        return total if new is added else new / self._scale


class _JoinedHeads:
    """Shows a function the heads of a layer's several mixers as one vector.

    One mixer has written its output before the next has its heads. So the block is first run until all are known,
    on a copy of any cache.
    """

    def __init__(self, mixers: Sequence[Component], function: Function) -> None:
        self._mixers, self._function = mixers, function
        self._own: dict[int, Tensor] = {}
        self._new: Sequence[Tensor] = ()

    def functions(self, block: Any, cleanup: ExitStack) -> list[tuple[str, Function]]:
        cleanup.enter_context(block.register_forward_pre_hook(self._gather, with_kwargs=True))
        return [(one.hooked_at[Signal.HEADS][0], partial(self._of_mixer, n)) for n, one in enumerate(self._mixers)]

    def _gather(self, block: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        with suppress(_Reached):
            block.forward(
                *args, **kwargs | {name: deepcopy(own) for name, own in kwargs.items() if isinstance(own, Cache)}
            )
        widest = max(one.width for one in self._mixers)
        parts = (self._own[n].reshape(-1, one.n_units, one.width) for n, one in enumerate(self._mixers))
        joined = torch.cat([torch.nn.functional.pad(part, (0, widest - part.shape[2])) for part in parts], dim=1)
        self._new = torch.split(self._function(joined), [one.n_units for one in self._mixers], dim=1)

    def _of_mixer(self, number: int, heads: Tensor) -> Tensor:
        if self._new:
            return self._new[number][..., : self._mixers[number].width].reshape(heads.shape)
        self._own[number] = heads
        if len(self._own) == len(self._mixers):
            raise _Reached
        return heads


def _reads_raw_stream(block: Any) -> bool:
    """OLMo-2 does. Its only norms come after attention and the MLP, and across all heads' queries and keys."""
    return "ln1_post" in block.submodules and "ln1" not in block.submodules


class _Reached(Exception):
    pass


def reached(point: HookPoint, run: Callable[[Hook], object]) -> tuple[Tensor, Tensor]:
    """Make a pass with a last hook that ends it at this point. Return the vector there, and its places."""

    def stop(vector: Tensor, places: Tensor) -> Tensor:
        raise _Reached(point, vector, places)

    try:
        run(Hook(point, stop))
    except _Reached as found:
        if found.args[0] != point:  # a caller has its own stop, earlier in the same pass
            raise
        return found.args[1], found.args[2]
    raise NotApplicable(f"The model has no such vector in layer {point.layer}.")
