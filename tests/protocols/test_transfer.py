"""One claim in several models, and a circuit in another model than its own."""

import json
import weakref

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from transformers import AutoModelForCausalLM, AutoTokenizer

import circuit_assay
from circuit_assay.common.models import loading
from circuit_assay.protocols.studies.transfer.lineup import training_steps
from testbed import planted, toys
from testbed.dictionaries import saelens
from testbed.planted import CUE, FILLERS, Planted, chain, shares
from tests.helpers import near


def idle():
    return Planted()


def moved():
    """The gap is half that of `shares`. L0H0 carries 20% of it, and L1H1 the rest."""
    return Planted().head(0, 0, "cue", {"out": 0.1}, at=CUE).head(1, 1, "cue", {"out": 0.4}, at=CUE)


def backwards():
    return Planted().head(0, 0, "cue", {"out": -1}, at=CUE)


def shallow():
    return Planted(layers=2).head(0, 0, "cue", "out", at=CUE)


def other_ids():
    return Planted(tokens={"extra": {}}).head(0, 0, "cue", "out", at=CUE)


def wider_mlps():
    return Planted(layers=2, n_neurons=64).head(0, 0, "cue", "out", at=CUE)


def loaded(folder):
    return AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)


def column(result, name):
    return list(result.quantities[f"{name}_per_model"].values())


@pytest.fixture
def transfer(plant_folder):
    def call(*builds, **flags):
        defaults = {"prompts": planted.rows(), "dtype": "float64"} | ({} if "circuit" in flags else {"heads": "L0H0"})
        return circuit_assay.transfer(list(map(plant_folder, builds)), **defaults | flags)

    return call


def test_each_model_gets_its_planted_values_and_its_difference_from_the_first(transfer):
    result = transfer(shares, planted.redundancy, planted.conjunction, moved)
    assert column(result, "gap") == near([4, 4, 4, 2])
    assert column(result, "necessity") == near([0.6, 0, 1, 0.2])
    assert column(result, "faithfulness") == near([0.6, 1, 0, 0.2])
    assert column(result, "gap_change") == near([0, 0, -2])
    assert column(result, "necessity_change") == near([-0.6, 0.4, -0.4])
    assert (result.value, result.outcome) == (near(-0.4), "report")
    assert list(result.to_frame("model").faithfulness_ci_low) == near([0.6, 1, 0, 0.2])


def test_differences_are_paired_over_prompts():
    """The gaps vary much from prompt to prompt, and nearly alike in the two models."""
    sizes = np.random.default_rng(0).uniform(0.2, 2, (2, 12))
    sizes[1] = sizes[0] + sizes[1] / 20
    builds = [Planted(tokens={w: {"cue": s} for w, s in zip(FILLERS, own, strict=True)}) for own in sizes]
    vocabulary = builds[0].vocabulary
    rows = [
        {"clean": [0, vocabulary.index(w), 1], "corrupt": [0, 5, 1], "answer": 2, "wrong_answer": 3} for w in FILLERS
    ]
    models = [build.head(0, 0, "cue", "out", at=CUE).model for build in builds]
    result = circuit_assay.transfer(models, prompts=rows, heads="L0H0").to_dict()["results"][0]
    assert list(result["quantities"]["gap_per_model"]) == ["GPT2LMHeadModel (1)", "GPT2LMHeadModel (2)"]
    (bounds,) = result["intervals"]["gap_change_per_model"].values()
    assert bounds == pytest.approx(stats.ttest_rel(4 * sizes[1], 4 * sizes[0]).confidence_interval(), abs=0.02)
    assert np.ptp(result["intervals"]["gap_per_model"]["GPT2LMHeadModel (1)"]) > 10 * np.ptp(bounds)


@pytest.mark.parametrize("failing", [idle, backwards])
def test_a_model_that_does_not_do_the_task_gets_no_share_and_the_others_keep_theirs(transfer, plant_folder, failing):
    result = transfer(shares, failing, moved)
    assert column(result, "necessity") == [near(0.6), None, near(0.2)]
    assert column(result, "faithfulness") == [near(0.6), None, near(0.2)]
    assert (column(result, "faithfulness_change"), result.value) == ([None, near(-0.4)], near(-0.4))
    assert any(w.startswith(f"{plant_folder(failing)}: ") and "no necessity" in w for w in result.warnings)
    first = transfer(failing, shares)
    assert (first.outcome, column(first, "faithfulness")) == ("not_applicable", [None, near(0.6)])
    assert [text.get_text() for text in first.plot().axes[1].texts] == ["does not do the task"]


def test_other_levels_transfer(transfer):
    edges = transfer(chain, shares, circuit={"edges": planted.CHAIN_EDGES})
    assert column(edges, "faithfulness") == near([1, 0])

    def other_neurons():
        model = Planted(layers=2, n_neurons=48).head(0, 0, "cue", "a", at=CUE)
        return model.relu(0, "a", {"b": 0.4}).relu(0, "a", {"b": 0.6}).relu(1, "b", "out")

    neurons = transfer(planted.neurons, other_neurons, circuit={"neurons": ["L0N0", "L1N0"]})
    assert column(neurons, "faithfulness") == near([0.75, 0.4])
    direction = transfer(shares, moved, heads=None, vector=shares().vector("out"), site="blocks.1.hook_resid_pre")
    assert column(direction, "necessity") == near([0.6, 0.2])


def test_a_circuit_is_discovered_in_the_first_model_and_tested_on_the_same_other_prompts(transfer):
    report = transfer(shares, moved, circuit="auto", faithfulness=0.5).to_dict()
    (result,), (circuit,) = report["results"], report["config"]["circuits"].values()
    assert (circuit["heads"], result["n_prompts"], result["value"]) == (["L0H0"], 12, near(-0.4))
    assert "other_model" not in result["warning_codes"]


@pytest.mark.parametrize(
    ("builds", "flags", "message"),
    [
        ((shares, shallow), {}, "2 layers of 8 heads.*3 layers of 8 heads"),
        ((shares, other_ids), {}, "different tokens"),
        ((planted.neurons, wider_mlps), {"circuit": {"neurons": ["L0N0"]}}, "128 neurons"),
        ((shares,), {}, "at least two"),
        ((shares, shares), {}, "listed twice"),
        ((shares, moved), {"model": "distilgpt2"}, "--model and --models"),
        ((shares, moved), {"circuit": {"heads": ["L0H0"], "model": "lab/absent"}}, "--any-model"),
    ],
)
def test_models_that_cannot_be_compared_are_refused(transfer, builds, flags, message):
    with pytest.raises(ValueError, match=message):
        transfer(*builds, **flags)


def test_another_bos_is_refused_before_discovery_and_can_be_left_out(plant_folder, monkeypatch):
    models = [loaded(plant_folder(build)) for build in (shares, moved)]
    models[1][1].bos_token = "w11"
    monkeypatch.setattr("circuit_assay.common.evaluation.running.claims.discover_apart", None)
    with pytest.raises(ValueError, match=r"with <s> and .* with w11.*--no-bos"):
        circuit_assay.transfer(models, prompts=planted.rows(), bos=True)
    rows = [row | {side: f"? {row[side]}" for side in ("clean", "corrupt")} for row in planted.rows()]
    assert circuit_assay.transfer(models, prompts=rows, heads="L0H0", bos=False).value == near(-0.4)


@pytest.mark.parametrize("flags", [{}, {"backend": "hooks"}, {"circuit": "auto"}], ids=str)
def test_one_model_is_in_memory_at_a_time(transfer, monkeypatch, flags):
    weights, alive, load = [], [], loading.load_model

    def watched(*args, **options):
        alive.append(sum(reference() is not None for reference in weights))
        model = load(*args, **options)
        weights.append(weakref.ref(next(model.own.parameters())))
        return model

    monkeypatch.setattr(loading, "load_model", watched)
    transfer(shares, idle, moved, **flags)
    assert len(alive) >= 3 and not any(alive)


@pytest.fixture
def on_steps(hub, on_chain):
    for step, commit in (("step0", "a"), ("step1000", "b")):
        (hub / "refs" / step).write_text(commit * 40)
    return "transfer", "--model", "lab/planted", *on_chain[2:], "--heads", "L0H0", "--revisions"


def test_revisions_are_stored_shown_drawn_and_repeated_at_their_commits(cli, on_steps, hub, tmp_path):
    out, figure, page, table = (tmp_path / name for name in ("t.json", "t.svg", "t.html", "t.csv"))
    status, shown, _ = cli(*on_steps, "step0,step1000", "--out", out, "--plot", figure)
    assert (status, "0.400 [0.400, 0.400]" in shown, "training step" in figure.read_text()) == (0, True, True)
    assert cli("report", out, "--html", page, "--csv", table)[:2] == (0, shown)
    assert "difference from step0" in page.read_text() and "training step" in page.read_text()
    rows = pd.read_csv(table).query("quantity == 'faithfulness_per_model'")
    assert dict(zip(rows["item"], rows["value"], strict=True)) == near({"step0": 0.6, "step1000": 0})

    (hub / "refs" / "step0").write_text("b" * 40)
    assert cli("rerun", out, "--check")[0] == 0
    stored = json.loads(out.read_text())
    stored["results"][0]["quantities"]["necessity_per_model"]["step0"] = 0.5
    out.write_text(json.dumps(stored))
    status, said, _ = cli("rerun", out, "--check")
    assert (status, "the necessity in step0 was 0.500 and is 0.600" in said) == (1, True)


def test_a_revision_that_cannot_be_loaded_does_not_lose_the_others(cli, on_steps):
    status, printed, _ = cli(*on_steps, "step0,step5,step1000", "--json")
    (result,) = json.loads(printed)["results"]
    assert (status, list(result["quantities"]["necessity_per_model"].values())) == (3, [near(0.6), None, near(1)])
    assert any(warning.startswith("step5: Cannot load") for warning in result["warnings"])


def test_no_model_is_overwritten(cli, on_chain, plant_folder):
    models, config = f"{plant_folder(shares)},{plant_folder(moved)}", f"{plant_folder(moved)}/config.json"
    status, _, error = cli("transfer", "--models", models, *on_chain[2:], "--heads", "L0H0", "--out", config)
    assert (status, "would overwrite" in error) == (2, True)


def test_models_in_memory_go_by_their_labels_and_cannot_be_repeated(plant_folder, cli, saved):
    models = {"step8000": loaded(plant_folder(shares)), "step512": loaded(plant_folder(moved))}
    result = circuit_assay.transfer(models, prompts=planted.rows(), heads="L0H0")
    curve = result.plot().axes[0].containers[1].lines[0]
    assert (list(curve.get_xdata()), list(curve.get_ydata())) == ([512, 8000], near([0.2, 0.6]))
    assert "difference from step8000" in result._repr_html_()
    status, _, error = cli("rerun", saved("t.json", json.dumps(result.to_dict())))
    assert (status, "from Python" in error) == (2, True)


def test_only_the_steps_of_one_run_make_a_curve():
    assert training_steps(["run/checkpoint-500", "run/checkpoint-20"]) == {
        "run/checkpoint-500": 500,
        "run/checkpoint-20": 20,
    }
    others = ["step1", "main"], ["stage1-step9", "stage2-step1"], ["a@step1", "b@step2"]
    assert list(map(training_steps, others)) == [{}, {}, {}]


@pytest.fixture
def of_shares(saved, plant_folder):
    return saved("c.yaml", f"model: {plant_folder(shares)}\nheads: [L0H0]")


def test_another_models_circuit_needs_the_flag_whatever_is_cached(cli, on_chain, of_shares, tmp_path):
    command = "run", "mediation_v2", *on_chain, "--circuit", of_shares, "--n-null", 0
    assert cli(*command, "--any-model", "--out", tmp_path / "r.json")[0] == 0
    (result,) = json.loads((tmp_path / "r.json").read_text())["results"]
    assert (result["value"], result["warning_codes"]) == (near(1), ["other_model"])
    assert "not checked" not in result["warnings"][0]
    assert cli("rerun", tmp_path / "r.json", "--check")[0] == 0
    status, _, error = cli(*command)
    assert (status, "--any-model" in error) == (2, True)
    assert cli("export", *on_chain[:2], "--circuit", of_shares, "--any-model")[0] == 0


def test_a_result_is_repeated_in_another_model_with_the_flag(cli, on_chain, of_shares, plant_folder, tmp_path):
    out = tmp_path / "r.json"
    cli("run", "faithfulness", "--model", plant_folder(shares), *on_chain[2:], "--circuit", of_shares, "--out", out)
    assert cli("rerun", out, "--model", plant_folder(moved))[0] == 2
    assert "is 0.200" in cli("rerun", out, "--model", plant_folder(moved), "--any-model")[1]


def test_a_sweep_takes_the_flag(cli, on_chain, of_shares, plant_folder, tmp_path, jobs_in_process):
    models = f"{plant_folder(shares)},{plant_folder(moved)}"
    flags = "--metrics", "faithfulness", "--circuit", of_shares, "--n-null", 0, "--out-dir", tmp_path / "sweep"
    status, _, error = cli("sweep", "--models", models, *on_chain[2:], *flags, "--any-model")
    assert status == 0, error
    results = [json.loads(file.read_text())["results"][0] for file in (tmp_path / "sweep").glob("*.json")]
    found = sorted((result["value"], "other_model" in result["warning_codes"]) for result in results)
    assert found == [(near(0.2), True), (near(0.6), False)]


def test_the_flag_does_not_admit_another_shape(start, of_shares):
    with pytest.raises(ValueError, match="only for models of one shape"):
        start(shallow, None, circuit=of_shares, any_model=True)
    unknown = start(shallow, None, circuit={"heads": ["L0H0"], "model": "lab/absent"}, any_model=True, n_null=0)
    assert "was not checked" in unknown.measure("mediation_v2").warnings[0]
    assert unknown.with_circuit("L0H0").measure("mediation_v2").warnings == []


def test_a_circuit_that_is_mended_in_another_model_is_written_for_that_one(start, of_shares, tmp_path):
    start(moved, None, circuit=of_shares, any_model=True).measure("diagnose", repair=tmp_path / "mended.yaml")
    assert start(moved, None, circuit=tmp_path / "mended.yaml", n_null=0).measure("faithfulness").value == near(1)


def test_a_model_in_memory_is_checked_by_its_name(plant_folder, of_shares):
    def codes(build, **flags):
        model, tokenizer = loaded(plant_folder(build))
        flags |= {"model": model, "tokenizer": tokenizer, "prompts": planted.rows(), "circuit": of_shares, "n_null": 0}
        return circuit_assay.run("mediation_v2", **flags)["results"][0]["warning_codes"]

    assert (codes(shares), codes(chain, any_model=True)) == ([], ["other_model"])
    with pytest.raises(ValueError, match="any_model=True"):
        codes(chain)


def test_a_nameless_model_takes_its_own_circuit_and_no_other_models():
    rows = [
        {"clean": [0, 1, a, b], "corrupt": [0, 2, a, b], "answer": 0, "wrong_answer": 1}
        for a in (3, 4, 5)
        for b in (6, 7, 8)
    ]
    flags = {"model": toys.planted_relay(), "prompts": rows}
    circuit = circuit_assay.discover(**flags)
    (result,) = circuit_assay.run("mediation_v2", **flags, circuit=circuit, n_null=0)["results"]
    assert (result["value"], "other_model" in result["warning_codes"]) == (near(1), False)
    with pytest.raises(ValueError, match="--any-model"):
        circuit_assay.run("mediation_v2", **flags, circuit=circuit | {"model": "lab/absent"})


@pytest.mark.parametrize("flags", [{"tasks": "ioi,sva"}, {"tasks": "ioi", "level": "nodes"}], ids=str)
def test_each_models_values_are_those_that_it_gives_alone(tiny_folder, tmp_path, flags):
    model, tokenizer = loaded(tiny_folder("llama"))
    model.model.layers[1].self_attn.o_proj.weight.data *= 2
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    models, flags = (
        [tiny_folder("llama"), str(tmp_path)],
        flags | {"heads": "L0H1,L1H0", "n_prompts": 12, "score": "kl"},
    )
    together = circuit_assay.run("transfer", models=models, **flags)["results"]
    for name in models:
        alone = circuit_assay.run("faithfulness", model=name, n_null=0, **flags)["results"]
        for one, other in zip(together, alone, strict=True):
            assert other["value"] is not None
            assert one["quantities"]["faithfulness_per_model"][name] == near(other["value"])
            assert one["intervals"]["faithfulness_per_model"][name] == near(other["ci"])


def test_prompts_with_no_twins_and_features_transfer(transfer, tmp_path):
    rows = [{key: row[key] for key in ("clean", "answer", "wrong_answer")} for row in planted.rows(planted.both_ways())]
    assert column(transfer(shares, moved, prompts=rows, twins="none"), "necessity") == near([0.6, 0.2])
    weights = shares().dictionary([("out", {"out": 0.5}), ("out", {"out": 0.5})])
    saelens(tmp_path, "blocks.1.hook_resid_pre", weights=weights)
    features = transfer(shares, moved, heads="d/0", dictionary={"d": tmp_path})
    assert column(features, "necessity") == near([0.3, 0.1])
