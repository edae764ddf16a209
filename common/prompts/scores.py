"""A score of the user's own, as a function."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .encoding import Encoder
from .pairs import Example, Score, Tokens

ScoreFunction = Callable[..., Any]  # it takes the logits at the last token and those prompts' rows, and gives scores
ANSWER_LOGITS = "answer_logits"  # a further parameter, by which it asks for the logits at every token of the answers


@dataclass(frozen=True)
class OwnScore:
    """Takes the place of a `Score`. Higher is better, and its sign means nothing."""

    function: ScoreFunction
    encoder: Encoder

    is_contrast = False

    @cached_property
    def wants_answer_logits(self) -> bool:
        function = getattr(self.function, "forward", self.function)  # a torch module shows its parameters there
        return not inspect.isbuiltin(function) and ANSWER_LOGITS in inspect.signature(function).parameters

    def rows(self, examples: Iterable[Example]) -> list[dict[str, Any]]:
        return [row_of(example, self.encoder) for example in examples]


Scoring = Score | OwnScore


def answers_read(score: Scoring, example: Example) -> tuple[Tokens, ...]:
    """Return the answers whose later tokens the score looks at."""
    if isinstance(score, OwnScore):
        return example.answers[:1] if score.wants_answer_logits else ()
    if score in (Score.KL, Score.AGREEMENT):
        return ()
    return example.answers + (example.wrong_answers if score.is_contrast else ())


def row_of(example: Example, encoder: Encoder) -> dict[str, Any]:
    """Return the prompt under the names of a file's columns. The user's own cells stand as they were given."""
    texts = {"clean": example.clean, "corrupt": example.twin}
    row: dict[str, Any] = {**example.variables, "template": example.template}
    row |= {name: encoder.decode(text.tokens[encoder.bos :]) for name, text in texts.items()}
    for name, answers in (("answer", example.answers), ("wrong_answer", example.wrong_answers)):
        if answers:
            row |= {name: encoder.answer_text(answers[0]), f"{name}_ids": list(dict.fromkeys(a[0] for a in answers))}
    return row | dict(example.cells)
