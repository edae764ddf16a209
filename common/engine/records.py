"""A run's activations, and the cache that keeps them within a memory budget."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, Self

import torch
from cachetools import LRUCache
from jaxtyping import Int
from torch import Tensor

from ..interventions import Intervention, Source
from ..models.compute.memory import free_on_gpu
from ..models.latents.bases import Numbers
from ..prompts.prompts import Rows
from ..units.hook_points import HookPoint
from ..units.sites import Vector
from .batch import Batch

_CPU_BUDGET = 256 * 2**20  # for one record; the cache and a back end's working memory scale with it
_RECORDS_KEPT = 2.5
_BUDGETS_IN_FREE_MEMORY = 12

# The keys are names of vectors. Each tensor has tokens along its first axis, and a dictionary's features are sparse.
Values = Mapping[Any, Tensor]


class LazyValues(Values):
    """Values that are worked out when they are asked for, and whose single columns cost much less than all."""

    @abstractmethod
    def columns(self, vector: Vector, numbers: Numbers) -> Tensor: ...

    @property
    @abstractmethod
    def nbytes(self) -> int: ...


def entries_of(values: Values, vector: Vector, numbers: Numbers) -> Tensor:
    """Return some entries of a vector at every place, as a dense tensor."""
    return values.columns(vector, numbers) if isinstance(values, LazyValues) else columns_of(values[vector], numbers)


def columns_of(tensor: Tensor, numbers: Numbers) -> Tensor:
    if isinstance(numbers, slice):
        return tensor.narrow_copy(1, numbers.start, numbers.stop - numbers.start).to_dense()
    return tensor.index_select(1, numbers.to(tensor.device)).to_dense()


@dataclass
class Record:
    """A run's vectors at every place of its batch. It holds no score, so that any can be read from its output."""

    batch: Batch
    values: dict[HookPoint, Tensor]
    output: Tensor  # at the scored tokens, as `Model.logits_from` takes it


class DonorValues(NamedTuple):
    """Values from elsewhere, with the row that each place of a batch takes in a patch at some label or at none."""

    values: Values
    rows: Callable[[str | None], Int[Tensor, " places"]]

    @classmethod
    def of(cls, values: Values, theirs: Batch, ours: Batch) -> Self:
        return cls(values, cache(partial(ours.counterparts, theirs)))

    def at(
        self, vector: Vector, places: Int[Tensor, " tokens"], label: str | None = None, numbers: Numbers | None = None
    ) -> Tensor:
        tensor = self.values[vector] if numbers is None else entries_of(self.values, vector, numbers)
        return tensor.index_select(0, self.rows(label)[places].to(tensor.device)).to_dense()


def moved_rows(tensor: Tensor, targets: Int[Tensor, " rows"], size: int) -> Tensor:
    """Put the rows at the targets among so many rows of 0. Rows of a sparse tensor that meet are added."""
    if not tensor.is_sparse:
        return tensor.new_zeros(size, *tensor.shape[1:]).index_copy_(0, targets.to(tensor.device), tensor)
    rows, columns = (tensor := tensor.coalesce()).indices()
    indices, shape = torch.stack([targets.to(rows)[rows], columns]), (size, tensor.shape[1])
    return torch.sparse_coo_tensor(indices, tensor.values(), shape, check_invariants=False).coalesce()


def bytes_of(tensors: Iterable[Tensor]) -> int:
    return sum(t._indices().nbytes + t._values().nbytes if t.is_sparse else t.nbytes for t in tensors)


def _budget(device: torch.device) -> int:
    """An accelerator's budget follows the memory that the model has left free."""
    if device.type == "cuda":
        return free_on_gpu(device) // _BUDGETS_IN_FREE_MEMORY
    if device.type == "mps":
        # torch lets a model exceed what Metal recommends, and then nothing would be left.
        free = torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
        return max(free // _BUDGETS_IN_FREE_MEMORY, _CPU_BUDGET // 4)
    return _CPU_BUDGET


class RecordCache:
    """All engines on a model share one, so that more tasks do not mean more memory."""

    def __init__(self, device: torch.device, bytes_per_token: int, batch_size: int | None) -> None:
        self._bytes_per_token = bytes_per_token
        self.budget = _budget(device)
        self.batch_size = batch_size  # None leaves it to the budget
        self.capacity = self.budget * _RECORDS_KEPT
        self._held: LRUCache[tuple[Intervention, Rows], Record] = LRUCache(
            self.capacity, lambda record: bytes_of([*record.values.values(), record.output])
        )
        self._values: LRUCache[tuple[tuple[Source, Hashable], Rows], Values] = LRUCache(
            self.capacity, lambda values: values.nbytes if isinstance(values, LazyValues) else bytes_of(values.values())
        )

    def __len__(self) -> int:
        return len(self._held)

    def held(self, run: Intervention, batch: Batch) -> Record | None:
        """Return the run's record if it is held. It will then be the last to be dropped."""
        return self._held.get((run, batch.indices))

    def recall(self, run: Intervention, batch: Batch, record: Callable[[], Record]) -> Record:
        """Return the run's record if it is held, or else make room for a new one."""
        if held := self.held(run, batch):
            return held
        while self._held and self._held.currsize + min(batch.size * self._bytes_per_token, self.budget) > self.capacity:
            self._held.popitem()
        with torch.no_grad():
            made = record()
        if self._held.getsizeof(made) <= self.capacity:
            self._held[run, batch.indices] = made
        return made

    def recall_values(self, batch: Batch, kind: Hashable, record: Callable[[], Values]) -> Values:
        """Keep other values of an unpatched run than its record has, such as the latents of some bases."""
        key = (batch.source, kind), batch.indices
        found = self._values.get(key) or record()
        if self._values.getsizeof(found) <= self.capacity:
            self._values[key] = found
        return found

    def forget(self, rows: Rows) -> None:
        for key in [key for key in self._held if key[1] == rows]:
            del self._held[key]
        for other in [key for key in self._values if key[1] == rows]:
            del self._values[other]

    def clear(self) -> None:
        self._held.clear()
        self._values.clear()

    def halve(self, failed: int) -> None:
        """Take less memory from now on, since a chunk of so many prompts did not fit."""
        self.budget //= 2
        self.batch_size = max(1, failed // 2)
        self.clear()
