"""Minimal sufficient sets and INUS conditions

On half the prompts the circuit is pruned, in four random orders, to minimal sets with faithfulness of at least 0.5. On
the other half a set is confirmed if its interval reaches 0.5, and a head is needed if leaving it out lowers a confirmed
set's faithfulness. The value is the share of heads that are needed in at least one set. A needed head is necessary if
the whole circuit fails without it and every set has it, and otherwise an INUS condition. Any other head is a suppressor
if the circuit does better without it, and otherwise idle.

Establishes: that most heads are a needed part of some way to do the task.

Does not establish: that an idle head is in no minimal set, since only some sets are found.

Source: Mackie 1965; Wang et al. 2022.
"""

import numpy as np

from circuit_assay import (
    Estimate,
    Experiment,
    Measurement,
    NotApplicable,
    Null,
    Table,
    above,
    across,
    main,
    metric,
    shown_as,
)
from circuit_assay.protocols.support.minimality_class import SUFFICIENT, minimal_sets, share_of_units, unit_tables
from circuit_assay.unstable import MOST_UNITS, Unit, intervals

SHUFFLES = 2  # Each order is also used backwards, so that of any two units each is once tried first.
SUPPRESSION = 0.05
ROUNDING = 1e-5


@shown_as("share of units that a sufficient set needs")
@metric("minimality_class", "A10.1", passes=above(0.5), null=Null(prompts=16), cost=6.0)
def measure(experiment: Experiment) -> Measurement:
    units, (choosing, scoring) = experiment.units, experiment.halves()
    name, rng = experiment.level.name, experiment.rng("pruning")
    if len(units) > MOST_UNITS and name != "heads":
        raise NotApplicable(f"Pruning takes several runs for each of {len(units):,} {name}. The limit is {MOST_UNITS}.")
    shuffles = [rng.sample(units, len(units)) for _ in range(SHUFFLES)]
    found = minimal_sets(choosing, [order for shuffle in shuffles for order in (shuffle, shuffle[::-1])])
    held_out = [scoring.faithfulness_of(chosen) for chosen in found]
    confirmed = [s for s, bounds in zip(found, intervals(held_out), strict=True) if bounds and bounds[1] >= SUFFICIENT]

    def is_needed(unit: Unit) -> Estimate:
        losses = [
            scoring.faithfulness_of(chosen) - scoring.faithfulness_of(chosen - {unit})
            for chosen in confirmed
            if unit in chosen
        ]
        return across(np.max, losses or [Estimate.fixed(0, scoring.n_prompts)]).map(np.greater, ROUNDING)

    needed = {unit: is_needed(unit) for unit in units}
    share = share_of_units(needed.values(), experiment.settings.seed)
    whole = experiment.faithfulness_of(units)
    without = {unit: experiment.faithfulness_of(set(units) - {unit}) for unit in units}

    def class_of(unit: Unit) -> str:
        if needed[unit].point:
            everywhere = all(unit in chosen for chosen in found)
            return "necessary" if everywhere and float(without[unit]) < SUFFICIENT else "INUS"
        return "suppressor" if float(without[unit] - whole) >= SUPPRESSION else "idle"

    def reading() -> str:
        if not confirmed:
            return f"No set of these {name} suffices: all of them together keep {whole:z.0%} of the effect."
        classes = [class_of(unit) for unit in units]
        counts = ", ".join(f"{classes.count(one)} {one}" for one in ("necessary", "INUS", "idle", "suppressor"))
        sizes = ", ".join(str(len(chosen)) for chosen in confirmed)
        return f"Minimal sets of {sizes} {name} were confirmed. {name.title()}: {counts}."

    return Measurement(
        share.within(0, 1),
        {"faithfulness": whole},
        tables=[
            *unit_tables({unit: whole - without[unit] for unit in units}, class_of),
            Table(
                "set",
                faithfulness=dict(enumerate(held_out, 1)),
                confirmed={number: chosen in confirmed for number, chosen in enumerate(found, 1)},
                **{name: {number: list(map(str, sorted(chosen))) for number, chosen in enumerate(found, 1)}},
            ),
        ],
        reading=reading,
    )


if __name__ == "__main__":
    main(measure)
