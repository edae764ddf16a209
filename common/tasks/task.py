"""A task is a set of variables and a rule that turns their values into a prompt pair."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from ..prompts.encoding import Encoder
from ..prompts.pairs import Answers, Character, Pair, Score
from ..units.sites import label_name

TEMPLATE = "template"  # the variable that every task has

Values = Mapping[str, str]
Domains = Mapping[str, Sequence[str]]


class Task(ABC):
    """What a sampler needs to draw prompts, and a metric to make counterfactual ones."""

    name: str
    summary: str
    document: Any = None  # what a task file holds
    score: Score = Score.LOGIT_DIFF
    has_wrong_answers = True
    has_equal_twins = True  # as in the papers of the built-in tasks, a twin has as many tokens as its prompt
    mechanisms: frozenset[str] = frozenset()  # tasks that share one are no controls for each other
    is_default = True  # whether it serves unasked as a control, or as the other task of a comparison
    strata: tuple[str, ...] = ()  # variables that are balanced, besides the template
    held_out: tuple[str, ...] = ()  # variables of which some values are kept for held-out prompts
    compounds: Mapping[str, tuple[str, ...]] = {}  # names that stand for several variables together
    causal: tuple[str, ...] = ()  # variables that the answer depends on, the main one first

    @abstractmethod
    def domains(self, encoder: Encoder) -> Domains:
        """Return the values that each variable may take with this tokenizer."""

    @abstractmethod
    def render(self, values: Values, encoder: Encoder) -> Pair | None:
        """Return the pair for these values, or None if they do not go together."""

    def other_twins(self, values: Values) -> Mapping[str, str]:
        """Return by their names the further kinds of twin that the task's literature uses."""
        return {}

    def answers_for_label(self, label: str) -> Answers | None:
        """Return the answers of a row that gives a label in their place, if the task has such labels."""
        return None

    def source_for(self, base: Values, variable: str) -> Values:
        """Return what a prompt must have if its value of the variable is to be swapped into the base."""
        return {}

    def interchanged(self, base: Values, changes: Values) -> Values:
        """Return the prompt whose answer the base should get when it takes these values."""
        return {**base, **changes}


def fill(template: str, words: Values) -> tuple[str, dict[str, Character]]:
    """Return the text, with each {slot} as a position label."""
    text, positions = "", {}
    for index, piece in enumerate(re.split(r"\{(\w+)\}", template)):
        is_slot = index % 2 == 1
        text += words[piece] if is_slot else piece
        if is_slot:
            positions[label_name(piece)] = Character(len(text) - 1, len(words[piece]))
    return text, positions
