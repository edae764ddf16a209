"""Head patching and edge attribution beside TransformerLens, in one run, with loading excluded.

uv run python benchmarks/speed.py [MODEL]
"""

import sys
from collections.abc import Callable
from functools import partial
from math import prod
from statistics import harmonic_mean, mean

import numpy as np
import torch

from benchmarks import peers
from benchmarks.shared import edge_attributions, experiment_on, machine, timed
from circuit_assay.common.circuits.files import published
from circuit_assay.common.evaluation.running.runner import run
from circuit_assay.common.evaluation.scripts import find_script
from circuit_assay.common.experiment.inputs import InMemory
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.models.model import Model
from circuit_assay.common.models.quiet import quiet
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import Settings
from circuit_assay.common.units.graph import head
from testbed import GOLDEN

PEER_PROMPTS = 4  # for its edge attribution, whose time is the same for each prompt


def large_products() -> list[float]:
    """The GFLOP/s of each of some products of two large matrices, by whichever of torch's libraries is faster."""
    square, out = torch.randn(2, 2048, 2048)
    ways = [partial(torch.mm, square, square, out=out)]
    if torch.backends.mkldnn.is_available():
        ways.append(partial(torch.ops.mkldnn._linear_pointwise, square, square, None, "none", [], ""))
    return max(([2 * 2048**3 / 1e9 / timed(way)[0] for _ in range(16)] for way in ways), key=harmonic_mean)


def products(work: Callable[[], object]) -> tuple[float, float]:
    """The GFLOP of the work's matrix products, and the share of its time that they take."""
    with torch.profiler.profile(with_flops=True) as profile:
        seconds = timed(work)[0]
    flops = microseconds = 0
    for event in profile.key_averages(group_by_input_shape=True):
        if event.key == "mkldnn::_linear_pointwise":  # for which the profiler has no formula
            flops += 2 * event.count * prod(event.input_shapes[0]) * event.input_shapes[1][0]
        elif event.key in ("aten::mm", "aten::addmm"):
            flops += event.flops
        else:
            continue
        microseconds += event.cpu_time_total
    return flops / 1e9, microseconds / 1e6 / seconds


def compare_patching(label: str, model: Model, settings: Settings) -> None:
    experiment = experiment_on(model, settings)
    ours = partial(run, find_script("mediation_v2"), settings, Reporter(), InMemory(model))
    work, share = products(ours)
    # Ours runs before and after the peer, so that a machine whose speed drifts favours neither.
    rates, (before, report) = large_products(), timed(ours)
    rates += large_products()
    peer_seconds, expected = timed(peers.Loop(experiment).patch_each_head)
    rates += large_products()
    times = [before, *(timed(ours)[0] for _ in range(4))]
    seconds = mean(times)
    rates += large_products()
    found, rate, sustained = report.results[0].quantities["nie_per_head"], work / seconds, harmonic_mean(rates)
    same = "" if experiment.circuit.labels else f", differing by {max(abs(found[h] - expected[h]) for h in found):.0e}"
    print(
        f"{len(found)} heads, {label}: {seconds:.1f} s against {peer_seconds:.1f} s, {peer_seconds / seconds:.1f}x"
        f" (the slowest of five: {peer_seconds / max(times):.1f}x){same}\n"
        f"  {rate:.0f} GFLOP/s: {rate / sustained:.0%} of the sustained {sustained:.0f} and "
        f"{rate / max(rates):.0%} of the best {max(rates):.0f}; products take {share:.0%} of a profiled run"
    )


def compare_attribution(model: Model, settings: Settings) -> None:
    experiment = experiment_on(model, settings)
    rows = experiment.rows
    forward = min(timed(peers.Loop(experiment).forward)[0] for _ in range(2))
    seconds, edges = timed(lambda: edge_attributions(experiment, rows))
    print(f"{edges.shape[-1]:,} edge attributions: {seconds:.1f} s, {seconds / forward:.1f} plain forward passes")
    few = rows[:PEER_PROMPTS]
    seconds, ours = timed(lambda: edge_attributions(experiment, few))
    peer_seconds, theirs = timed(lambda: [peers.edge_attribution(experiment, row) for row in few])
    theirs = np.array([peers.in_our_order(scores, experiment) for scores in theirs])
    print(
        f"on {len(few)} prompts: {seconds:.1f} s against {peer_seconds:.1f} s, {peer_seconds / seconds:.0f}x, "
        f"differing by {np.linalg.norm(ours - theirs) / np.linalg.norm(theirs):.0e} of their norm"
    )


def main(name: str = "gpt2") -> None:
    model = load_model(name)
    print(f"{name}, {machine()}")
    if name == "gpt2":
        golden = Settings(prompts=str(GOLDEN), circuit="ioi", n_null=0)
        compare_patching("all positions", model, golden)
        compare_patching("declared positions", model, Settings(n_null=0))
        compare_attribution(model, golden)
        return
    # As many heads as IOI has in GPT-2, at the same relative depths.
    graph, depths = model.graph, [node.layer / 12 for node in published("ioi").heads]
    heads = (head(int(depth * graph.n_layers), number % graph.most_heads) for number, depth in enumerate(depths))
    compare_patching("all positions", model, Settings(model=name, heads=",".join(map(str, heads)), n_null=0))


if __name__ == "__main__":
    with quiet():
        main(*sys.argv[1:])
