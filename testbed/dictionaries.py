"""Dictionaries that SAELens and sparsify write themselves."""

import sae_lens
import sparsify
import torch
from sae_lens.saes.sae import SAEMetadata

WIDTH, FEATURES = 32, 40


def saelens(folder, site, architecture="standard", weights=None, about=None, **config):
    """Returns the library's object as it loads it again."""
    is_transcoder = "transcoder" in architecture
    sizes = {"d_in": WIDTH, "d_sae": FEATURES, "dtype": "float64", "apply_b_dec_to_input": not is_transcoder}
    if weights:
        sizes |= dict(zip(("d_in", "d_sae"), weights["W_enc"].shape, strict=True)) | {"apply_b_dec_to_input": False}
    metadata = SAEMetadata(hook_name=site, **about or {}).to_dict()
    sae = sae_lens.SAE.from_dict(
        {"architecture": architecture, "metadata": metadata, "k": 6, "d_out": sizes["d_in"], **sizes, **config}
    )
    _fill(sae, weights)
    sae.save_model(folder)
    return sae_lens.SAE.load_from_disk(folder).requires_grad_(False)


def sparse_coder(folder, **config):
    coder = sparsify.SparseCoder(WIDTH, sparsify.SparseCoderConfig(num_latents=FEATURES, k=5, **config))
    _fill(coder.double(), None)
    coder.save_to_disk(folder)
    return coder.requires_grad_(False)


def _fill(module, weights):
    generator = torch.Generator().manual_seed(0)
    for name, parameter in module.named_parameters():
        drawn = 0.3 * torch.randn(parameter.shape, generator=generator, dtype=parameter.dtype)
        drawn = drawn.abs() if name == "threshold" else drawn
        parameter.data = weights.get(name, 0 * drawn).clone().contiguous() if weights else drawn
