"""Cells of a prompt file that hold a conversation."""

import json
import re
from ast import literal_eval
from collections.abc import Sequence
from typing import Any

from ...errors import InputError
from ...files.documents import field_name
from ..pairs import Conversation, Message
from .cells import without_stray_spaces

_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*(["'])(role|content)\1\s*:""", re.IGNORECASE)
_ROLES = ("system", "user", "assistant")


def conversations_in(row: dict[str, Any], where: str, is_table: bool) -> tuple[Conversation, Conversation] | None:
    """Return the prompt's messages and the twin's. A twin that is a text stands for the user's last message."""
    clean, twin = (_conversation(row.get(name), where) for name in ("clean", "corrupt"))
    if clean is None:
        if twin:
            raise InputError(f"{where}: the twin is a list of messages, and the prompt is not. Make it one too.")
        return None
    if "corrupt" not in row:
        return clean, clean
    if twin is None:
        if not (isinstance(text := row.get("corrupt"), str) and text.strip()):
            raise InputError(f"{where}: corrupt must be messages, or the text of the user's last message.")
        last = max(index for index, message in enumerate(clean) if message.role == "user")
        text = without_stray_spaces(text, clean[last].content) if is_table else text
        twin = (*clean[:last], Message("user", text), *clean[last + 1 :])
    return clean, twin


def text_of(messages: Sequence[Message]) -> str:
    """Return the text in which a label's word is looked for."""
    return "\n".join(message.content for message in messages if message.role != "system")


def _conversation(cell: Any, where: str) -> Conversation | None:
    if isinstance(cell, str) and (found := _AS_TEXT.match(cell)):
        try:
            cell = json.loads(cell) if found[1] == '"' else literal_eval(cell.strip())  # as pandas writes a list
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
            raise InputError(f"{where}: the messages cannot be read. Write them as a JSON list.") from error
    if not (isinstance(cell, list) and cell and isinstance(cell[0], dict)):
        return None
    messages = []
    for item in cell:
        parts = {field_name(str(key)): value for key, value in item.items()} if isinstance(item, dict) else {}
        role, content = field_name(str(parts.get("role"))), parts.get("content")
        if role not in _ROLES or not isinstance(content, str):
            raise InputError(f"{where}: each message needs a role ({', '.join(_ROLES)}) and a text as its content.")
        messages.append(Message(role, content))
    if not any(message.role == "user" and message.content.strip() for message in messages):
        raise InputError(f"{where}: no message is the user's. Add one.")
    return tuple(messages)
