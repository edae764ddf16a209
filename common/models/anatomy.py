"""Lists a model's components, from the modules that TransformerLens's adapter names in each of its blocks.

The adapter says which modules a block has. A trial run says how wide they are, and which of their hooks are called.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from jaxtyping import Int
from torch import Tensor

from ..units.components import Component, Computes, Taps
from ..units.hook_points import Signal
from .taps import PATTERN, SCORES, bridge_logits, module_at, tapped

_MLPS = ("mlp", "moe", "shared_mlp")  # a layer's MLP is the sum of those that it has
_OUTPUT_PROJECTIONS = ("o_proj", "out_proj", "linear_out")


def components_of(bridge: Any, tokens: Int[Tensor, "rows width"]) -> list[Component]:
    declared = [one for layer in range(len(bridge.blocks)) for one in _declared(bridge, layer)]
    seen: dict[str, Tensor] = {}

    def keep(name: str, value: Tensor) -> Tensor:
        seen[name] = value
        return value

    names = {name for one in declared for taps in one.hooked_at.values() for name in taps}
    functions: list[tuple[str, Callable[[Tensor], Tensor]]] = [(name, partial(keep, name)) for name in names]
    with tapped(bridge, functions, tokens.shape):
        bridge_logits(bridge, tokens)
    return [_as_seen(one, seen, bridge.cfg.n_heads, tokens.numel()) for one in declared]


def _as_seen(one: Component, seen: Mapping[str, Tensor], usual_heads: int, n_tokens: int) -> Component:
    """A component whose output was never hooked gets the width 0."""
    called = {signal: taps for signal, taps in one.hooked_at.items() if seen.keys() >= set(taps)}
    n_units = one.n_units
    if one.computes is Computes.ATTENTION:
        n_units = seen[called[Signal.SCORES][0]].shape[1] if Signal.SCORES in called else usual_heads
    output = called.get(Signal.MLP_ADDED if one.computes is Computes.MLP else Signal.HEADS)
    width = seen[output[0]].numel() // (n_tokens * n_units) if output else 0
    return replace(one, n_units=n_units, width=width, hooked_at=called)


def _declared(bridge: Any, layer: int) -> Iterator[Component]:
    from transformer_lens.model_bridge.generalized_components.block import VARIANT_SUBMODULE_NAMES

    block, path = bridge.blocks[layer], f"blocks.{layer}"
    slots = dict(block.named_children())
    # Granite scales what a module adds to the stream. hook_attn_out and hook_mlp_out already allow for it.
    scale = getattr(block, "residual_contribution_scale", 1.0)
    mlps, is_first = [slot for slot in _MLPS if slot in slots], True
    for slot in (slot for slot in VARIANT_SUBMODULE_NAMES if slot in slots):
        module = slots[slot].original_component
        projection = next((name for name in _OUTPUT_PROJECTIONS if hasattr(module, name)), None)
        if slot != "attn" and projection is None:  # Nemotron-H calls a layer's one module its mixer, even an MLP
            mlps.append(slot)
            continue
        taps = {Signal.HEADS: f"{slot}.hook_z" if slot == "attn" else f"{slot}.{projection}.hook_in"}
        if is_first:
            added = "hook_attn_out" if slot == "attn" else f"{slot}.hook_out"
            taps |= {Signal.ATTENTION: f"{slot}.hook_out", Signal.ATTENTION_ADDED: added, Signal.MIDSTREAM: added}
        if attends := slot == "attn" or projection == "o_proj":
            taps |= {Signal.SCORES: f"{slot}.{SCORES}", Signal.PATTERN: f"{slot}.{PATTERN}"}
        yield Component(
            layer,
            Computes.ATTENTION if attends else Computes.RECURRENCE,
            n_units=getattr(module, "num_v_heads", getattr(module, "num_heads", 1)),
            hooked_at={signal: (f"{path}.{name}",) for signal, name in taps.items()},
            scale=1.0 if slot == "attn" else scale,
        )
        is_first = False
    if mlps:
        has_own_hook = f"{path}.hook_mlp_out" in bridge.hook_dict and mlps != ["mixer"] and not mlps[1:]
        added_at = (f"{path}.hook_mlp_out",) if has_own_hook else tuple(f"{path}.{slot}.hook_out" for slot in mlps)
        inner = _within_mlp(bridge, path, mlps[0]) if not mlps[1:] else {}
        hooked_at = {**_before_mlp(slots, path, mlps[0]), **inner, Signal.MLP_ADDED: added_at}
        yield Component(layer, Computes.MLP, hooked_at=hooked_at, scale=1.0 if has_own_hook else scale)


def _before_mlp(slots: Mapping[str, Any], path: str, slot: str) -> Taps:
    """OLMo-2 has no norm there."""
    norm = next((name for name in ("ln2", "norm") if name in slots), None)
    if norm is None:
        return {Signal.MLP_STREAM: (f"{path}.{slot}.hook_in",)}
    return {Signal.MLP_STREAM: (f"{path}.{norm}.hook_in",), Signal.NORMALIZED: (f"{path}.{norm}.hook_normalized",)}


def _within_mlp(bridge: Any, path: str, slot: str) -> Taps:
    """The neurons are what the down projection reads. hook_post would be the output of a mixture of experts."""
    mlp = f"{path}.{slot}"
    is_unnamed = f"{mlp}.out.hook_in" not in bridge.hook_dict and hasattr(module_at(bridge, mlp), "down_proj")
    return {
        Signal.MLP_INPUT: (f"{mlp}.hook_in",),
        Signal.NEURONS: (f"{mlp}.{'down_proj' if is_unnamed else 'out'}.hook_in",),
        Signal.MLP: (f"{mlp}.hook_out",),
    }
