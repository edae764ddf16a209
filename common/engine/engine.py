"""Runs interventions on a model and its prompts, and remembers their scores."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Concatenate, ParamSpec, Self, TypeVar, cast
from weakref import WeakSet

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..errors import NotApplicable
from ..interventions import Computed, Donor, Fill, Intervention, PooledAt, Source
from ..memo import remembered
from ..models.compute.products import upcast
from ..models.hooked import keeping, reached
from ..models.latents.bases import Basis, HeadScores, Neurons
from ..models.latents.dictionaries import neurons_of
from ..models.latents.transcoders import Transcoder
from ..models.model import Model
from ..prompts.pairs import Score
from ..prompts.prompts import Prompts, Rows
from ..prompts.scores import Scoring
from ..reporter import Progress, Reporter
from ..units.components import Computes
from ..units.directions import Direction
from ..units.hook_points import EVERY, HookPoint, Signal
from ..units.latents import Attention, Latent, Neuron
from ..units.sites import Vector
from .backend import Backend, Outputs
from .batch import Batch
from .choice import BackendChoice
from .chunks import Chunker
from .editor import Editor
from .means import Means
from .readout import Readout
from .records import DonorValues, Record, RecordCache, Values, moved_rows
from .transcoders import TranscoderValues

P = ParamSpec("P")
Key = TypeVar("Key", bound=Hashable)

PerPrompt = NDArray[np.floating]  # with prompts along the first axis
Reading = Callable[[Batch], Callable[[Tensor], Tensor]]  # for a batch, what turns its runs' outputs into scores

_READ_AT_ONCE = 2**17  # numbers in runs' outputs


class Engine(Chunker):
    """Make one with `start`, and more with `on` and `scored_by`."""

    def __init__(
        self,
        model: Model,
        prompts: Prompts,
        choice: BackendChoice,
        records: RecordCache,
        reporter: Reporter,
        given_bases: dict[Latent, Basis],
        relatives: "WeakSet[Engine]",
    ) -> None:
        super().__init__(model, prompts, records, reporter)
        self._choice, self.given_bases, self.score = choice, given_bases, prompts.score
        self._means = Means(model, self.examples, self._twin_values, records.budget // 2, self._other_vectors)
        self._known: dict[Rows, dict[Hashable, PerPrompt]] = defaultdict(dict)
        self._readouts: list[tuple[Batch, Readout]] = []  # the last few
        self._scored_with = [self]  # whose scores are read from every run that this one makes
        self.first_look = self  # or the engine whose prompts this one has more of
        self._relatives = relatives
        relatives.add(self)
        if choice.changes_for(self._longest):
            records.clear()

    @classmethod
    def start(cls, model: Model, prompts: Prompts, backend: str, batch_size: int | None, reporter: Reporter) -> Self:
        choice = BackendChoice(backend, model, reporter.notice)
        records = RecordCache(model.device, model.bytes_per_token, batch_size)
        return cls(model, prompts, choice, records, reporter, {}, WeakSet())

    def on(self, prompts: Prompts, bases: Mapping[Latent, Basis] | None = None) -> "Engine":
        """Return an engine for other prompts or bases, with the same back end and within the same memory."""
        given = dict(bases) if bases else self.given_bases
        return Engine(self.model, prompts, self._choice, self.records, self.reporter, given, self._relatives)

    def scored_by(self, score: Scoring) -> "Engine":
        """Return an engine that reads another score from the same records and means."""
        if score == Score.LOSS and not self._scores_all:  # its records would lack the output at most tokens
            return self.on(replace(self.prompts, score=score))
        other = copy(self)
        other.prompts, other.score = replace(self.prompts, score=score), score
        other._known, other._readouts, other._memo = defaultdict(dict), [], {}
        other._scored_with, other.first_look = [other], other
        self._relatives.add(other)
        return other

    def scored_by_each(self, scores: Sequence[Scoring]) -> list["Engine"]:
        """Return an engine for each score. Whatever one of them runs, the others read too, so a score costs no run."""
        engines = list(map(self.scored_by, scores))
        for engine in engines:
            engine._scored_with = engines
        return engines

    @property
    def backend(self) -> Backend:
        return self._choice.backend if self._are_plain else self._choice.hooks

    # What is remembered

    def scores(self, runs: Sequence[Intervention], rows: Rows) -> list[PerPrompt]:
        """Return each run's score on each of these prompts. The runs that are new are computed together."""
        known, new = self._recall(runs, rows)
        for fewer in self._on_fewer_prompts() if new and rows == self.prompts.rows else ():
            theirs = [(k, own) for k, own in fewer._known[fewer.prompts.rows].items() if isinstance(k, Intervention)]
            if begun := {run: own for run in new for other, own in theirs if run.begins_with(other)}:
                rest = rows[len(fewer.examples) :]
                ends = self.scores(list(begun), rest) if rest else [np.empty(0)] * len(begun)
                known.update((run, np.append(begun[run], end)) for run, end in zip(begun, ends, strict=True))
                new = [run for run in new if run not in begun]
        if new:
            table = self.per_prompt(rows, lambda batch: self.run(batch, new, self._all_readouts).transpose(0, 1))
            for engine, own in zip(self._scored_with, table.T.astype(np.float64), strict=True):
                engine._known[rows].update(zip(new, own, strict=True))
        return [known[run] for run in runs]

    def _on_fewer_prompts(self) -> list["Engine"]:
        """List the engines on the first of these prompts, the longest first. A user's score may read a row's cells."""
        alike = (
            other
            for other in self._relatives
            if other is not self and other.score == self.score and other.given_bases is self.given_bases
        )
        is_drawn = not self.examples[0].cells
        found = [one for one in alike if is_drawn and list(one.examples) == list(self.examples[: len(one.examples)])]
        return sorted(found, key=lambda other: -len(other.examples))

    def _all_readouts(self, batch: Batch) -> Callable[[Tensor], Tensor]:
        readouts = [engine.readout(batch) for engine in self._scored_with]
        return lambda outputs: torch.stack([read(outputs) for read in readouts], dim=-1)

    def read(
        self, reading: Callable[Concatenate[Self, Rows, P], PerPrompt], rows: Rows, *args: P.args, **kwargs: P.kwargs
    ) -> PerPrompt:
        """Read something other than a score, and remember it likewise."""
        key = reading, args, *kwargs.items()
        known, missing = self._recall([key], rows)
        if missing:
            known[key] = reading(self, rows, *args, **kwargs)
        return known[key]

    def _recall(self, keys: Iterable[Key], rows: Rows) -> tuple[dict[Hashable, PerPrompt], list[Key]]:
        """Return what is known of these rows, also from larger sets of rows, and the keys that are still missing."""
        self.model.require_unchanged()
        known = self._known[rows]
        missing = dict.fromkeys(key for key in keys if key not in known)
        for more, theirs in self._known.items():
            if (held := [key for key in missing if key in theirs]) and set(rows) <= set(more):
                numbers = list(map({row: number for number, row in enumerate(more)}.__getitem__, rows))
                for key in held:
                    known[key] = theirs[key][numbers]
                    del missing[key]
        return known, list(missing)

    # Runs on one batch

    def run(self, batch: Batch, runs: Sequence[Intervention], readout: Reading | None = None) -> Tensor:
        """Return the runs' scores. These are not remembered, and may carry gradients."""
        found, done = {}, Progress(self.done, 1 / len(runs))
        for source in dict.fromkeys(run.base for run in runs):
            base = (editor := self.editor(batch, source)).base
            read = (readout or self.readout)(base.batch)
            if (plain := Intervention(source)) in runs:
                found[plain] = read(base.output[None])[0]
                done(1)
            patched = [run for run in runs if run.patches and run.base is source]
            for some, outputs in _gathered(self.backend.run(patched, editor, self.records, done)) if patched else ():
                found.update(zip(some, read(outputs), strict=True))
        return torch.stack([found[run] if run.patches else found[Intervention(run.base)] for run in runs])

    def vector(self, base: Record, run: Intervention, point: HookPoint, places: Tensor) -> Tensor:
        """Return one of the model's vectors at some places of a run, after its edits. The pass ends there."""
        if point in base.values and not run.patches:
            return upcast(base.values[point].to(places.device)[places])
        backend, start = self._choice.hooks if run.has_edges else self.backend, base.batch.first_change(run)
        start = np.minimum(start, int((places % base.batch.width).min()))
        hooks = backend.hooks(run, self.editor_of(base))
        vector, own = reached(point, lambda stop: backend.forward(base.batch, [*hooks, stop], base, start))
        return upcast(vector.to(places.device)[torch.searchsorted(own, places)])

    def readout(self, batch: Batch) -> Readout:
        """Return the readout for runs that are laid out as this batch is."""
        self._readouts = [(own, readout) for own, readout in self._readouts[-2:] if own.indices == batch.indices]
        for own, readout in self._readouts:
            if own.source is batch.source or (own.lines_up_with(batch.source) and batch.lines_up_with(self.clean)):
                return readout
        needs_clean = isinstance(self.score, Score) and self.score.is_from_clean_run
        clean = self.record(batch, self.clean) if needs_clean else None
        self._readouts.append((batch, Readout(self.model, batch, batch.of(self.clean), self.score, clean)))
        return self._readouts[-1][1]

    def record(self, batch: Batch, source: Source, like: Record | None = None) -> Record:
        """Opening tokens are taken from `like`, or else from a record of these prompts or their twins that is held."""

        def anew() -> Record:
            held = (self.records.held(Intervention(one), batch) for one in (self.clean, self.twin))
            other = like or next(filter(None, held), None)
            return self.backend.record((other.batch if other else batch).of(source), self.records, other)

        return self.records.recall(Intervention(source), batch, anew)

    def editor(self, batch: Batch, source: Source) -> Editor:
        return self.editor_of(self.record(batch, source))

    def editor_of(self, base: Record) -> Editor:
        return Editor(self.model, base, partial(self.donor_values, base), self.basis)

    # The values that patches take

    def bases(self, kind: type[Latent]) -> Mapping[Latent, Basis]:
        """Every model has its neurons and its attention scores. Other bases are given to the engine."""
        if kind is Neuron:
            return neurons_of(self.model)
        if kind is Attention:
            return _scores_of(self)
        return {name: basis for name, basis in self.given_bases.items() if type(name) is kind}

    @torch.no_grad()
    def widths(self, points: Iterable[HookPoint]) -> dict[HookPoint, int]:
        """Return the width of each of these vectors that the model has."""
        vectors: dict[HookPoint, Tensor] = {}
        with self.model.in_use():
            self.backend.forward(self.batch(self.prompts.rows[:1]), keeping(points, vectors))
        has_midstream = any(point.signal == Signal.MIDSTREAM for point in vectors) and self.model.has_midstream
        return {p: own[0].numel() for p, own in vectors.items() if has_midstream or p.signal != Signal.MIDSTREAM}

    def admit(self, directions: Iterable[Direction]) -> None:
        """Give each vector that these lie in a basis, which reads it as it stands, if the model has that vector."""
        new = {one.subspace.point for one in directions if one.basis not in self.given_bases}
        for point, width in self.widths(new).items() if new else ():
            self.given_bases[Direction.whole(point)] = Neurons(point, point, width, point.layer)

    def _other_vectors(self) -> frozenset[Vector]:
        """Those that can be patched besides the nodes' outputs."""
        vectors = (name.vector for name in self.given_bases)
        return frozenset(one for one in vectors if not (isinstance(one, HookPoint) and one.is_node_output))

    def values(self, record: Record, kind: type[Vector]) -> Values:
        """Return all vectors of one kind, at every place of an unpatched run."""
        if not issubclass(kind, Latent):
            return record.values
        names = [name for name in self.bases(cast(type[Latent], kind)) if name.vector == name]  # others are recorded
        anew = partial(self.computed, record, Intervention(record.batch.source), names)
        return self.records.recall_values(record.batch, frozenset(names), anew)

    @torch.no_grad()
    def computed(self, base: Record, run: Intervention, names: Iterable[Latent], as_patched: bool = False) -> Values:
        """Return what these bases and their error terms compute in a run, by default before any patch of their own."""
        batch, found = base.batch, dict[Latent, Tensor]()

        def keep(name: Latent, basis: Basis, read: Tensor, value: Tensor, places: Tensor) -> Tensor:
            parts = defaultdict(list)
            for part in basis.slices(len(places)):
                parts[name].append(basis.stored(own := basis.activations(read[part])))
                if (error := basis.error(read[part], value[part], own)) is not None:
                    parts[name.error].append(error)
            found.update({key: moved_rows(torch.cat(own), places, batch.size) for key, own in parts.items()})
            return value

        bases = {name.basis: self.basis(name.basis) for name in names}
        layers = {key: basis for key, basis in bases.items() if isinstance(basis, Transcoder)}
        hooks = (lazy := TranscoderValues(layers, found, batch.size)).hooks(batch.width)
        for key in (key for key in bases if key not in layers):
            hooks += bases[key].hooks(partial(keep, key, bases[key]), batch.width)
        backend = self._choice.hooks if run.has_edges else self.backend
        edits = backend.hooks(run, self.editor_of(base))
        in_order = [*edits, *hooks] if as_patched else [*hooks, *edits]
        backend.until_read(batch, in_order, base, np.zeros_like(batch.ends), hooks)
        return lazy if layers else found

    def basis(self, name: Latent) -> Basis:
        if name not in (bases := self.given_bases if name in self.given_bases else self.bases(type(name))):
            raise NotApplicable(f"The experiment has no {name}. Name its dictionary, or a layer that the model has.")
        return bases[name]

    def donor_values(self, base: Record, donor: Donor, kind: type[Vector], vectors: Sequence[Vector]) -> DonorValues:
        if isinstance(donor, Fill | PooledAt):
            return self._means.table(donor, kind, base.batch, base.batch.of(self.clean))
        if isinstance(donor, Source):
            record = self.record(base.batch, donor, base)
            return DonorValues.of(self.values(record, kind), record.batch, base.batch)
        if not isinstance(donor, Computed) or kind is HookPoint:
            raise NotApplicable("Only neurons and features can take their values from a patched run.")
        record, latents = self.record(base.batch, donor.run.base), [v for v in vectors if isinstance(v, Latent)]
        return DonorValues.of(self.computed(record, donor.run, latents), record.batch, base.batch)

    def _twin_values(self, kind: type[Vector], wanted: set[int]) -> Iterator[tuple[Batch, Batch, Values]]:
        def values(batch: Batch) -> tuple[Batch, Batch, Values]:
            return batch, (record := self.record(batch, self.twin)).batch, self.values(record, kind)

        chunks = [chunk for chunk in self.chunks(self.prompts.rows) if wanted.intersection(chunk)] if wanted else []
        return (found for _, found in self.retrying(chunks, values))


def _gathered(outputs: Outputs) -> Outputs:
    """Join the outputs of single runs, since a score may go through the whole unembedding however few they are."""
    runs, parts = list[Intervention](), list[Tensor]()
    for some, own in outputs:
        runs += some
        parts.append(own)
        if len(runs) * own[0].numel() >= _READ_AT_ONCE:
            yield runs, torch.cat(parts) if parts[1:] else own
            runs, parts = [], []
    if runs:
        yield runs, torch.cat(parts)


@remembered
def _scores_of(engine: Engine) -> Mapping[Latent, Basis]:
    model = engine.model
    mixers = {Signal.SCORES.at(one.layer): one for one in model.graph.components if one.computes is Computes.ATTENTION}
    if not mixers or len(engine.widths(mixers)) < len(mixers):
        raise NotApplicable(f"{model.name} has no attention scores that can be changed.")
    masked = torch.finfo(model.dtype).min / 2
    return {
        Attention((p.layer, ""), EVERY): HeadScores(p, p, one.n_units, p.layer, masked) for p, one in mixers.items()
    }
