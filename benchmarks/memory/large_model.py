"""Discovery and A06 on a large model, in float32 and bfloat16, as whole commands. Linux only.

uv run python benchmarks/memory/large_model.py [MODEL]
"""

import json
import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks.memory.commands import command

if __name__ == "__main__":
    model = sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM3-3B"
    for dtype in ("bfloat16", "float32"):
        with tempfile.TemporaryDirectory() as folder:
            flags, file = (
                ("--model", model, "--dtype", dtype, "--tasks", "sva", "--n-prompts", "12"),
                f"{folder}/c.yaml",
            )
            cost = command("discover", *flags, "--method", "eap-ig", "--out", file)
            found = yaml.safe_load(Path(file).read_text())
            print(f"{dtype}, discover: {cost.seconds:.0f} s, {cost.gigabytes:.1f} GB. {found['source']}")
            print(" ", *found["heads"], flush=True)
            cost = command("run", "a06", *flags, "--circuit", file, "--no-cache", "--json")
        report = json.loads(cost.output)
        values = ", ".join(f"{result['metric']} {result['value']}" for result in report["results"])
        print(
            f"{dtype}, a06: {cost.seconds:.0f} s, {cost.gigabytes:.1f} GB.", report["protocols"][0]["verdict"], values
        )
