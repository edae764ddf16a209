"""Decoders that read images, against plain hooks on the model with its own processor and pixels."""

import numpy as np
import pytest
import torch
import transformers as hf

import circuit_assay as ca
from circuit_assay.common.engine.embeddings import model_input
from circuit_assay.common.interventions import Source
from circuit_assay.common.models.vision.tower import Tower
from testbed import tiny_vision
from tests.plain_hooks import PlainHooks, Vector, WithPixels

ROWS = tiny_vision.rows()
EVERY_WAY = [(kind, "auto") for kind in tiny_vision.FAMILIES] + [(kind, "hooks") for kind in tiny_vision.ON_FAST]


@pytest.fixture
def on(vision_folder, loaded_once):
    return lambda kind, **flags: ca.experiment(
        **{"model": vision_folder(kind), "prompts": ROWS, "heads": "L1H1", "chat": True} | flags
    )


def plain_for(folder, experiment, rows=ROWS, **options):
    model = hf.AutoModelForImageTextToText.from_pretrained(folder, attn_implementation="eager").eval()
    examples = experiment.prompts.as_given
    return PlainHooks(WithPixels(model, hf.AutoProcessor.from_pretrained(folder), examples, rows, **options), examples)


def scores(experiment, run):
    return experiment.measure(lambda _: run.score.mean(), n_null=0).value


def close(value):
    return pytest.approx(np.mean(value), abs=2e-4)


@pytest.mark.parametrize(("kind", "backend"), EVERY_WAY)
def test_patches_at_each_level_match_plain_hooks(on, vision_folder, kind, backend):
    experiment = on(kind, backend=backend)
    assert experiment.engine.backend.name == ("fast" if backend == "auto" and kind in tiny_vision.ON_FAST else "hooks")
    plain, clean, twin = plain_for(vision_folder(kind), experiment), experiment.clean, experiment.twin
    assert scores(experiment, clean) == close(plain.scores())
    assert abs(scores(experiment, clean) - scores(experiment, twin)) > 0.01
    for name, vector in {"L1H1": plain.head(1, 1), "MLP0": plain.mlp(0), "L1N3": plain.neuron(1, 3)}.items():
        assert scores(experiment, clean.patch([ca.Site(name)], twin)) == close(plain.noised(vector)), name
    edge = on(kind, backend=backend, heads=None, circuit=["L0H1->MLP2"])
    norm = getattr(plain.layers[2], "pre_feedforward_layernorm", plain.layers[2].post_attention_layernorm)
    if kind != "gemma3":  # whose norm after attention the oracle leaves out
        assert scores(edge, edge.clean.patch(edge.sites(), edge.twin)) == close(
            plain.noised_edge(plain.head(0, 1), norm)
        )

    stream = Vector(plain.layers[1], True)

    def one_token(clean, twin):
        at, value = int((clean[0] < 0).nonzero()[2]), plain.read(stream, twin)
        return stream.edited(lambda own: own.index_copy(1, torch.tensor([at]), value[:, [at]]))

    patched = clean.patch([ca.Site("blocks.1.hook_resid_pre", "image.2")], twin)
    assert scores(experiment, patched) == close(plain.scores(one_token))


@pytest.mark.parametrize("kind", tiny_vision.ON_FAST)
def test_questions_about_one_image_share_its_tokens(on, vision_folder, kind):
    rows = [row | {"image": ROWS[0]["image"]} for row in ROWS]
    experiment = on(kind, prompts=rows, backend="fast")
    opening = experiment.engine.clean.opening.texts[0].tokens
    assert min(opening) < 0
    assert len(opening) >= 8
    plain = plain_for(vision_folder(kind), experiment, rows)
    patched = experiment.clean.patch(experiment.sites(), experiment.twin)
    assert scores(experiment, experiment.clean) == close(plain.scores())
    assert scores(experiment, patched) == close(plain.noised(plain.head(1, 1)))


@pytest.mark.parametrize("kind", tiny_vision.FAMILIES)
def test_the_model_gets_the_tokens_of_its_own_processor_and_generates_as_it_does(on, vision_folder, kind):
    experiment = on(kind)
    pixels, texts = plain_for(vision_folder(kind), experiment).model, experiment.clean.generate(max_new_tokens=4)
    processor = hf.AutoProcessor.from_pretrained(vision_folder(kind))
    for row, example, text in zip(ROWS, experiment.prompts.as_given, texts, strict=True):
        parts = [{"type": "image", "image": row["image"]}, {"type": "text", "text": row["clean"]}]
        theirs = processor.apply_chat_template(
            [{"role": "user", "content": parts}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        )
        asked = torch.tensor([experiment.prompts.encoder.for_generation(example.clean).tokens])
        assert pixels.inputs(asked)["input_ids"].tolist() == theirs["input_ids"].tolist()
        written = pixels.own.generate(**theirs, max_new_tokens=4, do_sample=False)[0, asked.shape[1] :]
        assert text == processor.decode(written).partition("\n")[0]
        assert (
            experiment.prompts.decode([example.clean.tokens[at] for at in example.clean.span("name.all")]).strip()
            == "Mary"
        )


@pytest.mark.parametrize("kind", ["idefics3", "qwen3_vl"])
def test_embeddings_that_are_moved_all_the_way_give_the_twins_output(on, kind):
    engine = on(kind).engine
    batch = engine.batch(engine.prompts.rows)
    moved = batch.of(Source(engine.clean.texts, engine.twin.texts, 1.0))
    with engine.model.in_use():
        assert model_input(engine.model, moved)[1].any()
        own, twins = (engine.backend.forward(one).output for one in (moved, batch.of(engine.twin)))
    assert torch.allclose(own, twins, atol=1e-4)


def test_each_image_is_encoded_once(vision_folder, monkeypatch):
    encoded, encode = [], Tower._encode
    monkeypatch.setattr(Tower, "_encode", lambda self, token: encoded.append(token) or encode(self, token))
    ca.run("patching_map", model=vision_folder("idefics3"), prompts=ROWS, chat=True)
    assert len(encoded) == len(set(encoded)) == 2 * len(ROWS)


@pytest.mark.parametrize("kind", tiny_vision.FAMILIES)
def test_a_box_means_the_tokens_that_its_pixels_change_and_the_map_finds_them(vision_folder, kind):
    """With no attention in the tower, a token depends on its own pixels alone."""
    model = hf.AutoModelForImageTextToText.from_pretrained(vision_folder(kind)).requires_grad_(False)
    for name, weight in model.named_parameters():
        if "vis" in name and name.endswith(("out_proj.weight", "attn.proj.weight")):
            weight.zero_()
    image = tiny_vision.noise(0, (24, 16) if "qwen" in kind else (96, 64))
    box = (16, 0, 24, 8) if "qwen" in kind else (70, 4, 74, 10)  # at the top right, but within LLaVA's crop
    rows = [ROWS[0] | {"image": image, "corrupt_image": image.copy(), "position:left": f"box{box}"} for _ in range(8)]
    for shade, row in enumerate(rows):
        row["corrupt_image"].paste((255 - shade, 0, 0), box)
    processor = hf.AutoProcessor.from_pretrained(vision_folder(kind))
    experiment = ca.experiment(model=model, tokenizer=processor, prompts=rows, heads="L1H1", chat=True, score="kl")
    own, other = (run.read(ca.Site("embed", "image"))[0] for run in (experiment.clean, experiment.twin))
    changed = ((own - other).norm(dim=1) > 1e-4).nonzero()[:, 0].tolist()
    assert list(experiment.examples[0].clean.regions["left"]) == changed
    found = experiment.measure("patching_map", sites="image")
    assert not found.reason, found.reason
    values = np.array(found.quantities["values"])
    assert np.argwhere(abs(values) > 1e-2).tolist() == [[0, values.shape[1] - 1]]


def test_a_processors_option_reaches_it(on, vision_folder):
    rows = [{name: cell for name, cell in row.items() if name != "position:left"} for row in ROWS]
    tiled = on("idefics3", prompts=rows, processor_option={"do_image_splitting": True})
    assert len(tiled.examples[0].clean.regions["image"]) == 5 * 4
    plain = plain_for(vision_folder("idefics3"), tiled, do_image_splitting=True)
    assert scores(tiled, tiled.clean.patch(tiled.sites(), tiled.twin)) == close(plain.noised(plain.head(1, 1)))
    with pytest.raises(ValueError, match="no one grid"):
        on("idefics3", processor_option="do_image_splitting=true")
    with pytest.raises(ValueError, match="do_image_splitting"):
        on("idefics3", processor_option="do_image_spliting=false")


def test_a_model_in_memory_takes_its_processor_as_the_tokenizer(on, vision_folder):
    folder, named = vision_folder("llava"), on("llava")
    model, processor = hf.AutoModelForImageTextToText.from_pretrained(folder), hf.AutoProcessor.from_pretrained(folder)
    own = on("llava", model=model, tokenizer=processor)
    assert scores(own, own.clean) == close(scores(named, named.clean))
    with pytest.raises(ValueError, match="tokenizer=processor"):
        on("llava", model=model, tokenizer=processor.tokenizer)


def test_the_image_stands_first_or_where_its_placeholder_is_typed(on):
    def read(text, **cells):
        experiment = on("idefics3", prompts=[ROWS[0] | {"clean": text} | cells], chat=False)
        own = experiment.examples[0].clean
        named = experiment.prompts.decode([own.tokens[at] for at in own.span("name.all")])
        return own.position("name") > own.position("image"), named.strip()

    assert read("Mary went to the") == read("So <image> Mary went to the") == (True, "Mary")
    assert read("Mary went <image> to the") == (False, "Mary")
    assert read("Mary went to the", **{"position:name": "-3"}) == (True, "went")
    with pytest.raises(ValueError, match="Write it once"):
        read("Mary <image> went <image>")


@pytest.mark.parametrize(
    ("kind", "flags", "cells", "message"),
    [
        ("qwen2_5_vl", {}, {"corrupt_image": tiny_vision.noise(0, (16, 24))}, "Scale both to one size"),
        ("idefics3", {"twins": "noise", "noise_at": "image"}, {}, "sized for the embeddings of words"),
        ("llava", {}, {"position:left": "box(0, 0, 4, 16)"}, "crops the box 'left' away"),
        ("idefics3", {"score": "loss"}, {}, "no loss"),
        ("qwen3_vl", {"heads": None, "circuit": ["embed->MLP2"]}, {}, "adds the image to the stream again"),
    ],
)
def test_what_has_no_meaning_with_images_is_refused(on, kind, flags, cells, message):
    def run():
        experiment = on(kind, prompts=[row | cells for row in ROWS], **flags)
        raise ValueError(experiment.measure("mediation", n_null=0).reason)

    with pytest.raises(ValueError, match=message):
        run()
