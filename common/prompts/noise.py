"""Makes twins by noise, for prompts that have none."""

from collections.abc import Sequence
from dataclasses import replace

from ..errors import InputError
from ..units.images import is_of_image
from .order import digest_of
from .pairs import Example, Noise
from .reading.facts import SUBJECT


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
            if (span := text.tokens_at(text.whole_of(label))) is None:
                raise InputError(f"--noise-at: {example.where} has no position '{label}'. Add position:{label}.")
            positions.update(span)
        if any(is_of_image(text.tokens[position]) for position in positions):
            raise InputError(
                "--twins noise is sized for the embeddings of words, and an image's have another scale. Give a "
                "corrupt_image, or use --noise-at with a word's label."
            )
        if not positions:
            raise InputError(f"--noise-at: in {example.where} that span is empty, so it would get no noise. Widen it.")
        # The noise follows from the row's text, so the file's order, other rows and other columns play no part.
        noise = Noise(tuple(sorted(positions)), deviations, (seed, int(digest_of(text.tokens)[:12], 16)))
        found.append(replace(example, twin=replace(text, noise=noise)))
    return found
