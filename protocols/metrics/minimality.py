"""Minimality

A random unit is added to the circuit, or among edges a random path, and taken out again. A needed unit of the circuit
changes the score more than nine in ten such units do. The value is the least p-value of that hypothesis over the
circuit's units, times their number, and the test is passed if it is rejected for none. Of over 200 units, 200 are
drawn.

Establishes: a fail names a unit that does no more in the circuit than a random one would.

Does not establish: that the unit never matters. A backup fails this, and so does each of two that can replace each
other.

Source: Shi et al. 2024.
"""

from circuit_assay import Estimate, Experiment, Measurement, NotApplicable, Table, at_least, main, metric, shown_as
from circuit_assay.unstable import MOST_UNITS, SIGNIFICANT, alone, points, references

PROMPTS = 24


@shown_as("p-value")
@metric("minimality", "H3", headline="p_minimal", passes=at_least(SIGNIFICANT), null=None, ranks_units=True)
def measure(experiment: Experiment) -> Measurement:
    few, count, rng = experiment.first(PROMPTS), references.count_of(experiment), experiment.rng("inflation")
    inside, effect = {*few.units, *few.free}, few.universe_effect()
    if not (others := [unit for unit in few.universe if unit not in inside]):
        raise NotApplicable(f"The circuit has all {few.level.name}, so none can be added for comparison.")

    def inflated() -> Estimate:
        added = few.level.random_addition(others, inside, few.graph, rng)
        smaller = set(added) - {rng.choice(added)}
        return (alone(few, added) - alone(few, smaller)).share_of(effect).mean_absolute

    float(few.faithfulness(whole := alone(few)))
    tried = sorted(rng.sample(range(len(few.units)), min(len(few.units), MOST_UNITS)))
    changes = {few.units[n]: (whole - alone(few, without=[few.units[n]])).share_of(effect).mean_absolute for n in tried}
    by_chance, sizes = points(inflated() for _ in range(count)), points(changes.values())
    beaten = dict(zip(changes, (sizes[:, None] > by_chance + 1e-6).sum(1).tolist(), strict=True))
    p_values = {
        unit: min(1, len(beaten) * references.quantile_p(n, count, references.QUANTILE, above=False))
        for unit, n in beaten.items()
    }
    needless = [str(unit) for unit, p_value in p_values.items() if p_value < SIGNIFICANT]
    return Measurement(
        references.as_value(min(p_values.values())),
        {"needless": needless, "n_random": count},
        lambda: f"{len(needless)} of {len(changes)} {few.level.name} are seen to do no more than random ones.",
        n_items=few.n_prompts,
        tables=[Table("unit", change=changes, n_beaten=beaten, p_value=p_values)],
    )


if __name__ == "__main__":
    main(measure)
