"""Runs every check on each back end that a model has, and times one against a plain loop."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np
import torch
import transformers

from ..errors import InputError, NotApplicable
from ..experiment.experiment import Experiment
from ..models.loading import choose_device, load_model
from ..models.model import Model
from ..models.quiet import quiet
from ..models.skeletons import skeleton
from ..reporter import Reporter
from ..stats.arithmetic import Array
from ..stats.estimates import prepare
from ..units.interface import Interface
from ..units.sites import Site
from .checks import CHECKS, Comparison
from .findings import IN_TURN, Finding, Outcome, roundings_allowed
from .plain import Modules, NotFound, Plain, held
from .trial import Trial

_TOKENS, _PROMPTS, _HEADS_TIMED = 12, 16, 16
_MORE_ON_ACCELERATOR = 4  # times as many prompts are timed there, or it would idle

_RANDOM_SIZES = {"hidden_size": 512, "intermediate_size": 1536, "num_hidden_layers": 8}


@dataclass
class Findings:
    """All that a self-check found."""

    checks: dict[str, dict[str, Finding]] = field(default_factory=dict)  # by check and back end
    refusals: dict[str, str] = field(default_factory=dict)  # why a back end does not run the model
    timed: str = ""  # what work
    seconds: dict[str, float] = field(default_factory=dict)  # by back end, and for "plain"


@contextmanager
def model_to_check(name: str | None, *, device: str, **options: Any) -> Iterator[Model]:
    """With no name it is a random Llama, which is loaded from a folder as a user's would be."""
    with tempfile.TemporaryDirectory() as folder:
        if name is None:
            _save_random(folder, 1 if choose_device(device).type == "cpu" else 2)
        yield load_model(folder if name is None else name, device=device, check=_require_text, **options)


def _save_random(folder: str, scale: int) -> None:
    sizes = {name: scale * size for name, size in _RANDOM_SIZES.items()}
    config = transformers.AutoConfig.for_model(
        "llama", vocab_size=8192, num_attention_heads=8, num_key_value_heads=4, **sizes
    )
    with quiet(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.LlamaForCausalLM(config).save_pretrained(folder)


def _require_text(interface: Interface) -> None:
    if not interface.reads_text:
        raise InputError(f"selfcheck makes up texts, and {interface.name} reads only images. Leave --model out.")


def check(model: Model, reporter: Reporter) -> Findings:
    if not isinstance(model.unwrapped, transformers.PreTrainedModel):
        raise InputError(f"{model.name} is no Hugging Face model, so it has no plain hooks. Leave --model out.")
    found, longest = Findings(), min(_TOKENS, max(2, model.context * 2 // 3))
    with model.in_use(), torch.no_grad(), quiet():  # the first turns TF32 off, for plain hooks too
        modules = Modules(skeleton(model.unwrapped), model.trial_tokens)
        trial, experiments = Trial(model, modules, (longest - longest // 4, longest), _PROMPTS // 2), {}
        for backend in ("hooks",) if model.why_not_fast else ("fast", "hooks"):
            try:
                experiments[backend] = trial.experiment(backend)
            except InputError as error:
                found.refusals[backend] = str(error)
        count = _PROMPTS * (1 if model.device.type == "cpu" else _MORE_ON_ACCELERATOR)
        # The timing comes last, when both sides are warm.
        checks = CHECKS | {IN_TURN: lambda _: _in_turn(Trial(model, modules, [longest], count), found)}
        for name, plain_part in checks.items():
            reporter.stage(f"Checking {name}")
            found.checks[name] = _findings(plain_part, trial, experiments)
    return found


def _findings(
    plain_part: Callable[[Trial], Comparison], trial: Trial, experiments: Mapping[str, Experiment]
) -> dict[str, Finding]:
    """A check that breaks on the user's device is what a bug report is about, so the others go on."""
    try:
        compare = plain_part(trial)
    except Exception as error:
        return dict.fromkeys(experiments, _stopped(error, Outcome.UNCLEAR, "It could not be set up"))
    found, allowance = {}, roundings_allowed(trial.model.dtype.itemsize)
    for backend, experiment in experiments.items():
        try:
            found[backend] = Finding.of(*compare(experiment), allowance, trial.modules.has_experts)
        except Exception as error:
            found[backend] = _stopped(error, Outcome.MISMATCH, "It broke")
    return found


def _stopped(error: Exception, outcome: Outcome, what: str) -> Finding:
    if isinstance(error, NotApplicable | NotFound):
        return Finding(Outcome.NOT_APPLICABLE, str(error))
    outcome = Outcome.UNCLEAR if isinstance(error, torch.OutOfMemoryError) else outcome
    return Finding(outcome, f"{what} ({type(error).__name__}: {error}).")


def _in_turn(trial: Trial, found: Findings) -> Comparison:
    """Both sides run the prompts and their twins once, and then patch each head. The plain loop runs one batch."""
    nodes = list(trial.heads)
    nodes = [nodes[n] for n in np.linspace(0, len(nodes) - 1, min(len(nodes), _HEADS_TIMED), dtype=int)]
    found.timed = f"{len(nodes)} heads in turn on {len(trial.batches[0].clean)} prompts"

    @contextmanager
    def timed(name: str) -> Iterator[None]:
        """The work must end with its numbers on the host, and so with the device's queue empty."""
        getattr(torch, trial.model.device.type).synchronize()
        started = perf_counter()
        yield
        found.seconds[name] = min(perf_counter() - started, found.seconds.get(name, np.inf))

    def loop(plain: Plain) -> torch.Tensor:
        with timed("plain"):
            twins = plain.read(vectors := trial.outputs(nodes), plain.twin)
            edits = held({vector: twins[vector] for vector in vectors})
            return torch.stack([plain.score(), *(plain.score([edit]) for edit in edits)], 1).cpu()

    def compare(checked: Experiment) -> tuple[Array, Array, Array]:
        experiment = trial.experiment(backend := checked.engine.backend.name)
        with timed(backend):
            runs = [experiment.clean, *(experiment.clean.patch([Site(node)], experiment.twin) for node in nodes)]
            prepare(scores := [run.score for run in runs])
        return expected[:, 1:] - expected[:, :1], rounding, np.stack([one.values for one in scores], 1) - expected

    expected, rounding = trial.plain(loop, 2)
    return compare
