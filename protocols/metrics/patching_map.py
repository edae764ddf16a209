"""Where the effect is: a map of single patches

Each cell is one patch: of the residual stream, a layer's attention or its MLP at one position, or of one head at all
positions, or of the stream at one of an image's tokens. Denoising gives the twin that one value from the prompt's run,
and noising gives the prompt the twin's. The value is the largest cell's. It needs no circuit. With twins that are made
by noise, it is causal tracing.

Establishes: at which layers and positions the difference between prompt and twin is enough for the answer, or needed.

Does not establish: how the cells work together. Parts that back each other up look idle when noised singly, and parts
that need each other when denoised singly.

Source: Meng et al. 2022; Wang et al. 2022; Nanda 2023 for attribution.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

from circuit_assay import Estimate, Experiment, Grid, Measurement, NotApplicable, Option, Site, Table, main, metric
from circuit_assay.unstable import Kind, Score, head, maps, mlp, stream

MISLEADING = 0.1  # Attribution that is off by this share of the gap gets a warning.
_IMAGE_SIDE = 384  # pixels

SITES = Option(
    "What is patched: the stream, attention or the MLP by layer and position, all three, each head, or each token of "
    "the image."
)
LAYER = Option("With --sites image, the layer before which the stream is patched. [default: 0]", within=(0, 1000))
WINDOW = Option("How many neighbouring layers' MLPs or attention are patched together.", within=(1, 1000))
METHOD = Option("attribution estimates every cell from one gradient, and patches the strongest exactly.")
Sites = Literal["resid", "attn", "mlp", "heads", "all", "image"]

NAMES = {"resid": "residual stream before the layer", "mlp": "MLP", "attn": "attention", "heads": "heads"}
_KINDS = {"resid": Kind.EMBED, "attn": Kind.HEAD, "mlp": Kind.MLP, "heads": Kind.HEAD}


@metric("patching_map", "M1", headline="largest_effect", null=None, circuit="unused")
def measure(
    experiment: Experiment,
    sites: Annotated[Sites, SITES] = "resid",
    direction: maps.Direction = None,
    method: Annotated[Literal["exact", "attribution"], METHOD] = "exact",
    window: Annotated[int, WINDOW] = 1,
    layer: Annotated[int | None, LAYER] = None,
) -> Measurement:
    kinds = _kinds_of(experiment, sites, window)
    if layer is not None and sites != "image":
        raise NotApplicable("--layer is for --sites image, since the other maps have all layers. Leave it out.")
    direction = direction or ("denoise" if experiment.prompts.has_twins else "noise")
    experiment.require_gap()
    frame = _of_image(experiment, layer or 0) if sites == "image" else _by_layer(experiment, kinds, window)
    table = frame.cells
    cells = [cell for row in table for cell in row if _sites_of(experiment, cell)]
    estimates = _attributed(experiment, cells, direction) if method == "attribution" else {}
    chosen = maps.strongest(estimates) or cells
    exact = {cell: maps.patched(experiment, _sites_of(experiment, cell), direction) for cell in chosen}
    top, values = maps.strongest(exact), estimates | exact
    details = {"attribution": {cell: estimates[cell] for cell in top}} if estimates else {}
    warnings = list(frame.warnings)
    if estimates and (worst := max(abs(float(exact[cell] - estimates[cell])) for cell in top)) > MISLEADING:
        warnings.append(f"Attribution is off by up to {worst:.2f} where it was checked. Use --method exact.")
    confirmed = [[cell.row, cell.column] for cell in top if estimates]
    note = f" The map is estimated by attribution, but for the {len(top)} cells below." if estimates else ""
    return Measurement(
        next(iter(top.values())),
        {"sites": sites, "direction": direction, "gap": experiment.gap},
        lambda: f"The strongest cells are {maps.named_strongest(top)}.{note}",
        warnings=warnings,
        tables=[Table("cell", effect=top, **details)],
        grid=Grid(
            frame.axes,
            range(len(table)),
            frame.columns,
            [list(map(values.get, row)) for row in table],
            f"{maps.meaning(direction)}: {frame.subject}",
            frame.drawn | {"confirmed": confirmed},
        ),
    )


class MapCell(NamedTuple):
    """A cell is a head, or a layer at a position. In a map of several kinds of site, its name says which."""

    row: int
    column: int
    at: str | None
    sites: str
    layers: range  # all that are patched, which are more than one in a window
    prefix: str

    def __str__(self) -> str:
        return f"{self.prefix}L{self.layer} at {self.at}" if self.at else str(head(self.layer, self.column))

    @property
    def layer(self) -> int:
        return self.layers[0] if self.sites == "resid" else self.row


class Frame(NamedTuple):
    """A map's cells, and all that is said of them before they are measured."""

    cells: list[list[MapCell]]
    axes: tuple[str, str]
    columns: Sequence[object]
    subject: str
    drawn: dict[str, Any]
    warnings: Sequence[str] = ()


def _by_layer(experiment: Experiment, kinds: list[str], window: int) -> Frame:
    labels = [] if kinds == ["heads"] else maps.positions_of(experiment, spans=True)
    cells = _cells_of(experiment, kinds, labels, window)
    titles = [NAMES[kind] + (f", {window} layers" if window > 1 and kind != "resid" else "") for kind in kinds]
    drawn = {"tokens": maps.tokens_at(experiment, labels) * len(kinds)} | ({"panels": titles} if kinds[1:] else {})
    if kinds == ["heads"]:
        return Frame(cells, ("layer", "head"), range(experiment.graph.most_heads), titles[0], drawn)
    columns = [f"{cell.prefix}{cell.at}" for cell in cells[0]]
    return Frame(cells, ("layer", "position"), columns, "; ".join(titles), drawn, maps.left_out(experiment, labels))


def _of_image(experiment: Experiment, layer: int) -> Frame:
    """Tokens that form no one grid, as those of several tiles, stand in one row."""
    prompts = experiment.prompts
    layouts = [own for example in prompts.as_given if (own := prompts.encoder.layout_of(example.clean))]
    if not layouts:
        raise NotApplicable("The prompts have no images. Add the column image, or choose other --sites.")
    if len({(own.grid, len(own.tokens)) for own in layouts}) > 1:
        raise NotApplicable("The images are cut into different grids of tokens. Scale them to one size.")
    if layer >= (n_layers := experiment.graph.n_layers):
        raise NotApplicable(f"--layer is {layer}, and the model's layers go from 0 to {n_layers - 1}.")
    first, subject = layouts[0], f"residual stream before layer {layer}"
    n_rows, n_columns = first.grid or (1, len(first.tokens))

    def cell(row: int, column: int) -> MapCell:
        return MapCell(row, column, f"image.{row * n_columns + column}", "resid", range(layer, layer + 1), "")

    cells = [[cell(row, column) for column in range(n_columns)] for row in range(n_rows)]
    if not first.grid:
        return Frame(cells, ("image", "token"), range(n_columns), subject, {})
    drawn = {"image": first.picture.thumbnail(_IMAGE_SIDE, first.seen)}
    return Frame(cells, ("row", "column"), range(n_columns), subject, drawn)


def _kinds_of(experiment: Experiment, sites: Sites, window: int) -> list[str]:
    if window > 1 and sites in ("resid", "heads", "image"):
        raise NotApplicable("--window joins the MLPs or the attention of several layers. Use --sites mlp, attn or all.")
    if sites == "mlp" and not experiment.graph.mlps:
        raise NotApplicable(f"The MLPs of {experiment.model.name} cannot be patched. Choose other --sites.")
    every: list[str] = ["resid", "mlp", "attn"] if experiment.graph.mlps else ["resid", "attn"]
    return every if sites == "all" else [sites]


def _cells_of(experiment: Experiment, kinds: list[str], labels: list[str], window: int) -> list[list[MapCell]]:
    """Return a row of cells for each layer."""
    n_layers = experiment.graph.n_layers
    positions: list[str | None] = [*labels] or [None] * experiment.graph.most_heads

    def cell(layer: int, column: int, sites: str, at: str | None) -> MapCell:
        layers = maps.window_around(experiment, layer, 1 if sites == "resid" else window)
        return MapCell(layer, column, at, sites, layers, f"{sites} " if kinds[1:] else "")

    columns = [(sites, at) for sites in kinds for at in positions]
    return [[cell(layer, column, *own) for column, own in enumerate(columns)] for layer in range(n_layers)]


def _sites_of(experiment: Experiment, cell: MapCell) -> list[Site]:
    """A cell has none where its layer lacks that head, a mixer or an MLP."""
    nodes = {
        "resid": [stream(cell.layer)],
        "attn": [node for layer in cell.layers for node in experiment.graph.heads_in(layer)],
        "mlp": list(map(mlp, cell.layers)),
        "heads": [head(cell.layer, cell.column)],
    }
    return [Site(node, cell.at) for node in nodes[cell.sites] if node in experiment.graph]


def _attributed(experiment: Experiment, cells: list[MapCell], direction: str) -> dict[MapCell, Estimate]:
    from circuit_assay.protocols.support.readings import cell_attributions

    if direction == "noise" and experiment.engine.score in (Score.KL, Score.KL_ANSWER):
        raise NotApplicable("KL is at its best in the clean run, where its gradient is 0. Use --direction denoise.")
    labels, blends, means = tuple(dict.fromkeys(cell.at for cell in cells)), (float(direction == "noise"),), {}
    for sites in dict.fromkeys(cell.sites for cell in cells):
        found = experiment.selection.read(cell_attributions, _KINDS[sites], labels, blends)
        means[sites] = found.map(lambda values: values.sum(3 if labels[0] else 2)).mean()

    def estimate(cell: MapCell) -> Estimate:
        column = labels.index(cell.at) if cell.at else cell.column
        return means[cell.sites].map(lambda values: values[:, cell.layers, column].sum(1)) / experiment.gap

    return {cell: estimate(cell) for cell in cells}


if __name__ == "__main__":
    main(measure)
