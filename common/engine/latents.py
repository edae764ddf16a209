"""Patches of neurons and features, as taps that either back end runs. A dictionary's records are sparse."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from ..errors import NotApplicable
from ..interventions import Computed, Donor, Fill, Intervention, LatentWrite, Source
from ..models.bases import Basis, Dictionary
from ..models.dictionaries import neurons_of
from ..models.hooked import Tap
from ..models.model import Model
from ..prompts.pairs import Example
from ..units.graph import Kind
from ..units.latents import ERROR, EVERY, Feature, Latent, Neuron, Point, Signal
from ..units.sites import Stage
from .batch import Batch
from .choice import BackendChoice
from .donors import Donors
from .fast.plan import origin
from .means import Means
from .records import LatentValues, Record, RecordCache

Edit = Callable[[Tensor, Tensor, Tensor], Tensor]  # from what a basis reads, what it describes and their places
Fetch = Callable[[LatentWrite, Tensor], LatentValues]  # a write's values at some places
Recorded = Mapping[Latent, LatentValues]  # by basis

_NODE_SIGNALS = {Kind.EMBED: Signal.STREAM, Kind.HEAD: Signal.HEADS, Kind.MLP: Signal.MLP_ADDED}


def point_of(stage: Stage) -> Point:
    return Point(max(stage.layer, 0), _NODE_SIGNALS[stage.kind])


def taps_on(basis: Basis, batch: Batch, edit: Edit) -> list[Tap]:
    held = []

    def hold(read: Tensor, places: Tensor) -> Tensor:
        held.append(read)
        return read

    if isinstance(basis, Dictionary) and basis.positions is not None:
        return [Tap(basis.writes, partial(_on_embeddings, edit, basis.positions, batch.width))]
    return [Tap(basis.reads, hold), Tap(basis.writes, lambda value, places: edit(held.pop(), value, places))]


def _on_embeddings(edit: Edit, positions: Tensor, width: int, stream: Tensor, places: Tensor) -> Tensor:
    embeddings = stream - positions[places.to(positions.device) % width].to(stream)
    return stream + (edit(embeddings, embeddings, places) - embeddings)


class Latents:
    """An engine's neurons and features. A `kind` is the class of either."""

    def __init__(
        self,
        model: Model,
        dictionaries: Mapping[Latent, Dictionary],
        choice: BackendChoice,
        records: RecordCache,
        examples: Sequence[Example],
        twin_records: Callable[[set[int]], Iterable[Record]],
    ) -> None:
        self._model, self.dictionaries, self._choice, self._records = model, dictionaries, choice, records

        def twins(kind: type[Latent], wanted: set[int]) -> Iterator[tuple[Batch, list[Tensor]]]:
            for record in twin_records(wanted):
                yield record.batch, [tensor for values in self.recorded(record, kind).values() for tensor in values]

        self._means = {kind: Means(examples, partial(twins, kind), records.budget // 2) for kind in (Neuron, Feature)}

    def bases(self, kind: type[Latent]) -> Mapping[Latent, Basis]:
        return neurons_of(self._model) if kind is Neuron else self.dictionaries

    def recorded(self, record: Record, kind: type[Latent]) -> Recorded:
        """At every place of an unpatched run."""
        anew = partial(self._computed, record, self.bases(kind), [])
        return self._records.recall_latents((record.source, kind.__name__), record.batch, anew)

    def computed(self, run: Intervention, donors: Donors, bases: Iterable[Latent]) -> Recorded:
        """What these bases compute in a run, before any patch of their own."""
        return self._computed(
            donors.records[run.base], {basis: self._basis(basis) for basis in bases}, self.taps(run, donors)
        )

    def scores(self, run: Intervention, donors: Donors) -> Float[Tensor, " prompts"]:
        base = donors.records[run.base]
        return self._choice.backend.tapped(base, self.taps(run, donors), origin(run, base.batch))

    def _basis(self, name: Latent) -> Basis:
        if name not in (bases := self.bases(type(name))):
            raise NotApplicable(f"The experiment has no {name}. Name its dictionary, or a layer that the model has.")
        return bases[name]

    @torch.no_grad()
    def _computed(self, base: Record, bases: Mapping[Latent, Basis], patches: Sequence[Tap]) -> Recorded:
        found: dict[Latent, LatentValues] = {}

        def keep(name: Latent, read: Tensor, value: Tensor, places: Tensor) -> Tensor:
            basis, parts = bases[name], []
            for part in basis.slices(len(places)):
                activations = basis.activations(read[part])
                parts.append((basis.stored(activations), _error(basis, read[part], value[part], activations)))
            found[name] = LatentValues(*map(torch.cat, zip(*parts, strict=True))).spread(places, base.batch.size)
            return value

        taps = [tap for name, basis in bases.items() for tap in taps_on(basis, base.batch, partial(keep, name))]
        self._choice.backend.tapped(base, [*taps, *patches], np.zeros_like(base.batch.ends))
        return {name: found[name] for name in bases}

    def taps(self, run: Intervention, donors: Donors) -> list[Tap]:
        if (of_graph := run.of_graph).rest or of_graph.inputs:
            raise NotApplicable("Edges cannot be patched in the same run as neurons or features.")
        wanted = defaultdict(list)
        for name, writes in run.latents.items():
            for write in (write for write in writes if write.donor not in (Fill.KEEP, Fill.ZERO)):
                wanted[write.donor, type(name)].append(name)
        # All at once, since a pass must not begin inside another's hooks.
        tables = {key: self._table(key[0], names, donors) for key, names in wanted.items()}

        def fetch(name: Latent, write: LatentWrite, places: Tensor) -> LatentValues:
            values, rows = tables[write.donor, type(name)]
            if isinstance(write.donor, Source):
                places = donors.places_in(write.donor, write.at, places)
            return values[name].at(places if rows is None else rows[places])

        taps = []
        for name, writes in run.latents.items():
            basis = self._basis(name)
            taps += taps_on(basis, donors.batch, partial(_patched, basis, writes, partial(fetch, name), donors.batch))
        return [*taps, *(self._node_tap(stage, run, donors) for stage in run.outputs)]

    def _table(self, donor: Donor, bases: Sequence[Latent], donors: Donors) -> tuple[Recorded, Tensor | None]:
        """The donor's values, and which of their rows each place takes, if not its own."""
        kind = type(bases[0])
        if isinstance(donor, Source):
            return self.recorded(donors.records[donor], kind), None
        if isinstance(donor, Computed):
            return self.computed(donor.run, donors, bases), None
        assert isinstance(donor, Fill)
        tensors, rows = self._means[kind].table(donor, donors.batch)
        return dict(zip(self.bases(kind), map(LatentValues, tensors[::2], tensors[1::2]), strict=True)), rows

    def _node_tap(self, stage: Stage, run: Intervention, donors: Donors) -> Tap:
        def edit(value: Tensor, places: Tensor) -> Tensor:
            own = value.unflatten(1, (self._model.graph.n_heads, -1)) if stage.kind == Kind.HEAD else value
            return donors.overwrite(own, stage, run.outputs[stage], places).flatten(1)

        return Tap(point_of(stage), edit)


def _error(basis: Basis, read: Tensor, value: Tensor, activations: Tensor) -> Tensor:
    return basis.error(read, value, activations) if isinstance(basis, Dictionary) else value[:, :0]


def _spares_first_token(basis: Basis, donor: Donor) -> bool:
    """Dictionaries are not trained on the first token, where features fire hugely and the errors make up for them."""
    return donor is Fill.OVERALL or (isinstance(basis, Dictionary) and donor in (Fill.ZERO, Fill.MEAN))


def _patched(
    basis: Basis, writes: Sequence[LatentWrite], fetch: Fetch, batch: Batch, read: Tensor, value: Tensor, places: Tensor
) -> Tensor:
    """Each latent's change goes to the model's vector. So the error stays as it is, unless it is patched itself."""
    results, has_errors = [], any(write.error for write in writes)
    for part in basis.slices(len(places)):
        own, at = basis.activations(read[part]), places[part]
        own_error = _error(basis, read[part], value[part], own) if has_errors else value[part, :0]
        new, new_error = own.clone(), own_error
        for write in writes:
            if write.donor is Fill.KEEP:
                theirs = LatentValues(own, own_error)
            elif write.donor is Fill.ZERO:
                theirs = LatentValues(*(tensor.new_zeros(()).expand_as(tensor) for tensor in (own, own_error)))
            else:
                theirs = fetch(write, at)
            where = batch.mask(write.at)[at] if write.at else torch.ones_like(at, dtype=torch.bool)
            if _spares_first_token(basis, write.donor):
                where = where & (at % batch.width > 0)
            where = where[:, None].to(own.device)
            columns = slice(None) if EVERY in write.numbers else [n for n in write.numbers if n != ERROR]
            new[:, columns] = torch.where(where, theirs.activations[:, columns].to(own), new[:, columns])
            if write.error:
                new_error = torch.where(where, theirs.errors.to(own_error), new_error)
        result = basis.replaced(value[part], own, new)
        results.append(result + (new_error - own_error).to(result) if has_errors else result)
    return torch.cat(results)
