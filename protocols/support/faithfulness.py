"""Find the prompts on which a circuit falls furthest below its model."""

import numpy as np

from circuit_assay.common.experiment.experiment import Experiment
from circuit_assay.common.prompts.scores import row_of
from circuit_assay.common.stats.effects import Effect

_WORST = 5


def worst_prompts(experiment: Experiment, lead: Effect) -> dict[str, int]:
    """Map the number and text of each prompt on which the lead is lowest to its index among the scores."""
    firsts = experiment.selection.firsts  # A copy would only repeat a line.
    rows = firsts[np.argsort(lead.terms[firsts], kind="stable")[:_WORST]]
    texts = (row_of(experiment.examples[row], experiment.prompts.encoder)["clean"] for row in rows)
    return {f"{experiment.numbers[row]}: {text}": row for row, text in zip(rows, texts, strict=True)}
