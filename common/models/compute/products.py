"""Products with a model's weights, where most of the time goes, by the faster of torch's two CPU libraries."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

_CPU: Mapping[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()  # older torch does not name the CPU
# torch multiplies with MKL, which reaches half of oneDNN's rate on AMD's Zen 5.
PREFER_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "AMD" in _CPU.get("cpu_name", "")
)
# Below this many multiplications, oneDNN takes longer to set up for a new shape than it saves.
LEAST_WORK = 2**22
_USUAL_TOKENS = 256


@dataclass(frozen=True, eq=False)
class Linear:
    """A linear map of the model, on its own weights. They are constants: they may get no gradient."""

    weight: Float[Tensor, "e d"]
    bias: Float[Tensor, " e"] | None = None
    packs: bool = False  # whether oneDNN may keep a copy in its own layout, which it would else make for each product

    @classmethod
    def of(cls, module: Any, packs: bool = False) -> "Linear":
        return cls(module.weight.T if type(module).__name__ == "Conv1D" else module.weight, module.bias, packs)

    def __call__(self, tensor: Float[Tensor, "*tokens d"]) -> Float[Tensor, "*tokens e"]:
        if not _suits_onednn(tensor, self.weight):
            return nn.functional.linear(tensor, self.weight, self.bias)
        result: Tensor = _OneDnnLinear.apply(tensor, self) if tensor.requires_grad else self.by_onednn(tensor)
        return result

    def with_gelu(self, tensor: Float[Tensor, "tokens d"], approximate: str) -> Float[Tensor, "tokens e"]:
        """oneDNN applies it while the product is still in cache."""
        if tensor.requires_grad or not _suits_onednn(tensor, self.weight):
            return nn.functional.gelu(self(tensor), approximate=approximate)
        return self.by_onednn(tensor, "gelu", approximate)

    def by_onednn(self, tensor: Tensor, then: str = "none", algorithm: str = "") -> Tensor:
        """Multiply by the operator that torch.compile emits."""
        weight = self._packed if self.packs else _dense(self.weight)
        result: Tensor = torch.ops.mkldnn._linear_pointwise(tensor, weight, self.bias, then, [], algorithm)
        return result

    @cached_property
    def _packed(self) -> Tensor:
        packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(self.weight.detach().contiguous(), _USUAL_TOKENS)
        return packed


def linear(tensor: Float[Tensor, "*tokens d"], weight: Float[Tensor, "e d"], bias: Tensor | None = None) -> Tensor:
    return Linear(weight, bias)(tensor)


def upcast(tensor: Tensor) -> Tensor:
    """Sums in half precision would lose the small differences that metrics look at."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _suits_onednn(tensor: Tensor, weight: Tensor) -> bool:
    plain = tensor.is_cpu and tensor.dtype == weight.dtype == torch.float32
    return PREFER_ONEDNN and plain and tensor.numel() * len(weight) >= LEAST_WORK


def _dense(weight: Tensor) -> Tensor:
    """A weight with gaps, such as a third of GPT-2's joint q, k and v, would take a kernel 2,000 times slower."""
    return weight.contiguous() if weight.stride(1) == 1 else weight.T.contiguous().T


class _OneDnnLinear(torch.autograd.Function):
    """The operator has no gradient of its own."""

    @staticmethod
    def forward(context: Any, tensor: Tensor, product: Linear) -> Tensor:
        context.weight = product.weight
        return product.by_onednn(tensor)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return linear(gradients[0], context.weight.T), None
