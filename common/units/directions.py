"""A direction is one vector, or the span of several, within one of the model's own vectors."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .hook_points import EVERY, HookPoint, Signal
from .latents import Latent

# TransformerLens's names, each with its signal and how many layers later that lies.
_SITES = {
    "hook_resid_pre": (Signal.STREAM, 0),
    "attn.hook_z": (Signal.HEADS, 0),
    "hook_attn_out": (Signal.ATTENTION_ADDED, 0),
    "hook_resid_mid": (Signal.MIDSTREAM, 0),
    "mlp.hook_post": (Signal.NEURONS, 0),
    "hook_mlp_out": (Signal.MLP_ADDED, 0),
    "hook_resid_post": (Signal.STREAM, 1),
}
STREAM = "stream"
_RECORDED = (Signal.STREAM, Signal.HEADS, Signal.MLP_ADDED)
_UNREAD = Signal.STREAM.at(-1)


@dataclass(frozen=True)
class SiteName:
    """A site as the user names it. Its layer is None where it means every layer, and `last` ends a range of layers."""

    layer: int | None
    hook: str
    last: int | None = None

    @classmethod
    def of(cls, text: str, where: str) -> Self:
        if (typed := text.strip().casefold()) == STREAM:
            return cls(None, STREAM)
        match = re.fullmatch(r"blocks\.(?:\*|(\d{1,6})(?:[-–](\d{1,6}))?)\.(.+)", typed)
        if not match or match[3] not in _SITES or int(match[2] or match[1] or 0) < int(match[1] or 0):
            raise InputError(
                f"{where}: '{text}' is not a site. Write stream, or blocks.6.hook_resid_pre with 6-9 or * for more "
                f"layers, and end in one of: {', '.join(_SITES)}. Tools differ on whether a layer's number means its "
                "input or its output."
            )
        first, last = (None if number is None else int(number) for number in match.group(1, 2))
        return cls(first, match[3], None if last == first else last)

    @property
    def is_stream(self) -> bool:
        """Whether it means the residual stream wherever it is read, which is as if every write to it were edited."""
        return self.hook == STREAM

    @property
    def is_single(self) -> bool:
        return self.layer is not None and self.last is None

    def layers(self, n_layers: int) -> range:
        return range(n_layers) if self.layer is None else range(self.layer, (self.last or self.layer) + 1)

    def at(self, layer: int) -> "SiteName":
        """Return the site in one layer. That of the stream is the layer's input."""
        return SiteName(layer, "hook_resid_pre" if self.is_stream else self.hook)

    def point(self, layer: int) -> HookPoint:
        signal, later = _SITES[self.at(layer).hook]
        return signal.at(layer + later)

    def layer_of(self, point: HookPoint) -> int:
        return point.layer - self.point(0).layer

    def __str__(self) -> str:
        layers = "*" if self.layer is None else f"{self.layer}-{self.last}" if self.last else self.layer
        return STREAM if self.is_stream else f"blocks.{layers}.{self.hook}"


@dataclass(frozen=True)
class VectorSource:
    """Where a claim says that its numbers are: in a file, under a key if that holds several, or in the claim itself."""

    name: str
    site: SiteName
    file: str | None = None
    key: str | None = None
    values: tuple[Any, ...] | None = None


@dataclass(frozen=True, order=True)
class Subspace:
    """The span of `rows` at a hook point. With no rows, it is the whole vector there."""

    point: HookPoint
    name: str
    digest: str = ""
    rows: Any = field(default=None, compare=False, repr=False)  # (rank, width), a tensor while it is being trained
    # Two sets of rows. What a patch would change along each of the first, it writes along the second instead.
    written_to: Any = field(default=None, compare=False, repr=False)
    source: VectorSource | None = field(default=None, compare=False)
    array: str = field(default="", compare=False, repr=False)  # the part of the source that the rows are


class Direction(Latent):
    """A unit that carries its own numbers. It is defined in the claim, so no name can be read as one."""

    __slots__ = ()
    noun, is_named = "direction", False

    @classmethod
    def of(
        cls,
        point: HookPoint,
        name: str,
        rows: NDArray[np.floating],
        source: VectorSource | None = None,
        written_to: NDArray[np.floating] | None = None,
        array: str = "",
    ) -> Self:
        content = b"".join(np.asarray(part, np.float32).tobytes() for part in (rows, written_to) if part is not None)
        return cls(Subspace(point, name, hashlib.sha256(content).hexdigest()[:16], rows, written_to, source, array), 0)

    @classmethod
    def unread(cls, source: VectorSource) -> Self:
        """Stand for a claim's directions until the model is known, which says how its file is to be read."""
        return cls(Subspace(_UNREAD, source.name, source=source), 0)

    @classmethod
    def whole(cls, point: HookPoint) -> Self:
        hook = next(name for name, (signal, _) in _SITES.items() if signal == point.signal)
        return cls(Subspace(point, f"blocks.{point.layer}.{hook}"), EVERY)

    @property
    def subspace(self) -> Subspace:
        subspace: Subspace = self.owner
        return subspace

    @property
    def is_read(self) -> bool:
        return self.subspace.point != _UNREAD

    @property
    def basis(self) -> Self:
        return self.whole(self.subspace.point)

    @property
    def vector(self) -> Any:
        """A hook point that records do not hold is read as a basis is, when it is needed."""
        return self.subspace.point if self.subspace.point.signal in _RECORDED else self.basis

    def __str__(self) -> str:
        return self.subspace.name
