"""How latents are read from a model's vectors and written back: for an MLP's neurons, and for a dictionary."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from ..units.latents import Point
from .products import linear

_ACTIVATIONS_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class Basis(ABC):
    """`read` is the model's vector at `reads`, and `value` the one at `writes`. Only a transcoder's differ."""

    reads: Point
    writes: Point
    width: int
    layer: int

    def slices(self, n_tokens: int) -> list[slice]:
        """Few enough tokens at a time that the width does not decide the memory."""
        step = max(64, _ACTIVATIONS_AT_ONCE // self.width)
        return [slice(first, first + step) for first in range(0, n_tokens, step)]

    @abstractmethod
    def activations(self, read: Float[Tensor, "tokens d"]) -> Float[Tensor, "tokens width"]: ...

    @abstractmethod
    def replaced(self, value: Float[Tensor, "tokens d"], own: Tensor, new: Tensor) -> Float[Tensor, "tokens d"]:
        """With other activations in place of its own."""

    @abstractmethod
    def gradients(self, gradient: Float[Tensor, "tokens d"], numbers: Int[Tensor, " some"]) -> Tensor:
        """From a gradient at `writes` to those of these latents."""

    @abstractmethod
    def stored(self, activations: Float[Tensor, "tokens width"]) -> Tensor: ...


class Neurons(Basis):
    """The model's vector is the activations themselves."""

    def activations(self, read: Tensor) -> Tensor:
        return read

    def replaced(self, value: Tensor, own: Tensor, new: Tensor) -> Tensor:
        return new

    def gradients(self, gradient: Tensor, numbers: Tensor) -> Tensor:
        return gradient[:, numbers]

    def stored(self, activations: Tensor) -> Tensor:
        return activations


@dataclass(frozen=True, eq=False)
class Dictionary(Basis):
    """A sparse autoencoder or a transcoder: value = activations @ rows + bias + read @ skip.T + error."""

    site: str  # as its own files name it
    encode: Callable[[Tensor], Tensor]  # its library's own
    rows: Float[Tensor, "width d"]
    bias: Float[Tensor, " d"]
    skip: Float[Tensor, "d d"] | None = None
    model: str | None = None  # which it was trained on, if it says
    # TransformerLens can rewrite a model's weights so that its vectors change and its logits do not:
    centred: bool = False  # each has the mean 0
    folded: Float[Tensor, " d"] | float = 0  # the heads lack their value biases
    # A dictionary of the token embeddings finds them in the first stream, less what the model adds at each position.
    positions: Float[Tensor, "context d"] | None = None

    def as_trained(self, vector: Tensor) -> Tensor:
        vector = vector.to(self.rows) - self.folded
        return vector - vector.mean(-1, keepdim=True) if self.centred else vector

    def activations(self, read: Tensor) -> Tensor:
        return self.encode(self._input(read))

    def error(self, read: Tensor, value: Tensor, activations: Tensor) -> Float[Tensor, "tokens d"]:
        error = self.as_trained(value) - self._output(activations) - self.bias
        return error if self.skip is None else error - linear(self._input(read), self.skip)

    def replaced(self, value: Tensor, own: Tensor, new: Tensor) -> Tensor:
        return value + self._output(new - own).to(value)

    def gradients(self, gradient: Tensor, numbers: Tensor) -> Tensor:
        return linear(gradient.to(self.rows), self.rows[numbers])

    def stored(self, activations: Tensor) -> Tensor:
        return activations.to_sparse()

    def _input(self, read: Tensor) -> Tensor:
        return self.as_trained(read) if self.reads == self.writes else read.to(self.rows)

    def _output(self, activations: Tensor) -> Tensor:
        product: Tensor = torch.sparse.mm(activations.to_sparse(), self.rows)
        return product
