"""The package as others get it: a wheel with one name, whose import changes nothing."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from collections import Counter
from pathlib import Path

import pytest

import circuit_assay
from circuit_assay import unstable
from circuit_assay.common.evaluation.scripts import all_scripts, built_in, own_files
from testbed import ROOT
from tests.helpers import near

SCRIPTS = {module: ROOT / f"{module.replace('.', '/')}.py" for module in built_in()}

SHARED_SUPPORT = ("behaviour", "probes", "readings", "unrelated_text")

BESIDE_THEIR_COMMON = """
import logging, os, sys, warnings
import common

def state():
    ours = {name for name in sys.modules if name.partition(".")[0] in ("common", "protocols", "circuits")}
    levels = logging.root.level, logging.root.manager.disable, list(logging.root.handlers)
    return ours, sys.modules["common"], list(sys.path), dict(os.environ), levels

import numpy  # which adds warning filters of its own
before, filters = state(), list(warnings.filters)
import circuit_assay as ca
assert (state(), warnings.filters, "torch" in sys.modules) == (before, filters, False)

def theirs(experiment):
    assert __import__("common").mine == 7
    return experiment.noising(experiment.sites())

subject = ca.experiment(model=sys.argv[1], prompts=sys.argv[2], dtype="float64", heads="L1H0")
result = subject.measure("a06")
assert state()[:2] == before[:2] and "<table>" in result._repr_html_()
print(ca.__file__, result["mediation"].value, subject.measure(theirs).value)
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A wheel, built through the source archive as pip does, and unpacked."""
    folder = tmp_path_factory.mktemp("wheel")

    def build(target, source):
        command = [sys.executable, "-m", "hatchling", "build", "--target", target, "--directory", folder]
        subprocess.run(command, cwd=source, capture_output=True, check=True)
        return next(folder.glob("*.whl" if target == "wheel" else "*.tar.gz"))

    subprocess.run(["tar", "xf", build("sdist", ROOT), "--one-top-level=source", "--strip-components=1"], cwd=folder)
    zipfile.ZipFile(build("wheel", folder / "source")).extractall(folder / "site")
    return folder / "site"


@pytest.fixture
def python(installed, tmp_path):
    """In a folder with packages of our names, and without `site`, which would find the checkout."""
    for name in ("common", "protocols", "circuits"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("mine = 7")
    path = os.pathsep.join([str(installed), sysconfig.get_path("purelib")])

    def call(*args):
        command = [sys.executable, "-S", *map(str, args)]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    return call


def test_a_wheel_adds_one_name_with_its_types(installed):
    assert {path.name for path in installed.iterdir() if path.suffix != ".dist-info"} == {"circuit_assay"}
    assert (installed / "circuit_assay" / "py.typed").exists()


def test_the_interface_works_and_leaves_the_process_as_it_was(python, installed, on_chain):
    file, *values = python("-c", BESIDE_THEIR_COMMON, on_chain[1], on_chain[-1]).split()
    assert (file, list(map(float, values))) == (str(installed / "circuit_assay" / "__init__.py"), near([1, 1]))


def test_the_commands_work(cli, python, on_chain, tmp_path):
    """The job finds the checkout's result in the cache, so the wheel has the same source and needs no torch."""
    cli("run", "mediation", *on_chain, "--heads", "L1H0", "--n-null", 0)
    assert {"a06", "atp_star", "acronym"} <= set(python("-m", "circuit_assay", "list").split())
    flags = "--models", on_chain[1], *on_chain[2:], "--heads", "L1H0", "--n-null", 0, "--out-dir", "out"
    python("-m", "circuit_assay", "sweep", "--metrics", "mediation", *flags)
    python("-m", "circuit_assay", "report", "out", "--html", "r.html")
    (file,) = tmp_path.glob("out/*.json")
    report = json.loads(file.read_text())
    assert (report["results"][0]["value"], report["provenance"]["cached_results"]) == (near(1), 1)
    assert (tmp_path / "r.html").exists()


def test_every_public_name_is_on_the_page_for_it():
    page = (ROOT / "docs" / "reference" / "python.md").read_text()
    assert [name for name in circuit_assay.__all__ if f"`{name}" not in page] == []


def imports_of(file):
    """Yield the full name of everything that the file imports from this package, in functions too."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = "." * node.level + f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (module + alias.name for alias in node.names)
            yield from (name for name in names if name.startswith((".", "circuit_assay.")))


def test_a_script_imports_only_public_and_unstable_names_other_scripts_and_its_own_support():
    allowed = {f"circuit_assay.{name}" for name in (*circuit_assay.__all__, *SCRIPTS, "protocols.NUMBERED")}
    allowed |= {f"circuit_assay.unstable.{name}" for name in unstable.__all__}

    def is_support(name, script):
        own = "studies" if isinstance(script, unstable.Study) else "support"
        folders = (f"circuit_assay.protocols.{own}.{folder}." for folder in (script.name, *SHARED_SUPPORT))
        return f"{name}.".startswith(tuple(folders))

    others = [
        f"{file.name}: {name}"
        for module, file in SCRIPTS.items()
        for name in imports_of(file)
        if name not in allowed and not is_support(name, built_in()[module])
    ]
    assert others == []


def test_unstable_holds_only_what_a_script_or_its_support_imports():
    imported = {name for file in {*SCRIPTS.values(), *ROOT.glob("protocols/**/*.py")} for name in imports_of(file)}
    assert [name for name in unstable.__all__ if f"circuit_assay.unstable.{name}" not in imported] == []


# These names are also words of the field, which prose and the names of variables may use.
PLAIN_WORDS = {"compare", "completeness", "equivalence", "faithfulness", "independence", "mediation", "minimality"}
PLAIN_WORDS |= {"probe", "responses", "rival", "steering", "sufficiency"}
# These also name a score, a method of discovery, and what a model is asked for.
HOMONYMS = r"""(?x) \bLOGIT_DIFF\ =\ "logit_diff" | ScoreName\ =.* | else\ logit_diff\] | eap[-_]ig | --method\ eap
    | [mM]ethod\b.*"eap" | [mM]ethod\b.*"probe" | attention_patterns(?=[(,]|$) """


def metrics_named_in(text):
    names = {metric.name for script in all_scripts().values() for metric, _ in script.table}
    names |= {script.name for script in all_scripts().values() if not isinstance(script, circuit_assay.Protocol)}
    text = re.sub(HOMONYMS, "", text, flags=re.MULTILINE)
    anywhere, quoted = (set(re.findall(form, text)) for form in (r"\w+", r"(?<=[\"'`])\w+(?=[\"'`])"))
    return sorted(names & (anywhere - PLAIN_WORDS | quoted))


def test_the_shared_code_names_no_metric_apart_from_migrations():
    files = (file for file in ROOT.glob("common/**/*.*") if file.suffix in (".py", ".html"))
    found = {str(file.relative_to(ROOT)): named for file in files if (named := metrics_named_in(file.read_text()))}
    assert found == {"common/evaluation/migrations.py": ["patching_map"]}
    assert metrics_named_in('find("steering")  # as pse does, by its faithfulness') == ["pse", "steering"]


def test_a_wheel_holds_the_files_that_the_cache_fingerprints(installed):
    package = installed / "circuit_assay"
    held = {file.relative_to(package) for pattern in ("*.py", "*.yaml") for file in package.rglob(pattern)}
    assert {file.relative_to(ROOT) for file in own_files()} == held - {Path("__init__.py"), Path("__main__.py")}


def test_a_copy_of_a_built_in_script_runs_as_a_users_own(on_chain, tmp_path):
    shutil.copy(ROOT / "protocols" / "metrics" / "faithfulness.py", tmp_path / "mine.py")
    subject = circuit_assay.experiment(model=on_chain[1], prompts=on_chain[-1], dtype="float64", heads="0.0,1.0,2.0")
    assert subject.measure(str(tmp_path / "mine.py"), n_null=0).value == near(1)


def test_no_two_classes_have_one_name():
    trees = [ast.parse(file.read_text()) for file in own_files() if file.suffix == ".py"]
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_benchmarks_import_only_names_that_exist():
    missing = [
        f"{file.name}: {alias.name}"
        for file in sorted((ROOT / "benchmarks").rglob("*.py"))
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith(("circuit_assay", "testbed."))
        for alias in node.names
        if not hasattr(__import__(node.module, fromlist=[alias.name]), alias.name)
    ]
    assert missing == []


def test_no_two_scripts_share_an_id():
    ids = [script.id.casefold() for script in all_scripts().values()]
    assert sorted(ids) == sorted(set(ids))
