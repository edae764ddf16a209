"""The cost of the review of IOI, in plain forward passes of the Hugging Face model over the same 50 prompts.

With `atlas`, it prints the table of reviews in docs/evidence/atlas.md instead.

uv run python benchmarks/review.py [atlas [CIRCUIT...]]
"""

import sys
from time import perf_counter

import circuit_assay
from benchmarks.shared import PlainPasses, machine
from circuit_assay.common.circuits.files import published_names
from circuit_assay.common.evaluation.results import Answer
from circuit_assay.common.evaluation.running.runner import run
from circuit_assay.common.evaluation.scripts import find_script
from circuit_assay.common.experiment.inputs import InMemory
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import Settings
from circuit_assay.common.stats.looks import LOOKS


class Stopwatch(Reporter):
    """Notes when the first answers are shown, and when the first further look begins."""

    def __init__(self) -> None:
        super().__init__()
        self.times = {"start": perf_counter()}

    def announce(self, finding: str) -> None:
        self.times["the first answers"] = perf_counter()

    def stage(self, description: str) -> None:
        if description.endswith(f"{LOOKS[1]} prompts"):
            self.times.setdefault("with the rows choices and lean", perf_counter())


def cost() -> None:
    """Loading is excluded."""
    passes = PlainPasses(model := load_model("gpt2"))
    passes.time()
    run(find_script("review"), Settings(), watch := Stopwatch(), InMemory(model))
    times, unit = watch.times | {"settled": perf_counter()}, passes.time()
    print(f"{machine()}: a pass takes {unit:.2f} s")
    start = times.pop("start")
    for name, end in times.items():
        print(f"| {name} | {end - start:.1f} s | {(end - start) / unit:.1f} |")


def atlas(names: list[str]) -> None:
    for name in names or published_names():
        review = circuit_assay.review(circuit=name)
        cells = " | ".join(cell_of(one) for one in review.answers.values() if one.word)
        print(f"| `{name}` | {cells} |\n{review.summary}", flush=True)


def cell_of(answer: Answer) -> str:
    value = "" if answer.value is None else f", {answer.value:z.2f}".replace("-", "−")
    prompts = f" ({answer.n_prompts})" if (answer.n_prompts or 0) > LOOKS[0] else ""
    return f"{answer.word}{value}{prompts}".replace("yes", "**yes**")


if __name__ == "__main__":
    atlas(sys.argv[2:]) if sys.argv[1:2] == ["atlas"] else cost()
