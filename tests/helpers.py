"""Sets up experiments without the command line."""

import random

import numpy as np
import pytest
import torch

from circuit_assay import Fill, Site
from circuit_assay.common.circuits.circuit import Circuit
from circuit_assay.common.circuits.files import from_heads_flag
from circuit_assay.common.circuits.schema import from_document
from circuit_assay.common.engine.gradients.edges import edge_summary
from circuit_assay.common.evaluation.evaluate import evaluate
from circuit_assay.common.evaluation.keywords import by_flag, settings_from
from circuit_assay.common.evaluation.null import further_values
from circuit_assay.common.evaluation.running.claims import choose_claim
from circuit_assay.common.evaluation.scripts import all_scripts, find_script
from circuit_assay.common.evaluation.verdicts import judged, judged_alone, verdict
from circuit_assay.common.experiment.inputs import PromptSpec
from circuit_assay.common.experiment.setup import fitted, set_up
from circuit_assay.common.prompts.pairs import Pair
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import Settings
from circuit_assay.common.stats.estimates import prepare
from circuit_assay.common.tasks import find_task

MIXED = [
    Pair("When Mary and John went", "When Anna and Paul went", ("Mary",), ("John",), "a", {"name": 1}),
    Pair("When Lucy and Mark went", "When Kate and Eric went", ("Lucy",), ("Mark",), "a", {"name": 1}),
    Pair("When Amy and Tom went", "When Amy and Ben went", ("Amy", "Ben"), ("Tom",), "a", {"name": 3}),
    Pair(
        "When Jane and Adam went to the store and the park Adam gave a ring to",
        "When Jane and Adam went to the store and the park Ruth gave a ring to",
        ("Jane",),
        ("Adam",),
        positions={"name": 11},
    ),
    Pair(
        "When Emma gave a book to", "When Luke gave a book to", ("John Smith",), ("John Doe", "Mary"), None, {"name": 1}
    ),
]


def settings_with(**flags):
    """Settings from the shared flags and the options of any built-in script."""
    known = by_flag(keyword for script in all_scripts().values() for keyword in script.keywords)
    options = settings_from({name: flags.pop(name) for name in flags.keys() & known.keys()}, known).options
    return Settings(**flags, options=options)


def experiment(model, prompts, circuit=None, **settings):
    """`prompts` are pairs or a task's name; `circuit` is a list of heads as text, a document, or a circuit."""
    if isinstance(circuit, str):
        circuit = from_heads_flag(circuit)
    elif circuit is not None and not isinstance(circuit, Circuit):
        circuit = from_document(circuit, "the test", "planted")
    if isinstance(prompts, str):
        prompts = PromptSpec.of(find_task(prompts))
    subject = prompts if isinstance(prompts, PromptSpec) else PromptSpec("own", None, tuple(prompts))
    blank = set_up(model, subject, settings_with(**{"n_null": 0, **settings}), Reporter())
    circuit, blank = choose_claim(blank, circuit)
    return fitted(blank, circuit)


def result_of(name, subject):
    metric = find_script(name)
    result = judged_alone(evaluate(metric, subject).result, metric, subject.settings.n_null)
    assert result.outcome != "error", result.reason
    return result


def value_of(name, subject):
    """The value alone, without the runs that only a result's details need."""
    return float(find_script(name)(subject).value)


def verdict_of(name, subject):
    protocol = find_script(name) if isinstance(name, str) else name
    results = [judged(evaluate(metric, subject).result, threshold) for metric, threshold in protocol.table]
    assert not [result.reason for result in results if result.outcome == "error"]

    def further(row, circuits):
        return further_values(protocol.table[row][0], subject, circuits)

    return verdict(protocol, results, subject.settings.n_null, further)


def as_given(subject, values):
    """An experiment takes the user's rows in a seeded order. This puts its values back in the user's."""
    return [values[row] for row in sorted(subject.rows, key=subject.prompts.number)]


def near(expected):
    return pytest.approx(expected, abs=1e-4)


def scores(runs):
    samples = [run.score for run in runs]
    prepare(samples)
    return np.array([sample.values for sample in samples])


@torch.no_grad()
def own_log_probs(model, prompt, answers):
    """From a Hugging Face model's own forward pass, on one text at a time."""
    found = []
    for answer in answers:
        steps = model(torch.tensor([prompt + answer[:-1]])).logits[0, len(prompt) - 1 :].double().log_softmax(-1)
        found.append(steps[range(len(answer)), list(answer)].sum())
    return torch.stack(found)


def own_scores(model, examples, side="clean", probabilities=False):
    right, wrong = (
        np.array([own_log_probs(model, getattr(e, side).tokens, getattr(e, kind)).logsumexp(0) for e in examples])
        for kind in ("answers", "wrong_answers")
    )
    return np.exp(right) - np.exp(wrong) if probabilities else right - wrong


def random_runs(subject, seed, count):
    """Each run adds patches to an earlier one, so that the fast back end shares work between them."""
    rng, graph = random.Random(seed), subject.graph
    edges = list(graph.edges())
    few_heads = [Site(head, rng.choice([None, "end", "name"])) for head in rng.sample(graph.heads, 4)]
    runs = [subject.clean, subject.twin, subject.alone(few_heads), subject.alone(few_heads[1:], Fill.MEAN)]
    while len(runs) < count:
        targets = rng.sample(rng.choice([graph.senders, edges]), rng.choice([1, 1, 3, 12]))
        sites = [Site(target, rng.choice([None, "end", "name", "name+1"])) for target in targets]
        donor = rng.choice([subject.clean, subject.twin, Fill.MEAN, Fill.ZERO, Fill.KEEP])
        runs.append(rng.choice(runs).patch(sites, donor))
    return runs


def edge_attributions(engine, rows, gradient):
    return edge_summary(engine, rows, gradient, np.arange(engine.model.graph.n_edges)).kept


def with_random_patches(subject, runs, pool, count, rng):
    """Add runs until there are so many. Each patches an earlier one with some units of the pool, from any donor."""
    runs = list(runs)
    while len(runs) < count:
        sites = [Site(unit, rng.choice([None, "end", "name"])) for unit in rng.sample(pool, rng.choice([1, 20]))]
        runs.append(rng.choice(runs).patch(sites, rng.choice([subject.clean, subject.twin, *Fill])))
    return runs
