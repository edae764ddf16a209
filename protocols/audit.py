"""Audit

Run the review, the nine protocols, the hypothesis tests, `diagnose` and the single metrics.

Each finished metric is cached, so an interrupted audit goes on where it stopped.
"""

from circuit_assay import load_metric, main
from circuit_assay.protocols import NUMBERED, review
from circuit_assay.unstable import About, Assay, Suite, all_protocols

SINGLE = ("faithfulness", "faithfulness_curve", "strongest_units", "diagnose", "completeness", "task_gap")
TABLE: list[Assay] = [
    *map(load_metric, (*NUMBERED, "head_map")),
    *all_protocols(),
    *map(load_metric, SINGLE),
    *review.AS_THEY_ARE,
]
PROTOCOL = Suite("audit", About.of(__doc__), TABLE, review.is_wanted, review.REVIEWER, quick=(12, 3))

if __name__ == "__main__":
    main(PROTOCOL)
