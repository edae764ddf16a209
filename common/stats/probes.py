"""A linear probe, and the eraser that leaves no linear probe anything to find."""

from typing import Any, NamedTuple

import numpy as np

from .arithmetic import Array

_FOLDS = 5
_SHRINKAGE = 1e-3  # of the mean variance, which is added in every direction so that a covariance can be inverted


class LinearProbe(NamedTuple):
    """A logistic regression on activations that are centred, and scaled so that a typical coordinate varies by 1."""

    model: Any
    mean: Array
    scale: float

    @property
    def weights(self) -> Array:
        return np.asarray(self.model.coef_)

    def predict(self, activations: Array) -> Array:
        return np.asarray(self.model.predict((activations - self.mean) / self.scale))


def fitted_probe(activations: Array, labels: Array, is_balanced: bool = False) -> LinearProbe:
    """If it `is_balanced`, every class weighs alike, however few rows it has."""
    from sklearn.linear_model import LogisticRegression

    centred = activations - (mean := activations.mean(0))
    # Where only rounding errors vary, scaling must not make a signal of them.
    scale = max(float(centred.std()), 1e-9 * float(abs(activations).max())) or 1.0
    model = LogisticRegression(class_weight="balanced" if is_balanced else None, tol=1e-8, max_iter=10_000)
    return LinearProbe(model.fit(centred / scale, labels), mean, scale)


def cross_validated(activations: Array, labels: Array) -> Array:
    """Return for each row what a probe predicts that has not seen it. Each class needs five rows."""
    from sklearn.model_selection import StratifiedKFold

    predicted = np.empty_like(labels)
    for fit, test in StratifiedKFold(_FOLDS).split(activations, labels):
        predicted[test] = fitted_probe(activations[fit], labels[fit], is_balanced=True).predict(activations[test])
    return predicted


class Eraser(NamedTuple):
    """Takes x to x − ((x − mean) @ reads.T) @ writes. The rows of `reads` are orthonormal."""

    mean: Array
    reads: Array
    writes: Array


class Erasers:
    """LEACE (Belrose et al. 2023): the least change of some rows' activations that makes their classes' means equal.

    That holds for the rows that it is fitted to. On others it would write the chance differences of these into the
    classes, where a probe finds them.
    """

    def __init__(self, rows: Array, tokens: Array) -> None:
        """Each row is the mean of some tokens. The change is least for `tokens`, which may be a sample of those."""
        self._rows = rows
        _, sizes, self._axes = np.linalg.svd(tokens - tokens.mean(0), full_matrices=False)
        self._variances = sizes**2 + _SHRINKAGE * np.square(sizes).mean()

    def of(self, labels: Array) -> Eraser:
        first, *others = (self._rows[labels == one].mean(0) for one in np.unique(labels))
        differences = np.stack(others) - first
        reads = np.linalg.qr(((differences @ self._axes.T / self._variances) @ self._axes).T).Q.T
        return Eraser(self._rows.mean(0), reads, np.linalg.pinv(differences @ reads.T) @ differences)
