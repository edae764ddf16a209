"""How latents are read from a model's vectors and written back: for an MLP's neurons, and for a dictionary."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

import torch
from jaxtyping import Float, Int
from torch import Tensor

from ...errors import NotApplicable
from ...units.hook_points import HookPoint
from ..compute.placement import HOST
from ..compute.products import linear, our_products
from ..hooked import Hook

_ACTIVATIONS_AT_ONCE = 2**22
_MORE_ON_ACCELERATOR = 16  # each sparse slice makes the host wait for it

# It takes the vector that a basis reads, the one that it writes to and their places, and returns the second anew.
BasisHook = Callable[[Tensor, Tensor, Tensor], Tensor]
Numbers = slice | Tensor  # of some of a basis's latents


@dataclass(frozen=True, eq=False)
class Basis(ABC):
    """`read` is the model's vector at `reads`, and `value` the one at `writes`. Only a transcoder's differ."""

    reads: HookPoint
    writes: HookPoint
    width: int
    layer: int

    spares_first_token: ClassVar[bool] = False  # whether zero and mean ablation leave it alone

    @property
    def outputs(self) -> list[HookPoint]:
        """The vectors that it writes to. Those of a cross-layer transcoder are several, and are given side by side."""
        return [self.writes]

    @abstractmethod
    def activations(self, read: Float[Tensor, "tokens d"]) -> Float[Tensor, "tokens width"]: ...

    @abstractmethod
    def written(self, change: Float[Tensor, "tokens width"]) -> Float[Tensor, "tokens d"]:
        """Return what a change of the activations adds to the model's vector."""

    @abstractmethod
    def gradients(self, gradient: Float[Tensor, "tokens d"], numbers: Int[Tensor, " some"]) -> Tensor:
        """Turn a gradient at its outputs into those of these latents."""

    def replaced(self, value: Float[Tensor, "tokens d"], own: Tensor, new: Tensor) -> Float[Tensor, "tokens d"]:
        """Return the model's vector with new activations in place of its own."""
        return value + self.written(new - own).to(value)

    def error(self, read: Tensor, value: Tensor, activations: Tensor) -> Float[Tensor, "tokens d"] | None:
        """Return the part of the value that the latents leave out, or None if they can leave none."""
        return None

    def as_trained(self, vector: Tensor) -> Tensor:
        """Return the vector in the form that the latents and the error add up to."""
        return vector

    def stored(self, activations: Float[Tensor, "tokens width"]) -> Tensor:
        return activations

    @property
    def _at_once(self) -> int:
        return _ACTIVATIONS_AT_ONCE

    def slices(self, n_tokens: int) -> list[slice]:
        """Cut the tokens into parts so small that the width does not decide the memory."""
        step = max(64, self._at_once // self.width)
        return [slice(first, first + step) for first in range(0, n_tokens, step)]

    def hooks(self, function: BasisHook, row_width: int) -> list[Hook]:
        held = []

        def hold(read: Tensor, places: Tensor) -> Tensor:
            held.append(read.flatten(1))
            return read

        def write(value: Tensor, places: Tensor) -> Tensor:
            return function(held.pop(), value.flatten(1), places).view_as(value)

        return [Hook(self.reads, hold), Hook(self.writes, write)]


class Neurons(Basis):
    """The model's vector is the activations themselves."""

    def activations(self, read: Tensor) -> Tensor:
        return read

    def written(self, change: Tensor) -> Tensor:
        return change

    def replaced(self, value: Tensor, own: Tensor, new: Tensor) -> Tensor:
        return new  # a difference would be rounded

    def gradients(self, gradient: Tensor, numbers: Tensor) -> Tensor:
        return gradient[:, numbers]


@dataclass(frozen=True, eq=False)
class HeadScores(Neurons):
    """A layer's attention scores. Each head's are one entry, with a number for every position."""

    masked: float  # a mask puts a score below this

    def activations(self, read: Tensor) -> Float[Tensor, "tokens heads keys"]:
        return torch.unflatten(read, 1, (self.width, -1))

    def replaced(self, value: Tensor, own: Tensor, new: Tensor) -> Tensor:
        if (new.amax(2) < self.masked).any():
            raise NotApplicable(
                "The block leaves a token with nothing to attend to. Block fewer keys, or later queries."
            )
        return new.flatten(1)


@dataclass(frozen=True, eq=False)
class Dictionary(Basis):
    """A sparse autoencoder or a transcoder."""

    site: str  # as its own files name it
    model: str | None = field(default=None, kw_only=True)  # which it was trained on, if it says
    centred: bool = field(default=False, kw_only=True)  # whether it is given vectors with the mean 0

    # Dictionaries are not trained on the first token, where features fire hugely and the errors make up for them.
    spares_first_token = True


@dataclass(frozen=True, eq=False)
class LoadedDictionary(Dictionary):
    """A dictionary that is held in memory: value = activations @ rows + bias + read @ skip.T + error."""

    encode: Callable[[Tensor], Tensor]  # its library's own
    rows: Float[Tensor, "width d"]
    bias: Float[Tensor, " d"]
    skip: Float[Tensor, "d d"] | None = None
    # TransformerLens can fold the value biases out of the heads, which changes their outputs and not the logits.
    folded: Float[Tensor, " d"] | float = 0
    # A dictionary of the token embeddings finds them in the first stream, less what the model adds at each position.
    positions: Float[Tensor, "context d"] | None = None

    def as_trained(self, vector: Tensor) -> Tensor:
        vector = vector.to(self.rows) - self.folded
        return vector - vector.mean(-1, keepdim=True) if self.centred else vector

    def activations(self, read: Tensor) -> Tensor:
        with our_products():
            return self.encode(self._input(read))

    def error(self, read: Tensor, value: Tensor, activations: Tensor) -> Float[Tensor, "tokens d"]:
        error = self.as_trained(value) - self.written(activations) - self.bias
        return error if self.skip is None else error - linear(self._input(read), self.skip)

    def written(self, change: Tensor) -> Tensor:
        if self.rows.device != HOST:  # this costs no more than encoding, and to count the nonzeros the host would wait
            return change.to(self.rows) @ self.rows
        product: Tensor = torch.sparse.mm(change.to(self.rows).to_sparse(), self.rows)
        return product

    def gradients(self, gradient: Tensor, numbers: Tensor) -> Tensor:
        return linear(gradient.to(self.rows), self.rows[numbers])

    def stored(self, activations: Tensor) -> Tensor:
        return activations.to_sparse()

    def hooks(self, function: BasisHook, row_width: int) -> list[Hook]:
        def on_embeddings(stream: Tensor, places: Tensor) -> Tensor:
            assert self.positions is not None
            embeddings = stream - self.positions[places.to(self.positions.device) % row_width].to(stream)
            return stream + (function(embeddings, embeddings, places) - embeddings)

        return super().hooks(function, row_width) if self.positions is None else [Hook(self.writes, on_embeddings)]

    @property
    def _at_once(self) -> int:
        return _ACTIVATIONS_AT_ONCE * (1 if self.rows.device == HOST else _MORE_ON_ACCELERATOR)

    def _input(self, read: Tensor) -> Tensor:
        return self.as_trained(read) if self.reads == self.writes else read.to(self.rows)
