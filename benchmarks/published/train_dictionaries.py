"""Trains small dictionaries on Pythia-70m with their makers' trainers, for `agreement.py`.

uv run python benchmarks/published/train_dictionaries.py FOLDER

SAELens trains a TopK autoencoder on the stream after each of the first five layers, and sparsify a transcoder for each
MLP. The text is model-written: the model's own samples, and prompts of the built-in tasks at a seed that no study uses.
"""

import os
import random
import sys
from collections.abc import Iterator
from pathlib import Path

os.environ["SPARSIFY_DISABLE_TRITON"] = "1"  # its default decoder needs a GPU

import sae_lens
import sparsify
import torch
from datasets import Dataset
from sae_lens.config import SAETrainerConfig
from sae_lens.saes.sae import SAEMetadata
from transformers import AutoModelForCausalLM, AutoTokenizer

from circuit_assay.common.prompts.encoding import Encoder
from circuit_assay.common.tasks import TASKS
from circuit_assay.common.tasks.sampling import Sampler

MODEL = "EleutherAI/pythia-70m"
FEATURES, ACTIVE = 2048, 32
SAMPLES, LENGTH, PROMPTS = 1500, 24, 300
EPOCHS, TOKENS_AT_ONCE, SEED = 5, 512, 10**6


@torch.no_grad()
def corpus(model, tokenizer) -> list[list[int]]:
    """Each text begins with BOS."""
    start = torch.full((SAMPLES // 10, 1), tokenizer.bos_token_id)
    sampling = {"do_sample": True, "top_k": 200, "min_new_tokens": LENGTH, "max_new_tokens": LENGTH, "pad_token_id": 0}
    texts = [row for _ in range(10) for row in model.generate(start, **sampling).tolist()]
    encoder = Encoder(tokenizer, bos=True, vocabulary=len(tokenizer), context=2048)
    for name in ("sva", "gendered_pronoun", "ioi", "greater_than"):
        examples = Sampler(TASKS[name], encoder, SEED).sample(PROMPTS, or_fewer=True)
        texts += [list(text.tokens) for example in examples for text in (example.clean, example.twin)]
    random.Random(SEED).shuffle(texts)
    return texts


def padded(texts: list[list[int]]) -> torch.Tensor:
    """With BOS, which both trainers then leave out."""
    width = max(map(len, texts))
    return torch.tensor([text + [0] * (width - len(text)) for text in texts])


def train_autoencoders(model, tokens: torch.Tensor, folder: Path) -> None:
    with torch.no_grad():
        runs = ((model.base_model(part, output_hidden_states=True).hidden_states, part) for part in tokens.split(100))
        parts = [[stream[part != 0] for stream in streams[1:-1]] for streams, part in runs]
    for layer, streams in enumerate(map(torch.cat, zip(*parts, strict=True))):
        about = SAEMetadata(model_name=MODEL, hook_name=f"blocks.{layer}.hook_resid_post")
        config = sae_lens.TopKTrainingSAEConfig(d_in=streams.shape[1], d_sae=FEATURES, k=ACTIVE, metadata=about)
        sae = sae_lens.TopKTrainingSAE(config)
        sae.b_dec.data = streams.mean(0)
        schedule = SAETrainerConfig(EPOCHS * len(streams), TOKENS_AT_ONCE, lr=1e-3, lr_end=1e-4)
        sae_lens.SAETrainer(schedule, sae, batches(streams)).fit().save_inference_model(folder / f"res{layer}")


def batches(streams: torch.Tensor) -> Iterator[torch.Tensor]:
    while True:
        yield streams[torch.randint(len(streams), (TOKENS_AT_ONCE,))]


def train_transcoders(model, tokens: torch.Tensor, folder: Path) -> None:
    config = sparsify.TrainConfig(
        sparsify.TranscoderConfig(num_latents=FEATURES, k=ACTIVE),
        hookpoints=["layers.*.mlp"],
        batch_size=32,
        optimizer="adam",
        lr=3e-3,
        lr_warmup_steps=20,
        exclude_tokens=[0],
        log_to_wandb=False,
        save_dir=str(folder),
        run_name="transcoders",
    )
    epochs = torch.cat([tokens[torch.randperm(len(tokens))] for _ in range(EPOCHS)])
    sparsify.Trainer(config, Dataset.from_dict({"input_ids": epochs}).with_format("torch"), model).fit()


if __name__ == "__main__":
    torch.manual_seed(0)
    pythia = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    text = padded(corpus(pythia, AutoTokenizer.from_pretrained(MODEL)))
    print(f"{int((text != 0).sum()):,} tokens", flush=True)
    train_autoencoders(pythia, text, Path(sys.argv[1]))
    train_transcoders(pythia, text, Path(sys.argv[1]))
