"""One proximal Newton step: minimise a quadratic model of the dual plus the blocks' terms.

Vectors run along the last axis, so a batch of problems takes its steps together.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..inputs import EPS, Array
from ..kernels import curvature
from ..kernels.curvature import Hessian, MatrixFree, times
from ..terms import Prox, Terms

_QUICK_ROUNDS = 8
_NOISE = (16 * EPS) ** 2


class Step(NamedTuple):
    """A move in y that the model expects to take the moments down by ``fall``.

    ``f(y + t d) + t (mean - fall)'d - t gain`` bounds the dual along the move, up to a constant.
    """

    direction: Array
    fall: Array
    gain: Any = 0.0
    settled: Any = True


def newton_step(
    terms: Terms, hessian: Hessian, y: Array, low: Array, high: Array, accuracy: float = 1e-6
) -> Step | None:
    """The step from ``y``, given a positive definite Hessian and the bounds less the moments.

    None means that the cone solver failed on a custom distortion.
    """
    if terms.only_bounds and y.ndim == 1 and not isinstance(hessian, MatrixFree):
        if step := _step_within_bounds(terms, hessian, y, low, high):
            return step
    model = _with_quadratics(terms, hessian)
    model_low, model_high = terms.shifted(y, low, high)
    if terms.smooth:
        direction = curvature.solve(model, -model_low, accuracy)
        if model is hessian:
            return Step(direction, -low)
        settled: Any = True
    else:
        start, gain = y, 0.0
        if terms.custom:
            taken = _cone_step(terms, hessian, y, low, high)
            if taken is None:
                return None
            # The other rows are then solved again in NumPy, which is more accurate.
            start, gain = taken
        if isinstance(model, MatrixFree):

            def prox(x: Array, fall: Array, metric: Array) -> Array:
                return terms.prox(x, model_low + fall, model_high + fall, metric).point

            point, settled = curvature.proximal_descent(model, y, prox, accuracy), True
        else:
            inner = _Model(terms, model, y, model_low, model_high, accuracy)
            point, settled = inner.minimise(start)
        direction = point - y
    fall = times(hessian, direction)
    if terms.smooth:
        return Step(direction, fall, np.vecdot(direction, terms.quadratic_times(direction)) / 2)
    gain += (
        terms.support(y, low, high) - terms.support(point, low, high) - np.vecdot(fall, direction)
    )
    if terms.quadratic:
        gain -= np.vecdot(direction, terms.quadratic_times(y + point)) / 2
    return Step(direction, fall, np.fmax(gain, 0), settled)


def _step_within_bounds(
    terms: Terms, hessian: Array, y: Array, low: Array, high: Array
) -> Step | None:
    """Guess which hard inequalities bind and solve for those, at half the general step's cost."""
    scaled = y * hessian.diagonal()
    upper, lower = scaled > high, (scaled <= low) | terms.equal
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
        if not np.count_nonzero(((above | below) != binding) > terms.equal):
            return Step(direction, fall, max(terms.support(y, low, high) + fall @ y, 0.0))
        upper, lower = above, below | terms.equal
    return None


def _with_quadratics(terms: Terms, hessian: Hessian) -> Hessian:
    if not terms.quadratic:
        return hessian
    total = curvature.plus(hessian, np.zeros(1) if terms.ridge is None else terms.ridge)
    for rows, matrix in terms.couplings:
        total[..., rows, rows] += matrix
    return total


def _cone_step(
    terms: Terms, hessian: Array, y: Array, low: Array, high: Array
) -> tuple[Array, float] | None:
    """The next multipliers, and a lower bound on how much the custom blocks' terms fall."""
    from ..cones import conjugate_at

    root = np.sqrt(hessian.diagonal())
    values, vectors = np.linalg.eigh(hessian / root / root[:, None])
    factor = root[:, None] * vectors * np.sqrt(np.maximum(values, EPS))
    program = terms.cone_step
    step = program.solve(y, factor, low, high)
    if step is None:
        return None
    point = terms.nearest_allowed(step.multiplier)
    before, program.last = program.last or step, step
    fall = sum(
        conjugate_at(block, y, before.residual, low, high)
        - conjugate_at(block, point, step.residual, low, high)
        for block in terms.custom
    )
    return point, fall


class _Model:
    """Semismooth Newton on the fixed point of the forward-backward map T.

    Full steps usually find the right piece in a few rounds. If they do not, an exact line
    search on the forward-backward envelope, which is convex, makes them converge.
    """

    def __init__(
        self, terms: Terms, hessian: Hessian, y: Array, low: Array, high: Array, accuracy: float
    ) -> None:
        self.terms, self.hessian, self.y, self.accuracy = terms, hessian, y, accuracy
        self.low, self.high = low, high
        # m times the diagonal bounds any covariance, as the envelope requires.
        self.metric = (y.shape[-1] + 1) * curvature.diagonal(hessian)
        for block, ball in terms.balls:
            # Any larger metric will do, and a point far from the ball would lose its digits.
            rows = block.rows
            size = block.sigma or ball.dual_norm(y[..., rows])[..., None]
            miss = np.maximum(np.maximum(low, -high)[..., rows], 0) / ball.row_weights
            floor = np.divide(1e-3 * miss, size, out=np.zeros_like(miss), where=size > 0)
            self.metric[..., rows] = np.maximum(self.metric[..., rows], floor)
        self.root = np.sqrt(self.metric)
        self.scaled = hessian / (self.root[..., None] * self.root[..., None, :])

    def forward_backward(self, x: Array) -> Prox:
        low, high = self.low, self.high
        if x is not self.y:
            fall = times(self.hessian, x - self.y)
            low, high = (low + fall,) * 2 if low is high else (low + fall, high + fall)
        return self.terms.prox(x, low, high, self.metric)

    def minimise(self, start: Array) -> tuple[Array, Any]:
        first = self.forward_backward(start)
        opening = self._length(first.point - start)
        x, prox = start, first
        for _ in range(_QUICK_ROUNDS):
            x = x + self._newton(x, prox)
            prox = self.forward_backward(x)
            if (settled := self._settled(x, prox, opening)).all():
                return prox.point, settled
        if x.ndim > 1:
            return np.where(settled[..., None], prox.point, first.point), settled
        x, prox = start, first
        for _ in range(50 + 5 * x.size):
            move = self._newton(x, prox)
            move *= self._best_share(x, move)
            if self._length(move) <= _NOISE * self._length(x):
                break
            x = x + move
            prox = self.forward_backward(x)
            if self._settled(x, prox, opening):
                return prox.point, True
        return prox.point, False

    def _length(self, move: Array) -> Any:
        return np.vecdot(move * self.metric, move)

    def _settled(self, x: Array, prox: Prox, opening: Any) -> Any:
        noise = _NOISE * self._length(x)
        return self._length(prox.point - x) <= 4 * self.accuracy**2 * opening + noise

    def _newton(self, x: Array, prox: Prox) -> Array:
        """Solve ``(I - J + J H) move = T(x) - x``, in coordinates where the metric is I."""
        gap = (prox.point - x) * self.root
        system = curvature.plus(prox.slope[..., None] * self.scaled, 1 - prox.slope)
        for sign, bend in prox.bends:
            system += (sign * bend)[..., None] * (times(self.scaled, bend) - bend)[..., None, :]
        return curvature.solve_general(system, gap) / self.root

    def _best_share(self, x: Array, move: Array) -> float:
        from scipy.optimize import brentq

        lever = self.metric * move - self.hessian @ move
        fall, more = self.hessian @ (x - self.y), self.metric * move - lever

        def slope(share: float) -> float:
            point, shift = x + share * move, fall + share * more
            target = self.terms.prox(point, self.low + shift, self.high + shift, self.metric)
            return float(lever @ (point - target.point))

        if not slope(0.0) < 0 < slope(1.0):
            return 1.0
        # The minimum often lies just past a kink, and the next round must see that kink.
        return float(brentq(slope, 0, 1, xtol=1e-300, rtol=1e-12, disp=False)) * (1 + 1e-10)
