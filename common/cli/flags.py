"""Builds a command's flags: those that all scripts share, and the options of its metrics."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any, Literal, get_type_hints

from typer import Option

from ..evaluation.keywords import LIST_FLAGS, Flags
from ..experiment.options import Keyword
from ..levels import LEVELS
from ..settings import Settings

_SHARED = {
    "model": "A hub name, a TransformerLens alias or a local folder.",
    "revision": "The model's branch, tag or commit.",
    "dtype": "The precision of the weights.",
    "device": "auto (CUDA if present, else the CPU), cpu, cuda, cuda:N, spread (over all GPUs) or mps.",
    "tasks": "Tasks or task files, with commas or the flag repeated. [default: the circuit's task, else ioi]",
    "prompts": "Your own prompts, as CSV, TSV, Excel, JSON, JSON Lines, or a .txt file with one in each line.",
    "columns": "Which columns of --prompts hold what, as in answer=city_idx,wrong_answer=corrupted_city_idx.",
    "encoding": "The encoding of CSV and TSV files that are neither UTF-8 nor UTF-16, such as windows-1252.",
    "score": "What is measured on each prompt; higher is better. [default: the task's own, else logit_diff]",
    "n_prompts": "How many prompts. [default: 50, every row of --prompts, or 100 inputs in nli_effects]",
    "skip_unequal": "Leave out rows whose twin has another number of tokens, where they would be aligned.",
    "twins": "For --prompts with no twins: shuffle takes another row, noise disturbs the embeddings of --noise-at, "
    "and none ablates to the mean over the file.",
    "noise_at": "With --twins noise, the labels of the words that get it. [default: subject, or the only label]",
    "noise": "With --twins noise, its size in standard deviations of the embeddings.",
    "variable": "The variable that the claim is about. A shuffled twin has another value of it, and its two values say "
    "which way a pair points. [default: the direction's own, or for das_iia the task's main one]",
    "seed": "Fixes prompts, donors, random circuits and the bootstrap.",
    "circuit": "A published circuit's name, a file, a graph's URL, or auto. [default: the task's own, else auto]",
    "pins": "With an attribution graph's file as --circuit, a share URL with its pins. It is not fetched.",
    "level": "Which units are tested. nodes are heads and MLPs; auto follows the claim.",
    "dictionary": "NAME=FOLDER of a SAELens or sparsify dictionary; or NAME=RELEASE:ID, NAME=OWNER/REPOSITORY:FOLDER.",
    "errors": "ablate makes each dictionary's error term a unit. [default: keep, unless the claim says otherwise]",
    "vector": "A file with a direction or a subspace to test: .safetensors, .npy, .npz, .json, .gguf or .pt.",
    "vector_key": "Which part of --vector is meant: an array's name, indices such as 6 or -1,6, or both, as NAME[6].",
    "site": "Where a direction lies, as in blocks.6.hook_resid_pre, or blocks.*.hook_resid_pre for every layer.",
    "at": "The label of the position at which a direction acts. [default: all positions]",
    "top_edges": "Of a circuit file with scores, take the N strongest edges, or nodes if no edge has a score.",
    "faithfulness": "The share of the effect that a discovered circuit must keep.",
    "heads": "The circuit as a plain list, such as L9H9,L9H6.",
    "any_model": "Test a circuit that was made for another model of the same shape, such as a fine-tune's base.",
    "positions": "Where heads are patched. [default: declared if the prompts have the circuit's labels, else all]",
    "bos": "Whether BOS is added to prompts. [default: the model's TransformerLens convention, if it has one]",
    "chat": "Put each prompt into the model's own chat template, as the user's turn.",
    "system": "With --chat, the system prompt. [default: the template's own]",
    "prefill": "With --chat, the start of the model's answer. The answers are scored after it.",
    "chat_option": "With --chat, a variable of the template, as in enable_thinking=false. Repeat the flag for more.",
    "n_null": "How many random circuits the value is compared with; 0 turns the null off. [default: as many as the "
    "case needs, up to 99]",
    "verdicts_only": "Do only the work that the protocols' verdicts hang on, and skip the rest.",
    "backend": "fast recomputes only what a patch can reach; hooks serves any decoder.",
    "batch_size": "Prompts per chunk. [default: as many as fit the memory budget]",
    "no_cache": "Neither read nor write cached results.",
}
_SWITCHES = {
    "skip_unequal": "--skip-unequal/--no-skip-unequal",
    "any_model": "--any-model/--no-any-model",
    "bos": "--bos/--no-bos",
    "verdicts_only": "--verdicts-only/--no-verdicts-only",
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
    function: Callable[..., None], known: Flags, extra: Iterable[Flag], **defaults: Any
) -> Callable[..., None]:
    """Typer reads a command's flags from its signature, so the function gets one with these flags in it."""
    types, defaults, flags = get_type_hints(Settings), asdict(Settings()) | defaults, []
    types["level"] = Literal[("auto", *LEVELS)]
    for name, keywords in known.items():
        if keywords:
            flags.append(_option_flag(keywords))
            continue
        spellings = [_SWITCHES[name]] if name in _SWITCHES else []
        kind, default = (list[str] | None, None) if name in LIST_FLAGS else (types[name], defaults[name])
        flags.append((name, Annotated[kind, Option(*spellings, help=_SHARED[name])], default))
    parameters = [
        Parameter(name, Parameter.KEYWORD_ONLY, annotation=kind, default=d) for name, kind, d in (*flags, *extra)
    ]
    function.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {}
    return function


def _option_flag(keywords: Sequence[Keyword]) -> Flag:
    """One flag serves every metric that has a parameter of its name, and then offers the choices of them all."""
    first = keywords[0]
    kind: Any = first.value_type if len({keyword.value_type for keyword in keywords}) == 1 else str
    if all(keyword.choices for keyword in keywords):
        kind = Literal[tuple(dict.fromkeys(choice for keyword in keywords for choice in keyword.choices))]
    if kind is Path:
        kind = str  # or Typer would word the errors about the file
    texts = {keyword.option.help: keyword.metric for keyword in keywords}
    text = " ".join(f"{metric}: {text}" for text, metric in texts.items()) if len(texts) > 1 else first.option.help
    if first.is_list:
        return first.name, Annotated[list[str] | None, Option(help=text)], None
    is_agreed = len({keyword.default for keyword in keywords}) == 1
    return first.name, Annotated[kind | None, Option(help=text)], first.default if is_agreed else None
