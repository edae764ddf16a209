"""Which figures a run's results allow: those of the claim, and those that its metrics declare."""

from collections.abc import Iterator, Mapping
from functools import partial

from ...circuits.circuit import Circuit
from ...evaluation.scripts import appearance_of, in_protocols
from ..groups import ResultGroup
from .canvas import Plot
from .diagram import circuit_diagram
from .maps import by_position, heat_map, on_image
from .wiring import MOST_COLOURED, graph_around, layer_counts, wiring_diagram


def figures_of(group: ResultGroup) -> list[Plot]:
    own, widths = list[Plot](), dict[str, float | None]()
    for result in group.results:
        shown, grid = appearance_of(result), result.layout.get("values")
        widths |= result.quantities.get(shown.arrow_widths or "", {})
        if shown.figures:
            own += in_protocols(shown.figures)(result, group)
        elif grid and grid.axes and result.value is not None:
            drawn = {name for name, place in result.layout.items() if place.in_grid}
            own.append(
                Plot.of(result, on_image if "image" in drawn else by_position if "panels" in drawn else heat_map)
            )
    plots = {plot.name: plot for plot in (*_of_claim(group, widths), *own)}
    if "supernodes" in plots:  # which are the claim's roles
        plots.pop("circuit", None)
    return list(plots.values())


def _of_claim(group: ResultGroup, widths: Mapping[str, float | None]) -> Iterator[Plot]:
    if (circuit := group.claim) and circuit.has_roles and "directions" not in group.circuit:
        caption = "Each box is a role, and each arrow a claimed pathway." if circuit.pathways else "Each box is a role."
        if circuit.pathways and widths.keys().isdisjoint(map(str, circuit.pathways)):
            caption += " Path patching or an audit measures them."
        yield Plot("circuit", "The circuit by role", caption, partial(circuit_diagram, circuit, widths))
    if circuit and group.identity["level"] == "edges":
        yield from _of_edges(circuit, widths, group.circuit.get("scores", {}))


def _of_edges(circuit: Circuit, widths: Mapping[str, float | None], of_file: Mapping[str, float]) -> Iterator[Plot]:
    edges = circuit.claimed_edges(graph_around(circuit)) if circuit.is_wired else []
    is_measured = any(str(edge) in widths for edge in edges)
    sizes = {edge: abs((widths if is_measured else of_file).get(str(edge)) or 0) for edge in edges}
    source = "its attribution on these prompts" if is_measured else "its score in the file"
    caption = "Heads are named layer.head, and the colour is the input that an edge enters."
    if any(sizes.values()):
        caption += f" Its width follows the size of {source}."
        caption += f" All but the strongest {MOST_COLOURED} are faint." if len(edges) > MOST_COLOURED else ""
    if edges:
        yield Plot("edges", "The circuit's edges", caption, partial(wiring_diagram, sizes))
    if len(edges) > MOST_COLOURED:
        yield Plot("layers", "Edges between layers", "How many edges are claimed.", partial(layer_counts, edges))
