"""Encoders, against their own tokenizers and forward passes."""

from functools import cache

import pytest
import torch
import transformers

import circuit_assay
from circuit_assay import NotApplicable, Site
from circuit_assay.common.engine.batch import Batch
from circuit_assay.common.errors import InputError
from circuit_assay.common.interventions import Source
from circuit_assay.common.models.quiet import quiet
from testbed import tiny_encoders
from testbed.tiny_encoders import TEXT_FAMILIES, image_rows, text_rows
from tests.helpers import as_given, near
from tests.plain_encoders import PlainEncoder
from tests.plain_hooks import Vector

build = cache(tiny_encoders.build)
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

        def hooks(clean, twin, norm=norm, projected=projected):
            shift = (plain.read(head, twin) - plain.read(head, clean)) @ head.module.weight[:, head.columns].T
            shifted = Vector(norm, True).edited(lambda stream: stream + shift)
            if projected is None:
                return shifted
            with shifted:
                value = plain.read(projected, clean)
            return projected.edited(lambda _: value)

        assert abs((expected := plain.scores(hooks)) - plain.scores()).max() > 2e-4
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
    parts = tiny_encoders.trained("bert")
    subject = started(parts, text_rows())
    assert subject.measure("logit_attribution").outcome == "not_applicable"
    with pytest.raises((InputError, NotApplicable), match="a norm follows each sum"):
        started(parts, text_rows(), level="edges").measure("mediation")


@pytest.mark.parametrize(
    ("masked", "change", "flags", "message"),
    [
        (False, {"answer": "happy"}, {}, "no label 'happy'. Its labels are: negative; positive; neutral"),
        (True, {"clean": "the film was good", "corrupt": "the film was bad"}, {}, "has no mask"),
        (True, {"corrupt": "the [MASK] was <mask>"}, {}, "the twin has 2 masks"),
        (False, {}, {"score": "loss"}, "predicts no next token"),
        (False, {}, {"chat": True}, "Leave --chat out"),
        (False, {}, {"bos": True}, "special tokens are fixed"),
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
