"""The least sigma at which a penalty is exact: Theorem 4.3 and Corollary 4.5, made sharp."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..._base.inputs import Array
from ..._model.distortions import Huber, Norm, Squared
from ..._model.form import Block, Form, rows_of
from ..._results import multipliers
from ..._results.penalties import NoThresholdError, with_block
from ..._results.solution import Solution, Status
from ..._verify.certificate import DEFAULT_TOL
from ...errors import InfeasibleError
from .. import dual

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
    # A smooth distortion has no slope at zero, so it can balance no pull at all.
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
    if form.lo.size > dual.MOST_DENSE_ROWS:
        raise NoThresholdError(
            f"it is limited to {dual.MOST_DENSE_ROWS} rows, and this problem has {form.lo.size}. "
            "The dual norm of the hard solution's y is an upper bound."
        )
    solution = _hard_solution(form, block)
    if solution is None:
        return math.inf
    y = _least(solution, block, norm)
    if _negligible(solution, block, y):
        return 0.0
    unit = np.broadcast_to(form.unit, form.lo.shape)[block.rows]
    return math.inf if smooth else float(norm.dual_norm(y * unit))


def _hard_solution(form: Form, block: Block) -> Solution | None:
    """The solution with the block hard, or None if no finite multiplier gives it."""
    hard = with_block(form, replace(block, distortion=None, sigma=None, radius=None))
    try:
        solution = dual.solve(hard)
    except InfeasibleError:
        solution = None
    if solution is not None and solution.status is Status.OPTIMAL:
        return solution
    # The other hard blocks may be at fault: they raise if they clash, and may empty outcomes.
    others = form.hard & ~rows_of([block], form.lo.size)
    if not others.any():
        return None
    allowed = dual.solve(form.keeping(others)).form.divergence.support
    if solution is None or allowed is None:
        return None
    return solution if (solution.log_weights[allowed] > -np.inf).all() else None


def _least(solution: Solution, block: Block, norm: Norm | CustomNorm) -> Array:
    y = (solution.y / solution.form.unit)[block.rows]
    if not y.any():
        return y
    room = multipliers.leeway(solution)
    moves = multipliers.dependence(solution, multipliers.loose_rows(solution), room.pinned)
    if not moves.basis[block.rows].any():
        return y
    from .least_multiplier import least_multiplier

    return least_multiplier(solution, block.rows, norm, moves, room)


def _negligible(solution: Solution, block: Block, y: Array) -> bool:
    """Whether the block's multipliers move no weight by more than the solver's own error."""
    size, form = np.abs(y), solution.form
    if size @ solution.row_scales[block.rows] > DEFAULT_TOL:
        return False
    least, greatest = form.matrix.extremes(form.divergence.support)
    return bool(size @ (greatest - least)[block.rows] <= DEFAULT_TOL)
