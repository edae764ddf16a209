"""The peak memory of whole commands at 50 prompts and at 500, each in a process of its own. Linux only.

uv run python benchmarks/memory/commands.py [NAME ...]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    output: bytes

    @property
    def reported(self) -> dict[str, float]:
        return json.loads(self.output)["provenance"]["seconds"]


def command(*words: str) -> Cost:
    started = perf_counter()
    with subprocess.Popen([Path(sys.executable).with_name("circuit-assay"), *words], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(words)} failed.")
    return Cost(perf_counter() - started, usage.ru_maxrss * 1024 / 1e9, output)


def scaling(*names: str) -> None:
    for name in names or ("pse", "atp_star"):
        small, large = (command("run", name, "--n-prompts", n, "--json") for n in ("50", "500"))
        quick, slow = small.reported["compute"], large.reported["compute"]
        print(
            f"{name}: {small.gigabytes:.2f} GB and {quick:.1f} s at 50 prompts; {large.gigabytes:.2f} GB "
            f"({large.gigabytes / small.gigabytes:.2f}x) and {slow:.0f} s ({slow / quick:.1f}x) at 500"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CIRCUIT_ASSAY_CACHE"] = folder
        scaling(*sys.argv[1:])
