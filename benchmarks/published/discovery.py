"""Discovery on GPT-2 and IOI: its overlap with the published circuit.

uv run python benchmarks/published/discovery.py
"""

from circuit_assay.common.circuits.files import published
from circuit_assay.common.evaluation.running.runner import discovered
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import Settings

if __name__ == "__main__":
    unseen, found = discovered(Settings(), Reporter())
    heads = set(found.circuit.heads)
    held_out = float(unseen.with_circuit(found.circuit).faithfulness_of(heads))
    print(f"{len(heads)} heads and {len(found.circuit.edges)} edges")
    print(f"faithfulness {found.faithfulness:.2f}, and {held_out:.2f} on other prompts")
    for role in published("ioi").roles:
        print(f"{role.name}: {len(heads.intersection(role.heads))} of {len(role.heads)}")
