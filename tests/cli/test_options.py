"""A metric's keyword parameters are its flags, wherever a metric can be run."""

import json
from pathlib import Path
from typing import Annotated, Literal

import pytest

import circuit_assay
from circuit_assay import Option, Protocol, above, load_metric, metric
from testbed import planted
from tests.helpers import near

# On the planted chain, L0H0 carries the whole effect, so the value is the factor.
SCRIPT = '''
from __future__ import annotations
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from circuit_assay import Option, metric

if TYPE_CHECKING:
    from circuit_assay import Experiment


@metric("scaled", null=None)
def measure(
    experiment: Experiment,
    factor: Annotated[float, Option("What the effect is multiplied by.", within=(0, 10))] = 2,
    negate=False,
    plus: tuple[int, ...] = (),
    table: Path | None = None,
    log: Annotated[Path | None, Option(kind="output_file")] = None,
):
    """The effect, scaled"""
    if log:
        log.write_text("ran")
    offset = sum(plus) + (float(table.read_text()) if table else 0)
    return experiment.noising(experiment.sites()) * factor * (-1 if negate else 1) + offset
'''


@pytest.fixture
def scaled(cli, on_chain, saved):
    script = saved("scaled.py", SCRIPT)

    def run(*flags):
        status, out, err = cli("run", script, *on_chain, "--heads", "L0H0", "--json", *flags)
        return json.loads(out) if status == 0 else err

    return run


def value_of(report):
    return report["results"][0]["value"]


def test_parameters_become_flags_and_are_stored(scaled, cli, tmp_path):
    assert value_of(scaled()) == near(2)
    report = scaled("--factor", "3", "--negate", "--plus", "10,20", "--plus", "100")
    assert value_of(report) == near(127)
    assert [report["config"][key] for key in ("factor", "negate", "plus", "table")] == [3, True, [10, 20, 100], None]
    assert "What the effect is multiplied by." in cli("run", tmp_path / "scaled.py", "--help")[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--factor", "11"), "--factor is 11.0. Give a number from 0 to 10."),
        (("--factor", "nan"), "--factor is nan"),
        (("--plus", "one"), "plus: Input should be a valid integer"),
        (("--method", "kramar"), "No such option"),
    ],
)
def test_a_wrong_value_is_refused(scaled, flags, message):
    assert message in scaled(*flags)


def test_the_cache_follows_the_values_and_the_content_of_named_files(cli, on_chain, saved):
    def run(*flags):
        command = "run", "compare", *on_chain, "--heads", "L0H0,L1H0,L2H0", "--json", *flags
        report = json.loads(cli(*command)[1])
        return value_of(report), report["provenance"]["cached_results"]

    other = saved("other.yaml", "heads: [L0H0]")
    assert [run("--against", other), run("--against", other)] == [(near(1), 0), (near(1), 1)]
    assert run("--against", "L1H0") == (near(1), 0)
    other.write_text("heads: [L0H0, L1H0, L2H0]")
    assert run("--against", other) == (near(0), 0)


def test_an_option_at_its_default_asks_the_same_question(cli, on_chain):
    command = "run", "mediation_v2", *on_chain, "--heads", "L0H0", "--n-null", 0, "--json"
    reports = [json.loads(cli(*command, *flags)[1]) for flags in ((), ("--ablation", "twin"))]
    assert [report["provenance"]["cached_results"] for report in reports] == [0, 1]


def test_a_script_reads_the_file_that_an_option_names(scaled, saved):
    assert value_of(scaled("--table", saved("table.txt", "10"))) == near(12)


def test_an_output_is_always_written_and_replaces_no_input(scaled, tmp_path, on_chain):
    for _ in range(2):
        assert value_of(scaled("--log", tmp_path / "log.txt")) == near(2)
        (tmp_path / "log.txt").unlink()
    assert "would overwrite a file that this command reads" in scaled("--log", on_chain[-1])
    assert "would overwrite another file" in scaled("--log", tmp_path / "x", "--out", tmp_path / "x")


def test_rerun_repeats_the_values_and_writes_nothing(scaled, cli, saved, tmp_path):
    stored = saved("r.json", json.dumps(scaled("--factor", "4", "--plus", "1,2", "--log", tmp_path / "log.txt")))
    (tmp_path / "log.txt").unlink()
    assert value_of(json.loads(cli("rerun", stored, "--script", tmp_path / "scaled.py", "--json")[1])) == near(7)
    assert not (tmp_path / "log.txt").exists()


def test_rerun_gives_a_later_option_its_own_default_and_not_a_built_in_one(scaled, cli, saved):
    stored = saved("r.json", json.dumps(scaled()))
    later = saved("later.py", SCRIPT.replace("factor", "top_k"))
    assert json.loads(stored.read_text())["config"]["top_k"] == 5
    assert value_of(json.loads(cli("rerun", stored, "--script", later, "--json")[1])) == near(2)


def test_a_value_may_be_too_long_for_a_path(cli, on_chain):
    many = "L1H0," + " " * 300 + "L2H0"
    status, out, _ = cli("run", "compare", *on_chain, "--heads", "L1H0,L2H0,L0H0", "--against", many, "--json")
    assert (status, json.loads(out)["results"][0]["quantities"]["n_shared"]) == (0, 2)


@pytest.mark.usefixtures("jobs_in_process")
def test_a_sweep_takes_the_options_of_a_users_script_from_its_grid(cli, on_chain, saved, tmp_path):
    grid = {"models": [on_chain[1]], "metrics": [str(saved("scaled.py", SCRIPT))], "flags": {"factor": 3, "plus": [1]}}
    cli("sweep", saved("g.json", json.dumps(grid)), *on_chain[2:], "--heads", "L0H0", "--out-dir", tmp_path / "s")
    assert [value_of(json.loads(file.read_text())) for file in (tmp_path / "s").glob("*.json")] == [near(4)]


def test_a_shared_flag_reaches_only_the_metrics_that_have_its_value(start):
    @metric(null=None)
    def first(experiment, way: Literal["one", "two"] = "one"):
        return experiment.noising(experiment.sites()) * {"one": 1, "two": 2}[way]

    @metric(null=None)
    def second(experiment, way: Literal["three", "four"] = "three"):
        return experiment.noising(experiment.sites()) * {"three": 3, "four": 4}[way]

    both, subject = Protocol("both", None, [(first, above(0)), (second, above(0))]), start(planted.chain)
    for way, expected in ((None, [1, 3]), ("two", [2, 3]), ("four", [1, 4])):
        report = subject.measure(both, way=way).to_dict()
        assert ([result["value"] for result in report["results"]], report["config"]["way"]) == (near(expected), way)
    with pytest.raises(ValueError, match="Unknown way 'five'"):
        subject.measure(both, way="five")


def test_the_random_circuits_get_the_same_values(start):
    seen = []

    def noted(experiment, depth=1):
        seen.append(depth)
        return experiment.noising(experiment.sites())

    start(planted.chain, n_null=5).measure(noted, depth=3)
    assert len(seen) > 5 and set(seen) == {3}


def test_checks_refuse_a_value_before_the_metric_runs(start):
    def even(value, settings, metrics):
        if value % 2:
            raise ValueError("give an even number")

    def inside(layer, experiment):
        if layer >= experiment.graph.n_layers:
            raise ValueError("the model has no such layer")

    def never(experiment, layer: Annotated[int, Option(check=even, fits=inside)] = 0):
        pytest.fail("it ran")

    for layer, message in ((1, "--layer: give an even number"), (40, "--layer: the model has no such layer")):
        with pytest.raises(ValueError, match=message):
            start(planted.chain).measure(never, layer=layer)


def test_parameters_that_cannot_be_flags_keep_their_defaults(start):
    def own(experiment, seed=7, weights={"a": 3}, _hidden=1, helper=max, path: Path = Path("x")):  # noqa: B006
        return experiment.noising(experiment.sites()) * helper(seed, weights["a"], _hidden)

    assert metric(own).flags.keys() - load_metric("cate").flags.keys() == {"path"}
    assert start(planted.chain, seed=1, n_null=0).measure(own).value == near(7)


def test_a_metric_is_loaded_by_any_of_its_names_and_called_with_options(start):
    names = "mediation_v2", "C5v2", "05_mediation_v2", "05_mediation_v2.py"
    assert {load_metric(name).name for name in names} == {"mediation_v2"}
    assert load_metric("cate") is load_metric("protocols.metrics.cate")
    subject, inner = start(planted.chain, n_null=0), load_metric("patching_map")
    assert subject.measure(lambda experiment: inner(experiment, sites="heads")).quantities["sites"] == "heads"
    assert subject.measure(lambda experiment: inner(experiment)).quantities["sites"] == "resid"
    with pytest.raises(ValueError, match="Unknown metric 'a06'"):
        circuit_assay.load_metric("a06")
