"""Generation under an edit, against Hugging Face's `generate` with plain hooks, and the metric on a planted model."""

import json
from contextlib import ExitStack
from functools import cache

import numpy as np
import pytest
import torch
import transformers

import circuit_assay
from circuit_assay import Fill, NotApplicable, Site
from circuit_assay.common.evaluation.results import Report
from circuit_assay.common.report.groups import groups_of
from circuit_assay.common.report.page import to_html
from circuit_assay.common.report.single import html_of
from testbed import planted, tiny
from testbed.dictionaries import saelens
from tests.helpers import near, own_log_probs
from tests.plain_features import CHOSEN, CLAIM
from tests.plain_hooks import Vector

TEXTS = [
    "When Mary went",
    "When Jane and Adam went to the store and the park Adam gave a ring to",
    "When Amy and Tom went to the park",
    "When Emma gave a book",
]
LENGTH = 8
VECTOR = torch.randn(32, generator=torch.Generator().manual_seed(0)).double()
STREAM = "blocks.1.hook_resid_pre"


@pytest.fixture(scope="module")
def loaded(tiny_folder):
    options = {"dtype": torch.float64, "attn_implementation": "eager"}
    return cache(lambda family: transformers.AutoModelForCausalLM.from_pretrained(tiny_folder(family), **options))


@cache
def tokenizer():
    return tiny.tokenizer()


def start_on(model, circuit="L0H0", prompts=TEXTS, **flags):
    flags = {"tokenizer": tokenizer(), "twins": "none", "bos": True, "n_null": 0} | flags
    claim = {"heads": circuit} if isinstance(circuit, str) else {"circuit": circuit}
    return circuit_assay.experiment(model=model, prompts=prompts, **claim, **flags)


def direction(site=STREAM, vector=VECTOR, **declared):
    return {"directions": {"v": {"values": vector.tolist(), "site": site, **declared}}}


def ids_of(text):
    return [0, *tokenizer()(text).input_ids]


def by_hugging_face(model, edits=(), texts=TEXTS, length=LENGTH):
    """One prompt at a time, so that no padding is involved. `edits` are pairs of a vector and a function."""
    found = []
    with ExitStack() as hooks:
        for vector, edit in edits:
            hooks.enter_context(vector.edited(edit))
        for ids in map(ids_of, texts):
            tokens = torch.tensor([ids])
            whole = model.generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=length)
            found.append(tuple(whole[0, len(ids) :].tolist()))
    return found


def tokens_of(subject, run, length=LENGTH):
    found = dict(zip(subject.numbers, run.responses(length, 0), strict=True))
    return [found[number].tokens for number in sorted(found)]


def parts(model, layer):
    """Return a layer's block, its attention's output matrix, its MLP, and the MLP's output matrix."""
    if model.config.model_type == "gpt2":
        block = model.transformer.h[layer]
        return block, block.attn.c_proj, block.mlp, block.mlp.c_proj
    block = model.model.layers[layer]
    return block, block.self_attn.o_proj, block.mlp, block.mlp.down_proj


def without_direction(stream):
    return stream - (stream @ VECTOR)[..., None] * VECTOR / (VECTOR @ VECTOR)


def claim_and_hooks(level, model, folder):
    block, out, mlp, down = parts(model, 1)
    heads = Vector(out, True, slice(8, 24)), torch.zeros_like
    if level == "features":
        sae, listed = saelens(folder, "blocks.1.hook_mlp_out"), torch.zeros(40).index_fill(0, torch.tensor(CHOSEN), 1)

        def without_features(value):
            change = (sae.encode(value) * listed) @ sae.W_dec
            if value.shape[1] > 1:  # it is the prompt, whose first token a dictionary spares
                change[:, 0] = 0
            return value - change

        claim = {"features": CLAIM, "dictionaries": {"d": str(folder)}}
        return claim, [(Vector(mlp, False), without_features)]
    return {
        "heads": ("L1H1,L1H2", [heads]),
        "nodes": ("L1H1,L1H2,MLP1", [heads, (Vector(mlp, False), torch.zeros_like)]),
        "neurons": ({"neurons": [f"L1N{n}" for n in range(20)]}, [(Vector(down, True, slice(20)), torch.zeros_like)]),
        "directions": (direction(), [(Vector(block, True), without_direction)]),
    }[level]


@pytest.mark.parametrize("level", ["heads", "nodes", "neurons", "features", "directions"])
@pytest.mark.parametrize(("family", "backend"), [("gpt2", "fast"), ("llama", "fast"), ("llama", "hooks")])
def test_greedy_responses_are_those_of_hugging_face_under_a_plain_hook(loaded, family, backend, level, tmp_path):
    claim, hooks = claim_and_hooks(level, model := loaded(family), tmp_path)
    subject = start_on(model, claim, backend=backend)
    expected = by_hugging_face(model, hooks)
    assert subject.level.name == level and expected != by_hugging_face(model)
    assert tokens_of(subject, subject.clean.patch(subject.sites(), Fill.ZERO)) == expected


@pytest.mark.parametrize("family", ["neox", "mistral", "gemma2", "gemma3", "olmo2", "opt"])
def test_other_families_and_their_windows(loaded, family):
    subject = start_on(model := loaded(family))
    assert tokens_of(subject, subject.clean) == by_hugging_face(model)


def at_positions(edit, is_chosen):
    """The function is given the positions of the prompt's tokens, counted from its end, or None for a new token."""

    def edited(value):
        if value.shape[1] == 1:
            return edit(value) if is_chosen(None) else value
        chosen = torch.tensor([is_chosen(position) for position in range(-value.shape[1], 0)])
        return torch.where(chosen[:, None], edit(value), value)

    return edited


@pytest.mark.parametrize("backend", ["fast", "hooks"])
def test_the_end_covers_the_new_tokens_and_other_labels_do_not(loaded, backend):
    model, seen = loaded("llama"), []
    subject, stream = start_on(model, direction(), backend=backend), Vector(parts(model, 1)[0], True)
    for label, positions in {"end": (-1, None), "end.first": (-1,), "end-1": (-2,)}.items():
        seen.append(by_hugging_face(model, [(stream, at_positions(lambda x: x + 3 * VECTOR, positions.__contains__))]))
        assert tokens_of(subject, subject.clean.add([Site(subject.units[0], label)], 3)) == seen[-1]
    assert len(set(map(tuple, seen))) == 3


def test_the_mean_is_that_of_the_claims_position_and_a_twin_serves_within_the_prompt(loaded):
    model, twins = loaded("llama"), [text.replace("When", "Paul and Kate and") for text in TEXTS]
    rows = [{"clean": text, "corrupt": twin} for text, twin in zip(TEXTS, twins, strict=True)]
    claim, mlp = {"roles": {"a": {"mlps": [0], "position": "end"}}}, Vector(parts(model, 0)[2], False)
    subject, outputs = start_on(model, claim, rows, twins=None, score="kl"), []
    with mlp.edited(lambda value: outputs.append(value[0].detach()) or value):
        for twin in twins:
            model(torch.tensor([ids_of(twin)]))
    mean = torch.cat([output[-1:] for output in outputs]).mean(0)
    expected = by_hugging_face(model, [(mlp, at_positions(lambda x: mean.expand_as(x), (-1, None).__contains__))])
    found = subject.measure("responses", ablation="mean", max_new_tokens=LENGTH).quantities["patched_responses"]
    assert list(found.values()) == [tokenizer().decode(tokens, skip_special_tokens=True) for tokens in expected]

    def from_twin(text, output):
        edit = at_positions(lambda x: output[-1].expand_as(x), (-1,).__contains__)
        return by_hugging_face(model, [(mlp, edit)], [text])[0]

    expected = list(map(from_twin, TEXTS, outputs))
    assert tokens_of(subject, subject.clean.patch([Site("MLP0", "end.first")], subject.twin)) == expected
    assert expected != by_hugging_face(model)
    assert "a twin has no values" in subject.measure("responses", ablation="twin").reason


@pytest.mark.parametrize("backend", ["fast", "hooks"])
def test_each_response_ends_at_any_stop_token(loaded, backend, monkeypatch):
    model = loaded("llama")
    free = by_hugging_face(model)
    monkeypatch.setattr(model.generation_config, "eos_token_id", [free[0][4], free[1][0], free[3][2]])
    subject, expected = start_on(model, backend=backend), by_hugging_face(model)
    assert len(set(map(len, expected))) > 2 and tokens_of(subject, subject.clean) == expected
    assert subject.clean.generate(LENGTH) == [
        tokenizer().decode(own[:-1] if own[-1] in model.generation_config.eos_token_id else own) for own in expected
    ]


def test_a_conversation_is_continued_from_the_templates_end(loaded):
    model, chatty = loaded("llama"), tiny.tokenizer()
    chatty.chat_template = "<s>{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    subject = start_on(model, tokenizer=chatty, chat=True, prefill="So")
    texts = [f"user: {text}\nassistant: So" for text in TEXTS]
    assert tokens_of(subject, subject.clean) == by_hugging_face(model, texts=texts)


def test_samples_follow_the_seed_and_the_prompt_alone(loaded):
    def sampled(prompts, **flags):
        return start_on(loaded("llama"), prompts=prompts, **flags).clean.generate(LENGTH, temperature=1)

    texts = sampled(TEXTS)
    assert sampled(TEXTS[:0:-1], batch_size=1) == texts[:0:-1]
    assert set(sampled(TEXTS, seed=1)).isdisjoint(texts)
    result = start_on(loaded("llama"), direction()).measure("responses", strength=1e-9, temperature=1)
    assert result.quantities["changed"] == 0


def test_samples_have_the_models_distribution(loaded):
    model, count = loaded("llama"), 600
    subject = start_on(model, prompts=TEXTS[:1] * count)
    counts = np.bincount([one.tokens[0] for one in subject.clean.responses(1, 0.4)], minlength=model.config.vocab_size)
    shares, tokens = (model(torch.tensor([ids_of(TEXTS[0])])).logits[0, -1].detach() / 0.4).softmax(0).topk(3)
    assert shares[0] > 0.15 and counts[tokens] / count == pytest.approx(shares.numpy(), abs=0.06)


def test_the_likelihood_is_the_unpatched_models(loaded):
    model = loaded("gpt2")
    result = start_on(model, direction()).measure("responses", strength=30, max_new_tokens=LENGTH)
    steered = by_hugging_face(model, [(Vector(parts(model, 1)[0], True), lambda stream: stream + 30 * VECTOR)])
    own = [
        own_log_probs(model, tuple(ids_of(text)), [new]) / len(new) for text, new in zip(TEXTS, steered, strict=True)
    ]
    assert result.quantities["patched_logprob"] == near(float(sum(own)) / len(own))
    assert (result.value, "far less likely" in " ".join(result.warnings)) == (None, True)


# The planted model says `yes` to the end of its context if L0H0 brings the cue, and otherwise ends its text at once.

CUES = [pair.clean for pair in planted.pairs(12)]


def talker():
    return planted.Planted().head(0, 0, "cue", "out", at=planted.CUE)


def run_on_talker(plant_folder, **flags):
    flags = {"model": plant_folder(talker), "dtype": "float64", "prompts": CUES, "heads": "L0H0", "n_null": 0} | flags
    return circuit_assay.run("responses", **flags)


def test_the_right_head_stops_the_behaviour_and_a_wrong_one_does_not(plant_folder):
    right, wrong = (
        run_on_talker(plant_folder, heads=heads, match="yes", n_null=19)["results"][0] for heads in ("L0H0", "L0H1")
    )
    assert (right["value"], wrong["value"], wrong["null"]["p_value"]) == (-1, 0, 1)
    # Only a random draw of the very same head moves the judge as far.
    assert right["null"]["n_as_good"] == right["null"]["values"].count(-1) == 19 - right["null"]["values"].count(0) < 19
    assert right["ci"][0] == -1 < right["ci"][1] < -0.5 and wrong["ci"][0] < 0 < wrong["ci"][1]
    # The context has 8 tokens and the prompt 5, so the fourth new token is the last that can be predicted.
    texts = [set(right["quantities"][key].values()) for key in ("responses", "patched_responses")]
    assert texts == [{" yes yes yes yes"}, {""}]


def test_a_judge_gets_each_text_with_its_row(start):
    rows = [{"prompt": text, "weight": number} for number, text in enumerate(CUES)]
    subject = start(talker, prompts=rows, twins="none", n_null=0)
    result = subject.measure("responses", judge=lambda text, row: text.count("yes") * row["weight"])
    assert result.value == near(-4 * 5.5) and result.per_prompt["judged_change"] == near(-4.0 * np.arange(12))
    assert list(result.to_frame("response").judgements) == list(4 * np.arange(12))


def test_steering_starts_the_behaviour_and_repetition_is_warned_of(plant_folder):
    claim, prompts = direction(vector=talker()._write("out")), [text.replace("on", "off") for text in CUES]
    report = run_on_talker(
        plant_folder, heads=None, circuit=claim, prompts=prompts, strength=1, judge=lambda t, _: t > ""
    )
    (result,) = report["results"]
    assert (result["value"], result["quantities"]["patched_repetition"]) == (1, near(0.5))
    assert "repeat themselves" in " ".join(result["warnings"])


@pytest.mark.parametrize(
    ("name", "content"), [("p.txt", "on w1 w2 ?\noff w1 w2 ?"), ("p.csv", "clean,corrupt\non w1 ?,off w1 ?")]
)
def test_prompts_need_no_twins_and_no_answers(cli, plant_folder, saved, tmp_path, name, content):
    flags = "--model", plant_folder(talker), "--dtype", "float64", "--heads", "L0H0", "--out", tmp_path / "r.json"
    status, out, _ = cli("run", "responses", "--prompts", saved(name, content), *flags)
    assert status == 0 and "yes yes" in out and "Give --match" in out
    assert cli("rerun", tmp_path / "r.json", "--check")[0] == 0


def test_what_the_model_writes_stays_text(plant_folder, capsys):
    report = run_on_talker(plant_folder, match="yes")
    report["results"][0]["quantities"]["patched_responses"]["1"] = "<script> [red]a \x1b[2J\r"
    circuit_assay.show(report)
    assert "<script> [red]a \\x1b[2J\\r" in capsys.readouterr().out
    read = Report.model_validate_json(json.dumps(report))
    for page in (to_html(groups_of([read])), html_of(read)):
        assert "&lt;script&gt; [red]a \\x1b[2J\\r" in page and "<script>" not in page


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"match": "(yes"}, "--match: it is no regular expression"),
        ({"strength": 2}, "this is a claim of heads"),
        ({"strength": 2, "ablation": "mean"}, "Give one of them"),
        ({"temperature": -1}, "--temperature is -1"),
        ({"max_new_tokens": 0}, "--max-new-tokens is 0"),
        ({"match": "yes", "judge": lambda text, row: 1}, "both name the judge"),
        ({"judge": lambda text, row: None}, "judge gave None"),
        ({"judge": lambda text, row: float("nan")}, "judge gave nan"),
    ],
)
def test_bad_input_is_refused(start, flags, message):
    with pytest.raises(ValueError, match=message):
        start(talker, n_null=0).measure("responses", **flags)


def test_what_cannot_be_generated_says_why(start, loaded):
    subject = start(talker)
    with pytest.raises(ValueError, match="max_new_tokens is 0"):
        subject.clean.generate(0)
    with pytest.raises(NotApplicable, match="Edges cannot be patched"):
        subject.clean.patch([Site("L0H0->logits")], Fill.ZERO).generate()
    with pytest.raises(NotApplicable, match="rotary scaling"):
        start_on(loaded("long_rope"), prompts=TEXTS[:1]).clean.generate(12)
