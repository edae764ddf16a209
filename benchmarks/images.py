"""The map of an image's tokens in SmolVLM, beside a plain loop that encodes the images in every pass.

uv run python benchmarks/images.py [PROMPTS] [STEP]

All of the loop's passes cost the same, so it measures only every STEP-th cell, and its time is scaled up.
"""

import csv
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from benchmarks.shared import experiment_with, machine, timed
from circuit_assay import Experiment
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.models.model import Model
from examples import draw_shapes

MODEL, OPTIONS = "HuggingFaceTB/SmolVLM-256M-Instruct", {"do_image_splitting": False}


def experiment_on(model: Model, file: Path, **flags: object) -> Experiment:
    return experiment_with(model, prompts=file, heads="L0H0", chat=True, processor_option=OPTIONS, **flags)


def rows_of(file: Path) -> list[dict]:
    rows = list(csv.DictReader(file.read_text().splitlines()))
    return [row | {name: Image.open(file.parent / row[name]) for name in ("image", "corrupt_image")} for row in rows]


@torch.no_grad()
def plain_map(rows: list[dict], cells: range) -> tuple[float, np.ndarray]:
    """Return the seconds for each pass, and the share of the gap that each of these tokens restores in the twin."""
    model, processor = (
        AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32),
        AutoProcessor.from_pretrained(MODEL),
    )
    turns = [[{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": row["clean"]}]}] for row in rows]
    texts = processor.apply_chat_template(turns, add_generation_prompt=True)
    clean, twin = (
        processor(text=texts, images=[[row[name]] for row in rows], return_tensors="pt", **OPTIONS)
        for name in ("image", "corrupt_image")
    )
    pairs = torch.tensor(
        [[processor.tokenizer.encode(f" {row[n]}")[0] for n in ("answer", "wrong_answer")] for row in rows]
    )
    first, streams = int((clean["input_ids"][0] == model.config.image_token_id).nonzero()[0]), []

    def score(inputs: dict, cell: int | None = None) -> float:
        def patch(_: object, args: tuple) -> None:
            streams.append(args[0].clone())
            if cell is not None:
                args[0][:, first + cell] = streams[0][:, first + cell]

        with model.get_decoder().layers[0].register_forward_pre_hook(patch):
            logits = model(**inputs, use_cache=False, logits_to_keep=1).logits[:, -1].gather(1, pairs)
        return float((logits[:, 0] - logits[:, 1]).mean())

    seconds, (high, low, *patched) = timed(lambda: [score(clean), score(twin), *(score(twin, cell) for cell in cells)])
    return seconds / (len(cells) + 2), (np.array(patched) - low) / (high - low)


def main(n_prompts: str = "4", step: str = "32") -> None:
    with TemporaryDirectory() as folder:
        draw_shapes.main(Path(folder), int(n_prompts))
        model, file = load_model(MODEL), Path(folder) / "colours.csv"
        seconds, found = timed(lambda: experiment_on(model, file).measure("patching_map", sites="image"))
        values = np.ravel(found.quantities["values"])
        each, expected = plain_map(rows_of(file), range(1, len(values), int(step)))
    loop = each * (len(values) + 2)
    print(
        f"{machine()}\n{len(values)} cells on {n_prompts} prompts: {seconds:.1f} s against {loop:.0f} s, "
        f"{loop / seconds:.1f}x, differing by {abs(values[1 :: int(step)] - expected).max():.0e}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
