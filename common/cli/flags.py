"""Builds a command's flags: those that all scripts share, and the options of its metrics."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any, Literal, get_type_hints

from typer import Option

from ..evaluation.keywords import Flags, Keyword
from ..levels import LEVELS
from ..settings import SHARED_FLAGS, Settings, as_flag

Flag = tuple[str, Any, Any]  # a name, its annotation and its default


def path(text: str) -> Any:
    """Return the annotation of a flag that names a file or a folder to write."""
    return Annotated[Path | None, Option(help=text, readable=False)]


def switch(name: str, text: str) -> Flag:
    return name, Annotated[bool, Option(as_flag(name), help=text)], False


_FOR_PAPER = "Write the review's table, a paragraph on the methods and their BibTeX, as {}."
OUT: Flag = ("out", path("The file to write."), None)
HTML: Flag = ("html", path("Write the report as one HTML file."), None)
DOCUMENT_FLAGS: list[Flag] = [
    HTML,
    ("latex", path(_FOR_PAPER.format("a LaTeX document")), None),
    ("markdown", path(_FOR_PAPER.format("Markdown")), None),
]
DEBUG = switch("debug", "Show the traceback of a metric that breaks.")
RESULT_FLAGS: list[Flag] = [
    switch("json", "Print JSON in place of the tables."),
    ("out", path("Also write the JSON to this file."), None),
    DEBUG,
]


def with_flags(
    function: Callable[..., None], known: Flags, extra: Iterable[Flag], **defaults: Any
) -> Callable[..., None]:
    """Typer reads a command's flags from its signature, so the function gets one with these flags in it."""
    types, defaults, flags = get_type_hints(Settings), asdict(Settings()) | defaults, []
    types["level"] = Literal[("auto", *LEVELS)]
    for name, keywords in known.items():
        if keywords:
            flags.append(_option_flag(keywords))
            continue
        spellings = [f"{as_flag(name)}/{as_flag(name.removeprefix('no_'))}"] if name.startswith("no_") else []
        kind, default = (list[str] | None, None) if SHARED_FLAGS[name].is_list else (types[name], defaults[name])
        flags.append((name, Annotated[kind, Option(*spellings, help=SHARED_FLAGS[name].help)], default))
    parameters = [
        Parameter(name, Parameter.KEYWORD_ONLY, annotation=kind, default=d) for name, kind, d in (*flags, *extra)
    ]
    function.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {}
    return function


def _option_flag(keywords: Sequence[Keyword]) -> Flag:
    """One flag serves every metric that has a parameter of its name, and then offers the choices of them all."""
    first = keywords[0]
    kind: Any = first.value_type if len({keyword.value_type for keyword in keywords}) == 1 else str
    if all(keyword.choices for keyword in keywords):
        kind = Literal[tuple(dict.fromkeys(choice for keyword in keywords for choice in keyword.choices))]
    if kind is Path:
        kind = str  # or Typer would word the errors about the file
    texts = {keyword.option.help: keyword.metric for keyword in keywords}
    text = " ".join(f"{metric}: {text}" for text, metric in texts.items()) if len(texts) > 1 else first.option.help
    if first.is_list:
        return first.name, Annotated[list[str] | None, Option(help=text)], None
    is_agreed = len({keyword.default for keyword in keywords}) == 1
    return first.name, Annotated[kind | None, Option(help=text)], first.default if is_agreed else None
