"""From the final norm's output to logits, in at least float32: bfloat16 would round a logit of 20 to eighths."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from .products import linear, upcast

_AT_ONCE = 2**22  # weights or logits. More would take fresh pages, and a wide copy of the whole matrix


@dataclass(frozen=True, eq=False)
class Unembedding:
    """Its results are on the device of what it is given."""

    weight: Float[Tensor, "vocabulary d"]
    bias: Float[Tensor, " vocabulary"] | None
    cap: float | None = None  # which Gemma-2's logits approach

    def __call__(self, hidden: Float[Tensor, "*tokens d"]) -> Float[Tensor, "*tokens vocabulary"]:
        return torch.cat(list(self._in_parts(hidden)), dim=-1)

    def log_total(self, hidden: Float[Tensor, "*tokens d"]) -> Float[Tensor, "*tokens"]:
        """Return the logarithm of the softmax's denominator."""
        return torch.stack([logits.logsumexp(-1) for logits in self._in_parts(hidden)]).logsumexp(0)

    def of_tokens(self, hidden: Float[Tensor, "*tokens d"], some: Int[Tensor, " some"] | slice) -> Tensor:
        some = some if isinstance(some, slice) else some.to(self.weight.device)
        wide = upcast(hidden).to(self.weight.device)
        logits = linear(wide, self.weight[some].to(wide), None if self.bias is None else self.bias[some].to(wide))
        return (logits if self.cap is None else (logits / self.cap).tanh() * self.cap).to(hidden.device)

    def _in_parts(self, hidden: Tensor) -> Iterator[Tensor]:
        step = max(256, _AT_ONCE // max(hidden.shape[-1], hidden[..., 0].numel()))
        return (self.of_tokens(hidden, slice(first, first + step)) for first in range(0, len(self.weight), step))
