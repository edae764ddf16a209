"""What a cell of a prompt file holds, without what programs put around it."""

import re
from ast import literal_eval
from typing import Any
from warnings import catch_warnings

from ...errors import InputError
from ...files.documents import as_list
from ..spacing import ends_in_indent

_ODD_SPACES, _INVISIBLE = "\u00a0\u2007\u202f", "\u200b\u2060\ufeff"
_ITEM = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|-?\d+""")
_LIST = re.compile(rf"[\[(]\s*(?:(?:{_ITEM.pattern})(?:[,\s]+|(?=[\])])))++[\])]")


def texts(cell: Any, name: str, where: str) -> tuple[str, ...]:
    found = [_plainly_spaced(text) if isinstance(text, str) else "" for text in as_list(cell)]
    if not found or not all(text.strip(" ") for text in found):
        raise InputError(f"{where}: {name} is missing, empty or not text. Fill it in or remove the row.")
    return tuple(found)


def alternatives(cell: Any, name: str, where: str) -> tuple[str, ...]:
    """A cell may hold a list as pandas and numpy write one: [' Bo', ' Di'] or [3 17]."""
    text = cell.strip() if isinstance(cell, str) else ""
    if _LIST.fullmatch(text) and (text[0] == "[" or "," in text):
        try:
            with catch_warnings(action="ignore"):  # of an unknown escape, which stays as it is
                cell = [literal_eval(item) if item[0] in "'\"" else item for item in _ITEM.findall(text)]
        except (SyntaxError, ValueError) as error:
            raise InputError(f"{where}: {name} is a list that cannot be read. Check its backslashes.") from error
    elif text.startswith("[") and text.endswith("]") and ("," in text or text == "[]"):
        raise InputError(f"{where}: {name} looks like a list. Give it items, each in quotes, as in ['Bo', 'Di'].")
    return texts(cell, name, where)


def without_stray_spaces(text: str, other: str) -> str:
    """A table hides spaces at the ends of a cell, so they are taken as meant only if the other prompt has some too."""
    text = text if other.startswith(" ") else text.lstrip(" ")
    return text if other.endswith(" ") or ends_in_indent(text) else text.rstrip(" ")


def _plainly_spaced(text: str) -> str:
    """A no-break space at either end, as pasting from a page leaves, would be a token of its own."""
    text = text.strip(_INVISIBLE)
    start, end = len(text) - len(text.lstrip(f" {_ODD_SPACES}")), len(text.rstrip(f" {_ODD_SPACES}"))
    return " " * start + text[start:end] + " " * (len(text) - max(start, end))
