"""Times one cell in a forked process, so that it remembers nothing of another."""

import cProfile
import json
import os
import pstats
import resource
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from statistics import median
from time import process_time
from typing import Any, TypeVar
from unittest.mock import patch

import torch
import transformers

import circuit_assay
from benchmarks.everything.cells import DISCOVER, Cell, Flags
from circuit_assay.common.cli.main import main
from circuit_assay.common.engine.decoder import Decoder
from circuit_assay.common.engine.fast.backend import FastBackend
from circuit_assay.common.engine.hooks import HooksBackend
from circuit_assay.common.evaluation.metric import Metric
from circuit_assay.common.evaluation.scripts import find_script
from circuit_assay.common.experiment.inputs import read_inputs
from circuit_assay.common.experiment.setup import set_up
from circuit_assay.common.models import loading
from circuit_assay.common.models.model import Model
from circuit_assay.common.reporter import Reporter
from circuit_assay.common.settings import Settings, as_flag

T = TypeVar("T")


class Meter:
    """Counts the tokens that a plain loop would take through the model, and the time spent in the back ends.

    Such a loop makes one whole pass for each run, and one more for a gradient.
    """

    def __init__(self) -> None:
        self.tokens, self._seconds, self._since = 0.0, 0.0, None
        self._traced = 0  # the tokens of the last pass, if it kept gradients
        for backend in (FastBackend, HooksBackend):
            self._watch(backend, "forward", lambda _, batch, *__, **___: batch.size)
            self._watch(backend, "record", lambda _, batch, *__: batch.size)
            self._watch(backend, "decoder", lambda _, copies, __: len(copies.runs) * copies.batch.size)
            backend.run = self._counting(backend.run)
        for decoder in Decoder.__subclasses__():
            for name in Decoder.__abstractmethods__:
                self._watch(decoder, name, lambda *_, **__: 0)
        self._watch(torch.autograd, "grad", lambda *_, **__: self._traced)

    @property
    def seconds(self) -> float:
        return self._seconds + (0 if self._since is None else process_time() - self._since)

    @contextmanager
    def _inside(self) -> Iterator[None]:
        self._since = process_time()
        try:
            yield
        finally:
            self._seconds, self._since = self.seconds, None

    def _watch(self, owner: Any, name: str, tokens: Callable[..., int]) -> None:
        function = getattr(owner, name)

        def watched(*args: Any, **kwargs: Any) -> Any:
            if self._since is not None:
                return function(*args, **kwargs)
            self.tokens += (count := tokens(*args, **kwargs))
            if owner is not torch.autograd:
                self._traced = count * torch.is_grad_enabled()
            with self._inside():
                return function(*args, **kwargs)

        setattr(owner, name, watched)

    def _counting(self, run: Callable[..., Iterator[Any]]) -> Callable[..., Iterator[Any]]:
        """Runs count as they advance, so that a cell which is stopped has its share of them."""

        def counted(backend: Any, runs: Any, editor: Any, records: Any, done: Callable[[float], None]) -> Iterator[Any]:
            def count(share: float) -> None:
                self.tokens += share * editor.batch.size
                done(share)

            if self._since is not None:
                yield from run(backend, runs, editor, records, done)
                return
            outputs = run(backend, runs, editor, records, count)
            self._traced = len(runs) * editor.batch.size * torch.is_grad_enabled()
            while True:
                with self._inside():
                    output = next(outputs, None)
                if output is None:
                    return
                yield output

        return counted


class PlainPasses:
    """The unit of cost: a forward pass of the Hugging Face model over the prompts of these flags."""

    def __init__(self, model: Model, flags: Flags) -> None:
        settings = Settings(model.name, tasks=(flags["tasks"],), n_prompts=flags.get("n_prompts"), bos=flags.get("bos"))
        engine = set_up(model, read_inputs(settings).specs[0], settings, Reporter()).engine
        self.tokens = engine.batch(engine.prompts.rows).tokens(engine.clean)
        self._plain = transformers.AutoModelForCausalLM.from_pretrained(model.name, dtype=model.dtype)
        self._seconds = deque[float](maxlen=3)
        for _ in range(3):
            self.again()

    @torch.no_grad()
    def again(self) -> float:
        """Time one more, and return the median of the last few, since the machine's speed drifts."""
        started = process_time()
        self._plain(self.tokens, use_cache=False)
        self._seconds.append(process_time() - started)
        return median(self._seconds)


def words_of(script: str, flags: Flags) -> list[str]:
    words = [script] if script in (DISCOVER, "review", "audit") else ["run", script]
    for name, value in flags.items():
        words += [as_flag(name), str(value)][: 1 if value is True else 2]
    return words


def as_command(script: str, flags: Flags, folder: Path) -> None:
    sys.argv = [
        "circuit-assay",
        *words_of(script, flags),
        *["--out", str(folder / "found.yaml")] * (script == DISCOVER),
    ]
    try:
        main()
    except SystemExit as end:
        if end.code:
            raise ValueError(sys.stderr.getvalue().strip() or f"It ended with {end.code}.") from None


def from_python(name: str, flags: Flags) -> str | None:
    """Return the reason if the metric does not apply."""
    if name == DISCOVER:
        circuit_assay.discover(**flags)
    elif not isinstance(script := find_script(name), Metric) or "circuit" not in script.flags:
        circuit_assay.run(name, **flags)  # an experiment would first discover a claim
    else:
        own = {keyword.name: flags.pop(keyword.name) for keyword in script.keywords if keyword.name in flags}
        (result,) = circuit_assay.experiment(**flags).measure(name, **own).to_dict()["results"]
        return result["reason"] if result["value"] is None else None
    return None


def already_loaded(model: Model) -> Any:
    return patch.object(loading, "load_model", lambda *_, **__: model)


def timed_cell(cell: Cell, flags: Flags, model: Model, folder: Path, limit: float, profile: int) -> dict[str, Any]:
    """A command loads the model, and Python has it loaded. Either is stopped after `limit` seconds of CPU time."""
    reading, writing = os.pipe()
    if child := os.fork():
        os.close(writing)
        with os.fdopen(reading) as pipe:
            text = pipe.read()
        os.waitpid(child, 0)
        return json.loads(text or '{"seconds": 0, "in_model": 0, "tokens": 0, "note": "failed: the process died"}')

    def end(note: str | None) -> None:
        row = {"seconds": process_time() - started, "in_model": meter.seconds, "tokens": meter.tokens, "note": note}
        signal.setitimer(signal.ITIMER_PROF, 0)
        if profile:
            pstats.Stats(profiler, stream=sys.__stdout__).sort_stats("cumulative").print_stats(profile)
            sys.__stdout__.flush()
        os.write(writing, json.dumps(row).encode())
        os._exit(0)

    try:
        torch.set_num_threads(1)  # A fork loses torch's pool, and the threads that load weights would race to make one.
        meter, profiler, started = Meter(), cProfile.Profile(process_time), process_time()
        signal.signal(signal.SIGPROF, lambda *_: end("stopped"))
        signal.setitimer(signal.ITIMER_PROF, limit)
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()), profiler if profile else nullcontext():
            if cell.way == "command":
                reason = as_command(cell.script, flags, folder)
            else:
                with already_loaded(model):
                    reason = from_python(cell.script, flags)
        end(reason and f"refused: {reason}")
    except Exception as error:
        is_refusal = isinstance(error, ValueError) and "Cannot load" not in str(error)
        end(f"{'refused' if is_refusal else 'failed'}: {error}")
    finally:
        os._exit(1)


def in_new_process(script: str, flags: Flags) -> float:
    """Return the CPU time of a command that must also import its libraries."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "circuit_assay", *words_of(script, flags)]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
