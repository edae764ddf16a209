"""Mean activations over the corrupted prompts: per position in each group, or over all their tokens."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache
from jaxtyping import Int
from torch import Tensor

from ..interventions import Fill, PooledAt
from ..models.compute.products import upcast
from ..models.model import Model
from ..prompts.pairs import Example
from ..units.graph import EMBED
from ..units.hook_points import KEYS_AND_VALUES, HookPoint
from ..units.sites import Vector
from .batch import Batch
from .embeddings import position_offsets
from .records import DonorValues, Values, bytes_of, moved_rows

Group = tuple[int, str]
# Gives chunks that between them hold the wanted prompts: their batch, their twins' batch and the twins' values.
Twins = Callable[[type[Vector], set[int]], Iterable[tuple[Batch, Batch, Values]]]


class Means:
    """The donors of mean ablation, computed when they are first needed."""

    def __init__(
        self,
        model: Model,
        examples: Sequence[Example],
        twins: Twins,
        budget: int,
        also: Callable[[], frozenset[Vector]],
    ) -> None:
        """Means by position are kept of the nodes' outputs and `also` of these, since streams take much memory."""
        self._model, self._twins, self._also, self._covered = model, twins, also, also()
        self._groups = [example.group for example in examples]
        self._sizes = Counter(self._groups)
        self._cache: LRUCache[tuple[type, Group], Values] = LRUCache(budget, lambda means: bytes_of(means.values()))
        self._pooled: dict[tuple[Fill | PooledAt, type], tuple[Values, Tensor]] = {}

    def table(self, fill: Fill | PooledAt, kind: type[Vector], batch: Batch, prompts: Batch) -> DonorValues:
        """Return the means for a batch. Those per position are laid out as the prompts are.

        Tokens past the prompt predict a part of the answer as its last token does, so they take that mean.
        """
        if self._covered != (also := self._also()):
            self._covered = also
            self._cache.clear()
            self._pooled.clear()
        if fill is not Fill.MEAN:
            return self._pooled_table(fill, kind, batch)
        means = self._of(kind, {self._groups[index] for index in batch.indices})
        starts = dict(zip(means, np.cumsum([0, *(length for length, _ in means)]), strict=False))
        row_starts = np.array([starts[self._groups[index]] for index in batch.prompt_of_row])
        rows = batch.tensor(row_starts[:, None] + np.minimum(np.arange(prompts.width), prompts.ends[:, None])).flatten()
        joined = {vector: torch.cat([own[vector] for own in means.values()]) for vector in next(iter(means.values()))}
        in_prompts = DonorValues.of(joined, prompts, batch).rows
        return DonorValues(joined, lambda at: rows[in_prompts(at)])

    def _pooled_table(self, fill: Fill | PooledAt, kind: type[Vector], batch: Batch) -> DonorValues:
        if (fill, kind) not in self._pooled:
            self._pooled[fill, kind] = self._pool(fill, kind)
        (means, pooled), positions = self._pooled[fill, kind], batch.tensor(np.arange(batch.size) % batch.width)
        if kind is not HookPoint:
            return DonorValues(means, lambda at: positions.clamp(max=1))
        rows = torch.arange(batch.width).clamp(max=1)
        by_position = {point: mean[rows] for point, mean in means.items()}
        offsets = position_offsets(self._model, pooled, batch.width).to(means[EMBED.vector])
        by_position[EMBED.vector][1:] += offsets[1:]
        return DonorValues(by_position, lambda at: positions)

    def _pool(self, fill: Fill | PooledAt, kind: type[Vector]) -> tuple[Values, Tensor]:
        """The first row is the mean of the first tokens, and the second that of the others, whose positions follow."""
        sums, positions = [dict[Any, Tensor](), dict[Any, Tensor]()], (list[Tensor](), list[Tensor]())
        for _, twins, values in self._twins(kind, set(range(len(self._groups)))):
            firsts = twins.tensor(np.array(list(twins.row_of_prompt.values())) * twins.width)
            others = twins.prompt_places(1, fill.label if isinstance(fill, PooledAt) else None)
            others = twins.places_from(np.ones_like(twins.ends)) if fill is Fill.OVERALL else others
            for row, places in enumerate((firsts, others)):
                sums[row] = _added(sums[row], values, places[:, None], 1)
                positions[row].append(places % twins.width)
        pooled = list(map(torch.cat, positions))
        rows = (0, 1) if len(pooled[1]) else (0, 0)  # prompts of one token have no others
        means = {vector: torch.cat([sums[row][vector] / len(pooled[row]) for row in rows]) for vector in sums[0]}
        return means, pooled[rows[1]]

    def _of(self, kind: type[Vector], groups: set[Group]) -> dict[Group, Values]:
        means = {group: self._cache[kind, group] for group in groups if (kind, group) in self._cache}
        missing = groups - means.keys()
        wanted = {index for index, group in enumerate(self._groups) if group in missing}
        for prompts, twins, values in self._twins(kind, wanted):
            rows, in_twins = defaultdict(list), prompts.counterparts(twins, None).view(-1, prompts.width)
            for index, row in prompts.row_of_prompt.items():
                rows[self._groups[index]].append(row)
            for group in missing & rows.keys():
                places = in_twins[rows[group], : group[0]]
                kept = (v for v in values if not isinstance(v, HookPoint) or v.is_node_output or v in self._covered)
                ablated = {vector: values[vector] for vector in kept}
                means[group] = _added(means.get(group, {}), ablated, places, self._sizes[group])
        for group in missing:
            if self._cache.getsizeof(means[group]) <= self._cache.maxsize:
                self._cache[kind, group] = means[group]
        return means


def _added(sums: Values, values: Values, places: Int[Tensor, "summed kept"], divisor: int) -> dict[Any, Tensor]:
    """Add the values at these places to the sums. Keys and values are recorded too, and no unit is made of them."""
    wanted = (one for one in values if not isinstance(one, HookPoint) or one.signal not in KEYS_AND_VALUES)
    new = {vector: _summed(values[vector], places) / divisor for vector in wanted}
    return {vector: sums[vector] + new[vector] for vector in new} if sums else new


def _summed(tensor: Tensor, places: Int[Tensor, "summed kept"]) -> Tensor:
    picked = upcast(tensor.index_select(0, places.flatten().to(tensor.device)))
    if not tensor.is_sparse:
        return picked.reshape(*places.shape, *picked.shape[1:]).sum(0)
    return moved_rows(picked, torch.arange(places.numel(), device=tensor.device) % places.shape[1], places.shape[1])
