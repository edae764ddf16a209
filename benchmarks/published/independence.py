"""Why IOI passes `independence` here and fails it in Shi et al. 2024: our set-up is changed to theirs step by step.

uv run python benchmarks/published/independence.py
"""

import random

import numpy as np

import circuit_assay
from circuit_assay.common.tasks.words import NAMES, OBJECTS, PLACES
from circuit_assay.protocols.metrics.independence import independence_p

SEEDS = range(5)


def one_template(count: int, seed: int) -> list[dict[str, str]]:
    """As in their code: the first template of Wang et al., always with the answer as the first name."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        answer, subject, *others = rng.sample(NAMES, 5)
        text = f"Then, {{}} and {{}} went to the {rng.choice(PLACES)}. {{}} gave a {rng.choice(OBJECTS)} to"
        clean, twin = text.format(answer, subject, subject), text.format(*others)
        rows.append({"clean": clean, "corrupt": twin, "answer": answer, "wrong_answer": subject})
    return rows


def scores(experiment: circuit_assay.Experiment) -> np.ndarray:
    """The model's score on each prompt, and its score without the circuit."""
    return np.array(
        [run.score.values for run in (experiment.clean, experiment.clean.patch(experiment.sites(), experiment.twin))]
    )


def cell(samples: list[np.ndarray]) -> str:
    """The p-value of each sample, then the p-value and the correlation of all together."""
    pooled = np.hstack(samples)
    *each, together = (f"{independence_p(*one, np.random.default_rng(0))[1]:.3f}" for one in (*samples, pooled))
    return f"{', '.join(each)} | {together} (r = {np.corrcoef(pooled)[0, 1]:.2f})"


if __name__ == "__main__":
    print("| templates | BOS | `ioi` | all together | `ioi_edges` | all together |\n" + "| --- " * 6 + "|")
    for is_ours, bos in ((True, True), (True, False), (False, True), (False, False)):
        samples = {"ioi": [], "ioi_edges": []}
        for seed in SEEDS:
            given = {"n_prompts": 100, "seed": seed} if is_ours else {"prompts": one_template(100, seed)}
            experiment = circuit_assay.experiment(tasks="ioi", bos=bos, positions="all", **given)
            for name, own in samples.items():
                own.append(scores(experiment.with_circuit(name)))
        row = "our 15" if is_ours else "their one", "yes" if bos else "no", *map(cell, samples.values())
        print("|", " | ".join(row), "|", flush=True)
