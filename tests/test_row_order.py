"""No value, p-value or verdict changes when the rows of a file are put in another order."""

import json
import random
from fnmatch import fnmatchcase

import numpy as np
import pytest

import circuit_assay
import planted
import relay
from circuit_assay.common.evaluation.metric import Metric
from circuit_assay.common.evaluation.scripts import all_scripts
from circuit_assay.common.levels import LEVELS
from circuit_assay.common.probes.items import PROBES
from dictionaries import saelens
from helpers import near
from record import leaves

METRICS = [script for script in all_scripts().values() if isinstance(script, Metric)]
# These name prompts by their numbers in the file, or belong to one of the files alone.
BY_FILE = ("*_per_prompt/*", "*_per_worst_prompt/*", "warnings/*", "task", "*/prompts/*", "*responses/*")


def without(values, patterns):
    return {path: value for path, value in values.items() if not any(fnmatchcase(path, one) for one in patterns)}


def rows_of_two_templates():
    """Sorted by template, and more than any metric's null takes."""
    rng, rows = random.Random(0), []
    for filler in ("w0", "w1"):
        for word in relay.WORDS[:14]:
            (cue, heat), answer = rng.choice(list(relay.ANSWERS.items()))
            other = relay.OPPOSITE[cue], relay.OPPOSITE[heat]
            one, two = rng.choices(relay.STRENGTHS, k=2)
            clean, twin = (f"{a}{one} {b}{two} {word} {filler}" for a, b in ((cue, heat), other))
            row = {"clean": clean, "corrupt": twin, "answer": answer, "wrong_answer": relay.ANSWERS[other]}
            rows.append(row | {"template": filler, "variable:cue": cue})
    return rows


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("order")
    model, (first, second) = relay.build_with_neurons()
    model.save(folder / "model")
    saelens(folder / "mlp0", "blocks.0.hook_mlp_out", weights=first)
    saelens(folder / "mlp1", "blocks.1.hook_mlp_out", weights=second)
    (folder / "prompts.jsonl").write_text("\n".join(map(json.dumps, rows_of_two_templates())))
    relay.write_stimuli(folder / "items.jsonl", 20, 0)
    relay.write_controls(folder / "controls.csv")
    for name in ("prompts.jsonl", "items.jsonl", "controls.csv"):
        lines, n_headers = (folder / name).read_text().splitlines(), name.endswith(".csv")
        shuffled = random.Random(1).sample(lines[n_headers:], len(lines) - n_headers)
        (folder / f"other_{name}").write_text("\n".join(lines[:n_headers] + shuffled))
    return folder


def results(folder, prefix, level, scripts):
    """The claim has members of every kind, and the level chooses among them."""
    members = {"a": "L0H0,L0H1,L0N0,L0N1,mlp0/0,mlp0/1", "b": "MLP1,mlp1/0,mlp1/1"}
    claim = planted.claim(members, "a -> b", "b -> logits", variable="cue")
    claim |= {"edges": ["embed->L0H0.v", "L0H0->MLP0", "MLP0->MLP1"]}
    claim |= {"dictionaries": {name: str(folder / name) for name in ("mlp0", "mlp1")}}
    claim |= {"directions": {"d": {"site": "blocks.*.hook_mlp_out", "values": [0, 0, 0, 0, *range(92)]}}}
    files = {"prompts": folder / f"{prefix}prompts.jsonl", "controls": str(folder / f"{prefix}controls.csv")}
    stimuli = [f"{probe}={folder / f'{prefix}items.jsonl'}" for probe in PROBES]
    flags = {"model": folder / "model", "circuit": claim, "level": level, "stimuli": stimuli, "n_null": 2}
    experiment = circuit_assay.experiment(**flags, **files)
    found = {}
    for script in scripts:
        report = experiment.measure(script).to_dict()
        for part in (*report["results"], *report["protocols"]):
            text = json.dumps(part).replace("other_", "")
            found[part.get("metric") or part["protocol"]] = without(leaves(json.loads(text)), BY_FILE)
    return found


@pytest.mark.parametrize("level", LEVELS)
def test_every_metric_gives_the_same_from_shuffled_files(folder, level):
    """The first level gets every metric. The others get those that draw from the prompts in their own ways."""
    some = "faithfulness", "a04", *(["diagnose"] if LEVELS[level].ranks_units else ["dormant_pathway", "steering"])
    scripts = [m for m in METRICS if not m.compares_tasks] + ["a03"] if level == next(iter(LEVELS)) else some
    one, other = (results(folder, prefix, level, scripts) for prefix in ("", "other_"))
    assert one == other
    assert sum(result.get("value") is not None for result in one.values()) >= len(scripts) / 2


def test_discovery_takes_the_same_prompts_from_a_shuffled_file(folder):
    one, other = (
        circuit_assay.discover(model=folder / "model", prompts=folder / f"{prefix}prompts.jsonl", level="neurons")
        for prefix in ("", "other_")
    )
    assert one == other | {"task": "prompts"}


def test_a_subset_is_drawn_from_all_rows_and_by_the_seed(start):
    rows = [row | {"template": "ab"[number >= 24]} for number, row in enumerate(planted.rows(planted.pairs(48)))]
    subsets = [start(planted.chain, prompts=rows, seed=seed).first(16) for seed in (0, 1)]
    assert [{example.template for example in few.examples} for few in subsets] == [{"a", "b"}] * 2
    assert set(subsets[0].numbers) != set(subsets[1].numbers)


def test_what_is_shown_by_prompt_is_in_the_users_order(start):
    pairs = planted.pairs()
    result = start(planted.cancellation, "L1H0", prompts=planted.rows(pairs), n_null=0).measure("cate")
    effects = np.tile([-1, 1], 12)  # by the first filler
    frame = result.to_frame("prompt")
    assert list(frame.clean) == [pair.clean for pair in pairs]
    assert list(result.quantities["effect_per_prompt"].values()) == near(effects) == list(frame.cate)
