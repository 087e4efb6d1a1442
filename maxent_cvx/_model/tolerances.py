"""The residuals that ``.within`` allows, for each built-in distortion.

In the dual, a tolerance adds its support function: the greatest ``y @ r`` over those residuals.
By Moreau's identity, its proximal map is what projecting onto them leaves over.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.inputs import EPS, Array
from .projections import dual_exponent, norm, project

# Bisection alone would reach any float64 in fewer steps than this.
_MOST_ROOT_STEPS = 200


class Tolerance(ABC):
    """The set ``D(r) <= radius``."""

    @abstractmethod
    def support(self, y: Array) -> Any:
        """The greatest ``y @ r`` over the set."""

    @abstractmethod
    def sigma(self, y: Array) -> float:
        """The multiplier of ``D(r) <= radius`` that goes with ``y``."""


class SeparableTolerance(Tolerance):
    """A set that is symmetric in each row's sign, so its map can follow that of the bounds."""

    @abstractmethod
    def prox(self, y: Array, metric: Array) -> tuple[Array, Array, Array]:
        """The proximal point, and its Jacobian as ``diag(slope) + outer(normal, normal)``."""


@dataclass(frozen=True, eq=False)
class NormBall(SeparableTolerance):
    """``||weights * r||_p <= radius``. ``slope`` is that of D in this norm, at the edge."""

    p: float
    weights: Any
    radius: float
    slope: float = 1.0

    def support(self, y: Array) -> Any:
        return self.radius * norm(y / self.weights, dual_exponent(self.p))

    def sigma(self, y: Array) -> float:
        return float(self.support(y)) / self.radius / self.slope

    def prox(self, y: Array, metric: Array) -> tuple[Array, Array, Array]:
        reach = self.radius / self.weights
        point = y * metric / reach
        inside, slope, normal = project(point, reach**2 / metric, self.p)
        return (point - inside) * reach / metric, 1 - slope, normal


@dataclass(frozen=True)
class HuberBall(SeparableTolerance):
    """``Huber(delta) <= radius``."""

    delta: float
    radius: float

    def support(self, y: Array) -> Any:
        sigma = self._sigmas(y)
        return sigma * self.radius + np.vecdot(y, y) / (2 * sigma + (sigma == 0))

    def sigma(self, y: Array) -> float:
        return float(self._sigmas(y))

    def _sigmas(self, y: Array) -> Any:
        return np.maximum(norm(y, 2) / math.sqrt(2 * self.radius), norm(y, np.inf) / self.delta)

    def prox(self, y: Array, metric: Array) -> tuple[Array, Array, Array]:
        size, delta = np.abs(y) * metric, self.delta

        def shrunk(sigma: float) -> tuple[float, float, Any]:
            stiffness = 1 + sigma * metric
            gradient = np.minimum(size / stiffness, delta)
            give = np.where(gradient < delta, 1 / stiffness, 1.0)
            r = np.maximum(gradient, size - sigma * metric * delta)
            value, fall = gradient @ (r - gradient / 2), (give * metric * gradient) @ gradient
            return value, fall, (gradient, give, fall)

        sigma, (gradient, give, fall) = _multiplier(shrunk, self.radius, self.sigma(y))
        if not sigma:
            return np.zeros_like(y), np.zeros_like(y), np.zeros_like(y)
        normal = give * gradient * np.sqrt(metric / fall)
        return np.copysign(sigma * gradient, y), 1 - give, np.copysign(normal, y)


@dataclass(frozen=True, eq=False)
class Ellipsoid(Tolerance):
    """``r' inv(cov) r / 2 <= radius``. It ties the rows, so its map takes in the bounds."""

    cov: Array
    radius: float

    def support(self, y: Array) -> Any:
        return np.sqrt(2 * self.radius * np.maximum(np.vecdot(y @ self.cov, y), 0))

    def sigma(self, y: Array) -> float:
        return float(self.support(y)) / (2 * self.radius)

    def prox(self, y: Array, low: Array, high: Array, metric: Array) -> tuple[Array, Array]:
        """The move to the proximal point, and the Jacobian."""
        unit = np.sqrt(self.cov.diagonal())
        correlation, stiffness = self.cov / unit / unit[:, None], metric / unit**2
        least, most = (metric * y - high) / unit, (metric * y - low) / unit
        sides = np.sign(np.clip(0, least, most))

        def shrunk(sigma: float) -> tuple[float, float, Any]:
            nonlocal sides
            system = correlation + np.diag(sigma * stiffness)
            x, inverse, sides = least_in_box(system, least, most, sides)
            normal = inverse @ (correlation @ x)
            fall = normal @ (stiffness * x)
            return float(x @ correlation @ x) / 2, fall, (x, inverse, normal, fall)

        above = self.sigma(np.abs(np.clip(0, least, most)) * unit / metric)
        sigma, (x, inverse, normal, fall) = _multiplier(shrunk, self.radius, above)
        if not sigma:
            return -y, np.zeros_like(inverse)
        root = np.sqrt(stiffness)
        jacobian = (sigma * inverse + np.outer(normal, normal / fall)) * root * root[:, None]
        return sigma * x / unit - y, jacobian


def least_in_box(
    system: Array, least: Array, most: Array, sides: Array
) -> tuple[Array, Array, Array]:
    """Minimise ``r' inv(system) r`` over a box, given a guess at the sides that bind.

    Returns ``x = inv(system) r``, the inverse on the rows that bind, and their sides.
    """

    def on(sides: Array) -> tuple[Array, Array, Array]:
        binding = (sides != 0) | (least == most)
        inverse, square = np.zeros_like(system), np.ix_(binding, binding)
        inverse[square] = np.linalg.inv(system[square])
        return inverse @ np.where(binding, np.where(sides < 0, most, least), 0), inverse, sides

    guess = on(sides)
    r, loose = system @ guess[0], least < most
    if np.where(sides == 0, (least <= r) & (r <= most), guess[0] * sides >= 0)[loose].all():
        return guess
    from scipy.optimize import lsq_linear

    unit = np.sqrt(system.diagonal())
    whitener = np.linalg.inv(np.linalg.cholesky(system / unit / unit[:, None]))
    unit = unit * (np.abs(np.clip(0, least, most) / unit).max() or 1.0)
    low, high = least / unit, most / unit
    # Seen from far away, rounding can close a narrow interval.
    if not (loose := low < high).any() or not np.isfinite(unit).all():
        return guess
    fixed = whitener[:, ~loose] @ low[~loose]
    fit = lsq_linear(whitener[:, loose], -fixed, (low[loose], high[loose]), "bvls", 1e-15)
    sides = np.ones_like(sides)
    sides[loose] = -fit.active_mask
    return on(sides)


def _multiplier(
    shrunk: Callable[[float], tuple[float, float, Any]], radius: float, guess: float
) -> tuple[float, Any]:
    """The sigma at which a penalty shrinks D to the radius, and what ``shrunk`` found there.

    ``shrunk`` gives D and minus its derivative in sigma. As for a trust region, Newton's method
    runs on ``D**-0.5``, which is nearly linear.
    """
    sigma, below, above = 0.0, 0.0, math.inf
    for _ in range(_MOST_ROOT_STEPS):
        value, fall, found = shrunk(sigma)
        if value <= radius and not sigma:
            break
        below, above = (sigma, above) if value > radius else (below, sigma)
        step = 2 * value * (math.sqrt(value / radius) - 1) / fall if fall > 0 else math.nan
        if abs(value / radius - 1) <= 4 * EPS or not above - below > 4 * EPS * sigma:
            break
        if abs(step) <= 4 * EPS * sigma:
            break
        inside = below < sigma + step < above
        sigma = sigma + step if inside else (below + min(above, 4 * max(guess, below))) / 2
    return sigma, found
