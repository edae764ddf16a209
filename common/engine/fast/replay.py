"""Runs a tree of interventions side by side, a layer at a time."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from ...interventions import Intervention, Senders
from ...reporter import Done
from ...units.graph import LOGITS, QKV
from ...units.hook_points import HookPoint, Signal
from ..backend import Outputs
from ..editor import Editor
from ..records import Record
from .attention import Attended, attend
from .plan import Branch, needed_heads, step_of
from .tiles import Slots, Tile


def sending_points(branches: Sequence[Branch]) -> set[HookPoint]:
    """Return the hook points whose values must be kept, since patched edges leave them."""
    groups = (senders for branch in branches for inputs in branch.run.inputs.values() for senders in inputs)
    return {point for senders in groups for point, _ in senders}


class Replay:
    """Computes the branches of a plan. Each table holds one layer, for the root and all branches."""

    def __init__(self, root: Intervention, record: Record, editor: Editor, branches: Sequence[Branch]) -> None:
        self._blocks, self._root, self._batch = editor.model.blocks, record.values, record.batch
        self._editor, self._branches = editor, branches
        positions = torch.arange(self._batch.width, device=self._batch.device)
        self._slots = Slots(self._batch, branches, self._blocks.rotation(positions, self._batch.width))
        self._needed = needed_heads(branches, editor.model.graph)
        self._stream, self._heads = (self._table(self._root[signal.at(0)]) for signal in (Signal.STREAM, Signal.HEADS))
        # Attention multiplies hidden values by 0, so those of heads that are skipped must be finite.
        self._keys, self._values = torch.zeros_like(self._heads), torch.zeros_like(self._heads)
        everywhere = torch.arange(record.batch.size, device=record.batch.device)
        self._sent: dict[HookPoint, Tensor] = {}
        for point in sending_points(branches):
            sent = editor.edited(point, root.edits.get(point, ()), self._root[point], everywhere)
            self._sent[point] = self._table(sent)
            self._sent[point][: len(sent)] = sent

    def outputs(self, done: Done) -> Outputs:
        """`done` is told how many tokens each step has computed."""
        n_layers, size = len(self._blocks.layers), self._batch.size
        for index in range(self._branches[0].step // 2, n_layers):
            self._keys[:size] = self._root[Signal.ROTATED_KEYS.at(index)]
            self._values[:size] = self._root[Signal.VALUES.at(index)]
            for step, compute in ((2 * index, self._attend), (2 * index + 1, self._write)):
                self._fork(step)
                for tile in self._slots.tiles(step, only_scored=step == 2 * n_layers - 1):
                    compute(index, tile)
                    done(sum(len(branch.tokens) for branch in tile.branches))
        self._fork(2 * n_layers)
        for tile in self._slots.tiles(2 * n_layers, only_scored=True):
            stream = self._output(Signal.STREAM.at(n_layers), tile.read(self._stream), tile)
            output = self._blocks.final_norm(self._input(LOGITS.reads, stream, tile))
            yield [branch.run for branch in tile.branches], output.unflatten(0, (len(tile.branches), -1))
        done(len(self._slots.places) - size)

    def _attend(self, index: int, tile: Tile) -> None:
        layer, stream = self._blocks.layers[index], tile.read(self._stream)
        if (point := Signal.STREAM.at(index)) in self._sent or any(point in own.run.edits for own in tile.branches):
            stream = self._output(point, stream.clone(), tile)
            self._stream.index_copy_(0, tile.slots, stream)
        needed = sorted(set().union(*(self._needed[branch, index] for branch in tile.branches)))
        if not needed:
            return
        # Where most heads' outputs are overwritten, as in a faithfulness run, only the others are computed.
        few = needed if 2 * len(needed) <= layer.n_heads else None
        heads = few or range(layer.n_heads)
        qkv = dict(zip(QKV, layer.project_all(layer.attention_input(stream), few), strict=True))
        for branch, own in tile.parts():
            for senders, inputs in branch.run.inputs.get(Signal.HEAD_INPUTS.at(index), {}).items():
                altered = layer.attention_input(stream[own] + self._shift(branch, tile.places[own], senders))
                for head, name in (one for one in inputs if one[0] in heads):
                    qkv[name][own, heads.index(head)] = layer.project_inputs([(head, name)], altered)[0]
        tokens, seen = tile.attention
        queries, keys = layer.position(qkv["q"], qkv["k"], tile.rotation)
        columns = self._batch.tensor(np.array(few)) if few else None
        written, read = (_cells(slots, columns, layer.n_heads) for slots in (tile.slots, seen))
        keys, values = (
            _put(table, written, own).index_select(0, read).view(len(seen), len(heads), -1)
            for table, own in ((self._keys, keys), (self._values, qkv["v"]))
        )
        _put(self._heads, written, attend(layer, queries, Attended(tokens, keys, values)))

    def _write(self, index: int, tile: Tile) -> None:
        layer, stream = self._blocks.layers[index], tile.read(self._stream)
        heads = self._output(Signal.HEADS.at(index), tile.read(self._heads), tile)
        attended = layer.output(heads.flatten(1)) + stream
        mlp = layer.mlp(self._input(Signal.MLP_STREAM.at(index), stream if self._blocks.parallel else attended, tile))
        self._stream.index_copy_(0, tile.slots, attended + self._output(Signal.MLP_ADDED.at(index), mlp, tile))

    def _output(self, point: HookPoint, output: Tensor, tile: Tile) -> Tensor:
        """Apply each branch's edits of an output. Neighbours that edit it alike are done at once."""
        if any(point in branch.run.edits for branch in tile.branches):
            pieces = []
            for edits, alike in groupby(tile.parts(), lambda part: part[0].run.edits.get(point, ())):
                ranges = [own for _, own in alike]
                own = slice(ranges[0].start, ranges[-1].stop)
                pieces.append(self._editor.edited(point, edits, output[own], tile.places[own]))
            output = torch.cat(pieces) if len(pieces) > 1 else pieces[0]
        if point in self._sent:
            self._sent[point].index_copy_(0, tile.slots, output)
        return output

    def _input(self, point: HookPoint, stream: Tensor, tile: Tile) -> Tensor:
        """Return what an MLP or the logits read after each branch's edge patches."""
        if any(point in branch.run.inputs for branch in tile.branches):
            stream = stream.clone()
            for branch, own in tile.parts():
                for senders in branch.run.inputs.get(point, {}):
                    stream[own] += self._shift(branch, tile.places[own], senders)
        return stream

    def _shift(self, branch: Branch, places: Tensor, senders: Senders) -> Float[Tensor, "tokens d"]:
        """Return what patching these senders' edges adds to the stream that a receiver reads."""
        changes, editor = [], self._editor
        for point, edits in senders:
            own = self._sent_by(branch, point, places)
            change = editor.edited(point, edits, own, places, as_written=True) - editor.as_written(point, own)
            if point.signal == Signal.HEADS:
                heads = self._batch.tensor(np.unique([head for edit in edits for head in edit.entries]))
                change = change[:, heads].flatten(1) @ editor.model.output_weight(point.layer)[heads].flatten(0, 1)
            changes.append(change)
        return sum(changes[1:], changes[0])

    def _sent_by(self, branch: Branch, point: HookPoint, places: Tensor) -> Tensor:
        addresses = self._batch.tensor(self._slots.addresses_at(branch, step_of(point)))
        return self._sent[point].index_select(0, addresses[places])

    def _fork(self, step: int) -> None:
        """Branches that begin at this step take over what was computed before it."""
        if forks := [branch for branch in self._branches if branch.step == step]:
            own, inherited = (
                self._batch.tensor(np.concatenate([self._slots.addresses_at(b, at)[b.tokens.on_host] for b in forks]))
                for at in (step, step - 1)
            )
            for table, signal in ((self._stream, Signal.STREAM), (self._heads, Signal.HEADS))[: 1 + step % 2]:
                table[: self._batch.size] = self._root[signal.at(step // 2)]
                table.index_copy_(0, own, table.index_select(0, inherited))

    def _table(self, like: Tensor) -> Tensor:
        return like.new_empty(len(self._slots.places), *like.shape[1:])


def _cells(slots: Tensor, heads: Tensor | None, n_heads: int) -> Tensor:
    """Return the slots as they are or, if only some heads are computed, those heads' rows of a flattened table."""
    return slots if heads is None else (slots[:, None] * n_heads + heads).flatten()


def _put(table: Tensor, cells: Tensor, values: Float[Tensor, "tokens heads d_head"]) -> Tensor:
    """Write the values, and return the table in the shape that the cells index."""
    if values.shape[1] < table.shape[1]:
        table, values = table.flatten(0, 1), values.flatten(0, 1)
    return table.index_copy_(0, cells, values)
