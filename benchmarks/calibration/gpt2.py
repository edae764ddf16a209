"""How often metrics and protocols pass true and false claims about IOI in GPT-2. It takes over an hour.

OMP_NUM_THREADS=1 uv run python benchmarks/calibration/gpt2.py [a01 a02 ...]

Each metric and each protocol gets as many of 200 random circuits as fit its time. A protocol tries its cheapest metrics
first, since one failure decides.
"""

import multiprocessing
import random
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from time import process_time

from benchmarks.shared import experiment_on, machine
from circuit_assay import Experiment, Protocol
from circuit_assay.common.circuits.circuit import Circuit
from circuit_assay.common.evaluation.null import LEAST_CIRCUITS
from circuit_assay.common.evaluation.scripts import find_script
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.settings import Settings
from testbed.trials import KINDS, PROTOCOLS, TESTS, Observation, Trial, padded, print_table, swapped, without

N_RANDOM = 200
METRIC_SECONDS = 30
PROTOCOL_SECONDS = 900
AT_ONCE = 5  # circuits, which share the engine's batches
WORKERS = 2  # each takes about 5 GB


def observations(protocol: Protocol, experiment: Experiment) -> Iterator[Observation]:
    true, graph, trial, rng = experiment.circuit, experiment.graph, Trial(experiment), random.Random("claims")
    claims = {
        "true": true,
        "role removed": without(true, "s_inhibition"),
        "idle added": padded(true, graph, rng),
        "roles swapped": swapped(true, true.role("s_inhibition"), true.role("name_mover")),
    }
    randoms, reach = [experiment.level.null(true, graph).draw(rng) for _ in range(N_RANDOM)], Counter()
    for test in TESTS[protocol]:
        yield from ((test[0].name, kind, trial.passes(*test, circuit)) for kind, circuit in claims.items())
        for group in groups(randoms, METRIC_SECONDS):
            passing = trial.passing(*test, group)
            yield from ((test[0].name, "random", circuit in passing) for circuit in group)
            reach[test] += len(group)
    yield from ((protocol.name, kind, trial.meets(protocol, circuit)) for kind, circuit in claims.items())
    tried, meeting = [], []
    for group in groups(randoms, PROTOCOL_SECONDS):
        tried += group
        for test, _ in reach.most_common():
            group = trial.passing(*test, group)
        meeting += group
    yield from ((protocol.name, "random", circuit in meeting) for circuit in tried)
    yield from ((protocol.name, "random passes", c in meeting and trial.beats_null(protocol, c)) for c in tried)


def groups(circuits: Sequence[Circuit], seconds: float) -> Iterator[Sequence[Circuit]]:
    """Until the time is up."""
    deadline = process_time() + seconds
    for start in range(0, len(circuits), AT_ONCE):
        if process_time() < deadline:
            yield circuits[start : start + AT_ONCE]


def work(name: str) -> tuple[str, list[Observation]]:
    return name, list(observations(find_script(name), experiment_on(model, Settings(n_null=LEAST_CIRCUITS))))


if __name__ == "__main__":
    model, names = load_model("gpt2", device="cpu"), sys.argv[1:] or [protocol.name for protocol in PROTOCOLS]
    print(machine(), flush=True)
    with multiprocessing.get_context("fork").Pool(WORKERS, maxtasksperchild=1) as pool:
        for name, seen in pool.imap_unordered(work, names):
            print_table(
                seen, [name, *(metric.name for metric, _ in TESTS[find_script(name)])], [*KINDS, "random passes"]
            )
