"""The edges in a Graphviz file that ACDC (Conmy et al. 2023) has written."""

import re
from collections.abc import Iterator
from contextlib import redirect_stdout
from io import StringIO
from itertools import product
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files.text import MEGABYTE, read_text

SUFFIXES = (".gv", ".dot")
_MAX_BYTES = MEGABYTE  # about 10,000 edges, which the parser reads in half a minute
_MAX_DEPTH = 5  # of braces. Each level doubles the parser's time
_BRACES = re.compile(
    r""""(?:[^"\\]|\\.)*+"?|<[^<>]*+>|//.*?$|^#.*?$|/\*.*?(?:\*/|\Z)|([{}])""", re.DOTALL | re.MULTILINE
)

# Its short names may end in an index, as in a9.9_q_[:, :, 9]. Its long ones are hooks with their index.
_NAMES = {
    r"(token_)?embeds?(_\[:\])?|hook_embed\[:\]|blocks\.0\.hook_resid_pre\[:\]": "embed",
    r"pos_embeds(_\[:\])?|hook_pos_embed\[:\]": "",  # the same in a prompt and its twin
    r"resid_post(_\[:\])?|blocks\.\d+\.hook_resid_post\[:\]": "logits",
    r"m(\d+)(_\[:\])?": r"MLP\1",
    r"blocks\.(\d+)\.hook_(?:mlp_in|mlp_out|resid_mid)\[:\]": r"MLP\1",
    r"a(\d+)\.(\d+)(?:_([qkv]))?(?:_\[:, :, \d+\])?": r"L\1H\2.\3",
    r"blocks\.(\d+)\.(?:attn\.)?hook_(?:result|([qkv])(?:_input)?)\[:, :, (\d+)\]": r"L\1H\3.\2",
}


def edge_names(path: Path) -> list[str]:
    """In our spelling. The steps inside a head or an MLP, which ACDC also draws, are no edges of ours."""
    from pydot import graph_from_dot_data

    text = read_text(path, _MAX_BYTES)
    _check_nesting(text, path)
    try:
        with redirect_stdout(StringIO()) as complaint:
            graphs = graph_from_dot_data(text)
    except RecursionError as error:
        raise InputError(f"{path} is not a Graphviz file: its names are nested too deeply.") from error
    if not graphs:
        raise InputError(f"{path} is not a Graphviz file: {complaint.getvalue().strip().splitlines()[-1]}")
    if len(graphs) > 1:
        raise InputError(f"{path} holds {len(graphs)} graphs. Keep one.")
    ends = ([_node(end, path) for end in edge] for edge in _visible_edges(graphs[0].obj_dict))
    names = [f"{one}->{other}" for one, other in ends if one and one.partition(".")[0] != other.partition(".")[0]]
    if not names:
        raise InputError(f"{path} has no visible edge. Give the file that ACDC writes beside its picture.")
    return names


def _check_nesting(text: str, path: Path) -> None:
    """Braces in names and comments do not count. Text that stands deeper than a cluster counts for more."""
    depth = work = last = 0
    for brace in (found for found in _BRACES.finditer(text) if found[1]):
        work, last = work + (brace.start() - last) * 2 ** max(depth - 2, 0), brace.start()
        depth += 1 if brace[1] == "{" else -1
        if depth > _MAX_DEPTH:
            raise InputError(f"{path} has braces nested deeper than the limit of {_MAX_DEPTH}. Flatten its subgraphs.")
    if work + (len(text) - last) * 2 ** max(depth - 2, 0) > _MAX_BYTES:
        raise InputError(f"{path} has too much inside nested subgraphs to be read in a minute. Flatten them.")


def _statements(graph: Any) -> list[Any]:
    """The nodes, edges and subgraphs of a graph as pydot holds it, in the order of the file."""
    found = (one for kind in ("nodes", "edges", "subgraphs") for alike in graph[kind].values() for one in alike)
    return sorted(found, key=lambda one: one["sequence"])


def _visible_edges(graph: Any, style: str = "") -> Iterator[tuple[str, str]]:
    """`edge [style=invis]` hides the edges after it, and a subgraph at the end of an edge stands for all its nodes."""
    for one in _statements(graph):
        if one["type"] == "node":
            style = one["attributes"].get("style", style) if one["name"] == "edge" else style
        elif one["type"] == "edge":
            for subgraph in (end for end in one["points"] if not isinstance(end, str)):
                yield from _visible_edges(subgraph, style)
            if "invis" not in str(one["attributes"].get("style", style)):
                yield from product(*(set(_names_in(end)) for end in one["points"]))
        else:
            yield from _visible_edges(one, style)


def _names_in(end: Any) -> Iterator[str]:
    if isinstance(end, str):
        yield end
        return
    for one in _statements(end):
        if one["type"] != "node":
            yield from (name for part in one.get("points", [one]) for name in _names_in(part))
        elif one["name"] not in ("node", "edge", "graph"):  # these set defaults
            yield one["name"]


def _node(name: str, path: Path) -> str:
    bare = name.strip('"<>').replace("COLON", ":")
    for pattern, ours in _NAMES.items():
        if match := re.fullmatch(pattern, bare):
            return match.expand(ours).removesuffix(".")
    raise InputError(f"{path}: '{bare}' is not one of ACDC's names, such as a9.9_q, m0, embed or resid_post.")
