"""A02 and A05 on a planted model that holds two variables in known directions."""

from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from circuit_assay import Site
from circuit_assay.common.experiment.inputs import PromptSpec
from circuit_assay.common.interventions import Source
from circuit_assay.common.prompts.pairs import Pair
from circuit_assay.common.tasks.task import Task, fill
from testbed import planted
from testbed.planted import CUE, D_HEAD, claim
from tests.helpers import experiment, near, result_of, verdict_of

WORDS = [f"n{number}" for number in range(24)]
OUTPUTS = {("on", "hot"): "yes", ("on", "cold"): "no", ("off", "hot"): "maybe", ("off", "cold"): "never"}


class Weather(Task):
    name, summary = "weather", ""
    strata = causal = ("cue", "heat")
    held_out = ("template", "word")

    def domains(self, encoder):
        templates = [f"{{cue}} {{heat}} {{word}} {filler}" for filler in planted.FILLERS[:8]]
        return {"template": templates, "cue": ["on", "off"], "heat": ["hot", "cold"], "word": WORDS}

    def render(self, values, encoder):
        twin = {**values, "cue": {"on": "off", "off": "on"}[values["cue"]]}
        (clean, positions), (corrupt, _) = fill(values["template"], values), fill(values["template"], twin)
        right = OUTPUTS[values["cue"], values["heat"]]
        return Pair(clean, corrupt, (right,), tuple(sorted(set(OUTPUTS.values()) - {right})), positions=positions)


def weather():
    """L0H0 and L0H1 fetch the two variables. L1H0 mixes them with a word's noise, in its first three channels."""
    noise = torch.randn(24, generator=torch.Generator().manual_seed(0)).tolist()
    tokens = {"hot": {"heat": 1}, "cold": {}, "maybe": {}, "never": {}} | {
        w: {"noise": n} for w, n in zip(WORDS, noise, strict=True)
    }
    model = planted.Planted(tokens=tokens).head(0, 0, "cue", "a", at=CUE).head(0, 1, "heat", "b", at=CUE + 1)
    model.head(0, 2, "noise", "c", at=CUE + 2)
    mixed = [({"a": 0.8, "b": -0.6}, {"x": 0.8, "y": -0.6}), ("c", "unread")]
    model.head(1, 0, {"a": 0.6, "b": 0.8}, {"x": 0.6, "y": 0.8}, also=mixed)
    for (cue, heat), token in OUTPUTS.items():
        x, y = (4 if cue == "on" else -4), (4 if heat == "hot" else -4)
        model.logit(token, {"x": x, "y": y, "one": -(x + y) / 2})
    return model


def truth(mixer="L1H0", fetchers="L0H0,L0H1"):
    circuit = claim({"fetch": fetchers, "mix": mixer}, "fetch -> mix v", "mix -> logits", position="end")
    circuit["roles"]["mix"] |= {"variable": ["cue", "heat"]}
    return circuit


@pytest.fixture
def on_weather(plant):
    """The held-out words and templates make 48 prompts. The search for a 49th would take seconds."""
    prompts = PromptSpec.of(Weather())
    return lambda circuit, **settings: experiment(plant(weather), prompts, circuit, n_prompts=48, **settings)


@pytest.mark.parametrize("backend", ["fast", "hooks"])
def test_das_recovers_the_planted_direction(on_weather, start, tmp_path, backend):
    result = result_of("das_iia", on_weather(truth(), save_subspaces=str(tmp_path), backend=backend))
    assert (result.value, result.quantities["rank"]) == (near(1), 1)
    direction = load_file(tmp_path / "weather_cue.safetensors")["layer_1"][:, 0]
    # Only the first two channels are read, so only there is the direction fixed.
    assert abs(direction[:2] @ torch.tensor([0.6, 0.8])) / direction[:2].norm() > 0.95
    assert direction[:2].norm() > 0.7
    assert direction[D_HEAD:].abs().max() == 0
    # The file can be given back as a claim. Its twins change the cue alone, which lies along (0.6, 0.8).
    flags = {"vector": result.quantities["saved_to"], "site": "blocks.*.attn.hook_z", "at": "end", "n_null": 0}
    pairs = [Weather().render(example.variables, None) for example in on_weather(truth()).examples]
    rows = [{"clean": p.clean, "corrupt": p.twin, "answer": p.answers, "wrong_answer": p.wrong_answers} for p in pairs]
    again = start(weather, None, prompts=rows, backend=backend, **flags)
    carried = float(direction[:2].double() @ torch.tensor([0.6, 0.8]).double()) ** 2
    assert again.measure("mediation_v2").value == pytest.approx(carried, abs=0.1) and len(again.units) == 1


@pytest.mark.parametrize("heads", ["L1H3", "L0H1,L0H2"])
def test_das_finds_nothing_where_the_variable_is_not(on_weather, heads):
    assert result_of("das_iia", on_weather(claim({"mix": heads}, variable="cue", position="end"))).value == 0


def test_two_variables_in_one_head_are_set_independently(on_weather):
    assert result_of("multi_axis_iia", on_weather(truth())).value == near(1)
    only_cue = claim({"mix": "L0H0"}, variable=["cue", "heat"], position="end")
    found = result_of("multi_axis_iia", on_weather(only_cue)).quantities["iia_per_axis"]
    assert (found["cue"], found["heat"]) == near((1, 0))


@pytest.mark.parametrize("name", ["iia_variants", "counterfactual_consistency", "corrupt_restore"])
def test_the_mixing_head_decides_the_answer_and_an_idle_one_does_not(on_weather, name):
    assert (result_of(name, on_weather("L1H0")).value, result_of(name, on_weather("L1H3")).value) == near((1, 0))


def test_swapping_a_part_gives_only_some_counterfactuals(on_weather):
    assert 0.1 < result_of("iia_variants", on_weather("L0H0")).value < 0.7


def test_noise_is_the_same_in_any_batch_and_on_both_back_ends(tiny_model):
    one, other = (
        experiment(tiny_model("llama"), "ioi", "L0H0", n_prompts=6, **settings)
        for settings in ({"batch_size": 1}, {"backend": "hooks"})
    )
    assert abs(one.noisy(3).score.values - one.clean.score.values).min() > 1e-3
    assert one.noisy(3).score.values == pytest.approx(other.noisy(3).score.values, abs=3e-4)


@pytest.mark.parametrize(
    "name", ["counterfactual_consistency", "intermediate_state_prediction", "operation_specification"]
)
def test_fast_equals_hooks_on_a_random_model(tiny_model, name):
    circuit = claim({"a": "L0H1,L1H2", "b": "L2H0,L2H3"}, "a -> b", position="s2", attends_to="io", copies="io")
    circuit["roles"]["b"]["position"] = "end"
    fast, hooks = (
        result_of(name, experiment(tiny_model("neox"), "ioi", circuit, n_prompts=24, backend=backend)).quantities
        for backend in ("fast", "hooks")
    )
    assert fast
    for key, value in fast.items():
        assert value == pytest.approx(hooks[key], abs=2e-3), key


def test_a_donor_of_another_wording_is_read_at_its_own_label(tiny_model):
    """With every head and the embedding from a longer text, the last token gives that text's score."""
    short, long = (Pair(text, text, ("Mary",), ("John",)) for text in ("When Anna gave", "When Anna and Paul went to"))
    base, donor = (
        experiment(tiny_model("gpt2"), [pair, replace(pair, answers=("Lucy",))], "L0H0") for pair in (short, long)
    )
    everything = (Site(node, "end") for node in base.graph.senders)
    swapped = base.clean.patch(everything, Source(donor.engine.clean.texts))
    assert swapped.score.values == near(donor.clean.score.values)


def test_path_patching_follows_the_claimed_input(measure):
    def lost(inputs):
        return measure("path_patching", planted.chain, claim({"a": "L0H0", "b": "L1H0"}, f"a -> b {inputs}")).value

    assert (lost("v"), lost("q k")) == near((1, 0))


def two_senders():
    """L1H0 passes on the sum of L0H0's three quarters and L0H1's quarter."""
    model = planted.Planted().head(0, 0, "cue", {"a": 0.75}, at=CUE).head(0, 1, "cue", {"a": 0.25}, at=CUE)
    return model.head(1, 0, "a", "out")


@pytest.mark.parametrize(
    ("senders", "r2"), [("L0H0,L0H1", 1), ("L0H0", 1 - 0.25**2), ("L0H1", 1 - 0.75**2), ("L0H5", 0)]
)
def test_intermediate_states(measure, senders, r2):
    assert measure(
        "intermediate_state_prediction", two_senders, claim({"a": senders, "b": "L1H0"}, "a -> b")
    ).value == near(r2)


def test_heads_follow_their_attention_rule_and_not_another(on_weather):
    def share(first, second):
        roles = {"a": {"heads": "L0H0", "attends_to": first}, "b": {"heads": "L0H1", "attends_to": second}}
        return result_of("operation_specification", on_weather({"roles": roles})).value

    assert (share("cue", "heat"), share("cue", "word"), share("heat", "cue")) == (1, 0.5, 0)


def copier():
    model = planted.Planted().head(0, 0, "cue", "said", at=CUE).head(0, 1, "cue", {"said": -0.5}, at=CUE)
    return model.logit("on", "said")


@pytest.mark.parametrize(
    ("heads", "rule", "share"), [("L0H0", "copies", 1), ("L0H1", "copies", 0), ("L0H1", "suppresses", 1)]
)
def test_copying_rules(measure, heads, rule, share):
    assert measure("operation_specification", copier, claim({"a": heads}, **{rule: "cue"})).value == share


def test_held_out_prediction(on_weather):
    assert result_of("held_out_prediction", on_weather(truth())).value == near(1)
    assert result_of("held_out_prediction", on_weather(truth("L1H3"))).value == near(0)


def all_alike():
    """Any one head of layer 0 is enough."""
    model = planted.Planted()
    for index in range(planted.HEADS):
        model.head(0, index, "cue", "a", at=CUE)
    return model.relu(1, "a", "out").relu(1, {"a": 1, "one": -1}, {"out": -1})


@pytest.mark.parametrize(
    ("build", "heads", "value"), [(planted.shares, "L0H0", 1), (all_alike, "L0H0", 0), (planted.shares, "L1H1", 0)]
)
def test_replacement(measure, build, heads, value):
    assert measure("replacement_test", build, heads).value == near(value)


def test_only_real_steps_count(measure):
    roles = {"a": "L0H0", "b": "L1H0", "c": "L2H0"}
    result = measure("procedure_specification", planted.chain, claim(roles, "a -> b", "b -> c", "a -> c"))
    assert result.quantities["counts_per_pathway"] == {"a -> b": True, "b -> c": True, "a -> c": False}


def test_composition_needs_every_true_link(measure):
    roles = {"a": "L0H0", "b": "L1H0", "c": "L2H0"}
    right, wrong = (claim(roles, "a -> b", last) for last in ("b -> c", "a -> c"))
    assert [measure("composition_test", planted.chain, circuit).value for circuit in (right, wrong)] == near([1, 0])


@pytest.mark.parametrize(
    ("build", "gate"),
    [
        (planted.conjunction, "AND"),
        (planted.redundancy, "OR"),
        (planted.shares, "ADD"),
        (planted.suppressed, "inhibitory"),
        (planted.chain, "none"),
    ],
)
def test_gates(measure, build, gate):
    result = measure("logic_gates", build, claim({"a": "L0H0", "b": "L1H1"}, "a -> b"))
    assert (result.quantities["gate_per_pathway"], result.value) == ({"a -> b": gate}, gate != "none")


@pytest.mark.parametrize("name", ["a02", "a05"])
def test_the_protocols_pass_the_truth_and_fail_idle_heads(on_weather, name):
    circuits = truth(), truth("L1H3", "L0H4,L0H5")
    for circuit in circuits:
        circuit["roles"]["fetch"]["attends_to"] = ["cue", "heat"]
    assert [verdict_of(name, on_weather(circuit)).verdict for circuit in circuits] == ["pass", "fail"]
