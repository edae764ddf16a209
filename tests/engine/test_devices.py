"""Placement and memory, without a GPU."""

import random
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from circuit_assay import Fill
from circuit_assay.common.engine.engine import Engine
from circuit_assay.common.engine.fast.backend import FastBackend
from circuit_assay.common.engine.gradients.subspaces import train_directions
from circuit_assay.common.engine.records import RecordCache
from circuit_assay.common.errors import InputError, NonFinite
from circuit_assay.common.evaluation.evaluate import evaluate
from circuit_assay.common.evaluation.metric import Metric
from circuit_assay.common.evaluation.scripts import all_scripts, find_script
from circuit_assay.common.experiment.inputs import PromptSpec
from circuit_assay.common.models.loading import borrow, load_model
from circuit_assay.common.prompts.pairs import Pair
from testbed import relay, tiny
from testbed.dictionaries import saelens
from testbed.planted import claim
from testbed.transcoders import cross_layer, random_weights
from tests import devices
from tests.helpers import MIXED, experiment, result_of, scores
from tests.plain_features import on

# Each other metric describes the same kinds of run as one of these.
METRICS = (
    *("logit_diff", "pse", "sigma_ablation", "das_iia", "path_patching", "composition_test", "eap", "atp_star"),
    *("intermediate_state_prediction", "operation_specification", "faithfulness", "logit_attribution", "diagnose"),
    *("patching_map", "attention_patterns", "strongest_units", "corrupt_restore", "knockout"),
)


def test_the_stand_in_devices_refuse_to_mix():
    with devices.Devices(), pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device=devices.FIRST) + torch.ones(2).to(devices.SECOND)


@pytest.mark.parametrize(
    ("family", "level", "flags"),
    [
        ("neox", "heads", {}),
        ("gemma2", "edges", {"score": "prob_diff"}),
        ("llama", "neurons", {"method": "attribution"}),
        ("granite", "nodes", {"method": "kramar"}),
    ],
)
def test_a_spread_model_gives_the_same_numbers(tiny_folder, family, level, flags, monkeypatch):
    monkeypatch.setattr("circuit_assay.common.stats.estimates.Estimate.differs_from_zero", True)  # a random model
    monkeypatch.setattr("circuit_assay.common.engine.gradients.subspaces._STEPS", 2)
    monkeypatch.setattr(torch.nn.Parameter, "__new__", devices.parameter)
    declared = {"position": "end", "attends_to": "io", "copies": "io", "variable": "position"}
    circuit = "L0N1,L2N3" if level == "neurons" else claim({"a": "L0H0", "b": "L1H2,L2H1"}, "a -> b", **declared)
    metrics = [m for m in all_scripts().values() if isinstance(m, Metric) and m.name in METRICS]
    metrics = [m for m in metrics if m.name != "diagnose" or level == "heads"]

    def values(place):
        own = place(AutoModelForCausalLM.from_pretrained(tiny_folder(family), dtype=torch.float64))
        model = borrow(own, AutoTokenizer.from_pretrained(tiny_folder(family)))
        subject = experiment(model, "ioi", circuit, n_prompts=4, level=level, **flags)
        with model.in_use():
            evaluations = [evaluate(metric, subject) for metric in metrics]
        for found in evaluations:
            if found.error and not isinstance(found.error, NonFinite):  # a rate of no cases
                raise found.error
            yield np.nan if found.result.value is None else found.result.value
        yield subject.engine.backend.name

    *whole, _ = values(lambda model: model)
    with devices.Devices():
        *spread, backend = values(devices.spread)
    np.testing.assert_allclose(spread, whole, atol=1e-3, rtol=1e-3)
    assert (backend, np.isfinite(whole).sum() >= 8) == ("hooks", True)


ONE_WAY = [
    Pair(f"When Mary and {name} went", f"When Anna and {name} went", ("Mary",), ("Anna",))
    for name in ("John", "Mark", "Tom", "Ben")
]


def of_features(folder, kind):
    if kind == "autoencoders":
        saelens(folder / "a", "blocks.1.hook_resid_pre", dtype="float32")
        saelens(folder / "b", "blocks.2.hook_mlp_out", dtype="float32")
        names, dictionary = ("a", "b"), [f"{name}={folder / name}" for name in "ab"]
    else:
        names, dictionary = ("t.0", "t.2"), [f"t={cross_layer(folder, **random_weights(True))}"]
    roles = {role: {"features": [f"{name}/{n}" for n in (1, 4, 7)]} for role, name in zip("ab", names, strict=True)}
    return {"roles": roles, "pathways": [{"sender": "a", "receiver": "b"}]}, {
        "dictionary": tuple(dictionary),
        "errors": "ablate",
    }


def of_directions():
    vectors, sites = np.random.default_rng(0).normal(size=(2, 32)), ("blocks.1.hook_resid_pre", "blocks.2.hook_mlp_out")
    own = {name: {"values": v.tolist(), "site": site} for name, v, site in zip("ab", vectors, sites, strict=True)}
    return {"directions": own}, {}


@pytest.mark.parametrize(("mode", "place"), [(devices.Devices, devices.spread), (devices.Metal, devices.on_one)])
@pytest.mark.parametrize("kind", ["autoencoders", "cross_layer", "directions"])
def test_latents_give_the_same_numbers_when_spread_and_on_mps(tiny_folder, tmp_path, monkeypatch, kind, mode, place):
    monkeypatch.setattr("circuit_assay.common.stats.estimates.Estimate.differs_from_zero", True)
    monkeypatch.setattr("circuit_assay.common.engine.gradients.subspaces._STEPS", 2)
    monkeypatch.setattr(torch.nn.Parameter, "__new__", devices.parameter)
    circuit, flags = of_directions() if kind == "directions" else of_features(tmp_path, kind)
    own = ("steering", "dormant_pathway") if kind == "directions" else ("eap", "path_patching", "strongest_units")
    metrics = [find_script(name) for name in ("faithfulness", "sigma_ablation", *own)]

    def values(place):
        model = borrow(place(AutoModelForCausalLM.from_pretrained(tiny_folder("llama"))), tiny.tokenizer())
        subject, one_way = (experiment(model, own, circuit, n_prompts=4, **flags) for own in ("ioi", ONE_WAY))
        with model.in_use():
            evaluations = [evaluate(metric, one_way if metric.name == "steering" else subject) for metric in metrics]
        for found in evaluations:
            if found.error:
                raise found.error
            assert found.result.value is not None, found.result.reason
            yield found.result.value

    whole = list(values(lambda model: model))
    with mode():
        np.testing.assert_allclose(list(values(place)), whole, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize(("mode", "place"), [(devices.Devices, devices.spread), (devices.Metal, devices.on_one)])
def test_a_direction_is_learnt_alike_when_spread_and_on_mps(tiny_folder, monkeypatch, mode, place):
    monkeypatch.setattr("circuit_assay.common.engine.gradients.subspaces._DIRECTION_STEPS", 2)
    monkeypatch.setattr(torch.nn.Parameter, "__new__", devices.parameter)

    def learnt(place):
        model = borrow(place(AutoModelForCausalLM.from_pretrained(tiny_folder("llama"))), tiny.tokenizer())
        subject = experiment(model, "ioi", of_directions()[0], n_prompts=4)
        return train_directions(subject.engine, subject.rows, dict.fromkeys(subject.sites(), 32), 2, 0)

    whole = learnt(lambda model: model)
    with mode():
        np.testing.assert_allclose(learnt(place), whole, atol=1e-3)


def test_the_stand_in_device_counts_what_would_wait():
    with devices.Syncs() as syncs:
        ones = torch.ones(3, device=devices.FIRST)
        (ones[ones.long()] + torch.ones(3).to(devices.FIRST, non_blocking=True)).sum()
        torch.ones(3).nonzero().tolist()
        assert not syncs.counts
        ones.sum().item(), ones.cpu(), ones[ones > 0], ones[[0]], ones.nonzero(), ones.to_sparse(), ones.new_tensor([1])
    assert syncs.counts.total() == 7


def each_site(subject):
    return [subject.clean.patch([site], subject.twin) for site in subject.sites()]


def syncs_of_patches(folder, set_up, runs=each_site):
    """Make the runs on the host and on one device. The count is of a second round, when all is recorded."""

    def patched(place, counts):
        model = borrow(place(AutoModelForCausalLM.from_pretrained(folder)), AutoTokenizer.from_pretrained(folder))
        subject = set_up(model)
        assert subject.engine.backend.name == "fast"
        with model.in_use():
            scores([subject.clean.patch(subject.sites(), subject.twin)])
            counts.clear()
            return scores(runs(subject))

    expected = patched(lambda model: model, {})
    with devices.Syncs() as syncs:
        found = patched(devices.on_one, syncs.counts)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert np.ptp(expected, axis=0).max() > 1e-2
    return syncs.counts


@pytest.mark.parametrize("circuit", [",".join(f"L{n // 4}H{n % 4}" for n in range(12)), "L0H1->L1H2.q,L1H0->logits"])
def test_patches_of_heads_wait_only_for_their_scores(tiny_folder, circuit):
    claim = {"edges": circuit.split(",")} if "->" in circuit else circuit
    counts = syncs_of_patches(tiny_folder("llama"), lambda model: experiment(model, "ioi", claim, n_prompts=8))
    assert counts == {("per_prompt", "cpu"): 1}


@pytest.mark.parametrize(("family", "alone"), [("llama", True), ("llama", False), ("gpt2", True)])
def test_runs_of_many_edges_wait_only_for_their_scores(tiny_folder, family, alone):
    def variants(subject):
        sites = subject.sites()
        lesser = [sites, *(random.Random(seed).sample(sites, len(sites) * 3 // 4) for seed in range(4))]
        return [subject.alone(own) if alone else subject.clean.patch(own, subject.twin) for own in lesser]

    claim = "L0H0,L0H1,L0H3,L1H1,L1H2,L2H0,L2H3,MLP0,MLP1,MLP2"
    set_up = partial(experiment, prompts="ioi", circuit=claim, n_prompts=8, level="edges")
    assert syncs_of_patches(tiny_folder(family), set_up, variants) == {("per_prompt", "cpu"): 1}


def test_a_patch_of_a_feature_waits_once_for_its_sparse_donor(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.nn.Parameter, "__new__", devices.parameter)
    monkeypatch.setattr(
        "circuit_assay.common.models.latents.bases._ACTIVATIONS_AT_ONCE", 170 * 40
    )  # as with 24,576 features
    saelens(tmp_path, "blocks.1.hook_resid_pre", dtype="float32")
    counts = syncs_of_patches(tiny_folder("llama"), lambda model: on(model, tmp_path, "d/0,d/3,d/6", "ioi"))
    assert counts == {("at", "index_select"): 3, ("per_prompt", "cpu"): 1}


@pytest.mark.parametrize(("weights", "budget"), [(12 * 2**30, 3 * 2**30), (50 * 2**30, 2**26)])
def test_the_budget_of_mps_follows_its_free_memory(monkeypatch, weights, budget):
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 48 * 2**30)
    monkeypatch.setattr(torch.mps, "current_allocated_memory", lambda: weights)
    assert RecordCache(torch.device("mps"), 1, None).budget == budget


@pytest.fixture
def gpus(monkeypatch):
    def install(count, free, reserved=0, allocated=0):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free, 80 * 10**9))
        monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: reserved)
        monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: allocated)

    return install


def test_the_budget_of_cuda_counts_what_torch_can_reuse(gpus):
    gpus(1, free=2**30, reserved=40 * 2**30, allocated=5 * 2**30)
    assert RecordCache(torch.device("cuda"), 1, None).budget == 3 * 2**30


@pytest.mark.parametrize(
    ("device", "n_gpus", "free_gb", "host_gb", "message"),
    [
        ("cuda", 1, 16, 8, r"room for 16.0 GB on cuda\. They would fit with --dtype bfloat16\.$"),
        ("cuda", 2, 10, 64, r"fit with --device spread --dtype bfloat16, or with --device cpu\.$"),
        ("spread", 2, 5, 16, r"10.0 GB on all GPUs together\. They would fit with --device cpu --dtype bfloat16\.$"),
        ("cpu", 0, 0, 8, r"room for 8.0 GB on cpu\. Choose a smaller model\.$"),
    ],
)
def test_a_model_that_cannot_fit_is_refused_before_its_weights_are_read(
    hub, gpus, monkeypatch, device, n_gpus, free_gb, host_gb, message
):
    """Llama 2's default sizes give its published 6,738,415,616 weights. The hub's copy has only their config."""
    shutil.rmtree(snapshot := hub / "snapshots" / ("a" * 40))
    LlamaConfig().save_pretrained(snapshot)
    gpus(n_gpus, free_gb * 10**9)
    monkeypatch.setattr("os.sysconf", {"SC_PHYS_PAGES": host_gb * 10**6, "SC_PAGE_SIZE": 1000}.get)
    with pytest.raises(InputError, match=f"its weights take 27.0 GB in float32.*{message}"):
        load_model("lab/planted", revision="early", device=device)


@pytest.mark.parametrize("family", ["llama", "opt"])
def test_weights_go_straight_to_their_gpu(tiny_folder, gpus, monkeypatch, family):
    folder, asked = tiny_folder(family), []

    def load(*_, device_map=None, **__):
        asked.append(device_map)
        raise torch.OutOfMemoryError

    gpus(2, 10**9)
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", load)
    with pytest.raises(InputError, match="does not fit into the free memory"):
        load_model(folder, device="cuda:1")
    assert asked == [torch.device("cuda:1")]


def test_a_model_with_offloaded_weights_is_refused(tiny_folder, tmp_path):
    places = {"model": "cpu", "lm_head": "disk"}
    model = AutoModelForCausalLM.from_pretrained(tiny_folder("llama"), device_map=places, offload_folder=tmp_path)
    with pytest.raises(InputError, match="offloaded"):
        borrow(model, tiny.tokenizer())


def failing_above(most, real, sizes, batch_of):
    def call(*args):
        sizes.append(len(batch_of(*args).indices))
        if sizes[-1] > most:
            raise torch.OutOfMemoryError
        return real(*args)

    return call


def test_alignment_search_halves_its_batch(plant, monkeypatch):
    def validation():
        subject = experiment(plant(relay.build), PromptSpec.of(relay.Relay()), relay.true_circuit(), n_prompts=16)
        return result_of("das_iia", subject).quantities["validation_iia_per_rank"]

    expected, sizes = validation(), []
    monkeypatch.setattr(
        FastBackend, "run", failing_above(8, FastBackend.run, sizes, lambda _, runs, editor, *__: editor.batch)
    )
    assert (validation(), sizes[:3]) == (expected, [16, 8, 8])


def test_means_halve_their_own_batch(tiny_model, monkeypatch):
    """One prompt is scored, and its mean takes the records of all."""

    def ablated():
        subject = experiment(tiny_model("gpt2"), MIXED, "L1H2").on_rows([0])
        return subject.clean.patch(subject.sites(), Fill.MEAN).score.values

    expected, sizes = ablated(), []
    monkeypatch.setattr(FastBackend, "record", failing_above(2, FastBackend.record, sizes, lambda _, batch, *__: batch))
    np.testing.assert_allclose(ablated(), expected, atol=1e-4)
    assert 5 in sizes


def test_one_prompt_is_tried_again_without_the_records_before_giving_up(tiny_model, monkeypatch):
    subject, real, held = experiment(tiny_model("gpt2"), MIXED, "L1H2"), Engine.run, []
    float(subject.twin.score.mean())

    def run(engine, *args):
        held.append(len(engine.records))
        if held[-1]:
            raise torch.OutOfMemoryError
        return real(engine, *args)

    monkeypatch.setattr(Engine, "run", run)
    assert (len(subject.on_rows([0]).clean.score.values), held) == (1, [1, 0])
    monkeypatch.setattr(Engine, "run", failing_above(0, real, [], lambda _, batch, *__: batch))
    with pytest.raises(MemoryError, match="single prompt"):
        float(subject.on_rows([1]).clean.score.mean())
