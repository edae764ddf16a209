"""Turns pairs with images into tokens, for a decoder that reads an image's tokens among those of its text.

Until it is tokenized, an image is one character of private use. So labels are placed on words as in any other text.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, Protocol

from ..errors import InputError
from ..units.images import Box, Layout, Picture, first_token_of, is_of_image
from .chat import Chat, Spans
from .encoding import Encoder
from .labels import moved, require_unused, token_numbers
from .pairs import IMAGE, Character, Conversation, Pair, Place, Text, Tokens

_FIRST_CHARACTER, _N_CHARACTERS = 0x100000, 0xFFFE
_IMAGE = re.compile("[\U00100000-\U0010fffd]")


class Viewer(Protocol):
    """A model's processor, with the user's options."""

    token: int  # the id that it writes for each of an image's tokens
    placeholder: str  # the text that stands for an image, and which it expands
    opening: str  # the placeholder with any tokens that belong around it

    @property
    def chat_template(self) -> str | None: ...

    def layout(self, picture: Picture) -> Layout: ...


class ImageEncoder(Encoder):
    """The image comes first, unless the prompt has the model's placeholder for it."""

    def __init__(self, tokenizer: Any, viewer: Viewer, **how: Any) -> None:
        super().__init__(tokenizer, **how)
        self._viewer, self._layouts = viewer, list[Layout]()
        self._characters: dict[int, str] = {}  # by each image's first token

    def layout_of(self, text: Text) -> Layout | None:
        first = next(filter(is_of_image, text.tokens), None)
        return None if first is None else self._layout(self._characters[first_token_of(first)])

    def tokens(self, text: str) -> Tokens:
        if text not in self._known and (found := _IMAGE.search(text)):
            own = iter((layout := self._layout(found[0])).tokens)
            tokens = super().tokens(text.replace(found[0], layout.text))
            if tokens.count(self._viewer.token) != len(layout.tokens):
                raise InputError("A prompt holds one of the tokens that the model keeps for images. Remove it.")
            self._known[text] = tuple(next(own) if token == self._viewer.token else token for token in tokens)
        return super().tokens(text)

    def decode(self, tokens: Sequence[int]) -> str:
        """An image is shown by the start of its digest, so that two prompts with other images read differently."""
        parts = []
        for is_image, run in groupby(tokens, is_of_image):
            own = list(run)
            layout = self._layout(self._characters[first_token_of(own[0])]) if is_image else None
            parts.append(f"<image {layout.picture.digest[:8]}>" if layout else super().decode(own))
        return "".join(parts)

    def _check(self, pair: Pair) -> None:
        super()._check(pair)
        texts, placeholder = (pair.clean, pair.twin), self._viewer.placeholder
        if pair.pictures and not all(isinstance(text, str) for text in texts):
            raise InputError(f"{pair.where} has an image and token ids. Give its prompt as text.")
        if any(map(_IMAGE.search, pair.whole_texts)):
            raise InputError(f"{pair.where} holds a character from U+100000 on, which are kept for images. Remove it.")
        counts = {text.count(placeholder) for text in pair.whole_texts}
        if max(counts) > bool(pair.pictures) or len(counts) > 1:
            remedy = "Write it once in both, or in neither" if pair.pictures else "Add the column image, or remove it"
            raise InputError(f"{pair.where}: {placeholder} stands for the image of a prompt and of its twin. {remedy}.")
        if pair.pictures:
            require_unused({IMAGE}, pair)

    def _wrapped(self, pair: Pair) -> Pair:
        if not pair.pictures:
            return super()._wrapped(pair)
        placeholder, layouts = self._viewer.placeholder, list(map(self._viewer.layout, pair.pictures))
        check_alike(layouts, pair.where)
        is_typed = placeholder in str(pair.clean)
        if self._chat:
            pair = self._with_image(self._chat, is_typed).wrapped(pair, self._spans)
        sides = []
        for text, places, layout in zip(pair.whole_texts, (pair.positions, pair.twin_positions), layouts, strict=True):
            places = {label: self._as_characters(place, text, label, pair) for label, place in places.items()}
            if not (self._chat or is_typed):
                text, places = self._viewer.opening + text, moved(places, 0, len(self._viewer.opening))
            if text.count(placeholder) != 1:
                raise InputError(f"{pair.where}: the model's chat template has no one place for the image.")
            places = moved(places, text.index(placeholder) + len(placeholder) - 1, 1 - len(placeholder))
            sides.append((text.replace(placeholder, self._character(layout)), places))
        (clean, own), (twin, other) = sides
        return replace(pair, clean=clean, twin=twin, positions=own, twin_positions=other, n_tokens=None)

    def _with_image(self, chat: Chat, is_typed: bool) -> Chat:
        """The tokenizer's own template may be one for text alone."""
        return replace(chat, template=self._viewer.chat_template, with_image=not is_typed)

    def _as_characters(self, place: Place, text: str, label: str, pair: Pair) -> Place:
        """A number counts the tokens that were typed, and not those of the image."""
        if isinstance(place, Character | Box):
            return place
        spans = self._spans(text)[-len(self._without_bos(self.tokens(text))) :]
        numbers = token_numbers(place, len(spans), f"{pair.where}: position '{label}'", "the prompt")
        first, last = spans[numbers[0]][1] - 1, spans[numbers[-1]][1] - 1
        return Character(last, last + 1 - first)

    def _generation_prompt(self, chat: Chat, messages: Conversation, text: Text) -> str | None:
        if (layout := self.layout_of(text)) is None:
            return chat.generation_prompt(messages)
        is_typed = any(self._viewer.placeholder in message.content for message in messages)
        prompt = self._with_image(chat, is_typed).generation_prompt(messages)
        return prompt and prompt.replace(self._viewer.placeholder, self._character(layout))

    def _spans(self, text: str) -> Spans:
        """All that the processor writes for the image belongs to its one character."""
        if not (found := _IMAGE.search(text)):
            return super()._spans(text)
        at, written = found.start(), self._layout(found[0]).text

        def back(offset: int, within: int) -> int:
            return offset if offset <= at else max(offset + 1 - len(written), within)

        spans = super()._spans(text.replace(found[0], written))
        return [(back(start, at), back(end, at + 1)) for start, end in spans]

    def _text(self, tokens: Tokens, spans: Mapping[str, range], pair: Pair) -> Text:
        text = super()._text(tokens, spans, pair)
        return with_regions(text, layout, pair) if (layout := self.layout_of(text)) else text

    def _character(self, layout: Layout) -> str:
        if layout.tokens[0] not in self._characters:
            if len(self._layouts) == _N_CHARACTERS:
                raise InputError(f"The prompts have more than the limit of {_N_CHARACTERS:,} images. Use a part.")
            self._characters[layout.tokens[0]] = chr(_FIRST_CHARACTER + len(self._layouts))
            self._layouts.append(layout)
        return self._characters[layout.tokens[0]]

    def _layout(self, character: str) -> Layout:
        if (number := ord(character) - _FIRST_CHARACTER) >= len(self._layouts):
            raise InputError("A text holds a character from U+100000 on, which are kept for images. Remove it.")
        return self._layouts[number]


def check_alike(layouts: Sequence[Layout], where: str) -> None:
    """Refuse a twin's image whose tokens would stand for other parts of the prompt's."""
    if len({(layout.text, layout.grid) for layout in layouts}) > 1:
        own, other = (" by ".join(map(str, layout.picture.size)) for layout in layouts)
        raise InputError(
            f"{where}: the model cuts the image of {own} pixels into other tokens than the twin's of {other}, so they "
            "cannot stand for each other. Scale both to one size."
        )


def with_regions(text: Text, layout: Layout, pair: Pair) -> Text:
    """Label the image's tokens, and those in each of the pair's boxes."""
    own = [position for position, token in enumerate(text.tokens) if is_of_image(token)]
    offsets = tuple(position - own[0] for position in own)
    regions = {IMAGE: offsets}
    for label, box in ((label, box) for label, box in pair.positions.items() if isinstance(box, Box)):
        if not layout.grid:
            raise InputError(
                f"{pair.where}: the model's tokens for the image form no one grid, so the box '{label}' has none. "
                "Turn its tiling off, as with --processor-option do_image_splitting=false."
            )
        # The twin's tokens are those of the prompt's box, whatever its own image's size.
        regions[label] = tuple(map(offsets.__getitem__, layout.covering(box)))
        if not regions[label] and layout.picture.digest == pair.pictures[0].digest:
            raise InputError(f"{pair.where}: the model's processor crops the box '{label}' away. Pad the image.")
    lasts, starts = {IMAGE: own[-1], **text.positions}, {IMAGE: own[0], **text.starts}
    return replace(text, positions=lasts, starts=starts, regions=regions)
