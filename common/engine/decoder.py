"""What generation asks of a back end: the model's output for several runs, one token after another."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from ..interventions import Intervention
from ..models.hooked import Hook, Hooks
from ..units.hook_points import HookPoint
from .batch import Batch
from .packing import Indices


class Copies(NamedTuple):
    """Runs of one base. Each has a copy of the batch's rows, and the places count on from one copy to the next."""

    batch: Batch
    runs: Sequence[Intervention]
    hooks: Sequence[Sequence[Hook]]
    shift: Float[Tensor, "places d"] | None  # of the embeddings, in one copy

    @property
    def ends(self) -> Indices:
        return np.tile(self.batch.ends, len(self.runs))


def in_each(hooks: Sequence[Sequence[Hook]], batch: Batch, places: Indices) -> list[Hook]:
    """Return the hooks of a pass over these places of the copies. A run's own see its tokens alone, as in the batch."""
    counts = np.bincount(places // batch.size, minlength=len(hooks)).tolist()
    runs = list(map(Hooks, hooks, batch.tensor(places % batch.size).split(counts)))

    def apply(point: HookPoint, vector: Tensor, _: Tensor) -> Tensor:
        parts = [run(point, own) for run, own in zip(runs, vector.split(counts), strict=True) if len(own)]
        return torch.cat(parts) if parts[1:] else parts[0]

    return [Hook(point, partial(apply, point)) for point in {point for run in runs for point in run.points}]


class Decoder(ABC):
    """Takes the token ids of all copies, and keeps what it needs of the tokens that it has read."""

    @abstractmethod
    def output(self, ids: Int[Tensor, "rows width"], lasts: Indices) -> Tensor:
        """Return the output at the last place of each unfinished row. The first call has every prompt's end."""

    def confirm(self, ids: Int[Tensor, "rows width"]) -> None:  # noqa: B027
        """It is called when all rows have ended, and may raise `WrongCache`."""


class WrongCache(Exception):
    """The model's own cache may not give what a whole pass gives, so the work must be done again."""

    def __init__(self, instead: Decoder) -> None:
        self.instead = instead
