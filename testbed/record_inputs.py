"""The models, prompts and claims of the record. Files go into the working folder, since results hold their names."""

import json
import random
from pathlib import Path
from typing import Any

import torch
import transformers

from testbed import relay, tiny
from testbed.planted import FILLERS, WIDTH, claim

NAMES = ("Mary", "John", "Anna", "Paul", "Lucy", "Mark", "Kate", "Eric", "Amy", "Tom")
TEMPLATES = ("When {} and {} went to the store", "When {} and {} gave a ring at the park to")
N_PROMPTS = 12
EXACT = {"dtype": "float64", "device": "cpu"}
_BALLAST = 6  # small, so that the norm's scale depends on the stream as in a real model
_NOISE = 0.002  # on every weight, or rounding would decide the ranks of the many edges whose effect is 0


def on_relay(n_prompts: int) -> dict[str, Any]:
    """Writes the planted relay and its task, and returns the flags that name them and the true claim."""
    planted, generator = relay.build(), torch.Generator().manual_seed(0)
    positions = planted.model.transformer.wpe.weight
    large = positions.abs() > 100
    positions[large] = positions[large].sign() * _BALLAST
    for name, parameter in planted.model.named_parameters():
        if "ln_" in name and name.endswith("weight"):
            parameter.fill_(_BALLAST * (2 / WIDTH) ** 0.5)
        else:
            parameter += _NOISE * torch.randn(parameter.shape, generator=generator, dtype=torch.float64)
    Path("relay.yaml").write_text(json.dumps(relay_task()))
    flags = {"model": planted.save("relay"), "tasks": "relay.yaml", "n_prompts": n_prompts}
    return flags | EXACT | {"circuit": relay_claim(), "n_null": 19}


def relay_task() -> dict[str, Any]:
    def cue(own: str) -> dict[str, str]:
        other = relay.OPPOSITE[own]
        return {"own": own, "other": other, "right": f"{{heat.{own}}}", "wrong": f"{{heat.not_{other}}}"}

    def heat(own: str) -> dict[str, str]:
        other = relay.OPPOSITE[own]
        answers = {c: relay.ANSWERS[c, own] for c in ("on", "off")}
        return {"own": own, "other": other, **answers, **{f"not_{c}": relay.ANSWERS[c, other] for c in answers}}

    strengths = dict.fromkeys(("of_cue", "of_heat"), relay.STRENGTHS)
    return {
        "templates": [f"{{first}} {{second}} {{word}} {filler}" for filler in FILLERS],
        "variables": {"cue": [cue("on"), cue("off")], "heat": [heat("hot"), heat("cold")], "word": relay.WORDS}
        | strengths,
        "slots": {"first": "{cue.own}{of_cue}", "second": "{heat.own}{of_heat}"},
        "corrupt": {"first": "{cue.other}{of_cue}", "second": "{heat.other}{of_heat}"},
        "answer": "{cue.right}",
        "wrong_answer": "{cue.wrong}",
        "balance": ["cue", "heat"],
        "causal": ["cue", "heat"],
        "held_out": ["template", "word"],
    }


def relay_claim() -> dict[str, Any]:
    declared = {"position": "end", "attends_to": "end", "variable": ["cue", "heat"]}
    names = ("fetch", "relay", "write")
    roles = {name: {"heads": f"L{layer}H0,L{layer}H1", **declared} for layer, name in enumerate(names)}
    roles["fetch"]["attends_to"] = ["first", "second"]
    links = [("fetch", "relay", ["v"]), ("relay", "write", ["v"]), ("write", "logits", [])]
    return {"roles": roles, "pathways": [{"sender": s, "receiver": r, "inputs": inputs} for s, r, inputs in links]}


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
    folder = tiny.save(family, family)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, experts_implementation="eager").double()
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
    return {"model": family, "prompts": f"{family}.csv", "bos": True} | EXACT


def write_dictionaries() -> None:
    from testbed.dictionaries import saelens

    saelens("res", "blocks.1.hook_resid_pre")
    saelens("mlp", "blocks.2.hook_mlp_out")
