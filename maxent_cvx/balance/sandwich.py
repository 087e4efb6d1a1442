"""Each row's influence on a weighted mean whose weights were fitted to estimated targets.

The mean follows its targets at the slopes of the weighted regression of the outcome on the terms.
So a row acts through its residual and, if it is in the population, through the targets.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..inputs import Array, Mask
from ..kernels import sweep
from ..kernels.matrix import Matrix
from .groups import Groups

# Directions with less than this share of the terms' variance are collinear.
_COLLINEAR = 1e-13
# A row whose leverage is within this of one is fitted exactly, whatever its outcome.
_EXACT_FIT = 1e-6


class Influence(NamedTuple):
    """Every row's pull on one group's mean, and the group's weight on rows with no residual."""

    pulls: Array
    unseen: float


def influence(
    values: Array, outcome: Array, groups: Groups, group: int, weights: Array, binding: Mask,
    small_sample: bool,
) -> Influence:  # fmt: skip
    """The influence on a group's mean, when the ``binding`` terms shaped its weights."""
    span, pulls = groups.spans[group], np.zeros_like(outcome)
    residuals, leverage = outcome[span], weights
    if binding.any():
        slopes, leverage = _regression(values[:, span], outcome[span], weights, binding)
        predicted, shares = slopes @ values, groups.population_shares
        pulled = predicted[groups.population]
        pulls[groups.population] = shares * (pulled - shares @ pulled)
        residuals = residuals - predicted[span]
    residuals = weights * (residuals - weights @ residuals)
    exact = leverage > 1 - _EXACT_FIT
    pulls[span] += residuals / np.where(exact, 1, 1 - leverage) if small_sample else residuals
    return Influence(pulls, float(weights[exact].sum()))


def _regression(
    values: Array, outcome: Array, weights: Array, binding: Mask
) -> tuple[Array, Array]:
    """The slopes, which are zero for terms that do not bind, and each row's leverage."""
    matrix = Matrix([values, outcome[None]])
    matrix = matrix.centred(np.append(values @ weights, outcome @ weights))
    scatter = matrix.sums(weights, sweep.FULL).second
    spread = np.sqrt(scatter.diagonal()[:-1])
    kept = np.flatnonzero(binding & (spread > matrix.rounding * np.abs(matrix.centre[:-1])))
    spread = spread[kept]
    sizes, directions = np.linalg.eigh(scatter[np.ix_(kept, kept)] / spread / spread[:, None])
    real = sizes > _COLLINEAR * kept.size
    # These combinations of the terms are orthonormal under the weights.
    basis = np.zeros((real.sum(), matrix.m))
    basis[:, kept] = (directions[:, real] / np.sqrt(sizes[real])).T / spread
    distances = matrix.vector(_squared_lengths, basis=basis)
    return (basis @ scatter[-1] @ basis)[:-1], weights * (1 + distances)


def _squared_lengths(block: Array, *, basis: Array) -> Array:
    scores = basis @ block
    lengths: Array = np.einsum("ij,ij->j", scores, scores)
    return lengths
