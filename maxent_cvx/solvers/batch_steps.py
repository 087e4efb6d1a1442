"""Newton steps for a batch, by the shape of the region in which the multipliers lie.

`newton_step` minimises its model exactly, in a number of rounds that differs from problem to
problem, and a batch waits for the slowest. For a box or a Euclidean ball, the rules here carry
the region's own multipliers from step to step instead, and factor one matrix a step.
Vectors have shape (m, n), with the batch last.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from .. import curvature
from ..inputs import Array, Mask
from ..matrix import Matrix
from ..terms import Terms
from .batch_curvature import Covariances, batch_last, dot
from .newton import damping_metric
from .step import newton_step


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

    def __init__(self, terms: Terms, miss: Array) -> None:
        self.terms = terms
        self.ridge: Any = 0.0 if terms.ridge is None else terms.ridge[:, None]
        self.state = self._opening(miss)

    def _opening(self, miss: Array) -> Array:
        return np.zeros(miss.shape[1])

    @abstractmethod
    def propose(self, hessian: Covariances, y: Array, miss: Array) -> Proposal:
        """The step from ``y``, where ``miss`` is ``A w - b``."""

    def taken(self, share: Array) -> None:  # noqa: B027
        """Note the share of each proposal that the line search took."""

    def keep(self, problems: Mask) -> None:
        """Forget the other problems."""
        self.state = self.state.compress(problems, axis=-1)


def rule_for(terms: Terms) -> type[Rule]:
    """The fastest rule for one soft block of equalities."""
    if terms.couplings or any(ball.p != 2 for _, ball in terms.balls):
        return _Proximal
    if terms.balls:
        return _Ball
    return _Free if terms.cap is None else _Box


def needs_dense(terms: Terms) -> bool:
    """Whether each step forms an m x m matrix, however few the outcomes."""
    return rule_for(terms) is _Proximal


def _metric(hessian: Covariances, miss: Array) -> Array:
    return damping_metric(hessian.variance, miss, miss, miss, Matrix.rounding)


class _Free(Rule):
    """A diagonal quadratic leaves y unbounded, so this is Newton's plain step."""

    def propose(self, hessian: Covariances, y: Array, miss: Array) -> Proposal:
        pull = miss - self.ridge * y
        direction = hessian.inverse(self.ridge + hessian.least_damping * hessian.variance)(pull)
        gain = dot(direction, pull)
        return Proposal(direction, gain - dot(direction, self.ridge * direction) / 2, gain)


class _Box(Rule):
    """Mehrotra's predictor and corrector on ``|y| <= cap``.

    The state holds the slack and the price of each upper and lower bound.
    """

    _SIDES = np.array([1.0, -1.0])[:, None, None]

    def _opening(self, miss: Array) -> Array:
        assert self.terms.cap is not None
        self.cap = cap = self.terms.cap[:, None]
        floor = (np.abs(miss * cap).mean(axis=0) + 1e-12) / cap
        return np.stack(np.broadcast_arrays(cap, np.maximum(self._SIDES * miss, 0) + floor))

    def propose(self, hessian: Covariances, y: Array, miss: Array) -> Proposal:
        slack, price = self.state
        gap = _recentred(slack, price)
        stiffness, pull = price / slack, miss - self.ridge * y
        diagonal = stiffness[0] + stiffness[1] + self.ridge
        inverse = hessian.inverse(diagonal + hessian.least_damping * hessian.variance)

        # The predictor aims at slack * price = 0. How near it gets sets the corrector's aim.
        used = self._SIDES * inverse(pull)
        rise = np.maximum(stiffness * used - price, -price)
        used *= _longest(used / slack, 1.0)
        left = _total(slack - used, price + rise) / gap
        aim = (gap * np.clip(left * left, 1e-8, 1) / (2 * len(y)) + used * rise) / slack

        direction = inverse(pull - aim[0] + aim[1])
        used = self._SIDES * direction
        inside = 1 - np.clip(gap, 1e-8, 0.005)
        length = _longest(used / slack, inside)
        rise = np.maximum(aim + stiffness * used - price, -inside * price)
        self.change = np.stack([used * -length, rise])
        curved = dot(direction, hessian.times(direction))
        allowance = length * (curved + dot(direction, diagonal * direction))
        return Proposal(direction * length, allowance, curved + _total(*self.state + self.change))

    def taken(self, share: Array) -> None:
        self.state += share * self.change


def _total(slack: Array, price: Array) -> Array:
    return np.asarray(np.einsum("sin,sin->n", slack, price))


def _recentred(slack: Array, price: Array) -> Array:
    """The duality gap. Prices far below their share of it would jam later steps, and are raised."""
    gap = _total(slack, price)
    np.maximum(price, 0.05 / slack.shape[1] * gap / slack, out=price)
    return gap


def _longest(spent: Array, inside: Any) -> Array:
    """The greatest share of a step, up to 1, that spends at most ``inside`` of anything."""
    return np.asarray(inside / np.maximum(spent.max(axis=(0, 1)), inside))


class _Ball(Rule):
    """A trust-region step on ``||y / reach|| <= 1``. The state is the price of that bound."""

    def _opening(self, miss: Array) -> Array:
        block, ball = self.terms.balls[0]
        self.reach = np.reshape(block.sigma * ball.row_weights, (-1, 1))
        return np.full(miss.shape[1], np.nan)

    def propose(self, hessian: Covariances, y: Array, miss: Array) -> Proposal:
        reach, price, bend = self.reach, self.state, self.reach**-2
        if not y.any():
            # The price if the miss were an eigenvector.
            pull = miss * reach
            size = dot(pull, pull) + 1e-280
            guess = np.sqrt(size) - dot(pull * reach, hessian.times(pull * reach)) / size
            price = np.maximum(guess, 0.1 * np.sqrt(size))
        inverse = hessian.inverse(price * bend + hessian.least_damping * _metric(hessian, miss))
        # A step can be smaller than the rounding in y, so the radius is followed by its changes.
        spare = 1 - dot(y, y * bend)
        spare *= spare > 1e-14

        def beyond(move: Array) -> tuple[Array, Array]:
            radius = np.sqrt(dot(y + move, (y + move) * bend) + 1e-280)
            return radius, (dot(move, (2 * y + move) * bend) - spare) / (radius + 1)

        direction = inverse(miss - price * bend * y)
        # One Newton step on 1 / radius, which is nearly linear in the price, and its effect.
        point, (radius, excess) = y + direction, beyond(direction)
        fall = inverse(point * bend)
        rate = dot(fall, point * bend) / radius**2 + 1e-280
        rise = np.maximum(excess / rate, -price)
        shrink = 1 / (1 + rise * rate)
        direction -= rise * shrink * (rate * point + shrink * (fall - rate * point))
        self.state = price + rise
        radius, excess = beyond(direction)
        direction -= (y + direction) * (excess / radius * ((self.state > 0) | (excess > 0)))
        gain = dot(direction, miss)
        curved = dot(direction, hessian.times(direction) + self.state * bend * direction)
        # While the price is far out the move may not descend. Then only the price moves.
        error = curved + (rise * rate) ** 2
        useful = (gain > 0.25 * curved) | (curved < 1e-10)
        return Proposal(
            np.where(useful, direction, 0.0), np.maximum(gain, curved / 2) * useful, error
        )


class _Proximal(Rule):
    """The single solver's step, for any other region. The state is the damping."""

    def propose(self, hessian: Covariances, y: Array, miss: Array) -> Proposal:
        damping = np.maximum(self.state, 1e-12)
        model = curvature.plus(hessian.dense(), (damping * _metric(hessian, miss)).T)
        low = -miss.T
        step = newton_step(self.terms, model, y.T, low, low)
        assert step is not None
        # Damping makes a model easier to minimise.
        self.state = np.where(step.settled, damping / 10, np.maximum(10 * damping, 1e-2))
        curved = np.vecdot(step.direction, step.fall)
        return Proposal(batch_last(step.direction), curved + step.gain, curved)
