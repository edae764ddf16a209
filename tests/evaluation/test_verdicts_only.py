"""--verdicts-only must give the verdicts of the full run, with less work."""

import json
import random
import re
from collections import Counter
from dataclasses import replace

import pytest
from rich.progress import Progress

import circuit_assay
from circuit_assay import Estimate, NotApplicable, Null, Protocol, above, below, metric
from circuit_assay.common.evaluation.running.evaluator import Evaluator
from circuit_assay.common.evaluation.running.runner import run_with
from circuit_assay.common.experiment.inputs import InMemory, Inputs, PromptSpec
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import Settings
from testbed import planted, relay
from testbed.trials import PROTOCOLS, padded, swapped, without

CHAIN = "L0H0,L1H0,L2H0"


def made_up_protocol(seed, calls):
    """Each circuit has a random quality that all metrics share, so that close cases and ties are common."""
    rng = random.Random(seed)
    lead, missing = rng.uniform(0.5, 3.5), rng.choice([0, 0, 0.02, 0.3, 1])

    def row(name):
        sign, kind, bar = (
            rng.choice([1, -1]),
            rng.choice(["all", "all", "few", "subtracted", "none"]),
            rng.uniform(0, 1.5),
        )

        def measure(experiment):
            names = ",".join(map(str, experiment.units))
            calls[name, names] += 1
            own = random.Random(f"{seed} {name} {names} {len(experiment.rows)}")
            if names != CHAIN and name == "a" and own.random() < missing:
                raise NotApplicable("It has no value.")
            quality = lead if names == CHAIN else random.Random(f"{seed} {names}").gauss()
            return Estimate.fixed((1 if kind == "subtracted" else sign) * round(quality + own.gauss(0, 0.5), 1), 12)

        null = {"all": Null(), "few": Null(prompts=10), "subtracted": Null(subtracted=True), "none": None}[kind]
        threshold = above(0) if kind == "subtracted" else above(bar) if sign > 0 else below(-bar)
        return metric(name, null=null)(measure), threshold

    return Protocol("made_up", None, list(map(row, "abcd"[: rng.randint(1, 4)])))


def test_the_verdicts_of_made_up_protocols_are_the_full_runs(start):
    subject, seen, work = start(planted.chain, CHAIN, prompts=planted.rows(planted.pairs(12))), Counter(), Counter()
    for seed in range(100):
        found = []
        for is_brief in (False, True):
            protocol = made_up_protocol(seed, calls := Counter())
            flags = {"verdicts_only": is_brief} | ({"n_null": 19} if seed % 10 == 0 else {})
            result = subject.measure(protocol, **flags)
            found.append((result.outcome, result.p_value if result.outcome == "pass" else None))
            work[is_brief] += len(calls)
        assert found[0] == found[1], seed
        seen[found[0][0], (found[0][1] or 0) > 1 / 30] += 1
    assert len(seen) == 4 and min(seen.values()) >= 3 and work[True] < 0.7 * work[False]


@pytest.mark.parametrize("seed", range(10))
def test_the_verdicts_of_the_protocols_are_the_full_runs(plant, start, brief_training, seed):
    model, true, rng = plant(relay.build), relay.true_circuit(), random.Random(seed)
    level, graph = start(relay.build, prompts=planted.rows()).level, model.graph
    wrong = without(true, "relay"), padded(true, graph, rng), swapped(true, *true.roles[:2])
    claim = (true, level.null(true, graph).draw(rng), *wrong)[seed % 5]
    # The costly protocols take turns, and all of them get the true claim once.
    protocols = [one for n, one in enumerate(PROTOCOLS) if one.name in ("a01", "a04", "a06") or seed in (0, n)]

    settings, inputs = (
        Settings(seed=seed, n_prompts=16),
        Inputs((PromptSpec.of(relay.Relay()),), claim, InMemory(model)),
    )
    evaluator = Evaluator(settings, inputs, Reporter())

    def verdicts(is_brief):
        evaluator.settings = replace(settings, verdicts_only=is_brief)
        found = (run_with(evaluator, protocol).protocols[0] for protocol in protocols)
        return [(one.verdict, one.p_value if one.verdict == "pass" else None) for one in found]

    # The brief run comes first, so it gets no help from the full one, which reuses the model's passes.
    assert verdicts(True) == (full := verdicts(False))
    assert seed or [verdict for verdict, _ in full].count("pass") >= 4


@pytest.mark.parametrize("level", ["heads", "edges"])
def test_what_is_skipped_is_marked_and_each_verdict_is_announced(cli, on_chain, tmp_path, level):
    flags = *on_chain, "--heads", "L0H1,L1H1", "--level", level, "--verdicts-only", "--out", tmp_path / "r.json"
    status, out, err = cli("audit", *flags, "--html", tmp_path / "r.html")
    report = json.loads((tmp_path / "r.json").read_text())
    outcomes = {(one["protocol"], one["metric"]): one["outcome"] for one in report["results"]}
    assert Counter(outcome for (name, _), outcome in outcomes.items() if name == "a06") == {"fail": 1, "skipped": 2}
    assert all(protocol for protocol, _ in outcomes) and not report["reviews"]
    assert (status, "skipped" in out, "settles the verdict" in (tmp_path / "r.html").read_text()) == (0, True, True)
    for one in report["protocols"]:
        assert f"{one['verdict']:10}  {one['protocol'].upper()} on cue" in err
    assert cli("rerun", tmp_path / "r.json", "--check")[0] == 0
    # The cache now holds values with no details and no null, which must not stand in for whole results.
    whole = json.loads(cli("run", "a06", *flags[:-3], "--json")[1])["results"]
    assert [one["outcome"] for one in whole].count("skipped") == 0 and whole[0]["null"]["n"] >= 6


def test_an_audit_that_is_stopped_has_shown_its_verdicts_so_far(cli, on_chain, monkeypatch):
    def stop(reporter, steps):
        raise KeyboardInterrupt

    monkeypatch.setattr("circuit_assay.common.report.terminal.progress.TerminalReporter.advance", stop)
    status, _, err = cli("audit", *on_chain, "--heads", "L0H1")
    assert status != 0 and sum(" on cue: " in line for line in err.splitlines()) == 1


# What the audit of IOI took on one core, for each verdict and then for each script's details. Others took under 5 s.
VERDICT_SECONDS = {"a03": 84, "a06": 21, "a10": 26, "a04": 12, "a01": 19, "a05": 31, "a02": 17, "a11": 45}
DETAIL_SECONDS = {"mediation": 20, "head_map": 16, "a01": 19, "a02": 148, "a03": 17, "a04": 9, "a05": 18, "a11": 26}
DETAIL_SECONDS |= {"atp_star": 6, "ex03": 49, "hypothesis_tests": 37, "diagnose": 41, "completeness": 5, "rival": 12}
DETAIL_SECONDS |= {"robustness": 9, "spare_units": 7}


def test_the_time_left_is_about_right_at_the_pace_of_a_real_audit(cli, on_chain, monkeypatch):
    clock, shown, measured, update = [0], [], Evaluator.measured, Progress.update

    def take_time(evaluator, script, specs, verdicts_only=False):
        clock[0] += (VERDICT_SECONDS if verdicts_only else DETAIL_SECONDS).get(script.name, 0)
        return measured(evaluator, script, specs, verdicts_only)

    def read(bar, task, **changes):
        if found := re.search(r"about (\d+) min", changes.get("description", "")):
            shown.append((clock[0], int(found[1])))
        update(bar, task, **changes)

    monkeypatch.setattr("rich.console.monotonic", lambda: clock[0])
    monkeypatch.setattr(Evaluator, "measured", take_time)
    monkeypatch.setattr(Progress, "update", read)
    cli("audit", *on_chain, "--heads", "L0H1", "--quick")
    assert shown[0][0] < clock[0] / 5
    for seconds, minutes in shown:
        left = (clock[0] - seconds) / 60
        assert left / 2 <= minutes <= 2 * left + 1


def test_it_is_for_protocols_and_writes_no_details(start, tmp_path):
    with pytest.raises(ValueError, match="verdicts_only"):
        circuit_assay.run("pse", verdicts_only=True)
    with pytest.raises(ValueError, match="writes a detail"):
        circuit_assay.run("a02", verdicts_only=True, save_subspaces=tmp_path)
