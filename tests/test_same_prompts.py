"""Files that hold the same prompts give the same numbers, in every metric and at every level that there is.

They may have their rows in another order, have each row several times, or have columns that the run does not read.
"""

import json
import random
import re
from contextlib import suppress
from fnmatch import translate
from itertools import cycle

import numpy as np
import pandas as pd
import pytest

import circuit_assay
from circuit_assay import NotApplicable
from circuit_assay.common.evaluation.metric import Metric
from circuit_assay.common.evaluation.scripts import all_scripts
from circuit_assay.common.experiment.experiment import Experiment
from circuit_assay.common.levels import LEVELS
from circuit_assay.protocols.support.probes.items import PROBES
from testbed import planted, relay
from testbed.dictionaries import saelens
from testbed.record import leaves, moved
from testbed.record_inputs import relay_task
from tests.helpers import near

pytestmark = pytest.mark.usefixtures("loaded_once", "brief_training")

METRICS = [script for script in all_scripts().values() if isinstance(script, Metric) and not script.compares_tasks]
# These name prompts by their numbers in the file, or say what is odd about the file.
BY_FILE = ("*_per_prompt/*", "*_per_worst_prompt/*", "*warning*/*", "*/prompts/*", "*responses/*", "*judgements/*")
BY_FILE += ("review/answers/6/detail", "*/failures/*")
IS_BY_FILE = re.compile("|".join(map(translate, BY_FILE))).match
CHANGES = {
    "as_given": lambda rows: rows,
    "pasted": lambda rows: [row | {"id": n} for n, row in enumerate(random.Random(1).sample(rows * 2, 2 * len(rows)))],
}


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
            rows.append(row | {"template": filler, "variable:cue": cue, "position:cue": 0})
    return rows


@pytest.fixture(scope="module")
def folder(tmp_path_factory, fixed_folders):
    folder = tmp_path_factory.mktemp("same")
    model, (first, second) = relay.build_with_neurons()
    fixed_folders[str(model.save(folder / "model"))] = {}
    saelens(folder / "mlp0", "blocks.0.hook_mlp_out", weights=first)
    saelens(folder / "mlp1", "blocks.1.hook_mlp_out", weights=second)
    relay.write_stimuli(folder / "items.jsonl", 20, 0)
    controls = pd.read_csv(relay.write_controls(folder / "controls.csv"))[:28].to_dict("records")
    items = list(map(json.loads, (folder / "items.jsonl").read_text().splitlines()))
    for change, changed in CHANGES.items():
        (folder / change).mkdir()
        for name, rows in (("prompts", rows_of_two_templates()), ("controls", controls), ("items", items)):
            (folder / change / f"{name}.jsonl").write_text("\n".join(map(json.dumps, changed(rows))))
    return folder


def on_files(folder, change, level, **flags):
    """The claim has members of every kind, and the level chooses among them."""
    members = {
        "a": "L0H0,L0H1,L0N0,L0N1,mlp0/0,mlp0/1",
        "b": f"{'L1N0' if level == 'neurons' else 'MLP1'},mlp1/0,mlp1/1",
    }
    claim = planted.claim(members, "a -> b", "b -> logits", variable="cue")
    claim["roles"]["a"]["attends_to"] = "cue"
    claim |= {"edges": ["embed->L0H0.v", "L0H0->MLP0", "MLP0->MLP1"][: 2 if level == "neurons" else 3]}
    claim |= {"dictionaries": {name: str(folder / name) for name in ("mlp0", "mlp1")}}
    direction = {"site": "blocks.0.hook_mlp_out", "values": [0, 0, 0, 0, *range(92)], "position": "end"}
    claim |= {"directions": {"d": direction | {"variable": "cue"}}}
    files = {name: str(folder / change / f"{name}.jsonl") for name in ("prompts", "controls")}
    files["stimuli"] = [f"{probe}={folder / change / 'items.jsonl'}" for probe in PROBES]
    flags = {"model": folder / "model", "dtype": "float64", "n_null": 1, "max_new_tokens": 2} | flags
    return circuit_assay.experiment(circuit=claim, level=level, **files | flags)


def numbers_of(report):
    parts = (*report["results"], *report["protocols"], *report["reviews"])
    named = {part.get("metric") or part.get("protocol") or "review": part for part in parts}
    found = leaves(json.loads(re.sub(f"/({'|'.join(CHANGES)})/", "/", json.dumps(named))))  # a control has its path
    return {path: value for path, value in found.items() if not IS_BY_FILE(path)}


def of_every_metric(folder, change, level):
    experiment = on_files(folder, change, level)
    judged = {script: {"match": "yes"} for script in METRICS if "match" in script.flags}
    found = {one: numbers_of(experiment.measure(one, **judged.get(one, {})).to_dict()) for one in (*METRICS, "a03")}
    review = numbers_of(experiment.review().to_dict())
    return {getattr(script, "name", script): numbers for script, numbers in found.items()} | {"review": review}


@pytest.mark.parametrize("level", LEVELS)
def test_shuffled_copies_change_no_value_interval_count_or_answer(folder, level):
    expected, found = (of_every_metric(folder, change, level) for change in CHANGES)
    assert moved(expected, found) == {}
    assert sum(numbers.get(f"{name}/value") is not None for name, numbers in expected.items()) >= len(METRICS) / 3


@pytest.mark.parametrize("twins", ["shuffle", "noise", "none"])
def test_nor_does_the_review_of_prompts_whose_twins_are_made(folder, twins):
    one, other = (numbers_of(on_files(folder, one, "neurons", twins=twins).review().to_dict()) for one in CHANGES)
    assert moved(one, other) == {}


@pytest.mark.parametrize("level", LEVELS)
def test_discovery_finds_the_same(folder, level):
    flags = {"dictionary": f"mlp0={folder / 'mlp0'}"} if level == "features" else {}
    flags |= {"size": 20} if LEVELS[level].ranks_units else {"site": "blocks.0.hook_mlp_out", "method": "das"}
    one, other = (
        circuit_assay.discover(model=folder / "model", prompts=folder / name / "prompts.jsonl", level=level, **flags)
        for name in CHANGES
    )
    assert one == other


def test_two_tasks_overlap_as_much(folder):
    (folder / "relay.yaml").write_text(json.dumps(relay_task()))
    experiments = (on_files(folder, change, "heads", top_k=2) for change in CHANGES)
    one, other = (one.measure("cross_task_overlap", tasks=folder / "relay.yaml").to_dict() for one in experiments)
    assert one["results"][0]["value"] is not None
    assert moved(numbers_of(one), numbers_of(other)) == {}


# For each score, columns that it does not read. The planted answers have one token, and these have up to three.
UNREAD = {
    "kl": lambda row, number: {"answer": " ".join([row["answer"]] * (1 + number % 3)), "wrong_answer": "w3 w4"},
    "logprob": lambda row, number: {"wrong_answer": " ".join(["w3"] * (1 + number % 3)), "variable:id": number},
}


@pytest.mark.parametrize(("level", "score"), [*zip(LEVELS, cycle(UNREAD)), ("neurons", "kl")])
def test_a_column_that_the_run_does_not_read_changes_no_number(folder, monkeypatch, level, score):
    """A metric that asks whether the model is right reads the answers, whatever the score, so those are left out."""
    rows, asked, contrasted = rows_of_two_templates()[7:21], [], Experiment.contrasted.fget
    more = [row | UNREAD[score](row, number) for number, row in enumerate(rows)]
    fewer = [{name: cell for name, cell in row.items() if name not in UNREAD[score](row, 0)} for row in rows]
    flags = {"score": score, "twins": "none" if score == "kl" else "shuffle", "ablation": "mean"}
    experiments = [on_files(folder, "as_given", level, prompts=own, **flags) for own in (fewer, more)]
    monkeypatch.setattr(Experiment, "contrasted", property(lambda one: asked.append(one) or contrasted(one)))
    compared, changed = [], {}
    for metric in METRICS:
        asked.clear()
        with suppress(NotApplicable):
            needs = metric(experiments[0]._core()).value.needs
            if not asked and not any(selection.has_contrasts for selection, _ in needs):
                one, other = (numbers_of(experiment.measure(metric).to_dict()) for experiment in experiments)
                compared.append(one.pop(f"{metric.name}/accuracy", None))
                changed |= {path: pair for path, pair in moved(one, other).items() if isinstance(pair[0], float)}
    assert changed == {} and len(compared) >= 10


def test_copies_weigh_in_the_value(start):
    """The effect is -1 and +1 by turns."""
    rows = planted.rows()
    found = start(planted.cancellation, "L1H0", prompts=rows + rows[1::2] * 2, n_null=0).measure("cate")
    assert (found.value, found.to_dict()["results"][0]["n_prompts"]) == (near(24 / (48 + 24)), 24)
    assert len(found.to_frame("prompt")) == 48 and found.ci[0] < 0.15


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
