"""The cost of the review of IOI, in plain forward passes of the Hugging Face model over the same 50 prompts.

With `atlas`, it prints the table of reviews in docs/evidence/atlas.md instead.

uv run python benchmarks/review.py [atlas [CIRCUIT...]]
"""

import sys

import circuit_assay
from benchmarks.shared import PlainPasses, machine, timed
from circuit_assay.common.circuits.files import published_names
from circuit_assay.common.evaluation.running.runner import run
from circuit_assay.common.evaluation.scripts import find_script
from circuit_assay.common.experiment.inputs import InMemory
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import Settings


def cost() -> None:
    """Loading is excluded."""
    passes = PlainPasses(model := load_model("gpt2"))
    passes.time()
    seconds, _ = timed(lambda: run(find_script("review"), Settings(), Reporter(), InMemory(model)))
    unit = passes.time()
    print(f"{machine()}: {seconds:.1f} s, which is {seconds / unit:.1f} passes of {unit:.2f} s")


def atlas(names: list[str]) -> None:
    for name in names or published_names():
        answers = [one for one in circuit_assay.review(circuit=name).answers.values() if one.word]
        cells = (one.word + ("" if one.value is None else f", {one.value:z.2f}") for one in answers)
        print(f"| `{name}` | {' | '.join(cells)} |".replace("yes", "**yes**").replace("-", "−"), flush=True)


if __name__ == "__main__":
    atlas(sys.argv[2:]) if sys.argv[1:2] == ["atlas"] else cost()
