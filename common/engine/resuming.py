"""Starts a pass of the hooks back end at a later layer, from the stream that was recorded there."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property, partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from ..models.hooked import Hook, keeping, reached
from ..models.model import Model
from ..units.graph import LOGITS
from ..units.hook_points import HookPoint, Signal
from .chunks import is_out_of_memory

_ROUNDING = 1e-4  # of the last stream's norm. The same products are made, but a GPU may add them in another order


class Resumer:
    """A later block may need more of an earlier one than the stream, as where layers share their keys.

    So a pass starts at a layer only if a trial pass from there has ended as the whole one does.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._can_start_at = model, cache(self._tried)
        self._lengths: dict[Any, int] = {}  # of the tuple that a block returns, if it does

    def start_for(self, layer: int) -> int:
        """Return the last layer up to this one at which a pass can start. A user's hooks see every layer."""
        return 0 if self._model.has_hooks else next(filter(self._can_start_at, range(layer, 0, -1)), 0)

    @contextmanager
    def from_layer(self, layer: int, recorded: dict[HookPoint, Tensor]) -> Iterator[list[Hook]]:
        """Within this, the earlier blocks do nothing. It gives the hooks that must come first."""
        point = Signal.STREAM.at(layer)
        with ExitStack() as undo:
            for block in list(self._model.wrapped.blocks)[:layer]:
                undo.enter_context(patch.dict(vars(block), forward=partial(_passed_on, self._lengths.get(block))))
            yield [Hook(point, lambda stream, _: recorded[point].to(stream.device, copy=True))] if layer else []

    @cached_property
    def _streams(self) -> dict[HookPoint, Tensor]:
        def measure(block: Any, _: object, output: object) -> None:
            if isinstance(output, tuple | list):
                self._lengths[block] = len(output)

        model, streams = self._model, dict[HookPoint, Tensor]()
        points = (Signal.STREAM.at(layer) for layer in range(model.graph.n_layers + 1))
        with ExitStack() as undo:
            for block in model.wrapped.blocks:
                undo.enter_context(block.register_forward_hook(measure))
            self._last_stream(model.trial_tokens, keeping(points, streams))
        self._last_stream(model.trial_tokens.flip(0), [])  # so that no state that a module keeps is of the trial
        return streams

    @torch.no_grad()
    def _tried(self, layer: int) -> bool:
        whole = self._streams[Signal.STREAM.at(self._model.graph.n_layers)].float()
        try:
            with self.from_layer(layer, self._streams) as hooks:
                own = self._last_stream(self._model.trial_tokens, hooks)
        except Exception as error:  # a block misses what an earlier one would have left it
            if is_out_of_memory(error):
                raise
            return False
        return bool((own - whole).norm() <= _ROUNDING * whole.norm())

    def _last_stream(self, tokens: Tensor, hooks: list[Hook]) -> Tensor:
        ids, inputs = self._model.inputs(tokens)
        return reached(LOGITS.reads, self._model.wrapped.run(ids, hooks, **inputs).logits)[0]


def _passed_on(length: int | None, *args: Any, **kwargs: Any) -> Any:
    stream = args[0] if args else kwargs["hidden_states"]
    return stream if length is None else (stream, *[None] * (length - 1))
