"""Tiny random models of many families, with a tokenizer trained on the tasks' words."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from circuit_assay.common.tasks import words

_ROTARY = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3, "num_attention_heads": 4}
_GROUPED = {**_ROTARY, "num_key_value_heads": 2}
_GEMMA = {**_GROUPED, "head_dim": 12, "query_pre_attn_scalar": 10, "sliding_window": 7}

FAST = {
    "gpt2": ("gpt2", {"n_embd": 32, "n_layer": 3, "n_head": 4, "n_positions": 256}),
    "neox": ("gpt_neox", {**_ROTARY, "rotary_pct": 0.5}),
    "neox_sequential": ("gpt_neox", {**_ROTARY, "use_parallel_residual": False}),
    "llama": ("llama", _GROUPED),
    "mistral": ("mistral", {**_GROUPED, "sliding_window": 7}),
    "qwen2": ("qwen2", _GROUPED),
    "qwen3": ("qwen3", {**_GROUPED, "head_dim": 16}),
    "smollm3": ("smollm3", {**_GROUPED, "no_rope_layers": [1, 0, 1]}),
    "gemma2": ("gemma2", {**_GEMMA, "final_logit_softcapping": 2.0, "attn_logit_softcapping": 3.0}),
    "gemma3": ("gemma3_text", {**_GEMMA, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}),
    "olmo2": ("olmo2", _GROUPED),
    "phi3": ("phi3", {**_GROUPED, "sliding_window": 7, "partial_rotary_factor": 0.5}),
}
COUPLED = ("gemma2", "gemma3", "olmo2")  # by a norm after attention
HOOKS_ONLY = {
    "opt": ("opt", {**_ROTARY, "ffn_dim": 48, "word_embed_proj_dim": 32}),
    "gpt_neo": ("gpt_neo", {"hidden_size": 32, "num_layers": 3, "num_heads": 4, "attention_types": [[["global"], 3]]}),
}
_SPLIT = {"short_factor": [1.0] * 4, "long_factor": [2.0, 4.0, 6.0, 8.0], "original_max_position_embeddings": 10}
_MIXED = ["full_attention", "sliding_attention", "full_attention"]
# Each once gave a wrong number or a traceback.
ODD = {
    "unscaled": ("gpt2", {**FAST["gpt2"][1], "scale_attn_weights": False}),
    "llama_window": ("llama", {**_GROUPED, "sliding_window": 7}),
    "neox_window": ("gpt_neox", {**_ROTARY, "sliding_window": 7}),
    "long_rope": (
        "phi3",
        {**_ROTARY, "original_max_position_embeddings": 10, "rope_parameters": {"rope_type": "longrope", **_SPLIT}},
    ),
    "olmoe": ("olmoe", {**_ROTARY, "num_experts": 2, "num_experts_per_tok": 1}),
    "bloom": ("bloom", {"hidden_size": 32, "n_layer": 3, "n_head": 4}),
    "granite": ("granite", {**_GROUPED, "embedding_multiplier": 5.0, "logits_scaling": 3.0}),
    "gemma4": (  # the heads of its full attention are twice as wide
        "gemma4_text",
        {**_GROUPED, "head_dim": 8, "global_head_dim": 16, "hidden_size_per_layer_input": 0, "layer_types": _MIXED},
    ),
    "opt_350m": ("opt", {**_ROTARY, "ffn_dim": 48, "word_embed_proj_dim": 16, "do_layer_norm_before": False}),
}
_EXPERTS = {**_GROUPED, "num_local_experts": 4, "num_experts_per_tok": 2}
_QWEN_EXPERTS = {**_GROUPED, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 8, "v_head_dim": 8}
_ROUTED = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "n_group": 1, "topk_group": 1}
_MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 8}
_NEXT = {**_QWEN_EXPERTS, "shared_expert_intermediate_size": 24, "head_dim": 8}
_LINEAR = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
# Experts, attention sinks, latent or gated attention, and a recurrent mixer beside each layer's heads.
UNUSUAL = {
    "mixtral": ("mixtral", _EXPERTS),
    "qwen2_moe": ("qwen2_moe", {**_QWEN_EXPERTS, "shared_expert_intermediate_size": 24, "mlp_only_layers": [0]}),
    "qwen3_moe": ("qwen3_moe", _QWEN_EXPERTS),
    "granite_moe": ("granitemoe", {**_EXPERTS, "residual_multiplier": 0.5}),
    "gpt_oss": ("gpt_oss", {**_EXPERTS, "head_dim": 8, "sliding_window": 7}),
    "deepseek_v3": (
        "deepseek_v3",
        {**_ROTARY, **_LATENT, **_ROUTED, "num_key_value_heads": 4, "first_k_dense_replace": 1},
    ),
    "gated": ("qwen3_next", {**_NEXT, "layer_types": ["full_attention"] * 3}),
    "falcon_h1": (
        "falcon_h1",
        {**_GROUPED, **_MAMBA, "mamba_d_ssm": 64, "head_dim": 8, "attention_out_multiplier": 0.5},
    ),
}
# Some of their layers have no heads, or more than the others.
UNEVEN = {
    "laguna": ("laguna", {**_NEXT, "num_attention_heads_per_layer": [4, 8, 4]}),
    "jamba": ("jamba", {**_GROUPED, "num_experts": 2, "attn_layer_period": 2, "attn_layer_offset": 0}),
    "qwen3_next": ("qwen3_next", {**_NEXT, **_LINEAR, "layer_types": ["full_attention", *["linear_attention"] * 2]}),
    "lfm2": ("lfm2", {**_GROUPED, "layer_types": ["full_attention", "conv", "full_attention"]}),
    "recurrent_gemma": ("recurrent_gemma", {**_GROUPED, "lru_width": 32, "head_dim": 8}),
    "granite_hybrid": ("granitemoehybrid", {**_EXPERTS, **_MAMBA, "layer_types": ["attention", "mamba", "attention"]}),
    "mamba": ("mamba", {"hidden_size": 32, "num_hidden_layers": 3, "state_size": 8}),
}


def tokenizer():
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    corpus = " ".join(
        (
            "",
            *words.NAMES,
            *words.PLACES,
            *words.OBJECTS,
            *(noun + s for noun in words.PEOPLE for s in ("", "s")),
            "the to and a at went gave When year Smith Doe",
        )
    )
    trainer = trainers.BpeTrainer(special_tokens=["<s>"], initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    backend.train_from_iterator([corpus], trainer)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="<s>")


def save(family, folder, seed=0):
    kind, sizes = (FAST | HOOKS_ONLY | ODD | UNUSUAL | UNEVEN)[family]
    vocabulary = tokenizer()
    special = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(vocabulary) + 1, **special, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in model.named_parameters():
        # Norm weights and biases start at 1 and 0, where forgetting them would go unseen.
        is_scale = parameter.ndim == 1 and name.endswith("weight")
        parameter.data = is_scale + 0.25 * torch.randn(parameter.shape, generator=generator)
    model.save_pretrained(folder)
    vocabulary.save_pretrained(folder)
    return str(folder)
