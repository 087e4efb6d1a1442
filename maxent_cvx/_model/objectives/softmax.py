"""Relative entropy with a total of one and no bounds: the fast case, which is one fused sweep."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._base.inputs import Array, Mask
from ..._linalg import curvature, sweep
from ..._linalg.operator import Operator
from .base import LOG_LINK, NormalCone, Objective, Rebuilt, Tilt, merged_logs
from .region import Region

if TYPE_CHECKING:
    import cvxpy as cp

LEAST_FLOAT = float(np.finfo(float).tiny)


@dataclass(frozen=True, eq=False)
class Softmax(Objective):
    """``I(w; q)`` of (2), minimised by ``w = q exp(-zeta - A'y)``.

    No log prior means a uniform one. In a batch, it may have a row for each member.
    """

    k: int
    log_prior: Array | None = None

    formula = "w ∝ q·exp(−Aᵀy)"
    link = LOG_LINK
    batches = True

    @property
    def log_q(self) -> Array:
        return np.broadcast_to(self._log_q, self.k)

    @property
    def _log_q(self) -> Any:
        return -math.log(self.k) if self.log_prior is None else self.log_prior

    @property
    def _log_total(self) -> float:
        """The log of the total of ``exp(log_prior)``, where None stands for zeros."""
        return math.log(self.k) if self.log_prior is None else 0.0

    @cached_property
    def support(self) -> Mask | None:
        if self.log_prior is None or self.log_prior.min() > -np.inf:
            return None
        return self.log_prior > -np.inf

    @cached_property
    def region(self) -> Region:
        upper = np.inf if self.support is None else np.where(self.support, np.inf, 0.0)
        return Region(np.broadcast_to(0.0, self.k), np.broadcast_to(upper, self.k), True)

    def tilt(self, A: Operator, y: Array, order: int) -> Tilt:
        sums, weigh = A.softmax(self.log_prior, y, order)
        value = float(sums.shift) + math.log(sums.mass or math.nan) - self._log_total
        tilt = Tilt(value, sums.first / sums.mass, weigh)
        if order:
            tilt.hessian = curvature.from_sums(A, sums, lambda: tilt.weights, 1.0)
            squares = sums.second.diagonal() if order == sweep.FULL else sums.second
            tilt.second = squares / sums.mass
        return tilt

    def tilts(
        self, A: Operator, y: Array, guess: Array, whitening: Any = None
    ) -> tuple[Array, Array, Array]:
        """For each row of y and a guess at its value: the value, and as `Operator.softmax_many`."""
        masses, *moments = A.softmax_many(self.log_prior, y, guess + self._log_total, whitening)
        return guess + np.log(masses), moments[0], moments[1]

    def weights(self, A: Operator, y: Array, guess: Array) -> Array:
        """The weights at each row of y."""
        raw = A.exponents(self.log_prior, y)
        raw -= (guess + self._log_total)[:, None]
        raw = np.exp(raw, out=raw)
        raw *= 1 / raw.sum(axis=1, keepdims=True)
        return raw

    def model(self, w: cp.Expression, scale: float | None) -> tuple[cp.Expression, list[Any]]:
        import cvxpy as cp

        if scale is None and self.support is None:
            return cp.sum(cp.rel_entr(w, self.prior)), []
        if scale is None:
            # A solver's rounding where the prior is zero would make the value infinite.
            kept, empty = map(np.flatnonzero, (self.region.movable, ~self.region.movable))
            return cp.sum(cp.rel_entr(w[kept], self.prior[kept])), [w[empty] == 0]
        # With log q as a cost, a tiny prior is an ordinary number.
        log_q = self.log_q if self.support is None else self.log_q[self.support]
        return -cp.sum(cp.entr(w)) - (log_q + math.log(scale)) @ w, []

    def sample(self, outcomes: Array) -> Softmax:
        if self.log_prior is None:
            return Softmax(outcomes.size)
        return Softmax(outcomes.size, self.log_prior[outcomes] + math.log(self.k / outcomes.size))

    def for_feasibility(self) -> Softmax:
        if self.support is None:
            return Softmax(self.k)
        return Softmax(self.k, np.where(self.support, -math.log(self.k), -np.inf))

    def rebuilt(self, scores: Array, weights: Array, mean_score: Any) -> Rebuilt:
        work = np.subtract(self._log_q, scores, out=scores)
        work -= (peak := np.asarray(work.max(axis=-1, keepdims=True)))
        work = np.exp(work, out=work)
        work /= (mass := np.asarray(work.sum(axis=-1, keepdims=True)))
        work -= weights
        distance = np.asarray(np.abs(work, out=work).sum(axis=-1))
        zeta, value = (peak + np.log(mass))[..., 0], self._value(weights, work)
        return Rebuilt(distance, self._excess(weights), value, value + mean_score + zeta, zeta)

    def _value(self, weights: Array, work: Array) -> Any:
        logs = np.maximum(weights, LEAST_FLOAT, out=work)
        logs = np.log(logs, out=logs)
        logs -= self._log_q if self.support is None else np.where(self.support, self._log_q, 0)
        logs *= weights
        return np.asarray(logs.sum(axis=-1))

    def _excess(self, weights: Array) -> Any:
        if self.support is None and np.asarray(weights.min()) >= 0:
            return 0.0
        allowed = np.maximum(weights, 0) * (True if self.support is None else self.support)
        return np.asarray(abs(weights - allowed).sum(axis=-1))

    def at_ends(self, low: Mask, high: Mask) -> Mask:
        return low & self.region.movable

    def on_face(self, low: Mask, high: Mask) -> Softmax:
        return replace(self, log_prior=np.where(low, -np.inf, self.log_q))

    def log_weights(self, scores: Array) -> Array:
        return self._log_q - scores

    def informative(self, weights: Array) -> Mask:
        return self.region.movable

    def rates(self, scores: Array, weights: Array, tol: float) -> Array:
        return weights

    def normal_cone(self, scores: Array, weights: Array, tol: float) -> NormalCone:
        return NormalCone(free := np.where(self.region.movable, 0.0, np.inf), free)

    def ratios(self, scores: Array) -> Array:
        return np.exp(-scores)

    def ratio_bound(self, gap: float) -> float:
        return float(np.exp(gap))

    def merged(self, cells: Any) -> Softmax:
        log_prior = merged_logs(self.log_q, cells)
        return Softmax(log_prior.size, log_prior)
