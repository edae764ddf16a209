"""The one edit, `x += write(f(read(x), donor))`, for every kind of unit and both back ends.

A head or an MLP is read and written as it stands, and a latent through its basis. `f` puts the donor's values in place
of the chosen entries at the chosen tokens. An edge is the same edit of its sender, which only its receiver gets to see.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import prod
from typing import cast

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from ..errors import NotApplicable
from ..interventions import (
    Computed,
    Donor,
    Edit,
    Edits,
    Fill,
    Given,
    Intervention,
    Scaled,
    Shift,
    Source,
    is_ablation,
)
from ..models.compute.placement import upload
from ..models.compute.products import upcast
from ..models.hooked import Hook
from ..models.latents.bases import Basis, Numbers
from ..models.latents.transcoders import Transcoder
from ..models.model import Model
from ..units.directions import Subspace
from ..units.hook_points import EVERY, HookPoint, Signal
from ..units.latents import Latent
from ..units.sites import Vector
from .projections import Wanted, axes_of, least_change
from .records import DonorValues, Record
from .transcoders import TranscoderEdits

Lookup = Callable[[Donor, type[Vector], Sequence[Vector]], DonorValues]  # finds a donor's values of one kind


class Editor:
    """Edits runs that have one base, on one batch."""

    def __init__(self, model: Model, base: Record, lookup: Lookup, basis_of: Callable[[Latent], Basis]) -> None:
        self.model, self.base, self.batch, self._lookup, self._basis_of = model, base, base.batch, lookup, basis_of
        self._tables: dict[tuple[Donor, type[Vector]], DonorValues] = {}
        self._axes: dict[Subspace, Tensor] = {}

    @property
    def sources(self) -> list[Source]:
        """The unpatched runs whose records it holds."""
        return [self.batch.source, *(donor for donor, _ in self._tables if isinstance(donor, Source))]

    def load(self, run: Intervention) -> None:
        """Fetch the values that a run takes. That can need passes, which must not begin inside another's hooks."""
        self._tables = {key: table for key, table in self._tables.items() if not isinstance(key[0], Computed)}
        for key, vectors in run.needs.items():
            if key not in self._tables:
                self._tables[key] = self._lookup(*key, vectors)

    def hooks(self, run: Intervention) -> list[Hook]:
        """Return the hooks that make all of a run's edits, but for those of edges."""
        if not run.is_on_graph and run.has_edges:
            raise NotApplicable("A run that patches edges can patch only heads and MLPs besides.")
        self.load(run)
        hooks = []
        names = dict.fromkeys(vector if isinstance(vector, HookPoint) else vector.basis for vector in run.edits)
        bases = {name: self._basis_of(name) for name in names if not isinstance(name, HookPoint)}
        layers = {basis: name for name, basis in bases.items() if isinstance(basis, Transcoder)}
        for name in names:
            if isinstance(name, HookPoint):
                hooks.append(Hook(name, partial(self.edited, name, run.edits[name])))
            elif bases[name] not in layers:
                hooks += bases[name].hooks(partial(self._through_basis, name, run.edits), self.batch.width)
            elif name == next(iter(layers.values())):  # one layer's features write to others, so all go together
                hooks += TranscoderEdits(layers, run.edits, self.edited, self.batch.width).hooks()
        return hooks

    def edited(
        self,
        vector: Vector,
        edits: Edits,
        own: Tensor,
        places: Int[Tensor, " tokens"],
        as_written: bool = False,
        numbers: Numbers | None = None,
    ) -> Tensor:
        """Return the vector's values at `places` after the edits, and if asked for, as the stream would get them.

        `own` may hold only some latents of a basis, and then `numbers` says which.
        """
        form = partial(self.as_written, vector) if as_written else lambda values: values
        new = form(own)
        for edit in (edit for edit in edits if not edit.within):
            wanted = form(self._wanted(vector, edit.donor, edit.at, own, places, numbers))
            new = torch.where(self._chosen(vector, edit, own, places, numbers), wanted, new)
        return self._along_directions(vector, edits, own, new, places) if edits and edits[-1].within else new

    def _along_directions(self, vector: Vector, edits: Edits, own: Tensor, new: Tensor, places: Tensor) -> Tensor:
        """A patch is `x + P(donor − x)`, with P the projection on the directions. Any shift is added afterwards."""
        flat, wanted, shifts = upcast(new).flatten(1), dict[Subspace, Wanted](), dict[Subspace, Tensor]()
        for edit, subspace in ((edit, edit.within) for edit in edits if edit.within):
            chosen = self._chosen(vector, edit, own, places).flatten().expand(len(flat))
            if isinstance(edit.donor, Shift):
                shifts[subspace] = torch.where(
                    chosen, self._strengths(edit.donor, flat, places), shifts.get(subspace, 0)
                )
                if subspace in wanted:
                    wanted[subspace] = wanted[subspace]._replace(reached=wanted[subspace].reached & ~chosen)
                continue
            if subspace not in self._axes:
                self._axes[subspace] = axes_of(subspace, flat)
            axes, donor = self._axes[subspace], self._wanted(vector, edit.donor, edit.at, own, places)
            distances = (upcast(donor).flatten(1) - flat) @ axes.T
            if subspace in shifts:
                shifts[subspace] = shifts[subspace] * ~chosen
            if earlier := wanted.get(subspace):
                distances, chosen = torch.where(chosen[:, None], distances, earlier.distances), chosen | earlier.reached
            wanted[subspace] = Wanted(axes, distances, chosen)
        changes = [own[:, None] * torch.as_tensor(subspace.rows[0]).to(flat) for subspace, own in shifts.items()]
        return sum(changes + ([least_change(wanted)] if wanted else []), flat).to(new).view_as(new)

    def _strengths(self, shift: Shift, like: Tensor, places: Tensor) -> Tensor:
        if not isinstance(shift.strength, tuple):
            return like.new_tensor(shift.strength)
        by_row = like.new_tensor([shift.strength[index] for index in self.batch.prompt_of_row])
        return by_row[places.to(like.device) // self.batch.width]

    def as_written(self, vector: Vector, output: Tensor) -> Tensor:
        """Where a norm follows attention, each run's heads reach the stream with a scale of their own."""
        is_heads = isinstance(vector, HookPoint) and vector.signal == Signal.HEADS
        return self.model.as_written(vector[0], output) if is_heads else output

    def _through_basis(
        self, name: Latent, edits: Mapping[Vector, Edits], read: Tensor, value: Tensor, places: Tensor
    ) -> Tensor:
        """Only each latent's change is written. So an error term stays as it is, unless it is edited itself."""
        basis, results = self._basis_of(name), []
        for part in basis.slices(len(places)):
            own = basis.activations(read[part])
            result = basis.replaced(value[part], own, self.edited(name, edits.get(name, ()), own, places[part]))
            if name.error in edits and (error := basis.error(read[part], value[part], own)) is not None:
                result = result + (self.edited(name.error, edits[name.error], error, places[part]) - error).to(result)
            results.append(result)
        return torch.cat(results)

    def _wanted(
        self, vector: Vector, donor: Donor, at: str | None, own: Tensor, places: Tensor, numbers: Numbers | None = None
    ) -> Tensor:
        if donor is Fill.KEEP:
            return own
        if donor is Fill.ZERO:
            return own.new_zeros(()).expand_as(own)
        if isinstance(donor, Scaled):
            return donor.multiplier * self._wanted(vector, donor.source, at, own, places, numbers)
        if not isinstance(donor, Given):
            return self._tables[donor, type(vector)].at(vector, places, at, numbers).to(own)
        rows = donor.rows[self.batch.prompt_of_row] if len(donor.rows) > 1 else donor.rows
        given = upload(rows.astype(np.float64 if own.dtype == torch.float64 else np.float32), own.device).to(own)
        given = given[places.to(own.device) // self.batch.width] if len(rows) > 1 else given
        given = given if numbers is None or given.shape[1] == 1 else given[:, numbers]
        # A row is the whole vector, or else it is the same for each of the vector's entries.
        is_whole = given.shape[1] == prod(own.shape[1:])
        return given.view(len(given), *(own.shape[1:] if is_whole else [*[1] * (own.ndim - 2), -1])).expand_as(own)

    def _chosen(
        self, vector: Vector, edit: Edit, own: Tensor, places: Tensor, numbers: Numbers | None = None
    ) -> Tensor:
        """Return a mask of the tokens and entries that the edit reaches, in a shape that broadcasts."""
        entries = torch.ones(1, dtype=torch.bool, device=own.device)
        if EVERY not in edit.entries[:1]:
            entries = entries.new_zeros(own.shape[1] if numbers is None else self._basis_of(cast(Latent, vector)).width)
            entries.index_fill_(0, upload(np.array(edit.entries), own.device), True)
            entries = entries if numbers is None else entries[numbers]
        tokens = self.batch.mask(edit.at)[places] if edit.at else places.new_ones(1, dtype=torch.bool)
        spares_first = isinstance(vector, Latent) and self._basis_of(vector.basis).spares_first_token
        if (spares_first := spares_first and is_ablation(edit.donor)) and self._covers_a_first_cause(edit.at):
            raise NotApplicable(
                "Some prompts differ from their twins in the first token, where features cannot be ablated to zero or "
                "to their mean. Give --bos."
            )
        if edit.donor is Fill.OVERALL or spares_first:
            tokens = tokens & (places % self.batch.width > 0)
        chosen = tokens.to(own.device)[:, None] & entries
        if edit.key:
            keys = self.batch.mask(edit.key).view(-1, self.batch.width)[places // self.batch.width, : own.shape[2]]
            return chosen[:, :, None] & keys.to(own.device)[:, None]
        return chosen.view(*chosen.shape, *[1] * (own.ndim - 2))

    def _covers_a_first_cause(self, at: str | None) -> bool:
        firsts = zip(self.batch.prompt_of_row, self.batch.first(at), strict=True)
        covered = (self.batch.examples[index] for index, first in firsts if first == 0)
        return any(example.clean.tokens[0] != example.twin.tokens[0] for example in covered)
