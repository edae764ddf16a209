"""Prompts in a chat template, against the tokenizer's own `apply_chat_template`."""

import json
import shutil
from datetime import date

import pandas as pd
import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import circuit_assay
from circuit_assay.common.evaluation.keywords import settings_from, shared
from circuit_assay.common.files.documents import parse_yaml
from testbed import ROOT
from tests.helpers import near, own_scores

TEMPLATE = (
    "{{ bos_token }}{% if messages[0].role != 'system' %}[system] Mary is kind, {{ strftime_now('%Y') }}.\n{% endif %}"
    "{% for m in messages %}[{{ m.role }}]{{ '\n' if m.role == 'assistant' else ' ' }}"
    "{{ m.content | trim }}\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant]\n{% endif %}"
)
ROW = {
    "clean": "So Mary and John went to",
    "corrupt": "So Anna and John went to",
    "answer": "Mary",
    "wrong_answer": "Anna",
}
TURNS = [
    {"role": "user", "content": "Is John at the park"},
    {"role": "assistant", "content": "When"},
    {"role": "user", "content": ROW["clean"]},
]


@pytest.fixture
def start(tiny_folder, tmp_path):
    def call(prompts=(ROW,), template=TEMPLATE, **flags):
        shutil.copytree(tiny_folder("llama"), tmp_path / "model", dirs_exist_ok=True)
        (tmp_path / "model" / "chat_template.jinja").write_text(template)
        defaults = {"model": tmp_path / "model", "heads": "L0H0", "chat": True, "prompts": prompts}
        return circuit_assay.experiment(**defaults | flags)

    return call


def labelled(subject, label):
    (text,) = (example.clean for example in subject.examples)
    at = text.position(label)
    return subject.prompts.decode(text.tokens[at - 1 : at + 1])


@pytest.mark.parametrize("prefill", [None, "It was", "It was "])
@pytest.mark.parametrize("system", ["Be brief.", None])
def test_the_tokens_and_the_score_are_the_templates_own(start, tmp_path, system, prefill):
    subject = start(system=system, prefill=prefill)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    turns = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": ROW["clean"]}]
    text = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True).replace(
        str(date.today().year), "2025"
    )
    (example,) = subject.examples
    assert list(example.clean.tokens) == tokenizer.encode(text + (prefill or "").strip(), add_special_tokens=False)
    assert tokenizer.decode(example.answers[0]) == (" Mary" if prefill else "Mary")
    own = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    assert subject.clean.score.values == near(own_scores(own, subject.examples))


def test_labels_point_at_the_users_words(start):
    places = {"position:word": "Mary", "position:number": -2, "position:last": "to"}
    subject = start([ROW | places], prefill="Mary")
    assert [labelled(subject, label) for label in ("word", "number", "last")] == ["o Mary", " John went", " went to"]
    assert subject.prompts.decode(
        subject.examples[0].clean.tokens[: subject.examples[0].clean.position("word")]
    ).endswith("So")


def test_a_tasks_labels_too(start):
    subject = start(None, tasks="ioi", n_prompts=6, prefill="It was")
    for example in subject.examples:
        assert example.clean.tokens[example.clean.position("io")] == example.answers[0][0]


@pytest.mark.parametrize("form", ["json", "twin as text", "pandas", "python"])
def test_rows_may_hold_messages(start, saved, tmp_path, form):
    twin = [*TURNS[:-1], {"Role": "User", "content": ROW["corrupt"]}]
    row = {
        "messages": TURNS,
        "corrupt_messages": twin,
        "answer": "Mary",
        "wrong_answer": "Anna",
        "position:j": "John#2",
    }
    if form == "twin as text":
        row["corrupt"] = row.pop("corrupt_messages")[-1]["content"]
    pd.DataFrame([row]).to_csv(tmp_path / "p.csv")
    subject = start({"pandas": tmp_path / "p.csv", "python": [row]}.get(form) or saved("p.jsonl", json.dumps(row)))
    ending = "[user] Is John at the park\n[assistant]\nWhen\n[user] So {} and John went to\n[assistant]\n"
    (example,) = subject.examples
    assert subject.prompts.decode(example.clean.tokens).endswith(ending.format("Mary"))
    assert subject.prompts.decode(example.twin.tokens).endswith(ending.format("Anna"))
    assert labelled(subject, "j") == " and John"


def test_a_last_message_of_the_assistant_is_the_prefill(start):
    begun = [*TURNS, {"role": "assistant", "content": "It was"}]
    subject = start(
        [{"messages": begun} | {key: ROW[key] for key in ("corrupt", "answer", "wrong_answer")}], prefill="No"
    )
    assert subject.prompts.decode(subject.examples[0].twin.tokens).endswith("went to\n[assistant]\nIt was")


THINKING = (
    "{% for m in messages %}[{{ m.role }}]\n{% if m.role == 'assistant' and enable_thinking is false %}"
    "<think></think>{% endif %}{{ m.content | replace('/no_think', '') }}{{ ending }}\n{% endfor %}"
)


def text_of(subject):
    return subject.prompts.decode(subject.examples[0].clean.tokens)


@pytest.mark.parametrize(
    "option",
    [{"enable_thinking": False}, "enable_thinking=False", ["enable_thinking=no"], {"enable_thinking": "false"}],
)
def test_every_spelling_of_an_option(start, option):
    assert text_of(start(template=THINKING, chat_option=option)).endswith("to\n[assistant]\n<think></think>")


def test_an_option_reaches_the_command_rerun_discover_and_a_sweep(start, cli, saved, tmp_path):
    rows = [ROW | {"clean": f"So {name} and John went to"} for name in ("Mary", "Lucy", "Kate", "Jane")]
    options, entries = {"enable_thinking": False, "ending": "a, b"}, ("enable_thinking=false", "ending=a, b")
    expected = start(rows, THINKING, chat_option=options).measure("logit_attribution").to_dict()["results"][0]["value"]
    assert start(rows, THINKING).measure("logit_attribution").to_dict()["results"][0]["value"] != near(expected)
    model = "--model", tmp_path / "model", "--prompts", saved("p.json", json.dumps(rows)), "--chat"
    flags = *model, *(f"--chat-option={entry}" for entry in entries)
    out = cli("run", "logit_attribution", *flags, "--json")[1]
    assert json.loads(out)["results"][0]["value"] == near(expected)
    assert cli("rerun", saved("r.json", out), "--check")[0] == 0
    assert "no option 'other'" in cli("discover", *flags, "--chat-option=other=1", "--out", tmp_path / "c.yaml")[2]
    grid = parse_yaml("{chat: true, chat_option: {enable_thinking: false, ending: 'a, b'}}", "grid")
    assert settings_from(grid, shared(*grid)).chat_option == entries


def test_a_template_may_act_on_words_of_the_system_prompt(start):
    turns = [{"role": "system", "content": "Be brief. /no_think"}, TURNS[-1]]
    for subject in (
        start([ROW | {"position:j": "John"}], THINKING, system=turns[0]["content"]),
        start([ROW | {"clean": turns, "position:j": "John"}], THINKING),
    ):
        assert text_of(subject).startswith("[system]\nBe brief. \n[user]")
        assert labelled(subject, "j") == " and John"


@pytest.mark.parametrize("template", [TEMPLATE, THINKING], ids=["trimmed", "kept"])
def test_labels_in_a_message_with_white_space_around_it(start, template):
    row = ROW | {name: f"\n  {ROW[name]}" for name in ("clean", "corrupt")} | {"position:a": "John", "position:b": -2}
    subject = start([row], template)
    assert [labelled(subject, label) for label in "ab"] == [" and John", " John went"]


@pytest.mark.hub
def test_published_shapes_of_template_give_the_values_of_plain_passes():
    model, tokenizer = AutoModelForCausalLM.from_pretrained("distilgpt2"), AutoTokenizer.from_pretrained("distilgpt2")
    rows = [{"clean": "Is snow white?", "corrupt": "Is coal white?", "answer": "Yes", "wrong_answer": "No"}]
    for name, value in {"thinks_first": 0.170, "final_channel": -1.845, "ends_in_a_tag": -0.367}.items():
        tokenizer.chat_template = (ROOT / "tests" / "data" / "chat" / f"{name}.jinja").read_text()
        subject = circuit_assay.experiment(model=model, tokenizer=tokenizer, prompts=rows, heads="L0H0", chat=True)
        assert subject.clean.score.values == pytest.approx([value], abs=2e-3), name


def test_an_answer_that_opens_the_turn_gets_no_space(start):
    subject = start([ROW | {"answer": " Mary"}], THINKING, chat_option={"enable_thinking": False})
    (example,) = subject.examples
    assert subject.prompts.decode(example.clean.tokens + example.answers[0]).endswith("</think>Mary")


def test_a_template_that_writes_no_answers_asks_for_one(start):
    template = "Q: {{ messages[0].content }}{% if add_generation_prompt %} A:{% endif %}"
    assert text_of(start(template=template, prefill=" It was")) == f"Q: {ROW['clean']} A: It was"


def test_a_result_repeats_with_its_template(start, cli, saved):
    result = start([ROW, ROW | {"clean": "So Lucy and John went to"}], system="Be brief.").measure("logit_attribution")
    assert cli("rerun", saved("r.json", json.dumps(result.to_dict())), "--check")[0] == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"chat": False, "system": "Hi"}, "Add --chat"),
        ({"chat": False, "prompts": [ROW | {"clean": TURNS}]}, "holds messages. Add --chat"),
        ({"prompts": [ROW | {"messages": TURNS}]}, "both clean and messages"),
        ({"prompts": [ROW | {"clean": [{"role": "robot", "content": "x"}]}]}, "needs a role"),
        ({"prompts": [ROW | {"position:x": 40}]}, "last message has"),
        ({"prompts": None, "tasks": "induction"}, "made of token ids"),
        ({"chat": False, "chat_option": "a=1"}, "Add --chat"),
        ({"chat_option": "enable_thinking"}, "NAME=VALUE"),
        ({"chat_option": ["a=1", "a=2"]}, "twice"),
        ({"chat_option": {"a": object()}}, "cannot store a"),
        ({"chat_option": "enable_thinking=false"}, "no option 'enable_thinking'"),
        ({"chat_option": "add_generation_prompt=true"}, "no option"),
        ({"bos": False}, "template decides"),
        ({"template": ""}, "no chat template"),
        ({"template": "{{ raise_exception('No system role') }}"}, "No system role"),
        ({"template": "{{ messages[-1].content }}", "system": "Hi"}, "drops the system prompt"),
        ({"template": "{{ messages[0].content | lower }}", "prompts": [ROW | {"position:x": "Mary"}]}, "rewrites"),
    ],
)
def test_mistakes(start, flags, message):
    with pytest.raises(ValueError, match=message):
        start(**flags)
