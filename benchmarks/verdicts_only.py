"""The nine verdicts on IOI with --verdicts-only, in plain forward passes of the Hugging Face model over its 50 prompts.

With `costs`, it prints what each metric's value costs instead, for the `cost` that it declares.

uv run python benchmarks/verdicts_only.py [costs]
"""

import sys
from dataclasses import replace

from benchmarks.shared import PlainPasses, machine, timed
from circuit_assay.common.evaluation.running.evaluator import Evaluator
from circuit_assay.common.evaluation.running.runner import run_with
from circuit_assay.common.experiment.inputs import InMemory, read_inputs
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import Settings
from testbed.trials import EVERY_TEST, PROTOCOLS

model, settings = load_model("gpt2"), Settings(verdicts_only=True)
passes, evaluator = PlainPasses(model), Evaluator(settings, read_inputs(settings, InMemory(model)), Reporter())
if sys.argv[1:] == ["costs"]:
    works = {
        metric.name: replace(
            metric, value_only=True, null=metric.null if metric.null and metric.null.subtracted else None
        )
        for metric, _ in EVERY_TEST
    }
else:
    works = {protocol.name: protocol for protocol in PROTOCOLS}
passes.time()
found = {name: timed(lambda work=work: run_with(evaluator, work)) for name, work in works.items()}
unit = passes.time()
for name, (seconds, report) in found.items():
    print(f"{name}: {seconds / unit:.1f} passes", *(f"{one.verdict}, p {one.p_value}" for one in report.protocols))
total = sum(seconds for seconds, _ in found.values())
print(f"{machine()}: {total:.0f} s, which is {total / unit:.0f} passes of {unit:.2f} s")
