"""Is the direction only the answer itself?

The direction takes the twin's value, while every head and MLP is held as it is on the prompt. What is then lost has
gone straight to the logits. The value is that as a share of the direction's whole effect, and is near 1 or above for
the answers' own unembedding.

Establishes: a pass shows that later parts of the model read the direction, so that it is a step towards the answer.

Does not establish: that the direction matters. Any direction after the last layer fails, whatever it means.

Source: Pearl 2001; Wang et al. 2022.
"""

from circuit_assay import Experiment, Measurement, NotApplicable, Site, below, main, metric, shown_as
from circuit_assay.unstable import LOGITS, Direction, Signal, mlp


@shown_as("share of the effect on the direct path")
@metric("direct_path", "V4", passes=below(0.9), null=None, levels=("directions",))
def measure(experiment: Experiment) -> Measurement:
    graph, clean, sites = experiment.graph, experiment.clean, experiment.sites()
    if not (graph.mlps or experiment.model.takes_edges(LOGITS)):
        raise NotApplicable(f"The MLPs of {experiment.model.name} cannot be held, so the direct path is unknown.")
    points = {unit.subspace.point for unit, _ in sites if isinstance(unit, Direction)}
    # A direction among neurons reaches the stream only through their MLP.
    running = {mlp(point.layer) for point in points if point.signal == Signal.NEURONS}
    held = clean.patch((Site(node) for node in graph.senders[1:] if node not in running), clean)
    lost, direct = experiment.noising(sites), (clean - held.patch(sites, experiment.twin)).share_of(experiment.gap)
    share = direct / lost.as_divisor("The direction's effect cannot be told from 0, so it has no path to speak of.")
    return Measurement(
        share,
        {"noising": lost, "direct": direct},
        lambda: f"The direction carries {lost:z.0%} of the gap, and {share:z.0%} of that goes straight to the logits.",
    )


if __name__ == "__main__":
    main(measure)
