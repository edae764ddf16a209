"""Patches of many edges at once, for both back ends.

Every input reads a reference stream, plus one change for each of its listed edges. Where a run patches `EVERY_EDGE`,
the reference is that donor's stream, and a kept edge adds (live − donor's) output of its sender. Otherwise it is the
live stream, and a patched edge adds (donor's − live). Edges that leave one sender and are patched alike share their
change, so it is computed once, into a row of a table. A layer's inputs are then one product of a mask with that table.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Self, cast

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from ..interventions import Donor, Edit, Edits, Fill, Input, Intervention, Source, Wires, is_ablation
from ..models.compute.placement import upload
from ..units.graph import EMBED, LOGITS, Node
from ..units.hook_points import EVERY, HookPoint, Signal
from .editor import Editor

Sent = tuple[Edits, tuple[int, ...], int]  # the edits that some edges carry, the heads that send them, their first row
TableRows = tuple[int, ...]
Sums = dict[TableRows, Tensor]

_KEPT: Edits = (Edit(None, Fill.KEEP, (EVERY,)),)
MOST_SUMS = 4  # that one layer's heads leave for later inputs


@dataclass(frozen=True)
class Wiring:
    """A run's edge patches, by receiver and input."""

    run: Intervention
    listed: Wires
    computed: frozenset[Node] | None = None  # the nodes whose live output matters; None is all

    @classmethod
    def of(cls, run: Intervention) -> Self:
        return cls(run, run.wires())

    def pruned(self, couples_heads: bool, lines_up: bool) -> "Wiring":
        """Leave out what cannot reach the logits, and the nodes that can only repeat the donor's run."""
        if self.run.rest is None or couples_heads:  # a head with no edge still sets the scale of its layer's others
            return self
        # On tokens that are matched across another length, a node does not repeat the donor's output.
        listed = self._moving() if lines_up else self.listed
        computed = {LOGITS}
        for (receiver, _), alike in reversed(listed.items()):
            if receiver in computed:
                computed.update(*(senders for edits, senders in alike.items() if _is_live(edits)))
        return Wiring(
            self.run, {one: alike for one, alike in listed.items() if one[0] in computed}, frozenset(computed)
        )

    def _moving(self) -> Wires:
        """Return the edges that can carry anything but the donor's value."""
        moved = {EMBED}.union(*(units for (_, _, are_edges), units in self.run.units.items() if not are_edges))
        listed, as_rest = {}, (Edit(None, cast(Donor, self.run.rest), (EVERY,)),)
        for (receiver, name), alike in self.listed.items():
            parts = (
                (edits, own & moved if edits == _KEPT else own) for edits, own in alike.items() if edits != as_rest
            )
            if moving := {edits: senders for edits, senders in parts if senders}:
                listed[receiver, name] = moving
                moved.add(receiver)
        return listed

    @cached_property
    def changes(self) -> list[tuple[Node, Edits]]:
        """The table's rows: a sender with the edits of its output that an edge carries, by hook point and edits."""
        senders: dict[Edits, set[Node]] = defaultdict(set)
        for alike in self.listed.values():
            for edits, own in alike.items():
                senders[edits] |= own
        found = [(node, edits) for edits, own in senders.items() for node in sorted(own)]
        return sorted(found, key=lambda change: change[0][:2])

    @cached_property
    def sent(self) -> dict[HookPoint, list[Sent]]:
        """The changes that leave each hook point."""
        sent, row = defaultdict(list), 0
        for (point, edits), alike in groupby(self.changes, lambda change: (change[0].vector, change[1])):
            sent[point].append((edits, heads := tuple(sender.head for sender, _ in alike), row))
            row += len(heads)
        return dict(sent)

    @cached_property
    def received(self) -> dict[HookPoint, dict[Input, TableRows]]:
        """For each input at a hook point, the rows that it adds."""
        row_of: dict[Edits, dict[Node, int]] = defaultdict(dict)
        for row, (sender, edits) in enumerate(self.changes):
            row_of[edits][sender] = row
        received: dict[HookPoint, dict[Input, TableRows]] = defaultdict(dict)
        for (receiver, name), alike in self.listed.items():
            rows = (row for edits, senders in alike.items() for row in map(row_of[edits].__getitem__, senders))
            received[receiver.reads][receiver.head, name] = tuple(sorted(rows))
        return dict(received)


def _is_live(edits: Edits) -> bool:
    return any(not isinstance(e.donor, Source) and not is_ablation(e.donor) for e in edits)


class Changes:
    """The table of one run, at some places. The senders fill it as the pass goes.

    A tensor that it is given may hold only the first of those places, and then so does the result.
    """

    def __init__(
        self,
        editor: Editor,
        rest: Donor | None,
        places: Int[Tensor, " tokens"],
        table: Float[Tensor, "rows tokens d"],
    ) -> None:
        self._editor, self._rest, self._places, self._table = editor, rest, places, table

    def reference(self, point: HookPoint, live: Tensor) -> Tensor:
        """Return what the unlisted edges carry from a hook point."""
        return self._carried(point, live, ())

    def send(self, point: HookPoint, sent: Sequence[Sent], live: Tensor, reference: Tensor) -> None:
        for edits, senders, first in sent:
            carried = live if edits == _KEPT else self._carried(point, live, edits)
            rows = self._table[first : first + len(senders), : len(live)]
            if point.signal == Signal.HEADS:
                heads, weight = np.array(senders), self._editor.model.output_weight(point.layer)
                change = self._editor.as_written(point, carried) - self._editor.as_written(point, reference)
                change = change.index_select(1, upload(heads, change.device)).transpose(0, 1)
                weight = weight.index_select(0, upload(heads, weight.device))
                torch.bmm(change.to(rows.device), weight.to(rows.device), out=rows)
            else:
                torch.sub(carried.to(rows.device), reference.to(rows.device), out=rows[0])

    def added(
        self, stream: Float[Tensor, "tokens d"], inputs: Sequence[TableRows], sums: Sums
    ) -> Float[Tensor, "inputs tokens d"]:
        """Return the reference stream with each input's rows added.

        An input often reads all that an earlier one does, and a little more. So it starts from one of the `sums` that
        the run has made, and may add its own to them.
        """
        table, n_rows = self._table[:, : len(stream)], 1 + max(map(max, inputs))
        stream, device = stream.to(table.device), stream.device
        starts = [max(filter(set(rows).issuperset, sums), key=len, default=()) for rows in inputs]
        # A product reads every row once, and sums read one for each edge.
        if sum(map(len, inputs)) - sum(map(len, starts)) > n_rows:
            mask = np.zeros((len(inputs), n_rows), np.float32)
            mask[[n for n, rows in enumerate(inputs) for _ in rows], [row for rows in inputs for row in rows]] = 1
            totals = torch.addmm(stream.flatten(), upload(mask, table.device).to(table), table[:n_rows].flatten(1))
            return totals.view(len(inputs), *stream.shape).to(device)
        totals = table.new_empty(len(inputs), *stream.shape)
        for total, rows, start in zip(totals, inputs, starts, strict=True):
            parts = [sums[start][: len(stream)]] if start else []
            parts += (table[row] for row in rows if row not in start)
            own = parts[0] if len(parts) == 1 else parts[0] + parts[1]
            for part in parts[2:]:
                own += part
            torch.add(stream, own, out=total)
            if len(inputs) <= MOST_SUMS:
                sums[rows] = own
        return totals.to(device)

    def _carried(self, point: HookPoint, live: Tensor, edits: Edits) -> Tensor:
        rest = (Edit(None, self._rest, (EVERY,)),) if self._rest else ()
        return self._editor.edited(point, (*rest, *edits), live, self._places[: len(live)])
