"""Claims of neurons: against plain hooks, the other back end, and a planted model."""

import json
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

import circuit_assay
from circuit_assay import Site
from circuit_assay.common.circuits.schema import from_document, to_document
from circuit_assay.common.evaluation.null import random_circuits
from circuit_assay.common.interventions import Fill
from circuit_assay.common.levels.bands import bands_of
from circuit_assay.common.models.hooked import Hook
from circuit_assay.common.units.graph import EMBED, head, mlp
from circuit_assay.common.units.latents import Neuron
from testbed import planted, tiny
from tests.helpers import MIXED, experiment, near, own_scores, result_of, scores, verdict_of

BACKENDS = pytest.mark.parametrize("backend", ["fast", "hooks"])
TRUE = "L0N0,L0N1,L1N0"
ROLES = {
    "roles": {"early": {"neurons": ["L0N0", "L0N1"], "position": "end"}, "late": {"neurons": ["L1N0"]}},
    "pathways": [{"sender": "early", "receiver": "late"}, {"sender": "late", "receiver": "logits"}],
}
DOWN = ("mlp.c_proj", "dense_4h_to_h", "down_proj", "fc2")


@pytest.mark.parametrize("family", [*tiny.FAST, *tiny.HOOKS_ONLY])
def test_a_patch_equals_plain_hooks_on_the_down_projection(tiny_folder, tiny_model, family):
    own = AutoModelForCausalLM.from_pretrained(tiny_folder(family), dtype=torch.float64, attn_implementation="eager")
    downs = [module for name, module in own.named_modules() if name.endswith(DOWN)]
    chosen = {0: [1, 7, 30], 2: [5, 40]}
    claim = ",".join(f"L{layer}N{number}" for layer, numbers in chosen.items() for number in numbers)
    subject = experiment(tiny_model(family, "float64"), MIXED[:2], claim)

    def by_hand(example, alone):
        twin, patching = {}, False

        def hook(layer, inputs):
            if not patching:
                twin[layer] = inputs
            listed = torch.isin(torch.arange(inputs.shape[-1]), torch.tensor(chosen.get(layer, [-1])))
            return torch.where(listed != alone, twin[layer], inputs)

        handles = [down.register_forward_pre_hook(lambda _, x, n=n: hook(n, x[0])) for n, down in enumerate(downs)]
        own(torch.tensor([example.twin.tokens]))
        patching = True
        (score,) = own_scores(own, [example])
        for handle in handles:
            handle.remove()
        return score

    ours = scores([subject.clean.patch(subject.sites(), subject.twin), subject.alone(subject.sites())])
    assert ours == near(np.array([[by_hand(e, alone) for e in subject.examples] for alone in (False, True)]))


@pytest.mark.parametrize("family", ["gpt2", "neox", "mistral"])
def test_the_back_ends_agree_on_random_patches(tiny_model, family):
    def scored(backend):
        subject, rng = experiment(tiny_model(family, "float64"), MIXED, "L0N0", backend=backend), random.Random(0)
        runs = [subject.clean, subject.twin, subject.noisy(1)]
        pool = [*subject.universe[::5], *subject.level.bases, *[head(1, 2), mlp(0), EMBED] * 2]
        while len(runs) < 40:
            sites = [Site(unit, rng.choice([None, "end", "name"])) for unit in rng.sample(pool, rng.choice([1, 9]))]
            runs.append(rng.choice(runs).patch(sites, rng.choice([subject.clean, subject.twin, *Fill])))
        return scores(runs)

    assert scored("fast") == near(scored("hooks"))


@BACKENDS
@pytest.mark.parametrize("donor", ["twin", "mean", "resample", Fill.OVERALL])
def test_all_of_an_mlps_neurons_are_that_mlp(tiny_model, backend, donor):
    subject = experiment(tiny_model("llama", "float64"), "ioi", "L1N*", n_prompts=12, backend=backend, batch_size=5)
    donor = donor if donor is Fill.OVERALL else subject.ablation(donor)
    by_neurons, whole = scores([subject.clean.patch(sites, donor) for sites in (subject.sites(), [Site(mlp(1))])])
    assert by_neurons == near(whole)
    assert abs(whole - subject.clean.score.values).max() > 0.01


@BACKENDS
def test_attributions_match_finite_differences(tiny_model, backend):
    subject = experiment(tiny_model("gpt2", "float64"), MIXED[:3], "L0N0", backend=backend)
    latents, found = subject.ranking.scores((1.0,))
    engine, unit, step = subject.engine, Neuron(1, 9), 1e-6
    batch, basis = engine.batch(subject.rows), engine.bases(Neuron)[unit.basis]
    clean, twin = (engine.record(batch, source) for source in (engine.clean, engine.twin))
    change = torch.sub(*(engine.values(run, Neuron)[unit.basis] for run in (clean, twin)))

    def nudged(value, places):
        return value + step * change[places] * (torch.arange(basis.width) == unit.number)

    with torch.no_grad():
        moved = engine.backend.forward(batch, [Hook(basis.writes, nudged)]).output
    after, before = engine.readout(batch)(torch.stack([moved, clean.output]))
    expected = ((after - before) / step).numpy()
    assert found.values[:, 0, latents.index(unit)] == pytest.approx(expected, abs=1e-4 * abs(expected).max())


@BACKENDS
def test_planted_shares(plant, backend):
    def measured(name, claim):
        return result_of(name, experiment(plant(planted.neurons), planted.pairs(), claim, backend=backend))

    found = measured("activation_patching", TRUE)
    assert (found.level, found.units_claimed) == ("neurons", (3, 96))
    assert found.quantities["recovery_per_neuron"] == near({"L0N0": 0.75, "L0N1": 0.25, "L1N0": 1})
    kept = [measured("faithfulness", claim).value for claim in (TRUE, "L0N1,L1N0", "L0N0,L0N1", "L0N5,L1N5")]
    assert kept == near([1, 0.25, 0, 0])


def test_the_true_neurons_pass_and_their_likes_fail(plant):
    def verdict(claim):
        return verdict_of("a04", experiment(plant(planted.neurons), planted.both_ways(), claim, n_null=19)).verdict

    assert (verdict(TRUE), verdict("L0N4,L0N5,L1N4")) == ("pass", "fail")


@BACKENDS
def test_pathways_between_neurons(plant, backend):
    def measured(name, early):
        claim = ROLES | {"roles": ROLES["roles"] | {"early": {"neurons": early, "position": "end"}}}
        return result_of(name, experiment(plant(planted.neurons), planted.both_ways(), claim, backend=backend))

    claims = (["L0N0", "L0N1"], ["L0N1"], ["L0N9"])
    assert [measured("path_patching", early).value for early in claims] == near([1, 0.25, 0])
    assert [measured("procedure_specification", early).value for early in claims[::2]] == [1, 0]
    assert [measured("intermediate_state_prediction", early).value for early in claims] == near([1, 1 - 0.75**2, 0])
    causes = [measured("actual_cause", early).quantities["cause_per_role"]["early"] for early in claims]
    assert causes == [True, False, False]


def test_attribution_ranks_the_true_neurons_first(measure):
    right, wrong = (measure("eap", planted.neurons, claim, gradient_at="clean") for claim in (TRUE, "L0N5,L1N5"))
    assert right.quantities["attribution_per_neuron"] == near({"L0N0": 3, "L0N1": 1, "L1N0": 4})
    assert right.value == near(1) and wrong.value < 0.9


def test_the_strongest_of_wrong_neurons_carry_nothing(measure):
    right, wrong = (measure("strongest_units", planted.neurons, claim) for claim in (TRUE, "L0N5,L0N6,L1N5"))
    assert (right.value, wrong.value) == near((1, 0))


def test_free_neurons_run_and_heads_are_said_to_be_untested(measure):
    found = measure("faithfulness", planted.neurons, {"neurons": ["L1N0"], "heads": ["L0H0"], "free": ["MLP0"]})
    assert (found.value, found.free) == (near(1), ["MLP0"])
    assert any("L0H0 were not tested" in warning for warning in found.warnings)
    as_heads = measure("faithfulness", planted.neurons, {"neurons": ["L1N0"], "heads": ["L0H0"]}, level="heads")
    assert any("neurons were not tested" in warning for warning in as_heads.warnings)


def test_random_circuits_keep_layer_role_and_activity(tiny_model):
    claim = ROLES | {"free": ["L0N2"]}
    subject = experiment(tiny_model("gpt2", "float64"), "ioi", claim, n_prompts=12, n_null=200)
    bands = {basis: bands_of(activity) for basis, activity in subject.level.activity().items()}

    def shape(circuit):
        return [sorted((one.layer, bands[one.basis][one.number]) for one in role.latents) for role in circuit.roles]

    drawn = random_circuits(subject, 200)
    assert all(shape(circuit) == shape(subject.circuit) and len(circuit.latents) == 3 for circuit in drawn)
    seen = {latent for circuit in drawn for latent in circuit.latents}
    assert len(seen) > 60 and Neuron(0, 2) not in seen and len(set(bands[Neuron(0, 2).basis])) > 1


@given(st.integers(0, 2000), st.integers(0, 100), st.integers(0, 9))
def test_bands_are_large_ordered_and_keep_the_silent_apart(n_firing, n_silent, seed):
    rng = np.random.default_rng(seed)
    activity = rng.permutation(np.concatenate([rng.lognormal(0, 2, n_firing), np.zeros(n_silent)]))
    bands = bands_of(activity)
    assert ((bands < 0) == (activity == 0)).all()
    firing = bands[np.argsort(-activity)][:n_firing]
    assert (np.diff(firing) >= 0).all() and (np.unique(firing, return_counts=True)[1] >= min(32, n_firing)).all()


@pytest.mark.parametrize("name", ["found.yaml", "found.json"])
@pytest.mark.parametrize("method", ["eap-ig", "exact"])
def test_discovery_finds_the_planted_neurons_and_tests_them_elsewhere(cli, on_neurons, tmp_path, name, method):
    flags = "--level", "neurons", "--faithfulness", 0.95, "--method", method
    status, _, said = cli("discover", *on_neurons, *flags, "--out", tmp_path / name)
    assert status == 0 and "100% on others" in " ".join(said.split())
    status, printed, _ = cli("run", "faithfulness_curve", *on_neurons, "--circuit", tmp_path / name, "--json")
    report = json.loads(printed)
    assert report["config"]["circuits"]["cue"]["neurons"] == TRUE.split(",")
    (curve,) = report["results"]
    assert (
        curve["quantities"]["signed_per_share"]["5.0%"] == near(1)
        and curve["value"] > curve["quantities"]["random_cpr"]
    )


def test_the_audit_reports_the_strongest_neurons(cli, on_neurons, saved, tmp_path):
    claim = saved("claim.json", json.dumps(ROLES))
    flags = "--circuit", claim, "--n-null", 2, "--html", tmp_path / "report.html", "--out", tmp_path / "audit.json"
    assert cli("audit", *on_neurons, *flags)[0] == 0
    results = {result["metric"]: result for result in json.loads((tmp_path / "audit.json").read_text())["results"]}
    found = results["strongest_units"]["quantities"]
    assert found["effect_per_neuron"] == near({"L1N0": 1, "L0N0": 0.75, "L0N1": 0.25})
    assert found["promotes_per_neuron"]["L1N0"] == ["'yes'"] and "'on'" in found["fires_on_per_neuron"]["L1N0"]
    assert "'off'" not in found["fires_on_per_neuron"]["L1N0"]
    assert "direct_logit_attribution" not in results["logit_diff"]["quantities"]
    assert results["das_iia"]["reason"] == "This has no meaning for a claim of neurons. It is for heads."
    page = (tmp_path / "report.html").read_text()
    assert "The strongest neurons" in page and "<code>&#39;yes&#39;</code>" in page
    assert cli("rerun", tmp_path / "audit.json")[0] == 0


def test_many_neurons_are_detailed_by_layer(tiny_model):
    subject = experiment(
        tiny_model("gpt2", "float64"), "ioi", "MLP0,L1N*,L2N3", n_prompts=12, level="neurons", score="kl"
    )
    found = result_of("mediation_v2", subject).quantities
    whole = float(subject.clean - subject.clean.patch([Site(mlp(1))], subject.twin))
    assert list(found["nie_per_layer"]) == ["L0", "L1", "L2"] and found["nie_per_layer"]["L1"] == near(whole)
    assert len(found["nie_per_neuron"]) == 20


def test_compare(start):
    found = start(planted.neurons, TRUE).measure("compare", against="L0N0,L1N0")
    assert (found.value, found.quantities["only_in_first"]) == (near(0.25), ["L0N1"])


@pytest.mark.parametrize(
    "listed", [["l3n18", "L0 N2"], "L3N18; L0N2", [["3", "18"], ["0", "2"]], ["3.18", "layer0.neuron2"]]
)
def test_neurons_as_people_write_them(listed):
    circuit = from_document({"Neurons": listed}, "the file", "own")
    assert circuit.latents == (Neuron(0, 2), Neuron(3, 18))
    assert from_document(to_document(circuit), "the file", "own") == circuit


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ({"neurons": ["L0N48"]}, "numbered 0 to 47"),
        ({"neurons": ["L2N0"]}, "layers 0 to 1"),
        ({"neurons": ["L0H1"]}, "not a neuron"),
        ({"heads": ["L0H1"], "level": "neurons"}, "claims no neuron"),
        (ROLES | {"pathways": [{"sender": "late", "receiver": "early"}]}, "Turn it round"),
    ],
)
def test_claims_that_cannot_be(start, claim, message):
    with pytest.raises(ValueError, match=message):
        start(planted.neurons, None, circuit=claim)


def test_a_mixture_of_experts_has_no_neurons(tiny_folder):
    with pytest.raises(ValueError, match="not each one layer of neurons"):
        circuit_assay.experiment(model=tiny_folder("olmoe"), heads="L0N1", n_prompts=4)
