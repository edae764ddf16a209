"""Generates text under a run's edits, which stay on for every new token.

A batch is laid out as if each prompt had an answer of the greatest length. The new tokens then have places of their
own, where the editor treats them as it does an answer's tokens: the label `end` covers them, and no other label does.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, filterfalse, islice
from numbers import Integral, Real
from typing import NamedTuple, cast

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from ..errors import NonFinite, NotApplicable
from ..interventions import Computed, Donor, Fill, Intervention, PooledAt, Scaled, Source
from ..memo import remembered
from ..prompts.order import digest_of
from ..prompts.pairs import Example, Tokens
from ..prompts.prompts import Rows
from ..units.images import is_of_image
from ..units.latents import Attention
from ..units.sites import Vector
from .batch import Batch
from .decoder import Copies, Decoder, WrongCache
from .editor import Editor
from .embeddings import model_input
from .engine import Engine
from .packing import Indices
from .records import DonorValues, Record

_MOST_NEW_TOKENS = 4096
_BUDGETS = 2  # of memory, for the caches of runs that are decoded together
_OVERFLOW = -1  # in place of a token
_BYTES_PER_LOGIT = 32  # Sampling holds it, its noise and their sum in float64.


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


Known = dict[int, Response | None]  # by prompt. There is none where the model overflowed


def generate(engine: Engine, runs: Sequence[Intervention], rows: Rows, decoding: Decoding) -> list[Response]:
    """Return the first run's response to each of these prompts. Those of all runs are remembered, as scores are."""
    model = engine.model
    if not model.is_causal or model.n_outputs != model.vocabulary:
        raise NotApplicable(f"{model.name} does not predict its own next token, so it cannot generate.")
    if any(isinstance(donor, Source) and kind is Attention for run in runs for donor, kind in run.needs):
        raise NotApplicable("New tokens have no unpatched attention patterns, so attention cannot be frozen.")
    if any(run.has_edges for run in runs):
        raise NotApplicable("Edges cannot be patched while text is generated. Test their nodes, with --level nodes.")
    model.require_unchanged()
    engine, runs = _for_generation(engine), [_on_generation_prompts(engine, run) for run in runs]
    alike: dict[tuple[Source, Rows], list[Intervention]] = defaultdict(list)
    for run in dict.fromkeys(runs):
        if new := tuple(filterfalse(_known(engine, run, decoding).__contains__, dict.fromkeys(rows))):
            alike[run.base, new].append(run)
    for (base, new), members in alike.items():
        examples = _with_room(engine, base, decoding.max_new_tokens)
        whole = Batch(examples, new, base, model.device)
        growth = 1 + decoding.max_new_tokens / float(whole.ends.mean() + 1)
        donors = {donor for run in members for donor, _ in run.needs}
        needs_records = Fill.MEAN in donors or not all(isinstance(donor, Fill | PooledAt) for donor in donors)
        cost = max(growth * engine.backend.decoding_cost(members, whole), needs_records)
        for chunk, found in engine.by_chunk(new, partial(_of_batch, engine, members, examples, decoding), cost):
            for run, responses in zip(members, found, strict=True):
                _known(engine, run, decoding).update(zip(chunk, responses, strict=True))
    first = [_known(engine, runs[0], decoding)[row] for row in rows]
    if None in first:
        raise NonFinite
    return cast(list[Response], first)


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
def _known(engine: Engine, run: Intervention, decoding: Decoding) -> Known:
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
    engine: Engine, runs: Sequence[Intervention], examples: Sequence[Example], decoding: Decoding, prompts: Batch
) -> list[list[Response | None]]:
    model, batch = engine.model, Batch(examples, prompts.indices, runs[0].base, prompts.device)
    if model.is_long(int(batch.ends.min()) + 1) != model.is_long(batch.width):
        raise NotApplicable("The responses could pass the length at which the rotary scaling changes. Ask for fewer.")
    for run in runs:
        _require_donor_values(run, batch)
    empty, (ids, shift) = Record(batch, {}, torch.empty(0)), model_input(model, batch)
    editor = Editor(model, empty, partial(_donor_values, engine, empty, prompts), engine.basis)
    largest = max(engine.backend.bytes_to_decode(run, batch) for run in runs)
    at_once = max(1, _BUDGETS * engine.records.budget // largest)
    if any(isinstance(donor, Computed) for run in runs for donor, _ in run.needs):  # the editor holds one such run's
        at_once = 1
    at_once, written = math.ceil(len(runs) / math.ceil(len(runs) / at_once)), []
    for some in (runs[first : first + at_once] for first in range(0, len(runs), at_once)):
        copies = Copies(batch, some, list(map(editor.hooks, some)), shift)
        write = partial(_written, engine, copies, ids, decoding, len(some) / len(runs))
        try:
            written += write(engine.backend.decoder(copies, engine.records))
        except WrongCache as fault:
            written += write(fault.instead)
    texts = [batch.source.texts[index].tokens for index in batch.indices]
    found = [_response(engine, text, tuple(own)) if own else None for text, own in zip(cycle(texts), written)]
    return [found[first : first + len(texts)] for first in range(0, len(found), len(texts))]


def _written(
    engine: Engine, copies: Copies, ids: Tensor, decoding: Decoding, share: float, decoder: Decoder
) -> list[list[int]]:
    """Return the new tokens of each row of the copies. A row in which the model overflows gets none."""
    model, batch, n_runs = engine.model, copies.batch, len(copies.runs)
    ids, seeds = ids.repeat(n_runs, 1), _seeds(engine, batch.source)
    generators = [np.random.default_rng([decoding.seed, seeds[index]]) for index in batch.indices * n_runs]
    rows, positions, lengths = np.arange(len(ids)), copies.ends, np.tile(batch.lengths, n_runs)
    written: list[list[int]] = [[] for _ in rows]
    at_once = max(1, engine.records.budget // (_BYTES_PER_LOGIT * model.vocabulary))
    while len(rows):
        outputs = decoder.output(ids, rows * batch.width + positions).split(at_once)
        unfinished = (generators[row] for row in rows)
        chosen = np.concatenate([_chosen(model.logits_from(one), decoding.temperature, unfinished) for one in outputs])
        for row, token in zip(rows, chosen.tolist(), strict=True):
            if token == _OVERFLOW:
                written[row].clear()
            else:
                written[row].append(token)
        goes_on = ~np.isin(chosen, [_OVERFLOW, *model.stop_tokens]) & (positions + 1 < lengths[rows])
        goes_on &= [not _ends_turn(engine, written[row]) for row in rows]
        rows, positions = rows[goes_on], positions[goes_on] + 1
        ids[batch.tensor(rows), batch.tensor(positions)] = batch.tensor(chosen[goes_on])
        engine.done(share / decoding.max_new_tokens)
    decoder.confirm(ids)
    return written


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
    if temperature:
        noise = np.stack([next(generators).gumbel(scale=temperature, size=len(row)) for row in logits])
        logits = logits.cpu().double() + torch.from_numpy(noise)
    largest, tokens = logits.max(-1)
    return tokens.where(largest.isfinite(), _OVERFLOW).cpu().numpy()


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
