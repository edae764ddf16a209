"""The hooks back end starts a patched run at its first patched layer, where that gives what a whole pass does."""

import pytest
import torch
import transformers

import circuit_assay
from circuit_assay import Site
from circuit_assay.common.engine.resuming import Resumer
from testbed import tiny

FAMILIES = [family for family in tiny.ALL if family not in ("unscaled", "opt_350m")]


def patched(model, **flags):
    """Return the scores with the last layer's first unit from the twin, and the blocks that ran for them."""
    subject = circuit_assay.experiment(model=model, tasks="ioi", n_prompts=4, heads="L0H0", backend="hooks", **flags)
    unit, ran = max(subject.graph.heads, key=lambda node: node.layer), set()
    subject.clean.patch(
        [Site(unit, "end")], subject.twin
    ).score.values.tolist()  # which makes the records and the trial
    blocks = [block.original_component for block in subject.model.wrapped.blocks]
    hooks = [block.register_forward_hook(lambda block, *_: ran.add(blocks.index(block))) for block in blocks]
    values = subject.clean.patch([Site(unit)], subject.twin).score.values
    for hook in hooks:
        hook.remove()
    return values, min(ran), unit.layer


@pytest.mark.parametrize("family", FAMILIES)
def test_the_earlier_blocks_do_not_run_and_nothing_changes(tiny_folder, loaded_once, monkeypatch, family):
    values, first, layer = patched(tiny_folder(family))
    assert first == (0 if family == "gemma4_small" else layer)  # whose last layers read the keys of its first
    monkeypatch.setattr(Resumer, "start_for", lambda *_: 0)
    whole, first, _ = patched(tiny_folder(family))
    assert first == 0 and values == pytest.approx(whole, abs=1e-5)


def test_a_state_that_one_block_leaves_for_another_is_noticed(tiny_folder, monkeypatch):
    """A skipped block would leave that of an earlier pass."""
    kind, left = transformers.models.llama.modeling_llama.LlamaDecoderLayer, {}

    def forward(block, stream, *args, own=kind.forward, **kwargs):
        layer = (
            block.self_attn.original_component.layer_idx
            if hasattr(block.self_attn, "original_component")
            else block.self_attn.layer_idx
        )
        left[layer] = stream.mean(-1, keepdim=True)
        return own(block, stream, *args, **kwargs) * (1 + torch.tanh(left[1]) if layer == 2 else 1)

    monkeypatch.setattr(kind, "forward", forward)
    assert patched(tiny_folder("llama"))[1:] == (1, 2)
