"""Makes twins for prompts that have none: from other rows, or by noise."""

import random
from collections.abc import Sequence
from dataclasses import replace

from ..errors import InputError
from .alignment import as_twin
from .facts import SUBJECT
from .order import digest_of
from .pairs import Example, Noise

_TRIES = 30  # at exchanging two rows' twins, before a row's twin is used a second time


def shuffled(examples: Sequence[Example], seed: int, needs_wrong_answers: bool) -> list[Example]:
    """Give each prompt another row as its twin, and each row once where the answers allow it.

    A row that needs wrong answers and has none takes its twin's answers.
    """
    every, examples = examples, list({_original(example): example for example in examples}.values())
    answers = [frozenset(example.answers) for example in examples]

    def suits(own: int, other: int) -> bool:
        return examples[own].clean.tokens != examples[other].clean.tokens and answers[own].isdisjoint(answers[other])

    rng, rows = random.Random(f"{seed}/twins"), range(len(examples))
    twins, candidates = rng.sample(rows, len(rows)), rng.sample(rows, len(rows))
    for row in rows:
        for other in () if suits(row, twins[row]) else rng.choices(rows, k=_TRIES):
            if suits(row, twins[other]) and suits(other, twins[row]):
                twins[row], twins[other] = twins[other], twins[row]
                break
    twin_of = {}
    for row, example in enumerate(examples):
        start = rng.randrange(len(rows))
        others = (candidates[(start + step) % len(rows)] for step in rows)
        if (other := twins[row] if suits(row, twins[row]) else next((n for n in others if suits(row, n)), -1)) < 0:
            what = "answer" if example.answers else "text"
            raise InputError(
                f"{example.where} has no other row with another {what}, which --twins shuffle needs. Add rows, or use "
                "--twins noise or --twins none."
            )
        twin_of[_original(example)] = examples[other]

    def twinned(example: Example) -> Example:
        other = twin_of[_original(example)]
        wrong = example.wrong_answers or (other.answers if needs_wrong_answers else ())
        return replace(example, twin=as_twin(other.clean, example.clean), wrong_answers=wrong)

    return list(map(twinned, every))


def _original(example: Example) -> object:
    """Copies of a row get one twin, or they would count as further pairs."""
    return example.clean.tokens, frozenset(example.answers)


def noised(examples: Sequence[Example], labels: Sequence[str], deviations: float, seed: int) -> list[Example]:
    """Give each prompt itself as its twin, with noise on all tokens of the labelled words."""
    if not labels:
        known = sorted(set.intersection(*(set(example.clean.positions) for example in examples)))
        if SUBJECT not in known and len(known) != 1:
            choice = f"Choose from: {', '.join(known)}" if known else "Label them with a column position:LABEL"
            raise InputError(f"--twins noise needs --noise-at, to say which words get the noise. {choice}.")
        labels = [SUBJECT] if SUBJECT in known else known
    found = []
    for example in examples:
        text, positions = example.clean, set[int]()
        for label in labels:
            if (span := text.span(f"{label}.all" if label in text.positions else label)) is None:
                raise InputError(f"--noise-at: {example.where} has no position '{label}'. Add position:{label}.")
            positions.update(span)
        if not positions:
            raise InputError(f"--noise-at: in {example.where} that span is empty, so it would get no noise. Widen it.")
        # The noise follows from the row's text, so the file's order, other rows and other columns play no part.
        noise = Noise(tuple(sorted(positions)), deviations, (seed, int(digest_of(text.tokens)[:12], 16)))
        found.append(replace(example, twin=replace(text, noise=noise)))
    return found
