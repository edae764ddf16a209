"""What a check found, and when a difference from plain hooks is more than rounding."""

from enum import StrEnum
from typing import NamedTuple, Self

import numpy as np

from ..stats.arithmetic import Array

IN_TURN = "one head at a time"  # the check that is timed
ALWAYS_ALLOWED = 1e-4  # of the effect. Even a model in float64 has norms and rotations in float32
_MOST_ALLOWED = 0.5  # of the effect, in a check that passes. A lost patch differs by the whole effect


def roundings_allowed(bytes_per_number: int) -> int:
    """Half precision sums in float32. A wider one rounds within each sum too, more in some kernels than in others."""
    return 4 if bytes_per_number < 4 else 20


class Outcome(StrEnum):
    """Only a mismatch is a fault, and only `ok` is a pass."""

    OK = "ok"
    MISMATCH = "MISMATCH"
    UNCLEAR = "unclear"
    NOT_APPLICABLE = "not applicable"


class Finding(NamedTuple):
    """One check on one back end. It has either sizes, in logits, or the reason why it has none."""

    outcome: Outcome
    reason: str = ""
    effect: float = 0
    rounding: float = 0
    difference: float = 0

    @classmethod
    def of(cls, effects: Array, roundings: Array, differences: Array, allowance: int, has_experts: bool) -> Self:
        """Each array has a row for each prompt. We may differ by `allowance` times the rounding."""
        if not (np.isfinite(effects).all() and np.isfinite(roundings).all()):
            return cls(Outcome.UNCLEAR, "The model overflows with plain hooks too.")
        effect, rounding = _size(effects), _size(roundings)
        # Rounding can send a token to another expert, which moves one prompt by far more than the others.
        difference = _size(differences, spared=len(differences) // 4 * has_experts)
        if not difference <= (allowed := max(allowance * rounding, ALWAYS_ALLOWED * effect)):
            outcome = Outcome.MISMATCH
        else:
            outcome = Outcome.OK if allowed < _MOST_ALLOWED * effect else Outcome.UNCLEAR
        return cls(outcome, "", effect, rounding, difference)


def _size(values: Array, spared: int = 0) -> float:
    """Return the root mean square, without the prompts in which it is largest. No NaN is spared."""
    squares = np.square(values).reshape(len(values), -1).mean(1)
    return float(np.sqrt(np.sort(squares)[: len(squares) - spared].mean() if np.isfinite(squares).all() else np.nan))
