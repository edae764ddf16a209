"""Write the pages of the manual that come from the code. Run it as: uv run python docs/generate.py"""

import inspect
import re
import runpy
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from typer.core import TyperCommand
from typer.main import get_command

import circuit_assay
from circuit_assay.common.cli.app import app
from circuit_assay.common.evaluation.scripts import all_scripts
from circuit_assay.common.levels import LEVELS
from circuit_assay.common.models.loading import load_model
from circuit_assay.common.models.quiet import quiet
from testbed import tiny

NOTICE = "<!-- docs/generate.py writes this page from the code. Change the code, and run that script again. -->"

COMMANDS_INTRODUCTION = """\
# Commands and flags

```sh
circuit-assay run pse --prompts mine.csv --circuit mine.yaml --json
uv run python 24_pse.py --prompts mine.csv --circuit mine.yaml --json    # the same
circuit-assay compare mine.json theirs.json    # its arguments stand for --circuit and --against
```

This page holds what `--help` prints. Every metric and protocol is a script, and the command `run` starts that same
script with the same flags. Results go to stdout, and progress and notices go to stderr. `circuit-assay --version`
prints the version. [Getting started](../guides/start.md) explains the terms, and [another page](questions.md) says
which command answers which question."""

SHARED_INTRODUCTION = """\
## Shared flags

`run` takes these, and [the metric's own](metrics.md). Only protocols take `--verdicts-only`, and a metric that
needs no circuit lacks the flags that are about one. Where a command lists one of them again below, that meaning
holds for it. The pages on [models](models.md), [prompts](prompts.md), [circuits](circuits.md),
[directions](directions.md), [features](features.md) and [results](results.md) say more about them."""

METRICS_INTRODUCTION = """\
# Every metric and protocol

```sh
circuit-assay run cate --tasks ioi    # a metric or a protocol is run by its name or its id
circuit-assay run cate --help         # its definition and its flags, as on this page
```

A **metric** measures one number, and a **protocol** holds several metrics to thresholds and gives a verdict. A
**study** loads its own models, and gives no verdict.

A **twin** is a corrupted prompt, and the **gap** G is the difference between the prompts' and the twins' mean
scores. N, R and F are [the shares of it](method.md#three-shares) that noising loses, that denoising restores, and
that the circuit keeps alone. Many definitions speak of heads, and hold for [other kinds of unit](levels.md) too.
[Protocols](protocols.md) and [Further quantities](quantities.md) add details to them."""

LEVELS_INTRODUCTION = """\
# Which metric applies at which level

A claim is a set of **units**, the parts of the model that can be patched. Its **level** says which kind of unit
they are. [Heads, MLPs and edges](units.md) says how the level is chosen, and [neurons, features](features.md) and
[directions](directions.md) have pages of their own."""

API_INTRODUCTION = """\
# Python signatures

This page lists every public name of `circuit_assay`, with its signature and its docstring. [The Python
interface](python.md) says how they fit together. Parameters that the manual does not describe serve the built-in
metrics, and may change. So may all of [`circuit_assay.unstable`](python.md#what-stays-stable). G, N, R and F are
[the gap and the shares of it](method.md#three-shares) from which most metrics are built."""

# These classes have further members, which only the built-in metrics may rely on.
EXPERIMENT_MEMBERS = (
    *("measure", "review", "with_circuit", "units", "universe", "roles", "sites", "clean", "twin", "alone"),
    *("gap", "noising", "denoising", "faithfulness"),
)
RUN_MEMBERS = ("read", "patch", "add", "block", "score", "generate")
# A user is handed these, or picks one of their members, so their constructors are left out.
NOT_CONSTRUCTED = ("Effect", "Estimate", "Experiment", "Fill", "NotApplicable", "Result", "Review")


def pages() -> dict[str, str]:
    """Return the text of each generated page, by its path within docs/."""
    parts = {"commands": commands_page(), "metrics": metrics_page(), "levels": levels_page(), "api": api_page()}
    return {f"reference/{name}.md": "\n\n".join([NOTICE, *filter(None, text)]) + "\n" for name, text in parts.items()}


@cache
def commands() -> dict[str, Any]:
    return {name: command for name, command in get_command(app).commands.items() if not command.hidden}


@cache
def flags_of(*words: str) -> dict[str, str]:
    """Return the arguments and flags that this command's --help lists, each with its explanation."""
    name, *arguments = words
    # The text of the help is wrapped, so the flags are taken from the command that was about to print it.
    with patch.object(TyperCommand, "get_help", autospec=True, side_effect=SystemExit) as shown, suppress(SystemExit):
        commands()[name].main([*arguments, "--help"], prog_name=name)
    command, context = shown.call_args.args
    return dict(filter(None, (parameter.get_help_record(context) for parameter in command.params)))


def shared_flags() -> dict[str, str]:
    """This protocol's metrics have no flags of their own, so it takes the shared ones and no others."""
    return flags_of("run", "a04")


def without(flags: Mapping[str, str], others: Mapping[str, str]) -> dict[str, str]:
    return {usage: text for usage, text in flags.items() if others.get(usage) != text}


def commands_page() -> Iterator[str]:
    yield COMMANDS_INTRODUCTION
    yield table(
        ["command", "what it does"],
        ([f"[`{name}`](#{name})", paragraphs(command.help)[0]] for name, command in commands().items()),
    )
    yield SHARED_INTRODUCTION
    yield table_of_flags(shared_flags())
    for name, command in commands().items():
        flags = flags_of(name)
        own = without(flags, shared_flags())
        yield f"## `{name}`"
        yield from paragraphs(command.help)
        if shared := without(flags, own):
            yield which_shared(shared, own)
        yield table_of_flags(own)


def which_shared(taken: Mapping[str, str], own: Mapping[str, str]) -> str:
    """Name the shared flags that a command takes or, if those are fewer, the ones that it lacks."""
    present = {usage.split()[0] for usage in (*taken, *own)}
    lacking = [usage for usage in shared_flags() if usage.split()[0] not in present]
    names = ", ".join(f"`{usage.split()[0]}`" for usage in min(taken, lacking, key=len))
    if len(taken) <= len(lacking):
        return f"Of [the shared flags](#shared-flags), it takes {names}."
    return f"It takes [the shared flags](#shared-flags){names and f', except {names}'}."


def table_of_flags(flags: Mapping[str, str]) -> str:
    rows = [[f"`{plain_usage(usage)}`", " ".join(paragraphs(text))] for usage, text in flags.items()]
    return table(["flag or argument", "meaning"], rows) if rows else ""


def plain_usage(usage: str) -> str:
    """Keep a flag's choices, and leave out the name of its Python type."""
    return re.sub(r" <[^|]*>$", "", usage)


def paragraphs(text: str) -> list[str]:
    """Turn help text into Markdown, in which a bare star would begin an emphasis."""
    return [" ".join(part.split()).replace("*", r"\*") for part in text.strip().split("\n\n")]


def is_metric(script: Any) -> bool:
    return hasattr(script, "levels")


def metrics_page() -> Iterator[str]:
    scripts = dict(sorted(all_scripts().items(), key=lambda item: item[1].name))
    metrics = {module: script for module, script in scripts.items() if is_metric(script)}
    protocols = {module: script for module, script in scripts.items() if isinstance(script, circuit_assay.Protocol)}
    studies = {module: script for module, script in scripts.items() if module not in metrics | protocols}

    yield METRICS_INTRODUCTION
    for heading, group in (("Protocols", protocols), ("Metrics", metrics), ("Studies", studies)):
        yield f"## {heading}"
        yield table(
            ["name", "what it is"],
            ([f"[`{script.name}`](#{script.name})", script.about.title] for script in group.values()),
        )
        for module, script in group.items():
            yield from definition(module, script)
            if module in protocols:
                yield from members_of(script)
            else:
                if module in metrics:
                    yield how_it_is_judged(script, protocols.values())
                yield table_of_flags(own_flags(script))


def definition(module: str, script: Any) -> Iterator[str]:
    title, *body = paragraphs(script.about.text)
    file = f"{module.replace('.', '/')}.py"
    yield f"### `{script.name}`"
    yield f"**{title}** (id `{script.id}`, script [`{file}`](../../{file}))"
    yield from body


def own_flags(script: Any) -> dict[str, str]:
    if not script.keywords:
        return {}
    flags = flags_of("run", script.name)
    return {usage: text for usage, text in flags.items() if usage not in shared_flags()}


def members_of(protocol: Any) -> Iterator[str]:
    yield table(
        ["metric", "threshold"],
        ([f"[`{metric.name}`](#{metric.name})", str(bar or "only reported")] for metric, bar in protocol.table),
    )
    if protocol.keywords:
        yield "It takes the flags of these metrics."


def how_it_is_judged(metric: Any, protocols: Iterable[Any]) -> str:
    owners = [f"[`{one.name}`](#{one.name})" for one in protocols if metric.name in (m.name for m, _ in one.table)]
    sentences = [
        f"Run alone, its value must be {metric.threshold}." if metric.threshold else "Run alone, it only reports.",
        "" if metric.null or metric.draws_own_control else "It has no [null](method.md#the-null).",
        f"It is part of {' and '.join(owners)}." if owners else "",
    ]
    return " ".join(filter(None, sentences))


def levels_page() -> Iterator[str]:
    metrics = sorted(filter(is_metric, all_scripts().values()), key=lambda metric: metric.name)
    of_claims = [metric for metric in metrics if metric.circuit == "required" and not metric.compares_tasks]
    general = [metric for metric in of_claims if set(metric.levels) == set(LEVELS)]

    def link(metric: Any) -> str:
        return f"[`{metric.name}`](metrics.md#{metric.name})"

    yield LEVELS_INTRODUCTION
    yield table(["level", "its units"], ([f"`{name}`", paragraphs(one.__doc__)[0]] for name, one in LEVELS.items()))
    yield "## Metrics for some levels"
    yield "Where a cell says no, the result is `not_applicable`, and a protocol with that metric cannot pass."
    yield table(
        ["metric", *LEVELS],
        (
            [link(metric), *("yes" if level in metric.levels else "no" for level in LEVELS)]
            for metric in of_claims
            if metric not in general
        ),
    )
    yield "## Metrics for every level"
    yield ", ".join(map(link, general)) + "."
    yield "## Metrics that need no claim"
    yield ", ".join(link(metric) for metric in metrics if metric not in of_claims) + "."
    yield "## What a test of heads covers"
    yield "At the level `heads`, only these metrics test the MLPs or the edges that a claim also names."
    yield table(
        ["part of the claim", "is tested by"],
        (
            [name, ", ".join(link(metric) for metric in of_claims if part in metric.also_tests)]
            for part, name in (("mlps", "MLPs"), ("edges", "single edges"))
        ),
    )


def families_page(load: Callable[[str], Any]) -> str:
    """It takes a model of every family, so it is not among the quick `pages`."""
    families = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("families.py"))))
    return "\n\n".join([NOTICE, families.INTRODUCTION, table(families.HEADER, families.rows(load))]) + "\n"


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
    with TemporaryDirectory() as folder, quiet():
        of_families = families_page(lambda family: load_model(tiny.save(family, Path(folder, family)), device="cpu"))
    for path, text in (pages() | {"reference/families.md": of_families}).items():
        (Path(__file__).parent / path).write_text(text, encoding="utf-8")
