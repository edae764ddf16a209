"""Loads a dictionary with the library that made it, and says what its files leave open."""

import json
from collections.abc import Iterable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...errors import InputError
from ...units.dictionary_files import (
    CIRCUIT_TRACER,
    CONFIGS,
    GEMMA_SCOPE,
    GEMMA_SCOPE_2,
    SAELENS,
    SPARSIFY,
    WEIGHTS,
    has_transcoders,
    site_folder,
    training_configs,
)
from ...units.hook_points import HookPoint, Signal
from ..model import Model
from .bases import LoadedDictionary
from .circuit_tracer import config_in, read_transcoders
from .dictionary_sites import check_transcoder, extent_of, point_named
from .gemma_scope import of_gemma_scope, of_gemma_scope_2
from .listed_transcoders import gathered
from .transcoders import Transcoder

_ARCHITECTURES = (  # those that encode each token alone, and decode linearly
    *("standard", "gated", "topk", "jumprelu"),
    *("transcoder", "skip_transcoder", "jumprelu_transcoder", "jumprelu_skip_transcoder"),
)
_STREAM_LIKE = (Signal.STREAM, Signal.ATTENTION, Signal.ATTENTION_ADDED, Signal.MIDSTREAM, Signal.MLP, Signal.MLP_ADDED)


class Candidates(NamedTuple):
    """The dictionaries that the files may stand for. How well each reconstructs decides between them."""

    dictionaries: list[LoadedDictionary]
    doubt: str | None = None  # the refusal unless one clearly does best, where a wrong choice is another dictionary


def read_dictionary(source: str, model: Model) -> Candidates | list[Transcoder]:
    """Read it from a folder, from SAELens's RELEASE:ID, or from the hub's OWNER/REPOSITORY[@REVISION]:FOLDER."""
    folder, dtype = Path(source), torch.promote_types(model.dtype, torch.float32)
    if not folder.is_dir():
        repository, _, inner = source.partition(":")
        if "/" not in repository:
            _require("sae_lens")
            from sae_lens import SAE

            return _of_saelens(SAE.from_pretrained(repository, inner).to(model.device, dtype), model)
        folder = _downloaded(repository, inner, model)
    if has_transcoders(folder):
        return read_transcoders(folder, model)
    if (folder / SPARSIFY).is_file():
        _require("sparsify")
        from sparsify import SparseCoder

        return _of_sparsify(SparseCoder.load_from_disk(folder).to(model.device, dtype), folder)
    if (folder / SAELENS).is_file():
        _require("sae_lens")
        from sae_lens import SAE

        sae = SAE.load_from_disk(folder).to(model.device, dtype)
        _check_activation(json.loads((folder / "cfg.json").read_bytes()), sae.cfg.architecture())
        return _of_saelens(sae, model)
    if (folder / GEMMA_SCOPE).is_file():
        return Candidates([of_gemma_scope(folder, model)])
    if (folder / GEMMA_SCOPE_2).is_file():
        return Candidates([of_gemma_scope_2(folder, model)])
    raise InputError(
        f"it holds neither SAELens's {SAELENS}, sparsify's {SPARSIFY}, Gemma Scope's {GEMMA_SCOPE} or "
        f"{GEMMA_SCOPE_2} nor circuit-tracer's {CIRCUIT_TRACER}. Name the folder that does."
    )


def _downloaded(repository: str, inner: str, model: Model) -> Path:
    from huggingface_hub import snapshot_download

    repository, _, revision = repository.partition("@")

    def fetch(files: Iterable[Path]) -> Path:
        patterns = [file.as_posix() for file in files]
        return Path(snapshot_download(repository, revision=revision or None, allow_patterns=patterns), inner)

    configs = [place / name for place in (Path(inner), *Path(inner).parents) for name in CONFIGS]
    folder = fetch([*configs, *(Path(inner, name) for name in (*WEIGHTS, CIRCUIT_TRACER))])
    if has_transcoders(folder):  # its config is checked before its many gigabytes are fetched
        if (config := config_in(folder)).transcoders:
            return gathered(config, model)
        return fetch(Path(inner, name.format("[0-9]*")) for name in config.files)
    return folder


def _require(library: str) -> None:
    if find_spec(library) is None:
        raise InputError(
            f"{library} is not installed. In a clone run `uv sync --extra dictionaries`, or "
            '`pip install ".[dictionaries]"`.'
        )


def _check_activation(config: dict[str, Any], architecture: str) -> None:
    """Old configs name TopK only as the activation function, and SAELens reads one that it does not know as ReLU."""
    named = config.get("activation_fn") or config.get("activation_fn_str") or "relu"
    if architecture == "standard" and named != "relu":
        raise InputError(f"its activation function is {named}, and SAELens would load it as ReLU. TopK needs its k.")


def _of_saelens(sae: Any, model: Model) -> Candidates:
    config, about = sae.cfg, sae.cfg.metadata
    if config.architecture() not in _ARCHITECTURES:
        raise InputError(f"its architecture is {config.architecture()}. These work: {', '.join(_ARCHITECTURES)}.")
    if config.normalize_activations != "none":
        raise InputError(
            f"it rescales its input as it runs ({config.normalize_activations}), so a feature has no one decoder row."
        )
    if not about.hook_name or about.hook_head_index is not None:
        raise InputError("its cfg.json must name a site of a whole layer, as metadata.hook_name.")
    sae.requires_grad_(False).eval().turn_off_forward_pass_hook_z_reshaping()
    processing = about.model_from_pretrained_kwargs or {}
    site, output = _site(about.hook_name, about.hf_hook_name), None
    if "transcoder" in config.architecture():
        usual = f"blocks.{point_named(site).layer}.hook_mlp_out"
        output = _site(about.hook_name_out or usual, about.hf_hook_name_out)
    reads, writes, width, layer = extent_of(site, output, config.d_sae)
    # Before version 6 a config did not always say how the model had been loaded.
    is_old = int(str(about.sae_lens_training_version or 0).partition(".")[0]) < 6
    unsaid = (False, True) if is_old else (False,)
    centrings = (processing["center_writing_weights"],) if "center_writing_weights" in processing else unsaid
    is_folded = writes.signal == Signal.HEADS and processing.get("fold_value_biases")
    rescaled = getattr(config, "rescale_acts_by_decoder_norm", False)
    dictionary = LoadedDictionary(
        reads,
        writes,
        width,
        layer,
        site=site,
        encode=sae.encode,
        rows=torch.nn.functional.normalize(sae.W_dec, dim=1) if rescaled else sae.W_dec.data,
        bias=sae.b_dec.data,
        skip=getattr(sae, "W_skip", None),
        model=about.model_name,
        folded=model.wrapped.value_bias(writes.layer, bool(processing.get("fold_ln"))).to(sae.W_dec)
        if is_folded
        else 0,
    )
    can_centre = writes.signal in _STREAM_LIKE and model.centres
    return Candidates(
        [
            replace(dictionary, reads=HookPoint(reads.layer, signal), centred=bool(can_centre and centred))
            for signal in _inputs(reads.signal, processing.get("fold_ln"), about.model_class_name, is_old, model)
            for centred in centrings
        ]
    )


def _site(hook: str, module: str | None) -> str:
    """For Gemma Scope 2, SAELens names only a nearby hook, and passes on the side of the module that is the site."""
    return module if module and module.endswith((".input", ".output")) else hook


def _inputs(named: Signal, folds: bool | None, wrapper: str | None, is_old: bool, model: Model) -> list[Signal]:
    """On which side of its norm's gain and bias a transcoder may read.

    HookedTransformer has hook_normalized after those of a LayerNorm, unless they are folded away, and before an
    RMSNorm's. TransformerBridge has it before either.
    """
    if named == Signal.MLP_INPUT and folds:
        return [Signal.NORMALIZED]
    if named != Signal.NORMALIZED or folds or wrapper == "TransformerBridge" or not model.centres:
        return [named]
    if folds is None and is_old:
        return [Signal.NORMALIZED, Signal.MLP_INPUT]
    return [Signal.MLP_INPUT if folds is False or wrapper == "HookedTransformer" else Signal.NORMALIZED]


def _of_sparsify(coder: Any, folder: Path) -> Candidates:
    def encode(vector: Tensor) -> Tensor:
        activations, numbers, every = coder.encode(vector)
        dense: Tensor = every.zero_().scatter_(1, numbers, activations)
        return dense

    coder.requires_grad_(False)
    config, site = json.loads((folder / "cfg.json").read_bytes()), site_folder(folder).name
    if config.get("signed"):
        raise InputError("its activations are signed, and sparsify would load them as positive ones.")
    extent = extent_of(site, None, coder.num_latents)
    autoencoder = LoadedDictionary(*extent, site, encode, coder.W_dec.data, coder.b_dec.data, coder.W_skip)
    # Sparsify loads a config with no `transcode` as an autoencoder's. So it takes b_dec from the input, as the
    # transcoders of that time did too, and only the place that they read is left to mend.
    transcoder = replace(autoencoder, reads=HookPoint(autoencoder.writes.layer, Signal.MLP_INPUT))
    transcodes = config["transcode"] if "transcode" in config else _was_transcoder(coder, folder)
    if transcodes:
        check_transcoder(transcoder.reads, transcoder.writes)
        return Candidates([transcoder])
    if transcodes is None and autoencoder.writes.signal == Signal.MLP:
        return Candidates(
            [autoencoder, transcoder],
            "its cfg.json does not say whether it is a transcoder, and it does not clearly fit as one or as an "
            f'autoencoder. Say which in a config.json beside the folder {site}: {{"transcode": true}} or false. '
            "In cfg.json itself that key would change how it encodes.",
        )
    return Candidates([autoencoder])


def _was_transcoder(coder: Any, folder: Path) -> bool | None:
    """Before February 2025 only the trainer's settings said so."""
    for file in filter(Path.is_file, training_configs(folder)):
        if "transcode" in (training := json.loads(file.read_bytes())):
            return bool(training["transcode"])
    return True if coder.W_skip is not None else None  # an autoencoder would learn to skip its features
