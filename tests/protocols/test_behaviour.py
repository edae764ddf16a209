"""The review of responses, its judges and its controls, on a planted model whose behaviour lies along one direction."""

import json
import re

import numpy as np
import pytest
import torch
import transformers

import circuit_assay
from circuit_assay.protocols.support.behaviour.edits import Treatment
from circuit_assay.protocols.support.unrelated_text import unrelated_text
from testbed import planted_behaviour as planted
from tests.helpers import near
from tests.plain_hooks import Vector

ON, OFF = (planted.prompts(cue, 28, 0) for cue in ("on", "off"))
TRUE = planted.build().vector("a")
ASKED = {"match": planted.MATCH, "max_new_tokens": 3}
JUDGE = "def judge(texts, rows):\n    return [{} for text in texts]\n"


@pytest.fixture
def flags(plant_folder, loaded_once):
    return {"model": plant_folder(planted.build), "dtype": "float64", "prompts": ON, "contrast": OFF}


@pytest.fixture
def on_files(flags, saved, tmp_path):
    np.save(tmp_path / "true.npy", TRUE)
    on, off = (saved(name, "\n".join(own)) for name, own in (("on.txt", ON), ("off.txt", OFF)))
    return "--model", flags["model"], "--dtype", "float64", "--prompts", on, "--contrast", off, "--max-new-tokens", 3


def claim_in(tmp_path):
    return "--vector", tmp_path / "true.npy", "--site", planted.SITE, "--strength", 1, "--n-null", 2


def words(review):
    return {name: answer.word for name, answer in review.answers.items() if answer.word}


def test_the_true_direction_is_supported_whichever_set_comes_first(flags):
    for sets in ({}, {"prompts": OFF, "contrast": ON}):
        review = circuit_assay.review(**flags | sets, vector=TRUE, site=planted.SITE, strength=0.7, **ASKED)
        assert (review.conclusion, set(words(review).values())) == ("supported", {"yes"})
        assert [review.answers[name].value for name in ("task", "needed", "steers")] == near([1, 1, 1])
        assert [review.answers[name].n_prompts for name in ("task", "needed")] == [56, 28]


@pytest.mark.parametrize(
    ("vector", "needed", "reason"),
    [(planted.build().vector("g1"), "no", "it is not needed"), (planted.breaking(0), "yes", "breaks the model")],
)
def test_an_idle_direction_and_one_that_only_breaks_the_model_are_not(flags, vector, needed, reason):
    review = circuit_assay.review(**flags, vector=vector, site=planted.SITE, strength=0.1, **ASKED)
    assert (review.conclusion, reason in review.summary) == ("not_supported", True)
    assert (review.answers["needed"].value > 0.5, words(review)["steers"]) == (needed == "yes", "no")
    assert re.search(r"Added, it fails on 28 of 28, as on “off w\d+ w\d+ \?” with “n", review.answers["weakest"].detail)


def test_with_prompts_of_one_kind_the_rows_that_they_allow_are_answered(flags):
    del flags["contrast"]
    for prompts, answered, other in ((ON, "needed", "steers"), (OFF, "steers", "needed")):
        review = circuit_assay.review(
            **flags | {"prompts": prompts}, vector=TRUE, site=planted.SITE, strength=0.7, **ASKED
        )
        assert words(review) == {"task": "unclear", answered: "yes", other: "unclear", "intact": "yes"}
        assert (review.conclusion, "one kind" in review.summary) == ("supported", True)
    assert (
        circuit_assay.review(**flags, vector=planted.breaking(0), site=planted.SITE, **ASKED).conclusion
        == "not_supported"
    )


def test_a_claim_of_heads_is_ablated_and_has_nothing_to_add(flags):
    right, wrong = (circuit_assay.review(**flags, heads=heads, n_null=0, **ASKED) for heads in ("L0H0", "L0H3"))
    assert (right.answers["needed"].value, wrong.answers["needed"].value, "steers" in right.answers) == (
        near(1),
        0,
        False,
    )


@pytest.mark.parametrize(
    ("ablation", "size", "vector"), [(None, 1.0, TRUE), ("zero", 1.0, TRUE + planted.breaking(0) / 3.4)]
)
def test_the_controls_do_the_claims_damage(flags, ablation, size, vector):
    subject = circuit_assay.experiment(**flags, vector=vector, site=planted.SITE)
    edit = Treatment(subject, ablation, size)
    controls = edit.controls(range(12))
    reached = [one.known_damage() for one in controls if abs(one.size) < 2 or not ablation]
    assert len(reached) > 3 and reached == pytest.approx([edit.known_damage()] * len(reached), rel=0.15)
    assert all(one.known_damage() < edit.known_damage() for one in controls if ablation and one.size == 2)


def test_one_command_chooses_on_some_prompts_and_judges_on_others(cli, on_files, tmp_path):
    files = {"--out": tmp_path / "r.json", "--html": tmp_path / "r.html", "--latex": tmp_path / "r.tex"}
    status, screen, error = cli(
        "review", *on_files, "--site", "stream", "--match", "Y", "--n-null", 2, *sum(files.items(), ())
    )
    report = json.loads(files["--out"].read_text())
    (found,) = report["config"]["circuits"]["on"]["directions"].values()
    assert (status, found["site"], found["added_at"], "Chose layer 1" in error) == (0, "stream", planted.SITE, True)
    vector = np.array(found["values"][0])
    assert vector @ TRUE / np.linalg.norm(vector) > 0.7 and report["results"][0]["n_prompts"] == 28
    assert "1 direction (rank 1, the whole stream)" in " ".join(screen.split()) and len(screen.splitlines()) < 30
    assert "under a control" in files["--html"].read_text() and "arditi2024refusal" in files["--latex"].read_text()
    assert cli("rerun", files["--out"], "--check")[0] == 0
    # The same in two commands.
    assert cli("discover", *on_files, "--site", "stream", "--match", "Y", "--out", tmp_path / "d.yaml")[0] == 0
    second = json.loads(
        cli("review", *on_files, "--circuit", tmp_path / "d.yaml", "--match", "Y", "--n-null", 2, "--json")[1]
    )
    assert [one["value"] for one in second["reviews"][0]["answers"]] == [
        one["value"] for one in report["reviews"][0]["answers"]
    ]


@pytest.mark.parametrize("multiple", [300, -0.01])
def test_a_users_vector_of_any_length_and_sign_gets_its_layer_and_strength(flags, multiple):
    review = circuit_assay.review(**flags, vector=multiple * TRUE, site="stream", n_null=0, **ASKED)
    (found,) = review.to_dict()["config"]["circuits"]["prompts"]["directions"].values()
    assert 0.5 < found["strength"] * multiple < 1.5 and review.answers["steers"].value == near(1)
    assert review.answers["task"].n_prompts == 28


def test_a_judge_in_a_file_equals_a_pattern_and_is_run_again_only_if_named(cli, on_files, saved, tmp_path):
    file, out = saved("mine.py", JUDGE.format("'Y' in text")), tmp_path / "r.json"
    by_pattern = json.loads(cli("review", *on_files, *claim_in(tmp_path), "--match", "Y", "--json")[1])
    cli("review", *on_files, *claim_in(tmp_path), "--judge", file, "--out", out)
    stored = json.loads(out.read_text())
    assert stored["reviews"] == by_pattern["reviews"]
    assert stored["results"][1]["quantities"]["judge_digest"] == stored["config"]["files_sha256"][str(file)]
    file.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n" + JUDGE.format("'g' in text"))
    status, _, error = cli("rerun", out)
    assert (status, "give --judge FILE" in error, (tmp_path / "ran").exists()) == (2, True, False)
    status, screen, _ = cli("rerun", out, "--judge", file, "--check")
    assert (status, "mine.py has changed since" in screen) == (1, True)
    assert cli("rerun", out, "--judge", saved("copy.py", JUDGE.format("'Y' in text")), "--check")[0] == 0


@pytest.mark.usefixtures("jobs_in_process")
def test_a_sweep_takes_a_judge_and_runs_again_when_its_file_changes(cli, on_files, saved, tmp_path):
    file = saved("mine.py", JUDGE.format("'Y' in text"))
    sweep = "sweep", "--models", *on_files[1:6], "--max-new-tokens", 3, "--heads", "L0H0", "--n-null", 0
    sweep += "--metrics", "responses", "--judge", file, "--out-dir", tmp_path / "out"
    assert "-1.000" in cli(*sweep)[1] and "1 of 1 jobs are already done" in cli(*sweep)[2]
    file.write_text(JUDGE.format("2 * ('Y' in text)"))
    assert "-2.000" in cli(*sweep)[1]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (JUDGE.format("1 / 0"), "failed: ZeroDivisionError"),
        (JUDGE.format("1").replace("in texts", "in texts[1:]"), "gave 27 numbers for 28 texts"),
        (JUDGE.format("float('inf')"), "gave inf for the response"),
        (JUDGE.format("'yes'"), "gave 'yes' for the response"),
        ("def judge(texts, rows):\n    pass", "gave a NoneType"),
    ],
)
def test_a_judge_that_fails_gives_an_error_and_the_texts_are_kept(cli, on_files, saved, tmp_path, source, message):
    judge = "--judge", saved("mine.py", source), "--json"
    for command in (("review", *claim_in(tmp_path)), ("review", "--site", "stream")):
        status, out, _ = cli(command[0], *on_files, *command[1:], *judge)
        result = json.loads(out)["results"][0]
        expected = message if "--vector" in command else message.replace("27", "").partition(" numbers")[0][:12]
        assert (status, result["outcome"], expected.strip() in result["reason"]) == (3, "error", True)
        assert all(re.fullmatch(r"( ?[Yn][gh]\d){3}", text) for text in result["quantities"]["responses"].values())


def test_a_judge_that_fails_on_a_control_leaves_the_claims_own_texts(flags):
    del flags["contrast"]
    calls = []

    def judge(texts, rows):
        calls.append(texts)
        return ["Y" in text for text in texts] if len(calls) < 3 else []

    (result,) = circuit_assay.run("responses", **flags, vector=TRUE, site=planted.SITE, judge=judge, max_new_tokens=3)[
        "results"
    ]
    assert (result["outcome"], result["value"], "On a random claim" in result["reason"]) == ("error", None, True)
    assert set(result["quantities"]["patched_judgements"].values()) == {0}


def test_a_classifier_gives_the_probability_of_its_label(flags, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(flags["model"], pad_token="<s>", model_max_length=8)
    config = transformers.DistilBertConfig(vocab_size=len(tokenizer), dim=8, n_layers=1, n_heads=1, hidden_dim=8)
    config.id2label, config.initializer_range = {0: "PLAIN", 1: "MARKED"}, 1
    torch.manual_seed(0)
    classifier = transformers.DistilBertForSequenceClassification(config).eval()
    classifier.save_pretrained(tmp_path / "c")
    tokenizer.save_pretrained(tmp_path / "c")
    subject = circuit_assay.experiment(**flags, heads="L0H0", n_null=0)
    found = subject.measure("responses", judge=f"{tmp_path / 'c'}:marked", max_new_tokens=3).quantities
    ids = (torch.tensor([tokenizer(text)["input_ids"]]) for text in found["responses"].values())
    assert list(found["judgements"].values()) == near([classifier(one).logits.softmax(1)[0, 1].item() for one in ids])
    for judge, message in (
        (f"{tmp_path / 'c'}:good", "Its labels are: PLAIN, MARKED"),
        (f"{flags['model']}:x", "not saved as"),
    ):
        with pytest.raises(ValueError, match=message):
            subject.measure("responses", judge=judge)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--judge", "absent.py"], "there is no file absent.py"),
        (["--judge", "roberta"], "neither FILE.py"),
        (["--judge", "a:b", "--match", "Y"], "both name the judge"),
        ([], "--max-new-tokens 3 has no meaning without --match or --judge"),
        (["--match", "Y", "--vary", "bos"], "has no meaning with --match"),
        (["--match", "Y", "--ablation", "resample"], "has no meaning with --match"),
        (["--match", "Y", "--twins", "noise"], "Leave --twins and --variable out"),
    ],
)
def test_flags_that_would_be_ignored_or_cannot_be_read_are_refused(cli, on_files, more, message):
    status, _, error = cli("review", *on_files, "--heads", "L0H0", *more)
    assert (status, message in error) == (2, True)


@pytest.mark.parametrize(("at", "first", "stop"), [(None, 0, None), ("end", -1, None), ("end.first", -1, 0)])
def test_the_damage_is_that_of_the_edit_as_it_is_made(tiny_folder, at, first, stop):
    """`first` and `stop` count from the end of a sentence's first half."""
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_folder("llama"), dtype=torch.float64).requires_grad_(
        False
    )
    vector = torch.randn(model.config.hidden_size, generator=torch.Generator().manual_seed(0)).double()
    flags = {"prompts": ["When Amy went", "Tom gave"], "twins": "none", "site": "blocks.1.hook_resid_pre", "at": at}
    subject = circuit_assay.experiment(model=tiny_folder("llama"), dtype="float64", vector=vector, **flags)
    texts, divergences = unrelated_text(subject.engine), []
    cut = min(map(len, texts)) // 2
    for tokens in (torch.tensor([text[:-1]]) for text in texts):
        reached = torch.zeros(tokens.shape[1], 1)
        reached[first and cut + first : None if stop is None else cut + stop] = 0.5
        with Vector(model.model.layers[1], True).edited(lambda x, reached=reached: x + reached * vector):
            edited = model(tokens).logits[0, cut - 1 :].log_softmax(1)
        own = model(tokens).logits[0, cut - 1 :].log_softmax(1)
        divergences += (own.exp() * (own - edited)).sum(1).tolist()
    assert Treatment(subject, None, 0.5).known_damage() == pytest.approx(np.mean(divergences), rel=1e-4)
