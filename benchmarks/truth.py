"""How often the review and the protocols are right about models whose circuits are known from elsewhere.

OMP_NUM_THREADS=1 uv run python benchmarks/truth.py build/truth review|protocols SEEDS [MODEL ...]

`truth_compile.py` and `truth_grok.py` fill the folder. Each answer is also written there, as a line of JSON.
"""

import json
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import transformers
from tokenizers import Tokenizer, models

import circuit_assay as ca
from circuit_assay.common.api.arguments import arguments
from circuit_assay.common.api.interactive import InteractiveExperiment
from circuit_assay.common.circuits.circuit import Circuit
from circuit_assay.common.evaluation.results import Answer
from circuit_assay.common.evaluation.scripts import assay_flags
from circuit_assay.common.experiment.inputs import read_inputs
from circuit_assay.common.report.terminal.progress import TerminalReporter
from testbed.trials import PROTOCOLS, TESTS, Trial
from testbed.truth_models import MODELS, Known

AS_WORD = {"supported": "yes", "not_supported": "no", "depends": "unclear", "unsettled": "unclear"}
FIRST_SEED = 100_000  # of the reviews. Lower ones served in their design.


def on_task(known: Known, seed: int) -> InteractiveExperiment:
    """Some protocols need a task, which can make new prompts. A task needs a tokenizer, so the ids get names."""
    model, words = known.model(), {str(token): token for token in range(known.config["d_vocab"])}
    model.tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.WordLevel(words, "0")))
    flags = {"circuit": known.true, "tasks": known.task.name, "seed": seed, "bos": False}
    settings, in_memory = arguments(model, None, flags, assay_flags())
    inputs = read_inputs(settings, replace(in_memory, tasks={known.task.name: known.task}))
    return InteractiveExperiment.start(settings, inputs, TerminalReporter())


def on_rows(known: Known, seed: int) -> InteractiveExperiment:
    """A user gives a toy model's prompts as rows of ids."""
    return ca.experiment(model=known.model(), prompts=known.task.rows(seed), circuit=known.true, seed=seed)


def claims(known: Known, experiment: InteractiveExperiment, seed: int) -> dict[str, Circuit]:
    """A random claim is drawn as the null's are, so it may hold true parts."""
    rng = random.Random(f"claims/{seed}")
    drawn = experiment.random_circuits.draw(rng)
    return {"true": known.true, "random": drawn, **known.false(rng)}


def reviews(known: Known, seed: int) -> Iterator[dict]:
    first = on_rows(known, seed)
    for kind, claim in claims(known, first, seed).items():
        if kind in ("true", "random") or seed % 5 == 0:  # The other kinds get one seed in five, to save time.
            answers = (review := first.with_circuit(claim).review()).answers
            yield from (line_of(kind, one) for one in answers.values() if one.word)
            words = {answers[name].word for name in ("needed", "enough")}
            yield {"claim": kind, "question": "both", "word": min(words, key=["no", "unclear", "yes"].index)}
            yield {"claim": kind, "question": "supported", "word": AS_WORD[review.conclusion], "why": review.summary}


def line_of(kind: str, answer: Answer) -> dict:
    return {"claim": kind, "question": answer.name, "word": answer.word, "value": answer.value, "why": answer.doubt}


def verdicts(known: Known, seed: int) -> Iterator[dict]:
    first = on_task(known, seed)
    for kind, claim in claims(known, first, seed).items():
        if kind == "mostly decoys" or (kind == "decoy added" and seed):
            continue  # It costs as much as the true claim, since it meets most thresholds.
        experiment = first.with_circuit(claim)
        trial, circuit = Trial(experiment), experiment.circuit
        for protocol in PROTOCOLS:
            applying = ((m, bar) for m, bar in TESTS[protocol] if trial.value(m, circuit) is not None)
            failed = next((m for m, bar in applying if not trial.passes(m, bar, circuit)), None)
            if failed:
                word, why = "fail", f"{failed.name} {trial.value(failed, circuit):.2f}"
            elif lacking := [m.name for m, _ in TESTS[protocol] if trial.value(m, circuit) is None]:
                word, why = "incomplete", f"no {', '.join(lacking)}"
            else:  # Only now does the verdict hang on the null.
                result = experiment.measure(protocol)
                word, why = result.outcome, result.reason
            yield {"claim": kind, "question": protocol.name, "word": word, "why": why}


def print_counts(lines: list[dict], words: tuple[str, ...]) -> None:
    counts: dict[tuple[str, str], dict[str, Counter]] = defaultdict(lambda: defaultdict(Counter))
    for line in lines:
        counts[line["model"], line["claim"]][line["question"]][line["word"]] += 1
    questions = list(dict.fromkeys(line["question"] for line in lines))
    print(f"\nEach cell counts {' / '.join(words)}.\n\n| model | claim |", " | ".join(questions), "|")
    print("|" + " --- |" * (len(questions) + 2))
    for (model, claim), own in counts.items():
        cells = ("/".join(str(own[name][word]) for word in words) if name in own else "" for name in questions)
        print(f"| {model} | {claim} |", " | ".join(cells), "|", flush=True)


JUDGES = {"review": reviews, "protocols": verdicts}

if __name__ == "__main__":
    folder, judge, n_seeds, *names = sys.argv[1:]
    words = ("pass", "fail", "incomplete") if judge == "protocols" else ("yes", "no", "unclear")
    for name in names or MODELS:
        known = MODELS[name](Path(folder))
        # Reviews are summed over models, and two models of one shape would draw the same null from the same seed.
        start = 0 if judge == "protocols" else FIRST_SEED + 1000 * list(MODELS).index(name)
        seeds = range(start, start + int(n_seeds))
        lines = [{"model": name, "seed": seed} | line for seed in seeds for line in JUDGES[judge](known, seed)]
        Path(folder, f"{judge}-{name}.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
        print_counts(lines, words)
