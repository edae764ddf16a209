"""A review says yes only on evidence, and says what its evidence is for."""

import json
from itertools import permutations

import numpy as np
import pytest

import circuit_assay
from circuit_assay.common.tasks import words
from testbed import planted, relay
from testbed.record_inputs import relay_task
from tests.helpers import near
from tests.test_same_prompts import rows_of_two_templates

pytestmark = pytest.mark.usefixtures("loaded_once", "brief_training")  # no test here reads the rival of a direction

CHAIN = "L0H0,L1H0,L2H0"
SITE = {"site": "blocks.1.hook_resid_pre", "at": "end"}


def review_of(experiment):
    review = experiment.review()
    paper = " ".join(review.to_markdown().replace("\\", "").split())
    return review.answers, review.to_dict()["reviews"][0]["warnings"], paper


def test_pasted_rows_settle_nothing(start):
    flags, rows = {"vector": planted.directions().vector("a"), **SITE, "n_null": 0}, planted.varied_rows(12, 0)
    (once, _, _), (pasted, warnings, paper) = (
        review_of(start(planted.directions, None, prompts=rows * times, **flags)) for times in (1, 10)
    )
    assert pasted["enough"].ci == near(once["enough"].ci) and np.ptp(once["enough"].ci) > 0.1
    assert "108 rows repeat an earlier one" in warnings[0] and "We used 12 distinct prompts" in paper


@pytest.mark.parametrize("is_one_text", [True, False])
def test_copies_of_one_sentence_are_called_that(tiny_folder, is_one_text):
    texts = [f"{number}. When Mary and John went to the store" for number in range(100, 120)]
    if not is_one_text:
        texts = [" and ".join(words.NAMES[first : first + 4]) for first in range(0, 48, 4)]
    rows = [{"clean": text, "corrupt": f"{text} Tom"} for text in texts]
    subject = circuit_assay.experiment(model=tiny_folder("gpt2"), prompts=rows, heads="L0H0", score="kl", n_null=0)
    _, warnings, paper = review_of(subject)
    said = "differ in only about 1 of their 9 words, so the intervals hold just for other words there"
    assert (said in " ".join(warnings), said in paper, "differ in only" in paper) == (is_one_text,) * 3


@pytest.mark.parametrize("twins", ["shuffle", "none"])
def test_an_untrained_model_does_no_task_by_its_divergence(tiny_folder, twins):
    texts = [f"When {one} and {other} went" for one, other in permutations(words.NAMES[:4], 2)]
    flags = {"prompts": texts, "twins": twins, "score": "kl", "heads": "L0H0", "n_null": 0}
    subject = circuit_assay.experiment(model=tiny_folder("gpt2"), **flags)
    task = subject.review().answers["task"]
    assert (task.word, task.ci[0] > 0, subject.measure("task_gap").outcome) == ("unclear", True, "report")


@pytest.mark.parametrize(("answers", "word"), [(("yes", "no"), "yes"), (("no", "yes"), "no")])
def test_under_a_divergence_the_accuracy_decides(start, answers, word):
    rows = [row | dict(zip(("answer", "wrong_answer"), answers, strict=True)) for row in planted.rows()]
    assert start(planted.chain, CHAIN, prompts=rows, score="kl", n_null=0).review().answers["task"].word == word


def test_the_whole_model_is_no_better_for_matching_a_search(start):
    every = [f"L{layer}H{index}" for layer in range(3) for index in range(planted.HEADS)]
    assert start(planted.chain, every, n_null=0).review().answers["rival"].word == "unclear"


def test_the_review_and_the_paper_show_every_warning_about_the_inputs(start):
    rows = [*planted.rows(), planted.rows()[0], planted.rows()[1] | {"corrupt": "off w1 w1 w1 ?"}]
    claim = planted.chain_claim(position="verb")
    _, warnings, paper = review_of(start(planted.chain, None, circuit=claim, prompts=rows, skip_unequal=True, n_null=0))
    for said in ("Skipped 1 of 26 rows", "1 rows repeat an earlier one", "lack the claim's position labels verb"):
        assert said in " ".join(warnings) and said in paper


def test_a_warning_about_one_row_names_it(start):
    answers, warnings, _ = review_of(start(planted.chain, CHAIN, prompts=planted.rows()[:16], n_null=19))
    (few,) = (warning for warning in warnings if "distinct prompts" in warning)
    assert (
        few.startswith(f"For “{answers['rival'].question}” and “Is it lean?” only: With only 8")
        and answers["task"].word == "yes"
    )


def test_a_position_that_only_some_rows_lack_is_refused(start):
    rows = [row | {"position:cue": "" if number == 4 else "0"} for number, row in enumerate(planted.rows())]
    with pytest.raises(ValueError, match="row 5 has no position cue, and others do"):
        start(planted.chain, None, circuit=planted.chain_claim(position="cue"), prompts=rows)


@pytest.mark.parametrize("level", ["heads", "directions"])
def test_pairs_that_all_point_one_way_are_resampled_from_their_twins(start, level):
    def enough(index, rows):
        claim = {"heads": None, "vector": planted.directions().vector(("a", "g3")[index]), **SITE}
        claim = claim if level == "directions" else {"heads": ("L0H0,L0H1,L0H2,L1H0", "L0H3,L1H1")[index]}
        return start(planted.directions, **claim, prompts=rows, n_null=0).review().answers["enough"]

    mixed = planted.varied_rows(96, 0)
    one_way = [row for row in mixed if row["answer"] == "yes"]
    assert [enough(index, one_way).value for index in (0, 1)] == pytest.approx([1, 0], abs=0.05)
    sources = [enough(0, rows).measure.rpartition("resampled")[2] for rows in (one_way, mixed)]
    assert sources == [" from other prompts' twins", ""]


@pytest.mark.parametrize(
    ("rate", "score"),
    [
        (lambda experiment: (experiment.clean.score > 0).mean(), None),
        (lambda experiment: 1 - (experiment.twin.score > 0), None),
        (lambda experiment: experiment.clean.score.map(lambda values: values > 0), None),
        (lambda experiment: (experiment.clean.score > 0) * (experiment.twin.score < 0), None),
        (lambda experiment: experiment.clean.score, lambda logits, rows: (logits[:, 2] > logits[:, 3]).double()),
    ],
)
def test_four_hits_in_four_leave_doubt(start, rate, score):
    """Jeffreys' interval begins at 0.56, and ours is widened for so few."""
    found = start(planted.chain, n_prompts=4, n_null=0, score=score).measure(rate)
    assert (found.value, found.ci[1]) == (1, 1) and 0 < found.ci[0] < 0.56


def test_so_do_four_judged_responses_but_not_an_effect_of_nothing(start):
    subject = start(planted.chain, "L0H5", n_prompts=4, n_null=0)
    (result,) = subject.measure("responses", match="yes", max_new_tokens=1).to_dict()["results"]
    assert result["quantities"]["judged"] == 1 and 0 < result["intervals"]["judged"][0] < 0.56
    assert subject.measure(lambda one: (one.clean - one.clean).per_prompt).ci == (0, 0)


def test_one_empty_wrong_answer_does_not_change_the_score(start):
    rows = [row | {"wrong_answer": "" if number == 2 else "no"} for number, row in enumerate(planted.rows())]
    for twins in ("none", "noise"):
        with pytest.raises(ValueError, match="row 3: wrong_answer is missing, and others have one"):
            start(planted.chain, prompts=rows, twins=twins)


def test_no_message_speaks_of_twins_or_a_score_that_the_run_lacks(start, plant_folder, capsys):
    rows = [row | {"answer": "no", "wrong_answer": "yes"} for row in planted.rows(planted.both_ways()[:16])]
    for name in ("task_gap", "mediation_v2"):
        (result,) = start(planted.chain, prompts=rows, twins="none", n_null=0).measure(name).to_dict()["results"]
        assert result["warnings"] and "twin" not in f"{result['warnings']} {result['reading']} {result['reason']}"
    flags = {"prompts": [row["clean"] for row in rows], "heads": "L0H0", "twins": "none", "n_null": 0}
    found = start(planted.chain, **flags).measure("responses", max_new_tokens=1)
    capsys.readouterr()
    circuit_assay.run("responses", model=plant_folder(planted.chain), max_new_tokens=1, **flags)
    assert "the score is" not in f"{found.warnings} {capsys.readouterr().err}"


@pytest.mark.parametrize(("is_found", "is_drawn"), [(False, False), (False, True), (True, False), (True, True)])
def test_the_review_assumes_a_fair_test_unless_we_found_the_claim_and_drew_the_prompts(
    plant_folder, saved, capsys, is_found, is_drawn
):
    prompts = {"tasks": saved("task.yaml", json.dumps(relay_task())), "n_prompts": 12}
    prompts = prompts if is_drawn else {"prompts": rows_of_two_templates()}
    claim = {"circuit": "auto"} if is_found else {"heads": "L0H0"}
    review = circuit_assay.review(model=plant_folder(relay.build), n_null=0, **prompts, **claim)
    circuit_assay.show(review)
    forms = capsys.readouterr().out, review._repr_html_(), review.to_markdown(), review.to_latex()
    assert ["in choosing the claim" in " ".join(form.split()) for form in forms] == [not (is_found and is_drawn)] * 4
