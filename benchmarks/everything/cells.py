"""The grid: what is run, on which inputs, and with which claim."""

import json
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import torch

import circuit_assay
from circuit_assay.common.evaluation.metric import Metric
from circuit_assay.common.evaluation.running.runner import discover_flags
from circuit_assay.common.evaluation.scripts import all_scripts, find_script
from circuit_assay.common.levels import LEVELS
from circuit_assay.common.models.model import Model
from circuit_assay.common.tasks import find_task

Flags = dict[str, Any]

DISCOVER = "discover"
SCRIPTS = ["review", DISCOVER, *(one.name for one in all_scripts().values() if isinstance(one, Metric))]
# The small and the large one have tasks for which no code was tuned. The usual one is a command with no flags.
SIZES: dict[str, Flags] = {
    "small": {"tasks": "sva", "n_prompts": 16, "n_null": 2, "bos": True},
    "large": {"tasks": "induction", "n_prompts": 100, "n_null": 9},
    "usual": {"tasks": "ioi"},
}
_UNITS = {"heads": 6, "nodes": 8, "edges": 80}  # in a claim
_LATENTS = 40
_FEATURES_PER_WIDTH, _ACTIVE = 8, 32
_OF_RESPONSES = {"match": "the", "max_new_tokens": 8}
_OTHER_TASK = "gendered_pronoun"
_WITH_USUAL_NULL = ("minimality", "partial_necessity", "sufficiency")  # which refuse a few random circuits
_WITH_VARIABLE = ("probe", "steering")


class Cell(NamedTuple):
    script: str
    level: str
    backend: str
    way: str
    size: str


def cells(scripts: Sequence[str], levels: Sequence[str], *others: Sequence[str]) -> Iterator[Cell]:
    """A metric that takes no claim is the same at every level."""
    for name in scripts:
        script = None if name == DISCOVER else find_script(name)
        own = [level for level in levels if not isinstance(script, Metric) or level in script.levels]
        takes_claim = not script or "circuit" in script.flags
        yield from (Cell(name, *rest) for rest in product(own if takes_claim else own[:1], *others))


class Claims:
    """Finds a claim for each level and task, and keeps it in a folder, so that a later run tests the same."""

    def __init__(self, model: Model, folder: Path, given: Flags) -> None:
        self._model, self._folder, self._given = model, folder, given

    def flags(self, cell: Cell) -> Flags:
        flags = {"model": self._model.name, "backend": cell.backend, "no_cache": True} | SIZES[cell.size] | self._given
        if cell.script == DISCOVER:
            flags, known = self._search(cell.level) | flags, {*discover_flags(), "size", "roles", "method"}
        else:
            script = find_script(cell.script)
            known = script.flags
            if isinstance(script, Metric):
                flags = _OF_RESPONSES | flags
                if script.compares_tasks:
                    flags["tasks"] += f",{_OTHER_TASK}"
            if cell.script in _WITH_USUAL_NULL and "n_null" not in self._given:
                flags.pop("n_null", None)
            if cell.script in _WITH_VARIABLE:
                flags.setdefault("variable", find_task(flags["tasks"]).causal[0])
            if "circuit" in known and "circuit" not in flags:
                flags["circuit"] = str(self._claim(cell.level, flags["tasks"].partition(",")[0]))
            flags.setdefault("against", flags.get("circuit"))
            flags["level"] = cell.level
        return {name: value for name, value in flags.items() if name in known}

    def _search(self, level: str) -> Flags:
        layers = self._model.graph.n_layers
        if not LEVELS[level].ranks_units:
            return {"site": f"blocks.{layers // 2}.hook_resid_pre", "at": "end", "method": "das"}
        flags: Flags = {"level": level, "size": _UNITS.get(level, _LATENTS)}
        if level == "features":
            flags["dictionary"] = ",".join(map(self._dictionary, (layers // 3, 2 * layers // 3)))
        return flags | ({"roles": True} if LEVELS[level].proposes_roles else {})

    def _dictionary(self, layer: int) -> str:
        """It is untrained, which changes what a claim keeps but not what a run costs."""
        if not (folder := self._folder / f"res{layer}").exists():
            import sae_lens
            from sae_lens.saes.sae import SAEMetadata

            torch.manual_seed(layer)
            width, about = self._model.width, SAEMetadata(hook_name=f"blocks.{layer}.hook_resid_pre")
            config = sae_lens.TopKSAEConfig(d_in=width, d_sae=_FEATURES_PER_WIDTH * width, k=_ACTIVE, metadata=about)
            sae_lens.TopKSAE(config).save_model(folder)
        return f"{folder.name}={folder}"

    def _claim(self, level: str, task: str) -> Path:
        if not (file := self._folder / f"{Path(task).stem}-{level}.json").exists():
            found = circuit_assay.discover(model=self._model.name, tasks=task, n_prompts=16, **self._search(level))
            file.write_text(json.dumps(_with_roles(found)))
        return file


def _with_roles(claim: Flags) -> Flags:
    """Many metrics need roles and pathways, so a plain list is cut into an early half and a late one."""
    lists = {key: claim.pop(key) for key in ("heads", "mlps", "neurons", "features") if key in claim}
    if not lists:
        return claim
    early = {key: own[: len(own) // 2] for key, own in lists.items()}
    late = {key: own[len(own) // 2 :] for key, own in lists.items()}
    pathways = [{"sender": "early", "receiver": "late"}, {"sender": "late", "receiver": "logits"}]
    return claim | {"roles": {"early": early, "late": late}, "pathways": pathways}
