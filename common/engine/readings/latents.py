"""Readings of latents: how active they are, what they compute, and the tokens that go with them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...interventions import Intervention
from ...memo import remembered
from ...models.compute.products import upcast
from ...models.latents.bases import Basis
from ...models.latents.transcoders import Transcoder
from ...models.model import Model
from ...prompts.prompts import Rows
from ...prompts.scores import answers_read
from ...units.graph import LOGITS
from ...units.hook_points import HookPoint, Signal
from ...units.latents import ERROR, Latent
from ..batch import Batch, Positions
from ..engine import Engine, PerPrompt
from ..records import Record, Values, entries_of
from ..transcoders import TranscoderValues
from .direct import LARGE_STREAM


class Survey(NamedTuple):
    """How a basis behaves on an engine's prompts and their twins, less a first token at which the two are alike."""

    activity: NDArray[np.floating]  # each latent's mean absolute activation
    mean_active: float  # latents for each token
    explained_variance: float
    has_error: bool


@remembered
def surveys(engine: Engine, kind: type[Latent]) -> Mapping[Latent, Survey]:
    bases = engine.bases(kind)
    loaded = {name: basis for name, basis in bases.items() if not isinstance(basis, Transcoder)}
    found = dict(zip(loaded, survey(engine, list(loaded.values())), strict=True)) if loaded else {}
    if layers := [name for name in bases if name not in loaded]:
        found |= _survey_transcoders(engine, layers)
    return {name: found[name] for name in bases}


def _survey_transcoders(engine: Engine, names: Sequence[Latent]) -> dict[Latent, Survey]:
    """The runs' values are kept, so that patches from these runs need no second pass through the encoders."""

    def of_run(record: Record) -> dict[Latent, dict[str, Tensor]]:
        values, sums = engine.values(record, type(names[0])), {}
        assert isinstance(values, TranscoderValues)
        places = _surveyed(engine, record.batch, 1).cpu()  # the first token has no features
        for name in names:
            own = values.layers[cast(Transcoder, engine.basis(name))]
            active = values[name].cpu().index_select(0, places).coalesce().double()
            target = own.value.cpu()[torch.isin(own.places.cpu(), places)].double()
            sums[name] = {
                "tokens": torch.tensor(len(places)).double(),
                "sizes": target.new_zeros(own.basis.width).index_add_(0, active.indices()[1], active.values().abs()),
                "active": active.values().count_nonzero().double(),
                "values": target.sum(0),
                "squares": target.square().sum(),
                "errors": values[name.error].cpu()[places].double().square().sum(),
            }
        return sums

    def of_chunk(batch: Batch) -> list[dict[Latent, dict[str, Tensor]]]:
        return [of_run(engine.record(batch, source)) for source in dict.fromkeys((engine.clean, engine.twin))]

    totals: dict[Latent, dict[str, Tensor]] = {name: {} for name in names}
    for _, runs in engine.by_chunk(engine.prompts.rows, of_chunk):
        for sums, name in product(runs, names):
            _add_to(totals[name], sums[name])
    return {name: _survey(total) for name, total in totals.items()}


def survey(engine: Engine, bases: Sequence[Basis]) -> list[Survey]:
    def sums(batch: Batch) -> list[dict[str, Tensor]]:
        start = (batch.tokens(engine.clean)[:, 0] == batch.of(engine.twin).tokens(engine.twin)[:, 0]).cpu().numpy()
        start = np.minimum(start * engine.model.first_felt(1), batch.ends)
        found = [dict[str, Tensor]() for _ in bases]

        def add(index: int, batch: Batch, read: Tensor, value: Tensor, places: Tensor) -> Tensor:
            counted = torch.isin(places, _surveyed(engine, batch, start)).to(value.device)
            reads, values = read[counted], value[counted]
            for part in bases[index].slices(len(reads)):
                _add_to(found[index], _sums(bases[index], reads[part], values[part]))
            return value

        for source in (engine.clean, engine.twin):
            own = (base := engine.record(batch, source)).batch
            hooks = [hook for n, basis in enumerate(bases) for hook in basis.hooks(partial(add, n, own), own.width)]
            engine.backend.until_read(own, hooks, base, start, hooks)
        return found

    totals: list[dict[str, Tensor]] = [{} for _ in bases]
    for _, found in engine.by_chunk(engine.prompts.rows, sums):
        for total, own in zip(totals, found, strict=True):
            _add_to(total, own)
    return list(map(_survey, totals))


def _surveyed(engine: Engine, batch: Batch, first: int | Positions) -> Tensor:
    """Return the places of the prompts' tokens, and of those in the answers that the score reads."""
    answers = (
        (index, answer) for index in batch.indices for answer in answers_read(engine.score, engine.examples[index])
    )
    within = np.unique([place for index, answer in answers for place in batch.answer_places(index, answer)[1:]])
    return torch.cat([batch.prompt_places(first), batch.tensor(within.astype(np.int64))])


def _sums(basis: Basis, read: Tensor, value: Tensor) -> dict[str, Tensor]:
    activations = basis.activations(read)
    sums = {"tokens": torch.tensor(len(read)), "sizes": upcast(activations).abs().sum(0)}
    sums["active"] = activations.count_nonzero()
    if (error := basis.error(read, value, activations)) is not None:
        target = basis.as_trained(value).cpu().double()
        sums |= {"values": target.sum(0), "squares": target.square().sum(), "errors": error.square().sum()}
    return {name: tensor.cpu().double() for name, tensor in sums.items()}


def _add_to(total: dict[str, Tensor], more: Mapping[str, Tensor]) -> None:
    total |= {name: total.get(name, 0) + tensor for name, tensor in more.items()}


def _survey(total: Mapping[str, Tensor]) -> Survey:
    n, explained = total["tokens"], 1.0
    if "errors" in total:
        explained = float(1 - total["errors"] / (total["squares"] - total["values"].square().sum() / n))
    return Survey((total["sizes"] / n).numpy(), float(total["active"] / n), explained, "errors" in total)


@remembered
def active_latents(engine: Engine, kind: type[Latent]) -> Sequence[Latent]:
    """List the latents that fire on some prompt or twin, and the error terms. No other has an attribution."""
    return [
        name._replace(number=number)
        for name, found in surveys(engine, kind).items()
        for number in (*([ERROR] if found.has_error else []), *np.flatnonzero(found.activity).tolist())
    ]


def computed_values(engine: Engine, rows: Rows, run: Intervention, latents: tuple[Latent, ...], at: str) -> PerPrompt:
    """Return what these latents compute at a label, before any patch of their own, as (prompts, features)."""

    def read(batch: Batch) -> Tensor:
        base = engine.record(batch, run.base)
        found, places = engine.computed(base, run, latents), base.batch.places(at)
        return torch.cat([upcast(_of(latent, found)).to(batch.device)[places] for latent in latents], dim=1)

    return engine.per_prompt(rows, read)


def _of(latent: Latent, values: Values) -> Tensor:
    """Return a latent's activations as a column, or the whole of an error term."""
    return values[latent] if latent.number == ERROR else entries_of(values, latent.basis, torch.tensor([latent.number]))


def by_token(engine: Engine, rows: Rows, latents: Sequence[Latent]) -> dict[int, NDArray[np.floating]]:
    """For each token of the prompts and twins, return these latents' mean activations, but not for a decoder's BOS."""

    def read(batch: Batch) -> list[tuple[int, NDArray[np.floating]]]:
        found: list[tuple[int, NDArray[np.floating]]] = []
        for source in (engine.clean, engine.twin):
            record = engine.record(batch, source)
            tokens, values = record.batch.tokens(source), engine.values(record, type(latents[0]))
            if engine.model.tower:  # those of all images count as one
                tokens = tokens.masked_fill(tokens < 0, engine.model.own.config.image_token_id)
            bos = engine.model.tokenizer.bos_token_id if engine.model.is_causal else None
            places = _surveyed(engine, record.batch, 0 if bos is None else (tokens[:, 0] == bos).long().cpu().numpy())
            columns = [_of(latent, values).cpu()[places.cpu()] for latent in latents]
            columns = [own.norm(dim=1) if own.shape[1] > 1 else own[:, 0] for own in columns]
            found += zip(tokens.flatten()[places].tolist(), upcast(torch.stack(columns, 1)).numpy(), strict=True)
        return found

    seen = defaultdict(list)
    for _, found in engine.by_chunk(rows, read):
        for token, activations in found:
            seen[token].append(activations)
    return {token: np.mean(every, axis=0) for token, every in seen.items()}


@torch.no_grad()
def direct_logits(engine: Engine, latent: Latent) -> NDArray[np.floating]:
    """Return what a positive activation adds to each token's logit, by the direct path and up to a scale."""
    model, basis = engine.model, engine.bases(type(latent))[latent.basis]
    model.require_edges(into=[LOGITS])
    rows = basis.written(torch.zeros(1, basis.width).index_fill_(1, torch.tensor(latent.number), 1))[0].to(model.dtype)
    parts = zip(basis.outputs, rows.chunk(len(basis.outputs)), strict=True)
    written = torch.stack([_in_stream(model, point, row).to(rows.device) for point, row in parts]).sum(0)
    written = (LARGE_STREAM * written / written.abs().max().clamp(min=1e-6)).to(model.unembed.weight)
    logits = upcast(model.unembed.weight @ (model.final_norm(written) - model.final_norm(0 * written)))
    return (logits - logits.mean()).cpu().numpy()


def _in_stream(model: Model, point: HookPoint, written: Tensor) -> Tensor:
    layer, signal = point
    if signal in (Signal.HEADS, Signal.NEURONS):
        weight = (
            model.output_weight(layer).flatten(0, 1) if signal == Signal.HEADS else model.wrapped.down_weight(layer)
        )
        written = written.to(weight.device) @ weight
    gain = model.gain_after(point) if signal in (Signal.ATTENTION, Signal.NEURONS, Signal.MLP) else None
    return written if gain is None else written.to(gain) * gain
