"""Turns pairs of images into tokens, for a classifier that reads an image and no text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from ..units.images import Layout, Picture, first_token_of, is_of_image
from .encoding import Encoder
from .fit import check_fit
from .labels import require_unused
from .pairs import CLS, IMAGE, Example, Pair, Text, Tokens
from .with_images import with_regions

_FIRST = "[CLS]"


class PatchEncoder(Encoder):
    """The score is read at a first token of the model's own, which the image's patches follow row by row."""

    def __init__(self, tokenizer: Any, layout: Callable[[Picture], Layout], **how: Any) -> None:
        super().__init__(tokenizer, **how)
        self._layout, self._layouts = layout, dict[int, Layout]()
        self.bos_token = _FIRST

    def layout_of(self, text: Text) -> Layout:
        return self._layouts[text.tokens[1]]

    def decode(self, tokens: Sequence[int]) -> str:
        """An image is shown by the start of its digest, and a single patch by its number too."""
        parts = []
        for first, run in groupby(tokens, lambda token: first_token_of(token) if is_of_image(token) else None):
            own = list(run)
            patch = "" if first is None or own[1:] else f".{own[0] - first}"
            parts.append(_FIRST if first is None else f"<image {self._layouts[first].picture.digest[:8]}{patch}>")
        return "".join(parts)

    def encode(self, pair: Pair) -> Example:
        check_fit(pair, self.interface)
        require_unused({CLS, IMAGE}, pair)
        own, other = layouts = list(map(self._layout, pair.pictures))
        self._layouts |= {layout.tokens[0]: layout for layout in layouts}
        return self._example(replace(pair, clean=(0, *own.tokens), twin=(0, *other.tokens)), 0)

    def _prompt(self, prompt: str | Tokens, pair: Pair) -> Tokens:
        assert not isinstance(prompt, str)
        return prompt

    def _without_bos(self, tokens: Tokens) -> Tokens:
        """So a label's number counts patches."""
        return tokens[1:]

    def _text(self, tokens: Tokens, spans: Mapping[str, range], pair: Pair) -> Text:
        text = replace(super()._text(tokens, {CLS: range(1), **spans}, pair), scored_at=CLS)
        return with_regions(text, self.layout_of(text), pair)
