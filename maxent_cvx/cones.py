"""Blocks as CVXPY constraints, and the cone programs of size m that custom distortions need."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from .form import Block
from .inputs import Array

MOST_CONE_ROWS = 1000


@dataclass
class BlockModel:
    """One block in CVXPY. ``sign`` times the dual of ``rows`` is its multiplier."""

    rows: cp.Constraint
    sign: float
    cost: Any = 0.0
    others: list[cp.Constraint] = field(default_factory=list)
    residual: Any = None

    @property
    def multiplier(self) -> Array:
        return self.sign * np.ravel(self.rows.dual_value).astype(np.float64)


def block_model(
    block: Block, moments: Any, lo: Array, hi: Array, low: Any, high: Any, inverse_scale: Any = None
) -> BlockModel:
    """State ``low <= moments - inverse_scale * r <= high`` and charge for the residual r.

    ``lo`` and ``hi`` only say which sides exist: ``low`` and ``high`` may be parameters.
    """
    if block.distortion is None:
        return bounded(moments, lo, hi, low, high)
    r = cp.Variable(block.size, name="r")
    given = r if inverse_scale is None else cp.multiply(inverse_scale, r)
    model = bounded(moments - given, lo, hi, low, high)
    model.residual, distortion = r, cp.sum(block.distortion.expression(r))
    if block.sigma:
        model.cost = block.sigma * distortion
    else:
        model.others.append(distortion <= block.radius)
    return model


def bounded(moments: Any, lo: Array, hi: Array, low: Any, high: Any) -> BlockModel:
    """State the bounds so that one constraint's dual carries the whole multiplier."""
    # The moments stay on the left, which fixes the sign of CVXPY's duals.
    equal, has_lower, has_upper = lo == hi, np.isfinite(lo), np.isfinite(hi)
    if equal.all():
        return BlockModel(moments == high, 1.0)
    if has_upper.all() and not has_lower.any():
        return BlockModel(moments <= high, 1.0)
    if has_lower.all() and not has_upper.any():
        return BlockModel(moments >= low, -1.0)
    t = cp.Variable(lo.size, name="t")
    fixed, above, below = map(np.flatnonzero, (equal, has_lower & ~equal, has_upper & ~equal))
    sides = [t[fixed] == high[fixed]] if fixed.size else []
    sides += [t[above] >= low[above]] if above.size else []
    sides += [t[below] <= high[below]] if below.size else []
    return BlockModel(moments - t == 0, 1.0, others=sides)


def solve_quietly(problem: cp.Problem, solver: str, options: dict[str, Any]) -> str:
    """Solve and give the status. CVXPY's warnings are dropped: the certificate is the judge."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            problem.solve(solver=solver, **{"warm_start": False, **options})
        except cp.SolverError as error:
            return f"solver_error ({error})"
    return str(problem.status)


def solve_tightly(problem: cp.Problem, **settings: Any) -> bool:
    """Solve a small cone program as accurately as Clarabel can, and say whether it did."""
    for accuracy, stride in ((1e-13, 0.99), (1e-11, 0.8), (1e-8, 0.8)):
        options = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), accuracy)
        options |= {f"reduced_{name}": 1e3 * accuracy for name in options}
        status = solve_quietly(
            problem, "CLARABEL", {**options, "max_step_fraction": stride, **settings}
        )
        if status.startswith("optimal"):
            return True
    return False


class ConePoint(NamedTuple):
    """The solution of a step: ``multiplier`` is a subgradient of the charge at ``residual``."""

    multiplier: Array
    move: Array
    residual: Array


class ConeStep:
    """Minimise ``G(A w + L u) + |u|**2 / 2 - y'L u``, for any factor L of the curvature."""

    def __init__(self, blocks: Sequence[Block], lo: Array, hi: Array) -> None:
        m = lo.size
        if m > MOST_CONE_ROWS:
            raise ValueError(
                f"A custom distortion is limited to {MOST_CONE_ROWS} rows in all, and this "
                f"problem has {m}. Norm, Squared and Huber have no such limit."
            )
        self._blocks, self._u = blocks, cp.Variable(m)
        self._factor = cp.Parameter((m, m))
        self._pull, self._low, self._high, self._inverse = (cp.Parameter(m) for _ in range(4))
        self._models = [
            block_model(
                block, self._factor[rows] @ self._u, lo[rows], hi[rows], self._low[rows],
                self._high[rows], self._inverse[rows],
            )
            for block in blocks
            for rows in [block.rows]
        ]  # fmt: skip
        cost = sum(model.cost for model in self._models) - self._pull @ self._u
        self._problem = cp.Problem(
            cp.Minimize(cost + cp.sum_squares(self._u) / 2),
            [c for model in self._models for c in (model.rows, *model.others)],
        )
        self.last: ConePoint | None = None

    def solve(self, y: Array, factor: Array, low: Array, high: Array) -> ConePoint | None:
        """The step from ``y``, or None if Clarabel fails on it."""
        # Each row is divided by its reach or its miss, whichever is larger.
        miss = np.maximum(low, 0) - np.minimum(high, 0)
        inverse = 1 / np.maximum(np.linalg.norm(factor, axis=1), 1e-3 * miss)
        settings = {
            self._factor: factor * inverse[:, None],
            self._pull: y @ factor,
            self._inverse: inverse,
            self._low: np.nan_to_num(low * inverse, neginf=0),
            self._high: np.nan_to_num(high * inverse, posinf=0),
        }
        for parameter, value in settings.items():
            if not np.isfinite(value).all():
                return None
            parameter.project_and_assign(value)
        # This backend compiles a matrix parameter fastest.
        if not solve_tightly(self._problem, canon_backend="COO"):
            return None
        residual = np.zeros(y.size)
        for block, model in zip(self._blocks, self._models, strict=True):
            if model.residual is not None:
                residual[block.rows] = model.residual.value
        multiplier = np.concatenate([model.multiplier for model in self._models]) * inverse
        return ConePoint(multiplier, factor @ self._u.value, residual)


def conjugate_at(block: Block, y: Array, residual: Array, low: Array, high: Array) -> float:
    """A lower bound on the block's conjugate at ``y``, exact if y is a subgradient there."""
    y, r = y[block.rows], residual[block.rows]
    bound = np.where(y > 0, high[block.rows], low[block.rows])
    charge = block.sigma * block.distortion.value(r) if block.sigma and block.distortion else 0.0
    return float(y @ (r + np.where(np.isfinite(bound), bound, 0)) - charge)


def reach(block: Block, direction: Array) -> float:
    """The greatest ``direction @ r`` over the residuals that a tolerance allows."""
    size = float(np.abs(direction).max())
    if block.distortion is None or not size:
        return 0.0
    r = cp.Variable(block.size)
    allowed = [block.distortion.expression(r) <= block.radius]
    problem = cp.Problem(cp.Maximize(direction / size @ r), allowed)
    if not solve_tightly(problem):
        return np.inf
    # Err on the safe side of the solver's accuracy.
    return size * float(problem.value + 1e-9 * abs(problem.value) + 1e-12)
