"""Generation on the hooks back end: with the model's own cache, or else by reading every text again for each token."""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor
from transformers import DynamicCache

from ..errors import InputError, NotApplicable
from ..interventions import Source
from ..models.hooked import Hook
from ..models.model import Model
from ..prompts.pairs import Example
from ..units.components import Computes
from ..units.graph import EMBED
from .backend import Backend
from .batch import Batch
from .chunks import is_out_of_memory
from .decoder import Copies, Decoder, WrongCache, in_each
from .packing import Indices


class Rereading(Decoder):
    """It needs nothing of the model but whole passes."""

    def __init__(self, backend: Backend, copies: Copies) -> None:
        self._backend, self._copies = backend, copies

    def output(self, ids: Int[Tensor, "rows width"], lasts: Indices) -> Tensor:
        batch = self._copies.batch
        rows, positions = np.divmod(lasts, batch.width)
        texts = tuple(
            replace(
                batch.source.texts[batch.indices[row % len(batch.ends)]], tokens=tuple(ids[row, : last + 1].tolist())
            )
            for row, last in zip(rows.tolist(), positions.tolist(), strict=True)
        )
        examples = [Example(text, text, (), ()) for text in texts]
        so_far = Batch(examples, tuple(range(len(texts))), Source(texts), batch.device)
        places = (rows[:, None] * batch.width + np.arange(so_far.width)).flatten()
        return self._backend.forward(so_far, in_each(self._copies.hooks, batch, places)).output


class OwnCache(Decoder):
    """Prompts are padded on the left, as in Hugging Face's `generate`, so that any kind of state can follow them.

    A whole pass confirms the last output of the row with most padding, and that of the last row to end.
    """

    def __init__(self, model: Model, copies: Copies, rereading: Rereading) -> None:
        self._model, self._copies, self._rereading = model, copies, rereading
        self._rows, self._n_read = np.arange(len(copies.ends)), 0
        self._pads = copies.ends.max() - copies.ends
        self._recurrent = {one.layer for one in model.graph.components if one.computes is Computes.RECURRENCE}
        self._samples: dict[str, tuple[int, Tensor]] = {}
        self._hooks, shift = list(copies.hooks), copies.shift
        if shift is not None:
            self._hooks = [[Hook(EMBED.vector, lambda stream, at: stream + shift[at]), *own] for own in self._hooks]

    def output(self, ids: Int[Tensor, "rows width"], lasts: Indices) -> Tensor:
        rows = lasts // self._copies.batch.width
        try:
            if not self._n_read:
                self._begin(ids)
            self._keep(rows)
            output = self._read(ids, max(self._n_read, int(self._copies.ends.max())) + 1)
            # RecurrentGemma keeps its state in its modules. In half precision, a whole pass might not show the harm.
            has_states = all(map(self._cache.has_previous_state, self._recurrent))
        except (InputError, NotApplicable):
            raise
        except Exception as error:  # each model has its own, for a cache or a mask that it does not take
            if is_out_of_memory(error):
                raise
            raise WrongCache(self._rereading) from error
        if not (has_states and output.isfinite().all()):  # in float64, padding with nothing to attend to gives NaN
            raise WrongCache(self._rereading)
        self._samples["last to end"] = int(lasts[-1]), output[-1]
        for number in np.flatnonzero(rows == len(self._pads) - 1 - self._pads[::-1].argmax()):
            self._samples["most padded"] = int(lasts[number]), output[number]
        return output

    def confirm(self, ids: Int[Tensor, "rows width"]) -> None:
        samples = dict(sorted(dict(self._samples.values()).items()))
        whole = self._model.logits_from(self._rereading.output(ids, np.array(list(samples))))
        cached = self._model.logits_from(torch.stack(list(samples.values())))
        if not self._model.predict_alike(whole, cached):
            raise WrongCache(self._rereading)

    def _begin(self, ids: Tensor) -> None:
        """If no run edits a token before its prompt's last, the others are read once for all runs."""
        own, (batch, runs, *_) = self._model.own, self._copies
        self._cache = DynamicCache(config=own.config.get_text_config())
        takes = inspect.signature(own.forward).parameters
        self._cache_name = "cache_params" if "cache_params" in takes else "past_key_values"
        self._takes_positions = "position_ids" in takes
        self._columns = np.arange(self._pads.max() + batch.width) - self._pads[:, None]  # the position in each
        self._positions = batch.tensor(self._columns.clip(0))
        if self._model.tower:
            self._positions = self._model.tower.positions(ids, self._positions)
        if runs[1:] and batch.ends.min() and all((batch.first_change(run) == batch.ends).all() for run in runs):
            self._rows = np.arange(len(batch.ends))
            self._read(ids, int(batch.ends.max()))
            self._cache.reorder_cache(batch.tensor(np.tile(self._rows, len(runs))))
            self._rows = np.arange(len(self._pads))

    def _keep(self, rows: Indices) -> None:
        if len(rows) < len(self._rows):
            self._cache.reorder_cache(self._copies.batch.tensor(np.searchsorted(self._rows, rows)))
            self._rows = rows

    def _read(self, ids: Tensor, stop: int) -> Tensor:
        """Read the columns up to this one, and return the output in the last of them."""
        batch, rows = self._copies.batch, self._rows
        positions = self._columns[rows, self._n_read : stop]
        places = rows[:, None] * batch.width + positions.clip(0)
        tokens = ids.flatten()[batch.tensor(places)].masked_fill(batch.tensor(positions < 0), 0)
        tokens, inputs = self._model.inputs(tokens)
        inputs |= self._state(stop)
        run = self._model.wrapped.run(tokens, in_each(self._hooks, batch, places.flatten()), **inputs)
        self._n_read = stop
        return self._model.output_of(run, batch.tensor(np.arange(1, len(rows) + 1) * places.shape[1] - 1))

    def _state(self, stop: int) -> dict[str, Any]:
        batch, rows = self._copies.batch, self._rows
        inputs = {self._cache_name: self._cache, "use_cache": True}
        first = self._n_read if self._cache_name == "cache_params" else 0  # with no attention, it masks only new tokens
        inputs["attention_mask"] = batch.tensor(self._columns[rows, first:stop] >= 0).long()
        if self._takes_positions:
            inputs["position_ids"] = self._positions[..., batch.tensor(rows), self._n_read : stop]
        return inputs
