"""Works through prompts in chunks that fit a memory budget. Only per-prompt numbers outlive a chunk."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray

from ..errors import InputError, NotApplicable
from ..interventions import Source
from ..memo import Remembering
from ..models.compute.products import upcast
from ..models.model import Model
from ..prompts.pairs import END, Score
from ..prompts.prompts import NO_TWINS, Prompts, Rows
from ..reporter import Done, Progress, Reporter
from .batch import Batch
from .records import RecordCache

T = TypeVar("T")

_BYTES_PER_LOGIT = 16  # a divergence holds about four copies of the logits at once
_BYTES_IN_SUMS = 12  # for each token and prompt, in the table that sums tokens by prompt


class Chunker(Remembering):
    """Hands out one model's prompts as batches."""

    def __init__(self, model: Model, prompts: Prompts, records: RecordCache, reporter: Reporter) -> None:
        super().__init__()
        self.model, self.prompts, self.records, self.reporter = model, prompts, records, reporter
        self.examples, self.done = prompts.examples, cast(Done, lambda share: None)
        self.clean = Source(tuple(example.clean for example in self.examples))
        twins = tuple(example.twin for example in self.examples)
        self.twin = self.clean if twins == self.clean.texts else Source(twins)  # a probe's stimuli have none
        tails = [example.continuations for example in self.examples]
        self._scores_all = prompts.score == Score.LOSS
        texts = (*self.clean.texts, *twins)
        is_read_at_end = all(text.scored_at == END for text in texts)
        self._are_plain = is_read_at_end  # as the fast back end needs them
        if not (model.is_causal and is_read_at_end) and (self._scores_all or any(map(any, tails))):
            cause = "has no causal mask, so it would see" if is_read_at_end else "is read within a prompt, before"
            raise InputError(
                f"{model.name} {cause} the later tokens that it is to predict. Use answers of one token, and a score "
                "other than loss."
            )
        self._row_counts = list(map(len, tails))
        self._logit_counts = [model.n_outputs * sum(1 + len(tail) for tail in own) for own in tails]
        wholes = [
            [text.tokens + max(own, key=len) for text in (example.clean, example.twin)]
            for example, own in zip(self.examples, tails, strict=True)
        ]
        self._longest = max((max(own, key=len) for own in wholes), key=len)
        self._lengths = [max(map(len, own)) for own in wholes]
        # Prompts share a batch only if padding changes nothing for them.
        self._classes = [[model.is_long(len(one)) if model.is_causal else len(one) for one in own] for own in wholes]

    def require_twins(self) -> None:
        if not self.prompts.has_twins:
            raise NotApplicable(NO_TWINS)

    def batch(self, rows: Rows) -> Batch:
        return Batch(self.examples, rows, self.clean, self.model.device, self._scores_all)

    def chunks(self, rows: Rows, cost: float = 1) -> list[Rows]:
        """Prompts of like length go together, to keep padding short."""
        chunks: list[list[int]] = []
        n_rows = width = n_logits = 0
        for index in sorted(rows, key=lambda index: (self._classes[index], self.examples[index].group)):
            n_rows, width = n_rows + self._row_counts[index], max(width, self._lengths[index])
            n_logits += self._logit_counts[index]
            if self.records.batch_size:
                full = bool(chunks) and len(chunks[-1]) >= self.records.batch_size
            else:
                # Besides its record, each token has a row of attention in each head of the current layer.
                per_token = self.model.bytes_per_token + 4 * self.model.graph.most_heads * width
                per_token += _BYTES_IN_SUMS * n_rows
                full = n_rows * width * per_token * cost + n_logits * _BYTES_PER_LOGIT > self.records.budget
            if full or not chunks or self._classes[index] != self._classes[chunks[-1][0]]:
                chunks.append([])
                n_rows, width, n_logits = self._row_counts[index], self._lengths[index], self._logit_counts[index]
            chunks[-1].append(index)
        return list(map(tuple, chunks))

    def per_prompt(self, rows: Rows, work: Callable[[Batch], torch.Tensor], cost: int = 1) -> NDArray[np.floating]:
        """`work` gives one row for each prompt of a chunk, and needs the memory of `cost` records."""
        places = defaultdict(list)  # a prompt may be asked for twice
        for number, index in enumerate(rows):
            places[index].append(number)
        results: NDArray[np.floating] | None = None
        for chunk, output in self.by_chunk(rows, work, cost):
            values = upcast(output.detach()).cpu().numpy()
            if results is None:
                results = np.empty((len(rows), *values.shape[1:]), values.dtype)
            results[[places[index].pop() for index in chunk]] = values
        assert results is not None
        return results

    def by_chunk(self, rows: Rows, work: Callable[[Batch], T], cost: float = 1) -> Iterator[tuple[Rows, T]]:
        """`work` runs without gradients unless it asks for them. If it takes long, it may report to `done`."""
        progress, outer = self.reporter.progress(), self.done
        # Records of so many prompts would be pushed out before they are needed again, and only hold memory till then.
        tokens = sum(self._row_counts[index] * self._lengths[index] for index in rows)
        too_many = tokens * self.model.bytes_per_token > self.records.capacity

        @torch.no_grad()
        def counted(batch: Batch) -> T:
            self.done = own = Progress(progress, len(batch.indices) / len(rows))
            output, self.done = work(batch), outer
            own(own.left)
            return output

        for chunk, output in self.retrying(self.chunks(rows, cost), counted, cost):
            if too_many:
                self.records.forget(chunk)
            yield chunk, output
            del output

    def retrying(self, chunks: Sequence[Rows], work: Callable[[Batch], T], cost: float = 1) -> Iterator[tuple[Rows, T]]:
        """When memory runs out, the records are freed and the chunks halved. A single prompt gets a second try."""
        left, failed = list(chunks), None
        while left:
            chunk = left.pop(0)
            try:
                with self.model.in_use():
                    output = [work(self.batch(chunk))]
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
                if chunk == failed:
                    raise MemoryError("A single prompt does not fit. Try --dtype bfloat16.") from error
                failed = chunk
                self.records.halve(len(chunk))
                left = self.chunks(sum(left, chunk), cost)
                continue
            yield chunk, output.pop()  # so that it is not held while the next is made


def is_out_of_memory(error: Exception) -> bool:
    # Only CUDA has an exception class for it.
    known = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return known or "can't allocate memory" in str(error) or "out of memory" in str(error)
