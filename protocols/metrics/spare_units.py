"""How much of the claim can go

A claim of nearly all units is needed and enough, and says nothing. Here its units are ranked on other prompts, and
taken out of the circuit with the weakest first. The value is the share that can go while faithfulness stays within
0.05, which a bisection finds. If the circuit keeps next to nothing, they are taken out of the whole model instead.

Establishes: that the claim is not lean, if the value is over a half.

Does not establish: that each unit which stays is needed. A backup can go, since it acts only when another has failed.

Source: Wang et al. 2022; Shi et al. 2024.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence

from circuit_assay import Estimate, Experiment, Measurement, main, metric, shown_as
from circuit_assay.protocols.metrics import rival
from circuit_assay.unstable import MOST_UNITS, Run, Unit, ablated, alone, attributions, points

WITHIN = 0.05
LEAST_KEPT = 0.2  # In a circuit that keeps less, every unit would look spare.
_MOST_PATCHED = 40  # of edges, neurons or features. More are ranked by attribution.

Without = Callable[[Experiment, Collection[Unit]], Run]


@shown_as("share of the units that can go")
@metric("spare_units", "R6", headline="spare_share", null=None)
def measure(experiment: Experiment) -> Measurement:
    experiment.require_gap()
    searching, tested = rival.apart_for_search(experiment)
    is_alone = abs(searching.faithfulness(alone(searching)).point) >= LEAST_KEPT
    without: Without = (lambda one, gone: alone(one, without=gone)) if is_alone else ablated
    parts = _parts_of(searching)
    ranked, whole = (
        _weakest_first(searching, list(parts), without),
        tested.universe_effect() if is_alone else tested.gap,
    )

    def change(count: int) -> Estimate:
        return (without(tested, frozenset().union(*ranked[:count])) - without(tested, ())).share_of(whole)

    most = len(ranked) // 2 + 1  # The bisection tries so many first, so the value is over a half just if they can go.
    n_spare = bisect_left(range(len(ranked) + 1), True, lo=1, key=lambda count: abs(float(change(count))) > WITHIN) - 1
    measured = "its faithfulness" if is_alone else "the model's share of the gap"
    return Measurement(
        Estimate.fixed(n_spare / len(ranked), 1),
        {
            "n_spare": n_spare,
            "n_most": most,
            "change_without_most": change(most),
            "measured_as": measured,
            "spare": [parts[part] for part in ranked[: min(n_spare, MOST_UNITS)]],
        },
        lambda: f"{n_spare:,} of the {len(ranked):,} {tested.level.name} can go, with {measured} within {WITHIN}.",
        n_items=tested.n_prompts,
    )


def _parts_of(experiment: Experiment) -> dict[frozenset[Unit], str]:
    """Name what can go by itself. A direction that is claimed at many sites is one part."""
    if experiment.level.ranks_units:
        return {frozenset([unit]): str(unit) for unit in experiment.units}
    return {frozenset(own): role.name for role in experiment.circuit.roles if (own := experiment.level.members(role))}


def _weakest_first(experiment: Experiment, parts: Sequence[frozenset[Unit]], without: Without) -> list[frozenset[Unit]]:
    """A part is taken out first and last. The one misses a part that has a stand-in, and the other a chain's link."""
    every = set(experiment.units)
    if len(parts) > (MOST_UNITS if experiment.level.has_few_units else _MOST_PATCHED) and experiment.level.ranks_units:
        scores = attributions(experiment)
        return sorted(parts, key=lambda part: sum(abs(scores.get(unit, 0)) for unit in part))
    full, empty = without(experiment, ()), without(experiment, every)
    sizes = points(
        (full - without(experiment, part)).mean_absolute + (without(experiment, every - part) - empty).mean_absolute
        for part in parts
    )
    return [parts[index] for index in sizes.round(6).argsort(kind="stable")]


if __name__ == "__main__":
    main(measure)
