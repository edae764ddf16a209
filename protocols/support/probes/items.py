"""An item is one or more contrasts, each between a continuation that should be likelier and one that should not."""

from typing import NamedTuple

PROBES = ("priming", "garden_path", "binding_theory", "animacy")


class Phrase(NamedTuple):
    """A continuation whose probability after a context is scored."""

    context: str
    continuation: str  # with its leading space, if it has one


class Contrast(NamedTuple):
    """Two phrases, of which the first should be likelier."""

    likelier: Phrase
    other: Phrase


Item = tuple[Contrast, ...]


def by_context(likelier: str, other: str, continuation: str) -> Contrast:
    return Contrast(Phrase(likelier, continuation), Phrase(other, continuation))


def by_continuation(context: str, likelier: str, other: str) -> Contrast:
    return Contrast(Phrase(context, likelier), Phrase(context, other))
