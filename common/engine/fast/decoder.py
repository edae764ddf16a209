"""Generation on the fast back end. A token that is the same in several rows is computed once, and stored once.

Keys and values lie in a pool, and each place of the copies names its slot there. The unpatched prompts come first, with
their common opening, such as a system prompt, only once. A run has slots of its own from the first token that it edits.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy.typing import NDArray
from torch import Tensor

from ...interventions import Fill, Intervention, Shift
from ...models.hooked import Hook
from ...models.layer import Layer
from ...models.model import Model
from ...units.hook_points import KEYS_AND_VALUES, HookPoint, Signal
from ...units.latents import Attention
from ..batch import Batch
from ..decoder import Copies, Decoder, in_each
from ..packing import Indices, Packed
from ..records import RecordCache, Values
from .attention import Attended
from .forward import LayerLoop, embedded
from .openings import kept_in

Mask = NDArray[np.bool_]  # by row and position

_STREAMS_IN_STEP = 128  # of the budget for each token. Larger steps take fresh pages for every product, and are slower
LEAST_ATTENDED_APART = 64  # tokens of an opening. With fewer, torch's fused attention over each whole row is faster


def bytes_per_place(model: Model, runs: Sequence[Intervention], batch: Batch) -> float:
    """Return the mean memory for a token of any of these runs. That of an opening is shared by all rows."""
    opening = min(_opening_under(run, batch) for run in runs)
    return _bytes_of_cache(model) * max(1 - opening / float(batch.lengths.mean()), 1 / model.graph.n_layers)


def _bytes_of_cache(model: Model) -> int:
    """Return the memory that a token's keys and values take."""
    width = sum(_n_groups(layer) * layer.d_head for layer in model.blocks.layers)
    return len(KEYS_AND_VALUES) * width * model.dtype.itemsize


def bytes_of_run(model: Model, run: Intervention, batch: Batch) -> int:
    """Besides the run's own slots, a step holds one layer's keys and values for every place."""
    return (int(_tokens_of(run, batch)[1].sum()) + batch.size // model.graph.n_layers) * _bytes_of_cache(model)


class PooledDecoder(Decoder):
    """A run reads its prompts only from the first token and layer that an edit touches."""

    def __init__(self, model: Model, copies: Copies, records: RecordCache) -> None:
        self._model, self._copies, self._records, batch = model, copies, records, copies.batch
        self._positions, self._pool = np.arange(batch.width), dict[HookPoint, Tensor]()
        self._is_plain = _once(self._positions <= batch.ends[:, None], batch.opening)
        self._plain = _numbered(self._is_plain, batch.opening, 0)
        owned, slots, self._size, self._openings = [], [], int(self._is_plain.sum()), []
        for run in copies.runs:
            is_edited, is_owned, opening = _tokens_of(run, batch)
            slots.append(np.where(is_edited, _numbered(is_owned, opening, self._size), self._plain))
            owned.append(is_owned)
            self._openings.append(opening)
            self._size += int(is_owned.sum())
        self._is_owned, self._slots = np.concatenate(owned), np.concatenate(slots)

    def output(self, ids: Int[Tensor, "rows width"], lasts: Indices) -> Float[Tensor, "lasts d"]:
        if not self._pool:
            return self._read_prompts(ids, lasts)
        return self._step(lasts).output(self._embedded(ids, lasts), 0, lasts)

    def _read_prompts(self, ids: Tensor, lasts: Indices) -> Tensor:
        copies, batch, layers = self._copies, self._copies.batch, self._model.blocks.layers
        plain = self._records.recall_values(batch, PooledDecoder, partial(self._unpatched, ids))
        first = min((hook.point.layer for hooks in copies.hooks for hook in hooks), default=len(layers))
        is_read = self._is_owned & (self._positions <= copies.ends[:, None])
        own = batch.tensor(self._slots[is_read])
        unedited = batch.tensor(self._plain.flatten()[np.flatnonzero(is_read) % batch.size])
        for point, known in ((point, known) for point, known in plain.items() if point.signal in KEYS_AND_VALUES):
            self._pool[point] = pool = known.new_empty(self._size, *known.shape[1:])
            pool[: len(known)] = known
            if point.layer < first:
                pool.index_copy_(0, own, known.index_select(0, unedited))
        outputs = []
        for places in self._in_steps(is_read, np.repeat(self._openings, len(batch.ends))[:, None]):
            stream = plain[Signal.STREAM.at(first)][batch.tensor(self._plain.flatten()[places % batch.size])]
            outputs.append(self._step(places).output(stream, first, np.intersect1d(lasts, places)))
        return torch.cat(outputs)

    def _unpatched(self, ids: Tensor) -> Values:
        """Return the prompts' streams, keys and values, by slot."""
        model, batch, size = self._model, self._copies.batch, int(self._is_plain.sum())
        empty = partial(torch.empty, size, dtype=model.dtype, device=batch.device)
        streams = {Signal.STREAM.at(index): empty(model.width) for index in range(len(model.blocks.layers) + 1)}
        pool = {
            signal.at(index): empty(_n_groups(layer), layer.d_head)
            for index, layer in enumerate(model.blocks.layers)
            for signal in KEYS_AND_VALUES
        }

        def keep(table: Tensor, slots: Tensor, stream: Tensor, _: Tensor) -> Tensor:
            return kept_in(table, stream, slots)

        for places in self._in_steps(self._is_plain, batch.opening):
            slots = batch.tensor(self._plain.flatten()[places])
            hooks = [Hook(point, partial(keep, table, slots)) for point, table in streams.items()]
            step = _PooledStep(model, batch, hooks, places, self._plain, pool, batch.opening)
            step.output(self._embedded(ids, places), 0, places[:0])
        return streams | pool

    def _in_steps(self, chosen: Mask, opening: Indices | int) -> list[Indices]:
        """In one step with the others, an opening would make every row's queries as many as its own."""
        parts = (np.flatnonzero(chosen & own) for own in (self._positions < opening, self._positions >= opening))
        most = max(1, self._records.budget // (_STREAMS_IN_STEP * self._model.bytes_per_stream))
        return [own for places in parts if len(places) for own in np.array_split(places, -(-len(places) // most))]

    def _step(self, places: Indices) -> "_PooledStep":
        hooks = in_each(self._copies.hooks, batch := self._copies.batch, places)
        return _PooledStep(self._model, batch, hooks, places, self._slots, self._pool, min(self._openings))

    def _embedded(self, ids: Tensor, places: Indices) -> Float[Tensor, "tokens d"]:
        return embedded(self._model, ids, self._copies.shift, self._copies.batch.tensor(places))


class _PooledStep(LayerLoop):
    """Computes the tokens at some places, and writes their keys and values into a pool that holds all earlier ones."""

    def __init__(
        self,
        model: Model,
        batch: Batch,
        hooks: Sequence[Hook],
        places: Indices,
        slots: Indices,
        pool: Mapping[HookPoint, Tensor],
        opening: int,
    ) -> None:
        """It has only the rows of these places, each up to its last. A run's rows share the slots of the `opening`."""
        rows, positions = np.divmod(places, batch.width)
        present, numbers, counts = np.unique(rows, return_inverse=True, return_counts=True)
        width, lasts = int(positions.max()) + 1, positions[counts.cumsum() - 1, None]
        self._written, self._pool, self._batch, self._places = batch.tensor(slots.flat[places]), pool, batch, places
        super().__init__(model, Packed.of(numbers * width + positions, width, batch.device), batch.width, hooks)
        # A long opening is read once for each run, by all of that run's tokens.
        opening = opening if LEAST_ATTENDED_APART <= opening <= positions.min() else 0
        # Later slots are still empty, and a mask would not hide a NaN in them.
        own = batch.tensor(slots[present[:, None], np.minimum(np.arange(opening, width), lasts)].flatten())
        self._read = [(self.tokens, own)]
        if opening:
            runs, of_token = np.unique(rows // len(batch.ends), return_inverse=True)
            shared = batch.tensor(slots[runs * len(batch.ends), :opening].flatten())
            by_run = self.tokens.facing(of_token, range(opening))
            self._read = [(by_run, shared), (self.tokens.facing(numbers, range(opening, width)), own)]

    def output(self, stream: Float[Tensor, "tokens d"], first: int, wanted: Indices) -> Float[Tensor, "wanted d"]:
        own = self.tokens.on_host[np.searchsorted(self._places, wanted)]
        return self._output_at(self._batch.tensor(own), stream, first)

    def _projected(self, index: int, normed: Tensor) -> list[Tensor]:
        """No edit is of one head's keys or values, so heads can share them."""
        return self._blocks.layers[index].project_groups(normed)

    def _with_earlier(self, point: HookPoint, own: Tensor) -> Tensor:
        return self._pool[point].index_copy_(0, self._written, own)

    def _attended(self, keys: Tensor, values: Tensor) -> list[Attended]:
        return [Attended(own, keys.index_select(0, slots), values.index_select(0, slots)) for own, slots in self._read]


def _n_groups(layer: Layer) -> int:
    return len(layer.projections["k"].weight)


def _tokens_of(run: Intervention, batch: Batch) -> tuple[Mask, Mask, int]:
    """Return the tokens that the run can change, those of them that it computes, and the length of its opening."""
    first, opening = batch.first_change(run), _opening_under(run, batch)
    return np.arange(batch.width) >= first[:, None], _once(batch.mask_from(first), opening), opening


def _opening_under(run: Intervention, batch: Batch) -> int:
    """Count the tokens with which all prompts begin, up to the first at which the run may edit two rows differently."""
    firsts = [batch.opening]
    for (at, donor, _), units in run.units.items():
        is_one_value = donor in (Fill.ZERO, Fill.KEEP, Fill.POOLED)
        is_one_value |= isinstance(donor, Shift) and not isinstance(donor.strength, tuple)
        if at or not is_one_value or any(isinstance(unit, Attention) for unit in units):
            firsts.append(int(batch.first(at).min()))
    return min(firsts)


def _once(chosen: Mask, opening: int) -> Mask:
    """Leave the opening to the first row."""
    chosen = chosen.copy()
    chosen[1:, :opening] = False
    return chosen


def _numbered(is_owned: Mask, opening: int, first: int) -> Indices:
    slots: Indices = first - 1 + is_owned.cumsum().reshape(is_owned.shape)
    slots[1:, :opening] = slots[0, :opening]
    return slots
