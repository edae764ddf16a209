"""Everything that decides a run's numbers: the flags that all scripts share, and the options of single metrics."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from enum import Enum
from pathlib import Path
from typing import Any, Literal, NamedTuple

import webencodings

from .errors import InputError

DEFAULT_PROMPTS = 50
DEFAULT_NOISE = 3.0  # standard deviations, as in Meng et al. 2022
MAX_PROMPTS = 10_000
MAX_NULL = 10_000

Precision = Literal["float32", "float64", "bfloat16", "float16"]
ScoreName = Literal["logit_diff", "prob_diff", "prob", "logprob", "loss", "kl", "kl_answer"]
OptionKind = Literal["value", "code", "prompts", "models", "output_file", "output_folder"]
OUTPUT_KINDS = ("output_file", "output_folder")
VECTOR_FLAGS = ("vector", "vector_key", "site", "at")
_Simple = bool | int | float | str
OptionValue = _Simple | tuple[_Simple, ...]


def as_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def check_range(name: str, value: float | None, within: tuple[float, float] | None) -> None:
    if within and value is not None and not within[0] <= value <= within[1]:
        raise InputError(f"{as_flag(name)} is {value}. Give a number from {within[0]} to {within[1]:,}.")


@dataclass(frozen=True)
class GivenOption:
    """The value that the user gave for a metric's option."""

    name: str
    value: OptionValue
    kind: OptionKind = "value"
    function: Callable[..., Any] | None = None  # from Python, in place of a file of code

    @property
    def is_output(self) -> bool:
        return self.kind in OUTPUT_KINDS

    @property
    def texts(self) -> list[str]:
        return [
            item for item in (self.value if isinstance(self.value, tuple) else [self.value]) if isinstance(item, str)
        ]

    @property
    def files(self) -> list[str]:
        """The texts that may name a file which is read, also in the form NAME=FILE."""
        return (
            [] if self.is_output else [name for text in self.texts for name in (text, text.partition("=")[2]) if name]
        )


class Topic(Enum):
    """A command takes the shared flags of some topics."""

    MODEL = "which weights"
    COMPUTE = "how they are run"
    DRAW = "how many texts are taken, and how"
    PROMPTS = "which prompts, twins and score"
    CIRCUIT = "which circuit"
    CLAIM = "what more it takes to make a claim of that"
    LEVEL = "which kind of unit"
    DISCOVERY = "when a search for a circuit ends"
    WORK = "how much is computed"


class SharedFlag(NamedTuple):
    """What a field of `Settings` declares besides its type and its default."""

    topic: Topic
    help: str
    within: tuple[float, float] | None = None
    is_list: bool = False  # it may be repeated


def _flag(
    default: Any, topic: Topic, text: str, within: tuple[float, float] | None = None, joined: bool = False
) -> Any:
    return field(default=default, metadata={"flag": SharedFlag(topic, text, within, joined or default == ())})


@dataclass(frozen=True)
class Settings:
    """The flags of one command. Each field but `options` declares the flag of the same name."""

    model: str = _flag("gpt2", Topic.MODEL, "A hub name, a TransformerLens alias or a local folder.")
    revision: str | None = _flag(None, Topic.MODEL, "The model's branch, tag or commit.")
    dtype: Precision = _flag("float32", Topic.COMPUTE, "The precision of the weights.")
    device: str = _flag(
        "auto", Topic.COMPUTE, "auto (CUDA if present, else the CPU), cpu, cuda, cuda:N, spread (over all GPUs) or mps."
    )
    tasks: tuple[str, ...] = _flag(
        (), Topic.PROMPTS, "Tasks or task files, separated by commas. [default: the circuit's task, else ioi]"
    )
    prompts: str | None = _flag(
        None, Topic.PROMPTS, "Your own prompts, as CSV, TSV, Excel, JSON, JSON Lines, or .txt with one in each line."
    )
    contrast: str | None = _flag(
        None, Topic.PROMPTS, "A second file, with the other kind of prompts. The two sets need not be paired."
    )
    n_prompts: int | None = _flag(
        None, Topic.DRAW, "How many prompts. [default: 50, or every row of --prompts]", (1, MAX_PROMPTS)
    )
    score: ScoreName | None = _flag(
        None, Topic.PROMPTS, "What is measured on each prompt; higher is better. [default: the task's, else logit_diff]"
    )
    columns: tuple[str, ...] = _flag(
        (), Topic.PROMPTS, "Which columns of --prompts hold what, as in answer=city,wrong_answer=corrupted_city."
    )
    encoding: str | None = _flag(
        None, Topic.DRAW, "The encoding of CSV and TSV files that are neither UTF-8 nor UTF-16, such as windows-1252."
    )
    skip_unequal: bool = _flag(
        False, Topic.PROMPTS, "Leave out rows whose twin has another number of tokens, where they would be aligned."
    )
    twins: Literal["shuffle", "noise", "none"] | None = _flag(
        None,
        Topic.PROMPTS,
        "For --prompts with no twins: shuffle takes another row, noise disturbs the embeddings of --noise-at, and none "
        "ablates to the mean over the file.",
    )
    noise_at: tuple[str, ...] = _flag(
        (), Topic.PROMPTS, "With --twins noise, the labels that get it. [default: subject, or the only label]"
    )
    noise: float = _flag(
        DEFAULT_NOISE, Topic.PROMPTS, "With --twins noise, its size in deviations of the embeddings.", (0.001, 1000)
    )
    variable: str | None = _flag(
        None,
        Topic.PROMPTS,
        "The variable or column that the claim is about. A shuffled twin has another value of it, and its two values "
        "say which way a pair points. [default: the direction's own, a column `label`, or for a learned subspace the "
        "task's main one]",
    )
    seed: int = _flag(0, Topic.DRAW, "Fixes prompts, donors, random circuits and the bootstrap.", (0, 2**32 - 1))
    circuit: str | None = _flag(
        None, Topic.CIRCUIT, "A published name, a file, a graph's URL, or auto. [default: the task's own, else auto]"
    )
    pins: str | None = _flag(
        None,
        Topic.CLAIM,
        "With an attribution graph's file as --circuit, a share URL with its pins. It is not fetched.",
    )
    heads: str | None = _flag(None, Topic.CIRCUIT, "The circuit as a plain list, such as L9H9,L9H6.", joined=True)
    any_model: bool = _flag(
        False, Topic.CIRCUIT, "Test a circuit made for another model of the same shape, such as a fine-tune's base."
    )
    level: str = _flag("auto", Topic.LEVEL, "Which units are tested. nodes are heads and MLPs; auto follows the claim.")
    dictionary: tuple[str, ...] = _flag(
        (), Topic.LEVEL, "NAME=FOLDER of a SAELens or sparsify dictionary; or NAME=RELEASE:ID, NAME=OWNER/REPO:FOLDER."
    )
    errors: Literal["keep", "ablate"] | None = _flag(
        None, Topic.LEVEL, "ablate makes each dictionary's error term a unit. [default: as the claim says, else keep]"
    )
    vector: str | None = _flag(
        None,
        Topic.CLAIM,
        "A file with a direction or a subspace to test: .safetensors, .npy, .npz, .json, .gguf or .pt.",
    )
    vector_key: str | None = _flag(
        None, Topic.CLAIM, "Which part of --vector: an array's name, indices such as 6 or -1,6, or both, as NAME[6]."
    )
    site: str | None = _flag(
        None, Topic.LEVEL, "Where a direction lies: blocks.6.hook_resid_pre, with 6-9 or * for more layers, or stream."
    )
    at: str | None = _flag(None, Topic.LEVEL, "The label of the position at which a direction acts. [default: all]")
    top_edges: int | None = _flag(
        None, Topic.CLAIM, "Of a file with scores, take the N strongest edges, or nodes if no edge has one.", (1, 10**7)
    )
    faithfulness: float = _flag(
        0.8, Topic.DISCOVERY, "The share of the effect that a discovered circuit must keep.", (0.05, 1)
    )
    positions: Literal["declared", "all"] | None = _flag(
        None, Topic.CLAIM, "Where heads are patched. [default: declared if the prompts have the labels, else all]"
    )
    bos: bool | None = _flag(
        None, Topic.DRAW, "Whether BOS is added to prompts. [default: the model's TransformerLens convention, if any]"
    )
    chat: bool = _flag(False, Topic.PROMPTS, "Put each prompt into the model's own chat template, as the user's turn.")
    system: str | None = _flag(None, Topic.PROMPTS, "With --chat, the system prompt. [default: the template's own]")
    prefill: str | None = _flag(
        None, Topic.PROMPTS, "With --chat, the start of the model's answer. The answers are scored after it."
    )
    chat_option: tuple[str, ...] = _flag(
        (), Topic.PROMPTS, "With --chat, a variable of the template, as in enable_thinking=false. Repeat it for more."
    )
    processor_option: tuple[str, ...] = _flag(
        (), Topic.PROMPTS, "How the model's processor prepares images, as in do_image_splitting=false. Repeatable."
    )
    n_null: int | None = _flag(
        None, Topic.WORK, "How many random circuits; 0 is none. [default: as the case needs, up to 99]", (0, MAX_NULL)
    )
    verdicts_only: bool = _flag(False, Topic.WORK, "Do only the work that the protocols' verdicts hang on.")
    backend: Literal["auto", "fast", "hooks"] = _flag(
        "auto", Topic.COMPUTE, "fast recomputes only what a patch can reach; hooks serves any decoder."
    )
    batch_size: int | None = _flag(
        None, Topic.COMPUTE, "Prompts per chunk. [default: as many as fit the memory budget]", (1, MAX_PROMPTS)
    )
    no_cache: bool = _flag(False, Topic.WORK, "Neither read nor write cached results.")
    options: tuple[GivenOption, ...] = ()  # those that the user gave and that differ from their defaults

    @property
    def discovers(self) -> bool:
        return (self.circuit or "").casefold() == "auto"

    @property
    def level_asked(self) -> str:
        return "features" if self.dictionary else "directions" if self.site else self.level

    @property
    def files(self) -> list[str]:
        """The values that may name a file that is read."""
        of_options = (name for option in self.options for name in option.files)
        named = self.prompts, self.contrast, self.circuit, self.vector, *self.tasks, *of_options
        return list(filter(None, named))

    def further(self, kind: OptionKind) -> list[str]:
        """List the prompts or the models that the options of scripts name."""
        return [text for option in self.options if option.kind == kind for text in option.texts]

    def outputs(self, kind: OptionKind) -> dict[str, Path]:
        """The files or the folders that metrics are to write, by their flags."""
        return {as_flag(option.name): Path(str(option.value)) for option in self.options if option.kind == kind}

    def __post_init__(self) -> None:
        for name, flag in SHARED_FLAGS.items():
            check_range(name, getattr(self, name), flag.within)
        if not re.fullmatch(r"auto|cpu|mps|spread|cuda(:(0|[1-9]\d?))?", self.device):
            raise InputError(f"--device is '{self.device}'. Choose from: auto, cpu, cuda, cuda:N, spread, mps.")
        if self.encoding is not None and webencodings.lookup(self.encoding) is None:
            raise InputError(f"--encoding '{self.encoding}' is unknown. Give one such as windows-1252, latin1 or gbk.")
        if not self.chat and (self.system is not None or self.prefill is not None):
            raise InputError("--system and --prefill are parts of a conversation. Add --chat.")
        if self.twins != "noise" and (self.noise_at or self.noise != DEFAULT_NOISE):
            raise InputError("--noise and --noise-at describe twins that are made by noise. Add --twins noise.")
        if self.chat_option and not self.chat:
            raise InputError("--chat-option sets a variable of the chat template. Add --chat.")
        if self.dictionary and self.level not in ("auto", "features"):
            raise InputError(f"--dictionary is for claims of features, and --level is {self.level}. Leave one out.")
        self._check_vector_flags()
        for option in (option for option in self.options if option.is_output and self.verdicts_only):
            raise InputError(f"{as_flag(option.name)} writes a detail, and --verdicts-only has none. Leave one out.")
        if self.pins and (self.circuit is None or self.discovers):
            raise InputError("--pins goes with an attribution graph's own file. Give that as --circuit.")
        if self.circuit is not None and self.heads is not None:
            raise InputError("--circuit and --heads both name the circuit. Give one of them.")

    def _check_vector_flags(self) -> None:
        given = [as_flag(name) for name in VECTOR_FLAGS if getattr(self, name) is not None]
        if not given:
            return
        if self.heads or self.dictionary or (self.circuit and (self.vector or not self.discovers)):
            raise InputError(
                f"{given[0]} describes a direction, and the claim is also named otherwise. Give one claim."
            )
        if self.level not in ("auto", "directions"):
            raise InputError(f"{given[0]} is for claims of directions, and --level is {self.level}. Leave one out.")
        if self.vector is None and (self.vector_key is not None or self.site is None):
            raise InputError(f"{given[0]} describes a direction. Give its file as --vector, and its --site.")


SHARED_FLAGS: dict[str, SharedFlag] = {one.name: one.metadata["flag"] for one in fields(Settings) if one.metadata}
