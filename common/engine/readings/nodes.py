"""Per-prompt readings other than the score: streams, outputs, attention and what heads write."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...errors import NotApplicable
from ...interventions import Intervention, Source
from ...models.compute.products import upcast
from ...models.hooked import Hook
from ...prompts.pairs import Tokens
from ...prompts.prompts import Rows
from ...units.graph import Node
from ...units.hook_points import HookPoint, Signal
from ..batch import Batch
from ..engine import Engine


def last_token_streams(engine: Engine, rows: Rows, source: Source) -> NDArray[np.floating]:
    """Return the scored token's residual stream after each layer, as (prompts, layers, d)."""

    def read(batch: Batch) -> torch.Tensor:
        record, points = engine.record(batch, source), map(Signal.STREAM.at, range(1, engine.model.graph.n_layers + 1))
        places = record.batch.places(engine.prompts.scored_at)
        return torch.stack([record.values[point].to(batch.device)[places] for point in points], dim=1)

    return engine.per_prompt(rows, read)


def outputs(engine: Engine, rows: Rows, run: Intervention, point: HookPoint, at: str) -> NDArray[np.floating]:
    """Return (prompts, heads, features), with an MLP as one head. Each has the length of what reaches the stream."""

    def read(batch: Batch) -> torch.Tensor:
        base = engine.record(batch, run.base)
        output = engine.vector(base, run, point, base.batch.places(at))
        if point.signal != Signal.HEADS:
            return output[:, None]
        triangles = torch.linalg.qr(upcast(engine.model.output_weight(point.layer)).mT).R
        return torch.einsum("phe,hfe->phf", output, triangles.to(output.device))

    return engine.per_prompt(rows, read)


def _patterns(
    engine: Engine, batch: Batch, layers: Iterable[int], queries: Tensor, kept: Callable[[Tensor], Tensor] = torch.clone
) -> dict[int, Tensor]:
    """Return what is `kept` of each layer's attention from some places, which is (queries, heads, keys)."""
    found, points = {}, set(map(Signal.PATTERN.at, layers))

    def keep(layer: int, pattern: Tensor, places: Tensor) -> Tensor:
        found[layer] = kept(upcast(pattern[torch.searchsorted(places, queries).to(pattern.device)]).to(batch.device))
        return pattern

    engine.backend.forward(batch, [Hook(point, partial(keep, point.layer)) for point in points])
    if len(found) < len(points):
        raise NotApplicable(f"The attention patterns of {engine.model.name} cannot be read.")
    return found


def attention(engine: Engine, rows: Rows, links: Sequence[tuple[str, str]]) -> NDArray[np.floating]:
    """Return the attention from each link's first label to its second, as (prompts, links, all heads).

    It is the sum over a key's tokens, and the mean over a query's. A head that does not attend gets 0.
    """
    graph = engine.model.graph
    columns, queries = [n for n, node in enumerate(graph.heads) if graph.attends(node)], sorted({q for q, _ in links})
    for query in (q for q in queries if not all(engine.examples[row].clean.tokens_at(q) for row in rows)):
        raise NotApplicable(f"In some prompts, {query} has no token from which attention could be read.")

    def read(batch: Batch) -> torch.Tensor:
        places, own_rows = [batch.prompt_places(at=query) for query in queries], list(batch.row_of_prompt.values())
        keys = torch.stack([batch.mask(key).view(-1, batch.width)[own_rows] for _, key in links])
        keys &= batch.tensor(np.arange(batch.width) <= batch.ends[own_rows, None])

        def of_links(pattern: Tensor) -> Tensor:
            """Each layer is summed at once, since a wide query's patterns in all layers could fill the memory."""
            parts = zip(pattern.split(list(map(len, places))), places, strict=True)
            means = [
                batch.sum_per_prompt(p, at) / batch.sum_per_prompt(p.new_ones(len(p), 1, 1), at) for p, at in parts
            ]
            own = (means[queries.index(query)] for query, _ in links)
            return torch.stack([(mean * key[:, None]).sum(-1) for mean, key in zip(own, keys, strict=True)], dim=1)

        layers = (graph.heads[column].layer for column in columns)
        every = torch.cat(list(_patterns(engine, batch, layers, torch.cat(places), of_links).values()), dim=2)
        found = every.new_zeros(len(own_rows), len(links), len(graph.heads))
        found[..., columns] = every
        return found

    return engine.per_prompt(rows, read, cost=2)


@torch.no_grad()
def whole_patterns(
    engine: Engine, rows: Rows, heads: Sequence[Node], most: int
) -> list[tuple[Tokens, NDArray[np.floating]]]:
    """Return each prompt's last tokens, and the attention among them as (heads, query, key)."""

    def read(batch: Batch) -> tuple[Tokens, NDArray[np.floating]]:
        tokens = engine.examples[batch.indices[0]].clean.tokens
        patterns = _patterns(engine, batch, (node.layer for node in heads), batch.prompt_places()[-most:])
        chosen = [patterns[node.layer][:, node.head, : len(tokens)][:, -most:] for node in heads]
        return tokens[-most:], torch.stack(chosen).cpu().double().numpy()

    return [found for _, found in engine.retrying([(row,) for row in rows], read)]


def copying(engine: Engine, rows: Rows, at: str, label: str | None) -> NDArray[np.floating]:
    """For each prompt and head, return what its output at one label directly adds to the logit of another's token.

    With no such label, it is the first token of the right answers.
    """
    model = engine.model

    def read(batch: Batch) -> torch.Tensor:
        run, places = engine.record(batch, engine.clean).values, batch.places(at)
        if label:
            tokens = batch.tokens(engine.clean).flatten()[batch.places(label), None].tolist()
        else:
            tokens = [[answer[0] for answer in engine.examples[index].answers] for index in batch.indices]
        final, found = run[Signal.STREAM.at(model.graph.n_layers)].to(batch.device)[places, None], []
        for layer in filter(model.graph.heads_in, range(model.graph.n_layers)):
            heads = run[Signal.HEADS.at(layer)]
            heads = model.as_written(layer, heads[places.to(heads.device)])
            written = torch.einsum("phe,hed->phd", heads, model.output_weight(layer))
            found.append(model.logits_of(final, tokens) - model.logits_of(final - written.to(batch.device), tokens))
        return torch.cat(found, dim=1)

    return engine.per_prompt(rows, read)
