"""Faithfulness

The circuit runs alone: every unit outside it takes its value from the twin's run. The value is the score that is left,
on a scale from no unit (0) to the whole model (1). It is not applicable if all units together carry under a tenth of
the gap.

Establishes: how far the claim, at its own level, suffices for the score, and how near it stays to the model's
prediction as a whole.

Does not establish: that the model needs it or works that way. Another corruption may give another value.

Source: Wang et al. 2022; Hanna et al. 2024.
"""

import numpy as np

from circuit_assay import Estimate, Experiment, Measurement, Table, main, metric
from circuit_assay.unstable import Run, Score, row_of

TOO_GOOD = 1.1
BEATS_THE_MODEL = "The circuit beats its model, so it has left out what works against the answer."
WORST = 5  # prompts are listed


@metric("faithfulness", "F1")
def measure(experiment: Experiment) -> Measurement:
    sites, clean, empty = experiment.sites(), experiment.clean, experiment.alone([])
    alone = experiment.alone(sites)
    kept, universe_share = experiment.faithfulness(alone), (clean - empty).share_of(experiment.gap)
    return Measurement(
        kept,
        {
            "full_score": clean.score,
            "empty_score": empty.score,
            "circuit_score": alone.score,
            "necessity": experiment.noising(sites),
            "kl": lambda: -experiment.scored_by(Score.KL).alone(sites).score,
            "top_agreement": lambda: experiment.scored_by(Score.AGREEMENT).alone(sites).score.rate(),
            "universe_share": universe_share,
            "n_units": len(experiment.units),
        },
        lambda: _reading(experiment, kept, universe_share),
        warnings=lambda: [BEATS_THE_MODEL] if float(kept) > TOO_GOOD else [],
        tables=[_worst_prompts(experiment, alone)],
    )


def _reading(experiment: Experiment, kept: Estimate, universe_share: Estimate) -> str:
    count, name = len(experiment.units), experiment.level.name
    subject = f"the {count:,} {name} keep" if count > 1 else f"the {experiment.level.unit} keeps"
    universe = f"all {name} that are not free" if experiment.free else f"all {name}"
    size = f", which is {universe_share:z.0%} of the gap" if experiment.gap.differs_from_zero else ""
    return f"Alone, {subject} {kept:z.0%} of the effect of {universe}{size}."


def _worst_prompts(experiment: Experiment, alone: Run) -> Table:
    """List the prompts on which the circuit falls furthest below its model, by their numbers and texts."""

    def scores(run: Run) -> dict[str, float]:
        firsts = experiment.selection.firsts  # A copy would only repeat a line.
        rows = firsts[np.argsort((alone - experiment.clean).terms[firsts], kind="stable")[:WORST]]
        texts = {row: row_of(experiment.examples[row], experiment.prompts.encoder)["clean"] for row in rows}
        return {f"{experiment.numbers[row]}: {text}": run.score.values[row] for row, text in texts.items()}

    return Table("worst_prompt", circuit_score=lambda: scores(alone), full_score=lambda: scores(experiment.clean))


if __name__ == "__main__":
    main(measure)
