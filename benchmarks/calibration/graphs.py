"""How often the true pins of a planted attribution graph pass, and how often random ones do.

Random pins are two features of each layer. They either take over the true pins' links, or come with their own.

OMP_NUM_THREADS=1 uv run python benchmarks/calibration/graphs.py [DRAWS]
"""

import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import circuit_assay
from testbed import planted_graph
from testbed.trials import Observation, print_table

COLUMNS = ["the features matter", "`graph_agreement` passes", "the review says yes to both"]
TRUE = [one for _, one in planted_graph.SUPERNODES]


def graphs(seed: int) -> Iterator[tuple[str, dict]]:
    rng = random.Random(seed)
    if seed % 2 == 0:
        yield "true", planted_graph.graph()
        yield "links exchanged", planted_graph.graph(exchanged=[rng.choice([TRUE[:2], TRUE[2:]])])
    ids = [f"{layer}_{number}_4" for layer in range(2) for number in rng.sample(range(planted_graph.WIDTH), 2)]
    supernodes = [[label, one] for (label, _), one in zip(planted_graph.SUPERNODES, ids, strict=True)]
    yield "random, with their own links", (own := planted_graph.graph(supernodes))
    new = dict(zip(TRUE, ids, strict=True))
    links = [link for link in own["links"] if link["source"] in TRUE]
    moved = [link | {end: new.get(link[end], link[end]) for end in ("source", "target")} for link in links]
    yield "random, with the true links", own | {"links": moved}


def draw(folder: Path, seed: int) -> Iterator[Observation]:
    for kind, graph in graphs(seed):
        file = planted_graph.save_graph(folder / "graph.json", graph)
        flags = {"model": folder / "model", "dtype": "float64", "dictionary": f"t={folder / 'transcoder'}"}
        answers = circuit_assay.review(**flags, circuit=file, seed=seed, no_cache=True).answers
        found = [answers[name].word == "yes" for name in ("matters", "links")]
        yield from ((kind, column, counts) for column, counts in zip(COLUMNS, [*found, all(found)], strict=True))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        planted_graph.build().save((place := Path(name)) / "model")
        planted_graph.save_transcoder(place / "transcoder")
        seen = [one for seed in range(int(sys.argv[1]) if sys.argv[1:] else 200) for one in draw(place, seed)]
    print_table(seen, list(dict.fromkeys(kind for kind, _, _ in seen)), COLUMNS)
