"""The files that a command writes: none replaces an input, and none that fails costs the result."""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from ..errors import InputError
from ..evaluation.results import Report
from ..experiment.inputs import is_input
from ..files.text import NotWritten, check_writable, is_among, write_output
from ..report.terminal.scorecard import show_any
from ..settings import Settings

_Content = TypeVar("_Content", str, bytes)


def check_outputs(
    outputs: Mapping[str, Path | None],
    settings: Settings | None = None,
    inputs: Sequence[Path] = (),
    scripts: Sequence[str | None] = (),
) -> None:
    """Before any work. The settings add what they read and write, and a user's script the modules beside it."""
    code = [file for name in scripts if name for file in (Path(name), *Path(name).parent.glob("*.py"))]
    taken = set()
    for flag, path in {**outputs, **(settings.outputs("output_file") if settings else {})}.items():
        if path:
            check_writable(path, flag)
            if is_among(path, [*inputs, *code]) or (settings and is_input(path, settings)):
                raise InputError(f"{flag} {path} would overwrite a file that this command reads. Choose another name.")
            if path.resolve() in taken:
                raise InputError(f"{flag} {path} would overwrite another file of this command. Choose another name.")
            taken.add(path.resolve())


class Writer:
    """Goes on after a file that cannot be written, and remembers it."""

    def __init__(self) -> None:
        self.failures: list[NotWritten] = []

    def write(
        self, path: Path, content: _Content, flag: str, how: Callable[[Path, _Content, str], None] = write_output
    ) -> bool:
        """Returns whether it was written."""
        try:
            how(path, content, flag)
        except NotWritten as error:
            self.failures.append(error)
            return False
        return True

    def deliver(self, report: Report, *, json: bool, out: Path | None) -> None:
        """The file is written first, since a closed pipe ends the program."""
        text = report.model_dump_json(indent=1) + "\n"
        if out:
            self.write(out, text, "--out")
        if json:
            sys.stdout.buffer.write(text.encode())
        else:
            show_any(report)
