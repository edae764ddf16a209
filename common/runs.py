"""Runs, and the prompts that they are scored on. This is where interventions become samples."""

import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Concatenate, ParamSpec

import numpy as np

from .errors import NotApplicable
from .interventions import BLOCKED, Donor, Fill, Intervention, PooledAt, Scaled, Shift, Source
from .memo import remembered
from .prompts.pairs import END, Score
from .prompts.prompts import NO_TWINS, Rows
from .prompts.scores import OwnScore, Scoring
from .stats.arithmetic import Array
from .stats.effects import Effect
from .stats.estimates import UNBOUNDED, Bounds, Sample
from .stats.populations import Population, Weights, bootstrap_weights, numbered
from .units.directions import Direction
from .units.graph import EMBED, EVERY_EDGE, Edge, Kind, Node
from .units.latents import Attention, Latent
from .units.sites import Site, Unit, as_units

if TYPE_CHECKING:
    from torch import Tensor

    from .engine.engine import Engine
    from .engine.generation import Response

P = ParamSpec("P")

_BOUNDS: dict[Scoring, Bounds] = {
    Score.PROB_DIFF: (-1, 1),
    **dict.fromkeys((Score.PROB, Score.AGREEMENT), (0, 1)),
    **dict.fromkeys((Score.LOGPROB, Score.LOSS, Score.KL, Score.KL_ANSWER), (-math.inf, 0)),
}


class Selection(Population):
    """Some of an engine's prompts. Means and donors still come from all, so a prompt's score stays the same."""

    def __init__(self, engine: "Engine", rows: Rows, seed: int) -> None:
        self.engine, self.rows, self.seed = engine, rows, seed
        self.graph = engine.model.graph
        self.examples = [engine.examples[row] for row in rows]
        self.originals = numbered(example.texts for example in self.examples)
        self.has_contrasts = engine.score.is_contrast
        self._bounds = _BOUNDS.get(engine.score, UNBOUNDED)
        self._checked: set[Site] = set()

    @cached_property
    def weights(self) -> Weights:
        # Other prompts get other draws, so that statistics which combine them treat them as independent.
        prompts = self.engine.prompts
        name, first = prompts.digest or prompts.name, prompts.pair_numbers[self.rows[0]]
        return bootstrap_weights(self.originals, [self.seed, zlib.crc32(name.encode()), first], self.templates)

    @property
    def templates(self) -> list[str]:
        return [example.template or "" for example in self.examples]

    def prepare(self, keys: Sequence[Intervention]) -> None:
        self.engine.scores(keys, self.rows)

    def score(self, run: Intervention) -> Sample:
        def scores() -> Array:
            return self.engine.scores([run], self.rows)[0]

        return Sample(self, scores, {(self, run): None}, self._bounds, lambda: isinstance(self.engine.score, OwnScore))

    def check(self, sites: frozenset[Site]) -> None:
        """A site that the model or the prompts do not have would otherwise be patched with no effect."""
        if not (new := sites - self._checked):
            return
        for site in (site for site in new if not isinstance(site, Site)):
            raise ValueError(f"{site!r} is not a site. Give a list of sites, as experiment.sites(unit) returns.")
        self.engine.admit(unit for unit, _ in new if isinstance(unit, Direction))
        for site in new:
            if not self._has(site.unit):
                raise ValueError(f"{site.unit} is not in {self.engine.model.name}. Units are counted from 0.")
        self.engine.model.require_edges(into={unit.receiver for unit, _ in new if isinstance(unit, Edge)})
        if Site(EVERY_EDGE) in new:
            self.engine.model.require_edges()
        for label in {site.at for site in new if site.at}:
            if any(example.clean.position(label) is None for example in self.examples):
                raise ValueError(f"Not every prompt has the position '{label}'. Add a column position:{label}.")
        self._checked |= new

    @cached_property
    def as_given(self) -> Rows:
        """Its rows in the user's order."""
        return tuple(sorted(self.rows, key=self.engine.prompts.number))

    def _has(self, unit: Unit) -> bool:
        if isinstance(unit, Latent):
            basis = self.engine.bases(type(unit)).get(unit.basis)
            return basis is not None and unit.number < basis.width
        return unit in self.engine.model.graph

    def read(
        self, reading: Callable[Concatenate["Engine", Rows, P], Array], *args: P.args, **kwargs: P.kwargs
    ) -> Sample:
        """Read something other than a score, by one of the engine's readings."""
        return Sample(self, lambda: self.engine.read(reading, self.rows, *args, **kwargs))


@remembered
def select(engine: "Engine", rows: Rows, seed: int) -> Selection:
    """Return the same object each time, so that all runs on these rows reach the engine together."""
    return Selection(engine, rows, seed)


@dataclass(frozen=True)
class Run:
    """A forward pass over an experiment's prompts. Describing one costs nothing."""

    selection: Selection
    intervention: Intervention

    def read(self, site: Site) -> "Tensor | list[Tensor]":
        """Return the values at a site as later parts of the model get them, with a row for each prompt as given.

        A neuron, a feature and a direction have one number each. Where the site has no position, or one of several
        tokens, the result is a list that has for each prompt a tensor with a row for each of those tokens.
        """
        from .engine.readings.sites import values_at

        self.selection.check(frozenset([site]))
        return values_at(
            self.selection.engine, self.selection.as_given, replace(self.intervention, base=self.source), site
        )

    def patch(self, sites: Iterable[Site], donor: "Donor | Run | Tensor") -> "Run":
        """Return this run with the values at these sites taken from an unpatched run, `Fill.MEAN` or `Fill.ZERO`.

        The donor may also be a tensor, in the form that `read` gives: one value for all prompts, or a row for each.
        """
        if hasattr(donor, "__array__"):
            return self._with_values(sites, donor)
        if isinstance(donor, AbsentTwin) or (donor is Fill.MEAN and not self.selection.engine.prompts.has_twins):
            donor = Fill.POOLED  # a mean by position would often be of the prompt alone
        if isinstance(donor, Run):
            if donor.intervention.patches or donor.selection.engine.examples is not self.selection.engine.examples:
                raise ValueError("A donor must be an unpatched run on the same prompts, such as experiment.twin.")
            donor = donor.source
        if not isinstance(donor, Donor):
            raise ValueError(
                f"A {type(donor).__name__} cannot be a donor. Give experiment.clean, experiment.twin, Fill.MEAN, "
                "Fill.ZERO or a tensor."
            )
        self.selection.check(sites := frozenset(sites))
        if donor is not Fill.POOLED:
            return Run(self.selection, self.intervention.patched(sites, donor))
        patched = self.intervention
        for label in sorted({site.at or "" for site in sites}):
            own = (site for site in sites if (site.at or "") == label)
            patched = patched.patched(own, PooledAt(label) if label else donor)
        return Run(self.selection, patched)

    def _with_values(self, sites: Iterable[Site], values: object) -> "Run":
        from .engine.readings.sites import as_donor

        self.selection.check(frozenset(sites := list(sites)))
        patched = self.intervention
        for site in sites:
            patched = patched.patched(
                [site], as_donor(self.selection.engine, self.selection.as_given, site.unit, values)
            )
        return Run(self.selection, patched)

    def scale(self, sites: Iterable[Site], multiplier: float) -> "Run":
        """Return this run with these sites at a multiple of the values that they have with no patch at all."""
        return self.patch(sites, Scaled(self.intervention.base, float(multiplier)))

    def with_attention(self, frozen: bool) -> "Run":
        """If `frozen`, return this run with every attention pattern as it is with no patch at all."""
        return self.patch(map(Site, self.selection.engine.bases(Attention)), self.source) if frozen else self

    def block(self, heads: Iterable[Unit | str], *, query: str | None = END, key: str) -> "Run":
        """Return this run in which these heads cannot attend from the position `query` to any token of `key`.

        Their scores there are minus infinity before the softmax. With no `query`, no token can attend to those.
        """
        nodes = [unit for name in ([heads] if isinstance(heads, str | Node) else heads) for unit in as_units(name)]
        self.selection.check(frozenset([keys := Site(EMBED, key), *map(Site, nodes)]))
        if keys.at is None:
            raise ValueError("The key must be a labelled position, or a token would have nothing to attend to.")
        # A plain label means its last token, but all of a word's tokens are to be hidden.
        label = max((one.clean.whole_of(keys.at) for one in self.selection.examples), key=len)
        sites = []
        for node in nodes:
            if not (isinstance(node, Node) and node.kind == Kind.HEAD):
                raise ValueError(f"{node} is no head, so it has no attention to block.")
            self.selection.graph.require_attention([node])
            sites.append(Site(Attention((node.layer, label), node.head), query))
        return self.patch(sites, BLOCKED)

    def add(self, sites: Iterable[Site], strength: float | Sequence[float], vector: "Tensor | None" = None) -> "Run":
        """Return this run with a multiple of each direction's vector added at its sites, in place of any patch of it.

        `strength` is one number, or one for each of `experiment.prompts.examples`. With `vector`, that is added
        instead, and the sites may be whole vectors, heads or MLPs.
        """
        if vector is not None:
            from .engine.readings.sites import as_direction

            self.selection.check(frozenset(sites := list(sites)))
            sites = [Site(as_direction(self.selection.engine, unit, vector), at) for unit, at in sites]
        for unit, _ in (sites := list(sites)):
            if not isinstance(unit, Direction) or unit == unit.basis:
                raise NotApplicable(f"{unit} is no direction, so it has no vector to add. Give one with --vector.")
            if len(unit.subspace.rows) > 1:
                raise NotApplicable(f"{unit} is a span of several vectors, and has no one to add. Claim a single one.")
        strengths = np.asarray(strength, float)
        if not np.isfinite(strengths).all() or strengths.shape not in ((), (len(self.selection.engine.examples),)):
            raise ValueError("The strength must be a finite number, or a list with one for each prompt.")
        return self.patch(sites, Shift(tuple(strengths.tolist()) if strengths.ndim else float(strengths)))

    @property
    def source(self) -> Source:
        """The texts that it reads."""
        return self.intervention.base

    @property
    def score(self) -> Sample:
        """The run's score on each prompt. It has arithmetic and comparisons, and `.mean()` gives an estimate."""
        return self.selection.score(self.intervention)

    def generate(self, max_new_tokens: int = 32, temperature: float = 0) -> list[str]:
        """Return the model's response to each prompt under this run's edits, in the order of the prompts as given.

        The edits stay on for every new token. At the temperature 0, each token is the likeliest.
        """
        responses = dict(zip(self.selection.rows, self.responses(max_new_tokens, temperature), strict=True))
        return [responses[row].text for row in self.selection.as_given]

    def responses(self, max_new_tokens: int, temperature: float, beside: Iterable["Run"] = ()) -> list["Response"]:
        """Return the responses with their tokens, in the order of the selection's rows.

        Those of other runs on the same prompts are generated `beside` them and remembered, which costs much less.
        """
        from .engine.generation import Decoding, generate

        decoding = Decoding.checked(max_new_tokens, temperature, self.selection.seed)
        runs = [run.intervention for run in (self, *beside)]
        return generate(self.selection.engine, runs, self.selection.rows, decoding)

    def __sub__(self, other: "Run") -> Effect:
        return Effect(self.score, other.score)


class AbsentTwin(Run):
    """Stands for the twin of prompts that have none. Its score is that of the run with every unit at its mean."""

    def patch(self, sites: Iterable[Site], donor: "Donor | Run | Tensor") -> Run:
        raise NotApplicable(NO_TWINS)

    @property
    def source(self) -> Source:
        raise NotApplicable(NO_TWINS)
