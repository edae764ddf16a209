"""Jobs as Slurm arrays, through submitit."""

import os
import re
import subprocess
import time
from collections.abc import Generator, Sequence
from math import ceil
from pathlib import Path
from shutil import which
from typing import Any

from ..errors import InputError
from .grid import Cell
from .jobs import KILLED, POLL, Ending, Resources, command_for, last_error

_USUAL_ARRAY_SIZE = 1001  # Slurm's default
_USUAL_PARALLELISM = 256
_SECONDS_BETWEEN_QUERIES = 60  # at most; the first ones come sooner
_JOB_NAME = "circuit-assay"
# Each ends one attempt at a job. Whether Slurm makes another depends on the cluster, and only its queue tells.
_ENDED = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED"),
    "TIMEOUT",
)


def run_on_slurm(cells: Sequence[Cell], wanted: Resources, logs: Path) -> Generator[Ending, None, None]:
    """Yields each cell when its job ends. Closing it cancels the jobs."""
    import submitit

    if "%" in str(logs):
        raise InputError(f"--out-dir {logs.parent}: submitit and Slurm read % as a placeholder. Choose another name.")
    for program in (program for program in ("sbatch", "squeue") if not which(program)):
        raise InputError(f"--executor slurm: {program} is not on the PATH. Run this on the cluster's login node.")
    size, running = _array_size(), dict[Any, Cell]()
    executor, watcher = _executor(wanted, logs, ceil(len(cells) / size)), _watcher()
    try:
        for part in (cells[start : start + size] for start in range(0, len(cells), size)):
            functions = [submitit.helpers.CommandFunction(command_for(cell, logs)) for cell in part]
            running |= zip(executor.submit_array(functions), part, strict=True)
        for job in running:
            watcher.register_job(job.job_id)
        while running:
            time.sleep(POLL)
            for job in [job for job in running if _is_over(job, running[job], watcher)]:
                cell = running.pop(job)
                failed = cell.missing()
                yield cell, _reason(job, watcher.get_state(job.job_id, "force"), wanted) if failed else None
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"Slurm refused the jobs: {last_error(str(error))}") from error
    finally:
        for job in running:
            job.cancel(check=False)


def _executor(wanted: Resources, logs: Path, n_arrays: int) -> Any:
    import submitit

    parameters = {
        "job_name": _JOB_NAME,
        "time": wanted.minutes,
        **{name: getattr(wanted, name) for name in ("partition", "account", "qos", "constraint")},
        "gpus_per_node": wanted.gpus,
        "cpus_per_task": wanted.cpus,
        "mem": wanted.memory_gb and f"{round(wanted.memory_gb * 1024)}M",
        "array_parallelism": max(1, (wanted.jobs or _USUAL_PARALLELISM) // n_arrays),
    }
    for name, value in parameters.items():
        if re.search(r"\s", str(value)):
            raise InputError(f"--{name} has a space or a line break, which Slurm's names never do. Remove it.")
    executor = submitit.SlurmExecutor(logs)
    # Submitit would have the job warned 90 s before its limit, and end it there.
    executor.update_parameters(signal_delay_s=0, **{name: value for name, value in parameters.items() if value})
    return executor


def _watcher() -> Any:
    from submitit.slurm.slurm import SlurmInfoWatcher

    class Watcher(SlurmInfoWatcher):  # type: ignore[misc]
        """Submitit's own takes any state that it does not know, such as SUSPENDED, for the end."""

        queued: set[str] | None = None

        def update(self) -> None:
            self.queued = _queued()
            super().update()

        def has_left(self, job_id: str) -> bool:
            return self.queued is not None and job_id not in self.queued

        def is_done(self, job_id: str, mode: str = "standard") -> bool:
            return bool(self.get_state(job_id, mode).startswith(_ENDED)) and self.has_left(job_id)

    return Watcher(delay_s=_SECONDS_BETWEEN_QUERIES)


def _is_over(job: Any, cell: Cell, watcher: Any) -> bool:
    """A job that is interrupted writes its failure as any other does, and may then be run again."""
    if watcher.is_done(job.job_id):
        return True
    return bool(job.paths.result_pickle.exists() and (watcher.has_left(job.job_id) or not cell.missing()))


def _queued() -> set[str] | None:
    """Return the jobs that are waiting, running or suspended, or None if Slurm does not answer."""
    command = ["squeue", "--noheader", "--all", "--array", f"--name={_JOB_NAME}", "--format=%i"]
    unfiltered = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    listing = subprocess.run(command, capture_output=True, text=True, env=unfiltered)
    return None if listing.returncode else set(listing.stdout.split())


def _array_size() -> int:
    config = (
        subprocess.run(["scontrol", "show", "config"], capture_output=True, text=True) if which("scontrol") else None
    )
    found = config and re.search(r"^MaxArraySize\s*=\s*(\d+)", config.stdout, re.MULTILINE)
    return max(1, int(found[1])) if found else _USUAL_ARRAY_SIZE


def _reason(job: Any, state: str, wanted: Resources) -> str | None:
    """The log is read too, since a cluster may keep no accounts and `sacct` may lag."""
    log = job.stderr() or ""
    if state == "TIMEOUT" or "DUE TO TIME LIMIT" in log:
        return wanted.timed_out
    if state == "OUT_OF_MEMORY" or re.search("oom[-_]kill|exceeded memory limit|SIGKILL", log):
        return KILLED
    if state.startswith(_ENDED) and state not in ("COMPLETED", "FAILED"):
        return f"Slurm ended it as {state}."
    return None if state == "COMPLETED" or "Submitted job triggered an exception" not in log else last_error(log)
