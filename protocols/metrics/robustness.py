"""Do the answers survive other reasonable choices?

The claim's N and F are taken under each score that the prompts allow and each ablation but zero, and with each other
kind of twin that the task has. A choice contradicts the default if its interval lies on the other side of the review's
threshold, and clear of the default's interval. The value is the share of the choices that do not.

Establishes: a fail names a choice on which it hangs whether the claim is needed or enough.

Does not establish: that the claim is needed or enough, since a no can be robust too. On few prompts the intervals are
wide, and contradict little.

Source: Simonsohn et al. 2020; Miller et al. 2024.
"""

from typing import Annotated

from circuit_assay import (
    Estimate,
    Experiment,
    Measurement,
    NotApplicable,
    Option,
    Table,
    at_least,
    main,
    metric,
    shown_as,
)
from circuit_assay.protocols.metrics import needed_and_enough
from circuit_assay.protocols.support.robustness.choices import check_variants, shares_by_choice
from circuit_assay.protocols.support.robustness.contradictions import Comparison
from circuit_assay.unstable import Ablation, plain_numbers

VARY = Option(
    "Further choices for `robustness`: positions, bos, the twins shuffle and noise, or a file of prompts or a task "
    "with other twins.",
    check=check_variants,
)


@shown_as("share of the choices that agree", figures="figures.choices:specification_curve")
@metric("robustness", "R5", passes=at_least(1), null=None)
def measure(
    experiment: Experiment, ablation: Ablation = "twin", vary: Annotated[tuple[str, ...], VARY] = ()
) -> Measurement:
    experiment.require_gap()
    by_choice, defaults = shares_by_choice(experiment, ablation, vary)
    table = Table("choice", **by_choice)
    quantities = {**needed_and_enough.both(experiment, ablation), **defaults}
    comparison = Comparison(*plain_numbers(Measurement(experiment.gap, quantities, tables=[table])))
    if not comparison.shares:
        raise NotApplicable("Neither N nor F has a value under the default and another choice. Use more prompts.")
    return Measurement(
        Estimate.fixed(comparison.agreeing, 1),
        quantities | {"n_choices": len(comparison.choices), "matters_most": comparison.weightiest.named},
        lambda: f"{comparison.agreeing:.0%} of {len(comparison.choices)} choices agree. {comparison.weightiest}",
        tables=[table],
    )


if __name__ == "__main__":
    main(measure)
