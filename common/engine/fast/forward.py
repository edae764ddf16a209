"""The one loop over layers, on packed tokens. Records, gradients and edits of any vector are all hooks on it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from ...models.hooked import Hook, Hooks
from ...models.layer import through_norm
from ...models.model import Model
from ...units.graph import LOGITS, QKV
from ...units.hook_points import HookPoint, Signal
from ..batch import Batch, Positions
from ..decoder import in_each
from ..embeddings import model_input
from ..packing import Packed
from ..records import Record
from .attention import Attended, attend

QKV_SIGNALS = Signal.QUERIES, Signal.KEYS, Signal.VALUES


def embedded(
    model: Model, ids: Int[Tensor, "rows width"], shift: Float[Tensor, "places d"] | None, places: Tensor
) -> Float[Tensor, "tokens d"]:
    """Return the first stream at these places. Where the rows are copies of a batch, each gets the same shift."""
    stream = model.blocks.embed(ids.flatten()[places], places % ids.shape[1])
    return stream if shift is None else stream + shift[places % len(shift)]


class LayerLoop(ABC):
    """Takes some tokens through the layers. A subclass says where the other tokens' keys and values come from."""

    def __init__(self, model: Model, tokens: Packed, width: int, hooks: Sequence[Hook]) -> None:
        self._model, self._blocks, self.tokens = model, model.blocks, tokens
        self._rotation = self._blocks.rotation(tokens.positions, width)
        self._hooks = Hooks(hooks, tokens.places)

    @abstractmethod
    def _with_earlier(self, point: HookPoint, own: Tensor) -> Float[Tensor, "places heads d_head"]:
        """Return the table of all tokens' keys or values, given those of the tokens that are computed."""

    def _attended(self, keys: Tensor, values: Tensor) -> list[Attended]:
        return [Attended(self.tokens, keys, values)]

    def _projected(self, index: int, normed: Tensor) -> list[Tensor]:
        return self._blocks.layers[index].project_all(normed)

    def _resumed(self, base: Record, places: Tensor, scored: Tensor) -> Float[Tensor, "scored d"]:
        """Run the layers from the first hook's on. The tokens begin as the base has them at `places`."""
        first, recorded = min([Signal.STREAM.at(len(self._blocks.layers)), *self._hooks.points]), base.values
        heads = recorded[Signal.HEADS.at(first.layer)].index_select(0, places) if first.signal >= Signal.HEADS else None
        stream = recorded[Signal.STREAM.at(first.layer)].index_select(0, places)
        return self._output_at(scored, stream, first.layer, heads)

    def _output_at(self, places: Tensor, stream: Tensor, first: int = 0, heads: Tensor | None = None) -> Tensor:
        """Run the layers from the `first` on. `heads` are that layer's head outputs, if they are known."""
        last = Signal.STREAM.at(len(self._blocks.layers))
        for index in range(first, last.layer):
            stream = self._layer(index, stream, heads if index == first else None)
        stream = self._hooks(LOGITS.reads, self._hooks(last, stream))
        return self._blocks.final_norm(stream[torch.searchsorted(self.tokens.places, places)])

    def _layer(self, index: int, stream: Tensor, heads: Tensor | None) -> Tensor:
        def at(signal: Signal, vector: Tensor) -> Tensor:
            return self._hooks(signal.at(index), vector)

        layer, stream = self._blocks.layers[index], at(Signal.STREAM, stream)
        if heads is None:
            queries, keys, values = map(at, QKV_SIGNALS, self._projected(index, layer.attention_input(stream)))
            queries, keys = layer.position(queries, keys, self._rotation)
            heads = self._attend(index, queries, at(Signal.ROTATED_KEYS, keys), values)
        attention = at(Signal.ATTENTION, layer.out(at(Signal.HEADS, heads).flatten(1)))
        attention = at(Signal.ATTENTION_ADDED, through_norm(layer.norm_after_attention, attention))
        attended = at(Signal.MIDSTREAM, stream + attention)
        read = at(Signal.MLP_STREAM, stream if self._blocks.parallel else attended)
        if Signal.NORMALIZED.at(index) in self._hooks.points:
            at(Signal.NORMALIZED, layer.normalized(read))  # it is only ever read
        neurons = at(Signal.NEURONS, layer.neurons(at(Signal.MLP_INPUT, through_norm(layer.mlp_norm, read))))
        mlp = at(Signal.MLP, layer.down(neurons))
        return attended + at(Signal.MLP_ADDED, through_norm(layer.norm_after_mlp, mlp))

    def _attend(self, index: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        every_key = self._with_earlier(Signal.ROTATED_KEYS.at(index), keys)
        every_value = self._with_earlier(Signal.VALUES.at(index), values)
        is_hooked = any(signal.at(index) in self._hooks.points for signal in (Signal.SCORES, Signal.PATTERN))
        hooked = (lambda signal, vector: self._hooks(signal.at(index), vector)) if is_hooked else None
        return attend(self._blocks.layers[index], queries, *self._attended(every_key, every_value), hooked=hooked)


class Forward(LayerLoop):
    """Takes from the base the tokens before the first that can differ, and the layers before the first hook."""

    def __init__(
        self, model: Model, batch: Batch, hooks: Sequence[Hook], base: Record | None, start: Positions | None
    ) -> None:
        self._batch, self._base = batch, base
        shared = batch.first_difference(base.batch.source) if base else np.zeros_like(batch.ends)
        tokens = batch.packed(shared if start is None else np.minimum(shared, start))
        super().__init__(model, tokens, batch.width, hooks)

    def output(self) -> Float[Tensor, "scored d"]:
        scored = self._batch.scored.places
        if not self._base or self._base.batch.source is not self._batch.source:
            stream = embedded(self._model, *model_input(self._model, self._batch), self.tokens.places)
            return self._output_at(scored, stream)
        return self._resumed(self._base, self.tokens.places, scored)

    def attend_to(self, index: int, streams: Sequence[Tensor]) -> Float[Tensor, "tokens heads d_head"]:
        """Repeat a layer's attention with its queries, keys and values read from three given streams."""
        layer = self._blocks.layers[index]
        queries, keys, values = map(layer.project, QKV, map(layer.attention_input, streams))
        return self._attend(index, *layer.position(queries, keys, self._rotation), values)

    def _with_earlier(self, point: HookPoint, own: Tensor) -> Tensor:
        if self._base:
            return self._base.values[point].index_copy(0, self.tokens.places, own)
        return own.new_zeros(self._batch.size, *own.shape[1:]).index_copy_(0, self.tokens.places, own)


class SideBySide(LayerLoop):
    """Makes one pass of several runs on a base. Each has a copy of the rows, and its hooks see only that copy."""

    def __init__(self, model: Model, base: Record, hooks: Sequence[Sequence[Hook]], tokens: Packed) -> None:
        self._base, self._own, batch = base, tokens.places, base.batch
        self._offsets = np.arange(len(hooks))[:, None] * batch.size
        copies = Packed.of((self._offsets + tokens.on_host).flatten(), batch.width, batch.device)
        super().__init__(model, copies, batch.width, in_each(hooks, batch, copies.on_host))

    def outputs(self) -> Float[Tensor, "runs scored d"]:
        batch = self._base.batch
        scored = batch.tensor(self._offsets) + batch.scored.places
        output = self._resumed(self._base, self._own.repeat(len(self._offsets)), scored.flatten())
        return output.view(*scored.shape, -1)

    def _with_earlier(self, point: HookPoint, own: Tensor) -> Tensor:
        return torch.cat([self._base.values[point]] * len(self._offsets)).index_copy_(0, self.tokens.places, own)
