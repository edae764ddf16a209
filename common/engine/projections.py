"""The edit of directions: the least change of a vector that gives each direction the value that is wanted of it."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from ..units.directions import Subspace

_DEPENDENT = 1e-6  # the least singular value of directions that count as distinct


class Wanted(NamedTuple):
    """How far a vector is to move along some orthonormal axes, at the tokens that a patch of them reaches."""

    axes: Float[Tensor, "rank width"]
    distances: Float[Tensor, "tokens rank"]
    reached: Bool[Tensor, " tokens"]


def axes_of(subspace: Subspace, like: Tensor) -> Float[Tensor, "rank width"]:
    axes: Tensor = torch.linalg.qr(torch.as_tensor(subspace.rows).T).Q.T
    return axes.to(like)


def least_change(wanted: Mapping[Subspace, Wanted]) -> Float[Tensor, "tokens width"]:
    """Directions that are not orthogonal are solved for together, or each would undo a part of the others."""
    if len(wanted) == 1:
        ((subspace, (axes, distances, reached)),) = wanted.items()
        return (distances * reached[:, None]) @ _as_written(axes, subspace)
    reached, changes = torch.stack([part.reached for part in wanted.values()], dim=1), []
    for pattern in reached.unique(dim=0):
        tokens, parts = (reached == pattern).all(1, keepdim=True), wanted.values()
        axes = torch.cat([part.axes * is_reached for part, is_reached in zip(parts, pattern, strict=True)])
        duals = torch.linalg.pinv(axes, atol=_DEPENDENT).T.split([len(part.axes) for part in parts])
        for (subspace, part), own in zip(wanted.items(), duals, strict=True):
            changes.append((tokens * part.distances) @ _as_written(own, subspace))
    total: Tensor = sum(changes[1:], changes[0])
    return total


def _as_written(written: Float[Tensor, "rank width"], subspace: Subspace) -> Float[Tensor, "rank width"]:
    if subspace.written_to is None:
        return written
    along, instead = torch.as_tensor(subspace.written_to).to(written)
    moved: Tensor = written @ along.T @ instead
    return moved
