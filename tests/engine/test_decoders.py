"""What generation shares and skips, against Hugging Face's `generate` on one prompt and one edit at a time."""

import pytest
import torch
import transformers

import circuit_assay
from circuit_assay import Fill, Site
from circuit_assay.common.engine import own_cache
from circuit_assay.common.engine.fast import decoder
from circuit_assay.common.errors import NonFinite
from testbed import tiny, tiny_vision
from tests.engine import test_responses
from tests.engine.test_responses import LENGTH, by_hugging_face, direction, ids_of, start_on, tokens_of
from tests.plain_hooks import Vector

VECTOR = test_responses.VECTOR.float()
OPENING = "When Jane and Adam went to the store"
TEXTS = [
    f"{OPENING} {rest}" for rest in ("Mary", "and the park Adam gave a ring to", "Amy gave a book", "Amy gave Tom")
]
# TransformerLens cannot run the first two, and the third's frequencies change within a response.
FAMILIES = [family for family in tiny.ALL if family not in ("unscaled", "opt_350m", "long_rope")]
# The cache of the first two has a window that their attention lacks. The third keeps its state in its modules.
WITH_NO_CACHE = ("llama_window", "neox_window", "recurrent_gemma")


@pytest.fixture
def llama(tiny_folder):
    return transformers.AutoModelForCausalLM.from_pretrained(tiny_folder("llama"))


def calls_of(monkeypatch, kind, name, note):
    found, own = [], getattr(kind, name)
    monkeypatch.setattr(kind, name, lambda *args: found.append(note(*args)) or own(*args))
    return found


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_decodes_from_its_own_cache_or_is_found_out(tiny_folder, loaded_once, monkeypatch, family):
    """The rows differ in length, and some end early."""
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_folder(family))
    model.generation_config.use_cache = False
    model.generation_config.eos_token_id = [by_hugging_face(model, texts=TEXTS[1:2], length=3)[0][-1]]
    subject = start_on(tiny_folder(family), prompts=TEXTS, backend="hooks", tokenizer=None)
    monkeypatch.setitem(vars(subject.model), "stop_tokens", model.generation_config.eos_token_id)
    passes = calls_of(monkeypatch, own_cache.Rereading, "output", lambda _, ids, lasts: len(lasts))
    kept = subject.clean.patch([Site("L0H0", "end")], Fill.KEEP)  # its hook changes nothing
    kept.responses(LENGTH, 0, [subject.clean])
    assert tokens_of(subject, kept) == tokens_of(subject, subject.clean) == by_hugging_face(model, texts=TEXTS)
    assert (sum(passes) > 2) == (family in WITH_NO_CACHE)


@pytest.mark.parametrize("kind", tiny_vision.FAMILIES)
def test_so_do_those_that_read_images(vision_folder, loaded_once, monkeypatch, kind):
    """`test_images` compares their responses with Hugging Face's."""
    flags = {"model": vision_folder(kind), "prompts": tiny_vision.rows(), "chat": True, "backend": "hooks"}
    passes = calls_of(monkeypatch, own_cache.Rereading, "output", lambda _, ids, lasts: len(lasts))
    circuit_assay.experiment(heads="L0H0", **flags).clean.generate(4)
    assert len(passes) == 1


def test_a_cache_that_forgets_a_dropped_row_is_found_out(llama, monkeypatch):
    subject, expected = start_on(llama, prompts=TEXTS, backend="hooks"), by_hugging_face(llama, texts=TEXTS)
    stop = expected[0][1]
    monkeypatch.setitem(vars(subject.model), "stop_tokens", [stop])
    reorder = transformers.DynamicCache.reorder_cache
    monkeypatch.setattr(transformers.DynamicCache, "reorder_cache", lambda cache, rows: reorder(cache, rows * 0))
    assert tokens_of(subject, subject.clean) == [own[: (*own, stop).index(stop) + 1] for own in expected]


def mixed_runs(subject, model):
    """They begin at other layers and tokens, and some treat the rows of the opening unlike each other."""
    layers, clean, added = model.model.layers, subject.clean, [Site(subject.sites()[0].unit)]
    stream, head = Vector(layers[1], True), Vector(layers[2].self_attn.o_proj, True, slice(8, 16))

    def at(position, edit):
        def edited(value):
            if value.shape[1] > 1 or position == -1:
                value[:, position] = edit(value[:, position])
            return value

        return edited

    strengths = [3.0, -2.0, 1.0, -4.0]
    by_row = [(stream, lambda value, size=size: value + size * VECTOR) for size in strengths]
    return [
        (clean, [[]] * 4),
        (clean.add(added, 2), [[(stream, lambda value: value + 2 * VECTOR)]] * 4),
        (clean.add(added, [strengths[number - 1] for number in subject.numbers]), [[edit] for edit in by_row]),
        (clean.patch([Site("L2H1", "end")], Fill.ZERO), [[(head, at(-1, torch.zeros_like))]] * 4),
        (clean.add([Site(added[0].unit, "start+2")], 9), [[(stream, at(2, lambda value: value + 9 * VECTOR))]] * 4),
        (clean.patch([Site("MLP0")], Fill.ZERO), [[(Vector(layers[0].mlp, False), torch.zeros_like)]] * 4),
    ]


@pytest.mark.parametrize("backend", ["fast", "hooks"])
@pytest.mark.parametrize("together", [(0, 1, 2, 3, 4, 5), (1, 2, 4), (3, 0)])
def test_runs_that_are_decoded_together_get_their_own_responses(llama, backend, together, monkeypatch):
    passes = calls_of(monkeypatch, own_cache.Rereading, "output", lambda *_: 1)
    subject = start_on(llama, direction(), TEXTS, backend=backend)
    runs, edits = zip(*map(mixed_runs(subject, llama).__getitem__, together), strict=True)
    runs[0].responses(LENGTH, 0, runs)
    expected = [[by_hugging_face(llama, one, [text])[0] for text, one in zip(TEXTS, own, strict=True)] for own in edits]
    assert len(set(map(tuple, expected))) == len(runs)
    assert [tokens_of(subject, run) for run in runs] == expected
    assert len(passes) == (backend == "hooks")


def test_a_small_budget_splits_the_prompts_and_the_runs_and_changes_nothing(llama):
    found = []
    for budget in (2**28, 2**15):
        subject = start_on(llama, direction(), TEXTS, batch_size=4)
        subject.engine.records.budget = budget
        runs = [run for run, _ in mixed_runs(subject, llama)]
        runs[0].responses(LENGTH, 0.7, runs)
        found.append([run.generate(LENGTH, 0.7) for run in runs])
    assert found[0] == found[1]


def test_a_token_is_computed_once_until_an_edit_touches_it(llama, monkeypatch):
    subject = start_on(llama, direction(), TEXTS)
    work = calls_of(monkeypatch, decoder._PooledStep, "_layer", lambda step, layer, stream, _: (layer, len(stream)))
    unit, opening = subject.sites()[0].unit, len(ids_of(OPENING))
    n_tokens = opening + sum(len(ids_of(text)) - opening for text in TEXTS)

    def tokens_by_layer(runs):
        work.clear()
        runs[0].responses(1, 0, runs)
        return [sum(count for layer, count in work if layer == wanted) for wanted in range(3)]

    assert tokens_by_layer([subject.clean]) == [n_tokens] * 3
    assert tokens_by_layer([subject.clean.add([Site(unit)], size) for size in (1, 2, 3)]) == [0, *[3 * n_tokens] * 2]
    assert tokens_by_layer([subject.clean.add([Site(unit, "end")], size) for size in (1, 2)]) == [0, 2 * 4, 2 * 4]


@pytest.mark.parametrize("backend", ["fast", "hooks"])
def test_a_run_that_overflows_spoils_no_other(llama, backend):
    subject = start_on(llama, direction(), TEXTS, backend=backend)
    broken = subject.clean.patch([Site("L1H0")], torch.full((8,), 3e38))
    subject.clean.responses(LENGTH, 0, [broken])
    assert tokens_of(subject, subject.clean) == by_hugging_face(llama, texts=TEXTS)
    with pytest.raises(NonFinite):
        broken.generate(LENGTH)
