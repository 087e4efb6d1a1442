"""Any divergence, within any bounds, with a total that is one or free."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._base.inputs import Array, Mask
from ..._linalg.operator import Operator
from ..divergences import ChiSquared, Divergence
from .base import (
    LOG_LINK,
    NormalCone,
    Objective,
    Rebuilt,
    Tilt,
    falling_root,
    merged_logs,
    weighted_tilt,
)
from .region import Region
from .softmax import LEAST_FLOAT

if TYPE_CHECKING:
    import cvxpy as cp

# A weight this near its bound, in relative terms, is on it: a hundred times the default tol.
_AT_BOUND = 1e-7
# Limits on ratios that were multiplied by q and divided again agree to this.
_SAME_RATIO = 1e-12
# The distances to a bound's kink that are searched, and the halvings that reach float64's digits.
_KINK_RANGE, _HALVINGS = 1e12, 60
# Up to here exp(-zeta) can multiply the weights: any that underflowed would stay below 1e-200.
_SMALL_ZETA = 200


@dataclass(frozen=True, eq=False)
class Separable(Objective):
    """``sum(q * phi(w / q))`` over ``lower <= w <= upper``, which lie within phi's domain.

    Bounds wrap any phi: each weight is ``q * ratio(s)``, clipped. Here s is minus the score.
    """

    divergence: Divergence
    log_prior: Array
    lower: Array
    upper: Array
    fixed_mass: bool

    is_entropy = False

    @property
    def k(self) -> int:  # type: ignore[override]
        return self.log_prior.size

    @property
    def log_q(self) -> Array:
        return self.log_prior

    @cached_property
    def prior(self) -> Array:
        return np.exp(self.log_prior)

    @cached_property
    def region(self) -> Region:
        return Region(self.lower, self.upper, self.fixed_mass)

    @cached_property
    def support(self) -> Mask | None:
        allowed = (self.lower != 0) | (self.upper != 0)
        return None if allowed.all() else allowed

    @cached_property
    def _domain(self) -> tuple[Array, Array]:
        return in_weights((self.divergence.lower, self.divergence.upper), self.log_prior)

    @cached_property
    def _clipped(self) -> bool:
        """Whether some bound is tighter than the domain."""
        low, high = self._domain
        return bool((self.region.movable & ((self.lower > low) | (self.upper < high))).any())

    @property
    def formula(self) -> str:
        weights = f"q·{self.divergence!r}.ratio({'−ζ ' * self.fixed_mass}−Aᵀy)"
        return f"w = clip({weights}, lower, upper)" if self._clipped else f"w = {weights}"

    # Each outcome's share of the problem. A prior of zero has bounds of zero.

    def _unclipped(self, s: Array) -> Callable[[float], Array]:
        """The weights at ``s - zeta``, as a function of zeta."""
        q, ratio = self.prior, self.divergence.ratio
        return lambda zeta: np.where(q > 0, q * ratio(s - zeta), 0.0)

    def _slopes(self, s: Array, zeta: float, weights: Array, free: Mask) -> Array:
        return np.where(free, self.prior * self.divergence.curvature(s - zeta), 0.0)

    def _ratios(self, weights: Array) -> Array:
        ratios = np.divide(weights, self.prior, out=np.ones(self.k), where=self.prior > 0)
        return np.clip(ratios, self.divergence.lower, self.divergence.upper, out=ratios)

    def _value(self, weights: Array) -> float:
        return float(self.prior @ self.divergence.value(self._ratios(weights)))

    def _first_zeta(self, s: Array) -> float:
        """A start for the constant that, taken from s, makes the weights add up to one."""
        return float(self.prior @ s)

    def _cost(self, w: cp.Expression, kept: Any, scale: float | None) -> cp.Expression:
        return self.divergence.expression(w, self.prior[kept] * (scale or 1))

    def _normalised(self, s: Array) -> tuple[float, Array, Array]:
        """The zeta that gives the right total, the weights, and the rates at which they rise.

        That zeta is taken from s, in place.
        """
        s -= (shift := self._first_zeta(s) if self.fixed_mass else 0.0)
        unclipped_at, weights, rates = self._unclipped(s), np.empty(self.k), s

        def surplus(zeta: float) -> tuple[float, float]:
            nonlocal rates
            unclipped = unclipped_at(zeta)
            np.minimum(np.maximum(unclipped, self.lower, out=weights), self.upper, out=weights)
            rates = self._slopes(s, zeta, weights, (unclipped == weights) & self.region.movable)
            excess, rate = self.fixed_mass and weights.sum() - 1, rates.sum()
            # Newton's step on the log of the free mass, which is exact for the exponential form.
            if abs(step := excess / rate) < 1 and math.isfinite(rate):
                return excess, -math.log1p(-step)
            return excess, (step if 0 < rate < math.inf else math.nan)

        s -= (zeta := falling_root(surplus, 0.0))
        return shift + zeta, weights, rates

    def tilt(self, A: Operator, y: Array, order: int) -> Tilt:
        zeta, weights, rates = self._normalised(s := A.rmatvec(-y))
        # With the total's own term, rounding in the total barely moves the value.
        value = zeta + float(s @ weights) - self._value(weights)
        return weighted_tilt(self, A, order, value, weights, rates)

    def model(self, w: cp.Expression, scale: float | None) -> tuple[cp.Expression, list[Any]]:
        kept = slice(None) if self.support is None else np.flatnonzero(self.support)
        constraints = []
        if scale is None and self.support is not None:
            w, constraints = w[kept], [w[np.flatnonzero(~self.support)] == 0]
        for sign, bound in ((-1, self.lower[kept]), (1, self.upper[kept])):
            # The cones of the exponential form keep w from falling below zero.
            stated = np.isfinite(bound) & ((bound != 0) | (not self.divergence.exponential))
            if stated.any():
                some = w if stated.all() else w[np.flatnonzero(stated)]
                limit = bound[stated] * (scale or 1)
                constraints.append(some <= limit if sign > 0 else some >= limit)
        return self._cost(w, kept, scale), constraints

    def for_feasibility(self) -> Objective:
        if self._finite_at(self.lower) and self._finite_at(self.upper):
            return self
        return replace(self, divergence=ChiSquared(signed=self.region.signed))

    def _finite_at(self, weights: Array) -> bool:
        with np.errstate(all="ignore"):
            return math.isfinite(self._value(np.where(np.isinf(weights), self.prior, weights)))

    def clearance(self, weights: Array) -> Array:
        low, high = self._domain
        return np.asarray(np.minimum(weights - low, high - weights) / (np.abs(weights).sum() or 1))

    def rebuilt(self, scores: Array, weights: Array, mean_score: Any) -> Rebuilt:
        s, weights = -np.asarray(scores), np.asarray(weights)
        zeta, form, rates = self._normalised(s)
        value = self._value(weights)
        gap = abs(value - self._value(form) - s @ (weights - form)) + self._fenchel_gap(
            s, rates > 0
        )
        excess = np.abs(weights - np.clip(weights, self.lower, self.upper)).sum()
        mass = np.abs(weights).sum() or LEAST_FLOAT
        return Rebuilt(np.abs(weights - form).sum(), excess, value, gap, zeta, mass)

    def _fenchel_gap(self, s: Array, free: Mask) -> float:
        """Hold the divergence's three descriptions of itself against each other."""
        phi, s = self.divergence, s[free]
        t = phi.ratio(s)
        return float(self.prior[free] @ np.abs(phi.value(t) + phi.conjugate(s) - s * t))

    @property
    def steep(self) -> bool:
        return all(self.divergence._steep)

    def at_ends(self, low: Mask, high: Mask) -> Mask:
        low, high = low & (self.lower == self._domain[0]), high & (self.upper == self._domain[1])
        return np.asarray((low | high) & self.region.movable)

    def on_face(self, low: Mask, high: Mask) -> Objective | None:
        lower, upper = np.where(high, self.upper, self.lower), np.where(low, self.lower, self.upper)
        fixed = np.where(low | high, lower, self.prior)
        return replace(self, lower=lower, upper=upper) if self._finite_at(fixed) else None

    def _at_bounds(self, weights: Array) -> tuple[Mask, Mask]:
        """The weights that a bound, and not the formula, holds in place."""
        lowest = weights - self.lower <= _AT_BOUND * np.abs(self.lower)
        highest = self.upper - weights <= _AT_BOUND * np.abs(self.upper)
        return lowest & (self.lower > -np.inf), highest & (self.upper < np.inf)

    def rates(self, scores: Array, weights: Array, tol: float) -> Array:
        return self._slopes(-scores, 0.0, weights, ~np.logical_or(*self._at_bounds(weights)))

    def normal_cone(self, scores: Array, weights: Array, tol: float) -> NormalCone:
        lowest, highest = self._at_bounds(weights)
        near, far = np.full(self.k, 1 / _KINK_RANGE), np.full(self.k, _KINK_RANGE)
        for _ in range(_HALVINGS if (lowest ^ highest).any() else 0):
            middle = np.sqrt(near * far)
            moved = self._unclipped(np.where(lowest, middle, -middle) - scores)(0.0)
            held = np.where(lowest, moved <= self.lower, moved >= self.upper)
            near, far = np.where(held, middle, near), np.where(held, far, middle)
        free = ~self.region.movable
        fall = np.where(highest | free, np.inf, np.where(lowest, near, 0))
        return NormalCone(fall, np.where(lowest | free, np.inf, np.where(highest, near, 0)))

    @cached_property
    def _ratio_limits(self) -> tuple[Array, Array]:
        q = self.prior[self.prior > 0]
        return self.lower[self.prior > 0] / q, self.upper[self.prior > 0] / q

    @property
    def _shared_limits(self) -> tuple[float, float] | None:
        """The one interval that bounds every ``w / q``, if there is one."""
        lower, upper = self._ratio_limits
        same = all(np.allclose(ends, ends[0], _SAME_RATIO, 0) for ends in (lower, upper))
        return (float(lower.max()), float(upper.min())) if same else None

    def ratios(self, scores: Array) -> Array:
        if (limits := self._shared_limits) is None:
            raise ValueError(
                "The bounds on w / q differ between outcomes, so those of a new outcome are "
                "unknown. Use one pair of ratio_bounds, or solve again with the new outcomes "
                "included."
            )
        ratios = np.clip(self.divergence.ratio(-scores), *limits)
        return np.where(np.isinf(ratios) & (not self.divergence.exponential), np.nan, ratios)

    def ratio_bound(self, gap: float) -> float:
        lower, upper = self._ratio_limits
        if self.fixed_mass:
            upper = np.minimum(upper, 1 / self.prior[self.prior > 0])
        return float(upper.max() / lower.min()) if lower.min() > 0 else math.inf

    def merged(self, cells: Any) -> Objective:
        lower, upper = np.bincount(cells, self.lower), np.bincount(cells, self.upper)
        return replace(self, log_prior=merged_logs(self.log_prior, cells), lower=lower, upper=upper)


class Exponential(Separable):
    """Relative entropy, worked in logarithms so that a prior may be too small for a float."""

    is_entropy = True
    link = LOG_LINK

    @property
    def formula(self) -> str:
        weights = f"{'c·' * self.fixed_mass}q·exp(−Aᵀy)"
        return f"w = clip({weights}, lower, upper)" if self._clipped else f"w = {weights}"

    @cached_property
    def _finite_log_prior(self) -> Array:
        return np.where(self.log_prior > -np.inf, self.log_prior, 0.0)

    def _unclipped(self, s: Array) -> Callable[[float], Array]:
        logs = self.log_prior + s
        known = np.exp(logs)
        return lambda zeta: (
            known * math.exp(-zeta) if abs(zeta) < _SMALL_ZETA else np.exp(logs - zeta)
        )

    def _slopes(self, s: Array, zeta: float, weights: Array, free: Mask) -> Array:
        return weights * free

    def _value(self, weights: Array) -> float:
        logs = np.log(logs := np.maximum(weights, LEAST_FLOAT), out=logs)
        logs -= self._finite_log_prior
        return float(weights @ logs - weights.sum() + self.prior.sum())

    def _first_zeta(self, s: Array) -> float:
        logs = self.log_prior + s
        if self.support is not None:
            logs = logs[self.support]
        logs -= (peak := logs.max())
        return float(peak + np.log(np.exp(logs, out=logs).sum()))

    def _cost(self, w: cp.Expression, kept: Any, scale: float | None) -> cp.Expression:
        import cvxpy as cp

        if scale is None:
            return (
                cp.sum(cp.kl_div(w, self.prior[kept])) + self.prior.sum() - self.prior[kept].sum()
            )
        return -cp.sum(cp.entr(w)) - (self.log_prior[kept] + math.log(scale) + 1) @ w

    def _fenchel_gap(self, s: Array, free: Mask) -> float:
        """Nothing here comes from a user, so there is no second description to compare."""
        return 0.0

    def _at_bounds(self, weights: Array) -> tuple[Mask, Mask]:
        lowest, highest = super()._at_bounds(weights)
        return lowest & (self.lower > 0), highest

    def log_weights(self, scores: Array) -> Array:
        return np.clip(self.log_prior - np.asarray(scores), np.log(self.lower), np.log(self.upper))

    def informative(self, weights: Array) -> Mask:
        return self.upper > 0

    def ratio_bound(self, gap: float) -> float:
        # Clipping all ratios to one interval only brings them closer.
        bound = super().ratio_bound(gap)
        return min(bound, float(np.exp(gap))) if self._shared_limits else bound


def in_weights(ratio_bounds: tuple[Any, Any], log_prior: Array) -> tuple[Array, Array]:
    """Bounds on ``w / q``, as bounds on w. Both are zero where the prior is."""
    q, allowed = np.exp(log_prior), log_prior > -np.inf
    with np.errstate(invalid="ignore"):
        low, high = (np.where(np.isinf(end), end, end * q) for end in ratio_bounds)
    return (low, high) if allowed.all() else (np.where(allowed, low, 0), np.where(allowed, high, 0))
