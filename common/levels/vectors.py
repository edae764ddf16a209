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
from ..units.directions import Direction, SiteName, VectorSource

Rows = NDArray[np.float64]

_ROUNDING = 1e-6  # as a share of the largest number, or as a singular value of rows of length 1
_NUMBER = r"((?<![a-z])-\d+|\d+)"  # the sign in layer-6 may be a hyphen, so that name is no layer's
_LAYER = re.compile(rf"(?i)(?:l|(?:direction|vector)s?\.)?{_NUMBER}|(?:\D*[._ ])?(?:layer|block)s?[._ ]?{_NUMBER}\D*")
_KEY = re.compile(r"(?:(?P<name>.+)\[)?(?P<indices>[-\d:, ]+)\]?")


def directions_of(source: VectorSource, widths: Mapping[int, int], n_layers: int) -> list[Direction]:
    """`widths` has the width of the site in each layer that it names."""
    where, site, found = source.file or f"The direction {source.name}", source.site, []
    arrays = read_arrays(Path(source.file)) if source.file else as_arrays(source.values, where)
    try:
        name, indices = _picked(arrays, source.key)
        by_name = _named_for_layers(arrays, site, n_layers) if name is None else {}
        for layer, own in (by_name or dict.fromkeys(widths, name or next(iter(arrays)))).items():
            rows, part = _rows(arrays[own], indices, widths[layer]), f"{own}[{indices}]" if indices else own
            is_by_layer = {len(rows), arrays[own].size // widths[layer]} & {n_layers, n_layers + 1}
            if is_by_layer and len(rows) > 1 and indices != ":" and not by_name:
                if site.is_single or site.is_stream or len(rows) != n_layers:
                    span = f"The key {own}[:]" if own else "The key :"
                    raise ValueError(f"may hold a vector for each of the {n_layers} layers. {span} means the span")
                rows, part = rows[[layer]], f"{part} vector {layer}".lstrip()
            _check(rows, [one for one in arrays.values() if one.shape == arrays[own].shape], layer)
            called = source.name if site.is_single else f"{source.name}@{layer}"
            found.append(Direction.of(site.point(layer), called, rows, source, array=part))
    except ValueError as fault:
        held = [f"{name or 'one array'} {array.shape}" for name, array in arrays.items()]
        raise InputError(
            f"{where}, read for {site}, {fault}. It holds: {', '.join(held[:40])}{', …' * (len(held) > 40)}. Pick with "
            "--vector-key, or `key:` in a circuit file: a NAME, indices such as 6 or -1,6 or 1:, or NAME[6]."
        ) from fault
    return found


def _picked(arrays: Arrays, key: str | None) -> tuple[str | None, str]:
    """Return the name and the indices that a key gives."""
    if key is None or key in arrays:
        return key, ""
    if (part := _KEY.fullmatch(key)) and (part["name"] in arrays if part["name"] else len(arrays) == 1):
        return part["name"], part["indices"].strip()
    raise ValueError(f"has nothing under the key '{key}'")


def _named_for_layers(arrays: Arrays, site: SiteName, n_layers: int) -> dict[int, str]:
    """Return the name of the array of each of the site's layers, or nothing if the only array is for no layer."""
    if site.is_stream:
        if len(arrays) > 1:
            raise ValueError("has several arrays, and the stream takes one")
        return {}
    numbers = {int(found[1] or found[2]): name for name in arrays if (found := _LAYER.fullmatch(name))}
    names = {number + n_layers * (number < 0): name for number, name in numbers.items()}
    if len(names) < len(arrays) > 1:
        raise ValueError("has several arrays, which are not each named for a layer of their own")
    fits = {n: name for n, name in names.items() if 0 <= n < n_layers and ("hook_" not in name or site.hook in name)}
    own = {layer: name for layer, name in fits.items() if layer in site.layers(n_layers)}
    if len(fits) < len(names) or (names and not own):
        raise ValueError(f"has arrays that are named for other layers or sites, in a model of {n_layers} layers")
    return own


def _rows(array: Rows, indices: str, width: int) -> Rows:
    ends = ([int(end) if end.strip() else None for end in part.split(":")] for part in indices.split(",") if part)
    try:
        rows = np.atleast_2d(array[tuple(slice(*own[:3]) if own[1:] else own[0] for own in ends)].squeeze())
    except (IndexError, ValueError, OverflowError) as error:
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
        raise ValueError(f"has a vector of zeros or rounding error for layer {layer}. Save the others by their layers")
    units = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    if len(rows) > rows.shape[1] or np.linalg.svd(units, compute_uv=False)[-1] < _ROUNDING:
        raise ValueError(f"has rows for layer {layer} that depend on each other. Leave the surplus ones out")
