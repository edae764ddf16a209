"""Attention knockout, against planted models and against masks on the Hugging Face model."""

import re
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import circuit_assay
from circuit_assay.common.engine.readings.nodes import attention
from circuit_assay.common.errors import InputError
from circuit_assay.common.prompts.pairs import Pair
from circuit_assay.common.report.figures.canvas import saved
from circuit_assay.protocols.figures import knockout as figures
from testbed import planted, planted_knockout, tiny_encoders
from testbed.planted_knockout import SHARES, STRENGTHS, claim
from tests.helpers import MIXED, as_given, experiment, near, result_of
from tests.plain_encoders import PlainEncoder
from tests.plain_hooks import PlainHooks

ROWS = planted_knockout.rows(24, 0)
# Their lengths differ, one is longer than a sliding window, and one has answers of several tokens.
PAIRS = [
    replace(one, clean=f"{one.clean}{more}", twin=f"{one.twin}{more}", positions={"name": range(1, 3)})
    for one in MIXED
    for more in ("", " the")
]
BOTH = pytest.mark.parametrize("backend", ["fast", "hooks"])
FAMILIES = [*((family, backend) for family in ("llama", "gemma3") for backend in ("fast", "hooks")), ("jamba", "hooks")]


def masks(model, heads_by_layer, queries, keys):
    """Hugging Face adds the mask to the scores. The queries are a slice, so that they can cover later tokens."""

    def masked(heads):
        def hook(_, args, kwargs):
            mask = kwargs["attention_mask"].expand(-1, 4, -1, -1).clone()
            for head in heads:
                mask[:, head, queries, keys] = -torch.inf
            return args, kwargs | {"attention_mask": mask}

        return hook

    stack = ExitStack()
    for layer, heads in heads_by_layer.items():
        if module := getattr(model.model.layers[layer], "self_attn", None):
            stack.enter_context(module.register_forward_pre_hook(masked(heads), with_kwargs=True))
    return stack


def plain_loss(model, subject, heads_by_layer, key):
    """The score that the last token and the answer's tokens lose. The name is tokens 2 and 3, after BOS."""
    losses = []
    for one in subject.examples:
        end, plain = len(one.clean.tokens) - 1, PlainHooks(model, [one])
        keys = {"name": [2, 3], "unlabelled": [1, *range(4, end)], "end": [end]}[key]
        hooks = lambda *_, end=end, keys=keys: masks(model, heads_by_layer, slice(end, None), keys)  # noqa: E731
        losses.append(plain.scores() - plain.scores(hooks))
    return np.mean(losses)


@pytest.fixture
def pair(tiny_model, tiny_folder):
    def make(family, backend, heads="L1H0,L1H3", **flags):
        own = AutoModelForCausalLM.from_pretrained(tiny_folder(family), attn_implementation="eager")
        # Each pair is turned so that its prompt scores higher, or a random model would have no gap.
        subject = experiment(tiny_model(family), PAIRS, heads, backend=backend, bos=True)
        signs = as_given(subject, subject.clean.score.values > subject.twin.score.values)
        pairs = [p if up else replace(p, clean=p.twin, twin=p.clean) for p, up in zip(PAIRS, signs, strict=True)]
        return experiment(tiny_model(family), pairs, heads, backend=backend, bos=True, **flags), own.requires_grad_(
            False
        )

    return make


@pytest.fixture
def on_planted(start):
    def measure(name, circuit=None, **flags):
        subject = start(planted_knockout.build, None, prompts=ROWS, circuit=circuit or claim(), n_null=19)
        return subject.measure(name, **flags)

    return measure


@pytest.mark.parametrize(("family", "backend"), FAMILIES)
def test_both_metrics_agree_with_plain_masks(pair, family, backend):
    subject, own = pair(family, backend, key="name", window=2)
    found = result_of("knockout", subject).quantities
    assert list(found["effect_per_other_key"]) == ["unlabelled", "end"]
    for key, value in {"name": found["lost"], **found["effect_per_other_key"]}.items():
        assert value * found["gap"] == near(plain_loss(own, subject, {1: [0, 3]}, key))
    found = result_of("knockout_map", subject).quantities
    assert found["columns"] == ["name", "unlabelled", "end"]
    for layers, row in zip(([0], [0, 1], [1, 2]), found["values"], strict=True):
        expected = [plain_loss(own, subject, dict.fromkeys(layers, range(4)), key) for key in found["columns"]]
        if family == "jamba" and layers == [0]:  # which is Mamba
            assert row == [None] * 3
        else:
            assert np.array(row) * found["gap"] == near(expected) and min(map(abs, expected)) > 1e-3


@pytest.mark.parametrize(("family", "backend"), FAMILIES[:4])
def test_a_block_in_responses_holds_for_the_new_tokens(pair, family, backend):
    heads = ",".join(f"L{layer}H{head}" for layer in (0, 1) for head in range(4))
    subject, own = pair(family, backend, heads, key="name", max_new_tokens=5)
    found = result_of("responses", subject).quantities

    def written(one, lasts):
        tokens, end = torch.tensor([one.clean.tokens]), len(one.clean.tokens) - 1
        with masks(own, dict.fromkeys((0, 1), range(4)), slice(end, None if lasts else end + 1), [2, 3]):
            new = own.generate(tokens, max_new_tokens=5, do_sample=False, use_cache=False)[0, end + 1 :]
        return subject.prompts.decode(new.tolist())

    expected, brief = ({written(one, lasts) for one in subject.examples} for lasts in (True, False))
    assert set(found["patched_responses"].values()) == expected != brief


@BOTH
def test_attention_is_summed_over_a_key_and_averaged_over_a_query(pair, backend):
    subject, own = pair("llama", backend)
    links = ("end", "name"), ("end", "name.all"), ("name.all", "unlabelled"), ("unlabelled", "name.all")
    for one, found in zip(subject.examples, subject.selection.read(attention, links).values, strict=True):
        pattern = torch.cat(own(torch.tensor([one.clean.tokens]), output_attentions=True).attentions, dim=1)[0]
        end = len(one.clean.tokens) - 1
        at = {"end": [end], "name": [3], "name.all": [2, 3], "unlabelled": [1, *range(4, end)]}
        expected = [pattern[:, at[query]][..., at[key]].sum(2).mean(1) for query, key in links]
        np.testing.assert_allclose(found, torch.stack(expected), atol=1e-5)


def test_the_planted_claim_loses_its_planted_share_and_wrong_ones_fail(on_planted):
    true, cue = on_planted("knockout"), np.mean([STRENGTHS[row["clean"].split()[0]] for row in ROWS])
    assert (true.outcome, true.value * true.quantities["gap"]) == ("pass", near(4 * sum(SHARES) * cue))
    assert true.quantities["effect_per_other_key"] == near({"pair": 0, "unlabelled": 0, "end": 0})
    assert true.quantities["attention_per_head"] == near({"L1H0": 1, "L1H1": 1})
    assert on_planted("knockout", claim(key="pair"), key="Cue").value == near(true.value)
    for wrong in (claim(key="pair"), claim("L1H2,L1H3"), claim("L0H0,L0H1")):
        assert on_planted("knockout", wrong).outcome == "fail"


def test_the_map_finds_the_planted_layer_and_key_with_or_without_twins(on_planted, start):
    found = on_planted("knockout_map", window=1)
    assert next(iter(found.quantities["effect_per_cell"])) == "cue around L1"
    rows = [{name: row[name] for name in ("clean", "answer", "wrong_answer", "position:cue")} for row in ROWS]
    rows += [row | {"clean": f"off {row['clean'][4:]}", "answer": "no", "wrong_answer": "yes"} for row in rows]
    found = start(planted_knockout.build, prompts=rows, twins="none").measure("knockout_map", window=1)
    assert next(iter(found.quantities["effect_per_cell"])) == "cue around L1"


def test_each_role_is_blocked_at_its_own_position(measure):
    def two_hops():
        return planted.Planted().head(0, 0, "cue", "a", at=planted.CUE).head(1, 0, "a", "out", at=planted.CUE + 1)

    def roles(at):
        first = {"heads": "L0H0", "position": at, "attends_to": "cue"}
        return {"roles": {"a": first, "b": {"heads": "L1H0", "attends_to": "cue+1"}, "c": {"heads": "L2H0"}}}

    right, wrong = (measure("knockout", two_hops, roles(at)) for at in ("cue+1", "end"))
    assert right.quantities["effect_per_role"] == near({"a": 1, "b": 1})
    assert wrong.quantities["effect_per_role"] == near({"a": 0, "b": 1})
    assert any("not blocked" in warning and "L2H0" in warning for warning in right.warnings)


def test_a_claim_does_not_pass_if_another_key_loses_as_much(measure):
    def needs_both():
        model = planted.Planted(tokens={word: {"word": 1} for word in planted.FILLERS}, heads=16)
        model.head(0, 0, "cue", "a", at=planted.CUE).head(0, 1, "word", "b", at=planted.CUE + 1)
        return model.relu(2, {"a": 1, "b": 1, "one": -1}, "out")

    both, one = (measure("knockout", needs_both, heads, key="cue") for heads in ("L0H0,L0H1", "L0H0"))
    assert (both.value, one.value) == near((1, 1))
    assert "from unlabelled loses as much" in both.no_pass and both.outcome == "report" and one.no_pass is None


@pytest.mark.parametrize(
    ("circuit", "flags", "cause"),
    [
        (claim(), {"query": "cue", "key": "pair"}, "In no prompt does cue see a token of pair"),
        (claim(), {"query": "start", "key": "start"}, "nothing to attend to"),
        (claim(), {"query": "pair.middle"}, "has no token"),
        (planted.claim({"read": "L1H0"}), {}, "Give --key.*cue, pair"),
    ],
)
def test_a_block_that_cannot_be_made_is_refused(on_planted, circuit, flags, cause):
    (result,) = on_planted("knockout", circuit, **flags).to_dict()["results"]
    assert result["outcome"] == "not_applicable" and re.search(cause, result["reason"])


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("knockout", {"key": "verb"}, "position 'verb'. The prompts have cue, pair"),
        ("knockout_map", {"query": "verb"}, "position 'verb'"),
        ("responses", {"key": "cue", "ablation": "mean"}, "Give one of them"),
    ],
)
def test_a_wrong_flag_is_named(on_planted, name, flags, cause):
    with pytest.raises(InputError, match=cause):
        on_planted(name, **flags)


@BOTH
def test_a_sliding_window_can_leave_nothing_to_attend_to_or_hide_the_key(tiny_model, backend):
    long, labels = MIXED[3], {"near": range(4, 17), "far": 1}
    texts = ((long.clean.replace("Jane", name), long.twin.replace("Jane", name)) for name in ("Mary", "Anna", "Kate"))
    pairs = [replace(long, clean=clean, twin=twin, positions=labels) for clean, twin in texts]

    def found(name, key):
        flags = {"backend": backend, "bos": True, "key": key, "score": "kl"}
        return result_of(name, experiment(tiny_model("mistral"), pairs, "L0H0", **flags))

    assert "nothing to attend to" in found("knockout", "near").reason
    far, every = found("knockout", "far"), found("knockout_map", None)
    assert far.value == near(0) and "no attention at all" in " ".join(far.warnings)
    assert all("The key near is left out" in " ".join(result.warnings) for result in (far, every))
    assert every.quantities["columns"] == ["far", "unlabelled", "end"] and np.isfinite(every.quantities["values"]).all()


@pytest.mark.parametrize("is_masked", [False, True])
def test_in_an_encoder_the_scored_token_is_blocked_also_from_later_tokens(monkeypatch, is_masked):
    monkeypatch.setattr("circuit_assay.common.stats.estimates.Estimate.differs_from_zero", True)  # a random model
    (model, tokenizer), rows = tiny_encoders.build("bert", is_masked), tiny_encoders.text_rows(6, is_masked, True)
    subject = circuit_assay.experiment(model=model, tokenizer=tokenizer, prompts=rows, heads="L1H1", n_null=0)
    found, plain = subject.measure("knockout", key="verb").quantities, PlainEncoder(model, tokenizer, rows)

    def hooks(clean, twin):
        tokens = tokenizer.convert_ids_to_tokens(clean["input_ids"][0])
        mask = torch.zeros(1, 4, len(tokens), len(tokens))
        mask[0, 1, tokens.index("[MASK]" if is_masked else "[CLS]"), tokens.index("liked")] = -torch.inf
        return plain.layers[1].attention.self.register_forward_pre_hook(
            lambda _, args, kwargs: (args, kwargs | {"attention_mask": mask}), with_kwargs=True
        )

    expected = np.mean(plain.scores() - plain.scores(hooks))
    assert found["lost"] * found["gap"] == pytest.approx(expected, abs=2e-6) and abs(expected) > 1e-4
    assert {"word", "cls", "unlabelled"} <= set(subject.measure("knockout_map").quantities["columns"])


def test_a_recurrent_mixer_is_not_blocked(pair, tiny_model):
    subject, _ = pair("jamba", "hooks", "L0H0", key="name")
    assert "does not attend" in result_of("knockout", subject).reason
    assert any("cannot be blocked" in warning for warning in result_of("knockout_map", subject).warnings)


def test_the_figures_show_the_values_and_their_intervals(plant):
    pairs = [Pair(r["clean"], r["corrupt"], ("yes",), ("no",), positions={"cue": 0}) for r in ROWS]
    subject = experiment(plant(planted_knockout.build), pairs, claim(), window=1, n_null=3)
    one, every = result_of("knockout", subject), result_of("knockout_map", subject)
    (bars,), (curves,) = figures.by_key(one, None), figures.by_layer(every, None)
    widths = [bar.get_width() for bar in bars.draw().axes[0].patches]
    assert widths == near([one.value, *one.quantities["effect_per_other_key"].values()])
    axes = curves.draw().axes[0]
    assert list(axes.lines[0].get_ydata()) == near([row[0] for row in every.quantities["values"]])
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == near(every.ci[1])
    assert all(saved(plot.draw, "svg") for plot in (bars, curves))
