"""Runs interventions over prompts in chunks, under a memory budget. Only per-prompt numbers outlive a chunk."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Concatenate, ParamSpec, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from ..interventions import Fill, Intervention, Source, Watch
from ..memo import Remembering
from ..models.bases import Dictionary
from ..models.model import Model
from ..models.products import widened
from ..prompts.pairs import Score
from ..prompts.prompts import Prompts, Rows
from ..reporter import Done, Reporter, scaled
from ..units.latents import Latent
from .backend import Backend
from .batch import Batch
from .choice import BackendChoice
from .donors import Donors
from .embeddings import position_offsets
from .latents import Latents
from .means import Means
from .readout import continuations
from .records import Activations, Record, RecordCache

P = ParamSpec("P")
T = TypeVar("T")

Values = NDArray[np.floating]  # with prompts along the first axis


class Engine(Remembering):
    """Runs interventions on one model and one set of prompts, and remembers their scores."""

    def __init__(
        self,
        model: Model,
        prompts: Prompts,
        choice: BackendChoice,
        records: RecordCache,
        reporter: Reporter,
        dictionaries: Mapping[Latent, Dictionary],
    ) -> None:
        """Make one with `start`, and more with `on`."""
        super().__init__()
        self.model, self.prompts, self.records, self.reporter, self._choice = model, prompts, records, reporter, choice
        self.examples, self.score = prompts.examples, prompts.score
        self.clean = Source(tuple(example.clean for example in self.examples))
        twins = tuple(example.twin for example in self.examples)
        self.twin = self.clean if twins == self.clean.texts else Source(twins)  # a probe's stimuli have none
        self._known: dict[Rows, dict[Hashable, Values]] = defaultdict(dict)
        self._of_all_prompts = self._known[prompts.rows]
        self._means = Means(self.examples, self._twin_outputs, records.budget // 2)
        self.latents = Latents(model, dictionaries, choice, records, self.examples, self._twin_records)
        self._row_counts = [len(continuations(example)) for example in self.examples]
        whole = [example.clean.tokens + max(continuations(example), key=len) for example in self.examples]
        self._is_long = [model.is_long(len(tokens)) for tokens in whole]
        if choice.changes_for(max(whole, key=len)):
            records.clear()

    @classmethod
    def start(cls, model: Model, prompts: Prompts, backend: str, batch_size: int | None, reporter: Reporter) -> Self:
        choice = BackendChoice(backend, model, reporter.notice)
        return cls(model, prompts, choice, RecordCache(model.device, model.bytes_per_token, batch_size), reporter, {})

    def on(self, prompts: Prompts, dictionaries: Mapping[Latent, Dictionary] | None = None) -> "Engine":
        """An engine for other prompts or dictionaries, with the same back end and within the same memory."""
        dictionaries = dictionaries or self.latents.dictionaries
        return Engine(self.model, prompts, self._choice, self.records, self.reporter, dictionaries)

    @property
    def backend(self) -> Backend:
        return self._choice.backend

    def scores(self, runs: Sequence[Intervention], rows: Rows) -> list[Values]:
        """For each run its score on each of these prompts. Those that are new are computed together."""
        known = self._recall(runs, rows)
        if new := [run for run in dict.fromkeys(runs) if run not in known]:
            with torch.no_grad():
                table = self.per_prompt(rows, lambda batch, done: self.run(batch, new, done).T)
            known.update(zip(new, table.T.astype(np.float64), strict=True))
        return [known[run] for run in runs]

    def read(
        self, reading: Callable[Concatenate["Engine", Rows, P], Values], rows: Rows, *args: P.args, **kwargs: P.kwargs
    ) -> Values:
        """Something other than a score, remembered likewise."""
        key = reading, args, *kwargs.items()
        known = self._recall([key], rows)
        if key not in known:
            known[key] = reading(self, rows, *args, **kwargs)
        return known[key]

    def _recall(self, keys: Iterable[Hashable], rows: Rows) -> dict[Hashable, Values]:
        """What is known of these rows, with what is known of all prompts under these keys."""
        self.model.require_unchanged()
        known = self._known[rows]
        for key in keys:
            if key not in known and key in self._of_all_prompts:
                known[key] = self._of_all_prompts[key][list(rows)]
        return known

    def run(
        self, batch: Batch, runs: Sequence[Intervention], done: Done = lambda share: None, watch: Watch | None = None
    ) -> torch.Tensor:
        """Scores on one batch, which are not remembered and may carry gradients."""
        records, means = self._donor_values(batch, runs)
        scores = {run: records[run.base].read(watch) for run in runs if not run.patches}
        done(len(scores) / len(runs))
        for base in dict.fromkeys(run.base for run in runs if run.patches):
            donors = Donors(records[base].batch, records, means, self.model)
            chosen = [run for run in runs if run.patches and run.base is base]
            for run in filter(lambda run: run.needs_taps, chosen):
                assert not watch
                scores[run] = self.latents.scores(run, donors)
                done(1 / len(runs))
            if chosen := [run for run in chosen if not run.needs_taps]:
                report = scaled(done, len(chosen) / len(runs))
                results = self.backend.run(records[base], chosen, donors, self.records, report, watch)
                scores.update(zip(chosen, results, strict=True))
        return torch.stack([scores[run] for run in runs])

    def donors(self, batch: Batch, run: Intervention) -> Donors:
        records, means = self._donor_values(batch, [run])
        return Donors(records[run.base].batch, records, means, self.model)

    def _donor_values(
        self, batch: Batch, runs: Sequence[Intervention]
    ) -> tuple[dict[Source, Record], dict[Fill, tuple[Activations, torch.Tensor]]]:
        needed = {run.base for run in runs}.union(*(run.donors for run in runs))
        records: dict[Source, Record] = {}
        for source in sorted((s for s in needed if isinstance(s, Source)), key=lambda s: s is not self.clean):
            records[source] = self.record(batch, source, like=next(iter(records.values()), None))
        means: dict[Fill, tuple[Activations, torch.Tensor]] = {}
        for fill in (Fill.MEAN, Fill.OVERALL):
            if fill in needed and any(fill in run.of_graph.donors for run in runs):
                outputs, rows = self._means.table(fill, batch)
                if fill is Fill.OVERALL:
                    embedding, *others = (mean.expand(batch.width, *mean.shape[1:]) for mean in outputs)
                    outputs = [embedding + self._position_offsets[: batch.width].to(embedding), *others]
                    rows = batch.tensor(np.arange(batch.size) % batch.width)
                means[fill] = Activations.of_outputs(outputs, self.model.graph.n_layers), rows
        return records, means

    @cached_property
    def _position_offsets(self) -> torch.Tensor:
        lengths = [len(example.twin.tokens) + len(tail) for example in self.examples for tail in continuations(example)]
        return position_offsets(self.model, lengths)

    def record(self, batch: Batch, source: Source, like: Record | None = None) -> Record:
        """Opening tokens are taken from `like`, or else from a record of these prompts or their twins that is held."""

        def anew() -> Record:
            held = (self.records.held(Intervention(s), batch) for s in (self.clean, self.twin))
            other = like or next(filter(None, held), None)
            own = (other.batch if other else batch).laid_out_for(source)
            return self.backend.record(own, source, other if other and other.batch is own else None)

        return self.records.recall(Intervention(source), batch, anew)

    def per_prompt(
        self, rows: Rows, work: Callable[[Batch, Done], torch.Tensor], cost: int = 1
    ) -> NDArray[np.floating]:
        """`work` gives one row for each prompt of a chunk, and needs the memory of `cost` records."""
        places = defaultdict(list)  # a prompt may be asked for twice
        for number, index in enumerate(rows):
            places[index].append(number)
        results: NDArray[np.floating] | None = None
        for chunk, output in self.by_chunk(rows, work, cost):
            values = widened(output.detach()).cpu().numpy()
            if results is None:
                results = np.empty((len(rows), *values.shape[1:]), values.dtype)
            results[[places[index].pop() for index in chunk]] = values
        assert results is not None
        return results

    def by_chunk(self, rows: Rows, work: Callable[[Batch, Done], T], cost: int = 1) -> Iterator[tuple[Rows, T]]:
        done, chunks = self.reporter.progress(), self.chunks(rows, cost)
        # Records of so many prompts would be pushed out before they are needed again, and only hold memory till then.
        tokens = sum(self._row_counts[index] * len(self.examples[index].clean.tokens) for index in rows)
        too_many = tokens * self.model.bytes_per_token > self.records.capacity
        for chunk, output in self.retrying(
            chunks, lambda batch: work(batch, scaled(done, len(batch.indices) / len(rows))), cost
        ):
            if too_many:
                self.records.forget(chunk)
            yield chunk, output
            del output

    def retrying(self, chunks: Sequence[Rows], work: Callable[[Batch], T], cost: int = 1) -> Iterator[tuple[Rows, T]]:
        """When memory runs out, the records are freed and the chunks halved. A single prompt gets a second try."""
        left, failed = list(chunks), None
        while left:
            chunk = left.pop(0)
            try:
                with self.model.in_use():
                    output = [work(self.batch(chunk))]
            except (MemoryError, RuntimeError) as error:
                if not _out_of_memory(error):
                    raise
                if chunk == failed:
                    raise MemoryError("A single prompt does not fit. Try --dtype bfloat16.") from error
                failed = chunk
                self.records.halve(len(chunk))
                left = self.chunks(sum(left, chunk), cost)
                continue
            yield chunk, output.pop()  # so that it is not held while the next is made

    def batch(self, rows: Rows) -> Batch:
        @torch.no_grad()
        def clean_logits() -> torch.Tensor:
            return self.backend.logits(Batch(self.examples, rows, self.clean, self.score, device), self.clean)

        device = self.model.device
        needed = isinstance(self.score, Score) and self.score.is_from_clean_run
        return Batch(self.examples, rows, self.clean, self.score, device, clean_logits if needed else None)

    def chunks(self, rows: Rows, cost: int = 1) -> list[Rows]:
        """Prompts of like length go together, to keep padding short."""
        most_tokens = self.records.budget // (self.model.bytes_per_token * cost)
        chunks: list[list[int]] = []
        n_rows = 0
        for index in sorted(rows, key=lambda index: (self._is_long[index], self.examples[index].group)):
            n_rows += self._row_counts[index]
            if self.records.batch_size:
                full = bool(chunks) and len(chunks[-1]) >= self.records.batch_size
            else:
                full = n_rows * len(self.examples[index].clean.tokens) > most_tokens
            if full or not chunks or self._is_long[index] != self._is_long[chunks[-1][0]]:
                chunks.append([])
                n_rows = self._row_counts[index]
            chunks[-1].append(index)
        return list(map(tuple, chunks))

    def _twin_outputs(self, wanted: set[int]) -> Iterator[tuple[Batch, list[torch.Tensor]]]:
        return ((record.batch, record.activations.outputs) for record in self._twin_records(wanted))

    def _twin_records(self, wanted: set[int]) -> Iterator[Record]:
        chunks = [chunk for chunk in self.chunks(self.prompts.rows) if wanted.intersection(chunk)] if wanted else []
        return (record for _, record in self.retrying(chunks, lambda batch: self.record(batch, self.twin)))


def _out_of_memory(error: Exception) -> bool:
    # Only CUDA has an exception class for it.
    known = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return known or "can't allocate memory" in str(error) or "out of memory" in str(error)
