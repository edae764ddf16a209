"""Write the pages of the manual that come from the code. Run it as: uv run python docs/generate.py"""

import inspect
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import circuit_assay
from circuit_assay.common.evaluation.keywords import options_of
from circuit_assay.common.evaluation.scripts import all_scripts

NOTICE = "<!-- docs/generate.py writes this page from the code. Change the code, and run that script again. -->"

INDEX_INTRODUCTION = """\
# Index of metrics and protocols

```sh
circuit-assay run cate --tasks ioi    # a metric or a protocol is run by its name or its id
circuit-assay run cate --help         # its definition, what it does not establish, its source and its flags
```

A **metric** measures one number, and a **protocol** holds several metrics to thresholds and gives a verdict. Each name
below links to its script. [The protocols](protocols.md), [the single metrics](metrics.md), [the maps](maps.md) and
[the diagnosis](diagnosis.md) have the full definitions. "Own flags" are those that a script takes besides
[the shared ones](usage.md#flags)."""

METRICS_INTRODUCTION = """\
## Metrics

"Threshold" is what the value must meet when the metric is run alone; a metric with none only reports its value. A
protocol that sets another threshold has it in brackets. A claim's [level](levels.md) is the kind of unit that it is
about, and at a level that is not listed the result is `not_applicable`. The maps (M1 to M4) and `cross_task_overlap`
need no circuit."""

API_INTRODUCTION = """\
# Python reference

This page lists every public name of `circuit_assay`, with its signature and its docstring. [From Python](python.md)
is the guide, with examples. Parameters that the guide does not describe serve the built-in metrics, and may change.
So may all of [`circuit_assay.unstable`](python.md#starting-from-a-built-in-script).
G, N, R and F are [the gap and the shares of it](method.md#three-shares) from which most metrics are built."""

# These classes have further members, which only the built-in metrics may rely on.
EXPERIMENT_MEMBERS = (
    *("measure", "review", "with_circuit", "units", "universe", "roles", "sites", "clean", "twin", "alone"),
    *("gap", "noising", "denoising", "faithfulness"),
)
RUN_MEMBERS = ("patch", "score", "generate")
# A user is handed these, or picks one of their members, so their constructors are left out.
NOT_CONSTRUCTED = ("Effect", "Estimate", "Experiment", "Fill", "NotApplicable", "Result", "Review")


def pages() -> dict[str, str]:
    """Return the text of each generated page, by its file name."""
    parts = {"metric-index.md": index_page(), "api.md": api_page()}
    return {name: "\n\n".join([NOTICE, *filter(None, paragraphs)]) + "\n" for name, paragraphs in parts.items()}


def index_page() -> Iterator[str]:
    scripts = all_scripts()
    metrics = {module: script for module, script in scripts.items() if hasattr(script, "levels")}
    protocols = {module: script for module, script in scripts.items() if isinstance(script, circuit_assay.Protocol)}
    studies = {module: script for module, script in scripts.items() if module not in metrics | protocols}
    every_level = {level for metric in metrics.values() for level in metric.levels}

    yield INDEX_INTRODUCTION
    yield "## Protocols"
    yield table(
        ["name", "what it is for", "its metrics and their thresholds", "own flags"],
        (
            [
                link(module, protocol),
                purpose(protocol),
                members_of(protocol),
                flags(protocol),
            ]
            for module, protocol in protocols.items()
        ),
    )
    yield METRICS_INTRODUCTION
    yield table(
        ["name", "id", "what it is for", "threshold", "levels", "protocol", "own flags"],
        (
            [
                link(module, metric),
                metric.id,
                purpose(metric),
                str(metric.threshold or ""),
                "all" if set(metric.levels) == every_level else ", ".join(metric.levels),
                ", ".join(uses_of(metric, protocols.values())),
                flags(metric),
            ]
            for module, metric in sorted(metrics.items(), key=lambda item: item[1].name)
        ),
    )
    yield "## Studies"
    yield "A study loads its own models, and gives no verdict."
    yield table(
        ["name", "what it is for", "own flags"],
        ([link(module, study), purpose(study), flags(study)] for module, study in studies.items()),
    )


def link(module: str, script: Any) -> str:
    return f"[`{script.name}`](../{module.replace('.', '/')}.py)"


def purpose(script: Any) -> str:
    question, title = script.about.paragraph("Asks"), script.about.title
    title += "" if title.endswith("?") else "."
    return f"**{title}** {question and f'{question} '}Establishes: {script.about.paragraph('Establishes')}"


def flags(script: Any) -> str:
    return ", ".join(f"`--{name.replace('_', '-')}`" for name in options_of(script))


def members_of(protocol: Any) -> str:
    return ", ".join(f"`{metric.name}` {threshold or '(only reported)'}" for metric, threshold in protocol.table)


def uses_of(metric: Any, protocols: Iterable[Any]) -> Iterator[str]:
    """Name the protocols that hold the metric, each with its threshold if that is not the metric's own."""
    for protocol in protocols:
        for member, threshold in protocol.table:
            if member.name == metric.name:
                own = "" if threshold == metric.threshold else f" ({threshold or 'only reported'})"
                yield f"`{protocol.name}`{own}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def api_page() -> Iterator[str]:
    public = {name: getattr(circuit_assay, name) for name in circuit_assay.__all__}
    # `experiment` returns a subclass of Experiment, which adds `measure`. Run is not exported, since nobody makes one.
    experiment, run = returned_by(circuit_assay.experiment), returned_by(circuit_assay.Experiment.alone)
    result, review = circuit_assay.Result, circuit_assay.Review

    yield API_INTRODUCTION
    for heading, is_wanted in (("Functions", inspect.isfunction), ("Classes", inspect.isclass)):
        yield f"## {heading}"
        for name in sorted(name for name, value in public.items() if is_wanted(value)):
            yield from entry(name, public[name], with_signature=name not in NOT_CONSTRUCTED)
    for heading, variable, owner, names in (
        ("An experiment's members", "experiment", experiment, EXPERIMENT_MEMBERS),
        ("A run's members", "run", run, RUN_MEMBERS),
        ("A result's members", "result", result, [name for name in vars(result) if not name.startswith("_")]),
        ("A review's members", "review", review, [name for name in vars(review) if not name.startswith("_")]),
    ):
        yield f"## {heading}"
        for name in names:
            member = getattr(owner, name)
            yield from entry(f"{variable}.{name}", member, with_signature=inspect.isfunction(member))


def returned_by(function: Any) -> Any:
    return inspect.get_annotations(function, eval_str=True)["return"]


def entry(name: str, value: Any, with_signature: bool) -> Iterator[str]:
    yield f"### `{name}`"
    if with_signature:
        yield f"```text\n{textwrap.fill(name + signature(value), 110, subsequent_indent='    ')}\n```"
    yield inspect.cleandoc(value.__doc__ or "")


def signature(value: Any) -> str:
    """Leave the annotations out, since most of them name types that are not public."""
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(value).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters))


if __name__ == "__main__":
    for file_name, text in pages().items():
        Path(__file__).with_name(file_name).write_text(text, encoding="utf-8")
