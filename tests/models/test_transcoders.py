"""Transcoders in circuit-tracer's layouts, against plain Hugging Face hooks."""

import hashlib
import json
import random

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from circuit_assay import Fill, Site
from circuit_assay.common.engine.readings.latents import direct_logits
from circuit_assay.common.files import digests
from circuit_assay.common.interventions import Computed
from circuit_assay.common.models.latents import transcoders
from circuit_assay.common.models.latents.stored_rows import StoredRows
from circuit_assay.common.units.graph import head, mlp
from circuit_assay.common.units.hook_points import EVERY
from circuit_assay.common.units.latents import ERROR, Feature
from testbed import planted
from testbed.dictionaries import saelens
from testbed.transcoders import HOOKS, cross_layer, per_layer, random_weights
from tests.helpers import (
    MIXED,
    experiment,
    near,
    own_scores,
    result_of,
    scores,
    value_of,
    verdict_of,
    with_random_patches,
)

BACKENDS = pytest.mark.parametrize("backend", ["fast", "hooks"])
CHOSEN = {0: [1, 4, 7, 19], 1: [0, 2, 3, 11, 12]}  # the last layer is only written to
CLAIM = ",".join(f"t.{layer}/{number}" for layer, numbers in CHOSEN.items() for number in numbers)
GPT2 = ("h.{}.ln_2", lambda x: x, "h.{}.mlp")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Twenty features then take several blocks, as real ones do."""
    monkeypatch.setattr(transcoders, "_NUMBERS_AT_ONCE", 7 * 32)


def on(model, source, claim=CLAIM, prompts=MIXED[:2], **settings):
    return experiment(model, prompts, claim, dictionary=(f"t={source}",), **settings)


class ByHand:
    """The whole transcoder as dense tensors, in hooks on Hugging Face's own model."""

    def __init__(self, folder, weights, modules=GPT2, k=None):
        self.model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float64, attn_implementation="eager")
        self.weights, self.k, (read, self.form, write) = weights, k, modules
        for layer in range(3):
            modules = [
                self.model.requires_grad_(False).base_model.get_submodule(m.format(layer)) for m in (read, write)
            ]
            modules[0].register_forward_pre_hook(lambda _, inputs: setattr(self, "read", self.form(inputs[0][0])))
            modules[1].register_forward_hook(lambda _, __, output, layer=layer: self.hook(layer, output))

    def rows(self, sender, layer):
        rows = self.weights["W_dec"][sender]
        return rows[:, layer - sender] if rows.ndim == 3 else rows * (sender == layer)

    def hook(self, layer, output):
        own = {name: tensors[layer] for name, tensors in self.weights.items()}
        before = self.read @ own["W_enc"].T + own["b_enc"]
        keep = before >= before.topk(self.k).values[:, -1:] if self.k else before > own.get("threshold", 0)
        keep[0] = False
        found, used = self.found, self.used
        found[layer] = before * keep
        fixed = own["b_dec"] + (self.read @ own["W_skip"].T if "W_skip" in own else 0)
        found["error", layer] = output[0] - fixed - sum(found[n] @ self.rows(n, layer) for n in range(layer + 1))
        found["output", layer] = output[0]
        used |= {key: self.edit(key, found[key].clone()) for key in (layer, ("error", layer))}
        return (fixed + used["error", layer] + sum(used[n] @ self.rows(n, layer) for n in range(layer + 1)))[None]

    def values(self, text, edit=lambda key, own: own):
        self.found, self.used, self.edit = {}, {}, edit
        self.model(torch.tensor([text.tokens]))
        return self.found

    def score(self, example, edit):
        self.found, self.used, self.edit = {}, {}, edit
        return own_scores(self.model, [example])[0]


def taking(donor, entries):
    def edit(key, own):
        if key in entries:
            own[:, entries[key]] = donor[key][:, entries[key]]
        return own

    return edit


def rms_normalized(x):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()


GEMMA_NORM = "layers.{}.pre_feedforward_layernorm", rms_normalized, "layers.{}.post_feedforward_layernorm"


@BACKENDS
@pytest.mark.parametrize(
    ("family", "write", "optional", "config", "modules"),
    [
        ("gpt2", cross_layer, ["threshold"], {}, GPT2),
        ("gpt2", cross_layer, ["W_skip"], {"scan": "lab/scope//clt/wide_affine"}, GPT2),
        ("gpt2", per_layer, [], {"feature_input_hook": "ln2.hook_normalized"}, ("h.{}.mlp", *GPT2[1:])),
        ("gpt2", per_layer, ["W_skip"], {"activation": "topk", "k": 15}, GPT2),
        ("gemma2", per_layer, ["threshold", "W_skip"], {"feature_input_hook": "ln2.hook_normalized"}, GEMMA_NORM),
        (
            "gemma2",
            cross_layer,
            [],
            {"feature_input_hook": "mlp.hook_in", "feature_output_hook": "mlp.hook_out"},
            ("layers.{}.mlp", GPT2[1], "layers.{}.mlp"),
        ),
    ],
)
def test_patches_equal_those_by_hand(
    tiny_folder, tiny_model, tmp_path, backend, family, write, optional, config, modules
):
    weights = random_weights(write is cross_layer, optional=optional)
    subject = on(tiny_model(family, "float64"), write(tmp_path, **weights, **config), backend=backend)
    hand, clean, sites = ByHand(tiny_folder(family), weights, modules, config.get("k")), subject.clean, subject.sites()
    twins = [hand.values(example.twin) for example in subject.examples]
    means = [{key: (twins[0][key] + twins[1][key]) / 2 for key in twins[0]}] * 2
    zeros = [{key: 0 * value for key, value in twins[0].items()}] * 2
    others = {layer: [n for n in range(20) if n not in CHOSEN.get(layer, [])] for layer in range(3)}
    cases = {
        clean.patch(sites, subject.twin): (twins, CHOSEN),
        clean.patch(sites, Fill.ZERO): (zeros, CHOSEN),
        clean.patch(sites, Fill.MEAN): (means, CHOSEN),
        subject.alone(sites): (twins, others),
        clean.patch([Site(Feature("t.1", ERROR))], subject.twin): (twins, {("error", 1): slice(None)}),
        clean.patch([*sites, Site(Feature("t.2", ERROR))], subject.twin): (
            twins,
            {**CHOSEN, ("error", 2): slice(None)},
        ),
    }
    for found, (donors, entries) in zip(scores(cases), cases.values(), strict=True):
        expected = [hand.score(e, taking(donor, entries)) for e, donor in zip(subject.examples, donors, strict=True)]
        assert found == near(expected)
        assert abs(found - clean.score.values).max() > 1e-3


@pytest.fixture
def weights():
    return random_weights(True)


@pytest.fixture
def folder(tmp_path, weights):
    return cross_layer(tmp_path / "transcoder", **weights)


@pytest.fixture
def model(tiny_model):
    return tiny_model("gpt2", "float64")


@pytest.fixture
def hand(tiny_folder, weights):
    return ByHand(tiny_folder("gpt2"), weights)


@BACKENDS
def test_features_take_what_they_compute_in_a_patched_run(model, folder, hand, backend):
    subject = on(model, folder, backend=backend)
    senders, receivers = ([Site(Feature(f"t.{layer}", n)) for n in CHOSEN[layer]] for layer in (0, 1))
    sent = subject.clean.patch(senders, subject.twin)
    computed = [hand.values(e.clean, taking(hand.values(e.twin), {0: CHOSEN[0]})) for e in subject.examples]
    expected = [hand.score(e, taking(own, {1: CHOSEN[1]})) for e, own in zip(subject.examples, computed, strict=True)]
    assert subject.clean.patch(receivers, Computed(sent.intervention)).score.values == near(expected)
    read = subject.level.outputs(sent, [*(site.unit for site in receivers), Feature("t.2", ERROR)], "end").values
    assert read == near(np.array([[*own[1][-1, CHOSEN[1]], *own["error", 2][-1]] for own in computed]))


@BACKENDS
def test_attributions_are_the_slopes_of_small_patches(model, folder, hand, backend):
    subject = on(model, folder, prompts=MIXED[:1], backend=backend, errors="ablate")
    latents, found = subject.ranking.scores(subject.engine.clean)
    (example,), step = subject.examples, 1e-4
    clean, twin = hand.values(example.clean), hand.values(example.twin)

    def slope(latent):
        layer = int(latent.owner[2:])
        key, entries = (("error", layer), slice(None)) if latent.number == ERROR else (layer, [latent.number])
        ends = ({key: clean[key] + sign * step * (clean[key] - twin[key])} for sign in (1, -1))
        return np.subtract(*(hand.score(example, taking(end, {key: entries})) for end in ends)) / (2 * step)

    some = [column for column, latent in enumerate(latents) if latent.number in (ERROR, 3, 18)]
    assert found.values[0, 0, some] == pytest.approx([slope(latents[column]) for column in some], abs=2e-3)
    assert (abs(found.values[0, 0, some]) > 1e-2).sum() >= 5


@BACKENDS
def test_text_is_generated_under_the_patch(model, folder, hand, backend):
    subject = on(model, folder, prompts=MIXED[:1], backend=backend)
    run = subject.clean.patch([*subject.sites(), Site(Feature("t.1", ERROR))], Fill.ZERO)

    def ablate(key, own):
        own[1:, slice(None) if key == ("error", 1) else CHOSEN.get(key, [])] = 0
        return own

    hand.values(prompt := subject.examples[0].clean, ablate)
    tokens = list(prompt.tokens)
    for _ in range(5):
        tokens.append(int(hand.model(torch.tensor([tokens])).logits[0, -1].argmax()))
    assert run.generate(5) == [model.tokenizer.decode(tokens[-5:])] != subject.clean.generate(5)


def test_the_fit_counts_the_features_of_earlier_layers_and_warns_once(model, tmp_path, weights, hand):
    subject = on(model, cross_layer(tmp_path, **weights, model_name="gpt2-small"), prompts=MIXED[:4], batch_size=3)
    runs = [hand.values(text) for example in subject.examples for text in (example.clean, example.twin)]
    found = result_of("logit_diff", subject)
    for layer in range(3):
        keys = layer, ("error", layer), ("output", layer)
        features, errors, outputs = (torch.cat([run[key][1:] for run in runs]) for key in keys)
        explained = 1 - errors.square().sum() / (outputs - outputs.mean(0)).square().sum()
        fit = found.dictionaries.by_name[f"t.{layer}"]
        assert fit.explained_variance == pytest.approx(float(explained))
        assert fit.mean_active == near(int(features.count_nonzero()) / len(features))
        assert subject.level.activity()[Feature(f"t.{layer}", EVERY)] == near(features.abs().mean(0).numpy())
    assert [str(found.warnings).count(text) for text in ("t was trained on gpt2-small", "may mean nothing")] == [1, 1]


@pytest.mark.parametrize("donor", ["twin", "mean", Fill.OVERALL])
def test_all_features_and_errors_are_all_mlps(tiny_model, folder, donor):
    subject = on(tiny_model("llama", "float64"), folder, prompts="ioi", n_prompts=6, errors="ablate", batch_size=4)
    donor = donor if isinstance(donor, Fill) else subject.ablation(donor)
    whole = subject.clean.patch([Site(mlp(layer)) for layer in range(3)], donor)
    assert subject.alone([], donor).score.values == near(whole.score.values)


def test_the_back_ends_agree_on_random_patches_beside_an_autoencoder_and_nodes(model, folder, tmp_path):
    saelens(tmp_path / "z", "blocks.1.hook_resid_mid")
    sources = f"t={folder}", f"z={tmp_path / 'z'}"

    def scored(backend, batch_size):
        flags = {"dictionary": sources, "errors": "ablate", "backend": backend, "batch_size": batch_size}
        subject, rng = experiment(model, MIXED, CLAIM, **flags), random.Random(0)
        runs, bases = [subject.clean, subject.twin, subject.alone(subject.sites(), Fill.MEAN)], subject.level.bases
        pool = [*subject.universe, *[*bases, *(basis.error for basis in bases), mlp(1), head(1, 2)] * 3]
        runs = with_random_patches(subject, runs, pool, 16, rng)
        return scores(runs), subject.ranking.scores((0.0, 0.5), True)[1].values

    for fast, hooks in zip(scored("fast", None), scored("hooks", 2), strict=True):
        assert fast == pytest.approx(hooks, rel=1e-6, abs=1e-4)


def test_a_patch_of_some_features_reads_only_their_rows(model, folder, monkeypatch):
    subject, read, plain = on(model, folder), set(), StoredRows.__getitem__

    def noted(rows, numbers):
        read.update((rows._key, number) for number in torch.arange(20)[numbers].tolist())
        return plain(rows, numbers)

    monkeypatch.setattr(StoredRows, "__getitem__", noted)
    subject.engine.records.clear()  # as when the prompts are too many for their records to be kept
    scores([subject.clean.patch(subject.sites(), donor) for donor in (subject.twin, Fill.ZERO)])
    named = {(f"W_{side}_{layer}", n) for layer, numbers in CHOSEN.items() for n in numbers for side in ("enc", "dec")}
    assert {row for row in named if "enc" in row[0]} < read <= named


def test_a_feature_promotes_what_all_its_decoder_rows_do(model, folder, hand, weights):
    written, found = weights["W_dec"][1][5].sum(0), direct_logits(on(model, folder).engine, Feature("t.1", 5))
    expected = hand.model.lm_head.weight @ (hand.model.transformer.ln_f.weight * (written - written.mean()))
    assert np.corrcoef(found, expected)[0, 1] == near(1)


@pytest.mark.parametrize("name", ["faithfulness", "mediation", "eap", "strongest_units"])
def test_transcoders_of_the_neurons_give_the_neurons_numbers(plant, tmp_path, name):
    model = plant(planted.neurons)
    parts = [
        [getattr(block.mlp, part).original_component for block in model.wrapped.bridge.blocks] for part in ("in", "out")
    ]
    keys = "weight", "bias"
    (encoders, decoders), (b_enc, b_dec) = ([[getattr(m, key).data for m in own] for own in parts] for key in keys)
    decoders = [torch.stack([rows, 0 * rows][: 2 - layer], dim=1) for layer, rows in enumerate(decoders)]
    cross_layer(tmp_path, [rows.T for rows in encoders], decoders, b_enc, b_dec, feature_input_hook="mlp.hook_in")
    neurons = result_of(name, experiment(model, planted.both_ways(), "L0N0,L0N7,L1N0", n_null=5))
    features = result_of(name, on(model, tmp_path, "t.0/0,t.0/7,t.1/0", planted.both_ways(), n_null=5))

    def numbers(result):
        every = (list(one.values()) if isinstance(one, dict) else [one] for one in result.quantities.values())
        return [value for values in every for value in values if isinstance(value, float)]

    assert len(numbers(neurons)) > 2 and numbers(features) == near(numbers(neurons))
    assert features.dictionaries.error_share == near(0)


@pytest.mark.parametrize("inner", ["", "wide/clt"])
def test_transcoders_on_the_hub(model, folder, weights, hub, inner):
    cross_layer(hub / "snapshots" / ("a" * 40) / inner, **weights)
    (hub / "refs" / "main").write_text("a" * 40)
    assert value_of("mediation", on(model, f"lab/planted:{inner}")) == near(value_of("mediation", on(model, folder)))


def listing(hub, kind, entries):
    """The branch `late` gets a config that lists files of `early`."""
    listed = [f"hf://lab/planted/{entry}?revision=early" if "//" not in entry else entry for entry in entries]
    config = {"model_kind": kind, **HOOKS, "transcoders": listed}
    (folder := hub / "snapshots" / ("b" * 40) / hub.parent.parent.name).mkdir()  # a model remembers sources by name
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return f"lab/planted@late:{folder.name}"


@pytest.mark.parametrize(
    ("write", "name", "optional"),
    [
        (per_layer, "params_{}.npz", ["threshold"]),
        (per_layer, "params_{}.safetensors", ["threshold", "W_skip"]),
        (per_layer, "layer_{}.safetensors", ["W_skip"]),
        (cross_layer, "params_{}.safetensors", ["threshold", "W_skip"]),
    ],
)
def test_transcoders_that_a_config_only_lists(tiny_folder, model, hub, tmp_path, monkeypatch, write, name, optional):
    """Gemma Scope's matrices multiply from the right, and its cross-layer decoders have rows for earlier layers too."""
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "assets")
    weights, place = random_weights(write is cross_layer, optional=optional), hub / "snapshots" / ("a" * 40)
    if name.startswith("layer"):
        per_layer(place, **weights)
    for layer in range(3) if name.startswith("params") else ():
        own = {key: tensors[layer] for key, tensors in weights.items()}
        own["W_enc"] = own["W_enc"].T
        own |= {"affine_skip_connection": own.pop("W_skip").T} if "W_skip" in own else {}
        own |= {"W_dec": torch.cat([torch.ones(20, layer, 32), own["W_dec"]], 1)} if write is cross_layer else {}
        if name.endswith("npz"):
            np.savez(place / name.format(layer), **own)
        else:
            save_file({key.lower(): one.contiguous() for key, one in own.items()}, place / name.format(layer))
    kind = "cross_layer_transcoder" if write is cross_layer else "transcoder_set"
    subject = on(model, listing(hub, kind, map(name.format, range(3))))
    hand, entries = ByHand(tiny_folder("gpt2"), weights), {**CHOSEN, ("error", 2): slice(None)}
    found = subject.clean.patch([*subject.sites(), Site(Feature("t.2", ERROR))], subject.twin).score.values
    assert found == near([hand.score(e, taking(hand.values(e.twin), entries)) for e in subject.examples])


@pytest.mark.parametrize(
    ("entries", "message"), [(["a", "b"], "lists 2 transcoders"), (["a", "b", "//tmp/c.npz"], "files on the hub")]
)
def test_a_list_of_other_layers_or_of_local_files_is_refused(model, hub, entries, message):
    with pytest.raises(ValueError, match=message):
        on(model, listing(hub, "transcoder_set", entries))


def changed(file, **tensors):
    save_file({key: own.clone() for key, own in (load_file(file) | tensors).items() if own is not None}, file)


def configured(folder, **keys):
    (folder / "config.yaml").write_text(yaml.safe_dump(yaml.safe_load((folder / "config.yaml").read_text()) | keys))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: configured(f, model_kind="sae"), "model_kind is sae"),
        (lambda f: configured(f, feature_input_hook="hook_resid_pre"), "feature_input_hook is hook_resid_pre"),
        (lambda f: configured(f, transcoders=["hf://lab/other/params.npz"]), "lie elsewhere"),
        (lambda f: configured(f, activation="topk", k=3), "with TopK"),
        (lambda f: configured(f, activation="relu"), "says relu"),
        (lambda f: (f / "config.yaml").write_text(""), "in its config.yaml"),
        (lambda f: (f / "config.yaml").unlink(), "nor circuit-tracer's config.yaml"),
        (lambda f: (f / "W_enc_2.safetensors").unlink(), "has 2 files .* has 3 layers"),
        (lambda f: (f / "W_dec_1.safetensors").unlink(), "lacks W_dec_1"),
        (lambda f: (f / "W_dec_1.safetensors").write_text("version https"), "cannot be used"),
        (lambda f: changed(f / "W_enc_1.safetensors", b_dec_1=None), "lacks b_dec"),
        (lambda f: changed(f / "W_enc_1.safetensors", W_skip_1=torch.eye(32)), "lacks W_skip"),
        (lambda f: configured(f, scan="lab/scope//clt/wide_affine"), "lacks W_skip"),
        (lambda f: configured(f, scan_name="lab/scope//clt/wide_affine@main"), "lacks W_skip"),
        (lambda f: changed(f / "W_enc_1.safetensors", W_gate_1=torch.eye(32)), "holds W_gate_1"),
        (lambda f: changed(f / "W_dec_1.safetensors", W_dec_1=torch.ones(20, 3, 32)), r"not \[20, 2, 32\]"),
        (lambda f: changed(f / "W_enc_1.safetensors", W_enc_1=torch.ones(20, 32) / 0), "not all finite"),
        (lambda f: cross_layer(f, **random_weights(True, d=24)), "vectors of 24 numbers"),
        (lambda f: per_layer(f, **random_weights(False, optional=()), activation="topk"), "needs one k"),
    ],
)
def test_what_cannot_be_read_as_meant_is_refused(model, folder, damage, message):
    damage(folder)
    with pytest.raises(ValueError, match=message):
        on(model, folder)


@pytest.mark.parametrize(
    ("family", "claim", "message"),
    [
        ("gpt2", "t/1", "one of t.0 to t.2"),
        ("gpt2", "t.3/1", "one of t.0 to t.2"),
        ("gpt2", "t.2/20", "0 to 19"),
        ("neox", CLAIM, "no site hook_resid_mid"),
    ],
)
def test_a_claim_or_model_that_does_not_fit_is_refused(tiny_model, folder, family, claim, message):
    with pytest.raises(ValueError, match=message):
        on(tiny_model(family, "float64"), folder, claim)


def test_a_file_that_changes_while_it_is_in_use_is_not_mixed_with_the_old_one(model, folder):
    subject = on(model, folder)
    changed(folder / "W_dec_0.safetensors", W_dec_0=torch.ones(20, 3, 32))
    with pytest.raises(ValueError, match="has changed"):
        scores([subject.clean.patch(subject.sites(), Fill.ZERO)])


def test_a_large_file_is_digested_once_until_it_changes(tmp_path, monkeypatch, cache_folder):
    read, plain, file = [], digests._computed, tmp_path / "weights"
    monkeypatch.setattr(digests, "_LARGE", 2)
    monkeypatch.setattr(digests, "_computed", lambda path: read.append(path) or plain(path))
    for content in (b"one", b"other"):
        file.write_bytes(content)
        assert [digests.sha256(file) for _ in range(2)] == [hashlib.sha256(content).hexdigest()] * 2
    assert len(read) == 2


@pytest.fixture
def planted_transcoder(tmp_path):
    """For `planted.neurons`: features 3 and 4 of layer 0 write the answer through the last MLP's output."""
    features = [("a", {3: {"out": 0.5}, 4: {"out": 0.3}}.get(number, {"unread": 0.01})) for number in range(48)]
    weights = planted.neurons().dictionary(features)
    encoder, rows = weights["W_enc"].T, weights["W_dec"]
    return tmp_path / "planted", [encoder, 0 * encoder], [torch.stack([0 * rows, rows], dim=1), 0 * rows[:, None]]


def test_planted_features_pass_and_others_fail(plant, planted_transcoder):
    source = cross_layer(*planted_transcoder)
    subjects = (on(plant(planted.neurons), source, c, planted.both_ways(), n_null=19) for c in ("t.0/3,t.0/4", "t.0/5"))
    assert [verdict_of("a06", subject).verdict for subject in subjects] == ["pass", "fail"]


def test_a_discovered_claim_is_read_back_and_keyed_by_the_weights(cli, on_neurons, planted_transcoder, tmp_path):
    claim, (source, encoders, decoders) = tmp_path / "claim.yaml", planted_transcoder
    cross_layer(source, encoders, decoders)
    status, _, errors = cli("discover", *on_neurons, "--dictionary", f"t={source}", "--size", 2, "--out", claim)
    assert status == 0, errors

    def value():
        output = cli("run", "mediation_v2", *on_neurons, "--circuit", claim, "--n-null", 0, "--json")[1]
        return json.loads(output)["results"][0]["value"]

    assert value() == near(0.8)
    cross_layer(source, encoders, [rows / 2 for rows in decoders])
    assert value() == near(0.4)
