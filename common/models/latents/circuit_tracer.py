"""Reads cross-layer and per-layer transcoders in circuit-tracer's layouts. Only their biases are loaded."""

from pathlib import Path
from typing import Literal

import torch
import yaml
from pydantic import AliasChoices, BaseModel, Field, PositiveInt, ValidationError
from safetensors import safe_open
from torch import Tensor

from ...errors import InputError
from ...units.dictionary_files import CIRCUIT_TRACER, CROSS_LAYER, PER_LAYER
from ...units.hook_points import Signal
from ..model import Model
from .stored_rows import StoredRows
from .transcoders import Transcoder

# The stream after attention is read as the MLP gets it, which is after any patch of the stream itself.
_INPUTS = {
    "hook_resid_mid": Signal.MLP_STREAM,
    "ln2.hook_normalized": Signal.NORMALIZED,
    "mlp.hook_in": Signal.MLP_INPUT,
}
_OUTPUTS = {"hook_mlp_out": Signal.MLP_ADDED, "mlp.hook_out": Signal.MLP}
_MATRICES, _NEEDED = ("W_enc", "W_dec"), ("W_enc", "b_enc", "W_dec", "b_dec")
_CROSS_LAYER_KEYS = (*_NEEDED, "threshold", "W_skip")
_PER_LAYER_KEYS = {name: name for name in (*_NEEDED, "W_skip", "k")} | {"activation_function.threshold": "threshold"}


class Config(BaseModel):
    """The keys of config.yaml that decide what a transcoder computes. It may have others."""

    model_kind: Literal["cross_layer_transcoder", "transcoder_set"]
    feature_input_hook: Literal["hook_resid_mid", "ln2.hook_normalized", "mlp.hook_in"]
    feature_output_hook: Literal["hook_mlp_out", "mlp.hook_out"]
    model_name: str | None = None
    activation: Literal["relu", "jump_relu", "jumprelu", "topk"] | None = None
    k: PositiveInt | None = None
    transcoders: list[str] | None = None  # the layers' files, if they lie in other repositories
    # Where circuit-tracer copied it from.
    scan: str | list[str] | None = Field(None, validation_alias=AliasChoices("scan", "scan_name"))

    model_config = {"protected_namespaces": ()}

    @property
    def is_cross_layer(self) -> bool:
        return self.model_kind == "cross_layer_transcoder"

    @property
    def files(self) -> tuple[str, ...]:
        """The names of one layer's files, with a place for its number."""
        return CROSS_LAYER if self.is_cross_layer else PER_LAYER


def config_in(folder: Path) -> Config:
    try:
        config = Config.model_validate(yaml.safe_load((folder / CIRCUIT_TRACER).read_bytes()))
    except ValidationError as error:
        problem = error.errors()[0]
        given = f" is {problem['input']}" if isinstance(problem["input"], str | int) else ""
        key = "".join(map(str, problem["loc"])) or "the content"
        raise InputError(f"in its {CIRCUIT_TRACER}, {key}{given}: {problem['msg']}.") from error
    if config.is_cross_layer and config.activation == "topk":
        raise InputError("it is a cross-layer transcoder with TopK, which circuit-tracer would not run as one.")
    return config


def read_transcoders(folder: Path, model: Model) -> list[Transcoder]:
    """Return one for each of the model's layers."""
    config, n_layers = config_in(folder), model.graph.n_layers
    if config.transcoders:
        raise InputError(
            f"its {CIRCUIT_TRACER} lists `transcoders` that lie elsewhere, which are fetched only for a config on the "
            "hub. Name it there, as OWNER/REPOSITORY:FOLDER."
        )
    if (count := len(list(folder.glob(config.files[0].format("[0-9]*"))))) != n_layers:
        raise InputError(
            f"it has {count} files like {config.files[0].format(0)}, and {model.name} has {n_layers} layers. Give "
            "its own model as --model, and the whole folder."
        )
    if config.feature_input_hook == "hook_resid_mid" and not model.has_midstream:
        raise InputError(f"{model.name} has no site hook_resid_mid. Give the transcoder's own model as --model.")
    layers: list[Transcoder] = []
    for layer in range(n_layers):
        layers.append(_layer(folder, config, layer, tuple(layers) if config.is_cross_layer else (), model))
    skips = {one.skip is not None for one in layers}
    if config.is_cross_layer and False in skips and (True in skips or "_affine" in str(config.scan)):
        raise InputError(
            "it lacks W_skip, which some releases of circuit-tracer leave out of their copies, so its errors would be "
            "wrong. Name the original on the hub, as OWNER/REPOSITORY:FOLDER."
        )
    return layers


def _layer(folder: Path, config: Config, layer: int, earlier: tuple[Transcoder, ...], model: Model) -> Transcoder:
    like = torch.empty(0, device=model.device, dtype=torch.promote_types(model.dtype, torch.float32))
    keys = {f"{name}_{layer}": name for name in _CROSS_LAYER_KEYS} if config.is_cross_layer else _PER_LAYER_KEYS
    shapes, small, stored = dict[str, tuple[int, ...]](), dict[str, Tensor](), dict[str, StoredRows]()
    for path in (folder / name.format(layer) for name in config.files):
        if not path.is_file():
            raise InputError(f"it lacks {path.name}.")
        with safe_open(path, "pt") as file:
            for key in file.keys():  # noqa: SIM118 (it is no dict)
                if key not in keys:
                    raise InputError(f"{path.name} holds {key}, and only these are understood: {', '.join(keys)}.")
                shapes[keys[key]] = tuple(file.get_slice(key).get_shape())
                if keys[key] in _MATRICES:
                    stored[keys[key]] = StoredRows(path, key, like)
                else:
                    small[keys[key]] = file.get_tensor(key).to(like, copy=True)
    reach = model.graph.n_layers - layer if config.is_cross_layer else 1
    _check_shapes(shapes, (reach,) if config.is_cross_layer else (), layer, model)
    for name in (name for name, tensor in small.items() if tensor.isnan().any()):
        raise InputError(f"its {name} of layer {layer} are not all numbers.")
    if config.is_cross_layer and "W_skip" in small:  # circuit-tracer multiplies by this one without transposing it
        small["W_skip"] = small["W_skip"].T
    reads, width = _INPUTS[config.feature_input_hook], len(small["b_enc"])
    if reads == Signal.NORMALIZED and model.centres:  # HookedTransformer's comes after a LayerNorm's gain and bias
        reads = Signal.MLP_INPUT
    return Transcoder(
        reads.at(layer),
        _OUTPUTS[config.feature_output_hook].at(layer),
        width,
        layer,
        site=f"blocks.{layer}.{config.feature_input_hook}",
        model=config.model_name,
        encoder=stored["W_enc"],
        encoder_bias=small["b_enc"],
        threshold=small.get("threshold", like.new_zeros(())).expand(width),
        k=_k(config, small, layer),
        decoder=stored["W_dec"],
        bias=small["b_dec"],
        skip=small.get("W_skip"),
        reach=reach,
        earlier=earlier,
    )


def _check_shapes(shapes: dict[str, tuple[int, ...]], reach: tuple[int, ...], layer: int, model: Model) -> None:
    if missing := [name for name in _NEEDED if name not in shapes]:
        raise InputError(f"its layer {layer} lacks {', '.join(missing)}.")
    if shapes["b_dec"] != (d := model.width,):
        raise InputError(
            f"it is for vectors of {sum(shapes['b_dec']):,} numbers, and those of {model.name} have {d:,}. Give the "
            "transcoder's own model as --model."
        )
    width = max([1, *shapes["b_enc"]])
    wanted = {"W_enc": (width, d), "b_enc": (width,), "W_dec": (width, *reach, d), "W_skip": (d, d), "b_dec": (d,)}
    wanted |= {"threshold": (width,) if shapes.get("threshold") else (), "k": ()}  # one threshold may serve all
    for name in (name for name, shape in shapes.items() if shape != wanted[name]):
        raise InputError(f"its {name} of layer {layer} has the shape {list(shapes[name])}, not {list(wanted[name])}.")


def _k(config: Config, small: dict[str, Tensor], layer: int) -> int | None:
    """Return TopK's k. The config and the weights can each name the activation function, and must agree."""
    own = "jump_relu" if "threshold" in small else "topk" if "k" in small else None
    named = "jump_relu" if config.activation == "jumprelu" else config.activation
    if named and named != own and (own or named == "jump_relu"):
        raise InputError(f"its {CIRCUIT_TRACER} says {named}, and layer {layer} has the weights of {own or 'relu'}.")
    if (named or own) != "topk":
        return None
    ks = {int(k) for k in (config.k, small.get("k")) if k is not None}
    if len(ks) != 1 or not 0 < min(ks) <= len(small["b_enc"]):
        raise InputError(f"TopK needs one k, of at most its number of features. Give it as `k` in {CIRCUIT_TRACER}.")
    return min(ks)
