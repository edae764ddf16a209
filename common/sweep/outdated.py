"""Finished results that today's code, or today's commit of a hub model, did not make."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from ..errors import InputError
from ..evaluation.metric import Assay
from ..evaluation.results import Report
from ..evaluation.running import fingerprints
from ..evaluation.running.config import config_of, settings_of
from ..models.hub import newest_commit, official_name
from ..report.groups import read_report
from ..settings import Settings
from .grid import Cell

FOLDER = "outdated"


def set_aside(cells: Iterable[Cell], scripts: Sequence[Assay]) -> int:
    """Moves them into a folder beside the others, so that they are run again and not lost. Returns how many."""
    count, newest, listing = 0, cache(newest_commit), cache(_by_label)
    for cell in cells:
        for script in (script for script in scripts if (script.file or script.name) in cell.files):
            own = cell.files[script.file or script.name]
            # Other code may have given the same question another digest, so its files are known by their flags.
            for file in listing(own.parent).get(_label_of(own), ()):
                report = _report(file)
                if report is None or not (file == own or _has_flags(report, cell.settings, script)):
                    continue
                made = report.provenance
                commit = made.model_revision and newest(official_name(cell.settings.model), cell.settings.revision)
                if made.code != fingerprints.of_code() or (commit and commit != made.model_revision):
                    (file.parent / FOLDER).mkdir(exist_ok=True)
                    file.replace(file.parent / FOLDER / f"{file.stem}-{fingerprints.digest(made)[:6]}.json")
                    count += 1
    return count


def _label_of(file: Path) -> str:
    return file.stem.rpartition("-")[0]


def _by_label(folder: Path) -> dict[str, list[Path]]:
    files = defaultdict(list)
    for file in sorted(folder.glob("*.json")):
        files[_label_of(file)].append(file)
    return files


def _report(file: Path) -> Report | None:
    with suppress(InputError):
        return read_report(file)
    return None


def _has_flags(report: Report, settings: Settings, script: Assay) -> bool:
    with suppress(InputError):
        stored = settings_of(report.config, script)
        bos = None if settings.bos is None else stored.bos  # a report holds what the default came to
        stored = replace(stored, bos=bos, no_cache=settings.no_cache, batch_size=settings.batch_size)
        return config_of(stored, script) == config_of(settings, script)
    return False
