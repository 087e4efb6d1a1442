"""Relative entropy, with and without bounds on the weights."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..._base.inputs import Array, Mask
from ..._linalg import curvature, sweep
from ..._linalg.operator import Matrix
from .base import Divergence, Rebuilt, Tilt
from .normalising import falling_root, weighted_tilt

if TYPE_CHECKING:
    import cvxpy as cp

_LEAST_FLOAT = float(np.finfo(float).tiny)


@dataclass(frozen=True, eq=False)
class RelativeEntropy(Divergence):
    """``I(w; q)`` of (2), minimised by ``w = q exp(-zeta - A'y)``. No log prior means uniform."""

    k: int
    log_prior: Array | None = None
    unrestricted: RelativeEntropy | None = None

    form_name = "w ∝ q·exp(−Aᵀy)"
    batches = True

    @property
    def stated(self) -> RelativeEntropy:
        return self.unrestricted or self

    @property
    def reference(self) -> Array:
        return np.exp(self.log_q)

    @property
    def log_q(self) -> Array:
        """The normalised log prior as a vector, even when it is uniform."""
        if self.log_prior is None:
            return np.broadcast_to(-math.log(self.k), self.k)
        return self.log_prior

    @cached_property
    def support(self) -> Mask | None:
        if self.log_prior is None or self.log_prior.min() > -np.inf:
            return None
        return self.log_prior > -np.inf

    @cached_property
    def ceiling(self) -> float:
        if self.log_prior is None:
            return math.log(self.k)
        return -Divergence.lowest(self, self.log_prior)[0]

    def tilt(self, matrix: Matrix, y: Array, order: int) -> Tilt:
        raw = np.empty(self.k) if matrix.in_memory else None
        sums = matrix.reduce(sweep.tilted, sweep.Sums.merge, self.log_prior, raw, y=y, order=order)
        log_mass = float(sums.shift) + math.log(sums.mass or math.nan)
        value = log_mass - (math.log(self.k) if self.log_prior is None else 0.0)

        def weigh() -> Array:
            if raw is None:
                return np.exp(self.log_weights(matrix, y, value))
            if len(sums.shifts) == 1:
                return np.divide(raw, sums.mass, out=raw)
            for span, shift in zip(matrix.spans, sums.shifts, strict=True):
                raw[span] *= math.exp(shift - sums.shift) / sums.mass
            return raw

        tilt = Tilt(value, sums.first / sums.mass, value, weigh)
        if order:
            tilt.hessian = curvature.covariance(matrix, sums, lambda: tilt.weights, 1.0)
            tilt.second = (
                sums.second.diagonal() if order == sweep.FULL else sums.second
            ) / sums.mass
        return tilt

    def log_weights(self, matrix: Matrix, y: Array, zeta: float) -> Array:
        uniform = math.log(self.k) if self.log_prior is None else 0.0
        return matrix.vector(sweep.exponents, self.log_prior, y=y) - (zeta + uniform)

    def rebuilt(self, scores: Array, weights: Array, mean_score: Any) -> Rebuilt:
        work = np.subtract(self._log_q, scores, out=scores)
        work -= (peak := np.asarray(work.max(axis=-1, keepdims=True)))
        work = np.exp(work, out=work)
        work /= (mass := np.asarray(work.sum(axis=-1, keepdims=True)))
        work -= weights
        distance = np.asarray(np.abs(work, out=work).sum(axis=-1))
        zeta, value = (peak + np.log(mass))[..., 0], self._value(weights, work)
        return Rebuilt(distance, self._excess(weights), value, value + mean_score + zeta, zeta)

    @property
    def _log_q(self) -> Any:
        return -math.log(self.k) if self.log_prior is None else self.log_prior

    def _value(self, weights: Array, work: Array | None = None) -> Any:
        logs = np.maximum(weights, _LEAST_FLOAT, out=work)
        logs = np.log(logs, out=logs)
        logs -= self._log_q if self.support is None else np.where(self.support, self.log_q, 0)
        logs *= weights
        return np.asarray(logs.sum(axis=-1))

    def _excess(self, weights: Array) -> Any:
        if self.support is None and np.asarray(weights.min()) >= 0:
            return 0.0
        allowed = np.maximum(weights, 0) * (True if self.support is None else self.support)
        return np.asarray(abs(weights - allowed).sum(axis=-1))

    def model(self, w: cp.Expression, scale: float | None) -> tuple[cp.Expression, list[Any]]:
        import cvxpy as cp

        if scale is None:
            return cp.sum(cp.rel_entr(w, np.exp(self.log_q))), []
        # With log q as a cost, a tiny prior is an ordinary number.
        log_q = self.log_q if self.support is None else self.log_q[self.support]
        return -cp.sum(cp.entr(w)) - (log_q + math.log(scale)) @ w, []

    def without(self, emptied: Mask) -> Self:
        log_prior = np.where(emptied, -np.inf, self.log_q)
        return replace(self, log_prior=log_prior, unrestricted=self.stated)

    def for_feasibility(self) -> RelativeEntropy:
        if self.support is None:
            return replace(self, log_prior=None)
        return replace(self, log_prior=np.where(self.support, -math.log(self.k), -np.inf))


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundedEntropy(RelativeEntropy):
    """``I(w; q)`` with ``lower <= w <= upper``, minimised by the clipped exponential form."""

    lower: Array
    upper: Array

    form_name = "w = clip(c·q·exp(−Aᵀy), lower, upper)"
    batches = False

    def tilt(self, matrix: Matrix, y: Array, order: int) -> Tilt:
        exponent = np.asarray(matrix.vector(sweep.exponents, self.log_q, y=y))
        weights, free = np.empty(self.k), np.empty(self.k)

        def surplus(zeta: float) -> tuple[float, float]:
            raw = np.exp(np.minimum(exponent - zeta, 1.0))
            np.minimum(np.maximum(raw, self.lower, out=weights), self.upper, out=weights)
            np.multiply(weights, raw == weights, out=free)
            excess, movable = weights.sum() - 1, free.sum()
            # Exact if no weight meets or leaves a bound.
            return excess, (
                -math.log1p(-excess / movable) if movable > max(excess, 0) else math.nan
            )

        peak = exponent.max()
        exponent -= peak
        zeta = falling_root(surplus, math.log(np.exp(exponent).sum()))
        # Log weights less the unclipped exponent: each bound's own multiplier.
        pushed = np.log(weights, out=np.zeros(self.k), where=weights > 0)
        pushed -= np.where(weights > 0, exponent - zeta, 0)
        value = peak + zeta - weights @ pushed
        return weighted_tilt(matrix, order, value, peak + zeta, weights, free)

    def log_weights(self, matrix: Matrix, y: Array, zeta: float) -> Array:
        unclipped = np.asarray(super().log_weights(matrix, y, zeta))
        return np.clip(unclipped, np.log(self.lower), np.log(self.upper))

    def rebuilt(self, scores: Array, weights: Array, mean_score: Any) -> Rebuilt:
        scores, weights, form = np.asarray(scores), np.asarray(weights), np.empty(self.k)
        exponent = self.log_q - scores

        def surplus(zeta: float) -> tuple[float, float]:
            np.clip(np.exp(exponent - zeta), self.lower, self.upper, out=form)
            free = form @ ((self.lower < form) & (form < self.upper))
            return form.sum() - 1, (form.sum() - 1) / free

        # Any zeta would be sound here, as it is only what the weights are compared with.
        j = np.argmax(np.minimum(weights - self.lower, self.upper - weights))
        guess = np.nan_to_num(exponent[j] - np.log(weights[j]), posinf=0, neginf=0)
        zeta = falling_root(surplus, float(guess))
        value, least = self._value(weights), self._value(form) + scores @ form
        excess = np.abs(weights - np.clip(weights, self.lower, self.upper)).sum()
        return Rebuilt(
            np.abs(weights - form).sum(), excess, value, value + mean_score - least, zeta
        )

    def lowest(self, scores: Array) -> tuple[float, float]:
        # Start every weight at its lower bound and fill up the cheapest first.
        order = np.argsort(scores)
        order = order[self.upper[order] > 0]
        room, spare = (self.upper - self.lower)[order], 1 - self.lower.sum()
        filled = np.cumsum(room)
        last = min(int(np.searchsorted(filled, spare * (1 - 1e-12))), len(order) - 1)
        threshold = scores[order[last]]
        above = scores - threshold
        return float(threshold + above @ np.where(above < 0, self.upper, self.lower)), threshold

    def can_vanish(self) -> Mask:
        return (self.lower == 0) & (self.upper > 0)

    def model(self, w: cp.Expression, scale: float | None) -> tuple[cp.Expression, list[Any]]:
        kept = slice(None) if scale is None or self.support is None else self.support
        lower, upper = self.lower[kept] * (scale or 1), self.upper[kept] * (scale or 1)
        bounds = [w >= lower] * bool(lower.any()) + [w <= upper] * bool(self.upper.min() < 1)
        return super().model(w, scale)[0], bounds

    def without(self, emptied: Mask) -> Self:
        return replace(super().without(emptied), upper=np.where(emptied, 0.0, self.upper))

    def for_feasibility(self) -> BoundedEntropy:
        return self
