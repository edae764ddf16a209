"""The flags that all scripts share, and those that a metric asks for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any, Literal, get_type_hints

from typer import Option

from ..evaluation.keywords import LIST_FLAGS
from ..settings import Settings

_SHARED = {
    "model": "A hub name, a TransformerLens alias or a local folder.",
    "revision": "The model's branch, tag or commit.",
    "dtype": "The precision of the weights.",
    "device": "auto (CUDA if present, else the CPU), cpu, cuda, cuda:N, spread (over all GPUs) or mps.",
    "tasks": "Tasks or task files, with commas or the flag repeated. [default: the circuit's task, else ioi]",
    "prompts": "Your own prompt pairs, as CSV, TSV, Excel, JSON or JSON Lines.",
    "columns": "Which columns of --prompts hold what, as in answer=city_idx,wrong_answer=corrupted_city_idx.",
    "encoding": "The encoding of CSV and TSV files that are neither UTF-8 nor UTF-16, such as windows-1252.",
    "score": "What is measured on each prompt; higher is better. [default: the task's own, else logit_diff]",
    "n_prompts": "How many prompts. [default: 50, every row of --prompts, or 100 inputs in nli_effects]",
    "skip_unequal": "Leave out, and count, rows whose twin has another number of tokens.",
    "seed": "Fixes prompts, donors, random circuits and the bootstrap.",
    "circuit": "A published circuit's name, a file, or auto. [default: the task's published circuit, else auto]",
    "level": "Which units are tested. nodes are heads and MLPs; auto follows the claim.",
    "dictionary": "NAME=FOLDER of a SAELens or sparsify dictionary; or NAME=RELEASE:ID, NAME=OWNER/REPOSITORY:FOLDER.",
    "errors": "ablate makes each dictionary's error term a unit. [default: keep, unless the claim says otherwise]",
    "top_edges": "Of a circuit file with scores, take the N strongest edges, or nodes if no edge has a score.",
    "faithfulness": "The share of the effect that a discovered circuit must keep.",
    "heads": "The circuit as a plain list, such as L9H9,L9H6.",
    "positions": "Where heads are patched. [default: declared if the prompts have the circuit's labels, else all]",
    "bos": "Whether BOS is added to prompts. [default: the model's TransformerLens convention, if it has one]",
    "chat": "Put each prompt into the model's own chat template, as the user's turn.",
    "system": "With --chat, the system prompt. [default: the template's own]",
    "prefill": "With --chat, the start of the model's answer. The answers are scored after it.",
    "chat_option": "With --chat, a variable of the template, as in enable_thinking=false. Repeat the flag for more.",
    "n_null": "How many random circuits the value is compared with; 0 turns the null off. [default: as many as the "
    "case needs, up to 99]",
    "backend": "fast recomputes only what a patch can reach; hooks serves any decoder.",
    "batch_size": "Prompts per chunk. [default: as many as fit the memory budget]",
    "no_cache": "Neither read nor write cached results.",
}
_OF_METRICS = {
    "ablation": "What stands in for a unit's value.",
    "method": "atp_star: edges scores the claimed edges, and kramar is the paper's method for nodes. patching_map: "
    "attribution estimates every cell from one gradient, and patches the strongest exactly.",
    "sites": "What is patched: the stream, attention or the MLP by layer and position, or each head.",
    "direction": "denoise restores a value in the twin's run; noise corrupts it in the prompt's. [default: denoise; "
    "noise in path_map]",
    "into": "The receivers: heads or one input of theirs (L9H9.q), MLPs, roles or logits. [default: logits]",
    "gradient_at": "The run in which gradients are taken. [default: corrupt; clean for --method kramar]",
    "edge_quantile": "A claimed edge must beat this quantile of the model's edges of its kind.",
    "top_k": "How many principal directions span a task's subspace.",
    "controls": "Control tasks or prompt files. [default: the built-in tasks that share no mechanism with this one]",
    "variable": "The variable whose subspace is sought. [default: the task's main one]",
    "save_subspaces": "A folder in which the learned subspace is saved as safetensors.",
    "stimuli": "BLiMP JSON Lines or a SyntaxGym suite, in place of a probe's own items. PROBE=FILE says which probe.",
    "against": "The other circuit: a published one's name, a file, or heads.",
    "repair": "A file for the circuit as `diagnose` has mended it.",
    "contexts": "Your own contexts: a table with the columns context and monotonicity.",
    "word_pairs": "Your own word pairs: a table with the columns premise, hypothesis and relation.",
}
_SWITCHES = {
    "skip_unequal": "--skip-unequal/--no-skip-unequal",
    "bos": "--bos/--no-bos",
    "chat": "--chat/--no-chat",
    "no_cache": "--no-cache/--cache",
}

Flag = tuple[str, Any, Any]  # a name, its annotation and its default

OUT: Flag = ("out", Annotated[Path | None, Option(help="The file to write.", readable=False)], None)
PLOT: Flag = (
    "plot",
    Annotated[Path | None, Option(help="Draw the result: a .pdf, .svg or .png.", readable=False)],
    None,
)
DEBUG: Flag = ("debug", Annotated[bool, Option("--debug", help="Show the traceback of a metric that breaks.")], False)
OUTPUT_FLAGS: list[Flag] = [
    ("json", Annotated[bool, Option("--json", help="Print JSON in place of the tables.")], False),
    ("out", Annotated[Path | None, Option(help="Also write the JSON to this file.", readable=False)], None),
    ("check", Annotated[bool, Option("--check", help="Exit with 1 unless every threshold and verdict passes.")], False),
    DEBUG,
]


def with_flags(
    function: Callable[..., None],
    names: Iterable[str],
    extra: Iterable[Flag],
    methods: Sequence[str] = ("edges", "kramar"),
    **defaults: Any,
) -> Callable[..., None]:
    """Typer reads a command's flags from its signature, so the function gets one with these settings in it."""
    types, defaults, flags = get_type_hints(Settings), asdict(Settings()) | defaults, []
    types["method"], defaults["method"] = Literal[tuple(methods)], methods[0]
    for name in names:
        spellings = [_SWITCHES[name]] if name in _SWITCHES else []
        kind, default = (list[str] | None, None) if name in LIST_FLAGS else (types[name], defaults[name])
        flags.append((name, Annotated[kind, Option(*spellings, help=(_SHARED | _OF_METRICS)[name])], default))
    parameters = [
        Parameter(name, Parameter.KEYWORD_ONLY, annotation=kind, default=d) for name, kind, d in (*flags, *extra)
    ]
    function.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {}
    return function
