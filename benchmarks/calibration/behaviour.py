"""How often the review of responses supports true, random and merely breaking directions, and what `probe` says.

OMP_NUM_THREADS=1 uv run python benchmarks/calibration/behaviour.py [DRAWS]
"""

import random
import sys
import tempfile
from collections.abc import Iterator

import circuit_assay
from testbed import planted_behaviour as planted
from testbed.trials import Observation, print_table

ROWS = ("needed", "steers", "intact")
ASKED = {"match": planted.MATCH, "max_new_tokens": 3}
SHARING = 4  # so many false claims of each kind share their prompts


def reviews(folder: str, seed: int) -> Iterator[tuple[str, circuit_assay.Review]]:
    """The review chooses each claim's strength itself, on other prompts than it judges."""
    flags = {"model": folder, "dtype": "float64", "seed": seed, "prompts": planted.prompts("on", 40, seed)}
    two_kinds = flags | {"contrast": planted.prompts("off", 40, seed)}
    true = circuit_assay.experiment(**two_kinds, vector=planted.build().vector("a"), site=planted.SITE)
    yield "true", true.review(**ASKED)
    yield "found in the stream", circuit_assay.review(**two_kinds, site="stream", **ASKED)
    rng = random.Random(seed)
    for number in range(SHARING * seed, SHARING * (seed + 1)):
        vectors = {
            "random, by covariance": true.random_circuits.draw(rng).latents[0].subspace.rows[0],
            "random, evenly": planted.drawn_evenly(number),
            "only breaks the model": planted.breaking(number),
        }
        for kind, vector in vectors.items():
            yield kind, circuit_assay.review(**two_kinds, vector=vector, site=planted.SITE, **ASKED)
        alone = flags | {"vector": planted.breaking(number), "site": planted.SITE}
        yield "the same, with one kind of prompts", circuit_assay.review(**alone, **ASKED)


def draw(folder: str, seed: int) -> Iterator[Observation]:
    for kind, review in reviews(folder, seed):
        yield from ((kind, name, review.answers[name].word == "yes") for name in ROWS)
        yield kind, "supported", review.conclusion == "supported"


def probes(folder: str, seed: int) -> Iterator[Observation]:
    for variable in ("cue", "odd"):
        flags = {"prompts": planted.labelled(288, seed), "site": planted.SITE, "at": "end", "variable": variable}
        (result,) = circuit_assay.run("probe", model=folder, dtype="float64", seed=seed, **flags)["results"]
        yield variable, "can be read", result["intervals"]["accuracy"][0] > result["quantities"]["least_accuracy"]
        yield variable, "is used", result["outcome"] == "pass"
        yield variable, "is said not to be used", "It is not used" in result["reading"]
        yield variable, "is said not to help", "It does not help" in result["reading"]
        yield variable, "a fresh probe is at chance", result["quantities"]["is_erased"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        planted.build().save(name)
        for trial in (probes, draw):
            seen = [one for seed in range(int(sys.argv[1]) if sys.argv[1:] else 20) for one in trial(name, seed)]
            print_table(seen, *(list(dict.fromkeys(one[part] for one in seen)) for part in (0, 1)))
