"""Everything that decides a run's numbers. Each field is the flag of the same name."""

import re
from dataclasses import dataclass
from typing import Literal

import webencodings

from .errors import InputError

DEFAULT_PROMPTS = 50
MAX_PROMPTS = 10_000
MAX_NULL = 10_000
# Only some metrics read these, and only their scripts have the flags.
OF_SOME_METRICS = (
    *("ablation", "method", "gradient_at", "edge_quantile", "top_k", "controls", "variable", "save_subspaces"),
    *("stimuli", "contexts", "word_pairs", "against", "sites", "direction", "into", "repair"),
)


@dataclass(frozen=True)
class Settings:
    """The flags of one command."""

    model: str = "gpt2"
    revision: str | None = None
    dtype: Literal["float32", "float64", "bfloat16", "float16"] = "float32"
    device: str = "auto"
    tasks: tuple[str, ...] = ()
    prompts: str | None = None
    n_prompts: int | None = None
    score: Literal["logit_diff", "prob_diff", "logprob", "kl"] | None = None
    columns: tuple[str, ...] = ()
    encoding: str | None = None
    skip_unequal: bool = False
    seed: int = 0
    circuit: str | None = None
    heads: str | None = None
    level: Literal["auto", "heads", "nodes", "edges", "neurons", "features"] = "auto"
    dictionary: tuple[str, ...] = ()
    errors: Literal["keep", "ablate"] | None = None
    top_edges: int | None = None
    faithfulness: float = 0.8
    positions: Literal["declared", "all"] | None = None
    bos: bool | None = None
    chat: bool = False
    system: str | None = None
    prefill: str | None = None
    chat_option: tuple[str, ...] = ()
    n_null: int | None = None
    backend: Literal["auto", "fast", "hooks"] = "auto"
    batch_size: int | None = None
    no_cache: bool = False

    ablation: Literal["twin", "mean", "resample", "zero"] = "twin"
    method: Literal["edges", "kramar", "exact", "attribution"] = "edges"
    gradient_at: Literal["corrupt", "clean"] | None = None
    edge_quantile: float = 0.5
    top_k: int = 5
    controls: tuple[str, ...] = ()
    variable: str | None = None
    save_subspaces: str | None = None
    stimuli: tuple[str, ...] = ()
    contexts: str | None = None
    word_pairs: str | None = None
    against: str | None = None
    sites: Literal["resid", "attn", "mlp", "heads"] = "resid"
    direction: Literal["denoise", "noise"] | None = None
    into: tuple[str, ...] = ()
    repair: str | None = None

    @property
    def discovers(self) -> bool:
        return (self.circuit or "").casefold() == "auto"

    @property
    def level_asked(self) -> str:
        return "features" if self.dictionary else self.level

    @property
    def files(self) -> list[str]:
        """The values that may name a file that is read."""
        stimuli = (name for entry in self.stimuli for name in (entry, entry.partition("=")[2]))
        single = self.prompts, self.circuit, self.against, self.contexts, self.word_pairs
        return [name for name in (*single, *self.tasks, *self.controls, *stimuli) if name]

    def __post_init__(self) -> None:
        ranges = {
            "n_prompts": (1, MAX_PROMPTS),
            "seed": (0, 2**32 - 1),
            "n_null": (0, MAX_NULL),
            "batch_size": (1, MAX_PROMPTS),
            "edge_quantile": (0, 1),
            "top_edges": (1, 10**7),
            "faithfulness": (0.05, 1),
            "top_k": (1, 32),
        }
        for name, (low, high) in ranges.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                raise InputError(f"--{name.replace('_', '-')} is {value}. Give a number from {low} to {high:,}.")
        if not re.fullmatch(r"auto|cpu|mps|spread|cuda(:(0|[1-9]\d?))?", self.device):
            raise InputError(f"--device is '{self.device}'. Choose from: auto, cpu, cuda, cuda:N, spread, mps.")
        if self.encoding is not None and webencodings.lookup(self.encoding) is None:
            raise InputError(f"--encoding '{self.encoding}' is unknown. Give one such as windows-1252, latin1 or gbk.")
        if not self.chat and (self.system is not None or self.prefill is not None):
            raise InputError("--system and --prefill are parts of a conversation. Add --chat.")
        if self.chat_option and not self.chat:
            raise InputError("--chat-option sets a variable of the chat template. Add --chat.")
        if self.dictionary and self.level not in ("auto", "features"):
            raise InputError(f"--dictionary is for claims of features, and --level is {self.level}. Leave one out.")
        if self.circuit is not None and self.heads is not None:
            raise InputError("--circuit and --heads both name the circuit. Give one of them.")
