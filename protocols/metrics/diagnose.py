"""What is missing, and what is idle

Outside units are ranked by gradients and tried by exact patching. The one that brings the circuit closest to the model
is added, and so on. Units whose removal then changes nothing are idle, and outside units whose effect grows once a role
is ablated are backups. All are chosen on some prompts, confirmed on others, and reported on a third set that chose
nothing. The value is F of the mended circuit, which `--repair FILE` writes.

Establishes: which changes bring the claim nearer to the model on prompts that they were not chosen on.

Does not establish: that nothing else is missing, or what an added unit does. An idle unit may be a backup.

Source: Wang et al. 2022; Conmy et al. 2023; McGrath et al. 2023.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from circuit_assay import Experiment, Measurement, main, metric
from circuit_assay.protocols.support.diagnose import REPAIR, Mending

NAMED = 6


def _some(units: Collection[object]) -> str:
    names = ", ".join(map(str, list(units)[:NAMED]))
    return f"{names} and {len(units) - NAMED} more" if len(units) > NAMED else names


@metric("diagnose", "D1", headline="repaired_faithfulness", null=None, ranks_units=True)
def measure(experiment: Experiment, repair: Annotated[Path | None, REPAIR] = None) -> Measurement:
    mending = Mending(experiment)
    found, scoring = mending.found, mending.scoring
    kept, repaired = scoring.faithfulness(mending.before), scoring.faithfulness(mending.after)
    result = f"F goes from {kept:z.2f} to {repaired:z.2f} on {scoring.n_prompts} prompts that chose nothing."
    warnings = mending.warnings()
    if repair:
        mending.write(repair, result)

    def reading() -> str:
        sentences = []
        if found.missing:
            sentences.append(f"Missing: {_some(found.missing)}.")
        if found.together:
            sentences.append(f"{len(found.together)} more {experiment.level.name} help only together.")
        if found.idle:
            sentences.append(f"Idle: {_some(found.idle)}.")
        sentences.append(result if sentences else "No unit was found missing, and none idle.")
        if found.backups:
            sentences.append(f"Backups: {_some(found.backups)}.")
        return " ".join(sentences)

    return Measurement(
        repaired,
        {
            "faithfulness": kept,
            "distance": mending.distance_before,
            "repaired_distance": mending.distance_after,
            "missing_together": list(map(str, found.together)),
        },
        reading,
        n_items=scoring.n_prompts,
        warnings=warnings,
        tables=mending.tables(),
    )


if __name__ == "__main__":
    main(measure)
