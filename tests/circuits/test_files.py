"""Circuit files as people write them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuit_assay.common.circuits.files import find_circuit, from_heads_flag, published, published_names
from circuit_assay.common.circuits.schema import from_document, to_document
from circuit_assay.common.errors import InputError
from circuit_assay.common.files.documents import as_document
from circuit_assay.common.units.graph import Graph, head


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.yaml", "heads: [L8H10, L9H9]"),
        ("c.yaml", "heads: [8.10, 9.9]"),
        ("c.yaml", "\ufeffHeads:\r\n- a8.h10\r\n\r\n- [9, 9]\r\n- l9h9\r\n"),
        ("c.yml", "heads: L8H10, L9H9\nmodel:\n"),
        ("c.yaml", "[(8, 10), (9, 9)]".replace("(", "[").replace(")", "]")),
        ("c.yaml", "heads: [(8, 10), (9, 9)]"),
        ("c.json", '{"heads": [8.10, [9, 9]]}'),
    ],
)
def test_every_spelling_of_two_heads(saved, name, text):
    assert find_circuit(str(saved(name, text))).heads == (head(8, 10), head(9, 9))


@given(st.sets(st.tuples(st.integers(0, 99), st.integers(0, 99)), min_size=1), st.sampled_from([",", ", ", " ", ";"]))
def test_the_heads_flag(pairs, separator):
    for form in ("L{}H{}", "{}.{}", "a{}.h{}", "({}, {})", "L{} H{}"):
        text = separator.join(form.format(*pair) for pair in pairs)
        assert set(from_heads_flag(text).heads) == {head(*pair) for pair in pairs}


@pytest.mark.parametrize("name", published_names())
def test_published_circuits_fit_gpt2_and_survive_a_round_trip(name):
    circuit = published(name)
    circuit.check_fits(Graph.uniform(12, 12), "gpt2")
    assert circuit.source
    assert from_document(json.loads(json.dumps(to_document(circuit))), "", "") == circuit


def test_the_ioi_circuit_claims_the_papers_edges():
    # previous -> induction, 7 heads into the keys and values of 4, 4 into 13 queries, 13 into the logits
    assert len(published("ioi").claimed_edges(Graph.uniform(12, 12))) == 2 * 4 + 7 * 4 * 2 + 4 * 13 + 13


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no head"),
        ("heads: []", "names no head"),
        ("head: [L1H1]", "at head: unknown key"),
        ("heads: [L1]", "'L1' is not a head"),
        ("heads: [9, 9]", "'9' is not a head"),
        ("heads: [L1H1]\nheads: [L2H2]", "appears twice"),
        ("roles:\n\ta: [L1H1]", r"line 2 has a tab \(U\+0009\) in column 1"),
        ("name: x\nheads:\u00a0[L1H1]", r"line 2 has a no-break space \(U\+00A0\) in column 7"),
        ("roles:\n\u00a0\u00a0a: [L1H1]", "line 2 has a no-break space"),
        ("heads: [L1H1", "cannot be read as YAML"),
        ("heads: [L1H1]\nschema_version: 2", "Upgrade"),
        ("roles: {a: [L1H1], b: {position: end}}", "'b' is empty"),
        ("roles: {a: [L1H1]}\npathways: [{sender: a, receiver: bb}]", "Unknown role 'bb'"),
        ("roles: {a: [L1H1], b: [L2H2]}\npathways: [{sender: b, receiver: a}]", "Turn it round"),
        ("roles: {a: [L1H1], b: [L2H2]}\npathways: [{sender: a, receiver: b, inputs: x}]", "'q', 'k' or 'v'"),
        ("heads: !!python/object/apply:os.getcwd []", "names no head"),
        ("[" * 40 + "]" * 40, "32 levels"),
        (BOMB, "aliases expanded"),
        ("#" * 3_000_000, "limit of 2 MB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_circuit_names_its_file_and_fault(saved, text, message):
    with pytest.raises(InputError, match=message) as error:
        find_circuit(str(saved("mine.yaml", text)))
    assert "mine.yaml" in str(error.value)


def test_a_dictionary_reads_as_its_file_does(saved):
    document = {"heads": [(8, 10), [9, 9]], "mlps": [0, 5]}
    given = from_document(as_document(document), "circuit", "c")
    assert given == find_circuit(str(saved("c.json", json.dumps(document))))
    assert list(map(str, given.mlps)) == ["MLP0", "MLP5"]


def test_a_no_break_space_in_quotes_is_the_users_text(saved):
    assert find_circuit(str(saved("c.yaml", 'name: "a:\u00a0b"\nheads: [1.1]'))).name == "a:\u00a0b"
