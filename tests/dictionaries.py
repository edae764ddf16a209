"""Dictionaries that SAELens and sparsify write themselves, and their patches by plain torch hooks."""

import numpy as np
import pytest
import sae_lens
import sparsify
import torch
from sae_lens.saes.sae import SAEMetadata
from transformers import AutoModelForCausalLM

from helpers import MIXED, experiment, own_scores, scores

WIDTH, FEATURES = 32, 40
BACKENDS = pytest.mark.parametrize("backend", ["fast", "hooks"])
CHOSEN = list(range(0, FEATURES, 3))
CLAIM = ",".join(f"d/{number}" for number in CHOSEN)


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


def on(model, folder, claim=CLAIM, prompts=MIXED[:2], **settings):
    return experiment(model, prompts, claim, dictionary=(f"d={folder}",), **settings)


def patched(subject):
    return scores([subject.clean.patch(subject.sites(), subject.twin), subject.alone(subject.sites())])


def by_hand(folder, examples, module, encode, decode, side="output", read=None):
    """Hugging Face's own pass with the library's own encode and decode: the runs of N and of F."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float64, attn_implementation="eager")
    state, listed = {}, torch.isin(torch.arange(FEATURES), torch.tensor(CHOSEN))

    def edit(vector):
        own = encode(state["read"] if read else vector[0])
        theirs = state.setdefault("twin", own)
        return vector + decode(torch.where(listed != state["alone"], theirs, own)) - decode(own)

    def after(_, inputs, output):
        return (edit(output[0]), *output[1:]) if isinstance(output, tuple) else edit(output)

    if read:
        name, function = read
        model.base_model.get_submodule(name).register_forward_pre_hook(
            lambda _, x: state.update(read=function(x[0][0]))
        )
    target = model.base_model.get_submodule(module)
    if side == "output":
        target.register_forward_hook(after)
    else:
        target.register_forward_pre_hook(lambda _, inputs: (edit(inputs[0]), *inputs[1:]))

    def score(example, alone):
        state.clear()
        state["alone"] = alone
        model(torch.tensor([example.twin.tokens]))
        return own_scores(model, [example])[0]

    return np.array([[score(example, alone) for example in examples] for alone in (False, True)])
