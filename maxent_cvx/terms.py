"""The blocks' part of the dual objective, and its proximal map.

With G the charge on the moments, the dual minimises ``log-sum-exp + G*(y)``. Bounds enter
as ``low = lo - A w`` and ``high = hi - A w``, so nothing here depends on where the rows are
centred. Vectors run along the last axis, so a batch of problems can share one `Terms`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .balls import dual_exponent, project
from .distortions import Norm
from .form import Block, rows_of
from .inputs import Array, Mask

if TYPE_CHECKING:
    from .cones import ConeStep


class Prox(NamedTuple):
    """A proximal point, and the map's Jacobian in the coordinates ``sqrt(metric) * y``.

    The Jacobian is ``diag(slope)`` plus ``sign * outer(bend, bend)`` for each pair in ``bends``.
    """

    point: Array
    slope: Array
    bends: list[tuple[float, Array]]


class Terms:
    """The blocks of one problem, sorted by how their conjugates are handled."""

    def __init__(self, blocks: Sequence[Block], lo: Array, hi: Array) -> None:
        m = lo.shape[-1]
        self.blocks, self.lo, self.hi = blocks, lo, hi
        self.equal: Any = True if lo is hi else lo == hi
        self.cap: Array | None = None
        self.ridge: Array | None = None
        self.couplings: list[tuple[slice, Array]] = []
        self.balls: list[tuple[Block, Norm]] = []
        self.custom: list[Block] = []
        for block in blocks:
            if block.distortion is None:
                continue
            if block.sigma is None and isinstance(block.distortion, Norm):
                self.balls.append((block, block.distortion))
                continue
            pieces = block.distortion.conjugate(block.sigma, block.size) if block.sigma else None
            if pieces is None:
                self.custom.append(block)
                continue
            if pieces.ball is not None:
                self.balls.append((block, pieces.ball))
            if pieces.cap is not None:
                self.cap = np.full(m, np.inf) if self.cap is None else self.cap
                self.cap[block.rows] = pieces.cap
            if pieces.quadratic is not None and pieces.quadratic.ndim == 2:
                self.couplings.append((block.rows, pieces.quadratic))
            elif pieces.quadratic is not None:
                self.ridge = np.zeros(m) if self.ridge is None else self.ridge
                self.ridge[block.rows] = pieces.quadratic
        self.quadratic = self.ridge is not None or bool(self.couplings)
        # Without kinks, Newton's step is one linear solve.
        self.smooth = (
            (lo is hi or not np.count_nonzero(lo != hi))
            and self.cap is None
            and not (self.balls or self.custom)
        )
        self.only_bounds = not self.smooth and all(block.distortion is None for block in blocks)

    @cached_property
    def custom_rows(self) -> Mask:
        """The rows whose step goes through CVXPY."""
        return rows_of(self.custom, self.lo.shape[-1])

    @cached_property
    def rows_with_tolerance(self) -> Mask:
        """The rows that may miss their bounds by up to a radius."""
        return rows_of((b for b in self.blocks if b.radius is not None), self.lo.shape[-1])

    @cached_property
    def cone_step(self) -> ConeStep:
        """The cone program of size m, compiled on first use."""
        from .cones import ConeStep

        return ConeStep(self.blocks, self.lo, self.hi)

    def shifted(self, y: Array, low: Array, high: Array) -> tuple[Array, Array]:
        """Move the bounds by the residual that the quadratic pieces allow at ``y``."""
        if not self.quadratic:
            return low, high
        allowed = self.quadratic_times(y)
        return low + allowed, high + allowed

    def quadratic_times(self, y: Array) -> Array:
        """The gradient of the quadratic pieces."""
        product = np.zeros_like(y) if self.ridge is None else self.ridge * y
        for rows, matrix in self.couplings:
            product[..., rows] = y[..., rows] @ matrix
        return product

    def residual_size(self, y: Array, miss: Array) -> Array:
        """The size of the terms that each row's condition adds up, which sets its rounding."""
        size = np.abs(miss)
        for rows, matrix in self.couplings:
            size[..., rows] += np.abs(y[..., rows]) @ np.abs(matrix)
        return size

    def prox(self, y: Array, low: Array, high: Array, metric: Array) -> Prox:
        """Minimise the kinked pieces plus ``sum(metric * (z - y)**2) / 2``.

        Custom rows stay at ``y``. Each piece keeps signs and depends on sizes alone, so the
        maps for the bounds, the caps and the balls can be applied in turn.
        """
        if low is high:
            point, slope = y - low / metric, np.ones_like(y)
        else:
            point = np.maximum(y - high / metric, 0) + np.minimum(y - low / metric, 0)
            slope = ((point != 0) | self.equal).astype(np.float64)
        if self.cap is not None:
            slope *= np.abs(point) < self.cap
            point = np.minimum(np.maximum(point, -self.cap), self.cap)
        bends = []
        for block, ball in self.balls:
            rows, bend = block.rows, np.zeros_like(point)
            inner, inner_slope, bend[..., rows] = _ball_prox(
                block, ball, point[..., rows], metric[..., rows]
            )
            point[..., rows] = inner
            slope[..., rows] *= inner_slope
            bends.append((-1.0 if block.sigma else 1.0, bend))
        if self.custom:
            point, slope = np.where(self.custom_rows, y, point), slope * ~self.custom_rows
        return Prox(point, slope, bends)

    def nearest_allowed(self, y: Array) -> Array:
        """Bring multipliers to the right signs and, for soft norms, inside the dual ball."""
        cap = np.inf if self.cap is None else self.cap
        y = np.clip(y, np.where(self.lo > -np.inf, -cap, 0), np.where(self.hi < np.inf, cap, 0))
        for block, ball in self.balls:
            if block.sigma:
                excess = ball.dual_norm(y[..., block.rows]) / block.sigma
                y[..., block.rows] /= np.maximum(excess, 1)[..., None]
        return y

    def support(self, y: Array, low: Array, high: Array) -> Any:
        """The kinked pieces at an allowed ``y``, custom rows aside."""
        bound = low if low is high else np.where(y, np.where(y > 0, high, low), 0.0)
        if self.custom:
            bound = np.where(self.custom_rows, 0, bound)
        total = np.vecdot(y, bound)
        for block, ball in self.balls:
            if block.radius is not None:
                total = total + block.radius * ball.dual_norm(y[..., block.rows])
        return total

    def charge(self, low: Array, high: Array, blocks: Sequence[Block]) -> Any:
        """The sum of ``sigma * D`` over the soft ones among these blocks."""
        return sum(
            block.sigma * block.distortion.least(-high[..., block.rows], -low[..., block.rows])
            for block in blocks
            if block.sigma and block.distortion
        )


def _ball_prox(block: Block, ball: Norm, y: Array, metric: Array) -> tuple[Array, Array, Array]:
    if block.sigma:
        reach = block.sigma * ball.row_weights
        inside, slope, bend = project(y / reach, metric * reach**2, dual_exponent(ball.p))
        return inside * reach, slope, bend
    # A tolerance charges radius * ||y||_d, whose map is what the projection leaves (Moreau).
    reach = (block.radius or 0.0) / ball.row_weights
    point = y * metric / reach
    inside, slope, bend = project(point, reach**2 / metric, ball.p)
    return (point - inside) * reach / metric, 1 - slope, bend
