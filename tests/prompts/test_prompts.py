"""Tokenising pairs, and the built-in tasks."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import processors

import circuit_assay
from circuit_assay.common.errors import InputError
from circuit_assay.common.prompts.encoding import Encoder
from circuit_assay.common.prompts.pairs import Character, Pair
from circuit_assay.common.prompts.reading.rows import encode_rows
from circuit_assay.common.tasks import TASKS
from circuit_assay.common.tasks.sampling import Sampler, Split
from testbed import tiny
from testbed.tiny_tokenizers import KINDS, tokenizer_of

CODE = "def f(x):\n    x += 1\n    "


def encoder_of(tokenizer, bos=True):
    return Encoder(tokenizer, bos=bos, vocabulary=len(tokenizer), context=128)


@pytest.fixture(scope="module")
def encoder():
    return encoder_of(tiny.tokenizer())


@pytest.mark.parametrize("adds_its_own", [False, True])
@pytest.mark.parametrize("text", ["Mary and John", "<s>Mary and John"])
@pytest.mark.parametrize("bos", [False, True])
def test_bos_is_never_doubled_and_never_removed(adds_its_own, text, bos):
    tokenizer = tiny.tokenizer()
    if adds_its_own:
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
            "<s> $A", special_tokens=[("<s>", 0)]
        )
    positions = {
        "by_character": Character(text.index("and")),
        "from_the_end": -2,
        "number": len(tokenizer.tokenize("Mary")),
    }
    encoder = encoder_of(tokenizer, bos)
    clean = encoder.encode(Pair(text, text, ("went",), ("gave",), positions=positions)).clean
    assert encoder.decode(clean.tokens) == ("<s>Mary and John" if bos else text)
    assert {encoder.decode([clean.tokens[place]]) for place in clean.positions.values()} == {" and"}


def test_a_tokenizer_without_bos():
    tokenizer = tiny.tokenizer()
    tokenizer.bos_token = None
    assert 0 not in encoder_of(tokenizer, bos=False).encode(Pair("a", "a", ("to",), ("at",))).clean.tokens
    with pytest.raises(InputError, match="--no-bos"):
        encoder_of(tokenizer)


@pytest.mark.parametrize(
    ("prompt", "answer", "whole"),
    [
        ("gave to", "Mary", "gave to Mary"),
        ("gave to", " Mary", "gave to Mary"),
        ("gave to ", "Mary", "gave to Mary"),
        ("gave to ", " Mary ", "gave to Mary"),
        ("gave to", "John Smith", "gave to John Smith"),
        ("year 17", "32", "year 1732"),
        ("1 2 3", " 4", "1 2 3 4"),
        ("the Big Red Dog (BR", "D", "the Big Red Dog (BRD"),
        ('said "', "Mary", 'said "Mary'),
        ("went", ".", "went."),
        ("Answer:\n", "Mary", "Answer:\nMary"),
        ("我爱", "你", "我爱你"),
    ],
)
def test_answers_are_tokenised_in_context(encoder, prompt, answer, whole):
    example = encoder.encode(Pair(prompt, prompt, (answer,), ("zz",)))
    assert example.clean.tokens[1:] + example.answers[0] == encoder.tokens(whole)


def seen(kind, pair):
    """The texts of the prompt and the twin, and the example."""
    encoder = encoder_of(tokenizer_of(kind), bos=False)
    example = encoder.encode(pair)
    return encoder.decode(example.clean.tokens), encoder.decode(example.twin.tokens), example


@pytest.mark.parametrize(
    ("kind", "prompt", "token", "text"),
    [
        ("lone digits", "2 + 3 = ", "5", "2 + 3 = "),
        ("sentencepiece", "2 + 3 = ", "5", "2 + 3 = "),
        ("byte level", "it to ", "ĠMary", "it to"),
        ("sentencepiece", "it to ", "▁Mary", "it to"),
        ("runs of spaces", "if x:\n    ", "return", "if x:\n    "),
        ("byte level", "if x:\n   ", "Ġreturn", "if x:\n   "),
    ],
)
def test_a_last_space_stays_unless_the_answers_id_begins_with_it(kind, prompt, token, text):
    assert seen(kind, Pair(prompt, prompt, (tokenizer_of(kind).get_vocab()[token],), ()))[:2] == (text, text)


@pytest.mark.parametrize(
    ("kind", "prompt", "text", "is_said"),
    [
        ("lone digits", "2 + 3 = ", "2 + 3 = ", True),
        ("lone digits", "2 + 3 =", "2 + 3 =", False),
        ("byte level", "it to ", "it to", False),
        ("runs of spaces", "if x:\n    ", "if x:\n    ", False),
        ("lone digits", "if x:\n    ", "if x:\n   ", False),
    ],
)
def test_without_answers_a_last_space_stays_where_it_can_be_a_token(kind, prompt, text, is_said):
    encoder, notices = encoder_of(tokenizer_of(kind), bos=False), []
    (example,) = encode_rows([Pair(prompt, prompt, (), ())], encoder, False, notices.append)
    assert encoder.decode(example.clean.tokens) == text
    assert ["end in a space" in notice for notice in notices] == ([True] if is_said else [])


@pytest.mark.hub
@pytest.mark.parametrize(
    ("model", "cells", "score", "run", "value"),
    [
        ("EleutherAI/pythia-70m", (CODE, CODE.replace("x", "y"), "return", "def"), "logit_diff", "clean", 3.809),
        ("HuggingFaceTB/SmolLM2-135M", ("2 + 3 = ", "2 + 6 = ", "5", "8"), "kl", "twin", -1.745),
    ],
)
def test_last_spaces_on_real_models_against_plain_passes(model, cells, score, run, value):
    row = dict(zip(("clean", "corrupt", "answer", "wrong_answer"), cells, strict=True))
    subject = circuit_assay.experiment(model=model, prompts=[row], heads="L0H0", bos=True, score=score)
    assert getattr(subject, run).score.values == pytest.approx([value], abs=5e-3)


def test_a_first_space_stays_and_is_pointed_out(encoder):
    notices = []
    (example,) = encode_rows([Pair(" Mary", " Anna", ("to",), ("at",))], encoder, False, notices.append)
    assert encoder.decode(example.clean.tokens) == "<s> Mary"
    assert ["begins with a space" in notice for notice in notices] == [True]


def test_a_twin_keeps_an_indent_of_its_own():
    texts = "if x:\n    ", "if x:\n        "
    assert seen("runs of spaces", Pair(*texts, ("return",), ("def",)))[:2] == texts


def test_joined_adds_no_space_and_removes_none_from_the_prompt():
    assert seen("lone digits", Pair("x = ", "y = ", ("5",), ("8",), joined=True))[:2] == ("x = ", "y = ")
    assert seen("lone digits", Pair("x =", "y =", (" 5",), ("8",), joined=True))[:2] == ("x =", "y =")


@pytest.mark.parametrize("kind", KINDS)
def test_labels_do_not_move_when_a_space_joins_the_prompt(kind):
    pair = Pair("So Mary gave", "So Anna gave", ("5",), ("8",), positions={"word": Character(6), "last": -1})
    clean = seen(kind, pair)[2].clean
    words = tokenizer_of(kind).convert_ids_to_tokens([clean.tokens[clean.position(at)] for at in ("word", "last")])
    assert [word[1:] for word in words] == ["Mary", "gave"]


def test_a_phrase_keeps_its_space():
    encoder = encoder_of(tokenizer_of("lone digits"), bos=False)
    assert encoder.decode(encoder.encode_phrase(Pair("It was", "It was", (" 5",), ())).answers[0]) == " 5"


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        (Pair("a", "a", ("Mary",), (" Mary",)), "both right and wrong"),
        (Pair(" ", "a", ("to",), ("at",)), "prompt is empty"),
        (Pair("a", "a", ("",), ("at",)), "answer is empty"),
        (Pair("a", "a", (10**6,), (3,)), "not among"),
        (Pair("a", "a", ("to",), ("at",), positions={"x": 4}), "has 1 tokens"),
        (Pair(" a" * 200, " a" * 200, ("to",), ("at",)), "reads 128"),
    ],
)
def test_a_bad_pair_is_refused(encoder, pair, message):
    with pytest.raises(InputError, match=message):
        encoder.encode(pair)


@pytest.mark.parametrize("name", TASKS)
def test_prompts_are_seeded_unique_and_a_prefix_of_more(encoder, name):
    few, many, other = (Sampler(TASKS[name], encoder, seed).sample(n) for seed, n in ((0, 10), (0, 120), (1, 10)))
    assert few == many[:10] != other
    assert len({example.clean.tokens for example in many}) == 120
    assert len({len(example.clean.tokens) for example in many}) > 1
    assert all(example.clean.tokens != example.twin.tokens for example in many)


@pytest.mark.parametrize("name", TASKS)
def test_held_out_prompts_share_no_template_and_no_held_out_word(encoder, name):
    splits = (Split.TRAIN, Split.VALIDATION, Split.TEST, Split.MAIN)
    train, validation, test, main = (Sampler(TASKS[name], encoder, 0, split).sample(40) for split in splits)
    for one, other in ((train, validation), (train, test), (validation, test), (main, test)):
        used, unseen = ({e.variables[v] for e in examples for v in TASKS[name].held_out} for examples in (one, other))
        assert not used & unseen


@given(seed=st.integers(0, 10**6))
def test_ioi_labels_point_at_the_names(encoder, seed):
    for example in Sampler(TASKS["ioi"], encoder, seed).sample(4):
        clean, twin = ({k: t.tokens[t.position(k)] for k in ("io", "s1", "s2")} for t in (example.clean, example.twin))
        assert ((clean["io"],),) == example.answers
        assert ((clean["s1"],),) == ((clean["s2"],),) == example.wrong_answers
        assert len({*clean.values(), *twin.values()}) == 5
        assert (example.clean.position("s1") < example.clean.position("io")) == (
            example.variables["position"] == "first"
        )


@given(seed=st.integers(0, 10**6))
def test_greater_than_accepts_exactly_the_later_years(encoder, seed):
    (example,) = Sampler(TASKS["greater_than"], encoder, seed).sample(1)
    century, year = divmod(int(example.variables["year"]), 100)
    assert [encoder.decode(answer) for answer in example.answers] == [f"{later:02}" for later in range(year + 1, 100)]
    assert len(example.wrong_answers) == year + 1
    assert f"{century}01 " in encoder.decode(example.twin.tokens)
