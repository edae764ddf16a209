"""A model's anatomy is an ordered list of components, each of which reads the residual stream and writes to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from .hook_points import Signal

Taps = Mapping[Signal, tuple[str, ...]]  # for each vector, the hooks whose values add up to it


class Computes(StrEnum):
    """The first two are mixers, which move information between tokens."""

    ATTENTION = "attention"
    RECURRENCE = "recurrent or convolutional mixer"
    MLP = "MLP"


@dataclass(frozen=True)
class Component:
    """A mixer or an MLP. A mixer's units are its heads, the slices of what its output projection reads."""

    layer: int
    computes: Computes
    n_units: int = 1
    width: int = 0  # of a unit's output, where it is known
    adds_straight: bool = True  # whether what each unit writes is a term of every later stream
    hooked_at: Taps = field(default_factory=dict, compare=False, repr=False)  # in the model as TransformerLens wraps it
    scale: float = field(default=1.0, compare=False, repr=False)  # from the hooked output to what the stream gets
