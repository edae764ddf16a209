"""The PyTorch hooks that a user has put on a model. They are part of the model that is tested."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError
from .skeletons import skeleton

_KINDS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
# These add hooks of their own that only read, as when Transformers is first asked for attention patterns.
_LIBRARIES = ("transformers.", "transformer_lens.model_bridge.")


def hooks_on(module: nn.Module) -> list[Callable[..., Any]]:
    hooks = (hook for kind in _KINDS for hook in getattr(module, kind).values())
    return [hook for hook in hooks if not str(getattr(hook, "__module__", "")).startswith(_LIBRARIES)]


def hooks_on_all_modules() -> list[Callable[..., Any]]:
    return [hook for kind in _KINDS for hook in getattr(nn.modules.module, f"_global{kind}").values()]


@contextmanager
def passed_by(model: nn.Module) -> Iterator[set[str]]:
    """The names of the modules that have hooks and have not been called since the context began."""
    names = {name for name, module in model.named_modules() if hooks_on(module)}
    handles = [
        model.get_submodule(name).register_forward_pre_hook(lambda *_, name=name: names.discard(name)) for name in names
    ]
    yield names
    for handle in handles:
        handle.remove()


@torch.no_grad()
def require_idle(model: Any, names: set[str], tokens: Tensor) -> None:
    """The hooks of these modules must change nothing. In half precision a change could pass for rounding."""
    for name in sorted(names):
        without = skeleton(model)
        for kind in _KINDS:
            getattr(without.get_submodule(name), kind).clear()
        if not torch.equal(without(tokens, use_cache=False).logits, model(tokens, use_cache=False).logits):
            raise InputError(
                f"The hook on {name} changes the model's output, and TransformerLens would not run it. Put it on a "
                "whole layer or on an output projection, or remove it."
            )
