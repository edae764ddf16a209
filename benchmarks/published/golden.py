"""Every golden value on both back ends. The tests check only some of them on hooks, which is slow.

uv run python benchmarks/published/golden.py
"""

import json

import numpy as np

from circuit_assay.common.evaluation.running.runner import run
from circuit_assay.common.evaluation.scripts import find_script
from circuit_assay.common.experiment.inputs import InMemory
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import Settings
from testbed import GOLDEN

if __name__ == "__main__":
    model, expected = load_model("gpt2"), json.loads(GOLDEN.with_suffix(".expected.json").read_text())
    for backend in ("fast", "hooks"):
        settings = Settings(prompts=str(GOLDEN), circuit="ioi", n_null=0, backend=backend)
        errors = []
        for result in run(find_script("a06"), settings, Reporter(), InMemory(model)).results:
            for name, value in expected[result.metric].items():
                found = result.quantities[name]
                errors += [found[key] - value[key] for key in value] if isinstance(value, dict) else [found - value]
        print(f"{backend}: {len(errors)} values, largest difference {np.abs(errors).max():.1e}")
