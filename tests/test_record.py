"""Numbers, flags and Python names against the releases'."""

import inspect
import json
from operator import attrgetter

import pytest

import circuit_assay
from testbed import ROOT, planted, record
from testbed.flags import flags_of

DATA = ROOT / "tests" / "data"


@pytest.mark.parametrize("part", record.PARTS)
def test_every_number_is_as_recorded(part):
    assert record.moved(record.stored(part), record.recorded(part)) == {}


def test_a_report_has_every_released_key(start):
    released = json.loads((DATA / "format_1" / "0.2.0" / "review.result.json").read_text())
    now = start(planted.chain, n_null=1).review().to_dict()
    for part in ("provenance", "config"):
        assert released[part].keys() - {"prompts_sha256"} <= now[part].keys()
    for part in ("results", "reviews"):
        assert released[part][0].keys() <= now[part][0].keys()


def test_every_released_command_has_its_flags():
    released = json.loads((DATA / "flags.json").read_text())
    lost = {command: set(flags.split()) - set(flags_of(command)) for command, flags in released.items()}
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
