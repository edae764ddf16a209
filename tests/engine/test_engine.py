"""The two back ends against each other, and against the plain Hugging Face model."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

from circuit_assay import Fill, Site
from circuit_assay.common.engine.engine import Engine
from circuit_assay.common.engine.fast.backend import FastBackend
from circuit_assay.common.engine.fast.plan import plan
from circuit_assay.common.errors import InputError
from circuit_assay.common.evaluation.running.evaluator import Evaluator
from circuit_assay.common.experiment.inputs import InMemory, read_inputs
from circuit_assay.common.prompts.pairs import Pair
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import Settings
from circuit_assay.common.units.graph import Edge, head, mlp
from testbed import tiny
from tests.helpers import MIXED, as_given, experiment, random_runs, scores


def log_probability(model, prompt, answer):
    logits = model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(-1)[range(len(answer)), answer].sum()


def plain_score(model, example):
    right, wrong = (
        torch.stack([log_probability(model, example.clean.tokens, answer) for answer in answers]).logsumexp(0)
        for answers in (example.answers, example.wrong_answers)
    )
    return (right - wrong).item()


@pytest.mark.parametrize("family", tiny.FAST | tiny.HOOKS_ONLY)
def test_mixed_lengths_and_long_answers_score_as_the_model_alone_does(family, tiny_model, tiny_folder):
    subject = experiment(tiny_model(family), MIXED, "L0H0")
    plain = AutoModelForCausalLM.from_pretrained(tiny_folder(family), attn_implementation="eager")
    assert subject.engine.backend.name == ("fast" if family in tiny.FAST else "hooks")
    assert subject.clean.score.values == pytest.approx([plain_score(plain, e) for e in subject.examples], abs=2e-4)


@pytest.mark.parametrize("family", tiny.FAST)
def test_fast_equals_hooks_for_nodes_and_edges(family, tiny_model):
    fast, hooks = (
        scores(random_runs(experiment(tiny_model(family), MIXED, "L0H0", backend=backend), 0, 40))
        for backend in ("fast", "hooks")
    )
    assert len(np.unique(hooks.round(3), axis=0)) > 20
    np.testing.assert_allclose(fast, hooks, atol=3e-4)


@given(seed=st.integers(0, 10**6), family=st.sampled_from(["gpt2", "mistral"]))
def test_fast_equals_hooks_where_heads_act_only_at_labels(tiny_model, seed, family):
    def runs(backend):
        subject = experiment(tiny_model(family), MIXED, "L0H0", backend=backend)
        rng, graph = random.Random(seed), subject.graph
        donor, edges = rng.choice([None, Fill.MEAN, Fill.OVERALL, Fill.ZERO]), list(graph.edges())

        def sites(targets, count):
            return [
                Site(target, rng.choice(["end", "name", "name+1", "name-1"])) for target in rng.sample(targets, count)
            ]

        kept = sites(graph.heads, 8)
        found = [subject.alone(rng.sample(kept, size), donor) for size in (8, 7, 7, 6, 3, 0)]
        return found + [run.patch(sites(rng.choice([edges, graph.senders]), 2), subject.twin) for run in found[::2]]

    np.testing.assert_allclose(scores(runs("fast")), scores(runs("hooks")), atol=3e-4)


@given(seed=st.integers(0, 10**6), batch_size=st.integers(1, 5))
def test_scores_do_not_depend_on_which_runs_or_prompts_go_together(tiny_model, seed, batch_size):
    model = tiny_model("gpt2", "float64")
    together = scores(random_runs(experiment(model, MIXED, "L0H0", batch_size=batch_size), seed, 10))
    apart = [run.score.values for run in random_runs(experiment(model, MIXED, "L0H0"), seed, 10)]
    np.testing.assert_allclose(together, apart, atol=1e-9)


@pytest.mark.parametrize("batch_size", [1, None])
def test_a_prompt_that_is_asked_for_twice_gets_its_score_twice(tiny_model, batch_size):
    rows = [3, 0, 3, 4, 0, 0]
    once, twice = (experiment(tiny_model("gpt2"), MIXED, "L0H0", batch_size=batch_size) for _ in range(2))
    expected = scores(random_runs(once, 0, 8))[:, rows]
    assert scores(random_runs(twice.on_rows(rows), 0, 8)) == pytest.approx(expected, abs=1e-4)


def test_a_small_budget_gives_the_same_numbers(tiny_model):
    roomy, tight = (experiment(tiny_model("gpt2"), MIXED, "L0H0") for _ in range(2))
    tight.engine.records.budget, tight.engine.records.batch_size = 30_000, 5
    np.testing.assert_allclose(scores(random_runs(tight, 1, 30)), scores(random_runs(roomy, 1, 30)), atol=1e-4)


def test_opening_tokens_are_computed_once_where_a_mean_reaches_into_later_chunks(tiny_model, monkeypatch):
    def ablated(**settings):
        subject = experiment(tiny_model("gpt2"), MIXED[:3], "L1H2", **settings)
        return subject.clean.patch(subject.sites(), Fill.MEAN).score.values

    expected, real, from_scratch = ablated(), FastBackend.record, []

    def record(self, batch, records, like=None):
        from_scratch.extend(() if like else batch.indices)
        return real(self, batch, records, like)

    monkeypatch.setattr(FastBackend, "record", record)
    np.testing.assert_allclose(ablated(batch_size=1), expected, atol=1e-4)
    assert sorted(from_scratch) == [0, 1, 2]


@pytest.mark.parametrize("backend", ["fast", "hooks"])
def test_mean_ablation_matches_a_plain_torch_hook(backend, tiny_model, tiny_folder):
    subject = experiment(tiny_model("gpt2"), MIXED[:4], "L1H2", backend=backend)
    plain, seen, expected = AutoModelForCausalLM.from_pretrained(tiny_folder("gpt2")), [], []
    projection = plain.transformer.h[1].attn.c_proj
    with projection.register_forward_pre_hook(lambda _, args: seen.append(args[0][0, :, 16:24])):
        for example in subject.prompts.as_given:
            plain(torch.tensor([example.twin.tokens]))
    for example, mean in zip(subject.prompts.as_given, [sum(seen[:3]) / 3] * 3 + [seen[3]], strict=True):

        def ablate(_, args, mean=mean):
            args[0][0, : len(mean), 16:24] = mean

        with projection.register_forward_pre_hook(ablate):
            expected.append(plain_score(plain, example))
    found = subject.clean.patch(subject.sites(), Fill.MEAN).score.values
    assert as_given(subject, found) == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("family", ["gpt2", "neox", "llama"])
def test_patching_every_edge_out_of_a_node_is_patching_the_node(family, tiny_model):
    subject = experiment(tiny_model(family), MIXED, "L0H0")
    for sender in (head(0, 1), mlp(1)):
        edges = [
            Site(Edge(sender, node, name)) for node, name in subject.graph.inputs if subject.graph.feeds(sender, node)
        ]
        by_edges, by_node = scores([subject.clean.patch(sites, subject.twin) for sites in (edges, [Site(sender)])])
        assert abs(by_node - subject.clean.score.values).max() > 1e-3
        np.testing.assert_allclose(by_edges, by_node, atol=2e-4)


@pytest.mark.parametrize("backend", ["fast", "hooks"])
def test_an_edge_into_shared_keys_and_values_changes_one_head(backend, tiny_model):
    subject = experiment(tiny_model("llama"), MIXED, "L0H0", backend=backend)
    edges = [Site(Edge(mlp(0), head(1, 0), name)) for name in "kv"]
    silenced = subject.clean.patch([Site(head(1, 0))], Fill.ZERO)
    assert abs(subject.clean.patch(edges, Fill.ZERO).score.values - subject.clean.score.values).max() > 1e-2
    np.testing.assert_allclose(silenced.patch(edges, Fill.ZERO).score.values, silenced.score.values, atol=1e-4)


def test_a_parallel_block_has_no_edge_from_a_head_to_its_own_mlp(tiny_model):
    assert not tiny_model("neox").graph.feeds(head(1, 0), mlp(1))
    assert tiny_model("neox_sequential").graph.feeds(head(1, 0), mlp(1))


def test_the_fast_back_end_refuses_a_family_that_it_does_not_know(tiny_model):
    with pytest.raises(InputError, match="--backend hooks"):
        experiment(tiny_model("opt"), MIXED, "L0H0", backend="fast")


def test_a_fast_back_end_that_disagrees_with_the_model_is_not_used(tiny_model, monkeypatch):
    monkeypatch.setattr("circuit_assay.common.models.layer.Layer.attention_input", lambda layer, stream: stream)
    assert experiment(tiny_model("gpt2"), MIXED, "L0H0").engine.backend.name == "hooks"


@pytest.mark.parametrize("family", ["gpt2", *tiny.HOOKS_ONLY])
def test_all_heads_are_fully_faithful_and_corrupting_them_gives_the_twin(family, tiny_model):
    subject = experiment(tiny_model(family), [replace(pair, positions={}) for pair in MIXED[:4]], "L0H0")
    everything = [Site(node) for node in subject.graph.heads]
    assert subject.alone(everything).score.values == pytest.approx(subject.clean.score.values, abs=1e-4)
    # The last tokens agree, so with every head corrupted nothing of the prompt reaches the answer.
    assert subject.alone([]).score.values == pytest.approx(subject.twin.score.values, abs=1e-4)


def test_running_out_of_memory_halves_the_batch(tiny_model, monkeypatch):
    expected = scores(random_runs(experiment(tiny_model("gpt2"), MIXED, "L0H0"), 2, 12))
    real, sizes = FastBackend.run, []

    def run(self, runs, editor, *args):
        sizes.append(len(editor.batch.indices))
        if sizes[-1] > 2:
            raise torch.OutOfMemoryError
        return real(self, runs, editor, *args)

    monkeypatch.setattr(FastBackend, "run", run)
    found = scores(random_runs(experiment(tiny_model("gpt2"), MIXED, "L0H0"), 2, 12))
    assert sizes[:2] == [5, 2]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_finished_call_holds_no_activations(tiny_model):
    settings = Settings(heads="L0H0", n_prompts=4)
    with Evaluator(settings, read_inputs(settings, InMemory(tiny_model("gpt2"))), Reporter()) as evaluator:
        (subject,) = evaluator.experiments.values()
        scores([subject.clean])
        assert len(subject.engine.records) > 0
    assert len(subject.engine.records) == 0


def test_the_plan_is_that_of_its_worked_example(tiny_model):
    subject = experiment(tiny_model("gpt2"), [Pair((5, 6, 7, 8, 9), (5, 10, 7, 8, 9), (11,), (12,))], "0.0", bos=False)
    a = subject.clean.patch([Site(head(0, 0))], subject.twin)
    b = a.patch([Site(head(2, 1), "end")], subject.twin)
    c = subject.clean.patch([Site(head(1, 0), "end")], subject.twin)
    names = {run.intervention: name for name, run in zip("BCA", (b, c, a), strict=True)}
    branches = plan(subject.clean.intervention, list(names), subject.engine.batch((0,)), 3)
    found = {names[b.run]: (b.parent and names[b.parent.run], b.step, len(b.tokens)) for b in branches}
    assert found == {"A": (None, 1, 4), "B": ("A", 5, 1), "C": (None, 3, 1)}


def test_a_failed_run_leaves_no_hook_behind(tiny_model, monkeypatch):
    def once():
        return scores(random_runs(experiment(tiny_model("llama"), MIXED, "L0H0", backend="hooks"), 3, 8))

    def hook_count():
        modules = tiny_model("llama").wrapped.bridge.modules()
        return sum(len(module._forward_hooks) + len(module._forward_pre_hooks) for module in modules)

    before, hooks = once(), hook_count()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("circuit_assay.common.engine.editor.Editor._wanted", lambda *_: 1 / 0)
        once()
    assert hook_count() == hooks
    np.testing.assert_array_equal(once(), before)


def test_scores_of_some_prompts_serve_fewer_in_any_order_but_not_others(tiny_model, monkeypatch):
    def noised(subject, rows):
        few = subject.on_rows(rows)
        return few.clean.patch(few.sites(), few.twin).score.values

    subject, other = (experiment(tiny_model("gpt2"), "ioi", "L1H2", n_prompts=8) for _ in range(2))
    expected, computed, own = noised(other, range(8)), [], Engine.run
    monkeypatch.setattr(Engine, "run", lambda *args: computed.append(sorted(args[1].indices)) or own(*args))
    for rows in ([6, 1, 4, 3], [4, 6, 4], [1, 2]):
        assert noised(subject, rows) == pytest.approx(expected[rows], abs=1e-5)
    assert computed == [[1, 3, 4, 6], [1, 2]]
