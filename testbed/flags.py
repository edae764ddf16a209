"""Reads the flags of a command from its help, as a user would."""

import io
import re
import sys
from contextlib import redirect_stdout, suppress
from unittest.mock import patch

import circuit_assay


def printed(command: str) -> str:
    with patch.object(sys, "argv", ["circuit-assay", *command.split()]), redirect_stdout(io.StringIO()) as out:
        with suppress(SystemExit):
            circuit_assay.main()
        return out.getvalue()


def flags_of(command: str) -> list[str]:
    """Such as --dtype and --dtype=float32."""
    found = []
    for usage in re.findall(r"^  (-.*?)(?:  |$)", printed(f"{command} --help"), re.MULTILINE):
        flags = re.findall(r"(?<![\w-])-[\w-]+", usage)
        choices = re.search(r"[\[<](.*\|.*)[\]>]", usage)
        found += [*flags, *(f"{flags[0]}={choice}" for choice in (choices[1].split("|") if choices else ()))]
    return found
