"""A model's bases: its neurons, and dictionaries that are checked to fit it."""

import io
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from ...errors import InputError
from ...memo import remembered
from ...units.dictionary_files import files_in
from ...units.hook_points import EVERY, HookPoint, Signal
from ...units.latents import Feature, Latent, Neuron
from ..hooked import Hook, keeping
from ..hub import hub_fault
from ..model import Model
from ..quiet import quiet
from .bases import Basis, Dictionary, LoadedDictionary, Neurons
from .dictionary_makers import Candidates, read_dictionary
from .dictionary_sites import EMBEDDINGS
from .transcoders import Transcoder

_CLEARLY_BETTER = 2  # times less squared error
_PLAIN_TEXT = (
    "The river rose after three days of rain, and by Friday the old bridge was closed. Most people in the town stayed "
    "at home, but a few of them walked down to the bank to see how high the water had come."
)


@remembered
def neurons_of(model: Model) -> Mapping[Latent, Basis]:
    known = model.known_neurons
    widths = {Signal.NEURONS.at(layer): width for layer, width in enumerate(known)} if known else _tried_neurons(model)
    return {Neuron(p.layer, EVERY): Neurons(p, p, width, p.layer) for p, width in widths.items()}


def _tried_neurons(model: Model) -> dict[HookPoint, int]:
    """With all its neurons at 0, an MLP must give the same for every token, or they are not all that it computes."""
    if not (mlps := model.graph.mlps):
        raise InputError(f"{model.name} has no MLPs that can be patched, and so no neurons. Claim heads or edges.")
    points = {Signal.NEURONS.at(node.layer): node.vector for node in mlps}
    zeroing = [Hook(point, lambda vector, _: torch.zeros_like(vector)) for point in points]
    vectors = _tried(model, [*points, *points.values()], model.trial_tokens, zeroing)
    dense = [
        p for p, output in points.items() if p in vectors and model.agree(vectors[output], vectors[output].roll(1, 0))
    ]
    if not dense:
        raise InputError(
            f"The MLPs of {model.name} are not each one layer of neurons, as mixtures of experts are not. "
            "Use --level nodes."
        )
    return {point: vectors[point].shape[1] for point in dense}


def dictionaries_of(model: Model, sources: Mapping[str, str]) -> dict[Latent, Dictionary]:
    """Load the dictionaries, and return them in the model's order. Layer 4 of the transcoders NAME is NAME.4."""
    loaded: dict[str, Dictionary] = {}
    for given, source in sources.items():
        for name, dictionary in _loaded(model, given, source, _state(source)).items():
            if loaded.setdefault(name, dictionary) is not dictionary:
                raise InputError(f"{name} names both a dictionary and a layer of a transcoder. Rename one.")
    taken: dict[HookPoint, str] = {}
    for name, dictionary in loaded.items():
        layer, signal = dictionary.writes
        added = {Signal.MLP: Signal.MLP_ADDED, Signal.ATTENTION: Signal.ATTENTION_ADDED}.get(signal, signal)
        if (other := taken.setdefault(HookPoint(layer, added), name)) != name:
            raise InputError(f"The dictionaries {other} and {name} describe the same vector. Keep one of them.")
    return {Feature(name, EVERY): loaded[name] for _, name in sorted(taken.items())}


def _state(source: str) -> Hashable:
    """A notebook may train a dictionary again, and save it in the same place."""
    return frozenset((file, file.stat().st_mtime_ns) for file in files_in(Path(source)) if file.is_file())


@remembered
def _loaded(model: Model, name: str, source: str, state: Hashable) -> Mapping[str, Dictionary]:
    try:
        with quiet(), torch.no_grad(), redirect_stdout(io.StringIO()):  # sparsify prints, where the JSON goes
            if isinstance(found := read_dictionary(source, model), Candidates):
                return {name: _fitted(found, model)}
            _check_layers(found, model)
            return {f"{name}.{one.layer}": one for one in found}
    except Exception as error:  # the libraries have no class of their own for a faulty file
        fault = str(error) if isinstance(error, InputError) else hub_fault(error) or f"{type(error).__name__}: {error}"
        raise InputError(f"The dictionary {name} ({source}) cannot be used: {' '.join(fault.split())[:400]}") from error


def _fitted(variants: Candidates, model: Model) -> LoadedDictionary:
    """The variant that reconstructs best is the way that it was trained."""
    tokens = torch.tensor([model.tokenizer(_PLAIN_TEXT).input_ids[: model.context]], device=model.device)
    tokens = tokens.clamp(max=model.vocabulary - 1) if model.has_tokenizer else model.trial_tokens[:1]
    vectors = _tried(model, {point for one in variants.dictionaries for point in (one.reads, one.writes)}, tokens)
    for dictionary in variants.dictionaries:
        _check_site(dictionary, vectors, model)
    positions = _positions(model, tokens) if variants.dictionaries[0].site in EMBEDDINGS else None
    if positions is not None:
        vectors = {point: vector - positions[: len(vector)].to(vector) for point, vector in vectors.items()}

    def misfit(variant: LoadedDictionary) -> float:
        read, value = vectors[variant.reads][1:], vectors[variant.writes][1:]
        return float(variant.error(read, value, variant.activations(read)).square().sum())

    best, *others = sorted(variants.dictionaries, key=misfit)
    if not math.isfinite(misfit(best) + best.rows.sum()):
        raise InputError("its weights, or the model's vectors, are not all finite numbers.")
    if variants.doubt:
        value = best.as_trained(vectors[best.writes][1:])
        if misfit(best) >= min(float((value - value.mean(0)).square().sum()), misfit(others[0]) / _CLEARLY_BETTER):
            raise InputError(variants.doubt)
    return replace(best, positions=positions)


def _check_site(dictionary: LoadedDictionary, vectors: Mapping[HookPoint, Tensor], model: Model) -> None:
    reads, writes = dictionary.reads, dictionary.writes
    lacks_midstream = reads.signal == Signal.MIDSTREAM and not model.has_midstream
    if not vectors.keys() >= {reads, writes} or lacks_midstream:
        raise InputError(f"{model.name} has no site {dictionary.site}. Give the dictionary's own model as --model.")
    if (own := dictionary.rows.shape[1]) != (width := vectors[writes].shape[1]):
        raise InputError(
            f"it is for vectors of {own:,} numbers, and those of {model.name} at {dictionary.site} have "
            f"{width:,}. Give the dictionary's own model as --model."
        )


def _check_layers(layers: Sequence[Transcoder], model: Model) -> None:
    vectors = _tried(model, {point for one in layers for point in (one.reads, one.writes)}, model.trial_tokens[:1])
    for one in (one for one in layers if not vectors.keys() >= {one.reads, one.writes}):
        raise InputError(f"{model.name} has no MLP at {one.site}. Give the transcoder's own model as --model.")


def _positions(model: Model, tokens: Tensor) -> Tensor | None:
    """Return what the model adds to a token's embedding at each position, if it adds anything."""
    with model.in_use():
        embed = model.embed
        embeddings, stream = embed(tokens)[0], model.first_stream(tokens)[0]
        if model.agree(stream, embeddings):
            return None
        if stream.shape == embeddings.shape:
            repeated = tokens[:, 1:2].repeat(1, model.context)
            positions: Tensor = (model.first_stream(repeated) - embed(repeated))[0]
            if model.agree(stream, embeddings + positions[: len(stream)]):
                return positions
    raise InputError(
        f"{model.name} rescales or projects its token embeddings before its first layer. A dictionary of "
        "blocks.0.hook_resid_pre works."
    )


@torch.no_grad()
def _tried(
    model: Model, points: Iterable[HookPoint], tokens: Tensor, edits: Iterable[Hook] = ()
) -> dict[HookPoint, Tensor]:
    """Return the vectors at those of the hook points that the model has."""
    vectors: dict[HookPoint, Tensor] = {}
    trial = model.wrapped.run(tokens, [*keeping(points, vectors), *edits])
    with model.in_use():
        trial.logits()
    return {point: vector.flatten(1) for point, vector in vectors.items()}
