"""Turns the numbers that a claim names into a direction at each of its layers, and refuses what is ambiguous.

1. The key picks an array, or a part of one. Without a key, there must be one array, or one for each of some layers.
2. An array that is named for a layer is used in that layer alone, unless the key names it.
3. A matrix with a row for each layer gives each layer its row. Any other matrix is a span.
"""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..files.array_files import read_arrays
from ..files.arrays import Arrays, as_arrays
from ..units.directions import Direction, VectorSource

Rows = NDArray[np.float64]

_ROUNDING = 1e-6  # as a share of the largest number, or as a singular value of rows of length 1
_NUMBER = r"((?<![a-z])-\d+|\d+)"  # the sign in layer-6 may be a hyphen, so that name is no layer's
_LAYER = re.compile(rf"(?i)(?:l|(?:direction|vector)s?\.)?{_NUMBER}|(?:\D*[._ ])?(?:layer|block)s?[._ ]?{_NUMBER}\D*")
_INDEX = r" *(?:-?\d{1,9}|(?:-?\d{1,9})?:(?:-?\d{1,9})?) *"
_PART = re.compile(rf"(?:(.+)\[)?({_INDEX}(?:,{_INDEX})*)(?(1)\])")


def directions_of(source: VectorSource, widths: Mapping[int, int], n_layers: int) -> list[Direction]:
    """`widths` has the width of the site in each layer that it names."""
    where, site, found = source.file or f"The direction {source.name}", source.site, []
    arrays = read_arrays(Path(source.file)) if source.file else as_arrays(source.values, where)
    try:
        names, indices = _picked(arrays, source, list(widths), n_layers)
        for layer, name in names.items():
            rows, part = _rows(arrays[name], indices, widths[layer]), f"{name}[{indices}]" if indices else name
            is_span = indices == ":" or len(rows) == 1 or _layer_in(name, site.hook) is not None
            is_cut = site.layer is None and arrays[name].size == n_layers * widths[layer]
            if (is_cut or len(rows) in (n_layers, n_layers + 1)) and not is_span:
                if site.layer is not None or len(rows) != n_layers:
                    raise ValueError(
                        f"gives {len(rows)} vectors in a model of {n_layers} layers, and may hold a vector for each. "
                        f"The key {f'{name}[:]' if name else ':'} means the span of a whole matrix"
                    )
                rows, part = rows[[layer]], f"{part} vector {layer}".lstrip()
            _check(rows, [one for one in arrays.values() if one.shape == arrays[name].shape], layer)
            called = source.name if site.layer is not None else f"{source.name}@{layer}"
            found.append(Direction.of(site.point(layer), called, rows, source, array=part))
    except ValueError as fault:
        held = [f"{name or 'one array'} {array.shape}" for name, array in arrays.items()]
        raise InputError(
            f"{where}, read for {site}, {fault}. It holds: {', '.join(held[:40])}{', …' * (len(held) > 40)}. Pick with "
            "--vector-key, or `key:` in a circuit file: a NAME, indices such as 6 or -1,6 or 1:, or NAME[6]."
        ) from fault
    return found


def _picked(arrays: Arrays, source: VectorSource, layers: list[int], n_layers: int) -> tuple[dict[int, str], str]:
    """Return the name of each layer's array, and the indices into it."""
    key, hook, indices = source.key, source.site.hook, ""
    names = [name for name in arrays if key is None or name.startswith(f"{key}.")]
    if key is not None:
        named = [key] if key in arrays else [name for name in arrays if str(_layer_in(name, hook)) == key]
        if len(named) == 1:
            return dict.fromkeys(layers, named[0]), ""
        if (part := _PART.fullmatch(key)) and part[1] in arrays:
            return dict.fromkeys(layers, part[1]), part[2].strip()
        if part and not part[1] and len(arrays) == 1:
            names, indices = list(arrays), part[2].strip()
        if not names:
            raise ValueError(f"has nothing under the key '{key}'")
    numbers = {name: _layer_in(name.removeprefix(f"{key}."), hook) for name in names}
    by_layer = {number + n_layers * (number < 0): name for name, number in numbers.items() if number is not None}
    if len(by_layer) < len(names) > 1:
        raise ValueError("has several arrays, which are not each named for a layer of their own")
    if not by_layer:
        return dict.fromkeys(layers, names[0]), indices
    own = {layer: by_layer[layer] for layer in layers if layer in by_layer}
    if not own or (source.site.layer is None and len(own) < len(by_layer)):
        raise ValueError(f"has arrays that are named for other layers, in a model of {n_layers}. Check the site")
    return own, indices


def _layer_in(name: str, hook: str) -> int | None:
    """A name that ends in a site says which layer it is for only at that site."""
    found = _LAYER.fullmatch(name) if "hook_" not in name or name.endswith(hook) else None
    return int("".join(found.groups(""))) if found else None


def _rows(array: Rows, indices: str, width: int) -> Rows:
    ends = ([int(end) if end.strip() else None for end in part.split(":")] for part in indices.split(",") if part)
    try:
        rows = np.atleast_2d(array[tuple(slice(*own) if own[1:] else own[0] for own in ends)].squeeze())
    except IndexError as error:
        raise ValueError(f"has the shape {array.shape}, so the key {indices} is outside it") from error
    if rows.ndim > 2 or not rows.size:
        raise ValueError(f"gives the shape {rows.shape}, which is no vector or matrix")
    if width not in rows.shape:
        raise ValueError(f"has vectors of {rows.shape[1]:,} numbers, and the model has {width:,} there. Check --model")
    return rows if rows.shape[1] == width else rows.T


def _check(rows: Rows, peers: list[Rows], layer: int) -> None:
    """What is left of a difference of equal means is no direction. Its file's other vectors show how small it is."""
    if not np.isfinite(rows).all():
        raise ValueError(f"holds NaN or infinity for layer {layer}. Compute the vector again")
    if abs(rows).max(1).min() <= _ROUNDING * max(abs(one).max(where=np.isfinite(one), initial=0) for one in peers):
        raise ValueError(
            f"has a vector of zeros or of rounding error for layer {layer}. Leave it out. To leave a layer out, save "
            "each of the others under its number"
        )
    units = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    if len(rows) > rows.shape[1] or np.linalg.svd(units, compute_uv=False)[-1] < _ROUNDING:
        raise ValueError(f"has rows for layer {layer} that depend on each other. Leave the surplus ones out")
