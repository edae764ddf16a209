"""The faithfulness curve

The best 0.1% to 100% of the units, by the scores in the circuit's file, run alone. Edges that lead from or to nowhere
are dropped. The value, CPR, is the area under F when the units are ranked by how much they help. CMD is the area under
|1 − F| when they are ranked by the size of their score, and is best at 0. A random ranking stands beside them.

Establishes: how well the scores order the model's units, whichever size is then chosen.

Does not establish: that the circuit which the file marks is faithful. The areas are mostly those of the largest sizes.

Source: Mueller et al. 2025 (MIB).
"""

from circuit_assay import Estimate, Experiment, Measurement, Table, main, metric
from circuit_assay.protocols.support.faithfulness_curve import Curve, helpful_sign, scored_units


@metric("faithfulness_curve", "F2", headline="cpr", null=None, everywhere=True, reads_scores=True, ranks_units=True)
def measure(experiment: Experiment) -> Measurement:
    scores, name = scored_units(experiment), experiment.level.name
    sign, total = helpful_sign(experiment, scores), len(experiment.universe) - len(experiment.free)
    convention = "positive" if sign > 0 else "negative"
    by_size = Curve(experiment, sorted(scores, key=lambda unit: -abs(scores[unit])))
    absolute = Table("share", absolute=by_size.kept, n_units_absolute=by_size.sizes)
    if len(scores) < total:
        return Measurement(
            Estimate.fixed(float("nan"), experiment.n_prompts),
            {"helpful_scores": convention},
            tables=[absolute],
            no_value=f"The file scores {len(scores):,} of the {total:,} {name}, and the areas need all. The points "
            "that it reaches are given, and hold if the file has the strongest.",
        )
    signed = Curve(experiment, sorted(scores, key=lambda unit: -sign * scores[unit]))
    chance = Curve(experiment, experiment.rng("ranking").sample(list(scores), total))
    cpr, cmd, random_cpr = signed.area(), by_size.area(distance=True), chance.area()
    return Measurement(
        cpr,
        {"cmd": cmd, "random_cpr": random_cpr, "random_cmd": chance.area(distance=True), "helpful_scores": convention},
        lambda: (
            f"CPR is {cpr:z.2f}, against {random_cpr:z.2f} for a random ranking, and CMD is {cmd:z.2f}. "
            f"A run shows that helpful {name} have {convention} scores in this file."
        ),
        tables=[
            Table("share", signed=signed.kept, n_units_signed=signed.sizes, **absolute.columns, random=chance.kept)
        ],
    )


if __name__ == "__main__":
    main(measure)
