"""The tables of docs/evidence/atlas.md: each paper's measure, the reviews, or the verdicts in a folder of audits.

uv run python benchmarks/atlas.py [FOLDER | reviews [CIRCUIT...]]
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import circuit_assay
from benchmarks.shared import experiment_on
from circuit_assay import Estimate, Experiment, Fill, Site
from circuit_assay.common.circuits.files import published_names
from circuit_assay.common.evaluation.results import Answer
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.models.model import Model
from circuit_assay.common.report.groups import groups_of, read_reports
from circuit_assay.common.settings import Settings
from circuit_assay.common.stats.estimates import prepare
from circuit_assay.common.stats.intervals import intervals
from circuit_assay.common.stats.looks import LOOKS

N_PROMPTS = 96


def kept(experiment: Experiment) -> Estimate:
    """The share of the score that the circuit keeps when all else is mean-ablated."""
    return experiment.alone(experiment.sites(), Fill.MEAN).score.mean() / experiment.clean.score.mean()


def figures(model: Model) -> Iterator[tuple[str, Estimate]]:
    years = experiment_on(model, Settings(circuit="greater_than", level="edges", n_prompts=N_PROMPTS))
    fed = years.alone(years.sites()).patch(years.circuit.sites(), years.clean)
    yield "greater-than, its heads fed by the whole model", fed.score.mean() / years.clean.score.mean()
    acronym = experiment_on(model, Settings(circuit="acronym", positions="all", n_prompts=N_PROMPTS))
    yield "acronym", kept(acronym)
    for name in ("numerals", "number_words", "months"):
        ours = experiment_on(model, Settings(circuit=name, bos=False, n_prompts=3 * N_PROMPTS))
        yield f"{name}, our wordings", kept(ours.first(N_PROMPTS))
        papers = [
            replace(e, template="pooled") for e in ours.examples if e.template in ours.sampler.domains["template"][:3]
        ]
        yield (
            f"{name}, the paper's, with one mean",
            kept(ours.on_engine(ours.engine.on(ours.prompts.others(name, papers)))),
        )
    bias = experiment_on(model, Settings(circuit="gender_bias", n_prompts=N_PROMPTS))
    effects = {head: bias.denoising([Site(head, "pronoun")]) for head in bias.graph.heads}
    prepare(effects.values())
    for rank, head in enumerate(sorted(effects, key=lambda head: -float(effects[head])), 1):
        if rank <= 6 or head in bias.units:
            yield f"gender bias, R of {head}, rank {rank}", effects[head]
    yield "gender bias, R of the six", bias.denoising(bias.sites())


def verdicts(folder: Path) -> None:
    for group in groups_of(read_reports([folder])):
        alone, found = group.find("faithfulness"), group.find("diagnose").quantities
        marks = " | ".join(f"{p.verdict} {p.p_value or 1:.2f}" for p in group.protocols)
        print(f"| {group.identity['circuit']} | {alone.value:.2f} | {alone.quantities['necessity']:.2f} | {marks} |")
        print("  fails:", *(r.metric for r in group.results if r.protocol and r.outcome == "fail"))
        print("  ", {key: list(found[key]) for key in ("missing", "missing_together", "idle", "backups")})
        print(f"   F {found['faithfulness']:.2f} to {group.find('diagnose').value:.2f}")


def reviews(names: list[str]) -> None:
    for name in names or published_names():
        review = circuit_assay.review(circuit=name)
        cells = " | ".join(cell_of(one) for one in review.answers.values() if one.word)
        print(f"| `{name}` | {cells} |\n{review.summary}", flush=True)


def cell_of(answer: Answer) -> str:
    value = "" if answer.value is None else f", {answer.value:z.2f}".replace("-", "−")
    prompts = f" ({answer.n_prompts})" if (answer.n_prompts or 0) > LOOKS[0] else ""
    return f"{answer.word}{value}{prompts}".replace("yes", "**yes**")


if __name__ == "__main__":
    if sys.argv[1:2] == ["reviews"]:
        reviews(sys.argv[2:])
    elif sys.argv[1:]:
        verdicts(Path(sys.argv[1]))
    else:
        for label, estimate in figures(load_model("gpt2")):
            ((low, high),) = intervals([estimate])
            print(f"| {label} | {float(estimate):.2f} [{low:.2f}, {high:.2f}] |", flush=True)
