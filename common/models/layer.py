"""One block of a decoder as steps on packed tokens, under the same names in every family."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from ..errors import NotApplicable
from ..units.graph import QKV
from .compute.placement import HOST
from .compute.products import Linear, linear, upcast

Step = Callable[[Tensor], Tensor]
Rotation = Mapping[str | None, tuple[Tensor, Tensor]]  # cosines and signed sines of tokens, by the kind of layer

# Hugging Face's classes, and torch's name for each. GPT-2's own module takes eight passes over memory.
_GELUS = {"NewGELUActivation": "tanh", "GELUTanh": "tanh", "GELUActivation": "none"}


class Norm(NamedTuple):
    """A LayerNorm or an RMSNorm, with what its derivative takes."""

    module: Any
    offset: float = 0  # Gemma stores its gains less 1

    def __call__(self, tensor: Tensor) -> Tensor:
        # On CUDA, torch's RMSNorm is one kernel where Hugging Face's is eight. But theirs rounds float64 to float32,
        # and Gemma's gains would be rounded in half precision.
        module = self.module
        is_plain_rms = not (self.offset or isinstance(module, nn.LayerNorm))
        if is_plain_rms and tensor.dtype == module.weight.dtype and tensor.dtype != torch.float64:
            return torch.rms_norm(tensor, tensor.shape[-1:], module.weight, self._epsilon)
        result: Tensor = module(tensor)
        return result

    @property
    def _epsilon(self) -> float:
        epsilon: float = self.module.eps if hasattr(self.module, "eps") else self.module.variance_epsilon
        return epsilon

    @property
    def gain(self) -> Float[Tensor, " d"]:
        return upcast(self.module.weight) + self.offset

    def centred(self, tensor: Tensor) -> Tensor:
        return tensor - tensor.mean(-1, keepdim=True) if isinstance(self.module, nn.LayerNorm) else tensor

    def scale(self, centred: Float[Tensor, "*tokens d"]) -> Float[Tensor, "*tokens 1"]:
        return (upcast(centred).square().mean(-1, keepdim=True) + self._epsilon).rsqrt()


class Projection(NamedTuple):
    """To the queries, the keys or the values. Heads may share them."""

    weight: Float[Tensor, "groups d_head d"]
    bias: Float[Tensor, "groups d_head"] | None
    norm: Norm | None = None  # across all heads, as in OLMo-2

    def raw(self, normed: Float[Tensor, "tokens d"]) -> Float[Tensor, "tokens groups*d_head"]:
        return linear(normed, self.weight.flatten(0, 1), None if self.bias is None else self.bias.flatten())


@dataclass(frozen=True)
class Layer:
    """A norm that the family lacks is None."""

    n_heads: int
    d_head: int
    scale: float
    cap: float | None  # of the attention's logits
    window: int | None  # how many tokens back attention reaches
    rotates: bool
    kind: str | None  # if its rotary frequencies depend on it
    attention_norm: Norm | None
    qkv: Callable[[Tensor], Sequence[Tensor]]  # the raw projections, in as few products as the weights allow
    projections: Mapping[str, Projection]
    query_norm: Norm | None  # of each head
    key_norm: Norm | None
    out: Linear
    norm_after_attention: Norm | None
    mlp_norm: Norm | None
    gate: Linear | None
    up: Linear
    activation: Step
    down: Linear
    norm_after_mlp: Norm | None

    def attention_input(self, stream: Tensor) -> Tensor:
        return through_norm(self.attention_norm, stream)

    def project_all(self, normed: Float[Tensor, "tokens d"], heads: Sequence[int] | None = None) -> list[Tensor]:
        """Queries, keys and values, each as `project` gives them."""
        if heads is None:
            return list(map(self._by_head, self.project_groups(normed)))
        projected = list(self.project_inputs([(head, name) for name in QKV for head in heads], normed))
        return [torch.stack(projected[n * len(heads) : (n + 1) * len(heads)], dim=1) for n in range(len(QKV))]

    def project_groups(self, normed: Float[Tensor, "tokens d"]) -> list[Float[Tensor, "tokens groups d_head"]]:
        """Queries, keys and values, of which those that heads share stand once."""
        return [self._by_group(name, raw) for name, raw in zip(QKV, self.qkv(normed), strict=True)]

    def project(self, name: str, normed: Float[Tensor, "tokens d"]) -> Float[Tensor, "tokens heads d_head"]:
        """Shared keys and values are repeated, so that each head's can be changed alone."""
        return self._by_head(self._by_group(name, self.projections[name].raw(normed)))

    def project_inputs(
        self, inputs: Sequence[tuple[int, str]], normed: Float[Tensor, "*inputs tokens d"]
    ) -> Sequence[Float[Tensor, "tokens d_head"]]:
        """Project each head's input from one stream or from one for each, as if the whole layer read that stream."""
        spans_heads = any(self.projections[name].norm for _, name in inputs)
        if normed.ndim == 2 and (spans_heads or 2 * len(inputs) > len(QKV) * self.n_heads):
            whole = dict(zip(QKV, self.project_all(normed), strict=True))
            return [whole[name][:, head] for head, name in inputs]
        if spans_heads:
            return [self.project(name, own)[:, head] for (head, name), own in zip(inputs, normed, strict=True)]
        products = [self._of_head[name][head] for head, name in inputs]
        if normed.device == HOST:  # copying the weights into one product would take longer than it saves
            return [product(normed if normed.ndim == 2 else normed[n]) for n, product in enumerate(products)]
        projected = normed @ torch.stack([product.weight for product in products]).mT
        if biases := [product.bias for product in products if product.bias is not None]:
            projected = projected + torch.stack(biases)[:, None]
        return projected.unbind()

    def project_back(
        self, stream: Float[Tensor, "tokens d"], qkv: Sequence[Tensor], gradients: Sequence[Tensor], out: Tensor
    ) -> None:
        """From the gradients at q, k and v to the stream's, for each head: `out` is (heads, 3, tokens, d).

        A norm's gain and centring are folded into the weights, and its scale into the gradients. What is left of its
        derivative lies along one direction for all heads. Autograd would need a copy of the stream for each input.
        """
        for name, projected, gradient, own in zip(QKV, qkv, gradients, out.unbind(1), strict=True):
            projection = self.projections[name]
            weight = projection.weight.to(out)
            if norm := self.attention_norm:
                centred = norm.centred(stream.to(out))
                scale = norm.scale(centred)
                weight, direction = norm.centred(weight * norm.gain), centred * scale / stream.shape[1]
                projected = projected - self.project(name, norm(torch.zeros_like(stream[:1])))
            elif norm := projection.norm:
                scale = norm.scale(raw := projection.raw(stream).to(out))
                direction = (raw * scale / raw.shape[1]) @ weight.flatten(0, 1)
                weight = weight * norm.gain.view(len(weight), -1, 1)
            scaled = (gradient * scale[:, None] if norm else gradient.to(out)).transpose(0, 1)
            for head, result in enumerate(own):
                torch.mm(scaled[head], weight[head * len(weight) // self.n_heads], out=result)
            if norm:
                own.addcmul_((scaled * projected.transpose(0, 1)).sum(-1, keepdim=True), direction, value=-1)

    def position(self, queries: Tensor, keys: Tensor, rotation: Rotation) -> tuple[Tensor, Tensor]:
        queries, keys = through_norm(self.query_norm, queries), through_norm(self.key_norm, keys)
        if not self.rotates:
            return queries, keys
        return _rotate(queries, *rotation[self.kind]), _rotate(keys, *rotation[self.kind])

    def output(self, heads: Float[Tensor, "tokens heads*d_head"]) -> Float[Tensor, "tokens d"]:
        return through_norm(self.norm_after_attention, self.out(heads))

    def mlp(self, stream: Float[Tensor, "tokens d"]) -> Float[Tensor, "tokens d"]:
        return through_norm(self.norm_after_mlp, self.down(self.neurons(through_norm(self.mlp_norm, stream))))

    def neurons(self, normed: Float[Tensor, "tokens d"]) -> Float[Tensor, "tokens neurons"]:
        first, gelu = self.gate or self.up, _GELUS.get(type(self.activation).__name__)
        activated = first.with_gelu(normed, gelu) if gelu else self.activation(first(normed))
        return activated * self.up(normed) if self.gate else activated

    def normalized(self, stream: Float[Tensor, "tokens d"]) -> Float[Tensor, "tokens d"]:
        """Return the MLP's input before its norm's gain and bias."""
        if self.mlp_norm is None:
            raise NotApplicable("The model has no norm before its MLPs.")
        return ((centred := self.mlp_norm.centred(stream)) * self.mlp_norm.scale(centred)).to(stream)

    def _by_group(self, name: str, raw: Tensor) -> Float[Tensor, "tokens groups d_head"]:
        return through_norm(self.projections[name].norm, raw).view(raw.shape[0], -1, self.d_head)

    def _by_head(self, groups: Tensor) -> Float[Tensor, "tokens heads d_head"]:
        sharing = self.n_heads // groups.shape[1]
        return groups if sharing == 1 else groups.repeat_interleave(sharing, dim=1)

    @cached_property
    def _of_head(self) -> dict[str, list[Linear]]:
        """The raw projection to each head's query, key and value."""
        products = {}
        for name, (weight, bias, _) in self.projections.items():
            groups = [Linear(own, None if bias is None else bias[n], self.out.packs) for n, own in enumerate(weight)]
            products[name] = [groups[head * len(groups) // self.n_heads] for head in range(self.n_heads)]
        return products


def through_norm(norm: Norm | None, tensor: Tensor) -> Tensor:
    return tensor if norm is None else norm(tensor)


def _rotate(tensor: Float[Tensor, "tokens heads d_head"], cos: Tensor, sin: Tensor) -> Tensor:
    """The first half of the sines is negated, so that exchanging the halves of a head is a quarter turn."""
    width = cos.shape[-1]
    if width < tensor.shape[-1]:
        return torch.cat([_rotate(tensor[..., :width], cos, sin), tensor[..., width:]], dim=-1)
    turned = torch.addcmul(tensor * cos, tensor.roll(width // 2, -1), sin)
    return turned if turned.dtype == tensor.dtype else turned.to(tensor.dtype)
