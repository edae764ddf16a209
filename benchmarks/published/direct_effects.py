"""The direct effects in Figure 3b of Wang et al. 2022, and the steps that lead from `path_map` to them. No BOS.

uv run python benchmarks/published/direct_effects.py [IOI PROMPTS]
"""

import sys
from collections.abc import Iterator

import circuit_assay
from circuit_assay import Estimate, Experiment, Site
from circuit_assay.common.report.numbers import shown
from circuit_assay.common.stats.intervals import intervals
from circuit_assay.unstable import LOGITS, Edge, parse_node

HEADS = list(map(parse_node, ("L9H9", "L10H7", "L9H6", "L11H10", "L10H0")))


def steps(ioi: Experiment) -> Iterator[tuple[str, list[Estimate]]]:
    clean, twin = ioi.clean, ioi.twin
    straight = [clean - clean.patch([Site(Edge(head, LOGITS, "in"))], twin) for head in HEADS]
    yield "the edge into the logits, as a share of the gap", [effect.share_of(ioi.gap) for effect in straight]
    yield "as a share of the logit difference", [effect / clean.score.mean() for effect in straight]
    held = clean.patch(map(Site, ioi.graph.heads), clean)
    through_mlps = [clean - held.patch([Site(head, "end")], twin) for head in HEADS]
    yield "with the MLPs recomputed", [effect / clean.score.mean() for effect in through_mlps]


if __name__ == "__main__":
    for source in ({"tasks": "ioi", "n_prompts": 1000}, *({"prompts": file} for file in sys.argv[1:])):
        ioi = circuit_assay.experiment(**source, heads=HEADS, bos=False)
        print(f"{source}: the logit difference is {ioi.clean.score.mean():.2f}, and the gap {ioi.gap:.2f}")
        for name, effects in steps(ioi):
            print(f"| {name} |", " | ".join(map(shown, map(float, effects), intervals(effects))), "|", flush=True)
