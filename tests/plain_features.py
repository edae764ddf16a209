"""Claims of a dictionary's features, and their patches by plain torch hooks."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from testbed.dictionaries import FEATURES
from tests.helpers import MIXED, experiment, own_scores, scores

BACKENDS = pytest.mark.parametrize("backend", ["fast", "hooks"])
CHOSEN = list(range(0, FEATURES, 3))
CLAIM = ",".join(f"d/{number}" for number in CHOSEN)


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
