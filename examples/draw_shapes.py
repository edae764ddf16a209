"""Draws pairs of images that differ in a shape's colour, and writes the prompt file that names them.

Run it as: python examples/draw_shapes.py FOLDER
"""

import csv
import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw

COLOURS = ("red", "blue", "green", "yellow", "purple", "orange")
SIDE, N_PAIRS = 256, 24


def draw(file, shape, colour, box):
    image = Image.new("RGB", (SIDE, SIDE), "white")
    pen = ImageDraw.Draw(image)
    (pen.ellipse if shape == "circle" else pen.rectangle)(box, fill=colour)
    image.save(file)


def main(folder, count=N_PAIRS):
    folder.mkdir(parents=True, exist_ok=True)
    rng, rows = random.Random(0), []
    for number in range(count):
        shape, (colour, other) = rng.choice(("circle", "square")), rng.sample(COLOURS, 2)
        left, top, size = rng.randint(32, 48), rng.randint(32, 48), rng.randint(64, 78)
        box = (left, top, left + size, top + size)
        draw(folder / f"{number}.png", shape, colour, box)
        draw(folder / f"{number}-twin.png", shape, other, box)
        rows.append(
            {
                "image": f"{number}.png",
                "corrupt_image": f"{number}-twin.png",
                "clean": f"What color is the {shape}?",
                "answer": colour.title(),
                "wrong_answer": other.title(),
                "position:object": f"box{box}",
                "position:noun": shape,
            }
        )
    with (folder / "colours.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
