"""Generates text under a run's edits, which stay on for every new token.

A batch is laid out as if each prompt had an answer of the greatest length. The new tokens then have places of their
own, where the editor treats them as it does an answer's tokens: the label `end` covers them, and no other label does.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, filterfalse, islice
from numbers import Integral, Real
from typing import NamedTuple, cast

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from ..errors import NonFinite, NotApplicable
from ..interventions import Computed, Donor, Fill, Intervention, PooledAt, Scaled, Source
from ..memo import remembered
from ..models.hooked import Hook
from ..models.model import Model
from ..prompts.order import digest_of
from ..prompts.pairs import Example, Tokens
from ..prompts.prompts import Rows
from ..units.hook_points import HookPoint
from ..units.images import is_of_image
from ..units.latents import Attention
from ..units.sites import Vector
from .batch import Batch
from .editor import Editor
from .embeddings import model_input
from .engine import Engine
from .fast.backend import FastBackend
from .fast.forward import CachedStep
from .packing import Indices
from .records import DonorValues, Record

_MOST_NEW_TOKENS = 4096
_BYTES_PER_LOGIT = 32  # Sampling holds it, its noise and their sum in float64.
_CACHE_SHARE = 0.5  # Keys and values take about this share of a record's memory.

# It takes the batch's token ids and the last place of each unfinished row, and returns the output at those places.
Predictor = Callable[[Int[Tensor, "rows width"], Indices], Tensor]


class Decoding(NamedTuple):
    """How tokens are chosen. At the temperature 0, each is the likeliest."""

    max_new_tokens: int
    temperature: float
    seed: int

    @classmethod
    def checked(cls, max_new_tokens: int, temperature: float, seed: int) -> "Decoding":
        if not isinstance(max_new_tokens, Integral) or not 1 <= max_new_tokens <= _MOST_NEW_TOKENS:
            raise ValueError(f"max_new_tokens is {max_new_tokens!r}. Give a number from 1 to {_MOST_NEW_TOKENS:,}.")
        if not isinstance(temperature, Real) or not 0 <= temperature < math.inf:
            raise ValueError(f"temperature is {temperature!r}. Give a number from 0 up, where 0 is greedy.")
        return cls(int(max_new_tokens), float(temperature), seed)


class Response(NamedTuple):
    """What the model wrote. Its tokens include the one that ended it, and its text does not."""

    tokens: Tokens
    text: str


def generate(engine: Engine, run: Intervention, rows: Rows, decoding: Decoding) -> list[Response]:
    """Return the run's response to each of these prompts. They are remembered, as scores are."""
    model = engine.model
    if not model.is_causal or model.n_outputs != model.vocabulary:
        raise NotApplicable(f"{model.name} does not predict its own next token, so it cannot generate.")
    if any(isinstance(donor, Source) and kind is Attention for donor, kind in run.needs):
        raise NotApplicable("New tokens have no unpatched attention patterns, so attention cannot be frozen.")
    if run.has_edges:
        raise NotApplicable("Edges cannot be patched while text is generated. Test their nodes, with --level nodes.")
    model.require_unchanged()
    engine, run = _for_generation(engine), _on_generation_prompts(engine, run)
    known = _known(engine, run, decoding)
    if new := tuple(row for row in dict.fromkeys(rows) if row not in known):
        examples = _with_room(engine, run.base, decoding.max_new_tokens)
        growth = 1 + decoding.max_new_tokens / float(np.mean([len(examples[row].clean.tokens) for row in new]))
        work = partial(_of_batch, engine, run, examples, decoding)
        for chunk, responses in engine.by_chunk(new, work, math.ceil(growth * _CACHE_SHARE)):
            known.update(zip(chunk, responses, strict=True))
    return [known[row] for row in rows]


@remembered
def _for_generation(engine: Engine) -> Engine:
    """A chat template may ask for a response at another place than where it puts an answer."""
    moved = engine.prompts.encoder.for_generation
    examples = [replace(example, clean=moved(example.clean), twin=moved(example.twin)) for example in engine.examples]
    return engine if examples == list(engine.examples) else engine.on(replace(engine.prompts, examples=examples))


@remembered
def _moved(engine: Engine, donor: Donor) -> Donor:
    moved = engine.prompts.encoder.for_generation
    if isinstance(donor, Source):
        return Source(tuple(map(moved, donor.texts)), donor.towards and tuple(map(moved, donor.towards)), donor.blend)
    if isinstance(donor, Scaled):
        return replace(donor, source=cast(Source, _moved(engine, donor.source)))
    if isinstance(donor, Computed):
        raise NotApplicable("This patch is made for the place of an answer, and responses start at another.")
    return donor


def _on_generation_prompts(engine: Engine, run: Intervention) -> Intervention:
    if _for_generation(engine) is engine:
        return run
    patches = frozenset((_moved(engine, donor), sites) for donor, sites in run.patches)
    return replace(run, base=cast(Source, _moved(engine, run.base)), patches=patches)


@remembered
def _known(engine: Engine, run: Intervention, decoding: Decoding) -> dict[int, Response]:
    return {}


@remembered
def _with_room(engine: Engine, source: Source, max_new_tokens: int) -> Sequence[Example]:
    """Give each text a stand-in answer as long as its response may be. The last new token is never read."""
    examples = []
    for text in source.texts:
        length = min(max_new_tokens, engine.model.context + 1 - len(text.tokens))
        examples.append(Example(text, text, (tuple(islice(cycle(filterfalse(is_of_image, text.tokens)), length)),), ()))
    # A new engine checks the back end against the model on its longest text.
    return engine.on(replace(engine.prompts, examples=examples)).examples


def _of_batch(
    engine: Engine, run: Intervention, examples: Sequence[Example], decoding: Decoding, prompts: Batch
) -> list[Response]:
    model, batch = engine.model, Batch(examples, prompts.indices, run.base, prompts.device)
    if model.is_long(int(batch.ends.min()) + 1) != model.is_long(batch.width):
        raise NotApplicable("The responses could pass the length at which the rotary scaling changes. Ask for fewer.")
    _require_donor_values(run, batch)
    empty = Record(batch, {}, torch.empty(0))
    hooks = Editor(model, empty, partial(_donor_values, engine, empty, prompts), engine.basis).hooks(run)
    ids, shift = model_input(model, batch)
    is_fast = isinstance(engine.backend, FastBackend)
    predict = _with_cache(model, batch, hooks, shift) if is_fast else partial(_anew, engine, batch, hooks)
    seeds = _seeds(engine, run.base)
    generators = [np.random.default_rng([decoding.seed, seeds[index]]) for index in batch.indices]
    rows, positions = np.arange(len(batch.ends)), batch.ends
    written: list[list[int]] = [[] for _ in rows]
    at_once = max(1, engine.records.budget // (_BYTES_PER_LOGIT * model.vocabulary))
    while len(rows):
        outputs = predict(ids, rows * batch.width + positions).split(at_once)
        unfinished = (generators[row] for row in rows)
        chosen = np.concatenate([_chosen(model.logits_from(one), decoding.temperature, unfinished) for one in outputs])
        for row, token in zip(rows, chosen.tolist(), strict=True):
            written[row].append(token)
        goes_on = ~np.isin(chosen, model.stop_tokens) & (positions + 1 < batch.lengths[rows])
        goes_on &= [not _ends_turn(engine, written[row]) for row in rows]
        rows, positions = rows[goes_on], positions[goes_on] + 1
        ids[batch.tensor(rows), batch.tensor(positions)] = batch.tensor(chosen[goes_on])
        engine.done(1 / decoding.max_new_tokens)
    texts = (run.base.texts[index].tokens for index in batch.indices)
    return [_response(engine, text, tuple(tokens)) for text, tokens in zip(texts, written, strict=True)]


# The edits


def _require_donor_values(run: Intervention, batch: Batch) -> None:
    new = batch.places_from(batch.ends + 1)
    for at in {at for at, donor, _ in run.units if isinstance(donor, Source | Computed | Scaled)}:
        if len(new) and (at is None or batch.mask(at)[new].any()):
            raise NotApplicable(
                "The edit covers the new tokens, for which a twin has no values. Ablate to zero or to the mean, or "
                "declare a position within the prompt, such as end.first for its last token alone."
            )


def _donor_values(
    engine: Engine, base: Record, prompts: Batch, donor: Donor, kind: type[Vector], vectors: Sequence[Vector]
) -> DonorValues:
    """Other runs are recorded in the engine's own layout, which is that of `prompts`."""
    if isinstance(donor, Fill | PooledAt):
        return engine.donor_values(base, donor, kind, vectors)
    batch, recorded = base.batch, engine.record(prompts, base.batch.source)
    table, own = engine.donor_values(recorded, donor, kind, vectors), recorded.batch
    starts = np.array([own.row_of_prompt[index] for index in batch.indices]) * own.width
    places = batch.tensor(starts[:, None] + np.minimum(np.arange(batch.width), batch.ends[:, None])).flatten()
    return DonorValues(table.values, lambda at: table.rows(at)[places])


# One step on either back end


def _with_cache(model: Model, batch: Batch, hooks: Sequence[Hook], shift: Tensor | None) -> Predictor:
    cache: dict[HookPoint, Tensor] = {}

    def predict(ids: Tensor, lasts: Indices) -> Tensor:
        places = lasts if cache else np.flatnonzero(np.arange(batch.width) <= batch.ends[:, None])
        return CachedStep(model, batch, hooks, places, cache).output(ids, shift, batch.tensor(lasts))

    return predict


def _anew(engine: Engine, batch: Batch, hooks: Sequence[Hook], ids: Tensor, lasts: Indices) -> Tensor:
    """Read the unfinished texts again from their start. The hooks are shown the places that tokens have in `batch`."""
    rows, positions = np.divmod(lasts, batch.width)
    texts = tuple(
        replace(batch.source.texts[batch.indices[row]], tokens=tuple(ids[row, : position + 1].tolist()))
        for row, position in zip(rows.tolist(), positions.tolist(), strict=True)
    )
    examples = [Example(text, text, (), ()) for text in texts]
    so_far = Batch(examples, tuple(range(len(texts))), Source(texts), batch.device)
    in_batch = batch.tensor(rows[:, None] * batch.width + np.arange(so_far.width)).flatten()

    def moved(hook: Hook) -> Hook:
        return Hook(hook.point, lambda vector, places: hook.function(vector, in_batch[places]))

    return engine.backend.forward(so_far, list(map(moved, hooks))).output


# From logits to text


@remembered
def _seeds(engine: Engine, source: Source) -> list[int]:
    """A prompt's seed follows from its tokens, and not from its place in a file or a batch. Its repeats get others."""
    seeds, seen = [], Counter[Tokens]()
    for text in source.texts:
        seen[text.tokens] += 1
        seeds.append(int(digest_of(text.tokens, seen[text.tokens]), 16))
    return seeds


def _chosen(
    logits: Float[Tensor, "rows vocabulary"], temperature: float, generators: Iterator[np.random.Generator]
) -> Indices:
    """Sample by adding Gumbel noise, so that two runs with one seed part only where their predictions differ enough."""
    if not logits.amax(-1).isfinite().all():
        raise NonFinite
    if not temperature:
        return logits.argmax(-1).cpu().numpy()
    noise = np.stack([next(generators).gumbel(scale=temperature, size=len(row)) for row in logits])
    return np.asarray((logits.cpu().double().numpy() + noise).argmax(-1))


def _ends_turn(engine: Engine, tokens: Sequence[int]) -> bool:
    """A model's config may lack the token with which its chat template ends a turn."""
    ending = engine.prompts.encoder.end_of_turn
    return bool(ending) and ending in engine.prompts.decode(tokens[-len(ending.encode()) :])


def _response(engine: Engine, prompt: Tokens, tokens: Tokens) -> Response:
    """It is decoded after its prompt, since SentencePiece drops the space of a token that comes first."""
    decode, shown = engine.prompts.decode, tokens[:-1] if tokens[-1] in engine.model.stop_tokens else tokens
    before, whole = decode(prompt), decode(prompt + shown)
    is_cut = engine.model.has_tokenizer and whole.startswith(before)
    text, ending = whole.removeprefix(before) if is_cut else decode(shown), engine.prompts.encoder.end_of_turn
    return Response(tokens, text.partition(ending)[0] if ending else text)
