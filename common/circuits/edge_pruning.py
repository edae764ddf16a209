"""The list of [sender, receiver] that Edge Pruning (Bhaskar et al. 2024) writes."""

import re
from dataclasses import replace
from typing import Any

from ..units.graph import EMBED
from .circuit import Circuit
from .names import edges_named

_SENDER = re.compile(r"a\d+\.h\d+|m\d+|(tok_|pos_)?embeds")
_OURS = {"tok_embeds": "embed", "embeds": "embed", "resid_post": "logits"}
_POSITIONS = "pos_embeds"  # the same in a prompt and its twin
_EMBEDDING_IS_FREE = (
    "No edge in {} leaves the embedding. Edge Pruning writes such a list when it keeps all of those edges, so they are "
    "free here: they run, and are not claimed."
)


def edge_pruning_circuit(document: Any, where: str, name: str) -> Circuit | None:
    """None if the document has another form, such as a list of [layer, head]."""
    if not (isinstance(document, list) and document and all(map(_is_edge, document))):
        return None
    names = ("->".join(_OURS.get(end, end) for end in ends) for ends in document if ends[0] != _POSITIONS)
    circuit = Circuit.of_edges(edges_named(names, where), name)
    if any(sender.endswith("embeds") for sender, _ in document):
        return circuit
    return replace(circuit, free=(EMBED,), caveats=(_EMBEDDING_IS_FREE.format(where),))


def _is_edge(item: Any) -> bool:
    is_pair = isinstance(item, list) and len(item) == 2 and all(isinstance(end, str) for end in item)
    return is_pair and _SENDER.fullmatch(item[0]) is not None
