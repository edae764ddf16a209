"""Runs cells as submitit jobs. Each job is a fresh `circuit-assay job` process, so a crash stops no other."""

import json
import os
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from shutil import which
from typing import Any, Literal

from pydantic import TypeAdapter

from common.assay.inputs import read_inputs
from common.assay.metric import Assay
from common.assay.reporter import Reporter
from common.assay.runner import report_of
from common.assay.scripts import find_script, installation
from common.assay.session import Session
from common.errors import InputError
from common.files.text import write_atomically
from common.settings import Settings
from common.sweep.grid import Cell

_POLL = 0.5  # seconds


@dataclass(frozen=True)
class Resources:
    executor: Literal["local", "slurm"] = "local"
    jobs: int | None = None  # at once
    partition: str | None = None
    gpus: int = 0
    cpus: int | None = None
    memory_gb: float | None = None
    minutes: int = 240


def work(spec: Path, reporter: Reporter) -> None:
    """The job itself. Each script's report is written as soon as it is finished."""
    document = json.loads(spec.read_text(encoding="utf-8"))
    settings = TypeAdapter(Settings).validate_python(document["settings"])
    with Session(settings, read_inputs(settings), reporter, None) as session:
        for name, file in document["files"].items():
            script = find_script(name)
            assert isinstance(script, Assay)
            write_atomically(Path(file), report_of(name, [script], session).model_dump_json(indent=1))


def run_cells(cells: Sequence[Cell], wanted: Resources, folder: Path) -> Iterator[tuple[Cell, str | None]]:
    """Yields each cell when its job ends, with the reason if the job failed."""
    import submitit

    logs = folder / "logs"
    if "%" in str(folder):
        raise InputError(f"--out-dir {folder}: submitit and Slurm read % as a placeholder. Choose another name.")
    logs.mkdir(exist_ok=True)
    entry_point = installation() / "circuit_assay.py"
    commands = [[sys.executable, str(entry_point), "job", str(_write_spec(cell, logs))] for cell in cells]
    functions = [submitit.helpers.CommandFunction([*_same_gpus(wanted), *command]) for command in commands]
    running: dict[Any, Cell] = {}
    try:
        if wanted.executor == "slurm":
            running = dict(zip(_slurm(wanted, logs).submit_array(functions), cells, strict=True))
        else:
            executor = submitit.LocalExecutor(logs)
            executor.update_parameters(timeout_min=wanted.minutes)
            # Submitit's local executor has no queue: it starts whatever it is given at once.
            for cell, function in zip(cells, functions, strict=True):
                yield from _wait(running, fewer_than=wanted.jobs or 1)
                running[executor.submit(function)] = cell
        yield from _wait(running, fewer_than=1)
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"Slurm refused the jobs: {_last_line(str(error))}") from error
    finally:
        for job in running:
            job.cancel(check=False)


def _slurm(wanted: Resources, logs: Path) -> Any:
    import submitit

    if not which("sbatch"):
        raise InputError("--executor slurm: sbatch is not on the PATH. Run this on the cluster's login node.")
    executor = submitit.SlurmExecutor(logs)
    parameters = {
        "job_name": "circuit-assay",
        "time": wanted.minutes,
        "partition": wanted.partition,
        "gpus_per_node": wanted.gpus,
        "cpus_per_task": wanted.cpus,
        "mem": wanted.memory_gb and f"{round(wanted.memory_gb * 1024)}M",
        "array_parallelism": wanted.jobs,
    }
    executor.update_parameters(**{name: value for name, value in parameters.items() if value})
    return executor


def _wait(running: dict[Any, Cell], fewer_than: int) -> Iterator[tuple[Cell, str | None]]:
    while len(running) >= fewer_than:
        time.sleep(_POLL)
        for job in [job for job in running if job.done()]:
            error = job.exception()
            yield running.pop(job), error and _last_line(str(error))


def _write_spec(cell: Cell, logs: Path) -> Path:
    files = {script: str(cell.files[script]) for script in cell.missing()}
    spec = logs / f"{Path(next(iter(files.values()))).stem}.job"
    write_atomically(spec, json.dumps({"settings": asdict(cell.settings), "files": files}))
    return spec


def _same_gpus(wanted: Resources) -> list[str]:
    """A prefix for the command. Submitit's local executor would hide every GPU from it."""
    if wanted.executor != "local":
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return ["env", "-u", "CUDA_VISIBLE_DEVICES"] if visible is None else ["env", f"CUDA_VISIBLE_DEVICES={visible}"]


def _last_line(message: str) -> str:
    """Our own message if there is one; submitit puts the job's output among its own lines."""
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    errors = [line for line in lines if "rror: " in line]
    return (errors or lines)[-1].rpartition("Error: ")[2]
