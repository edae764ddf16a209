"""How much memory a device has left, and the refusal of weights that need more."""

import math
import os

import torch

from ...errors import InputError
from .placement import HOST


def free_on_gpu(device: torch.device) -> int:
    """The driver counts as taken what torch has freed and keeps for reuse."""
    reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + reusable


def require_room(n_weights: int, dtype: torch.dtype, device: torch.device | None) -> None:
    """None stands for all GPUs together."""
    if (needed := n_weights * dtype.itemsize) <= (room := _room(device)):
        return
    places = {"spread": None} if torch.cuda.device_count() > 1 else {}
    rooms = {"": room} | {f"--device {name}": _room(place) for name, place in (places | {"cpu": HOST}).items()}
    sizes = {"": needed, "--dtype bfloat16": n_weights * torch.bfloat16.itemsize}
    remedies = []
    for where, free in rooms.items():
        remedies += [f"{where} {how}".strip() for how, size in sizes.items() if size <= free][:1]
    remedy = f"They would fit with {', or with '.join(remedies)}." if remedies else "Choose a smaller model."
    raise InputError(
        f"its weights take {needed / 1e9:,.1f} GB in {str(dtype).removeprefix('torch.')}, and there is room for "
        f"{room / 1e9:,.1f} GB on {device or 'all GPUs together'}. {remedy}"
    )


def _room(device: torch.device | None) -> float:
    if device is None:
        return sum(free_on_gpu(torch.device("cuda", index)) for index in range(torch.cuda.device_count()))
    if device.type == "cuda":
        return free_on_gpu(device)
    # MPS shares the host's memory. All of that counts, since the system can page out what other programs hold.
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
