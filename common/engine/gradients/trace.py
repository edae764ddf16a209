"""The one route to the score's gradient, which the attributions of all kinds of unit take."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...interventions import Intervention, Source
from ...models.compute.products import upcast
from ...models.hooked import Hook, keeping
from ...reporter import Done
from ...units.hook_points import HookPoint
from ..batch import Batch
from ..engine import Engine
from ..records import DonorValues, Record

# The run in which a gradient is taken, or the shares of the way from the twin's embeddings to the prompt's over which
# it is averaged, as in EAP-IG (Hanna et al. 2024).
Gradient = Source | tuple[float, ...]


class Trace:
    """A run that keeps its vectors at some hook points, so that the summed score can be differentiated by them.

    It covers at least the tokens at which a prompt and its twin can differ, and takes earlier ones from `base`.
    """

    def __init__(self, engine: Engine, run: Intervention, base: Record, points: Sequence[HookPoint]) -> None:
        engine.require_twins()
        self.batch = batch = base.batch.of(run.base)
        self.computed: dict[HookPoint, Tensor] = {}  # before the run's edits
        self.values: dict[HookPoint, Tensor] = {}
        edits = engine.editor(batch, run.base).hooks(run) if run.patches else []
        hooks = [*keeping(points, self.computed), *edits, *(Hook(p, partial(self._keep, p)) for p in points)]
        start = np.min([*map(batch.first_difference, (engine.clean, engine.twin)), batch.first_change(run)], axis=0)
        readout = engine.readout(batch)
        with torch.enable_grad():
            self.places, output, self.attend = engine.backend.forward(batch, hooks, base, start)
            self.total = readout(output[None]).sum()

    def gradients(self, points: Iterable[HookPoint]) -> Sequence[Tensor]:
        return torch.autograd.grad(self.total, [self.values[point] for point in points])

    def in_run(self, record: Record, point: HookPoint) -> Tensor:
        """Return another run's vector at the tokens that stand for the traced ones."""
        return DonorValues.of(record.values, record.batch, self.batch).at(point, self.places)

    def _keep(self, point: HookPoint, value: Tensor, places: Tensor) -> Tensor:
        # A view has a gradient of its own, which comes only from what reads the vector after this hook.
        self.values[point] = value.view_as(value) if value.requires_grad else value.detach().requires_grad_()
        return self.values[point]


def record_once(engine: Engine, batch: Batch, source: Source, like: Record | None = None) -> Record:
    """Traces take smaller chunks than other runs, so their records would only push useful ones out of the cache."""
    with torch.no_grad():
        held = engine.records.held(Intervention(source), batch)
        return held or engine.backend.record(batch.of(source), engine.records, like)


class Slope:
    """The two factors of an attribution: the gradients, and the change from the twin to the prompt."""

    def __init__(
        self,
        engine: Engine,
        batch: Batch,
        gradient: Gradient,
        points: Sequence[HookPoint],
        gradients_of: Callable[[Trace], Iterable[Tensor]],
        done: Done,
    ) -> None:
        ends: dict[float, Source] = {0: engine.twin, 1: engine.clean}
        sources = [gradient] if isinstance(gradient, Source) else []
        for blend in () if isinstance(gradient, Source) else gradient:
            sources.append(ends.get(blend) or Source(engine.twin.texts, engine.clean.texts, blend=blend))
        self._engine, totals = engine, list[Tensor]()
        self._base = record_once(engine, batch, engine.twin if engine.clean in sources else engine.clean)
        self._ends: dict[Source, DonorValues] = {}
        for source in sources:
            trace = Trace(engine, Intervention(source), self._base, points)
            self.batch, self.places = trace.batch, trace.places
            if source in ends.values():  # its values are at hand, so it needs no record
                own = {point: value.detach() for point, value in trace.values.items() if point.is_node_output}
                rows = torch.searchsorted(self.places, torch.arange(self.batch.size, device=batch.device))
                self._ends[source] = DonorValues(own, partial(lambda rows, at: rows, rows))
            gradients = gradients_of(trace)
            for index, part in enumerate(gradients if len(sources) > 1 else ()):
                if index < len(totals):
                    totals[index].add_(part, alpha=1 / len(sources))
                else:
                    totals.append(upcast(part) / len(sources))
            del trace
            done(1 / len(sources))
        # A single run's gradients may be worked out only as they are taken, which saves memory.
        self.gradients: Iterator[Tensor] = iter(totals or gradients)

    def at_ends(self, point: HookPoint) -> tuple[Tensor, Tensor]:
        """Return a node's output on the prompt and on the twin."""
        for source in {self._engine.clean, self._engine.twin} - self._ends.keys():
            is_base = source is self._base.batch.source
            record = self._base if is_base else record_once(self._engine, self.batch, source, self._base)
            self._ends[source] = DonorValues.of(record.values, record.batch, self.batch)
        clean, twin = (self._ends[one].at(point, self.places) for one in (self._engine.clean, self._engine.twin))
        return clean, twin
