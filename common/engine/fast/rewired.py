"""Runs in which many edges are patched (see `wiring`). A sparse circuit that runs alone costs less than a pass.

A run is a list of steps: the embedding, and then each layer's heads and its MLP. The runs are sorted so that those
which begin alike follow each other, and each starts at the first step in which it differs from the one before. What the
earlier steps sent is still in the table then. From a run's last attention on, only the scored tokens are computed.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from ...interventions import Donor, Edits, Input, Intervention, Source
from ...reporter import Done
from ...units.graph import EMBED, LOGITS, QKV, Graph, Kind, Node, head, mlp
from ...units.hook_points import HookPoint, Signal
from ..backend import Outputs
from ..batch import Positions
from ..editor import Editor
from ..packing import Packed
from ..wiring import MOST_SUMS, Changes, Sent, Sums, TableRows, Wiring
from .attention import Attended, attend

_MOST_SHIFTS = 32  # Replay works out a sender's change anew for each stream that reads it. Up to so many, it is faster
_RUNS_SORTED = 1024  # enough for the variants of several circuits, and few enough to hold their steps
_RUNS_READ = 64  # at once, since a score may need all their logits
_CPU_TOKENS = 400  # few enough for a layer's inputs to stay near the cache


def has_many_edges(run: Intervention) -> bool:
    """Say whether it patches nothing but edges, and so many that replay would be slower."""
    streams = (senders for inputs in run.inputs.values() for senders in inputs)
    return not run.edits and sum(map(len, streams)) > _MOST_SHIFTS


def rewired_outputs(runs: Sequence[Intervention], editor: Editor, budget: int, done: Done) -> Outputs:
    model, batch, alike = editor.model, editor.batch, defaultdict(list)
    at_once = max(1, min(_RUNS_SORTED, budget // 4 // (len(batch.scored) * model.bytes_per_stream)))
    # Beside the table, a token has one layer's inputs, and each step's streams and sums.
    n_streams = 6 * model.graph.most_heads + (7 + MOST_SUMS) * model.graph.n_layers
    for run in runs:
        alike[run.rest, batch.first_change(run).tobytes()].append(run)
    for members in alike.values():
        start = batch.first_change(members[0])
        lines_up = isinstance(rest := members[0].rest, Source) and batch.lines_up_with(rest)
        for first in range(0, len(members), at_once):
            steps, n_rows = {}, 0
            for run in members[first : first + at_once]:
                wiring = Wiring.of(run).pruned(model.couples_heads, lines_up)
                steps[run], n_rows = _steps(wiring, model.graph), max(n_rows, len(wiring.changes))
            order = _alike_together(steps)
            most = budget // (model.bytes_per_stream * (n_rows + n_streams))
            most = min(most, _CPU_TOKENS) if batch.device.type == "cpu" else most
            outputs: dict[Intervention, list[Tensor]] = defaultdict(list)
            for rows in _row_ranges(batch.lengths - start, most):
                part = _Rows(editor, rest, start, rows, n_rows)
                for run in order:
                    outputs[run].append(part.output(steps[run]))
                    done(len(rows) / len(start))
            for some in (order[index : index + _RUNS_READ] for index in range(0, len(order), _RUNS_READ)):
                yield some, torch.stack([torch.cat(outputs.pop(run)) for run in some])


class _Step(NamedTuple):
    """All that a run does at one place in the model. Two runs are the same for as long as their steps are."""

    node: Node  # the first of a layer's heads stands for them all
    computed: tuple[int, ...]  # the heads whose live output matters and is not recorded. An MLP is its own head 0
    received: tuple[tuple[Input, TableRows], ...]
    edits: Edits
    sent: tuple[Sent, ...]


class _Taken(NamedTuple):
    """A step of the last run, with what later steps need of it."""

    step: _Step
    stream: Tensor  # the reference after it, at the tokens that it computed
    sums: Sums


def _steps(wiring: Wiring, graph: Graph) -> list[_Step]:
    computed: dict[tuple[int, Kind], list[int]] = defaultdict(list)
    # Where the unlisted edges stay as they are, so does the base's run until its first patched input.
    first = min(wiring.listed)[0] if wiring.run.rest is None else EMBED
    for node in sorted(wiring.computed or (*graph.senders, LOGITS)):
        computed[node[:2]] += [node.head] if node[:2] >= first[:2] else []

    def step(node: Node) -> _Step:
        point, received = node.vector, wiring.received.get(node.reads, {}).items()
        edits, sent = wiring.run.edits.get(point, ()), tuple(wiring.sent.get(point, ()))
        return _Step(node, tuple(computed[node[:2]]), tuple(received), edits, sent)

    layers = (node for layer in range(graph.n_layers) for node in (head(layer, 0), mlp(layer)))
    return list(map(step, (EMBED, *layers, LOGITS)))


def _alike_together(steps: dict[Intervention, list[_Step]]) -> list[Intervention]:
    """Sort the runs as a dictionary sorts words, so that a beginning which several share is computed once."""
    numbers: dict[_Step, int] = {}
    longest_first = sorted(steps, key=lambda run: -_last_attention(steps[run]))  # their tokens serve the others too
    return sorted(longest_first, key=lambda run: [numbers.setdefault(step, len(numbers)) for step in steps[run]])


def _last_attention(steps: Sequence[_Step]) -> int:
    return max((n for n, step in enumerate(steps) if step.computed and step.node.kind == Kind.HEAD), default=0)


def _row_ranges(n_tokens: Positions, most: int) -> list[range]:
    """Cut the rows into ranges of about equal size, each with about `most` tokens or fewer."""
    size = -(-len(n_tokens) // -(-int(n_tokens.sum()) // max(most, 1)))
    return [range(first, min(first + size, len(n_tokens))) for first in range(0, len(n_tokens), size)]


class _Rows:
    """Some rows of a batch, from `start` on, for runs that have one donor, `rest`, for their unlisted edges."""

    def __init__(self, editor: Editor, rest: Donor | None, start: Positions, rows: range, n_changes: int) -> None:
        model, batch = editor.model, editor.batch
        self._blocks, self._base, self._editor, self._rest = model.blocks, editor.base.values, editor, rest
        self._own = own = slice(rows.start * batch.width, rows.stop * batch.width)
        every, scored = (tokens.on_host for tokens in (batch.packed(start), batch.scored))
        every, scored = (places[(places >= own.start) & (places < own.stop)] for places in (every, scored))
        places = np.concatenate([scored, np.setdiff1d(every, scored)])  # the scored tokens are then a slice
        self._places = batch.tensor(places)
        self._all, self._scored = (Packed.of(one - own.start, batch.width, batch.device) for one in (places, scored))
        self._rotation = model.blocks.rotation(self._all.positions, batch.width)
        table = self._base[EMBED.vector].new_empty(n_changes, len(places), model.width)
        self._changes = Changes(editor, rest, self._places, table)
        self._references: dict[HookPoint, tuple[Tensor, Tensor]] = {}  # the donor's output, and the stream after it
        self._taken: list[_Taken] = []

    def output(self, steps: Sequence[_Step]) -> Float[Tensor, "scored d"]:
        last = _last_attention(steps)
        for number, step in enumerate(steps[:-1]):
            tokens = self._all if number < last else self._scored
            taken = self._taken[number] if number < len(self._taken) else None
            if not taken or taken.step != step or len(taken.stream) < len(tokens):
                del self._taken[number:]
                sums = dict(self._taken[-1].sums) if self._taken else {}
                self._taken.append(_Taken(step, self._write(step, self._computed(step, tokens, sums), tokens), sums))
        stream, sums = self._taken[-1].stream[: len(self._scored)], dict(self._taken[-1].sums)
        return self._blocks.final_norm(self._input(steps[-1], stream, sums))

    def _computed(self, step: _Step, tokens: Packed, sums: Sums) -> Tensor | None:
        if step.node == EMBED or (self._rest is None and not step.computed):
            return self._recorded(step.node.vector, tokens)
        if not step.computed:
            return None
        if step.node.kind == Kind.HEAD:
            return self._attend(step, tokens, sums)
        stream = self._taken[-2 if self._blocks.parallel else -1].stream[: len(tokens)]
        return self._blocks.layers[step.node.layer].mlp(self._input(step, stream, sums))

    def _write(self, step: _Step, computed: Tensor | None, tokens: Packed) -> Tensor:
        """Send a step's changes, and return the reference stream after it."""
        point, count = step.node.vector, len(tokens)

        def after(output: Tensor, stream: Tensor | None) -> Tensor:
            if point.signal == Signal.HEADS:
                output = self._blocks.layers[point.layer].output(output.flatten(1))
            return output if stream is None else stream[: len(output)] + output

        if self._rest is None:
            assert computed is not None and not step.edits
            self._changes.send(point, step.sent, computed, computed)
            return after(computed, self._taken[-1].stream if self._taken else None)
        if point not in self._references:
            output = self._changes.reference(point, self._recorded(point, self._all))
            before = self._references[self._taken[-1].step.node.vector][1] if self._taken else None
            self._references[point] = output, after(output, before)
        reference, following = (tensor[:count] for tensor in self._references[point])
        if step.sent:
            if computed is not None and point.signal == Signal.HEADS:
                computed = reference.index_copy(1, self._editor.batch.tensor(np.array(step.computed)), computed)
            live = self._editor.edited(
                point, step.edits, reference if computed is None else computed, self._places[:count]
            )
            self._changes.send(point, step.sent, live, reference)
        return following

    def _recorded(self, point: HookPoint, tokens: Packed) -> Tensor:
        return self._base[point].index_select(0, self._places[: len(tokens)])

    def _input(self, step: _Step, stream: Tensor, sums: Sums) -> Tensor:
        """Return what an MLP or the logits read."""
        return self._changes.added(stream, [rows for _, rows in step.received], sums)[0] if step.received else stream

    def _attend(self, step: _Step, tokens: Packed, sums: Sums) -> Float[Tensor, "tokens heads d_head"]:
        index, heads = step.node.layer, self._editor.batch.tensor(np.array(step.computed))
        layer, projected = self._blocks.layers[index], self._projected(step, sums)
        queries, keys, values = (torch.stack([projected[one, name] for one in step.computed], dim=1) for name in QKV)
        queries, keys = layer.position(queries, keys, self._rotation)
        keys, values = (
            self._base[signal.at(index)][self._own].index_select(1, heads).index_copy_(0, self._all.places, own)
            for signal, own in ((Signal.ROTATED_KEYS, keys), (Signal.VALUES, values))
        )
        return attend(layer, queries[: len(tokens)], Attended(tokens, keys, values))

    def _projected(self, step: _Step, sums: Sums) -> dict[Input, Tensor]:
        """Inputs that have the same edges read one stream, and those with a stream of their own share one product."""
        layer, stream = self._blocks.layers[step.node.layer], self._taken[-1].stream
        received, readers = dict(step.received), defaultdict(list)
        for one in product(step.computed, QKV):
            readers[received.get(one, ())].append(one)
        products = [(readers.pop(()), layer.attention_input(stream))] if () in readers else []
        lone, shared = ([rows for rows in readers if (len(readers[rows]) > 1) == many] for many in (False, True))
        if readers:
            normed = layer.attention_input(self._changes.added(stream, [*lone, *shared], sums))
            products += zip(map(readers.__getitem__, shared), normed[len(lone) :], strict=True)
            products += [([readers[rows][0] for rows in lone], normed[: len(lone)])] if lone else []
        projected: dict[Input, Tensor] = {}
        for inputs, read in products:
            projected |= zip(inputs, layer.project_inputs(inputs, read), strict=True)
        return projected
