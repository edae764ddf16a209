"""Turns pairs into tokens for an encoder, which reads a whole text, two texts or an image, and continues nothing.

Until they are tokenized, a prompt's one or two texts are one, with a character in the place of each separator. So
labels are placed on words as in any other text.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..errors import InputError, NotApplicable
from ..units.images import Box
from .chat import Spans
from .encoding import Encoder
from .fit import MASK_AS_TYPED
from .labels import moved, require_unused, token_numbers
from .pairs import CLS, MASK, Character, Pair, Place, Text, Tokens

SEP = "sep"  # the label of the token between two texts
_SEPARATOR = "\x1f"  # which counts as white space


class WholeTextEncoder(Encoder):
    """The tokenizer adds its special tokens. The score is read at the first one, or at the mask."""

    def __init__(self, tokenizer: Any, **how: Any) -> None:
        super().__init__(tokenizer, **how)
        self.bos_token = str(tokenizer.cls_token)

    def require_text(self) -> None:
        raise NotApplicable(
            f"This scores how texts go on, and {self.interface.name} is an encoder, which reads them whole."
        )

    def _check(self, pair: Pair) -> None:
        super()._check(replace(pair, n_tokens=None))
        if pair.n_tokens is not None:
            raise InputError(f"{pair.where}: word_idxs count a decoder's tokens. Label words with position:LABEL.")
        added = (self._tokenizer.cls_token, self._tokenizer.sep_token, self._tokenizer.pad_token, _SEPARATOR)
        for token in (token for token in added if token and token in "".join(pair.whole_texts)):
            raise InputError(
                f"{pair.where} holds {token!r}, and the tokenizer adds such tokens itself. Remove it. A second text "
                "goes into the column text_pair."
            )
        require_unused({CLS, *[MASK] * self.interface.fills_mask, *[SEP] * bool(pair.second_texts)}, pair)

    def _wrapped(self, pair: Pair) -> Pair:
        sides, seconds = [], pair.second_texts or (None, None)
        places = pair.positions, pair.twin_positions
        for first, second, own in zip((pair.clean, pair.twin), seconds, places, strict=True):
            text = "".join(f"{one}{_SEPARATOR}" for one in (first, second) if one is not None)
            for found in reversed(list(MASK_AS_TYPED.finditer(text))) if (mask := self._tokenizer.mask_token) else ():
                own = moved(own, found.end() - 1, len(mask) - len(found[0]))
                text = text[: found.start()] + mask + text[found.end() :]
            sides.append((text, own))
        (clean, own), (twin, other) = sides
        return replace(pair, clean=clean, twin=twin, positions=own, twin_positions=other)

    def _spaces_in_prompt(self, pair: Pair) -> int:
        return 0

    def _read(self, text: str | Tokens) -> Any:
        return self._tokenizer(*str(text).split(_SEPARATOR)[:-1], return_offsets_mapping=True, verbose=False)

    def _prompt(self, prompt: str | Tokens, pair: Pair) -> Tokens:
        read = self._read(prompt)
        if len(set(read.sequence_ids()) - {None}) < str(prompt).count(_SEPARATOR):
            raise InputError(f"{pair.where}: a text is empty. Fill it in or remove the row.")
        tokens = super()._prompt(tuple(read["input_ids"]), pair)
        if self.interface.fills_mask and tokens.count(self._tokenizer.mask_token_id) != 1:
            raise InputError(f"{pair.where}: the tokenizer finds no one mask in it. Use the model's own tokenizer.")
        return tokens

    def _spans(self, text: str) -> Spans:
        """A special token has no characters, and lies after those that come before it."""
        read, shifts, spans = self._read(text), (0, text.index(_SEPARATOR) + 1), [(0, 0)]
        for (start, end), number in zip(read["offset_mapping"], read.sequence_ids(), strict=True):
            spans.append((spans[-1][1],) * 2 if number is None else (start + shifts[number], end + shifts[number]))
        return spans[1:]

    def _span(
        self,
        label: str,
        places: Mapping[str, Place],
        text: str | Tokens,
        tokens: Tokens,
        typed: str | Tokens,
        pair: Pair,
    ) -> range:
        """A number counts the tokens between the first and the last, as it leaves a decoder's BOS out."""
        place = places[label]
        assert not isinstance(place, Box)
        if not isinstance(place, Character):
            numbers = token_numbers(place, len(tokens) - 2, f"{pair.where}: position '{label}'", "the prompt")
            return range(numbers.start + 1, numbers.stop + 1)
        first, stop = place.offset + 1 - place.length, place.offset + 1
        own = [n for n, (start, end) in enumerate(self._spans(str(text))) if max(start, first) < min(end, stop)]
        if not own:
            raise InputError(f"{pair.where}: the tokenizer drops the word of position '{label}'. Label another.")
        return range(own[0], own[-1] + 1)

    def _text(self, tokens: Tokens, spans: Mapping[str, range], pair: Pair) -> Text:
        own = {CLS: 0}
        if self.interface.fills_mask:
            own[MASK] = tokens.index(self._tokenizer.mask_token_id)
        if pair.second_texts:
            own[SEP] = tokens.index(self._tokenizer.sep_token_id)
        text = super()._text(tokens, spans, pair)
        return replace(text, positions={**text.positions, **own}, scored_at=MASK if self.interface.fills_mask else CLS)

    def _answer(self, answer: str | int, pair: Pair, spaces_in_prompt: int) -> Tokens:
        """An answer to a mask is the token that it would be in the mask's place."""
        if self.interface.labels or isinstance(answer, int):
            return super()._answer(answer, pair, spaces_in_prompt)
        before = str(pair.clean).partition(self._tokenizer.mask_token)[0].rpartition(_SEPARATOR)[2]
        stem, whole = (
            self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
            for text in (before.rstrip(" "), before + answer.strip(" "))
        )
        if len(own := whole[len(stem) :]) != 1 or whole[: len(stem)] != stem or own[0] in self.special:
            pieces = self._tokenizer.convert_ids_to_tokens(own or whole[-1:])
            raise InputError(
                f"{pair.where}: the mask holds one token, and the answer {answer!r} is no token of its own there "
                f"({' '.join(pieces)}). Choose a word of the model's vocabulary."
            )
        return (own[0],)
