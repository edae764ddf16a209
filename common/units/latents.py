"""A latent is one entry of a basis, which is a way to read one of the model's vectors.

An MLP's neurons are a basis, and so are a dictionary's features.
"""

import re
from typing import Any, ClassVar, NamedTuple, Self

from ..errors import InputError
from .hook_points import EVERY

ERROR = -1  # in place of a number, this selects what a dictionary fails to reconstruct

DICTIONARY_NAME = r"\w[\w.-]{0,63}"
_WORDS = {EVERY: "*", ERROR: "error"}
_NUMBERS = {word: number for number, word in _WORDS.items()}


class _Latent(NamedTuple):
    owner: Any  # says which basis of its kind it belongs to, as a layer's number or a dictionary's name does
    number: int


class Latent(_Latent):
    """Each kind of latent is a subclass, which gives the attributes below. Files and flags can then name it."""

    __slots__ = ()
    KINDS: ClassVar[list[type["Latent"]]] = []

    noun: ClassVar[str]
    spelling: ClassVar[str]  # a template for the owner and the number
    pattern: ClassVar[str]  # matches every spelling, with the owner and the number as its two groups
    owner_type: ClassVar[type] = int
    pair_joint: ClassVar[str] = "."  # a pair such as [3, 1842] in a file is read as its parts joined by this
    is_named: ClassVar[bool] = True  # whether a name is enough to find one
    advice: ClassVar[str] = ""  # says how to write one

    def __init_subclass__(cls) -> None:
        Latent.KINDS.append(cls)

    @classmethod
    def key(cls) -> str:
        """Return the key under which a circuit's file lists these."""
        return f"{cls.noun}s"

    @classmethod
    def matching(cls, name: str) -> Self | None:
        if not (match := re.fullmatch(cls.pattern, name.strip().casefold())):
            return None
        return cls(cls.owner_type(match[1]), int(match[2]) if match[2].isdecimal() else _NUMBERS[match[2]])

    @classmethod
    def parse(cls, name: str) -> Self:
        """Read a name where only this kind can be meant, so that 3.1842 is enough."""
        short = re.fullmatch(r"\s*(\d+)\.(\d+)\s*", name) if cls.owner_type is int else None
        if found := cls.matching(cls.spelling.format(*short.groups()) if short else name):
            return found
        raise InputError(f"'{name}' is not a {cls.noun}. {cls.advice}".strip())

    @property
    def basis(self) -> Self:
        """The name of its basis, which as a unit stands for all latents of that basis but the error term."""
        return tuple.__new__(type(self), (self.owner, EVERY))  # _replace is slow, and this is asked for often

    @property
    def error(self) -> Self:
        return self._replace(number=ERROR)

    @property
    def vector(self) -> Self:
        """The name of the vector that it is an entry of. An error term is a vector by itself."""
        return self if self.number == ERROR else self.basis

    @property
    def entry(self) -> int:
        return EVERY if self.number == ERROR else self.number

    def __str__(self) -> str:
        return self.spelling.format(self.owner, _WORDS.get(self.number, self.number))

    # As plain tuples, latents of two kinds with the same numbers would be equal.
    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and tuple.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


class Neuron(Latent):
    """One input of an MLP's down projection."""

    __slots__ = ()
    noun, spelling = "neuron", "L{}N{}"
    pattern = r"(?:l|layer)\s*(\d{1,6})\s*\.?\s*n(?:euron)?\s*(\d{1,9}|\*)"
    advice = "Write L3N1842, 3.1842 or [3, 1842], counting from 0."

    @property
    def layer(self) -> int:
        return int(self.owner)


class Feature(Latent):
    """One latent of a dictionary, or its error term."""

    __slots__ = ()
    noun, spelling, owner_type, pair_joint = "feature", "{}/{}", str, "/"
    pattern = rf"({DICTIONARY_NAME})\s*/\s*(\d{{1,9}}|\*|error)"
    advice = "Write its dictionary's name and its number, as in res8/1234."

    @property
    def dictionary(self) -> str:
        return str(self.owner)


class Attention(Latent):
    """The scores with which one head attends to the tokens of a label. Its owner is its layer and that label, or ""."""

    __slots__ = ()
    noun, is_named = "attention score", False

    @property
    def basis(self) -> Self:
        return type(self)((self.owner[0], ""), EVERY)

    def __str__(self) -> str:
        return f"The attention of layer {self.owner[0]}"


def named_kinds() -> tuple[type[Latent], ...]:
    return tuple(kind for kind in Latent.KINDS if kind.is_named)


def latent_named(name: str) -> Latent | None:
    """Read a name such as L3N1842, res8/1234, L3N* or res8/error."""
    return next(filter(None, (kind.matching(name) for kind in named_kinds())), None)


def in_order(latent: Latent) -> tuple[int, Latent]:
    """Return a key that sorts latents of several kinds together."""
    return Latent.KINDS.index(type(latent)), latent
