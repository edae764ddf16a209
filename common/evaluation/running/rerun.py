"""Repeats a stored report from its `config`."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from ...circuits.circuit import NO_CIRCUIT
from ...circuits.schema import from_document, to_document
from ...errors import InputError
from ...experiment.inputs import InMemory, read_circuit
from ...files.documents import validate
from ...files.text import sha256_of
from ...reporter import Reporter
from ...settings import Settings
from ...tasks.files import FileTask, read_task
from ..metric import Script
from ..results import Report
from ..scripts import built_in, find_script
from .config import settings_of
from .evaluator import at_commit
from .runner import run


class StoredConfig(BaseModel):
    """What a report's `config` holds besides the flags."""

    model_config = ConfigDict(defer_build=True)

    script: str = ""
    script_file: str | None = None
    in_memory: list[str] = []
    circuits: dict[str, dict[str, Any]] = {}
    scores: dict[str, dict[str, float]] = {}
    task_files: dict[str, Any] = {}
    prompt_rows: list[dict[str, Any]] | None = None
    contrast_rows: list[dict[str, Any]] | None = None
    prompts: str | None = None
    prompts_sha256: str | None = None
    files_sha256: dict[str, str] = {}
    commits: dict[str, str] = {}

    @classmethod
    def of(cls, report: Report) -> Self:
        return validate(cls, report.config, "The result's config")

    @property
    def first_circuit(self) -> dict[str, Any] | None:
        return next(iter(self.circuits.values()), None)

    def with_all_scores(self, circuit: dict[str, Any]) -> dict[str, Any]:
        return circuit | ({"scores": next(iter(self.scores.values()))} if self.scores else {})

    @property
    def digests(self) -> dict[str, str]:
        return self.files_sha256 | ({self.prompts: self.prompts_sha256} if self.prompts and self.prompts_sha256 else {})


def rerun(stored: Report, overrides: dict[str, Any], script: Script, reporter: Reporter) -> tuple[Report, list[str]]:
    """The new report, computed afresh, and a sentence for each input file that is no longer as it was."""
    config = StoredConfig.of(stored)
    for name in (name for name in ("score", "judge") if name in config.in_memory and name not in overrides):
        raise InputError(f"The result's {name} was a Python function, which it does not hold. Repeat it from Python.")
    if "models" in config.in_memory:
        raise InputError("The result's models were given as Python objects or with labels. Repeat it from Python.")
    if "model" in config.in_memory and "model" not in overrides:
        raise InputError("The result's model was given in memory. Save it with save_pretrained, and give --model.")
    settings, in_memory, changes = _with_stored_inputs(settings_to_repeat(stored, overrides, script), config)
    commit = None if overrides.keys() & {"model", "revision"} else stored.provenance.model_revision
    return at_commit(commit, partial(run, script, in_memory=in_memory), settings, reporter), changes


def settings_to_repeat(stored: Report, overrides: dict[str, Any], script: Script) -> Settings:
    tested_at = next((result.level for result in stored.results if result.level), Settings.level)
    overrides, config = dict(overrides), {"level": tested_at} | stored.config | {"no_cache": True}
    for name in dict.fromkeys(keyword.name for keyword in script.keywords if keyword.takes_code):
        if name in overrides:
            config[name] = overrides.pop(name)
        elif str(config.get(name)).casefold().endswith(".py"):  # Code that a result names is run only if the user does.
            raise InputError(
                f"The result used its author's own code ({config[name]}). To run that, give --{name} FILE."
            )
    if "judge" in overrides:
        raise InputError("--judge: the result has no judge. Leave it out.")
    settings = settings_of(config, script)
    return replace(replace(settings, revision=None) if "model" in overrides else settings, **overrides)


def script_to_repeat(stored: Report, file: str | None) -> Script:
    """Code that a result names is run only if the user names it too."""
    config = StoredConfig.of(stored)
    if file:
        return find_script(file)
    if config.script_file or "script" in config.in_memory:
        own = config.script_file or "a Python function"
        raise InputError(
            f"The result is of a metric of its author's own ({own}). To run that code, give --script FILE."
        )
    for script in (script for script in built_in().values() if script.name == config.script):
        return script
    raise InputError(f"The result is of '{config.script}', which is not built in. Give its file as --script.")


def _with_stored_inputs(settings: Settings, config: StoredConfig) -> tuple[Settings, InMemory, list[str]]:
    """A result holds its circuit and its task files in full, so those are repeated whatever became of the files."""
    stand_ins: list[str] = []
    tasks, circuit, now = {}, None, sha256_of(config.digests)
    task_files = [name for name in dict.fromkeys(settings.tasks) if Path(name).suffix]
    for file, (name, document) in zip(task_files, config.task_files.items(), strict=False):
        if _task_now(file) != document:
            tasks[file] = FileTask(document, file, name)
            stand_ins.append(file)
    if document := config.first_circuit:
        # The stored claim may hold more than its file, such as a strength that the run chose.
        is_same_file = settings.circuit in now and now[settings.circuit] == config.digests[settings.circuit]
        if (
            settings.circuit
            and not (settings.discovers or is_same_file)
            and _circuit_now(settings) != claim_of(document)
        ):
            stand_ins.append(settings.circuit)
        if settings.circuit in stand_ins or "circuit" in config.in_memory:
            circuit = from_document(config.with_all_scores(document), "The result's circuit", "own")
            circuit = replace(circuit, model=None) if "model" in config.in_memory else circuit
    changes = [f"{name} has changed or gone. The copy in the result was used." for name in stand_ins]
    changes += [
        f"{name} has changed since."
        for name, digest in config.digests.items()
        if name not in stand_ins and now.get(name, digest) != digest
    ]
    if circuit:
        settings = replace(settings, circuit=None, pins=None, heads=None, top_edges=None)
    in_memory = InMemory(None, circuit, config.prompt_rows, config.contrast_rows, tasks=tasks, commits=config.commits)
    return settings, in_memory, changes


def claim_of(circuit: dict[str, Any]) -> dict[str, Any]:
    """Leave out how the circuit was tested and ranked, which flags can change."""
    return {key: value for key, value in circuit.items() if key not in ("level", "positions", "scores")}


def _task_now(file: str) -> Any:
    with suppress(InputError):
        return read_task(Path(file)).document
    return None


def _circuit_now(settings: Settings) -> Any:
    with suppress(InputError):
        return claim_of(to_document(read_circuit(settings) or NO_CIRCUIT))
    return None
