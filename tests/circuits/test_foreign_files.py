"""Other tools' circuits and prompts."""

import json
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuit_assay.common.circuits.files import find_circuit, published
from circuit_assay.common.circuits.foreign import _edge_count, _Shape, foreign_circuit, to_eap_ig
from circuit_assay.common.circuits.schema import from_document, to_document
from circuit_assay.common.errors import InputError
from circuit_assay.common.prompts.reading.files import read_pairs
from circuit_assay.common.tasks import TASKS
from circuit_assay.common.units.graph import Graph
from testbed import planted

EDGES = ["embed->L0H1.v", "L0H1->MLP1", "MLP1->logits"]
CFG = {"n_layers": 2, "n_heads": 2, "parallel_attn_mlp": False, "d_model": 8}
SCORES = {"input->a0.h1<v>": -3, "a0.h1->m1": 2, "m1->logits": 1e1, "a0.h0->a1.h0<q>": 0.1}
NEW = {
    "cfg": CFG,
    "nodes": {"input": {"in_graph": True}, "a0.h0": {"in_graph": False}, "a0.h1": {"in_graph": True, "score": 1}},
    "edges": {name: {"score": score, "in_graph": abs(score) > 1} for name, score in SCORES.items()},
}
OLD = {
    "cfg": CFG,
    "nodes": {"a0.h1": True, "logits": True},
    "edges": {n: {**e, "score": None} for n, e in NEW["edges"].items()},
}
AUTO = ["Resid Start->A0.1.V", "A0.1->MLP 1", "MLP 1->Resid End"]


@pytest.mark.parametrize(
    ("name", "text", "top"),
    [
        ("new.json", json.dumps(NEW), None),
        ("old.json", json.dumps(OLD), None),
        ("new.json", json.dumps(NEW), 3),
        ("names.json", json.dumps(AUTO), None),
        ("names.txt", "# my circuit\r\n" + "\r\n\r\n".join(AUTO), None),
        ("scores.json", json.dumps(dict(zip([*AUTO, "A0.0->A1.0"], [-3, 2, 9, 0.1], strict=True))), 3),
        ("own.yaml", f"edges: [{', '.join(EDGES)}]", None),
    ],
)
def test_every_form_of_three_edges(saved, name, text, top):
    circuit = find_circuit(str(saved(name, text)), top)
    assert (list(map(str, circuit.edges)), list(map(str, circuit.nodes))) == (EDGES, ["L0H1", "MLP1"])
    assert from_document(to_document(circuit), "", "").edges == circuit.edges


def test_a_graph_is_refused_on_a_model_of_another_shape(saved):
    with pytest.raises(InputError, match=r"\(2, 2\) layers and heads"):
        find_circuit(str(saved("g.json", json.dumps(NEW)))).check_fits(Graph.uniform(12, 12), "gpt2")


def test_a_table_of_scores_needs_top_edges(saved):
    table = to_eap_ig(from_document(["L0H0"], "", ""), Graph.uniform(2, 2), 8, {})
    table["edges"] = {name: {"score": 1, "in_graph": True} for name in table["edges"]}
    with pytest.raises(InputError, match="--top-edges"):
        find_circuit(str(saved("g.json", json.dumps(table))))


def test_a_pickle_is_never_opened(saved):
    with pytest.raises(InputError, match="pickle"):
        find_circuit(str(saved("g.pt", "anything")))


def test_the_exported_ioi_graph_has_eap_igs_edges_and_reads_back():
    document, graph = to_eap_ig(published("ioi"), Graph.uniform(12, 12), 768, {}), Graph.uniform(12, 12)
    assert len(document["edges"]) == 32491  # the size of GPT-2's graph in Hanna et al. 2024
    assert document["edges"]["a8.h6->a9.h9<q>"]["in_graph"] and not document["edges"]["a8.h6->a9.h9<k>"]["in_graph"]
    marks_alone = {key: document[key] for key in ("cfg", "nodes", "edges")}  # as EAP-IG writes it again
    assert list(foreign_circuit(marks_alone, "", "", None).edges) == published("ioi").claimed_edges(graph)
    assert foreign_circuit(document, "", "ioi") == replace(published("ioi"), shape=(12, 12))


def test_edited_marks_win_over_the_claim_that_we_wrote_beside_them():
    claim = from_document({"roles": {"a": {"heads": "L0H0", "position": "end"}}, "found_on": ["ab"]}, "", "")
    document = to_eap_ig(claim, Graph.uniform(2, 2), 8, {})
    document["edges"]["a1.h1->logits"]["in_graph"] = True
    circuit = foreign_circuit(document, "g.json", "g")
    assert (list(map(str, circuit.heads)), circuit.found_on) == (["L0H0", "L1H1"], ("ab",))
    assert "were edited" in circuit.caveats[0]


@given(st.integers(1, 5), st.integers(1, 5), st.booleans())
def test_the_formula_for_the_number_of_edges(layers, heads, parallel):
    shape = _Shape(n_layers=layers, n_heads=heads, parallel_attn_mlp=parallel)
    assert _edge_count(shape) == len(list(Graph.uniform(layers, heads, parallel).edges()))


def test_eap_ig_prompts(saved):
    (pair,) = read_pairs(
        saved("p.csv", ",clean,corrupted,corrupted_hard,correct_idx,incorrect_idx\n4,a b,c b,x,17,5.0")
    )
    assert (pair.twin, pair.answers, pair.wrong_answers) == ("c b", (17,), (5,))
    years = saved("y.csv", "clean,corrupted,label\nfrom 1397 to 13,from 1301 to 13,97")
    (pair,) = read_pairs(years, TASKS["greater_than"].answers_for_label)
    assert (pair.answers, len(pair.wrong_answers)) == (("98", "99"), 98)
    with pytest.raises(InputError, match="--tasks greater_than"):
        read_pairs(years)


def test_auto_circuit_prompts(saved):
    row = {"clean": "a b c", "corrupt": "d b c", "answers": [" x", " y"], "wrong_answers": [" z"]}
    (pair,) = read_pairs(
        saved("p.json", json.dumps({"prompts": [row], "word_idxs": {"S1": 0, "end": 2}, "seq_labels": []}))
    )
    assert (pair.answers, pair.wrong_answers, pair.positions) == ((" x", " y"), (" z",), {"s1": 0})


def test_answers_as_ids_are_shown_decoded_and_another_tokenizers_are_refused(cli, plant_folder, saved):
    def run(rows):
        prompts = saved("p.csv", "\n".join(["clean,corrupted,correct_idx,incorrect_idx", *rows]))
        return cli("run", "mediation", "--model", plant_folder(planted.chain), "--prompts", prompts, "--heads", "0.0")

    rows = [f"{pair.clean},{pair.twin},6,7" for pair in planted.pairs()]
    status, _, err = run([*rows, "on w0 ?,off w0 ?,99999,7"])
    assert (status, "token 99999 is not among" in err, "for another tokenizer" in err) == (2, True, True)
    status, out, err = run(rows)
    assert (status, "'w0', not 'w1'" in err) == (0, True)
    assert "does not do this task" in out


# Model-written, in the three spellings of ACDC's graphics module.
ACDC = {
    "short": ("<embed>", "<a0.1_v>", "<a0.1>", "<m1>", "<m1>", "<resid_post>"),
    "indexed": (
        *("<embed_[:]>", "<a0.1_v_[COLON, COLON, 1]>", "<a0.1_[COLON, COLON, 1]>"),
        *("<m1_[COLON]>", "<m1_[COLON]>", "<resid_post_[COLON]>"),
    ),
    "hooks": (
        *("<blocks.0.hook_resid_pre[:]>", "<blocks.0.hook_v_input[:, :, 1]>", "<blocks.0.attn.hook_result[:, :, 1]>"),
        *("<blocks.1.hook_mlp_in[:]>", "<blocks.1.hook_mlp_out[:]>", "<blocks.2.hook_resid_post[:]>"),
    ),
}


@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize("spelling", ACDC)
def test_an_acdc_graph(saved, spelling, quote):
    names = [f"{quote}{name}{quote}" for name in ACDC[spelling]]
    lines = [f'\t{one} -> {other}\t[color="#b3e2cd",\n\t\tpenwidth=0.6];' for one, other in pairwise(names)]
    head = f'strict digraph "" {{\n\tgraph [layout=dot];\n\tnode [label="\\N"];\n\t{names[0]}\t[shape=box];'
    text = "\n".join([head, *lines, f"\t{names[0]} -> {names[-1]} [style=invis];", "}"])
    circuit = find_circuit(str(saved("acdc.GV", text)))
    assert (circuit.level, list(map(str, circuit.edges))) == ("edges", ["embed->L0H1.v", "L0H1->MLP1", "MLP1->logits"])


@pytest.mark.parametrize(
    ("text", "message"),
    [("digraph {", "not a Graphviz file"), ("digraph { a }", "no visible edge"), ("digraph { a -> b }", "'a' is not")],
)
def test_another_graphviz_file_is_refused(saved, text, message):
    with pytest.raises(InputError, match=message):
        find_circuit(str(saved("x.dot", text)))


def test_scores_level_and_free_edges_survive_both_exports(cli, on_chain, saved, tmp_path):
    document = {"edges": ["L0H0->L1H0.v", "L1H0->logits"], "free": ["embed->L0H0.v"], "scores": {"L1H0->logits": -2.5}}
    files = saved("c.json", json.dumps(document)), tmp_path / "graph.json", tmp_path / "again.yaml"
    for file, out in pairwise(files):
        assert cli("export", *on_chain[:2], "--circuit", file, "--out", out)[0] == 0
    again = to_document(find_circuit(str(files[-1])), all_scores=True)
    assert {key: again[key] for key in document} == document
    # What EAP-IG's Graph.from_json reads, and what its pruning needs.
    graph = json.loads((tmp_path / "graph.json").read_text())
    assert graph["cfg"].keys() == {"n_layers", "n_heads", "parallel_attn_mlp", "d_model"}
    assert {(type(edge["score"]), type(edge["in_graph"])) for edge in graph["edges"].values()} == {(float, bool)}
    assert [[name for name, entry in graph[part].items() if entry["in_graph"]] for part in ("nodes", "edges")] == [
        ["input", "a0.h0", "a1.h0", "logits"],
        ["input->a0.h0<v>", "a0.h0->a1.h0<v>", "a1.h0->logits"],
    ]


@pytest.mark.parametrize(
    "masked",
    [
        {"nodes": {"m0": {"in_graph": True, "neurons": [True, False]}}},
        {"nodes": {"m0": True}, "neurons": {"m0": [True, False]}},
        {"nodes": {"m0": True, "input": {"in_graph": True, "neurons": [True, False]}}},
    ],
)
def test_a_graph_of_single_dimensions_is_refused(saved, masked):
    with pytest.raises(InputError, match="single dimensions"):
        find_circuit(str(saved("g.json", json.dumps({"cfg": CFG, **masked}))))


def unmarked(node_entries, edge_score=0.0):
    """As MIB's attribution leaves a graph: nothing is marked, and every edge has a score."""
    document = to_eap_ig(from_document(["L0H0"], "", ""), Graph.uniform(2, 2), 8, {})
    return {
        "cfg": CFG,
        "nodes": {name: {"in_graph": False, **node_entries.get(name, {})} for name in document["nodes"]},
        "edges": {name: {"score": edge_score, "in_graph": False} for name in document["edges"]},
    }


NAN = float("nan")
NODE_SCORES = {"input": 9, "a0.h0": 0.1, "a0.h1": NAN, "m0": 1, "a1.h0": -0.1, "a1.h1": -3, "m1": 2}


@pytest.mark.parametrize(
    "entry", [lambda score: {"score": score}, lambda score: {"neurons": [False] * 2, "neurons_scores": [score + 5, -5]}]
)
def test_the_scores_of_nodes_are_used_where_the_edges_have_none(saved, entry):
    file = str(saved("g.json", json.dumps(unmarked({name: entry(score) for name, score in NODE_SCORES.items()}))))
    circuit = find_circuit(file, 2)
    assert (circuit.level, list(map(str, circuit.nodes)), circuit.edges) == ("nodes", ["L1H1", "MLP1"], ())
    said = " ".join(circuit.caveats)
    assert ("takes nodes" in said, "NaN, as that of a0.h1" in said, "cuts through" in said) == (True, True, False)
    assert "only 5 nodes" in find_circuit(file, 200).caveats[-1]


def test_a_cut_through_ties_is_in_the_result(cli, on_chain, saved):
    scores = dict.fromkeys(planted.CHAIN_EDGES, 2) | {"L0H1->logits": 1, "L0H2->logits": -1, "L0H3->logits": 1}
    flags = "--circuit", saved("s.json", json.dumps(scores)), "--n-null", 0, "--json", "--top-edges"
    cut, whole = (json.loads(cli("run", "faithfulness", *on_chain, *flags, n)[1])["results"][0] for n in (5, 4))
    assert "cuts through 3 edges" in cut["warnings"][0] and "first 1 of" in cut["warnings"][0]
    assert whole["warnings"] == []


@pytest.mark.parametrize(
    "document",
    [
        unmarked({}, 0.5),
        unmarked({"m0": {"score": 1}}),
        dict.fromkeys(unmarked({})["edges"], 0.5),
        {"scores": {"L0H0->logits": 1}},
    ],
)
def test_scores_that_claim_nothing_ask_for_top_edges(saved, document):
    file = str(saved("g.json", json.dumps(document)))
    with pytest.raises(InputError, match="--top-edges N"):
        find_circuit(file)
    assert find_circuit(file, 1)


def test_edge_prunings_list(saved):
    edges = [["a0.h1", "m1"], ["a0.h1", "a1.h0.k"], ["m1", "resid_post"]]
    ours = ["L0H1->L1H0.k", "L0H1->MLP1", "MLP1->logits"]
    pruned = [["tok_embeds", "a0.h1.v"], ["pos_embeds", "a0.h0.q"], *edges]
    circuit = find_circuit(str(saved("edges.json", json.dumps(pruned))))
    assert (circuit.level, list(map(str, circuit.edges)), circuit.free) == ("edges", ["embed->L0H1.v", *ours], ())
    assert list(map(str, find_circuit(str(saved("heads.json", "[[9, 9], [8, 6]]"))).heads)) == ["L8H6", "L9H9"]


def test_edge_pruning_keeps_the_embeddings_edges_where_it_lists_none(cli, on_chain, saved):
    file = saved("edges.json", json.dumps([["a0.h0", "a1.h0.v"], ["a1.h0", "a2.h0.v"], ["a2.h0", "resid_post"]]))
    (found,) = json.loads(cli("run", "faithfulness", *on_chain, "--circuit", file, "--n-null", 0, "--json")[1])[
        "results"
    ]
    assert (found["value"], found["quantities"]["n_units"], found["free"]) == (pytest.approx(1), 3, ["embed"])


def test_a_graph_may_be_as_large_as_an_8b_models(saved):
    assert find_circuit(str(saved("g.json", json.dumps(NEW).ljust(120 * 2**20)))).edges


def test_edges_inside_graphviz_subgraphs(saved):
    text = """digraph { label="{{{{{{"; // {{{{{{
        subgraph cluster_0 { embed -> "a0.1_v"; { "a0.1" -> m1 } }
        { edge [style=invis]; embed -> m0; m1 -> resid_post [style=solid] }
        { node [shape=box]; m0 "a0.0" } -> resid_post }"""
    found = list(map(str, find_circuit(str(saved("g.gv", text))).edges))
    assert found == ["embed->L0H1.v", "L0H0->logits", "L0H1->MLP1", "MLP0->logits", "MLP1->logits"]


@pytest.mark.parametrize(
    "text", ["digraph " + "{" * 30 + "m0->m1" + "}" * 30, "digraph {{{{{" + "m0->m1;" * 50_000 + "}}}}}"], ids="ab"
)
def test_nested_graphviz_braces_are_refused_before_parsing(saved, text):
    with pytest.raises(InputError, match="Flatten"):
        find_circuit(str(saved("g.gv", text)))
