"""Prompt files as people and their programs write them."""

import io
import json
from dataclasses import replace
from datetime import date
from itertools import count

import openpyxl
import pytest

from circuit_assay.common.errors import InputError
from circuit_assay.common.prompts.encoding import Encoder
from circuit_assay.common.prompts.pairs import Character, Pair, Score
from circuit_assay.common.prompts.reading.files import read_pairs
from circuit_assay.common.tasks import TASKS
from testbed import planted, tiny
from tests.helpers import near

CLEAN, TWIN = "Then, Al met Bo; Al saw", "Then, Cy met Di; Ed saw"
ROW = {"clean": CLEAN, "corrupt": TWIN, "answer": "Bo", "wrong_answer": "Al"}
HEADER, THEIRS = ",".join(ROW), ("clean_prefix", "patch_prefix", "clean_answer", "patch_answer")


def workbook(*sheets):
    book, content = openpyxl.Workbook(write_only=True), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.csv", f'clean,corrupt,answer,wrong_answer\n"{CLEAN}","{TWIN}",Bo,Al\n'),
        (
            "p.csv",
            f'\ufeffMy prompts;;;\r\n\r\nClean;Corrupt;ANSWER;Wrong Answer\r\n;;;\r\n"{CLEAN}";"{TWIN}";Bo;Al\r\n\r\n',
        ),
        ("p.csv", f'clean, corrupt, answer, wrong_answer\n"{CLEAN}", "{TWIN}", Bo, Al'),
        ("p.csv", f',answer,wrong_answer,note,clean,corrupted,,\r7,Bo,Al,x,"{CLEAN}","{TWIN}",,\r'),
        ("p.tsv", f"clean\tcorrupt\tanswer\twrong_answer\n{CLEAN}\t{TWIN}\tBo\tAl\n"),
        ("p.csv", f'{HEADER}\n" {CLEAN} ","{TWIN}",Bo,Al'),
        ("p.txt", f"clean  | corrupt  | answer | wrong_answer\n{CLEAN}   | {TWIN}   | Bo     | Al "),
        ("p.json", json.dumps([ROW])),
        ("p.json", json.dumps(dict(zip(THEIRS, ROW.values(), strict=True))) + "\n"),
        ("p.csv", f'{",".join(THEIRS)}\n"{CLEAN}","{TWIN}",Bo,Al'),
        ("p.csv", f'{HEADER},clean_answer\n"{CLEAN}","{TWIN}",Bo,Al,Cy'),
        ("p.csv", f'{HEADER}\n"{CLEAN}", "{TWIN}", "Bo", "Al"'),
        ("p.csv", f'{HEADER}\n"{CLEAN}","{TWIN}",[\'Bo\'],"(\'Al\',)"'),
        ("p.txt", ("\t".join(ROW) + "\r\n" + "\t".join(ROW.values())).encode("utf-16")),
        ("p.xlsx", workbook([["My prompts"], [], list(ROW), list(ROW.values())])),
        ("p.jsonl", "\n" + json.dumps(ROW) + "\r\n\r\n"),
    ],
    ids=count(),
)
def test_every_form_of_one_prompt(saved, name, text):
    assert [replace(pair, where="") for pair in read_pairs(saved(name, text))] == [
        Pair(CLEAN, TWIN, ("Bo",), ("Al",), where="")
    ]


def test_json_has_no_stray_spaces(saved):
    (pair,) = read_pairs(saved("p.json", json.dumps([ROW | {"clean": " Al met "}])))
    assert (pair.clean, pair.twin) == (" Al met ", TWIN)


@pytest.mark.parametrize("counts", [{"seq_labels": ["Mary", "and", "John"]}, {"end": 2}])
def test_word_idxs_are_refused_if_they_count_other_tokens(saved, counts):
    tokenizer = tiny.tokenizer()
    encoder = Encoder(tokenizer, bos=True, vocabulary=len(tokenizer), context=128)
    rows = [ROW | dict.fromkeys(("clean", "corrupt"), text) for text in (" Mary and John", " Xq and John")]
    document = {"prompts": rows, "word_idxs": {"S": 2, "end": counts.get("end")}, **counts}
    fitting, other = read_pairs(saved("p.json", json.dumps(document)))
    clean = encoder.encode(fitting).clean
    assert encoder.decode([clean.tokens[clean.position("s")]]) == " John"
    with pytest.raises(InputError, match=f"item 2.* 3 tokens.* makes {len(tokenizer.tokenize(other.clean))},"):
        encoder.encode(other)
    (_, unlabelled) = read_pairs(saved("p.json", json.dumps(document | {"word_idxs": {}})))
    assert encoder.encode(unlabelled).clean.positions == {}


def test_a_year_in_correct_idx_is_no_token_id(saved):
    text = "clean,corrupted,correct_idx\nfrom 1397 to 13,from 1301 to 13,{}\nfrom 1404 to 14,from 1401 to 14,4"
    years, from_label = saved("years.csv", text.format(97)), TASKS["greater_than"].answers_for_label
    late, early = read_pairs(years, from_label)
    assert (late.answers, early.wrong_answers) == (("98", "99"), ("00", "01", "02", "03", "04"))
    for score in (Score.LOGIT_DIFF, Score.LOGPROB):
        with pytest.raises(InputError, match="Give --tasks greater_than"):
            read_pairs(years, score=score)
    with pytest.raises(InputError, match=r"line 4.* year"):
        read_pairs(saved("faulty.csv", text.format(97) + "\nfrom 1510 to 15,from 1501 to 15,n/a"), from_label)
    assert read_pairs(saved("ids.csv", text.format(2091)), from_label, score=Score.LOGPROB)[0].answers == (2091,)


def test_labels_and_variables(saved):
    header = "clean,corrupt,answer,wrong_answer,Position: S2,position:io,position:verb,variable:Order\n"
    (pair,) = read_pairs(saved("p.csv", f'{header}"{CLEAN}","{TWIN}",Bo,Al,Al#2,Bo,-1,first'))
    assert pair.positions == {"s2": Character(18, 2), "io": Character(14, 2), "verb": -1}
    assert pair.variables == {"order": "first"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clean,corrupt,answer\na,b,c", "wrong_answer is missing.*--score logprob or --score kl"),
        ("words,corrupt,answer\na,b,c", "no column named clean"),
        ("clean,corrupt,answer,wrong_answer\n", "no rows"),
        ("clean,corrupt,answer,wrong_answer\na,b,c,d\na,b,,d", "line 3: answer is missing, empty"),
        ("clean,corrupt,answer,wrong_answer\nThen, a,b,c,d", "line 2 has 5 cells"),
        ("clean,corrupt,answer,wrong_answer,template\nThen, a,b,c,d,\nx,y,z,w,t", "line 2"),
        ('clean,corrupt,answer,wrong_answer\n"a,b,c,d\n', "Check the quotes"),
        ("clean,corrupt,corrupted,answer,wrong_answer\na,b,c,d,e", "two columns"),
        ("clean,corrupt,answer,wrong_answer,position:s\na b a,b b b,c,d,a", "as in a#2"),
        ("clean,corrupt,answer,wrong_answer\ncafé,b,c,d".encode("latin-1"), "not UTF-8.*--encoding"),
        ("clean,corrupt,answer,wrong_answer\n" + "a,b,c,d\n" * 100_001, "100,000 rows"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_prompt_file_names_its_fault(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_pairs(saved("p.csv", text))


def test_json_lines_in_a_file_named_json(saved):
    rows = [ROW | {"answer": name} for name in ("Bo", "Di")]
    assert [pair.answers for pair in read_pairs(saved("p.json", "\n".join(map(json.dumps, rows))))] == [
        ("Bo",),
        ("Di",),
    ]


@pytest.mark.parametrize(
    ("cell", "answers"),
    [
        ("[' Bo']", (" Bo",)),
        ("\"[' Bo', ' Di']\"", (" Bo", " Di")),
        ("[' Bo' ' Di']", (" Bo", " Di")),
        ("\u00a0Bo\u00a0", (" Bo ",)),
        ("[", ("[",)),
        ("(Bo)", ("(Bo)",)),
    ],
)
def test_an_answer_is_never_its_brackets_quotes_or_odd_spaces(saved, cell, answers):
    assert read_pairs(saved("p.csv", f"{HEADER}\na,b,{cell},Al"))[0].answers == answers


def test_a_tsv_row_that_begins_with_a_quote_is_read_as_typed(saved):
    cells = '"Hi," said Al to', '"Hi," said Cy to', "Bo", "Al"
    (pair,) = read_pairs(saved("p.tsv", "\t".join(ROW) + "\n" + "\t".join(cells)))
    assert (pair.clean, pair.twin) == cells[:2]


@pytest.mark.parametrize("stored", ["cp1252", "utf-8-sig", "utf-16"])
def test_a_legacy_encoding_is_named_and_a_byte_order_mark_overrides_it(saved, stored):
    path = saved("p.csv", f"{HEADER}\nAl’s,Cy’s,Bo,Al".encode(stored))
    assert read_pairs(path, encoding="windows-1252")[0].clean == "Al’s"


CITIES = 'clean,corrupted,city,city_idx,corrupted_city,corrupted_city_idx\na,b,Rome,"[3, 17]",Oslo,5'


def test_the_refusal_lists_the_columns_and_its_proposal_works(saved):
    with pytest.raises(InputError, match="Its columns are: clean, corrupt, city, city_idx,") as refusal:
        read_pairs(saved("p.csv", CITIES))
    proposed = str(refusal.value).partition("--columns ")[2].partition(".")[0]
    assert proposed == "answer=city_idx,wrong_answer=corrupted_city_idx"
    (pair,) = read_pairs(saved("p.csv", CITIES), columns=proposed.split(","))
    assert (pair.answers, pair.wrong_answers) == ((3, 17), (5,))


def test_a_chosen_column_replaces_the_usual_one(saved):
    columns = "corrupt=City", "answer=corrupted_city", "Wrong Answer=city"
    with pytest.raises(InputError, match="repeats a name or a column"):
        read_pairs(saved("p.csv", CITIES), columns=columns)
    (pair,) = read_pairs(saved("p.csv", CITIES), columns=columns[:2], score=Score.LOGPROB)
    assert (pair.twin, pair.answers, pair.wrong_answers) == ("Rome", ("Oslo",), ())


@pytest.mark.parametrize(
    ("entry", "message"),
    [("answer", "NAME=COLUMN"), ("anser=city", "Did you mean 'answer'"), ("answer=town", "no column named town")],
)
def test_a_bad_choice_of_columns_is_refused(saved, entry, message):
    with pytest.raises(InputError, match=message):
        read_pairs(saved("p.csv", CITIES), columns=[entry])


def test_a_workbooks_numbers_are_their_digits(saved):
    (pair,) = read_pairs(saved("p.xlsx", workbook([list(ROW), ["year 17", "year 18", 32, 11]])))
    assert (pair.answers, pair.wrong_answers) == (("32",), ("11",))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (workbook(*[[list(ROW), list(ROW.values())]] * 2), "a table in each of the sheets"),
        (workbook([list(ROW), ["a", "b", date(2020, 3, 1), "c"]]), "row 2: answer is missing, empty or not text"),
        (HEADER.encode(), "cannot be read as a workbook"),
    ],
    ids=count(),
)
def test_a_workbook_that_is_ambiguous_or_damaged_is_refused(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_pairs(saved("p.xlsx", content))


@pytest.mark.parametrize("score", ["logit_diff", "prob_diff", "logprob", "kl"])
def test_the_flags_carry_a_foreign_file_to_a_result(cli, on_chain, saved, score):
    rows = [f"{pair.clean};{pair.twin};yes;no;’" for pair in planted.pairs()]
    path = saved("theirs.csv", "\n".join(["base;source;good;bad;note", *rows]).encode("cp1252"))
    columns = "clean=base,corrupt=source" + ",answer=good" * (score != "kl") + ",wrong_answer=bad" * ("diff" in score)
    flags = "--prompts", path, "--columns", columns, "--encoding", "windows-1252", "--score", score, "--json"
    values = [
        json.loads(cli("run", "cate", *on_chain, *flags, "--heads", h)[1])["results"][0]["value"]
        for h in ("1.0", "1.1")
    ]
    assert values == near([1, 0])


@pytest.mark.parametrize(("character", "name"), [("\u00a0", "U+00A0"), ("\u200b", "U+200B"), ("\x1b", "U+001B")])
def test_a_character_that_cannot_be_seen_is_named(cli, on_chain, saved, character, name):
    header, first, *rest = on_chain[-1].read_text().splitlines()
    odd = saved("odd.csv", "\n".join([header, first.replace(" ", f" {character}", 1), *rest]))
    flags = "run", "logit_diff", *on_chain[:-1]
    assert f"line 2: {name}" in cli(*flags, odd, "--heads", "L0H0", "--skip-unequal")[2]
    assert "U+" not in cli(*flags, on_chain[-1], "--heads", "L0H0")[2]


def bare(saved, name, text, **flags):
    return read_pairs(saved(name, text), score=Score.KL, needs_twins=False, **flags)


@pytest.mark.parametrize(
    ("name", "text", "prompts"),
    [
        ("p.jsonl", "[5, 6, 7]\n[8, 9]\n[4]\n", [(5, 6, 7), (8, 9), (4,)]),
        ("p.jsonl", "[5, 6, 7]\n", [(5, 6, 7)]),
        ("p.json", '["5", "6"]', ["5", "6"]),
        ("p.jsonl", '"Hi, Al"\n" and Bo"\n', ["Hi, Al", " and Bo"]),
        ("p.tsv", "prompt\nHi, Al\nBo; Cy | Di", ["Hi, Al", "Bo; Cy | Di"]),
        ("p.txt", "Question, answer, prompt\nHi, Al\nBo", ["Question, answer, prompt", "Hi, Al", "Bo"]),
        ("p.csv", "```csv\nprompt\nAl\nBo\n```\n", ["Al", "Bo"]),
        ("p.txt", "Al\nText, label\nBo\nCy", ["Al", "Text, label", "Bo", "Cy"]),
        ("p.txt", "Question, answer, prompt\nWho, Al, It is\nWhere, Rome, It is in", ["It is", "It is in"]),
        ("p.txt", "prompt, answer, note\nIt is, Al\nIt is in, Rome", ["It is", "It is in"]),
    ],
    ids=count(),
)
def test_bare_prompts_are_read_as_they_were_meant(saved, name, text, prompts):
    assert [pair.clean for pair in bare(saved, name, text)] == prompts


def test_a_line_of_two_texts_is_not_two_prompts(saved):
    with pytest.raises(InputError, match=r"line 1.*must each be one text"):
        bare(saved, "p.jsonl", '["Al met", "Bo met"]\n["Cy met", "Di met"]')


def test_a_subject_that_is_a_topic_changes_nothing(saved):
    rows = "What is a bone?,anatomy", "Is x = {} a set?,code", "What is art?,art", "Who was Al? ,history", "Why?,logic"
    pairs = bare(saved, "p.csv", "\n".join(["prompt,subject", *rows]))
    assert [pair.clean for pair in pairs] == [row.partition(",")[0].strip() for row in rows]
    assert not any(pair.positions or pair.template for pair in pairs)
    with pytest.raises(InputError, match=r"line 4.*'Oslo' is not in the prompt"):
        bare(saved, "p.csv", "prompt,subject\nRome is in,Rome\nBern is in,Bern\nOlso is in,Oslo")


@pytest.mark.parametrize(
    ("column", "cells", "message"),
    [
        ("true_target", ("Italy", "Norway"), "line 3: target and true_target differ"),
        ("target_true", ("Italy", "Norway"), "line 3: target and target_true differ"),
        ("label", ("1", "0"), "line 3: label marks this fact as false, and target"),
        ("is_true", ("TRUE", "FALSE"), "line 3: is_true marks"),
    ],
)
def test_a_false_target_is_no_right_answer(saved, column, cells, message):
    text = f"relation,subject,target,{column}\n{{}} is in,Rome,Italy,{cells[0]}\n{{}} is in,Oslo,Spain,{cells[1]}"
    with pytest.raises(InputError, match=message):
        bare(saved, "p.csv", text)
    assert bare(saved, "p.csv", text, columns=[f"answer={column}"])[1].answers == (cells[1],)


@pytest.mark.parametrize(
    ("fact", "prompt"),
    [
        ({"template": " and in {}, he spoke", "subject": "Rome"}, " and in Rome, he spoke"),
        ({"prompt": " and in Rome, he spoke", "subject": "Rome"}, " and in Rome, he spoke"),
        ({"template": "{} is in", "subject": " Rome"}, " Rome is in"),
        ({"template": "\ufeffIn {} ", "subject": "Rome"}, "In Rome "),
    ],
)
def test_a_fact_in_json_is_read_as_typed(saved, fact, prompt):
    (pair,) = bare(saved, "p.json", json.dumps([fact]))
    assert (pair.clean, pair.positions) == (prompt, {"subject": (prompt.index("Rome") + 3, 4)})


def test_lists_of_ids_that_a_table_has_made_texts_are_refused(cli, on_chain, saved):
    table = saved("ids.csv", 'clean,corrupt,answer,wrong_answer\n"[4, 6, 1]","[5, 6, 1]",2,3')
    status, _, err = cli("run", "task_gap", *on_chain[:4], "--prompts", table, "--heads", "L0H0")
    assert (status, "looks like a list of token ids" in " ".join(err.split())) == (2, True)
