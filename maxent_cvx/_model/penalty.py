"""The blocks' part of the dual objective, and its proximal map.

With G the penalty on the moments, the dual minimises a smooth part plus ``G*(y)``. Bounds enter
as ``low = lo - A w`` and ``high = hi - A w``, so nothing here depends on where the rows are
centred. Vectors run along the last axis, so a batch of problems can share one `Penalty`. In a
batch, a block's sigma may be a column with one entry for each member.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._base.inputs import Array, Mask
from .blocks import Block, binding, outside, rows_of
from .distortions import Norm
from .form import Form
from .projections import dual_exponent, project
from .tolerances import Ellipsoid, HuberBall, SeparableTolerance, Tolerance

if TYPE_CHECKING:
    from .custom.penalty import ConicProx, CustomPenalty


class Prox(NamedTuple):
    """A proximal point, and the map's Jacobian in the coordinates ``sqrt(metric) * y``.

    ``move`` is the point less y, without the rounding of that subtraction. The Jacobian is
    ``diag(slope)``, plus ``sign * outer(normal, normal)`` for each of ``rank_ones``, plus
    ``squares`` on the diagonal. ``conic`` has what each custom block's cone program found.
    """

    point: Array
    move: Array
    slope: Array
    rank_ones: list[tuple[slice, float, Array]]
    squares: list[tuple[slice, Array]]
    conic: dict[Block, ConicProx]

    @property
    def rounded(self) -> Mask:
        """The rows whose move is the difference of two points, and so has their rounding."""
        rounded = self.slope < 1
        for rows, _, normal in self.rank_ones:
            rounded[..., rows] |= normal != 0
        return rounded

    def jacobian(self) -> Array:
        """The Jacobian of one problem, as a matrix."""
        matrix = np.diag(self.slope)
        for rows, sign, normal in self.rank_ones:
            matrix[rows, rows] += sign * np.outer(normal, normal)
        for rows, square in self.squares:
            matrix[rows, rows] = square
        return matrix

    def curvature(self, v: Array) -> float:
        """``v'J v``."""
        outer = sum(sign * (normal @ v[rows]) ** 2 for rows, sign, normal in self.rank_ones)
        return float(self.slope @ v**2 + outer + sum(v[r] @ one @ v[r] for r, one in self.squares))


class Penalty:
    """The blocks of one problem, sorted by how their conjugates are handled."""

    def __init__(self, blocks: Sequence[Block], lo: Array, hi: Array) -> None:
        self.blocks, self.lo, self.hi = blocks, lo, hi
        self.equal: Any = True if lo is hi else lo == hi
        self.couplings: list[tuple[slice, Array]] = []
        self.balls: list[tuple[Block, Norm]] = []
        self.tolerances: dict[Block, Tolerance] = {}
        self.custom: list[Block] = []
        caps, ridges = [], []
        for block in blocks:
            if block.distortion is None:
                continue
            if block.radius is not None:
                if tolerance := block.distortion.tolerance(block.radius):
                    self.tolerances[block] = tolerance
                else:
                    self.custom.append(block)
            elif (pieces := block.distortion.conjugate(block.size)) is None:
                self.custom.append(block)
            else:
                sigma: Any = block.sigma
                if pieces.ball is not None:
                    self.balls.append((block, pieces.ball))
                if pieces.cap is not None:
                    caps.append((block.rows, sigma * pieces.cap))
                if pieces.quadratic is not None and pieces.quadratic.ndim == 2:
                    divisor = np.asarray(sigma)[..., None]
                    self.couplings.append((block.rows, pieces.quadratic / divisor))
                elif pieces.quadratic is not None:
                    ridges.append((block.rows, pieces.quadratic / sigma))
        self.cap, self.ridge = self._by_row(caps, np.inf), self._by_row(ridges, 0.0)
        self.quadratic = self.ridge is not None or bool(self.couplings)
        self.curved = [*(block for block, _ in self.balls), *self.tolerances, *self.custom]
        # Without kinks, Newton's step is one linear solve.
        self.smooth = (
            (lo is hi or not np.count_nonzero(lo != hi)) and self.cap is None and not self.curved
        )
        self.only_bounds = not self.smooth and all(block.distortion is None for block in blocks)

    @classmethod
    def of(cls, form: Form) -> Penalty:
        """A new one for each use, since a custom block remembers its last cone program."""
        return cls(form.blocks, form.lo, form.hi)

    def _by_row(self, parts: list[tuple[slice, Any]], default: float) -> Array | None:
        if not parts:
            return None
        batch = max((np.shape(values)[:-1] for _, values in parts), key=len)
        vector = np.full((*batch, self.lo.shape[-1]), default)
        for rows, values in parts:
            vector[..., rows] = values
        return vector

    @property
    def batches(self) -> bool:
        """Whether the proximal map can take a batch."""
        single = any(isinstance(one, HuberBall | Ellipsoid) for one in self.tolerances.values())
        return not (self.custom or single)

    @property
    def needs_dense_hessian(self) -> bool:
        """Whether a block ties its rows in a way that is too slow to meet at every product."""
        tied = any(isinstance(one, Ellipsoid) for one in self.tolerances.values())
        return bool(tied or self.custom or self.couplings)

    @cached_property
    def custom_rows(self) -> Mask:
        """The rows whose proximal map is a cone program."""
        return rows_of(self.custom, self.lo.shape[-1])

    @cached_property
    def curved_rows(self) -> Mask:
        """The rows whose proximal map is not piecewise linear."""
        return rows_of(self.curved, self.lo.shape[-1])

    @cached_property
    def _penalties(self) -> dict[Block, CustomPenalty]:
        if not self.custom:
            return {}
        from .custom.penalty import CustomPenalty

        return {b: CustomPenalty(b, self.lo[b.rows], self.hi[b.rows]) for b in self.custom}

    def shifted(self, y: Array, low: Array, high: Array) -> tuple[Array, Array]:
        """Move the bounds by the residual that the quadratic pieces allow at ``y``."""
        if not self.quadratic:
            return low, high
        allowed = self.quadratic_times(y)
        moved = low + allowed
        return moved, (moved if low is high else high + allowed)

    @cached_property
    def quadratic_diagonal(self) -> Array:
        """The curvature that one problem's quadratic pieces give each row."""
        diagonal = np.zeros(self.lo.shape) if self.ridge is None else self.ridge.copy()
        for rows, matrix in self.couplings:
            diagonal[rows] = matrix.diagonal()
        return diagonal

    def quadratic_times(self, y: Array) -> Array:
        """The gradient of the quadratic pieces."""
        product = np.zeros_like(y) if self.ridge is None else self.ridge * y
        for rows, matrix in self.couplings:
            product[..., rows] = np.matvec(matrix, y[..., rows])
        return product

    def residual_size(self, y: Array, low: Array, high: Array) -> Array:
        """The size of the terms that each row's condition adds up, which sets its rounding."""
        size = np.abs(outside(low, high))
        for rows, matrix in self.couplings:
            size[..., rows] += np.matvec(np.abs(matrix), np.abs(y[..., rows]))
        return size

    def prox(self, y: Array, low: Array, high: Array, metric: Array) -> Prox:
        """Minimise the kinked pieces plus ``sum(metric * (z - y)**2) / 2``.

        Caps and balls keep signs and depend on sizes alone, so their maps can follow the bounds'.
        """
        if low is high:
            move, slope = -low / metric, np.ones_like(y)
            point = y + move
        else:
            move = np.minimum(np.maximum(-y, -high / metric), -low / metric)
            point = y + move
            slope = ((point != 0) | self.equal).astype(np.float64)
        if self.cap is not None:
            free = np.abs(point) < self.cap
            point = np.minimum(np.maximum(point, -self.cap), self.cap)
            move, slope = np.where(free, move, point - y), slope * free
        prox = Prox(point, move, slope, [], [], {})

        def follow(
            rows: slice, inner: Array, inner_slope: Array, sign: float, normal: Array
        ) -> None:
            moved = inner != point[..., rows]
            move[..., rows] = np.where(moved, inner - y[..., rows], move[..., rows])
            point[..., rows] = inner
            slope[..., rows] *= inner_slope
            prox.rank_ones.append((rows, sign, normal))

        def replace(rows: slice, own_move: Array, jacobian: Array) -> None:
            move[rows], point[rows], slope[rows] = own_move, y[rows] + own_move, 0
            prox.squares.append((rows, jacobian))

        for block, ball in self.balls:
            rows, reach = block.rows, block.sigma * ball.row_weights
            scaled, weights = point[..., rows] / reach, metric[..., rows] * reach**2
            inside, inner_slope, normal = project(scaled, weights, dual_exponent(ball.p))
            inner = np.where(inside == scaled, point[..., rows], inside * reach)
            follow(rows, inner, inner_slope, -1.0, normal)
        for block, tolerance in self.tolerances.items():
            rows = block.rows
            if isinstance(tolerance, SeparableTolerance):
                inner, inner_slope, normal = tolerance.prox(point[..., rows], metric[..., rows])
                follow(rows, inner, inner_slope, 1.0, normal)
            else:
                assert isinstance(tolerance, Ellipsoid)
                replace(rows, *tolerance.prox(y[rows], low[rows], high[rows], metric[rows]))
        for block, penalty in self._penalties.items():
            rows = block.rows
            found = prox.conic[block] = penalty.prox(y[rows], low[rows], high[rows], metric[rows])
            replace(rows, found.move, found.jacobian)
        return prox

    def nearest_allowed(self, y: Array) -> Array:
        """Bring multipliers to the right signs and, for soft norms, inside the dual ball."""
        cap = np.inf if self.cap is None else self.cap
        y = np.clip(y, np.where(self.lo > -np.inf, -cap, 0), np.where(self.hi < np.inf, cap, 0))
        for block, ball in self.balls:
            length = ball.dual_norm(y[..., block.rows])[..., None]
            y[..., block.rows] /= np.maximum(length / block.sigma, 1)
        return y

    def conjugate(self, y: Array, low: Array, high: Array) -> Any:
        """G* at an allowed ``y``, less ``y @ moments``, custom rows aside."""
        total = self.support(y, low, high)
        return total + np.vecdot(y, self.quadratic_times(y)) / 2 if self.quadratic else total

    def support(self, y: Array, low: Array, high: Array) -> Any:
        """The kinked pieces at an allowed ``y``, custom rows aside."""
        bound = binding(y, low, high)
        total = np.vecdot(y, np.where(self.custom_rows, 0, bound) if self.custom else bound)
        for block, tolerance in self.tolerances.items():
            total = total + tolerance.support(y[..., block.rows])
        return total
