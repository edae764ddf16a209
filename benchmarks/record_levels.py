"""Records the values of given circuits at every level, on tiny random models and through the public interface alone.

uv run python benchmarks/record_levels.py > tests/data/record_levels.json

The stored record was made by commit d9f5502, and tests/test_record.py holds later code to it. It leaves out whatever
hangs on a random draw, a subset of the prompts or a search: intervals, nulls, resampled donors and discovery.
"""

import json
import random
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import torch
import transformers

import circuit_assay

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import tiny
from planted import claim

FAMILIES = ("gpt2", "neox", "llama", "gemma2")
NAMES = ("Mary", "John", "Anna", "Paul", "Lucy", "Mark", "Kate", "Eric", "Amy", "Tom")
TEMPLATES = ("When {} and {} went to the store", "When {} and {} gave a ring at the park to")
N_PROMPTS = 12
METRICS = (
    *("faithfulness", "mediation", "mediation_v2", "pse", "cate", "misalignment", "logit_diff"),
    *("role_ablation", "path_patching", "composition_test", "intermediate_state_prediction", "eap", "atp_star"),
)
_DRAWN = ("*rank_agreement*", "*_per_worst_prompt", "*_per_prompt")


def claims() -> dict[str, dict[str, Any]]:
    """Each has roles, a declared position, pathways and a free unit."""

    def of(early: str, late: str, **more: Any) -> dict[str, Any]:
        document = claim({"early": early, "late": late}, "early -> late k v", "late -> logits")
        document["roles"]["late"]["position"] = "end"
        return document | more

    heads, dictionaries = ("L0H0,L0H2", "L1H1,L2H0,L2H3"), {"res": "res", "mlp": "mlp"}
    features = ",".join(f"res/{n}" for n in range(16)), ",".join(f"mlp/{n}" for n in range(8))
    return {
        "heads": of(*heads, level="heads", free=["L1H3"]),
        "nodes": of("L0H0,L0H2,MLP0", "L1H1,L2H0,MLP2", level="nodes", free=["MLP1"]),
        "edges": of(*heads, level="edges", edges=["embed->L0H0.v", "embed->L0H2"], free=["embed->L1H1.q"]),
        "neurons": of("L0N1,L0N5,L0N7,L0N20", "L2N0,L2N3,L2N9", level="neurons", free=["L1N2"]),
        "features": of(*features, level="features", dictionaries=dictionaries, errors="ablate", free=["mlp/30"]),
    }


def set_up(family: str) -> dict[str, Any]:
    """Writes the model and its prompts into the working folder, and returns the flags that name them."""
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny.save(family, family)).double()
    tokenizer, rng, rows = transformers.AutoTokenizer.from_pretrained(family), random.Random(0), []
    for number in range(N_PROMPTS):
        template, names = TEMPLATES[number % 2], rng.sample(NAMES, 4)
        clean, twin = template.format(*names[:2]), template.format(*names[2:])
        with torch.no_grad():
            logits = [model(torch.tensor([tokenizer.encode(f"<s>{text}")])).logits[0, -1] for text in (clean, twin)]
        # A random model has a clear gap only for the answers that the twin moves most.
        change = (logits[0] - logits[1])[: len(tokenizer)]
        rows.append(f"{clean},{twin},{change.argmax()},{change.argmin()},{number % 2}")
    Path(f"{family}.csv").write_text("\n".join(["clean,corrupt,correct_idx,incorrect_idx,template", *rows]))
    return {"model": family, "prompts": f"{family}.csv", "dtype": "float64", "device": "cpu", "bos": True}


def write_dictionaries() -> None:
    from dictionaries import saelens

    saelens("res", "blocks.1.hook_resid_pre")
    saelens("mlp", "blocks.2.hook_mlp_out")


def recorded(family: str) -> Iterator[tuple[str, dict[str, Any]]]:
    flags = set_up(family) | {"n_null": 0}
    for level, circuit in claims().items():
        experiment = circuit_assay.experiment(circuit=circuit, **flags)
        for name in METRICS:
            yield f"{level} {name}", _numbers(experiment.measure(name), details=family == FAMILIES[0])
        for ablation in ("mean", "zero"):
            yield f"{level} {ablation} ablation", _numbers(experiment.measure("mediation_v2", ablation=ablation))
    for score in ("prob_diff", "logprob", "kl"):
        experiment = circuit_assay.experiment(circuit=claims()["heads"], score=score, positions="all", **flags)
        yield f"heads {score}", _numbers(experiment.measure("faithfulness"))
    experiment = circuit_assay.experiment(circuit=claims()["heads"], **flags)
    yield "kramar", _numbers(experiment.measure("atp_star", method="kramar"))
    for sites in ("resid", "attn", "mlp", "heads"):
        yield f"patching_map {sites}", {"values": experiment.measure("patching_map", sites=sites).quantities["values"]}
    for name in ("path_map", "logit_attribution", "attention_patterns"):
        yield name, {"values": experiment.measure(name).quantities["values"]}


def _numbers(result: circuit_assay.Result, details: bool = False) -> dict[str, Any]:
    kept = {
        key: value
        for key, value in result.quantities.items()
        if (details or not isinstance(value, dict))
        and not key.startswith(("mean_abs_", "flip_rate_"))
        and not any(fnmatchcase(key, pattern) for pattern in _DRAWN)
    }
    return {"value": result.value, **kept}


def record_of(family: str) -> dict[str, Any]:
    return json.loads(json.dumps(dict(recorded(family))), parse_float=lambda text: round(float(text), 6))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place, chdir(place):
        write_dictionaries()
        lines = [f"{json.dumps(family)}: {json.dumps(record_of(family))}" for family in FAMILIES]
    sys.stdout.write("{\n" + ",\n".join(lines) + "\n}\n")
