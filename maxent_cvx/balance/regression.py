"""The weighted regression of an outcome on the terms, within one group."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._base.inputs import Array, Mask
from .._linalg import sweep
from .._linalg.operator import Matrix

# Directions with less than this share of the terms' variance are collinear.
_COLLINEAR = 1e-13


@dataclass(frozen=True, eq=False)
class Regression:
    """A least-squares fit with an intercept, under weights that sum to one.

    Attributes
    ----------
    values : ndarray of shape (m, n)
        The terms.
    centre, slopes : ndarray of shape (m,)
        Their weighted means, and their coefficients, which are zero for terms left out.
    basis : ndarray of shape (rank, m)
        Combinations of the centred terms that are orthonormal under the weights.
    residuals, leverage : ndarray of shape (n,)
    """

    values: Array
    weights: Array
    centre: Array
    slopes: Array
    basis: Array
    residuals: Array
    leverage: Array

    @classmethod
    def of(cls, values: Array, outcome: Array, weights: Array, used: Mask) -> Regression:
        """Regress on the ``used`` terms, or on none."""
        if not used.any():
            nothing, residuals = np.empty(0), outcome - weights @ outcome
            return cls(values[:0], weights, nothing, nothing, np.empty((0, 0)), residuals, weights)
        centre = values @ weights
        matrix = Matrix([values, outcome[None]]).centred(np.append(centre, outcome @ weights))
        scatter = matrix.sums(weights, sweep.FULL).second
        spread = np.sqrt(scatter.diagonal()[:-1])
        kept = np.flatnonzero(used & (spread > matrix.rounding * np.abs(centre)))
        spread = spread[kept]
        sizes, directions = np.linalg.eigh(scatter[np.ix_(kept, kept)] / spread / spread[:, None])
        real = sizes > _COLLINEAR * kept.size
        basis = np.zeros((real.sum(), matrix.m))
        basis[:, kept] = (directions[:, real] / np.sqrt(sizes[real])).T / spread
        leverage = weights * (1 + matrix.vector(_squared_lengths, basis=basis))
        slopes = (basis @ scatter[-1] @ basis)[:-1]
        residuals = outcome - slopes @ values
        residuals -= weights @ residuals
        return cls(values, weights, centre, slopes, basis[:, :-1], residuals, leverage)

    def weights_at(self, gap: Array) -> Array:
        """Weights whose mean of the outcome is the prediction at ``centre + gap``."""
        tilt = self.basis @ gap @ self.basis @ self.values
        moved: Array = self.weights * (1 + tilt - self.weights @ tilt)
        return moved

    def design(self, rows: Array) -> Array:
        """The orthonormal design at these rows, on a last axis: its square is the hat matrix."""
        scores = (self.values.T[rows] - self.centre) @ self.basis.T
        design: Array = np.insert(scores, 0, 1, axis=-1) * np.sqrt(self.weights[rows])[..., None]
        return design


def _squared_lengths(block: Array, *, basis: Array) -> Array:
    scores = basis @ block
    lengths: Array = np.einsum("ij,ij->j", scores, scores)
    return lengths
