"""What the one edit must hold for every kind of unit: its order, its scores, and no assumption of a causal mask."""

import json
from pathlib import Path

import numpy as np
import pytest
from transformers import AutoModelForCausalLM

from circuit_assay import Fill, Site
from circuit_assay.common.engine.fast.backend import FastBackend
from circuit_assay.common.engine.fast.forward import SideBySide
from circuit_assay.common.engine.gradients.latents import cell_attributions
from circuit_assay.common.errors import InputError
from circuit_assay.common.evaluation.null import random_circuits
from circuit_assay.common.methods.maps import positions_of
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.prompts.pairs import Score
from circuit_assay.common.units.graph import Kind
from testbed import tiny
from testbed.dictionaries import saelens
from tests.helpers import MIXED, experiment, scores
from tests.plain_hooks import PlainHooks

BACKENDS = pytest.mark.parametrize("backend", ["fast", "hooks"])


def test_a_second_score_costs_no_second_recording(tiny_model, monkeypatch):
    def ablated(subject):
        return subject.twin.patch(subject.sites(), Fill.MEAN).score.values

    expected = ablated(experiment(tiny_model("gpt2"), MIXED, "L1H2", score="kl"))
    subject = experiment(tiny_model("gpt2"), MIXED, "L1H2")
    scores([subject.clean])
    first = ablated(subject)
    monkeypatch.setattr(FastBackend, "record", None)
    assert ablated(subject.scored_by(Score.KL)) == pytest.approx(expected, abs=1e-5)
    assert ablated(subject) == pytest.approx(first) != expected


@BACKENDS
def test_units_of_two_kinds_are_edited_in_the_order_given(tiny_model, tmp_path, backend):
    saelens(tmp_path, "blocks.1.hook_mlp_out")
    claim = {"features": "d/0", "dictionaries": {"d": str(tmp_path)}}
    subject = experiment(tiny_model("gpt2", "float64"), MIXED, claim, backend=backend)
    mlp, features = ([Site("MLP1")], Fill.ZERO), ([Site("d/*"), Site("d/error")], subject.twin)
    clean = subject.clean
    zeroed, corrupted = scores([clean.patch(*mlp), clean.patch([Site("MLP1")], subject.twin)])
    assert abs(zeroed - corrupted).min() > 1e-3
    found = scores([clean.patch(*features).patch(*mlp), clean.patch(*mlp).patch(*features)])
    np.testing.assert_allclose(found, [zeroed, corrupted], atol=1e-8)


def test_a_later_patch_of_one_neuron_overrides_a_labelled_patch_of_its_layer(tiny_model):
    subject = experiment(tiny_model("llama", "float64"), MIXED, "L1N5")
    others = [Site(f"L1N{number}", "end") for number in range(48) if number != 5]
    whole = subject.clean.patch([Site("L1N*", "end")], Fill.ZERO)
    found, expected, wrong = scores(
        [whole.patch([Site("L1N5")], Fill.KEEP), subject.clean.patch(others, Fill.ZERO), whole]
    )
    assert found == pytest.approx(expected, abs=1e-9) != wrong


@pytest.mark.parametrize(
    "spellings",
    [
        ("L0H1,L2H3,L2H0", "2.0, a0.h1, L2H3"),
        ("L1N5,L0N7", {"neurons": [["0", "7"], "1.5"]}),
        ({"edges": ["L0H1->L1H2", "L1H2->logits"]}, {"edges": ["a1.h2->logits", *(f"A0.1->A1.2.{x}" for x in "VKQ")]}),
        ({"roles": {"a": "L0H1", "b": "L0H2,L1H0"}}, {"roles": {"b": "1.0, 0.2", "a": "0.1"}}),
    ],
)
def test_random_circuits_do_not_depend_on_how_the_claim_is_spelt(tiny_model, spellings):
    one, other = (
        [
            ({role.name: set(role.members) for role in rival.roles}, set(rival.edges))
            for rival in random_circuits(own, 9)
        ]
        for own in (experiment(tiny_model("gpt2"), MIXED, claim) for claim in spellings)
    )
    assert one == other
    assert one[0] != one[1]


@pytest.fixture(scope="module")
def without_mask(tmp_path_factory):
    folder = Path(tiny.save("gemma3", tmp_path_factory.mktemp("without_mask")))
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"use_bidirectional_attention": True}))
    plain = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    return load_model(str(folder), device="cpu"), plain


def test_without_a_causal_mask_patches_and_gradients_reach_earlier_tokens(without_mask):
    subject = experiment(without_mask[0], MIXED[:4], "L1H2,L1N3")
    plain = PlainHooks(without_mask[1], subject.examples)
    assert (subject.engine.backend.name, subject.model.is_causal) == ("hooks", False)
    found = scores([subject.clean, *(subject.clean.patch([Site(unit)], subject.twin) for unit in ("L1H2", "L1N3"))])
    np.testing.assert_allclose(
        found, [plain.scores(), *map(plain.noised, (plain.head(1, 2), plain.neuron(1, 3)))], atol=2e-4
    )
    slopes = cell_attributions(subject.engine, subject.rows, Kind.HEAD, (None,), (1.0,))[:, 0, 0, 2]
    np.testing.assert_allclose(slopes, plain.attribution(plain.head(0, 2)), atol=2e-4)


def test_without_a_causal_mask_a_map_has_every_position_and_long_answers_are_refused(without_mask, tiny_model):
    every, later = (
        positions_of(experiment(model, MIXED[2:3], "L0H0")) for model in (without_mask[0], tiny_model("llama"))
    )
    assert len(every) > len(later) and every[-len(later) :] == later
    with pytest.raises(InputError, match="no causal mask"):
        experiment(without_mask[0], MIXED, "L0H0")


@pytest.mark.parametrize("family", ["gpt2", "neox", "gemma2"])
def test_runs_of_neurons_share_a_pass_and_equal_passes_of_their_own(tiny_model, monkeypatch, family):
    def runs(subject):
        sites = [Site(f"L{layer}N{number}", at) for layer in (0, 1) for number in range(4) for at in (None, "end")]
        alone = [subject.clean.patch([site], subject.twin) for site in sites]
        return [*alone, *(run.patch([Site("L2H1")], subject.twin) for run in alone[:3])]

    model, sizes, own = tiny_model(family, "float64"), [], SideBySide.outputs
    monkeypatch.setattr(SideBySide, "outputs", lambda self: sizes.append(len(outputs := own(self))) or outputs)
    found, expected = (scores(runs(experiment(model, MIXED, "L0H0", backend=name))) for name in ("fast", "hooks"))
    assert sum(sizes) == len(found) > 2 * len(sizes)
    assert len(np.unique(expected.round(5), axis=0)) > 10
    np.testing.assert_allclose(found, expected, atol=1e-5)  # Gemma's norms work in float32
