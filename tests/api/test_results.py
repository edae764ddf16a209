"""What `measure` returns: arrays, frames, plots, HTML and pickles."""

import io
import json
import pickle
import pickletools

import numpy as np
import pytest

import circuit_assay
from testbed import ROOT, planted
from tests.helpers import near

MARKUP = "<script>alert(1)</script>$\\bad{$"


@pytest.fixture(scope="module")
def subject(plant_folder):
    circuit = planted.claim({"direct": "L0H0", MARKUP: "L0H1"}) | {"name": MARKUP}
    model = plant_folder(planted.cancellation)
    return circuit_assay.experiment(model=model, dtype="float64", prompts=planted.rows(), circuit=circuit)


def test_per_prompt_shows_what_the_mean_hides(subject):
    result, signs = subject.measure("mediation_v2"), np.resize([-1, 1], 24)
    arrays = result.per_prompt
    assert result.quantities["nie_per_head"] == near({"L0H0": 4, "L0H1": 0})
    assert arrays["nie_per_head"] == near(np.stack([np.full(24, 4), 4 * signs], axis=1))
    assert (arrays["clean_score"], arrays["twin_score"]) == (near(2 + 4 * signs), near(np.full(24, -2)))
    assert arrays["joint_prop_mediated"] == near(1 + signs)


def test_editing_an_array_changes_no_later_result(subject):
    for array in subject.measure("mediation_v2").per_prompt.values():
        array *= 0
    again = subject.measure("mediation_v2")
    assert (again.value, again.per_prompt["clean_score"].mean()) == near((1, 2))


def test_frames_by_number_head_and_prompt(subject):
    result = subject.measure("mediation_v2")
    numbers, heads, prompts = result.to_frame(), result.to_frame("head"), result.to_frame("prompt")
    assert numbers.set_index(["quantity", "item"]).value["nie_per_head", "L0H0"] == near(4)
    assert list(heads.loc["L0H0", ["nie", "nie_ci_low", "nie_ci_high"]]) == near([4, 4, 4])
    assert list(prompts.loc[1, ["clean", "corrupt", "clean_score"]]) == ["on w1 w0 ?", "off w1 w0 ?", near(6)]
    with pytest.raises(ValueError, match="head"):
        result.to_frame("heads")


def test_a_protocol_holds_its_metrics(subject):
    protocol = subject.measure("a06")
    assert (protocol.value, list(protocol)) == (None, ["mediation", "mediation_v2", "pse"])
    assert protocol.outcome == protocol.to_dict()["protocols"][0]["verdict"]
    assert protocol["mediation_v2"].quantities == subject.measure("mediation_v2").quantities
    assert protocol.per_prompt["mediation_v2"].mean() == near(1)
    assert protocol.to_frame("head")["mediation_v2.nie"]["L0H0"] == near(4)
    with pytest.raises(KeyError, match="mediation"):
        protocol["mediatoin"]


def test_a_result_without_a_value_says_why_in_every_form(subject):
    result = subject.measure("path_patching")
    assert (result.value, result.ci, result.outcome) == (None, None, "not_applicable")
    assert all("pathway" in text for text in (result.reason, repr(result), result._repr_html_()))
    with pytest.raises(ValueError, match="pathway"):
        result.plot()


@pytest.mark.parametrize(
    ("name", "shown"), [("mediation_v2", "L0H1"), ("role_ablation", "alert(1)"), ("a06", "Path-specific effects")]
)
def test_it_draws_and_renders_itself_and_names_stay_text(subject, name, shown):
    result, drawn = subject.measure(name), io.StringIO()
    result.plot().savefig(drawn, format="svg")
    assert shown in drawn.getvalue()
    assert ("<script>" in result._repr_html_(), "&lt;script&gt;" in result._repr_html_()) == (False, True)


@pytest.mark.parametrize("name", ["mediation_v2", "a06"])
def test_a_pickle_names_nothing_internal_and_comes_back_whole(subject, name):
    result = subject.measure(name)
    stored = pickle.dumps(result)
    assert not [text for _, text, _ in pickletools.genops(stored) if "circuit_assay." in str(text)]
    again = pickle.loads(stored)
    assert (again.to_dict(), again.to_frame("prompt").equals(result.to_frame("prompt"))) == (result.to_dict(), True)


def test_a_stored_pickle_opens_whole():
    result = pickle.loads((ROOT / "tests" / "data" / "format_1" / "result.pickle").read_bytes())
    assert (result.name, result["mediation_v2"].value, result.outcome) == ("a06", near(0.9), "pass")
    assert result["mediation_v2"].per_prompt["nie_per_head"] == near(np.tile([2.4, 1.2], (24, 1)))
    assert result.to_frame("prompt").clean[0] == "on w0 w0 ?"


def test_its_dictionary_is_a_result_file(subject, cli, saved):
    status, out, _ = cli("report", saved("r.json", json.dumps(subject.measure("a06").to_dict(), allow_nan=False)))
    assert (status, "mediation_v2" in out) == (0, True)
