"""Newton steps for a batch, by the shape of the region in which the multipliers lie.

`minimise_model` minimises its model exactly, in a number of rounds that differs from problem to
problem, and a batch waits for the slowest. The rules here factor one matrix a step instead,
and let the region's own multipliers converge along with y.
Vectors have shape (m, n), with the batch last.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._base.inputs import EPS, TINY, Array, Mask
from ..._linalg.operator import ROUNDING
from ..._model.penalty import Penalty
from ..._model.projections import dual_exponent, norm
from ..damped import LEAST_DAMPING, damping_metric
from ..newton import State, Step
from ..subproblem import minimise_model
from .hessians import Covariances, Formed, LowRank, batch_last, dot

# A norm this near one differs from it by rounding, which a step must not chase.
_ON_THE_EDGE = 1e-14
# The share of tol at which a member has arrived, and of the barrier that a full step keeps.
_ARRIVED, _BARRIER_KEPT = 0.3, 0.3
# Measured: from this many rows for each outcome, Woodbury's identity is the faster.
_LOW_RANK = 1.5
# Interior-point safeguards at their customary sizes: the least share of the mean gap for a pair,
# the least centring, and the most that a step stays back from the boundary.
_NEIGHBOURHOOD, _LEAST_CENTRING, _MOST_HELD_BACK = 0.1, 1e-8, 0.005
# Keeps a first multiplier positive, and a secant's curvature within this factor of one.
_FLOOR = 1e-12
# A curved step must keep this share of its gain. It is cut by the next, at most so many times.
_KEPT_GAIN, _CUT, _MOST_CUTS = 0.3, 0.4, 12
# A chord below this share of its start has half its digits, and the tangent is then better.
_SHORTEST_CHORD = 1e-7
# A trust region's multiplier starts from at least this share of the gradient. Its move is used if
# it gains the next share of its curvature, or is too short to matter.
_LEAST_MULTIPLIER, _USEFUL_GAIN, _HARMLESS = 0.1, 0.25, 1e-10
_SIDES = np.array([1.0, -1.0])[:, None, None]
# From the multiplier that each side aims at, to the move in y and the slack that it uses up.
_Newton = Callable[[Array], tuple[Array, Array]]


class Proposal(NamedTuple):
    """As `Step`, with the batch last. ``error`` is for the end of the move."""

    direction: Array
    allowance: Array
    error: Array


class Rule(ABC):
    """A `StepRule` for a batch. The last axis of ``state``, which is its own, is the batch.

    ``arrived`` marks the members that stand still until they are judged.
    """

    state: Array

    def __init__(self, penalty: Penalty, A: Array, b: Array, tilts: Any, tol: float) -> None:
        self.penalty, self.A, self.b, self.tol = penalty, A, b, tol
        self.ridge: Any = 0.0 if penalty.ridge is None else penalty.ridge[:, None]
        # The extent of the region along each axis.
        reach = [block.sigma * ball.row_weights for block, ball in penalty.balls] or penalty.cap
        self.reach = np.reshape(np.inf if reach is None else reach, (-1, 1))
        self.state = self._first_state(batch_last(tilts.moments - b))
        self.barrier, self.arrived = np.zeros(len(b)), np.zeros(len(b), dtype=bool)

    def _first_state(self, miss: Array) -> Array:
        return np.zeros(miss.shape[1])

    @abstractmethod
    def _step(self, hessian: Covariances, y: Array, miss: Array) -> Proposal:
        """The step from ``y``, where ``miss`` is ``A w - b``."""

    def propose(self, state: State) -> Step:
        tilts, (_, m, k) = state.tilt, self.A.shape
        # With a large sigma the problem is nearly a linear program. Newton's model then cannot see
        # outcomes of tiny weight, and without a log barrier's curvature each step runs into one.
        rates, some = tilts.weights.copy(), np.flatnonzero(self.barrier)
        rates[some] += self.barrier[some, None] / (1 + tilts.logs[some] ** 2)
        root = self.A - tilts.moments[..., None]
        root *= np.sqrt(rates, out=rates)[:, None, :]
        hessian = (LowRank if m > _LOW_RANK * k and not self.penalty.couplings else Formed)(root)
        step = self._step(hessian, batch_last(state.y), batch_last(tilts.moments - self.b))
        return Step(step.direction.T, step.allowance, step.error, 1.0 - self.arrived)

    def taken(self, before: State, length: Array, after: State) -> None:
        gained = length * before.step.allowance / self.A.shape[2]
        kept = np.fmin(_BARRIER_KEPT * self.barrier, gained)
        self.barrier = np.where(length < 1, np.fmax(self.barrier, gained), kept)
        self.arrived |= ~(before.step.error > _ARRIVED * self.tol)

    def keep(self, members: Mask, A: Array, b: Array) -> None:
        """Go on with these members, whose data is now A and b."""
        self.state, self.barrier = self.state.compress(members, axis=-1), self.barrier[members]
        self.A, self.b, self.arrived = A, b, np.zeros(len(b), dtype=bool)


def rule_for(penalty: Penalty) -> type[Rule]:
    """The fastest rule for one soft block of equalities."""
    if penalty.balls:
        return {2.0: _Ball, np.inf: _Diamond}.get(penalty.balls[0][1].p, _Curved)
    if penalty.cap is not None:
        return _Box
    return _Coupled if penalty.couplings else _Free


def _metric(hessian: Covariances, miss: Array) -> Array:
    return damping_metric(hessian.variance, miss, miss, ROUNDING)


class _Free(Rule):
    """A diagonal quadratic leaves y unbounded, so this is Newton's plain step."""

    def _step(self, hessian: Covariances, y: Array, miss: Array) -> Proposal:
        gradient = miss - self.ridge * y
        direction = hessian.inverse(self.ridge)(gradient)
        gain = dot(direction, gradient)
        return Proposal(direction, gain - dot(direction, self.ridge * direction) / 2, gain)


class _Interior(Rule):
    """Mehrotra's predictor and corrector on a region with two flat sides to each row.

    The state holds the slack and the multiplier of each side.
    """

    @abstractmethod
    def _newton(self, hessian: Covariances, y: Array, miss: Array, stiffness: Array) -> _Newton:
        """Factor the step's equations, in which ``stiffness`` is multiplier over slack."""

    def _step(self, hessian: Covariances, y: Array, miss: Array) -> Proposal:
        slack, dual = self.state
        gap, sides = _total(slack, dual), 2 * len(y)
        # A multiplier far below its share of the gap would jam later steps.
        np.maximum(dual, _NEIGHBOURHOOD / sides * gap / slack, out=dual)
        stiffness = dual / slack
        newton = self._newton(hessian, y, miss, stiffness)

        # The predictor aims at slack * dual = 0. How near it gets sets the corrector's aim.
        _, used = newton(np.zeros((2, 1, 1)))
        rise = np.maximum(stiffness * used - dual, -dual)
        used *= 1 / np.maximum((used / slack).max(axis=(0, 1)), 1)
        left = _total(slack - used, dual + rise) / gap
        aim = (gap / sides * np.clip(left * left, _LEAST_CENTRING, 1) + used * rise) / slack

        direction, used = newton(aim)
        inside, pushed = 1 - np.clip(gap, _LEAST_CENTRING, _MOST_HELD_BACK), stiffness * used
        length = inside / np.maximum((used / slack).max(axis=(0, 1)), inside)
        self.change = np.stack([used * -length, np.maximum(aim + pushed - dual, -inside * dual)])
        curved = dot(direction, hessian.times(direction) + self.ridge * direction)
        error = curved + _total(*self.state + self.change)
        return Proposal(direction * length, length * (curved + _total(used, pushed)), error)

    def taken(self, before: State, length: Array, after: State) -> None:
        super().taken(before, length, after)
        self.state += length * self.change


def _total(slack: Array, dual: Array) -> Array:
    return np.asarray(np.einsum("sin,sin->n", slack, dual))


class _Box(_Interior):
    """The region ``|y| <= cap``, whose slacks are ``cap - y`` and ``cap + y``."""

    def _first_state(self, miss: Array) -> Array:
        floor = (np.abs(miss * self.reach).mean(axis=0) + _FLOOR) / self.reach
        return np.stack(np.broadcast_arrays(self.reach, np.maximum(_SIDES * miss, 0) + floor))

    def _newton(self, hessian: Covariances, y: Array, miss: Array, stiffness: Array) -> _Newton:
        inverse = hessian.inverse(stiffness[0] + stiffness[1] + self.ridge)
        gradient = miss - self.ridge * y

        def newton(aim: Array) -> tuple[Array, Array]:
            direction = inverse(gradient - aim[0] + aim[1])
            return direction, _SIDES * direction

        return newton


class _Diamond(_Interior):
    """The region ``||y / reach||_1 <= 1``, as the difference of two slacks that sum to one."""

    def _first_state(self, miss: Array) -> Array:
        gradient = miss * self.reach
        dual = 2 * np.abs(gradient).max(axis=0) + _FLOOR - _SIDES * gradient
        return np.stack(np.broadcast_arrays(0.5 / len(miss), dual))

    def _newton(self, hessian: Covariances, y: Array, miss: Array, stiffness: Array) -> _Newton:
        # Each row's two sides are eliminated, which leaves y and the multiplier of the sum.
        total = stiffness[0] + stiffness[1]
        lean = (stiffness[1] - stiffness[0]) / total
        normal = lean / self.reach
        inverse = hessian.inverse(stiffness[0] * stiffness[1] / total / self.reach**2)
        fall, guess = inverse(normal), dot(y, miss)
        drift = (np.abs(y) / self.reach + 2 * self.state[0].min(axis=0)).sum(axis=0) - 1
        drift *= np.abs(drift) > _ON_THE_EDGE
        rate = (4 / total).sum(axis=0) + dot(normal, fall)

        def newton(aim: Array) -> tuple[Array, Array]:
            push = (aim[0] * stiffness[1] - aim[1] * stiffness[0]) / total / self.reach
            direction = inverse(miss + push - guess * normal)
            growth = (2 * (aim[0] + aim[1]) - 4 * guess) / total
            rise = (drift + growth.sum(axis=0) + dot(normal, direction)) / rate
            direction -= rise * fall
            shared = _SIDES * stiffness[::-1] * (direction / self.reach)
            return direction, (2 * rise - shared) / total - growth / 2

        return newton

    def taken(self, before: State, length: Array, after: State) -> None:
        super().taken(before, length, after)
        # Where both slacks have vanished, all that is left of y is the rounding in its steps.
        after.y *= (self.state[0].sum(axis=0) > EPS).T


class _Ball(Rule):
    """A trust-region step on ``||y / reach|| <= 1``. The state is the multiplier of that bound."""

    _started = False

    def _step(self, hessian: Covariances, y: Array, miss: Array) -> Proposal:
        reach, dual, metric = self.reach, self.state, self.reach**-2
        if not self._started:
            # The multiplier if the miss were an eigenvector.
            gradient = miss * reach
            size = dot(gradient, gradient) + TINY
            guess = np.sqrt(size) - dot(gradient * reach, hessian.times(gradient * reach)) / size
            dual, self._started = np.maximum(guess, _LEAST_MULTIPLIER * np.sqrt(size)), True
        inverse = hessian.inverse(dual * metric + LEAST_DAMPING * _metric(hessian, miss))
        # A step can be smaller than the rounding in y, so the radius is followed by its changes.
        spare = 1 - dot(y, y * metric)
        spare *= spare > _ON_THE_EDGE

        def beyond(move: Array) -> tuple[Array, Array]:
            radius = np.sqrt(dot(y + move, (y + move) * metric) + TINY)
            return radius, (dot(move, (2 * y + move) * metric) - spare) / (radius + 1)

        direction = inverse(miss - dual * metric * y)
        # One Newton step on 1 / radius, which is nearly linear in the dual, and its effect.
        point, (radius, excess) = y + direction, beyond(direction)
        fall = inverse(point * metric)
        rate = dot(fall, point * metric) / radius**2 + TINY
        rise = np.maximum(excess / rate, -dual)
        shrink = 1 / (1 + rise * rate)
        direction -= rise * shrink * (rate * point + shrink * (fall - rate * point))
        self.state = dual + rise
        radius, excess = beyond(direction)
        direction -= (y + direction) * (excess / radius * ((self.state > 0) | (excess > 0)))
        gain = dot(direction, miss)
        curved = dot(direction, hessian.times(direction) + self.state * metric * direction)
        error = curved + (rise * rate) ** 2
        # While the multiplier is far out the move may not descend. Then only it moves.
        useful = (gain > _USEFUL_GAIN * curved) | (curved < _HARMLESS)
        return Proposal(
            np.where(useful, direction, 0.0), np.maximum(gain, curved / 2) * useful, error
        )


class _Curved(Rule):
    """Sequential quadratic programming on ``||y / reach||_d <= 1``, for any other d."""

    def _step(self, hessian: Covariances, y: Array, miss: Array) -> Proposal:
        p, reach = self.penalty.balls[0][1].p, self.reach
        d, at, dual = dual_exponent(p), y / reach, norm((miss * reach).T, p) + TINY
        # The surface's curvature vanishes or blows up near an axis. A secant, from here to the
        # point whose normal is the miss, does neither, and ends as the tangent.
        normal, wanted = _signed_power(at, d - 1), miss * reach / dual
        chord = _signed_power(wanted, p - 1) - at
        tangent = (d - 1) * np.abs(at) ** (d - 2)
        metric = np.where(
            np.abs(chord) > _SHORTEST_CHORD * np.abs(at), (wanted - normal) / chord, tangent
        )
        metric = dual * np.clip(metric, _FLOOR, 1 / _FLOOR) / reach**2
        inverse = hessian.inverse(metric + LEAST_DAMPING * _metric(hessian, miss))

        def beyond(point: Array) -> Array:
            excess = norm((point / reach).T, d) - 1
            return np.asarray(excess * (np.abs(excess) > _ON_THE_EDGE))

        normal, excess = normal / reach, beyond(y)
        move, fall = inverse(miss - dual * normal), inverse(normal)
        overshoot = dot(normal, move) + excess * (1 + excess) ** (d - 1)
        move -= np.maximum(overshoot / (dot(normal, fall) + TINY), -dual) * fall
        curved = dot(move, hessian.times(move) + metric * move)
        # Coming back into the region loses some of the gain: cut the move until it is a small part.
        length, noise = np.ones_like(dual), _ON_THE_EDGE * dual
        for _ in range(_MOST_CUTS):
            excess = np.maximum(beyond(y + length * move), 0)
            direction = length * move - (y + length * move) * (excess / (1 + excess))
            gain, least = dot(direction, miss), _KEPT_GAIN * length * curved
            if not (poor := gain < least - noise).any():
                break
            length[poor] *= _CUT
        return Proposal(direction, np.maximum(gain, least), curved)


def _signed_power(x: Array, power: float) -> Array:
    return np.copysign(np.abs(x) ** power, x)


class _Coupled(Rule):
    """A full quadratic leaves y unbounded too, and takes the single solver's step."""

    def _step(self, hessian: Covariances, y: Array, miss: Array) -> Proposal:
        low = -miss.T
        assert isinstance(hessian, Formed)
        step = minimise_model(self.penalty, hessian.matrices.T, y.T, low, low)
        gain = np.vecdot(step.direction, step.fall) + step.gain
        return Proposal(batch_last(step.direction), gain, gain)
