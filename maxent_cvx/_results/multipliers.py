"""What the optimality conditions leave open: every y that gives the same weights."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._base.inputs import Array, Mask
from .._linalg import rowspace, sweep
from .._model.blocks import outside
from .._verify.verdict import Verdict

# Past this many rows, a decision on their rank takes seconds.
MOST_ROWS = 2000
# This share of a row's distance from zero is added to its spread, since that sets its rounding.
_OFFSET_SHARE = 1e-3
# An entry of an orthonormal basis below this is the rounding of its QR factorisation.
_NO_ENTRY = 1e-12


class Dependence(NamedTuple):
    """Moves in y that leave the weights of some outcomes alone: ``basis / spread[:, None]``.

    The basis has orthonormal columns. Each move adds its product with ``mean`` to all their scores.
    """

    basis: Array
    spread: Array
    mean: Array


def sides(verdict: Verdict) -> tuple[Mask, Mask]:
    """The rows at or below their lower bounds, and those at or above their upper bounds."""
    (low, high), margin = verdict.room, verdict.tol * verdict.scale
    return low >= -margin, high <= margin


def active(verdict: Verdict) -> Mask:
    """The rows at or beyond a bound."""
    return np.asarray(np.logical_or(*sides(verdict)))


def misses(verdict: Verdict) -> Array:
    """How far each row is above or below its bounds, with zero for a miss that passes as met."""
    miss = -outside(*verdict.room)
    return np.where(np.abs(miss) > verdict.tol * verdict.scale, miss, 0.0)


def loose_rows(verdict: Verdict) -> Mask:
    """The rows whose multipliers are not fixed by slack, a smooth distortion or a cap."""
    rows = active(verdict)
    for block in verdict.form.blocks:
        if block.sigma and block.distortion:
            pieces = block.distortion.conjugate(block.size)
            if pieces is not None and pieces.quadratic is not None:
                rows[block.rows] = False
            elif pieces is not None and pieces.cap is not None:
                rows[block.rows] &= misses(verdict)[block.rows] == 0
    return rows


def dependence(verdict: Verdict, rows: Mask, outcomes: Mask | None = None) -> Dependence:
    """The combinations of some rows that are constant, or with a free mass zero, on some outcomes.

    By default those are the outcomes that have weight and are not fixed.
    """
    verdict, unit = verdict.equilibrated()
    A, fixed_mass = verdict.centred().unchanged().A, verdict.face.fixed_mass
    if outcomes is None:
        outcomes = verdict.face.informative(verdict.weights)
    weights, mean = outcomes / max(outcomes.sum(), 1), np.zeros(A.m)
    if fixed_mass:
        mean = A.centre + A.matvec(weights)
        A = A.centred(np.where(A.movable, mean, 0))
    sums = A.sums(weights, sweep.FULL)
    spread = np.sqrt(sums.second.diagonal()) + _OFFSET_SHARE * np.abs(mean)
    spread = np.where(spread > 0, spread, verdict.row_units)
    null = rowspace.of_rows(A, weights, rows, sums, about_mean=fixed_mass).null
    basis = np.zeros((rows.size, null.shape[1]))
    basis[rows] = np.linalg.qr(null * spread[rows, None])[0]
    return Dependence(np.where(np.abs(basis) > _NO_ENTRY, basis, 0.0), spread / unit, mean / unit)
