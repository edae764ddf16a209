"""Turns pairs into tokens: BOS at most once, answers in context, twins of equal length.

The model sees the prompt as it was typed, followed by the answer. The spaces between the two go where the tokenizer
puts them: into the answer's first token, as in "to| Mary", or into the prompt, as in "2 + 3 = |5". So the last token
of the prompt is the one that predicts the answer, and every score reads it.
"""

import copy
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ..errors import InputError
from .chat import Chat, Spans
from .pairs import Character, Example, Pair, Text, Tokens
from .spacing import ends_in_indent, spaces_between, trailing_spaces

_LAST_WORD = re.compile(r"(?:^| )[^ ]* *\Z")
_WORD = re.compile(r" ?[A-Za-z]{3,}")
_COMMON_TOKENS = 10_000  # the rarest tokens of a vocabulary are barely trained


class UnequalTwin(InputError):
    """The twin cannot be lined up with its prompt."""


class ForeignToken(InputError):
    """An answer is given as the id of a token that the model does not have."""


class Encoder:
    """A model's tokenizer, with the choice of BOS and the model's limits."""

    def __init__(self, tokenizer: Any, *, bos: bool, vocabulary: int, context: int, chat: Chat | None = None) -> None:
        self._tokenizer, self._chat = tokenizer, chat
        self._context = context
        self._known: dict[str, Tokens] = {}
        self._last_spans: tuple[str | None, Spans] = None, []
        self.vocabulary = vocabulary
        self.special = frozenset(tokenizer.all_special_ids)
        self.bos = bos
        if bos and tokenizer.bos_token_id is None:
            raise InputError("This tokenizer has no BOS token. Use --no-bos.")
        self.bos_token = str(tokenizer.bos_token) if bos else None

    @cached_property
    def plain(self) -> "Encoder":
        """For texts that are to be continued, and not answered."""
        plain = copy.copy(self)
        plain._chat = None
        return plain

    def tokens(self, text: str) -> Tokens:
        if text not in self._known:
            self._known[text] = tuple(self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])
        return self._known[text]

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens)))

    def continuation(self, before: str, text: str) -> Tokens:
        """The tokens of `text` when it follows `before`, whose own tokens are already fixed."""
        # If the two would merge into one token, only the text after a break can be scored.
        return self._after(before, text) or self._after("\n", text) or self.tokens(text)

    def _after(self, before: str, text: str) -> Tokens:
        """Return no tokens if the text would change those of `before`."""
        context = _LAST_WORD.findall(before[-100:])[0]
        start, whole = self.tokens(context), self.tokens(context + text)
        return whole[len(start) :] if whole[: len(start)] == start else ()

    @cached_property
    def words(self) -> list[int]:
        """Common tokens that are a space and a word. Others, such as runs of spaces, may hardly have been trained."""
        last = min(self.vocabulary, len(self._tokenizer), _COMMON_TOKENS)
        ids = range(last // 10, last)  # the first ones are single bytes and the commonest word parts
        texts = self._tokenizer.batch_decode([[token] for token in ids])
        spelt = {token: text.strip() for token, text in zip(ids, texts, strict=True) if _WORD.fullmatch(text)}
        return [
            t for t, word in spelt.items() if t not in self.special and self.continuation("the", f" {word}") == (t,)
        ]

    def equally_long(self, words: Sequence[str]) -> list[str]:
        """The words with the commonest number of tokens, so that every filling of a template lines up."""
        lengths = {word: len(self.continuation("the", f" {word}")) for word in words}
        commonest = Counter(lengths.values()).most_common(1)[0][0]
        return [word for word in words if lengths[word] == commonest]

    def encode(self, pair: Pair) -> Example:
        self._check(pair)
        if self._chat:
            pair = self._chat.wrapped(pair, self._spans)
        elif pair.messages:
            raise InputError(f"{pair.where} holds messages. Add --chat.")
        return self._example(pair, self._spaces_in_prompt(pair))

    def encode_phrase(self, pair: Pair) -> Example:
        """Leave every space in the answer, whose probability is compared with that of another pair's."""
        self._check(pair)
        return self._example(pair, 0)

    def _check(self, pair: Pair) -> None:
        if not all(prompt.strip(" ") if isinstance(prompt, str) else prompt for prompt in (pair.clean, pair.twin)):
            raise InputError(f"{pair.where}: a prompt is empty. Fill it in or remove the row.")
        for answer in pair.answers + pair.wrong_answers:
            if isinstance(answer, int) and not 0 <= answer < self.vocabulary:
                raise ForeignToken(f"{pair.where}: token {answer} is not among this model's {self.vocabulary}.")
            if isinstance(answer, str) and not answer.strip(" "):
                raise InputError(f"{pair.where}: an answer is empty. Fill it in.")
        if pair.n_tokens is not None and isinstance(pair.clean, str):
            counts = [len(self._without_bos(self.tokens(text))) for text in (pair.clean.rstrip(" "), pair.clean)]
            if pair.n_tokens not in counts:
                raise InputError(
                    f"{pair.where}: the file's word_idxs are for prompts of {pair.n_tokens} tokens, but this model's "
                    f"tokenizer makes {counts[0]}, so they would point at other words. Use the model that the file was "
                    'made for, or replace word_idxs by words in each prompt, as in "positions": {"S2": "John#2"}.'
                )

    def _spaces_in_prompt(self, pair: Pair) -> int:
        """Count the spaces before the answers that are part of no answer's first token."""
        prompt, answers = pair.clean, pair.answers + pair.wrong_answers
        if not isinstance(prompt, str):
            return 0
        stem, typed = prompt.rstrip(" "), trailing_spaces(prompt)
        if ids := [answer for answer in answers if isinstance(answer, int)]:
            is_shared = typed > 0 and not ends_in_indent(prompt) and self._begins_with_space(ids[0])
            return typed - 1 if is_shared else typed
        if not answers:
            if not typed:
                return 0
            # A word is taken to follow an indent. Any other space is meant only where digits need one of their own.
            answers = ("x",) if ends_in_indent(prompt) else ("0",)
        spaced = [(spaces_between(prompt, text, pair.joined), text.strip(" ")) for text in map(str, answers)]
        if not (most := min(spaces for spaces, _ in spaced)):
            return 0

        def n_unmerged(kept: int) -> int:
            return sum(bool(self._after(stem + " " * kept, " " * (spaces - kept) + text)) for spaces, text in spaced)

        return max((most, most - 1, 0), key=n_unmerged)

    def _begins_with_space(self, token: int) -> bool:
        before = self.tokens("a")  # SentencePiece drops the space of a token that is decoded alone
        return self.decode((*before, token)).startswith(f"{self.decode(before)} ")

    def _example(self, typed: Pair, spaces: int) -> Example:
        """Encode the pair with this many spaces at the end of its prompt."""
        pair = _ending_in(spaces, typed)
        clean, twin = self._prompt(pair.clean, pair), self._prompt(pair.twin, pair)
        if len(clean) != len(twin):
            raise UnequalTwin(
                f"{pair.where}: the prompt has {len(clean) - self.bos} tokens and its twin {len(twin) - self.bos}. "
                "Reword one of them, or leave such rows out with --skip-unequal."
            )
        answers, wrong = (
            tuple(dict.fromkeys(self._answer(answer, typed, spaces) for answer in group))
            for group in (pair.answers, pair.wrong_answers)
        )
        if shared := set(answers) & set(wrong):
            raise InputError(f"{pair.where}: {self.decode(shared.pop())!r} is both right and wrong. Change one.")
        length = len(clean) + max(map(len, answers + wrong), default=1) - 1
        if length > self._context:
            raise InputError(f"{pair.where} has {length} tokens; the model reads {self._context}. Shorten it.")
        positions = {label: self._position(label, pair, clean, typed.clean) for label in pair.positions}
        texts = Text(clean, positions), Text(twin, positions)
        return Example(*texts, answers, wrong, pair.template, pair.variables, pair.cells)

    def _prompt(self, prompt: str | Tokens, pair: Pair) -> Tokens:
        tokens = self.tokens(prompt) if isinstance(prompt, str) else prompt
        if not (rest := self._without_bos(tokens)):
            raise InputError(f"{pair.where}: a prompt is empty. Fill it in or remove the row.")
        if max(tokens) >= self.vocabulary:
            raise InputError(
                f"{pair.where}: the model has no token {max(tokens)}. Use the tokenizer that it was trained with."
            )
        return (self._tokenizer.bos_token_id, *rest) if self.bos else tokens

    def _without_bos(self, tokens: Tokens) -> Tokens:
        return tokens[1:] if tokens[:1] == (self._tokenizer.bos_token_id,) else tokens

    def _answer(self, answer: str | int, pair: Pair, spaces_in_prompt: int) -> Tokens:
        if isinstance(answer, int):
            return (answer,)
        prompt = pair.clean if isinstance(pair.clean, str) else self.decode(pair.clean)
        spaces = spaces_between(prompt, answer, pair.joined) - spaces_in_prompt
        tokens = self.continuation(prompt.rstrip(" ") + " " * spaces_in_prompt, " " * spaces + answer.strip(" "))
        if not tokens:
            raise InputError(f"{pair.where}: the answer {answer!r} has no tokens. Fill it in.")
        return tokens

    def _spans(self, text: str) -> Spans:
        if self._last_spans[0] != text:  # every label of a prompt asks for the same ones
            encoded = self._tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
            self._last_spans = text, list(encoded["offset_mapping"])
        return self._last_spans[1]

    def _position(self, label: str, pair: Pair, tokens: Tokens, typed: str | Tokens) -> int:
        place = pair.positions[label]
        if isinstance(place, Character):
            # Counting from the end holds whether or not the text spells out its own BOS.
            return len(tokens) - 1 - sum(start > place.offset for start, _ in self._spans(str(pair.clean)))
        count = len(self._without_bos(tokens))
        first = len(tokens) - count
        if isinstance(typed, str):  # the user has not counted a space that came from the answer
            count = min(count, len(self._without_bos(self.tokens(typed))))
        if not -count <= place < count:
            raise InputError(
                f"{pair.where}: position '{label}' is {place}, but the prompt has {count} tokens. "
                "Count tokens from 0, without BOS."
            )
        return first + place % count


def _ending_in(spaces: int, pair: Pair) -> Pair:
    """Give the prompt this many last spaces. The twin gets as many, unless it has an indent of another depth."""
    if not isinstance(pair.clean, str) or not isinstance(pair.twin, str):
        return pair
    own, other = trailing_spaces(pair.clean), trailing_spaces(pair.twin)
    deeper = other - own if max(own, other) > 1 else 0
    return replace(
        pair, clean=pair.clean.rstrip(" ") + " " * spaces, twin=pair.twin.rstrip(" ") + " " * (spaces + deeper)
    )
