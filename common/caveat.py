"""A warning about a result. Programs go by its code, so its wording is free to change."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

Code = Literal[
    "low_accuracy",
    "reversed_gap",
    "few_prompts",
    "one_prompt",
    "outlying_prompts",
    "found_on_these_prompts",  # in stored results only
    "alike_prompts",
    "chosen_score",
    "untested_parts",
    "disconnected",
    "dictionary",
    "model",
    "prompts",
    "circuit_file",
    "other_model",
    "no_share",
    "prompts_left_out",
    "proposed_roles",
    "missing_positions",
    "cancellation",
    "no_control",
    "weak_control",
    "straddles_threshold",
    "metric",
]


# These are the warnings that can overturn a reader's conclusion.
GRAVE: set[Code] = {
    *("low_accuracy", "reversed_gap", "found_on_these_prompts", "few_prompts", "outlying_prompts"),
    *("untested_parts", "disconnected", "dictionary", "other_model"),
}


class Caveat(NamedTuple):
    """A warning's code and its text."""

    code: Code
    text: str


def coded(code: Code, texts: Iterable[str]) -> list[Caveat]:
    return [Caveat(code, text) for text in texts]
