"""Measures of distance from the prior, each with its map from multipliers to weights."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .inputs import EPS, Array, Mask
from .kernels import curvature, sweep
from .kernels.matrix import Matrix

if TYPE_CHECKING:
    import cvxpy as cp

# A share of the source, next to the uniform one, below which its weight is held.
_TINY_SOURCE = 1e-3


@dataclass(slots=True)
class Tilt:
    """The weights that minimise ``divergence + y'A w``, where A is less the matrix's centre.

    Attributes
    ----------
    value : float
        Minus that minimum: the smooth part of the dual objective.
    mean, second : ndarray
        ``A w``, and ``A**2 w`` if the sweep took second moments.
    zeta : float
        The constant which, added to ``A'y``, makes the weights sum to one.
    defect : float
        How far the weights are from the stated form.
    """

    value: float
    mean: Array
    zeta: float
    weigh: Callable[[], Array]
    hessian: curvature.Hessian = None
    second: Any = None
    defect: float = 0.0
    _weights: Array | None = None

    @property
    def weights(self) -> Array:
        if self._weights is None:
            self._weights = self.weigh()
        return self._weights


class Divergence(ABC):
    """What the solvers and the certificate need to know about the objective."""

    k: int
    form_name: str

    @property
    @abstractmethod
    def support(self) -> Mask | None:
        """The outcomes that may have weight, or None for all."""

    @property
    def stated(self) -> Divergence:
        """The divergence as the user gave it, before a boundary target emptied any outcome."""
        return self

    @property
    @abstractmethod
    def reference(self) -> Array:
        """The distribution from which distance is measured."""

    @property
    def ceiling(self) -> float:
        """A bound on the divergence of any allowed weights. A dual value above it is a proof."""
        return math.inf

    @abstractmethod
    def tilt(self, matrix: Matrix, y: Array, order: int) -> Tilt:
        """Evaluate the dual at ``y``, with the second moments that ``order`` asks for."""

    @abstractmethod
    def value(self, weights: Array) -> float:
        """The divergence of some weights."""

    @abstractmethod
    def model(self, w: cp.Expression, scale: float | None) -> tuple[cp.Expression, list[Any]]:
        """The CVXPY objective and constraints: the textbook's, or for ``w`` summing to scale."""

    def excess(self, weights: Array) -> float:
        """The total by which some weights break their own bounds."""
        return 0.0

    def log_weights(self, matrix: Matrix, y: Array, tilt: Tilt) -> Array:
        """The logarithm of the tilt's weights, accurate where they underflow."""
        return np.log(tilt.weights)

    def lowest(self, scores: Array) -> tuple[float, float]:
        """The least ``scores @ w`` over allowed weights, and the highest score that it uses."""
        least = float((scores if self.support is None else scores[self.support]).min())
        return least, least

    @abstractmethod
    def without(self, emptied: Mask) -> Divergence | None:
        """The divergence with some weights held at zero, or None if that makes it infinite."""

    def can_vanish(self) -> Mask | bool:
        """The outcomes for which a weight of zero would need infinite multipliers."""
        return True if self.support is None else self.support

    def renewed(self, tilt: Tilt) -> Divergence:
        """The divergence to go on with, once Newton's method has converged for this one."""
        return self

    def eased(self, tilt: Tilt) -> Divergence:
        """The same divergence in a form that suits Newton's method better, if there is one."""
        return self

    def for_feasibility(self) -> Divergence:
        """A well-behaved divergence that allows the same weights."""
        return self


@dataclass(frozen=True, eq=False)
class RelativeEntropy(Divergence):
    """``I(w; q)`` of (2), minimised by ``w = q exp(-zeta - A'y)``. No log prior means uniform."""

    k: int
    log_prior: Array | None = None
    unrestricted: RelativeEntropy | None = None

    form_name = "w ∝ q·exp(−Aᵀy)"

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
                return np.exp(self.log_weights(matrix, y, tilt))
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

    def log_weights(self, matrix: Matrix, y: Array, tilt: Tilt) -> Array:
        uniform = math.log(self.k) if self.log_prior is None else 0.0
        return matrix.vector(sweep.exponents, self.log_prior, y=y) - (tilt.zeta + uniform)

    def value(self, weights: Array) -> float:
        used = weights > 0
        return float(weights[used] @ (np.log(weights[used]) - self.log_q[used]))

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
        zeta = _falling_root(surplus, math.log(np.exp(exponent).sum()))
        # Log weights less the unclipped exponent: each bound's own multiplier.
        pushed = np.log(weights, out=np.zeros(self.k), where=weights > 0)
        pushed -= np.where(weights > 0, exponent - zeta, 0)
        value = peak + zeta - weights @ pushed
        return _weighted_tilt(matrix, order, value, peak + zeta, weights, free)

    def log_weights(self, matrix: Matrix, y: Array, tilt: Tilt) -> Array:
        unclipped = np.asarray(super().log_weights(matrix, y, tilt))
        return np.clip(unclipped, np.log(self.lower), np.log(self.upper))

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

    def excess(self, weights: Array) -> float:
        return float(np.abs(weights - np.clip(weights, self.lower, self.upper)).sum())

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


@dataclass(frozen=True, eq=False)
class ReversedEntropy(Divergence):
    """``I(source; w)`` of (25), minimised by ``w = source / (zeta + A'y)``, which is (26).

    Where the source is zero that form gives way to ``zeta + A'y >= 0``, with weight only at
    equality. Where it is tiny, a weight of any size sits so near the pole that y cannot resolve
    it. Such weights are held: they come from proximal steps about an anchor, which is renewed until
    it stops moving.
    """

    k: int
    source: Array
    anchor: Array | None = None
    stiffness: float = 1.0
    also_held: Mask | bool = False

    form_name = "w = source / (ζ + Aᵀy)"
    support = None

    @property
    def reference(self) -> Array:
        return self.source

    @cached_property
    def _empty(self) -> Any:
        return np.flatnonzero(self.source == 0)

    @cached_property
    def _held(self) -> Any:
        return np.flatnonzero((self.source * self.k < _TINY_SOURCE) | self.also_held)

    def tilt(self, matrix: Matrix, y: Array, order: int) -> Tilt:
        scores, held, stiffness = matrix.scores(y), self._held, self.stiffness
        source = self.source[held]
        anchor = source if self.anchor is None else self.anchor[held]
        above = scores.copy()
        above[held] = np.inf
        # Measuring from the pole keeps the smallest denominator exact.
        above -= (least := float(above.min()))
        held_above = scores[held] - least
        weights, bend = np.empty(self.k), np.empty(self.k)

        def surplus(log_height: float) -> tuple[float, float]:
            height = math.exp(min(log_height, 700))
            denominator = above + height
            np.divide(self.source, denominator, out=weights)
            np.divide(weights, denominator, out=bend)
            if held.size:
                pulled = anchor - stiffness * (held_above + height)
                weights[held], slope = _positive_root(pulled, stiffness * source)
                bend[held] = stiffness * slope
            mass = weights.sum()
            # Newton's step for 1 / mass, which is nearly linear in the height.
            change = mass * (mass - 1) / bend.sum() / height
            return mass - 1, (math.log1p(change) if change > -1 else math.nan)

        height = math.exp(_falling_root(surplus, 0.0))
        moved = weights[held] - anchor
        cost = self.value(weights) + scores @ weights + moved @ moved / (2 * stiffness)
        # With the simplex's own term, rounding in the total barely moves the value.
        cost += (height - least) * (weights.sum() - 1)
        tilt = _weighted_tilt(matrix, order, -cost, height - least, weights, bend)
        # A held weight has the stated form once its denominator moves this far, or is this small.
        tilt.defect = float(np.minimum(np.abs(moved) / stiffness, weights[held]).max(initial=0))
        return tilt

    def value(self, weights: Array) -> float:
        ratio = np.divide(weights, self.source, out=np.ones(self.k), where=self.source > 0)
        return -float(self.source @ np.log(ratio))

    def model(self, w: cp.Expression, scale: float | None) -> tuple[cp.Expression, list[Any]]:
        import cvxpy as cp

        if scale is None:
            return cp.sum(cp.rel_entr(self.source, w)), [w >= 0]
        used = np.flatnonzero(self.source)
        cost = -(scale * self.source[used]) @ cp.log(w[used])
        return cost, [w[self._empty] >= 0] if self._empty.size else []

    def can_vanish(self) -> Mask:
        return self.source > 0

    def without(self, emptied: Mask) -> None:
        return None

    def anchored(self, weights: Array) -> ReversedEntropy:
        """The divergence whose proximal steps start from these weights."""
        return replace(self, anchor=weights)

    def renewed(self, tilt: Tilt) -> ReversedEntropy:
        if tilt.defect <= 1e-12:
            return self
        return replace(self.anchored(tilt.weights), stiffness=min(10 * self.stiffness, 1e3))

    def eased(self, tilt: Tilt) -> ReversedEntropy:
        if self.also_held is not False:
            return self
        # One weight is left free to carry zeta. A heavy one has a small, exact denominator.
        free = np.argmax(tilt.weights * (self.source * self.k >= _TINY_SOURCE))
        return ReversedEntropy(self.k, self.source, also_held=np.arange(self.k) != free)

    def for_feasibility(self) -> RelativeEntropy:
        return RelativeEntropy(self.k)


def _positive_root(b: Array, c: Array) -> tuple[Array, Array]:
    """The w >= 0 with ``w**2 - b w = c``, and its derivative in b."""
    root = np.sqrt(b * b + 4 * c) + 1e-300
    w = np.where(b > 0, (root + b) / 2, 2 * c / (root + np.abs(b)))
    return w, w / root


def _weighted_tilt(
    matrix: Matrix, order: int, value: float, zeta: float, weights: Array, bend: Array
) -> Tilt:
    """Finish a tilt whose weights fall at the rates ``bend`` as their scores rise."""
    sums = matrix.sums(weights, min(order, sweep.DIAGONAL))
    hessian = curvature.scatter(matrix, bend, order) if order else None
    mean = sums.first / sums.mass
    return Tilt(float(value), mean, float(zeta), lambda: weights, hessian, sums.second)


def _falling_root(surplus: Callable[[float], tuple[float, float]], x: float) -> float:
    """Find where a falling function is zero, given its value and a proposed move (or NaN).

    The last call is at the point returned.
    """
    below, above, stride = -math.inf, math.inf, 1.0
    for attempt in range(200):
        excess, move = surplus(x)
        if not abs(excess) > 8 * EPS or abs(move) <= 2 * EPS * abs(x) or attempt == 199:
            break
        below, above = (x, above) if excess > 0 else (below, x)
        if below < x + move < above and (attempt < 8 or attempt % 2):
            x += move
        elif math.isinf(above - below):
            x, stride = x + math.copysign(stride, excess), 4 * stride
        elif below < (middle := (below + above) / 2) < above:
            x = middle
        else:
            break
    return x
