"""An edge circuit, drawn on the model's own grid and flowing down the page."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ...circuits.circuit import Circuit
from ...units.graph import WHOLE, Edge, Graph, Kind, Node
from .canvas import BLUE, GREEN, GREY, INK, ORANGE, canvas, colour_bar, mesh
from .lanes import kept_apart

MOST_COLOURED = 60
_INPUTS = {"q": (BLUE, "query"), "k": (ORANGE, "key"), "v": (GREEN, "value"), WHOLE: (GREY, "MLP or logits")}
_MOST_WRITTEN = 26  # layers, for counts to fit their cells
_ACROSS = -0.06, 1.1
_ABREAST = 12  # heads that fit in a row of the narrowest figure


def graph_around(circuit: Circuit) -> Graph:
    """A result does not hold its model's shape, and a drawing needs only one that is large enough."""
    return Graph.uniform(1 + max(node.layer for node in circuit.nodes), 1 + max(node.head for node in circuit.nodes))


def wiring_diagram(sizes: Mapping[Edge, float]) -> Figure:
    """Of many edges the strongest stand out, or all are faint if none is known to be."""
    nodes = {node for edge in sizes for node in edge[:2]}
    abreast = max(_ABREAST, *Counter(node[:2] for node in nodes).values())
    places = _places(nodes, abreast)
    depth, largest = max(y for _, y in places.values()), max(sizes.values())
    figure = canvas(0.6 * abreast, 1.3 + (height := min(0.6 * depth, max(8, 0.3 * depth))))
    inch = np.array([(_ACROSS[1] - _ACROSS[0]) / figure.get_figwidth(), depth / height])  # in the axes' units
    reaches = {node: inch * (0.06 + 0.035 * len(_name(node)), 0.11) for node in nodes}  # from a box's middle
    axes = figure.subplots()
    axes.set(xlim=_ACROSS, ylim=(depth + 0.5, -0.5))
    axes.set_axis_off()
    ranked = sorted(sizes, key=sizes.__getitem__, reverse=True)
    strong = ranked[:MOST_COLOURED] if largest or len(ranked) <= MOST_COLOURED else []
    for edges, alpha in ((ranked[len(strong) :], min(0.3, 120 / len(ranked))), (strong[::-1], 0.85)):
        widths = [
            0.4 if alpha < 0.5 else 0.7 + 3 * (sizes[edge] / largest) ** 0.5 if largest else 1.1 for edge in edges
        ]
        colours = [to_rgba(_INPUTS[edge.input][0], alpha) for edge in edges]
        arcs = [_arc(edge, places) if alpha < 0.5 else _clear_arc(edge, places, reaches) for edge in edges]
        axes.add_collection(LineCollection(arcs, colors=colours, linewidths=widths))
    joined = {node for edge in strong or ranked for node in edge[:2]}
    for node, place in places.items():
        # On a white box whatever the page's colour, since some edges pass beneath it.
        frame = {"boxstyle": "round,pad=0.25", "facecolor": "white", "edgecolor": GREY, "linewidth": 0.6}
        colour = "black" if node in joined else "#6b737c"
        axes.text(*place, _name(node), ha="center", va="center", fontsize=7.5, color=colour, bbox=frame)
    keys = [Line2D([], [], color=colour, linewidth=2, label=f"into {name}") for colour, name in _INPUTS.values()]
    notes = ["Edges run down the page, and heads are named layer.head."]
    if largest:
        notes.append("A wider edge has a larger absolute score.")
    if strong and len(strong) < len(ranked):
        notes.append(f"Of {len(ranked):,} edges, all but the strongest {len(strong)} are faint.")
    title = textwrap.fill(" ".join(notes), 110)
    figure.legend(handles=keys, loc="outside upper center", ncols=4, title=title, title_fontsize=8)
    return figure


def layer_counts(edges: Sequence[Edge]) -> Figure:
    counts = Counter((edge.sender.layer, edge.receiver.layer) for edge in edges)
    senders, receivers = (sorted(set(layers)) for layers in zip(*counts, strict=True))
    grid = np.array([[counts[sender, receiver] for receiver in receivers] for sender in senders])
    figure = canvas(5.6, min(1.2 + 0.27 * len(senders), 9))
    axes, shades = (
        figure.subplots(),
        LinearSegmentedColormap.from_list("counts", [to_rgba(BLUE, 0), to_rgba(BLUE, 0.8)]),
    )
    cells = mesh(axes, grid, cmap=shades, vmin=0)
    colour_bar(figure, cells, [axes], "claimed edges", ticks=MaxNLocator(5, integer=True))
    for row, column in zip(*np.nonzero(grid), strict=True) if len(receivers) <= _MOST_WRITTEN else ():
        axes.text(column, row, str(grid[row, column]), ha="center", va="center", fontsize=7, color=INK)
    axes.set_yticks(range(len(senders)), ["embed" if layer < 0 else str(layer) for layer in senders])
    last = max(edge.receiver for edge in edges)
    names = ["logits" if last.kind == Kind.LOGITS and layer == last.layer else str(layer) for layer in receivers]
    axes.set_xticks(range(len(receivers)), names, rotation=90 if len(receivers) > 16 else 0)
    axes.tick_params(labelsize=7.5)
    axes.set(xlabel="into layer", ylabel="from layer")
    return figure


def _name(node: Node) -> str:
    return f"{node.layer}.{node.head}" if node.kind == Kind.HEAD else str(node)


def _places(nodes: set[Node], abreast: int) -> dict[Node, tuple[float, float]]:
    """Each stage that has a node gets a row. A head keeps its column if there is room, and MLPs stand aside."""
    rows = {stage: row for row, stage in enumerate(sorted({node[:2] for node in nodes}))}
    columns = {index: n for n, index in enumerate(sorted({node.head for node in nodes if node.kind == Kind.HEAD}))}

    def across(node: Node) -> float:
        if node.kind == Kind.HEAD:
            return 0.86 * (columns[node.head] + 0.5) / len(columns)
        return 0.95 if node.kind == Kind.MLP else 0.43

    stages, apart = defaultdict(list), 0.86 / abreast
    places: dict[Node, tuple[float, float]] = {}
    for node in sorted(nodes):
        stages[node[:2]].append(node)
    for stage, own in stages.items():
        xs = kept_apart(list(map(across, own)), [apart] * (len(own) - 1))
        for number, (node, x) in enumerate(zip(own, xs, strict=True)):
            within = min(max(x, number * apart), 0.86 - (len(own) - 1 - number) * apart)
            places[node] = (within if node.kind == Kind.HEAD else x, rows[stage])
    return places


def _clear_arc(
    edge: Edge, places: Mapping[Node, tuple[float, float]], reaches: Mapping[Node, np.ndarray]
) -> np.ndarray:
    """Take the least detour that passes beneath the fewest boxes, where the edge would seem to end."""
    others = [node for node in places if node not in edge[:2]]
    middles, reach = (np.array([part[node] for node in others]).reshape(-1, 1, 2) for part in (places, reaches))
    rows, found = places[edge.receiver][1] - places[edge.sender][1], []
    for step, side, lift in product(range(25), (1, -1), (0, 0.45, -0.45)):
        arc = _arc(edge, places, (0.012 * step * side, lift * rows), 80)
        is_cut_off = arc[:, 0].min() < _ACROSS[0] or arc[:, 0].max() > _ACROSS[1]
        found.append(((is_cut_off, (abs(arc - middles) < reach).all(2).any(1).sum()), arc))
        if not any(found[-1][0]):
            break
    return min(found, key=lambda tried: tried[0])[1]


def _arc(
    edge: Edge, places: Mapping[Node, tuple[float, float]], detour: tuple[float, float] = (0, 0), points: int = 12
) -> np.ndarray:
    """Bowed, so that it misses the nodes of its own column, and the three inputs of a head stay apart."""
    start, end = np.array(places[edge.sender]), np.array(places[edge.receiver])
    rows, side = end[1] - start[1], {"q": -1, "k": 0, "v": 1}.get(edge.input, 0)
    bow = min(0.07 * np.sqrt(rows - 1), 0.28) * (start[0] == end[0])
    middle = (start + end) / 2 + detour + (bow + 0.025 * side, 0.3 * side * (start[0] != end[0]))
    along = np.linspace(0, 1, points)[:, None]
    return np.asarray((1 - along) ** 2 * start + 2 * along * (1 - along) * middle + along**2 * end)
