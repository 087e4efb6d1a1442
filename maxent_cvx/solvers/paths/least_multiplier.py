"""The multiplier of least dual norm, found by a small cone program when y is not unique."""

from __future__ import annotations

import math
from typing import Any

import cvxpy as cp
import numpy as np

from ..._base.inputs import Array
from ..._model.blocks import Block
from ..._model.cones import solve_tightly
from ..._model.custom.norm import CustomNorm
from ..._model.distortions import QUIET_DENOMINATOR, Norm
from ..._model.objectives.base import NormalCone
from ..._model.projections import dual_exponent
from ..._results.multipliers import Dependence, misses, sides
from ..._verify.verdict import Verdict
from ...errors import ConvergenceError, NoThresholdError

# Cutting planes: each round adds the most broken limits, and these bound the program at 3,000.
_MOST_ROUNDS, _CUTS_PER_ROUND = 60, 50
# A limit is broken from this share of the scores' size: a thousand times Clarabel's accuracy.
_BROKEN = 1e-10
# The solver's error is relative to the last norm. After a fall to the first share it solves again,
# and after a fall to the second that must succeed. The scores' unit falls at most to the third.
_STEEP_FALL, _VERY_STEEP_FALL, _LEAST_UNIT = 0.1, 1e-4, 1e-3
# Two figures of a solution that agree this closely are taken to be tied.
_TIED = 1e-7
# Multipliers that fall to this share of their first size have fallen to zero.
_VANISHED = 1e-8


def least_multiplier(
    verdict: Verdict, rows: slice, norm: Norm | CustomNorm, moves: Dependence, room: NormalCone
) -> Array:
    """Move y as far as lowers the dual norm of some rows, and give those.

    An outcome at a bound limits the move. Such limits are added as they are found to be broken,
    so the program stays small however many outcomes there are.
    """
    A, start = verdict.centred().A, verdict.y
    offset, first = A.centre - moves.mean, np.abs(start) * moves.spread
    y, cuts = start, np.zeros(0, dtype=np.intp)
    before = size = float(norm.dual_norm(y[rows]))
    for _ in range(_MOST_ROUNDS):
        tilt = max(
            np.abs(y * moves.spread)[moves.basis.any(axis=1)].max(), _LEAST_UNIT * first[rows].max()
        )
        directions = _conditioned(moves, tilt, rows, size * norm.row_weights)
        t, shift = cp.Variable(directions.shape[1]), cp.Variable()
        trial = y + directions @ t
        constraints = _row_conditions(verdict, trial, moves, tilt)
        # Scores are measured from the pinned outcomes, if any, whose scores cannot move.
        constraints += [shift == 0] * bool(room.pinned.any() or not verdict.face.fixed_mass)
        if cuts.size:
            columns = A.to_matrix(cuts).T @ np.eye(y.size) + offset
            moved = columns @ (trial - start) / tilt + shift
            for sign, limit in ((1, room.rise[cuts]), (-1, room.fall[cuts])):
                if (finite := np.flatnonzero(np.isfinite(limit))).size:
                    constraints.append(sign * moved[finite] <= limit[finite] / tilt)
        cost = _dual(norm, trial[rows] / size)
        if not solve_tightly(cp.Problem(cp.Minimize(cost), constraints)):
            # A second round only adds digits, unless the first fell very far.
            if y is not start and size > _VERY_STEEP_FALL * before:
                return y[rows]
            break
        move = trial.value - start
        scores = A.rmatvec(move) + (tilt * float(shift.value or 0.0) + move @ offset)
        excess = np.where(room.pinned, 0, np.maximum(scores - room.rise, -scores - room.fall))
        excess[cuts] = 0
        if (broken := np.flatnonzero(excess > _BROKEN * (1 + tilt))).size:
            cuts = np.append(cuts, broken[np.argsort(-excess[broken])[:_CUTS_PER_ROUND]])
            continue
        y, before = trial.value, size
        size = float(norm.dual_norm(y[rows]))
        if np.abs(y[rows]) @ moves.spread[rows] <= _VANISHED * first[rows].sum():
            return np.zeros_like(y[rows])
        if size > _STEEP_FALL * before:
            return y[rows]
    raise ConvergenceError(
        "The rows are redundant, and the search for their least multiplier failed. Drop the "
        "redundant rows, or bring them to similar units."
    )


def _conditioned(moves: Dependence, tilt: float, rows: slice, reach: Any) -> Array:
    """A basis of the moves in which a unit step is small for both the scores and the norm."""
    directions = moves.basis / moves.spread[:, None]
    effects = np.vstack([moves.basis / tilt, (directions[rows].T / reach).T])
    _, values, vectors = np.linalg.svd(effects, full_matrices=False)
    return np.asarray(directions @ vectors.T / values)


def _dual(norm: Norm | CustomNorm, y: Any) -> Any:
    if isinstance(norm, CustomNorm):
        return norm.dual_expression(y)
    scaled = cp.multiply(1 / norm.row_weights, y)
    return Norm(dual_exponent(norm.p)).expression(scaled, QUIET_DENOMINATOR)


def _row_conditions(verdict: Verdict, y: Any, moves: Dependence, tilt: float) -> list[Any]:
    """Keep the signs that the bounds ask for, and each norm block's y in its subdifferential."""
    below, above = sides(verdict)
    moving, constraints = np.asarray(moves.basis.any(axis=1)), []
    if (signed := np.flatnonzero(moving & (below != above))).size:
        constraints.append(
            cp.multiply((np.where(above, 1, -1) * moves.spread / tilt)[signed], y[signed]) >= 0
        )
    for block in verdict.form.blocks:
        if block.distortion is not None and moving[block.rows].any():
            constraints += _in_subdifferential(verdict, block, y[block.rows])
    return constraints


def _in_subdifferential(verdict: Verdict, block: Block, y: Any) -> list[Any]:
    """State (15) by the face of the dual ball that the block's miss picks out."""
    norm = block.distortion
    if not isinstance(norm, Norm):
        raise NoThresholdError(
            f"the rows depend on those of {block.name!r}, and the multipliers that {norm!r} "
            "allows cannot be listed. Use Norm there, or find the threshold with path()."
        )
    miss, known = misses(verdict)[block.rows], verdict.y[block.rows]
    length = float(norm.value(miss))
    if block.radius is not None and length < block.radius * (1 - _TIED):
        return [y == known]
    # A tolerance acts as a soft block whose sigma is free.
    unit = block.sigma or float(norm.dual_norm(known)) or 1.0
    sigma = 1.0 if block.sigma else cp.Variable(nonneg=True)
    z, miss = cp.multiply(1 / (unit * norm.row_weights), y), miss * norm.row_weights
    if not length:
        return [_dual(Norm(norm.p), z) <= sigma * (1 + 1e-12)]
    if norm.p == 1:
        missed = np.flatnonzero(miss)
        return [z[missed] == sigma * np.sign(miss[missed]), cp.abs(z) <= sigma]
    if math.isinf(norm.p):
        worst = np.abs(miss) >= length * (1 - _TIED)
        return [cp.multiply(~worst, z) == 0, (np.sign(miss) * worst) @ z == sigma]
    gradient = np.sign(miss) * np.abs(miss / length) ** (norm.p - 1)
    return [z == sigma * (known / (unit * norm.row_weights) if known.any() else gradient)]
