"""Ablates or adds a claim while the model writes, and makes the same edit of random claims at the same damage."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np

from circuit_assay import Estimate, Experiment, Fill, NotApplicable, Option, Site
from circuit_assay.common.errors import NonFinite
from circuit_assay.common.evaluation.null import random_circuits_at
from circuit_assay.common.memo import remembered
from circuit_assay.common.settings import Settings
from circuit_assay.unstable import Direction, InputError, Run, blocking

from .damage import Dial, as_made, damage_of, matched
from .texts import Asking, Responses

if TYPE_CHECKING:
    from circuit_assay.common.engine.engine import Engine

LEVELS = ("heads", "nodes", "neurons", "features", "directions")  # Edges cannot be patched in new tokens.

_DONORS = {"zero": "zero", "mean": "its mean", "twin": "its value on the twin"}
_MOST_ADDED = 16  # times the claim's strength, for a random direction
_MOST_ABLATED = 2  # times what lies along it, which is a reflection. More would grow from layer to layer
_HARMLESS = 1e-4  # nats for each token. Less damage is rounding, and gives nothing to match
_STEPS = 4


@dataclass(frozen=True)
class Treatment:
    """A claim, and what is done to it."""

    claim: Experiment
    ablation: str | None  # with none, its directions are added
    size: float = 1.0  # the multiple that is added, or the share that is ablated

    @property
    def sites(self) -> list[Site]:
        return self.claim.sites() if self.ablation else self.claim.steering_sites

    def __str__(self) -> str:
        return f"ablated to {_DONORS[self.ablation]}" if self.ablation else f"added at {self.size:g} times its vector"

    def run(self, on: Experiment) -> Run:
        return self._made(on, self.sites)

    def responses(self, on: Experiment, asking: Asking) -> Responses:
        return Responses(on, asking, self.run(on))

    def damage(self) -> Estimate:
        text, sites = as_made(self.claim, self.sites, lasts=True, is_whole=False)
        return damage_of(text, self._made(text, sites))

    def known_damage(self) -> float | None:
        """A model with no tokenizer can read no unrelated text."""
        return float(self.damage()) if self.claim.model.has_tokenizer else None

    def _made(self, on: Experiment, sites: Sequence[Site]) -> Run:
        if not self.ablation:
            return on.clean.add(sites, self.size)
        # A new token has no position that all prompts share, so the mean is over all tokens.
        donor = Fill.POOLED if self.ablation == "mean" else on.ablation(self.ablation)
        return on.clean.patch(sites if self.size == 1 else [_weakened(site, self.size) for site in sites], donor)

    def controls(self, indices: Sequence[int]) -> list[Self]:
        """Return the same edit of these random claims. A direction's is as strong as gives this one's damage."""
        others = [replace(self, claim=self.claim.with_circuit(one)) for one in random_circuits_at(self.claim, indices)]
        if self.claim.level.name != "directions" or not self.size:
            return others
        known = _sizes(self.claim.engine, tuple(self.sites), self.ablation, self.size)
        if new := [one for one in others if tuple(one.sites) not in known]:
            known.update(zip((tuple(one.sites) for one in new), self._sizes_like_its_own(new), strict=True))
        return [replace(one, size=known[tuple(one.sites)]) for one in others]

    def _sizes_like_its_own(self, others: Sequence["Treatment"]) -> list[float]:
        """Whoever claims a vector has chosen its sign, so a random one is turned to the same side."""
        signs = np.array([1 if self.ablation else np.copysign(1, self.size * _overlap(self, one)) for one in others])
        size, damage = abs(self.size), self.known_damage() or 0
        if damage < _HARMLESS:
            return list(signs * size)

        def dial(other: Treatment) -> Dial:
            most = _MOST_ABLATED if self.ablation else _MOST_ADDED * size
            return Dial(lambda own: replace(other, size=own).damage(), size, most)

        return matched(list(map(dial, others)), damage, signs, _STEPS)

    def first_control(self, on: Experiment, asking: Asking) -> Responses | None:
        """Return the responses under the first random claim of the null, unless there is no null."""
        if self.claim.settings.n_null == 0 or self.claim.random_circuits.why_none():
            return None
        return self.controls([0])[0].responses(on, asking)

    def of_controls(
        self, on: Experiment, asking: Asking, value: Callable[[Self], Estimate]
    ) -> Callable[[Sequence[int]], list[Estimate]]:
        """A control under which the model overflows has no value, and so counts as doing as well."""

        def tried(control: Self) -> Estimate:
            try:
                return value(control)
            except NonFinite:
                return Estimate.fixed(float("nan"), 1)

        def values(indices: Sequence[int]) -> list[Estimate]:
            controls = self.controls(indices)
            asking.prepare(on, (control.run(on) for control in controls))
            return list(map(tried, controls))

        return values


@dataclass(frozen=True)
class Blocking(Treatment):
    """A claim whose heads cannot attend to a key. A block from the prompt's end holds for every new token too."""

    query: str | None = None
    key: str | None = None

    def __str__(self) -> str:
        return f"kept from attending {blocking.in_words(self._blocks)}"

    @property
    def _blocks(self) -> list[blocking.Block]:
        if (level := self.claim.level.name) != "heads":
            raise NotApplicable(f"Only heads can be kept from attending, and this is a claim of {level}. Give --heads.")
        return blocking.claimed_blocks(self.claim, self.query, self.key)

    def run(self, on: Experiment) -> Run:
        return blocking.blocked(on, self._blocks)

    def known_damage(self) -> None:
        """Unrelated text does not have the key."""


@remembered
def _sizes(engine: "Engine", *edit: object) -> dict[tuple[Site, ...], float]:
    return {}


def _overlap(one: Treatment, other: Treatment) -> float:
    own = {
        (unit.subspace.point, str(unit)): unit.subspace.rows[0] for unit, _ in one.sites if isinstance(unit, Direction)
    }
    theirs = (unit for unit, _ in other.sites if isinstance(unit, Direction))
    return float(sum(own[unit.subspace.point, str(unit)] @ unit.subspace.rows[0] for unit in theirs))


def _weakened(site: Site, share: float) -> Site:
    assert isinstance(site.unit, Direction)
    own = site.unit.subspace
    axes = np.linalg.qr(own.rows.T).Q.T
    return Site(Direction.of(own.point, own.name, own.rows, written_to=np.stack([axes, share * axes])), site.at)


def claimed_strength(experiment: Experiment, given: float | None) -> float | None:
    """Return the strength that the flag gives, or else the one that all of the claim's directions declare."""
    if given is None and len(declared := {role.strength for role in experiment.circuit.roles}) > 1:
        raise NotApplicable("The claim's directions declare different strengths. Give one for all, as --strength.")
    return declared.pop() if given is None else given


def _check_steers_alone(strength: float, settings: Settings, metrics: Collection[str]) -> None:
    if _is_ablated(settings) and set(metrics) == {"responses"}:
        raise InputError("--strength steers, and --ablation ablates. Give one of them.")


def _check_blocks_alone(label: str, settings: Settings, metrics: Collection[str]) -> None:
    is_steered = any(option.name == "strength" for option in settings.options)
    if (is_steered or _is_ablated(settings)) and set(metrics) == {"responses"}:
        other = "--strength steers" if is_steered else "--ablation ablates"
        raise InputError(f"--key and --query block attention, and {other}. Give one of them.")


def _is_ablated(settings: Settings) -> bool:
    return any(option.name == "ablation" and option.value != "zero" for option in settings.options)


def _fits_directions(strength: float, experiment: Experiment) -> None:
    if (level := experiment.level.name) != "directions":
        raise ValueError(f"only a direction can be added, and this is a claim of {level}. Leave it out to ablate them.")


Ablation = Annotated[
    Literal["zero", "mean", "twin"],
    Option("What stands in for a unit's value. twin serves only positions within the prompt."),
]
Strength = Annotated[
    float | None,
    Option("Add this multiple of the claim's directions.", check=_check_steers_alone, fits=_fits_directions),
]
Key = Annotated[str | None, replace(blocking.KEY, check=_check_blocks_alone)]
Query = Annotated[str | None, replace(blocking.QUERY, check=_check_blocks_alone)]
