"""Relative entropy with its arguments reversed."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._base.inputs import Array, Mask
from ..._linalg.operator import Matrix
from .base import Divergence, Rebuilt, Tilt
from .entropy import RelativeEntropy
from .normalising import falling_root, weighted_tilt

if TYPE_CHECKING:
    import cvxpy as cp

# A share of the source, next to the uniform one, below which its weight is held.
_TINY_SOURCE = 1e-3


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

        height = math.exp(falling_root(surplus, 0.0))
        moved = weights[held] - anchor
        cost = self.value(weights) + scores @ weights + moved @ moved / (2 * stiffness)
        # With the simplex's own term, rounding in the total barely moves the value.
        cost += (height - least) * (weights.sum() - 1)
        tilt = weighted_tilt(matrix, order, -cost, height - least, weights, bend)
        # A held weight has the stated form once its denominator moves this far, or is this small.
        tilt.defect = float(np.minimum(np.abs(moved) / stiffness, weights[held]).max(initial=0))
        return tilt

    def value(self, weights: Array) -> float:
        """The divergence of some weights."""
        ratio = np.divide(weights, self.source, out=np.ones(self.k), where=self.source > 0)
        return -float(self.source @ np.log(ratio))

    def rebuilt(self, scores: Array, weights: Array, mean_score: Any) -> Rebuilt:
        weights, zeta = np.asarray(weights), 1 - mean_score
        denominator, used = zeta + np.asarray(scores), self.source > 0
        # Near its pole y cannot resolve a weight, so there the denominator is judged instead.
        needed = np.where(weights > 0, self.source / weights, np.where(used, np.inf, 0))
        in_weight = np.where(denominator > 0, np.abs(weights - self.source / denominator), np.inf)
        in_denominator = np.abs(denominator - needed)
        near_pole = ~(in_weight <= in_denominator)
        distance = in_weight[~near_pole].sum() + in_denominator[near_pole].max(initial=0)
        value = self.value(weights)
        least = self.source[used] @ np.log(np.where(near_pole, needed, denominator)[used])
        return Rebuilt(distance, -np.minimum(weights, 0).sum(), value, value - least, zeta)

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

    def renewed(self, tilt: Tilt) -> ReversedEntropy:
        if tilt.defect <= 1e-12:
            return self
        return replace(self, anchor=tilt.weights, stiffness=min(10 * self.stiffness, 1e3))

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
