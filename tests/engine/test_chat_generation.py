"""Where a response starts and ends in a chat template, against Hugging Face's `generate` and the template itself.

The templates are model-written. `thinks_first` has the form of Nemotron 3, and `final_channel` that of gpt-oss.
"""

import pytest
import torch
import transformers

import circuit_assay
from circuit_assay import Fill, Site
from circuit_assay.common.models.compute.unembedding import Unembedding
from testbed import ROOT, tiny
from tests.helpers import near

TEXTS = ["When Mary went", "When Jane and Adam went to the store"]
ROWS = [
    {"clean": text, "corrupt": twin, "answer": "Mary", "wrong_answer": "Jane", "position:first": "When"}
    for text, twin in zip(TEXTS, TEXTS[::-1], strict=True)
]
THINKING = ["may_think", "no_end_of_turn", "thinks_first", "header_when_asking"]


@pytest.fixture(scope="module")
def model(tiny_folder):
    return transformers.AutoModelForCausalLM.from_pretrained(tiny_folder("llama"), dtype=torch.float64)


def tokenizer_of(name):
    tokenizer, path = tiny.tokenizer(), ROOT / "tests" / "data" / "chat" / f"{name}.jinja"
    tokenizer.chat_template = path.read_text() if name.isidentifier() else name
    return tokenizer


@pytest.fixture
def start(model):
    def call(name, thinking=None, **flags):
        flags = {"tokenizer": tokenizer_of(name), "prompts": ROWS, "heads": "L0H0", "n_null": 0} | flags
        return circuit_assay.experiment(model=model, chat=True, chat_option=options(thinking), **flags)

    return call


def options(thinking):
    return {} if thinking is None else {"enable_thinking": thinking}


def asked(name, text, thinking=None):
    turns = [{"role": "user", "content": text}]
    return tokenizer_of(name).apply_chat_template(turns, add_generation_prompt=True, **options(thinking))["input_ids"]


def greedy(model, ids, length=6):
    whole = model.generate(torch.tensor([ids]), attention_mask=torch.ones(1, len(ids)), max_new_tokens=length)
    return whole[0, len(ids) :].tolist()


def scored_text(subject):
    return subject.prompts.decode(subject.prompts.as_given[0].clean.tokens)


@pytest.mark.parametrize(
    ("name", "thinking"), [("final_channel", None), *((n, t) for n in THINKING for t in (None, True, False))]
)
def test_responses_start_from_the_templates_generation_prompt(start, model, name, thinking):
    found = start(name, thinking).measure("responses", max_new_tokens=6).to_dict()["results"][0]["quantities"]
    prompts = [asked(name, text, thinking) for text in TEXTS]
    expected = [greedy(model, ids) for ids in prompts]
    assert list(found["responses"].values()) == [tiny.tokenizer().decode(own).removesuffix("<s>") for own in expected]
    means = [
        model(torch.tensor([ids + own])).logits[0, len(ids) - 1 : -1].log_softmax(-1)[range(len(own)), own].mean()
        for ids, own in zip(prompts, expected, strict=True)
    ]
    assert found["logprob"] == near(torch.stack(means).mean().item())


def test_a_twins_values_come_from_its_generation_prompt(start):
    """The second template has the first one's generation prompt as the place of its answers."""
    plain = "{% for m in messages %}[{{ m.role }}]\n{{ m.content }}[end]\n{% endfor %}"
    plain += "{% if add_generation_prompt %}[assistant]\n<think>\n{% endif %}"
    texts = []
    for subject in (start("thinks_first"), start(plain)):
        sites = [Site(unit, at) for unit in ("MLP0", "MLP1") for at in ("end.first", "first")]
        runs = (subject.clean.patch(sites, donor) for donor in (subject.twin, Fill.MEAN))
        texts.append([run.generate(6) for run in (subject.clean, *runs)])
    assert texts[0] == texts[1] and texts[0][0] != texts[0][1]


def test_answers_are_scored_after_a_header_that_only_the_generation_prompt_has(start):
    subject = start("header_when_asking")
    assert list(subject.prompts.as_given[0].clean.tokens) == asked("header_when_asking", TEXTS[0])
    assert scored_text(start("header_when_asking", prefill="It was")).endswith("</channel>It was")


@pytest.mark.parametrize("name", THINKING[:3])
def test_thinking_cannot_be_turned_on_for_a_score(start, name):
    start(name, False).measure("logit_diff")
    with pytest.raises(ValueError, match="enable_thinking changes none of the texts"):
        start(name, True).measure("logit_diff")


def test_an_option_must_change_the_users_own_texts(model):
    template = "{% for m in messages %}[{{ m.role }}]{{ m.content if loop.revindex < 3 or not short }}\n{% endfor %}"
    turns = [{"role": role, "content": TEXTS[0]} for role in ("user", "assistant", "user")]
    flags = {"model": model, "tokenizer": tokenizer_of(template), "heads": "L0H0", "chat": True}
    circuit_assay.experiment(
        prompts=[*ROWS, ROWS[0] | {"clean": turns, "position:first": None}], chat_option="short=true", **flags
    )
    with pytest.raises(ValueError, match="short changes none of the texts"):
        circuit_assay.experiment(prompts=ROWS, chat_option="short=true", **flags)


@pytest.mark.parametrize("name", THINKING[:3])
@pytest.mark.parametrize("prefill", ["<think>", "<think>\nWell.\n</think>It was"])
def test_a_prefill_that_thinks_gives_one_block(start, model, name, prefill):
    subject = start(name, prefill=prefill)
    assert scored_text(subject).endswith(f"[assistant]\n{prefill}")
    ids = list(subject.prompts.as_given[0].clean.tokens)
    assert subject.clean.generate(6)[0] == tiny.tokenizer().decode(greedy(model, ids)).removesuffix("<s>")


@pytest.mark.parametrize("is_added", [True, False])
@pytest.mark.parametrize("by_next_turn", [True, False])
def test_a_response_ends_where_the_template_ends_a_turn(start, model, is_added, by_next_turn):
    """The template's mark is made of what this model writes. It stands in no prompt, and so changes no response."""
    template = (
        "{% for m in messages %}{{ m.content }}{% if m.role == 'user' %}:{% elif SHOWN %}MARK\n-{% endif %}{% endfor %}"
    )
    template = template.replace("SHOWN", "not loop.last" if by_next_turn else "true")
    tokenizer = tiny.tokenizer()
    written = greedy(model, tokenizer.encode(f"{TEXTS[0]}:"), 24)
    words = [tokenizer.decode([token]) for token in written]
    at = next(
        n
        for n in range(1, 23)
        if words[n].isalpha() and words[n].isascii() and words[n] not in TEXTS[0] + "".join(words[:n])
    )
    mark = words[at] if is_added else "".join(words[at : at + 2])
    tokenizer = tokenizer_of(template.replace("MARK", mark + "z" * is_added))
    tokenizer.add_tokens([mark] * is_added)
    subject = start(template, tokenizer=tokenizer, prompts=TEXTS[:1], twins="none")
    ((tokens, text),) = subject.clean.responses(24, 0)
    assert (list(tokens), text) == (written[: at + 2 - is_added], tokenizer.decode(written[:at]))


@pytest.mark.parametrize("temperature", [0, 1])
def test_the_logits_of_a_step_keep_to_the_budget(model, monkeypatch, temperature):
    flags = {"model": model, "tokenizer": tiny.tokenizer(), "prompts": TEXTS * 20, "twins": "none", "heads": "L0H0"}
    expected = circuit_assay.experiment(**flags).clean.generate(4, temperature)
    subject, sizes, unembed = circuit_assay.experiment(**flags, batch_size=40), [], Unembedding.__call__
    subject.engine.records.budget = budget = 20 * 8 * model.config.vocab_size

    def measured(self, hidden):
        sizes.append((logits := unembed(self, hidden)).nbytes)
        return logits

    monkeypatch.setattr(Unembedding, "__call__", measured)
    assert subject.clean.generate(4, temperature) == expected
    assert max(sizes) <= budget
