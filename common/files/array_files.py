"""Arrays of numbers from users' files, each form by its own library. Nothing is unpickled but tensors."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

import numpy as np

from ..errors import InputError
from .arrays import Arrays, as_arrays, check_size
from .documents import MAX_JSON_BYTES, parse_json
from .text import read_text


def read_arrays(path: Path) -> Arrays:
    if (reader := _READERS.get(path.suffix.lower())) is None:
        raise InputError(f"{path} is no file of vectors. Give one that ends in {', '.join(_READERS)}.")
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    check_size(path.stat().st_size, path)
    try:
        if is_zipfile(path):  # as .npz and torch's files are
            with ZipFile(path) as archive:
                check_size(sum(member.file_size for member in archive.infolist()), path)
        return as_arrays(reader(path), str(path))
    except InputError:
        raise
    except Exception as error:  # the libraries have no common class for a faulty file
        raise InputError(f"{path} cannot be read: {str(error).partition(chr(10))[0][:200]}") from error


def _torch(path: Path) -> Any:
    import pickle

    import torch

    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} holds more than tensors, and reading that could run code. Save the tensor by itself."
        ) from error


def _safetensors(path: Path) -> Any:
    from safetensors.torch import load_file  # numpy has no bfloat16

    return load_file(path)


def _gguf(path: Path) -> Any:
    import gguf

    tensors = gguf.GGUFReader(path).tensors
    check_size(8 * sum(tensor.n_elements for tensor in tensors), path)
    return {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in tensors}


_READERS: dict[str, Callable[[Path], Any]] = {
    ".safetensors": _safetensors,
    ".npy": lambda path: np.load(path, allow_pickle=False),
    ".npz": lambda path: dict(np.load(path, allow_pickle=False)),
    ".json": lambda path: parse_json(read_text(path, MAX_JSON_BYTES), str(path)),
    ".gguf": _gguf,
    **dict.fromkeys((".pt", ".pth", ".bin"), _torch),
}
ARRAY_SUFFIXES = tuple(_READERS)
