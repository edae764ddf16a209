"""Values that meet their threshold, and show nothing."""

import json
from dataclasses import replace

import pytest

import circuit_assay
from circuit_assay import Protocol, above, below, metric
from testbed import planted
from testbed.dictionaries import saelens
from testbed.planted import CUE, chain_claim
from tests.helpers import experiment, near, result_of, verdict_of

CHAIN = "L0H0,L1H0,L2H0"


def test_nothing_passes_if_the_answers_are_exchanged(plant):
    exchanged = [replace(pair, answers=pair.wrong_answers, wrong_answers=pair.answers) for pair in planted.pairs()]
    subject = experiment(plant(planted.shares), exchanged, "L0H0,L1H1,L2H2", n_null=19, seed=1)
    decided, single = verdict_of("a06", subject), result_of("cate", subject)
    assert (decided.verdict, decided.p_value, single.outcome, single.value) == ("incomplete", 0.05, "report", near(1))
    assert "may be exchanged" in decided.reason and "may be exchanged" in single.reason


def never_right():
    """The cue raises the score from -2 to -1."""
    return planted.Planted().head(0, 0, "cue", "a", at=CUE).head(1, 0, "a", "b").head(2, 0, "b", {"out": 0.25})


def test_a_clear_gap_passes_whatever_the_accuracy(plant):
    found = result_of("activation_patching", experiment(plant(never_right), planted.pairs(), "L0H0", n_null=0))
    assert (found.outcome, found.accuracy) == ("pass", 0)
    assert "may favour one answer" in found.warnings[0] and "does not do this task" not in found.warnings[0]


@pytest.mark.parametrize(("n_heads", "outcome", "status"), [(7, "report", 1), (1, "pass", 0)])
def test_a_metric_run_alone_must_beat_its_random_circuits(cli, on_chain, plant_folder, n_heads, outcome, status):
    heads = ",".join(f"L{layer}H{(layer + index) % 8}" for layer in range(3) for index in range(n_heads))
    flags = *on_chain, "--model", plant_folder(planted.shares), "--heads", heads, "--check"
    code, out, _ = cli("run", "activation_patching", *flags, "--json")
    (found,) = json.loads(out)["results"]
    assert (found["value"], found["outcome"], code) == (near(1), outcome, status)
    assert ("but 4 of" in cli("run", "activation_patching", *flags)[1]) == (outcome != "pass")


def test_a_metric_run_alone_with_no_null_says_so(measure):
    assert "No control was run" in measure("cate", planted.chain, CHAIN).reason


def side_route(share):
    def build():
        """L0H0 writes the answer itself, and this share of it through a neuron."""
        model = planted.Planted().head(0, 0, "cue", {"a": 1, "out": 1 - share}, at=CUE)
        return model.relu(1, "a", {"out": share})

    return build


def test_faithfulness_says_what_it_is_a_share_of_and_refuses_a_share_of_next_to_nothing(measure):
    some, little = (measure("faithfulness", side_route(share), {"neurons": "L1N0"}) for share in (0.3, 0.05))
    assert (some.value, some.quantities["universe_share"]) == near((1, 0.3))
    assert some.reading == "Alone, the neuron keeps 100% of the effect of all neurons, which is 30% of the gap."
    assert (little.outcome, little.value, "only 5.0% of the gap" in little.reason) == ("not_applicable", None, True)


def test_a_dictionary_of_one_feature_has_no_null(plant, tmp_path):
    saelens(tmp_path, "blocks.1.hook_resid_pre", weights=planted.chain().dictionary([("a", "a")]))
    claim = {"features": "res/0", "dictionaries": {"res": str(tmp_path)}}
    found = result_of("cate", experiment(plant(planted.chain), planted.pairs(), claim, n_null=None))
    assert (found.value, found.null, found.outcome) == (near(1), None, "report")
    assert "all single features that could be drawn" in " ".join(found.warnings)


def test_the_pse_of_one_unit_is_no_evidence(start):
    alone, both = (start(planted.shares, heads, n_null=0).measure("a06") for heads in ("L0H0", "L0H0,L1H1"))
    assert (alone["pse"].value, alone["pse"].outcome, both["pse"].outcome) == (near(1), "report", "pass")
    assert "1 by construction" in alone["pse"].to_dict()["results"][0]["reading"]
    only = Protocol("only", None, [(circuit_assay.load_metric("24_pse"), above(0.7))])
    assert start(planted.shares, n_null=0).measure(only).outcome == "incomplete"


def test_a01_names_only_the_variables_that_hold(plant):
    def verdict(*variables):
        claim = planted.claim({"a": "L0H0", "b": "L1H1", "c": "L2H2"})
        for role, variable in zip(claim["roles"].values(), variables, strict=True):
            role["variable"] = variable
        return verdict_of("a01", experiment(plant(planted.shares), planted.both_ways(96), claim))

    true, mostly_false = verdict("cue", "cue", "cue"), verdict("cue", "word", "word")
    assert true.conclusion.endswith("These variables hold: cue in a, cue in b, cue in c.")
    assert (mostly_false.verdict, mostly_false.conclusion.split("hold: ")[1]) == (
        "pass",
        "cue in a. The other 2 declared do not.",
    )


def test_scrubbing_does_not_pass_on_roles_that_do_nothing(measure):
    claim = {"roles": {"chain": CHAIN, "idle": {"heads": "L0H5", "variable": "word"}}}
    found = measure("causal_scrubbing", planted.chain, claim, planted.both_ways(96))
    assert (found.value, found.outcome, "no declared variable" in found.reason) == (near(1), "report", True)


def test_a_needless_second_variable_does_not_hold(measure):
    found = measure("causal_scrubbing", planted.chain, chain_claim(variable=["cue", "word"]), planted.both_ways(96))
    assert {name for name, holds in found.quantities["holds_per_variable"].items() if holds} == {
        f"cue in {role}" for role in "abc"
    }


@metric
def left_over(experiment):
    return 1 - experiment.noising(experiment.sites())


@pytest.mark.parametrize("n_null", [19, None])
def test_a_protocols_threshold_says_which_way_is_better(start, n_null):
    protocol = Protocol("mine", None, [(left_over, below(0.05))])
    found = start(planted.shares, "L0H0,L1H1,L2H2", n_null=n_null, seed=1).measure(protocol)
    assert (found.outcome, found.p_value <= 0.05, found["left_over"].p_value <= 0.05) == ("pass", True, True)


def test_a_protocol_with_no_null_says_that_no_control_was_run(start):
    uncontrolled = metric(null=None)(left_over.function)
    found = start(planted.chain).measure(Protocol("mine", None, [(uncontrolled, below(0.05))]))
    assert (found.outcome, "No control was run (no metric with" in found.reason) == ("pass", True)
