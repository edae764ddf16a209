"""Readings of neurons and features: how active they are, their attributions, and the tokens that go with them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..interventions import Intervention
from ..memo import remembered
from ..models.bases import Basis, Dictionary
from ..models.products import widened
from ..prompts.prompts import Rows
from ..reporter import Done
from ..units.graph import Kind
from ..units.latents import ERROR, Latent, Signal
from ..units.sites import Stage
from .batch import Batch
from .direct import LARGE_STREAM
from .engine import Engine
from .gradients import gradients_at
from .latents import taps_on


class Survey(NamedTuple):
    """A basis on all of an engine's prompts and their twins. A first token that they share is left out."""

    activity: NDArray[np.floating]  # each latent's mean absolute activation
    mean_active: float  # latents for each token
    explained_variance: float


@remembered
def surveys(engine: Engine, kind: type[Latent]) -> Mapping[Latent, Survey]:
    bases = engine.latents.bases(kind)
    return dict(zip(bases, survey(engine, list(bases.values())), strict=True))


@torch.no_grad()
def survey(engine: Engine, bases: Sequence[Basis]) -> list[Survey]:
    def sums(batch: Batch, done: Done) -> list[dict[str, Tensor]]:
        start = np.minimum(1, batch.first_difference(engine.clean, engine.twin))
        found: list[dict[str, Tensor]] = [{} for _ in bases]

        def add(index: int, read: Tensor, value: Tensor, places: Tensor) -> Tensor:
            counted = torch.isin(places, batch.span(start).places).to(value.device)
            reads, values = read[counted], value[counted]
            for part in bases[index].slices(len(reads)):
                _add_to(found[index], _sums(bases[index], reads[part], values[part]))
            return value

        for source in (engine.clean, engine.twin):
            taps = [tap for index, basis in enumerate(bases) for tap in taps_on(basis, batch, partial(add, index))]
            engine.backend.tapped(engine.record(batch, source), taps, start)
            done(0.5)
        return found

    totals: list[dict[str, Tensor]] = [{} for _ in bases]
    for _, found in engine.by_chunk(engine.prompts.rows, sums):
        for total, own in zip(totals, found, strict=True):
            _add_to(total, own)
    return list(map(_survey, totals))


def _sums(basis: Basis, read: Tensor, value: Tensor) -> dict[str, Tensor]:
    activations = basis.activations(read)
    sums = {"tokens": torch.tensor(len(read)), "sizes": widened(activations).abs().sum(0)}
    sums["active"] = activations.count_nonzero()
    if isinstance(basis, Dictionary):
        target, error = basis.as_trained(value).cpu().double(), basis.error(read, value, activations)
        sums |= {"values": target.sum(0), "squares": target.square().sum(), "errors": error.square().sum()}
    return {name: tensor.cpu().double() for name, tensor in sums.items()}


def _add_to(total: dict[str, Tensor], more: Mapping[str, Tensor]) -> None:
    total |= {name: total.get(name, 0) + tensor for name, tensor in more.items()}


def _survey(total: Mapping[str, Tensor]) -> Survey:
    n, explained = total["tokens"], 1.0
    if "errors" in total:
        explained = float(1 - total["errors"] / (total["squares"] - total["values"].square().sum() / n))
    return Survey((total["sizes"] / n).numpy(), float(total["active"] / n), explained)


@remembered
def active_latents(engine: Engine, kind: type[Latent]) -> Sequence[Latent]:
    """Those that fire on some prompt or twin, and the error terms. No other has an attribution."""
    return [
        name._replace(number=number)
        for name, found in surveys(engine, kind).items()
        for number in [ERROR] * (name in engine.latents.dictionaries) + np.flatnonzero(found.activity).tolist()
    ]


def latent_attributions(
    engine: Engine, rows: Rows, kind: type[Latent], blends: tuple[float, ...], absolute: bool
) -> NDArray[np.floating]:
    """(clean − twin activation) × its gradient, averaged at these shares of the way from twin to clean embeddings.

    The result is (prompts, 1 or 2, active latents): signed sums over positions, then maybe sums of absolute values.
    """
    bases = engine.latents.bases(kind)
    active = {name: np.flatnonzero(found.activity) for name, found in surveys(engine, kind).items()}

    @torch.no_grad()
    def read(batch: Batch, done: Done) -> Tensor:
        places, gradients = gradients_at(engine, batch, [basis.writes for basis in bases.values()], blends, done)
        clean, twin = (engine.latents.recorded(engine.record(batch, s), kind) for s in (engine.clean, engine.twin))
        # The rows of one prompt go into one slice at each position, so that their effects can cancel.
        positions, columns = (position_of_token := batch.merged(places)).unique(), []
        for (name, basis), gradient in zip(bases.items(), gradients, strict=True):
            numbers, totals = torch.as_tensor(active[name], device=gradient.device), torch.zeros(())
            for some in basis.slices(len(positions)):
                part = torch.isin(position_of_token, positions[some]).nonzero()[:, 0]
                one, other = clean[name].at(places[part]), twin[name].at(places[part])
                own = gradient[part.to(gradient.device)]
                change = widened(one.activations[:, numbers] - other.activations[:, numbers])
                effects = change * basis.gradients(own, numbers)
                if isinstance(basis, Dictionary):
                    of_error = ((one.errors - other.errors) * own.to(one.errors)).sum(1, keepdim=True)
                    effects = torch.cat([of_error, effects], dim=1)
                totals = totals + batch.sums_and_sizes(effects, places[part], absolute)
            columns.append(totals)
        return torch.cat(columns, dim=2)

    return engine.per_prompt(rows, read, cost=engine.backend.trace_cost)


@torch.no_grad()
def computed_values(
    engine: Engine, rows: Rows, run: Intervention, latents: tuple[Latent, ...], at: str
) -> NDArray[np.floating]:
    """(prompts, features): what these latents compute at a label, before any patch of their own."""

    def read(batch: Batch, done: Done) -> Tensor:
        found = engine.latents.computed(run, engine.donors(batch, run), {latent.basis for latent in latents})
        values = {name: recorded.at(batch.places(at)) for name, recorded in found.items()}
        done(1)
        return torch.cat([widened(values[latent.basis].of(latent.number)).to(batch.device) for latent in latents], 1)

    return engine.per_prompt(rows, read)


@torch.no_grad()
def by_token(engine: Engine, rows: Rows, latents: Sequence[Latent]) -> dict[int, NDArray[np.floating]]:
    """For each token of the prompts and twins, these latents' mean activations on it. BOS is left out."""

    def read(batch: Batch, done: Done) -> list[tuple[int, NDArray[np.floating]]]:
        has_bos = batch.tokens(engine.clean)[:, 0] == engine.model.tokenizer.bos_token_id
        places = batch.span(has_bos.long().cpu().numpy()).places
        found: list[tuple[int, NDArray[np.floating]]] = []
        for source in (engine.clean, engine.twin):
            recorded = engine.latents.recorded(engine.record(batch, source), type(latents[0]))
            columns = [recorded[latent.basis].column(latent.number).cpu()[places.cpu()] for latent in latents]
            tokens = batch.tokens(source).flatten()[places].tolist()
            found += zip(tokens, widened(torch.stack(columns, dim=1)).numpy(), strict=True)
            done(0.5)
        return found

    seen = defaultdict(list)
    for _, found in engine.by_chunk(rows, read):
        for token, activations in found:
            seen[token].append(activations)
    return {token: np.mean(every, axis=0) for token, every in seen.items()}


@torch.no_grad()
def direct_logits(engine: Engine, latent: Latent) -> NDArray[np.floating]:
    """What a positive activation adds to each token's logit, by the direct path and up to a scale."""
    model, basis = engine.model, engine.latents.bases(type(latent))[latent.basis]
    model.require_edges()
    layer, signal = basis.writes
    if isinstance(basis, Dictionary):
        written = basis.rows[latent.number].to(model.dtype)
    else:
        written = torch.zeros(basis.width, dtype=model.dtype).index_fill_(0, torch.tensor(latent.number), 1)
    if signal in (Signal.HEADS, Signal.NEURONS):
        weight = model.output_weight(layer).flatten(0, 1) if signal == Signal.HEADS else model.down_weight(layer)
        written = written.to(weight.device) @ weight
    if signal in (Signal.ATTENTION, Signal.NEURONS, Signal.MLP):
        gain = model.gain_after(Stage(layer, Kind.HEAD if signal == Signal.ATTENTION else Kind.MLP))
        written = written if gain is None else written.to(gain) * gain
    written = (LARGE_STREAM * written / written.abs().max().clamp(min=1e-6)).to(model.unembed.weight)
    logits = widened(model.unembed.weight @ (model.final_norm(written) - model.final_norm(0 * written)))
    return (logits - logits.mean()).cpu().numpy()
