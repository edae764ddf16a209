"""Per-prompt readings other than the score: streams, outputs, attention and what heads write."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from ...interventions import Intervention, Source
from ...models.compute.products import upcast
from ...prompts.pairs import END, Tokens
from ...prompts.prompts import Rows
from ...reporter import Done
from ...units.graph import Node
from ...units.hook_points import Signal
from ..backend import Watch
from ..batch import Batch
from ..engine import Engine


@torch.no_grad()
def last_token_streams(engine: Engine, rows: Rows, source: Source) -> NDArray[np.floating]:
    """Return the last token's residual stream after each layer, as (prompts, layers, d)."""

    def read(batch: Batch, done: Done) -> torch.Tensor:
        record, points = engine.record(batch, source), map(Signal.STREAM.at, range(1, engine.model.graph.n_layers + 1))
        done(1)
        return torch.stack([record.values[point].to(batch.device)[record.batch.places(END)] for point in points], dim=1)

    return engine.per_prompt(rows, read)


@torch.no_grad()
def outputs(engine: Engine, rows: Rows, run: Intervention, watch: Watch) -> NDArray[np.floating]:
    """Return (prompts, heads, features), with an MLP as one head. Each has the length of what reaches the stream."""

    def read(batch: Batch, done: Done) -> torch.Tensor:
        output = upcast(engine.run(batch, [run], done, watch)[0])
        if watch.point.signal != Signal.HEADS:
            return output[:, None]
        triangles = torch.linalg.qr(upcast(engine.model.output_weight(watch.point.layer)).mT).R
        return torch.einsum("phe,hfe->phf", output, triangles.to(output.device))

    return engine.per_prompt(rows, read)


@torch.no_grad()
def attention(engine: Engine, rows: Rows, links: Sequence[tuple[str, str]]) -> NDArray[np.floating]:
    """Return the attention from each link's first label to its second, as (prompts, links, all heads)."""
    model = engine.model

    def read(batch: Batch, done: Done) -> torch.Tensor:
        patterns = model.attention_patterns(batch.tokens(engine.clean))
        row, positions = (
            batch.places(END) // batch.width,
            [[batch.places(at) % batch.width for at in link] for link in links],
        )
        done(1)
        by_layer = (torch.stack([own.to(batch.device)[row, :, q, k] for q, k in positions], dim=1) for own in patterns)
        return torch.cat(list(by_layer), dim=2)

    return engine.per_prompt(rows, read, cost=2)


@torch.no_grad()
def whole_patterns(
    engine: Engine, rows: Rows, heads: Sequence[Node], most: int
) -> list[tuple[Tokens, NDArray[np.floating]]]:
    """Return each prompt's last tokens, and the attention among them as (heads, query, key)."""
    found = []
    for tokens in (engine.examples[row].clean.tokens for row in rows):
        with engine.model.in_use():
            patterns = engine.model.attention_patterns(torch.tensor([tokens], device=engine.model.device))
        chosen = [patterns[node.layer][0, node.head, -most:, -most:].cpu().double() for node in heads]
        found.append((tokens[-most:], torch.stack(chosen).numpy()))
    return found


@torch.no_grad()
def copying(engine: Engine, rows: Rows, at: str, label: str | None) -> NDArray[np.floating]:
    """For each prompt and head, return what its output at one label directly adds to the logit of another's token.

    With no such label, it is the first token of the right answers.
    """
    model = engine.model

    def read(batch: Batch, done: Done) -> torch.Tensor:
        run, places = engine.record(batch, engine.clean).values, batch.places(at)
        if label:
            tokens = batch.tokens(engine.clean).flatten()[batch.places(label), None].tolist()
        else:
            tokens = [[answer[0] for answer in engine.examples[index].answers] for index in batch.indices]
        final, found = run[Signal.STREAM.at(model.graph.n_layers)].to(batch.device)[places, None], []
        for layer in range(model.graph.n_layers):
            heads = run[Signal.HEADS.at(layer)]
            heads = model.as_written(layer, heads[places.to(heads.device)])
            written = torch.einsum("phe,hed->phd", heads, model.output_weight(layer))
            found.append(model.logits_of(final, tokens) - model.logits_of(final - written.to(batch.device), tokens))
        done(1)
        return torch.cat(found, dim=1)

    return engine.per_prompt(rows, read)
