"""A matrix that stays in its safetensors file, and is read a few rows at a time."""

from pathlib import Path

import torch
from jaxtyping import Float
from safetensors import safe_open
from torch import Tensor

from ...errors import InputError
from .bases import Numbers

# The file is mapped into memory, where each row that is touched can bring megabytes around it, until it is closed.
_SCATTERED_AT_ONCE = 64


class StoredRows:
    """Its rows come flat, and with the device and type of `like`."""

    def __init__(self, file: Path, key: str, like: Tensor) -> None:
        self._file, self._key, self._like, self._modified = file, key, like, file.stat().st_mtime_ns

    def __getitem__(self, numbers: Numbers) -> Float[Tensor, "rows d"]:
        if not self._file.is_file() or self._file.stat().st_mtime_ns != self._modified:
            raise InputError(f"{self._file} has changed or gone while it was in use. Start again.")
        if isinstance(numbers, slice):
            rows = self._read(numbers)
        else:
            rows = torch.cat([self._read(some) for some in numbers.cpu().split(_SCATTERED_AT_ONCE)])
        if not rows.sum().isfinite():
            raise InputError(f"The weights {self._key} in {self._file} are not all finite numbers.")
        return rows

    def _read(self, numbers: Numbers) -> Tensor:
        with safe_open(self._file, "pt") as file:
            rows: Tensor = file.get_slice(self._key)[numbers]
        return rows.flatten(1).to(self._like)
