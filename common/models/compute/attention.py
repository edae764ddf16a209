"""Keeps q·k in float32 in a model of half precision, as torch's fused attention does.

Hugging Face's eager attention and TransformerLens round it, and bfloat16 rounds a logit of 1,000 to a multiple of 4.
Both have a copy of that product for each family, so it is recognised by its form and no module is replaced.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .products import MATMULS, upcast


def unrounded_attention(dtype: torch.dtype) -> AbstractContextManager[object]:
    return _Unrounded() if dtype.itemsize < 4 else nullcontext()


class _Unrounded(TorchFunctionMode):
    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if function in MATMULS and len(args) == 2 and args[0].ndim == args[1].ndim == 4:
            # Keys come transposed. Values do not, and their product goes on in the model's dtype.
            are_keys = args[1].stride(-1) != 1
            args = [upcast(one) if are_keys else one.to(args[1].dtype) for one in args]
        elif function is Tensor.baddbmm and "batch1" in kwargs:  # BLOOM adds its positions in the same call
            args = [upcast(args[0])]
            kwargs = {**kwargs, **{name: upcast(kwargs[name]) for name in ("batch1", "batch2")}}
        return function(*args, **kwargs)
