"""Edge patches at declared positions in real GPT-2, against a forward pass that shares no code with the engine."""

import json
from collections import defaultdict

import pytest
import torch
from transformers import AutoModelForCausalLM

from circuit_assay.common.files.documents import as_document
from circuit_assay.common.methods.discovery import Search, discover
from circuit_assay.common.prompts.reading.files import read_pairs
from testbed import GOLDEN, ROOT
from tests.helpers import experiment, result_of

pytestmark = pytest.mark.hub

HEADS = [(layer, head) for layer in range(12) for head in range(12)]


@torch.no_grad()
def forward(model, text, example, twin=None, overwritten=None, cut=()):
    """The logit difference and each head's write. `overwritten` has heads' tokens; `cut` has edges with their token."""
    body, written, senders = model.transformer, {}, defaultdict(list)
    for sender, receiver, name, at in cut:
        senders[receiver, name].append((sender, at))
    stream = body.wte.weight[list(text.tokens)] + body.wpe.weight[: len(text.tokens)]
    for head in HEADS:
        block, columns = body.h[head[0]], slice(64 * head[1], 64 * head[1] + 64)
        qkv, linear = [], block.attn.c_attn
        for name, weight, bias in zip("qkv", linear.weight.chunk(3, 1), linear.bias.chunk(3), strict=True):
            read = stream.clone()
            for sender, at in senders[head, name]:
                read[at] += twin[sender][at] - written[sender][at]
            qkv.append(block.ln_1(read) @ weight[:, columns] + bias[columns])
        mixed = torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=True)
        written[head] = mixed @ block.attn.c_proj.weight[columns]
        if overwritten:
            written[head][overwritten[head]] = twin[head][overwritten[head]]
        if head[1] == 11:
            stream = stream + sum(written[head[0], number] for number in range(12)) + block.attn.c_proj.bias
            stream = stream + block.mlp(block.ln_2(stream))
    right, wrong = model.lm_head.weight[[example.answers[0][0], example.wrong_answers[0][0]]]
    return float(body.ln_f(stream[-1]) @ (right - wrong)), written


def scores(model, example, circuit):
    roles = {(node.layer, node.head): role for role in circuit.roles for node in role.heads}
    acts = {head: example.clean.position(role.positions[0]) for head, role in roles.items()}
    wiring = {(p.sender, p.receiver, name) for p in circuit.pathways for name in p.inputs}
    inner = {(s, r, name, acts[s]) for s in roles for r in roles if s[0] < r[0] for name in "qkv"}
    claimed = {(s, r, name, at) for s, r, name, at in inner if (roles[s].name, roles[r].name, name) in wiring}
    tokens = range(len(example.clean.tokens))
    outside = {head: [at for at in tokens if at != acts.get(head)] for head in HEADS}
    corrupt, twin = forward(model, example.twin, example)
    patches = ({}, {"cut": claimed}, {"overwritten": dict.fromkeys(HEADS, slice(None))})
    wired = {"overwritten": outside, "cut": inner - claimed}
    return [corrupt, *(forward(model, example.clean, example, twin, **patch)[0] for patch in (*patches, wired))]


def test_path_patching_and_composition_match_a_plain_forward_pass(gpt2):
    ioi, model = experiment(gpt2, "ioi", n_prompts=4), AutoModelForCausalLM.from_pretrained("gpt2")
    rows = [scores(model, example, ioi.circuit) for example in ioi.examples]
    corrupt, clean, without_paths, no_heads, wired = torch.tensor(rows).mean(0).tolist()
    found = [result_of(name, ioi).value for name in ("path_patching", "composition_test")]
    expected = [(clean - without_paths) / (clean - corrupt), (wired - no_heads) / (clean - no_heads)]
    assert found == pytest.approx(expected, abs=1e-3)


LEVELS = json.loads((ROOT / "tests" / "data" / "ioi_12.levels.json").read_text())


@pytest.mark.parametrize("backend", ["fast", "hooks"])
def test_claims_of_edges_and_of_nodes_match_the_golden_values(gpt2, backend):
    edges, nodes = (
        experiment(gpt2, read_pairs(GOLDEN)[:12], as_document(LEVELS[level]["circuit"]), backend=backend)
        for level in ("edges", "nodes")
    )
    found, expected = result_of("faithfulness", edges).quantities, LEVELS["edges"]["values"]
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=2e-3)
    shares = [float(share(nodes.sites())) for share in (nodes.noising, nodes.denoising)]
    assert shares == pytest.approx(list(LEVELS["nodes"]["values"].values()), abs=2e-3)


def test_eap_ig_finds_the_golden_scores_and_edges(gpt2):
    found = discover(experiment(gpt2, read_pairs(GOLDEN)[:12], "L0H0", level="edges"), Search("eap-ig", 400)).document
    expected = LEVELS["eap_ig"]["strongest_scores"]
    assert {edge: found["scores"][edge] for edge in expected} == pytest.approx(expected, abs=2e-3)
    assert set(found["edges"]) == set(LEVELS["edges"]["circuit"]["edges"])
