"""The opening is the run of tokens with which all texts begin, such as a system prompt. It is computed once."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from jaxtyping import Float
from torch import Tensor

from ...models.hooked import Hook
from ...models.model import Model
from ...prompts.pairs import Example
from ...units.hook_points import HookPoint
from ..batch import Batch
from ..embeddings import model_input
from ..packing import Packed
from .forward import LayerLoop, embedded

_LEAST_RECORDED = 8  # tokens. Fewer would not pay for a pass of their own


def batch_of_opening(model: Model, batch: Batch) -> Batch | None:
    """Return the opening of all the source's texts as one row, if it is worth recording by itself."""
    text, *_ = (source := batch.source.opening).texts
    length = len(text.tokens)
    if length < _LEAST_RECORDED or not batch.source.texts[1:] or model.is_long(length) != model.is_long(batch.width):
        return None
    return Batch([Example(text, text, (), ())], (0,), source, batch.device)


class AfterOpening(LayerLoop):
    """Fills a record's tables. Every row gets the opening's values, and only the later tokens are computed."""

    def __init__(
        self, model: Model, batch: Batch, tables: Mapping[HookPoint, Tensor], opening: Mapping[HookPoint, Tensor]
    ) -> None:
        self._batch, self._tables = batch, tables
        for point, table in tables.items():
            rows, length = table.unflatten(0, (-1, batch.width)), len(opening[point])
            rows[:, :length], rows[:, length:] = opening[point], 0
        places = np.flatnonzero(batch.mask_from(length))
        hooks = [Hook(point, partial(kept_in, table)) for point, table in tables.items()]
        super().__init__(model, Packed.of(places, batch.width, batch.device), batch.width, hooks)

    def output(self) -> Float[Tensor, "scored d"]:
        """A score may read the opening's tokens too, so the last stream is taken from its table."""
        places = self.tokens.places
        self._output_at(places[:0], embedded(self._model, *model_input(self._model, self._batch), places))
        return self._blocks.final_norm(self._tables[max(self._tables)][self._batch.scored.places])

    def _with_earlier(self, point: HookPoint, own: Tensor) -> Tensor:
        return self._tables[point]


def kept_in(table: Tensor, vector: Tensor, places: Tensor) -> Tensor:
    table.index_copy_(0, places, vector)
    return vector
