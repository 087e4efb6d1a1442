"""The least sigma at which a penalty is exact: Theorem 4.3 and Corollary 4.5, made sharp."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..._base.inputs import Array
from ..._model.blocks import Block, rows_of
from ..._model.distortions import Huber, Norm, Squared
from ..._model.form import Form
from ..._results import multipliers
from ..._verify.certificate import DEFAULT_TOL
from ..._verify.verdict import Verdict
from ..._verify.verifier import certify
from ...errors import InfeasibleError, NoThresholdError
from .. import driver
from ..facial import LIFTS, lifted

if TYPE_CHECKING:
    from ..._model.custom.norm import CustomNorm


def norm_of(block: Block) -> Norm | CustomNorm | None:
    """The block's distortion, if it is a norm. On one row, all norms are the same."""
    if isinstance(block.distortion, Norm):
        return block.distortion
    if block.distortion is None:
        return Norm(2) if block.size == 1 else None
    if isinstance(block.distortion, Squared | Huber):
        return None
    from ..._model.custom.norm import custom_norm

    return custom_norm(block.distortion, block.size)


def exact_threshold(form: Form, block: Block) -> float:
    """The least dual norm over all multipliers of the problem with this block hard."""
    # A smooth distortion has no slope at zero, so it can balance no multiplier at all.
    smooth = isinstance(block.distortion, Squared | Huber)
    norm = Norm(2) if smooth else norm_of(block)
    if form.extras:
        raise NoThresholdError(
            f"{next(iter(form.extras))!r} is a function of w, whose multipliers cannot be listed. "
            "Use path() to see where the distortion reaches zero."
        )
    if norm is None:
        raise NoThresholdError(
            f"{block.name!r} is hard, and the threshold depends on the norm. Choose one with "
            ".soft(mx.Norm(p)); the sigma given there plays no part."
            if block.distortion is None
            else f"{block.name!r} has the distortion {block.distortion!r}, which is not a norm. "
            "Use path() to see whether it reaches zero."
        )
    if form.lo.size > driver.MOST_DENSE_ROWS:
        raise NoThresholdError(
            f"it is limited to {driver.MOST_DENSE_ROWS} rows, and this problem has {form.lo.size}. "
            "The dual norm of the hard solution's y is an upper bound."
        )
    scaled, unit = form.equilibrated()
    if (verdict := _hard_solution(scaled, block)) is None:
        return math.inf
    y = _least(verdict, block, norm)
    if _negligible(verdict, block, y):
        return 0.0
    y = y * np.broadcast_to(unit, form.lo.shape)[block.rows]
    return math.inf if smooth else float(norm.dual_norm(y))


def _hard_solution(form: Form, block: Block) -> Verdict | None:
    """The solution with the block hard, or None if no finite multiplier gives it."""
    hard = form.with_block(replace(block, distortion=None, sigma=None, radius=None))
    try:
        verdict = driver.solve(hard).verdict
    except InfeasibleError:
        verdict = None
    if verdict is not None and not verdict.rays:
        return verdict
    if verdict is not None and not form.objective.steep:
        # The weights reach the face at a finite y, which lies far enough along the rays.
        for factor in LIFTS:
            y = verdict.y + lifted(verdict.rays, factor)
            if (finite := certify(hard, verdict.weights, y, verdict.tol)).ok:
                return finite
    # The other hard blocks may be at fault: they raise if they clash, and may fix weights.
    others = form.hard & ~rows_of([block], form.lo.size)
    if not others.any():
        return None
    allowed = driver.solve(form.keeping(others)).verdict.face.region.movable
    return verdict if verdict and verdict.face.region.movable[allowed].all() else None


def _least(verdict: Verdict, block: Block, norm: Norm | CustomNorm) -> Array:
    if not (y := verdict.y[block.rows]).any():
        return y
    with np.errstate(all="ignore"):
        scores, weights = np.asarray(verdict.scores()), np.asarray(verdict.weights)
        room = verdict.face.normal_cone(scores, weights, verdict.tol)
    moves = multipliers.dependence(verdict, multipliers.loose_rows(verdict), room.pinned)
    if not moves.basis[block.rows].any():
        return y
    from .least_multiplier import least_multiplier

    return least_multiplier(verdict, block.rows, norm, moves, room)


def _negligible(verdict: Verdict, block: Block, y: Array) -> bool:
    """Whether the block's multipliers move no weight by more than the solver's own error."""
    if np.abs(y) @ verdict.scale[block.rows] > DEFAULT_TOL * verdict.mass:
        return False
    least, greatest = verdict.form.A.extremes(verdict.face.support)
    span = greatest - least if verdict.face.fixed_mass else np.maximum(-least, greatest)
    return bool(np.abs(y) @ span[block.rows] <= DEFAULT_TOL)
