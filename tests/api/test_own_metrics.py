"""A user's own metric or protocol, as a function or a script."""

import importlib
import json
import os
import shutil
import sys

import numpy as np
import pytest
from scipy import stats

import circuit_assay as ca
from testbed import planted
from tests import processes
from tests.helpers import near

SCRIPT = '''"""Cost of zeroing"""
from circuit_assay import Fill, above, main, metric
from beside import SCALE

@metric("zeroing", passes=above(0.5))
def measure(experiment):
    return SCALE * experiment.noising(experiment.sites(), Fill.ZERO)

if __name__ == "__main__":
    main(measure)
'''


@pytest.fixture
def script(saved, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    (tmp_path / "mine").mkdir()
    saved("mine/beside.py", "SCALE = 1")
    yield saved("mine/zeroing.py", SCRIPT).relative_to(tmp_path)
    sys.modules.pop("beside", None)


def lost_score(experiment):
    return experiment.clean.score - experiment.clean.patch(experiment.sites(), experiment.twin).score


def test_a_plain_function_gets_students_interval(start):
    # With two values, the ends of one interval move in steps of 1/3, so the mean of several is compared.
    result, *_ = results = [start(planted.cancellation, "L0H1", seed=s, n_null=0).measure(lost_score) for s in range(5)]
    terms = np.resize([-4, 4], 24)
    assert (result.name, result.per_prompt["lost_score"]) == ("lost_score", near(terms))
    assert np.mean([one.ci for one in results], axis=0) == pytest.approx(
        stats.t.interval(0.95, 23, 0, stats.sem(terms)), abs=0.15
    )


def test_it_gets_a_null_that_tells_the_right_head_from_an_idle_one(start):
    right = start(planted.shares, "L0H0,L1H1", n_null=99)
    result, idle = right.measure(lost_score), right.with_circuit("L0H5,L1H5").measure(lost_score)
    assert set(np.round(result.to_dict()["results"][0]["null"]["values"], 3)) <= {0, 1.2, 2.4, 3.6}
    assert (result.value, result.p_value <= 0.05, idle.value, idle.p_value) == (near(3.6), True, near(0), 1)


def test_details_thresholds_and_a_protocol_of_ones_own(start):
    @ca.metric(passes=ca.below(0.5))
    def left_over(experiment):
        each = {head: experiment.noising(experiment.sites(head)) for head in experiment.units}
        return ca.Measurement(
            1 - ca.across(np.sum, each.values()), {"heads": np.int64(len(each))}, tables=[ca.Table("head", share=each)]
        )

    subject = start(planted.shares, "L0H0,L1H1,L2H2", n_null=99)
    result = subject.measure(left_over)
    assert (result.outcome, result.quantities["heads"], result.p_value <= 0.05) == ("pass", 3, True)
    assert dict(result.to_frame("head").share) == near({"L0H0": 0.6, "L1H1": 0.3, "L2H2": 0.1})
    protocol = ca.Protocol(
        "mine", "Both", [(left_over, ca.below(0.5)), (ca.load_metric("05_mediation"), ca.above(0.5))]
    )
    assert [e.measure(protocol).outcome for e in (subject, subject.with_circuit("L1H1"))] == ["pass", "fail"]


def test_its_exception_is_raised_and_a_refusal_is_a_result(start):
    def refusing(experiment):
        raise ca.NotApplicable("It needs roles.")

    subject = start(planted.shares)
    assert (subject.measure(refusing).outcome, subject.measure(refusing).reason) == (
        "not_applicable",
        "It needs roles.",
    )
    with pytest.raises(ZeroDivisionError):
        subject.measure(lambda experiment: 1 / 0)
    with pytest.raises(TypeError, match="has no interval"):
        subject.measure(lambda experiment: float(experiment.gap))


def test_a_function_with_a_built_in_name_neither_reads_nor_fills_the_cache(on_chain, plant_folder):
    flags = {"model": plant_folder(planted.chain), "prompts": on_chain[-1], "heads": "L1H0", "n_null": 0}
    scripts = "mediation", ca.metric("mediation")(lost_score), "mediation"
    assert [ca.run(script, **flags)["results"][0]["value"] for script in scripts] == near([1, 4, 1])


def test_a_script_takes_the_usual_flags_and_an_edit_beside_it_is_noticed(cli, on_chain, script, saved):
    def run():
        flags = "--heads", "L0H0,L1H0,L2H0", "--n-null", 19, "--json", "--check"
        status, out, _ = cli("run", f"./{script}", *on_chain, *flags)
        (result,), cached = json.loads(out)["results"], json.loads(out)["provenance"]["cached_results"]
        return status, result["outcome"], result["title"], result["value"], result["null"]["n"], cached

    # Any random circuit that breaks the chain costs as much, so meeting the threshold is no pass.
    assert run() == (1, "report", "Cost of zeroing", near(1), 19, 0)
    saved("mine/beside.py", "SCALE = 0.25")
    assert run() == (1, "fail", "Cost of zeroing", near(0.25), 19, 0)


@pytest.fixture
def scaled(on_chain, script):
    """The script's value, which is its helper's SCALE."""

    def run(file=script):
        report = ca.run(file, model=on_chain[1], prompts=on_chain[-1], heads="L1H0", n_null=0)
        return report["results"][0]["value"]

    return run


@pytest.mark.parametrize(
    "files",
    [
        {"beside.py": "SCALE = 1"},
        {
            "beside.py": "from parts import SCALE",
            "parts/__init__.py": "from .b import SCALE",
            "parts/b.py": "SCALE = 1",
        },
        {"beside.py": "from bare.deep import b\nSCALE = b.SCALE", "bare/deep/b.py": "SCALE = 1"},
    ],
)
def test_a_helper_that_is_edited_between_two_runs_is_imported_anew(scaled, script, files):
    for name, text in files.items():
        (last := script.parent / name).parent.mkdir(parents=True, exist_ok=True)
        last.write_text(text)
    assert scaled() == near(1)
    written = last.stat().st_mtime_ns
    last.write_text("SCALE = 2")
    os.utime(last, ns=(written, written))  # as within one second, where Python would trust its bytecode
    assert scaled() == near(2)


def test_two_scripts_have_each_their_own_helper_of_one_name(scaled, script):
    other = shutil.copytree(script.parent, script.parent.with_name("other"))
    (other / "beside.py").write_text("SCALE = 3")
    assert [scaled(), scaled(other / script.name)] == near([1, 3])


def test_a_helper_that_the_user_imported_is_left_alone_and_nothing_is_cached(scaled, script, monkeypatch, cache_folder):
    monkeypatch.syspath_prepend(script.parent.resolve())
    beside = importlib.import_module("beside")
    beside.SCALE = 5
    assert scaled() == near(5)
    (script.parent / "beside.py").write_text("SCALE = 0.25")
    importlib.reload(beside)
    assert (scaled(), list(cache_folder.iterdir())) == (near(0.25), [])


def test_a_protocol_of_ones_own_is_not_cached_although_its_metrics_are_built_in(scaled, saved, cache_folder):
    text = "from circuit_assay import *\nPROTOCOL = Protocol('mine', None, [(load_metric('cate'), above(0))])"
    assert (scaled(saved("mine/table.py", text)), list(cache_folder.iterdir())) == (near(1), [])


@pytest.mark.usefixtures("jobs_in_process")
def test_a_script_runs_alone_and_in_a_sweep(cli, on_chain, script, tmp_path):
    flags = *on_chain[2:], "--heads", "L1H0", "--n-null", "0"
    alone = processes.finished(script, *on_chain[:2], *flags, "--json")
    assert cli("sweep", "--models", on_chain[1], "--metrics", script, *flags, "--out-dir", "out")[0] == 0
    reports = [json.loads(text) for text in (alone.stdout, *(f.read_text() for f in tmp_path.glob("out/*.json")))]
    assert [(r["results"][0]["value"], r["config"]["script_file"]) for r in reports] == [(near(1), str(script))] * 2
    (script.parent / "beside.py").write_text("SCALE = 2")
    assert "0 of 1 jobs" in cli("sweep", "--models", on_chain[1], "--metrics", script, *flags, "--out-dir", "out")[2]


def test_rerun_runs_a_results_script_only_when_asked(cli, on_chain, script, saved):
    cli("run", script, *on_chain, "--heads", "L1H0", "--n-null", 0, "--out", "r.json")
    saved("mine/zeroing.py", f"{SCRIPT}\nopen('ran', 'w').close()")
    status, _, err = cli("rerun", "r.json")
    assert (status, "--script" in err, (script.parent.parent / "ran").exists()) == (2, True, False)
    status, out, _ = cli("rerun", "r.json", "--script", script, "--check")
    assert (status, "zeroing.py has changed" in out, (script.parent.parent / "ran").exists()) == (0, True, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "has 0 metrics"),
        ("\nimport nothing_of_this_name", "line 2: ModuleNotFoundError"),
        ("def measure(:", "SyntaxError"),
        ("from circuit_assay import metric\nmeasure = metric(passes=0.5)(len)", "above(X)"),
    ],
)
def test_a_faulty_script_gets_one_message(cli, saved, text, message):
    status, _, err = cli("run", saved("faulty.py", text))
    assert (status, message in err, "Traceback" in err) == (2, True, False)
