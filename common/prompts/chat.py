"""Puts a pair into a model's own chat template. Its labels go on pointing at the user's words."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from os.path import commonprefix
from typing import Any

from ..errors import InputError
from ..units.images import Box
from .labels import token_numbers
from .pairs import Character, Conversation, Message, Pair, Place

_DAY = datetime(2025, 1, 1)  # some templates write today's date, which would change the result every day
_TODAY = re.compile(r"""strftime_now\(\s*(["'])([^"']*)\1\s*\)""")
_MARK, _ANSWER = "\U000f0000", "\U000f0001"  # these are of private use, so no template holds them
_TAG = re.compile(rf"[\s{_MARK}]*(<[^<>\s]+>|\[[^][\s]+\])")
_HELLO = Message("user", "Hello")
_SET_BY_US = ("messages", "add_generation_prompt", "continue_final_message")

Spans = list[tuple[int, int]]


@dataclass(frozen=True)
class Chat:
    """A tokenizer's template and its options, with what every conversation begins and ends with."""

    tokenizer: Any
    system: str | None = None
    prefill: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    template: str | None = None  # in place of the tokenizer's
    has_parts: bool = False  # whether the template takes a message as a list of parts, as those for images do
    with_image: bool = False  # before the words of the user's first message

    @property
    def opening(self) -> str:
        """The template's text for the shortest conversation."""
        return self._checked([_HELLO], "--chat")

    @cached_property
    def end_of_turn(self) -> str:
        """The token, or else the line, that follows an answer. Some templates end a turn only by opening the next."""
        answered = [_HELLO, Message("assistant", _ANSWER)]
        _, answer, after = self._applied(answered, "--chat").partition(_ANSWER)
        if answer and not after.strip():
            whole = self._applied([*answered, Message("user", _MARK)], "--chat")
            after = whole.partition(_ANSWER)[2].partition(_MARK)[0]
        line = after.strip().partition("\n")[0]
        return str(max(filter(line.startswith, self.tokenizer.get_added_vocab()), key=len, default=line))

    def generation_prompt(self, messages: Conversation) -> str | None:
        """Return the text after which the model responds, unless the answer has been begun and is to be continued."""
        *asked, begun = self._completed(messages)
        return None if begun.content else self._applied(asked, "--chat", add_generation_prompt=True)

    def check_options(self, conversations: Collection[Conversation], generates: bool | None) -> None:
        """Refuse an option that changes no text. `generates` says if the texts are continued or scored, if known."""
        uses = (False, True) if generates is None else (generates,)
        for name in self.options:
            if not any(self._heeds(name, messages, use) for messages in conversations for use in uses):
                raise InputError(
                    f"--chat-option: {name} changes none of the texts that the model reads. Leave it out."
                    + " Answers are scored where the template puts a finished one." * (generates is False)
                )

    def _heeds(self, name: str, messages: Conversation, generates: bool) -> bool:
        *asked, begun = whole = self._completed(messages)

        def texts(options: Mapping[str, Any]) -> tuple[str, str]:
            chat = replace(self, options=options)
            prompt = chat._applied(asked, "--chat", add_generation_prompt=True)
            return prompt if generates and not begun.content else chat._rendered(whole, "--chat"), prompt

        text, prompt = texts(self.options)
        usual, other = texts({key: value for key, value in self.options.items() if key != name})
        if other == prompt and isinstance(value := self.options[name], bool):  # it may spell out the default
            other = texts({**self.options, name: not value})[1]
        # An option is also heeded if the text is just what it makes the template ask for.
        return text != usual or (other != prompt and text.removeprefix(prompt).strip() == begun.content.strip())

    def wrapped(self, pair: Pair, spans_of: Callable[[str], Spans]) -> Pair:
        """`spans_of` gives the characters of each token of a text."""
        if not isinstance(pair.clean, str) or not isinstance(pair.twin, str):
            raise InputError(f"{pair.where} is made of token ids, which are no message. Leave --chat out.")
        if "messages" in pair.cells and not pair.messages:
            raise InputError(
                f"{pair.where} has both clean and messages. Put the prompt into the messages, or drop them."
            )
        own, other = conversations_of(pair)
        clean, twin = (self._checked(messages, pair.where) for messages in (own, other))
        positions, twin_positions = (
            self._moved(places, messages, text, spans_of, pair.where)
            for places, messages, text in ((pair.positions, own, clean), (pair.twin_positions, other, twin))
        )
        # An answer that opens the model's turn has only the space that the template gives it.
        joined = True if pair.joined is None and not self._completed(own)[-1].content else pair.joined
        return replace(
            pair,
            clean=clean,
            twin=twin,
            positions=positions,
            twin_positions=twin_positions,
            joined=joined,
            messages=None,
        )

    def _moved(
        self,
        places: Mapping[str, Place],
        messages: Sequence[Message],
        text: str,
        spans_of: Callable[[str], Spans],
        where: str,
    ) -> dict[str, Place]:
        """Return the places of the same words in the template's text."""
        spoken = list(zip(self._starts(messages, text, where), _spoken(messages), strict=True)) if places else []

        def moved(label: str, place: int | range | Character) -> tuple[int, int]:
            if isinstance(place, Character):
                # The pair's text is that of the messages, with a line break after each.
                characters = [start + n for start, message in spoken for n in range(len(message.content) + 1)]
                last = min(place.offset, len(characters) - 1)
                return characters[min(place.offset + 1 - place.length, last)], characters[last]
            start, content = next((start, m.content) for start, m in reversed(spoken) if m.role == "user")
            if not text.startswith(content, start):  # the template has trimmed it
                start, content = start + _indent(content), content.strip()
            ends = [end - 1 for first, end in spans_of(text) if end > start and first < start + len(content)]
            numbers = token_numbers(place, len(ends), f"{where}: position '{label}'", "the user's last message")
            return ends[numbers[0]], ends[numbers[-1]]

        found = {label: moved(label, place) for label, place in places.items() if not isinstance(place, Box)}
        return {**places, **{label: Character(last, last + 1 - first) for label, (first, last) in found.items()}}

    @cached_property
    def _template(self) -> str:
        if not (self.template or getattr(self.tokenizer, "chat_template", None)):
            raise InputError(
                "The model's tokenizer has no chat template. Leave --chat out, or use an instruction model."
            )
        try:
            template = self.template or self.tokenizer.get_chat_template()
            template = _TODAY.sub(lambda call: repr(_DAY.strftime(call[2])), template)
        except ValueError as error:  # it has several, and none is the default
            raise InputError(f"--chat: the model's chat template cannot be used: {error}") from error
        for name in self.options:
            if name in _SET_BY_US or not re.search(rf"\b{name}\b", template):
                raise InputError(
                    f"--chat-option: the model's chat template has no option '{name}'. Correct it or leave it out."
                )
        return template

    def _completed(self, messages: Sequence[Message]) -> list[Message]:
        """A row's own system prompt, and its own start of the answer, come before the flags'."""
        first = [Message("system", self.system)] if self.system is not None and messages[0].role != "system" else []
        last = [Message("assistant", self.prefill or "")] if messages[-1].role != "assistant" else []
        return [*first, *messages, *last]

    def _checked(self, messages: Sequence[Message], where: str) -> str:
        """Render the messages, and refuse a template that leaves a system prompt out.

        A template may act on words such as /no_think and remove them, so a mark is looked for and not the text.
        """
        messages = self._completed(messages)
        marked = [Message(role, f"{content}{_MARK}" if role == "system" else content) for role, content in messages]
        n_systems = len(messages) - len(_spoken(messages))
        if n_systems and self._rendered(marked, where).count(_MARK) < n_systems:
            raise InputError(f"{where}: the model's chat template drops the system prompt. Leave it out.")
        return self._rendered(messages, where)

    def _rendered(self, messages: Sequence[Message], where: str) -> str:
        """Render up to where the template puts a finished answer, which is after its thinking and channel headers.

        Its generation prompt is taken if that goes further, as it does in a template that writes no answers, unless it
        leaves a block such as <think> open, in which no answer stands.
        """
        *asked, (role, begun) = messages

        def finished(content: str) -> str:
            return self._applied([*asked, Message(role, content + _ANSWER)], where).rpartition(_ANSWER)[0]

        head, prompt = finished(""), self._applied(asked, where, add_generation_prompt=True)
        further = prompt.removeprefix(head) if prompt.startswith(head) else ""
        leaves_open = head and any(f"</{name}>" not in further for name in re.findall(r"<(\w+)>", further))
        if goes_further := bool(further) and not leaves_open:
            head = prompt
        if tag := _TAG.match(begun):  # such as <think>, which takes the place of the template's own
            own = head.find(tag[1], len(commonprefix([head, self._applied(asked, where)])))  # noqa: RUF071
            return (head if own < 0 else head[:own]) + begun
        return head + begun if goes_further or not begun else finished(begun)

    def _applied(self, messages: Sequence[Message], where: str, add_generation_prompt: bool = False) -> str:
        turns, template = [message._asdict() for message in messages], self._template
        for turn in turns if self.has_parts else ():
            turn["content"] = [{"type": "text", "text": turn["content"]}]
        if self.with_image:
            next(turn for turn in turns if turn["role"] == "user")["content"].insert(0, {"type": "image"})
        try:
            text = self.tokenizer.apply_chat_template(
                turns,
                chat_template=template,
                tokenize=False,
                add_generation_prompt=add_generation_prompt,
                **self.options,
            )
        except Exception as error:  # a template raises whatever it likes
            raise InputError(f"{where}: the model's chat template refuses the messages: {error}") from error
        return str(text)

    def _starts(self, messages: Sequence[Message], text: str, where: str) -> list[int]:
        """Find where each spoken message begins. A search for it might find the template's own words."""
        marked = [m if m.role == "system" else Message(m.role, _marked(m.content)) for m in messages]
        whole, spoken = self._rendered(self._completed(marked), where), _spoken(messages)
        starts = [found.start() - count for count, found in enumerate(re.finditer(_MARK, whole))]
        is_kept = len(starts) == len(spoken) and whole.replace(_MARK, "") == text
        if not (is_kept and all(text.startswith(m.content.strip(), at) for m, at in zip(spoken, starts, strict=True))):
            raise InputError(f"{where}: the chat template rewrites the messages, so their labels cannot be placed.")
        return [at - _indent(message.content) for message, at in zip(spoken, starts, strict=True)]


def conversations_of(pair: Pair) -> tuple[Conversation, Conversation]:
    return pair.messages or ((Message("user", str(pair.clean)),), (Message("user", str(pair.twin)),))


def _spoken(messages: Sequence[Message]) -> list[Message]:
    return [message for message in messages if message.role != "system"]


def _indent(content: str) -> int:
    return len(content) - len(content.lstrip())


def _marked(content: str) -> str:
    """Put the mark after any white space, which the template may trim."""
    return f"{content[: _indent(content)]}{_MARK}{content.lstrip()}"
