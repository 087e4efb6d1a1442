"""The proximal Newton subproblem: minimise a quadratic model of the dual plus the penalty's G*.

Vectors run along the last axis, so a batch of problems takes its steps together.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._base import deadline
from .._base.inputs import EPS, Array
from .._linalg import curvature
from .._linalg.cholesky import DenseCholesky, SparseCholesky
from .._linalg.curvature import Factored, Hessian, MatrixFree, times
from .._model.blocks import outside
from .._model.penalty import Penalty, Prox
from .interior import NOISE, QuadraticProgram

# Full semismooth steps find the right piece within the first figure if they find it at all. The
# others only bound the work of searched steps, and of the trials along one.
_QUICK_ROUNDS, _SEARCHED_ROUNDS, _MOST_SEARCHES = 8, 60, 40
# The strong Wolfe constant of a search, at its usual value, and the least share that it tries next.
_WOLFE, _DEEPEST_CUT = 0.1, 1e-4
# A searched step may make the move this many times longer.
_GROWTH = 10
# A full step this many times longer than y has run along redundant rows, past the next kink.
_FAR = 1e4
# The squared relative rounding of a proximal map that goes through a cone program.
_CONE_NOISE = 1e-12**2
# A change in the weights that is far below any tol that the rounding of y lets them meet.
_NO_MOVE = 1e-11
# A Jacobian's eigenvalues are known to the first, and two within the second are of one piece.
_SLOPE_ROUNDING, _SAME_PIECE = 64 * EPS, 1e-3
# A curved block's metric covers this share of its miss, which leaves the map three digits short.
_MISS_COVERED = 1e-3
# From this many rows, leaving out those that cannot move is worth the indexing.
_MANY_ROWS = 50
# FISTA need only find which rows bind, and this accuracy or this many steps did so in trials.
_FIRST_ORDER_ACCURACY, _FIRST_ORDER_STEPS = 1e-4, 1000
# Measured on small areas: ordering and factoring a sparse Hessian costs about this many products.
_PRODUCTS_FIRST = 100


class Minimiser(NamedTuple):
    """A move in y that the model expects to take the moments down by ``fall``.

    ``f(y + t d) + t (mean - fall)'d - t gain`` bounds the dual along the move, up to a constant.
    ``solved`` is whether the model was minimised as accurately as was asked.
    """

    direction: Array
    fall: Array
    gain: Any = 0.0
    solved: Any = True


def minimise_model(
    penalty: Penalty,
    hessian: Hessian,
    y: Array,
    low: Array,
    high: Array,
    accuracy: float = 1e-6,
    mass: float = 1.0,
) -> Minimiser:
    """The step from ``y``, given a positive definite Hessian and the bounds less the moments."""
    if (
        penalty.only_bounds
        and y.ndim == 1
        and y.size < _MANY_ROWS
        and isinstance(hessian, np.ndarray)
    ):
        if step := _active_set(penalty, hessian, y, low, high):
            return step
    model = _with_quadratics(penalty, hessian)
    model_low, model_high = penalty.shifted(y, low, high)
    solved: Any = True
    if isinstance(model, MatrixFree):
        direction, solved = _applied(penalty, model, y, model_low, model_high, accuracy, mass)
    elif penalty.smooth:
        direction = curvature.solve(model, -model_low, accuracy)
        if model is hessian and isinstance(model, np.ndarray):
            return Minimiser(direction, -low)
    else:
        direction, solved = _kinked(penalty, model, y, model_low, model_high, accuracy, mass)
    fall = times(hessian, direction)
    if penalty.smooth:
        gain = np.vecdot(direction, penalty.quadratic_times(direction)) / 2
        return Minimiser(direction, fall, gain, solved)
    # A custom block's conjugate is not known, but by convexity it gains at least nothing.
    known = direction * ~penalty.custom_rows if penalty.custom else direction
    point = y + direction
    if penalty.lo is not penalty.hi:
        point = np.where(np.isinf(np.where(point > 0, high, low)), 0, point)
        direction = np.where(point, direction, -y)
    gain = (
        penalty.support(y, low, high) - penalty.support(point, low, high) - np.vecdot(fall, known)
    )
    if penalty.quadratic:
        gain -= np.vecdot(direction, penalty.quadratic_times(y + point)) / 2
    return Minimiser(direction, fall, np.fmax(gain, 0), solved)


def _kinked(
    penalty: Penalty, hessian: Hessian, y: Array, low: Array, high: Array, accuracy: float,
    mass: float,
) -> tuple[Array, Any]:  # fmt: skip
    """With a formed or factored Hessian."""
    many = y.ndim == 1 and y.size >= _MANY_ROWS
    if many and not penalty.curved and isinstance(hessian, np.ndarray):
        program = QuadraticProgram(DenseCholesky(hessian), y, low, high, penalty.cap)
        if (direction := program.minimise(np.zeros_like(y), accuracy, mass)) is not None:
            return direction, True
    return _Semismooth(penalty, hessian, y, low, high, accuracy, mass).minimise()


def _applied(
    penalty: Penalty, hessian: MatrixFree, y: Array, low: Array, high: Array, accuracy: float,
    mass: float,
) -> tuple[Array, Any]:  # fmt: skip
    """By products, unless they prove slow and the Hessian has a sparse factor."""
    factors = None

    def iterated(budget: Iterable[int]) -> tuple[Array, bool]:
        if penalty.smooth:
            return curvature.conjugate_gradients(hessian, -low, accuracy, budget)
        return _fista(penalty, hessian, y, low, high, accuracy, budget)

    def until_factored() -> Iterator[int]:
        nonlocal factors
        for count in hessian.budget():
            due = count == _PRODUCTS_FIRST and not penalty.curved
            if due and (factors := SparseCholesky.of(hessian)):
                return
            yield count

    guess, solved = iterated(until_factored())
    if not factors:
        return guess, solved
    program = QuadraticProgram(factors, y, low, high, penalty.cap)
    direction = program.minimise(guess, accuracy, mass)
    return iterated(hessian.budget()) if direction is None else (direction, True)


def _fista(
    penalty: Penalty,
    hessian: Hessian,
    y: Array,
    low: Array,
    high: Array,
    accuracy: float,
    budget: Iterable[int],
) -> tuple[Array, bool]:
    def move(x: Array, fall: Array, metric: Array) -> Array:
        return penalty.prox(x, low + fall, high + fall, metric).move

    return curvature.fista(hessian, y, move, accuracy, budget)


def _active_set(
    penalty: Penalty, hessian: Array, y: Array, low: Array, high: Array
) -> Minimiser | None:
    """A primal-dual active set method for hard bounds, at half the general method's cost."""
    scaled = y * hessian.diagonal()
    upper, lower = scaled > high, (scaled <= low) | penalty.equal
    for _ in range(_QUICK_ROUNDS):
        binding = upper | lower
        rows, direction = binding.nonzero()[0], np.where(binding, 0.0, -y)
        if rows.size:
            wanted = np.where(upper, high, low) + hessian @ direction
            square = hessian.take(rows, 0).take(rows, 1)
            direction[rows] = curvature.solve(square, -wanted[rows], 0.0)
        fall, point = hessian @ direction, y + direction
        # A bound lets go when its multiplier changes sign, and binds when the step crosses it.
        above = np.where(binding, upper & (point >= 0), -fall > high)
        below = np.where(binding, lower & (point <= 0), -fall < low)
        if not np.count_nonzero(((above | below) != binding) > penalty.equal):
            return Minimiser(direction, fall, max(penalty.support(y, low, high) + fall @ y, 0.0))
        upper, lower = above, below | penalty.equal
    return None


def _with_quadratics(penalty: Penalty, hessian: Hessian) -> Hessian:
    if not penalty.quadratic:
        return hessian
    ridge = np.zeros(penalty.lo.shape[-1]) if penalty.ridge is None else penalty.ridge
    if isinstance(hessian, Factored):
        root = np.diag(np.sqrt(ridge))
        for rows, matrix in penalty.couplings:
            root[rows, rows] = np.linalg.cholesky(matrix).T
        return hessian.stacked(root[root.any(axis=1)])
    total = curvature.plus(hessian, ridge)
    for rows, matrix in penalty.couplings:
        total[..., rows, rows] += matrix
    return total


class _Semismooth:
    """Semismooth Newton on the fixed point of the forward-backward map T.

    Full steps usually find the right piece in a few rounds. If they do not, an exact line
    search on the forward-backward envelope, which is convex, makes them converge. Points are
    held as moves from y, so that a large y costs them no digits.
    """

    def __init__(
        self,
        penalty: Penalty,
        hessian: Hessian,
        y: Array,
        low: Array,
        high: Array,
        accuracy: float,
        mass: float,
    ) -> None:
        self.penalty, self.hessian, self.y, self.accuracy = penalty, hessian, y, accuracy
        self.low, self.high, self.mass = low, high, mass
        # m times the diagonal bounds any covariance, as the envelope requires.
        self.metric = (y.shape[-1] + 1) * curvature.diagonal(hessian)
        for block in penalty.curved:
            # Any larger metric will do, and a point far from a ball would lose its digits.
            rows = np.s_[..., block.rows]
            miss = np.abs(outside(low[rows], high[rows]))
            cost = mass + np.vecdot(np.abs(y[rows]), miss)[..., None]
            self.metric[rows] = np.maximum(self.metric[rows], _MISS_COVERED * miss * miss / cost)
        self.root = np.sqrt(self.metric)
        # The squared size of what goes into the proximal map, which sets its rounding.
        self.size = mass + self._length(outside(low, high) * penalty.curved_rows / self.metric)
        # Rounding in a curved block's Jacobian must not make the Newton system indefinite.
        self.margin = _SLOPE_ROUNDING * penalty.curved_rows
        if not isinstance(hessian, Factored):
            self.scaled = hessian / (self.root[..., None] * self.root[..., None, :])

    def forward_backward(self, d: Array, fall: Array | None = None) -> Prox:
        fall = times(self.hessian, d) if fall is None else fall
        low = self.low + fall
        high = low if self.low is self.high else self.high + fall
        return self.penalty.prox(self.y + d, low, high, self.metric)

    def minimise(self) -> tuple[Array, Any]:
        start = np.zeros_like(self.y)
        first = self.forward_backward(start, start)
        self.first_length = self._length(first.move)
        d, prox, far = start, first, _FAR**2 * (self.first_length + self._length(self.y))
        for _ in range(_QUICK_ROUNDS):
            d, before = d + self._newton(prox), prox
            if d.ndim == 1 and not self._length(d) <= far:
                break
            prox = self.forward_backward(d)
            if (solved := self._solved(d, prox, before)).all():
                return self._reached(d, prox), solved
        if d.ndim > 1:
            return np.where(solved[..., None], self._reached(d, prox), first.move), solved
        d, prox = start, first
        if d.size >= _MANY_ROWS and not self.penalty.needs_dense_hessian:
            # A search passes only a few kinks at a time, and a first-order step any number.
            problem = self.penalty, self.hessian, self.y, self.low, self.high
            d = _fista(*problem, _FIRST_ORDER_ACCURACY, range(_FIRST_ORDER_STEPS))[0]
            prox = self.forward_backward(d)
        for _ in range(_SEARCHED_ROUNDS):
            before, (d, prox) = prox, self._searched(d, prox, self._newton(prox), far)
            if self._solved(d, prox, before):
                return self._reached(d, prox), True
            if prox is before or deadline.remaining() < 0:
                break
        return self._reached(d, prox), False

    def _reached(self, d: Array, prox: Prox) -> Array:
        """The move to the proximal point, which lands exactly on a zero."""
        if isinstance(self.hessian, Factored):
            # On a free row, the gradient that is left is rounding, found to lead nowhere.
            return np.where(prox.point, d + prox.move * (prox.slope < 1), -self.y)
        return np.where(prox.point, d + prox.move, -self.y)

    def _length(self, move: Array) -> Any:
        return np.vecdot(move * self.metric, move)

    def _solved(self, d: Array, prox: Prox, before: Prox) -> Any:
        left = self._length(prox.move)
        size = self.size + self._length(d) + self._length(prox.point * prox.rounded)
        noise = (_CONE_NOISE if self.penalty.custom else NOISE) * size
        if not (isinstance(self.hessian, Factored) and np.isfinite(left)):
            return left <= 4 * self.accuracy**2 * self.first_length + noise
        if left <= noise and np.abs(prox.jacobian() - before.jacobian()).max() < _SAME_PIECE:
            return np.True_
        # A gradient that looks negligible may, along nearly dependent rows, still lead far.
        move = self._newton(prox)
        whole = d @ (self.hessian @ d)
        return move @ (self.hessian @ move) <= self.accuracy**2 * whole + _NO_MOVE**2 * self.mass

    def _newton(self, prox: Prox) -> Array:
        """Solve ``(I - J + J H) move = T(x) - x``, in coordinates where the metric is I."""
        gap = prox.move * self.root
        if isinstance(self.hessian, Factored):
            return self._newton_in_square_roots(prox, gap) / self.root
        # Rows whose slope is zero go straight to their kinks.
        free: Any = slice(None)
        if gap.ndim == 1 and gap.size >= _MANY_ROWS:
            free = np.flatnonzero((prox.slope > 0) | self.penalty.curved_rows)
        places, scaled = np.arange(gap.shape[-1])[free], self.scaled[..., free, :]
        system = prox.slope[..., free, None] * scaled
        system[..., np.arange(places.size), places] += (1 - prox.slope + self.margin)[..., free]
        for rows, sign, normal in prox.rank_ones:
            across = np.vecmat(normal, self.scaled[..., rows, :])
            across[..., rows] -= normal
            own = slice(*np.searchsorted(places, (rows.start, rows.stop)))
            system[..., own, :] += (sign * normal)[..., None] * across[..., None, :]
        for rows, square in prox.squares:
            own = slice(*np.searchsorted(places, (rows.start, rows.stop)))
            system[own] += square @ self.scaled[rows]
            system[own, rows] -= square
        if places.size == gap.shape[-1]:
            return curvature.solve_general(system, gap) / self.root
        rhs, gap[free] = gap[free], 0
        if places.size:
            gap[free] = curvature.solve_general(system[:, free], rhs - system @ gap)
        return np.asarray(gap / self.root)

    def _newton_in_square_roots(self, prox: Prox, gap: Array) -> Array:
        """Along J's eigenvectors the system is H plus a diagonal, on those that are free."""
        jacobian, slope, turn = prox.jacobian(), prox.slope.copy(), np.eye(gap.size)
        for block in self.penalty.curved:
            rows = block.rows
            slope[rows], turn[rows, rows] = np.linalg.eigh(jacobian[rows, rows])
        free, move = slope > _SLOPE_ROUNDING, turn.T @ gap
        model = self.hessian.in_basis(turn / self.root[:, None])
        rhs = move[free] / slope[free] - (model @ (move * ~free))[free]
        stiffness = np.where(slope < 1 - _SLOPE_ROUNDING, 1 / slope - 1, 0)[free]
        reduced = model.in_basis(np.eye(gap.size)[:, free])
        move[free] = reduced.stacked(np.diag(np.sqrt(stiffness))[stiffness > 0]).solve(rhs)
        return np.asarray(turn @ move)

    def _searched(self, d: Array, prox: Prox, move: Array, far: float) -> tuple[Array, Prox]:
        """Go along a move to near the envelope's minimum, which often lies just past a kink.

        The envelope's slope is piecewise linear, so Newton's method finds its root in a few steps.
        """
        move = move * min(np.sqrt(max(far, _GROWTH**2 * self._length(d)) / self._length(move)), 1)
        fall, more = self.hessian @ d, self.hessian @ move
        lever = self.metric * move - more
        if not (descent := lever @ prox.move) > 0:
            return d, prox
        length, below, above, best = 1.0, 0.0, 1.0, (d, prox)
        for trial in range(_MOST_SEARCHES):
            at = self.forward_backward(d + length * move, fall + length * more)
            slope = -lever @ at.move
            if slope <= _WOLFE * descent:
                below, best = length, (d + length * move, at)
                if length == 1 or slope >= -_WOLFE * descent:
                    break
            else:
                above = length
            if above - below <= 4 * EPS * above:
                return d + above * move, self.forward_backward(d + above * move)
            length -= slope / (lever @ move - at.curvature(lever / self.root))
            if not below < length < above or (trial % 3 == 2 and above > 4 * below):
                length = np.sqrt(max(below, _DEEPEST_CUT * above) * above)
        return best
