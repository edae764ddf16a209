"""Gemma Scope's JumpReLU dictionaries as Google publishes them: bare arrays, which no library of their own loads."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from ...errors import InputError
from ...units.dictionary_files import GEMMA_SCOPE, GEMMA_SCOPE_2
from ..model import Model
from .bases import LoadedDictionary
from .dictionary_sites import EMBEDDINGS, MLP_INPUTS, extent_of, is_site, point_named

_ARRAYS = ("w_enc", "b_enc", "threshold", "w_dec", "b_dec")
SKIP = "affine_skip_connection"
_HOOKS = {"res": "hook_resid_post", "mlp": "hook_mlp_out", "att": "attn.hook_z", "transcoders": "ln2.hook_normalized"}
_PUBLISHED = re.compile(
    rf"gemma-scope-(?P<size>\d+b)-(?P<tuning>pt|it)-(?P<kind>{'|'.join(_HOOKS)})\b.*/(?:layer_(?P<layer>\d+)|embedding)/"
)


def of_gemma_scope(folder: Path, model: Model) -> LoadedDictionary:
    """The first release has no config, so the path says what the arrays are for."""
    with np.load(folder / GEMMA_SCOPE, allow_pickle=False) as file:
        arrays = {name.casefold(): torch.from_numpy(file[name]) for name in file}
    path, trained_on = folder.resolve(), None
    if is_site(path.name):
        site = path.name
    elif found := _PUBLISHED.search(f"{path.as_posix()}/"):
        site = f"blocks.{found['layer']}.{_HOOKS[found['kind']]}" if found["layer"] else EMBEDDINGS[0]
        trained_on = f"google/gemma-2-{found['size']}-{found['tuning']}".removesuffix("-pt")
    else:
        raise InputError(
            f"{GEMMA_SCOPE} does not hold its site. Keep the published path, as in gemma-scope-2b-pt-res/layer_20/"
            "width_16k/average_l0_71, or name the folder after the site, as in blocks.20.hook_resid_post."
        )
    _check(arrays)
    if site in EMBEDDINGS:  # it was trained on the embeddings before Gemma multiplies them by this
        scale = math.sqrt(len(arrays["b_dec"]))
        arrays |= {"w_enc": arrays["w_enc"] / scale, **{name: arrays[name] * scale for name in ("w_dec", "b_dec")}}
    layer, signal = point_named(site)
    output = f"blocks.{layer}.hook_mlp_out" if signal in MLP_INPUTS else None
    return _dictionary(arrays, site, output, trained_on, model)


def of_gemma_scope_2(folder: Path, model: Model) -> LoadedDictionary:
    config = json.loads((folder / "config.json").read_bytes())
    if config["architecture"] != "jump_relu":
        raise InputError(f"its architecture is {config['architecture']}, and Gemma Scope 2's is jump_relu.")
    _check(arrays := load_file(folder / GEMMA_SCOPE_2))
    site, output = config["hf_hook_point_in"], config.get("hf_hook_point_out")
    # Some configs spell the model's name otherwise than the hub does.
    trained_on = config.get("model_name", "").replace("-v3", "-3").replace("270m-pt", "270m")
    return _dictionary(arrays, site, None if output == site else output, trained_on or None, model)


def _check(arrays: Mapping[str, Tensor]) -> None:
    if arrays.keys() - {SKIP} != set(_ARRAYS):
        raise InputError(f"it holds {', '.join(sorted(arrays))}, and Gemma Scope's files hold {', '.join(_ARRAYS)}.")
    if arrays["w_dec"].shape != arrays["w_enc"].shape[::-1]:
        raise InputError("its decoder does not mirror its encoder. Dictionaries that span several layers do not work.")


def _dictionary(
    arrays: Mapping[str, Tensor], site: str, output: str | None, trained_on: str | None, model: Model
) -> LoadedDictionary:
    dtype = torch.promote_types(model.dtype, torch.float32)
    own = {name: array.to(model.device, dtype) for name, array in arrays.items()}

    def encode(vector: Tensor) -> Tensor:
        before = torch.addmm(own["b_enc"], vector, own["w_enc"])
        return before.relu() * (before > own["threshold"])

    skip = own[SKIP].T if SKIP in own else None
    extent = extent_of(site, output, len(own["w_dec"]))
    return LoadedDictionary(*extent, site, encode, own["w_dec"], own["b_dec"], skip, model=trained_on)
