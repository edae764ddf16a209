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
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from circuit_assay import Experiment, Measurement, Option, main, metric
from circuit_assay.common.diagnosis.parts import parts_of
from circuit_assay.common.diagnosis.repair import check_repair, kinship_of, mended, write
from circuit_assay.common.diagnosis.search import FAR, diagnosis_of
from circuit_assay.common.diagnosis.trials import alone, distance
from circuit_assay.common.experiment.found_on import as_found_on
from circuit_assay.common.experiment.measurement import Listing

NAMED = 6


def _some(units: Collection[object]) -> str:
    return ", ".join(map(str, list(units)[:NAMED])) + f" and {len(units) - NAMED} more" * (len(units) > NAMED)


REPAIR = Option("A file for the circuit as `diagnose` has mended it.", kind="output_file", check=check_repair)


@metric("diagnose", "D1", headline="repaired_faithfulness", null=None)
def measure(experiment: Experiment, repair: Annotated[Path | None, REPAIR] = None) -> Measurement:
    choosing, confirming, scoring = parts = parts_of(experiment)
    float(scoring.faithfulness(before := alone(scoring)))  # before the long work
    found = diagnosis_of(parts)
    kin = {unit: kinship_of(choosing, unit) for unit in found.missing}
    circuit = as_found_on(mended(experiment, found.added, found.idle, kin), choosing, confirming)
    after = alone(scoring.with_circuit(circuit))
    kept, repaired = scoring.faithfulness(before), scoring.faithfulness(after)
    changes = [
        *[f"Missing: {_some(found.missing)}."] * bool(found.missing),
        *[f"{len(found.together)} more {experiment.level.name} help only together."] * bool(found.together),
        *[f"Idle: {_some(found.idle)}."] * bool(found.idle),
    ]
    result = f"F goes from {kept:z.2f} to {repaired:z.2f} on {len(scoring.rows)} prompts that chose nothing."
    warnings = []
    if float(distance(scoring, after)) > FAR:
        warnings.append(
            f"The circuit stays {distance(scoring, after):.2f} of the effect from the model on a typical prompt."
        )
    if found.n_tried_as_idle < len(experiment.units):
        warnings.append(f"Only the {found.n_tried_as_idle} weakest {experiment.level.name} were tried as idle.")
    if repair:
        if circuit.members:
            source = f"{circuit.name}, mended by circuit-assay. {result}"
            write(replace(circuit, name=repair.stem, source=source), repair, experiment.reporter)
        else:
            experiment.reporter.show(f"{repair} was not written, since no unit is left.")
    return Measurement(
        repaired,
        {
            "faithfulness": kept,
            "distance": distance(scoring, before),
            "repaired_distance": distance(scoring, after),
            "missing_together": list(map(str, found.together)),
        },
        lambda: (
            " ".join([*changes, result] if changes else ["No unit was found missing, and none idle."])
            + f" Backups: {_some(found.backups)}." * bool(found.backups)
        ),
        n_items=len(scoring.rows),
        warnings=warnings,
        tables=[
            Listing(
                "missing unit",
                missing=found.missing,
                feeds={unit: own.feeds for unit, own in kin.items()},
                resembles={unit: own.resembles for unit, own in kin.items()},
            ),
            Listing("idle unit", idle=found.idle),
            Listing(
                "backup",
                backups={unit: backup.after for unit, backup in found.backups.items()},
                effect_before={unit: backup.before for unit, backup in found.backups.items()},
                ablated_role={unit: backup.role for unit, backup in found.backups.items()},
            ),
        ],
    )


if __name__ == "__main__":
    main(measure)
