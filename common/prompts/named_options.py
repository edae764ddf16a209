"""The entries of --chat-option and --processor-option, which go to a model's own chat template and processor."""

import json
from collections.abc import Iterable
from typing import Any

from ..errors import InputError

EXAMPLE_OF = {"chat_option": "enable_thinking=false", "processor_option": "do_image_splitting=false"}
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}  # as text, each would be true to a template


def named_options(entries: Iterable[str], setting: str) -> dict[str, Any]:
    """Read each NAME=VALUE. A value is a truth value, JSON, or else text."""
    options: dict[str, Any] = {}
    flag = f"--{setting.replace('_', '-')}"
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not (equals and (name := name.strip()).isidentifier()):
            raise InputError(f"{flag} has '{entry}'. Write it as NAME=VALUE, as in {EXAMPLE_OF[setting]}.")
        if name in options:
            raise InputError(f"{flag} sets {name} twice. Give it once.")
        options[name] = _value(value)
    return options


def as_entry(name: str, value: Any, setting: str) -> str:
    """Write one item of a dictionary as the flag takes it."""
    try:
        return f"{name}={value if isinstance(value, str) else json.dumps(value)}"
    except (TypeError, ValueError) as error:
        raise InputError(f"{setting}: a result cannot store {name}. Give text, numbers or lists.") from error


def _value(text: str) -> Any:
    if (word := text.strip().casefold()) in _TRUTH:
        return _TRUTH[word]
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
