"""Attribution graphs: reading them, and testing them on a planted model whose true graph is known."""

import json
from contextlib import ExitStack
from urllib.parse import urlencode

import pytest
import torch
import yaml
from transformers import AutoModelForCausalLM

import circuit_assay
from circuit_assay import Fill, Site
from circuit_assay.common.circuits.attribution_graphs import GraphFlags, claim_of_graph
from circuit_assay.common.circuits.dictionaries import check_sources
from circuit_assay.common.evaluation.null import random_circuits
from circuit_assay.common.evaluation.results import Report
from circuit_assay.common.report.figures.choice import figures_of
from circuit_assay.common.report.groups import groups_of
from circuit_assay.unstable import Score
from testbed import planted, planted_graph
from testbed.planted_graph import SUPERNODES, graph, save_graph
from tests.helpers import MIXED, experiment, near
from tests.plain_hooks import Vector
from tests.report.test_figures import check

ROLES = {label: [f"t.{one[0]}/{one[2]}"] for label, one in SUPERNODES}
ROWS = [
    {"clean": f"on hot {word} ?", "corrupt": f"off hot {word} ?", "answer": "yes", "wrong_answer": "no"}
    for word in planted.FILLERS
]


@pytest.fixture(scope="module")
def transcoder(tmp_path_factory):
    return planted_graph.save_transcoder(tmp_path_factory.mktemp("transcoder"))


@pytest.fixture
def flags_for(plant_folder, transcoder, tmp_path):
    def flags(document=None, **others):
        own = {"model": plant_folder(planted_graph.build), "dtype": "float64", "dictionary": f"t={transcoder}"}
        return own | {"circuit": save_graph(tmp_path / "graph.json", document)} | others

    return flags


@pytest.fixture
def on_graph(flags_for):
    return lambda document=None, **flags: circuit_assay.experiment(**flags_for(document, **flags))


@pytest.fixture
def listed(cli, tmp_path, transcoder):
    def claim(document, *flags):
        circuit = document if isinstance(document, str) else save_graph(tmp_path / "graph.json", document)
        status, out, err = cli("export", "--circuit", circuit, "--dictionary", f"t={transcoder}", *flags)
        return (yaml.safe_load(out), err) if status == 0 else err

    return claim


def words_of(flags):
    return [word for name, value in flags.items() for word in (f"--{name}", value)]


def url_of(supernodes, *pinned):
    ids = [*pinned, *(one for group in supernodes for one in group[1:])]
    query = urlencode({"slug": "cue", "pinnedIds": ",".join(ids), "supernodes": json.dumps(supernodes)})
    return f"https://graphs.invalid/planted/graph?{query}"


def roles_of(claim):
    return {name: role["features"] for name, role in claim["roles"].items()}


def test_pins_are_the_claim_supernodes_its_roles_and_links_its_pathways(listed):
    claim, _ = listed(graph())
    assert roles_of(claim) == ROLES
    pathways = {(one["sender"], one["receiver"]) for one in claim["pathways"]}
    assert pathways == {("the cue", "say yes"), ("the heat", "doubt"), ("say yes", "logits"), ("doubt", "logits")}
    assert listed(graph([]), "--pins", url_of(SUPERNODES))[0] == claim


def test_other_nodes_and_loose_pins(listed):
    document = graph([["logits", "0_0_4", "E_0_0"], ["logits", "1_0_4"], ["out", graph()["nodes"][0]["node_id"]]])
    document["qParams"]["pinnedIds"] += ["0_1_2", "1_7_4"]
    claim, notices = listed(document)
    assert roles_of(claim) == {"logits (2)": ["t.0/0"], "logits (3)": ["t.1/0"], "1_7_4": ["t.1/7"]}
    assert "pinned errors 0_1_2 were not tested" in notices


def test_with_no_pins_the_most_influential_features_are_taken(listed):
    claim, notices = listed(graph([]))
    (features,) = roles_of(claim).values()
    assert set(features) == {f"t.{layer}/{n}" for layer in range(2) for n in range(10)} and "no pins" in notices


@pytest.mark.parametrize(
    ("document", "flags", "message"),
    [
        (graph([["a", "0_0_9"]]), (), "has no node 0_0_9"),
        (graph([["a", "E_0_0"]]), (), "pins 0 features"),
        (graph() | {"links": [{"source": "0_0_4"}]}, (), "links.0.target"),
        (graph(), ("--pins", "https://graphs.invalid/?slug=a"), "no pinnedIds"),
        ("https://graphs.invalid/?pinnedIds=1_0_4&supernodes=[[", (), "supernodes"),
        ("https://graphs.invalid/?pinnedIds=L9H9", (), "LAYER_INDEX_POSITION"),
        ("ioi", ("--pins", url_of(SUPERNODES)), "--pins goes with"),
    ],
    ids=range(7),
)
def test_a_faulty_graph_is_refused(listed, document, flags, message):
    assert message in listed(document, *flags)


def changed(**metadata):
    return graph() | {"metadata": graph()["metadata"] | metadata}


@pytest.mark.parametrize(
    ("document", "flags", "message"),
    [
        (
            changed(prompt_tokens=["<s>", "on", "ho", "t", "?"]),
            {},
            "'hot' as its token 2, and not 'ho'.*made for planted",
        ),
        (changed(prompt="<s> off hot w1 ?", prompt_tokens=["<s>", "off", "hot", "w1", "?"]), {}, "0_0_4 has 1, and"),
        (
            changed(prompt="<s> off hot w1 ?", prompt_tokens=["<s>", "off", "hot", "w1", "?"]),
            {"prompts": ROWS},
            "0_0_4",
        ),
        (None, {"dictionary": None}, "made for planted.*--dictionary"),
        (None, {"score": "kl"}, "--answer"),
        (None, {"circuit": url_of(SUPERNODES[2:])}, "URL has no prompt"),
        (None, {"circuit": url_of(SUPERNODES), "prompts": ROWS}, "may be a feature's or an error's"),
    ],
    ids=range(7),
)
def test_a_graph_that_cannot_be_reproduced_is_refused(on_graph, document, flags, message):
    with pytest.raises(ValueError, match=message):
        on_graph(document, **flags)


@pytest.mark.parametrize("backend", ["fast", "hooks"])
def test_scaling_has_the_planted_effects(on_graph, backend):
    subject = on_graph(backend=backend, n_null=0)
    for multiplier, by_role in ((0, [-4, 1, -4, 1]), (3, [8, -2, 8, -2]), (-2, [-4, 1, -12, 3])):
        found = subject.measure("feature_scaling", multiplier=multiplier, answer="yes", wrong_answer="no")
        assert list(found.quantities["score_change_per_role"].values()) == near(by_role)
        # The later features are set to multiples of their unpatched values, whatever the earlier ones then give them.
        assert (found.value, found.ci) == (near(3 * (multiplier - 1)), None)
    usual = subject.measure("feature_scaling").quantities
    logits = subject.model.own(torch.tensor([subject.examples[0].clean.tokens])).logits[0, -1].detach()
    assert usual["answer"] == "yes" and usual["answer_probability"] == near(float(logits.softmax(0).max()))
    assert "needs many prompts" in subject.measure("mediation_v2").reason


def test_a_feature_is_scaled_only_at_its_pin(on_graph):
    document = graph([["early", "0_0_1"]])
    document["nodes"].append({"node_id": "0_0_1", "feature_type": "cross layer transcoder", "activation": 1})
    for positions, change in ((None, 0), ("all", -4)):
        subject = on_graph(document, positions=positions, n_null=0)
        assert subject.measure("feature_scaling", answer="yes", wrong_answer="no").value == near(change)


def test_the_true_graph_passes_and_one_with_exchanged_links_fails(on_graph):
    true = on_graph().measure("graph_agreement")
    assert (true.value, true.outcome) == (near(1), "pass") and true.p_value <= 0.05
    assert true.quantities["measured_per_link"]["the cue -> say yes"] == near(-1)
    for exchanged in ([("0_0_4", "0_1_4")], [("1_0_4", "1_1_4")], [("0_0_4", "0_1_4"), ("1_0_4", "1_1_4")]):
        assert on_graph(graph(exchanged=exchanged), n_null=0).measure("graph_agreement").outcome == "fail"
    idle = on_graph(graph([["a", "0_5_4"], ["b", "1_5_4"]]), n_null=0).measure("graph_agreement")
    assert (idle.value, idle.outcome) == (pytest.approx(1, abs=0.01), "report")


def test_random_pins_keep_their_layers_tokens_and_roles(on_graph):
    subject = on_graph()
    drawn = [circuit.pinned_graph.pins for circuit in random_circuits(subject, 300)]
    assert {tuple((pin.role, pin.layer, pin.position) for pin in pins) for pins in drawn} == {
        tuple((label, int(one[0]), 4) for label, one in SUPERNODES)
    }
    assert {pins[0].number for pins in drawn} == set(range(planted_graph.WIDTH))
    assert all(pins[0].number != pins[1].number for pins in drawn)


def test_from_a_graph_to_a_report_with_its_labels_as_text(cli, flags_for, tmp_path):
    label = "<b>The $Cue$</b>"
    flags = words_of(flags_for(graph([[label, "0_0_4"], *SUPERNODES[1:]])))
    files = {"out": tmp_path / "r.json", "html": tmp_path / "r.html", "markdown": tmp_path / "r.md"}
    status, screen, _ = cli("review", *flags, "--multiplier", 3, *words_of(files))
    report = Report.model_validate_json(files["out"].read_text())
    assert [answer.word for answer in report.reviews[0].answers][1:] == ["yes", "unclear"]
    assert (status, "One prompt gives no interval" in screen) == (0, True)
    assert "&lt;b&gt;The $Cue$" in files["html"].read_text() and "<b>The $" not in files["html"].read_text()
    assert "3 times their values, with attention free" in files["markdown"].read_text()
    (plot,) = figures_of(groups_of([report])[0])
    check(plot.draw)
    assert "−1.00 / −1.00" in [text.get_text() for text in plot.draw().axes[0].texts]
    # The result holds all that is needed of the graph, and so does an exported claim.
    assert cli("export", *flags[4:], "--out", tmp_path / "claim.yaml")[0] == 0
    (tmp_path / "graph.json").unlink()
    assert cli("rerun", files["out"], "--check")[0] == 0
    again = cli("review", *flags[:4], "--circuit", tmp_path / "claim.yaml", "--multiplier", 3, "--json")[1]
    assert json.loads(again)["reviews"] == json.loads(files["out"].read_text())["reviews"]


def test_beside_prompts_the_features_are_an_ordinary_claim(on_graph):
    subject = on_graph(prompts=ROWS, n_null=2)
    answers = subject.review().answers
    assert (answers["task"].value, answers["needed"].value) == near((4, 1)) and "links" not in answers
    assert subject.measure("feature_scaling").ci == near((-3, -3))
    assert "on its own prompt" in subject.measure("graph_agreement").reason
    assert subject.measure("path_patching").quantities["effect_per_pathway"]["the cue -> say yes"] == near(1)
    from_url = on_graph(circuit=url_of(SUPERNODES[2:3], "3_2_4", "E_0_0"), prompts=ROWS, n_null=0)
    assert (list(map(str, from_url.units)), from_url.measure("mediation_v2").value) == (["t.1/0"], near(1))


@pytest.mark.parametrize("backend", ["fast", "hooks"])
@pytest.mark.parametrize("family", ["gpt2", "llama", "gemma2", "neox", "olmo2"])
def test_frozen_attention_equals_the_unpatched_patterns_in_plain_hooks(tiny_model, tiny_folder, family, backend):
    subject = experiment(tiny_model(family, "float64"), MIXED[:4], "MLP0", backend=backend)
    model = AutoModelForCausalLM.from_pretrained(tiny_folder(family), dtype=torch.float64, attn_implementation="eager")
    mlp = next(module for name, module in model.named_modules() if name.endswith(".0.mlp"))

    class Patterns(torch.overrides.TorchFunctionMode):
        """It keeps what each softmax gives or, if it has those of another run, gives them back."""

        def __init__(self, earlier=None):
            self.earlier, self.kept = earlier, []

        def __torch_function__(self, function, types, args=(), kwargs=None):
            value = function(*args, **(kwargs or {}))
            if function is torch.nn.functional.softmax:
                self.kept.append(value := self.earlier.pop(0) if self.earlier else value)
            return value

    def lead(example):
        tokens = torch.tensor([example.clean.tokens])
        with Patterns() as unpatched:
            model(tokens)
        with ExitStack() as hooks:
            hooks.enter_context(Vector(mlp, False).edited(torch.zeros_like))
            hooks.enter_context(Patterns(unpatched.kept))
            return float(model(tokens).logits[0, -1].log_softmax(0)[example.answers[0][0]].detach())

    scored = subject.scored_by(Score.LOGPROB)
    rows = [row for row, example in enumerate(subject.examples) if list(map(len, example.answers)) == [1]]
    free = scored.clean.patch([Site("MLP0")], Fill.ZERO)
    expected = [lead(subject.examples[row]) for row in rows]
    assert rows and free.with_attention(True).score.values[rows] == near(expected)
    assert free.score.values[rows] != near(expected)


@pytest.mark.parametrize(
    ("about", "place"),
    [
        ({"info": {"transcoder_set": "gemma"}}, "mwhanna/gemma-scope-transcoders:"),
        ({"info": {"neuronpedia_source_set": "gemmascope-transcoder-16k"}}, "mwhanna/gemma-scope-transcoders:"),
        ({"info": {"transcoder_set": "llama"}}, "mntss/transcoder-Llama-3.2-1B:"),
        ({"info": {"transcoder_set": "lab/clt@v1.2"}}, "lab/clt@v1.2:"),
        ({"scan": "lab/scope//clt/wide@refs/pr/1"}, "lab/scope@refs/pr/1:clt/wide"),
        ({"info": {"neuronpedia_source_set": "clt-hp"}}, None),
    ],
)
def test_the_transcoders_that_a_graph_names_are_found_on_the_hub(about, place):
    (document := graph())["metadata"] |= {"scan": "gemma-2-2b", "info": {}} | about
    sources = dict(claim_of_graph(document, "the test", "graph", GraphFlags()).dictionaries)
    check_sources(sources)
    assert sources.get("transcoder") == place
