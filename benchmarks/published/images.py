"""Patches in the trained SmolVLM on both back ends, beside plain hooks on the model with its own pixels.

uv run python benchmarks/published/images.py
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from transformers import AutoModelForImageTextToText, AutoProcessor

from benchmarks.images import MODEL, OPTIONS, experiment_on, rows_of
from circuit_assay import Site
from circuit_assay.common.models.loading import load_model
from examples import draw_shapes
from tests.helpers import as_given
from tests.plain_hooks import PlainHooks, WithPixels

if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        draw_shapes.main(Path(folder), 2)
        file = Path(folder) / "colours.csv"
        experiments = {
            backend: experiment_on(load_model(MODEL), file, backend=backend) for backend in ("fast", "hooks")
        }
        model, examples = (
            AutoModelForImageTextToText.from_pretrained(MODEL, dtype="float32"),
            experiments["fast"].prompts.as_given,
        )
        processor = AutoProcessor.from_pretrained(MODEL)
        plain = PlainHooks(WithPixels(model, processor, examples, rows_of(file), **OPTIONS), examples)
        clean = plain.scores()
        for name, vector in {"L21H7": plain.head(21, 7), "MLP2": plain.mlp(2), "L23N5": plain.neuron(23, 5)}.items():
            expected = plain.noised(vector)
            for backend, ours in experiments.items():
                error = np.abs(as_given(ours, ours.clean.patch([Site(name)], ours.twin).score.values) - expected).max()
                print(f"{name}, {backend}: largest effect {np.abs(expected - clean).max():.2g}, error {error:.1e}")
