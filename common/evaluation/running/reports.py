"""From evaluated metrics to a report: outcomes, verdicts, and all that it takes to repeat them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...circuits.schema import to_document
from ...experiment.experiment import Experiment
from ...experiment.inputs import Inputs
from ...files.text import sha256_of
from ...settings import Settings
from ..joint import Further
from ..metric import Assay, Metric, Script, Study
from ..results import MetricResult, ProtocolResult, Provenance, Report, Seconds
from ..verdicts import judged, judged_alone, verdict
from .cache import Entry
from .config import config_of
from .fingerprints import LIBRARIES, of_code, version_of
from .shortcut import without_opened_null

_IMAGES_SHOWN, _IMAGE_SIDE = 6, 112  # rows, and pixels


class Measured(NamedTuple):
    """A metric or a protocol on one task, or a whole study."""

    script: Assay | Study
    entries: Sequence[Entry]  # one for each row of its table, or each result of the study
    further: Further | None = None
    is_brief: bool = False  # whether only what a protocol's verdict hangs on was measured

    def judged(self, n_null: int | None) -> tuple[list[MetricResult], ProtocolResult | None]:
        """Return the results with their outcomes, and a protocol's verdict. That may run more random circuits."""
        if isinstance(script := self.script, Study):
            return [entry.result for entry in self.entries], None
        if isinstance(script, Metric):
            return [judged_alone(self.entries[0].result, script, n_null)], None
        rows = zip(self.entries, script.table, strict=True)
        results = [judged(entry.result, threshold, script.name) for entry, (_, threshold) in rows]
        found = verdict(script, results, n_null, self.further, self.is_brief)
        return list(map(without_opened_null, results)) if self.is_brief else results, found


def entry_of(metric: Metric, result: MetricResult, experiment: Experiment) -> Entry:
    model, engine, prompts = experiment.model, experiment.engine, experiment.prompts
    return Entry(
        result=result,
        provenance=provenance(model.revision, engine.backend.name, str(model.device), prompts.n_skipped),
        bos_token=prompts.encoder.bos_token,
        circuit=to_document(experiment.circuit) if experiment.circuit.roles else None,
        scores={str(unit): score for unit, score in experiment.circuit.scores.items()} if metric.reads_scores else {},
        notices=engine.reporter.notices,
    )


def provenance(revision: str | None, backend: str, device: str, skipped_rows: int = 0) -> Provenance:
    return Provenance(
        version=version_of("circuit-assay"),
        packages={name: version_of(name) for name in LIBRARIES},
        model_revision=revision,
        backend=backend,
        device=device,
        seconds=Seconds(load=0, compute=0),
        skipped_rows=skipped_rows,
    )


def report_of(script: Script, measured: Sequence[Measured], settings: Settings, inputs: Inputs) -> Report:
    """A verdict may run more random circuits, so the caller fills in the time afterwards."""
    parts = [one.judged(settings.n_null) for one in measured]
    results, verdicts = [result for own, _ in parts for result in own], [found for _, found in parts if found]
    entries = [entry for one in measured for entry in one.entries]
    config = {"script": script.name, **config_of(settings, script)}
    config |= {"bos": bool(entries[0].bos_token), "bos_token": entries[0].bos_token}
    config["circuits"] = {entry.result.task: entry.circuit for entry in entries if entry.circuit}
    config["scores"] = {entry.result.task: entry.scores for entry in entries if entry.scores}
    config |= _about_inputs(settings, inputs, script)
    about = entries[-1].provenance.model_copy(update={"code": of_code()})
    return Report(provenance=about, config=config, results=results, protocols=verdicts)


def _about_inputs(settings: Settings, inputs: Inputs, script: Script) -> dict[str, Any]:
    given, files = inputs.in_memory, dict(inputs.files_sha256)
    # No flag names these, so the report has to say that they were handed in.
    parts = "model", "circuit", "prompts", "contrast", "score", "script", "models"
    about: dict[str, Any] = {
        "in_memory": [part for part in parts if getattr(given, part)]
        + [o.name for o in settings.options if o.function],
        "task_files": {spec.name: spec.task.document for spec in inputs.specs if spec.task and spec.task.document},
    }
    if settings.prompts in files:
        about["prompts_sha256"] = files[settings.prompts]
    if (n_rows := inputs.specs[0].n_rows) is not None:
        about["n_rows"] = n_rows
    if given.prompts:
        about["prompt_rows"] = inputs.prompt_rows
    if given.contrast:
        about["contrast_rows"] = inputs.contrast_rows
    if pairs := [pair for pair in inputs.specs[0].pairs or () if pair.pictures][:_IMAGES_SHOWN]:
        about["prompt_images"] = [
            [picture.thumbnail(_IMAGE_SIDE) for picture in dict.fromkeys(pair.pictures)] for pair in pairs
        ]
    if implied := inputs.specs[0].implied:
        about["implied"] = dict(implied)
    if script.file:
        about["script_file"] = script.file
        files |= sha256_of([script.file])
    return about | {"files_sha256": files}
