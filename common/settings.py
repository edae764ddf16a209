"""Everything that decides a run's numbers: the flags that all scripts share, and the options of single metrics."""

import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

import webencodings

from .errors import InputError

DEFAULT_PROMPTS = 50
DEFAULT_NOISE = 3.0  # standard deviations, as in Meng et al. 2022
MAX_PROMPTS = 10_000
MAX_NULL = 10_000

ScoreName = Literal["logit_diff", "prob_diff", "prob", "logprob", "loss", "kl", "kl_answer"]
OptionKind = Literal["value", "prompts", "output_file", "output_folder"]
OUTPUT_KINDS = ("output_file", "output_folder")
_Simple = bool | int | float | str
OptionValue = _Simple | tuple[_Simple, ...]


def as_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


@dataclass(frozen=True)
class GivenOption:
    """The value that the user gave for a metric's option."""

    name: str
    value: OptionValue
    kind: OptionKind = "value"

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


@dataclass(frozen=True)
class Settings:
    """The flags of one command. Each field but `options` is the flag of the same name."""

    model: str = "gpt2"
    revision: str | None = None
    dtype: Literal["float32", "float64", "bfloat16", "float16"] = "float32"
    device: str = "auto"
    tasks: tuple[str, ...] = ()
    prompts: str | None = None
    n_prompts: int | None = None
    score: ScoreName | None = None
    columns: tuple[str, ...] = ()
    encoding: str | None = None
    skip_unequal: bool = False
    twins: Literal["shuffle", "noise", "none"] | None = None
    noise_at: tuple[str, ...] = ()
    noise: float = DEFAULT_NOISE
    variable: str | None = None
    seed: int = 0
    circuit: str | None = None
    pins: str | None = None
    heads: str | None = None
    any_model: bool = False
    level: str = "auto"
    dictionary: tuple[str, ...] = ()
    errors: Literal["keep", "ablate"] | None = None
    vector: str | None = None
    vector_key: str | None = None
    site: str | None = None
    at: str | None = None
    top_edges: int | None = None
    faithfulness: float = 0.8
    positions: Literal["declared", "all"] | None = None
    bos: bool | None = None
    chat: bool = False
    system: str | None = None
    prefill: str | None = None
    chat_option: tuple[str, ...] = ()
    n_null: int | None = None
    verdicts_only: bool = False
    backend: Literal["auto", "fast", "hooks"] = "auto"
    batch_size: int | None = None
    no_cache: bool = False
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
        return [name for name in (self.prompts, self.circuit, self.vector, *self.tasks, *of_options) if name]

    @property
    def further_prompts(self) -> list[str]:
        """The tasks and prompt files that the options of metrics name."""
        return [text for option in self.options if option.kind == "prompts" for text in option.texts]

    def outputs(self, kind: OptionKind) -> dict[str, Path]:
        """The files or the folders that metrics are to write, by their flags."""
        return {as_flag(option.name): Path(str(option.value)) for option in self.options if option.kind == kind}

    def __post_init__(self) -> None:
        ranges = {
            "n_prompts": (1, MAX_PROMPTS),
            "seed": (0, 2**32 - 1),
            "n_null": (0, MAX_NULL),
            "batch_size": (1, MAX_PROMPTS),
            "top_edges": (1, 10**7),
            "faithfulness": (0.05, 1),
            "noise": (0.001, 1000),
        }
        for name, (low, high) in ranges.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                raise InputError(f"{as_flag(name)} is {value}. Give a number from {low} to {high:,}.")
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
        given = [as_flag(name) for name in ("vector", "vector_key", "site", "at") if getattr(self, name) is not None]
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


SHARED_FLAGS = tuple(setting.name for setting in fields(Settings) if setting.name != "options")
