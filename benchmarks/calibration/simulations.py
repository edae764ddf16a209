"""How often planned looks say yes to a value that lies exactly at its threshold, and a map of noise has a marked cell.

The rows on IOI draw from GPT-2's own effects, and move them so that the truth is at the threshold, or is 0.

OMP_NUM_THREADS=1 uv run python benchmarks/calibration/simulations.py [DRAWS]
"""

import sys

import numpy as np

import circuit_assay
from circuit_assay import Site
from circuit_assay.common.stats.estimates import prepare
from circuit_assay.common.stats.looks import LOOKS
from testbed.simulations import NOISES, marked_cells, says_yes

SIZES, CELLS = (16, 50, 200), 144


def looks(n_draws: int, rng: np.random.Generator) -> None:
    for name, noise in NOISES.items():
        gaps = rng.normal(3, 1, (n_draws, LOOKS[-1]))
        print(f"| {name} | {np.mean([says_yes(own / 2 + noise(rng, own.shape), own, 0.5) for own in gaps]):.1%} |")
    ioi = circuit_assay.experiment(tasks="ioi", n_prompts=LOOKS[-1])
    donor = ioi.random_donor()
    empty = ioi.alone([], donor)
    shares = {
        "needed": (ioi.clean - ioi.clean.patch(ioi.sites(), ioi.twin), ioi.clean - ioi.twin),
        "enough": (ioi.alone(ioi.sites(), donor) - empty, ioi.clean - empty),
    }
    for name, parts in shares.items():
        effects, gaps = (part.per_prompt.values for part in parts)
        drawn = rng.integers(len(gaps), size=(n_draws, LOOKS[-1]))
        rate = np.mean([says_yes(effects[rows], gaps[rows], effects.mean() / gaps.mean()) for rows in drawn])
        print(f"| IOI, {name} | {rate:.1%} |", flush=True)


def maps(n_draws: int, rng: np.random.Generator) -> None:
    ioi = circuit_assay.experiment(tasks="ioi", n_prompts=100)
    samples = [(ioi.clean - ioi.clean.patch([Site(head, "end")], ioi.twin)).per_prompt for head in ioi.graph.heads]
    prepare(samples)
    own = np.stack([sample.values - sample.values.mean() for sample in samples], axis=1)
    noises = NOISES | {"IOI's heads": lambda rng, shape: own[rng.integers(len(own), size=shape[0])]}
    for name, noise in noises.items():
        rates = (np.mean([bool(marked_cells(noise(rng, (n, CELLS)))) for _ in range(n_draws)]) for n in SIZES)
        print(f"| {name} |", " | ".join(f"{rate:.1%}" for rate in rates), "|", flush=True)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 10_000
    looks(count, np.random.default_rng(0))
    maps(count // 10, np.random.default_rng(1))
