"""Users' own tasks."""

import copy

import pytest
import yaml

from circuit_assay.common.errors import InputError
from circuit_assay.common.prompts.encoding import Encoder
from circuit_assay.common.tasks import find_task
from circuit_assay.common.tasks.sampling import Sampler, Split
from testbed import ROOT, tiny

CAPITALS = {
    "templates": ["In {place.country}, {who} went to", "{Who} left for {place.Country}, to"],
    "words": {"facts": [{"country": "Mary", "capital": "John Smith"}, {"country": "Anna", "capital": "Paul"}]},
    "variables": {"place": "facts", "rival": "facts", "who": ["Tom", "Ben"]},
    "corrupt": {"place": "{rival}"},
    "answer": ["{place.capital}", "the {place.capital}"],
    "wrong_answer": "{rival.capital}",
}


@pytest.fixture(scope="module")
def encoder():
    tokenizer = tiny.tokenizer()
    return Encoder(tokenizer, bos=False, vocabulary=len(tokenizer), context=128)


@pytest.fixture
def task(tmp_path):
    def read(**changes):
        (tmp_path / "mine.yaml").write_text(yaml.safe_dump(copy.deepcopy(CAPITALS) | changes))
        return find_task(str(tmp_path / "mine.yaml"))

    return read


def test_records_labels_and_several_answers(task, encoder):
    values = {"template": CAPITALS["templates"][0], "place": "John Smith/Mary", "rival": "Paul/Anna", "who": "Tom"}
    example = Sampler(task(), encoder, 0).build(values)
    assert [encoder.decode(text.tokens) for text in (example.clean, example.twin)] == [
        "In Mary, Tom went to",
        "In Anna, Tom went to",
    ]
    assert [encoder.decode(answer) for answer in example.answers + example.wrong_answers] == [
        " John Smith",
        " the John Smith",
        " Paul",
    ]
    assert [
        encoder.decode([example.clean.tokens[example.clean.position(label)]]) for label in ("place.country", "who")
    ] == [" Mary", " Tom"]


def test_a_template_keeps_its_indents(task, encoder):
    (example,) = Sampler(task(templates="  if {place.country}:\n    "), encoder, 0).sample(1)
    country, capital = example.variables["place"].split("/")[::-1]
    assert encoder.decode(example.clean.tokens + example.answers[0]) == f"  if {country}:\n    {capital}"


def test_the_twin_can_exchange_two_names(task, encoder):
    swapping = task(
        templates="So {place.country} and {rival.country}", corrupt={"place": "{rival}", "rival": "{place}"}
    )
    for example in Sampler(swapping, encoder, 0).sample(2):
        assert example.twin.tokens[-3:] == example.clean.tokens[-3:][::-1] != example.clean.tokens[-3:]


def test_a_small_task_gives_each_prompt_once_and_says_when_it_runs_out(task, encoder):
    assert len({e.clean.tokens for e in Sampler(task(), encoder, 0).sample(50, or_fewer=True)}) == 8
    with pytest.raises(InputError, match="only 8 distinct"):
        Sampler(task(), encoder, 0).sample(9)


def test_the_example_holds_templates_and_words_out(encoder):
    main, test = (
        Sampler(find_task(str(ROOT / "examples/pets.yaml")), encoder, 0, s).domains for s in (Split.MAIN, Split.TEST)
    )
    assert [name for name in main if set(main[name]) & set(test[name])] == ["both"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"templates": ["{who} and", "{whom} and"]}, "Did you mean 'who'"),
        ({"templates": "{place} and"}, r"write \{place.capital\} or \{place.country\}"),
        ({"variables": {"place": "fact"}}, "Unknown word list 'fact'"),
        ({"corrupt": {"plac": "x"}}, "under `corrupt`"),
        ({"corrupt": {}}, "at corrupt"),
        ({"answer": {"place.capital": None}}, "in quotes"),
        ({"slots": {"a": "{b}", "b": "{a}"}, "templates": "{a}"}, "contain itself"),
        ({"slots": {f"s{n}": f"{{s{n + 1}}}" * 30 for n in range(6)} | {"s6": "x"}, "templates": "{s0}"}, "20,000"),
        ({"causal": "colour"}, "Unknown variable 'colour'"),
    ],
)
def test_a_mistake_is_named_before_any_model_is_loaded(task, changes, message):
    with pytest.raises(InputError, match=message) as error:
        task(**changes)
    assert "mine.yaml" in str(error.value)
