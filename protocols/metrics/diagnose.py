"""What is missing, and what is idle

Outside units are ranked by gradients and tried by exact patching. The one that brings the circuit closest to the model
is added, and so on. Units whose removal then changes nothing are idle, and outside units whose effect grows once a role
is ablated are backups. All are chosen on some prompts, confirmed on others, and reported on a third set that chose
nothing. The value is F of the mended circuit, which `--repair FILE` writes.

Establishes: which changes bring the claim nearer to the model on prompts that they were not chosen on.

Does not establish: that nothing else is missing, or what an added unit does. An idle unit may be a backup.

Source: Wang et al. 2022; Conmy et al. 2023; McGrath et al. 2023.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from circuit_assay import Experiment, Measurement, Option, main, metric, shown_as
from circuit_assay.unstable import Kinship, Listing, Unit, alone, as_found_on, distance, parts_of, repairs, search

NAMED = 6
REPAIR = Option("A file for the circuit as `diagnose` has mended it.", kind="output_file", check=repairs.check_repair)


@shown_as("faithfulness after the repair", figures="figures.diagnosis:repair")
@metric("diagnose", "D1", headline="repaired_faithfulness", null=None, ranks_units=True)
def measure(experiment: Experiment, repair: Annotated[Path | None, REPAIR] = None) -> Measurement:
    choosing, confirming, scoring = parts = parts_of(experiment)
    float(kept := scoring.faithfulness(before := alone(scoring)))  # If F has no meaning, that is said before the work.
    found = search.diagnosis_of(parts)
    kin = {unit: repairs.kinship_of(choosing, unit) for unit in found.missing}
    mended = as_found_on(repairs.mended(experiment, found.added, found.idle, kin), choosing, confirming)
    repaired = scoring.faithfulness(after := alone(scoring.with_circuit(mended)))
    result = f"F goes from {kept:z.2f} to {repaired:z.2f} on {scoring.n_prompts} prompts that chose nothing."
    warnings, left = [], distance(scoring, after)
    if float(left) > search.FAR:
        warnings.append(f"The circuit stays {left:.2f} of the effect from the model on a typical prompt.")
    if found.n_tried_as_idle < len(experiment.units):
        warnings.append(f"Only the {found.n_tried_as_idle} weakest {experiment.level.name} were tried as idle.")
    if repair and mended.members:
        source = f"{mended.name}, mended by circuit-assay. {result}"
        repairs.write(replace(mended, name=repair.stem, source=source), repair, experiment.reporter)
    elif repair:
        experiment.reporter.show(f"{repair} was not written, since no unit is left.")
    return Measurement(
        repaired,
        {
            "faithfulness": kept,
            "distance": distance(scoring, before),
            "repaired_distance": left,
            "missing_together": list(map(str, found.together)),
        },
        lambda: _reading(found, experiment.level.name, result),
        n_items=scoring.n_prompts,
        warnings=warnings,
        tables=_tables(found, kin),
    )


def _reading(found: search.Diagnosis, units: str, result: str) -> str:
    sentences = []
    if found.missing:
        sentences.append(f"Missing: {_some(found.missing)}.")
    if found.together:
        sentences.append(f"{len(found.together)} more {units} help only together.")
    if found.idle:
        sentences.append(f"Idle: {_some(found.idle)}.")
    sentences.append(result if sentences else "No unit was found missing, and none idle.")
    if found.backups:
        sentences.append(f"Backups: {_some(found.backups)}.")
    return " ".join(sentences)


def _some(units: Collection[object]) -> str:
    names = ", ".join(map(str, list(units)[:NAMED]))
    return f"{names} and {len(units) - NAMED} more" if len(units) > NAMED else names


def _tables(found: search.Diagnosis, kin: Mapping[Unit, Kinship]) -> list[Listing]:
    feeds, resembles = (
        {unit: own.feeds for unit, own in kin.items()},
        {unit: own.resembles for unit, own in kin.items()},
    )
    return [
        Listing("missing unit", missing=found.missing, feeds=feeds, resembles=resembles),
        Listing("idle unit", idle=found.idle),
        Listing(
            "backup",
            backups={unit: backup.after for unit, backup in found.backups.items()},
            effect_before={unit: backup.before for unit, backup in found.backups.items()},
            ablated_role={unit: backup.role for unit, backup in found.backups.items()},
        ),
    ]


if __name__ == "__main__":
    main(measure)
