"""An attribution graph's links, as they are predicted and as they are measured."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from matplotlib.figure import Figure

from circuit_assay.common.report.figures.canvas import Plot
from circuit_assay.common.report.figures.diagram import HELPS, HINDERS, diagram, signed
from circuit_assay.common.report.groups import ResultGroup
from circuit_assay.unstable import OUTPUT, Circuit, MetricResult, Pathway

_CLEAR = 0.1  # A measured change of this size is drawn even where the graph has no link.


def links(result: MetricResult, group: ResultGroup) -> Iterator[Plot]:
    caption = f"Each box is a supernode of the attribution graph. {result.reading}"
    if claim := group.claim:
        yield Plot("supernodes", "Links, predicted and measured", caption, partial(_links, claim, result))


def _links(circuit: Circuit, agreement: MetricResult) -> Figure:
    """Draw each link of an attribution graph, and each clear effect for which it has no link."""
    assert circuit.pinned_graph
    found, links = agreement.quantities, (Pathway(one.sender, one.receiver) for one in circuit.pinned_graph.predictions)
    sizes = {link: (found["predicted_per_link"][str(link)], found["measured_per_link"][str(link)]) for link in links}
    shown = {link: own for link, own in sizes.items() if link in circuit.pathways or abs(own[1]) >= _CLEAR}
    labels = {link: " / ".join(map(signed, own)) for link, own in shown.items()}
    largest = max([1, *(abs(measured) for link, (_, measured) in shown.items() if link.receiver == OUTPUT)])
    effects = {str(link): -own / (largest if link.receiver == OUTPUT else 1) for link, (_, own) in shown.items()}
    notes = [
        f"Numbers: predicted / measured change when the sender is ablated, with attention {found['attention']}.",
        "A supernode's change is a share of its activation, and the logit's is in logits.",
    ]
    words = {HELPS: "excites", HINDERS: "inhibits"}
    return diagram(replace(circuit, pathways=tuple(shown)), effects, labels, words, notes)
