"""How often metrics and protocols pass true and false claims about IOI in GPT-2.

uv run python benchmarks/calibration_gpt2.py [a01,a02,... [RANDOM CIRCUITS [SECONDS FOR EACH METRIC]]]

A metric's own rate is over as many of the random circuits as fit its time. A protocol gets all of them, with its
cheapest metrics first, since one failure decides.
"""

import random
import sys
from collections.abc import Iterator
from time import perf_counter

from common import Experiment, Protocol
from common.assay.scripts import find_script
from common.models.loading import load_model
from common.settings import Settings
from shared import machine, set_up
from trials import KINDS, PROTOCOLS, TESTS, Observation, Trial, padded, print_table, swapped, without

AT_ONCE = 5  # circuits, which share the engine's batches


def observations(
    protocol: Protocol, experiment: Experiment, n_random: int = 200, seconds: int = 30
) -> Iterator[Observation]:
    true, graph, trial, rng = experiment.circuit, experiment.graph, Trial(experiment), random.Random("claims")
    claims = {
        "true": true,
        "role removed": without(true, "s_inhibition"),
        "idle added": padded(true, graph, rng),
        "roles swapped": swapped(true, true.role("s_inhibition"), true.role("name_mover")),
    }
    randoms, cost = [true.random_like(graph, rng) for _ in range(n_random)], {}
    for metric, bar in TESTS[protocol]:
        yield from ((metric.name, kind, trial.passes(metric, bar, circuit)) for kind, circuit in claims.items())
        started, tried = perf_counter(), 0
        while tried < n_random and perf_counter() - started < seconds:
            group = randoms[tried : tried + AT_ONCE]
            passing, tried = trial.passing(metric, bar, group), tried + len(group)
            yield from ((metric.name, "random", circuit in passing) for circuit in group)
        cost[metric] = (perf_counter() - started) / tried
    yield from ((protocol.name, kind, trial.meets(protocol, circuit)) for kind, circuit in claims.items())
    left = randoms
    for test in sorted(TESTS[protocol], key=lambda test: cost[test[0]]):
        left = trial.passing(*test, left)
    for circuit in randoms:
        yield protocol.name, "random", circuit in left
        yield protocol.name, "random passes", circuit in left and trial.beats_null(protocol, circuit)


if __name__ == "__main__":
    ioi = set_up(load_model("gpt2"), Settings())
    print(machine())
    for chosen in map(find_script, sys.argv[1].split(",")) if sys.argv[1:] else PROTOCOLS:
        rows = [chosen.name, *(metric.name for metric, _ in TESTS[chosen])]
        print_table(observations(chosen, ioi, *map(int, sys.argv[2:])), rows, [*KINDS, "random passes"])
