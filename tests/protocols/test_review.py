"""The review's words on planted models, whose true answers are known, and its text for a paper."""

import json
import pickle
import re
from itertools import permutations

import numpy as np
import pytest
import torch
from markdown_it import MarkdownIt
from pylatexenc.latex2text import LatexNodes2Text
from transformers import AutoModelForCausalLM

import circuit_assay
from circuit_assay import Review
from circuit_assay.common.evaluation.evidence import Evidence
from circuit_assay.common.evaluation.results import Report
from circuit_assay.common.report.groups import groups_of, read_report
from circuit_assay.common.report.page import to_html
from circuit_assay.protocols.support.review.conclusion import review_of
from circuit_assay.protocols.support.unrelated_text import unrelated_text
from testbed import ROOT, planted
from tests.helpers import near
from tests.plain_hooks import Vector

CHAIN = "L0H0,L1H0,L2H0"
ROWS = [
    {"clean": pair.clean, "corrupt": pair.twin, "answer": pair.answers, "wrong_answer": pair.wrong_answers}
    | {"template": f"t{number % 4}", "variable:cue": pair.variables["cue"]}
    for number, pair in enumerate(planted.both_ways(48))
]


@pytest.fixture
def reviewed(start):
    return lambda build=planted.chain, heads=CHAIN, **flags: start(build, heads, **{"prompts": ROWS} | flags).review()


@pytest.fixture
def on_file(plant_folder, saved):
    prompts = saved("cue.json", json.dumps(ROWS))
    return "--model", plant_folder(planted.chain), "--dtype", "float64", "--prompts", prompts


def words(review):
    return {name: answer.word for name, answer in review.answers.items()}


@pytest.mark.parametrize(
    ("heads", "needed", "enough", "rival"),
    [(CHAIN, "yes", "yes", "yes"), ("L0H1,L1H1,L2H1", "no", "no", "no"), ("L0H0,L1H0,L2H1", "yes", "no", "no")],
)
def test_a_true_claim_gets_yes_and_a_wrong_one_no(reviewed, heads, needed, enough, rival):
    found = reviewed(heads=heads)
    assert [words(found)[name] for name in ("task", "enough", "rival")] == ["yes", enough, rival]
    # Any random circuit with one head of the chain is needed as much, so only the whole chain stands out.
    assert words(found)["needed"] == ("unclear" if needed != enough else needed)
    assert found.answers["needed"].value == near(float(needed == "yes"))
    assert (words(found)["wordings"] == "yes") == (found.conclusion == "supported") == (enough == "yes")


def parallel():
    """Three heads each carry a third of the effect, among 21 that carry none."""
    model = planted.Planted()
    for layer in range(3):
        model.head(layer, 0, "cue", {"out": 1 / 3}, at=planted.CUE)
    return model


def test_a_claim_that_beats_its_null_gets_yes_also_for_other_templates(reviewed):
    found = reviewed(parallel)
    assert {name: word for name, word in words(found).items() if word != "yes"} == {
        "specific": "unclear",
        "weakest": None,
    }
    assert "interval for other templates" in found.answers["wordings"].measure
    for flags, doubt in [
        ({"n_null": 0}, "No random circuits were run"),
        ({"n_null": 5}, "p cannot reach 0.05"),
        ({"prompts": ROWS[:4] + ROWS[-4:]}, "at least 10 distinct prompts"),
    ]:
        needed = reviewed(parallel, **flags).answers["needed"]
        assert (needed.word, needed.value, doubt in needed.doubt) == ("unclear", near(1), True)


def test_a_model_that_does_not_do_the_task_gets_no_and_the_claim_no_answer(reviewed):
    assert set(words(reviewed(planted.Planted)).items()) >= {
        ("task", "no"),
        ("needed", "unclear"),
        ("enough", "unclear"),
    }
    exchanged = [row | {"answer": row["wrong_answer"], "wrong_answer": row["answer"]} for row in ROWS]
    found = reviewed(parallel, prompts=exchanged)
    assert words(found)["task"] == "no" and "yes" not in words(found).values()
    assert "below their twins" in found.to_markdown()


def test_the_further_prompts_are_those_that_would_shrink_the_interval_enough(reviewed):
    results = Report.model_validate(reviewed(parallel).to_dict()).results
    (needed,) = (result for result in results if result.metric == "mediation_v2")
    for value, ci, word, doubt in [
        (0.6, (0.4, 0.7), "unclear", "about 100 more prompts"),  # Half the reach takes 4 times 48 prompts.
        (0.45, (0.3, 0.65), "unclear", "about 700 more prompts"),
        (0.5, (0.4, 0.6), "unclear", "hardly settle"),
        (0.4, (0.3, 0.5), "no", ""),
    ]:
        needed.value, needed.ci = value, ci
        answer = review_of(Evidence(results)).answers[1]
        assert (answer.word, doubt in (answer.doubt or "")) == (word, True)


def test_the_weakest_group_is_the_one_that_the_claim_does_not_serve(reviewed):
    def split():
        model = planted.Planted(tokens={"hot": {"heat": 1}}).head(0, 0, "cue", "out", at=planted.CUE)
        return model.head(1, 1, "heat", "out", at=planted.CUE)

    rows = [row | {"variable:word": "on"} for row in ROWS[:24]]
    rows += [row | {"clean": row["clean"].replace("on", "hot"), "variable:word": "hot"} for row in ROWS[:12]]
    weakest = reviewed(split, "L0H0", prompts=rows, n_null=0).answers["weakest"]
    assert (weakest.value, weakest.n_prompts) == (near(0), 12)
    assert "“word=hot”" in weakest.measure and "hot w" in weakest.detail


@pytest.mark.parametrize(
    ("build", "claim", "difference", "only_in_rival"),
    [
        (planted.shares, {"heads": "L0H0,L2H2"}, -0.2, ["L1H1"]),
        (planted.shares, {"heads": "L0H0,L1H1"}, 0, []),
        (planted.shares, {"heads": "L2H2", "free": ["L0H0"]}, -0.5, ["L1H1"]),
        (planted.neurons, {"neurons": "L0N1,L1N0"}, -0.5, ["L0N0"]),
        (planted.shares, {"edges": ["embed->L1H1.v", "L1H1->logits"]}, -0.3, ["L0H0->logits", "embed->L0H0.v"]),
    ],
)
def test_the_rival_has_the_strongest_units_of_the_same_number(start, build, claim, difference, only_in_rival):
    found = start(build, None, circuit=claim, prompts=ROWS).measure("rival")
    assert (found.value, found.quantities["only_in_rival"]) == (near(difference), only_in_rival)
    assert found.quantities["n_search_prompts"] + found.to_dict()["results"][0]["n_prompts"] == len(ROWS)


def test_matching_a_search_that_keeps_nothing_is_no_yes(reviewed):
    rival = reviewed(planted.chain, "L0H1", n_null=0).answers["rival"]
    assert (rival.value, rival.word) == (near(0), "unclear")


def test_a_direction_is_also_asked_about_its_route_and_its_steering(start):
    def review(vector, site):
        flags = {"prompts": planted.varied_rows(40, 0), "vector": vector, "site": site, "at": "end", "n_null": 19}
        return start(planted.directions, None, variable="cue", **flags).review()

    true = review(planted.directions().vector("a"), "blocks.1.hook_resid_pre")
    assert {words(true)[name] for name in ("needed", "enough", "own_route", "steers")} == {"yes"}
    assert {"makelov2023subspace", "turner2023steering", "geiger2023finding"} <= cited(true.to_latex())
    assert "at all positions" not in true.answers["rival"].measure
    assert words(review(planted.ILLUSION, "blocks.0.mlp.hook_post"))["own_route"] == "no"


def test_specificity_on_text_equals_plain_hooks(tiny_folder):
    model = AutoModelForCausalLM.from_pretrained(tiny_folder("llama"), dtype=torch.float64).requires_grad_(False)
    rows = [
        {"clean": f"When {a} went", "corrupt": f"When {b} went"}
        for a, b in permutations(("Amy", "Tom", "John", "Mary"), 2)
    ]
    flags = {"heads": "MLP0", "score": "kl", "dtype": "float64", "n_null": 0}
    subject = circuit_assay.experiment(model=tiny_folder("llama"), prompts=rows, **flags)
    mlp, texts = Vector(model.model.layers[0].mlp, False), unrelated_text(subject.engine)

    def divergences(prompt, twin):
        kept = []
        with mlp.edited(lambda value: kept.append(value) or value):
            clean, other = (model(torch.tensor([ids])).logits[0, -1].log_softmax(0) for ids in (prompt, twin))
        with mlp.edited(lambda value: kept[1]):
            patched = model(torch.tensor([prompt])).logits[0, -1].log_softmax(0)
        return [float(clean.exp() @ (clean - one)) for one in (patched, other)]

    pairs = [(text[:length], texts[n - 1][:length]) for length in (16, 12, 8) for n, text in enumerate(texts)]
    own = [(example.clean.tokens, example.twin.tokens) for example in subject.examples]
    target, control = (np.divide(*np.mean([divergences(*pair) for pair in some], 0)) for some in (own, pairs))
    assert subject.measure("specificity_on_text").value == near(target / (target + control))


@pytest.mark.hub
def test_on_text_the_name_movers_are_specific_and_the_first_mlp_is_not(gpt2):
    subject = circuit_assay.experiment(model=gpt2.own, tokenizer=gpt2.tokenizer, tasks="ioi", n_prompts=10, n_null=0)
    found = [subject.with_circuit(claim).measure("specificity_on_text") for claim in ("ioi", "MLP0")]
    assert [result.outcome for result in found] == ["pass", "fail"]


def test_the_command_python_the_audit_and_a_stored_result_agree(cli, on_file, tmp_path):
    flags, file = (*on_file, "--heads", CHAIN, "--n-null", 2), tmp_path / "r.json"
    status, screen, _ = cli("review", *flags, "--out", file, "--check", "--markdown", tmp_path / "a.md")
    stored = Review(json.loads(file.read_text()))
    assert status == 1 and len(screen.splitlines()) < 30
    assert cli("report", file, "--markdown", tmp_path / "b.md")[1] == screen
    assert (tmp_path / "a.md").read_text() == (tmp_path / "b.md").read_text() == stored.to_markdown()
    assert cli("rerun", file, "--check")[0] == 0
    own = circuit_assay.review(model=on_file[1], dtype="float64", prompts=on_file[-1], heads=CHAIN, n_null=2)
    assert pickle.loads(pickle.dumps(own)).answers == stored.answers and "Is it enough?" in own._repr_html_()

    _, screen, _ = cli("audit", *flags, "--out", file, "--html", tmp_path / "a.html")
    audit = json.loads(file.read_text())
    # The cache holds the review's cheaper results, which must not stand in for the audit's.
    assert "nie_per_head" in audit["results"][1]["quantities"]
    for name, answer in Review(audit).answers.items():
        assert (answer.word, answer.value) == (stored.answers[name].word, pytest.approx(stored.answers[name].value))
    for text in (screen, page := (tmp_path / "a.html").read_text()):
        assert text.index("Is the claim needed?") < text.index("Does the effect pass through it?")
    assert "of 8 protocols pass" in page


def test_check_passes_a_claim_that_is_needed_and_enough(cli, on_file, plant_folder):
    flags = "review", "--check", *on_file[2:], "--model", plant_folder(parallel), "--heads"
    assert [cli(*flags, heads)[0] for heads in (CHAIN, "L0H0,L1H0")] == [0, 1]


def test_a_released_result_opens_but_has_no_review(cli, tmp_path):
    file = ROOT / "tests" / "data" / "format_1" / "result.json"
    assert "of 1 protocols pass" in to_html(groups_of([read_report(file)]))
    status, _, error = cli("report", file, "--latex", tmp_path / "r.tex")
    assert (status, "hold no review" in error, (tmp_path / "r.tex").exists()) == (2, True, False)


def cited(latex):
    keys = set(re.findall(r"\\cite\{(\w+)\}", latex))
    assert keys == set(re.findall(r"^@\w+\{(\w+),", latex, re.MULTILINE))
    return keys


def test_the_methods_are_those_of_the_run(reviewed, start):
    usual = reviewed(parallel)
    other = start(parallel, CHAIN, prompts=ROWS[:30], seed=7).review(ablation="zero", n_null=0)
    untwinned = reviewed(
        parallel, prompts=[{k: v for k, v in row.items() if k != "corrupt"} for row in ROWS], twins="none", n_null=3
    )
    phrases = {
        usual: [
            "3 heads",
            "48 distinct prompts of 4 templates",
            "activations by their values on the twin",
            "with 29 random",
        ],
        other: ["30 prompts", "activations by zero", "No random claims were run", "The seed was 7"],
        untwinned: ["all heads replaced by their mean", "with 3 random"],
    }
    for review, own in phrases.items():
        assert [phrase for phrase in own if phrase not in review.to_markdown()] == []
    assert "twin" not in untwinned.to_markdown().partition("**Methods.**")[2]
    assert cited(usual.to_latex()) - cited(other.to_latex()) == {"besag1991sequential"}


def test_a_users_text_stays_text(reviewed):
    name = r"a|b *c* <i>d</i> [e](f) `g` \input{h} 50% $x_1^2$ & #1 ~ é"
    review = reviewed(parallel, None, circuit={"name": name, "heads": CHAIN}, n_null=0)
    heading = MarkdownIt().enable("table").parse(review.to_markdown())[1].children
    assert {token.type for token in heading} == {"text"} and name in "".join(token.content for token in heading)
    (caption,) = re.findall(r"\\caption(.*)", review.to_latex())
    assert r"\input" not in caption and re.findall(r"(?<!\\)[%$_&#]", caption) == []
    assert "50% $x_1" in LatexNodes2Text().latex_to_text(caption)
    assert "<i>" not in review._repr_html_()
