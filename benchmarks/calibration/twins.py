"""How often protocols pass the true claim and random ones about a planted model, when its twins get filler tokens.

OMP_NUM_THREADS=1 uv run python benchmarks/calibration/twins.py [RANDOM_DRAWS TRUE_DRAWS]
"""

import sys
import tempfile
from pathlib import Path

from circuit_assay.common.models.loading import load_model
from testbed import relay
from testbed.relay_trials import LEVELS, draw_with_padded_twins
from testbed.trials import PROTOCOLS, print_table

SHARING = 20  # so many random claims share their prompts
if __name__ == "__main__":
    n_random, n_true = map(int, sys.argv[1:] or (200, 10))
    jobs = [*((seed, SHARING) for seed in range(n_random // SHARING)), *((seed, 0) for seed in range(n_true))]
    with tempfile.TemporaryDirectory() as folder:
        model = load_model(relay.build_by_content().save(folder), dtype="float64", device="cpu")
        relay.write_controls(Path(folder, "controls.csv"))
        seen = [
            one for level in LEVELS for job in jobs for one in draw_with_padded_twins(model, Path(folder), level, *job)
        ]
    columns = [f"{level}, {kind}" for level in LEVELS for kind in ("random", "random passes", "true passes")]
    print_table(seen, [protocol.name for protocol in PROTOCOLS], columns)
