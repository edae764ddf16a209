"""Name the cells of a patching map, and find their sites or estimate their effects from one gradient."""

from typing import Literal, NamedTuple

from circuit_assay.common.errors import NotApplicable
from circuit_assay.common.experiment.experiment import Experiment
from circuit_assay.common.prompts.pairs import Score
from circuit_assay.common.stats.estimates import Estimate
from circuit_assay.common.units.graph import Kind, head, mlp, stream
from circuit_assay.common.units.sites import Site

Sites = Literal["resid", "attn", "mlp", "heads", "all"]

NAMES = {"resid": "residual stream before the layer", "mlp": "MLP", "attn": "attention", "heads": "heads"}
_KINDS = {"resid": Kind.EMBED, "attn": Kind.HEAD, "mlp": Kind.MLP, "heads": Kind.HEAD}


class MapCell(NamedTuple):
    """A cell is a head, or a layer at a position. In a map of several kinds of site, its name says which."""

    layer: int
    column: int
    at: str | None
    sites: str
    layers: range  # all that are patched, which are more than one in a window
    prefix: str

    def __str__(self) -> str:
        return f"{self.prefix}L{self.layer} at {self.at}" if self.at else str(head(self.layer, self.column))


def kinds_of(experiment: Experiment, sites: Sites, window: int) -> list[str]:
    if window > 1 and sites in ("resid", "heads"):
        raise NotApplicable("--window joins the MLPs or the attention of several layers. Use --sites mlp, attn or all.")
    if sites == "mlp" and not experiment.graph.mlps:
        raise NotApplicable(f"The MLPs of {experiment.model.name} cannot be patched. Choose other --sites.")
    every: list[str] = ["resid", "mlp", "attn"] if experiment.graph.mlps else ["resid", "attn"]
    return every if sites == "all" else [sites]


def cells_of(experiment: Experiment, kinds: list[str], labels: list[str], window: int) -> list[list[MapCell]]:
    """Return a row of cells for each layer. As in Meng et al., an even window reaches further down than up."""
    n_layers = experiment.graph.n_layers
    positions: list[str | None] = [*labels] or [None] * experiment.graph.most_heads

    def cell(layer: int, column: int, sites: str, at: str | None) -> MapCell:
        width = 1 if sites == "resid" else window
        layers = range(max(0, layer - width // 2), min(n_layers, layer + (width + 1) // 2))
        return MapCell(layer, column, at, sites, layers, f"{sites} " if kinds[1:] else "")

    columns = [(sites, at) for sites in kinds for at in positions]
    return [[cell(layer, column, *own) for column, own in enumerate(columns)] for layer in range(n_layers)]


def sites_of(experiment: Experiment, cell: MapCell) -> list[Site]:
    """A cell has none where its layer lacks that head, a mixer or an MLP."""
    nodes = {
        "resid": [stream(cell.layer)],
        "attn": [node for layer in cell.layers for node in experiment.graph.heads_in(layer)],
        "mlp": list(map(mlp, cell.layers)),
        "heads": [head(cell.layer, cell.column)],
    }
    return [Site(node, cell.at) for node in nodes[cell.sites] if node in experiment.graph]


def attributed(experiment: Experiment, cells: list[MapCell], direction: str) -> dict[MapCell, Estimate]:
    from circuit_assay.common.engine.gradients.latents import cell_attributions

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
