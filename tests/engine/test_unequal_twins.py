"""Twins of other lengths, against plain hooks with an alignment that is written out here."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

from circuit_assay import Fill, Site
from circuit_assay.common.engine.gradients.latents import cell_attributions
from circuit_assay.common.experiment.inputs import PromptSpec
from circuit_assay.common.prompts.alignment import as_twin, counterparts, first_difference
from circuit_assay.common.prompts.pairs import Pair, Text
from circuit_assay.common.prompts.reading.files import read_pairs
from circuit_assay.common.tasks.files import FileTask
from circuit_assay.common.units.graph import Kind, stream
from testbed import planted
from testbed.dictionaries import saelens
from tests.helpers import edge_attributions, experiment, scores
from tests.plain_hooks import PlainHooks, Vector

BACKENDS = pytest.mark.parametrize("backend", ["fast", "hooks"])

# The prompt, its twin, the span x in each, the twin's token for each of the prompt's, and the other way round.
CASES = [
    ((5, 6, 7, 8, 9, 10), (5, 20, 21, 22, 8, 9, 10), (1, 2), (1, 3), [0, 2, 3, 4, 5, 6], [0, 1, 1, 2, 3, 4, 5]),
    ((5, 30, 31, 32, 33, 8, 9), (5, 40, 8, 9), (1, 4), (1, 1), [0, 1, 1, 1, 1, 2, 3], [0, 4, 5, 6]),
    ((5, 11, 12, 9, 13, 10), (5, 14, 15, 9, 16, 10), (1, 2), (1, 2), [0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 5]),
    (
        (5, 11, 8, 9, 12, 10),
        (5, 14, 15, 8, 9, 16, 17, 18, 10),
        (1, 1),
        (1, 2),
        [0, 2, 3, 4, 7, 8],
        [0, 1, 1, 2, 3, 4, 4, 4, 5],
    ),
]
PAIRS = [
    Pair(clean, twin, ("John Smith",) if number == 3 else (50,), (51,), positions={"x": range(first, last + 1)})
    for number, (clean, twin, (first, last), *_) in enumerate(CASES)
]
LABELS = [None, "x", "x.first", "x.all", "x.middle", "end"]


def matches(case, at, from_twin):
    """Pairs of a position in the run that is patched and one in the donor."""
    _, _, own, other, forward, backward = case
    own, other, every = (own, other, forward) if from_twin else (other, own, backward)
    if at in ("x", "x.first"):
        return [(own[at == "x"], other[at == "x"])]
    chosen = {
        None: range(len(every)),
        "x.all": range(own[0], own[1] + 1),
        "x.middle": range(own[0] + 1, own[1]),
        "end": [len(every) - 1],
    }
    return [(position, every[position]) for position in chosen[at]]


class Unequal(PlainHooks):
    def patched(self, read, at, from_twin=True, write=None):
        """With `write`, only the change goes to that vector, through a matrix, as along an edge."""
        found = []
        for example in self.examples:
            case = next(case for case in CASES if case[0] == example.clean.tokens)
            example = example if from_twin else replace(example, clean=example.twin, twin=example.clean)
            lengths = len(example.clean.tokens), len(example.twin.tokens)

            def hooks(base, donor, case=case, lengths=lengths):
                answer = [(lengths[0] + n, lengths[1] + n) for n in range(base.shape[1] - lengths[0])]
                own, theirs = self.read(read, base), self.read(read, donor)
                new = own.clone()
                for ours, other in matches(case, at, from_twin) + (answer if at in (None, "end") else []):
                    new[0, ours] = theirs[0, other]
                if write is None:
                    return read.edited(lambda _: new)
                return write.edited(lambda value: value + (new - own) @ read.module.weight[:, read.columns].T)

            with torch.no_grad():
                found.append(self._score(example, hooks))
        return np.array(found)


@pytest.fixture
def on_unequal(tiny_model):
    return lambda claim="L0H0", family="llama", **flags: experiment(
        tiny_model(family, "float64"), PAIRS, claim, bos=False, **flags
    )


@pytest.fixture
def plain(tiny_folder, on_unequal):
    model = AutoModelForCausalLM.from_pretrained(tiny_folder("llama"), dtype=torch.float64)
    return Unequal(model, on_unequal().examples)


@BACKENDS
@pytest.mark.parametrize("from_twin", [True, False])
def test_patches_at_labels_and_at_all_positions_equal_plain_hooks(on_unequal, plain, backend, from_twin):
    subject = on_unequal(backend=backend)
    base, donor = (subject.clean, subject.twin) if from_twin else (subject.twin, subject.clean)
    into_mlp = Vector(plain.layers[1].post_attention_layernorm, True)
    units = {
        "L1H2": (plain.head(1, 2), None),
        "MLP0": (plain.mlp(0), None),
        "L0N3": (plain.neuron(0, 3), None),
        stream(1): (Vector(plain.layers[1], True), None),
        "L0H1->MLP1": (plain.head(0, 1), into_mlp),
    }
    found = scores([base.patch([Site(unit, at)], donor) for unit in units for at in LABELS])
    expected = [plain.patched(read, at, from_twin, write) for read, write in units.values() for at in LABELS]
    assert len(np.unique(found.round(5), axis=0)) > 24
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_allclose(base.score.values, plain.patched(plain.mlp(2), "x", from_twin), atol=1e-5)


@pytest.mark.parametrize("family", ["gpt2", "neox", "gemma2"])
@pytest.mark.parametrize("score", ["logit_diff", "loss", "kl_answer"])
def test_fast_equals_hooks_for_circuits_that_run_alone(on_unequal, family, score):
    def runs(backend):
        rng = random.Random(0)
        for level in ("heads", "nodes", "edges"):
            subject = on_unequal("L0H0", family, backend=backend, level=level, score=score)
            for donor in (None, Fill.MEAN):
                for labels in ([None], LABELS[1:]):
                    units = rng.sample(subject.universe, len(subject.universe) // 2)
                    yield subject.alone([Site(unit, rng.choice(labels)) for unit in units], donor).score.values

    np.testing.assert_allclose(list(runs("fast")), list(runs("hooks")), atol=1e-5)


@BACKENDS
def test_with_every_edge_corrupted_the_run_is_the_twins(on_unequal, backend):
    for score in ("logit_diff", "loss", "prob"):
        subject = on_unequal(level="edges", backend=backend, score=score)
        assert subject.alone([]).score.values == pytest.approx(subject.twin.score.values, abs=1e-6)


@BACKENDS
def test_all_features_with_their_error_are_their_mlp(on_unequal, tmp_path, backend):
    saelens(tmp_path, "blocks.1.hook_mlp_out")
    subject = on_unequal({"features": "d/0", "dictionaries": {"d": str(tmp_path)}}, "gpt2", backend=backend)
    features, whole = (
        scores([subject.twin.patch([Site(unit, at) for unit in units], subject.clean) for at in LABELS])
        for units in (["d/*", "d/error"], ["MLP1"])
    )
    np.testing.assert_allclose(features, whole, atol=1e-8)


def test_the_mean_of_one_twin_is_that_twin_as_aligned(on_unequal):
    subject = on_unequal().on_rows(range(4))
    lone = [row for row, example in enumerate(subject.examples) if len(example.clean.tokens) == 7]
    mean, twin = scores([subject.clean.patch([Site("L1H2")], donor) for donor in (Fill.MEAN, subject.twin)])
    assert mean[lone] == pytest.approx(twin[lone]) and mean != pytest.approx(twin)


@BACKENDS
@pytest.mark.parametrize("from_twin", [True, False])
def test_attributions_are_the_slope_of_the_aligned_patch(on_unequal, plain, backend, from_twin):
    subject, step, sign = on_unequal(backend=backend), 1e-3, -1 if from_twin else 1
    source, vector = subject.engine.clean if from_twin else subject.engine.twin, plain.head(1, 2)

    class Nudged(Vector):
        def edited(self, edit):
            return super().edited(lambda value: value + self.size * (edit(value) - value))

    nudged, ends = Nudged(vector.module, True, vector.columns), []
    for nudged.size in (step, -step):
        ends.append(plain.patched(nudged, None, from_twin))
    expected = sign * (ends[0] - ends[1]) / (2 * step)
    leaving = [str(edge.sender) == "L1H2" for edge in subject.graph.edges()]
    by_edges = edge_attributions(subject.engine, subject.rows, source)[:, 0, leaving].sum(1)
    by_cell = cell_attributions(subject.engine, subject.rows, Kind.HEAD, (None,), source)[:, 1, 0, 2]
    np.testing.assert_allclose([by_edges, by_cell], [expected] * 2, atol=2e-3)


TOKENS = st.lists(st.integers(0, 3), min_size=1, max_size=9).map(tuple)


@given(TOKENS, TOKENS, TOKENS, TOKENS)
def test_shared_starts_and_ends_match_and_the_rest_matches_backwards(start, own, other, end):
    own, other = tuple(10 + token for token in own), tuple(20 + token for token in other)
    prompt = Text(start + own + end)
    twin = as_twin(Text(start + other + end), prompt)
    middle = [len(start) + max(len(other) - len(own) + n, 0) for n in range(len(own))]
    assert counterparts(prompt, twin) == [*range(len(start)), *middle, *range(len(start + other), len(twin.tokens))]
    assert first_difference(prompt, twin) == len(start)
    assert twin.position(f"end-{len(own + end)}") == len(start) - 1


def words_at(subject, label):
    ((clean, twin),) = ((example.clean, example.twin) for example in subject.examples)
    return [subject.prompts.decode([text.tokens[at] for at in text.span(label)]).strip() for text in (clean, twin)]


@pytest.mark.parametrize(
    ("clean", "twin", "columns", "expected"),
    [
        ("When Mary and John went, John gave", "When Mary and John went, Xqz gave", {"x": "John#2"}, ["John", "Xqz"]),
        ("When Mary and John went", "When John and Xqz went", {"x": "Mary"}, ["Mary", "John"]),
        ("When Xqz and John went to Wv", "When Mary and Amy went to Kate", {"x": "John"}, ["John", "Amy"]),
        ("When the Xqz Wv went to", "When the Mary went to", {"x": "Xqz Wv"}, ["Xqz Wv", "Mary"]),
        ("When Mary went", "When a a a Mary went", {"x": "Mary"}, ["Mary", "Mary"]),
        ("When Mary went", "When Amy and Tom went", {"x": "Mary", "corrupt": "Amy"}, ["Mary", "Amy"]),
    ],
)
def test_a_label_is_found_in_the_twin(tiny_model, saved, clean, twin, columns, expected):
    row = {"clean": clean, "corrupt": twin, "answer": "Mary", "wrong_answer": "John", "position:x": columns["x"]}
    row |= {"corrupt_position:x": columns.get("corrupt", "")}
    subject = experiment(tiny_model("gpt2"), read_pairs(saved("p.json", json.dumps([row]))), "L0H0")
    assert words_at(subject, "x.all") == expected


def test_a_task_file_keeps_its_unequal_twins_unless_asked(tiny_model):
    document = {
        "templates": ["When {a} and {b} went to"],
        "variables": {"a": ["Mary", "Xqz Wv"], "b": ["John", "Amy"]},
        "corrupt": {"a": "{b}", "b": "{a}"},
        "answer": "{a}",
        "wrong_answer": "{b}",
    }
    spec = PromptSpec.of(FileTask(document, "task", "task"))
    every, equal = (experiment(tiny_model("gpt2"), spec, "L0H0", skip_unequal=skip) for skip in (False, True))
    assert len(every.rows) == len(equal.rows) == 4  # exchanged names make as many tokens
    document["corrupt"] = {"a": "Tom"}
    spec = PromptSpec.of(FileTask(document, "task", "task"))
    every, equal = (experiment(tiny_model("gpt2"), spec, "L0H0", skip_unequal=skip) for skip in (False, True))
    assert (len(every.rows), len(equal.rows)) == (4, 2)
    assert {tuple(words_at(every.on_rows([row]), "a.all")) for row in range(4)} == {("Mary", "Tom"), ("Xqz Wv", "Tom")}


def with_fillers():
    """Each twin has up to three filler tokens between its cue and its question mark."""
    fillers = (" ".join(planted.FILLERS[: 1 + number % 3]) for number in range(24))
    return [replace(p, twin=p.twin.replace("?", f"{more} ?")) for p, more in zip(planted.pairs(), fillers, strict=True)]


def test_a_result_says_how_many_rows_were_aligned_and_align_shows_one(cli, plant_folder, saved):
    rows = [row | {"position:cue": "on"} for row in planted.rows([*planted.pairs()[:12], *with_fillers()[13:]])]
    flags = "--model", plant_folder(planted.shares), "--prompts", saved("p.json", json.dumps(rows))
    (result,) = json.loads(cli("run", "mediation_v2", *flags, "--heads", "L0H0", "--n-null", 0, "--json")[1])["results"]
    assert (result["n_prompts"], result["value"]) == (23, pytest.approx(0.6, abs=0.01))
    assert "11 of the 23 prompts have a twin of another length" in result["warnings"][0]
    lines = [" ".join(line.split()) for line in cli("align", *flags)[1].splitlines()]
    assert lines[0].startswith("Prompt 13 of 23")
    assert lines[3:] == ["1 'on' 1 'off' cue", "2 'w1' 2 'w1'", "3 'w1' 3 'w1'", "4 'w0'", "5 'w1'", "4 '?' 6 '?' end"]
    assert cli("align", *flags, "--row", 24)[0] == 2


@BACKENDS
def test_a_prompt_with_no_other_of_its_length_is_resampled_from_the_nearest(tiny_model, backend):
    short, long = ((5, 40, 8, 9), 1), ((5, 30, 31, 32, 33, 8, 9), 4)
    pairs = [
        Pair(own, other, (50,), (51,), positions={"x": range(1, 1 + n)})
        for (own, n), (other, _) in ((short, long), (long, short))
    ]
    subject = experiment(tiny_model("llama", "float64"), pairs, "L1H2", bos=False, backend=backend)
    resampled, from_twin = (
        scores([subject.clean.patch([Site("L1H2", at)], donor) for at in (*LABELS, "end-2")])
        for donor in (subject.ablation("resample"), subject.twin)
    )
    np.testing.assert_allclose(resampled, from_twin, atol=1e-9)
