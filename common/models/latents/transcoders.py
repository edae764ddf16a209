"""One layer of a cross-layer or per-layer transcoder, whose encoder and decoder are too large to be loaded."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from ...units.hook_points import HookPoint
from ..compute.placement import HOST
from ..compute.products import linear
from .bases import Dictionary, Numbers
from .stored_rows import StoredRows

_NUMBERS_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class Transcoder(Dictionary):
    """An MLP's output = what this layer's features and those of `earlier` write to it + bias + read @ skip.T + error.

    It is given vectors, and not their positions, so its callers see to it that the first token has no features.
    """

    encoder: StoredRows
    encoder_bias: Float[Tensor, " width"]
    threshold: Float[Tensor, " width"]  # 0 for a ReLU
    k: int | None  # if it is set, a token keeps its largest k, and there is no threshold
    decoder: StoredRows
    bias: Float[Tensor, " d"]
    skip: Float[Tensor, "d d"] | None
    reach: int  # the number of MLP outputs that it writes to, from its own on
    earlier: tuple["Transcoder", ...]  # the other layers that write to its own

    @property
    def outputs(self) -> list[HookPoint]:
        return [self.writes.signal.at(self.layer + later) for later in range(self.reach)]

    def blocks(self, n_tokens: int, count: int) -> list[slice]:
        """Cut so many features into blocks whose encoder rows and activations are both small."""
        step = max(1, _NUMBERS_AT_ONCE // max(n_tokens, len(self.bias)))
        return [slice(first, min(first + step, count)) for first in range(0, count, step)]

    def some_activations(self, read: Float[Tensor, "tokens d"], numbers: Numbers) -> Float[Tensor, "tokens some"]:
        """Read only these features' rows. That is not enough under TopK, where all features compete."""
        assert self.k is None
        before = self._preactivations(read, numbers)
        return before * (before > self.threshold[numbers])

    def activations(self, read: Tensor) -> Tensor:
        """Go through the whole encoder, and return a sparse tensor."""
        blocks = self.blocks(len(read), self.width)
        if self.k is None:
            return torch.cat([self.some_activations(read, block).to_sparse() for block in blocks], dim=1).coalesce()
        largest = self.bias.new_zeros(len(read), 0)
        numbers, every = largest.long(), torch.arange(self.width, device=largest.device)
        for block in blocks:
            rivals = torch.cat([largest, self._preactivations(read, block)], dim=1)
            largest, chosen = rivals.topk(min(self.k, rivals.shape[1]))
            numbers = torch.cat([numbers, every[block].expand(len(read), -1)], dim=1).gather(1, chosen)
        tokens = torch.arange(len(read), device=largest.device).repeat_interleave(self.k)
        indices, shape = torch.stack([tokens, numbers.flatten()]), (len(read), self.width)
        return torch.sparse_coo_tensor(indices, largest.flatten(), shape, check_invariants=False).coalesce()

    def written(self, change: Tensor, numbers: Int[Tensor, " some"] | None = None) -> Tensor:
        """`numbers` are those of the change's columns, if it lacks some. Only the rows that it needs are read."""
        change = change.to(self.bias).to_sparse().coalesce()
        total = self.bias.new_zeros(len(change), self.reach * len(self.bias))
        for some in self._in_parts(change.indices()[1].unique()):
            part = change.index_select(1, some)
            rows = self.decoder[some if numbers is None else numbers[some]]
            total.addmm_(part if part.device == HOST else part.to_dense(), rows)  # MPS has no sparse addmm_
        return total

    def gradients(self, gradient: Tensor, numbers: Tensor) -> Tensor:
        gradient = gradient.to(self.bias)
        parts = [linear(gradient, self.decoder[some]) for some in self._in_parts(numbers)]
        return torch.cat([gradient[:, :0], *parts], dim=1)

    def left_over(self, read: Tensor, value: Tensor, written: Float[Tensor, "tokens d"]) -> Float[Tensor, "tokens d"]:
        """Return the error, given what the features of all layers write to this one's output."""
        error = value.to(self.bias) - written - self.bias
        return error if self.skip is None else error - linear(read.to(self.bias), self.skip)

    def _preactivations(self, read: Tensor, numbers: Numbers) -> Tensor:
        return torch.addmm(self.encoder_bias[numbers], read.to(self.bias), self.encoder[numbers].T)

    def _in_parts(self, numbers: Tensor) -> list[Tensor]:
        step = max(1, _NUMBERS_AT_ONCE // (self.reach * len(self.bias)))
        return [numbers[first : first + step] for first in range(0, len(numbers), step)]
