"""Arranges interventions as a tree, so that each computes only what sets it apart from its parent.

A pass is cut into steps. Layer n has two: 2n attends, and 2n + 1 writes the heads' and the MLP's outputs. The last step
reads the logits. Two runs are the same before the first step at which their patches differ and, since attention looks
only backwards, on all tokens before the first position at which they differ. So:

1. The root is a recorded run, usually the unpatched one (`root_of`).
2. Each run's patches become a table of codes, by step and position label, so that runs compare as arrays (`_codes`).
3. The runs are sorted so that one which others vary comes before them (`_usual_first`).
4. Each run is compared with the root and with every run before it. Their fork is the first step at which the codes
   differ. Their start, in each prompt, is the first position at which the codes differ, but none before a donor differs
   from the base (`first_change`). The cost is the steps from the fork on times the tokens from the start on.
5. The cheapest becomes the run's parent, among those that have themselves begun by the fork.
6. The tree is cut into groups that fit in memory (`passes`).

An example, with 3 layers (steps 0 to 6) and a prompt of 5 tokens whose twin differs from its second token on:

    run  takes from the twin                 parent  fork  tokens  cost
    A    L0H0 everywhere                     root    1     4       6 x 4 = 24
    B    L0H0 everywhere, L2H1 at the end    A       5     1       2 x 1 = 2
    C    L1H0 at the end                     root    3     1       4 x 1 = 4

B would cost 24 from the root, as A does. Together they cost 30, where three whole passes cost 3 x 7 x 5 = 105.

One case is cheaper still. Where every head is overwritten except at some labelled positions, as in a faithfulness run,
a change can reach no other token. Then the root is the run with no exception, and only labelled tokens are computed.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from ...interventions import Fill, Intervention, Source, is_ablation
from ...prompts.pairs import END
from ...units.graph import Edge, Graph, Kind, Node
from ...units.hook_points import EVERY, HookPoint, Signal
from ...units.sites import Unit
from ..batch import Batch
from ..packing import Packed


@dataclass(frozen=True, eq=False)
class Branch:
    """A run, and what it computes itself: these tokens from this step on. All else it reads from its parent."""

    run: Intervention
    parent: "Branch | None"  # None is the recorded root
    step: int  # the first that it computes; never before its parent's
    tokens: Packed

    def lineage(self) -> Iterator["Branch"]:
        branch: Branch | None = self
        while branch is not None:
            yield branch
            branch = branch.parent


def step_of(point: HookPoint) -> int:
    """Return the step that computes the vector at a hook point, or that reads it if it is an input."""
    return 2 * point.layer + (point.signal >= Signal.HEADS)


def root_of(run: Intervention, graph: Graph) -> Intervention:
    """Return the run's patches of heads at all positions if they leave no head out, and otherwise its base."""
    everywhere = {
        donor: frozenset(site for site in sites if site.at is None and _is_head(site.unit))
        for donor, sites in run.patches
        if donor is not Fill.KEEP
    }
    has_all = sum(map(len, everywhere.values())) == len(graph.heads)
    return Intervention(run.base, frozenset(patch for patch in everywhere.items() if has_all and patch[1]))


def _is_head(unit: Unit) -> bool:
    return isinstance(unit, Node) and unit.kind == Kind.HEAD


def plan(root: Intervention, runs: Sequence[Intervention], batch: Batch, n_layers: int) -> list[Branch]:
    """Do points 2 to 5. In the arrays, row 0 is the root and each other row a run."""
    labels = list(dict.fromkeys([None, END, *(at for run in runs for at, _, _ in run.units)]))
    firsts = np.stack([batch.first(label) for label in labels])  # by label and prompt
    codes = _codes([root, *runs], labels, n_layers)
    order = _usual_first(codes[1:].reshape(len(runs), -1))
    runs, codes[1:] = [runs[index] for index in order], codes[1:][order]
    origins = np.stack([batch.first_change(run) for run in (root, *runs)])
    begins = np.zeros(len(runs) + 1, np.int64)
    branches: list[Branch | None] = [None]
    for row, run in enumerate(runs, 1):
        # Point 4, for all earlier rows at once.
        differs = codes[:row] != codes[row]
        forks, differing_labels = differs.any(2).argmax(1), differs.any(1)
        starts = np.where(differing_labels[:, :, None], firsts, batch.ends).min(1)
        starts = np.maximum(starts, np.minimum(origins[:row], origins[row]))
        n_tokens = (batch.lengths - starts).sum(1)
        # The cheaper case: the root overwrites every head, and the two runs differ only at labels.
        only_labels = ~differing_labels[:, 0] & bool(root.patches)
        reached = differing_labels | codes[row].any(0)
        reached[:, :2] = False, True  # not all positions, and always the end
        n_labelled = (reached[:, :, None] & (firsts >= starts[:, None])).sum((1, 2))
        costs = (codes.shape[1] - forks) * np.where(only_labels, n_labelled, n_tokens)
        # Point 5.
        parent = int(np.where(begins[:row] <= forks, costs, np.inf).argmin())
        begins[row] = forks[parent]
        only = frozenset(map(str, compress(labels, reached[parent]))) if only_labels[parent] else None
        branches.append(Branch(run, branches[parent], int(forks[parent]), batch.packed(starts[parent], only)))
    return [branch for branch in branches if branch is not None]


def passes(branches: Sequence[Branch], most_tokens: int) -> list[list[Branch]]:
    """Return groups that fit in memory. Each holds its members' ancestors, and has parents before children."""
    groups: list[dict[Branch, None]] = [{}]
    n_tokens = 0
    for branch in branches:
        if groups[-1] and n_tokens + len(branch.tokens) > most_tokens:
            groups.append({})
            n_tokens = 0
        for member in reversed([kin for kin in branch.lineage() if kin not in groups[-1]]):
            groups[-1][member] = None
            n_tokens += len(member.tokens)
    return [sorted(group, key=lambda branch: branch.step) for group in groups]


def needed_heads(branches: Sequence[Branch], graph: Graph) -> dict[tuple[Branch, int], set[int]]:
    """For each branch and layer, return the heads whose own output it uses, or a branch that reads from it does."""
    needed: dict[tuple[Branch, int], set[int]] = defaultdict(set)
    for branch in branches:
        for layer in range(branch.step // 2, graph.n_layers):
            heads = set(every := range(graph.most_heads))
            for at, donor, entries, within, _ in branch.run.edits.get(Signal.HEADS.at(layer), ()):
                written = every if EVERY in entries else entries
                if within or not (isinstance(donor, Source) or is_ablation(donor)):
                    heads.update(written)
                elif at is None:
                    heads.difference_update(written)
            for kin in branch.lineage():
                needed[kin, layer] |= heads
    return needed


def _codes(runs: Sequence[Intervention], labels: Sequence[str | None], n_layers: int) -> NDArray[np.int32]:
    """Return a code for each run, step and label. Equal codes mean equal patches there, and 0 means none."""
    codes = np.zeros((len(runs), 2 * n_layers + 1, len(labels)), np.int32)
    known: dict[frozenset[object], int] = {}
    for row, run in enumerate(runs):
        cells = defaultdict(list)
        for (at, donor, _), units in run.units.items():
            for unit in units:
                cells[_first_step(unit, n_layers), labels.index(at)].append((unit, donor))
        for cell, patches in cells.items():
            codes[row, *cell] = known.setdefault(frozenset(patches), len(known) + 1)
    return codes


def _usual_first(codes: NDArray[np.int32]) -> NDArray[np.int64]:
    """Return an order in which runs that begin alike stand together, and the run that others vary comes first."""
    keys = []
    for column in codes.T:
        keys += [-np.bincount(column)[column], column]
    return np.lexsort(keys[::-1])


def _first_step(unit: Unit, n_layers: int) -> int:
    point = unit.receiver.reads if isinstance(unit, Edge) else unit.vector
    assert isinstance(point, HookPoint)  # latents are not replayed
    return min(step_of(point), 2 * n_layers)
