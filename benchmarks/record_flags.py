"""Records the flags of every command and script, with their choices, as --help gives them.

uv run python benchmarks/record_flags.py > tests/data/flags.json

The stored record was made by version 0.2.0, and tests/test_record.py holds later code to it.
"""

import json
import re

from testbed.flags import flags_of, printed

if __name__ == "__main__":
    commands = re.findall(r"^  (\w+)", printed("--help").partition("Commands:")[2], re.MULTILINE)
    scripts = re.findall(r"^  (\w+)", printed("list").partition("\nTasks")[0], re.MULTILINE)
    record = {command: " ".join(flags_of(command)) for command in ("", *commands, *(f"run {s}" for s in scripts))}
    print(json.dumps(record, indent=1))
