"""Whether `diagnose` finds what was done to the IOI circuit in GPT-2, and nothing in the planted model's true circuit.

uv run python benchmarks/calibration/diagnosis.py roles|others|planted
"""

import random
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.shared import experiment_on
from circuit_assay import Experiment
from circuit_assay.common.circuits.circuit import Circuit, Role
from circuit_assay.common.evaluation.evaluate import evaluate
from circuit_assay.common.evaluation.scripts import find_script
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.settings import Settings
from testbed import relay
from testbed.relay_trials import planted_experiment
from testbed.trials import without

SEEDS, DRAWS = 100, 1


def diagnosed(experiment: Experiment, circuit: Circuit) -> dict:
    return evaluate(find_script("diagnose"), experiment.with_circuit(circuit)).result.quantities


def show(label: str, found: dict) -> None:
    lists = (" ".join(found[key]) or "none" for key in ("missing", "idle", "backups"))
    change = f"{found['faithfulness']:z.2f} to {found['repaired_faithfulness']:z.2f}"
    print("|", " | ".join((label, *lists, change, f"{len(found['missing_together'])} together")), "|", flush=True)


def roles(ioi: Experiment) -> None:
    for role in ioi.circuit.roles:
        show(f"{role.name}: {' '.join(map(str, role.heads))}", diagnosed(ioi, without(ioi.circuit, role.name)))


def others(ioi: Experiment) -> None:
    show("as published", diagnosed(ioi, ioi.circuit))
    for seed in range(DRAWS):
        extra = Role("extra", ()).listing(
            random.Random(seed).sample([h for h in ioi.universe if h not in ioi.units], 10)
        )
        found = diagnosed(ioi, replace(ioi.circuit, roles=(*ioi.circuit.roles, extra)))
        show(f"with 10 more, of which {sum(str(head) in found['idle'] for head in extra.heads)} are idle", found)
    show("the name movers alone", diagnosed(ioi, Circuit.of(ioi.circuit.role("name_mover").heads)))


def planted() -> None:
    with tempfile.TemporaryDirectory() as folder:
        model = load_model(relay.build().save(folder), dtype="float64", device="cpu")
        experiments = (planted_experiment(model, Path(folder), seed) for seed in range(SEEDS))
        found = [diagnosed(experiment, experiment.circuit) for experiment in experiments]
    for key in (keys := ("missing", "missing_together", "idle", "backups")):
        print(f"{key}: {sum(bool(one[key]) for one in found)} of {SEEDS}")
    print(f"no finding: {sum(not any(one[key] for key in keys) for one in found)} of {SEEDS}")


if __name__ == "__main__":
    if sys.argv[1] == "planted":
        planted()
    else:
        {"roles": roles, "others": others}[sys.argv[1]](experiment_on(load_model("gpt2"), Settings()))
