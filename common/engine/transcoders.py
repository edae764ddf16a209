"""Reads and patches the features of transcoders, as circuit-tracer does (Ameisen et al. 2025).

1. A layer's features are read from its MLP's input. Those of the first token count as 0.
2. A patch adds (the wanted value − that in this run) × the feature's decoder rows to this and all later MLP outputs.
3. A layer's error is its real MLP's output, less what the features of all layers so far computed for it in this run.

Only errors, TopK and patches of a whole layer need all features. Anything else reads the rows of those that it names.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from ..interventions import Edits
from ..models.hooked import Hook
from ..models.latents.bases import Numbers
from ..models.latents.transcoders import Transcoder
from ..units.hook_points import EVERY, HookPoint
from ..units.latents import Latent
from ..units.sites import Vector
from .records import LazyValues, Values, bytes_of, columns_of, moved_rows

Written = dict[HookPoint, Tensor]  # what features add to MLP outputs that are still to come


class Encoded:
    """One layer's features on the tokens of one pass, which are computed only as far as they are asked for."""

    def __init__(self, basis: Transcoder, read: Tensor, value: Tensor, places: Tensor, row_width: int) -> None:
        self.basis, self.read, self.value, self.places = basis, read.to(basis.bias.device), value, places
        self._counted = (places % row_width > 0).nonzero()[:, 0].to(self.read.device)
        self._whole: Tensor | None = None

    def whole(self) -> Float[Tensor, "tokens width"]:
        if self._whole is None:
            self._whole = moved_rows(self.basis.activations(self.read[self._counted]), self._counted, len(self.read))
        return self._whole

    def columns(self, numbers: Numbers) -> Float[Tensor, "tokens some"]:
        """A slice is a step on the way through all features, so then all are computed at once and kept."""
        if self._whole is not None or self.basis.k or isinstance(numbers, slice):
            return columns_of(self.whole(), numbers)
        some = self.basis.some_activations(self.read[self._counted], numbers.to(self.read.device))
        return moved_rows(some, self._counted, len(self.read))

    def error(self, written: Written) -> Float[Tensor, "tokens d"]:
        """`written` holds what earlier layers' features write. This layer's are added to it, for the later layers."""
        _add(written, self.basis, self.basis.written(self.whole()))
        return self.basis.left_over(self.read, self.value, written.pop(self.basis.writes))


def _add(written: Written, basis: Transcoder, side_by_side: Tensor) -> None:
    for point, own in zip(basis.outputs, side_by_side.chunk(basis.reach, dim=1), strict=True):
        written[point] = written.get(point, 0) + own


class TranscoderValues(LazyValues):
    """The features and errors of a run, from its MLPs' inputs and outputs. It also holds the `others` of their kind."""

    def __init__(self, bases: Mapping[Latent, Transcoder], others: Values, size: int) -> None:
        self._bases = {vector: basis for name, basis in bases.items() for vector in (name, name.error)}
        self._others, self._size = others, size
        self.layers: dict[Transcoder, Encoded] = {}
        self._errors: dict[Transcoder, Tensor] = {}

    def hooks(self, row_width: int) -> list[Hook]:
        """Return the hooks that fill it."""

        def keep(basis: Transcoder, read: Tensor, value: Tensor, places: Tensor) -> Tensor:
            self.layers[basis] = Encoded(basis, read, value, places, row_width)
            return value

        needed = dict.fromkeys(one for basis in self._bases.values() for one in (*basis.earlier, basis))
        return [hook for basis in needed for hook in basis.hooks(partial(keep, basis), row_width)]

    def __getitem__(self, vector: Any) -> Tensor:
        if vector not in self._bases:
            return self._others[vector]
        own = self.layers[basis := self._bases[vector]]
        if vector == vector.basis:
            return moved_rows(own.whole(), own.places, self._size)
        if basis not in self._errors:
            written: Written = {}
            self._errors = {
                one: moved_rows(layer.error(written), layer.places, self._size) for one, layer in self.layers.items()
            }
        return self._errors[basis]

    def __iter__(self) -> Iterator[Any]:
        return iter((*self._others, *self._bases))

    def __len__(self) -> int:
        return len(self._others) + len(self._bases)

    def columns(self, vector: Vector, numbers: Numbers) -> Tensor:
        if not isinstance(vector, Latent) or vector not in self._bases:
            return columns_of(self._others[vector], numbers)
        own = self.layers[self._bases[vector]]
        return moved_rows(own.columns(numbers), own.places, self._size)

    @property
    def nbytes(self) -> int:
        """Each layer has its MLP's input and output, and room for its error and for its sparse features."""
        return bytes_of(self._others.values()) + sum(4 * own.read.nbytes for own in self.layers.values())


class TranscoderEdits:
    """Makes a run's edits of these layers' features and errors. `edited` is the editor's."""

    def __init__(
        self,
        names: Mapping[Transcoder, Latent],
        edits: Mapping[Vector, Edits],
        edited: Callable[..., Tensor],
        row_width: int,
    ) -> None:
        self._names, self._edits, self._edited, self._row_width = names, edits, edited, row_width
        errors = [basis for basis, name in names.items() if name.error in edits]
        self._reconstructed = {one for basis in errors for one in (*basis.earlier, basis)}
        self._layers = sorted({*names, *self._reconstructed}, key=lambda basis: basis.layer)
        self._computed: Written = {}
        self._changes: Written = {}

    def hooks(self) -> list[Hook]:
        """At an MLP's output its own layer comes first, since its error is that of the output as the MLP gave it."""
        layers = (hook for one in self._layers for hook in one.hooks(partial(self._edit, one), self._row_width))
        outputs = {point for basis in self._names for point in basis.outputs}
        return [*layers, *(Hook(point, partial(self._write, point)) for point in outputs)]

    def _edit(self, basis: Transcoder, read: Tensor, value: Tensor, places: Tensor) -> Tensor:
        if basis is self._layers[0]:  # text is generated by many passes through the same hooks
            self._computed = {}
        own, name = Encoded(basis, read, value, places, self._row_width), self._names.get(basis)
        if basis in self._reconstructed:
            error = own.error(self._computed)
            if name and name.error in self._edits:
                value = value + (self._edited(name.error, self._edits[name.error], error, places) - error).to(value)
        if name and name in self._edits:
            _add(self._changes, basis, self._change(name, own))
        return value

    def _change(self, name: Latent, own: Encoded) -> Float[Tensor, "tokens outputs"]:
        basis, edits, parts = own.basis, self._edits[name], []
        entries = sorted({entry for edit in edits for entry in edit.entries})
        numbers: Int[Tensor, " some"] | None = None
        if EVERY not in entries:
            numbers = torch.tensor(entries, device=own.read.device)
        for block in basis.blocks(len(own.read), basis.width if numbers is None else len(numbers)):
            some = block if numbers is None else numbers[block]
            old = own.columns(some)
            parts.append((self._edited(name, edits, old, own.places, numbers=some) - old).to_sparse())
        return basis.written(torch.cat(parts, dim=1), numbers)

    def _write(self, point: HookPoint, value: Tensor, places: Tensor) -> Tensor:
        return value + self._changes.pop(point).to(value) if point in self._changes else value
