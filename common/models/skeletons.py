"""Copies of a model's modules that share its weights."""

import copy
from typing import Any


def skeleton(model: Any) -> Any:
    """Other modules on the same weights, which can be wrapped or set to evaluation without touching the model.

    No part of them is compiled, since compiled code would pass our hooks by.
    """
    copied = copy.deepcopy(model, {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())})
    for own, module in list(zip(model.modules(), copied.modules(), strict=True)):
        for name, child in module.named_children():
            setattr(module, name, uncompiled(child))
        # After `own.forward = torch.compile(own.forward)`, the copy would run the original's modules.
        if getattr(vars(own).get("forward"), "_torchdynamo_orig_callable", None) == type(own).forward.__get__(own):
            del module.forward
    return copied


def uncompiled(model: Any) -> Any:
    """The module inside the wrapper that torch.compile returns, or else the argument."""
    return getattr(model, "_modules", {}).get("_orig_mod", model)
