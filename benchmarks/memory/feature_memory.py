"""Peak memory with 24,576 features on the stream before each of GPT-2's 12 layers. The dictionaries are untrained.

uv run python benchmarks/memory/feature_memory.py [N_PROMPTS...]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import sae_lens
from sae_lens.saes.sae import SAEMetadata

from benchmarks.shared import machine, timed

FEATURES, ACTIVE = 24_576, 64


def measure(label: str, *arguments: object) -> None:
    command = [Path(sys.executable).with_name("circuit-assay"), *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    seconds, (_, status, usage) = timed(lambda: os.wait4(process.pid, 0))
    assert status == 0, command
    print(f"{label}: {seconds:.0f} s, {usage.ru_maxrss / 2**20:.1f} GB", flush=True)


if __name__ == "__main__":
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        for layer in range(12):
            about = SAEMetadata(hook_name=f"blocks.{layer}.hook_resid_pre")
            config = sae_lens.TopKSAEConfig(d_in=768, d_sae=FEATURES, k=ACTIVE, metadata=about)
            sae_lens.TopKSAE(config).save_model(f"{folder}/res{layer}")
        dictionaries, claim = ",".join(f"res{n}={folder}/res{n}" for n in range(12)), f"{folder}/claim.json"
        for count in sys.argv[1:] or (50, 200):
            prompts = "--tasks", "ioi", "--n-prompts", count
            search = "--dictionary", dictionaries, "--size", 1000, "--out", claim
            measure(f"discover, {count} prompts", "discover", *prompts, *search)
            test = "--circuit", claim, "--n-null", 2, "--no-cache"
            for metric in ("faithfulness", "sigma_ablation"):
                measure(f"{metric}, {count} prompts", "run", metric, *prompts, *test)
