"""Do an attribution graph's links predict what ablation does?

Each supernode is ablated on the graph's own prompt. Its effects on the top logit and on each later supernode are set
against those that the links predict. A supernode's change is a share of its activation, and the logit's is a share of
the largest change in it. The value is 1 - sum |predicted - measured| / sum (|predicted| + |measured|).

Establishes: that the real model responds to these ablations as the graph says, and that other features which fire as
strongly would not.

Does not establish: that the supernodes mean what their labels say, or that the graph holds on any other prompt.

Source: Ameisen et al. 2025.
"""

from typing import Annotated

from circuit_assay import Estimate, Experiment, Measurement, NotApplicable, Table, above, main, metric, shown_as
from circuit_assay.unstable import supernodes

LEAST_CHANGE = 0.1  # of the logit. Smaller changes are not scaled up, or noise would count as much as an effect.


@shown_as("agreement of predicted and measured effects", figures="figures.supernodes:links")
@metric("graph_agreement", "G2", passes=above(0.5), levels=("features",), takes_graph_prompt=True)
def measure(experiment: Experiment, freeze_attention: Annotated[bool, supernodes.FREEZE] = False) -> Measurement:
    links = supernodes.links_of(experiment, freeze_attention)
    into_logit = [link for link in links if link.receiver == supernodes.LOGITS]
    largest = max(LEAST_CHANGE, *(abs(size) for link in into_logit for size in (link.predicted, link.measured)))

    def scaled(link: supernodes.Link, size: float) -> float:
        return abs(size) / (largest if link.receiver == supernodes.LOGITS else 1)

    errors = {link: scaled(link, link.predicted - link.measured) for link in links}
    if not (whole := sum(scaled(link, link.predicted) + scaled(link, link.measured) for link in links)):
        raise NotApplicable("The links predict no effect, and ablation has none.")
    attention = "frozen" if freeze_attention else "free"
    worst = max(errors, key=errors.__getitem__)
    is_idle = all(abs(link.measured) < LEAST_CHANGE for link in into_logit)
    return Measurement(
        Estimate.fixed(1 - sum(errors.values()) / whole, 1),
        {"attention": attention},
        lambda: (
            f"With attention {attention}, the links are furthest off for {worst}, "
            f"where they predict {worst.predicted:z.2f} and ablation gives {worst.measured:z.2f}."
        ),
        tables=[
            Table(
                "link",
                predicted={link: link.predicted for link in links},
                measured={link: link.measured for link in links},
            )
        ],
        no_pass=lambda: f"no supernode moves the logit by {LEAST_CHANGE}" if is_idle else None,
        positions="declared",
    )


if __name__ == "__main__":
    main(measure)
