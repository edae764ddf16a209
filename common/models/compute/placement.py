"""What differs between the host and an accelerator, which works through a queue while the host goes on."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

HOST = torch.device("cpu")


def upload(array: NDArray[np.generic], device: torch.device) -> Tensor:
    """A plain copy would wait for CUDA's queue to empty. MPS must wait, or it may read a freed array."""
    return torch.as_tensor(array).to(device, non_blocking=device.type != "mps")
