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
        {**_GROUPED, **_MAMBA, "mamba_d_ssm": 64, "head_dim": 8, "attention_out_multiplier": 0.5}
        | {"ssm_out_multiplier": 0.7},
    ),
}
_DELTA = {**_LINEAR, "layer_types": ["linear_attention", "full_attention", "linear_attention"]}
_MAMBA2 = {"hidden_size": 32, "n_groups": 1, "chunk_size": 8}
_NEMOTRON = {**_MAMBA2, **_ROUTED, "mamba_num_heads": 8, "mamba_head_dim": 8, "ssm_state_size": 8, "head_dim": 8}
_GEMMA4 = {**_GROUPED, "head_dim": 8, "global_head_dim": 16, "sliding_window": 7}
# Their layers differ in their mixers, their numbers of heads or their MLPs.
UNEVEN = {
    "qwen3_5": ("qwen3_5_text", {**_GROUPED, **_DELTA, "head_dim": 16}),
    "qwen3_5_moe": ("qwen3_5_moe_text", {**_NEXT, **_DELTA}),
    "qwen3_next": ("qwen3_next", {**_NEXT, **_DELTA, "mlp_only_layers": [0]}),
    "lfm2": ("lfm2", {**_GROUPED, "layer_types": ["conv", "full_attention", "conv"]}),
    "jamba": ("jamba", {**_GROUPED, "num_experts": 2, "attn_layer_period": 2, "attn_layer_offset": 1}),
    "granite_hybrid": (
        "granitemoehybrid",
        {**_EXPERTS, **_MAMBA, "layer_types": ["mamba", "attention", "mamba"], "shared_intermediate_size": 24}
        | {"residual_multiplier": 0.3, "logits_scaling": 2.0},
    ),
    "granite_hybrid_dense": (
        "granitemoehybrid",
        {**_GROUPED, **_MAMBA, "layer_types": ["mamba", "attention", "mamba"], "num_local_experts": 0}
        | {"shared_intermediate_size": 24, "residual_multiplier": 0.5, "position_embedding_type": "nope"},
    ),
    "nemotron_h": (
        "nemotron_h",
        {**_NEMOTRON, "num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 48}
        | {
            "layers_block_type": ["mamba", "mlp", "attention", "moe", "mamba"],
            "moe_shared_expert_intermediate_size": 16,
        },
    ),
    "mamba2": ("mamba2", {**_MAMBA2, "num_hidden_layers": 3, "num_heads": 4, "head_dim": 16, "state_size": 8}),
    "mamba": ("mamba", {"hidden_size": 32, "num_hidden_layers": 3, "state_size": 8}),
    "gemma4_small": (  # as E2B: each layer has an embedding of its own, and the last two share keys and values
        "gemma4_text",
        {**_GEMMA4, "num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
        | {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 1024, "num_kv_shared_layers": 2}
        | {"final_logit_softcapping": 3.0},
    ),
    "gemma4_moe": (  # as 26B: experts run beside each MLP, and the full attention's keys are its values
        "gemma4_text",
        {**_GEMMA4, "layer_types": _MIXED, "hidden_size_per_layer_input": 0, "attention_k_eq_v": True}
        | {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 16},
    ),
    "laguna": ("laguna", {**_NEXT, "num_attention_heads_per_layer": [4, 8, 4]}),
    "recurrent_gemma": ("recurrent_gemma", {**_GROUPED, "lru_width": 32, "head_dim": 8}),
}
ALL = FAST | HOOKS_ONLY | ODD | UNUSUAL | UNEVEN
_VISION = {"hidden_size": 16, "intermediate_size": 16}
_IMAGE_TOKENS = {"image_token_id": 1, "video_token_id": 2}
# The language model of each, and the rest of its config.
WITH_VISION = {
    "qwen3_5_vision": (
        "qwen3_5",
        "qwen3_5",
        {**_IMAGE_TOKENS, "vision_config": {**_VISION, "depth": 1, "num_heads": 2, "out_hidden_size": 32}},
    ),
    "qwen3_5_moe_vision": (
        "qwen3_5_moe",
        "qwen3_5_moe",
        {**_IMAGE_TOKENS, "vision_config": {**_VISION, "depth": 1, "num_heads": 2, "out_hidden_size": 32}},
    ),
    "gemma4_vision": (
        "gemma4",
        "gemma4_small",
        {**_IMAGE_TOKENS, "audio_token_id": 3, "vision_config": {**_VISION, "num_hidden_layers": 1}},
    ),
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
    vocabulary = tokenizer()
    kind, text, others = WITH_VISION.get(family, (None, family, {}))
    special = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0 if kind else None}
    config = transformers.AutoConfig.for_model(ALL[text][0], vocab_size=len(vocabulary) + 1, **special, **ALL[text][1])
    if kind:
        config = transformers.AutoConfig.for_model(kind, text_config=config, **others)
    model = (transformers.AutoModelForImageTextToText if kind else transformers.AutoModelForCausalLM).from_config(
        config
    )
    randomize(model, seed).save_pretrained(folder)
    vocabulary.save_pretrained(folder)
    return str(folder)


def randomize(model, seed=0):
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in model.named_parameters():
        # Norm weights and biases start at 1 and 0, where forgetting them would go unseen.
        is_scale = parameter.ndim == 1 and name.endswith("weight")
        parameter.data = is_scale + 0.25 * torch.randn(parameter.shape, generator=generator)
    for name, buffer in model.named_buffers():
        if name.endswith("layer_scalar"):  # Gemma 4 scales the whole stream after each layer
            buffer.fill_(0.8)
    return model
