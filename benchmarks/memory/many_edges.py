"""Peak memory of edge attribution with its interval and null, on a narrow random model of 80 layers with 64 heads.

uv run python benchmarks/memory/many_edges.py [N_PROMPTS...]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import transformers

from benchmarks.memory.commands import command
from benchmarks.shared import save_with_numbers_as_words

SIZES = {"hidden_size": 64, "intermediate_size": 16, "num_hidden_layers": 80, "num_attention_heads": 64, "head_dim": 2}


def rows(count: int) -> list[dict[str, str]]:
    """The answer is the last token, which the tied embeddings make likely."""
    drawn = (np.random.default_rng(seed).permutation(np.arange(1, 100))[:5] for seed in range(count))
    return [
        {"clean": f"{a} {b} {c}", "corrupt": f"{a} {d} {e}", "answer": str(c), "wrong_answer": str(e)}
        for a, b, c, d, e in drawn
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        transformers.set_seed(0)
        config = transformers.LlamaConfig(vocab_size=100, tie_word_embeddings=True, **SIZES)
        save_with_numbers_as_words(transformers.LlamaForCausalLM(config), folder)
        for count in sys.argv[1:] or (12, 50, 200):
            (prompts := Path(folder, "prompts.json")).write_text(json.dumps(rows(int(count))))
            flags = "--model", folder, "--prompts", str(prompts), "--heads", "L3H1,L40H7,L70H63", "--no-cache", "--json"
            cost = command("run", "eap", *flags)
            (result,) = json.loads(cost.output)["results"]
            print(
                f"{count} prompts: {cost.seconds:.0f} s, {cost.gigabytes:.2f} GB",
                result["value"],
                result["ci"],
                flush=True,
            )
