"""Discovery on GPT-2 and IOI: its time with loading excluded, and its overlap with the published circuit.

uv run python benchmarks/discovery.py
"""

from benchmarks.shared import machine, timed
from circuit_assay.common.circuits.files import published
from circuit_assay.common.evaluation.running.runner import discovered
from circuit_assay.common.experiment.inputs import InMemory
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import Settings

if __name__ == "__main__":
    model = load_model("gpt2")
    seconds, (unseen, found) = timed(lambda: discovered(Settings(), Reporter(), InMemory(model)))
    heads = set(found.circuit.heads)
    held_out = float(unseen.with_circuit(found.circuit).faithfulness_of(heads))
    print(f"{machine()}: {len(heads)} heads and {len(found.circuit.edges)} edges in {seconds:.0f} s")
    print(f"faithfulness {found.faithfulness:.2f}, and {held_out:.2f} on other prompts")
    for role in published("ioi").roles:
        print(f"{role.name}: {len(heads.intersection(role.heads))} of {len(role.heads)}")
