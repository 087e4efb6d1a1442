"""What the optimality conditions leave open: every y that gives the same weights."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._base.inputs import Array, Mask
from .._linalg import rowspace, sweep
from .._model.form import outside
from .._model.objectives import BoundedEntropy, ReversedEntropy

if TYPE_CHECKING:
    from .solution import Solution

# A weight this near its bound, in relative terms, is taken to be on it.
_AT_BOUND = 1e-7


class Leeway(NamedTuple):
    """How far each outcome's score ``zeta + A'y`` can fall and rise without moving its weight."""

    fall: Array
    rise: Array

    @property
    def pinned(self) -> Mask:
        """The outcomes whose weights follow their scores."""
        return np.asarray((self.fall == 0) & (self.rise == 0))


class Dependence(NamedTuple):
    """Moves in y that shift the scores of some outcomes all alike: ``basis / spread[:, None]``.

    The basis has orthonormal columns. ``mean`` is the middle of those outcomes.
    """

    basis: Array
    spread: Array
    mean: Array


def sides(solution: Solution) -> tuple[Mask, Mask]:
    """The rows at or below their lower bounds, and those at or above their upper bounds."""
    low, high = solution.form.room(solution.row_means)
    margin = solution.certificate.tol * solution.row_scales
    return low >= -margin, high <= margin


def misses(solution: Solution) -> Array:
    """How far each row is above or below its bounds, with zero for a miss that passes as met."""
    low, high = solution.form.room(solution.row_means)
    miss = -outside(low, high)
    return np.where(np.abs(miss) > solution.certificate.tol * solution.row_scales, miss, 0.0)


def loose_rows(solution: Solution) -> Mask:
    """The rows whose multipliers are fixed neither by slack nor by a smooth distortion."""
    rows = solution.active
    for block in solution.form.blocks:
        if block.sigma and block.distortion:
            pieces = block.distortion.conjugate(block.size)
            if pieces is not None and pieces.quadratic is not None:
                rows[block.rows] = False
    return rows


def leeway(solution: Solution) -> Leeway:
    """Scores are free where a weight is held at zero, and free on one side at a bound."""
    form, w = solution.form, solution.weights
    divergence, y = form.divergence, solution.y / form.unit

    def scores() -> Array:
        return form.matrix.scores(y) + (solution.zeta + y @ form.matrix.centre)

    if isinstance(divergence, ReversedEntropy):
        empty = (divergence.source == 0) & (w <= solution.certificate.tol)
        return Leeway(np.where(empty, np.maximum(scores(), 0), 0), np.where(empty, np.inf, 0))
    support = divergence.support
    free = np.zeros(w.size) if support is None else np.where(support, 0.0, np.inf)
    if not isinstance(divergence, BoundedEntropy):
        return Leeway(free, free)
    lowest = (w <= divergence.lower * (1 + _AT_BOUND)) & (divergence.lower > 0)
    highest = w >= divergence.upper * (1 - _AT_BOUND)
    with np.errstate(invalid="ignore"):
        pushed = np.abs(solution.log_weights - divergence.log_q + scores())
    fall = np.where(highest, np.inf, np.where(lowest, pushed, 0))
    rise = np.where(lowest, np.inf, np.where(highest, pushed, 0))
    return Leeway(np.fmax(fall, free), np.fmax(rise, free))


def dependence(solution: Solution, rows: Mask, outcomes: Mask) -> Dependence:
    """The combinations of some rows that are constant over some outcomes."""
    matrix = solution.form.unchanged().matrix
    weights = outcomes / max(outcomes.sum(), 1)
    mean = matrix.centre + matrix.sums(weights).first
    matrix = matrix.centred(np.where(matrix.movable, mean, 0))
    sums = matrix.sums(weights, sweep.FULL)
    # Each row is measured against its distance from zero too, which sets its rounding.
    spread = np.sqrt(sums.second.diagonal()) + 1e-3 * np.abs(mean)
    spread = np.where(
        spread > 0, spread, np.where(solution.row_scales > 1e-130, solution.row_scales, 1.0)
    )
    null = rowspace.of_rows(matrix, weights, rows, sums).null
    basis = np.zeros((rows.size, null.shape[1]))
    basis[rows] = np.linalg.qr(null * spread[rows, None])[0]
    return Dependence(np.where(np.abs(basis) > 1e-12, basis, 0.0), spread, mean)
