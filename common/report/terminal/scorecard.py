"""Many results at a glance: an audit's scorecard, and groups side by side."""

from collections.abc import Sequence

from ...evaluation.results import Report
from ..groups import ResultGroup, groups_of
from ..numbers import interval, value_of
from .console import new_table, outcome, stdout
from .review import print_answers, print_conclusion, show_review
from .tables import SUMMARY_HEADERS, footer, show, summary_cells

_WEAKNESSES_SHOWN = 5


def show_any(report: Report) -> None:
    """Show a report as the command that made it does."""
    (show_scorecard if report.config.get("script") == "audit" else show_review if report.reviews else show)(report)


def show_scorecard(report: Report) -> None:
    console = stdout()
    for group in groups_of([report]):
        console.print(f"Audit of {group.label}, circuit {group.identity['circuit']}, {group.level}", style="bold")
        if group.dictionaries:
            console.print(group.dictionaries)
        if group.quick:
            console.print(group.quick, style="yellow")
        if group.review:
            print_conclusion(console, group.review)
            print_answers(console, group.review)
        else:
            console.print()
        for paragraph in group.summary:
            console.print(f"{paragraph}\n")
        table = new_table(*SUMMARY_HEADERS)
        for protocol in [*group.protocols, None]:
            if protocol:
                p = "" if protocol.p_value is None else f"{protocol.p_value:.2g}"
                title = f"{protocol.protocol.upper()} {protocol.title}"
                table.add_row(title, "", "", "", p, "", outcome(protocol.verdict), style="bold")
                for text in filter(None, (protocol.question, protocol.note)):
                    table.add_row(f"  {text}", style="dim")
            elif group.of(None):
                table.add_row("Single metrics", style="bold")
            for result in group.of(protocol.protocol if protocol else None):
                table.add_row(f"  {result.metric}", *summary_cells(result))
        console.print(table, "")
        if weakest := group.weaknesses[:_WEAKNESSES_SHOWN]:
            console.print("The weakest evidence:", *(f"- {text}" for text in weakest), "", sep="\n")
    console.print(footer(report), style="dim")


def show_atlas(groups: Sequence[ResultGroup]) -> None:
    console = stdout()
    for group in groups:
        console.print(f"{group.identity['circuit']}, {group.level}", style="bold")
        if group.review:
            print_conclusion(console, group.review)
            print_answers(console, group.review)
        console.print(*filter(None, [group.quick, *group.summary]), "", sep="\n")
    names = [protocol.protocol.upper().replace("HYPOTHESIS_", "") for protocol in groups[0].protocols]
    table = new_table("circuit", *names)
    for group in groups:
        verdicts = (protocol.verdict for protocol in group.protocols)
        table.add_row(group.identity["circuit"], *("-" if v == "incomplete" else outcome(v) for v in verdicts))
    console.print(table, "A dash is an incomplete verdict.", sep="\n")


def show_comparison(groups: Sequence[ResultGroup]) -> None:
    table = new_table("run", "metric", "value", "95% interval", "outcome")
    for group in groups:
        rows: list[tuple[str, str, str, str]] = [
            (f"{r.protocol or ''} {r.metric}".strip(), value_of(r), interval(r.ci), r.outcome) for r in group.results
        ]
        rows += [(f"{protocol.protocol} verdict", "", "", protocol.verdict) for protocol in group.protocols]
        for index, (*cells, result) in enumerate(rows):
            table.add_row("" if index else group.label, *cells, outcome(result))
    stdout().print(table)
