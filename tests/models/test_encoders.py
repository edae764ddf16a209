"""Encoders, against their own tokenizers and forward passes."""

import json
from functools import cache

import pytest
import torch
import transformers

import circuit_assay
from circuit_assay import NotApplicable, Site
from circuit_assay.common.engine.batch import Batch
from circuit_assay.common.engine.readings.latents import active_latents, by_token
from circuit_assay.common.errors import InputError
from circuit_assay.common.evaluation.metric import Metric
from circuit_assay.common.evaluation.scripts import all_scripts
from circuit_assay.common.interventions import Source
from circuit_assay.common.models.quiet import quiet
from testbed import planted, tiny_encoders
from testbed.dictionaries import saelens
from testbed.tiny_encoders import TEXT_FAMILIES, image_rows, text_rows
from tests.helpers import as_given, near
from tests.plain_encoders import PlainEncoder

build, trained = cache(tiny_encoders.build), cache(tiny_encoders.trained)
TONES = "positive", "negative"
KINDS = [(family, masked) for family in TEXT_FAMILIES for masked in (False, True)] + [("vit", False)]


def started(parts, rows, **flags):
    return circuit_assay.experiment(model=parts[0], tokenizer=parts[1], prompts=rows, **{"heads": "L0H1"} | flags)


def values(subject, run):
    return as_given(subject, run.score.values)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with quiet():
        return cache(lambda *kind: tiny_encoders.save(build(*kind), tmp_path_factory.mktemp("encoder")))


@pytest.mark.parametrize(("family", "masked"), KINDS)
def test_patches_are_those_of_plain_hooks(family, masked, folder):
    rows = [row for row in text_rows(8, masked, paired=True) if "less" not in row["corrupt"]]
    rows = image_rows(3) if family == "vit" else rows
    subject = circuit_assay.experiment(model=folder(family, masked), prompts=rows, heads="L0H1")
    plain = PlainEncoder(*build(family, masked), rows)
    assert values(subject, subject.clean) == near(plain.scores())
    assert values(subject, subject.twin) == near(plain.scores(is_twin=True))
    for site, expected in {
        Site("L0H1"): plain.noised(plain.head(0, 1)),
        Site("L1H2", "cls"): plain.noised(plain.head(1, 2), [0]),
        Site("MLP1"): plain.noised(plain.mlp(1)),
        Site("L0N5"): plain.noised(plain.neuron(0, 5)),
    }.items():
        assert abs(expected - plain.scores()).max() > 2e-4
        assert values(subject, subject.clean.patch([site], subject.twin)) == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_labels_lie_on_their_words_in_either_text(family):
    rows = [row | {"position:first": 0, "position:last": -1} for row in text_rows(12, True, True)]
    subject = started(build(family, True), rows)
    for example, row in zip(subject.prompts.as_given, rows, strict=True):
        for text, typed in ((example.clean, row["clean"]), (example.twin, row["corrupt"])):
            spelt = {
                at: subject.prompts.decode([text.tokens[n] for n in text.tokens_at(f"{at}.all")])
                for at in text.positions
            }
            tokenizer = build(family, True)[1]
            assert {at: word.strip() for at, word in spelt.items()} == {
                "word": typed.split(" so ")[0].split()[-1],
                "verb": "liked",
                "first": "the",
                "last": row["text_pair"].split()[-1],
                "cls": tokenizer.cls_token,
                "mask": tokenizer.mask_token,
                "sep": tokenizer.sep_token,
            }


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_padding_changes_nothing(family):
    subject = started(build(family), text_rows(paired=True))
    engine, rows = subject.engine, subject.prompts.rows
    batch = Batch(subject.examples, rows, Source(engine.clean.texts), torch.device("cpu"))
    assert len(set(batch.lengths)) > 1
    with torch.no_grad():
        logits = subject.model.logits_from(engine.backend.forward(batch).output)
    expected = PlainEncoder(*build(family), text_rows(paired=True)).scores()
    assert as_given(subject, (logits[:, 1] - logits[:, 0]).tolist()) == near(expected)


def test_blocked_attention_is_a_masked_token():
    """If no head attends to a token from anywhere, the model is as its own attention mask makes it."""
    subject, plain = started(build("bert"), rows := text_rows(4)), PlainEncoder(*build("bert"), text_rows(4))
    expected = []
    for row in rows:
        inputs = plain.inputs(row)
        inputs["attention_mask"][0, -3] = 0
        expected.append(plain.score(row, inputs).item())
    assert values(subject, subject.clean.block(subject.graph.heads, query=None, key="word")) == near(expected)


def test_a_box_holds_the_patches_that_it_covers():
    rows = [row | {"position:right": "box(9, 0, 12, 5)"} for row in image_rows(3)]
    subject, plain = started(build("vit"), rows), PlainEncoder(*build("vit"), rows)
    for label, positions in (("word", [1]), ("right", [3, 6]), ("image", slice(1, None))):
        patched = subject.clean.patch([Site("MLP0", label)], subject.twin)
        assert values(subject, patched) == pytest.approx(plain.noised(plain.mlp(0), positions), abs=2e-5)
    whole = subject.clean.patch([Site("embed", "word")], subject.twin)  # the twins differ nowhere else
    assert values(subject, whole) == near(plain.scores(is_twin=True))


def test_an_image_classifier_has_edges():
    subject, plain = started(build("vit"), image_rows(3)), PlainEncoder(*build("vit"), image_rows(3))
    head, layers = plain.head(0, 1), plain.layers
    for edge, norm, projected in (
        ("L0H1->L1H2.q", layers[1].layernorm_before, plain.query(1, 2)),
        ("L0H1->MLP1", layers[1].layernorm_after, None),
        ("L0H1->logits", plain.model.vit.layernorm, None),
    ):
        assert abs((expected := plain.noised_edge(head, norm, projected)) - plain.scores()).max() > 2e-4
        assert values(subject, subject.clean.patch([Site(edge)], subject.twin)) == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize("family", ["bert", "vit"])
def test_a_users_hook_is_part_of_the_model(family):
    parts, rows = tiny_encoders.build(family), image_rows(2) if family == "vit" else text_rows(2)
    plain = PlainEncoder(*parts, rows)
    before = plain.scores()
    plain.mlp(0).edited(lambda output: -output)
    subject = started(parts, rows)
    assert values(subject, subject.clean) == near(plain.scores())
    assert abs(plain.scores() - before).min() > 1e-3


def test_a_norm_after_each_sum_leaves_no_edges_or_direct_paths():
    parts = trained("bert")
    subject = started(parts, text_rows())
    assert subject.measure("logit_attribution").outcome == "not_applicable"
    with pytest.raises((InputError, NotApplicable), match="a norm follows each sum"):
        started(parts, text_rows(), level="edges").measure("mediation")
    with pytest.raises(InputError, match="Leave --roles out"):
        circuit_assay.discover(model=parts[0], tokenizer=parts[1], prompts=text_rows(), roles=True)


@pytest.mark.usefixtures("brief_training")
@pytest.mark.parametrize(
    ("kind", "level"), [(("bert",), "heads"), (("bert", True), "neurons"), (("vit",), "heads"), (("vit",), "neurons")]
)
def test_every_metric_gives_a_number_or_says_why_not(kind, level):
    rows = image_rows(10) if "vit" in kind else text_rows(10, *kind[1:])
    claim = planted.claim({"a": "L0H0,L0N0", "b": "L1H0,L1N1"}, "a -> b", "b -> logits", attends_to="word")
    subject = started(trained(*kind), rows, heads=None, circuit=claim, level=level, n_null=0)
    metrics = [script for script in all_scripts().values() if isinstance(script, Metric)]
    results = [subject.measure(metric).to_dict()["results"][0] for metric in metrics]
    unmeasured = {one["metric"]: one for one in results if one["value"] is None}
    assert {name: one["reason"] for name, one in unmeasured.items() if one["outcome"] != "not_applicable"} == {}
    assert len(results) - len(unmeasured) >= len(metrics) / 4


def test_a_feature_that_fires_only_at_the_first_token_counts_as_active(tmp_path):
    """After the last layer no other token of a classifier counts."""
    (model, tokenizer), rows = trained("bert"), text_rows(16)
    plain = PlainEncoder(model, tokenizer, rows)
    seen = [plain.read(plain.mlp(2), plain.inputs(row, is_twin))[0] for row in rows for is_twin in (False, True)]
    every = torch.cat(seen)
    is_wanted = torch.cat([(torch.arange(len(own)) == 0) * (n % 2 == 0) for n, own in enumerate(seen)])
    linear = torch.nn.Linear(16, 1)
    optimizer = torch.optim.LBFGS(linear.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        found = torch.nn.functional.binary_cross_entropy_with_logits(linear(every)[:, 0], is_wanted.float())
        found.backward()
        return found

    optimizer.step(loss)
    assert torch.equal(linear(every)[:, 0] > 0, is_wanted)
    weights = {"W_enc": linear.weight.data.T, "b_enc": linear.bias.data, "W_dec": seen[0][:1]}
    saelens(tmp_path, "blocks.2.hook_mlp_out", weights=weights)
    claim = planted.claim({"a": "own/0"}) | {"dictionaries": {"own": str(tmp_path)}}
    subject = started((model, tokenizer), rows, heads=None, circuit=claim)
    (feature,) = subject.units
    assert feature in active_latents(subject.engine, type(feature))
    means = by_token(subject.engine, subject.prompts.rows, [feature])
    assert [token for token, (mean,) in means.items() if mean > 0] == [tokenizer.cls_token_id]


def test_a_probe_with_no_position_erases_at_the_first_token_too():
    """The last layer's MLP bears on a classifier through that token alone."""
    rows = [
        {"clean": row[own], "corrupt": row[other], "answer": right, "wrong_answer": wrong, "variable:tone": right}
        for row in text_rows(16)
        for own, other, right, wrong in (("clean", "corrupt", *TONES), ("corrupt", "clean", *TONES[::-1]))
    ]
    direction = {"site": "blocks.2.hook_mlp_out", "values": [1] * 16, "variable": "tone"}
    claim = {"name": "tone", "directions": {"tone": direction}}
    assert abs(started(trained("bert"), rows, heads=None, circuit=claim, n_null=0).measure("probe").value) > 1e-3


def test_a_result_is_repeated_and_taken_to_another_model(cli, tmp_path, folder):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, text_rows())))
    with quiet():
        own = tiny_encoders.save(trained("bert"), tmp_path / "model")
    flags, out = ("--prompts", tmp_path / "rows.jsonl", "--heads", "L0H0", "--n-null", 0), tmp_path / "out.json"
    assert cli("run", "mediation", "--model", own, *flags, "--out", out)[0] == 0
    assert cli("rerun", out)[0] == 0
    assert cli("transfer", "--models", f"{own},{folder('bert')}", *flags[:4])[0] == 0


@pytest.mark.parametrize(
    ("masked", "change", "flags", "message"),
    [
        (False, {"answer": "happy"}, {}, "no label 'happy'. Its labels are: negative; positive; neutral"),
        (True, {"clean": "the film was good", "corrupt": "the film was bad"}, {}, "has no mask"),
        (True, {"corrupt": "the [MASK] was <mask>"}, {}, "the twin has 2 masks"),
        (False, {}, {"score": "loss"}, "predicts no next token"),
        (False, {}, {"chat": True}, "Leave --chat out"),
        (False, {}, {"bos": False}, "special tokens are fixed"),
    ],
)
def test_misfits_are_refused_before_the_weights_load(masked, change, flags, message, folder, monkeypatch):
    monkeypatch.setattr("circuit_assay.common.models.encoders.loading.complete", pytest.fail)
    rows = [{k: v for k, v in text_rows(1, masked)[0].items() if k != "position:word"} | change]
    with pytest.raises(InputError, match=message):
        circuit_assay.run("mediation", model=folder("bert", masked), prompts=rows, heads="L0H0", **flags)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"answer": "goodless"}, r"no token of its own there \(good ##less\)"),
        ({"answer": "zebra"}, r"no token of its own there \(\[UNK\]\)"),
        ({"corrupt": "[CLS] it was [MASK]"}, "adds such tokens itself"),
        ({"position:mask": "the"}, "the label mask is set by itself"),
    ],
)
def test_bad_texts_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        started(build("bert", True), [text_rows(1, True)[0] | change])


def test_models_with_nothing_to_score_are_refused():
    model, tokenizer = build("bert")
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2, "vocab_size": 40}
    for other, message in (
        (model.bert, "BertModel, which has no trained head"),
        (build("bert", problem_type="multi_label_classification")[0], "multi_label"),
        (transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes)), "encoder-decoder"),
    ):
        with pytest.raises(InputError, match=message):
            started((other, tokenizer), text_rows(2))
    with pytest.raises(InputError, match="has an image, and BertForSequenceClassification"):
        started((model, tokenizer), image_rows(1))
    with pytest.raises(InputError, match="reads an image and no text"):
        started(build("vit"), text_rows(1))
    with pytest.raises(InputError, match="texts to continue"):
        circuit_assay.experiment(model=model, tokenizer=tokenizer, tasks="ioi", heads="L0H0")
