"""The shell commands that repeat a report."""

import hashlib
import json
import shlex
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from ..evaluation.keywords import flags_in
from ..evaluation.rerun import StoredConfig
from ..evaluation.results import Report
from ..settings import Settings

_FOLDER = "MODEL_FOLDER"
_FUNCTIONS = {"score": "the score", "script": "the metric"}


def command_of(report: Report) -> str:
    config, stored, lines = report.config | flags_in(report.config), StoredConfig.of(report), []
    config["level"] = stored.level if stored.circuits else "auto"
    config["revision"] = report.provenance.model_revision or config.get("revision")
    in_memory, circuit = stored.handed_in, stored.first_circuit
    if functions := " and ".join(_FUNCTIONS[part] for part in in_memory if part in _FUNCTIONS):
        return f"# No command repeats this: {functions} came from Python."
    if "prompts" in in_memory:
        return "circuit-assay rerun RESULT.json" + f" --model {_FOLDER}" * ("model" in in_memory)
    if "model" in in_memory:
        lines.append(f"# The model was given in memory, and may differ from any other. Save it to {_FOLDER} first.")
        config |= {"model": _FOLDER, "revision": None}
    if "circuit" in in_memory and circuit:
        if stored.scores:
            return "circuit-assay rerun RESULT.json" + f" --model {_FOLDER}" * ("model" in in_memory)
        text = json.dumps({key: value for key, value in circuit.items() if key != "model" or "model" not in in_memory})
        config["circuit"] = f"circuit-{hashlib.sha256(text.encode()).hexdigest()[:8]}.json"
        lines.append(f"printf %s {shlex.quote(text)} > {config['circuit']}")
    script = stored.script_file or stored.script
    words = ["circuit-assay", *(["audit"] if script == "audit" else ["run", script]), *_flags(config)]
    return "\n".join([*lines, shlex.join(words + ["--quick"] * bool(config.get("quick")))])


def _flags(config: dict[str, Any]) -> Iterator[str]:
    for name, default in asdict(Settings()).items():
        value, flag = config.get(name, default), f"--{name.replace('_', '-')}"
        if value in (None, [], ()) or (value == default and name != "model") or name == "no_cache":
            continue
        if isinstance(value, bool):
            yield flag if value else f"--no-{name}"
        elif name == "chat_option":  # a value may hold commas
            yield from (f"{flag}={entry}" for entry in value)
        else:
            yield f"{flag}={','.join(value) if isinstance(value, list | tuple) else value}"
