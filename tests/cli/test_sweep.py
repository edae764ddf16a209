"""Sweeps, here and against stand-ins for Slurm. Those that a test starts as a process have real jobs."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from functools import partial

import pytest

from circuit_assay.common.sweep.jobs import command_for
from testbed import ROOT, planted
from tests.helpers import near


@pytest.fixture
def grid(on_chain, plant_folder, tmp_path):
    models = [plant_folder(planted.chain), plant_folder(planted.shares)]
    flags = {"prompts": str(on_chain[-1]), "heads": ["L0H0"], "dtype": "float64", "n-null": 2, "no_cache": True}
    (tmp_path / "grid.yaml").write_text(json.dumps({"models": models, "metrics": ["mediation", "a06"], "flags": flags}))
    return "sweep", str(tmp_path / "grid.yaml"), "--out-dir", str(tmp_path / "out")


def summary(folder):
    rows = csv.DictReader((folder / "out" / "summary.csv").open())
    return [float(row["value"]) for row in rows if row["metric"] == "mediation"]


@pytest.mark.usefixtures("jobs_in_process")
def test_a_killed_sweep_does_only_what_is_missing(cli, grid, tmp_path):
    with subprocess.Popen([sys.executable, ROOT / "circuit_assay.py", *grid], start_new_session=True) as process:
        while len(list(tmp_path.glob("out/*.json"))) < 2 and process.poll() is None:
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGKILL)
    finished = {file: file.stat().st_mtime_ns for file in tmp_path.glob("out/*.json")}
    status, _, err = cli(*grid)
    assert (status, "1 of 2 jobs are already done" in err) == (0, True)
    assert finished == {file: file.stat().st_mtime_ns for file in finished}
    assert summary(tmp_path) == near([1, 1, 0.6, 0.6])
    assert "2 of 2 jobs are already done" in cli(*grid)[2]


@pytest.mark.usefixtures("jobs_in_process")
def test_a_failed_job_is_listed_and_stops_no_other(cli, grid, plant_folder, tmp_path):
    status, out, err = cli(*grid, "--models", f"{tmp_path},{plant_folder(planted.shares)}", "--jobs", 2)
    assert (status, "0.600" in out, summary(tmp_path)) == (3, True, near([0.6, 0.6]))
    assert f"Failed: {tmp_path} seed 0: Cannot load --model" in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--metrics", "psee"], "Did you mean 'pse'"),
        (["--metrics", "review"], "cannot be swept"),
        (["--seeds", "a"], "whole numbers"),
        (["--scores", "logit_diff,logits"], "score: Input should be"),
        (["--ablations", "twin,means"], "Did you mean 'mean'"),
        (["--ablations", "mean", "--metrics", "pse"], "none of these metrics takes an ablation"),
        (["--tasks", "nope"], "Unknown task"),
    ],
)
def test_a_bad_grid_is_refused_before_any_job(cli, grid, tmp_path, flags, message):
    status, _, err = cli(*grid, *flags)
    assert (status, message in err, (tmp_path / "out").exists()) == (2, True, False)


@pytest.mark.usefixtures("jobs_in_process")
def test_a_flag_that_equals_its_default_overrides_the_grid(cli, grid, plant_folder, tmp_path):
    """The grid says float64 and no cache."""
    cli(*grid, "--models", plant_folder(planted.chain), "--metrics", "pse", "--n-null", 19, "--cache")
    (config,) = (json.loads(file.read_text())["config"] for file in tmp_path.glob("out/*.json"))
    assert (config["n_null"], config["no_cache"], config["dtype"]) == (19, False, "float64")


@pytest.mark.usefixtures("jobs_in_process")
def test_results_of_other_code_are_set_aside_and_run_again(cli, grid, plant_folder, tmp_path, monkeypatch):
    """That the digest follows the source is tested with the cache, and that a copy has the same with the wheel."""

    def sweep():
        return cli(*grid, "--models", plant_folder(planted.chain), "--metrics", "mediation")[2]

    sweep()
    assert "1 of 1 jobs are already done" in sweep()
    (first,) = (file.read_text() for file in tmp_path.glob("out/*.json"))
    monkeypatch.setattr("circuit_assay.common.evaluation.running.fingerprints.of_source", lambda: "edited")
    assert "0 of 1 jobs are already done" in sweep()
    assert [file.read_text() for file in tmp_path.glob("out/outdated/*.json")] == [first]
    assert "1 of 1 jobs are already done" in sweep()


@pytest.mark.usefixtures("jobs_in_process")
def test_a_released_folder_opens_and_its_results_are_kept_when_it_is_run_again(cli, on_chain, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "tests" / "data" / "format_1" / "sweep", "out")
    released = [file.read_text() for file in tmp_path.glob("out/*.json")]
    assert "0.600" in cli("report", "out")[1]
    planted.chain().save("model")
    flags = "--prompts", "cue.csv", "--heads", "L0H0", "--dtype", "float64", "--n-null", 2, "--out-dir", "out"
    assert cli("sweep", "--models", "model", "--metrics", "mediation", *flags)[0] == 0
    assert [file.read_text() for file in tmp_path.glob("out/outdated/*.json")] == released
    assert (summary(tmp_path), "0.600" in cli("report", "out")[1]) == (near([1]), False)


@pytest.mark.usefixtures("jobs_in_process")
def test_results_of_a_hub_models_older_commit_are_run_again(cli, grid, hub, tmp_path):
    for commit, expected in (("a" * 40, 0.6), ("b" * 40, 1)):
        (hub / "refs" / "main").write_text(commit)
        assert "0 of 1 jobs" in cli(*grid, "--models", "lab/planted", "--metrics", "mediation")[2]
        assert summary(tmp_path) == near([expected])


@pytest.fixture
def jobs_run(monkeypatch):
    """Puts a shell command in the place of each local job."""

    def replace_with(script):
        def command(cell, logs):
            return ["sh", "-c", script, str(logs / f"{len(list(logs.iterdir()))}.job")]

        monkeypatch.setattr("circuit_assay.common.sweep.local.command_for", command)
        monkeypatch.setattr("circuit_assay.common.sweep.local.POLL", 0.01)

    return replace_with


def test_a_job_gets_its_whole_time_and_the_reason_names_the_limit(cli, grid, jobs_run, monkeypatch):
    monkeypatch.setattr("circuit_assay.common.sweep.local._SECONDS_PER_MINUTE", 1)
    jobs_run("exec sleep 600")
    start = time.monotonic()
    status, _, err = cli(*grid, "--minutes", 2, "--jobs", 2)
    assert (status, err.count("timed out at its limit of 2 min"), time.monotonic() - start > 2) == (3, 2, True)


def test_a_killed_job_is_said_to_be_short_of_memory(cli, grid, jobs_run):
    jobs_run("kill -9 $$")
    assert cli(*grid)[2].count("killed, most often for lack of memory") == 2


def test_local_jobs_get_one_gpu_each(cli, grid, jobs_run, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    jobs_run("echo $CUDA_VISIBLE_DEVICES")
    cli(*grid, "--jobs", 2)
    assert sorted(log.read_text() for log in tmp_path.glob("out/logs/*.log")) == ["2\n", "5\n"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_the_jobs_too(grid, tmp_path, number):
    command = [sys.executable, ROOT / "circuit_assay.py", *grid]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True, preexec_fn=heed) as sweep:
        while not list(tmp_path.glob("out/logs/*.log")) and sweep.poll() is None:
            time.sleep(0.05)
        time.sleep(0.2)
        sweep.send_signal(number)
        assert (sweep.wait(), "Traceback" in sweep.stderr.read()) == (128 + number, False)
    with pytest.raises(ProcessLookupError):
        os.killpg(sweep.pid, 0)


@pytest.fixture
def slurm_commands(tmp_path, monkeypatch):
    """Stand-ins for Slurm's programs, as shell scripts that run in `tmp_path`."""

    def install(**scripts):
        for name, script in ({"srun": "", "squeue": "", "scancel": "", "scontrol": ""} | scripts).items():
            (tmp_path / name).write_text(f"#!/bin/sh\ncd {tmp_path}\n{script}")
            (tmp_path / name).chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr("circuit_assay.common.sweep.slurm._SECONDS_BETWEEN_QUERIES", 0)
    monkeypatch.setattr("circuit_assay.common.sweep.slurm.POLL", 0.01)
    return install


SUBMIT = 'echo >> jobs; id=$(wc -l < jobs); cp "$1" seen$id; echo "Submitted batch job $id"'


def test_a_large_grid_becomes_several_arrays_and_a_suspended_job_is_waited_for(cli, grid, slurm_commands, tmp_path):
    states = "set -- CONFIGURING SUSPENDED SUSPENDED; echo >> asked; eval state=\\${$(wc -l < asked):-TIMEOUT}"
    listing = 'echo "JobID|State|NodeList"; for job in 1_0 1_1 1_2 1_3 2_0 2_1; do echo "$job|$state|n"; done'
    slurm_commands(sbatch=SUBMIT, scontrol="echo 'MaxArraySize = 4'", sacct=f"{states}\n{listing}")
    status, _, err = cli(*grid, "--executor", "slurm", "--seeds", "0,1,2")
    arrays = [re.search(r"--array=0-(\d+)", (tmp_path / f"seen{number}").read_text())[1] for number in (1, 2)]
    assert (status, arrays, err.count("timed out at its limit")) == (3, ["3", "1"], 6)


def accounts(state):
    return f'echo "JobID|State|NodeList"; echo "1_0|{state}|n"; echo "1_1|{state}|n"'


@pytest.mark.parametrize("state", ["PREEMPTED", "NODE_FAIL", "REQUEUED", "FAILED"])
def test_a_job_that_slurm_runs_again_has_not_failed(cli, grid, slurm_commands, jobs_in_process, tmp_path, state):
    """Its first attempt has left a failure behind, and the accounts go on showing how that one ended."""
    cli(*grid)
    (tmp_path / "later").mkdir()
    for result in tmp_path.glob("out/*.json"):
        result.rename(tmp_path / "later" / result.name)
    slurm_commands(
        sbatch=f"{SUBMIT}; touch out/logs/1_0_0_result.pkl out/logs/1_1_0_result.pkl",
        squeue="echo >> asked; if [ $(wc -l < asked) -lt 9 ]; then echo 1_0 1_1; else cp later/* out; fi",
        sacct=accounts(state),
    )
    status, _, err = cli(*grid, "--executor", "slurm")
    assert (status, "0 of 2 jobs are already done" in err, summary(tmp_path)) == (0, True, near([1, 1, 0.6, 0.6]))


def test_a_preempted_job_that_leaves_the_queue_has_failed_once_slurm_says_so(cli, grid, slurm_commands, tmp_path):
    slurm_commands(sbatch=SUBMIT, squeue="echo >> asked; [ $(wc -l < asked) -ge 9 ]", sacct=accounts("PREEMPTED"))
    status, _, err = cli(*grid, "--executor", "slurm")
    assert (status, err.count("Slurm ended it as PREEMPTED")) == (3, 2)
    assert len((tmp_path / "asked").read_text()) >= 9


def test_the_slurm_submission_asks_for_the_resources(cli, grid, slurm_commands, tmp_path):
    slurm_commands(sbatch='cp "$1" seen; echo "sbatch: error: no such partition" >&2; exit 1')
    passed = ["--partition=big", "--account=lab", "--qos=long", "--constraint=a100"]
    status, _, err = cli(*grid, "--executor", "slurm", *passed, "--gpus", 2, "--memory-gb", 1.5, "--minutes", 7)
    assert (status, "no such partition" in err) == (2, True)
    script = (tmp_path / "seen").read_text()
    derived = "--array=0-1", "--gpus-per-node=2", "--mem=1536M", "--time=7", "--signal=USR2@0"
    assert [line for line in (*passed, *derived) if f"#SBATCH {line}" not in script] == []


@pytest.mark.skipif("SLURM_CONF" not in os.environ, reason="needs a Slurm; tests/slurm.sh starts one")
def test_a_sweep_on_a_real_slurm(cli, grid, tmp_path):
    status, _, err = cli(*grid, "--executor", "slurm", "--partition", "test", "--memory-gb", 3, "--minutes", 10)
    assert status == 0, err
    assert summary(tmp_path) == near([1, 1, 0.6, 0.6])


@pytest.mark.skipif("SLURM_CONF" not in os.environ, reason="needs a Slurm; tests/slurm.sh starts one")
def test_a_real_slurm_may_requeue_a_job(cli, grid, plant_folder, tmp_path, monkeypatch):
    first = '[ -n "$SLURM_RESTART_COUNT" ] || { scontrol requeue "$SLURM_JOB_ID"; sleep 60; exit 1; }; exec "$@"'
    monkeypatch.setattr(
        "circuit_assay.common.sweep.slurm.command_for", lambda *job: ["sh", "-c", first, "sh", *command_for(*job)]
    )
    status, _, err = cli(*grid, "--executor", "slurm", "--memory-gb", 3, "--minutes", 10)
    assert (status, summary(tmp_path)) == (0, near([1, 1, 0.6, 0.6])), err


@pytest.mark.skipif("SLURM_CONF" not in os.environ, reason="needs a Slurm; tests/slurm.sh starts one")
def test_a_real_slurm_gives_a_job_its_whole_minute(cli, grid, plant_folder, monkeypatch):
    monkeypatch.setattr("circuit_assay.common.sweep.slurm.command_for", lambda *_: ["sleep", "600"])
    start = time.monotonic()
    _, _, err = cli(*grid, "--executor", "slurm", "--models", plant_folder(planted.chain), "--minutes", 1)
    assert ("timed out at its limit of 1 min" in err, time.monotonic() - start > 60) == (True, True)


@pytest.mark.usefixtures("jobs_in_process")
def test_a_sweep_varies_the_score_and_the_ablation(cli, grid, plant_folder, start, tmp_path):
    axes = "--scores", "logit_diff,prob_diff", "--ablations", "zero,twin", "--metrics", "mediation_v2,faithfulness"
    flags = *grid, "--models", plant_folder(planted.shares), *axes
    assert cli(*flags)[0] == 0
    rows = csv.DictReader((tmp_path / "out" / "summary.csv").open())
    found = [((row["metric"], row["score"], row["ablation"]), float(row["value"])) for row in rows]
    expected = {}
    for score in ("logit_diff", "prob_diff"):
        subject = start(planted.shares, score=score, n_null=0)
        expected["faithfulness", score, ""] = subject.measure("faithfulness").value
        for kind in ("zero", "twin"):
            expected["mediation_v2", score, kind] = subject.measure("mediation_v2", ablation=kind).value
    assert (dict(found), len(found)) == (near(expected), 6)
    assert "4 of 4 jobs are already done" in cli(*flags)[2]
