"""Each row's influence on a weighted mean whose weights were fitted to estimated targets."""

from __future__ import annotations

import numpy as np

from .. import sweep
from ..inputs import Array, Mask
from ..matrix import Matrix

# Directions with less than this share of the terms' variance are collinear.
_COLLINEAR = 1e-13


def slopes(values: Array, outcome: Array, weights: Array, binding: Mask) -> Array:
    """The weighted regression of the outcome on the binding terms, with zero for the others.

    These are the rates at which the weighted mean follows the targets.
    """
    matrix = Matrix([values, outcome[None]])
    matrix = matrix.centred(np.append(values @ weights, outcome @ weights))
    scatter = matrix.sums(weights, sweep.FULL).second
    spread = np.sqrt(scatter.diagonal()[:-1])
    kept = np.flatnonzero(binding & (spread > matrix.rounding * np.abs(matrix.centre[:-1])))
    spread, found = spread[kept], np.zeros(len(values))
    correlations = scatter[np.ix_(kept, kept)] / spread / spread[:, None]
    found[kept] = np.linalg.lstsq(correlations, scatter[kept, -1] / spread, _COLLINEAR)[0] / spread
    return found


def influence(
    predicted: Array, outcome: Array, span: slice, weights: Array, population: slice, shares: Array
) -> Array:
    """For the rows of ``span``, their residuals; for the population, their pull on the targets."""
    result = np.zeros_like(outcome)
    residuals = outcome[span] - predicted[span]
    result[span] = weights * (residuals - weights @ residuals)
    result[population] += shares * (predicted[population] - shares @ predicted[population])
    return result
