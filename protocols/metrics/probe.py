"""Is a variable represented here, and is it used?

A linear probe is fitted to --variable at --site on half of the rows, and tested on the others. Beside its accuracy
stand those on a control task and in the untrained model. The variable is then erased by LEACE, and a fresh probe looks
for it. The value is the share of the gap that is lost by the erasure, against random erasers of the same rank. With
several layers, the one that is read best on the first half is erased. A claimed direction can give the site.

Establishes: whether the variable can be read linearly there, and apart from that, whether the model needs it there.

Does not establish: that the model has no copy of it at other tokens, or in a form that is not linear. An eraser
also takes away whatever goes together with the variable in these rows.

Source: Hewitt and Liang 2019; Belrose et al. 2023.
"""

import math

from circuit_assay import Estimate, Experiment, Measurement, Null, Table, above, main, metric, shown_as
from circuit_assay.protocols.support.probe import READABLE, USED, Probing
from circuit_assay.unstable import intervals


@shown_as("share of the gap lost by erasing it", rows="accuracy of a probe")
@metric(
    "probe",
    "V5",
    headline="share_lost",
    passes=above(USED),
    null=Null(is_like_claim=True),
    circuit="optional",
    further_flags=("site", "at", "n_null"),
)
def measure(experiment: Experiment) -> Measurement:
    probing = Probing(experiment)
    test, chance = probing.test, 1 / len(probing.classes)
    accuracy, left, lost = probing.accuracy(), probing.accuracy_when_erased(), probing.lost(probing.eraser)
    has_gap, least = test.gap.differs_from_zero, chance + READABLE * (1 - chance)
    is_left = (left - chance).differs_from_zero and float(left) > chance

    def reading() -> str:
        (low, high), (least_lost, most_lost) = (own or (-math.inf, math.inf) for own in intervals([accuracy, lost]))
        can = "can be" if low > least else "cannot be" if high <= least else "may be"
        read = f"The variable {probing.variable} {can} read at {probing.site}, with an accuracy of {accuracy:.2f}."
        if not has_gap:
            return read
        if most_lost > USED or is_left:
            use = "It is used there" if least_lost > USED else "Its use is unclear"
            return f"{read} {use}: erasing it loses {lost:z.0%} of the gap."
        if (size := float(lost.mean_absolute)) > USED:
            return f"{read} It does not help there: erasing it moves scores by {size:.0%} of the gap, but both ways."
        return f"{read} It is not used there: erasing it loses {lost:z.0%} of the gap."

    return Measurement(
        lost if has_gap else Estimate.fixed(float("nan"), 1),
        {
            "variable": probing.variable,
            "site": str(probing.site),
            "accuracy": accuracy,
            "chance": chance,
            "least_accuracy": least,
            "control_accuracy": probing.accuracy_on_control_task,
            "untrained_accuracy": probing.accuracy_when_untrained,
            "erased_accuracy": left,
            "is_erased": not is_left,
        },
        reading,
        n_items=test.n_prompts,
        warnings=[f"A fresh probe still finds the variable after the erasure ({left:.2f})."] * is_left,
        tables=[Table("layer", accuracy=probing.by_layer)] * bool(probing.by_layer),
        no_value=None
        if has_gap
        else "Twins with another value of the variable score the same, so no use can be measured.",
        controls=lambda indices: [probing.lost(probing.random_eraser(index)) for index in indices],
    )


if __name__ == "__main__":
    main(measure)
