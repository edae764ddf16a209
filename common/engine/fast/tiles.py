"""Where a tree's tokens are kept, and which of them are computed together.

The tokens of all branches are slots of a few shared tables, after the root's own. A branch's addresses say in which
slot each of the batch's places is found: its own, an ancestor's or the root's. A tile is the tokens of several
branches. It makes one large matrix product, and one attention call that reads each shared key once.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from ...models.compute.placement import HOST
from ...models.layer import Rotation
from ..batch import Batch
from ..packing import Indices, Packed, rectangle
from .plan import Branch

_CPU_TILE = 768  # tokens: enough for full speed in matrix products, few enough to stay in cache
_MOST_PER_ROW = 192  # a row's queries meet all its branches' keys, so this bounds what attention wastes


class Slots:
    """Which row of the tables holds each of a branch's tokens."""

    def __init__(self, batch: Batch, branches: Sequence[Branch], rotation: Rotation) -> None:
        """`rotation` is that of each position of a row."""
        self.batch, self._branches, self.rotation = batch, branches, rotation
        own = [branch.tokens.on_host for branch in branches]
        self.places: Indices = np.concatenate([np.arange(batch.size), *own])
        self.addresses: dict[Branch | None, Indices] = {None: np.arange(batch.size)}
        start = batch.size
        for branch, places in zip(branches, own, strict=True):
            self.addresses[branch] = self.addresses[branch.parent].copy()
            self.addresses[branch][places] = np.arange(start, start := start + len(places))
        most = _CPU_TILE if batch.device == HOST else 64 * _CPU_TILE
        self._tile_size = min(most, _MOST_PER_ROW * len(batch.ends))
        self._tiles: dict[tuple[Branch, Branch, bool], Tile] = {}

    def addresses_at(self, branch: Branch, step: int) -> Indices:
        """Until a branch begins, it is its parent."""
        return self.addresses[next((kin for kin in branch.lineage() if kin.step <= step), None)]

    def tiles(self, step: int, only_scored: bool) -> list["Tile"]:
        """Only the last step's tiles are kept, since one that has gained a branch is never needed again."""
        live = [branch for branch in self._branches if branch.step <= step]
        earlier, self._tiles = self._tiles, {}
        members: list[Branch] = []
        size = 0
        for branch in live:
            members.append(branch)
            size += len(self.batch.scored if only_scored else branch.tokens)
            if size >= self._tile_size or branch is live[-1]:
                key = members[0], branch, only_scored
                self._tiles[key] = earlier.get(key) or Tile(self, members, only_scored)
                members, size = [], 0
        return list(self._tiles.values())


class Tile:
    """The tokens of several branches, which are computed in one product."""

    def __init__(self, slots: Slots, branches: Sequence[Branch], only_scored: bool) -> None:
        self._all, self._batch, self.branches = slots, slots.batch, branches
        packed = [self._batch.scored if only_scored else branch.tokens for branch in branches]
        self.ranges = [slice(*ends) for ends in pairwise(accumulate(map(len, packed), initial=0))]
        self._places = np.concatenate([tokens.on_host for tokens in packed])
        self._addresses = np.stack([slots.addresses[branch] for branch in branches])
        self._owners = np.repeat(np.arange(len(branches)), list(map(len, packed)))
        self._slots = self._addresses[self._owners, self._places]
        self.places, self.slots = map(self._batch.tensor, (self._places, self._slots))
        self._together = bool((np.diff(self._slots) == 1).all())

    def read(self, table: Tensor) -> Tensor:
        """Return the tile's rows of a table. Autograd needs a copy, since the table is written to later."""
        if self._together and not torch.is_grad_enabled():
            return table[self._slots[0] : self._slots[-1] + 1]
        return table.index_select(0, self.slots)

    def parts(self) -> Iterator[tuple[Branch, slice]]:
        return zip(self.branches, self.ranges, strict=True)

    @cached_property
    def attention(self) -> tuple[Packed, Int[Tensor, " keys"]]:
        """The queries, and the slots of their keys, row by row. Only the device works on all pairs of the two."""
        batch, place_of = self._batch, self._all.places
        used = np.flatnonzero(np.bincount(self._addresses.ravel()))
        pad, unpad = rectangle(self._places // batch.width)
        key_pad, cells = rectangle(place_of[used] // batch.width)
        keys, real = used[key_pad], np.zeros(key_pad.shape, bool)
        real.flat[cells] = True
        # By branch, row and key. A key that the branch does not read is put after all queries, which hides it.
        key_places = place_of[keys].astype(np.int32)
        as_seen = np.where((self._addresses[:, key_places] == keys) & real, key_places, batch.size)
        views = self._owners[pad] * len(keys) + np.arange(len(keys))[:, None]
        queries = batch.tensor(self._places[pad].astype(np.int32)[:, None, :, None])
        distance = queries - batch.tensor(as_seen.reshape(-1, keys.shape[1]))[batch.tensor(views[:, None])]
        positions, to_rows, from_rows = map(batch.tensor, (self._places % batch.width, pad, unpad))
        return Packed(self._places, self.places, positions, to_rows, from_rows, distance), batch.tensor(keys.ravel())

    @cached_property
    def rotation(self) -> Rotation:
        positions = self.attention[0].positions
        return {kind: (cos[positions], sin[positions]) for kind, (cos, sin) in self._all.rotation.items()}
