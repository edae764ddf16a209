"""A prompt with its corrupted twin, as text and as tokens."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from ..errors import InputError
from ..units.images import Box, Picture

END = "end"  # every prompt has this label: the last token, where the answer is predicted
START = "start"  # the first token, which is BOS if there is one, unless a prompt gives the label to another
UNLABELLED = "unlabelled"  # the tokens that have no label, but for the first and the scored one
IMAGE = "image"  # all tokens of a prompt's image
CLS, MASK = "cls", "mask"  # where a classifier and a masked language model are read

_PARTS = {"first": slice(1), "middle": slice(1, -1), "last": slice(-1, None), "all": slice(None)}
WIDE_PARTS = (".middle", ".all")  # labels that end so can mean several tokens

Tokens = tuple[int, ...]
Answers = tuple[tuple[str | int, ...], tuple[str | int, ...]]  # right and wrong, as text or as token ids


class Score(StrEnum):
    """What is measured on each prompt. Higher is better."""

    LOGIT_DIFF = "logit_diff"  # log P(a right answer) - log P(a wrong answer)
    PROB_DIFF = "prob_diff"  # P(a right answer) - P(a wrong answer)
    LOGPROB = "logprob"  # log P(a right answer)
    PROB = "prob"  # P(a right answer)
    LOSS = "loss"  # minus the mean loss on each next token of the prompt and of its first right answer, if it has one
    KL_ANSWER = "kl_answer"  # as the next, summed over all tokens of the first right answer
    KL = "kl"  # minus the KL divergence from the model's own prediction of the token after the prompt
    MARGIN = "margin"  # a right answer's least lead in logits over any other token: above 0 if it is the greedy one
    AGREEMENT = "agreement"  # 1 if the likeliest next token is the model's own, and otherwise 0

    @property
    def is_contrast(self) -> bool:
        """Whether its sign says if the model is right."""
        return self in (Score.LOGIT_DIFF, Score.PROB_DIFF, Score.MARGIN)

    @property
    def is_from_clean_run(self) -> bool:
        return self in (Score.KL, Score.KL_ANSWER, Score.AGREEMENT)

    @property
    def needs_answers(self) -> bool:
        return self not in (Score.KL, Score.AGREEMENT, Score.LOSS)


class Character(NamedTuple):
    """A position that is given as characters of a text: the last one, and how many they are."""

    offset: int
    length: int = 1


Place = int | range | Character | Box  # numbers count tokens after BOS


class Noise(NamedTuple):
    """Gaussian noise on the embeddings at some positions."""

    positions: tuple[int, ...]
    deviations: float  # its size, in standard deviations of the model's embeddings
    seed: tuple[int, ...]


class Message(NamedTuple):
    """One turn of a conversation."""

    role: str
    content: str


Conversation = tuple[Message, ...]


@dataclass(frozen=True)
class Pair:
    """A prompt, its twin and their answers, before they meet a tokenizer."""

    clean: str | Tokens
    twin: str | Tokens
    answers: tuple[str | int, ...]
    wrong_answers: tuple[str | int, ...]
    template: str | None = None
    positions: Mapping[str, Place] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    joined: bool | None = None  # whether answers follow with no space; None leaves it to the text
    where: str = ""  # for messages
    cells: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)  # the user's row, as given
    messages: tuple[Conversation, Conversation] | None = None  # the prompt's and the twin's, if they are several turns
    n_tokens: int | None = None  # of the prompt, by the tokenizer with which the positions were counted
    twin_positions: Mapping[str, Place] = field(default_factory=dict)  # where they are known, and need not be inferred
    has_twin: bool = True  # otherwise `twin` is the prompt itself
    counterfactual: tuple[str | int, ...] = ()  # the answer once the claim's variable is taken from the twin
    # Each is the prompt's and the twin's. They are not shown, or their absence would rename a sweep's finished files.
    pictures: tuple[Picture, ...] = field(default=(), repr=False)
    second_texts: tuple[str, ...] = field(default=(), repr=False)  # for an encoder that reads a pair of texts

    @property
    def whole_texts(self) -> tuple[str, str]:
        """The texts in which a label's word is looked for. A second text follows after a line break."""
        own, other = (f"\n{text}" for text in self.second_texts) if self.second_texts else ("", "")
        return f"{self.clean}{own}", f"{self.twin}{other}"

    @property
    def further_content(self) -> tuple[str, ...]:
        return *(picture.digest for picture in self.pictures), *self.second_texts


@dataclass(frozen=True)
class Text:
    """The tokens of a prompt or a twin, with its labelled positions."""

    tokens: Tokens
    positions: Mapping[str, int] = field(default_factory=dict)  # the last token of each label
    starts: Mapping[str, int] = field(default_factory=dict)  # the first token of each label that has several
    noise: Noise | None = None
    # A twin that does not line up with its prompt has the prompt here, and the counterpart of each of its tokens.
    prompt: tuple["Text", tuple[int, ...]] | None = field(default=None, repr=False, compare=False)
    scored_at: str = END  # the label at which the score is read
    # The image and any boxes in it, as numbers from the image's first token. Such a label means all of its tokens.
    regions: Mapping[str, Sequence[int]] = field(default_factory=dict, repr=False)

    def start(self, label: str) -> int:
        return self.starts.get(label, self.positions[label])

    def position(self, label: str) -> int | None:
        """Return the last of a label's tokens."""
        return None if (span := self.span(label)) is None else span.stop - 1

    def span(self, label: str) -> range | None:
        """Return the tokens from a label's first to its last. Only a box and `unlabelled` leave some of those out."""
        if isinstance(own := self.tokens_at(label), range | None):
            return own
        return range(own[0], own[-1] + 1) if own else range(1, 1)

    def tokens_at(self, label: str) -> Sequence[int] | None:
        """Return the positions of a label such as s1, s1+1, subject.first, subject.middle, subject.all or image.12.

        A word's plain label means its last token. The middle of a span of one or two tokens is empty.
        """
        known = {START: 0, **self.positions, END: len(self.tokens) - 1}
        name, _, part = label.rpartition(".")
        if label in self.regions:
            return tuple(self.start(IMAGE) + number for number in self.regions[label])
        if label in known:
            return range(known[label], known[label] + 1)
        if (name in known or name in self.regions) and (part in _PARTS or part.isdecimal()):
            whole = self._whole(name, known)
            if part.isdecimal():
                return whole[int(part) : int(part) + 1] or None
            return whole[_PARTS[part]] or range(whole[-1], whole[-1])
        if label == UNLABELLED:
            taken = {0, known[self.scored_at]}.union(*(self._whole(name, known) for name in self.positions))
            return tuple(position for position in range(len(self.tokens)) if position not in taken)
        if self.prompt:
            own, theirs = self.prompt[0].span(label), self.prompt[1]
            return own and range(theirs[own[0]], max(theirs[own[0]], theirs[own[-1]]) + 1)
        match = re.fullmatch(r"(.+?)([+-]\d{1,6})", label)
        if match is None or match[1].endswith(WIDE_PARTS) or not (base := self.span(match[1])):
            return None
        position = base[-1 if int(match[2]) > 0 else 0] + int(match[2])
        return range(position, position + 1) if 0 <= position < len(self.tokens) else None

    def _whole(self, name: str, lasts: Mapping[str, int]) -> Sequence[int]:
        if name in self.regions:
            return self.tokens_at(name) or ()
        return range(self.starts.get(name, lasts[name]), lasts[name] + 1)

    def is_region(self, label: str) -> bool:
        """Say whether the label means a set of tokens that need not be one stretch of words."""
        name = label.rpartition(".")[0] if label.endswith(WIDE_PARTS) else label
        return name in self.regions or (label == UNLABELLED and label not in self.positions)

    def is_wide(self, label: str) -> bool:
        """Say whether the label can mean several tokens."""
        return label.endswith(WIDE_PARTS) or self.is_region(label)

    def whole_of(self, label: str) -> str:
        """Return the label that means all tokens of this one's word."""
        return f"{label}.all" if label in self.positions and label not in self.regions else label


@dataclass(frozen=True)
class Example:
    """A tokenised pair."""

    clean: Text
    twin: Text
    answers: tuple[Tokens, ...]
    wrong_answers: tuple[Tokens, ...]
    template: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    cells: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    where: str = field(default="", repr=False, compare=False)  # for messages
    counterfactual: tuple[Tokens, ...] = ()

    @cached_property
    def continuations(self) -> list[Tokens]:
        """The fewest continuations of the prompt that pass through every token of every answer."""
        starts = {(), *(answer[:-1] for answer in self.answers + self.wrong_answers)}
        return sorted(starts - {start[:cut] for start in starts for cut in range(len(start))})

    def value_of(self, variable: str) -> str:
        if variable not in self.variables:
            known = f"It has: {', '.join(self.variables)}." if self.variables else f"Add a column variable:{variable}."
            raise InputError(f"{self.where} has no value of the variable '{variable}'. {known}")
        return self.variables[variable]

    @property
    def texts(self) -> tuple[Tokens, Tokens]:
        """Examples with the same texts are copies of one pair."""
        return self.clean.tokens, self.twin.tokens

    @property
    def group(self) -> tuple[int, str]:
        """Prompts of one group line up position by position."""
        return len(self.clean.tokens), self.template or ""
