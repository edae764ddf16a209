"""How often metrics and protocols pass true and false claims about a planted model, and intervals hold the truth.

OMP_NUM_THREADS=1 uv run python benchmarks/calibration/planted.py [DRAWS]
"""

import multiprocessing
import random
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

from circuit_assay.common.models.loading import load_model
from circuit_assay.common.models.model import Model
from circuit_assay.common.units.graph import head
from testbed import relay
from testbed.relay_trials import planted_experiment
from testbed.trials import (
    EVERY_TEST,
    KINDS,
    PROTOCOLS,
    Observation,
    Trial,
    covers,
    padded,
    print_table,
    swapped,
    without,
)

LARGE = 1000  # prompts
COSTLY = ("a02", "a05", "a10")  # the true circuit is set against their nulls in one draw of ten
ALWAYS = ("true", "random")  # the other kinds of claim are judged in one draw of four


class Calibration:
    def __init__(self, model: Model, folder: Path) -> None:
        self._model, self._folder = model, folder
        relay.write_controls(folder / "controls.csv")
        self._large = large = planted_experiment(model, folder, 10**6, LARGE)
        # The true circuit scores at the end of many scales, where an interval can hardly miss.
        self._covered = {"true": large.circuit, "flawed": large.circuit.with_stand_ins({head(1, 1): head(1, 5)})}
        self._truth = Trial(large)
        for (metric, _), circuit in product(EVERY_TEST, self._covered.values()):
            self._truth.value(metric, circuit)  # before the workers fork

    def draw(self, seed: int) -> Iterator[Observation]:
        """New prompts, and one claim of each kind."""
        experiment, rng = planted_experiment(self._model, self._folder, seed), random.Random(seed)
        true, graph, trial = experiment.circuit, experiment.graph, Trial(experiment)
        wrong = without(true, rng.choice(true.roles).name), padded(true, graph, rng)
        claims = true, experiment.level.null(true, graph).draw(rng), *wrong, swapped(true, *rng.sample(true.roles, 2))
        for kind, circuit in zip(KINDS, claims, strict=True):
            if kind not in ALWAYS and seed % 4:
                continue
            yield from ((metric.name, kind, trial.passes(metric, bar, circuit)) for metric, bar in EVERY_TEST)
            for protocol in PROTOCOLS:
                yield protocol.name, kind, (meets := trial.meets(protocol, circuit))
                if kind == "random" or (kind == "true" and (protocol.name not in COSTLY or seed % 10 == 0)):
                    yield protocol.name, f"{kind} passes", meets and trial.beats_null(protocol, circuit)
        # An interval speaks of other prompts, so the seed's other choices, such as stand-in heads, are the truth's.
        alike = replace(experiment, settings=self._large.settings)
        for (metric, _), (name, circuit) in product(EVERY_TEST, self._covered.items()):
            for covered in covers(metric, alike.with_circuit(circuit), self._truth.value(metric, circuit)):
                yield metric.name, f"covered, {name}", covered


def work(seed: int) -> list[Observation]:
    return list(calibration.draw(seed))


if __name__ == "__main__":
    draws = int(sys.argv[1]) if sys.argv[1:] else 200
    with tempfile.TemporaryDirectory() as folder:
        calibration = Calibration(load_model(relay.build().save(folder), dtype="float64", device="cpu"), Path(folder))
        with multiprocessing.get_context("fork").Pool() as pool:
            seen = [observation for part in pool.imap_unordered(work, range(draws)) for observation in part]
    print_table(seen, [protocol.name for protocol in PROTOCOLS], [*KINDS, "true passes", "random passes"])
    print_table(
        seen,
        [metric.name for metric, _ in EVERY_TEST],
        [*KINDS, "covered, true", "covered, flawed"],
    )
