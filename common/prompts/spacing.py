"""How many spaces stand between a prompt and its answer."""

import re
import unicodedata

_NO_SPACE_AFTER = "([{“‘-/$\n\t"
_NO_SPACE_BEFORE = ".,;:!?)]}”’'%-/\n\t"


def leading_spaces(text: str) -> int:
    return len(text) - len(text.lstrip(" "))


def trailing_spaces(text: str) -> int:
    return len(text) - len(text.rstrip(" "))


def ends_in_indent(text: str) -> bool:
    return text.endswith(" ") and text.rstrip(" ").endswith(("\n", "\t"))


def spaces_between(prompt: str, answer: str, joined: bool | None) -> int:
    """Count the typed spaces. If there are none, `joined` or else the two texts decide whether one is put in."""
    before, after = trailing_spaces(prompt), leading_spaces(answer)
    if joined and after == 1:
        after = 0
    if ends_in_indent(prompt):
        return before + after
    if before or after:
        return max(before, after)  # "to " and " Mary" mean the same space
    is_joined = _joins(prompt, answer) if joined is None else joined
    return 0 if is_joined else 1


def _joins(prompt: str, answer: str) -> bool:
    """Whether the answer follows with no space, as in 17|32."""
    last, first = prompt[-1], answer[0]
    opens_quote = last == '"' and prompt.count('"') % 2 == 1
    unspaced_script = unicodedata.east_asian_width(last) in "WF" and not unicodedata.name(last, "").startswith("HANGUL")
    in_acronym = answer.isupper() and re.search(r"\([A-Z]+\Z", prompt) is not None
    return (
        (last.isdigit() and first.isdigit())
        or last in _NO_SPACE_AFTER
        or (first in _NO_SPACE_BEFORE and not answer[1:2].isdigit())
        or opens_quote
        or unspaced_script
        or in_acronym
    )
