"""A report for people."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from ...evaluation.results import MetricResult, ProtocolResult, Report
from ..numbers import about_dictionaries, interval, number, subject_of, value_of
from .console import new_table, outcome, outcome_of, stdout
from .details import detail_tables
from .grids import grid_tables

SUMMARY_HEADERS = ("metric", "value", "95% interval", "random mean", "p", "needs", "outcome")


def show(report: Report) -> None:
    console, report = stdout(), report.for_people()
    for result in report.results:
        if result.protocol is None:
            _show_heading(console, f"{result.id} {result.title}", result, report.config)
            _show_metric(console, result, report.config.get("circuits", {}).get(result.task, {}))
    for protocol in report.protocols:
        own = [r for r in report.results if (r.protocol, r.task) == (protocol.protocol, protocol.task)]
        title = ". ".join(filter(None, (f"{protocol.protocol.upper()} {protocol.title}", protocol.question)))
        _show_heading(console, title, own[0], report.config)
        _show_protocol(console, protocol, own)
    console.print(footer(report), style="dim")


def footer(report: Report) -> str:
    run = report.provenance
    seconds = f"loaded in {run.seconds.load:.1f} s, computed in {run.seconds.compute:.1f} s"
    cached = f"; {run.cached_results} from the cache" if run.cached_results else ""
    return f"{run.backend} back end on {run.device}; {seconds}{cached}"


def summary_cells(result: MetricResult) -> tuple[str | Text, ...]:
    null = (number(result.null.mean), f"{result.null.p_value:.2g}") if result.null else ("-", "-")
    needs = "" if result.threshold is None else f"{result.comparison} {result.threshold:g}"
    return value_of(result), interval(result.ci), *null, needs, outcome_of(result)


def _show_metric(console: Console, result: MetricResult, circuit: Mapping[str, Any]) -> None:
    if result.value is None:
        console.print(outcome(result.outcome) + Text(f": {result.reason}"))
        if result.outcome == "error":
            console.print("--debug shows the traceback.", style="dim")
    else:
        line = Text(f"{result.headline} = {value_of(result)}", "bold")
        line += Text(f"   95% interval {interval(result.ci)}" if result.ci else "", "not bold")
        if result.threshold is not None:
            line += Text(f"   needs {result.comparison} {result.threshold:g}: ", "not bold") + outcome_of(result)
        console.print(line)
        if result.reason:
            console.print(result.reason, style="yellow")
    if result.ci_templates:
        held_out = f" (the task holds {result.n_templates_held_out} more out)" if result.n_templates_held_out else ""
        console.print(
            f"That is for more prompts of these {result.n_templates} templates{held_out}. For other wordings it is "
            f"{interval(result.ci_templates)}."
        )
    if null := result.null:
        subset = f" on {null.n_prompts} prompts, where this one has {number(null.circuit_value)}"
        console.print(
            f"{null.n} random circuits{subset if null.n_prompts < result.n_prompts else ''}: "
            f"mean {number(null.mean)}, 95th percentile {number(null.p95)}, p = {null.p_value:.2g}"
        )
    if result.reading:
        console.print(result.reading)
    for warning in result.warnings:
        console.print(f"Warning: {warning}", style="yellow")
    console.print()
    for table in (*grid_tables(result, console.width), *detail_tables(result, circuit, console.options.ascii_only)):
        console.print(table, "")


def _show_protocol(console: Console, protocol: ProtocolResult, results: Sequence[MetricResult]) -> None:
    table = new_table(*SUMMARY_HEADERS)
    for r in results:
        table.add_row(r.metric, *summary_cells(r))
    console.print(table, "")
    said = set(protocol.warnings)
    for r in results:
        # A warning about the prompts comes with every metric, and is shown once.
        warnings = [Text(f" Warning: {w}", "yellow") for w in r.warnings if w not in said]
        said.update(w for w in r.warnings if r.task in w)
        subset = f" Null on {r.null.n_prompts} prompts." if r.null and r.null.n_prompts < r.n_prompts else ""
        text = Text.assemble(
            (f"{r.metric}: ", "bold"), " ".join(filter(None, (r.reading, r.reason))), subset, *warnings
        )
        console.print(Padding(text, (0, 0, 0, 2), expand=False))
    sentences = " ".join(filter(None, (".", protocol.reason, protocol.conclusion, protocol.note)))
    console.print(Text.assemble("\nVerdict: ", outcome(protocol.verdict), sentences))
    for warning in protocol.warnings:
        console.print(f"Warning: {warning}", style="yellow")
    if protocol.establishes:
        console.print(
            f"A pass establishes: {protocol.establishes}\nIt does not establish: {protocol.does_not_establish}\n"
        )


def _show_heading(console: Console, title: str, result: MetricResult, config: Mapping[str, Any]) -> None:
    console.print(title, style="bold")
    console.print(subject_of(result, config))
    console.print(about_dictionaries(result) + "\n" * bool(result.dictionaries))
