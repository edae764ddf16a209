"""The Python interface, as a notebook uses it."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import circuit_assay
from circuit_assay.common.engine.fast.backend import FastBackend
from circuit_assay.common.models.loading import load_model
from testbed import planted
from tests.helpers import near

YES, NO = 2, 3  # in the planted vocabulary


def test_a_loaded_hugging_face_model_is_used_and_left_as_it_was(plant_folder, on_chain):
    folder = plant_folder(planted.chain)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder).train(), AutoTokenizer.from_pretrained(folder)
    before = str(model), {name: tensor.clone() for name, tensor in model.state_dict().items()}
    circuit = circuit_assay.discover(model=model, tokenizer=tokenizer, prompts=on_chain[-1])
    report = circuit_assay.run(
        "mediation", model=model, tokenizer=tokenizer, prompts=on_chain[-1], circuit=circuit, n_null=0
    )
    assert (circuit["heads"], report["results"][0]["value"]) == (["L0H0", "L1H0", "L2H0"], near(1))
    assert str(model) == before[0] and model.training and all(p.requires_grad for p in model.parameters())
    assert all(torch.equal(tensor, before[1][name]) for name, tensor in model.state_dict().items())


def test_a_bridge_gives_the_same_report_as_its_name(tiny_folder, capsys):
    flags = {"tasks": ["ioi"], "heads": ["L0H1", "L2H0"], "n_prompts": 6}
    by_name, by_bridge = (
        circuit_assay.run("logit_diff", model=model, **flags)
        for model in (tiny_folder("llama"), load_model(tiny_folder("llama")).wrapped.bridge)
    )
    assert by_name["results"] == by_bridge["results"]
    circuit_assay.show(by_name)
    assert "logit_diff = " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"n_promts": 3}, "n_prompts"), ({"backend": "quick"}, "backend"), ({"n_null": -1}, "n-null")],
)
def test_bad_keywords_raise_value_error(flags, message):
    with pytest.raises(ValueError, match=message):
        circuit_assay.run("pse", **flags)


@pytest.mark.parametrize("name", ["mediation_v2", "a06"])
def test_measure_gives_what_the_command_gives(start, cli, on_chain, name):
    printed = json.loads(cli("run", name, *on_chain, "--heads", "L1H0,L1H1", "--json")[1])
    measured = start(planted.chain, "L1H0,L1H1", prompts=on_chain[-1]).measure(name).to_dict()
    for part in ("results", "protocols", "config"):
        assert measured[part] == printed[part]


def test_another_circuit_runs_only_its_own_patches_and_leaves_the_first_alone(start, monkeypatch):
    first = start(planted.shares, n_null=0)
    assert first.measure("mediation_v2").value == near(0.6)
    asked, run = [], FastBackend.run
    monkeypatch.setattr(FastBackend, "record", None)
    monkeypatch.setattr(FastBackend, "run", lambda self, *args: asked.append(args) or run(self, *args))
    assert (first.with_circuit(["L0H0"]).measure("mediation_v2").value, asked) == (near(0.6), [])
    assert first.with_circuit(["L1H1"]).measure("mediation_v2").value == near(0.3)
    assert (len(asked), first.measure("mediation_v2").value) == (1, near(0.6))


def test_a_circuit_may_be_heads_text_a_dictionary_or_a_file(start, saved):
    subject, file = start(planted.shares, n_null=0), saved("c.yaml", "heads: [L1H1, L2H2]")
    forms = ["L1H1", "L2H2"], "1.1, 2.2", [(1, 1), (2, 2)], {"roles": {"a": ["L1H1", "L2H2"]}}, file, str(file)
    assert [subject.with_circuit(form).measure("mediation_v2").value for form in forms] == near([0.4] * len(forms))


def test_a_warning_about_one_circuit_does_not_follow_the_next(start):
    labelled = start(planted.shares, None, circuit=planted.claim({"a": "L0H0"}, position="verb"), n_null=0)
    assert "position labels verb" in " ".join(labelled.measure("mediation_v2").warnings)
    assert labelled.with_circuit("L0H0").measure("mediation_v2").warnings == []


def test_flags_of_one_measurement_do_not_reach_the_next(start):
    subject = start(planted.shares, prompts=planted.rows(planted.both_ways()))
    # Half of the prompts have the cue, so its mean is half-way to the twin.
    by_mean = subject.measure("mediation_v2", ablation="mean", n_null=0)
    assert (by_mean.value, by_mean.p_value) == (near(0.3), None)
    assert (subject.measure("mediation_v2").value, subject.measure("mediation_v2").p_value is None) == (
        near(0.6),
        False,
    )


def test_two_tasks_are_compared_as_by_the_command(tiny_folder):
    flags = {"model": tiny_folder("llama"), "n_prompts": 12}
    expected = circuit_assay.run("cross_task_overlap", tasks="ioi,sva", **flags)
    found = circuit_assay.experiment(tasks="ioi", heads="L0H0", **flags).measure("cross_task_overlap", tasks="sva")
    assert (found.value, found.to_dict()["config"]["tasks"]) == (near(expected["results"][0]["value"]), ["ioi", "sva"])


def test_a_frame_as_pandas_reads_it_gives_the_files_result(start, saved):
    lines = [f"{row['clean']},{row['corrupt']},yes,no,{n % 2 or ''}" for n, row in enumerate(planted.rows())]
    file = saved("own.csv", "\n".join(["Prompt,Twin,Answer,Wrong Answer,fold", *lines]))
    flags = {"columns": {"clean": "Prompt", "corrupt": "Twin"}, "n_null": 0}
    from_file, from_frame = (
        start(planted.cancellation, "L0H1", prompts=prompts, **flags).measure("mediation_v2")
        for prompts in (file, pd.read_csv(file).set_axis(range(100, 124)))
    )
    assert from_frame.quantities == from_file.quantities
    assert from_frame.to_frame("prompt").equals(from_file.to_frame("prompt"))


@pytest.mark.parametrize("backend", ["fast", "hooks"])
def test_an_own_score_gets_each_prompts_own_row(start, backend):
    """Prompts of two lengths in small batches, so that they reach the score out of order."""
    rows = [row | {"weight": n} for n, row in enumerate(planted.rows())]
    rows[::3] = [row | {side: f"{row[side]} ?" for side in ("clean", "corrupt")} for row in rows[::3]]

    def weighted(logits, rows):
        return (logits[:, YES] - logits[:, NO]) * logits.new_tensor([row["weight"] for row in rows])

    subject = start(planted.shares, prompts=rows, score=weighted, backend=backend, batch_size=5, n_null=0)
    result = subject.measure("mediation_v2")
    assert (result.value, result.per_prompt["clean_score"]) == (near(0.6), near(2.0 * np.arange(24)))


@pytest.mark.parametrize("name", ["mediation", "eap", "atp_star", "sigma_ablation"])
def test_the_logit_difference_as_an_own_score_changes_nothing(start, name):
    def logit_difference(logits, rows):
        return torch.stack(
            [own[row["answer_ids"][0]] - own[row["wrong_answer_ids"][0]] for own, row in zip(logits, rows, strict=True)]
        )

    flags = {"heads": "L0H0,L1H1", "prompts": planted.rows(planted.both_ways()), "n_null": 0}
    ours, theirs = (start(planted.shares, **flags, score=score).measure(name) for score in (None, logit_difference))
    assert ours.value is not None
    # The sign of an own score means nothing, so it has no flip rates.
    numbers = [list(r.to_frame().query("not quantity.str.startswith('flip_rate')").value) for r in (ours, theirs)]
    assert numbers[1] == pytest.approx(numbers[0], abs=1e-4, nan_ok=True)


def test_an_own_score_needs_no_answers_and_says_when_it_has_no_gradient(start):
    rows = [{"clean": row["clean"], "corrupt": row["corrupt"]} for row in planted.rows()]
    subject = start(planted.chain, "L0H0,L1H0", prompts=rows, score=lambda logits, _: logits[:, YES].tolist(), n_null=0)
    assert subject.measure("mediation_v2").value == near(1)
    result = subject.measure("eap")
    assert (result.outcome, "gradient" in result.reason) == ("not_applicable", True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"score": lambda logits, _: logits[:, YES].mean()}, "one number for each"),
        ({"score": lambda logits, _: logits}, "one number for each"),
        ({"score": 3}, "a function of the logits"),
        ({"prompts": []}, "prompts"),
        ({"prompts": [3.5]}, "row 1 must be a text, a list of ids, or a dictionary"),
        ({"prompts": planted.rows()[0]}, "a list with a dictionary"),
        ({"prompts": [*planted.rows(), {"clean": "on w0 w0 ?"}]}, "row 25"),
        ({"prompts": None, "tasks": "ioi,sva"}, "one task"),
        ({"heads": "L7H0"}, "L7H0 is not in"),
        ({"circuit": {"heads": ["L0H0"]}}, "Give one of them"),
        ({"n_promts": 3}, "n_prompts"),
    ],
)
def test_a_bad_experiment_raises_value_error(start, flags, message):
    with pytest.raises(ValueError, match=message):
        start(planted.chain, **flags)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda subject: subject.measure("psee"), "Did you mean 'pse'"),
        (lambda subject: subject.measure(3), "cannot be measured"),
        (lambda subject: subject.measure("pse", seed=1), "seed"),
        (lambda subject: subject.measure("nli_effects"), "circuit_assay.run"),
        (lambda subject: subject.with_circuit([]), "head"),
        (lambda subject: subject.with_circuit("ioi"), "was made for gpt2"),
        (lambda subject: subject.with_circuit(["L0H9"]), "heads 0 to 7"),
    ],
)
def test_a_bad_call_raises_value_error_and_loses_nothing(start, act, message):
    subject = start(planted.shares, n_null=0)
    with pytest.raises(ValueError, match=message):
        act(subject)
    assert subject.measure("mediation_v2").value == near(0.6)


@pytest.mark.parametrize("edit", [lambda weight: weight.data.mul_(2), lambda weight: weight.detach().add_(1)])
def test_weights_that_change_after_recording_are_refused(plant_folder, edit):
    model, tokenizer = (k.from_pretrained(plant_folder(planted.shares)) for k in (AutoModelForCausalLM, AutoTokenizer))
    subject = circuit_assay.experiment(model=model.train(), tokenizer=tokenizer, prompts=planted.rows(), heads="L0H0")
    assert (subject.measure("mediation_v2", n_null=0).value, model.training) == (near(0.6), True)
    edit(model.transformer.h[0].attn.c_proj.weight)
    with pytest.raises(ValueError, match="weights have changed"):
        subject.measure("mediation_v2")
