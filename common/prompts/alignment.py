"""Says which token of one text stands for which token of another, such as a twin of another length."""

from dataclasses import replace

from ..errors import InputError
from .pairs import IMAGE, Example, Text, Tokens


def counterparts(own: Text, other: Text) -> list[int]:
    """For each token of a text, return the position of the token that stands for it in another.

    Labelled words match each other, and so do the tokens that the two texts share at the start and the end of each
    stretch between labels. What is left of a stretch matches from its last token backwards, and any tokens that are
    left over take the other's first.
    """
    if matches_by_position(own, other):
        return list(range(len(own.tokens)))
    labels = [label for label in own.positions if label in other.positions]
    before = {own.start(label) - 1: other.start(label) - 1 for label in labels if other.start(label)}
    anchors = before | {own.positions[label]: other.positions[label] for label in labels}
    found: list[int] = []
    for ours, theirs in sorted((anchors | {len(own.tokens) - 1: len(other.tokens) - 1}).items()):
        first = min(found[-1] + 1 if found else 0, theirs)
        if ours >= 0:
            found += matched(own.tokens, range(len(found), ours + 1), other.tokens, range(first, theirs + 1))
    return found


def matches_by_position(own: Text, other: Text) -> bool:
    return len(own.tokens) == len(other.tokens) and not (own.prompt or other.prompt)


def matched(own: Tokens, ours: range, other: Tokens, theirs: range) -> list[int]:
    """Match two stretches of tokens whose last ones match, and return the positions in the other text."""
    shortest, shift = min(len(ours), len(theirs)), len(theirs) - len(ours)
    shared = next((n for n in range(shortest - 1) if own[ours[n]] != other[theirs[n]]), shortest - 1)
    return [theirs[n if n < shared else max(n + shift, shared)] for n in range(len(ours))]


def as_twin(twin: Text, prompt: Text) -> Text:
    """Tie a text to its prompt, so that a position such as end-3 means the token that stands for the prompt's."""
    if IMAGE in twin.regions and IMAGE in prompt.regions:
        if (own := len(prompt.regions[IMAGE])) != (other := len(twin.regions[IMAGE])):
            raise InputError(
                f"A prompt's image has {own} tokens and its twin's has {other}, so they cannot stand for each other. "
                "Scale the images to one size."
            )
        twin = replace(twin, regions=prompt.regions)  # a box means the same part of both images
    if lines_up(twin, prompt):
        return twin
    return replace(twin, prompt=(prompt, tuple(counterparts(prompt, replace(twin, prompt=(prompt, ()))))))


def lines_up(one: Text, other: Text) -> bool:
    """Say whether the two have the same length, and every label at the same tokens."""
    own, theirs = ((len(text.tokens), text.positions, text.starts, text.regions) for text in (one, other))
    return own == theirs


def first_difference(one: Text, other: Text) -> int:
    """Return a position before which the two are read alike and match by position. It is never past either's end."""
    firsts = [min(len(one.tokens), len(other.tokens)) - 1]
    if one.noise != other.noise:
        firsts += [min(text.noise.positions) for text in (one, other) if text.noise]
    if not lines_up(one, other):
        for label in one.positions.keys() & other.positions.keys():
            if one.span(f"{label}.all") != other.span(f"{label}.all"):
                firsts.append(max(min(one.start(label), other.start(label)) - 1, 0))
    pairs = zip(one.tokens[: min(firsts)], other.tokens, strict=False)
    return next((position for position, (own, theirs) in enumerate(pairs) if own != theirs), min(firsts))


def differing(example: Example) -> set[int]:
    """Return the positions of the prompt at which its twin has another token, or noise."""
    clean, twin = example.clean, example.twin
    changed = {own for own, other in enumerate(counterparts(clean, twin)) if clean.tokens[own] != twin.tokens[other]}
    return changed.union(twin.noise.positions if twin.noise else ())
