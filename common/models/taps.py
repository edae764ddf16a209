"""Puts functions on a wrapped model, at TransformerLens's hooks or at places that it has no hook for."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .compute.attention import unrounded_attention

# These end the names of an attention module's scores and pattern. TransformerLens has hooks for both, but in many
# families they are called only afterwards, so that a change there would do nothing.
SCORES, PATTERN = "before_softmax", "after_softmax"
INPUT, OUTPUT = "hook_in", "hook_out"

Function = Callable[[Tensor], Tensor]

_SOFTMAXES = (nn.functional.softmax, torch.softmax, Tensor.softmax)


def bridge_logits(bridge: Any, tokens: Int[Tensor, "rows width"], **inputs: Tensor) -> Float[Tensor, "rows width out"]:
    with unrounded_attention(next(bridge.original_model.parameters()).dtype):
        logits: Tensor = bridge(tokens, **{"use_cache": False, **inputs})
    return logits


def module_at(bridge: Any, path: str) -> Any:
    """Return None if there is none."""
    return reduce(lambda parent, name: getattr(parent, name, None), path.split("."), bridge)


@contextmanager
def tapped(bridge: Any, functions: Iterable[tuple[str, Function]], shape: Sequence[int]) -> Iterator[None]:
    """Each name is a module's path and a place in it. A function for a place that the model lacks is never called."""
    known, own = bridge.hook_dict, []
    with ExitStack() as cleanup:
        for name, function in functions:
            path, _, place = name.rpartition(".")
            if name in known:
                own.append((name, partial(_as_hook, function)))
            elif isinstance(module := module_at(bridge, path), nn.Module) and place != OUTPUT:  # it may be a tuple
                tap(module, place, function, shape, cleanup)
        with bridge.hooks(fwd_hooks=own):
            yield


def tap(module: nn.Module, place: str, function: Function, shape: Sequence[int], cleanup: ExitStack) -> None:
    """Put a function on a plain module. Those at one input or output run in the order in which they were put there."""
    if place in (SCORES, PATTERN):
        _Softmax(place, function, shape).during(module, cleanup)
    elif place == INPUT:
        cleanup.enter_context(module.register_forward_pre_hook(partial(_on_input, function)))
    elif place == OUTPUT:
        cleanup.enter_context(module.register_forward_hook(lambda _, __, output: function(output)))


def _as_hook(function: Function, value: Tensor, hook: Any) -> Tensor:
    return function(value)


def _on_input(function: Function, module: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
    return function(args[0]), *args[1:]


class _Softmax(TorchFunctionMode):
    """Finds attention's softmax by its form, (rows, heads, queries, keys), since each family has its own copy of it."""

    def __init__(self, place: str, function: Function, shape: Sequence[int]) -> None:
        self._place, self._function, (self._rows, self._width) = place, function, shape

    def during(self, attention: nn.Module, cleanup: ExitStack) -> None:
        inside = cleanup.enter_context(ExitStack())

        def enter(*_: object) -> None:
            inside.enter_context(self)

        cleanup.enter_context(attention.register_forward_pre_hook(enter))
        cleanup.enter_context(attention.register_forward_hook(lambda *_: inside.close(), always_call=True))

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if function not in _SOFTMAXES or args[0].ndim != 4 or args[0].shape[::2] != (self._rows, self._width):
            return function(*args, **kwargs)
        if self._place == PATTERN:
            pattern = function(*args, **kwargs)
            return torch.cat([self._function(pattern[..., : self._width]), pattern[..., self._width :]], dim=-1)
        # A further column is an attention sink's. Scores count from its own, so that two runs can exchange them.
        scores, sink = args[0][..., : self._width], args[0][..., self._width :]
        scores = self._function(scores - sink.sum(-1, keepdim=True))
        return function(torch.cat([scores, torch.zeros_like(sink)], dim=-1), *args[1:], **kwargs)
