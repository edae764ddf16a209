"""Protocols on GPT-2 with 19 random circuits: their results as a Markdown table, and their time with loading excluded.

uv run python benchmarks/published/verdicts.py a01,a04 ioi,greater_than
"""

import sys

from benchmarks.shared import machine
from circuit_assay.common.evaluation.results import MetricResult
from circuit_assay.common.evaluation.running.runner import run
from circuit_assay.common.evaluation.scripts import find_script
from circuit_assay.common.experiment.inputs import InMemory
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import Settings


def cell(result: MetricResult) -> str:
    if result.value is None:
        return f"{result.outcome}: {result.reason}"
    interval = f" [{result.ci[0]:.3g}, {result.ci[1]:.3g}]" if result.ci else ""
    null = f"; random {result.null.mean:.2g}, p {result.null.p_value:.2g}" if result.null else ""
    return f"{result.value:.3g}{interval}{null}" + (" **fails**" if result.outcome == "fail" else "")


def main(names: str, tasks: str = "ioi") -> None:
    model = load_model("gpt2")
    print(machine())
    for script in map(find_script, names.split(",")):
        reports = [
            run(script, Settings(tasks=(task,), n_null=19), Reporter(), InMemory(model)) for task in tasks.split(",")
        ]
        print(f"\n| {script.id} | needs | {' | '.join(tasks.split(','))} |\n|{' --- |' * (len(reports) + 2)}")
        for (metric, threshold), *results in zip(script.table, *(r.results for r in reports), strict=True):
            print(f"| `{metric.name}` | {threshold or ''} | {' | '.join(map(cell, results))} |")
        ends = (f"**{r.protocols[0].verdict}**, {r.provenance.seconds.compute:.0f} s" for r in reports if r.protocols)
        print(f"| verdict | | {' | '.join(ends)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
