"""The commands that write circuits: `discover` and `export`."""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from rich.console import Console
from typer import Option

from ..circuits.dictionaries import check_sources
from ..circuits.files import check_readable_as, is_json, to_text, write_circuit
from ..circuits.foreign import to_eap_ig
from ..circuits.paths import written_beside
from ..circuits.schema import to_document
from ..circuits.scores import Scores
from ..errors import InputError
from ..evaluation.keywords import settings_from, shared
from ..evaluation.running.evaluator import load
from ..evaluation.running.runner import discover_flags, discovered
from ..experiment.inputs import read_circuit, with_flags_in_it
from ..experiment.setup import check_circuit
from ..files.documents import MAX_YAML_BYTES
from ..levels import level_for
from ..levels.features import dictionary_sources
from ..methods.attributions import GradientRun
from ..methods.discovery import METHODS, Discovery, Search
from ..report.terminal.console import stdout
from ..report.terminal.progress import TerminalReporter
from ..reporter import Reporter
from ..settings import Settings, Topic
from .command import command_frame
from .flags import Flag, switch
from .found import show_heads, show_layers, show_trials
from .outputs import Writer, check_outputs

if TYPE_CHECKING:
    from ..models.model import Model

_STABLE = 0.9
_METHOD = "How units are scored, or a direction is found. [default: eap-ig, or mean-difference for a direction]"

EXPORT_FLAGS = shared(Topic.MODEL, Topic.CIRCUIT, Topic.CLAIM, Topic.LEVEL)
SEARCH_FLAGS: list[Flag] = [
    ("method", Annotated[Literal[METHODS] | None, Option(help=_METHOD)], None),
    ("size", Annotated[int | None, Option(help="Take so many units, whatever --faithfulness they keep.")], None),
    (
        "gradient_at",
        Annotated[GradientRun | None, Option(help="Where --method eap takes gradients. [default: corrupt]")],
        None,
    ),
    switch("roles", "Propose roles, positions, rules and pathways for the heads."),
    ("rank", Annotated[int, Option(help="With --method das, how many dimensions the subspace has.")], 1),
]


def discover(*, out: Path | None, **flags: Any) -> None:
    """Find a small set of units that keeps most of a task's effect, and write it with the scores.

    The prompts that `run` draws from a task with the same flags are never used here. A file that ends in .json is
    written as an EAP-IG graph, unless it is of neurons, features or directions, or has proposed roles. With
    --match or --judge, a direction's layer, position and strength are chosen by what they do to the responses.
    """
    with command_frame() as writer, TerminalReporter() as reporter:
        search = Search.taken_from(flags)
        _check(out, settings := settings_from(flags, discover_flags()))
        experiment, found = discovered(settings, reporter, search=search)
        found = replace(found, circuit=replace(found.circuit, name=out.stem)) if out else found
        text = _as_text(found, experiment.model, out, reporter)
        if shares := list(found.stability.values()):
            reporter.notice(
                f"{len(shares):,} {found.circuit.level} keep {found.faithfulness:z.0%} of the effect on these prompts"
                + ("" if found.held_out is None else f", and {found.held_out:z.0%} on others")
                + ". "
                f"{sum(share >= _STABLE for share in shares):,} are chosen in at least {_STABLE:.0%} of resamples."
            )
        _deliver(text, out, writer)
        console = stdout() if out else Console(stderr=True, markup=False, highlight=False, emoji=False)
        if found.trials:
            show_trials(found, console)
        elif found.by_layer:
            reporter.stage("Testing each layer's direction")
            show_layers(experiment, found, console)
        elif (level := level_for(found.circuit)).has_few_units and found.is_apart:
            reporter.stage("Testing each unit")
            show_heads(replace(experiment, level=level), found.circuit, console)


def export(*, out: Path | None, **flags: Any) -> None:
    """Write a circuit in another form: as an EAP-IG graph if the file ends in .json, else as YAML."""
    with command_frame() as writer:
        _check(out, settings := settings_from(flags, EXPORT_FLAGS))
        if (circuit := read_circuit(settings)) is None:
            raise InputError("Name the circuit with --circuit or --heads.")
        circuit = with_flags_in_it(circuit, settings)
        check_sources(dictionary_sources(settings, None))
        with TerminalReporter() as reporter:
            for caveat in circuit.caveats:
                reporter.notice(caveat)
            if circuit.pinned_graph:  # its model may be far too large to load just for this
                text = to_text(to_document(written_beside(circuit, out) if out else circuit), out)
            else:
                if warning := check_circuit(circuit, model := load(settings, reporter), settings):
                    reporter.notice(warning.text)
                text = _as_text(Discovery(circuit, math.nan), model, out, reporter)
        _deliver(text, out, writer)


def _check(out: Path | None, settings: Settings) -> None:
    check_outputs({"--out": out}, settings)
    if out:
        check_readable_as(out, "--out")


def _as_text(found: Discovery, model: "Model", out: Path | None, reporter: Reporter) -> str:
    circuit, graph = found.circuit, model.graph
    if out:
        found = replace(found, circuit=(circuit := written_beside(circuit, out)))
    if is_json(out):
        level = level_for(circuit)
        if circuit.latents or not level.is_of_graph or any(role.proposed for role in circuit.roles):
            return json.dumps(found.document)
        if "edges" not in level.tests:
            reporter.notice(
                f"This is a claim of {level.name}, and is read back as one. EAP-IG would test only its marked edges, "
                "which is another claim."
            )
        if found.edge_scores is not None:
            edges = zip(graph.edges(), found.edge_scores.tolist(), strict=True)
            circuit = replace(circuit, scores=Scores([*circuit.scores.items(), *edges]))
        return json.dumps(to_eap_ig(circuit, graph, model.width, found.stability))
    if len((text := to_text(found.document, out)).encode()) > MAX_YAML_BYTES:
        reporter.notice("The scores of all units are too many for YAML, so only the claim's are kept. Write a .json.")
        own = replace(circuit, scores=circuit.scores.among([*circuit.edges, *circuit.latents]))
        text = to_text(replace(found, circuit=own).document, out)
    return text


def _deliver(text: str, out: Path | None, writer: Writer) -> None:
    """A circuit that cannot be written is printed."""
    if not (out and writer.write(out, text, "--out", write_circuit)):
        print(text, end="" if text.endswith("\n") else "\n")
