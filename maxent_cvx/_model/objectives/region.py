"""The weights that an objective allows, before any moment constraint."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._base.inputs import Array, Mask

# Bounds that fill the total of one up to the rounding of a long sum are taken to fill it.
_FULL = 1 - 1e-12


class Lowest(NamedTuple):
    """The least ``scores @ w``, and the multiplier of the total: the score at which w is free."""

    value: float
    threshold: float


@dataclass(frozen=True, eq=False)
class Region:
    """``lower <= w <= upper``, with ``sum(w) = 1`` if the mass is fixed."""

    lower: Array
    upper: Array
    fixed_mass: bool

    @cached_property
    def movable(self) -> Mask:
        """The weights that can take more than one value."""
        return self.lower < self.upper

    @cached_property
    def signed(self) -> bool:
        """Whether some weight may be negative."""
        return bool(self.lower.min() < 0)

    @cached_property
    def bounded(self) -> bool:
        """Whether there is any bound but zero from below."""
        return bool(self.lower.any() or (self.movable & (self.upper < np.inf)).any())

    def lowest(self, scores: Array, level: Array | float = 0.0) -> Lowest:
        """Minimise ``scores @ w``: a continuous knapsack.

        Where a weight is unbounded, a score within ``level`` of the threshold counts as on it.
        """
        threshold = self._threshold(scores) if self.fixed_mass else 0.0
        if self.fixed_mass and not self.bounded:
            return Lowest(threshold, threshold)
        height = scores - threshold
        ends = self.ends(height)
        ends[np.isinf(ends) & (np.abs(height) <= level)] = 0
        return Lowest(float(threshold + height @ ends), threshold)

    def ends(self, height: Array) -> Array:
        """The bound that each weight goes to, for scores this far above the threshold."""
        return np.where(height < 0, self.upper, self.lower)

    def _threshold(self, scores: Array) -> float:
        if not self.bounded:
            return float(scores.min(where=self.movable, initial=np.inf))
        order = np.argsort(scores)
        order = order[self.movable[order]] if self.movable.any() else order
        # The total, with the weights up to each one at their upper bounds and the rest at lower.
        after = np.append(np.cumsum(self.lower[order[:0:-1]])[::-1], 0)
        with np.errstate(invalid="ignore"):
            totals = np.cumsum(self.upper[order]) + after + self.lower.sum(where=~self.movable)
        return float(scores[order[np.count_nonzero(totals[:-1] < _FULL)]])
