"""Holds the manual to the code: its commands parse, its links and paths lead somewhere, and its Python runs."""

import re
import runpy
import shlex
import tomllib
from functools import cache
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import pytest
import yaml
from markdown_it import MarkdownIt
from transformers import AutoModelForCausalLM, AutoTokenizer
from typer.core import TyperCommand

import circuit_assay
from circuit_assay.common.evaluation.scripts import all_scripts
from testbed import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
SCRIPTS = {f"{module.replace('.', '/')}.py" for module in all_scripts()}
COMMAND = re.compile(r"(?:\w+=\S+ )*(?:uv run )?((?:circuit-assay|python) .+)")
PATH = re.compile(r"(?<![\w./-])(?:\.ci|benchmarks|circuits|common|docs|examples|protocols|testbed|tests)/[\w./-]*")
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")


def on_each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


@cache
def tokens_of(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def blocks_of(page, language):
    return [token.content for token in tokens_of(page) if token.type == "fence" and token.info == language]


def spans_of(page):
    return [token.content for token in tokens_of(page) if token.type == "code_inline"]


def commands_of(page):
    """Return the words of each command in the page's shell blocks and inline code."""
    lines = [line for block in blocks_of(page, "sh") for line in block.replace("\\\n", " ").splitlines()]
    hidden = [line for line in lines if not COMMAND.fullmatch(line) and re.search(r"\b(circuit-assay|python) ", line)]
    assert not hidden, "Put each command at the start of its own line, where this test can read it."
    # A sentence may name a command without its arguments, as in "it opens in `circuit-assay report`".
    spans = [f"{span} --help" if re.fullmatch(r"circuit-assay \w+", span) else span for span in spans_of(page)]
    return [shlex.split(match[1], comments=True) for match in map(COMMAND.fullmatch, lines + spans) if match]


@pytest.fixture
def fault_of(cli, monkeypatch):
    """Stop every command once its arguments are parsed."""
    invoke = TyperCommand.invoke

    def stop(command, context):
        if context.allow_extra_args:  # `run` and `compare` hand their arguments on to a script's own command.
            invoke(command, context)

    monkeypatch.setattr(TyperCommand, "invoke", stop)

    def fault(words):
        program, *arguments = words
        if program == "python" and arguments[:2] == ["-m", "circuit_assay"]:
            arguments = arguments[2:] or ["--help"]
        elif program == "python" and arguments[0] in SCRIPTS:
            arguments = ["run", *arguments]
        elif program == "python":  # A benchmark has no parser to ask.
            return None if (ROOT / arguments[0]).is_file() else f"There is no {arguments[0]}."
        status, _, error = cli(*arguments)
        return error if status else None

    return fault


@on_each(PAGES)
def test_every_command_parses(page, fault_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A Python block that opens with a comment such as "# zeroing.py" is a script that the page's commands may run.
    for block in blocks_of(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", block):
            (tmp_path / named[1]).write_text(block, encoding="utf-8")
    assert {shlex.join(words): fault for words in commands_of(page) if (fault := fault_of(words))} == {}


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("circuit-assay audit --plot verdict.pdf", "--plot"),
        ("circuit-assay inspect", "inspect"),
        ("circuit-assay run a07", "a07"),
        ("circuit-assay run pse --level layers", "layers"),
        ("circuit-assay compare first.json second.json --size 3", "--size"),
        ("uv run python 24_pse.py --ablation mean", "--ablation"),
        ("HF_HUB_OFFLINE=1 python benchmarks/absent.py", "absent.py"),
    ],
)
@pytest.mark.parametrize("form", ["```sh\n{}  # a comment\n```", "Run `{}` first."], ids=["block", "inline"])
def test_a_wrong_command_is_caught(command, named, form, fault_of, saved):
    (words,) = commands_of(saved("page.md", form.format(command)))
    assert named in fault_of(words)


@pytest.fixture(scope="module")
def generator():
    return SimpleNamespace(**runpy.run_path(ROOT / "docs" / "generate.py"))


def test_every_flag_that_a_sentence_names_exists(generator):
    def flags_of(*words):
        return {"--help", *FLAG.findall(" ".join(generator.flags_of(*words)))}

    with_own_flags = [script.name for script in all_scripts().values() if script.keywords]
    known = {name: flags_of(name) for name in generator.commands()}
    known["run"] = known["compare"] = set().union(*(flags_of("run", name) for name in with_own_flags))
    anywhere = set().union(*known.values())
    unknown = [
        (page.name, span)
        for page in PAGES
        if page.name != "CHANGELOG.md"  # It also names flags that are gone.
        for span in spans_of(page)
        if span.startswith("--") or span.split()[0] in known
        if set(FLAG.findall(span)) - known.get(span.split()[0], anywhere)
    ]
    assert unknown == []


def anchors_of(page):
    """Make them from the headings as GitHub does, which numbers a heading that repeats."""
    tokens = tokens_of(page)
    titles = [tokens[place + 1].content for place, token in enumerate(tokens) if token.type == "heading_open"]
    slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    return {f"{slug}-{count}" if count else slug for slug in slugs for count in range(slugs.count(slug))}


@on_each(PAGES)
def test_every_relative_link_leads_somewhere(page):
    def is_broken(link):
        target = (page.parent / link.path).resolve() if link.path else page
        return not target.exists() or (link.fragment and link.fragment not in anchors_of(target))

    addresses = [token.attrGet("href") or token.attrGet("src") for token in tokens_of(page)]
    links = [urlsplit(unquote(address)) for address in addresses if address]
    assert [link.geturl() for link in links if not link.scheme and is_broken(link)] == []


@on_each([page for page in PAGES if page.name != "CHANGELOG.md"])  # It also names files that are gone.
def test_every_path_in_the_repository_exists(page):
    paths = [path for text in (*spans_of(page), *blocks_of(page, "sh")) for path in PATH.findall(text)]
    # The architecture names the modules of common/ without that folder, and one of its packages is `circuits`.
    assert [path for path in paths if not any((folder / path).exists() for folder in (ROOT, ROOT / "common"))] == []


def test_the_table_of_contents_links_to_every_page():
    docs = ROOT / "docs"
    linked = {urlsplit(token.attrGet("href") or "").path for token in tokens_of(docs / "README.md")}
    assert {page.relative_to(docs).as_posix() for page in docs.rglob("*.md")} - linked == {"README.md"}


def test_the_generated_pages_are_current(generator):
    for path, text in generator.pages().items():
        assert (ROOT / "docs" / path).read_text(encoding="utf-8") == text, "Run: uv run python docs/generate.py"


def test_the_citation_names_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text(encoding="utf-8"))["version"] == version


@pytest.fixture(scope="module")
def loaded_gpt2():
    return {"model": AutoModelForCausalLM.from_pretrained("gpt2"), "tokenizer": AutoTokenizer.from_pretrained("gpt2")}


@pytest.mark.hub
@on_each([page for page in PAGES if blocks_of(page, "python") and page.name != "toy-model.md"])
def test_the_python_runs(page, loaded_gpt2, tmp_path, monkeypatch):
    """A page's blocks run in order and share their names, on one GPT-2 with few prompts and no random circuits."""
    start = circuit_assay.experiment

    def cheap_experiment(model="gpt2", **flags):
        assert model == "gpt2"
        if page.name == "function-vector.md":  # each of its many reads would check the weights of a model in memory
            return start(model=model, **flags)
        return start(**loaded_gpt2, **flags | {"n_prompts": 6, "n_null": 0})

    monkeypatch.setattr(circuit_assay, "experiment", cheap_experiment)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "manual"}
    for number, block in enumerate(blocks_of(page, "python"), 1):
        exec(compile(block, f"{page.name}, block {number}", "exec"), names)
    results = {name: value for name, value in names.items() if isinstance(value, circuit_assay.Result)}
    assert {name: result.reason for name, result in results.items() if result.outcome == "not_applicable"} == {}
    if page.name == "function-vector.md":
        assert (set(names["bare"].generate(1)), names["steered"].generate(1)) == (
            {" The"},
            [f" {capital}" for capital in names["unseen"].values()],
        )
