"""Where edges are too many to keep for each prompt, against a model whose edges are all kept."""

import numpy as np
import pytest

from circuit_assay.common.engine.gradients import edges as attribution
from circuit_assay.common.levels import edge_scores
from circuit_assay.common.methods.discovery import Search, discover
from circuit_assay.common.units.graph import Graph
from circuit_assay.protocols.metrics.eap import auroc
from testbed import planted
from tests.helpers import MIXED, edge_attributions, experiment, result_of

CLAIM = "L0H0,L1H1,L1H2,L2H3"


@pytest.fixture
def streamed(monkeypatch):
    def begin(of_each_kind):
        monkeypatch.setattr(edge_scores, "MOST_KEPT", 60)
        monkeypatch.setattr(edge_scores, "_OF_EACH_KIND", of_each_kind)

    monkeypatch.setattr("circuit_assay.common.stats.estimates.Estimate.differs_from_zero", True)  # a random model
    return begin


@pytest.mark.parametrize("parallel", [False, True])
def test_an_edge_is_found_from_its_index(parallel):
    graph = Graph.uniform(3, 2, parallel)
    assert tuple(map(graph.edge_at, range(graph.n_edges))) == graph.every_edge


def test_a_summary_holds_what_the_whole_table_does(tiny_model, monkeypatch):
    whole, parts = (experiment(tiny_model("gpt2", "float64"), MIXED, CLAIM, batch_size=size) for size in (None, 2))
    table, columns = edge_attributions(whole.engine, whole.rows, whole.engine.twin), np.array([0, 17, 18, 140, 200])
    monkeypatch.setattr(attribution, "_AT_ONCE", 200)
    found = attribution.edge_summary(parts.engine, parts.rows, parts.engine.twin, columns)
    sends = np.array([[edge.sender == node for node in whole.graph.senders] for edge in whole.graph.edges()])
    for ours, expected in zip(found, (table.mean(0), table[..., columns], table[:, 0] @ sends), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-9)


@pytest.mark.parametrize("name", ["eap", "atp_star"])
@pytest.mark.parametrize(("of_each_kind", "error"), [(1000, 1e-9), (24, 0.15)])
def test_a_sample_of_the_edges_gives_the_same_ranking(tiny_model, streamed, name, of_each_kind, error):
    def numbers():
        result = result_of(name, experiment(tiny_model("gpt2", "float64"), "ioi", CLAIM, n_prompts=12, n_null=5))
        return [result.value, *result.ci, result.null.mean], "against a sample" in " ".join(result.warnings)

    expected, is_sampled = numbers()
    streamed(of_each_kind)
    assert (numbers(), is_sampled) == ((pytest.approx(expected, abs=error), True), False)


def test_random_circuits_take_no_pass_of_their_own(tiny_model, streamed, monkeypatch):
    real, passes = attribution.edge_summary, []
    monkeypatch.setattr(attribution, "edge_summary", lambda *args: passes.append(len(args[3])) or real(*args))
    streamed(5)
    subject = experiment(tiny_model("gpt2"), "ioi", CLAIM, n_prompts=12, n_null=9)
    assert result_of("eap", subject).null.n == 9
    assert len(passes) == 1 and passes[0] < subject.graph.n_edges / 2


def test_discovery_ranks_the_strongest_edges(plant, streamed):
    def found():
        return discover(experiment(plant(planted.chain), planted.pairs(), "L0H0", level="edges"), Search("eap-ig", 4))

    expected = found()
    streamed(5)
    assert (found().stability, len(found().circuit.scores)) == (expected.stability, 60)
    assert len(expected.stability) == 4


def test_a_weight_counts_as_so_many_copies():
    scores, weights = np.array([[2.0, 1, 3, 2, 0]]), np.array([0, 3, 1, 2, 0])
    assert auroc(scores, np.array([0]), weights) == pytest.approx([(3 + 2 / 2) / 6])
