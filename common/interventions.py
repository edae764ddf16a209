"""Interventions as data: a base run, the sites to overwrite, and where the new values come from."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from .prompts.pairs import Text
from .units.graph import EVERY_EDGE, Edge, Kind, Node
from .units.latents import ERROR, Latent
from .units.sites import Site, Stage

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, eq=False)
class Source:
    """An unpatched run: one text for each of the experiment's prompts."""

    texts: tuple[Text, ...]
    # Where these other texts have another token, the embedding can be altered:
    altered_at: tuple[Text, ...] | None = None
    noise: float = 0  # by Gaussian noise of so many of the embeddings' standard deviations...
    seed: int = 0
    blend: float = 0  # ...or by going this share of the way to the other token's


@dataclass(frozen=True, eq=False)
class Swap:
    """Takes only some directions of the heads' outputs from other runs.

    Each part has a source and, by layer, orthonormal columns in the space of all the layer's head outputs.
    """

    parts: tuple[tuple[Source, Mapping[int, "Tensor"]], ...]


class Fill(Enum):
    """Values to patch in that come from no single run: `Fill.MEAN` ablates to the mean, and `Fill.ZERO` to zero."""

    MEAN = "mean"  # per position, over the corrupted prompts of the same template and length
    OVERALL = "overall"  # the mean over all their tokens but the first. That token and position embeddings stay
    ZERO = "zero"
    KEEP = "keep"  # at a labelled position, an exception to a patch of all positions


@dataclass(frozen=True)
class Computed:
    """For latents: what they compute in a patched run, before any patch of their own."""

    run: "Intervention"


Donor = Source | Fill | Swap | Computed


class Watch(NamedTuple):
    """A stage's output at a labelled position, wanted in place of the score."""

    stage: Stage
    at: str


class Write(NamedTuple):
    """One donor's values for some heads of a stage, at one position or at all."""

    at: str | None
    donor: Donor
    heads: tuple[int, ...]  # (0,) where the stage is not made of heads


class LatentWrite(NamedTuple):
    """One donor's values for some latents of a basis, at one position or at all."""

    at: str | None
    donor: Donor
    numbers: tuple[int, ...]  # in order, so EVERY and ERROR come first

    @property
    def error(self) -> bool:
        return ERROR in self.numbers[:2]


Writes = tuple[Write, ...]  # applied in order
Senders = tuple[tuple[Stage, Writes], ...]
Inlet = tuple[int, str]  # a head of the receiving stage, and which of its inputs


@dataclass(frozen=True)
class Intervention:
    """An unpatched run and its patches. Equal interventions are computed once."""

    base: Source
    patches: frozenset[tuple[Site, Donor]] = frozenset()

    def patched(self, sites: Iterable[Site], donor: Donor) -> "Intervention":
        """A later patch of a site replaces an earlier one."""
        new = dict.fromkeys(sites, donor)
        whole = {unit for unit, at in new if at is None}
        kept = {site: old for site, old in self.patches if site.unit not in whole}
        if EVERY_EDGE in whole:
            kept = {site: old for site, old in kept.items() if not isinstance(site.unit, Edge)}
        if any(isinstance(unit, Latent) for unit, _ in new):
            kept = {site: old for site, old in kept.items() if not _is_covered(site, new)}
        return Intervention(self.base, frozenset((kept | new).items()))

    @cached_property
    def rest(self) -> Donor | None:
        """The donor of all edges that have no patch of their own, if there is one."""
        return next((donor for site, donor in self.patches if site.unit == EVERY_EDGE), None)

    @property
    def donors(self) -> set[Donor]:
        donors = {donor for _, donor in self.patches}
        for run in [donor.run for donor in donors if isinstance(donor, Computed)]:
            donors |= {run.base, *run.donors}
        return donors | {source for donor in donors if isinstance(donor, Swap) for source, _ in donor.parts}

    @cached_property
    def latents(self) -> dict[Latent, tuple[LatentWrite, ...]]:
        """The patches of neurons and features, by basis. Wider ones come first, so that narrower ones override them."""
        groups: dict[Latent, dict[tuple[str | None, Donor], list[int]]] = defaultdict(lambda: defaultdict(list))
        for (unit, at), donor in self.patches:
            if isinstance(unit, Latent):
                groups[unit.basis][at, donor].append(unit.number)
        return {
            basis: tuple(
                sorted(
                    (LatentWrite(at, donor, tuple(sorted(numbers))) for (at, donor), numbers in own.items()),
                    key=lambda write: (write.at or "", write.numbers[0]),
                )
            )
            for basis, own in groups.items()
        }

    @property
    def needs_taps(self) -> bool:
        """Whether it patches what is neither a node of the graph nor an edge."""
        return bool(self.latents) or any(stage.kind == Kind.EMBED and stage.layer >= 0 for stage in self.outputs)

    @property
    def of_graph(self) -> "Intervention":
        """With only the patches of nodes and edges."""
        if not self.latents:
            return self
        return Intervention(self.base, frozenset(p for p in self.patches if not isinstance(p[0].unit, Latent)))

    @cached_property
    def outputs(self) -> dict[Stage, Writes]:
        """The patches of nodes."""
        return dict(_by_stage((s.unit, s.at, donor) for s, donor in self.patches if isinstance(s.unit, Node)))

    @cached_property
    def inputs(self) -> dict[Stage, dict[Senders, list[Inlet]]]:
        """The patches of edges, in a run with no `rest`. Inlets that see the same altered stream stand together."""
        by_inlet = defaultdict(list)
        for (edge, at), donor in self.patches:
            if isinstance(edge, Edge):
                by_inlet[edge.receiver, edge.input].append((edge.sender, at, donor))
        grouped: dict[Stage, dict[Senders, list[Inlet]]] = {}
        for (receiver, name), patches in sorted(by_inlet.items()):
            inlets = grouped.setdefault(Stage(receiver.layer, receiver.kind), {})
            inlets.setdefault(_by_stage(patches), []).append((receiver.head, name))
        return grouped


def _is_covered(site: Site, new: Mapping[Site, Donor]) -> bool:
    """By a patch of all latents of its basis."""
    unit = site.unit
    if not isinstance(unit, Latent) or unit.number == ERROR:
        return False
    return Site(unit.basis) in new or Site(unit.basis, site.at) in new


def _by_stage(patches: Iterable[tuple[Node, str | None, Donor]]) -> Senders:
    stages: dict[Stage, dict[tuple[str | None, Donor], list[int]]] = {}
    # Patches of all positions come first, so that labelled ones override them.
    for node, at, donor in sorted(patches, key=lambda patch: (patch[1] or "", patch[0])):
        stages.setdefault(Stage(node.layer, node.kind), {}).setdefault((at, donor), []).append(node.head)
    return tuple(
        (stage, tuple(Write(at, donor, tuple(heads)) for (at, donor), heads in writes.items()))
        for stage, writes in sorted(stages.items())
    )
