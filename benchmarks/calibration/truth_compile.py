"""Compiles programs of Tracr's own library (Lindner et al. 2023), and writes their weights and Tracr's outputs.

uv run benchmarks/calibration/truth_compile.py build/truth

Only this script needs JAX, so uv gives it an environment of its own. `truth_models.py` reads what it writes.
"""

# /// script
# requires-python = ">=3.11"
# dependencies = ["tracr-pypi==1.0.0"]
# ///

import json
import sys
from itertools import permutations, product
from pathlib import Path

import jax
import numpy as np
from tracr.compiler import compiling, lib
from tracr.rasp import rasp

BOS, LENGTH = "BOS", 5

# Each program comes with all the inputs of that length on which it is defined.
PROGRAMS = {
    "hist": (lib.make_hist(), product("abcd", repeat=LENGTH)),
    "sort": (lib.make_sort_unique(rasp.tokens, rasp.tokens), permutations(range(8), LENGTH)),
    "reverse": (lib.make_reverse(rasp.tokens), product("abcd", repeat=LENGTH)),
    "pattern": (lib.detect_pattern(rasp.tokens, "abc"), product("abcdefgh", repeat=LENGTH)),
    "rare": (lib.make_count_less_freq(1), product("abcd", repeat=LENGTH)),
    "shift": (lib.shift_by(2, rasp.tokens), product("abcd", repeat=LENGTH)),
    "frequency": (lib.make_sort_freq(LENGTH), product("abcd", repeat=LENGTH)),
}


def write(name: str, program: rasp.SOp, inputs: list[tuple], folder: Path) -> None:
    model = compiling.compile_rasp_to_model(program, set().union(*inputs), LENGTH, compiler_bos=BOS)
    tokens = np.array([model.input_encoder.encode([BOS, *one]) for one in inputs])
    output = model.forward(model.params, tokens)
    outputs = model.output_encoder.encoding_map
    np.savez(
        folder / f"{name}.npz",
        tokens=tokens,
        answers=[outputs[program(list(one))[-1]] for one in inputs],  # by the RASP interpreter, with no model
        stream=output.transformer_output.output[:, -1],
        attention=[jax.nn.softmax(layer[:, :, -1]) for layer in output.transformer_output.attn_logits],
        **{f"{module}:{part}": array for module, parts in model.params.items() for part, array in parts.items()},
    )
    shape = ("num_layers", "num_heads", "key_size", "mlp_hidden_size", "causal", "layer_norm")
    about = {
        "config": {key: getattr(model.model_config, key) for key in shape},
        "residual_labels": model.residual_labels,
        "output_label": program.label,
        "outputs": {str(value): index for value, index in outputs.items()},
    }
    (folder / f"{name}.json").write_text(json.dumps(about))
    print(name, about["config"], flush=True)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, (program, inputs) in PROGRAMS.items():
        write(name, program, list(inputs), folder)
