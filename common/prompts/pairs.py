"""A prompt with its corrupted twin, as text and as tokens."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

END = "end"  # every prompt has this label: the last token, where the answer is predicted
START = "start"  # the first token, which is BOS if there is one, unless a prompt gives the label to another

Tokens = tuple[int, ...]
Answers = tuple[tuple[str | int, ...], tuple[str | int, ...]]  # right and wrong, as text or as token ids


class Score(StrEnum):
    """What is measured on each prompt. Higher is better."""

    LOGIT_DIFF = "logit_diff"  # log P(a right answer) - log P(a wrong answer)
    PROB_DIFF = "prob_diff"  # P(a right answer) - P(a wrong answer)
    LOGPROB = "logprob"  # log P(a right answer)
    KL = "kl"  # minus the KL divergence from the model's own prediction of the token after the prompt
    MARGIN = "margin"  # a right answer's least lead in logits over any other token: above 0 if it is the greedy one
    AGREEMENT = "agreement"  # 1 if the likeliest next token is the model's own, and otherwise 0

    @property
    def is_contrast(self) -> bool:
        """Whether its sign says if the model is right."""
        return self not in (Score.LOGPROB, Score.KL, Score.AGREEMENT)

    @property
    def is_from_clean_run(self) -> bool:
        return self in (Score.KL, Score.AGREEMENT)


class Character(NamedTuple):
    """A position given as the character whose token is meant."""

    offset: int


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
    positions: Mapping[str, int | Character] = field(default_factory=dict)  # an int counts tokens after BOS
    variables: Mapping[str, str] = field(default_factory=dict)
    joined: bool | None = None  # whether answers follow with no space; None leaves it to the text
    where: str = ""  # for messages
    cells: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)  # the user's row, as given
    messages: tuple[Conversation, Conversation] | None = None  # the prompt's and the twin's, if they are several turns
    n_tokens: int | None = None  # of the prompt, by the tokenizer with which the positions were counted


@dataclass(frozen=True)
class Text:
    """The tokens of a prompt or a twin, with its labelled positions."""

    tokens: Tokens
    positions: Mapping[str, int] = field(default_factory=dict)

    def position(self, label: str) -> int | None:
        """The token of a label, which may carry an offset as in s1+1."""
        known = {START: 0, **self.positions, END: len(self.tokens) - 1}
        if label in known:
            return known[label]
        match = re.fullmatch(r"(.+)([+-]\d{1,6})", label)
        if match is None or match[1] not in known:
            return None
        position = known[match[1]] + int(match[2])
        return position if 0 <= position < len(self.tokens) else None


@dataclass(frozen=True)
class Example:
    """A tokenised pair. The two texts have the same length."""

    clean: Text
    twin: Text
    answers: tuple[Tokens, ...]
    wrong_answers: tuple[Tokens, ...]
    template: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    cells: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def group(self) -> tuple[int, str]:
        """Prompts of one group line up position by position."""
        return len(self.clean.tokens), self.template or ""
