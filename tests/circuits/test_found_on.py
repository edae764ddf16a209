"""A circuit is not tested on the prompts that it was found on."""

import json
import shutil
from pathlib import Path

import pytest

import circuit_assay
from circuit_assay.common.experiment.found_on import as_found_on
from circuit_assay.common.models.loading import load_model
from testbed import planted
from tests.helpers import MIXED, experiment, near

ROWS = [*planted.rows()[:23], planted.rows()[23] | {"clean": "maybe w11 w1 ?"}]
TEMPLATE = "<s>{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}\n{% endfor %}<|assistant|>\n"


def rare():
    """L0H0 carries the whole effect, except after `maybe`, where L1H1 adds as much again."""
    model = planted.Planted(tokens={"maybe": {"cue": 1, "rare": 1}}).head(0, 0, "cue", "out", at=planted.CUE)
    return model.head(1, 1, "rare", "out", at=planted.CUE)


@pytest.fixture
def on_rare(plant_folder):
    return {"model": plant_folder(rare), "dtype": "float64"}


@pytest.fixture
def found(on_rare):
    """L0H0, from the last 12 rows."""
    return circuit_assay.discover(prompts=ROWS[12:], size=1, **on_rare)


@pytest.mark.parametrize("rows", [ROWS, ROWS[::-1]])
def test_its_prompts_are_left_out_in_any_order(on_rare, found, rows):
    (result,) = circuit_assay.run("faithfulness", prompts=rows, circuit=found, n_null=0, **on_rare)["results"]
    assert (result["value"], result["n_prompts"]) == (near(1), 12)
    assert "found on 12 of the 24 prompts" in result["warnings"][0]


def test_with_none_left_it_is_refused(on_rare, found):
    with pytest.raises(ValueError, match="found on these very prompts"):
        circuit_assay.experiment(prompts=ROWS[12:], circuit=found, **on_rare)
    others = circuit_assay.experiment(prompts=ROWS, circuit=found, **on_rare)
    assert [others.measure(name, n_null=0).outcome for name in ("cate", "a06")] == ["pass", "pass"]


def test_every_file_keeps_them(cli, on_chain, tmp_path):
    files = [tmp_path / name for name in ("found.json", "again.yaml", "graph.json")]
    assert cli("discover", *on_chain, "--out", files[0])[0] == 0
    for file, out in zip(files, [*files[1:], tmp_path / "last.yaml"], strict=True):
        _, printed, said = cli("run", "pse", *on_chain, "--circuit", file, "--n-null", 0, "--json")
        assert (json.loads(printed)["results"][0]["n_prompts"], "left out" in said) == (12, True)
        assert cli("export", *on_chain[:2], "--circuit", file, "--out", out)[0] == 0


def test_a_digest_is_the_same_with_bos_and_in_a_chat(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder("gpt2"), tmp_path / "chat")
    Path(folder, "chat_template.jinja").write_text(TEMPLATE)
    model = load_model(str(folder), device="cpu")
    ways = {"bos": True}, {"bos": False}, {"chat": True}, {"chat": True, "system": "Say Hello.", "prefill": "To"}
    subjects = (experiment(model, MIXED, "L0H0", **flags) for flags in ways)
    first, *others = (as_found_on(subject.circuit, subject).found_on for subject in subjects)
    assert len(first) == 2 * len(MIXED) and others == [first] * 3


def test_with_circuit_leaves_them_out_and_brings_them_back(on_rare, found):
    apart = circuit_assay.experiment(prompts=ROWS, heads="L0H0", **on_rare).with_circuit(found)
    for subject in (apart, circuit_assay.experiment(prompts=ROWS, circuit=found, **on_rare)):
        results = [one.measure("faithfulness", n_null=0) for one in (subject, subject.with_circuit("L0H0"))]
        assert [result.value for result in results] == near([1, 24 / 25])
        assert [any("left out" in warning for warning in result.warnings) for result in results] == [True, False]


def test_a_comparison_leaves_out_the_other_circuits_too(on_rare, found, saved):
    flags = {"prompts": ROWS, "heads": "L0H0,L1H1", "against": saved("other.json", json.dumps(found))}
    (result,) = circuit_assay.run("compare", **flags, **on_rare)["results"]
    assert (result["value"], result["n_prompts"]) == (near(0), 12) and "left out" in result["warnings"][-1]
