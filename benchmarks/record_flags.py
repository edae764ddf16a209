"""Records the flags of every command and script, with their choices, as --help gives them.

uv run python benchmarks/record_flags.py > tests/data/flags.json

The stored record was made by version 0.2.0, and tests/test_record.py holds later code to it.
"""

import io
import json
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


if __name__ == "__main__":
    commands = re.findall(r"^  (\w+)", printed("--help").partition("Commands:")[2], re.MULTILINE)
    scripts = re.findall(r"^  (\w+)", printed("list").partition("\nTasks")[0], re.MULTILINE)
    record = {command: " ".join(flags_of(command)) for command in ("", *commands, *(f"run {s}" for s in scripts))}
    print(json.dumps(record, indent=1))
