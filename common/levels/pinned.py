"""The level `features` for a claim from an attribution graph, which on the graph's own prompt acts only at its pins."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from ..caveat import Caveat
from ..circuits.circuit import Circuit
from ..circuits.pinned_graph import Pin, PinnedGraph
from ..errors import InputError
from ..prompts.pairs import Example, Score, Text
from ..prompts.prompts import Prompts
from ..settings import Settings
from ..units.graph import Graph
from ..units.sites import Site, Unit
from .bands import bands_of
from .features import FeatureLevel, dictionary_sources
from .random_circuits import RandomCircuits

if TYPE_CHECKING:
    from ..engine.engine import Engine
    from ..models.model import Model
    from ..prompts.encoding import Encoder

_TOLERANCE = 0.1  # of the pins' summed activations. Most graphs are made in bfloat16.


def graph_prompt(graph: PinnedGraph, name: str, model: "Model", encoder: "Encoder") -> Prompts:
    """Return the graph's one prompt, if the model reads it as the same tokens."""
    ids = tuple(model.tokenizer(graph.prompt, add_special_tokens=False).input_ids) if model.has_tokenizer else ()
    if (own := tuple(model.tokenizer.decode([token]) for token in ids)) != graph.tokens:
        at = next((n for n, pair in enumerate(zip(own, graph.tokens, strict=False)) if pair[0] != pair[1]), None)
        found = f"has {len(own)} tokens, and not {len(graph.tokens)}"
        found = found if at is None else f"has {own[at]!r} as its token {at}, and not {graph.tokens[at]!r}"
        raise InputError(f"In {model.name}, the graph's prompt {found}. {_asks_for(graph)}")
    if len(ids) > model.context or (graph.answer or 0) >= model.vocabulary:
        raise InputError(f"The graph's prompt or its top logit does not fit {model.name}. {_asks_for(graph)}")
    return Prompts(name, [Example(Text(ids), Text(ids), (), ())], Score.KL, encoder, has_twins=False, of_graph=True)


def _asks_for(graph: PinnedGraph) -> str:
    return f"The graph was made for {graph.made_for}. Give those as --model and --dictionary NAME=FOLDER."


@dataclass(frozen=True, eq=False)
class PinnedLevel(FeatureLevel):
    """On other prompts, the pinned features are an ordinary claim, at all positions."""

    # On the graph's own prompt, it gives the activations of all features of a layer at a position.
    firing: Callable[[int, int], NDArray[np.floating]] | None = None

    def check_flags(self, settings: Settings, circuit: Circuit | None) -> None:
        graph = circuit and circuit.pinned_graph
        if graph and graph.dictionary not in dictionary_sources(settings, circuit):
            raise InputError(
                f"The graph was made for {graph.made_for}, and does not say where on the hub its transcoders are. "
                f"Give --dictionary {graph.dictionary}=FOLDER, and the model as --model."
            )
        super().check_flags(settings, circuit)

    def set_up(self, engine: "Engine", circuit: Circuit, settings: Settings) -> tuple[Self, "Engine", list[Caveat]]:
        from ..engine.readings.pins import activations_at, firing_at

        circuit = self.as_tested(circuit, engine.model.graph)
        graph, prompts = _graph_of(circuit), engine.prompts
        # The tokens are checked first, since the transcoders may take long to download.
        own = graph_prompt(graph, circuit.name, engine.model, prompts.encoder) if graph.prompt else None
        level, engine, caveats = super().set_up(engine, circuit, settings)
        if own is None:
            return level, engine, caveats
        is_own = prompts.of_graph and prompts.examples == own.examples
        on_own = engine if is_own else engine.on(own)
        (found,) = activations_at(on_own, (0,), None, tuple(map(graph.site, graph.pins)))
        _check_activations(graph, found, engine.model.name)
        firing = cache(partial(firing_at, engine, graph.dictionary)) if is_own else None
        return replace(level, firing=firing), engine, caveats

    def doubts(self, engine: "Engine") -> Iterator[str]:
        """A few tokens say little of a dictionary's fit, and the graph's own activations are checked instead."""
        return iter(()) if engine.prompts.of_graph else super().doubts(engine)

    def as_tested(self, circuit: Circuit, graph: Graph) -> Circuit:
        """Only the model's depth tells the features of a share URL from its logits and errors."""
        pinned = _graph_of(circuit)
        if pinned.prompt is not None:
            return circuit
        for pin in (pin for pin in pinned.pins if pin.layer == 0 and pin.number < graph.n_layers):
            raise InputError(f"The id {pin} may be a feature's or an error's. Give the graph's file, with --pins URL.")
        pins = tuple(pin for pin in pinned.pins if pin.layer != graph.n_layers + 1)
        return circuit.pinning(pinned.model_copy(update={"pins": pins}))

    def _why_absent(self, unit: Unit) -> str:
        return f"The transcoders have no {unit}, so they are not those of the graph. Check --model and --dictionary."

    def pins(self, circuit: Circuit) -> Sequence[Pin]:
        """Return the pins if the claim is tested at them, and otherwise none."""
        is_at_pins = self.firing and circuit.pinned_graph and not any(role.everywhere for role in circuit.roles)
        return _graph_of(circuit).pins if is_at_pins else ()

    def sites(self, circuit: Circuit, units: Iterable[Unit]) -> list[Site]:
        if not (pins := self.pins(circuit)):
            return super().sites(circuit, units)
        chosen = set(units)
        return [site for site in map(_graph_of(circuit).site, pins) if site.unit in chosen]

    def null(self, circuit: Circuit, graph: Graph) -> RandomCircuits:
        usual = super().null(circuit, graph)
        if not (self.firing and (pins := self.pins(circuit))):
            return usual
        bands = {place: bands_of(self.firing(*place)) for place in {(pin.layer, pin.position) for pin in pins}}
        alike = defaultdict(list)
        for pin in sorted(pins, key=lambda pin: (pin.layer, pin.position, pin.number)):
            alike[(pin.layer, pin.position), bands[pin.layer, pin.position][pin.number]].append(pin)
        pools = [(own, np.flatnonzero(bands[place] == band)) for (place, band), own in alike.items()]
        return _RandomPins(circuit, graph, usual.called, usual.redrawn, usual.find_pools, pin_pools=pools)


@dataclass(frozen=True, eq=False, kw_only=True)
class _RandomPins(RandomCircuits):
    """Each pin moves to a feature that fires about as strongly at the same layer and token, and keeps its links."""

    pin_pools: Sequence[tuple[Sequence[Pin], NDArray[np.integer]]]

    def draw(self, rng: random.Random) -> Circuit:
        numbers, pinned = dict[Pin, int](), _graph_of(self.circuit)
        for own, candidates in self.pin_pools:
            numbers |= zip(own, candidates[rng.sample(range(len(candidates)), len(own))].tolist(), strict=True)
        moved = tuple(pin.model_copy(update={"number": numbers[pin]}) for pin in pinned.pins)
        return self.circuit.pinning(pinned.model_copy(update={"pins": moved}))

    def why_none(self) -> str | None:
        if all(len(own) == len(candidates) for own, candidates in self.pin_pools):
            return "No other features fire at the pins' layers and tokens."
        return None


def _graph_of(circuit: Circuit) -> PinnedGraph:
    assert circuit.pinned_graph
    return circuit.pinned_graph


def _check_activations(graph: PinnedGraph, found: NDArray[np.floating], model: str) -> None:
    theirs = np.array(
        [own if pin.activation is None else pin.activation for pin, own in zip(graph.pins, found, strict=True)]
    )
    if not (errors := abs(found - theirs)).sum() <= _TOLERANCE * abs(theirs).sum():
        worst = int(errors.argmax())
        raise InputError(
            f"The graph's activations cannot be reproduced: its node {graph.pins[worst]} has {theirs[worst]:.3g}, and "
            f"with {model} and these transcoders it has {found[worst]:.3g}. {_asks_for(graph)}"
        )
