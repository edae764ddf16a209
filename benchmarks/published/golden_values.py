"""Makes the golden values with plain hooks on Hugging Face's GPT-2. It shares no code with circuit-assay.

uv run python benchmarks/published/golden_values.py > tests/data/ioi_50.expected.json
"""

import csv
import json
from collections import defaultdict
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPTS = Path(__file__).parents[2] / "tests" / "data" / "ioi_50.csv"
# The IOI circuit of Wang et al. 2022, by layer.
LAYERS = {0: (1, 10), 2: (2,), 3: (0,), 4: (11,), 5: (5, 8, 9), 6: (9,), 7: (3, 9), 8: (6, 10)}
LAYERS |= {9: (0, 6, 7, 9), 10: (0, 1, 2, 6, 7, 10), 11: (2, 9, 10)}
HEADS = [(layer, head) for layer, heads in LAYERS.items() for head in heads]


def run(model, tokens, patches):
    """The last token's logits, and each layer's head outputs. `patches` maps a head to outputs to take it from."""
    outputs = {}

    def hook(layer):
        def patch(_, inputs):
            z = inputs[0].unflatten(-1, (model.config.n_head, -1)).clone()
            for (at, head), donor in patches.items():
                if at == layer:
                    z[:, :, head] = donor[layer][:, :, head]
            outputs[layer] = z
            return z.flatten(-2)

        return patch

    blocks = enumerate(model.transformer.h)
    handles = [block.attn.c_proj.register_forward_pre_hook(hook(layer)) for layer, block in blocks]
    logits = model(tokens, logits_to_keep=1).logits[:, -1]
    for handle in handles:
        handle.remove()
    return logits, outputs


def summed_scores(model, tokenizer, rows):
    """For each run, the logit difference summed over prompts of one template and length."""
    clean, corrupt = (
        torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(row[side])] for row in rows])
        for side in ("clean", "corrupt")
    )
    answers = torch.tensor([tokenizer.encode(row["answer"]) + tokenizer.encode(row["wrong_answer"]) for row in rows])
    of_clean, of_corrupt = (run(model, tokens, {})[1] for tokens in (clean, corrupt))
    corrupted, restored = dict.fromkeys(HEADS, of_corrupt), dict.fromkeys(HEADS, of_clean)
    means = {layer: z.mean(0, keepdim=True) for layer, z in of_corrupt.items()}
    ablated = dict.fromkeys(HEADS, means)
    runs = {"clean": (clean, {}), "corrupt": (corrupt, {}), "corrupted": (clean, corrupted)}
    runs |= {"restored": (corrupt, restored), "ablated": (clean, ablated)}
    runs |= {("without", head): (clean, {head: of_corrupt}) for head in HEADS}
    runs |= {("only", head): (clean, ablated | {head: of_clean}) for head in HEADS}
    for name, (tokens, patches) in runs.items():
        right, wrong = run(model, tokens, patches)[0].gather(1, answers).T
        yield name, float((right - wrong).sum())


@torch.no_grad()
def golden_values():
    model, tokenizer = AutoModelForCausalLM.from_pretrained("gpt2"), AutoTokenizer.from_pretrained("gpt2")
    rows, groups, score = list(csv.DictReader(PROMPTS.open())), defaultdict(list), defaultdict(float)
    for row in rows:
        groups[row["template"], len(tokenizer.encode(row["clean"]))].append(row)
    for group in groups.values():
        for name, total in summed_scores(model, tokenizer, group):
            score[name] += total / len(rows)
    gap, of_ablation = score["clean"] - score["corrupt"], score["clean"] - score["ablated"]
    nie = {"L{}H{}".format(*head): score["clean"] - score["without", head] for head in HEADS}
    pse = {"L{}H{}".format(*head): score["only", head] - score["ablated"] for head in HEADS}
    return {
        "mediation_v2": {
            "total_effect": gap,
            "joint_prop_mediated": (score["clean"] - score["corrupted"]) / gap,
            "mean_prop_mediated": sum(nie.values()) / len(nie) / gap,
            "nie_per_head": nie,
        },
        "mediation": {"total_effect": gap, "nie_fraction": (score["restored"] - score["corrupt"]) / gap},
        "pse": {"total_effect": of_ablation, "pse_ratio": sum(pse.values()) / of_ablation, "pse_per_head": pse},
    }


if __name__ == "__main__":
    rounded = json.loads(json.dumps(golden_values()), parse_float=lambda text: round(float(text), 5))
    print(json.dumps(rounded, indent=1))
