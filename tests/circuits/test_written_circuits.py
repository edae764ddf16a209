"""A circuit that we write gives the reported numbers when it is read back with no flags.

The levels, the flags about circuits and the suffixes are taken from the product, so a new one is tested or fails here.
"""

import json
import random
import re
from pathlib import Path
from typing import get_args, get_type_hints

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from circuit_assay.common.circuits.files import OTHER_READERS
from circuit_assay.common.cli.circuits import EXPORT_FLAGS
from circuit_assay.common.evaluation.running.runner import discover_flags
from circuit_assay.common.evaluation.scripts import all_scripts, find_script
from circuit_assay.common.levels import LEVELS
from circuit_assay.common.settings import Settings
from circuit_assay.common.units.graph import Graph
from testbed.dictionaries import WIDTH, saelens
from testbed.planted import claim

pytestmark = pytest.mark.usefixtures("brief_training")

NAMES = ("Mary", "John", "Anna", "Paul", "Lucy", "Mark", "Kate", "Eric", "Amy", "Tom")
GRAPH = Graph.uniform(3, 4)
DICTIONARIES = {"res": "blocks.1.hook_resid_pre", "mlp": "blocks.2.hook_mlp_out"}
RANKED = [name for name, level in LEVELS.items() if level.ranks_units]
READABLE = (".yaml", ".json")
NEEDS_NO_CIRCUIT = next(script for script in all_scripts().values() if getattr(script, "circuit", "") == "unused")
# --n-null sets the control, --faithfulness the search, and --any-model only permits. None is a part of the claim.
# --pins needs an attribution graph, whose export test_attribution_graphs.py reads back.
OTHER_FLAGS = {"n_null", "faithfulness", "any_model", "pins"}
FLAGS = set(find_script("faithfulness").flags) - set(NEEDS_NO_CIRCUIT.flags) - OTHER_FLAGS


def claim_at(level):
    """It has roles, positions, pathways, edges and a free unit. No level but that of latents follows from its form."""
    if level == "directions":
        early = {"file": "v.npy", "key": "0", "site": "blocks.*.hook_mlp_out", "position": ["name", "end"]}
        late = {"values": [[1] * WIDTH, list(range(WIDTH))], "site": "blocks.1.hook_resid_post", "position": "end"}
        return {"directions": {"early": early, "late": late}, "level": level}
    early, late, free = {
        "heads": ("L0H0,L0H2,MLP0", "L1H1,L1H2,L2H0,L2H3", "L1H3"),
        "nodes": ("L0H0,L0H2", "L1H1,L2H0,L2H3", "MLP1"),
        "edges": ("L0H0,L0H2,MLP0", "L1H1,L2H0", "embed->L1H1.q"),
        "neurons": ("L0N1,L0N5,L0N7,L0N20", "L2N0,L2N3,L2N9", "L1N2"),
        "features": ("res/0,res/1,res/2,res/5,res/error", "mlp/0,mlp/4,mlp/7", "mlp/30"),
    }[level]
    document = claim({"early": early, "late": late}, "early -> late k v", "late -> logits")
    document["roles"]["early"]["position"], document["roles"]["late"]["position"] = ["name", "end"], "end"
    document |= {"level": level, "free": [free]}
    if level == "features":
        return document | {"dictionaries": {name: name for name in DICTIONARIES}, "errors": "ablate"}
    return document if level == "neurons" else document | {"edges": ["embed->L0H0.v", "embed->L0H2", "L0H0->L1H1.q"]}


def choices(flag):
    return get_args(get_args(get_type_hints(Settings)[flag])[0])


def overridden(flag, number):
    """One of a flag's choices, against a file that makes another."""
    given, written = (choices(flag)[(number + step) % len(choices(flag))] for step in range(2))
    return {flag: written}, {flag: [given]}


def scored(level, _):
    rng, units = random.Random(0), LEVELS[level].universe(GRAPH)
    document = dict.fromkeys(claim_at(level)) | {"scores": {str(unit): rng.random() for unit in units}}
    return document, {"top_edges": [12]}


# For a level and a number, what changes in the file and the flags that are given. None does not apply to the level.
BESIDE_A_FILE = {
    "circuit": lambda level, _: ({}, {}),
    "level": lambda level, _: ({"level": None}, {"level": [level]}),
    "positions": lambda level, number: overridden("positions", number),
    "errors": lambda level, number: overridden("errors", number) if level == "features" else None,
    "dictionary": lambda level, _: (
        ({"dictionaries": {"res": "mlp"}}, {"dictionary": [f"{name}={name}" for name in DICTIONARIES]})
        if level == "features"
        else None
    ),
}
OF_VECTOR = {"vector": ["v.npy"], "vector_key": ["1"], "site": ["blocks.1.hook_resid_pre"], "at": ["name"]}
IN_PLACE_OF_A_CLAIM = {
    "top_edges": lambda level, number: scored(level, number) if level in ("nodes", "edges") else None,
    "heads": lambda level, _: (None, {"heads": ["L0H0,L1H1,L2H3"], "level": [level]}) if level == "edges" else None,
    "vector": lambda level, _: (None, OF_VECTOR | {"positions": ["declared"]}) if level == "directions" else None,
}


def cases():
    """Each flag overrides the file in turn with each of its choices, or stands in place of the file's claim."""
    for level in LEVELS:
        for number in range(max(len(choices(flag)) for flag in ("positions", "errors"))):
            yield pytest.param(level, list(BESIDE_A_FILE.values()), number, id=f"{level}-flags{number}")
        for name, change in IN_PLACE_OF_A_CLAIM.items():
            if change(level, 0):
                yield pytest.param(level, [change], 0, id=f"{level}-{name}")


def as_words(flags):
    return [f"--{name.replace('_', '-')}={value}" for name, values in flags.items() for value in values]


def claim_flags(level, changes, number):
    document, flags = claim_at(level), {}
    for in_file, given in filter(None, (change(level, number) for change in changes)):
        document, flags = in_file if in_file is None else document | in_file, flags | given
    if document is None:
        return flags
    Path("claim.json").write_text(json.dumps(document))
    return flags | {"circuit": ["claim.json"]}


@pytest.fixture(scope="module")
def place(tiny_folder, tmp_path_factory):
    """A random model has a clear gap only for the answers that the twin moves most."""
    folder, rng, rows = tmp_path_factory.mktemp("written"), random.Random(0), []
    model, tokenizer = (kind.from_pretrained(tiny_folder("gpt2")) for kind in (AutoModelForCausalLM, AutoTokenizer))
    for _ in range(18):
        names = rng.sample(NAMES, 4)
        texts = ["When {} and {} went to".format(*two) for two in (names[:2], names[2:])]
        with torch.no_grad():
            clean, twin = (model(torch.tensor([tokenizer.encode(f"<s>{text}")])).logits[0, -1] for text in texts)
        change = (clean - twin)[: len(tokenizer)]
        rows.append(f"{texts[0]},{texts[1]},{change.argmax()},{change.argmin()},{names[1]},{len(rows) % 2}")
    (folder / "prompts.csv").write_text(
        "\n".join(["clean,corrupt,correct_idx,incorrect_idx,position:name,variable:half", *rows])
    )
    directions = torch.cat([sign * torch.eye(20, WIDTH, dtype=torch.float64) for sign in (1, -1)])
    for name, site in DICTIONARIES.items():
        saelens(folder / name, site, weights={"W_enc": directions.T, "W_dec": directions})
    np.save(folder / "v.npy", np.random.default_rng(0).normal(size=(2, WIDTH)))
    (folder / "elsewhere").mkdir()
    return folder


@pytest.fixture
def call(cli, place, tiny_folder, fixed_folders, monkeypatch):
    fixed_folders.setdefault(tiny_folder("gpt2"), {})
    monkeypatch.chdir(place)

    def succeeded(command, *words):
        prompts = [] if command == "export" else ["--prompts", "prompts.csv", "--dtype", "float64", "--bos"]
        status, out, err = cli(command, *words, "--model", tiny_folder("gpt2"), *prompts)
        assert status == 0, err
        return out, err

    return succeeded


@pytest.fixture
def result(call):
    def of(metric, *words):
        (found,) = json.loads(call("run", metric, *words, "--n-null", 0, "--no-cache", "--json")[0])["results"]
        assert found["value"] is not None, found["reason"]
        return found

    return of


def test_every_flag_about_circuits_is_exercised():
    assert BESIDE_A_FILE.keys() | IN_PLACE_OF_A_CLAIM.keys() | OF_VECTOR.keys() == FLAGS and set(EXPORT_FLAGS) >= FLAGS


@pytest.mark.parametrize(("level", "changes", "number"), list(cases()))
def test_an_exported_circuit(call, result, level, changes, number):
    def numbers(*words):
        found = result("faithfulness", *words)
        kept = {key: found["quantities"][key] for key in ("necessity", "kl", "n_units")}
        return kept | {key: found[key] for key in ("value", "level", "positions")} | {"free": str(found["free"])}

    words = as_words(claim_flags(level, changes, number))
    reported = numbers(*words)
    assert (reported["level"], reported["positions"] == "declared") == (level, "--positions=declared" in words)
    # The first case has declared positions, which are the most to lose.
    for suffix in READABLE[number:]:
        call("export", *words, "--out", file := f"elsewhere/exported{suffix}")
        assert numbers("--circuit", file) == pytest.approx(reported, abs=1e-9)


@pytest.mark.parametrize(("level", "changes", "number"), [one for one in cases() if one.values[0] in RANKED])
def test_a_repaired_circuit(result, level, changes, number):
    file = f"elsewhere/mended{READABLE[number % 2]}"
    Path(file).unlink(missing_ok=True)
    reported = result("diagnose", *as_words(claim_flags(level, changes, number)), "--repair", file)
    again = result("faithfulness", "--circuit", file)
    assert (again["level"], again["n_prompts"]) == (level, reported["n_prompts"])
    assert again["value"] == pytest.approx(reported["value"], abs=1e-9)


@pytest.mark.parametrize(
    ("level", "words", "suffix"),
    [
        *((level, [], suffix) for level in RANKED for suffix in READABLE),
        ("heads", ["--roles"], ".yaml"),
        ("heads", ["--size", 5], ".json"),
    ],
)
def test_a_discovered_circuit(call, result, monkeypatch, level, words, suffix):
    changes = (
        BESIDE_A_FILE[flag](level, READABLE.index(suffix)) for flag in sorted(BESIDE_A_FILE.keys() & discover_flags())
    )
    flags = {name: values for _, given in filter(None, changes) for name, values in given.items()}
    file = f"elsewhere/found{suffix}"
    said = " ".join(" ".join(call("discover", *as_words(flags), *words, "--faithfulness", 0.4, "--out", file)).split())
    figures = r"and (-?\d+)% on others", r"they keep (-?\d+)%", r"keep (-?\d+)% of the effect on these"
    reported = next(found for pattern in figures if (found := re.search(pattern, said)))
    if "Discovery uses all" in said:  # so its figure is of prompts on which a run would refuse the circuit
        monkeypatch.setattr(
            "circuit_assay.common.evaluation.running.claims.apart_from", lambda experiment, _: experiment
        )
    again = result("faithfulness", "--circuit", file)
    assert (again["level"], f"{100 * again['value']:z.0f}") == (level, reported[1])


@pytest.mark.parametrize(("method", "suffix"), [("mean-difference", ".yaml"), ("das", ".json")])
def test_a_discovered_direction(call, result, method, suffix):
    words = "--site", "blocks.*.hook_resid_post", "--at", "end", "--method", method, "--variable", "half"
    out, _ = call("discover", *words, "--out", file := f"elsewhere/direction{suffix}")
    (row,) = (line.split() for line in out.splitlines() if "written" in line)
    assert (f"{result('mediation_v2', '--circuit', file)['value']:.3f}", out.count("[")) == (row[1], 2 * GRAPH.n_layers)


@pytest.mark.parametrize("command", [["export", "--out"], ["discover", "--out"], ["run", "diagnose", "--repair"]])
def test_a_name_is_refused_or_read_back(cli, on_chain, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    claimed = [] if command[0] == "discover" else ["--heads", "L0H0,L1H0,L2H0"]
    for name in ("ioi", "auto", "c.YML", "c.TXT", *(f"c{suffix}" for suffix in OTHER_READERS)):
        status, _, err = cli(*command, name, *claimed, *(on_chain[:2] if command[0] == "export" else on_chain))
        if status:
            assert (status, "End it in .yaml or .json" in err, Path(name).exists()) == (2, True, False)
        else:
            _, out, _ = cli("run", "faithfulness", *on_chain, "--circuit", name, "--n-null", 0, "--json")
            (found,) = json.loads(out)["results"]
            assert (found["circuit"] != "auto", found["value"]) == (True, pytest.approx(1))
