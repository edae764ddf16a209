"""Where the effect is: a map of single patches

Each cell is one patch: of the residual stream, a layer's attention or its MLP at one position, or of one head at all
positions. Denoising gives the twin that one value from the prompt's run, and noising gives the prompt the twin's. The
value is the largest cell's. It needs no circuit. With twins that are made by noise, it is causal tracing.

Establishes: at which layers and positions the difference between prompt and twin is enough for the answer, or needed.

Does not establish: how the cells work together. Parts that back each other up look idle when noised singly, and parts
that need each other when denoised singly.

Source: Meng et al. 2022; Wang et al. 2022; Nanda 2023 for attribution.
"""

from typing import Annotated, Literal

from circuit_assay import Experiment, Grid, Measurement, Option, Table, main, metric
from circuit_assay.protocols.support.patching_map import NAMES, Sites, attributed, cells_of, kinds_of, sites_of
from circuit_assay.unstable import maps

MISLEADING = 0.1  # Attribution that is off by this share of the gap gets a warning.

SITES = Option("What is patched: the stream, attention or the MLP by layer and position, all three, or each head.")
WINDOW = Option("How many neighbouring layers' MLPs or attention are patched together.", within=(1, 1000))
METHOD = Option("attribution estimates every cell from one gradient, and patches the strongest exactly.")


@metric("patching_map", "M1", headline="largest_effect", null=None, circuit="unused")
def measure(
    experiment: Experiment,
    sites: Annotated[Sites, SITES] = "resid",
    direction: maps.Direction = None,
    method: Annotated[Literal["exact", "attribution"], METHOD] = "exact",
    window: Annotated[int, WINDOW] = 1,
) -> Measurement:
    graph, by_head, kinds = experiment.graph, sites == "heads", kinds_of(experiment, sites, window)
    direction = direction or ("denoise" if experiment.prompts.has_twins else "noise")
    experiment.require_gap()
    labels = [] if by_head else maps.positions_of(experiment, spans=True)
    table = cells_of(experiment, kinds, labels, window)
    cells = [cell for row in table for cell in row if sites_of(experiment, cell)]
    estimates = attributed(experiment, cells, direction) if method == "attribution" else {}
    chosen = maps.strongest(estimates) or cells
    exact = {cell: maps.patched(experiment, sites_of(experiment, cell), direction) for cell in chosen}
    top, values = maps.strongest(exact), estimates | exact
    details = {"attribution": {cell: estimates[cell] for cell in top}} if estimates else {}
    warnings = [] if by_head else maps.left_out(experiment, labels)
    if estimates and (worst := max(abs(float(exact[cell] - estimates[cell])) for cell in top)) > MISLEADING:
        warnings.append(f"Attribution is off by up to {worst:.2f} where it was checked. Use --method exact.")
    titles = [NAMES[kind] + (f", {window} layers" if window > 1 and kind != "resid" else "") for kind in kinds]
    drawn = {
        "tokens": maps.tokens_at(experiment, labels) * len(kinds),
        "confirmed": [list(c[:2]) for c in top if estimates],
    }
    note = f" The map is estimated by attribution, but for the {len(top)} cells below." if estimates else ""
    return Measurement(
        next(iter(top.values())),
        {"sites": sites, "direction": direction, "gap": experiment.gap},
        lambda: f"The strongest cells are {maps.named_strongest(top)}.{note}",
        warnings=warnings,
        tables=[Table("cell", effect=top, **details)],
        grid=Grid(
            ("layer", "head" if by_head else "position"),
            range(graph.n_layers),
            range(graph.most_heads) if by_head else [f"{cell.prefix}{cell.at}" for cell in table[0]],
            [list(map(values.get, row)) for row in table],
            f"{maps.meaning(direction)}: {'; '.join(titles)}",
            drawn | ({"panels": titles} if kinds[1:] else {}),
        ),
    )


if __name__ == "__main__":
    main(measure)
