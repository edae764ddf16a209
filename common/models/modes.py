"""The modes of torch in which we work, whichever the caller's thread is in."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def usual_modes() -> Iterator[None]:
    """Inference mode would make records that no gradient can pass through, and autocast would round them."""
    takes_gradients = torch.is_grad_enabled()
    with ExitStack() as undo:
        undo.enter_context(torch.inference_mode(False))  # which also turns gradients on
        undo.enter_context(torch.set_grad_enabled(takes_gradients))
        for kind in ("cpu", "cuda", "mps"):
            undo.enter_context(torch.autocast(kind, enabled=False))
        yield
