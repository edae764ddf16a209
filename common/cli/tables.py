"""A report for people."""

import io
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from common.assay.results import ProtocolResult, Report, Result

_STYLES = {"pass": "green", "fail": "red", "error": "red", "not_applicable": "yellow", "incomplete": "yellow"}
_COMPANIONS = {"mean_abs_": "mean abs", "flip_rate_": "flips"}
_BAR = 8  # characters on each side of zero
_MOST_ROWS = 40


def stdout() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(
            errors="backslashreplace"
        )  # a name that the terminal cannot spell must not lose a result
    # Names come from users' files, so nothing is read as markup.
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 116
    return console


def show(report: Report) -> None:
    console = stdout()
    for result in report.results:
        if result.protocol is None:
            _show_metric(console, result, report.config.get("circuits", {}).get(result.task, {}))
    for protocol in report.protocols:
        own = [r for r in report.results if (r.protocol, r.task) == (protocol.protocol, protocol.task)]
        _show_protocol(console, protocol, own)
    console.print(footer(report), style="dim")


def footer(report: Report) -> str:
    run = report.provenance
    seconds = f"loaded in {run.seconds.load:.1f} s, computed in {run.seconds.compute:.1f} s"
    cached = f"; {run.cached_results} from the cache" if run.cached_results else ""
    return f"{run.backend} back end on {run.device}; {seconds}{cached}"


def summary_cells(result: Result) -> tuple[str | Text, ...]:
    null = (number(result.null.mean), f"{result.null.p_value:.2g}") if result.null else ("-", "-")
    needs = "" if result.threshold is None else f"{result.comparison} {result.threshold:g}"
    return number(result.value), interval(result.ci), *null, needs, outcome(result.outcome)


def number(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.2g}" if 1e-6 < abs(value) < 0.001 else f"{value:z.3f}"
    if isinstance(value, list):
        return "; ".join(map(number, value)) if value and isinstance(value[0], list) else " ".join(map(number, value))
    return "-" if value is None else str(value)


def interval(bounds: Sequence[float] | None) -> str:
    return f"[{number(bounds[0])}, {number(bounds[1])}]" if bounds else ""


def _show_metric(console: Console, result: Result, circuit: Mapping[str, Any]) -> None:
    _show_heading(console, f"{result.id} {result.title}", result)
    if result.value is None:
        console.print(outcome(result.outcome) + Text(f": {result.reason}"))
    else:
        line = Text(f"{result.headline} = {number(result.value)}", "bold")
        line += Text(f"   95% interval {interval(result.ci)}" if result.ci else "", "not bold")
        if result.threshold is not None:
            line += Text(f"   needs {result.comparison} {result.threshold:g}: ", "not bold") + outcome(result.outcome)
        console.print(line)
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
    for table in _tables(result, circuit, console.options.ascii_only):
        console.print(table, "")


def _show_protocol(console: Console, protocol: ProtocolResult, results: Sequence[Result]) -> None:
    _show_heading(console, f"{protocol.protocol.upper()} {protocol.title}", results[0])
    table = new_table("metric", "value", "95% interval", "random mean", "p", "needs", "outcome")
    for r in results:
        table.add_row(r.metric, *summary_cells(r))
    console.print(table, "")
    said: set[str] = set()
    for r in results:
        # A warning about the task itself comes with every metric, and is shown once.
        warnings = [Text(f" Warning: {w}", "yellow") for w in r.warnings if w not in said]
        said.update(w for w in r.warnings if r.task in w)
        subset = f" Null on {r.null.n_prompts} prompts." if r.null and r.null.n_prompts < r.n_prompts else ""
        text = Text.assemble((f"{r.metric}: ", "bold"), r.reason or r.reading or "", subset, *warnings)
        console.print(Padding(text, (0, 0, 0, 2), expand=False))
    sentences = " ".join(filter(None, (".", protocol.reason, protocol.conclusion)))
    console.print(Text.assemble("\nVerdict: ", outcome(protocol.verdict), sentences))
    console.print(f"A pass establishes: {protocol.establishes}\nIt does not establish: {protocol.does_not_establish}\n")


def _show_heading(console: Console, title: str, result: Result) -> None:
    console.print(title, style="bold")
    circuit = f", circuit {result.circuit} at {result.positions} positions" if result.circuit else ""
    console.print(f"{result.model}, {result.task}, {result.n_prompts} prompts{circuit}\n")


def outcome(name: str) -> Text:
    return Text(name.replace("_", " "), _STYLES.get(name, ""))


def new_table(*headers: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="underline")
    for header in headers:
        textual = header in (headers[0], "metric", "role", "outcome", "")
        table.add_column(header, justify="left" if textual else "right", overflow="fold")
    return table


def _tables(result: Result, circuit: Mapping[str, Any], ascii_only: bool) -> list[Table]:
    """One table of single quantities, and one for each unit that names end in, such as `_per_head`."""
    singles = new_table("quantity", "value", "95% interval", *_COMPANIONS.values())
    columns = defaultdict(list)
    for name, value in result.quantities.items():
        if any(name.removeprefix(prefix) in result.quantities for prefix in _COMPANIONS if name.startswith(prefix)):
            continue
        companions = [result.quantities.get(prefix + name) for prefix in _COMPANIONS]
        if isinstance(value, Mapping):
            columns[name.rpartition("_per_")[2]].append(name)
        elif name != result.headline or companions[0] is not None:
            extra = ("" if companion is None else number(companion) for companion in companions)
            singles.add_row(name, number(value), interval(result.intervals.get(name)), *extra)
    if not any(singles.columns[-1].cells):
        del singles.columns[-len(_COMPANIONS) :]
    roles = {head: name for name, role in circuit.get("roles", {}).items() for head in role.get("heads", ())}
    tables = [_unit_table(result, unit, names, roles, ascii_only) for unit, names in columns.items()]
    return [table for table in (singles, *tables) if table.row_count]


def _unit_table(result: Result, unit: str, names: list[str], roles: Mapping[str, str], ascii_only: bool) -> Table:
    """The first quantity gets its interval, a bar and its companions."""
    lead = result.quantities[names[0]]
    sizes = {key: abs(value) for key, value in lead.items() if isinstance(value, float)}
    keys = (
        list(lead) if len(lead) <= _MOST_ROWS else sorted(lead, key=lambda key: -sizes.get(key, 0))[: _MOST_ROWS // 2]
    )
    cells: dict[str, Sequence[str | Text]] = {unit: keys}
    if unit == "head" and set(roles.values()) - {"unassigned"}:
        cells["role"] = [roles.get(key, "") for key in keys]
    for name in names:
        cells[name.rpartition("_per_")[0] or "value"] = [number(result.quantities[name].get(key)) for key in keys]
        if name == names[0] and sizes:
            cells[""] = _bars([lead[key] if key in sizes else 0 for key in keys], "#" if ascii_only else "█")
            if name in result.intervals:
                cells["95% interval"] = [interval(result.intervals[name][key]) for key in keys]
            for prefix, header in _COMPANIONS.items():
                if prefix + name in result.quantities:
                    cells[header] = [number(result.quantities[prefix + name][key]) for key in keys]
    table = new_table(*cells)
    for row in zip(*cells.values(), strict=True):
        table.add_row(*row)
    if len(keys) < len(lead):
        table.caption, table.caption_justify = f"The largest {len(keys)} of {len(lead)}; --json has all.", "left"
    return table


def _bars(values: Sequence[float], block: str) -> list[Text]:
    largest = max(map(abs, values)) or 1
    lengths = [round(_BAR * value / largest) for value in values]
    left = max(0, -min(lengths))
    return [Text.assemble(((block * -n).rjust(left), "red"), "|", (block * n, "cyan")) for n in lengths]
