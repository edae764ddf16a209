"""The maps share these ways to choose positions, to patch in either direction, and to find the strongest cells."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal

from ..experiment.experiment import Experiment
from ..experiment.measurement import Grid
from ..experiment.options import Option
from ..prompts.alignment import differing
from ..prompts.positions import aligned_positions, reachable, shared_token
from ..stats.effects import Effect
from ..stats.estimates import Estimate, prepare
from ..units.graph import Node, head
from ..units.sites import Site

STRONGEST = 10

Direction = Annotated[
    Literal["denoise", "noise"] | None,
    Option(
        "denoise restores a value in the twin's run; noise corrupts it in the prompt's. "
        "[default: denoise; noise for paths, and with --twins none]"
    ),
]


def positions_of(experiment: Experiment, spans: bool = False) -> list[str]:
    """Return the positions that all prompts share, leaving out those at which a patch could change nothing."""
    return reachable(
        experiment.examples, aligned_positions(experiment.examples, spans=spans), experiment.model.first_felt
    )


def tokens_at(experiment: Experiment, labels: Iterable[str]) -> list[str | None]:
    """Return for each position the token that all prompts have there, or None if they differ."""
    tokens = (shared_token(experiment.examples, label) for label in labels)
    return [None if token is None else experiment.prompts.decode([token]) for token in tokens]


def left_out(experiment: Experiment, labels: Sequence[str]) -> list[str]:
    """Return a warning if a twin changes a token that is in none of the map's columns."""
    examples = experiment.examples
    count = sum(
        not differing(example) <= {at for label in labels for at in example.clean.tokens_at(label) or ()}
        for example in examples
    )
    warning = (
        f"In {count} of the {len(examples)} prompts a token that the twin changes is in no column, so the map misses "
        "its effect. Label it, with a column position:LABEL or a slot of the task."
    )
    return [warning] if count else []


def window_around(experiment: Experiment, layer: int, width: int) -> range:
    """Return a window's layers. As in Meng et al., an even one reaches further down than up."""
    return range(max(0, layer - width // 2), min(experiment.graph.n_layers, layer + (width + 1) // 2))


def patched(experiment: Experiment, sites: Iterable[Site], direction: str) -> Effect:
    return experiment.denoising(sites) if direction == "denoise" else experiment.noising(sites)


def meaning(direction: str) -> str:
    return "share of the gap " + ("regained" if direction == "denoise" else "lost")


def strongest(cells: Mapping[Any, Estimate], count: int = STRONGEST) -> dict[Any, Estimate]:
    prepare(cells.values())
    # Cells that differ only by rounding keep their order.
    return dict(sorted(cells.items(), key=lambda item: -round(abs(item[1].point), 9))[:count])


def named_strongest(cells: Mapping[Any, Estimate], count: int = 4) -> str:
    return ", ".join(f"{name} ({cell:z.2f})" for name, cell in strongest(cells, count).items())


def grid_of_heads(cells: Mapping[Node, Estimate], label: str, n_layers: int = 0) -> Grid:
    """Lay heads out by layer. A cell is empty where a layer has fewer heads than another."""
    layers, columns = range(max(n_layers, max(cells).layer + 1)), range(1 + max(node.head for node in cells))
    values = [[cells.get(head(layer, index)) for index in columns] for layer in layers]
    return Grid(("layer", "head"), layers, columns, values, label)
