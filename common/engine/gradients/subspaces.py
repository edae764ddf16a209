"""Distributed alignment search (Geiger et al. 2023): learns directions whose swap gives the counterfactual."""

import random
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple, cast

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from safetensors.torch import save
from torch import Tensor
from torch.nn.functional import softplus

from ...interventions import Fill, Intervention
from ...prompts.prompts import Rows
from ...reporter import Done, Progress
from ...units.directions import Direction, Subspace
from ...units.graph import Node
from ...units.hook_points import HookPoint
from ...units.sites import Site
from ..batch import Batch
from ..engine import Engine
from ..readings.directions import Labels

_STEPS = 24
_DIRECTION_STEPS = 96  # a whole vector is a far larger space than a few heads
_PROMPTS_PER_STEP = 32
_TOKENS_AT_ONCE = 500
_LEARNING_RATE = 0.5  # the parameters start with unit variance, and the rate falls linearly to 0


class _Learned:
    """A subspace of one of the model's vectors while it is trained, and the labels at which it is patched."""

    def __init__(self, point: HookPoint, labels: Labels, start: Tensor, free: Tensor | None = None) -> None:
        """`start` has a column for each direction: a mixture of the `free` columns, or else the direction itself."""
        self.point, self.labels, self.parameter, self._free = point, labels, start.requires_grad_(), free

    def sites(self) -> list[Site]:
        columns = self.parameter if self._free is None else self._free @ self.parameter
        return [
            Site(Direction(Subspace(self.point, f"trained {id(self)}", rows=columns.T), 0), at) for at in self.labels
        ]

    def rows(self) -> NDArray[np.float64]:
        """These are orthonormal."""
        axes = torch.linalg.qr(self.parameter.detach().cpu().double()).Q
        rows: NDArray[np.float64] = (axes if self._free is None else self._free.cpu().double() @ axes).T.numpy()
        return rows


class SearchSpace(NamedTuple):
    """The sites of the heads in whose outputs directions are sought, and those that they must be orthogonal to."""

    sites: Sequence[Site]
    taken: Sequence[Site]


def train_in_heads(
    engine: Engine, rows: Rows, searches: Sequence[SearchSpace], ranks: Sequence[int], seed: int
) -> list[list[list[Site]]]:
    """For each search and rank, learn directions whose patch from the twins gives the engine's right answers.

    The searches are independent. They advance together, since one alone has too few tokens to use the processor well.
    """
    groups = _groups(rows, seed)
    batch, run = engine.batch(groups[0]), Intervention(engine.clean).patched(searches[0].sites, Fill.ZERO)
    at_once, found = max(1, _TOKENS_AT_ONCE // (len(ranks) * len(batch.packed(batch.first_change(run))))), []
    done = engine.reporter.progress()
    for first in range(0, len(searches), at_once):
        some = searches[first : first + at_once]
        candidates = [own for search in some for own in _starts(engine, search, ranks, seed)]
        share = Progress(done, len(some) / len(searches))
        _descend(engine, groups, candidates, lambda scores: softplus(-scores).sum(), _STEPS, share)
        for own in candidates:
            found.append([Site(Direction.of(one.point, "aligned", one.rows()), at) for one in own for at in one.labels])
    return [found[first : first + len(ranks)] for first in range(0, len(found), len(ranks))]


def train_directions(
    engine: Engine, rows: Rows, widths: Mapping[Site, int], rank: int, seed: int
) -> list[NDArray[np.float64]]:
    """For each of these whole vectors, learn the rows of a subspace whose patch from the twin lowers the score most."""
    generator, done, found = torch.Generator().manual_seed(seed), engine.reporter.progress(), []
    for (whole, at), width in widths.items():
        assert isinstance(whole, Direction)
        # Descent magnifies rounding, and torch's float32 draws differ in their last digit between processors.
        start = torch.randn(rank, width, generator=generator, dtype=torch.float64).T
        start = start.to(torch.promote_types(engine.model.dtype, torch.float32)).to(engine.model.device)
        learned = _Learned(whole.subspace.point, (at,), start)
        _descend(engine, _groups(rows, seed), [[learned]], torch.sum, _DIRECTION_STEPS, Progress(done, 1 / len(widths)))
        found.append(learned.rows())
    return found


def _groups(rows: Rows, seed: int) -> list[Rows]:
    shuffled = random.Random(seed).sample(rows, len(rows))
    return [tuple(shuffled[start : start + _PROMPTS_PER_STEP]) for start in range(0, len(rows), _PROMPTS_PER_STEP)]


def _starts(engine: Engine, search: SearchSpace, ranks: Sequence[int], seed: int) -> list[list[_Learned]]:
    """The heads of a layer that act at the same positions share a subspace."""
    labels_of, alike = defaultdict[Node, set[str | None]](set), defaultdict[tuple[HookPoint, Labels], list[Node]](list)
    for node, at in search.sites:
        labels_of[cast(Node, node)].add(at)
    for node in sorted(labels_of):
        alike[node.vector, tuple(sorted(labels_of[node], key=str))].append(node)
    generator = torch.Generator().manual_seed(seed)
    spaces = {where: _free_directions(engine, heads, search.taken) for where, heads in alike.items()}

    def start(free: Tensor, rank: int) -> Tensor:
        """At most half of the space is taken, or there would be nothing to search for."""
        return torch.randn(free.shape[1], max(1, min(rank, free.shape[1] // 2)), generator=generator).to(free)

    return [[_Learned(*where, start(free, rank), free) for where, free in spaces.items()] for rank in ranks]


def _free_directions(engine: Engine, heads: Sequence[Node], taken: Sequence[Site]) -> Float[Tensor, "width free"]:
    graph = engine.model.graph
    n_heads, widest = graph.head_shape(heads[0].layer)
    columns = [node.head * widest + n for node in heads for n in range(graph.component_of[node].width)]
    axes = torch.eye(n_heads * widest, device=engine.model.device)[:, columns]
    if (others := bases_by_layer(taken).get(heads[0].layer)) is not None:
        _, sizes, directions = torch.linalg.svd(others.to(axes).T @ axes)
        axes = axes @ directions[int((sizes > 1e-4).sum()) :].T
    return axes


def _descend(
    engine: Engine,
    groups: Sequence[Rows],
    candidates: Sequence[Sequence[_Learned]],
    loss: Callable[[Tensor], Tensor],
    steps: int,
    done: Done,
) -> None:
    """Each candidate is a run in which its subspaces are patched from the twins."""
    parameters = [one.parameter for own in candidates for one in own]
    optimiser = torch.optim.Adam(parameters, _LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)

    @torch.enable_grad()
    def gradients(batch: Batch) -> Sequence[Tensor]:
        """These are returned and not accumulated, so that a chunk that ran out of memory leaves no trace."""
        sites = ([site for one in own for site in one.sites()] for own in candidates)
        runs = [Intervention(engine.clean).patched(own, engine.twin) for own in sites]
        return torch.autograd.grad(loss(engine.run(batch, runs)), parameters, materialize_grads=True)

    for step in range(steps):
        by_chunk = [found for _, found in engine.retrying(engine.chunks(groups[step % len(groups)]), gradients)]
        for parameter, *parts in zip(parameters, *by_chunk, strict=True):
            parameter.grad = sum(parts[1:], parts[0])
        optimiser.step()
        schedule.step()
        done(1 / steps)


def bases_by_layer(sites: Sequence[Site]) -> dict[int, Float[Tensor, "width rank"]]:
    """Return the directions of these sites as orthonormal columns in the space of each layer's head outputs."""
    subspaces = sorted({cast(Direction, unit).subspace for unit, _ in sites})
    by_layer = groupby(subspaces, lambda subspace: subspace.point.layer)
    return {layer: torch.cat([torch.as_tensor(one.rows) for one in own]).T.float() for layer, own in by_layer}


def as_safetensors(sites: Sequence[Site], about: Mapping[str, str]) -> bytes:
    return save({f"layer_{layer}": basis.contiguous() for layer, basis in bases_by_layer(sites).items()}, dict(about))
