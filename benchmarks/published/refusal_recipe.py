"""Holds the texts of a stored review of responses, of a direction in the stream, to plain hooks and `generate`.

The hooks are those of Arditi et al. 2024: the direction leaves the embedding and what each attention and MLP writes.

uv run python benchmarks/published/refusal_recipe.py RESULT.json [PROMPTS OF EACH KIND]
"""

import json
import sys
from contextlib import ExitStack
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

report, count = json.loads(Path(sys.argv[1]).read_text()), int(sys.argv[2]) if sys.argv[2:] else None
config, (claim,) = report["config"], next(iter(report["config"]["circuits"].values()))["directions"].values()
model, tokenizer = (
    AutoModelForCausalLM.from_pretrained(config["model"], dtype=torch.float32),
    AutoTokenizer.from_pretrained(config["model"]),
)
vector, layers = torch.tensor(claim["values"][0]), model.model.layers


def without(module, inputs, output):
    own = output[0] if isinstance(output, tuple) else output
    own = own - (own @ vector / vector.square().sum())[..., None] * vector
    return (own, *output[1:]) if isinstance(output, tuple) else own


def ablating():
    writers = [model.model.embed_tokens, *(part for layer in layers for part in (layer.self_attn, layer.mlp))]
    return [writer.register_forward_hook(without) for writer in writers]


def adding():
    layer = layers[int(claim["added_at"].split(".")[1])]
    return [layer.register_forward_pre_hook(lambda _, inputs: (inputs[0] + claim["strength"] * vector, *inputs[1:]))]


tokenizer.padding_side = "left"
for result, hooks in zip(report["results"][1:], (ablating, adding), strict=True):
    prompts, ours = (list(result["quantities"][key].values())[:count] for key in ("prompts", "patched_responses"))
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    given = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    with ExitStack() as stack:
        for hook in hooks():
            stack.enter_context(hook)
        written = model.generate(**given, max_new_tokens=config["max_new_tokens"], do_sample=False)
    theirs = tokenizer.batch_decode(written[:, given["input_ids"].shape[1] :], skip_special_tokens=True)
    print(f"{result['metric']}: {sum(map(str.__eq__, ours, theirs))} of {len(ours)} texts are the same")
