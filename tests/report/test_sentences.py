"""What the tables say of a result is true of it."""

import json

from circuit_assay.common.report.groups import groups_of, read_report
from circuit_assay.protocols.support.audit import summary
from testbed import ROOT, planted


def test_the_header_names_the_revision_and_the_rows_that_were_taken(cli, on_chain, hub, tmp_path):
    flags = *on_chain, "--model", "lab/planted", "--revision", "late", "--heads", "L0H0", "--n-null", 0
    out = cli("run", "cate", *flags, "--n-prompts", 16, "--out", tmp_path / "r.json")[1]
    assert "lab/planted at revision late, cue, the first 16 of 24 prompts" in out
    (group,) = groups_of([read_report(tmp_path / "r.json")])
    assert group.label == "lab/planted, revision late, cue, the first 16 of 24 rows"
    assert "cue, 24 prompts," in cli("run", "cate", *flags, "--n-prompts", 30)[1]


def test_held_out_templates_are_counted(cli, on_chain, saved):
    templates = [f"{{cue}} {{word}} {filler} ?" for filler in planted.FILLERS[:8]]
    task = {"templates": templates, "variables": {"word": planted.FILLERS}, "slots": {"cue": "on"}}
    task |= {"corrupt": {"cue": "off"}, "answer": "yes", "wrong_answer": "no"}
    out = cli("run", "pse", *on_chain[:4], "--tasks", saved("t.json", json.dumps(task)), "--heads", "L0H0")[1]
    assert "these 6 templates (the task holds 2 more out)" in out


def test_a_model_with_no_gap_and_no_accuracy_does_not_do_the_task(start):
    rows = [row | {"clean": row["corrupt"], "corrupt": row["corrupt"].replace("?", "w1")} for row in planted.rows()]
    (warning,) = start(planted.chain, prompts=rows).measure("logit_diff").warnings
    assert warning == "The model prefers the right answer on only 0% of the prompts: it does not do this task."


def test_a_verdict_on_neurons_does_not_speak_of_heads(start):
    subject = start(planted.neurons, None, circuit={"neurons": "L0N0,L0N1,L1N0"}, n_null=0)
    for name in ("a04", "a06", "a10"):
        (verdict,) = subject.measure(name).to_dict()["protocols"]
        assert "head" not in json.dumps(verdict)


def test_the_audits_opening_gives_each_figure_with_its_control():
    (group,) = groups_of([read_report(ROOT / "tests" / "data" / "format_1" / "result.json")])
    first = group.results[0]
    group.protocols *= 2
    group.results = [
        first.model_copy(update={"metric": name, "value": value, "null": first.null.model_copy(update={"mean": mean})})
        for name, value, mean in (("faithfulness", 0.64, -0.04), ("cate", 0.99, 0.89))
    ]
    assert summary(group)[0].startswith(
        "Alone, the circuit keeps 64% of the effect of all heads (random circuits: -4%). "
        "Ablating it removes 99% of the gap (random circuits: 89%)."
    )
