"""Read a run through the logit lens."""

from circuit_assay.common.runs import Run
from circuit_assay.common.stats.estimates import Estimate


def lens_scores(run: Run) -> Estimate:
    """Return the mean score that an unpatched run's stream gives after the embedding and after each layer."""
    from circuit_assay.common.engine.readings.direct import logit_lens

    return run.selection.read(logit_lens, run.source).mean()
