"""Text in and out."""

import os
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import webencodings

from ..errors import InputError
from .digests import sha256

MEGABYTE = 2**20
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class NotWritten(InputError):
    """A file that the user asked for could not be written, once the work was done."""


def printable(text: str) -> str:
    """With control characters spelt out: a terminal would obey them, XML forbids some, and others reverse the text."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def read_text(path: Path, max_bytes: int, encoding: str | None = None, remedy: str = "Save it as UTF-8.") -> str:
    """A byte-order mark overrides the encoding, which is UTF-8 unless it is named."""
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
        if len(content) > max_bytes:
            raise InputError(f"{path} is larger than the limit of {max_bytes // MEGABYTE} MB. Use a part of it.")
        return str(webencodings.decode(content, encoding or "utf-8", "strict")[0])
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not {error.encoding.upper()} text (byte {error.start}). {remedy}") from error


def sha256_of(names: Iterable[str]) -> dict[str, str]:
    """Of those that name a file."""
    found = {}
    for name in filter(os.path.isfile, names):
        with suppress(OSError):  # its reader says why it cannot be read
            found[name] = sha256(Path(name))
    return found


def check_writable(path: Path, flag: str) -> None:
    """Fail now and not after the long work."""
    try:
        if path.is_dir():
            raise InputError(f"{flag} {path} is a folder. Name a file.")
        if path.exists() and not path.is_file():
            raise InputError(f"{flag} {path} is not a regular file. Name one, or use --json for standard output.")
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise InputError(f"Cannot write {flag} {path}: {error.strerror}. Choose a writable folder.") from error


def make_folder(path: Path, flag: str) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make {flag} {path}: {error.strerror}. Choose another place.") from error
    check_writable(path / "any", flag)


def write_atomically(path: Path, content: str | bytes) -> None:
    """Readers see the old file or the whole new one, never a part."""
    target = path.resolve()
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as folder:
        draft = Path(folder, target.name)
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(target)


def write_output(path: Path, content: str | bytes, flag: str) -> None:
    try:
        write_atomically(path, content)
    except OSError as error:
        raise NotWritten(f"Cannot write {flag} {path}: {error.strerror}. Choose another place.") from error


def is_among(path: Path, files: Iterable[str | Path]) -> bool:
    """Whether it is one of these existing files, under whatever name or link."""
    for file in files:
        with suppress(OSError, ValueError):
            if path.samefile(file):
                return True
    return False
