"""The circuit drawn by role, flowing down the page. All lengths are in inches.

Rows of boxes have the even numbers. The odd rows between them hold the arrows' labels.
"""

import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise, product
from typing import Any, Literal

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import FancyBboxPatch, PathPatch, Polygon
from matplotlib.path import Path
from matplotlib.textpath import text_to_path

from ...circuits.circuit import OUTPUT, Circuit, Pathway, Role
from ..labels import plain
from .canvas import BLUE, GREY, INK, ORANGE, TEXT_WIDTH, canvas
from .lanes import Slot, arrange, kept_apart

_MOST_NAMED = 12
_POINTS = 8
_LINE, _PADDING, _CLEARANCE, _BEND, _HEAD = 0.155, 0.07, 0.07, 0.26, 0.1
_NARROWEST = 0.7  # a box has room for several arrows' heads
_ABOVE, _BELOW = 0.65, 0.3  # room for the legend, and for a caveat
HELPS, HINDERS = "helps the answer", "works against it"
_IDLE, _UNMEASURED = "next to no effect", "claimed, not measured"
_STYLES: dict[str, tuple[str, Literal["-", "--"]]] = {
    HELPS: (BLUE, "-"),
    HINDERS: (ORANGE, "-"),
    _IDLE: (GREY, "-"),
    _UNMEASURED: (GREY, "--"),
}

_Spans = Mapping[int, tuple[float, float]]  # the top and the bottom of each row


def circuit_diagram(circuit: Circuit, effects: Mapping[str, float | None]) -> Figure:
    labels = {pathway: _label(circuit, pathway, effects.get(str(pathway))) for pathway in circuit.pathways}
    notes = [] if circuit.pathways else ["The claim declares no pathways between its roles."]
    if any(effects.get(str(pathway)) is not None for pathway in circuit.pathways):
        notes.append("Numbers and widths: the share of the gap lost when the pathway is corrupted.")
    if any(_inputs(circuit, pathway) for pathway in circuit.pathways):
        notes.append("Letters: the inputs that a pathway enters (query, key, value).")
    return diagram(circuit, effects, labels, {}, notes)


def diagram(
    circuit: Circuit,
    effects: Mapping[str, float | None],
    labels: Mapping[Pathway, str],
    words: Mapping[str, str],
    notes: Sequence[str],
) -> Figure:
    """`words` stand in the legend in place of the usual ones."""
    rows = {name: 2 * depth for depth, names in enumerate(_rows(circuit)) for name in names}
    texts = {name: _text(circuit, name, labels) for name in rows}
    reaches = {name: max(_width(text), _NARROWEST) / 2 + _PADDING + _CLEARANCE for name, text in texts.items()}
    boxes = {name: Slot(rows[name], reach, reach) for name, reach in reaches.items()}
    chains = {
        pathway: _chain(boxes[pathway.sender], boxes[pathway.receiver], label)
        for pathway, label in labels.items()
        if pathway.sender != pathway.receiver
    }
    slots = [*boxes.values(), *(slot for chain in chains.values() for slot in chain[1:-1])]
    arrange(slots, chains.values())
    spans = _spans(boxes, texts, list(chains.values()))
    figure, axes = _sheet(slots, max(bottom for _, bottom in spans.values()))
    for name, box in boxes.items():
        (top, bottom), half = spans[box.row], box.left - _CLEARANCE
        frame = (box.x - half, top), 2 * half, bottom - top, "round,pad=0,rounding_size=0.06"
        axes.add_patch(FancyBboxPatch(*frame, facecolor="none", edgecolor=GREY))
        axes.text(box.x, (top + bottom) / 2, texts[name], ha="center", va="center", fontsize=_POINTS, linespacing=1.35)
    for pathway, chain in chains.items():
        effect = effects.get(str(pathway))
        colour, style = _STYLES[_kind(effect)]
        look: dict[str, Any] = {"color": colour, "linestyle": style, "linewidth": 0.8 + 3.5 * min(abs(effect or 0), 1)}
        *course, tip = _course(chain, list(chains.values()), spans)
        axes.add_patch(PathPatch(_curve(course), fill=False, **look))
        (x, y), half = course[-1], 0.028 + look["linewidth"] / 110
        axes.add_patch(Polygon([(x - half, y), tip, (x + half, y)], color=colour, linewidth=0))
        beside = chain[1]
        axes.text(beside.x + _CLEARANCE, sum(spans[beside.row]) / 2, labels[pathway], va="center", fontsize=_POINTS)
    kinds = {_kind(effects.get(str(pathway))) for pathway in chains}
    _add_legend(figure, {words.get(kind, kind): style for kind, style in _STYLES.items() if kind in kinds}, notes)
    return figure


def _chain(sender: Slot, receiver: Slot, label: str) -> list[Slot]:
    """Give an arrow a slot in each row between its ends. The first has room for its label."""
    step = 1 if sender.row < receiver.row else -1
    lanes = [Slot(row, _CLEARANCE, _CLEARANCE) for row in range(sender.row + step, receiver.row, step)]
    lanes[0].right += _width(label) + _CLEARANCE / 2
    return [sender, *lanes, receiver]


def _spans(boxes: Mapping[str, Slot], texts: Mapping[str, str], chains: Sequence[Sequence[Slot]]) -> _Spans:
    """A gap grows with the way that its arrows go sideways, so that they can be followed."""
    spans, top = {}, 0.0
    for row in range(max(box.row for box in boxes.values()) + 1):
        lines = max((texts[name].count("\n") + 1 for name, box in boxes.items() if box.row == row), default=0)
        spans[row] = top, top + (lines * _LINE + 2 * _PADDING if lines else _LINE)
        steps = (pair for chain in chains for pair in pairwise(chain) if min(slot.row for slot in pair) == row)
        top = spans[row][1] + max(_BEND, 0.18 * max((abs(one.x - other.x) for one, other in steps), default=0))
    return spans


def _sheet(slots: Sequence[Slot], depth: float) -> tuple[Figure, Axes]:
    """The axes fill the figure and count inches, so text takes the room that was measured for it."""
    left, right = min(slot.x - slot.left for slot in slots), max(slot.x + slot.right for slot in slots)
    width, middle = max(TEXT_WIDTH, right - left + _CLEARANCE), (left + right) / 2
    figure = canvas(width, _ABOVE + depth + _BELOW)
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(middle - width / 2, middle + width / 2), ylim=(depth + _BELOW, -_ABOVE))
    axes.set_axis_off()
    return figure, axes


def _course(chain: Sequence[Slot], chains: Sequence[Sequence[Slot]], spans: _Spans) -> list[tuple[float, float]]:
    """Return where an arrow leaves its box, enters and leaves each row, begins its head, and ends."""
    step = 1 if chain[0].row < chain[-1].row else -1
    points = [(_port(chain[0], chain[1], chains), spans[chain[0].row][::step][1])]
    points += [(slot.x, y) for slot in chain[1:-1] for y in spans[slot.row][::step]]
    x, y = _port(chain[-1], chain[-2], chains), spans[chain[-1].row][::step][0]
    return [*points, (x, y - step * _HEAD), (x, y)]


def _port(box: Slot, lane: Slot, chains: Sequence[Sequence[Slot]]) -> float:
    """The arrows on one side of a box share its edge, in the order of their lanes."""
    ends = (pair for chain in chains for pair in (chain[:2], chain[:-3:-1]))
    lanes = sorted((own for end, own in ends if end is box and own.row == lane.row), key=lambda own: own.x)
    reach = box.left - _CLEARANCE - _PADDING
    apart = min(0.2, 2 * reach / max(1, len(lanes) - 1))
    places = kept_apart([min(max(own.x - box.x, -reach), reach) for own in lanes], [apart] * (len(lanes) - 1))
    at = lanes.index(lane)
    return box.x + min(max(places[at], -reach + at * apart), reach - (len(lanes) - 1 - at) * apart)


def _curve(points: Sequence[tuple[float, float]]) -> Path:
    """Each piece starts and ends upright, and stays between the heights of its ends."""
    corners = [points[0]]
    for (x0, y0), (x1, y1) in pairwise(points):
        corners += [(x0, (y0 + y1) / 2), (x1, (y0 + y1) / 2), (x1, y1)]
    return Path(corners, [Path.MOVETO, *[Path.CURVE4] * (len(corners) - 1)])


def _kind(effect: float | None) -> str:
    if effect is None:
        return _UNMEASURED
    return _IDLE if round(effect, 2) == 0 else HELPS if effect > 0 else HINDERS


def _add_legend(figure: Figure, styles: Mapping[str, tuple[str, Literal["-", "--"]]], notes: Sequence[str]) -> None:
    keys = [Line2D([], [], color=colour, linestyle=dashes, label=kind) for kind, (colour, dashes) in styles.items()]
    figure.legend(handles=keys, loc="upper center", ncols=4, fontsize=7.5, borderaxespad=0.3, columnspacing=1)
    below_keys = 1 - 0.25 / figure.get_figheight()
    figure.text(0.5, below_keys, "\n".join(notes), ha="center", va="top", fontsize=7.5, color=INK)


def _rows(circuit: Circuit) -> list[list[str]]:
    """Each role stands one row below the lowest earlier role that it is joined to, and the logits stand last."""
    depths: dict[str, int] = {}
    for role in _in_order(circuit):
        pairs = ((pathway.sender, pathway.receiver) for pathway in circuit.pathways)
        joined = {name for pair in pairs if role.name in pair for name in pair}
        depths[role.name] = max((depths[name] + 1 for name in joined if name in depths), default=0)
    rows = defaultdict(list)
    for name, depth in depths.items():
        rows[depth].append(name)
    wrapped = [rows[depth][start : start + 3] for depth in sorted(rows) for start in range(0, len(rows[depth]), 3)]
    return [*wrapped, [OUTPUT]] if any(pathway.receiver == OUTPUT for pathway in circuit.pathways) else wrapped


def _in_order(circuit: Circuit) -> list[Role]:
    """A result does not say where its latents lie, so there the roles that feed most others come first."""
    if not circuit.latents:
        return sorted(circuit.roles, key=lambda role: role.nodes[0])
    reached = {role.name: {role.name} for role in circuit.roles}
    for _, pathway in product(circuit.roles, circuit.pathways):
        reached[pathway.sender] |= reached.get(pathway.receiver, set())
    return sorted(circuit.roles, key=lambda role: -len(reached[role.name]))


def _inputs(circuit: Circuit, pathway: Pathway) -> str:
    return "".join(pathway.inputs) if pathway.receiver != OUTPUT and circuit.role(pathway.receiver).heads else ""


def _label(circuit: Circuit, pathway: Pathway, effect: float | None) -> str:
    return f"{'' if effect is None else signed(effect)} {_inputs(circuit, pathway)}".strip()


def signed(value: float) -> str:
    return f"{value:z.2f}".replace("-", "−")


def _text(circuit: Circuit, name: str, labels: Mapping[Pathway, str]) -> str:
    if name == OUTPUT:
        return name
    role = circuit.role(name)
    members = " ".join(map(str, role.members)) if len(role.members) <= _MOST_NAMED else f"{len(role.members)} parts"
    title = name + (f" at {', '.join(role.positions)}" if role.positions else "")
    loops = (f"feeds itself {label}".strip() for path, label in labels.items() if path.sender == path.receiver == name)
    lines = [plain(line) for line in textwrap.wrap(members, 24)]
    return "\n".join([*textwrap.wrap(plain(title), 26, max_lines=2, placeholder="…"), *lines, *loops])


def _width(text: str) -> float:
    font = FontProperties(size=_POINTS)
    return max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in text.split("\n")) / 72
