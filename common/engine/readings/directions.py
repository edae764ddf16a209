"""Readings of whole vectors at a site, from which directions are drawn, found and judged."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...errors import NonFinite
from ...memo import remembered
from ...models.compute.products import upcast
from ...prompts.prompts import Rows
from ...units.directions import Direction
from ..batch import Batch
from ..engine import Engine, PerPrompt
from ..records import DonorValues

Labels = tuple[str | None, ...]  # None stands for all positions

_MOST_TOKENS = 2048


class Activations(NamedTuple):
    """A vector at some tokens of the prompts, and at the tokens of their twins that stand for those."""

    clean: NDArray[np.floating]
    twin: NDArray[np.floating]


@remembered
def activations(engine: Engine, rows: Rows, whole: Direction, labels: Labels) -> Activations:
    """Read the first prompts, whose order is seeded, until there are enough tokens.

    All positions are all but the first, where a model's activations are unlike those anywhere else.
    """

    def read(batch: Batch) -> tuple[Tensor, Tensor]:
        pairs, places = zip(*_pairs(engine, batch, whole, labels, first=1), strict=True)
        return torch.cat(pairs, dim=1).cpu(), torch.tensor(batch.prompt_of_row)[torch.cat(places).cpu() // batch.width]

    lengths = np.cumsum([len(engine.examples[row].clean.tokens) if None in labels else len(labels) for row in rows])
    chunks = engine.by_chunk(rows[: 1 + int(np.searchsorted(lengths, _MOST_TOKENS))], read)
    pairs, owners = zip(*(found for _, found in chunks), strict=True)
    # The order of chunks follows the memory budget, and no random draw may.
    return Activations(*torch.cat(pairs, dim=1)[:, torch.cat(owners).argsort(stable=True)].double().numpy())


def averaged(engine: Engine, rows: Rows, sites: Sequence[tuple[Direction, Labels]]) -> list[PerPrompt]:
    """Return each vector's mean over its labelled tokens in each prompt and its twin, as (prompts, 2, width).

    All are read from one pass, since the records of many prompts do not stay in memory from one vector to the next.
    """

    def of_site(batch: Batch, whole: Direction, labels: Labels) -> Tensor:
        pairs, places = zip(*_pairs(engine, batch, whole, labels, first=0), strict=True)
        values, every = torch.cat(pairs, dim=1).transpose(0, 1), torch.cat(places)
        counts = batch.sum_per_prompt(torch.ones_like(values[:, :1, :1]), every)
        return batch.sum_per_prompt(values, every) / counts.clamp(min=1)

    if not sites:
        return []
    joined = engine.per_prompt(rows, lambda batch: torch.cat([of_site(batch, *site) for site in sites], dim=2))
    if not np.isfinite(joined).all():
        raise NonFinite
    return np.split(joined, np.cumsum([engine.basis(whole).width for whole, _ in sites[:-1]]), axis=2)


def _pairs(engine: Engine, batch: Batch, whole: Direction, labels: Labels, first: int) -> list[tuple[Tensor, Tensor]]:
    """For each label, return the vectors at its tokens as (2, tokens, width), and their places."""
    records = [engine.record(batch, source) for source in (engine.clean, engine.twin)]
    both = [DonorValues.of(engine.values(one, type(whole.vector)), one.batch, batch) for one in records]
    found = []
    for at in labels:
        chosen = batch.prompt_places(0 if at else first, at)
        found.append((torch.stack([upcast(one.at(whole.vector, chosen, at)).flatten(1) for one in both]), chosen))
    return found
