"""The fast back end. It serves only families whose attention looks backwards, and skips what that leaves unchanged."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from math import prod

import numpy as np
import torch
from torch import Tensor

from ...interventions import Computed, Intervention
from ...models.compute.placement import HOST
from ...models.compute.products import upcast
from ...models.hooked import Hook
from ...models.model import Model
from ...reporter import Done, Progress
from ...units.hook_points import KEYS_AND_VALUES, HookPoint, Signal, outputs_and_streams
from ..backend import Backend, Outputs, Pass
from ..batch import Batch, Positions
from ..decoder import Copies, Decoder
from ..editor import Editor
from ..records import Record, RecordCache
from .decoder import PooledDecoder, bytes_of_run, bytes_per_place
from .forward import QKV_SIGNALS, Forward, SideBySide
from .openings import AfterOpening, batch_of_opening, kept_in
from .plan import passes, plan, root_of
from .replay import Replay, sending_points
from .rewired import has_many_edges, rewired_outputs

_TABLES = 4  # stream, head outputs, keys and values
_SHARE_FOR_TABLES = 0.25  # larger tables are no faster, and the allocator would fetch fresh pages for each
_CPU_TOKENS = 256  # of runs side by side: more make the products no faster


class FastBackend(Backend):
    """Runs the model's own modules. Patches of nodes and edges have two faster paths, replay and rewiring."""

    name = "fast"
    trace_cost = 5
    input_signals = QKV_SIGNALS

    def forward(
        self, batch: Batch, hooks: Sequence[Hook] = (), base: Record | None = None, start: Positions | None = None
    ) -> Pass:
        run = Forward(self._model, batch, hooks, _if_lined_up(base, batch), start)
        return Pass(run.tokens.places, run.output(), run.attend_to)

    def record(self, batch: Batch, records: RecordCache, like: Record | None = None) -> Record:
        if (like := _if_lined_up(like, batch)) or not (opening := batch_of_opening(self._model, batch)):
            return self._record(batch, like)
        known = records.recall_values(opening, AfterOpening, lambda: self._record(opening, None).values)
        values = _room_for(self._model, batch)
        return Record(batch, values, AfterOpening(self._model, batch, values, known).output())

    def decoder(self, copies: Copies, records: RecordCache) -> Decoder:
        return PooledDecoder(self._model, copies, records)

    def bytes_to_decode(self, run: Intervention, batch: Batch) -> int:
        return bytes_of_run(self._model, run, batch)

    def decoding_cost(self, runs: Sequence[Intervention], batch: Batch) -> float:
        return bytes_per_place(self._model, runs, batch) / self._model.bytes_per_token

    def input_gradients(
        self, layer: int, stream: Tensor, values: Sequence[Tensor], gradients: Sequence[Tensor]
    ) -> Tensor:
        found = upcast(stream[:0]).new_empty(self._model.blocks.layers[layer].n_heads, len(values), *stream.shape)
        self._model.blocks.layers[layer].project_back(stream, values, gradients, out=found)
        return found.flatten(0, 1).transpose(0, 1)

    def run(self, runs: Sequence[Intervention], editor: Editor, records: RecordCache, done: Done) -> Outputs:
        by_root: dict[Intervention, list[Intervention]] = defaultdict(list)
        hooked, rewired, base, batch = list[Intervention](), list[Intervention](), editor.base, editor.batch
        for run in runs:
            if not run.is_on_graph:
                hooked.append(run)
            else:
                editor.load(run)
                rewires = run.rest is not None or has_many_edges(run)
                (rewired if rewires else by_root[root_of(run, self._model.graph)]).append(run)
        yield from self._hooked(hooked, editor, records.budget, done)
        yield from rewired_outputs(rewired, editor, records.budget, done)
        for root, members in by_root.items():
            record = base
            if root.patches:
                for source in editor.sources:  # dropping these would free nothing
                    records.held(Intervention(source), batch)
                anew = partial(self._record, batch, base, editor.hooks(root), batch.first_change(root))
                record = records.recall(root, batch, anew)
            if root in members:
                members.remove(root)
                yield [root], record.output[None]
                done(1)
            if members:
                yield from self._replayed(root, record, members, editor, records.budget, done)

    def _hooked(self, runs: Sequence[Intervention], editor: Editor, budget: int, done: Done) -> Outputs:
        """Runs of latents share a pass if they begin in the same layer and at the same tokens."""
        model, batch, alike = self._model, editor.batch, defaultdict(list)
        for run in runs:
            if any(isinstance(donor, Computed) for donor, _ in run.needs):  # the editor holds one such run's values
                yield [run], self.forward(batch, editor.hooks(run), editor.base, batch.first_change(run)).output[None]
                done(1)
            else:
                layer = min((hook.point.layer for hook in editor.hooks(run)), default=0)
                alike[layer, batch.first_change(run).tobytes()].append(run)
        for members in alike.values():
            tokens = batch.packed(batch.first_change(members[0]))
            most = budget // (len(tokens) * model.bytes_per_token + 2 * batch.size * model.bytes_per_stream)
            most = max(1, min(most, _CPU_TOKENS // len(tokens)) if batch.device.type == "cpu" else most)
            for some in (members[first : first + most] for first in range(0, len(members), most)):
                yield some, SideBySide(model, editor.base, list(map(editor.hooks, some)), tokens).outputs()
                done(len(some))

    def _replayed(
        self, root: Intervention, record: Record, runs: Sequence[Intervention], editor: Editor, budget: int, done: Done
    ) -> Outputs:
        n_layers = self._model.graph.n_layers
        branches = plan(root, runs, record.batch, n_layers)
        bytes_per_token = self._model.bytes_per_stream * (_TABLES + len(sending_points(branches)))
        groups = passes(branches, int(budget * _SHARE_FOR_TABLES) // bytes_per_token)
        work = sum(len(branch.tokens) * (2 * n_layers + 1 - branch.step) for group in groups for branch in group)
        for group in groups:
            yield from Replay(root, record, editor, group).outputs(Progress(done, len(runs) / work))

    def _record(
        self, batch: Batch, like: Record | None, edits: Sequence[Hook] = (), start: Positions | None = None
    ) -> Record:
        """The record holds what each node computed, before its edits."""
        values = _room_for(self._model, batch)

        def keep(point: HookPoint, packed: Tensor, places: Tensor) -> Tensor:
            own = values[point]
            return kept_in(own.copy_(like.values[point]) if like else own.zero_(), packed, places)

        hooks = [Hook(point, partial(keep, point)) for point in values]
        return Record(batch, values, self.forward(batch, [*hooks, *edits], like, start).output)


def _if_lined_up(record: Record | None, batch: Batch) -> Record | None:
    return record if record and batch.lines_up_with(record.batch.source) else None


def _room_for(model: Model, batch: Batch) -> dict[HookPoint, Tensor]:
    """A record takes two blocks. Many small tensors that last would keep the allocator from returning memory."""
    cached = (signal.at(layer) for layer in range(model.graph.n_layers) for signal in KEYS_AND_VALUES)
    points = [*outputs_and_streams(model.graph.n_layers), *cached]
    whole = [point for point in points if point.signal in (Signal.STREAM, Signal.MLP_ADDED)]
    by_head, room = sorted(set(points) - set(whole)), dict[HookPoint, Tensor]()
    for own, shape in ((whole, [model.width]), (by_head, list(model.graph.head_shape(0)))):
        n_bytes = len(own) * batch.size * prod(shape) * model.dtype.itemsize
        if batch.device == HOST:  # numpy asks Linux for huge pages, which take a tenth of the time to fault in
            block = torch.from_numpy(np.empty(n_bytes, np.uint8))
        else:
            block = torch.empty(n_bytes, dtype=torch.uint8, device=batch.device)
        room |= zip(own, block.view(model.dtype).view(len(own), batch.size, *shape).unbind(), strict=True)
    return room
