"""Patches in three trained encoders, beside plain hooks on the same models. The images are drawn here.

uv run python benchmarks/published/encoders.py
"""

import csv

import numpy as np
import transformers
from PIL import Image, ImageDraw

import circuit_assay
from circuit_assay import Site
from testbed import ROOT
from tests.helpers import as_given
from tests.plain_encoders import PlainEncoder

N_ROWS = 8


def texts(name: str) -> list[dict[str, str]]:
    with (ROOT / "examples" / name).open() as file:
        return list(csv.DictReader(file))[:N_ROWS]


def fruit(colour: str, left: int) -> Image.Image:
    image = Image.new("RGB", (224, 224), "white")
    ImageDraw.Draw(image).ellipse((left, 50, left + 120, 170), fill=colour)
    return image


def fruits() -> list[dict[str, object]]:
    pairs = ({"image": fruit("darkorange", left), "corrupt_image": fruit("yellow", left)} for left in (10, 50, 90))
    return [pair | {"answer": "orange", "wrong_answer": "lemon"} for pair in pairs]


MODELS = {
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": ("SequenceClassification", texts("reviews.csv")),
    "google-bert/bert-base-cased": ("MaskedLM", texts("masks.csv")),
    "google/vit-base-patch16-224": ("ImageClassification", fruits()),
}

if __name__ == "__main__":
    for name, (kind, rows) in MODELS.items():
        plain = PlainEncoder.named(getattr(transformers, f"AutoModelFor{kind}"), name, rows)
        rows = plain.rows = [row for row in rows if plain.lines_up(row)]
        ours, clean = circuit_assay.experiment(model=name, prompts=rows, heads="L0H0"), plain.scores()
        cases = {"prompt": (ours.clean, clean), "twin": (ours.twin, plain.scores(is_twin=True))}
        for site, vector, positions in (
            (Site("L4H3"), plain.head(4, 3), slice(None)),
            (Site("L5H1", "cls"), plain.head(5, 1), [0]),
            (Site("MLP0"), plain.mlp(0), slice(None)),
            (Site("L3N7"), plain.neuron(3, 7), slice(None)),
        ):
            cases[str(site.unit)] = ours.clean.patch([site], ours.twin), plain.noised(vector, positions)
        for case, (run, expected) in cases.items():
            error, effect = np.abs(as_given(ours, run.score.values) - expected).max(), np.abs(expected - clean).max()
            print(f"| {name} | {len(rows)} rows | {case} | largest effect {effect:.2g} | largest error {error:.1e} |")
