"""Saved reports, regrouped: one model, task, circuit and seed each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..circuits.circuit import Circuit
from ..circuits.schema import from_document
from ..errors import InputError
from ..evaluation.results import SCHEMA_VERSION, MetricResult, ProtocolResult, Report, ReviewResult
from ..evaluation.scripts import in_protocols
from ..files.documents import MAX_JSON_BYTES
from ..files.text import read_text
from .numbers import about_dictionaries, level_of, rows_taken

USUAL_ABLATION = "twin"
_IN_LABEL = {"model": "{}", "revision": "revision {}", "task": "{}", "rows": "{} rows"}  # the others only if they vary


@dataclass
class ResultGroup:
    """The results of one model, task, circuit and seed, from one report or several."""

    identity: dict[str, str]
    circuit: dict[str, Any]
    reports: list[Report] = field(default_factory=list)
    results: list[MetricResult] = field(default_factory=list)
    protocols: list[ProtocolResult] = field(default_factory=list)
    review: ReviewResult | None = None
    label: str = ""

    def find(self, metric: str) -> MetricResult | None:
        return next((result for result in self.results if result.metric == metric and result.value is not None), None)

    def of(self, protocol: str | None) -> list[MetricResult]:
        return [result for result in self.results if result.protocol == protocol]

    @property
    def last_looks(self) -> list[MetricResult]:
        return list({result.metric: result for result in self.review.further_results}.values()) if self.review else []

    @property
    def counted(self) -> list[ProtocolResult]:
        """The protocols that a sound claim can be expected to pass."""
        return [protocol for protocol in self.protocols if not protocol.expected_to_fail]

    @property
    def claim(self) -> Circuit | None:
        return from_document(self.circuit, "the result's circuit", "") if self.circuit else None

    @property
    def summary(self) -> list[str]:
        """The audit's paragraphs on what the verdicts come to."""
        return list(in_protocols("support.audit:summary")(self))

    @property
    def weaknesses(self) -> list[str]:
        return list(in_protocols("support.audit:weaknesses")(self))

    @property
    def level(self) -> str:
        return next((level_of(result) for result in self.results if result.level), "not tested")

    @property
    def dictionaries(self) -> str:
        return next(filter(None, map(about_dictionaries, self.results)), "")

    @property
    def quick(self) -> str:
        """What a quick audit says of itself. Any other says nothing."""
        sizes = (report.config for report in self.reports if report.config.get("quick"))
        text = (
            "Quick audit: only {n_prompts} prompts and {n_null} random circuits. Run the full one before you cite it."
        )
        return next(map(text.format_map, sizes), "")


def read_reports(paths: Iterable[Path]) -> list[Report]:
    """A folder stands for the results in it."""
    files = [file for path in paths for file in (sorted(path.glob("*.json")) if path.is_dir() else [path])]
    if not files:
        raise InputError("The folder holds no .json results. Name files written by --out, or a sweep's folder.")
    return list(map(read_report, files))


def read_report(path: Path) -> Report:
    try:
        report = Report.model_validate_json(read_text(path, 4 * MAX_JSON_BYTES))
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "the start"
        raise InputError(f"{path} is not a result that this version can read ({where}: {problem['msg']}).") from error
    if report.schema_version != SCHEMA_VERSION:
        raise InputError(f"{path} has schema_version {report.schema_version}. Upgrade circuit-assay.")
    return report


def groups_of(reports: Sequence[Report]) -> list[ResultGroup]:
    groups: list[ResultGroup] = []
    for report in map(Report.for_people, reports):
        circuits = report.config.get("circuits", {})
        for task in dict.fromkeys(_task(result, circuits) for result in report.results):
            identity = _identity(report, task, circuits.get(task, {}))
            results = [result for result in report.results if _task(result, circuits) == task]
            # Two results for one metric are two groups, whatever else they share.
            group = next((r for r in groups if _continues(r, identity, circuits.get(task, {}), results)), None)
            if group is None:
                groups.append(group := ResultGroup(identity, circuits.get(task, {})))
            group.reports.append(report)
            group.results += results
            group.protocols += [protocol for protocol in report.protocols if protocol.task == task]
            group.review = next((review for review in report.reviews if review.task == task), group.review)
    for group in groups:
        varying = (
            key for key, value in group.identity.items() if any(other.identity[key] != value for other in groups)
        )
        named = {*_IN_LABEL, *varying}
        group.label = ", ".join(
            _IN_LABEL.get(key, f"{key} {{}}").format(value)
            for key, value in group.identity.items()
            if key in named and value
        )
    labels = [group.label for group in groups]
    for number, group in enumerate(groups, 1):
        group.label += f" (run {number})" if labels.count(group.label) > 1 else ""
    return groups


def _task(result: MetricResult, circuits: dict[str, Any]) -> str:
    """A comparison of two tasks goes with the first, if that has a circuit in the same report."""
    return next((task for task in (result.task, result.task.rpartition("+")[0]) if task in circuits), result.task)


def _identity(report: Report, task: str, circuit: dict[str, Any]) -> dict[str, str]:
    config = report.config
    return {
        "model": str(config.get("model", report.results[0].model)),
        "revision": str(config.get("revision") or ""),
        "task": task,
        "rows": rows_taken(config),
        "circuit": str(circuit.get("name", "")),
        "level": next((result.level for result in report.results if result.task == task and result.level), ""),
        "seed": str(config.get("seed", "")),
        "positions": str(config.get("positions") or ""),
        "score": str(config.get("score") or ""),
        # A metric that takes no ablation stores the usual one too, and belongs with those that have it.
        "ablation": "" if config.get("ablation") in (None, USUAL_ABLATION) else str(config["ablation"]),
    }


def _continues(
    group: ResultGroup, identity: dict[str, str], circuit: dict[str, Any], results: Sequence[MetricResult]
) -> bool:
    taken = {(result.protocol, result.metric, result.task) for result in group.results}
    same = group.identity == identity and group.circuit == circuit
    return same and not any((result.protocol, result.metric, result.task) in taken for result in results)
