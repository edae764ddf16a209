"""Planned looks: their error rate, that they equal a run on as many prompts, and that Ctrl-C keeps the answers."""

import json

import numpy as np
import pytest

import circuit_assay
from circuit_assay.common.engine.engine import Engine
from circuit_assay.common.evaluation.running import evaluator
from circuit_assay.common.stats.looks import LOOKS
from testbed import planted
from testbed.simulations import says_yes
from tests.helpers import near

WORDS = [f"x{number}" for number in range(40)]


def uneven():
    """L0H0 carries all of the effect after 17 of the 40 words, and L1H1 does after the others."""
    model = planted.Planted(tokens={word: {"late": number >= 17} for number, word in enumerate(WORDS)})
    model.head(0, 1, "late", "gate", at=planted.CUE + 1).head(0, 0, "cue", "a", at=planted.CUE)
    model.head(1, 1, "cue", "b", at=planted.CUE).relu(1, {"a": 1, "gate": -1}, "out")
    return model.relu(2, {"b": 1, "gate": 1, "one": -1}, "out")


@pytest.fixture
def flags(plant_folder, saved, loaded_once):
    task = {"templates": ["{cue} {word} {other} ?"], "variables": {"word": WORDS, "other": WORDS}, "held_out": []}
    task |= {"slots": {"cue": "on"}, "corrupt": {"cue": "off"}, "answer": "yes", "wrong_answer": "no"}
    return {
        "model": plant_folder(uneven),
        "dtype": "float64",
        "tasks": saved("cue.yaml", json.dumps(task)),
        "heads": "L1H1",
    }


def test_at_the_threshold_the_looks_rarely_say_yes_and_clear_of_it_they_do():
    rng, gaps = np.random.default_rng(0), np.ones(LOOKS[-1])

    def rate(shift, count):
        return np.mean([says_yes(rng.normal(0.5 + shift, size=len(gaps)), gaps, 0.5) for _ in range(count)])

    # A plain 95% interval at each look would say yes 8 times in 100.
    assert (rate(0, 1000) <= 0.025, rate(0.2, 20), rate(-0.2, 20)) == (True, 1, 0)


def test_an_unclear_row_goes_on_until_it_is_settled_and_equals_a_run_on_as_many_prompts(flags):
    review = circuit_assay.review(**flags, n_null=0)
    needed, (stored,) = review.answers["needed"], review.to_dict()["reviews"]
    assert needed.n_prompts > 50 and needed.ci[0] > 0.5 and review.answers["task"].n_prompts == 50
    counts = [one["n_prompts"] for one in stored["further_results"] if one["metric"] == "mediation_v2"]
    assert counts == [count for count in LOOKS[1:] if count <= needed.n_prompts]
    once = circuit_assay.review(**flags, n_null=0, n_prompts=needed.n_prompts, no_cache=True)
    single = once.answers["needed"]
    assert single.value == near(needed.value) and needed.ci[0] < single.ci[0] < single.ci[1] < needed.ci[1]
    assert once.to_dict()["reviews"][0]["further_results"] == []
    assert "lan1983discrete" in review.to_latex() and "lan1983discrete" not in once.to_latex()


def test_a_later_look_runs_only_its_new_prompts(flags, monkeypatch):
    subject, counts, run = circuit_assay.experiment(**flags), [], Engine.run
    float(subject.noising(subject.sites()))

    def counted(self, batch, runs, *more):
        counts.extend(len(batch.indices) for one in runs if one.patches)
        return run(self, batch, runs, *more)

    monkeypatch.setattr(Engine, "run", counted)
    more = subject.extended(100)
    assert more.noising(more.sites()).point == near(
        np.mean([int(e.variables["word"][1:]) >= 17 for e in more.examples])
    )
    assert sum(counts) == 50


def test_a_task_that_runs_out_of_prompts_ends_its_looks_and_says_how_near_the_row_lies(flags, saved):
    task = json.loads(flags["tasks"].read_text()) | {"variables": {"word": WORDS[9:25], "other": WORDS[:12]}}
    review = circuit_assay.review(**flags | {"tasks": saved("few.yaml", json.dumps(task))}, n_null=0)
    needed = review.answers["needed"]
    assert (needed.word, 50 < needed.n_prompts <= 192, "of the threshold" in needed.doubt) == ("unclear", True, True)


@pytest.mark.parametrize("stops_at", ["robustness", "mediation_v2"])
def test_ctrl_c_keeps_the_answers_so_far(cli, flags, monkeypatch, tmp_path, stops_at):
    evaluate = evaluator.evaluate

    def stopped(metric, experiment):
        if metric.name == stops_at and (metric.n_prompts == 200 or stops_at == "robustness"):
            raise KeyboardInterrupt
        return evaluate(metric, experiment)

    monkeypatch.setattr(evaluator, "evaluate", stopped)
    given = [part for name, value in flags.items() for part in (f"--{name}", value)]
    status, screen, error = cli("review", *given, "--n-null", 0, "--out", tmp_path / "r.json")
    review = circuit_assay.Review(json.loads((tmp_path / "r.json").read_text()))
    assert (status, "First answers on cue: task yes" in error, "Is the claim needed?" in screen) == (130, True, True)
    assert review.answers["needed"].n_prompts == (50 if stops_at == "robustness" else 100)
    assert (review.answers["lean"].value is None, review.conclusion == "supported") == (stops_at == "robustness", False)


def test_a_review_with_looks_is_repeated_and_read_from_the_cache(cli, flags, tmp_path):
    given = [part for name, value in flags.items() for part in (f"--{name}", value)]
    first = cli("review", *given, "--n-null", 2, "--out", tmp_path / "r.json", "--html", tmp_path / "r.html")[1]
    assert cli("review", *given, "--n-null", 2)[1].splitlines()[:-1] == first.splitlines()[:-1]
    assert cli("rerun", tmp_path / "r.json", "--check")[0] == 0
    assert "On more prompts" in (tmp_path / "r.html").read_text()
