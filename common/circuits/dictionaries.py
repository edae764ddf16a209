"""The names by which a claim knows its dictionaries, and where each is to be found."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ..errors import InputError
from ..units.dictionary_files import GEMMA_SCOPE, GEMMA_SCOPE_2, files_in
from ..units.latents import DICTIONARY_NAME

Sources = tuple[tuple[str, str], ...]  # a name, and a folder or a place on the hub

_ON_HUB = re.compile(r"[\w.-]{2,}(/[\w.-]+(@[\w./-]+)?)?:[\w./-]*")


def sources_of(pairs: Iterable[tuple[str, str]], where: str) -> Sources:
    found: dict[str, str] = {}
    for given, source in pairs:
        name, source = given.strip().casefold(), os.path.expanduser(source.strip())  # noqa: PTH111 (it never raises)
        # Gemma Scope's dictionaries are known by the path of their one file.
        source = source.removesuffix(f"/{GEMMA_SCOPE}").removesuffix(f"/{GEMMA_SCOPE_2}")
        if not (re.fullmatch(DICTIONARY_NAME, name) and source):
            raise InputError(f"{where}: a dictionary needs a name of letters and digits, and a place: res8=FOLDER.")
        if found.setdefault(name, source) != source:
            raise InputError(f"{where}: two dictionaries are named {name}. Rename one.")
    return tuple(found.items())


def check_sources(sources: Mapping[str, str]) -> None:
    for name, source in sources.items():
        if os.path.isfile(source):  # noqa: PTH113 (it never raises)
            raise InputError(f"The dictionary {name} is given as a file, {source}. Name the folder that holds it.")
        if not (is_folder(source) or _ON_HUB.fullmatch(source)):
            raise InputError(
                f"The dictionary {name} is not found: {source} is no folder. One on the hub is written "
                "OWNER/REPOSITORY:FOLDER, or RELEASE:ID if SAELens lists it."
            )


def is_folder(source: str) -> bool:
    return os.path.isdir(source)  # noqa: PTH112 (it never raises)


def files_of(source: str) -> Iterator[str]:
    return map(str, files_in(Path(source))) if is_folder(source) else iter(())
