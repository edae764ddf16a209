"""Claims of directions: the edit against plain hooks, and the metrics on a model with a planted direction."""

import json
from functools import partial

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import circuit_assay
from circuit_assay import Fill, NotApplicable
from circuit_assay.common.evaluation.null import random_circuits
from circuit_assay.common.evaluation.scripts import all_scripts
from testbed import ROOT, planted
from tests.helpers import MIXED, experiment, near, scores
from tests.plain_hooks import PlainHooks, Vector

BACKENDS = pytest.mark.parametrize("backend", ["fast", "hooks"])
STREAM, NEURONS = "blocks.1.hook_resid_pre", "blocks.0.mlp.hook_post"
SITES = {
    "blocks.0.hook_resid_pre": lambda layers: Vector(layers[0], True),
    "blocks.1.hook_resid_pre": lambda layers: Vector(layers[1], True),
    "blocks.1.attn.hook_z": lambda layers: Vector(layers[1].self_attn.o_proj, True),
    "blocks.1.hook_attn_out": lambda layers: Vector(layers[1].self_attn, False),
    "blocks.1.mlp.hook_post": lambda layers: Vector(layers[1].mlp.down_proj, True),
    "blocks.1.hook_mlp_out": lambda layers: Vector(layers[1].mlp, False),
    "blocks.1.hook_resid_post": lambda layers: Vector(layers[1], False),
    "blocks.2.hook_resid_post": lambda layers: Vector(layers[2], False),
}


@pytest.fixture
def plain(tiny_folder):
    model = AutoModelForCausalLM.from_pretrained(tiny_folder("llama"), dtype=torch.float64).requires_grad_(False)
    return partial(PlainHooks, model)


@pytest.fixture
def on_planted(plant_folder):
    def start(vector, site=STREAM, n_prompts=40, **flags):
        defaults = {"prompts": planted.varied_rows(n_prompts, 0), "at": "end", "dtype": "float64", "variable": "cue"}
        return circuit_assay.experiment(
            model=plant_folder(planted.directions), vector=vector, site=site, **defaults | flags
        )

    return start


def true_direction():
    return planted.directions().vector("a")


def reached(example, at, length):
    """The end also covers the tokens at which an answer goes on."""
    first = example.clean.position(at) if at else 0
    return torch.tensor([[n == first or (n > first and at in (None, "end"))] for n in range(length)])


def edited(reference, vector, edit):
    """`edit` takes the vector in this run and on the twin, and a function that gives a label's mask."""
    examples = iter(e for e in reference.examples for _ in (*e.answers, *e.wrong_answers))

    def hooks(clean, twin):
        donor, mask = reference.read(vector, twin), partial(reached, next(examples), length=clean.shape[1])
        return vector.edited(lambda own: edit(own, donor, mask))

    return reference.scores(hooks)


def projector(rows):
    return torch.tensor(np.linalg.pinv(rows) @ rows)


@BACKENDS
@pytest.mark.parametrize("site", SITES)
def test_every_site_is_patched_as_by_plain_hooks(tiny_model, plain, site, backend):
    model, rng = tiny_model("llama", "float64"), np.random.default_rng(0)
    vector = SITES[site](plain([]).layers)
    rows = rng.normal(size=(3, plain([]).read(vector, torch.tensor([[1]])).shape[-1]))
    claim = {"span": {"values": rows[:2], "position": "name"}, "one": {"values": rows[2]}}
    claim = {"directions": {name: entry | {"site": site, "key": ":"} for name, entry in claim.items()}}
    subject = experiment(model, MIXED, claim, backend=backend)
    reference, span, one = plain(subject.examples), subject.sites("span"), subject.sites("one")

    def both(change, mask):
        """Where the two overlap, their joint span is patched."""
        return torch.where(mask("name"), change @ projector(rows), change @ projector(rows[2:]))

    for run, edit in [
        (subject.clean.patch(span, subject.twin), lambda x, d, m: x + m("name") * (d - x) @ projector(rows[:2])),
        (subject.clean.patch(one, Fill.ZERO), lambda x, d, m: x - x @ projector(rows[2:])),
        (subject.clean.patch(one + span, subject.twin), lambda x, d, m: x + both(d - x, m)),
        (subject.alone(one + span), lambda x, d, m: d + both(x - d, m)),
        (subject.clean.add(one, -0.7), lambda x, d, m: x - 0.7 * torch.tensor(rows[2])),
    ]:
        assert run.score.values == near(edited(reference, vector, edit))


@pytest.mark.parametrize("family", ["gpt2", "gemma2"])
def test_the_back_ends_agree_on_directions_in_every_layer_beside_other_patches(tiny_model, family):
    model, found = tiny_model(family, "float64"), []
    hooks = "hook_resid_pre", "hook_resid_mid", "hook_attn_out", "hook_mlp_out"
    entries = zip(
        hooks, np.random.default_rng(0).normal(size=(4, model.width)), ("all", "end", "end-1", "end"), strict=True
    )
    claim = {"directions": {h: {"site": f"blocks.*.{h}", "values": v, "position": at} for h, v, at in entries}}
    for backend in ("fast", "hooks"):
        subject = experiment(model, MIXED, claim, backend=backend)
        first = [subject.role_sites(role) for role in subject.roles]
        heads = [circuit_assay.Site(head) for head in subject.graph.heads]
        runs = [
            subject.clean.patch(sites, donor) for sites in first for donor in (subject.twin, Fill.MEAN, Fill.POOLED)
        ]
        runs += [subject.twin.patch(heads, subject.clean).add(sites, range(5)) for sites in first]
        found.append(scores([*runs, subject.alone(subject.sites()), subject.alone(first[0], Fill.ZERO)]))
    assert len(subject.units) == 4 * model.graph.n_layers and len(np.unique(found[0].round(6), axis=0)) == len(found[0])
    np.testing.assert_allclose(*found, atol=1e-5)


def test_a_later_patch_overrides_an_earlier_one(on_planted):
    subject = on_planted(true_direction(), at=None)
    own, whole = subject.sites(), [circuit_assay.Site(subject.universe[0], "end")]
    restored = (
        subject.clean.patch(own, subject.twin).patch(whole, subject.clean),
        subject.clean.add(own, 3).patch(own, Fill.KEEP),
    )
    assert scores(restored) == near(scores([subject.clean] * 2))
    assert scores([subject.clean.patch(own, Fill.ZERO).add(own, 1)]) == near(scores([subject.clean.add(own, 1)]))


def test_the_planted_direction_beats_its_null_and_a_wrong_one_does_not(on_planted):
    right, wrong = (on_planted(planted.directions().vector(name)).measure("mediation_v2") for name in ("a", "g3"))
    assert (right.value, wrong.value) == (pytest.approx(1, abs=0.05), near(0))
    stored = [result.to_dict()["results"][0] for result in (right, wrong)]
    assert stored[0]["null"]["p_value"] <= 0.05 < stored[1]["null"]["p_value"]
    assert [result["whole_vector"] for result in stored] == near([1, 1])


def test_random_directions_have_the_covariance_of_the_activations(on_planted):
    subject, model = on_planted(true_direction(), n_prompts=100), planted.directions()
    drawn = np.concatenate([circuit.latents[0].subspace.rows for circuit in random_circuits(subject, 400)])
    varying = np.stack([model.vector(name) for name in ("a", "unread", *(f"{k}{n}" for k in "gh" for n in range(6)))])
    assert np.square(drawn @ varying.T).sum(1) == near(np.ones(400))
    # `unread` sums twelve of the others, so it must vary with them, and most of all.
    covariance = np.cov(drawn @ varying.T, rowvar=False)
    assert covariance.diagonal().argmax() == 1 and covariance[1, 2:].sum() > 0.5 * covariance[1, 1]


def test_a_random_direction_comes_first_as_often_as_each_of_its_rivals(on_planted):
    subject, first = on_planted(true_direction(), n_null=0), 0
    claims = random_circuits(on_planted(true_direction(), prompts=planted.varied_rows(40, 1)), 200)
    for claim in map(subject.with_circuit, claims):
        rivals = map(subject.with_circuit, random_circuits(claim, 3))
        first += scores([one.twin.patch(one.sites(), one.clean) for one in (claim, *rivals)]).mean(1).argmax() == 0
    assert 30 <= first <= 71  # the central 99.9% of 200 draws with the chance 1/4


def left_of_true_direction(subject, folder):
    """Work `dormant_pathway` out from Hugging Face's stream and the weights by which the planted head reads it."""
    model, vector = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float64), planted.directions().vector
    texts = torch.tensor([[example.clean.tokens, example.twin.tokens] for example in subject.examples])
    clean, twin = (model(own, output_hidden_states=True).hidden_states[1][:, -1] for own in texts.unbind(1))
    variances, components = np.linalg.eigh(((twin - clean).T @ (twin - clean)).detach().numpy())
    kept = components[:, np.cumsum(variances) > 0.05 * variances.sum()]
    return (vector("a") + 0.1 * vector("g0") + 0.1 * vector("h1")) @ kept @ kept.T @ vector("a")


def test_an_illusion_beats_the_null_and_fails_dormant_pathway(on_planted, plant_folder):
    illusion, true = on_planted(planted.ILLUSION, NEURONS), on_planted(true_direction())
    (lost,) = illusion.measure("mediation_v2").to_dict()["results"]
    assert (lost["value"], lost["whole_vector"]) == (pytest.approx(0.5, abs=0.03), near(0))
    assert lost["null"]["p_value"] <= 0.05
    found = [one.measure("dormant_pathway") for one in (illusion, true)]
    assert [one.outcome for one in found] == ["fail", "pass"]
    assert [one.value for one in found] == near([0, left_of_true_direction(true, plant_folder(planted.directions))])


def test_steering_has_the_planted_slope_and_the_damage_that_was_asked_for(on_planted, tmp_path):
    result = on_planted(2 * true_direction()).measure("steering", strengths=[-0.25, 0.25, 0.5], damage=0.05)
    found, gap = result.quantities, float(on_planted(true_direction()).gap)
    # One unit of `a` moves the score by 4, whichever way the pair points.
    assert list(found["effect_per_strength"].values()) == near([-2 / gap, 2 / gap, 4 / gap])
    # The model reads `a` at one fixed token, which an edit of unrelated text reaches only if it is made at all.
    at_all = on_planted(2 * true_direction(), at=None, n_null=0).measure("steering", damage=0.05)
    assert at_all.value == near(8 * at_all.quantities["strength"] / gap)
    assert at_all.quantities["damage"] == pytest.approx(0.05, rel=0.02)
    assert max(found["wrong_way_per_strength"].values()) == 0
    assert result.to_dict()["results"][0]["null"]["p_value"] <= 0.05
    assert found["random_high_per_strength"]["0.5"] < found["effect_per_strength"]["0.5"]
    assert on_planted(planted.directions().vector("g3"), n_null=0).measure("steering").value == near(0)


@pytest.mark.parametrize("name", ["steering", "dormant_pathway"])
def test_each_metric_has_its_figure(cli, plant_folder, tmp_path, name):
    np.save(tmp_path / "v.npy", true_direction())
    (tmp_path / "p.json").write_text(json.dumps(planted.varied_rows(12, 0)))
    flags = "--vector", tmp_path / "v.npy", "--site", STREAM, "--prompts", tmp_path / "p.json", "--n-null", 2
    flags += "--variable", "cue"
    status, out, err = cli(
        "run", name, "--model", plant_folder(planted.directions), *flags, "--plot", tmp_path / "f.svg"
    )
    assert (status, "The whole vector at the claim's sites carries 1.00" in out) == (0, True), err
    assert {"steering": "wrong way", "dormant_pathway": "effect left"}[name] in (tmp_path / "f.svg").read_text()


def test_only_a_single_vector_can_be_added(on_planted):
    model = planted.directions()
    span = on_planted([model.vector("a"), model.vector("g0")], vector_key=":", n_null=0)
    assert span.measure("steering").outcome == "not_applicable"
    with pytest.raises(NotApplicable, match="L0H0 is no direction"):
        span.clean.add(span.sites("L0H0"), 1)


@pytest.mark.parametrize("method", ["mean-difference", "probe", "das"])
def test_each_method_finds_the_planted_direction_at_the_best_layer(plant_folder, on_planted, method):
    flags = {"model": plant_folder(planted.directions), "prompts": planted.varied_rows(144, 0), "dtype": "float64"}
    found = circuit_assay.discover(**flags, site="blocks.*.hook_resid_mid", at="end", method=method, variable="cue")
    (entry,) = found["directions"].values()
    subject = circuit_assay.experiment(**flags, circuit=found, n_null=0)
    assert (entry["position"], subject.n_prompts) == (["end"], pytest.approx(72, abs=4))  # some rows share texts
    assert subject.measure("mediation_v2").value > 0.9


@pytest.mark.parametrize("twins", [None, "shuffle", "noise", "none"])
def test_every_metric_gives_a_value_or_a_reason(on_planted, twins):
    subject = on_planted(true_direction(), n_prompts=12, twins=twins, n_null=2 if twins is None else 0)
    names = [one.name for one in all_scripts().values() if hasattr(one, "levels") and not one.compares_tasks]
    results = {name: subject.measure(name) for name in names}
    assert not {name: result.reason for name, result in results.items() if result.outcome == "error"}
    assert twins or results["faithfulness"].value == pytest.approx(1, abs=0.05)


@pytest.mark.hub
def test_a_sentiment_direction_of_gpt2_has_the_values_of_plain_hooks():
    """The direction is the difference of means on half of the rows, and the other half test it."""
    flags = {"prompts": ROOT / "examples" / "sentiment.csv", "site": "blocks.6.hook_resid_pre", "at": "adjective"}
    found = circuit_assay.discover(model="gpt2", variable="sentiment", **flags)
    subject = circuit_assay.experiment(model="gpt2", prompts=flags["prompts"], circuit=found, n_null=19)
    (result,) = subject.measure("mediation_v2").to_dict()["results"]
    own, rows = AutoModelForCausalLM.from_pretrained("gpt2"), np.array(found["directions"]["found"]["values"])
    own.model = type("Named", (), {"layers": own.transformer.h})
    reference, vector = PlainHooks(own, subject.examples), Vector(own.transformer.h[6], True)
    patched = edited(reference, vector, lambda x, d, m: x + m("adjective") * (d - x) @ projector(rows).float())
    assert result["value"] * float(subject.gap) == pytest.approx((reference.scores() - patched).mean(), abs=2e-3)
    assert result["null"]["p_value"] <= 0.05


def test_a04_passes_the_planted_direction_and_not_one_that_the_model_leaves_unread(on_planted):
    true, unread = (
        on_planted(planted.directions().vector(name)).measure("sigma_ablation", n_null=0) for name in ("a", "g3")
    )
    assert (true.outcome, unread.outcome, unread.value) == ("pass", "fail", 0)
    assert on_planted(true_direction()).measure("a04").outcome == "pass"
