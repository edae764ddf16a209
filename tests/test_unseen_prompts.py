"""No text that a search saw, as a prompt or as a twin, is in the test of what it found.

The searches are found by what they do. Discovery has its methods and levels. A metric searches if it runs the model
on some prompts before it describes its value, and that value is then of other prompts.
"""

import json
import random
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

import circuit_assay
from circuit_assay import NotApplicable
from circuit_assay.common.engine.engine import Engine
from circuit_assay.common.errors import InputError
from circuit_assay.common.evaluation.running import runner
from circuit_assay.common.levels import LEVELS
from circuit_assay.common.methods import discovery
from circuit_assay.common.methods.direction_search import DirectionMethod
from circuit_assay.common.methods.ranking import Method
from testbed import planted, relay
from testbed.dictionaries import saelens
from testbed.record_inputs import relay_claim, relay_task
from tests.test_same_prompts import METRICS

pytestmark = pytest.mark.usefixtures("loaded_once", "brief_training")

SITE = {"site": "blocks.0.hook_mlp_out", "at": "end"}
SEARCHES = [
    {"level": name, "method": method, "size": 4} if level.ranks_units else {"method": method, "variable": "cue", **SITE}
    for name, level in LEVELS.items()
    for method in get_args(Method if level.ranks_units else DirectionMethod)
    if (name, method) != ("edges", "exact")  # which would patch thousands
]


def entangled_rows():
    """Each pair stands both ways round, and each twin serves two prompts."""
    rows = []
    for word in relay.WORDS[:12]:
        for strength in "01":
            texts, answers = (f"on{strength} hot0 {word} w0", f"off0 cold0 {word} w0"), ("yes", "never")
            for step, cue in ((1, "on"), (-1, "off")):
                cells = (*texts[::step], *answers[::step], cue)
                rows.append(
                    dict(zip(("clean", "corrupt", "answer", "wrong_answer", "variable:cue"), cells, strict=True))
                )
    return rows


def small_task():
    """It has so few texts that draws meet, and its held-out word is in none of them."""
    task, strengths = relay_task(), dict.fromkeys(("of_cue", "of_heat"), relay.STRENGTHS[:6])
    templates = [f"{{first}} {{second}} n0 {filler}" for filler in planted.FILLERS[:4]]
    return task | {"templates": templates, "variables": task["variables"] | strengths, "held_out": ["word"]}


@pytest.fixture(scope="module")
def on_prompts(tmp_path_factory, fixed_folders):
    folder = tmp_path_factory.mktemp("unseen")
    model, (weights, _) = relay.build_with_neurons()
    saelens(folder / "mlp0", "blocks.0.hook_mlp_out", weights=weights)
    (folder / "task.yaml").write_text(json.dumps(small_task()))
    flags = {"model": model.save(folder / "model"), "dtype": "float64"}
    fixed_folders[str(flags["model"])] = {}
    kinds = {"file": {}, "shuffle": {"twins": "shuffle"}, "task": {"tasks": folder / "task.yaml", "n_prompts": 40}}

    def of(kind, level=None):
        own = kinds[kind] | ({} if kind == "task" else {"prompts": entangled_rows()})
        return flags | own | ({"dictionary": f"mlp0={folder / 'mlp0'}"} if level == "features" else {})

    return of


@pytest.fixture
def read(monkeypatch):
    """Gathers every text that the model is run on, or whose record is taken from memory."""
    texts, record = set(), Engine.record

    def recording(engine, batch, source, like=None):
        texts.update(source.texts[index].tokens for index in batch.indices)
        return record(engine, batch, source, like)

    monkeypatch.setattr(Engine, "record", recording)
    return texts


@pytest.fixture
def searched(read, monkeypatch):
    texts, discover = set(), discovery.discover

    def watched(*arguments):
        read.clear()
        found = discover(*arguments)
        texts.update(read)
        read.clear()
        return found

    for module in (discovery, runner):
        monkeypatch.setattr(module, "discover", watched)
    return texts


@pytest.mark.parametrize("kind", ["file", "shuffle", "task"])
@pytest.mark.parametrize("search", SEARCHES, ids=lambda search: f"{search.get('level')}-{search['method']}")
def test_a_written_circuit_meets_none_of_its_texts(on_prompts, read, searched, kind, search):
    flags = on_prompts(kind, search.get("level"))
    some = {"prompts": entangled_rows()[:22]} if "prompts" in flags and "size" in search else {}
    found = circuit_assay.discover(**flags | some | search | ({"size": 60} if search.get("level") == "edges" else {}))
    tested = circuit_assay.experiment(circuit=found, n_null=1, **flags)
    for ablation in ("twin", "mean", "resample"):
        assert tested.measure("mediation_v2", ablation=ablation).value is not None
    assert searched and read and searched.isdisjoint(read)


@pytest.mark.parametrize("kind", ["file", "shuffle", "task"])
def test_nor_does_one_that_is_found_and_reviewed_at_once(on_prompts, read, searched, kind):
    circuit_assay.review(circuit="auto", n_null=1, **on_prompts(kind))
    assert searched and read and searched.isdisjoint(read)


def texts_of(engine, rows):
    return frozenset(tokens for row in rows for tokens in engine.examples[row].texts)


@pytest.mark.parametrize("kind", ["file", "shuffle", "task"])
@pytest.mark.parametrize("level", ["heads", "directions"])
def test_no_metric_scores_a_choice_on_texts_that_made_it(on_prompts, monkeypatch, kind, level):
    roles = {"fetch": "L0H0,L0H1", "other": "L1H2"}
    claim = relay_claim() | planted.claim(roles, "fetch -> other v", "fetch -> logits", variable=["cue", "heat"])
    claim = {"circuit": claim} if level == "heads" else {"vector": range(96), "variable": "cue", **SITE}
    experiment, used, searches = circuit_assay.experiment(**on_prompts(kind), **claim, n_null=29), set(), set()
    for name, place in (("scores", 1), ("read", 1), ("chunks", 0)):
        original = getattr(Engine, name)

        def watched(engine, *arguments, original=original, place=place, **keywords):
            used.add(texts_of(engine, arguments[place]))
            return original(engine, *arguments, **keywords)

        monkeypatch.setattr(Engine, name, watched)
    for metric in METRICS:
        used.clear()
        try:
            needs = metric(experiment._core()).value.needs
        except (NotApplicable, InputError):
            continue
        scored = {texts_of(selection.engine, selection.rows) for selection, _ in needs}
        for texts in used - scored - {texts_of(experiment.engine, experiment.rows)} if scored else ():
            assert any(texts.isdisjoint(own) for own in scored), metric.name
            searches.add(metric.name)
    known = {"rival", "diagnose", "completeness", "minimality_class", "actual_cause", "replacement_test"}
    assert searches >= ((known | ({"das_iia"} if kind == "task" else set())) if level == "heads" else {"rival"})


@given(st.lists(st.tuples(st.integers(0, 23), st.integers(0, 23)), min_size=1, max_size=40))
def test_halves_share_no_text_however_the_rows_are_entangled(start, links):
    texts = [pair.clean for pair in planted.pairs()]
    rows = [planted.rows()[0] | {"clean": texts[one], "corrupt": texts[other]} for one, other in links]
    experiment = start(planted.chain, prompts=[*rows, *planted.rows(planted.pairs(48)[40:])])
    one, other = (texts_of(half.engine, half.rows) for half in experiment.halves())
    assert one.isdisjoint(other)


def test_rows_that_stand_both_ways_are_all_used_and_every_pairing_of_some_texts_is_cut_in_two(start):
    assert [half.n_prompts for half in start(planted.chain, prompts=planted.rows(planted.both_ways())).halves()] == [
        12,
        12,
    ]
    texts = [pair.clean for pair in planted.pairs(16)]
    rows = [planted.rows()[0] | {"clean": one, "corrupt": other} for one in texts for other in texts if one != other]
    random.Random(0).shuffle(rows)
    assert [half.n_prompts for half in start(planted.chain, prompts=rows).halves()] == [8 * 7, 8 * 7]


def test_one_twin_for_all_prompts_is_a_fixed_ablation_and_may_be_on_both_sides(start):
    rows = [row | {"corrupt": "off w0 w0 ?"} for row in planted.rows()]
    found = start(planted.chain, heads=None, prompts=rows, circuit="auto", n_null=0)
    assert (found.n_prompts, found.measure("faithfulness").value) == (12, pytest.approx(1, abs=1e-4))


def test_the_pairs_of_the_search_reversed_are_refused(plant_folder):
    flags = {"model": plant_folder(planted.chain), "dtype": "float64"}
    found = circuit_assay.discover(prompts=planted.rows(planted.both_ways()[:12]), size=3, **flags)
    with pytest.raises(ValueError, match="found on these very prompts or their twins"):
        circuit_assay.review(prompts=planted.rows(planted.both_ways()[12:]), circuit=found, **flags)
