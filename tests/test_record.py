"""Numbers, flags and Python names against the releases'. A number may differ only where it has been corrected since."""

import inspect
import json
from fnmatch import fnmatchcase
from operator import attrgetter

import pytest

import circuit_assay
import planted
import record
import record_flags
import record_levels
from helpers import ROOT

DATA = ROOT / "tests" / "data"
RECORD, OF_LEVELS = (json.loads((DATA / name).read_text()) for name in ("record.json", "record_levels.json"))
# Each is held to its right value by a test of its own.
CORRECTED = (
    # Each claim draws its own random circuits, and a protocol ranks them.
    *(f"*/null/{name}" for name in ("mean", "p95", "p_value", "values/*")),
    "verdicts/*/p_value",
    *(
        f"results/{name} on relay/{part}"
        for name in ("pairwise_synergy", "shapley_interactions", "priming", "garden_path")
        for part in ("value", "ci/*", f"quantities/{name}", f"intervals/{name}/*")
    ),
    # A user's stimuli are taken in a seeded order, so the bootstrap's draws and the null's first 16 items are others.
    *(
        f"results/{name} on relay/{part}"
        for name in ("priming", "garden_path", "binding_theory", "animacy")
        for part in ("ci/*", "intervals/*", "null/circuit_value")
    ),
    "results/sigma_ablation on relay/[vcqi]*",
    "results/sigma_ablation on relay/null/circuit_value",
    "results/logit_diff on relay/*direct_*",
    "results/cate on relay/*/effect_per_stratum/*",
    "results/iia_variants on relay/positions",
)
# Edges of equal effect are ranked by their rounding, which differs between processors and versions of torch.
UNSTEADY = ("results/atp_star on relay/*/rank_agreement*",)
CORRECTED_AT_LEVELS = ("features zero ablation/*",)  # the first token is left alone


def without(values, patterns):
    return {path: value for path, value in values.items() if not any(fnmatchcase(path, one) for one in patterns)}


def leaves(tree, path=""):
    if not isinstance(tree, dict | list):
        return {path[1:]: tree}
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {name: leaf for key, branch in branches for name, leaf in leaves(branch, f"{path}/{key}").items()}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("record"))
        yield {label: (script, flags) for label, script, flags in record.runs()}


@pytest.mark.parametrize("label", RECORD)
def test_numbers_and_keys_are_as_recorded(runs, label):
    then, now = dict(RECORD[label]), record.recorded(*runs[label])
    for part, keys in then.pop("keys").items():
        assert set(keys) <= set(now["keys"][part])
    kept, found = without(leaves(then), CORRECTED + UNSTEADY), leaves(now)
    assert {path: found.get(path, "absent") for path in kept} == pytest.approx(kept, abs=1e-5)
    assert {path for path in leaves(then) if "/intervals/" not in path} <= leaves(now).keys()


@pytest.mark.parametrize("family", OF_LEVELS)
def test_given_circuits_have_their_recorded_values_at_every_level(family, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record_levels.write_dictionaries()
    now = leaves(record_levels.record_of(family))
    kept = without(leaves(OF_LEVELS[family]), CORRECTED_AT_LEVELS)
    assert {path: now.get(path, "absent") for path in kept} == pytest.approx(kept, abs=1e-5)


def test_every_released_command_has_its_flags():
    released = json.loads((DATA / "flags.json").read_text())
    lost = {command: set(flags.split()) - set(record_flags.flags_of(command)) for command, flags in released.items()}
    assert lost == {command: set() for command in released}


def test_flags_have_their_released_defaults(plant_folder):
    released = json.loads((DATA / "format_1" / "levels" / "heads.result.json").read_text())["config"]
    given = {"model": plant_folder(planted.chain), "prompts": planted.rows(), "heads": "L0H0", "dtype": "float64"}
    config = circuit_assay.run("mediation_v2", **given)["config"]
    about_that_run = {*given, "circuit", "circuits", "no_cache", "in_memory", "prompts_sha256", "files_sha256"}
    kept = {key: value for key, value in released.items() if key not in about_that_run}
    assert {key: config.get(key, "absent") for key in kept} == kept


def test_the_documented_python_names_exist_and_take_their_keywords(start):
    experiment = start(planted.chain, heads=None, circuit=planted.chain_claim(), n_null=0)
    owners = {
        "circuit_assay": circuit_assay,
        "experiment": experiment,
        "role": experiment.roles[0],
        "run": experiment.clean,
        "result": experiment.measure("mediation"),
    }
    for owner, names in json.loads((DATA / "names.json").read_text()).items():
        for name, keywords in names.items():
            found = attrgetter(name)(owners[owner])
            if keywords:
                inspect.signature(found).bind_partial(**dict.fromkeys(keywords.split()))
