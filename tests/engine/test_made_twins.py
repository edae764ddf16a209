"""`--twins shuffle`, `noise` and `none`, and the files that need them."""

import json
from collections import Counter
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import circuit_assay
from circuit_assay import Fill, Site
from circuit_assay.common.errors import InputError, NotApplicable
from circuit_assay.common.evaluation.scripts import all_scripts
from circuit_assay.common.prompts.pairs import Score
from circuit_assay.common.prompts.reading.files import read_pairs
from circuit_assay.common.tasks import words
from circuit_assay.common.units.graph import stream
from testbed import planted
from tests.helpers import near, scores
from tests.plain_hooks import PlainHooks, Vector

BACKENDS = pytest.mark.parametrize("backend", ["fast", "hooks"])
FACTS = [
    {"prompt": template, "subject": subject, "target": target}
    for template, subject, target in [
        ("{} went to the", "Mary Xq", "store"),
        ("When {} gave a ring to", "John", "Mary"),
        ("{} went to the", "Amy and Tom", "park"),
        ("When {} gave a ring to", "Wv", "John Smith"),
    ]
]
# The planted models answer yes after `on`, and no after `off`.
CUES = [
    {"clean": f"{cue} {first} {second} ?", "answer": right, "wrong_answer": wrong, "position:cue": cue}
    for cue, right, wrong in (("on", "yes", "no"), ("off", "no", "yes"))
    for first in planted.FILLERS[:4]
    for second in planted.FILLERS[:3]
]


@pytest.fixture
def on_facts(tiny_folder):
    def start(twins, prompts=FACTS, **flags):
        flags = {"heads": "L1H2", "n_null": 0, "dtype": "float64", "bos": False} | flags
        return circuit_assay.experiment(model=tiny_folder("llama"), prompts=prompts, twins=twins, **flags)

    return start


@pytest.fixture
def llama(tiny_folder):
    return AutoModelForCausalLM.from_pretrained(tiny_folder("llama"), dtype=torch.float64).requires_grad_(False)


def probability(model, tokens, answer):
    steps = model(torch.tensor([tokens + answer[:-1]])).logits[0, -len(answer) :].log_softmax(-1)
    return float(steps[range(len(answer)), list(answer)].sum().exp())


def test_a_file_with_no_twins_is_refused_with_the_three_ways_to_make_them(cli, saved):
    status, _, err = cli("run", "pse", "--prompts", saved("p.csv", "clean,answer\na b,c"))
    assert status == 2 and all(f"--twins {way}" in " ".join(err.split()) for way in ("shuffle", "noise", "none"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.json", json.dumps([{"prompt": "So {} is in", "subject": "Old Town", "target": "Rome"}])),
        (
            "counterfact.json",
            json.dumps(
                [
                    {
                        "case_id": 0,
                        "requested_rewrite": {
                            "prompt": "So {} is in",
                            "subject": "Old Town",
                            "target_true": {"str": "Rome", "id": "Q220"},
                        },
                        "paraphrase_prompts": ["Other text"],
                    }
                ]
            ),
        ),
        (
            "known.json",
            json.dumps(
                [{"subject": "Old Town", "attribute": "Rome", "template": "So {} is", "prompt": "So Old Town is in"}]
            ),
        ),
        ("p.csv", "Facts\n\nTemplate;Subject;Target\nSo {} is in; Old Town;Rome\n\n"),
        ("p.txt", "prompt\tsubject\ttarget_true\nSo Old Town is in \tOld Town\tRome\n"),
    ],
)
def test_the_forms_of_facts_give_one_prompt(saved, name, text):
    (pair,) = read_pairs(saved(name, text), score=Score.PROB, needs_twins=False)
    assert (pair.clean, pair.answers, pair.has_twin) == ("So Old Town is in", ("Rome",), False)
    assert pair.positions == {"subject": (10, 8)}


def test_a_second_subject_makes_the_twin_and_a_note_named_subject_does_not(saved):
    (fact,) = read_pairs(saved("f.csv", "template,subject,corrupt_subject,target,target_new\n{} is in,Al,Bo Di,x,y"))
    assert (fact.twin, fact.wrong_answers, fact.twin_positions) == ("Bo Di is in", ("y",), {"subject": (4, 5)})
    (code,) = read_pairs(saved("p.csv", "clean,corrupt,answer,wrong_answer,subject\nx = {},y = {},a,b,python"))
    assert (code.clean, code.positions) == ("x = {}", {})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.txt", 'One, "two"; three\n\nText\r\n'),
        ("p.txt", 'prompt\nOne, "two"; three\nText'),
        ("p.json", json.dumps(['One, "two"; three', "Text"])),
        ("p.csv", 'Prompt,\nid,text\n1,"One, ""two""; three"\n2,Text'.replace("id,", "template,")),
    ],
)
def test_plain_texts_are_read_as_they_stand(saved, name, text):
    pairs = read_pairs(saved(name, text), score=Score.LOSS, needs_twins=False)
    assert [pair.clean for pair in pairs] == ['One, "two"; three', "Text"]


@pytest.mark.parametrize(
    ("twins", "prompts", "flags", "message"),
    [
        ("shuffle", [FACTS[0], FACTS[2] | {"target": "store"}], {}, "row . has no other row with another answer"),
        ("noise", [FACTS[0] | {"subject": " "}], {}, "row 1: subject is empty"),
        ("noise", ["Mary went"], {}, "needs --noise-at"),
        ("noise", FACTS, {"noise_at": "object"}, "has no position 'object'"),
        ("noise", FACTS[1:2], {"noise_at": "subject.middle"}, "span is empty"),
        ("none", [{"clean": "a b c", "position:x": "2..1"}], {}, "empty span"),
        ("none", [[1, 2, 10**6]], {}, "has no token 1000000"),
        ("none", [[1, -2]], {}, "has no token -2"),
        (
            "none",
            [{"clean": [1, 2], "answer": 10**6}, {"clean": [1, 3], "answer": 5}],
            {},
            "token 1000000 is not among",
        ),
        ("none", [FACTS[0] | {"prompt": "{} and {}"}], {}, "twice"),
        ("none", FACTS, {"noise": 2}, "Add --twins noise"),
    ],
)
def test_bad_input_is_named(on_facts, twins, prompts, flags, message):
    with pytest.raises(InputError, match=message):
        on_facts(twins, prompts, **flags)


@pytest.mark.parametrize("counts", [(6, 6), (3, 4, 5), (10, 2)])
def test_shuffled_twins_have_another_answer_whatever_the_order_of_the_rows(on_facts, counts):
    rows = [{"clean": [9, answer, n], "answer": answer} for answer, count in enumerate(counts, 1) for n in range(count)]
    found, reversed_ = (
        {e.clean.tokens: (e.twin.tokens, e.wrong_answers) for e in on_facts("shuffle", own).examples}
        for own in (rows, rows[::-1])
    )
    assert found == reversed_
    assert all(own[1] != twin[1] and wrong == ((twin[1],),) for own, (twin, wrong) in found.items())
    assert (max(Counter(twin for twin, _ in found.values()).values()) == 1) == (max(counts) <= sum(counts) / 2)


@BACKENDS
def test_a_shuffled_twin_gives_its_own_subject_to_a_patch(on_facts, llama, backend):
    subject, expected = on_facts("shuffle", score="prob", backend=backend), []
    mlp = PlainHooks(llama, []).mlp(0)
    by_tokens = {example.clean.tokens: example.clean.positions["subject"] for example in subject.examples}
    for example in subject.examples:
        theirs = PlainHooks(llama, []).read(mlp, torch.tensor([example.twin.tokens]))[:, by_tokens[example.twin.tokens]]
        with mlp.edited(
            lambda own, e=example, new=theirs: own.index_copy(1, torch.tensor([by_tokens[e.clean.tokens]]), new[None])
        ):
            expected.append(probability(llama, example.clean.tokens, example.answers[0]))
    assert subject.clean.patch([Site("MLP0", "subject")], subject.twin).score.values == pytest.approx(
        expected, rel=1e-5
    )


@BACKENDS
def test_noise_lies_on_the_subject_alone_and_has_the_size_asked_for(on_facts, llama, backend):
    subject = on_facts("noise", backend=backend, noise=2)
    engine, sizes = subject.engine, []
    for row, example in enumerate(subject.examples):
        clean, twin = (
            engine.record(engine.batch((row,)), one).values[stream(0).vector] for one in (engine.clean, engine.twin)
        )
        changed = (clean != twin).any(1).nonzero()[:, 0].tolist()
        assert subject.prompts.decode([example.clean.tokens[at] for at in changed]).strip() == example.cells["subject"]
        sizes.append((twin - clean)[changed])
        with Vector(llama.model.layers[0], True).edited(lambda _, new=twin: new[None]):
            expected = probability(llama, example.clean.tokens, example.answers[0])
        assert subject.twin.score.values[row] == pytest.approx(expected, rel=1e-5)
    assert float(torch.cat(sizes).std() / llama.model.embed_tokens.weight.std()) == pytest.approx(2, rel=0.15)
    restored = subject.twin.patch([Site("embed", "subject.all")], subject.clean)
    assert restored.score.values == pytest.approx(subject.clean.score.values)


@BACKENDS
def test_causal_tracing_restores_windows_of_layers_at_the_parts_of_a_span(on_facts, llama, backend):
    facts = [FACTS[2] | {"subject": f"Amy and {name}"} for name in words.NAMES[:20]]
    subject = on_facts("noise", [*facts, FACTS[0]], backend=backend, score="logprob")
    found, plain = subject.measure("patching_map", sites="all", window=2).quantities, PlainHooks(llama, [])
    engine, layers = subject.engine, llama.model.layers
    batch = engine.batch(subject.rows)
    noisy = engine.record(batch, engine.twin).values[stream(0).vector].unflatten(0, (len(subject.rows), -1))
    vectors = {
        "resid": lambda layer: [Vector(layers[layer], True)],
        "mlp": lambda layer: [plain.mlp(n) for n in (layer - 1, layer) if n >= 0],
        "attn": lambda layer: [Vector(layers[n].self_attn.o_proj, True) for n in (layer - 1, layer) if n >= 0],
    }

    def restored(some, part):
        total = 0
        for example, embeddings in zip(subject.examples, noisy, strict=True):
            tokens, (answer,) = example.clean.tokens, example.answers
            text, span = torch.tensor([tokens + answer[:-1]]), list(example.clean.span("subject.all"))
            chosen = torch.tensor([[[position in span[part]] for position in range(text.shape[1])]])
            clean = [plain.read(vector, text) for vector in some]
            with ExitStack() as stack:
                stack.enter_context(Vector(llama.model.embed_tokens, False).edited(embeddings[: len(text[0])].view_as))
                for vector, own in zip(some, clean, strict=True):
                    stack.enter_context(vector.edited(partial(torch.where, chosen, own)))
                total += np.log(probability(llama, tokens, answer))
        return total / len(subject.examples)

    low = restored([], slice(0))
    for label, part in (("subject.first", slice(1)), ("subject.middle", slice(1, -1)), ("subject", slice(-1, None))):
        for kind, of_layer in vectors.items():
            column = np.array(found["values"])[:, found["columns"].index(f"{kind} {label}")]
            assert column * found["gap"] == near([restored(of_layer(n), part) - low for n in range(len(layers))])


@BACKENDS
def test_without_twins_a_unit_takes_its_mean_over_the_file(on_facts, llama, backend):
    subject = on_facts("none", [row["prompt"].format(row["subject"]) for row in FACTS], backend=backend)
    plain, texts = PlainHooks(llama, []), [torch.tensor([example.clean.tokens]) for example in subject.examples]

    def losses(*vectors):
        with ExitStack() as hooks:
            for vector, seen in [(one, [plain.read(one, text)[0] for text in texts]) for one in vectors]:
                first, rest = (
                    torch.stack([own[0] for own in seen]).mean(0),
                    torch.cat([own[1:] for own in seen]).mean(0),
                )
                hooks.enter_context(
                    vector.edited(lambda own, a=first, b=rest: torch.stack([a, *[b] * (own.shape[1] - 1)])[None])
                )
            return np.array([-float(llama(text, labels=text).loss) for text in texts])

    found = scores(
        [subject.clean.patch([Site(unit)], donor) for unit, donor in (("L1H2", subject.twin), ("L0N3", Fill.MEAN))]
    )
    np.testing.assert_allclose(found, [losses(plain.head(1, 2)), losses(plain.neuron(0, 3))], atol=1e-5)
    every = losses(*(plain.head(layer, index) for layer in range(3) for index in range(4)))
    assert (subject.clean - subject.twin).per_prompt.values == pytest.approx(losses() - every, abs=1e-5)
    with pytest.raises(NotApplicable, match="real twins"):
        subject.denoising(subject.sites())


@pytest.mark.parametrize("twins", ["shuffle", "noise", "none"])
@pytest.mark.parametrize("claim", [{"heads": "L0H0"}, {"edges": ["embed->L0H0.v", "L0H0->logits"]}])
def test_each_way_finds_the_planted_share(start, twins, claim):
    rows = CUES[:12] if twins == "noise" else CUES
    subject = start(planted.shares, None, circuit=claim, prompts=rows, twins=twins, n_null=0)
    lost = (subject.clean - subject.clean.patch(subject.sites(), subject.twin)).per_prompt.values
    assert lost == pytest.approx(0.6 * (subject.clean - subject.twin).per_prompt.values, abs=2e-3)
    assert abs(lost).max() > 0.1


def peaked():
    """The chain's answer is best where the cue is exactly 1, so noise of either sign does harm."""
    model = planted.Planted().head(0, 0, "cue", "a", at=planted.CUE).head(1, 0, "a", "b").head(2, 0, "b", "c")
    return (
        model.relu(2, "one", "out").relu(2, {"c": 1, "one": -1}, {"out": -1}).relu(2, {"c": -1, "one": 1}, {"out": -1})
    )


@pytest.mark.parametrize("twins", ["shuffle", "noise", "none"])
def test_every_metric_gives_a_value_or_a_reason(start, twins):
    claim = {"roles": {"first": "L0H0", "rest": "L1H0,L2H0"}, "pathways": [{"sender": "first", "receiver": "rest"}]}
    subject = start(peaked, None, circuit=claim, prompts=CUES[:12] if twins == "noise" else CUES, twins=twins, n_null=0)
    names = [one.name for one in all_scripts().values() if hasattr(one, "levels") and not one.compares_tasks]
    outcomes = {name: subject.measure(name).outcome for name in names}
    assert "error" not in outcomes.values() and outcomes["logit_attribution"] == "report"
    assert {outcomes[name] == "not_applicable" for name in ("misalignment", "eap", "atp_star")} == {twins == "none"}
    assert [subject.measure(name).value for name in ("faithfulness", "mediation_v2")] == near([1, 1])


@BACKENDS
@pytest.mark.parametrize("at", ["end", "subject.all", None])
@pytest.mark.parametrize("level", ["heads", "neurons", "directions"])
def test_without_twins_a_unit_takes_its_mean_over_the_prompts_at_its_own_position(on_facts, llama, backend, level, at):
    """An answer has several tokens, which must not count."""
    plain, where = PlainHooks(llama, []), {"position": at or "all"}
    claim, vector = {
        "heads": ({"roles": {"a": {"heads": "L1H2", **where}}}, plain.head(1, 2)),
        "neurons": ({"roles": {"a": {"heads": "L1N4", **where}}}, plain.neuron(1, 4)),
        "directions": (
            {"directions": {"a": {"values": np.eye(32)[3], "site": "blocks.1.hook_resid_pre", **where}}},
            Vector(plain.layers[1], True, slice(3, 4)),
        ),
    }[level]
    subject = on_facts("none", heads=None, circuit=claim, backend=backend, score="kl", bos=True)
    texts = [torch.tensor([example.clean.tokens]) for example in subject.examples]
    spans = [list(e.clean.span(at) if at else range(1, len(e.clean.tokens))) for e in subject.examples]
    mean = torch.cat([plain.read(vector, text)[0, span] for text, span in zip(texts, spans, strict=True)]).mean(0)
    expected = []
    for text, span in zip(texts, spans, strict=True):
        own = llama(text).logits[0, -1].log_softmax(0)
        with vector.edited(lambda value, span=span: value.index_put((torch.tensor(0), torch.tensor(span)), mean)):
            expected.append(float(own.exp() @ (llama(text).logits[0, -1].log_softmax(0) - own)))
    assert subject.clean.patch(subject.sites(), subject.twin).score.values == pytest.approx(
        expected, rel=1e-3, abs=1e-7
    )
    assert max(map(abs, expected)) > 1e-5
