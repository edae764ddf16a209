"""The model families that the fast back end knows, and where each keeps its modules. All their differences are here."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from ..units.graph import QKV
from ..units.vision_families import AS_EMBEDDINGS
from .compute.products import Linear, may_pack
from .layer import Layer, Norm, Projection, Rotation
from .vision.tower import Tower


class Family(NamedTuple):
    """The norms are named in a block's order: before attention, after it, before the MLP, and after it."""

    norms: tuple[str | None, ...] = ("input_layernorm", None, "post_attention_layernorm", None)
    gain_offset: float = 0
    prepends_bos: bool = True  # TransformerLens's convention
    window_of: str | None = None  # what holds the sliding window. Others ignore one in their config
    joint_qkv: str | None = None


_GEMMA = Family(
    ("input_layernorm", "post_attention_layernorm", "pre_feedforward_layernorm", "post_feedforward_layernorm"),
    gain_offset=1,
    window_of="attention",
)
_QWEN = Family(prepends_bos=False, window_of="attention")
FAMILIES = {
    "gpt2": Family(("ln_1", None, "ln_2", None), joint_qkv="c_attn"),
    "gpt_neox": Family(prepends_bos=False, joint_qkv="query_key_value"),
    "llama": Family(),
    "mistral": Family(window_of="config"),
    "qwen2": _QWEN,
    "qwen3": _QWEN,
    "smollm3": _QWEN,
    "gemma2": _GEMMA,
    "gemma3": _GEMMA,
    "gemma3_text": _GEMMA,
    "olmo2": Family((None, "post_attention_layernorm", None, "post_feedforward_layernorm")),
    "phi3": Family(window_of="config", joint_qkv="qkv_proj"),
}


def family_name(config: Mapping[str, Any]) -> str:
    """Return the model's type, or its language model's if that is all that runs after the embeddings."""
    own = (config.get("text_config") or {}) if config.get("model_type") in AS_EMBEDDINGS else config
    return str(own.get("model_type"))


class Blocks:
    """A model's embedding and layers as steps that the fast back end can take singly. No weight is copied."""

    def __init__(self, model: Any, tower: Tower | None = None) -> None:
        """`model` is Hugging Face's, whose modules TransformerLens may have wrapped."""
        self.family, decoder = FAMILIES[family_name(model.config.to_dict())], model.get_decoder()
        config = model.config.get_text_config()
        self.parallel = config.model_type == "gpt_neox" and config.use_parallel_residual
        blocks = _part(decoder, "layers", "h")
        packs = may_pack(blocks)
        self.layers = [_layer(block, config, self.family, packs) for block in blocks]
        self.final_norm = Norm(_part(decoder, "norm", "final_layer_norm", "ln_f"), self.family.gain_offset)
        self._embed, self._position_embed = _part(decoder, "embed_tokens", "embed_in", "wte"), _part(decoder, "wpe")
        self._rotary, self._tower = _part(decoder, "rotary_emb"), tower

    def embed(self, tokens: Int[Tensor, " tokens"], positions: Int[Tensor, " tokens"]) -> Float[Tensor, "tokens d"]:
        stream: Tensor = self._tower.embedded(tokens, self._embed) if self._tower else self._embed(tokens)
        return stream if self._position_embed is None else stream + self._position_embed(positions).to(stream.device)

    def rotation(self, positions: Int[Tensor, " tokens"], width: int) -> Rotation:
        """The frequencies may depend on the width of the tokens' batch."""
        if self._rotary is None:
            return {}
        every = torch.arange(width, device=positions.device)[None]
        rotation = {}
        for kind in {layer.kind for layer in self.layers}:
            cos, sin = self._rotary(self._embed.weight, every, *filter(None, [kind]))
            first, second = sin.chunk(2, dim=-1)
            rotation[kind] = cos[0, positions, None], torch.cat([-first, second], dim=-1)[0, positions, None]
        return rotation


def _part(parent: Any, *names: str) -> Any:
    """The module with one of these names, out of its wrapper if it has one."""
    found = next((getattr(parent, name) for name in names if hasattr(parent, name)), None)
    return getattr(found, "original_component", found)


def _layer(block: Any, config: Any, family: Family, packs: bool) -> Layer:
    attention, mlp = _part(block, "self_attn", "attention", "attn"), _part(block, "mlp")
    n_heads, d_head = config.num_attention_heads, _part(attention, "head_dim", "head_size")

    def norm(parent: Any, name: str | None) -> Norm | None:
        return Norm(_part(parent, name), family.gain_offset) if name and hasattr(parent, name) else None

    def product(parent: Any, *names: str) -> Linear:
        return Linear.of(_part(parent, *names), packs)

    before, after, before_mlp, after_mlp = (norm(block, name) for name in family.norms)
    spans_heads, qk_norms = config.model_type == "olmo2", (norm(attention, "q_norm"), norm(attention, "k_norm"))
    if family.joint_qkv:
        qkv, projections = _joint(
            product(attention, family.joint_qkv), n_heads, d_head, config.model_type == "gpt_neox"
        )
    else:
        qkv, projections = _separate([product(attention, f"{name}_proj") for name in QKV], d_head)
    if spans_heads:
        projections[:2] = (own._replace(norm=across) for own, across in zip(projections, qk_norms, strict=False))
    if hasattr(mlp, "gate_up_proj"):
        gate, up = (Linear(half, packs=packs) for half in _part(mlp, "gate_up_proj").weight.chunk(2))
    else:
        up = product(mlp, "up_proj", "dense_h_to_4h", "c_fc")
        gate = product(mlp, "gate_proj") if hasattr(mlp, "gate_proj") else up
    return Layer(
        n_heads=n_heads,
        d_head=d_head,
        scale=getattr(attention, "scaling", d_head**-0.5),
        cap=config.attn_logit_softcapping if config.model_type == "gemma2" else None,
        window=getattr({"attention": attention, "config": config}.get(family.window_of or ""), "sliding_window", None),
        kind=attention.layer_type if config.model_type == "gemma3_text" else None,
        rotates=getattr(attention, "use_rope", config.model_type != "gpt2"),
        attention_norm=before,
        qkv=qkv,
        projections=dict(zip(QKV, projections, strict=True)),
        query_norm=None if spans_heads else qk_norms[0],
        key_norm=None if spans_heads else qk_norms[1],
        out=product(attention, "o_proj", "dense", "c_proj"),
        norm_after_attention=after,
        mlp_norm=before_mlp,
        gate=None if gate is up else gate,
        up=up,
        activation=_part(mlp, "act_fn", "activation_fn", "act"),
        down=product(mlp, "down_proj", "dense_4h_to_h", "c_proj"),
        norm_after_mlp=after_mlp,
    )


_Projections = tuple[Callable[[Tensor], Sequence[Tensor]], list[Projection]]


def _separate(products: Sequence[Linear], d_head: int) -> _Projections:
    def grouped(tensor: Any) -> Any:
        return None if tensor is None else tensor.unflatten(0, (-1, d_head))

    projections = [Projection(grouped(product.weight), grouped(product.bias)) for product in products]
    return lambda normed: [product(normed) for product in products], projections


def _joint(product: Linear, n_heads: int, d_head: int, by_head: bool) -> _Projections:
    """One matrix holds all queries, then all keys and all values or, `by_head`, each head's three together."""
    n_groups = (len(product.weight) // d_head - n_heads) // 2

    def thirds(tensor: Tensor, axis: int = 0) -> Sequence[Tensor]:
        if by_head:
            return torch.unflatten(tensor, axis, (n_heads, 3, d_head)).unbind(axis + 1)
        return torch.split(tensor.unflatten(axis, (-1, d_head)), [n_heads, n_groups, n_groups], axis)

    biases = [None] * 3 if product.bias is None else thirds(product.bias)
    return lambda normed: thirds(product(normed), 1), list(map(Projection, thirds(product.weight), biases))
