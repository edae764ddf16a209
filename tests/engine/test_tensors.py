"""Reading a run, patching it from tensors, adding a vector and blocking attention, against plain hooks."""

from contextlib import ExitStack
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from circuit_assay import Fill, NotApplicable, Site
from circuit_assay.common.units.directions import Direction
from circuit_assay.common.units.hook_points import Signal
from testbed.dictionaries import saelens
from tests.helpers import MIXED, experiment, scores
from tests.plain_features import on
from tests.plain_hooks import PlainHooks, Vector

BOTH = pytest.mark.parametrize("backend", ["fast", "hooks"])
RANDOM = torch.Generator().manual_seed(0)
STREAM = "blocks.1.hook_resid_pre"


@pytest.fixture(scope="module")
def pair(tiny_model, tiny_folder):
    @cache
    def make(backend, family="llama"):
        subject = experiment(tiny_model(family), MIXED, "L0H0", backend=backend)
        own = AutoModelForCausalLM.from_pretrained(tiny_folder(family), attn_implementation="eager")
        return subject, PlainHooks(own.requires_grad_(False), subject.prompts.as_given)

    return make


def vector_of(plain, name):
    return {
        "L1H2": plain.head(1, 2),
        "MLP1": plain.mlp(1),
        "L1N5": plain.neuron(1, 5),
        STREAM: Vector(plain.layers[0], False),
        "blocks.2.hook_resid_post": Vector(plain.layers[2], False),
        "blocks.1.hook_attn_out": Vector(plain.layers[1].self_attn, False),
        "blocks.1.attn.hook_z": Vector(plain.layers[1].self_attn.o_proj, True),
        "blocks.1.mlp.hook_post": Vector(plain.layers[1].mlp.down_proj, True),
    }[name]


NAMES = ["L1H2", "MLP1", "L1N5", STREAM, "blocks.2.hook_resid_post", "blocks.1.hook_attn_out", "blocks.1.attn.hook_z"]
NAMES += ["blocks.1.mlp.hook_post"]


def as_given(subject, run):
    return scores([run])[0][np.argsort(subject.numbers)]


def whole_texts(plain, name):
    found = (plain.read(vector_of(plain, name), torch.tensor([one.clean.tokens]))[0] for one in plain.examples)
    return [own[:, 0] if name == "L1N5" else own for own in found]


def at_name(plain, edit):
    """Hooks for each prompt in turn. `edit` gets the prompt's number and the position of its name."""
    numbers = {one.clean.tokens: (n, one.clean.position("name")) for n, one in enumerate(plain.examples)}

    def hooks(clean, twin):
        return edit(*next(own for tokens, own in numbers.items() if tuple(clean[0, : len(tokens)].tolist()) == tokens))

    return hooks


@BOTH
@pytest.mark.parametrize("name", NAMES)
def test_a_read_gives_each_prompt_as_given_what_plain_hooks_see(pair, backend, name):
    subject, plain = pair(backend)
    assert [one.clean for one in subject.examples] != [one.clean for one in plain.examples]
    patched = subject.clean.patch([Site("L0H1")], Fill.ZERO)
    for run, edit in ((subject.clean, lambda z: z), (patched, torch.zeros_like)):
        with plain.head(0, 1).edited(edit):
            expected = whole_texts(plain, name)
        torch.testing.assert_close(run.read(Site(name)), expected, atol=1e-4, rtol=1e-4)
        names = torch.stack(
            [own[one.clean.position("name")] for own, one in zip(expected, plain.examples, strict=True)]
        )
        torch.testing.assert_close(run.read(Site(name, "name")), names, atol=1e-4, rtol=1e-4)


@BOTH
@pytest.mark.parametrize("name", [name for name in NAMES if "resid_post" not in name])
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_tensor_is_patched_in_as_by_plain_hooks(pair, backend, name, is_shared):
    subject, plain = pair(backend)
    rows = torch.randn(subject.clean.read(Site(name, "name")).shape, generator=RANDOM)
    rows = rows[:1].expand_as(rows) if is_shared else rows

    def edit(number, position):
        def put(value):
            value[0, position] = rows[number]
            return value

        return vector_of(plain, name).edited(put)

    run = subject.clean.patch([Site(name, "name")], rows[0] if is_shared else rows.numpy())
    np.testing.assert_allclose(as_given(subject, run), plain.scores(at_name(plain, edit)), atol=1e-4)
    assert abs(as_given(subject, run) - plain.scores()).max() > 1e-3
    torch.testing.assert_close(run.read(Site(name, "name")), rows)


@BOTH
@pytest.mark.parametrize("rank", [1, 2])
def test_a_directions_value_is_its_coordinate(pair, backend, rank):
    subject, _ = pair(backend)
    rows = -3 * np.eye(32)[:rank] + np.eye(32)[:1] * np.arange(rank)[:, None]
    site = Site(Direction.of(Signal.STREAM.at(1), "d", rows), "name")
    stream = subject.twin.read(Site(STREAM, "name"))
    torch.testing.assert_close(subject.twin.read(site), -stream[:, :rank].squeeze(1))
    by_tensor, by_run = (subject.clean.patch([site], donor) for donor in (subject.twin.read(site), subject.twin))
    np.testing.assert_allclose(*scores([by_tensor, by_run]), atol=1e-5)


@BOTH
def test_a_feature_is_read_as_its_library_encodes_it_and_as_it_is_patched(tiny_model, tmp_path, backend):
    sae = saelens(tmp_path, STREAM)
    subject = on(tiny_model("llama", "float64"), tmp_path, prompts=MIXED, backend=backend)
    stream, site = Site(STREAM, "name"), Site("d/3", "name")
    steered = subject.clean.add([stream], 2, vector=sae.W_enc[:, 3])
    torch.testing.assert_close(steered.read(site), sae.encode(steered.read(stream))[:, 3])
    assert steered.read(site).sum() > subject.clean.read(site).sum() + 1
    clamped, before = subject.clean.patch([site], torch.tensor(5.0)), subject.clean.read(site)
    assert clamped.read(site).tolist() == [5] * len(MIXED)
    written = (5 - before)[:, None] * sae.W_dec[3]
    torch.testing.assert_close(clamped.read(stream), subject.clean.read(stream) + written)


@BOTH
def test_the_receiver_of_a_patched_edge_can_be_read(pair, backend):
    subject, plain = pair(backend)
    run, sender = subject.clean.patch([Site("L0H1->MLP1")], Fill.ZERO), plain.head(0, 1)
    for found, one in zip(run.read(Site("MLP1")), plain.examples, strict=True):
        tokens = torch.tensor([one.clean.tokens])
        written = plain.read(sender, tokens) @ sender.module.weight[:, sender.columns].T
        with Vector(plain.layers[1].post_attention_layernorm, True).edited(lambda x, written=written: x - written):
            torch.testing.assert_close(found, plain.read(plain.mlp(1), tokens)[0], atol=1e-4, rtol=1e-4)


@BOTH
@pytest.mark.parametrize("name", [STREAM, "L1H2", "blocks.1.hook_attn_out"])
def test_vectors_are_added_as_by_plain_hooks(pair, backend, name):
    subject, plain = pair(backend)
    first, second = torch.randn(2, subject.clean.read(Site(name, "name")).shape[1], generator=RANDOM)

    def edit(_, position):
        def add(value):
            value[0, position] += 2 * first
            return value - second

        return vector_of(plain, name).edited(add)

    run = subject.clean.add([Site(name, "name")], 2, vector=first).add([Site(name)], -1, vector=second)
    np.testing.assert_allclose(as_given(subject, run), plain.scores(at_name(plain, edit)), atol=1e-4)


@BOTH
@pytest.mark.parametrize("whole", [STREAM, "blocks.1.hook_attn_out"])
def test_a_whole_vector_takes_its_mean_after_other_means_were_used(pair, backend, whole):
    subject, _ = pair(backend)
    scores([subject.clean.patch([Site("L0H0")], Fill.MEAN)])
    found = subject.clean.patch([Site(whole, "end")], Fill.MEAN).read(Site(whole, "end"))
    twins, groups = subject.twin.read(Site(whole, "end")), [one.group for one in subject.prompts.as_given]
    means = [twins[[group == own for group in groups]].mean(0) for own in groups]
    torch.testing.assert_close(found, torch.stack(means))


@BOTH
@pytest.mark.parametrize(("part", "whole"), [("L1H2", "blocks.1.attn.hook_z"), ("MLP1", "blocks.1.hook_mlp_out")])
@pytest.mark.parametrize(("first_at", "last_at"), [("end", "end"), ("end", None), (None, "end")])
def test_of_a_node_and_the_vector_that_holds_it_the_later_patch_counts(pair, backend, part, whole, first_at, last_at):
    subject, _ = pair(backend)
    for first, last in ((part, whole), (whole, part)):
        run = subject.clean.patch([Site(first, first_at)], subject.twin).patch([Site(last, last_at)], Fill.ZERO)
        assert not run.read(Site(part, "end")).any()


def blocking(attention, heads, keys, first_query):
    """Hugging Face adds the mask to the scores, so that is where a plain hook blocks them."""

    def masked(_, args, kwargs):
        mask = kwargs["attention_mask"].expand(-1, 4, -1, -1).clone()
        mask[:, heads, first_query:, keys.start : keys.stop] = -torch.inf
        return args, kwargs | {"attention_mask": mask}

    return attention.register_forward_pre_hook(masked, with_kwargs=True)


@pytest.mark.parametrize(
    ("family", "backend"),
    [
        *((family, backend) for family in ("llama", "gemma2") for backend in ("fast", "hooks")),
        *((family, "hooks") for family in ("gpt_oss", "qwen3_5", "jamba", "gemma4_small", "falcon_h1")),
    ],
)
def test_blocks_add_up_and_hide_every_token_of_a_label(tiny_model, tiny_folder, family, backend):
    pairs = [replace(one, positions={"name": range(1, 3)}) for one in MIXED[::2]]
    subject = experiment(tiny_model(family), pairs, "L0H0", backend=backend)
    own = AutoModelForCausalLM.from_pretrained(tiny_folder(family), attn_implementation="eager")
    plain, found = PlainHooks(own.requires_grad_(False), subject.examples), []
    for one in subject.examples:

        def hooks(clean, twin, text=one.clean):
            stack, end, name = ExitStack(), len(text.tokens) - 1, text.span("name.all")
            assert len(name) == 2
            stack.enter_context(blocking(own.model.layers[1].self_attn, [0, 3], name, end))
            stack.enter_context(blocking(own.model.layers[1].self_attn, [3], range(1), end))
            return stack

        plain.examples = [one]
        found += [*plain.scores(hooks)]
    run = subject.clean.block(["L1H0", "L1H3"], key="name").block("L1H3", query="end", key="start")
    np.testing.assert_allclose(run.score.values, found, atol=1e-4)
    assert abs(run.score.values - subject.clean.score.values).max() > 1e-3


def test_nemotrons_attention_is_blocked_though_transformer_lens_has_no_hook_for_it(tiny_model, tiny_folder):
    subject = experiment(tiny_model("nemotron_h"), MIXED[:1], "L0H0")
    own = AutoModelForCausalLM.from_pretrained(tiny_folder("nemotron_h"), attn_implementation="eager")
    (one,) = subject.examples
    with blocking(own.model.layers[2].mixer, [1], one.clean.span("name"), len(one.clean.tokens) - 1):
        expected = PlainHooks(own, [one]).scores()
    np.testing.assert_allclose(subject.clean.block(["L2H1"], key="name").score.values, expected, atol=1e-4)
    with pytest.raises(NotApplicable, match="does not attend"):
        subject.clean.block(["L0H1"], key="name")


@BOTH
def test_a_block_and_a_tensor_hold_for_new_tokens(pair, backend):
    subject, plain = pair(backend)
    value, heads = torch.randn(32, generator=RANDOM), [0, 1, 2, 3]
    run = subject.clean.block([f"L1H{n}" for n in heads], key="name").patch([Site("MLP0")], value)
    for one, response in zip(subject.examples, run.responses(4, 0), strict=True):
        tokens = torch.tensor([one.clean.tokens])
        with (
            blocking(plain.layers[1].self_attn, heads, one.clean.span("name"), tokens.shape[1] - 1),
            plain.mlp(0).edited(lambda own: value.expand_as(own)),
        ):
            written = plain.model.generate(tokens, max_new_tokens=4, do_sample=False, use_cache=False)
        assert response.tokens == tuple(written[0, tokens.shape[1] :].tolist())


@BOTH
def test_a_block_that_leaves_nothing_to_attend_to_is_refused(pair, backend):
    subject, _ = pair(backend)
    with pytest.raises(NotApplicable, match="nothing to attend to"):
        scores([subject.clean.block(["L1H0"], query=None, key="start")])
    with pytest.raises(NotApplicable, match="patches edges"):
        scores([subject.clean.block(["L1H0"], key="name").patch([Site("L0H0->L1H0.q")], subject.twin)])


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda run: run.patch([Site("L1H2")], torch.zeros(32)), r"shape \(8,\), or \(5, 8\)"),
        (lambda run: run.patch([Site("MLP1", "end")], torch.zeros(4, 32)), r"has \(4, 32\)"),
        (lambda run: run.patch([Site("MLP1")], torch.full((32,), torch.nan)), "not finite"),
        (lambda run: run.patch([Site("MLP1")], run.read(Site("MLP1"))), "list cannot be a donor"),
        (lambda run: run.patch([Site("MLP0->MLP1")], torch.zeros(32)), "no values of its own"),
        (lambda run: run.read(Site("MLP1", "verb")), "position 'verb'"),
        (lambda run: run.read(Site("blocks.3.hook_mlp_out")), "is not in"),
        (lambda run: run.read(Site("blocks.*.hook_mlp_out")), "several layers"),
        (lambda run: run.read("MLP1"), "is not a site"),
        (lambda run: run.add([Site(STREAM)], 1, vector=torch.zeros(8)), r"shape \(32,\)"),
        (lambda run: run.add([Site("L1N5")], 1, vector=torch.zeros(1)), "No vector can be added"),
        (lambda run: run.block(["MLP1"], key="name"), "is no head"),
        (lambda run: run.block(["L1H4"], key="name"), "is not in"),
        (lambda run: run.block(["L1H0"], key="verb"), "position 'verb'"),
    ],
)
def test_a_mistake_is_named(pair, mistake, cause):
    with pytest.raises(ValueError, match=cause):
        mistake(pair("fast")[0].clean)


def test_a_mixers_narrower_heads_are_read_and_patched_at_their_own_width(tiny_model):
    subject = experiment(tiny_model("falcon_h1"), MIXED, "L0H0")
    sites = [Site("L1H1", "name"), Site("L1H6", "name")]
    run = subject.clean
    for site, width in zip(sites, (8, 16), strict=True):
        assert subject.twin.read(site).shape == (len(MIXED), width)
        run = run.patch([site], subject.twin.read(site))
    np.testing.assert_allclose(*scores([run, subject.clean.patch(sites, subject.twin)]), atol=1e-5)
