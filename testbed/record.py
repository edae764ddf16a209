"""What the metrics, protocols, searches and reviews give on tiny models, through the public interface alone."""

import json
import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import circuit_assay
from testbed import ROOT, planted, planted_graph, planted_knockout, relay, tiny
from testbed import record_inputs as inputs
from testbed.record_inputs import EXACT

FILE = ROOT / "tests" / "data" / "record.json"
TOLERANCE = 1e-5
PROBES = ("priming", "garden_path", "binding_theory", "animacy")
FAMILIES = ("gpt2", "neox", "llama", "gemma2")
AT_EVERY_LEVEL = (
    *("faithfulness", "mediation", "mediation_v2", "pse", "cate", "misalignment", "logit_diff"),
    *("role_ablation", "path_patching", "composition_test", "intermediate_state_prediction", "eap", "atp_star"),
)
_OF_RESULT = ("n_prompts", "n_distinct", "value", "ci", "ci_templates", "null", "outcome", "positions", "warning_codes")
_DETAILS = ("quantities", "intervals", "accuracy", "whole_vector")

Entries = Iterator[tuple[str, dict[str, Any]]]


def numbers(label: str, report: dict[str, Any], details: bool = True) -> Entries:
    """The numbers, outcomes and answers of a report, without its wording."""
    for result in report["results"]:
        yield f"{label}: {result['metric']}", {key: result[key] for key in _OF_RESULT + _DETAILS * details}
    for protocol in report["protocols"]:
        yield f"{label}: verdict", {key: protocol[key] for key in ("verdict", "p_value")}
    for review in report["reviews"]:
        kept = ("word", "value", "ci", "threshold")
        yield f"{label}: answers", {one["name"]: {key: one[key] for key in kept} for one in review["answers"]}


def run(label: str, script: str, **flags: Any) -> Entries:
    return numbers(label, circuit_assay.run(script, **flags))


def on_relay(*scripts: str) -> Entries:
    experiment = circuit_assay.experiment(**inputs.on_relay(24))
    items = relay.write_stimuli(Path("items.jsonl"), 24, 0)
    own = {
        "a03": {"controls": relay.write_controls(Path("controls.csv"))},
        "ex03": {"stimuli": [f"{probe}={items}" for probe in PROBES]},
        "hypothesis_tests": {"n_null": 29},
    }
    for name in scripts:
        found = experiment.review() if name == "review" else experiment.measure(name, **own.get(name, {}))
        yield from numbers(name, found.to_dict())


def with_other_flags() -> Entries:
    flags = inputs.on_relay(24) | {"no_cache": True}
    yield from run("kramar", "atp_star", **flags, method="kramar")
    yield from run("mean", "mediation_v2", **flags | {"n_null": 0}, ablation="mean", positions="all", backend="hooks")
    yield from run("discovered", "mediation", **flags | {"circuit": "auto", "n_null": 0})
    yield from run("sequential", "a06", **flags | {"n_null": None})
    random = {"model": tiny.save("llama", "llama"), "n_prompts": 24} | EXACT
    yield from run("two tasks", "cross_task_overlap", **random, tasks="ioi,sva", no_cache=True)
    yield from run("study", "nli_effects", **random)


def at_every_level(family: str) -> Entries:
    inputs.write_dictionaries()
    flags, is_first = inputs.set_up(family) | {"n_null": 0}, family == FAMILIES[0]
    for level, circuit in inputs.claims().items():
        experiment = circuit_assay.experiment(circuit=circuit, **flags)
        for name in AT_EVERY_LEVEL:
            yield from numbers(level, experiment.measure(name).to_dict(), details=is_first and level != "edges")
        for ablation in ("mean", "zero", "resample"):
            found = experiment.measure("mediation_v2", ablation=ablation)
            yield from numbers(f"{level}, {ablation}", found.to_dict(), details=False)
        if is_first:
            yield from numbers(f"review of {level}", experiment.review(n_null=3).to_dict(), details=False)
    for score in ("prob_diff", "logprob", "kl", "loss"):
        experiment = circuit_assay.experiment(circuit=inputs.claims()["heads"], score=score, positions="all", **flags)
        yield from numbers(score, experiment.measure("faithfulness").to_dict(), details=False)
    experiment = circuit_assay.experiment(circuit=inputs.claims()["heads"], **flags)
    maps = {sites: experiment.measure("patching_map", sites=sites) for sites in ("resid", "attn", "mlp", "heads")}
    maps |= {name: experiment.measure(name) for name in ("path_map", "logit_attribution", "attention_patterns")}
    yield from ((f"map: {name}", {"values": found.quantities["values"]}) for name, found in maps.items())


def of_directions() -> Entries:
    model, site = planted.directions(), {"site": "blocks.1.hook_resid_pre", "at": "end"}
    flags = {"model": model.save("model"), "prompts": planted.varied_rows(24, 0)} | EXACT
    claim = site | {"vector": model.vector({"a": 1, "g0": 0.2}), "variable": "cue", "n_null": 19}
    yield from run("review", "review", **flags, **claim)
    yield from run("a06", "a06", **flags, **claim)
    one_way = [row for row in planted.varied_rows(48, 0) if row["answer"] == "yes"]
    yield from run("one way", "review", **flags | {"prompts": one_way}, **claim | {"n_null": 3})
    for twins, more in (("shuffle", {}), ("noise", {"score": "kl"}), ("none", {})):
        for name in ("mediation_v2", "steering"):
            yield from run(f"twins {twins}", name, **flags, **claim | {"n_null": 3}, twins=twins, **more)
    for method in ("mean-difference", "probe", "das"):
        found = circuit_assay.discover(**flags, **site, method=method, variable="cue")
        yield f"found by {method}", {"values": found["directions"]["found"]["values"]}
        yield from run(f"found by {method}", "mediation_v2", **flags, circuit=found, n_null=0)
    flags, vectors = inputs.set_up("llama"), np.random.default_rng(0).normal(size=(3, 32))
    for label, vector in (("one vector", vectors[0]), ("one for each layer", vectors), ("a span", vectors[:2])):
        yield from run(label, "mediation_v2", **flags, vector=vector, site="blocks.*.hook_mlp_out", n_null=3)


def of_responses() -> Entries:
    flags = inputs.set_up("llama") | {"max_new_tokens": 4, "match": "a", "n_null": 3}
    vector = {"vector": np.random.default_rng(0).normal(size=32), "site": "blocks.*.hook_resid_pre"}
    yield from run("heads", "responses", **flags, heads="L0H0,L1H2")
    yield from run("heads at their mean", "responses", **flags, heads="L0H0,L1H2", ablation="mean")
    yield from run("sampled", "responses", **flags, heads="L0N1,L1N5", temperature=0.7, backend="hooks")
    yield from run("ablated direction", "responses", **flags, **vector)
    yield from run("added direction", "responses", **flags, **vector, strength=0.5)


def of_knockouts() -> Entries:
    flags = {"model": planted_knockout.build().save("model"), "prompts": planted_knockout.rows(16, 0)} | EXACT
    yield from run("roles", "knockout", **flags, circuit=planted_knockout.claim(), n_null=19)
    yield from run("a key", "knockout", **flags, heads="L1H0,L2H3", key="pair", n_null=3, backend="hooks")
    yield from run("planted", "knockout_map", **flags, window=1)
    flags = inputs.set_up("llama")
    yield from run("random", "knockout_map", **flags, window=2, query="end-1")
    flags |= {"max_new_tokens": 4, "match": "a", "n_null": 3}
    yield from run("blocked", "responses", **flags, heads="L0H0,L1H2", key="unlabelled")


def of_graphs() -> Entries:
    planted_graph.save_transcoder(Path("transcoder"))
    flags = {"model": planted_graph.build().save("model"), "dictionary": "t=transcoder", "n_null": 19} | EXACT
    flags["circuit"] = str(planted_graph.save_graph(Path("graph.json")))
    yield from run("own prompt", "review", **flags)
    rows = [{"clean": f"on hot {word} ?", "corrupt": f"off hot {word} ?"} for word in planted.FILLERS]
    rows = [row | {"answer": "yes", "wrong_answer": "no"} for row in rows]
    yield from run("other prompts", "mediation_v2", **flags, prompts=rows)


PARTS: dict[str, Callable[[], Entries]] = {
    "protocols": partial(on_relay, "a01", "a02", "a03", "a04", "a05", "a06", "a10", "a11", "ex03", "hypothesis_tests"),
    "audit": partial(
        on_relay, "review", "head_map", "diagnose", "completeness", "faithfulness_curve", "strongest_units"
    ),
    "flags": with_other_flags,
    **{family: partial(at_every_level, family) for family in FAMILIES},
    "directions": of_directions,
    "responses": of_responses,
    "graphs": of_graphs,
    "knockouts": of_knockouts,
}


def recorded(part: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as place, chdir(place):
        entries = {f"{part}/{label}": values for label, values in PARTS[part]()}
    return json.loads(json.dumps(entries), parse_float=lambda text: round(float(text), 7))


def leaves(tree: Any, path: str = "") -> dict[str, Any]:
    if not isinstance(tree, dict | list):
        return {path[1:]: tree}
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {name: leaf for key, branch in branches for name, leaf in leaves(branch, f"{path}/{key}").items()}


def moved(then: Any, now: Any) -> dict[str, tuple[Any, Any]]:
    """Every value that differs, is new or has gone."""

    def is_same(one: Any, other: Any) -> bool:
        are_numbers = isinstance(one, float) and isinstance(other, float)
        return math.isclose(one, other, abs_tol=TOLERANCE) if are_numbers else one == other

    old, new = leaves(then), leaves(now)
    pairs = {path: (old.get(path, "absent"), new.get(path, "absent")) for path in old | new}
    return {path: pair for path, pair in pairs.items() if not is_same(*pair)}


def stored(part: str) -> dict[str, Any]:
    return {label: values for label, values in json.loads(FILE.read_text()).items() if label.startswith(f"{part}/")}
