"""Toy models with no tokenizer, and prompts of ids for them."""

import random

import torch
from transformer_lens.model_bridge import TransformerBridge
from transformers import AutoModelForCausalLM, GPT2Config, GPTJConfig

NATIVE = {
    "plain": {},
    "attention_only": {"attn_only": True, "normalization_type": "LNPre"},
    "shortformer": {"attn_only": True, "positional_embedding_type": "shortformer"},
    "tracr": {"normalization_type": None, "attention_dir": "bidirectional", "d_vocab_out": 5, "act_fn": "relu"},
    "addition": {"normalization_type": None, "n_layers": 1, "d_vocab_out": 10, "act_fn": "relu"},
}
HUGGING_FACE = {"gpt2": GPT2Config, "gptj": GPTJConfig}


def native(**config):
    shape = {"n_layers": 2, "n_heads": 3, "d_model": 12, "d_head": 4, "d_mlp": 16, "d_vocab": 11, "n_ctx": 5}
    return TransformerBridge.boot_native(shape | {"seed": 0} | config)


def toy(kind, **config):
    """Its weights are large enough for every part to matter."""
    if kind in NATIVE:
        model = native(**NATIVE[kind] | config)
    else:
        shape = {"n_layer": 2, "n_head": 3, "n_embd": 12, "vocab_size": 11, "n_positions": 5, "rotary_dim": 2}
        model = AutoModelForCausalLM.from_config(HUGGING_FACE[kind](**shape, bos_token_id=None, eos_token_id=None))
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.copy_(0.4 * torch.randn(parameter.shape, generator=generator))
    return model.eval()


def logits_of(model, tokens):
    output = model(torch.tensor([tokens]))
    return getattr(output, "logits", output)[0, -1]


@torch.no_grad()
def prompts_for(model, count=8):
    """They have two lengths. The right answer is the one that gains most over the twin, so that there is a gap."""
    rng, rows = random.Random(0), []
    for number in range(count):
        clean = rng.choices(range(11), k=4 + number % 2)
        twin = [clean[0], (clean[1] + 1) % 11, (clean[2] + 3) % 11, *clean[3:]]
        gain = logits_of(model, clean) - logits_of(model, twin)
        rows.append({"clean": clean, "corrupt": twin, "answer": int(gain.argmax()), "wrong_answer": int(gain.argmin())})
    return rows


@torch.no_grad()
def planted_relay():
    """In `0 CUE FILLER ?`, L0H1 copies the cue, which is 1 or 2, to every later token, and L1H2 makes it the answer."""
    model = native(attn_only=True, normalization_type=None, d_vocab_out=2)
    for parameter in model.parameters():
        parameter.zero_()
    cue, is_cue, copied, answer = range(4)
    model.embed.original_component.weight[1:3, cue] = torch.tensor([1.0, -1.0])
    model.pos_embed.original_component.weight[1, is_cue] = 1
    model.unembed.original_component.weight[:, answer] = torch.tensor([2.0, -2.0])
    for block, head, reads, writes in zip(model.blocks, (1, 2), (cue, copied), (copied, answer), strict=True):
        query, key, value, out = (getattr(block.attn, name).original_component for name in "qkvo")
        query.bias[4 * head], key.weight[4 * head, is_cue] = 60, 1
        value.weight[4 * head, reads], out.weight[writes, 4 * head] = 1, 1
    return model
