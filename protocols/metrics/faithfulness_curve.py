"""The faithfulness curve

The best 0.1% to 100% of the units, by the scores in the circuit's file, run alone. Edges that lead from or to nowhere
are dropped. The value, CPR, is the area under F when the units are ranked by how much they help. CMD is the area under
|1 − F| when they are ranked by the size of their score, and is best at 0. A random ranking stands beside them.

Establishes: how well the scores order the model's units, whichever size is then chosen.

Does not establish: that the circuit which the file marks is faithful. The areas are mostly those of the largest sizes.

Source: Mueller et al. 2025 (MIB).
"""

from collections.abc import Sequence

import numpy as np

from circuit_assay import Estimate, Experiment, Measurement, NotApplicable, Site, Table, main, metric, shown_as
from circuit_assay.unstable import Unit, prepare, stack

SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
_FOR_SIGN = 8  # So many units of each sign are corrupted to find out which sign helps.


@shown_as("area under the curve (CPR)", figures="figures.curves:by_size")
@metric("faithfulness_curve", "F2", headline="cpr", null=None, everywhere=True, reads_scores=True, ranks_units=True)
def measure(experiment: Experiment) -> Measurement:
    scores, name = _scored_units(experiment), experiment.level.name
    sign, total = _helpful_sign(experiment, scores), len(experiment.universe) - len(experiment.free)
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


class Curve:
    """The faithfulness at each of `SHARES`. A ranking of only some units gives only the points that it reaches."""

    def __init__(self, experiment: Experiment, ranked: Sequence[Unit]) -> None:
        level, free = experiment.level, experiment.free
        total = level.size(experiment.graph) - len(free)
        self.kept: dict[str, Estimate] = {}
        self.sizes: dict[str, int] = {}
        for share in SHARES:
            if (count := round(1000 * share) * total // 1000) <= len(ranked):
                units = set(level.connected([*ranked[:count], *free])).difference(free)
                run = experiment.clean if count == total else experiment.alone(map(Site, units))
                self.kept[f"{share:.1%}"], self.sizes[f"{share:.1%}"] = experiment.faithfulness(run), len(units)

    def area(self, distance: bool = False) -> Estimate:
        """Return the area under F, or under |1 − F|, by the trapezoid rule over the nominal shares."""
        heights = stack(abs(1 - kept) if distance else kept for kept in self.kept.values())
        return heights.map(lambda values: np.trapezoid(values, SHARES, axis=1))


def _scored_units(experiment: Experiment) -> dict[Unit, float]:
    """Return the scores that the circuit's file gives to the level's units, leaving out the free ones."""
    scores, free = experiment.circuit.scores, set(experiment.free)
    every = ((unit, experiment.ranking.score_of(unit, scores)) for unit in experiment.universe if unit not in free)
    found = {unit: score for unit, score in every if score is not None}
    if len(set(found.values())) < 2:
        raise NotApplicable(
            f"The circuit's file has no scores that rank its {experiment.level.name}. Use a file from EAP-IG or "
            f"auto-circuit, or one that `circuit-assay discover --level {experiment.level.name}` writes."
        )
    return found


def _helpful_sign(experiment: Experiment, scores: dict[Unit, float]) -> int:
    """Tools differ in which sign they give a unit that helps, so corrupt the strongest of each sign and compare."""
    ranked = sorted(scores, key=scores.__getitem__)
    ends = {-1: ranked[:_FOR_SIGN], 1: ranked[-_FOR_SIGN:]}
    ends = {sign: [unit for unit in units if scores[unit] * sign > 0] for sign, units in ends.items()}
    lost = {sign: experiment.noising(map(Site, units)) for sign, units in ends.items() if units}
    prepare(lost.values())
    return max(lost, key=lambda sign: float(lost[sign]))


if __name__ == "__main__":
    main(measure)
