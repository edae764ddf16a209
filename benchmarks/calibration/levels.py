"""How often protocols pass the true claim and random ones about a planted model, at the levels other than heads.

OMP_NUM_THREADS=1 uv run python benchmarks/calibration/levels.py graph|latents [DRAWS]
"""

import multiprocessing
import random
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from circuit_assay.common.circuits.circuit import LATENT_LEVELS, Circuit
from circuit_assay.common.circuits.schema import from_document, to_document
from circuit_assay.common.evaluation.null import LEAST_CIRCUITS
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.models.model import Model
from testbed import relay
from testbed.relay_trials import ADDED, planted_experiment
from testbed.trials import PROTOCOLS, TESTS, Observation, Trial, print_table

TRUE_IN = 20  # the true claim is judged in one draw of so many


def of_graph(folder: str) -> tuple[Model, dict[str, Circuit]]:
    heads = to_document(relay.true_circuit())
    claims = {level: from_document(heads | more | {"level": level}, level, level) for level, more in ADDED.items()}
    return load_model(relay.build().save(folder), dtype="float64", device="cpu"), claims


def of_latents(folder: str) -> tuple[Model, dict[str, Circuit]]:
    from testbed.dictionaries import saelens

    planted, dictionaries = relay.build_with_neurons()
    sources = tuple((f"mlp{layer}", f"{folder}/mlp{layer}") for layer in range(len(dictionaries)))
    for layer, weights in enumerate(dictionaries):
        saelens(sources[layer][1], f"blocks.{layer}.hook_mlp_out", weights=weights)
    claims = {level: replace(relay.true_latents(level), dictionaries=sources) for level in LATENT_LEVELS}
    return load_model(planted.save(folder), dtype="float64", device="cpu"), claims


def draw(seed: int) -> Iterator[Observation]:
    for level, claim in claims.items():
        experiment = planted_experiment(model, Path(folder), seed, circuit=claim)
        experiment = replace(experiment, settings=replace(experiment.settings, n_null=LEAST_CIRCUITS))
        true, trial = experiment.circuit, Trial(experiment)
        kinds = {"random": experiment.level.null(true, experiment.graph).draw(random.Random(seed))}
        for kind, circuit in (kinds | ({} if seed % TRUE_IN else {"true": true})).items():
            for protocol in (p for p in PROTOCOLS if all(level in metric.levels for metric, _ in TESTS[p])):
                yield protocol.name, f"{level}, {kind}", (meets := trial.meets(protocol, circuit))
                yield protocol.name, f"{level}, {kind} passes", meets and trial.beats_null(protocol, circuit)


def work(seed: int) -> list[Observation]:
    return list(draw(seed))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        model, claims = {"graph": of_graph, "latents": of_latents}[sys.argv[1]](folder)
        relay.write_controls(Path(folder, "controls.csv"))
        with multiprocessing.get_context("fork").Pool() as pool:
            parts = pool.imap_unordered(work, range(int(sys.argv[2]) if sys.argv[2:] else 200))
            seen = [observation for part in parts for observation in part]
    columns = [f"{level}, {kind}" for level in claims for kind in ("random", "random passes", "true passes")]
    print_table(seen, list(dict.fromkeys(row for row, _, _ in seen)), columns)
