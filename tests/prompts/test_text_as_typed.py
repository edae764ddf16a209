"""The model sees exactly the text that the user gave, followed by the answer, and every score reads the same position.

The oracle tokenizes each whole text with Hugging Face, and reads a plain forward pass where the right and the wrong
answer part. Scores, flags and back ends are taken from the code, so a new one fails here until it has an oracle.
"""

import random
from functools import cache
from os.path import commonprefix
from typing import NamedTuple, get_args, get_type_hints

import pandas as pd
import pytest
import torch
import transformers
from torch.nn.functional import cross_entropy, kl_div

from circuit_assay.common.evaluation import keywords
from circuit_assay.common.experiment.inputs import InMemory, read_inputs
from circuit_assay.common.experiment.setup import set_up
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.prompts.pairs import Score
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import SHARED_FLAGS, Settings, Topic
from testbed.tiny_tokenizers import KINDS, tokenizer_of
from tests.helpers import as_given, near

FLAGS = keywords.shared(*SHARED_FLAGS)
BACKENDS = [name for name in get_args(get_type_hints(Settings)["backend"]) if name != "auto"]

OPENINGS = ["So {}", " {}", "    if {}", "\nSo {}", "<s>So {}"]
# How a prompt ends, the two answers as they are typed, and the whole text before either answer's first letter.
ENDINGS = [
    (" gave it to", "Mary", "John", " gave it to "),
    (" gave it to", " Mary", " John", " gave it to "),
    (" gave it to ", "Mary", " John", " gave it to "),
    (" gave it to ", "Yes it was", "No", " gave it to "),
    (": 2 + 3 = ", "5", "8", ": 2 + 3 = "),
    (": 2 + 3 =", " 5", "8", ": 2 + 3 = "),
    (": 2 + 3 = ", "5", "five", ": 2 + 3 = "),
    (": x =   ", "32", "17", ": x =   "),
    (":\n    ", "return", "def", ":\n    "),
    (":\n        ", "5", "8", ":\n        "),
    (":\n   ", " return", " def", ":\n    "),
    (":\n", "    return", "    def", ":\n    "),
    (":\n\t", "return", "def", ":\n\t"),
    (":\n", "Yes", "No", ":\n"),
]
CONVERSATION = "{% for m in messages %}[{{ m.role }}]\n{{ m.content }}[end]\n{% endfor %}"
TEMPLATES = [
    "{{ bos_token }}{{ mood }}" + CONVERSATION + "{% if add_generation_prompt %}[assistant]\n<think>\n{% endif %}",
    "{{ bos_token }}{{ mood }}" + CONVERSATION + "{% if add_generation_prompt %}[assistant]{% endif %}",
    "{% if mood %}Kind{% endif %}{% for m in messages %}<{{ m.role }}>{{ m.content | trim }}</>{% endfor %}",
    "{% for m in messages %}{{ m.role }}{{ ' final' if m.role == 'assistant' }}{{ mood }}: {{ m.content }};"
    "{% endfor %}",
]
# Every flag that bears on the text, with the values to draw from. `whole_text` says what each one does.
PLAIN = {"bos": [None, True, False]}
CHAT = {
    "chat": [True],
    "system": [None, "", " Be brief.\n"],
    "prefill": [None, "", "It was", "It was ", "2 + 3 = "],
    "chat_option": [{}, {"mood": False}, {"mood": "calm, kind; slow"}],
}
# These choose the rows, read their file or run them, and change no row's text.
BESIDE_THE_TEXT = {
    "tasks",
    "prompts",
    "contrast",
    "columns",
    "n_prompts",
    "skip_unequal",
    "processor_option",
    "seed",
    "batch_size",
    "no_cache",
}
# These make a twin of a prompt's tokens, and test_made_twins.py has their oracles.
BESIDE_THE_TEXT |= {"twins", "noise", "noise_at", "variable"}


class Reading(NamedTuple):
    """One text, by plain Hugging Face passes."""

    prompt: list[int]
    answers: list[list[int]]
    logits: list[torch.Tensor]  # for each answer, at the positions that predict its tokens
    whole: torch.Tensor  # at every position of the prompt and the right answer

    def log_prob(self, which):
        return self.logits[which].log_softmax(-1)[range(len(self.answers[which])), self.answers[which]].sum()

    @property
    def next(self):
        return self.logits[0][0].log_softmax(-1)

    @property
    def margin(self):
        steps = zip(self.logits[0], self.answers[0], strict=True)
        return min(step[token] - torch.cat([step[:token], step[token + 1 :]]).max() for step, token in steps)


ORACLES = {
    Score.LOGIT_DIFF: lambda run, clean: run.log_prob(0) - run.log_prob(1),
    Score.PROB_DIFF: lambda run, clean: run.log_prob(0).exp() - run.log_prob(1).exp(),
    Score.LOGPROB: lambda run, clean: run.log_prob(0),
    Score.KL: lambda run, clean: (clean.next.exp() * (run.next - clean.next)).sum(),
    Score.PROB: lambda run, clean: run.log_prob(0).exp(),
    Score.LOSS: lambda run, clean: -cross_entropy(run.whole, torch.tensor(clean.prompt[1:] + clean.answers[0])),
    Score.KL_ANSWER: lambda run, clean: (
        -kl_div(run.logits[0].log_softmax(-1), clean.logits[0].softmax(-1), reduction="sum")
    ),
    Score.MARGIN: lambda run, clean: run.margin,
    Score.AGREEMENT: lambda run, clean: run.next.argmax() == clean.next.argmax(),
}


def own_score(logits, rows):
    return logits[:, 7] - logits[:, 11]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    @cache
    def build(kind):
        tokenizer, folder = tokenizer_of(kind), tmp_path_factory.mktemp("typed")
        sizes = {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 160, "initializer_range": 0.4}
        config = transformers.GPT2Config(vocab_size=len(tokenizer), bos_token_id=0, eos_token_id=0, **sizes)
        torch.manual_seed(0)
        own = transformers.GPT2LMHeadModel(config).eval()
        own.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return load_model(str(folder), device="cpu"), own, tokenizer

    return build


def whole_text(tokenizer, flags, opening, ending, answer):
    typed, _, _, before_answer = ending
    if not flags.get("chat"):
        ids = tokenizer.encode(opening + before_answer + answer.lstrip(), add_special_tokens=False)
        return [0, *ids] if flags["bos"] and ids[0] != 0 else ids
    turns = [] if flags["system"] is None else [{"role": "system", "content": flags["system"]}]
    said = f"{flags['prefill'].rstrip()} {answer}" if flags["prefill"] else answer
    turns += [{"role": "user", "content": opening + typed}, {"role": "assistant", "content": said}]
    return tokenizer.apply_chat_template(turns, continue_final_message=True, **flags["chat_option"])["input_ids"]


@torch.no_grad()
def reading(own, wholes):
    prompt = commonprefix(wholes)  # noqa: RUF071 (tokens are meant)
    logits = [own(torch.tensor([whole[:-1]])).logits[0, len(prompt) - 1 :] for whole in wholes]
    return Reading(
        prompt, [whole[len(prompt) :] for whole in wholes], logits, own(torch.tensor([wholes[0][:-1]])).logits[0]
    )


def started(model, rows, form, flags, folder, score=None):
    """Set up an experiment on rows that come in this form, as the commands do."""
    path, frame = folder / f"rows.{form}", pd.DataFrame(rows)
    save = {
        "memory": lambda: None,
        "csv": lambda: frame.to_csv(path),
        "xlsx": lambda: frame.to_excel(path),
        "jsonl": lambda: frame.to_json(path, orient="records", lines=True),
    }
    save[form]()
    settings = keywords.settings_from(flags | ({} if form == "memory" else {"prompts": path}), FLAGS)
    (spec,) = read_inputs(settings, InMemory(prompts=rows if form == "memory" else None, score=score)).specs
    return set_up(model, spec, settings, Reporter())


def cases(rng):
    """Every value of every flag comes up, beside random values of the others."""
    for choices in (PLAIN, CHAT):
        choices = choices | {"template": TEMPLATES, "form": ["memory", "csv", "xlsx", "jsonl"], "backend": BACKENDS}
        count = max(map(len, choices.values()))
        columns = [rng.sample((values * count)[:count], count) for values in choices.values()]
        yield from (dict(zip(choices, values, strict=True)) for values in zip(*columns, strict=True))


@pytest.mark.parametrize("kind", KINDS)
def test_every_score_reads_the_answer_after_the_text_as_typed(models, tmp_path, kind):
    (model, own, tokenizer), rng = models(kind), random.Random(kind)
    for flags in cases(rng):
        model.tokenizer.chat_template = tokenizer.chat_template = flags.pop("template")
        form, is_chat, rows, cleans, twins = flags.pop("form"), flags.get("chat"), [], [], []
        meant = flags | {"bos": model.prepends_bos} if flags.get("bos") is None else flags
        for ending in rng.sample(ENDINGS, 3) if is_chat else ENDINGS:
            texts = list(map(rng.choice(OPENINGS).format, ("Mary", "Anna")))
            answers = rng.choice([("Yes", "No"), ("5", "8")]) if is_chat else ending[1:3]
            for text, readings in zip(texts, (cleans, twins), strict=True):
                readings.append(reading(own, [whole_text(tokenizer, meant, text, ending, one) for one in answers]))
            cells = texts[0] + ending[0], texts[1] + ending[0], *answers
            rows.append(dict(zip(("clean", "corrupt", "answer", "wrong_answer"), cells, strict=True)))
            if is_chat and rng.random() < 0.5:
                rows[-1]["clean"] = [{"role": "user", "content": cells[0]}]

        subject = started(model, rows, form, flags, tmp_path, own_score)
        assert subject.engine.backend.name == flags["backend"]
        for row, example, clean, twin in zip(rows, subject.prompts.as_given, cleans, twins, strict=True):
            seen = example.clean.tokens, example.twin.tokens, *example.answers, *example.wrong_answers
            assert list(map(list, seen)) == [clean.prompt, twin.prompt, *clean.answers], (row, flags, form)
        assert as_given(subject, subject.clean.score.values) == near(
            [float(own_score(run.logits[0], None)[0]) for run in cleans]
        )
        for score in Score:
            scored = subject.scored_by(score)
            for run, readings in ((scored.clean, cleans), (scored.twin, twins)):
                expected = [float(ORACLES[score](*both)) for both in zip(readings, cleans, strict=True)]
                assert as_given(subject, run.score.values) == pytest.approx(expected, rel=1e-3, abs=1e-4), (
                    score,
                    flags,
                )


@pytest.mark.parametrize("score", get_args(get_args(get_type_hints(Settings)["score"])[0]))
def test_the_score_that_is_asked_for_does_not_change_the_tokens(models, tmp_path, score):
    model, _, tokenizer = models("lone digits")
    rows = [{"clean": f"a{end}", "corrupt": f"b{end}", "answer": a, "wrong_answer": b} for end, a, b, _ in ENDINGS]
    subject = started(model, rows, "memory", {"score": score, "bos": False}, tmp_path)
    for example, ending in zip(subject.prompts.as_given, ENDINGS, strict=True):
        wholes = [whole_text(tokenizer, {"bos": False}, "a", ending, answer) for answer in ending[1:3]]
        assert list(example.clean.tokens) == commonprefix(wholes)  # noqa: RUF071 (tokens are meant)


def test_every_flag_that_reaches_the_prompts_is_exercised(models):
    """A new flag belongs in PLAIN or CHAT and in `whole_text`, or else in BESIDE_THE_TEXT."""
    model, read = models("byte level")[0], set(keywords.shared(Topic.PROMPTS))
    model.tokenizer.chat_template = TEMPLATES[0]

    class Watched:
        def __init__(self, settings):
            self._settings = settings

        def __getattr__(self, name):
            read.add(name)
            return getattr(self._settings, name)

    rows = [{"clean": "So Mary", "corrupt": "So Anna", "answer": "Yes", "wrong_answer": "No"}]
    for settings in (Settings(), Settings(chat=True)):
        set_up(model, read_inputs(settings, InMemory(prompts=rows)).specs[0], Watched(settings), Reporter())
    assert read.intersection(FLAGS) - BESIDE_THE_TEXT == {*PLAIN, *CHAT, "score", "backend"}
