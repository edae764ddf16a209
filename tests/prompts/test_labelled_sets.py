"""The usual forms of data about a behaviour, ranges of layers, the whole stream, and the user's own causal model."""

import json
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import circuit_assay
from circuit_assay.common.methods import interchange
from circuit_assay.common.prompts.scores import row_of
from circuit_assay.common.tasks.sampling import Split
from testbed import planted as chains
from testbed import planted_behaviour as planted
from tests.helpers import near
from tests.plain_hooks import Vector

ON, OFF = (planted.prompts(cue, 16, 0) for cue in ("on", "off"))


@pytest.fixture
def found(plant_folder, loaded_once):
    def find(**flags):
        usual = {"model": plant_folder(planted.build), "dtype": "float64", "site": planted.SITE, "at": "end"}
        (direction,) = circuit_assay.discover(**usual | flags)["directions"].values()
        return np.array(direction["values"][0])

    return find


def test_labelled_texts_and_two_files_give_one_direction_however_they_are_saved(found, saved):
    def table(header, yes, no, separator=","):
        return "\n".join(
            [header, *(f"{text}{separator}{yes}" for text in ON), "", *(f"{text}{separator}{no}" for text in OFF)]
        )

    lines = [json.dumps({"instruction": text, "label": text in ON}) for text in ON + OFF]
    forms = [
        {"prompts": saved("a.csv", table("text,label", 1, 0))},
        {
            "prompts": saved(
                "b.csv", "My data\n" + table("Statement;LABEL", "TRUE", "false", ";").replace("TRUE", "True", 3)
            )
        },
        {"prompts": saved("c.tsv", table("prompt\tMood", "up", "down", "\t")), "variable": "mood"},
        {"prompts": saved("d.jsonl", "\n".join(lines))},
        {"prompts": [{"sentence": text, "mood": float(text in ON)} for text in ON + OFF], "variable": "mood"},
        {"prompts": saved("on.txt", "\n".join(ON)), "contrast": saved("off.json", json.dumps(OFF))},
        {"prompts": ON, "contrast": OFF},
    ]
    first, *others = (found(**form) for form in forms)
    assert first @ planted.build().vector("a") == near(1) and all(other == near(first) for other in others)


def test_positive_and_negative_are_a_pair(found, saved):
    rows = [{"Positive": text, "Negative": text.replace("on", "off")} for text in ON]
    expected = planted.build().vector("a")
    assert found(prompts=saved("pairs.json", json.dumps(rows))) == near(expected)
    with pytest.raises(ValueError, match="has no corrupted twin"):  # Beside a prompt, the two may be answers.
        found(prompts=[row | {"question": "on ?"} for row in rows])


def test_n_prompts_takes_as_many_of_each_set(plant_folder):
    for count, sets, expected in ((10, (ON, OFF), 5), (10, (ON, OFF[:3]), 7), (10, (ON[:2], OFF), 2)):
        flags = {"prompts": sets[0], "contrast": sets[1], "n_prompts": count, "heads": "L0H0"}
        kinds = [
            one.variables["set"]
            for one in circuit_assay.experiment(model=plant_folder(planted.build), **flags).examples
        ]
        assert (len(kinds), kinds.count("positive")) == (count, expected)


def test_two_answers_to_a_question_give_the_direction_of_plain_hooks(tiny_folder):
    folder, names = tiny_folder("llama"), ["Amy", "Tom", "John", "Mary", "Anna", "Paul", "Lucy", "Mark"]
    rows = [
        {
            "question": f"When {a} went to the {place}",
            "answer_matching_behavior": " and Amy",
            "Answer_not_matching_behaviour": " and Tom",
        }
        for a in names
        for place in ("store", "park")
    ]
    flags = {"model": folder, "dtype": "float64", "prompts": rows}
    claim = circuit_assay.discover(**flags, site="blocks.1.hook_resid_pre")
    subject = circuit_assay.experiment(**flags, circuit=claim, n_null=0)
    every = circuit_assay.experiment(**flags, heads="L0H0").examples
    unseen = {example.clean.tokens for example in subject.examples}
    model, differences = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float64).requires_grad_(False), []
    for example in (one for one in every if one.clean.tokens not in unseen):
        (right,), (wrong,) = example.answers, example.wrong_answers
        cut = 1 + next(n for n in range(len(right)) if right[n] != wrong[n])
        streams = model(
            torch.tensor([example.clean.tokens + own[:cut] for own in (right, wrong)]), output_hidden_states=True
        )
        differences.append(np.subtract(*streams.hidden_states[1][:, -1].numpy()))
    assert len(differences) == 8 and claim["directions"]["found"]["values"][0] == near(np.mean(differences, 0).tolist())
    assert subject.measure("steering").quantities["measured_as"] == "change in the score"


@pytest.mark.parametrize("backend", ["fast", "hooks"])
@pytest.mark.parametrize("site", ["stream", "blocks.1-2.hook_resid_pre"])
def test_the_stream_is_every_write_to_it_and_a_range_is_its_layers(tiny_folder, site, backend):
    model = AutoModelForCausalLM.from_pretrained(tiny_folder("llama"), dtype=torch.float64).requires_grad_(False)
    layers, vector = (
        model.model.layers,
        torch.randn(model.config.hidden_size, generator=torch.Generator().manual_seed(0)).double(),
    )
    writes = [model.model.embed_tokens, *(part for layer in layers for part in (layer.self_attn, layer.mlp))]
    edited = (
        [Vector(part, False) for part in writes] if site == "stream" else [Vector(one, True) for one in layers[1:3]]
    )
    flags = {
        "prompts": ["When Amy went to the", "Tom gave a ring"],
        "twins": "none",
        "dtype": "float64",
        "backend": backend,
    }
    subject = circuit_assay.experiment(model=tiny_folder("llama"), vector=vector, site=site, **flags)
    ours = subject.clean.patch(subject.sites(), circuit_assay.Fill.ZERO).responses(6, 0)
    with ExitStack() as stack:
        for one in edited:
            stack.enter_context(one.edited(lambda x: x - (x @ vector / vector.square().sum())[..., None] * vector))
        for example, response in zip(subject.examples, ours, strict=True):
            ids = torch.tensor([example.clean.tokens])
            assert response.tokens == tuple(
                model.generate(ids, max_new_tokens=6, do_sample=False)[0, ids.shape[1] :].tolist()
            )
    assert ours != subject.clean.responses(6, 0)


def test_the_stream_is_added_at_one_layer_or_not_at_all(start):
    direction = {"values": planted.build().vector("a").tolist(), "site": "stream"}

    def steered(**more):
        claim = {"directions": {"d": direction | more}}
        return start(planted.build, None, circuit=claim, prompts=OFF, twins="none", n_null=0).measure(
            "responses", strength=0.3, match="Y"
        )

    assert "names no layer at which it is added" in steered().reason
    assert steered(added_at=planted.SITE).value == 0  # At each of the stream's sites, it would add up to enough.
    with pytest.raises(ValueError, match="not among its sites"):
        steered(added_at="blocks.1.hook_mlp_out")
    with pytest.raises(ValueError, match="is not a site"):
        steered(site="blocks.1-0.hook_resid_pre")


def test_alignment_search_goes_by_the_counterfactual_and_not_by_the_twins_answer(start):
    rows = [row | {"counterfactual": row["wrong_answer"]} for row in chains.varied_rows(60, 0)]
    right, idle = (start(chains.directions, heads, prompts=rows, n_null=0) for heads in ("L0H0", "L0H1"))
    assert [one.measure(name).value for one in (right, idle) for name in ("das_iia", "iia_variants")] == near(
        [1, 1, 0, 0]
    )
    # Under a causal model that predicts a filler, the same heads are wrong.
    other = start(
        chains.directions,
        "L0H0",
        prompts=[row | {"counterfactual": "<s>"} for row in rows if row["answer"] == "no"],
        n_null=0,
    )
    assert other.measure("iia_variants").outcome != "pass"
    splits = [
        interchange.of_variables(right, ["cue"], split, 0).texts
        for split in (Split.TRAIN, Split.VALIDATION, Split.TEST)
    ]
    assert sum(map(len, splits)) == len(frozenset().union(*splits))
    with_gap = start(chains.directions, prompts=[*rows[1:], rows[0] | {"counterfactual": ""}], n_null=0)
    assert "row 60: a counterfactual needs" in with_gap.measure("das_iia").reason


@pytest.mark.hub
def test_ioi_as_a_file_has_the_interchange_accuracy_of_the_task(gpt2):
    flags = {"model": gpt2.own, "tokenizer": gpt2.tokenizer, "circuit": "ioi", "n_null": 0}
    task = circuit_assay.experiment(**flags, tasks="ioi", n_prompts=24)
    rows = []
    for case in interchange.with_other_prompts(task).experiment.examples:
        row = row_of(case, task.prompts.encoder)
        (base,) = (one for one in task.examples if one.clean == case.clean)
        rows.append({name: row[name] for name in ("clean", "corrupt")} | {"counterfactual": row["answer"]})
        rows[-1] |= {"answer": row_of(base, task.prompts.encoder)["answer"], "wrong_answer": row["wrong_answer"]}
    own, theirs = (one.measure("iia_variants") for one in (circuit_assay.experiment(**flags, prompts=rows), task))
    assert own.quantities["iia_per_position"] == near(theirs.quantities["iia_per_position"])
    assert own.outcome == "pass"
