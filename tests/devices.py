"""Several devices without a GPU. Each tensor is on the CPU and is told a device, and mixing two raises as CUDA does."""

import traceback
from collections import Counter

import numpy as np
import torch
from accelerate.hooks import AlignDevicesHook, add_hook_to_module
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

HOST, FIRST, SECOND = torch.device("cpu"), torch.device("cpu", 0), torch.device("cpu", 1)
_ACROSS = (
    "copy_",
    "view_as",
    "expand_as",
    "reshape_as",
    "grad",
    "backward",
    "__set__",
    "_has_compatible_shallow_copy_type",
)


def place_of(tensor):
    return tensor.__dict__.get("place", HOST)


def _tensors_in(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors_in(value)


class Devices(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__" and function.__self__.__name__ == "device":
            return place_of(args[0])
        tensors = list(_tensors_in((*args, *kwargs.values())))
        places = [place_of(tensor) for tensor in tensors if tensor.ndim or place_of(tensor) != HOST]
        asked = [
            torch.device(x)
            for x in (*args[1:], kwargs.get("device"))
            if isinstance(x, torch.device) or (isinstance(x, str) and x.startswith("cpu"))
        ]
        if name == "cpu":
            asked = [HOST]
        elif name in ("to", "type_as") and len(tensors) > 1:
            asked = [place_of(tensors[1])]
        elif name == "numpy" and places and places[0] != HOST:
            raise TypeError("A tensor on a device cannot be a numpy array.")
        elif name in ("__getitem__", "__setitem__"):  # indices may be on the host
            indices = [place_of(leaf) for leaf in tree_leaves(args[1]) if isinstance(leaf, torch.Tensor)]
            values = [place_of(value) for value in args[2:] if isinstance(value, torch.Tensor) and value.ndim]
            places = [place_of(args[0]), *(place for place in indices if place != HOST), *values]
        if len(set(places)) > 1 and not asked and name not in _ACROSS:
            raise RuntimeError(f"Expected all tensors to be on the same device in {name}, but found {set(places)}.")
        result = function(*args, **kwargs)
        if name == "__set__" and function.__self__.__name__ == "data":  # as when a module is moved
            _told(args[0], place_of(args[1]))
        if name == "grad":
            return tuple(map(_told, result, map(place_of, args[1])))
        place = next(iter(asked or places), HOST)

        def told(leaf):
            if not isinstance(leaf, torch.Tensor):
                return leaf
            is_moved = any(leaf is tensor for tensor in tensors) and place_of(leaf) != place
            if is_moved:
                leaf = leaf.clone() if leaf.is_sparse else leaf.view_as(leaf)
            return _told(leaf, place)

        return told(result) if isinstance(result, torch.Tensor | int) else tree_map(told, result)


class Metal(Devices):
    """Apple's MPS has no float64, and torch's table of operators gives it no sparse `addmm_`."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        for tensor in (leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)):
            if place_of(tensor) != HOST and tensor.dtype == torch.float64:
                raise TypeError("MPS has no float64.")
        if function is torch.Tensor.addmm_ and args[1].is_sparse and place_of(args[1]) != HOST:
            raise NotImplementedError("MPS has no sparse addmm_.")
        return result


# These return a value to Python, or a tensor whose size the host must know.
_READS = {"item", "tolist", "equal", "allclose", "__bool__", "__int__", "__float__", "__index__"}
_READS |= {"nonzero", "argwhere", "unique", "unique_consecutive", "masked_select", "bincount", "to_sparse", "coalesce"}


class Syncs(Devices):
    """Counts the calls in which the host would wait for a CUDA device, by the function that makes them."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        if _waits(name := getattr(function, "__name__", ""), args, kwargs or {}, result):
            frames = (frame.f_code for frame, _ in traceback.walk_stack(None))
            self.counts[next((code.co_name for code in frames if "/common/" in code.co_filename), ""), name] += 1
        return result


def _waits(name, args, kwargs, result):
    first = args[0] if args and isinstance(args[0], torch.Tensor) else None
    on_device = first is not None and place_of(first) != HOST
    if name in ("to", "cpu", "tensor", "as_tensor", "new_tensor", "copy_"):
        source = args[name in ("new_tensor", "copy_")]
        from_host = not isinstance(source, torch.Tensor) or place_of(source) == HOST
        return place_of(result) != HOST and not kwargs.get("non_blocking") if from_host else place_of(result) == HOST
    if name in ("__getitem__", "__setitem__"):  # a mask is turned into indices, and those on the host are copied
        return on_device and any(
            isinstance(index, list | np.ndarray)
            or (isinstance(index, torch.Tensor) and (index.dtype == torch.bool or place_of(index) == HOST))
            for index in (args[1] if isinstance(args[1], tuple) else [args[1]])
        )
    of_sparse = on_device and name in ("index_select", "narrow_copy", "_sparse_mm") and first.is_sparse
    return of_sparse or (on_device and name in _READS)


def on_one(model):
    for tensor in (*model.parameters(), *model.buffers()):
        _told(tensor, FIRST)
    return model


def parameter(kind, data=None, requires_grad=True, new=torch.nn.Parameter.__new__):
    """To stand in for `Parameter.__new__`, which no mode sees."""
    return _told(new(kind, data, requires_grad), HOST if data is None else place_of(data))


def _told(tensor, place):
    tensor.__dict__["place"] = place
    return tensor


def spread(model):
    """As accelerate places a model: the last block, the final norm and the unembedding go to the second device."""
    decoder = model.get_decoder()
    blocks = decoder.layers if hasattr(decoder, "layers") else decoder.h
    last = [blocks[-1], *(part for name, part in decoder.named_children() if "norm" in name or name == "ln_f")]
    last += [] if model.config.tie_word_embeddings else [model.get_output_embeddings()]
    parts = [*blocks, *(part for part in decoder.children() if part is not blocks), model.get_output_embeddings()]
    for part in parts:
        add_hook_to_module(part, hook := AlignDevicesHook())
        hook.execution_device = SECOND if part in last else FIRST
        for tensor in (*part.parameters(), *part.buffers()):
            _told(tensor, hook.execution_device)
    return model
