"""How often random claims with free units beat their null, in the planted model. A fair null gives at most 5%.

OMP_NUM_THREADS=1 uv run python benchmarks/calibration/free.py [DRAWS]

The claims are drawn here, by renumbering each layer's heads, and not by the code that draws the null.
"""

import multiprocessing
import random
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from circuit_assay.common.circuits.circuit import Circuit
from circuit_assay.common.circuits.files import to_text
from circuit_assay.common.circuits.schema import from_document, to_document
from circuit_assay.common.evaluation.null import SIGNIFICANT
from circuit_assay.common.evaluation.scripts import find_script
from circuit_assay.common.files.documents import parse_yaml
from circuit_assay.common.models.loading import load_model
from testbed import relay
from testbed.relay_trials import planted_experiment
from testbed.trials import Observation, Trial, print_table

FREE = {
    "free heads": {"free": [f"L{layer}H{index}" for layer in range(3) for index in range(8, relay.N_HEADS)]},
    "free edges": {"free": ["embed->L0H0.v", "embed->L0H1.v"], "level": "edges"},
}
WITH_NULL = tuple(map(find_script, ("faithfulness", "mediation", "mediation_v2")))
SUFFICIENCY, A06 = find_script("sufficiency"), find_script("a06")
COLUMNS = [*(f"`{metric.name}`" for metric in WITH_NULL), "`sufficiency` passes", "A06 passes"]
TRUE_IN = 10  # the true claim is judged in one draw of so many


def claim(kind: str, rng: random.Random | None) -> Circuit:
    """The true claim or, with a generator, the same with every head renumbered."""
    text = to_text(to_document(relay.true_circuit()) | FREE[kind], None)
    if rng:
        orders = [rng.sample(range(relay.N_HEADS), relay.N_HEADS) for _ in range(3)]
        text = re.sub(r"L(\d)H(\d+)", lambda head: f"L{head[1]}H{orders[int(head[1])][int(head[2])]}", text)
    return from_document(parse_yaml(text, kind), kind, kind)


def draw(seed: int) -> Iterator[Observation]:
    for kind in FREE:
        claims = {"random": claim(kind, random.Random(seed))} | ({} if seed % TRUE_IN else {"true": claim(kind, None)})
        for name, circuit in claims.items():
            trial = Trial(planted_experiment(model, Path(folder), seed, circuit=circuit))
            found = [trial.summary(metric, circuit).p_value <= SIGNIFICANT for metric in WITH_NULL]
            found.append(trial.passes(SUFFICIENCY, SUFFICIENCY.threshold, circuit))
            found.append(trial.meets(A06, circuit) and trial.beats_null(A06, circuit))
            yield from ((f"{kind}, {name}", column, counts) for column, counts in zip(COLUMNS, found, strict=True))


def work(seed: int) -> list[Observation]:
    return list(draw(seed))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        model = load_model(relay.build().save(folder), dtype="float64", device="cpu")
        with multiprocessing.get_context("fork").Pool() as pool:
            parts = pool.imap_unordered(work, range(int(sys.argv[1]) if sys.argv[1:] else 200))
            seen = [observation for part in parts for observation in part]
    print_table(seen, [f"{kind}, {name}" for name in ("random", "true") for kind in FREE], COLUMNS)
