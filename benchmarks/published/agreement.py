"""Subject–verb agreement in Pythia-70m: discovered neurons and features, against random ones, on unseen prompts.

uv run python benchmarks/published/agreement.py [FOLDER of train_dictionaries.py]
"""

import sys
from pathlib import Path
from statistics import mean

import circuit_assay
from circuit_assay.common.report.numbers import interval

STUDY = {"model": "EleutherAI/pythia-70m", "tasks": "sva", "n_prompts": 100}
STAND_INS = 5


def study(label: str, sizes: tuple[int, ...], **flags: object) -> None:
    for size in sizes:
        found = circuit_assay.discover(**STUDY, size=size, **flags)
        experiment = circuit_assay.experiment(**STUDY, circuit=found)
        (result,) = experiment.measure("faithfulness", n_null=19).to_dict()["results"]
        level, circuit, rng = experiment.level, experiment.circuit, experiment.rng("stand-ins")
        rivals = (
            circuit.with_stand_ins(level.null(circuit, experiment.graph).stand_ins(rng)) for _ in range(STAND_INS)
        )
        outside = mean(float((one := experiment.with_circuit(rival)).faithfulness_of(one.units)) for rival in rivals)
        cells = [
            label,
            f"{size:,} of {result['units_claimed'][1]:,}",
            f"{result['value']:.2f} {interval(result['ci'])}",
        ]
        cells += [f"{result['null']['mean']:z.2f} (p = {result['null']['p_value']:.2g})", f"{outside:z.2f}"]
        if about := result["dictionaries"]:
            fits = [fit["explained_variance"] for fit in about["by_name"].values()]
            cells += [
                f"{about['error_share']:z.2f} {interval(about['error_share_ci'])}",
                f"{min(fits):.0%} to {max(fits):.0%}",
            ]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    print("| units | claimed | F | random | random, outside the claim | the errors' share | explained variance |")
    study("neurons", (30, 300, 1000), level="neurons")
    for folder in map(Path, sys.argv[1:]):
        stream = {path.name: path for path in sorted(folder.glob("res*"))}
        mlps = {f"mlp{layer}": path for layer, path in enumerate(sorted(folder.glob("transcoders/layers.*")))}
        for label, dictionaries in (("stream features", stream), ("transcoder features", mlps)):
            study(label, (30, 300), dictionary=dictionaries)
            study(f"{label}, errors ablated", (300,), dictionary=dictionaries, errors="ablate")
