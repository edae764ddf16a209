"""Models with no tokenizer, norms, MLPs or causal mask, against plain PyTorch hooks and a planted circuit."""

import json
import re

import numpy as np
import pytest
import torch
from transformer_lens.model_bridge.sources.transformers import source

import circuit_assay as ca
from circuit_assay.common.circuits.foreign import foreign_circuit, to_eap_ig
from circuit_assay.common.engine.gradients.nodes import node_attributions
from circuit_assay.common.levels.edge_scores import mean_scores
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.units.graph import Graph
from circuit_assay.unstable import direct_effects
from testbed import ROOT
from testbed.toys import NATIVE, logits_of, native, planted_relay, prompts_for, toy


class Reference:
    """Computes a native model node by node from its own modules, with an input of its own for every edge."""

    def __init__(self, bridge, row):
        self.bridge, self.row = bridge, row
        self.twin = self.run("corrupt")[1]

    def run(self, which="clean", patched=()):
        """Return the score, each node's output and each input. `patched` names nodes and edges that take the twin's."""
        bridge, config, tokens = self.bridge, self.bridge.cfg, torch.tensor(self.row[which])
        positions = bridge.pos_embed.original_component.weight[: len(tokens)]
        short = config.positional_embedding_type == "shortformer"
        outputs = {"embed": bridge.embed.original_component(tokens) + (0 if short else positions)}
        inputs, biases = {}, 0

        def read(name, senders):
            parts = (self.twin[one] if f"{one}->{name}" in patched else outputs[one] for one in senders)
            inputs[name] = sum(parts) + biases
            return inputs[name]

        for layer, block in enumerate(bridge.blocks):
            senders, out = list(outputs), block.attn.o.original_component
            for index in range(config.n_heads):
                name, own, projected = f"L{layer}H{index}", slice(index * 4, index * 4 + 4), []
                for one in "qkv":
                    normed = block.ln1.original_component(read(f"{name}.{one}", senders))
                    normed = normed + positions if short and one != "v" else normed
                    projected.append(getattr(block.attn, one).original_component(normed)[:, own])
                is_causal = config.attention_dir == "causal"
                mixed = torch.nn.functional.scaled_dot_product_attention(*projected, is_causal=is_causal)
                outputs[name] = self.twin[name] if name in patched else mixed @ out.weight[:, own].T
            biases = biases + out.bias
            if not config.attn_only:
                normed = block.ln2.original_component(read(f"MLP{layer}", list(outputs)))
                outputs[f"MLP{layer}"] = block.mlp.original_component(normed[None])[0]
        logits = bridge.unembed.original_component(bridge.ln_final.original_component(read("logits", list(outputs))))
        return logits[-1, self.row["answer"]] - logits[-1, self.row["wrong_answer"]], outputs, inputs

    def loss(self, patched):
        return (self.run()[0] - self.run(patched=patched)[0]).item()

    def attributions(self, edges):
        clean, (score, twin, inputs) = self.run()[1], self.run("corrupt")
        slopes = dict(zip(inputs, torch.autograd.grad(score, list(inputs.values())), strict=True))
        ends = (str(edge).split("->") for edge in edges)
        return [((clean[sender] - twin[sender]) * slopes[into]).sum().item() for sender, into in ends]


@pytest.fixture(scope="module", params=NATIVE)
def tested(request):
    model = toy(request.param)
    rows = prompts_for(model, 4)
    return ca.experiment(model=model, prompts=rows, heads="L0H0", n_null=0), [Reference(model, row) for row in rows]


def lost(experiment, names):
    return float(experiment.clean - experiment.clean.patch(map(ca.Site, names), experiment.twin))


def near(expected):
    return pytest.approx(expected, rel=2e-3, abs=2e-4)


def test_patches_of_heads_and_edges_equal_a_plain_computation(tested):
    experiment, references = tested
    edges = [str(edge) for edge in experiment.graph.edges()]
    for names in (["L0H1"], ["embed->L0H2.k"], edges[::3], edges[1::4]):
        expected = np.mean([one.loss(names) for one in references])
        assert abs(expected) > 1e-4
        assert lost(experiment, names) == near(expected)


def test_edges_alone_equal_a_plain_computation(tested):
    experiment, references = tested
    edges = [str(edge) for edge in experiment.graph.edges()]
    kept = experiment.with_circuit([edge for edge in edges if edge not in edges[::3]])
    expected = np.mean([one.loss(edges[::3]) for one in references])
    assert float(kept.clean - kept.alone(kept.sites())) == near(expected)


def test_edge_attributions_equal_plain_gradients(tested):
    experiment, references = tested
    expected = np.mean([one.attributions(experiment.graph.edges()) for one in references], axis=0)
    assert mean_scores(experiment.selection, experiment.engine.twin) == near(expected)


def test_direct_effects_add_up_and_without_norms_are_the_patches_into_the_logits(tested):
    experiment, references = tested
    parts, senders = direct_effects(experiment).values.mean(0), experiment.graph.senders
    assert parts.sum() == near(np.mean([one.run()[0].item() for one in references]))
    if references[0].bridge.cfg.normalization_type is None:
        weight = references[0].bridge.unembed.original_component.weight
        expected = [
            [
                (outputs[str(node)][-1] @ (weight[row["answer"]] - weight[row["wrong_answer"]])).item()
                for node in senders
            ]
            for row, outputs in ((one.row, one.run()[1]) for one in references)
        ]
        assert parts[:-2] == near(np.mean(expected, axis=0))


def test_atp_star_is_exact_in_one_linear_layer_of_heads():
    model = toy("attention_only", n_layers=1, normalization_type=None)
    rows = prompts_for(model, 4)
    experiment = ca.experiment(model=model, prompts=rows, heads="L0H0")
    ports = [name for n in range(3) for name in (*(f"embed->L0H{n}.{one}" for one in "qkv"), f"L0H{n}")]
    expected = np.mean([[abs(Reference(model, row).loss([port])) for port in ports] for row in rows], axis=0)
    assert node_attributions(experiment.engine, experiment.rows, experiment.engine.clean).mean(0) == near(expected)


def test_an_attention_only_graph_has_no_edges_of_mlps():
    graph = Graph.uniform(2, 3, has_mlps=False)
    assert graph.n_edges == 9 * 1 + 9 * 4 + 7
    assert list(graph.edges()) == [edge for edge in Graph.uniform(2, 3).edges() if "MLP" not in str(edge)]
    assert [graph.edge_at(graph.edge_index(edge)) for edge in graph.edges()] == list(graph.edges())


RELAY = ["embed->L0H1.v", "L0H1->L1H2.v", "L1H2->logits"]


@pytest.fixture(scope="module")
def relay():
    rows = [
        {"clean": [0, cue, filler, 4], "corrupt": [0, 3 - cue, filler, 4], "answer": cue - 1, "wrong_answer": 2 - cue}
        for cue in (1, 2)
        for filler in range(5, 11)
    ]
    return {"model": planted_relay(), "prompts": rows}


def test_the_planted_circuit_is_found_and_a_wrong_one_keeps_nothing(relay):
    experiment = ca.experiment(**relay, circuit=RELAY, n_null=0)
    assert experiment.measure("faithfulness").value == pytest.approx(1, abs=1e-3)
    wrong = experiment.with_circuit(["embed->L0H1.v", "L0H1->L1H2.k", "L1H2->logits"])
    assert wrong.measure("faithfulness").value == pytest.approx(0, abs=1e-3)
    heads = ca.experiment(**relay, circuit=ca.discover(**relay)).units
    assert list(map(str, heads)) == ["L0H1", "L1H2"]
    unseen = [
        {"clean": [0, 1, filler, 4], "corrupt": [0, 2, filler, 4], "answer": 0, "wrong_answer": 1} for filler in (0, 4)
    ]
    edges = ca.experiment(**relay | {"prompts": unseen}, circuit=ca.discover(**relay, level="edges")).units
    assert sorted(map(str, edges)) == sorted(RELAY)


def test_an_export_for_eap_ig_marks_no_mlp_and_is_read_back(relay):
    experiment = ca.experiment(**relay, circuit=RELAY)
    document = json.loads(json.dumps(to_eap_ig(experiment.circuit, experiment.graph, 12, {})))
    marked = [name for name, edge in document["edges"].items() if edge["in_graph"]]
    assert marked == ["input->a0.h1<v>", "a0.h1->a1.h2<v>", "a1.h2->logits"]
    assert len(document["edges"]) == Graph.uniform(2, 3).n_edges
    assert list(experiment.with_circuit(foreign_circuit(document, "file", "read")).units) == list(experiment.units)
    del document["claim"]
    document["edges"] = {name: {"in_graph": not re.search(r"m\d", name)} for name in document["edges"]}
    with pytest.raises(ValueError, match="nearly every edge"):
        foreign_circuit(document, "file", "read")


def test_a_missing_mask_is_known_though_the_first_heads_do_nothing():
    model = toy("tracr")
    with torch.no_grad():
        model.blocks[0].attn.v.original_component.weight.zero_()
    rows = prompts_for(model, 4)
    experiment = ca.experiment(model=model, prompts=rows, heads="L1H0")
    assert float(experiment.clean.score.mean()) == near(np.mean([Reference(model, r).run()[0].item() for r in rows]))
    assert "end-1→end" in experiment.measure("attention_patterns").quantities["columns"]


def test_a_hook_on_a_native_model_is_part_of_it():
    model = toy("plain")
    model.add_hook("blocks.0.attn.hook_z", lambda heads, hook: 2 * heads, is_permanent=True)
    rows = prompts_for(model, 4)
    scores = [(logits_of(model, row["clean"])[[row["answer"], row["wrong_answer"]]]).diff().item() for row in rows]
    assert float(ca.experiment(model=model, prompts=rows, heads="L1H0").clean.score.mean()) == near(-np.mean(scores))


def test_a_model_in_the_old_format_loads_by_name(monkeypatch):
    """The hub is left out: its config has no `model_type`, and TransformerLens builds a native model from it."""
    model, loading = toy("attention_only"), "circuit_assay.common.models"
    monkeypatch.setattr(f"{loading}.checkpoints.find_adapter_config_file", lambda *_, **__: None)
    monkeypatch.setattr(f"{loading}.loading.PreTrainedConfig.get_config_dict", lambda *_, **__: ({}, {}))
    monkeypatch.setattr(source, "_boot_tl_legacy", lambda *_, **__: model)
    assert load_model("attn-only-2l", device="cpu").has_edges


@pytest.mark.parametrize("kind", ["gpt2", "gptj"])
def test_a_hugging_face_model_needs_no_tokenizer(kind, tmp_path):
    model = toy(kind)
    rows, kept, losses = prompts_for(model, 4), [], []
    attention = model.transformer.h[0].attn
    out = attention.c_proj if kind == "gpt2" else attention.out_proj
    for row in rows:
        with out.register_forward_pre_hook(lambda _, args: kept.append(args[0])):
            logits_of(model, row["corrupt"])
        with out.register_forward_pre_hook(lambda _, args: torch.cat([kept[-1][..., :4], args[0][..., 4:]], dim=-1)):
            patched = logits_of(model, row["clean"])
        change = logits_of(model, row["clean"]) - patched
        losses.append((change[row["answer"]] - change[row["wrong_answer"]]).item())
    model.save_pretrained(tmp_path)
    for given, backend in ((model, "hooks"), (tmp_path, "auto")):
        experiment = ca.experiment(model=given, prompts=rows, heads="L0H0", backend=backend)
        assert lost(experiment, ["L0H0"]) == near(np.mean(losses))


ROW = {"clean": [1, 2, 3], "corrupt": [1, 4, 3], "answer": 1, "wrong_answer": 2}


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        ({"attn_only": True}, {"circuit": {"heads": ["L0H0"], "mlps": [1]}}, "layer 1 has no MLP"),
        ({"attn_only": True}, {"circuit": ["MLP0->logits"]}, "layer 0 has no MLP"),
        ({"attn_only": True}, {"circuit": {"neurons": ["L0N3"]}}, "no neurons"),
        ({"d_vocab_out": 2}, {}, "no output 2. Its last is 1"),
        ({"d_vocab_out": 1}, {}, "has one output"),
        ({"d_vocab_out": 5}, {"score": "loss"}, "outputs .* are not its tokens"),
        ({"attention_dir": "bidirectional"}, {"score": "loss"}, "no causal mask"),
        ({"d_vocab": 4}, {}, "no token 4"),
        ({}, {"prompts": None, "tasks": "ioi"}, "has no tokenizer. Give --prompts of ids"),
        ({}, {"prompts": [ROW | {"clean": "one two", "corrupt": "one six"}]}, "give the prompt as ids"),
    ],
)
def test_what_a_toy_model_lacks_is_refused(config, flags, message):
    with pytest.raises(ValueError, match=message):
        ca.experiment(**{"model": native(**config), "prompts": [ROW], "circuit": ["L0H0"]} | flags)


def test_an_answer_may_lie_past_the_tokens_that_are_read():
    model, row = toy("plain", d_vocab_out=20), ROW | {"answer": 19}
    logits = logits_of(model, row["clean"])
    experiment = ca.experiment(model=model, prompts=[row], heads="L0H0")
    assert float(experiment.clean.score.mean()) == near((logits[19] - logits[2]).item())


def test_an_audit_gives_no_error_and_its_result_opens(relay, cli, tmp_path):
    text = json.dumps(ca.run("audit", **relay, circuit=RELAY, quick=True))
    assert '"outcome": "error"' not in text
    assert "the model has no tokenizer" in text
    (tmp_path / "audit.json").write_text(text)
    assert cli("report", str(tmp_path / "audit.json"))[0] == 0


def test_the_page_goes_from_training_to_a_verdict():
    names = {}
    with torch.random.fork_rng():
        for block in re.findall(
            r"```python\n(.*?)```", (ROOT / "docs/guides/toy-model.md").read_text("utf-8"), re.DOTALL
        ):
            exec(block, names)
    found = [head.head for head in names["experiment"].units]
    assert found == sorted(names["model"].blocks[0].attn.W_O.norm(dim=(1, 2)).topk(len(found)).indices.tolist())
    assert names["faithfulness"].value > 0.9
    assert names["verdict"].outcome == "pass"
