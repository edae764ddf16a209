"""The page, the CSV and the figures, from an audit of a planted model with hostile names."""

import csv
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer
from typer.testing import CliRunner

import circuit_assay
from circuit_assay.common.circuits.files import find_circuit
from circuit_assay.common.cli.app import app
from circuit_assay.common.evaluation.running.config import changed_flags
from circuit_assay.common.report.groups import read_report
from testbed import ROOT, planted
from tests.helpers import near

MARKUP = "<script>alert(1)</script><img src=x>$\\bad{$"
FORMULA = "=cmd|' /c calc'!a1"


@pytest.fixture(scope="module")
def saved_audit(plant_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    rows = [
        {
            "clean": p.clean,
            "corrupt": p.twin,
            "answer": p.answers,
            "wrong_answer": p.wrong_answers,
            "template": MARKUP,
        }
        for p in planted.both_ways()
    ]
    (folder / "my prompts; $x.json").write_text(json.dumps(rows))
    circuit = planted.claim({MARKUP.replace(" ", ""): "L0H0", "b": "L1H0,L1H5"}, "b -> logits")
    circuit["pathways"].append({"sender": MARKUP.replace(" ", ""), "receiver": "b"})
    (folder / "c.json").write_text(json.dumps(circuit | {"name": FORMULA, "source": MARKUP}))
    files = {"prompts": str(folder / "my prompts; $x.json"), "circuit": str(folder / "c.json")}
    flags = {"model": plant_folder(planted.chain), "dtype": "float64", "no_cache": True, "quick": True}
    (folder / "audit.json").write_text(json.dumps(circuit_assay.run("audit", **flags, **files)))
    return folder / "audit.json"


@pytest.fixture(scope="module")
def page(saved_audit, tmp_path_factory):
    file = tmp_path_factory.mktemp("page") / "r.html"
    words = "report", saved_audit, "--html", file, "--csv", file.with_suffix(".csv"), "--figures", file.with_name("f")
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert (done.exit_code, "Quick audit" in done.stdout) == (0, True)
    return file


def test_the_page_is_self_contained_and_markup_stays_text(page):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = (lambda tag, attrs: tags.append((tag, dict(attrs)))), texts.append
    parser.feed(page.read_text())
    assert not {tag for tag, _ in tags} & {"script", "img", "link", "iframe", "image"}
    assert all(
        value.startswith("#") for _, attrs in tags for key, value in attrs.items() if key.endswith(("href", "src"))
    )
    text = " ".join(texts)
    assert MARKUP in text
    assert text.index("protocols pass") < text.index("The weakest evidence") < text.index("The evidence")
    assert "not in it: L2H0. Heads in it that do nothing alone: L1H5." in text
    assert all(title in text for title in ("quick audit", "The circuit by role", "Prompts and strata"))


def test_the_csv_is_tidy_and_holds_no_formula(page):
    rows = list(csv.DictReader(page.with_suffix(".csv").open()))
    assert {row["circuit"] for row in rows} == {f"'{FORMULA}"}
    effects = {
        row["item"]: float(row["value"])
        for row in rows
        if (row["metric"], row["quantity"]) == ("head_map", "effect_per_head")
    }
    assert (len(effects), effects["L2H0"], effects["L2H1"]) == pytest.approx((24, 1, 0), abs=1e-4)
    assert sum(row["quantity"] == "verdict" for row in rows) == 10


def test_the_page_names_the_flags_that_were_given(saved_audit):
    flags = changed_flags(read_report(saved_audit).config)
    assert flags.keys() - {"--bos"} == {
        "--model",
        "--dtype",
        "--prompts",
        "--circuit",
        "--no-cache",
        "--n-prompts",
        "--n-null",
    }
    assert (flags["--dtype"], flags["--n-null"]) == ("float64", "3")


def test_figures_are_exported(cli, saved_audit, page, tmp_path):
    cli("report", saved_audit, "--figures", tmp_path / "f", "--figure-format", "pdf")
    for folder, start in ((page.with_name("f"), b"<?xml"), (tmp_path / "f", b"%PDF")):
        names = {file.stem.removeprefix("1-") for file in folder.iterdir()}
        assert names == {"heads", "circuit", "diagnosis", "spread", "evidence", "robustness"}
        assert all(file.read_bytes().startswith(start) for file in folder.iterdir())


def test_several_results_are_compared(cli, on_chain, tmp_path):
    for name, heads in (("true", "1.0"), ("idle", "1.1")):
        (tmp_path / f"{name}.yaml").write_text(f"heads: [{heads}]")
        cli(
            "run",
            "cate",
            "--n-null",
            0,
            *on_chain,
            "--circuit",
            tmp_path / f"{name}.yaml",
            "--out",
            tmp_path / f"{name}.json",
        )
    _, out, _ = cli("report", tmp_path / "true.json", tmp_path / "idle.json", "--html", tmp_path / "r.html")
    assert re.search(r"true.*1\.000.*pass.*idle.*0\.000.*fail", out, re.DOTALL)
    assert "2 runs compared" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("text", ["", "[]", '{"schema_version": 1}'])
def test_a_file_that_is_no_result_is_refused(cli, saved, text):
    status, _, err = cli("report", saved("x.json", text))
    assert (status, "x.json is not a result" in err) == (2, True)


def test_a_report_does_not_overwrite_its_input(cli, saved_audit):
    assert "would overwrite" in cli("report", saved_audit, "--csv", saved_audit)[2]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_in_a_browser_nothing_overflows_and_figures_follow_the_colour_scheme(page, tmp_path):
    shutil.copy(page, tmp_path)
    (tmp_path / "frames.html").write_text("""<body><script>
        onload = () => { document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(f => {
            const d = f.contentDocument, ink = e => f.contentWindow.getComputedStyle(e);
            return {overflow: d.documentElement.scrollWidth - d.documentElement.clientWidth,
                    blank: [...d.querySelectorAll("svg")].filter(s => s.getBoundingClientRect().height < 20).length,
                    text: ink(d.body).color, label: ink(d.querySelector("figure svg text")).fill} })) }
        </script><iframe src="r.html" width="360"></iframe><iframe src="r.html" width="1200"></iframe></body>""")
    colours = set()
    for scheme in (0, 1):
        flags = ["--headless", "--no-sandbox", "--allow-file-access-from-files", "--disable-background-networking"]
        flags += [f"--blink-settings=preferredColorScheme={scheme}", f"--user-data-dir={tmp_path / 'profile'}"]
        done = subprocess.run(
            ["chromium", *flags, "--dump-dom", (tmp_path / "frames.html").as_uri()],
            capture_output=True,
            text=True,
            timeout=90,
        )
        for frame in json.loads(re.search(r"\[\{.*\}\]", done.stdout)[0]):
            assert (frame["overflow"], frame["blank"], frame["label"]) == (0, 0, frame["text"])
            colours.add(frame["text"])
    assert len(colours) == 2


def test_files_of_format_1_open_whole(cli, tmp_path):
    folder = ROOT / "tests" / "data" / "format_1"
    stored = json.loads((folder / "result.json").read_text())
    read = read_report(folder / "result.json").model_dump(mode="json", exclude_unset=True)
    assert [result.pop("level") for result in read["results"]] == ["heads"] * 3
    assert [len(result.pop("warning_codes")) for result in read["results"]] == [
        len(r["warnings"]) for r in stored["results"]
    ]
    assert read["config"].pop("in_memory") == []
    assert [protocol.pop("expected_to_fail") for protocol in read["protocols"]] == [False]
    layouts = [result.pop("layout") for result in read["results"]]
    assert [result["null"].pop("subtracted") for result in read["results"]] == [False] * 3
    nulls, signs = [result["null"] for result in read["results"]], (1, 1, -1)  # a lower misalignment is better
    counts = [
        sum(s * v >= s * n["circuit_value"] - 1e-6 for v in n["values"]) for n, s in zip(nulls, signs, strict=True)
    ]
    assert [null.pop("n_as_good") for null in nulls] == counts
    assert (read, layouts[0]["effect_per_ablation"]["per"]) == (stored, "ablation")
    assert cli("report", folder / "result.json", "--html", tmp_path / "r.html")[0] == 0
    circuit = find_circuit(str(folder / "circuit.yaml"))
    assert (len(circuit.heads), len(circuit.pathways), circuit.role("induction").attends_to) == (26, 9, ("s1+1",))


def test_a_quick_audit_passes_no_protocol_and_marks_each_figure(saved_audit, page):
    assert "pass" not in {protocol.verdict for protocol in read_report(saved_audit).protocols}
    assert ["Quick audit" in file.read_text() for file in page.with_name("f").iterdir()] == [True] * 6


def test_ex03_is_said_to_be_expected_to_fail(cli, saved_audit, page):
    for text in (cli("report", saved_audit)[1], page.read_text()):
        assert "expected to fail" in " ".join(text.split())


def test_no_zero_has_a_sign(cli, saved_audit, page):
    for text in (cli("report", saved_audit)[1], re.sub("<svg.*?</svg>", "", page.read_text(), flags=re.DOTALL)):
        assert not re.findall(r"[-−]0(?:\.0+)?(?:%|(?![\d.]))", re.sub("<[^>]*>", " ", text.replace("pytest-0", "")))


def test_a_control_character_in_a_name_reaches_neither_terminal_nor_figure(cli, on_chain, saved, tmp_path):
    circuit = saved("c.json", json.dumps(planted.claim({"a\x1b[2Jb": "L0H0", "c": "L1H0"}) | {"name": "x\x07y"}))
    shown = cli("run", "role_ablation", *on_chain, "--circuit", circuit, "--out", tmp_path / "r.json")
    again = cli("report", tmp_path / "r.json", "--html", tmp_path / "r.html", "--figures", tmp_path / "f")
    files = [tmp_path / "r.html", *(tmp_path / "f").iterdir()]
    assert (shown[0], again[0], len(files) > 1) == (0, 0, True)
    assert not {"\x1b", "\x07"} & set("".join([*shown[1:], *again[1:], *(file.read_text() for file in files)]))


@pytest.mark.parametrize("in_memory", [False, True])
def test_rerun_repeats_a_dictionary_and_asks_for_a_model_that_was_in_memory(
    cli, on_chain, plant_folder, tmp_path, monkeypatch, in_memory
):
    model, tokenizer, flags = plant_folder(planted.chain), None, {"dtype": "float64"}
    if in_memory:
        model, tokenizer = (kind.from_pretrained(model) for kind in (AutoModelForCausalLM, AutoTokenizer))
        model.load_state_dict(planted.shares().model.state_dict())
        flags = {}
    circuit = {"name": "it's $(mine)", "heads": ["L0H0"], "mlps": [0]}
    report = circuit_assay.run(
        "cate", model=model, tokenizer=tokenizer, prompts=on_chain[-1], circuit=circuit, n_null=0, **flags
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "r.json").write_text(json.dumps(report))
    assert ("given in memory" in cli("rerun", "r.json")[2]) == in_memory
    saved_model = ["--model", planted.shares().save("saved")] * in_memory
    (again,) = json.loads(cli("rerun", "r.json", *saved_model, "--json")[1])["results"]
    assert (again["value"], again["circuit"]) == (near(0.6 if in_memory else 1), circuit["name"])
    assert (again["value"], again["warnings"]) == (
        near(report["results"][0]["value"]),
        report["results"][0]["warnings"],
    )
