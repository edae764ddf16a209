"""The peak memory of a process that tests GPT-2 on long prompts. Each length runs in a process of its own.

uv run python benchmarks/memory/long_prompts.py [METRIC]
"""

import random
import resource
import subprocess
import sys

import circuit_assay
from benchmarks.shared import timed

LENGTHS, PROMPTS = (50, 250, 500, 1000), 4


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def measure(metric: str, length: int) -> None:
    """The twins are a few tokens shorter, and the score reads every token, which takes the most memory."""
    rng = random.Random(0)
    texts = [[rng.randrange(1000, 20_000) for _ in range(length)] for _ in range(PROMPTS)]
    # A prompt repeats itself, so that its loss is far below its twin's.
    rows = [{"clean": own[:25] * (length // 25), "corrupt": own[4:]} for own in texts]
    flags = {"heads": "L5H5,L9H9", "score": "loss", "n_null": 0, "bos": False, "no_cache": True}
    seconds, report = timed(lambda: circuit_assay.run(metric, prompts=rows, **flags))
    print(f"{metric}, {length} tokens: {seconds:.0f} s, {peak_gb():.2f} GB, value {report['results'][0]['value']:.3f}")


if __name__ == "__main__":
    if len(sys.argv) > 2:
        measure(sys.argv[1], int(sys.argv[2]))
    else:
        for tokens in LENGTHS:
            subprocess.run([sys.executable, __file__, *(sys.argv[1:] or ["mediation_v2"]), str(tokens)], check=True)
