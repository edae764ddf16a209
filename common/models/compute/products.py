"""Products with a model's weights, where most of the time goes, by the faster of torch's two CPU libraries."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_CPU: Mapping[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()  # older torch does not name the CPU
# torch multiplies with MKL, which reaches half of oneDNN's rate on AMD's Zen 5.
PREFER_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "AMD" in _CPU.get("cpu_name", "")
)
# Below this many multiplications, oneDNN takes longer to set up for a new shape than it saves.
LEAST_WORK = 2**22
MATMULS = (torch.matmul, Tensor.matmul, Tensor.__matmul__)
_FEW_TOKENS, _USUAL_TOKENS = 40, 256
_MOST_PACKED = 2**30  # bytes of weights, of which a second copy makes the products a fifth faster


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
        if not self._suits_onednn(tensor):
            return nn.functional.linear(tensor, self.weight, self.bias)
        result: Tensor = _OneDnnLinear.apply(tensor, self) if tensor.requires_grad else self.by_onednn(tensor)
        return result

    def with_gelu(self, tensor: Float[Tensor, "tokens d"], approximate: str) -> Float[Tensor, "tokens e"]:
        """oneDNN applies it while the product is still in cache."""
        if tensor.requires_grad or not self._suits_onednn(tensor):
            return nn.functional.gelu(self(tensor), approximate=approximate)
        return self.by_onednn(tensor, "gelu", approximate)

    def by_onednn(self, tensor: Tensor, then: str = "none", algorithm: str = "") -> Tensor:
        """Multiply by the operator that torch.compile emits."""
        weight = self._packed if self.packs else _dense(self.weight)
        result: Tensor = torch.ops.mkldnn._linear_pointwise(tensor, weight, self.bias, then, [], algorithm)
        return result

    def _suits_onednn(self, tensor: Tensor) -> bool:
        """On packed weights it is also faster for a few tokens, as in generation, and those have few shapes."""
        plain = tensor.is_cpu and tensor.dtype == self.weight.dtype == torch.float32
        entries = max(tensor.numel(), _FEW_TOKENS * tensor.shape[-1] * (self.packs and bool(tensor.numel())))
        return PREFER_ONEDNN and plain and entries * len(self.weight) >= LEAST_WORK

    @cached_property
    def _packed(self) -> Tensor:
        packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(self.weight.detach().contiguous(), _USUAL_TOKENS)
        return packed


def may_pack(blocks: nn.Module) -> bool:
    return sum(parameter.nbytes for parameter in blocks.parameters()) <= _MOST_PACKED


def multiply_our_way(blocks: nn.Module, packs: bool) -> None:
    """Let the plain linear maps among these modules use the faster library. The modules must be ours to change."""
    for module in blocks.modules() if PREFER_ONEDNN else ():
        if (type(module) is nn.Linear or type(module).__name__ == "Conv1D") and "forward" not in vars(module):
            module.forward = Linear.of(module, packs)


def our_products() -> AbstractContextManager[object]:
    """Within this, another library's products of tokens with a constant matrix are made our way."""
    return _OurProducts() if PREFER_ONEDNN else nullcontext()


class _OurProducts(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        is_product = function in (*MATMULS, nn.functional.linear) and not kwargs and args[0].ndim == args[1].ndim == 2
        if is_product and not args[1].requires_grad:
            return linear(args[0], args[1].T if function in MATMULS else args[1], *args[2:])
        return function(*args, **kwargs or {})


def linear(tensor: Float[Tensor, "*tokens d"], weight: Float[Tensor, "e d"], bias: Tensor | None = None) -> Tensor:
    return Linear(weight, bias)(tensor)


def upcast(tensor: Tensor) -> Tensor:
    """Sums in half precision would lose the small differences that metrics look at."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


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
