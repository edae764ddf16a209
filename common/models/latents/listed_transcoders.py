"""Fetches the transcoders that a config of circuit-tracer's only lists, and stores them in its usual layout.

Gemma Scope's files hold each encoder transposed, and some are archives, so single features cannot be read from them.
"""

import hashlib
import re
import tempfile
from pathlib import Path

import numpy as np
import torch
import yaml
from huggingface_hub import cached_assets_path, hf_hub_download
from safetensors.torch import load_file, save_file
from torch import Tensor

from ...errors import InputError
from ...units.dictionary_files import CIRCUIT_TRACER
from ..model import Model
from .circuit_tracer import Config
from .gemma_scope import SKIP

_ON_HUB = re.compile(r"hf://(?P<repo_id>[\w.-]+/[\w.-]+)/(?P<filename>[\w./-]+)(?:\?revision=(?P<revision>[\w./-]+))?")


def gathered(config: Config, model: Model) -> Path:
    """Return a folder among the hub's assets. A config may come from anyone, so it cannot name a local file."""
    listed, n_layers = config.transcoders or [], model.graph.n_layers
    # circuit-tracer passes over the last entry of a cross-layer list, so that may have one to spare.
    if not n_layers <= len(listed) <= n_layers + config.is_cross_layer:
        raise InputError(
            f"it lists {len(listed)} transcoders, and {model.name} has {n_layers} layers. Give its model as --model."
        )
    places = [found.groupdict() for entry in listed[:n_layers] if (found := _ON_HUB.fullmatch(entry))]
    if len(places) < n_layers:
        raise InputError("not all transcoders that it lists are files on the hub, as in hf://OWNER/REPOSITORY/FILE.")
    files = [Path(hf_hub_download(one["repo_id"], one["filename"], revision=one["revision"])) for one in places]
    # The files' paths hold their commits.
    folder = cached_assets_path(
        "circuit-assay", "transcoders", hashlib.sha256(repr((config, files)).encode()).hexdigest()
    )
    if not (folder / CIRCUIT_TRACER).is_file():
        with tempfile.TemporaryDirectory(dir=folder) as work:
            for layer, file in enumerate(files):
                for name, tensors in zip(config.files, _by_file(file, layer, config), strict=True):
                    save_file({key: own.contiguous() for key, own in tensors.items()}, Path(work, name.format(layer)))
            Path(work, CIRCUIT_TRACER).write_text(yaml.safe_dump(config.model_dump(exclude={"transcoders"})))
            # The config goes last, since it says that all is there. Another process may be reading its own copies.
            for made in sorted(Path(work).iterdir(), key=lambda made: made.name == CIRCUIT_TRACER):
                if not (folder / made.name).exists():
                    made.replace(folder / made.name)
    return folder


def _by_file(file: Path, layer: int, config: Config) -> list[dict[str, Tensor]]:
    """Return one layer's tensors as `config.files` hold them. Their names and shapes are checked when they are read."""
    if file.suffix == ".npz":
        with np.load(file, allow_pickle=False) as archive:
            arrays = {name.casefold(): torch.from_numpy(archive[name]) for name in archive}
    else:
        arrays = load_file(file)
    if "w_enc" not in arrays:  # it is not Gemma Scope's
        if config.is_cross_layer:
            raise InputError(f"{file.name} is not one of Gemma Scope's, and no other cross-layer list is understood.")
        return [arrays]
    encoder, decoder, skip = arrays.pop("w_enc").T, arrays.pop("w_dec"), arrays.pop(SKIP, None)
    if config.is_cross_layer:
        arrays |= {"W_enc": encoder} | ({} if skip is None else {"W_skip": skip})
        return [{f"{name}_{layer}": own for name, own in arrays.items()}, {f"W_dec_{layer}": decoder[:, layer:]}]
    arrays["activation_function.threshold"] = arrays.pop("threshold")
    return [arrays | {"W_enc": encoder, "W_dec": decoder} | ({} if skip is None else {"W_skip": skip.T})]
