"""How often a protocol's sequential p-value is small, and what it costs, on simulated values of three metrics.

uv run python benchmarks/calibration/sequential_null.py [DRAWS]
"""

import sys

import numpy as np

from testbed.sequential_null import sample

if __name__ == "__main__":
    draws = int(sys.argv[1]) if sys.argv[1:] else 10_000
    print("| lead | threshold | null | p ≤ 0.05 | p ≤ 0.1 | p ≤ 0.25 | circuits |")
    for lead, threshold in ((0, -9), (0, 0), (0, 1), (1.5, 0), (4, 0)):
        for n_null in (None, 19, 99) if lead else (None,):
            p_values, runs = sample(draws // 5 if lead else draws, lead, threshold, n_null)
            rates = " | ".join(f"{np.mean(p_values <= level):.1%}" for level in (0.05, 0.1, 0.25))
            print(f"| {lead} | {threshold} | {n_null or 'sequential'} | {rates} | {runs.mean():.0f} |", flush=True)
