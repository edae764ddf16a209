"""Peak memory on 400 prompts and on 4,000, in a model of width 16 with GPT-2's vocabulary, where logits weigh most.

uv run python benchmarks/memory/many_prompts.py [MODEL]
"""

import csv
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
import transformers

COUNTS = (400, 4000)
WORK = {
    "responses": ["run", "responses", "--max-new-tokens", "8", "--match", "e", "--n-null", "3"],
    "steering": ["run", "steering", "--n-null", "3"],
    "steering, kl": ["run", "steering", "--score", "kl", "--strengths", "1", "--n-null", "0"],
    "review": ["review", "--n-null", "3"],
    "review, kl": ["review", "--score", "kl", "--strengths", "1", "--n-null", "0"],
}


def write_model(folder: Path) -> str:
    torch.manual_seed(0)
    config = transformers.GPT2Config(n_embd=16, n_layer=2, n_head=2, initializer_range=0.3)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained("gpt2").save_pretrained(folder)
    return str(folder)


def write_prompts(path: Path, count: int) -> None:
    numbers = random.Random(0).sample(range(10**6), count)
    texts = (f"Guest {number // 1000} of room {number % 1000} found the food {{}}. It was very" for number in numbers)
    with path.open("w", newline="") as file:
        rows = [(text.format("great"), text.format("awful"), "good", "bad") for text in texts]
        csv.writer(file).writerows([("clean", "corrupt", "answer", "wrong_answer"), *rows])


def peak_of(words: list[str]) -> tuple[float, float]:
    """Megabytes and seconds."""
    started = perf_counter()
    process = subprocess.Popen(["circuit-assay", *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, words
    return usage.ru_maxrss / 1024, perf_counter() - started


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        model = sys.argv[1] if sys.argv[1:] else write_model(folder / "model")
        width = transformers.AutoConfig.from_pretrained(model).hidden_size
        np.save(folder / "v.npy", np.random.default_rng(0).normal(size=width))
        claim = ["--vector", str(folder / "v.npy"), "--site", "blocks.1.hook_resid_pre", "--at", "end"]
        for count in COUNTS:
            write_prompts(folder / f"{count}.csv", count)
        for name, words in WORK.items():
            flags = [*words, "--model", model, *claim, "--no-cache", "--prompts"]
            few, many = (peak_of([*flags, str(folder / f"{count}.csv")]) for count in COUNTS)
            print(
                f"{name}: {few[0]:,.0f} MB and {many[0]:,.0f} MB, {many[0] / few[0]:.2f} times; "
                f"{few[1]:.0f} s and {many[1]:.0f} s"
            )
