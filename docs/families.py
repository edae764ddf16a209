"""Write the manual's table of model families, by asking a tiny random model of each what it allows."""

from collections.abc import Callable, Iterator

from circuit_assay.common.errors import InputError
from circuit_assay.common.models.latents.dictionaries import neurons_of
from circuit_assay.common.models.model import Model
from circuit_assay.common.units.components import Computes
from circuit_assay.common.units.graph import LOGITS

INTRODUCTION = """\
# Model families

The code was asked what it can do with a tiny random model of each family. Claims of heads, of nodes and of directions
work in all. [Models](models.md) explains the columns, and says what happens with a family that is not listed."""

HEADER = ["family", "back end", "heads belong to", "neurons", "direct paths to the logits", "all edges"]

# The keys are those of testbed/tiny.py.
FAMILIES = {
    "gpt2": "GPT-2",
    "neox": "GPT-NeoX and Pythia",
    "llama": "Llama",
    "mistral": "Mistral",
    "qwen2": "Qwen2",
    "qwen3": "Qwen3",
    "smollm3": "SmolLM3",
    "phi3": "Phi-3",
    "gemma2": "Gemma 2",
    "gemma3": "Gemma 3",
    "olmo2": "OLMo-2",
    "gemma4_small": "Gemma 4 with per-layer embeddings",
    "gemma4": "Gemma 4, dense",
    "gemma4_moe": "Gemma 4 with experts",
    "mixtral": "Mixtral",
    "qwen2_moe": "Qwen2-MoE",
    "qwen3_moe": "Qwen3-MoE",
    "gpt_oss": "GPT-OSS",
    "olmoe": "OLMoE",
    "granite_moe": "Granite MoE",
    "deepseek_v3": "DeepSeek-V3",
    "qwen3_5": "Qwen3.5",
    "qwen3_5_moe": "Qwen3.5 with experts",
    "qwen3_next": "Qwen3-Next",
    "lfm2": "LFM2",
    "jamba": "Jamba",
    "granite_hybrid_dense": "Granite hybrid",
    "granite_hybrid": "Granite hybrid with experts",
    "nemotron_h": "Nemotron-H",
    "falcon_h1": "Falcon-H1",
    "recurrent_gemma": "RecurrentGemma",
    "mamba2": "Mamba-2",
    "mamba": "Mamba",
}
_MIXERS = {Computes.ATTENTION: "attention", Computes.RECURRENCE: "recurrence or convolution"}


def rows(load: Callable[[str], Model]) -> Iterator[list[str]]:
    for key, name in FAMILIES.items():
        model = load(key)
        computed = {one.computes for one in model.graph.components}
        paths = model.takes_edges(LOGITS), model.has_edges
        yield [
            name,
            "hooks" if model.why_not_fast else "fast",
            "; ".join(words for kind, words in _MIXERS.items() if kind in computed),
            _neurons(model),
            *("yes" if allowed else "no" for allowed in paths),
        ]


def _neurons(model: Model) -> str:
    try:
        return "yes" if len(neurons_of(model)) == len(model.graph.mlps) else "in layers without experts"
    except InputError:
        return "no"
