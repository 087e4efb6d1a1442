"""Relative entropy with its arguments reversed."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._base.inputs import Array, Mask
from ..._linalg.operator import Operator
from .base import Link, NormalCone, Objective, Rebuilt, Tilt, falling_root, weighted_tilt
from .region import Region
from .softmax import LEAST_FLOAT, Softmax

if TYPE_CHECKING:
    import cvxpy as cp

# A share of the source, next to the uniform one, below which its weight has a proximal term.
_TINY_SOURCE = 1e-3
# The proximal step grows tenfold at each new centre. Past this size, rounding in the scores shows.
_STEP_GROWTH, _LONGEST_STEP = 10, 1e3
# A defect a thousand times below the default tol needs no further centre.
_NO_DEFECT = 1e-12
# This stands for an infinite step, or rate, to about the square root of eps.
_UNLIMITED = 1e8
_LOG_OF_GREATEST_FLOAT = 700


@dataclass(frozen=True, eq=False)
class Reversed(Objective):
    """``I(source; w)`` of (25), minimised by ``w = source / (zeta + A'y)``, which is (26).

    Where the source is zero that form gives way to ``zeta + A'y >= 0``, with weight only at
    equality. Where it is tiny, a weight of any size sits so near the pole that y cannot resolve
    it. Such weights are found by the proximal point method: they pay
    ``|w - anchor|**2 / (2 * step)``, and the solver moves the anchor until it stays put.
    """

    k: int
    source: Array
    anchor: Array | None = None
    step: float = 1.0

    formula = "w = source / (ζ + Aᵀy)"
    reference_name = "source"
    link = Link("rational form", "source / w", 1, lambda logs: np.exp(-logs))
    support = None

    @property
    def prior(self) -> Array:
        return self.source

    @property
    def log_q(self) -> Array:
        return np.log(self.source, out=np.full(self.k, -np.inf), where=self.source > 0)

    @cached_property
    def region(self) -> Region:
        return Softmax(self.k).region

    @cached_property
    def _held(self) -> Any:
        return np.flatnonzero(self.source * self.k < _TINY_SOURCE)

    def tilt(self, A: Operator, y: Array, order: int) -> Tilt:
        scores, held, step = A.rmatvec(y), self._held, self.step
        source = self.source[held]
        anchor = source if self.anchor is None else self.anchor[held]
        above = scores.copy()
        above[held] = np.inf
        # Measuring from the pole keeps the smallest denominator exact.
        above -= (least := float(above.min()))
        held_above = scores[held] - least
        weights, rates = np.empty(self.k), np.empty(self.k)

        def surplus(log_height: float) -> tuple[float, float]:
            height = math.exp(min(log_height, _LOG_OF_GREATEST_FLOAT))
            denominator = above + height
            np.divide(self.source, denominator, out=weights)
            np.divide(weights, denominator, out=rates)
            if held.size:
                pulled = anchor - step * (held_above + height)
                weights[held], slope = _positive_root(pulled, step * source)
                rates[held] = step * slope
            mass = weights.sum()
            # Newton's step for 1 / mass, which is nearly linear in the height.
            change = mass * (mass - 1) / rates.sum() / height
            return mass - 1, (math.log1p(change) if change > -1 else math.nan)

        height = math.exp(falling_root(surplus, 0.0))
        moved = weights[held] - anchor
        cost = self._value(weights) + scores @ weights + moved @ moved / (2 * step)
        # With the total's own term, rounding in the total barely moves the value.
        cost += (height - least) * (weights.sum() - 1)
        tilt = weighted_tilt(self, A, order, -cost, weights, rates)
        # A held weight has the stated form once its denominator moves this far, or is this small.
        tilt.defect = float(np.minimum(np.abs(moved) / step, weights[held]).max(initial=0))
        return tilt

    def _value(self, weights: Array) -> float:
        ratio = np.divide(weights, self.source, out=np.ones(self.k), where=self.source > 0)
        return -float(self.source @ np.log(ratio))

    def model(self, w: cp.Expression, scale: float | None) -> tuple[cp.Expression, list[Any]]:
        import cvxpy as cp

        if scale is None:
            return cp.sum(cp.rel_entr(self.source, w)), [w >= 0]
        used, empty = np.flatnonzero(self.source), np.flatnonzero(self.source == 0)
        cost = -(scale * self.source[used]) @ cp.log(w[used])
        return cost, [w[empty] >= 0] if empty.size else []

    def recentred(self, tilt: Tilt) -> Reversed:
        if tilt.defect <= _NO_DEFECT:
            return self
        return replace(self, anchor=tilt.weights, step=min(_STEP_GROWTH * self.step, _LONGEST_STEP))

    def for_feasibility(self) -> Softmax:
        return Softmax(self.k)

    def rebuilt(self, scores: Array, weights: Array, mean_score: Any) -> Rebuilt:
        weights, zeta = np.asarray(weights), 1 - mean_score
        denominator, used = zeta + np.asarray(scores), self.source > 0
        # Near its pole y cannot resolve a weight, so there the denominator is judged instead.
        needed = np.where(weights > 0, self.source / weights, np.where(used, np.inf, 0))
        in_weight = np.where(denominator > 0, np.abs(weights - self.source / denominator), np.inf)
        in_denominator = np.abs(denominator - needed)
        near_pole = ~(in_weight <= in_denominator)
        distance = in_weight[~near_pole].sum() + in_denominator[near_pole].max(initial=0)
        value = self._value(weights)
        least = self.source[used] @ np.log(np.where(near_pole, needed, denominator)[used])
        return Rebuilt(distance, -np.minimum(weights, 0).sum(), value, value - least, zeta)

    def at_ends(self, low: Mask, high: Mask) -> Mask:
        return low & (self.source > 0)

    def on_face(self, low: Mask, high: Mask) -> None:
        return None

    def _empty(self, weights: Array, tol: float) -> Mask:
        return (self.source == 0) & (weights <= tol)

    def rates(self, scores: Array, weights: Array, tol: float) -> Array:
        sourced = self.source > 0
        rates = np.divide(weights * weights, self.source, out=np.zeros(self.k), where=sourced)
        # An outcome with weight but no source gives way freely.
        return np.where(sourced | self._empty(weights, tol), rates, _UNLIMITED * rates.sum())

    def normal_cone(self, scores: Array, weights: Array, tol: float) -> NormalCone:
        empty = self._empty(weights, tol)
        return NormalCone(np.where(empty, np.maximum(scores, 0), 0), np.where(empty, np.inf, 0))

    def ratios(self, scores: Array) -> Array:
        return np.where(scores > 0, 1 / scores, np.nan)

    def ratio_bound(self, gap: float) -> float:
        raise ValueError(
            "The bound on weight ratios comes from the exponential form, which a ReverseProblem "
            "does not have. Compare its weights with its source directly."
        )

    def merged(self, cells: Any) -> Reversed:
        source = np.bincount(cells, self.source)
        return Reversed(source.size, source, step=_UNLIMITED)


def _positive_root(b: Array, c: Array) -> tuple[Array, Array]:
    """The w >= 0 with ``w**2 - b w = c``, and its derivative in b."""
    root = np.sqrt(b * b + 4 * c) + LEAST_FLOAT
    w = np.where(b > 0, (root + b) / 2, 2 * c / (root + np.abs(b)))
    return w, w / root
