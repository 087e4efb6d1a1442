"""Newton steps for a batch, by the shape of the region in which the multipliers lie.

`newton_step` minimises its model exactly, in a number of rounds that differs from problem to
problem, and a batch waits for the slowest. The rules here factor one matrix a step instead,
and let the region's own multipliers converge along with y.
Vectors have shape (m, n), with the batch last.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._base.inputs import EPS, Array, Mask
from ..._linalg.operator import Matrix
from ..._model.penalty import Penalty
from ..._model.projections import dual_exponent, norm
from ..newton import LEAST_DAMPING, damping_metric
from ..step import newton_step
from .hessians import Covariances, Formed, batch_last, dot

# A norm this near one differs from it by rounding, which a step must not chase.
_ON_THE_EDGE = 1e-14
_TINY = 1e-280
_SIDES = np.array([1.0, -1.0])[:, None, None]
# From the price that each side aims at, to the move in y and the slack that it uses up.
_Newton = Callable[[Array], tuple[Array, Array]]


class Proposal(NamedTuple):
    """A move in y for each problem.

    ``allowance`` is the first-order gain that pays for the dual's curvature along the move.
    ``error`` estimates how far the end of the move is from passing the certificate.
    """

    direction: Array
    allowance: Array
    error: Array


class Rule(ABC):
    """How to step. The first axes of ``state`` are the rule's own, and its last is the batch."""

    state: Array

    def __init__(self, terms: Penalty, miss: Array) -> None:
        self.terms = terms
        self.ridge: Any = 0.0 if terms.ridge is None else terms.ridge[:, None]
        # The extent of the region along each axis.
        reach = [block.sigma * ball.row_weights for block, ball in terms.balls] or terms.cap
        self.reach = np.reshape(np.inf if reach is None else reach, (-1, 1))
        self.state = self._opening(miss)

    def _opening(self, miss: Array) -> Array:
        return np.zeros(miss.shape[1])

    @abstractmethod
    def propose(self, hessian: Covariances, y: Array, miss: Array) -> Proposal:
        """The step from ``y``, where ``miss`` is ``A w - b``."""

    def taken(self, share: Array, y: Array) -> Array:
        """Note the share of each proposal that led to ``y``, and give the y to go on from."""
        return y

    def keep(self, problems: Mask) -> None:
        """Forget the other problems."""
        self.state = self.state.compress(problems, axis=-1)


def rule_for(terms: Penalty) -> type[Rule]:
    """The fastest rule for one soft block of equalities."""
    if terms.balls:
        return {2.0: _Ball, np.inf: _Diamond}.get(terms.balls[0][1].p, _Curved)
    if terms.cap is not None:
        return _Box
    return _Coupled if terms.couplings else _Free


def _metric(hessian: Covariances, miss: Array) -> Array:
    return damping_metric(hessian.variance, miss, miss, miss, Matrix.rounding)


class _Free(Rule):
    """A diagonal quadratic leaves y unbounded, so this is Newton's plain step."""

    def propose(self, hessian: Covariances, y: Array, miss: Array) -> Proposal:
        pull = miss - self.ridge * y
        direction = hessian.inverse(self.ridge)(pull)
        gain = dot(direction, pull)
        return Proposal(direction, gain - dot(direction, self.ridge * direction) / 2, gain)


class _Interior(Rule):
    """Mehrotra's predictor and corrector on a region with two flat sides to each row.

    The state holds the slack and the price of each side.
    """

    @abstractmethod
    def _newton(self, hessian: Covariances, y: Array, miss: Array, stiffness: Array) -> _Newton:
        """Factor the step's equations, in which ``stiffness`` is price over slack."""

    def propose(self, hessian: Covariances, y: Array, miss: Array) -> Proposal:
        slack, price = self.state
        gap, sides = _total(slack, price), 2 * len(y)
        # A price far below its share of the gap would jam later steps.
        np.maximum(price, 0.1 / sides * gap / slack, out=price)
        stiffness = price / slack
        newton = self._newton(hessian, y, miss, stiffness)

        # The predictor aims at slack * price = 0. How near it gets sets the corrector's aim.
        _, used = newton(np.zeros((2, 1, 1)))
        rise = np.maximum(stiffness * used - price, -price)
        used *= 1 / np.maximum((used / slack).max(axis=(0, 1)), 1)
        left = _total(slack - used, price + rise) / gap
        aim = (gap / sides * np.clip(left * left, 1e-8, 1) + used * rise) / slack

        direction, used = newton(aim)
        inside, pushed = 1 - np.clip(gap, 1e-8, 0.005), stiffness * used
        length = inside / np.maximum((used / slack).max(axis=(0, 1)), inside)
        self.change = np.stack([used * -length, np.maximum(aim + pushed - price, -inside * price)])
        curved = dot(direction, hessian.times(direction) + self.ridge * direction)
        error = curved + _total(*self.state + self.change)
        return Proposal(direction * length, length * (curved + _total(used, pushed)), error)

    def taken(self, share: Array, y: Array) -> Array:
        self.state += share * self.change
        return y


def _total(slack: Array, price: Array) -> Array:
    return np.asarray(np.einsum("sin,sin->n", slack, price))


class _Box(_Interior):
    """The region ``|y| <= cap``, whose slacks are ``cap - y`` and ``cap + y``."""

    def _opening(self, miss: Array) -> Array:
        floor = (np.abs(miss * self.reach).mean(axis=0) + 1e-12) / self.reach
        return np.stack(np.broadcast_arrays(self.reach, np.maximum(_SIDES * miss, 0) + floor))

    def _newton(self, hessian: Covariances, y: Array, miss: Array, stiffness: Array) -> _Newton:
        inverse = hessian.inverse(stiffness[0] + stiffness[1] + self.ridge)
        pull = miss - self.ridge * y

        def newton(aim: Array) -> tuple[Array, Array]:
            direction = inverse(pull - aim[0] + aim[1])
            return direction, _SIDES * direction

        return newton


class _Diamond(_Interior):
    """The region ``||y / reach||_1 <= 1``, as the difference of two slacks that sum to one."""

    def _opening(self, miss: Array) -> Array:
        pull = miss * self.reach
        price = 2 * np.abs(pull).max(axis=0) + 1e-12 - _SIDES * pull
        return np.stack(np.broadcast_arrays(0.5 / len(miss), price))

    def _newton(self, hessian: Covariances, y: Array, miss: Array, stiffness: Array) -> _Newton:
        # Each row's two sides are eliminated, which leaves y and the price of the sum.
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

    def taken(self, share: Array, y: Array) -> Array:
        # Where both slacks have vanished, all that is left of y is the rounding in its steps.
        return np.asarray(super().taken(share, y) * (self.state[0].sum(axis=0) > EPS))


class _Ball(Rule):
    """A trust-region step on ``||y / reach|| <= 1``. The state is the price of that bound."""

    _priced = False

    def propose(self, hessian: Covariances, y: Array, miss: Array) -> Proposal:
        reach, price, bend = self.reach, self.state, self.reach**-2
        if not self._priced:
            # The price if the miss were an eigenvector.
            pull = miss * reach
            size = dot(pull, pull) + _TINY
            guess = np.sqrt(size) - dot(pull * reach, hessian.times(pull * reach)) / size
            price, self._priced = np.maximum(guess, 0.1 * np.sqrt(size)), True
        inverse = hessian.inverse(price * bend + LEAST_DAMPING * _metric(hessian, miss))
        # A step can be smaller than the rounding in y, so the radius is followed by its changes.
        spare = 1 - dot(y, y * bend)
        spare *= spare > _ON_THE_EDGE

        def beyond(move: Array) -> tuple[Array, Array]:
            radius = np.sqrt(dot(y + move, (y + move) * bend) + _TINY)
            return radius, (dot(move, (2 * y + move) * bend) - spare) / (radius + 1)

        direction = inverse(miss - price * bend * y)
        # One Newton step on 1 / radius, which is nearly linear in the price, and its effect.
        point, (radius, excess) = y + direction, beyond(direction)
        fall = inverse(point * bend)
        rate = dot(fall, point * bend) / radius**2 + _TINY
        rise = np.maximum(excess / rate, -price)
        shrink = 1 / (1 + rise * rate)
        direction -= rise * shrink * (rate * point + shrink * (fall - rate * point))
        self.state = price + rise
        radius, excess = beyond(direction)
        direction -= (y + direction) * (excess / radius * ((self.state > 0) | (excess > 0)))
        gain = dot(direction, miss)
        curved = dot(direction, hessian.times(direction) + self.state * bend * direction)
        error = curved + (rise * rate) ** 2
        # While the price is far out the move may not descend. Then only the price moves.
        useful = (gain > 0.25 * curved) | (curved < 1e-10)
        return Proposal(
            np.where(useful, direction, 0.0), np.maximum(gain, curved / 2) * useful, error
        )


class _Curved(Rule):
    """Sequential quadratic programming on ``||y / reach||_d <= 1``, for any other d."""

    def propose(self, hessian: Covariances, y: Array, miss: Array) -> Proposal:
        p, reach = self.terms.balls[0][1].p, self.reach
        d, at, price = dual_exponent(p), y / reach, norm((miss * reach).T, p) + _TINY
        # The surface's curvature vanishes or blows up near an axis. A secant, from here to the
        # point whose normal is the miss, does neither, and ends as the tangent.
        normal, wanted = _signed_power(at, d - 1), miss * reach / price
        chord = _signed_power(wanted, p - 1) - at
        tangent = (d - 1) * np.abs(at) ** (d - 2)
        bend = np.where(np.abs(chord) > 1e-7 * np.abs(at), (wanted - normal) / chord, tangent)
        bend = price * np.clip(bend, 1e-12, 1e12) / reach**2
        inverse = hessian.inverse(bend + LEAST_DAMPING * _metric(hessian, miss))

        def beyond(point: Array) -> Array:
            excess = norm((point / reach).T, d) - 1
            return np.asarray(excess * (np.abs(excess) > _ON_THE_EDGE))

        normal, excess = normal / reach, beyond(y)
        move, fall = inverse(miss - price * normal), inverse(normal)
        overshoot = dot(normal, move) + excess * (1 + excess) ** (d - 1)
        move -= np.maximum(overshoot / (dot(normal, fall) + _TINY), -price) * fall
        curved = dot(move, hessian.times(move) + bend * move)
        # Coming back into the region loses some of the gain: cut the move until it is a small part.
        share, noise = np.ones_like(price), _ON_THE_EDGE * price
        for _ in range(12):
            excess = np.maximum(beyond(y + share * move), 0)
            direction = share * move - (y + share * move) * (excess / (1 + excess))
            gain, least = dot(direction, miss), 0.3 * share * curved
            if not (poor := gain < least - noise).any():
                break
            share[poor] *= 0.4
        return Proposal(direction, np.maximum(gain, least), curved)


def _signed_power(x: Array, power: float) -> Array:
    return np.copysign(np.abs(x) ** power, x)


class _Coupled(Rule):
    """A full quadratic leaves y unbounded too, and takes the single solver's step."""

    def propose(self, hessian: Covariances, y: Array, miss: Array) -> Proposal:
        low = -miss.T
        assert isinstance(hessian, Formed)
        step = newton_step(self.terms, hessian.matrices.T, y.T, low, low)
        gain = np.vecdot(step.direction, step.fall) + step.gain
        return Proposal(batch_last(step.direction), gain, gain)
