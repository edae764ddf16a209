"""A chunk of prompts laid out for the model.

Rows are padded on the right, and a token's place is `row * width + position`. A prompt whose answers have several
tokens gets one row for each continuation.
"""

from collections.abc import Iterable, Sequence
from copy import copy
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Int
from numpy.typing import NDArray
from torch import Tensor

from ..errors import NotApplicable
from ..interventions import Fill, Intervention, Source
from ..models.compute.placement import upload
from ..prompts.alignment import counterparts, first_difference, lines_up, matched, matches_by_position
from ..prompts.pairs import END, WIDE_PARTS, Example, Text, Tokens
from .packing import Packed

Positions = NDArray[np.int64]  # one for each row


class Batch:
    """The texts that one source has for some prompts, as rows of one width."""

    def __init__(
        self,
        examples: Sequence[Example],
        indices: tuple[int, ...],
        source: Source,
        device: torch.device,
        scores_all: bool = False,
    ) -> None:
        """With `scores_all`, a score may read the model's output at every token, and not only at the answers."""
        self.examples, self.indices, self.source, self.device = examples, indices, source, device
        self._scores_all = scores_all
        self._rows = [(index, tail) for index in indices for tail in examples[index].continuations]
        self.prompt_of_row = [index for index, _ in self._rows]
        self.row_of_prompt = {index: row for row, index in enumerate(self.prompt_of_row)}  # the last of its rows
        self.ends: Positions = np.array([len(text.tokens) - 1 for text in self._texts(source)])
        self._scored_from: Positions = np.array([text.position(text.scored_at) for text in self._texts(source)])
        self.lengths: Positions = self.ends + np.array([len(tail) + 1 for _, tail in self._rows], np.int64)
        self.width = int(self.lengths.max())
        self.size = len(self._rows) * self.width
        self._packed: dict[tuple[bytes, frozenset[str] | None], Packed] = {}
        self._spans: dict[str, NDArray[np.int64]] = {}
        self._lined_up: dict[Source, bool] = {}
        self._masks: dict[str, Tensor] = {}
        self._openings: dict[Source, int] = {}
        self._differences: dict[tuple[Source, Source], Positions] = {}

    def of(self, source: Source) -> "Batch":
        """Return the batch of another source. If its texts line up with these, the two share what they work out."""
        if not self.lines_up_with(source):
            return Batch(self.examples, self.indices, source, self.device, self._scores_all)
        other = copy(self)
        other.source = source
        return other

    def lines_up_with(self, source: Source) -> bool:
        if source not in self._lined_up:
            self._lined_up[source] = all(map(lines_up, self._texts(self.source), self._texts(source)))
        return self._lined_up[source]

    def tokens(self, source: Source) -> Int[Tensor, "rows width"]:
        return self._padded((*source.texts[index].tokens, *tail) for index, tail in self._rows)

    def _padded(self, rows: Iterable[Tokens]) -> Int[Tensor, "rows width"]:
        return self.tensor(np.array([(*row, *[0] * (self.width - len(row))) for row in rows], np.int64))

    def first(self, at: str | None) -> Positions:
        """Return the first position of a label, or of the text if there is none."""
        return self._span(at)[0] if at else np.zeros_like(self.ends)

    def _span(self, at: str) -> NDArray[np.int64]:
        """Return where the label's tokens start in each row, and where they stop."""
        if at not in self._spans:
            spans = (text.span(at) for text in self._texts(self.source))
            self._spans[at] = np.array([(span.start, span.stop) for span in spans if span is not None]).T
            assert self._spans[at].shape == (2, len(self.ends)), f"a text has no position {at}"
        return self._spans[at]

    def mask(self, at: str) -> Bool[Tensor, " places"]:
        if at not in self._masks:
            self._masks[at] = self.tensor(self._labelled(at)).flatten()
        return self._masks[at]

    def first_difference(self, other: Source) -> Positions:
        """Return the first position at which the other source reads something else, or else the last."""
        if (key := (self.source, other)) not in self._differences:
            rivals = [texts for texts in (other.texts, self.source.towards, other.towards) if texts]
            own = self.source.texts
            firsts = [min(first_difference(own[i], texts[i]) for texts in rivals) for i in self.prompt_of_row]
            self._differences[key] = np.array(firsts)
        return self._differences[key]

    @property
    def opening(self) -> int:
        """The number of tokens with which all its rows begin."""
        if self.source not in self._openings:
            self._openings[self.source] = len(self.source.opening_of(self.indices))
        return self._openings[self.source]

    def first_change(self, run: Intervention) -> Positions:
        """Return the first position that a patch of this batch's source can change, if attention looks only back."""
        change = self.ends
        for at, donor in ((at, donor) for at, donor, _ in run.units if donor is not Fill.KEEP):
            # Elsewhere in the donor, a label's token has other values although the two texts begin alike.
            is_same_at_first = isinstance(donor, Source) and (at is None or self.lines_up_with(donor))
            differs = self.first_difference(donor) if isinstance(donor, Source) and is_same_at_first else 0
            change = np.minimum(change, np.maximum(self.first(at), differs))
        return change

    def counterparts(self, other: "Batch", at: str | None) -> Int[Tensor, " places"]:
        """For each place, return the place that stands for it in another batch of the same prompts."""
        at = None if at and self._is_region(at) else at  # an image's tokens match one by one, as its whole text's do
        positions = np.arange(self.width) + (other._span(at or END)[1] - self._span(at or END)[1])[:, None]
        texts = zip(self._texts(self.source), other._texts(other.source), strict=True)
        for row, (own, theirs) in enumerate(texts if at is None or at.endswith(WIDE_PARTS) else ()):
            if at:
                ours, others = (text.span(f"{at.rpartition('.')[0]}.all") or range(0) for text in (own, theirs))
                positions[row, ours] = matched(own.tokens, ours, theirs.tokens, others) if ours and others else 0
            elif not matches_by_position(own, theirs):
                positions[row, : len(own.tokens)] = counterparts(own, theirs)
        rows = np.arange(len(positions))[:, None]
        return self.tensor(rows * other.width + positions.clip(0, other.width - 1)).flatten()

    def places(self, at: str) -> Int[Tensor, " prompts"]:
        """Return the place of a label's last token in each prompt."""
        if self._is_region(at):
            raise NotApplicable(f"This reads a single token, and {at} has many. Name one, such as end or image.last.")
        rows = np.array(list(self.row_of_prompt.values()))
        return self.tensor(rows * self.width + self._span(at)[1][rows] - 1)

    def answer_places(self, index: int, answer: Tokens) -> range:
        """Return the places at which the tokens of one of a prompt's answers are predicted."""
        tails = self.examples[index].continuations
        row = self.row_of_prompt[index] - next(n for n, tail in enumerate(tails[::-1]) if _begins(tail, answer[:-1]))
        return range(first := row * self.width + int(self._scored_from[row]), first + max(len(answer), 1))

    def mask_from(self, start: int | Positions) -> NDArray[np.bool_]:
        """Mark, by row and position, the tokens from `start` on. Padding is not among them."""
        positions = np.arange(self.width)
        return (positions >= np.reshape(start, (-1, 1))) & (positions < self.lengths[:, None])

    def places_from(self, start: Positions) -> Int[Tensor, " tokens"]:
        return self.tensor(np.flatnonzero(self.mask_from(start)))

    def prompt_places(self, first: int | Positions = 0, at: str | None = None) -> Int[Tensor, " tokens"]:
        """Return the places of the prompts' own tokens from a position on, or of those at a label.

        The rows of a prompt's answers repeat its tokens, which count once. The answers' tokens are not among them.
        """
        positions, rows = np.arange(self.width), np.arange(len(self.ends))[:, None]
        chosen = (positions >= np.reshape(first, (-1, 1))) & (positions <= self.ends[:, None])
        chosen &= np.isin(rows, list(self.row_of_prompt.values()))
        return self.tensor(np.flatnonzero(chosen & self._labelled(at) if at else chosen))

    def packed(self, start: Positions, labels: frozenset[str] | None = None) -> Packed:
        """Return the tokens to compute: the scored ones, and those from `start` on, or only those at these labels."""
        if self._scores_all:
            start, labels = np.zeros_like(start), None
        key = start.tobytes(), labels
        if key not in self._packed:
            chosen = self.mask_from(start)
            if labels is not None:
                chosen &= np.any([self._labelled(label) for label in labels | {END}], axis=0)
            self._packed[key] = Packed.of(np.flatnonzero(chosen), self.width, self.device)
        return self._packed[key]

    @cached_property
    def scored(self) -> Packed:
        """The tokens at which answers are predicted, and any after them."""
        if self._texts(self.source)[0].scored_at == END:
            return self.packed(self._scored_from)
        return Packed.of(np.arange(0, self.size, self.width) + self._scored_from, self.width, self.device)

    @cached_property
    def _owners(self) -> Int[Tensor, " places"]:
        order = {index: number for number, index in enumerate(self.indices)}
        return self.tensor(np.repeat([order[index] for index in self.prompt_of_row], self.width))

    def sum_per_prompt(self, values: Tensor, places: Int[Tensor, " tokens"]) -> Tensor:
        owners = torch.nn.functional.one_hot(self._owners[places], len(self.indices)).to(values)
        # Not index_add: on CUDA its order of summation changes from run to run.
        return torch.einsum("tp,t...->p...", owners, values).to(self.device)

    def sums_and_sizes(self, effects: Tensor, places: Int[Tensor, " tokens"], with_sizes: bool) -> Tensor:
        """Give each prompt's summed effect and, if asked for, the sum of its sizes at each position, along axis 1.

        Answers of several tokens give a prompt several rows. Their effects at one position are parts of one effect,
        such as that on the right answer less that on the wrong one, so they are added before the size is taken.
        """
        if with_sizes and len(self._rows) > len(self.indices):
            places, targets = self.merged(places).unique(return_inverse=True)
            totals = effects.new_zeros(len(places), *effects.shape[1:])
            effects = totals.index_put_((targets.to(effects.device),), effects, accumulate=True)
        kinds = (effects, effects.abs()) if with_sizes else (effects,)
        return torch.stack([self.sum_per_prompt(kind, places) for kind in kinds], dim=1)

    def merged(self, places: Int[Tensor, " tokens"]) -> Int[Tensor, " tokens"]:
        """Map places to the same position in one row for each prompt."""
        rows = self.tensor(np.array([self.row_of_prompt[index] for index in self.prompt_of_row]))
        return rows[places // self.width] * self.width + places % self.width

    def tensor(self, array: NDArray[np.generic]) -> Tensor:
        return upload(array, self.device)

    def _labelled(self, at: str) -> NDArray[np.bool_]:
        """The end includes every later token at which a part of an answer is predicted."""
        if self._is_region(at):
            chosen = np.zeros((len(self.ends), self.width), bool)
            for row, text in zip(chosen, self._texts(self.source), strict=True):
                row[list(text.tokens_at(at) or ())] = True
            return chosen
        positions, (starts, stops) = np.arange(self.width), self._span(at)[:, :, None]
        return np.asarray((positions >= starts) & ((positions < stops) | (at in (END, f"{END}.all", f"{END}.last"))))

    def _is_region(self, at: str) -> bool:
        return self.source.texts[self.indices[0]].is_region(at)

    def _texts(self, source: Source) -> list[Text]:
        return [source.texts[index] for index in self.prompt_of_row]


def _begins(tokens: Tokens, start: Tokens) -> bool:
    return tokens[: len(start)] == start
