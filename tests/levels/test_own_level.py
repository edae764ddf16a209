"""A kind of unit that the product has never heard of is added here, in one file, and everything else then serves it.

A channel is one coordinate of a layer's head outputs, counted from the last, so that reading and writing both matter.
"""

import json
import math

import numpy as np
import pytest

from circuit_assay import discover
from circuit_assay.common.levels import LEVELS
from circuit_assay.common.levels.latents import LatentLevel
from circuit_assay.common.models.latents.bases import Basis
from circuit_assay.common.units.hook_points import EVERY, Signal
from circuit_assay.common.units.latents import Latent, Neuron
from testbed import planted
from tests.helpers import MIXED, experiment, near, result_of, scores


class Backwards(Basis):
    def activations(self, read):
        return read.flip(1)

    def written(self, change):
        return change.flip(1)

    def gradients(self, gradient, numbers):
        return gradient.flip(1)[:, numbers]


@pytest.fixture(autouse=True)
def channel(monkeypatch):
    monkeypatch.setattr(Latent, "KINDS", list(Latent.KINDS))

    class Channel(Latent):
        noun, spelling, pattern = "channel", "L{}C{}", r"l(\d+)c(\d+|\*)"

    class Channels(LatentLevel):
        kind = Channel

        def find_bases(self, engine, circuit, settings):
            graph = engine.model.graph
            points = map(Signal.HEADS.at, range(graph.n_layers))
            width = math.prod(graph.head_shape(0))
            return {Channel(point.layer, EVERY): Backwards(point, point, width, point.layer) for point in points}

    monkeypatch.setitem(LEVELS, "channels", Channels())
    return Channel


def first_of(layer, head):
    """A planted head uses only the first of its own channels."""
    return f"L{layer}C{planted.WIDTH - 1 - head * planted.D_HEAD}"


@pytest.mark.parametrize("backend", ["fast", "hooks"])
def test_noising_denoising_and_faithfulness_are_the_planted_shares(plant, backend):
    claim = {"channels": [first_of(0, 0), first_of(2, 2)]}
    subject = experiment(plant(planted.shares), planted.pairs(), claim, backend=backend)
    found = subject.noising(subject.sites()), subject.denoising(subject.sites()), subject.faithfulness_of(subject.units)
    assert (subject.level.name, list(map(float, found))) == ("channels", near([0.7] * 3))
    assert float(subject.noising(subject.sites("L0C0"))) == near(0)


def test_all_channels_of_a_head_are_that_head(tiny_model):
    claims = "L1H3", {"roles": {"last": {"channels": [f"1.{number}" for number in range(8)]}}}
    head, channels = (
        scores(
            [one.clean.patch(one.sites(), one.ablation(kind)) for kind in ("twin", "mean", "zero")] + [one.alone([])]
        )
        for one in (experiment(tiny_model("llama", "float64"), MIXED, claim) for claim in claims)
    )
    assert len(np.unique(head.round(3), axis=0)) == 4
    np.testing.assert_allclose(channels, head, atol=1e-9)


def test_the_null_tells_the_channel_that_matters_from_another(tiny_model):
    blank = experiment(tiny_model("gpt2", "float64"), MIXED[:2], {"channels": "L2C0"}, n_null=19)
    sizes = {unit: float(blank.noising(blank.sites(unit))) for unit in blank.universe[-32:]}
    best, worst = (
        result_of("mediation_v2", blank.with_circuit(blank.level.circuit_of([pick(sizes, key=sizes.get)], "one")))
        for pick in (max, min)
    )
    assert best.null.p_value < 0.2 < 0.9 < worst.null.p_value


def test_diagnose_mends_the_claim_and_the_report_shows_it(cli, on_chain, saved, tmp_path):
    claim = saved("claim.yaml", f"channels: [{first_of(0, 0)}, {first_of(2, 0)}, L1C3]")
    flags = "--circuit", claim, "--repair", tmp_path / "mended.yaml", "--out", tmp_path / "out.json", "--json"
    (result,) = json.loads(cli("run", "diagnose", *on_chain, *flags)[1])["results"]
    assert (result["quantities"]["missing"], list(result["quantities"]["idle"])) == (
        near({first_of(1, 0): 1}),
        ["L1C3"],
    )
    _, printed, _ = cli("run", "faithfulness", *on_chain, "--circuit", tmp_path / "mended.yaml", "--json")
    (mended,) = json.loads(printed)["results"]
    assert (mended["level"], mended["value"]) == ("channels", near(1))
    assert cli("report", tmp_path / "out.json", "--html", tmp_path / "page.html")[0] == 0
    assert "tested as 3 channels" in (tmp_path / "page.html").read_text()


def test_discovery_finds_its_units(plant_folder):
    found = discover(model=plant_folder(planted.chain), dtype="float64", prompts=planted.rows(), level="channels")
    assert found["channels"] == [first_of(layer, 0) for layer in range(3)]


def test_units_of_two_kinds_are_never_equal(channel):
    assert len({channel(1, 2), Neuron(1, 2), Neuron(1, 2)}) == 2
    assert channel(1, 2) != Neuron(1, 2)
