"""The `selfcheck` command. What it prints is meant for a bug report, so it names no folder."""

import platform
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import InputError
from ..evaluation.keywords import settings_from, shared
from ..evaluation.running.fingerprints import version_of
from ..process import importing_libraries
from ..report.terminal.console import stdout
from ..report.terminal.progress import TerminalReporter
from ..selfcheck.findings import ALWAYS_ALLOWED, IN_TURN, Finding, Outcome, roundings_allowed
from .command import CHECK_FAILED, command_frame
from .flags import Flag

if TYPE_CHECKING:
    from ..models.model import Model
    from ..selfcheck.run import Findings

SELFCHECK_FLAGS = shared("revision", "dtype", "device")
_MODEL = typer.Option(help="A hub name or a local folder. [default: a random Llama, which needs no download]")
MODEL: Flag = ("model", Annotated[str | None, _MODEL], None)

_PACKAGES = ("circuit-assay", "transformers", "transformer-lens")
_LONGEST_REASON = 300
_TOO_SMALL = "The effect is too small to tell a fault from rounding, so this is no pass. A wider --dtype rounds less."


def selfcheck(*, model: str | None, **flags: Any) -> None:
    """Set our patches, gradients and generation against plain PyTorch hooks, on your own model and device.

    It also gives the size of the rounding and the speed against a plain loop, and exits with 1 on a mismatch.
    """
    with command_frame(), TerminalReporter() as reporter:
        settings = settings_from(flags, SELFCHECK_FLAGS)
        if model is None and settings.revision:
            raise InputError("--revision is that of a model on the hub. Give --model too.")
        reporter.stage("Loading the model")
        with importing_libraries():
            from ..selfcheck.run import check, model_to_check
        with model_to_check(model, revision=settings.revision, dtype=settings.dtype, device=settings.device) as loaded:
            found = check(loaded, reporter)
    counts = Counter(one.outcome for own in found.checks.values() for one in own.values())
    # Some models run on only one back end, but the random one must run on both.
    if model is None or not counts:
        counts[Outcome.MISMATCH] += len(found.refusals)
    lines = *_about(loaded, model), "", *_table(found), "", *_notes(found, loaded), "", *_summary(found, counts)
    stdout().print(*lines, sep="\n", soft_wrap=True)
    raise typer.Exit(CHECK_FAILED if counts[Outcome.MISMATCH] else 0)


def _about(model: "Model", name: str | None) -> Iterator[str]:
    import torch

    versions = ", ".join(f"{one} {version_of(one)}" for one in _PACKAGES)
    yield f"{versions}, torch {torch.__version__}, Python {platform.python_version()}"
    devices = sorted({parameter.device for parameter in model.own.parameters()}, key=str)
    gpus = [
        f"{one} ({torch.cuda.get_device_name(one)}, CUDA {torch.version.cuda})" for one in devices if one.type == "cuda"
    ]
    host = f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
    yield f"{platform.system()} {platform.machine()} ({host}), on {', '.join(gpus) or model.device}"
    called = "random weights" if name is None else "a local folder" if Path(name).is_dir() else name
    kind = f"{model.own.config.model_type}, {model.unwrapped.num_parameters() / 1e6:,.0f}M parameters"
    revision = f", revision {model.revision}" if model.revision else ""
    yield f"{called} ({kind}) in {str(model.dtype).removeprefix('torch.')}{revision}"


def _table(found: "Findings") -> Iterator[str]:
    def line(name: str, effect: str, rounding: str, *cells: str) -> str:
        return f"{name:25}{effect:>8}{rounding:>10}   {''.join(f'{cell:20}' for cell in cells)}".rstrip()

    def cell(one: Finding) -> str:
        return one.outcome if one.reason else f"{one.outcome} {one.difference:.0e}"

    yield line("check", "effect", "rounding", *(f"{name} back end" for name in next(iter(found.checks.values()))))
    for name, own in found.checks.items():
        sizes = next(((f"{one.effect:.3f}", f"{one.rounding:.0e}") for one in own.values() if not one.reason), ("", ""))
        yield line(name, *sizes, *map(cell, own.values()))


def _notes(found: "Findings", model: "Model") -> Iterator[str]:
    allowed = f"{roundings_allowed(model.dtype.itemsize)} times the rounding, or {ALWAYS_ALLOWED:.2%} of the effect"
    yield f"Sizes are in logits. Our difference from plain hooks may be {allowed}."
    about: dict[str, dict[str, None]] = defaultdict(dict)
    for name, own in found.checks.items():
        for one in (one for one in own.values() if one.outcome is not Outcome.OK):
            usual = _TOO_SMALL if one.outcome is Outcome.UNCLEAR else ""
            about[one.reason or usual or "We differ from plain hooks by more than rounding."][name] = None
    for backend, reason in found.refusals.items():
        about[reason][f"{backend} back end"] = None
    if model.interface.reads_images:
        about["They are not checked, since the prompts are made-up texts."]["images"] = None
    for reason, names in about.items():
        reason = re.sub(rf"(?<!\S){re.escape(model.name)}(?![\w/])", "this model", reason)
        reason = re.sub(r"\S*[/\\]\S*", "PATH", " ".join(reason.split()))
        yield f"{', '.join(names)}: {reason[:_LONGEST_REASON]}"


def _summary(found: "Findings", counts: Counter[Outcome]) -> Iterator[str]:
    for one in [one for one in found.checks[IN_TURN].values() if one.effect][:1]:
        yield f"Rounding is {100 * one.rounding / one.effect:.2g}% of a typical head's effect."
    ours = {name: seconds for name, seconds in found.seconds.items() if name != "plain"}
    if ours:
        speeds = ", ".join(f"{name} {found.seconds['plain'] / seconds:.1f}x" for name, seconds in ours.items())
        yield f"Speed against a plain loop ({found.timed}, {found.seconds['plain']:.2f} s): {speeds}."
    tally = ", ".join(f"{counts[one]} {one}" for one in Outcome if counts[one])
    yield f"{tally}." + " Please put this output into a bug report." * bool(counts[Outcome.MISMATCH])
