"""From evaluated metrics to a report: outcomes, verdicts, and all that it takes to repeat them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...circuits.schema import to_document
from ...experiment.experiment import Experiment
from ...experiment.inputs import Inputs
from ...files.text import sha256_of
from ...methods.discovery import DISCOVERED
from ...settings import Settings
from ...stats.arithmetic import Array
from ..answers import review_of
from ..joint import Further
from ..keywords import config_of
from ..metric import Assay, Metric, Protocol
from ..results import MetricResult, ProtocolResult, Report
from ..verdicts import judged, judged_alone, verdict
from . import fingerprints
from .cache import Entry
from .provenance import provenance
from .shortcut import needed_entries, without_opened_null


class Measured(NamedTuple):
    """A script on one task."""

    script: Assay
    entries: Sequence[Entry]  # one for each row of its table
    further: Further
    is_brief: bool = False  # whether only what a protocol's verdict hangs on was measured

    @classmethod
    def of(
        cls,
        script: Assay,
        entry_for: Callable[[Metric], Entry],
        further_for: Callable[[Metric, Sequence[int]], Array],
        verdicts_only: bool,
    ) -> "Measured":
        """Measure the script's metrics or, for a protocol's verdict alone, those that it hangs on."""
        metrics = [metric for metric, _ in script.table]
        if is_brief := verdicts_only and isinstance(script, Protocol):
            entries = needed_entries(script, entry_for)
        else:
            entries = list(map(entry_for, metrics))
        return cls(script, entries, lambda row, circuits: further_for(metrics[row], circuits), is_brief)

    def judged(self, n_null: int | None) -> tuple[list[MetricResult], ProtocolResult | None]:
        """Return the results with their outcomes, and a protocol's verdict. That may run more random circuits."""
        if not isinstance(script := self.script, Protocol):
            return [judged_alone(self.entries[0].result, script, n_null)], None
        rows = zip(self.entries, script.table, strict=True)
        results = [judged(entry.result, threshold, script.name) for entry, (_, threshold) in rows]
        found = verdict(script, results, n_null, self.further, self.is_brief)
        return list(map(without_opened_null, results)) if self.is_brief else results, found


def entry_of(metric: Metric, result: MetricResult, experiment: Experiment) -> Entry:
    model, engine, prompts = experiment.model, experiment.engine, experiment.prompts
    about = provenance(model.revision, engine.backend.name, str(model.device), 0, 0)
    about.skipped_rows, about.code = prompts.n_skipped, fingerprints.of_code()
    return Entry(
        result=result,
        provenance=about,
        bos_token=prompts.encoder.bos_token,
        circuit=to_document(experiment.circuit) if experiment.circuit.roles else None,
        scores={str(unit): score for unit, score in experiment.circuit.scores.items()} if metric.reads_scores else {},
        notices=engine.reporter.notices,
    )


def report_of(name: str, measured: Sequence[Measured], settings: Settings, inputs: Inputs) -> Report:
    """A verdict may run more random circuits, so the caller fills in the time afterwards."""
    parts = [one.judged(settings.n_null) for one in measured]
    results, verdicts = [result for own, _ in parts for result in own], [found for _, found in parts if found]
    entries = [entry for one in measured for entry in one.entries]
    config = {"script": name, **config_of(settings, [one.script for one in measured])}
    config |= {"bos": bool(entries[0].bos_token), "bos_token": entries[0].bos_token}
    config["circuits"] = {entry.result.task: entry.circuit for entry in entries if entry.circuit}
    config["scores"] = {entry.result.task: entry.scores for entry in entries if entry.scores}
    config |= _about_inputs(settings, inputs, measured[0].script)
    about = entries[-1].provenance.model_copy()
    is_reviewed = name == "review" or (name == "audit" and not settings.verdicts_only)
    reviews = []
    for spec in inputs.specs if is_reviewed else ():
        is_found_by_us = str(config["circuits"].get(spec.name, {}).get("source")).startswith(DISCOVERED)
        own = [result for result in results if result.task == spec.name]
        reviews.append(review_of(own, is_found_by_us and spec.pairs is None))
    return Report(provenance=about, config=config, results=results, protocols=verdicts, reviews=reviews)


def results_of(measured: Sequence[Measured], task: str) -> list[MetricResult]:
    return [entry.result for one in measured for entry in one.entries if entry.result.task == task]


def _about_inputs(settings: Settings, inputs: Inputs, script: Assay) -> dict[str, Any]:
    given, files = inputs.in_memory, dict(inputs.files_sha256)
    # No flag names these, so the report has to say that they were handed in.
    about: dict[str, Any] = {
        "in_memory": [part for part in ("model", "circuit", "prompts", "score", "script") if getattr(given, part)],
        "task_files": {spec.name: spec.task.document for spec in inputs.specs if spec.task and spec.task.document},
    }
    if settings.prompts in files:
        about["prompts_sha256"] = files[settings.prompts]
    if (n_rows := inputs.specs[0].n_rows) is not None:
        about["n_rows"] = n_rows
    if given.prompts:
        about["prompt_rows"] = inputs.prompt_rows
    if script.file:
        about["script_file"] = script.file
        files |= sha256_of([script.file])
    return about | {"files_sha256": files}
