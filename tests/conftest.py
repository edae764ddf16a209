import gc
import os
import shutil
from functools import cache

import pytest
import torch
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

import circuit_assay
from circuit_assay.common.cli.app import app
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.models.quiet import quiet
from circuit_assay.common.sweep.jobs import command_for
from testbed import ROOT, planted, tiny, tiny_vision
from tests.helpers import experiment, result_of

# The tests run in several processes, where more threads would only fight over the cores.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile(
    "quick",
    max_examples=25,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")

# `pytest -m quick` runs these files, but for their tests that download a model.
QUICK = """
    chat checkpoints discovery edits engine fair_null files foreign_files found_on interface manual mediation nli
    outputs overlap own_level probes prompt_files prompts results sentences sites stored task_files verdicts
"""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    quick = {f"test_{name}" for name in QUICK.split()}
    for item in items:
        if item.path.stem in quick and not item.get_closest_marker("hub"):
            item.add_marker("quick")
    # A worker takes a file at a time. The slowest go first and the quick ones last, so that all workers end together.
    slow = {item.path for item in items if item.get_closest_marker("hub")}
    items.sort(key=lambda item: (item.path not in slow, item.path.stem in quick))


@pytest.fixture(autouse=True, scope="module")
def frozen_heap():
    """The libraries make a million lasting objects, which the collector would search again and again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_unconfigure():
    gc.unfreeze()  # Extension modules would otherwise report their objects as leaked.


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    with quiet():
        return cache(lambda family: tiny.save(family, tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="session")
def vision_folder(tmp_path_factory, fixed_folders):
    @cache
    def saved(kind):
        fixed_folders[folder := tiny_vision.save(kind, tmp_path_factory.mktemp(kind))] = {}
        return folder

    return saved


@pytest.fixture(scope="session")
def tiny_model(tiny_folder):
    return cache(lambda family, dtype="float32": load_model(tiny_folder(family), dtype=dtype, device="cpu"))


@pytest.fixture(scope="session")
def fixed_folders():
    """The folders of models that no test changes, each with what has been loaded from it."""
    return {}


@pytest.fixture
def loaded_once(fixed_folders, monkeypatch):
    """Loading a tiny model takes longer than most tests of it, so those in the fixed folders are shared."""

    def load(name, check=None, **options):
        loaded, key = fixed_folders.get(str(name), {}), frozenset(options.items())
        if key not in loaded:
            loaded[key] = load_model(name, check=check, **options)
        elif check:
            check(loaded[key].interface)
        return loaded[key]

    monkeypatch.setattr("circuit_assay.common.models.loading.load_model", load)


@pytest.fixture
def brief_training(monkeypatch):
    """For tests that do not ask how good the result of a search is."""
    for name in ("_STEPS", "_DIRECTION_STEPS"):
        monkeypatch.setattr(f"circuit_assay.common.engine.gradients.subspaces.{name}", 4)


@pytest.fixture(scope="session")
def plant_folder(tmp_path_factory, fixed_folders):
    @cache
    def saved(build):
        fixed_folders[str(folder := build().save(tmp_path_factory.mktemp(build.__name__)))] = {}
        return folder

    return saved


@pytest.fixture(scope="session")
def plant(plant_folder):
    return cache(lambda build: load_model(plant_folder(build), dtype="float64"))


@pytest.fixture(scope="session")
def gpt2():
    return load_model("gpt2", device="cpu")


@pytest.fixture
def measure(plant):
    """A metric's result on a planted model."""

    def run(name, build, circuit, pairs=None, **settings):
        return result_of(name, experiment(plant(build), pairs or planted.pairs(), circuit, **settings))

    return run


@pytest.fixture
def cli(capsys, loaded_once):
    def call(*args):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            app([str(arg) for arg in args], prog_name="circuit-assay")
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def jobs_in_process(monkeypatch):
    """A sweep's jobs run in the test's process, and a shell gives the sweep their output and exit status."""

    def command(cell, logs):
        *_, name, spec = command_for(cell, logs)
        done = CliRunner().invoke(app, [name, spec], catch_exceptions=False)
        return ["sh", "-c", f'printf %s "$0"; exit {done.exit_code}', done.output, spec]

    monkeypatch.setattr("circuit_assay.common.sweep.local.command_for", command)
    monkeypatch.setattr("circuit_assay.common.sweep.local.POLL", 0.01)


@pytest.fixture
def on_chain(plant_folder, tmp_path):
    rows = [f"{pair.clean},{pair.twin},yes,no" for pair in planted.pairs()]
    (tmp_path / "cue.csv").write_text("\n".join(["clean,corrupt,answer,wrong_answer", *rows]))
    return "--model", plant_folder(planted.chain), "--dtype", "float64", "--prompts", tmp_path / "cue.csv"


@pytest.fixture
def on_neurons(on_chain, plant_folder):
    return "--model", plant_folder(planted.neurons), *on_chain[2:]


@pytest.fixture
def start(plant_folder, loaded_once):
    """The public `experiment`, on a planted model."""

    def call(build, heads="L0H0", **flags):
        defaults = {"model": plant_folder(build), "dtype": "float64", "prompts": planted.rows(), "heads": heads}
        return circuit_assay.experiment(**defaults | flags)

    return call


@pytest.fixture
def hub(plant_folder, tmp_path, monkeypatch):
    """The downloaded copy of a model lab/planted with two commits, offline."""
    repository = tmp_path / "hub" / "models--lab--planted"
    (repository / "refs").mkdir(parents=True)
    for branch, commit, build in (("early", "a" * 40, planted.shares), ("late", "b" * 40, planted.chain)):
        shutil.copytree(plant_folder(build), repository / "snapshots" / commit)
        (repository / "refs" / branch).write_text(commit)
    for name, value in (("HF_HUB_CACHE", str(tmp_path / "hub")), ("HF_HUB_OFFLINE", True)):
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        monkeypatch.setenv(name, str(value))
    return repository


@pytest.fixture
def checkout(tmp_path):
    """A copy of the source, to edit."""
    for name in ("common", "protocols", "circuits"):
        shutil.copytree(ROOT / name, tmp_path / "checkout" / name)
    for script in ROOT.glob("*.py"):
        shutil.copy(script, tmp_path / "checkout")
    return tmp_path / "checkout"


@pytest.fixture
def saved(tmp_path):
    def save(name, text):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("CIRCUIT_ASSAY_CACHE", str(folder))
    # Every result would look at all source files. The tests that edit those do so in a copy, with its own process.
    monkeypatch.setattr("circuit_assay.common.evaluation.running.fingerprints.is_edited", lambda: False)
    return folder
