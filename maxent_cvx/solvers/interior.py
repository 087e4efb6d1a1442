"""The subproblem for many rows with bounds and caps: active-set steps, or else interior-point ones.

Redundant rows whose targets disagree leave directions with a slope and no curvature, as in a
linear program. First-order steps crawl along those and active-set steps overshoot, while the
number of interior-point steps hardly depends on them, or on the number of rows.
"""

from __future__ import annotations

import numpy as np

from .._base import deadline
from .._base.inputs import EPS, Array
from .._linalg.cholesky import Cholesky

# The squared relative rounding of a proximal map.
NOISE = (16 * EPS) ** 2
# Heuristic: active-set steps get this many rounds, or stop at one that raises the squared residual
# by the second figure. A step along redundant rows raises it by some 1e20.
_ACTIVE_SET_ROUNDS, _OVERSHOT = 8, 100
# Five to twenty interior-point steps are usual. More than this many mean that rounding has won.
_MOST_STEPS = 50
# The share of the way to the boundary that a step goes, at its usual value.
_TO_BOUNDARY = 0.995


class QuadraticProgram:
    """Minimise ``d'H d / 2 + sum(max(low * z, high * z))`` over ``z = y + d``, with ``|z| <= cap``.

    Rows are scaled to give H a unit diagonal. An infinite bound becomes a limit on the sign of z.
    """

    def __init__(
        self, hessian: Cholesky, y: Array, low: Array, high: Array, cap: Array | None
    ) -> None:
        self.hessian, self._given, root = hessian, y, hessian.root
        reach = np.inf if cap is None else cap * root
        has_low, has_high = low > -np.inf, high < np.inf
        self.y = y * root
        self.least, self.most = np.where(has_low, -reach, 0.0), np.where(has_high, reach, 0.0)
        self.low = np.where(has_low, low, np.where(has_high, high, 0.0)) / root
        self.high = np.where(has_high, high / root, self.low)

    def minimise(self, guess: Array, accuracy: float, mass: float) -> Array | None:
        """The move that cuts the residual to ``accuracy`` times that at y, if one is found."""
        first = self._forward_backward(np.zeros_like(guess), np.zeros_like(guess))[0]
        goal, root = accuracy**2 * float(first @ first) + NOISE * mass, self.hessian.root
        d = self._active_set(guess * root, goal)
        if d is None and (d := self._interior_point(np.abs(first).max(), goal)) is None:
            return None
        z = np.clip(self.y + d, self.least, self.most)
        return np.where(z == 0, -self._given, np.where(z == self.y + d, d, z - self.y) / root)

    def _forward_backward(self, d: Array, fall: Array) -> tuple[Array, Array]:
        """The move from d, and the kink or limit on which each row lands, or NaN if it is free."""
        z = self.y + d
        move = np.clip(-z, -self.high - fall, -self.low - fall)
        held = np.where((move == -z) & (self.low < self.high), 0.0, np.nan)
        held = np.where(z + move <= self.least, self.least, held)
        held = np.where(z + move >= self.most, self.most, held)
        return np.where(np.isnan(held), move, (held - self.y) - d), held

    def _active_set(self, d: Array, goal: float) -> Array | None:
        """The primal-dual active set method, which near the solution takes one round."""
        move, held = self._forward_backward(d, self.hessian @ d)
        for _ in range(_ACTIVE_SET_ROUNDS):
            free, before = np.isnan(held), move @ move
            if not (solve := self.hessian.factor(np.where(free, 0, np.inf))):
                break
            d = np.where(free, d + solve(move - self.hessian @ (move * ~free)), held - self.y)
            move, held = self._forward_backward(d, self.hessian @ d)
            if move @ move <= goal + NOISE * (d @ d):
                return d
            if not move @ move < _OVERSHOT * before or deadline.remaining() < 0:
                break
        return None

    def _interior_point(self, size: float, goal: float) -> Array | None:
        """Follow the central path until the nearest point on the active set is good enough."""
        path = _CentralPath(self, size)
        for _ in range(_MOST_STEPS):
            if deadline.remaining() < 0 or not path.advance():
                break
            held = self._forward_backward(path.d, path.fall)[1]
            d = np.where(np.isnan(held), path.d, held - self.y)
            move = self._forward_backward(d, fall := self.hessian @ d)[0]
            # Without curvature, a small residual does not show that the model fell.
            if move @ move <= goal + NOISE * (d @ d) and self._value(d, fall) <= 0:
                return d
        return None

    def _value(self, d: Array, fall: Array) -> float:
        """The objective less that at y, without the rounding of that subtraction."""
        positive = np.where(self.y > 0, np.maximum(d, -self.y), np.maximum(self.y + d, 0))
        return float(d @ fall / 2 + self.high @ positive + self.low @ (d - positive))


class _CentralPath:
    """Mehrotra's predictor-corrector method, from a point that need not be feasible.

    Each limit on z has a slack. On a row with a kink, z is a positive part less a negative one,
    whose multipliers are the distances of its slope from ``high`` and from ``low``. ``slack``
    holds those three kinds in turn, and ``dual`` their multipliers.
    """

    def __init__(self, program: QuadraticProgram, size: float) -> None:
        y, low, high = program.y, program.low, program.high
        below, above = (np.flatnonzero(np.isfinite(end)) for end in (program.least, program.most))
        self.program, self.limited = program, np.r_[below, above]
        self.side = np.repeat([1.0, -1.0], [below.size, above.size])
        self.room = np.r_[(y - program.least)[below], (program.most - y)[above]]
        self.kinked = kinked = np.flatnonzero(low < high)
        self.cuts = [self.limited.size, self.limited.size + kinked.size]
        self.d = self.fall = np.zeros_like(y)
        # A warm start: each slack and multiplier keep their difference at y, and take the square
        # of the residual's size as their product.
        slope = np.where(y > 0, high, np.where(y < 0, low, np.clip(0, low, high)))
        push = np.maximum(self.side * slope[self.limited], 0)
        difference = np.r_[self.room, np.maximum(y[kinked], 0), np.maximum(-y[kinked], 0)]
        difference -= np.r_[push, (high - slope)[kinked], (slope - low)[kinked]]
        larger = np.abs(difference) / 2 + np.hypot(difference / 2, size)
        self.slack = np.where(difference > 0, larger, size**2 / larger)
        self.dual = size**2 / self.slack

    def advance(self) -> bool:
        """Take one step, or say that there is none."""
        program, slack, dual, m = self.program, self.slack, self.dual, self.d.size
        limited, side, kinked = self.limited, self.side, self.kinked
        room, positive, negative = np.split(slack, self.cuts)
        push, to_high, to_low = np.split(dual, self.cuts)
        gradient = self.fall + program.low - np.bincount(limited, side * push, m)
        gradient[kinked] += to_low
        room_error = self.room + side * self.d[limited] - room
        parts_error = (program.y + self.d)[kinked] - positive + negative
        width_error = (program.high - program.low)[kinked] - to_high - to_low
        # Eliminating the slacks and multipliers leaves H plus a diagonal.
        stiffness = 1 / (positive / to_high + negative / to_low)
        extra = np.bincount(limited, push / room, m) + np.bincount(kinked, stiffness, m)
        if not (slack.size and (solve := program.hessian.factor(extra))):
            return False

        def newton(change: Array) -> tuple[Array, Array, Array, float]:
            """The step for this change in ``slack * dual``, and its length to the boundary."""
            of_room, of_positive, of_negative = np.split(change, self.cuts)
            of_positive = of_positive - positive * width_error
            offset = parts_error - of_positive / to_high + of_negative / to_low
            rhs = np.bincount(limited, side * (of_room - push * room_error) / room, m) - gradient
            rhs[kinked] -= stiffness * offset
            move = solve(rhs)
            more_room, turn = side * move[limited] + room_error, stiffness * (move[kinked] + offset)
            more_slack = np.r_[
                more_room,
                (of_positive + positive * turn) / to_high,
                (of_negative - negative * turn) / to_low,
            ]
            more_dual = np.r_[(of_room - push * more_room) / room, width_error - turn, turn]
            fastest = -min((more_slack / slack).min(), (more_dual / dual).min())
            return move, more_slack, more_dual, 1 / max(fastest, 1)

        products = slack * dual
        _, more_slack, more_dual, length = newton(-products)
        left = (slack + length * more_slack) @ (dual + length * more_dual) / products.sum()
        wanted = left**3 * products.mean() - more_slack * more_dual
        move, more_slack, more_dual, length = newton(wanted - products)
        length *= _TO_BOUNDARY
        self.slack, self.dual = slack + length * more_slack, dual + length * more_dual
        self.d = self.d + length * move
        self.fall = program.hessian @ self.d
        return bool(np.isfinite(self.fall).all())
