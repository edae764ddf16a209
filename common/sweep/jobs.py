"""A cell as a job: a fresh `circuit-assay job` process, so that a crash stops no other."""

import json
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import TypeAdapter
from typer import Option

from ..evaluation.running.evaluator import Evaluator
from ..evaluation.running.runner import run_with
from ..evaluation.scripts import find_script
from ..experiment.inputs import read_inputs
from ..files.text import write_output
from ..installation import PACKAGE
from ..reporter import Reporter
from ..settings import Settings
from .grid import Cell

POLL = 0.5  # seconds
KILLED = "it was killed, most often for lack of memory. Try --dtype bfloat16, fewer --jobs or more --memory-gb."

Ending = tuple[Cell, str | None]  # with the reason, if the job failed


@dataclass(frozen=True)
class Resources:
    """Where jobs run, and what each may use. Each field declares the flag of its name."""

    executor: Annotated[Literal["local", "slurm"], Option(help="Processes here, or a Slurm job array.")] = "local"
    jobs: Annotated[int | None, Option(min=1, help="Jobs at once. [default: 1 here, 256 on Slurm]")] = None
    minutes: Annotated[int, Option(min=1, help="The time limit of one job.")] = 240
    partition: Annotated[str | None, Option(help="The Slurm partition.")] = None
    account: Annotated[str | None, Option(help="The Slurm account.")] = None
    qos: Annotated[str | None, Option(help="The Slurm quality of service.")] = None
    constraint: Annotated[str | None, Option(help="The features that a Slurm node must have.")] = None
    gpus: Annotated[int, Option(min=0, help="GPUs for one Slurm job.")] = 0
    cpus: Annotated[int | None, Option(min=1, help="Cores for one Slurm job.")] = None
    memory_gb: Annotated[float | None, Option(min=0.001, help="Memory for one Slurm job.")] = None

    @property
    def timed_out(self) -> str:
        return f"it timed out at its limit of {self.minutes} min. Raise --minutes; finished metrics are kept."


def work(spec: Path, reporter: Reporter) -> None:
    """The job itself. Each script's report is written as soon as it is finished."""
    document = json.loads(spec.read_text(encoding="utf-8"))
    settings = TypeAdapter(Settings).validate_python(document["settings"])
    with Evaluator(settings, read_inputs(settings), reporter) as evaluator:
        for name, file in document["files"].items():
            report = run_with(evaluator, find_script(name))
            write_output(Path(file), report.model_dump_json(indent=1), "--out-dir")


def command_for(cell: Cell, logs: Path) -> list[str]:
    """Its last word is the file that describes the job."""
    files = {script: str(cell.files[script]) for script in cell.missing()}
    spec = logs / f"{Path(next(iter(files.values()))).stem}.job"
    write_output(spec, json.dumps({"settings": asdict(cell.settings), "files": files}), "--out-dir")
    return [sys.executable, str(sys.modules[PACKAGE].__file__), "job", str(spec)]


def last_error(output: str) -> str:
    """Our own message if there is one; Slurm and submitit put it among their own lines."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    errors = [line for line in lines if "rror: " in line and not line.startswith("srun")]
    return (errors or lines or ["it ended without a word."])[-1].rpartition("Error: ")[2]
