"""Writes transcoders in circuit-tracer's layouts. Each weight is a list with a tensor for each layer."""

import torch
import yaml
from safetensors.torch import save_file

HOOKS = {"feature_input_hook": "hook_resid_mid", "feature_output_hook": "hook_mlp_out"}


def cross_layer(folder, W_enc, W_dec, b_enc=None, b_dec=None, threshold=None, W_skip=None, **config):
    """`W_enc[i]` is (features, d), and `W_dec[i]` is (features, layers − i, d). Biases are 0 unless they are given."""
    for layer, own in enumerate(_layers(folder, "cross_layer_transcoder", config, W_enc, W_dec, b_enc, b_dec)):
        own |= {"threshold": threshold[layer].clone()} if threshold else {}
        own |= {"W_skip": W_skip[layer].T.contiguous()} if W_skip else {}  # here the input is multiplied from the left
        save_file({f"W_dec_{layer}": own.pop("W_dec")}, folder / f"W_dec_{layer}.safetensors")
        save_file({f"{name}_{layer}": tensor for name, tensor in own.items()}, folder / f"W_enc_{layer}.safetensors")
    return folder


def per_layer(folder, W_enc, W_dec, b_enc=None, b_dec=None, threshold=None, W_skip=None, **config):
    """`W_enc[i]` and `W_dec[i]` are (features, d)."""
    for layer, own in enumerate(_layers(folder, "transcoder_set", config, W_enc, W_dec, b_enc, b_dec)):
        own |= {"activation_function.threshold": threshold[layer].clone()} if threshold else {}
        own |= {"W_skip": W_skip[layer].contiguous()} if W_skip else {}
        save_file(own, folder / f"layer_{layer}.safetensors")
    return folder


def _layers(folder, kind, config, W_enc, W_dec, b_enc, b_dec):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.yaml").write_text(yaml.safe_dump({"model_kind": kind, **HOOKS, **config}))
    for layer, (encoder, decoder) in enumerate(zip(W_enc, W_dec, strict=True)):
        own = {"W_enc": encoder, "W_dec": decoder}
        own["b_enc"] = b_enc[layer] if b_enc else encoder.new_zeros(encoder.shape[0])
        own["b_dec"] = b_dec[layer] if b_dec else encoder.new_zeros(encoder.shape[1])
        yield {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in own.items()}


def random_weights(is_cross_layer, n_layers=3, features=20, d=32, optional=("threshold",)):
    """Return keywords for one of the writers."""
    generator = torch.Generator().manual_seed(0)

    def drawn(*shape):
        return 0.3 * torch.randn(shape, generator=generator, dtype=torch.float64)

    shapes = {"W_enc": (features, d), "b_enc": (features,), "b_dec": (d,), "threshold": (features,), "W_skip": (d, d)}
    weights = {name: [drawn(*shapes[name]) for _ in range(n_layers)] for name in ("W_enc", "b_enc", "b_dec", *optional)}
    reaches = [(n_layers - layer,) if is_cross_layer else () for layer in range(n_layers)]
    return weights | {"W_dec": [drawn(features, *reach, d) for reach in reaches]}
