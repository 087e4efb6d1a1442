"""The weighted regression of an outcome on the terms, within one group."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._base import deadline
from .._base.inputs import BLOCK_ENTRIES, EPS, Array, Mask
from .._linalg import rowspace, sweep
from .._linalg.stacking import stack
from .values import Values, centred

# A slope along a combination that cancels over half of float64's digits would spoil the residuals.
_MOST_CANCELLATION = EPS**-0.5


@dataclass(frozen=True, eq=False)
class Regression:
    """A least-squares fit with an intercept, under weights that sum to one.

    Attributes
    ----------
    values : dense or sparse array of shape (m, n)
        The terms.
    centre, slopes : ndarray of shape (m,)
        Their weighted means, and their coefficients, which are zero for terms left out.
    basis : ndarray of shape (rank, m)
        Combinations of the centred terms that are orthonormal under the weights.
    residuals, leverage : ndarray of shape (n,)
    """

    values: Values
    weights: Array
    centre: Array
    slopes: Array
    basis: Array
    residuals: Array
    leverage: Array

    @classmethod
    def of(cls, values: Values, outcome: Array, weights: Array, used: Mask) -> Regression:
        """Regress on the ``used`` terms, or on none."""
        if not used.any():
            nothing, residuals = np.empty(0), outcome - weights @ outcome
            return cls(values[:0], weights, nothing, nothing, np.empty((0, 0)), residuals, weights)
        centre = values @ weights
        A = stack([values])
        A = A.centred(centre * A.movable)
        sums = A.sums(weights, sweep.FULL)
        # Levels that have no weight would each cost the rank decision a dense row.
        used = used & (sums.second.diagonal() > 0)
        whitener = rowspace.of_rows(A, weights, used, sums).whitener()
        cancellation = np.sqrt(sums.second.diagonal())[used] @ np.abs(whitener)
        whitener = whitener[:, cancellation < _MOST_CANCELLATION]
        # In this order, SciPy multiplies by it without a copy.
        basis = np.zeros((whitener.shape[1], used.size), order="F")
        basis[:, used] = whitener.T
        weighted = weights * (outcome - weights @ outcome)
        leverage, coefficients = np.empty_like(weights), np.zeros(len(basis))
        step = max(BLOCK_ENTRIES // used.size, 1)
        for start in range(0, weights.size, step):
            deadline.check()
            rows = slice(start, start + step)
            scores = _scores(basis, values[:, rows], centre)
            leverage[rows] = weights[rows] * (1 + np.einsum("ij,ij->j", scores, scores))
            coefficients += scores @ weighted[rows]
        slopes = coefficients @ basis
        residuals = outcome - slopes @ values
        residuals -= weights @ residuals
        return cls(values, weights, centre, slopes, basis, residuals, leverage)

    def weights_at(self, gap: Array) -> Array:
        """Weights whose mean of the outcome is the prediction at ``centre + gap``."""
        tilt = self.basis @ gap @ self.basis @ self.values
        moved: Array = self.weights * (1 + tilt - self.weights @ tilt)
        return moved

    def design(self, rows: Array) -> Array:
        """The orthonormal design at these rows, on a last axis: its square is the hat matrix."""
        scores = _scores(self.basis, self.values[:, rows.ravel()], self.centre)
        scores = scores.T.reshape(*rows.shape, len(self.basis))
        design: Array = np.insert(scores, 0, 1, axis=-1) * np.sqrt(self.weights[rows])[..., None]
        return design


def _scores(basis: Array, values: Values, centre: Array) -> Array:
    """``basis @ (values - centre)``."""
    moved, rest = centred(values, centre)
    scores: Array = basis @ moved
    if rest.any():
        scores -= (basis @ rest)[:, None]
    return scores
