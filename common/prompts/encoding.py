"""Turns pairs into tokens: BOS at most once, answers in context, and labels on the prompt and its twin.

The model sees the prompt as it was typed, followed by the answer. The spaces between the two go where the tokenizer
puts them: into the answer's first token, as in "to| Mary", or into the prompt, as in "2 + 3 = |5". So the last token
of the prompt is the one that predicts the answer, and every score reads it.
"""

import copy
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import inf
from typing import Any

from ..errors import InputError
from ..units.images import Box, Layout
from ..units.interface import Interface
from .alignment import as_twin
from .chat import Chat, Spans, conversations_of
from .fit import check_fit, label_number
from .ids import HOW_TO_READ_TEXT, as_ids
from .labels import blocks_of, in_twin, token_numbers
from .pairs import Character, Conversation, Example, Pair, Place, Text, Tokens
from .spacing import ends_in_indent, spaces_between, trailing_spaces

_LAST_WORD = re.compile(r"(?:^| )[^ ]* *\Z")
_WORD = re.compile(r" ?[A-Za-z]{3,}")
_COMMON_TOKENS = 10_000  # the rarest tokens of a vocabulary are barely trained


class ForeignToken(InputError):
    """An answer is given as the id of a token that the model does not have."""


class Encoder:
    """A model's tokenizer, with the choice of BOS and the model's limits."""

    def __init__(
        self,
        tokenizer: Any,
        *,
        bos: bool,
        vocabulary: int,
        context: int,
        chat: Chat | None = None,
        reads_text: bool = True,
        outputs: int | None = None,
        interface: Interface | None = None,
    ) -> None:
        """A model with no tokenizer of its own does not read text, and its prompts are token ids.

        `outputs` is the number of its logits, if that may differ from the size of its vocabulary.
        """
        self._tokenizer, self._chat, self.reads_text = tokenizer, chat, reads_text
        self._context, self.interface = context, interface or Interface()
        self._known: dict[str, Tokens] = {}
        self._conversations: dict[Tokens, Conversation] = {}  # of the texts that were put into the chat template
        self._last_spans: tuple[str | None, Spans] = None, []
        self.vocabulary, self._outputs = vocabulary, outputs or vocabulary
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

    def require_text(self) -> None:
        if not self.reads_text:
            raise InputError(
                f"This task is made of text, and the model has no tokenizer. Give --prompts of ids. {HOW_TO_READ_TEXT}"
            )

    def tokens(self, text: str) -> Tokens:
        self.require_text()
        if text not in self._known:
            self._tokenize([text])
        return self._known[text]

    def _tokenize(self, texts: list[str]) -> None:
        """Many texts take far less time in one call."""
        found = self._tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"] if texts else []
        self._known.update(zip(texts, map(tuple, found), strict=True))

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens))) if self.reads_text else ",".join(map(str, tokens))

    def answer_text(self, tokens: Tokens) -> str:
        return self.interface.labels[tokens[0]] if self.interface.labels else self.decode(tokens)

    def layout_of(self, text: Text) -> Layout | None:
        """Return how the model reads the text's image, if it has one."""
        return None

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
        self.require_text()
        last = min(self.vocabulary, len(self._tokenizer), _COMMON_TOKENS)
        ids = range(last // 10, last)  # the first ones are single bytes and the commonest word parts
        texts = self._tokenizer.batch_decode([[token] for token in ids])
        spelt = {token: text.strip() for token, text in zip(ids, texts, strict=True) if _WORD.fullmatch(text)}
        self._tokenize([f"the {word}" for word in spelt.values()])
        return [
            t for t, word in spelt.items() if t not in self.special and self.continuation("the", f" {word}") == (t,)
        ]

    def equally_long(self, words: Sequence[str]) -> list[str]:
        """Keep the words with the commonest number of tokens, so that every filling of a template lines up."""
        lengths = {word: len(self.continuation("the", f" {word}")) for word in words}
        commonest = Counter(lengths.values()).most_common(1)[0][0]
        return [word for word in words if lengths[word] == commonest]

    def encode(self, pair: Pair) -> Example:
        self._check(pair := pair if self.reads_text else as_ids(pair))
        if pair.messages and not self._chat:
            raise InputError(f"{pair.where} holds messages. Add --chat.")
        wrapped = self._wrapped(pair)
        example = self._example(wrapped, self._spaces_in_prompt(wrapped))
        if self._chat:
            own, other = conversations_of(pair)
            self._conversations |= {example.clean.tokens: own, example.twin.tokens: other}
        return example

    def _wrapped(self, pair: Pair) -> Pair:
        """Return the pair with all the text that the model reads."""
        return self._chat.wrapped(pair, self._spans) if self._chat else pair

    def _generation_prompt(self, chat: Chat, messages: Conversation, text: Text) -> str | None:
        return chat.generation_prompt(messages)

    def for_generation(self, text: Text) -> Text:
        """Return the text as its chat template asks for a response, which may be before the place of an answer."""
        messages = self._conversations.get(text.tokens)
        if not (self._chat and messages and (prompt := self._generation_prompt(self._chat, messages, text))):
            return text
        tokens, labelled = self.tokens(prompt), max(text.positions.values(), default=-1) + 1
        tokens = (*text.tokens[:1], *self._without_bos(tokens)) if self.bos else tokens
        if tokens[:labelled] != text.tokens[:labelled]:
            raise InputError("The chat template moves the labelled words when it asks for a response. Drop the labels.")
        if len(tokens) > self._context:
            raise InputError(f"A prompt has {len(tokens)} tokens; the model reads {self._context}. Shorten it.")
        moved = replace(text, tokens=tokens, prompt=None)
        return as_twin(moved, self.for_generation(text.prompt[0])) if text.prompt else moved

    @property
    def end_of_turn(self) -> str:
        return self._chat.end_of_turn if self._chat else ""

    def check_chat_options(self, generates: bool | None) -> None:
        if self._chat:
            self._chat.check_options(self._conversations.values(), generates)

    def encode_phrase(self, pair: Pair) -> Example:
        """Leave every space in the answer, whose probability is compared with that of another pair's."""
        self.require_text()
        self._check(pair)
        return self._example(pair, 0)

    def _check(self, pair: Pair) -> None:
        check_fit(pair, self.interface)
        if not all(prompt.strip(" ") if isinstance(prompt, str) else prompt for prompt in (pair.clean, pair.twin)):
            raise InputError(f"{pair.where}: a prompt is empty. Fill it in or remove the row.")
        for answer in pair.answers + pair.wrong_answers + pair.counterfactual:
            if isinstance(answer, int):
                self._check_output(answer, pair)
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

    def _check_output(self, token: int, pair: Pair) -> None:
        if 0 <= token < self._outputs:
            return
        if self._outputs != self.vocabulary:
            raise InputError(f"{pair.where}: the model has no output {token}. Its last is {self._outputs - 1}.")
        # A file of texts may have been made for another tokenizer. One of ids is simply wrong.
        fault = ForeignToken if isinstance(pair.clean, str) else InputError
        raise fault(f"{pair.where}: token {token} is not among this model's {self.vocabulary}.")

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
        answers, wrong, counterfactual = (
            tuple(dict.fromkeys(self._answer(answer, typed, spaces) for answer in group))
            for group in (pair.answers, pair.wrong_answers, pair.counterfactual)
        )
        if shared := set(answers) & set(wrong):
            raise InputError(f"{pair.where}: {self.answer_text(shared.pop())!r} is both right and wrong. Change one.")
        length = max(len(clean), len(twin)) + max(map(len, answers + wrong + counterfactual), default=1) - 1
        if length > self._context:
            raise InputError(f"{pair.where} has {length} tokens; the model reads {self._context}. Shorten it.")
        words = {label: place for label, place in pair.positions.items() if not isinstance(place, Box)}
        spans = {label: self._span(label, words, pair.clean, clean, typed.clean, pair) for label in words}
        of_twin = self._twin_spans(spans, pair, clean, twin, typed.twin)
        own, other = self._text(clean, spans, pair), self._text(twin, of_twin, pair)
        about = pair.template, pair.variables, pair.cells, pair.where
        return Example(own, as_twin(other, own), answers, wrong, *about, counterfactual)

    def _twin_spans(
        self, spans: Mapping[str, range], pair: Pair, clean: Tokens, twin: Tokens, typed: str | Tokens
    ) -> dict[str, range]:
        """A twin of the same length has its labels at the same tokens, unless its row says otherwise."""
        known = {
            label: self._span(label, pair.twin_positions, pair.twin, twin, typed, pair) for label in pair.twin_positions
        }
        if len(clean) == len(twin) or spans.keys() <= known.keys():
            return {**spans, **known}
        starts = None
        if isinstance(pair.clean, str) and isinstance(pair.twin, str):
            starts = self._word_starts(pair.clean, clean), self._word_starts(pair.twin, twin)
        blocks = blocks_of(clean, twin, starts)
        return {label: in_twin(span, clean, twin, blocks) for label, span in spans.items()} | known

    def _word_starts(self, text: str, tokens: Tokens) -> list[int]:
        firsts = {found.start() for found in re.finditer(r"\S+", text)}
        spans = list(enumerate(self._spans(text), len(tokens) - len(self._spans(text))))
        token_at = {character: position for position, span in reversed(spans) for character in range(*span)}
        return sorted({token_at[first] for first in firsts if first in token_at})

    def _prompt(self, prompt: str | Tokens, pair: Pair) -> Tokens:
        tokens = self.tokens(prompt) if isinstance(prompt, str) else prompt
        if not (rest := self._without_bos(tokens)):
            raise InputError(f"{pair.where}: a prompt is empty. Fill it in or remove the row.")
        lowest = -inf if isinstance(prompt, str) else 0  # an image's tokens are negative
        for token in (token for token in tokens if not lowest <= token < self.vocabulary):
            remedy = f"Its ids go from 0 to {self.vocabulary - 1}."
            remedy = "Use the tokenizer that it was trained with." if isinstance(prompt, str) else remedy
            raise InputError(f"{pair.where}: the model has no token {token}. {remedy}")
        return (self._tokenizer.bos_token_id, *rest) if self.bos else tokens

    def _without_bos(self, tokens: Tokens) -> Tokens:
        return tokens[1:] if tokens[:1] == (self._tokenizer.bos_token_id,) else tokens

    def _answer(self, answer: str | int, pair: Pair, spaces_in_prompt: int) -> Tokens:
        if self.interface.labels:
            return (label_number(answer, self.interface, pair.where),)
        if isinstance(answer, int):
            return (answer,)
        prompt = pair.clean if isinstance(pair.clean, str) else self.decode(pair.clean)
        spaces = spaces_between(prompt, answer, pair.joined) - spaces_in_prompt
        tokens = self.continuation(prompt.rstrip(" ") + " " * spaces_in_prompt, " " * spaces + answer.strip(" "))
        if not tokens:
            raise InputError(f"{pair.where}: the answer {answer!r} has no tokens. Fill it in.")
        if self._outputs != self.vocabulary:
            self._check_output(max(tokens), pair)
        return tokens

    def _spans(self, text: str) -> Spans:
        if self._last_spans[0] != text:  # every label of a prompt asks for the same ones
            encoded = self._tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
            self._last_spans = text, list(encoded["offset_mapping"])
        return self._last_spans[1]

    def _span(
        self,
        label: str,
        places: Mapping[str, Place],
        text: str | Tokens,
        tokens: Tokens,
        typed: str | Tokens,
        pair: Pair,
    ) -> range:
        if isinstance(place := places[label], Character):
            # Counting from the end holds whether or not the text spells out its own BOS.
            characters = self._spans(str(text))
            last = len(tokens) - 1 - sum(start > place.offset for start, _ in characters)
            first = len(tokens) - sum(end > place.offset + 1 - place.length for _, end in characters)
            return range(min(first, last), last + 1)
        assert not isinstance(place, Box)
        count = len(self._without_bos(tokens))
        first = len(tokens) - count
        if isinstance(typed, str):  # the user has not counted a space that came from the answer
            count = min(count, len(self._without_bos(self.tokens(typed))))
        numbers = token_numbers(place, count, f"{pair.where}: position '{label}'", "the prompt")
        return range(first + numbers.start, first + numbers.stop)

    def _text(self, tokens: Tokens, spans: Mapping[str, range], pair: Pair) -> Text:
        starts = {label: span.start for label, span in spans.items() if len(span) > 1}
        return Text(tokens, {label: span[-1] for label, span in spans.items()}, starts)


def _ending_in(spaces: int, pair: Pair) -> Pair:
    """Give the prompt this many last spaces. The twin gets as many, unless it has an indent of another depth."""
    if not isinstance(pair.clean, str) or not isinstance(pair.twin, str):
        return pair
    own, other = trailing_spaces(pair.clean), trailing_spaces(pair.twin)
    deeper = other - own if max(own, other) > 1 else 0
    return replace(
        pair, clean=pair.clean.rstrip(" ") + " " * spaces, twin=pair.twin.rstrip(" ") + " " * (spaces + deeper)
    )
