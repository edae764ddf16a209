"""The modes of torch in which we work, whichever the caller's thread is in."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch


@contextmanager
def usual_modes() -> Iterator[None]:
    """Inference mode would make records that no gradient can pass through, and autocast and TF32 round them."""
    takes_gradients = torch.is_grad_enabled()
    with ExitStack() as undo:
        undo.enter_context(torch.inference_mode(False))  # which also turns gradients on
        undo.enter_context(torch.set_grad_enabled(takes_gradients))
        for kind in ("cpu", "cuda", "mps"):
            undo.enter_context(torch.autocast(kind, enabled=False))
        _turn_off_tf32(undo)
        yield


def _turn_off_tf32(undo: ExitStack) -> None:
    """One call resets torch's general switch and those of single libraries, which a user may have set either way."""
    if hasattr(torch.backends, "fp32_precision"):  # since torch 2.9
        libraries: list[Any] = [torch.backends.cuda, torch.backends.mkldnn]
        for switch in (library.matmul for library in libraries):
            undo.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
    with suppress(RuntimeError):  # the general one cannot be read where the others contradict it
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    torch.set_float32_matmul_precision("highest")
