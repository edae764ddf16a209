"""Some of a batch's tokens, packed without padding, and how they are laid out for attention."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from numpy.typing import NDArray
from torch import Tensor

from ..models.compute.placement import upload

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Packed:
    """The tokens that a run computes."""

    on_host: Indices  # the places again, since reading them back would wait for the device
    places: Int[Tensor, " tokens"]
    positions: Int[Tensor, " tokens"]
    pad: Int[Tensor, "rows queries"]  # from packed tokens to a rectangle...
    unpad: Int[Tensor, " tokens"]  # ...and back
    distance: Int[Tensor, "rows 1 queries keys"]  # back from each query to each key; negative if it is hidden
    _visible: dict[int | None, Tensor] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, places: Indices, width: int, device: torch.device) -> "Packed":
        """Pack the tokens at these places. A token's keys are all places of its row."""
        on_device, positions = upload(places, device), upload(places % width, device)
        return cls(places, on_device, positions, *_laid_out(positions, places // width, range(width)))

    def facing(self, rows: Indices, keys: range) -> "Packed":
        """Put the same tokens into these rows, each of which has keys at these positions."""
        return Packed(self.on_host, self.places, self.positions, *_laid_out(self.positions, rows, keys))

    def visible(self, window: int | None) -> Bool[Tensor, "rows 1 queries keys"]:
        if window not in self._visible:
            earlier = self.distance >= 0
            self._visible[window] = earlier if window is None else earlier & (self.distance < window)
        return self._visible[window]

    def padded(self, tensor: Float[Tensor, "tokens heads n"]) -> Float[Tensor, "rows heads queries n"]:
        cells = tensor if self._fills_rectangle else tensor.index_select(0, self.pad.flatten())
        return torch.unflatten(cells, 0, self.pad.shape).transpose(1, 2)

    def packed(self, tensor: Float[Tensor, "rows heads queries n"]) -> Float[Tensor, "tokens heads n"]:
        cells = tensor.transpose(1, 2).flatten(0, 1)
        return cells.contiguous() if self._fills_rectangle else cells.index_select(0, self.unpad)

    @cached_property
    def _fills_rectangle(self) -> bool:
        return self.pad.numel() == len(self) and bool((np.diff(self.on_host) > 0).all())

    def __len__(self) -> int:
        return len(self.on_host)


def _laid_out(positions: Int[Tensor, " tokens"], rows: Indices, keys: range) -> tuple[Tensor, Tensor, Tensor]:
    pad, unpad = (upload(part, positions.device) for part in rectangle(rows))
    of_keys = torch.arange(keys.start, keys.stop, dtype=torch.int32, device=positions.device)
    return pad, unpad, positions.int()[pad][:, None, :, None] - of_keys


def rectangle(rows: Indices) -> tuple[Indices, Indices]:
    """Lay items out by their rows. Return the item in each cell, and the cell of each item.

    A short row is filled up with its last item, and an empty one with an item of another row.
    """
    order, counts = np.argsort(rows, kind="stable"), np.bincount(rows)
    columns = np.arange(counts.max())
    cells = np.empty_like(order)
    cells[order] = np.flatnonzero(columns < counts[:, None])
    return order[(counts.cumsum() - counts)[:, None] + np.minimum(columns, counts[:, None] - 1)], cells
