"""Which of a model's vectors a dictionary's files mean, by a TransformerLens hook or by a Hugging Face module."""

import re

from ...errors import InputError
from ...units.hook_points import HookPoint, Signal

_HOOKS = {
    **dict.fromkeys(("hook_resid_pre", "hook_in"), Signal.STREAM),
    **dict.fromkeys(("attn.hook_z", "attn.o.hook_in"), Signal.HEADS),
    "attn.hook_out": Signal.ATTENTION,
    "hook_attn_out": Signal.ATTENTION_ADDED,
    "hook_resid_mid": Signal.MIDSTREAM,
    "ln2.hook_normalized": Signal.NORMALIZED,
    **dict.fromkeys(("mlp.hook_in", "ln2.hook_out"), Signal.MLP_INPUT),
    **dict.fromkeys(("mlp.hook_post", "mlp.out.hook_in"), Signal.NEURONS),
    "mlp.hook_out": Signal.MLP,
    "hook_mlp_out": Signal.MLP_ADDED,
}
_MODULES = {
    "mlp": Signal.MLP,
    **dict.fromkeys(("attn", "attention", "self_attn"), Signal.ATTENTION),
    # Gemma Scope 2 names a side of a module.
    "self_attn.o_proj.input": Signal.HEADS,
    "pre_feedforward_layernorm.output": Signal.MLP_INPUT,
    "post_feedforward_layernorm.output": Signal.MLP_ADDED,
}
_AFTER_BLOCK = ("hook_resid_post", "hook_out", "output", None)
EMBEDDINGS = ("hook_embed", "embed.hook_out", "embed_tokens", "embed_in", "wte")
MLP_INPUTS = (Signal.NORMALIZED, Signal.MLP_INPUT)
_SITE = re.compile(r"(?:\w+\.)*?(?:blocks|layers|h)\.(\d{1,6})(?:\.(.+))?")


def is_site(name: str) -> bool:
    return name in EMBEDDINGS or bool(_SITE.fullmatch(name))


def point_named(site: str) -> HookPoint:
    if site in EMBEDDINGS:
        return HookPoint(0, Signal.STREAM)
    if match := _SITE.fullmatch(site):
        layer, part = int(match[1]), match[2]
        if part in _AFTER_BLOCK:
            return HookPoint(layer + 1, Signal.STREAM)
        if part in (known := _HOOKS | _MODULES):
            return HookPoint(layer, known[part])
    raise InputError(
        f"its site '{site}' is not a layer's residual stream, attention output or MLP, as in blocks.8.hook_resid_pre "
        "or layers.8.mlp, nor hook_embed. A sparsify dictionary's folder must be named after its site."
    )


def extent_of(site: str, output: str | None, width: int) -> tuple[HookPoint, HookPoint, int, int]:
    """Where a dictionary reads and writes, its width and its layer. Only a transcoder has an `output`."""
    reads, writes = point_named(site), point_named(output or site)
    if output:
        check_transcoder(reads, writes)
    elif reads.signal in MLP_INPUTS:
        raise InputError("it reconstructs an MLP's input. Dictionaries of the stream and of outputs work.")
    return reads, writes, width, 0 if site in EMBEDDINGS else int(_SITE.findall(site)[0][0])


def check_transcoder(reads: HookPoint, writes: HookPoint) -> None:
    signals = reads.signal in MLP_INPUTS and writes.signal >= Signal.MLP
    if not signals or reads.layer != writes.layer:
        raise InputError("it is a transcoder that does not lead from one MLP's normalized input to that MLP's output.")
