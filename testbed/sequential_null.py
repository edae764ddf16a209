"""A protocol's sequential p-value on simulated values of three metrics.

The values share half their variance. A random circuit's have mean 0, and so has a claim with no lead.
"""

import numpy as np

from circuit_assay.common.evaluation import null
from circuit_assay.common.evaluation.joint import joint_null
from circuit_assay.common.evaluation.results import MetricResult
from circuit_assay.common.evaluation.scripts import find_script
from circuit_assay.common.stats import sequential

HIGHER = find_script("cate")
BLANK = dict.fromkeys(("metric", "id", "model", "task", "headline", "title"), "x") | {"n_prompts": 50}


def simulated(rng: np.random.Generator, lead: float, threshold: float, n_null: int | None) -> tuple[float, float]:
    """The p-value, and the random circuits that a metric was run on."""
    values = (rng.normal(size=1 + sequential.MOST) + rng.normal(size=(3, 1 + sequential.MOST))) / 2**0.5
    values[:, 0] += lead
    results, runs = [], []
    for own, *others in values:
        count = n_null or 0
        while not n_null and (wanted := sequential.next_count(np.array(others[:count]) >= own)):
            count = wanted
        summary = null.summary(HIGHER, own, np.array(others[:count]), 50, is_sequential=not n_null)
        results.append(MetricResult(**BLANK, comparison=">", threshold=threshold, null=summary))
        runs.append(count)

    def further(row: int, circuits: list[int]) -> np.ndarray:
        runs[row] += len(circuits)
        return values[row, 1:][circuits]

    return joint_null(results, n_null, further).p_value, np.mean(runs)


def sample(draws: int, lead: float, threshold: float, n_null: int | None = None) -> np.ndarray:
    rng = np.random.default_rng(0)
    return np.array([simulated(rng, lead, threshold, n_null) for _ in range(draws)]).T
