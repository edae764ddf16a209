"""A set of prompts, ready to be run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from .encoding import Encoder
from .order import digest_of, digest_of_texts
from .pairs import Example, Score
from .scores import Scoring
from .shuffling import Shuffling

NO_TWINS = "This needs a run on real twins, and --twins none makes none. Use --twins shuffle or --twins noise."

Rows = tuple[int, ...]  # some of the prompts, by their numbers


@dataclass(frozen=True, eq=False)
class Prompts:
    """Pairs as tokens, with their labels and their score."""

    name: str
    examples: Sequence[Example]
    score: Scoring
    encoder: Encoder
    caveats: tuple[str, ...] = ()  # what every result on them must say
    n_skipped: int = 0  # rows of the user's that were left out
    numbers: Sequence[int] = ()  # of a user's rows in their own order, where `examples` are in a seeded one
    digest: str | None = None  # of a user's rows. It seeds their bootstrap, so that the file's name plays no part
    has_twins: bool = True  # otherwise each example's twin is its prompt, and units are ablated to their mean
    of_graph: bool = False  # whether they are the one prompt of an attribution graph
    shuffling: Shuffling | None = None  # if their twins are other rows

    @property
    def rows(self) -> Rows:
        return tuple(range(len(self.examples)))

    @cached_property
    def pair_numbers(self) -> Sequence[int]:
        """For each row, the number of its pair among the distinct ones. A row and its copies have the same."""
        numbers: dict[object, int] = {}
        return [numbers.setdefault(example.texts, len(numbers)) for example in self.examples]

    def distinct(self, rows: Iterable[int]) -> Rows:
        """Keep the first of these rows for each pair."""
        firsts: dict[int, int] = {}
        for row in rows:
            firsts.setdefault(self.pair_numbers[row], row)
        return tuple(firsts.values())

    def with_copies(self, chosen: Iterable[int], among: Iterable[int]) -> Rows:
        """Return those among some rows that hold one of the chosen rows' pairs."""
        pairs = {self.pair_numbers[row] for row in chosen}
        return tuple(row for row in among if self.pair_numbers[row] in pairs)

    @property
    def is_best_unpatched(self) -> bool:
        """Whether the score is a distance from the model's own prediction, so that any change lowers it."""
        return isinstance(self.score, Score) and self.score.is_from_clean_run

    @property
    def scored_at(self) -> str:
        """The label at which the answer is predicted: `end`, or in an encoder `cls` or `mask`."""
        return self.examples[0].clean.scored_at

    @property
    def called(self) -> str:
        """What a sentence calls them, such as "ioi prompts"."""
        return self.name if self.name.casefold().endswith("prompts") else f"{self.name} prompts"

    def others(self, name: str, examples: Sequence[Example], score: Score | None = None) -> "Prompts":
        """Return other prompts for the same tokenizer, by default with the same score."""
        digest = self.digest and digest_of(self.digest, name.removeprefix(self.name))
        return Prompts(name, examples, score or self.score, self.encoder, digest=digest)

    def part(self, rows: Rows, variable: str | None = None) -> "Prompts":
        """Return some of the rows by themselves. Shuffled twins are drawn anew among them, by this variable if any."""
        examples, numbers = [self.examples[row] for row in rows], list(map(self.number, rows))
        if own := self.shuffling:
            own = replace(own, examples=[own.examples[row] for row in rows], variable=variable or own.variable)
            examples = own.twinned()
        return replace(self, examples=examples, numbers=numbers, digest=digest_of_texts(examples), shuffling=own)

    def number(self, row: int) -> int:
        """Return the number by which the user knows this prompt, counted from 1."""
        return self.numbers[row] if self.numbers else row + 1

    @property
    def as_given(self) -> list[Example]:
        return [self.examples[row] for row in sorted(self.rows, key=self.number)]

    def decode(self, tokens: Sequence[int]) -> str:
        return self.encoder.decode(tokens)
