"""Distributed alignment search (Geiger et al. 2023): learns directions whose swap gives the counterfactual."""

import random
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from safetensors.torch import save
from torch import Tensor
from torch.nn.functional import softplus

from ...interventions import Fill, Intervention, Swap
from ...prompts.prompts import Rows
from ...reporter import Done, scaled
from ...units.directions import Direction, Subspace
from ...units.graph import Node
from ...units.sites import Site
from ..batch import Batch
from ..engine import Engine

_STEPS = 24
_DIRECTION_STEPS = 96  # a whole vector is a far larger space than a few heads
_PROMPTS_PER_STEP = 32
_TOKENS_AT_ONCE = 500
_LEARNING_RATE = 0.5  # the parameters start with unit variance, and the rate falls linearly to 0

Bases = Mapping[int, Float[Tensor, "layer_outputs rank"]]


class _Layer:
    """An orthonormal basis within some heads' outputs, and orthogonal to the directions that are taken."""

    def __init__(self, free: Float[Tensor, "layer_outputs free"], rank: int, generator: torch.Generator) -> None:
        self._free = free
        # At most half of the space, or there would be nothing to search for.
        shape = free.shape[1], max(1, min(rank, free.shape[1] // 2))
        self.parameter = torch.randn(shape, generator=generator).to(free).requires_grad_()

    def basis(self) -> Float[Tensor, "layer_outputs rank"]:
        basis: Tensor = self._free @ torch.linalg.qr(self.parameter).Q
        return basis


class SearchSpace(NamedTuple):
    """Where directions are sought, and those that they must be orthogonal to."""

    heads: Sequence[Node]
    sites: Sequence[Site]
    taken: Bases


def train(
    engine: Engine, rows: Rows, searches: Sequence[SearchSpace], ranks: Sequence[int], seed: int
) -> list[list[Bases]]:
    """Learn bases of each rank per search. The engine's twins are the sources, and its answers the counterfactual ones.

    The searches are independent. They advance together, since one alone has too few tokens to use the processor well.
    """
    groups = _groups(rows, seed)
    batch, run = engine.batch(groups[0]), Intervention(engine.clean).patched(searches[0].sites, Fill.ZERO)
    at_once, found = max(1, _TOKENS_AT_ONCE // (len(ranks) * len(batch.packed(batch.first_change(run))))), []
    done = engine.reporter.progress()
    for first in range(0, len(searches), at_once):
        some = searches[first : first + at_once]
        candidates = [(search.sites, layers) for search in some for layers in _starts(engine, search, ranks, seed)]
        _optimise(engine, groups, candidates, scaled(done, len(some) / len(searches)))
        with torch.no_grad():
            found += [_bases(layers) for _, layers in candidates]
    return [found[first : first + len(ranks)] for first in range(0, len(found), len(ranks))]


def _groups(rows: Rows, seed: int) -> list[Rows]:
    shuffled = random.Random(seed).sample(rows, len(rows))
    return [tuple(shuffled[start : start + _PROMPTS_PER_STEP]) for start in range(0, len(rows), _PROMPTS_PER_STEP)]


def _starts(engine: Engine, search: SearchSpace, ranks: Sequence[int], seed: int) -> list[dict[int, _Layer]]:
    generator = torch.Generator().manual_seed(seed)
    free = {
        layer: _free_directions(engine, layer, [node.head for node in group], search.taken.get(layer))
        for layer, group in groupby(sorted(search.heads), key=lambda node: node.layer)
    }
    return [{layer: _Layer(space, rank, generator) for layer, space in free.items()} for rank in ranks]


def _optimise(
    engine: Engine,
    groups: Sequence[Rows],
    candidates: Sequence[tuple[Sequence[Site], Mapping[int, _Layer]]],
    done: Done,
) -> None:
    parameters = [layer.parameter for _, layers in candidates for layer in layers.values()]

    def runs() -> list[Intervention]:
        swaps = ((sites, Swap(((engine.twin, _bases(layers)),))) for sites, layers in candidates)
        return [Intervention(engine.clean).patched(*swap) for swap in swaps]

    _descend(engine, groups, parameters, runs, lambda scores: softplus(-scores).sum(), _STEPS, done)


def _descend(
    engine: Engine,
    groups: Sequence[Rows],
    parameters: Sequence[Tensor],
    runs: Callable[[], Sequence[Intervention]],
    loss: Callable[[Tensor], Tensor],
    steps: int,
    done: Done,
) -> None:
    optimiser = torch.optim.Adam(parameters, _LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)

    @torch.enable_grad()
    def gradients(batch: Batch) -> Sequence[Tensor]:
        """These are returned and not accumulated, so that a chunk that ran out of memory leaves no trace."""
        return torch.autograd.grad(loss(engine.run(batch, runs())), parameters, materialize_grads=True)

    for step in range(steps):
        by_chunk = [found for _, found in engine.retrying(engine.chunks(groups[step % len(groups)]), gradients)]
        for parameter, *parts in zip(parameters, *by_chunk, strict=True):
            parameter.grad = sum(parts[1:], parts[0])
        optimiser.step()
        schedule.step()
        done(1 / steps)


def as_safetensors(bases: Bases, about: Mapping[str, str]) -> bytes:
    return save({f"layer_{layer}": basis.cpu().contiguous() for layer, basis in bases.items()}, dict(about))


def _bases(layers: Mapping[int, _Layer]) -> Bases:
    return {index: layer.basis() for index, layer in layers.items()}


def _free_directions(
    engine: Engine, layer: int, heads: Sequence[int], taken: Tensor | None
) -> Float[Tensor, "layer_outputs free"]:
    n_heads, d_head = engine.model.graph.head_shape(layer)
    axes: Tensor = (
        torch.eye(n_heads * d_head, device=engine.model.device).unflatten(1, (n_heads, d_head))[:, heads].flatten(1)
    )
    if taken is not None:
        _, sizes, directions = torch.linalg.svd(taken.T @ axes)
        axes = axes @ directions[int((sizes > 1e-4).sum()) :].T
    return axes


def train_directions(
    engine: Engine, rows: Rows, widths: Mapping[Site, int], rank: int, seed: int
) -> list[NDArray[np.float64]]:
    """For each of these whole vectors, learn the rows of a subspace whose patch from the twin lowers the score most."""
    generator, done, found = torch.Generator().manual_seed(seed), engine.reporter.progress(), []
    for (whole, at), width in widths.items():
        assert isinstance(whole, Direction)
        # Descent magnifies rounding, and torch's float32 draws differ in their last digit between processors.
        start = torch.randn(rank, width, generator=generator, dtype=torch.float64)
        parameter = (
            start.to(torch.promote_types(engine.model.dtype, torch.float32)).to(engine.model.device).requires_grad_()
        )
        site = Site(Direction(Subspace(whole.subspace.point, "trained", rows=parameter), 0), at)
        runs = [Intervention(engine.clean).patched([site], engine.twin)]
        groups = _groups(rows, seed)
        _descend(engine, groups, [parameter], runs.copy, torch.sum, _DIRECTION_STEPS, scaled(done, 1 / len(widths)))
        found.append(torch.linalg.qr(parameter.detach().cpu().double().T).Q.T.numpy())
    return found
