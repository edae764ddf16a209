"""The claim against a search of the same size

Random circuits are a weak opponent, since anything that was searched for beats them. Here as many units as the claim
has are discovered on other prompts. The value is the claim's faithfulness minus theirs, on the same prompts and with
both at all positions. The rival of a direction is found by alignment search, at the same site and position.

Establishes: whether a search that knows nothing of the claim keeps more of the effect with as many units, and how many
of the same units it finds.

Does not establish: that no better circuit exists, or that the rival is the better explanation.

Source: Hanna et al. 2024; Geiger et al. 2023.
"""

from bisect import bisect_right
from typing import Any, NamedTuple

import numpy as np

from circuit_assay import Experiment, Measurement, NotApplicable, Site, main, metric, shown_as
from circuit_assay.unstable import Circuit, Direction, Unit, default_scores

_SEARCH_PROMPTS = 32


@shown_as("the claim's faithfulness − its rival's")
@metric("rival", "R2", headline="faithfulness_difference", null=None)
def measure(experiment: Experiment) -> Measurement:
    rival = _rival_of(experiment)
    tested = rival.tested
    runs = tested.alone(tested.sites()), tested.alone(rival.sites)
    own, theirs = map(tested.faithfulness, runs)
    return Measurement(
        (runs[0] - runs[1]).share_of(tested.universe_effect()),
        {
            "faithfulness": own,
            "rival_faithfulness": theirs,
            # A circuit that beats its model is no more faithful for it.
            "capped_difference": own.map(lambda one, other: np.minimum(one, 1) - np.minimum(other, 1), theirs),
            **rival.details,
        },
        lambda: f"The claim keeps {own:z.0%} of the effect, and the rival {theirs:z.0%}. {rival.overlap}",
        n_items=tested.n_prompts,
        by_construction=tested.level.ranks_units
        and len({*tested.units, *tested.free}) == tested.level.size(tested.graph),
        positions="declared" if tested.circuit.labels else "all",
    )


class Rival(NamedTuple):
    """What the search found."""

    tested: Experiment  # It has the claim, and the prompts that the search did not see.
    sites: list[Site]
    details: dict[str, Any]
    overlap: str  # This says in a sentence how alike the two are.


def _rival_of(experiment: Experiment) -> Rival:
    experiment.require_gap()
    if experiment.level.ranks_units:
        return _of_units(*apart_for_search(experiment.with_circuit(experiment.circuit.everywhere())))
    return _of_direction(*apart_for_search(experiment))


def apart_for_search(experiment: Experiment) -> tuple[Experiment, Experiment]:
    """Return prompts to rank on, and others to test on. A task makes further ones, and a file gives up to half."""
    count = min(_SEARCH_PROMPTS, experiment.n_prompts)
    if others := experiment.drawn_apart("rival", count, least=count / 2):
        return others, experiment
    return experiment.split(experiment.distinct.rows, min(_SEARCH_PROMPTS, experiment.n_prompts // 2))


def _of_units(searching: Experiment, tested: Experiment) -> Rival:
    level, free, size = tested.level, set(tested.free), len(tested.units)
    method, universe, per_prompt = default_scores(searching.with_circuit(Circuit.of(tested.graph.heads)))
    order = np.argsort(-abs(per_prompt.mean(0)), kind="stable")
    ranked = [universe[index] for index in order if universe[index] not in free]

    def best(count: int) -> list[Unit]:
        return [unit for unit in level.connected([*ranked[:count], *free]) if unit not in free]

    # Edges on no path do not count towards the size, so the ranking is cut where it gives as many as the claim has.
    units = best(bisect_right(range(len(ranked) + 1), size, lo=min(size, len(ranked)), key=lambda n: len(best(n))) - 1)
    n_shared = len(set(units).intersection(tested.units))
    details: dict[str, Any] = {"method": method, "n_search_prompts": searching.n_prompts, "n_rival_units": len(units)}
    details |= {"n_shared": n_shared, "only_in_rival": list(map(str, sorted(set(units) - set(tested.units), key=str)))}
    overlap = f"It has {n_shared:,} of the claim's {size:,} {level.name if size > 1 else level.unit}."
    return Rival(tested, list(map(Site, units)), details, overlap)


def _of_direction(searching: Experiment, tested: Experiment) -> Rival:
    from circuit_assay.protocols.support.readings import train_directions

    tested.engine.require_twins()
    (unit, at), *others = tested.sites()
    if others:
        raise NotApplicable("The search finds one direction at one site and position. Test each by itself.")
    assert isinstance(unit, Direction)
    own = unit.subspace
    rank, width = own.rows.shape
    widths = {Site(unit.basis, at): width}
    (rows,) = train_directions(searching.engine, searching.rows, widths, rank, tested.settings.seed)
    cosine = float(np.linalg.svdvals(rows @ np.linalg.qr(own.rows.T).Q).mean())
    details = {"method": "das", "n_search_prompts": searching.n_prompts, "cosine": cosine}
    overlap = f"The {'cosine' if rank == 1 else 'mean cosine of the angles'} between them is {cosine:.2f}."
    return Rival(tested, [Site(Direction.of(own.point, "rival", rows), at)], details, overlap)


if __name__ == "__main__":
    main(measure)
