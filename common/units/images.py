"""An image in a prompt, and the tokens that stand for it.

Each of an image's tokens has a negative id of its own, which follows from the image's pixels. Whatever compares texts
by their tokens therefore tells two images apart, and only the model has to know what such an id means.
"""

import hashlib
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from math import ceil, floor
from typing import TYPE_CHECKING, NamedTuple

from ..errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

MOST_TOKENS = 2**16  # of one image. The other bits of an id say which image it is
_KEYS = 2**46


@dataclass(frozen=True, eq=False)
class Picture:
    """Its pixels are read again when they are needed, since those of thousands of photos would not fit in memory."""

    file: str | None  # None if it was given in memory
    opened: Callable[[], "Image"]

    @cached_property
    def _first_read(self) -> tuple[str, tuple[int, int]]:
        return _digest(image := self.opened()), image.size

    @property
    def digest(self) -> str:
        return self._first_read[0]

    @property
    def size(self) -> tuple[int, int]:
        return self._first_read[1]

    def read(self) -> "Image":
        if _digest(image := self.opened()) != self.digest:
            raise InputError(f"{self.file} has changed since the prompts were read. Start again.")
        return image

    def thumbnail(self, side: int, part: "Box | None" = None) -> str:
        """Return a small JPEG as base64, which a result can hold."""
        image = self.read().crop(part) if part else self.read()
        image.thumbnail((side, side))
        image.save(content := BytesIO(), "JPEG", quality=85, comment=b"")
        return b64encode(content.getvalue()).decode()


class Box(NamedTuple):
    """A part of an image, in pixels from its top left corner."""

    left: float
    top: float
    right: float
    bottom: float


class Layout(NamedTuple):
    """How a model reads an image."""

    picture: Picture
    tokens: range
    text: str  # what the model's processor writes in the image's place, with a placeholder for each token
    grid: tuple[int, int] | None  # the rows and columns of its tokens, if they form one grid
    seen: Box  # the part that the grid covers, which is less than all if the processor crops

    def covering(self, box: Box) -> tuple[int, ...]:
        """Return the numbers of the grid's tokens whose cells overlap the box."""
        assert self.grid
        (n_rows, n_columns), seen = self.grid, self.seen

        def cells(start: float, stop: float, first: float, last: float, count: int) -> range:
            start, stop = (round(count * (edge - first) / (last - first), 6) for edge in (start, stop))
            return range(max(0, floor(start)), min(count, ceil(stop)))

        columns = cells(box.left, box.right, seen.left, seen.right, n_columns)
        rows = cells(box.top, box.bottom, seen.top, seen.bottom, n_rows)
        return tuple(row * n_columns + column for row in rows for column in columns)


def tokens_for(description: str, count: int) -> range:
    """Return the ids of an image's tokens. The description must hold all that decides what the model gets."""
    key = int.from_bytes(hashlib.sha256(description.encode()).digest()) % _KEYS
    return range(first := -(key + 1) * MOST_TOKENS, first + count)


def is_of_image(token: int) -> bool:
    return token < 0


def first_token_of(token: int) -> int:
    """Return the first token of the same image, by which the image is known."""
    return token - token % MOST_TOKENS


def _digest(image: "Image") -> str:
    return hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()
