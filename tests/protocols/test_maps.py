"""The maps, against planted models and plain hooks."""

import json
import re

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import circuit_assay
from circuit_assay.common.prompts.pairs import Example, Text
from circuit_assay.common.prompts.positions import aligned_positions
from circuit_assay.common.report.groups import read_report
from circuit_assay.common.units.graph import stream
from testbed import planted, tiny
from testbed.simulations import NOISES, marked_cells
from tests.helpers import MIXED, experiment, near, own_scores, result_of

BACKENDS = pytest.mark.parametrize("backend", ["fast", "hooks"])


def cells(result, least=0.01):
    found = result.quantities
    rows = zip(found["rows"], found["values"], strict=True)
    return {(r, c): v for r, row in rows for c, v in zip(found["columns"], row, strict=True) if abs(v) > least}


@BACKENDS
@pytest.mark.parametrize("method", ["exact", "attribution"])
@pytest.mark.parametrize(
    ("sites", "expected"),
    [
        ("resid", {(0, "cue"): 1, (1, "end"): 1, (2, "end"): 1}),
        ("attn", {(0, "end"): 1, (1, "end"): 1, (2, "end"): 1}),
        ("mlp", {}),
        ("heads", {(0, 0): 1, (1, 0): 1, (2, 0): 1}),
    ],
)
def test_the_map_of_a_chain(measure, backend, method, sites, expected):
    found = measure("patching_map", planted.chain, "L0H0", sites=sites, method=method, backend=backend)
    assert cells(found) == near(expected)
    assert np.shape(found.intervals["values"]) == (*np.shape(found.quantities["values"]), 2)
    if sites == "resid":
        assert found.quantities["columns"] == ["cue", "cue+1", "end-1", "end"]
        assert (found.quantities["tokens"][::3], found.level, found.circuit) == (["on", "?"], None, None)


def test_the_directions_tell_and_from_or(measure):
    def mapped(build, direction):
        return set(cells(measure("patching_map", build, "L0H0", sites="heads", direction=direction)))

    both = {(0, 0), (1, 1)}
    assert (mapped(planted.conjunction, "noise"), mapped(planted.conjunction, None)) == (both, set())
    assert (mapped(planted.redundancy, "noise"), mapped(planted.redundancy, None)) == (set(), both)


def test_attribution_is_checked_and_said_to_mislead(measure):
    def saturating():
        model = planted.Planted().head(0, 0, "cue", "a", at=planted.CUE)
        return model.relu(1, {"a": 2, "one": 0.2}, "out").relu(1, {"a": 2, "one": -0.8}, {"out": -1})

    found = measure("patching_map", saturating, "L0H0", sites="heads", method="attribution")
    # The slope is 2 where the twin is, and the way up is 0.8 long.
    assert (found.value, found.quantities["attribution_per_cell"]["L0H0"]) == near((1, 2 / 0.8))
    assert any("off by up to 1.50" in warning for warning in found.warnings)


@pytest.mark.parametrize("family", ["gpt2", "neox", "mistral", "gemma2"])
def test_a_patch_of_the_stream_equals_a_plain_hook(tiny_folder, tiny_model, family):

    subject = experiment(tiny_model(family, "float64"), MIXED[:4], "L0H0")
    own = AutoModelForCausalLM.from_pretrained(tiny_folder(family), dtype=torch.float64, attn_implementation="eager")
    block, expected = getattr(own.base_model, "h" if family == "gpt2" else "layers")[1], []
    for example in subject.examples:
        at = example.clean.position("name")
        theirs = own(torch.tensor([example.twin.tokens]), output_hidden_states=True).hidden_states[1][:, at]

        def hook(_, inputs, at=at, theirs=theirs):
            return inputs[0].index_copy(1, torch.tensor([at]), theirs[:, None]), *inputs[1:]

        with block.register_forward_pre_hook(hook):
            expected += list(own_scores(own, [example]))
    assert subject.clean.patch([circuit_assay.Site(stream(1), "name")], subject.twin).score.values == near(expected)


def test_positions_line_up_by_label_and_from_the_end():
    def example(length, **positions):
        return Example(*[Text(tuple(range(length)), positions)] * 2, (), ())

    assert aligned_positions([example(4), example(9)]) == ["end-3", "end-2", "end-1", "end"]
    # end-3 is the name in one prompt, and after it in the other.
    assert aligned_positions([example(6, name=2, only=1), example(9, name=1)]) == [
        "name",
        "name+1",
        "end-2",
        "end-1",
        "end",
    ]


def test_a_changed_token_in_no_column_is_warned_of(plant):
    pairs = [
        planted.Pair(f"on {'w1 ' * (n % 2)}w{n} w2 ?", f"off {'w1 ' * (n % 2)}w{n} w2 ?", ("yes",), ("no",))
        for n in range(12)
    ]
    pairs += [planted.Pair("on ?", "off ?", ("yes",), ("no",))]
    found = result_of("patching_map", experiment(plant(planted.chain), pairs, "L0H0"))
    assert any("In 12 of the 13 prompts" in warning for warning in found.warnings)


@pytest.mark.parametrize("score", ["logit_diff", "prob_diff", "logprob"])
@pytest.mark.parametrize("family", tiny.FAST)
def test_direct_effects_add_up_to_the_score_and_the_lens_ends_there(tiny_folder, tiny_model, family, score):
    subject = experiment(tiny_model(family, "float64"), MIXED, "L0H0", score=score)
    found, expected = result_of("logit_attribution", subject).quantities, float(subject.clean.score.mean())
    parts = np.sum(found["values"]) + sum(found["direct_per_mlp"].values()) + found["embedding"] + found["biases"]
    parts += found["normaliser"]
    assert [parts, found["total"], found["lens_per_layer"]["2"]] == pytest.approx([expected] * 3, abs=2e-3)


def test_a_log_probability_is_split_into_a_centred_logit_and_the_normaliser(tiny_folder, tiny_model):
    subject = experiment(tiny_model("gpt2", "float64"), MIXED[:2], "L0H0", score="logprob")
    found = result_of("logit_attribution", subject).quantities
    plain, expected = AutoModelForCausalLM.from_pretrained(tiny_folder("gpt2"), dtype=torch.float64), []
    body, streams = plain.requires_grad_(False).transformer, []
    body.ln_f.register_forward_pre_hook(lambda _, args: streams.append(args[0][0, -1]))
    for example in subject.examples:
        logits = plain(torch.tensor([example.clean.tokens])).logits[0, -1]
        direction = plain.lm_head.weight[example.answers[0][0]] - plain.lm_head.weight.mean(0)
        written = sum(block.attn.c_proj.bias for block in body.h)
        scale = (streams[-1].var(unbiased=False) + body.ln_f.eps).sqrt()
        biases = (body.ln_f.bias + body.ln_f.weight * (written - written.mean()) / scale) @ direction
        expected.append([biases, logits.mean() - logits.logsumexp(0)])
    assert [found["biases"], found["normaliser"]] == near(np.mean(expected, axis=0))


def test_direct_effects_and_the_lens_of_a_chain(measure):
    found = measure("logit_attribution", planted.chain, "L0H0")
    assert cells(found) == near({(2, 0): 4})
    assert list(found.quantities["lens_per_layer"].values()) == near([-2, -2, -2, 2])


@pytest.mark.parametrize(
    ("into", "expected"),
    [
        ((), {(2, 0): 1}),
        (("L2H0.v",), {(1, 0): 1}),
        (("l2h0.QK",), {}),
        (("a1.h0<v>", "2.0"), {(0, 0): 1, (1, 0): 1}),
        (("Second Stage.v",), {(0, 0): 1}),
    ],
)
def test_the_path_map_finds_the_direct_sender(measure, into, expected):
    claim = {"roles": {"second_stage": ["L1H0"]}}
    assert cells(measure("path_map", planted.chain, claim, into=into)) == near(expected)


def test_attention_is_the_planted_one(cli, plant_folder, saved, tmp_path):
    rows = [row | {"position:cue": 0, "position:word": 1} for row in planted.rows()]
    flags = (
        "--model",
        plant_folder(planted.chain),
        "--prompts",
        saved("p.json", json.dumps(rows)),
        "--out",
        tmp_path / "r",
    )
    status, printed, _ = cli("run", "attention_patterns", *flags)
    (found,) = json.loads((tmp_path / "r").read_text())["results"]
    row = dict(zip(found["quantities"]["columns"], found["quantities"]["values"][0], strict=True))
    assert (status, len(found["quantities"]["rows"])) == (0, 24) and "L0H0 attends most" in printed
    assert [row["end→cue"], row["end→word"], row["end→start"]] == near([1, 0, 0]) and "cue→end" not in row
    assert found["quantities"]["single_patterns"][0][0][-1] == [0, 1, 0, 0, 0]
    assert cli("report", tmp_path / "r", "--html", tmp_path / "page.html", "--csv", tmp_path / "t.csv")[0] == 0
    assert "Attention on prompt 2" in (tmp_path / "page.html").read_text()
    assert re.search(r"values,L0H0 end→cue,(1|0\.9999)", (tmp_path / "t.csv").read_text())


@pytest.mark.parametrize("name", ["patching_map", "logit_attribution", "path_map", "attention_patterns"])
def test_no_circuit_is_needed_or_discovered(cli, on_chain, tmp_path, name):
    status, printed, said = cli("run", name, *on_chain, "--out", tmp_path / "r.json", "--plot", tmp_path / "f.PDF")
    assert (status, said) == (0, "") and "circuit" not in printed.splitlines()[1]
    content = (tmp_path / "f.PDF").read_bytes()
    assert b"/Type3" not in content and b"/FontFile2" in content
    assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", content)[1]) <= 72 * 5.5
    assert cli("rerun", tmp_path / "r.json", "--check")[0] == 0


@pytest.mark.parametrize("name", ["a06", "mediation", "cate", "head_map", "faithfulness"])
def test_every_figure_has_editable_text_and_a_legend(cli, on_chain, tmp_path, name):
    assert cli("run", name, *on_chain, "--heads", "L0H0,L1H0", "--n-null", 2, "--plot", tmp_path / "f.svg")[0] == 0
    figure = (tmp_path / "f.svg").read_text()
    assert "</text>" in figure and 'id="legend_1"' in figure


def test_each_task_gets_a_figure(cli, tiny_folder, tmp_path):
    flags = "--model", tiny_folder("gpt2"), "--tasks", "ioi,sva", "--n-prompts", 4, "--plot", tmp_path / "f.png"
    assert cli("run", "logit_attribution", *flags)[0] == 0
    assert {file.name: file.read_bytes()[1:4] for file in tmp_path.iterdir()} == {
        "f-1-ioi.png": b"PNG",
        "f-2-sva.png": b"PNG",
    }


def test_a_result_with_no_value_has_no_figure(cli, on_chain, tmp_path):
    status, printed, said = cli("run", "role_ablation", *on_chain, "--heads", "L0H0", "--plot", tmp_path / "f.png")
    assert status == 0 and "not applicable" in printed and "was not written" in said
    assert not (tmp_path / "f.png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["patching_map", "--plot", "map.jpg"], "must end in"),
        (["patching_map", "--plot", "map.svg", "--out", "map.svg"], "overwrite"),
        (["patching_map", "--method", "kramar"], "is not one of"),
        (["path_map", "--into", "movers.q"], "Roles are those of --circuit"),
        (["path_map", "--into", "L3H0"], "L3H0 is not in the model"),
        (["path_map", "--into", "MLP1.q"], "only heads have"),
    ],
)
def test_mistakes(cli, on_chain, arguments, message):
    status, _, said = cli("run", *arguments, *on_chain)
    assert status == 2 and message in said


def test_from_python(start):
    subject = start(planted.chain)
    result = subject.measure("patching_map", sites="heads", method="attribution")
    assert result.to_frame("row").loc[1, 0] == near(1) and result.plot().axes and "<table>" in result._repr_html_()
    with pytest.raises(ValueError, match="method"):
        subject.measure("atp_star", method="exact")


@pytest.mark.parametrize("noise", ["normal", "heavy tails"])
def test_a_map_of_noise_is_rarely_marked_and_a_true_cell_is(noise):
    rng = np.random.default_rng(0)
    maps = [NOISES[noise](rng, (50, 40)) for _ in range(100)]
    # Of 40 cells, one or more has a plain 95% interval that misses 0 in most maps.
    assert sum(bool(marked_cells(one)) for one in maps) <= 5
    assert all(7 in marked_cells(one + 2 * (np.arange(40) == 7)) for one in maps[:10])


def test_the_planted_cells_stand_out_in_the_result_the_terminal_and_the_csv(cli, on_chain, plant_folder, tmp_path):
    flags = *on_chain[2:], "--model", plant_folder(planted.shares), "--out", tmp_path / "r.json"
    screen = cli("run", "path_map", *flags)[1]
    (result,) = read_report(tmp_path / "r.json").results
    assert (result.standing_out, re.findall(r"(\S+)\*", screen)) == ([(0, 0), (1, 1), (2, 2)], ["0.60", "0.30", "0.10"])
    cli("report", tmp_path / "r.json", "--csv", tmp_path / "r.csv")
    assert ",band,0 0,0.6" in (tmp_path / "r.csv").read_text().replace("0.59999", "0.6")
