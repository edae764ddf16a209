"""A set of prompts, ready to be run."""

from collections.abc import Sequence
from dataclasses import dataclass

from .encoding import Encoder
from .pairs import Example, Score
from .scores import Scoring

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

    @property
    def rows(self) -> Rows:
        return tuple(range(len(self.examples)))

    @property
    def called(self) -> str:
        """What a sentence calls them, such as "ioi prompts"."""
        return self.name if self.name.casefold().endswith("prompts") else f"{self.name} prompts"

    def others(self, name: str, examples: Sequence[Example], score: Score | None = None) -> "Prompts":
        """Other prompts for the same tokenizer, by default with the same score."""
        return Prompts(name, examples, score or self.score, self.encoder)

    def decode(self, tokens: Sequence[int]) -> str:
        return self.encoder.decode(tokens)
