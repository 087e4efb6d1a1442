"""Two changes of variable, t to u to x, after which any density looks much like any other.

An `Axis` takes logarithms where a feature is singular at an end. A `Frame` then removes location,
scale and correlation, and compresses the tails with sinh.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from .._base.inputs import Array

# A unit of t spans this many standard deviations near the centre.
STRETCH = 3.0
# Logarithmic coordinates are followed this far towards an end, and towards infinity (exp
# overflows at 709).
_DEEPEST, _FARTHEST = 1e7, 700.0
# Heuristic: points with under this share of the mean weight do not shape the frame.
_NEGLIGIBLE_WEIGHT = 1e-4
# Heuristic: a point is an outlier this many interquantile ranges from the median.
_QUANTILES, _OUTLIER_RANGES = (0.2, 0.5, 0.8), 3
# Heuristic: a cell's squared width over the variance that it adds, so one point has a scale.
_CELL_VARIANCE_RATIO = 100
# Heuristic: a frame is kept while its scale is right to within this factor.
_LINE_SLACK, _BOX_SLACK = 8.0, 1.5
# A few dozen roundings on the diagonal keep the Cholesky factorisation from failing.
_JITTER = 1e-14


@dataclass(frozen=True)
class Axis:
    """An interval. If ``warped``, u is ``log(x - low) - log(high - x)`` over its finite ends."""

    low: float
    high: float
    warped: bool = False

    @property
    def limits(self) -> tuple[float, float]:
        """The range of u."""
        if not self.warped:
            return self.low, self.high
        below, above = (_DEEPEST if math.isfinite(e) else _FARTHEST for e in (self.low, self.high))
        return -below, above

    def to_x(self, u: Array) -> Array:
        if not self.warped:
            return np.clip(u, self.low, self.high)
        end, inward, distance = self.nearest_end(u)
        return np.asarray(end + inward * distance)

    def to_u(self, x: Array) -> Array:
        if not self.warped:
            return x
        below = np.log(x - self.low) if math.isfinite(self.low) else 0.0
        return np.asarray(below - (np.log(self.high - x) if math.isfinite(self.high) else 0.0))

    def nearest_end(self, u: Array) -> tuple[Array | float, Array | float, Array]:
        """On a warped axis: the nearer end, the way in from it, and the distance from it."""
        if math.isinf(self.high):
            return self.low, 1.0, np.exp(u)
        if math.isinf(self.low):
            return self.high, -1.0, np.exp(-u)
        distance = (self.high - self.low) / (1 + np.exp(np.abs(u)))
        return np.where(u < 0, self.low, self.high), np.where(u < 0, 1.0, -1.0), distance

    def log_slope(self, u: Array) -> Array:
        """On a warped axis, ``log(dx / du)``."""
        if math.isinf(self.high - self.low):
            return u if math.isinf(self.high) else -u
        return math.log(self.high - self.low) - np.abs(u) - 2 * np.log1p(np.exp(-np.abs(u)))


@dataclass(frozen=True, eq=False)
class Frame:
    """``u = centre + factor @ sinh(t)``, with a lower triangular factor."""

    axes: tuple[Axis, ...]
    centre: Array
    factor: Array

    def offsets(self, t: Array) -> Array:
        """``u - centre``, which keeps the digits that u would lose."""
        return self.factor @ np.sinh(t)

    def to_x(self, t: Array) -> Array:
        u = self.centre[:, None] + self.offsets(t)
        return np.array([axis.to_x(row) for axis, row in zip(self.axes, u, strict=True)])

    def from_u(self, u: Array) -> Array:
        return np.arcsinh(np.linalg.inv(self.factor) @ (u - self.centre[:, None]))

    def from_x(self, x: Array) -> Array:
        return self.from_u(np.array([a.to_u(row) for a, row in zip(self.axes, x, strict=True)]))

    def along(self, earlier: Array, u: Array) -> Array:
        """The next coordinate of t at some values of u, one row for each column of ``earlier``."""
        j = len(earlier)
        shift = self.factor[j, :j] @ np.sinh(earlier)
        return np.arcsinh((u - self.centre[j] - shift[:, None]) / self.factor[j, j])

    def limits(self, earlier: Array) -> Array:
        """Where the support ends along the next coordinate, with shape (lines, 2)."""
        return self.along(earlier, np.array(self.axes[len(earlier)].limits))

    def clipped(self, t: Array) -> Array:
        """Points moved into the support."""
        t = t.copy()
        for j, row in enumerate(t):
            np.clip(row, *self.limits(t[:j]).T, out=row)
        return t

    def converted(self, t: Array, other: Frame) -> Array:
        """The same points in another frame."""
        offsets = (self.centre - other.centre)[:, None] + self.offsets(t)
        return np.arcsinh(np.linalg.inv(other.factor) @ offsets)

    def fitted(self, t: Array, weights: Array, cells: Array) -> Frame:
        """The frame of weighted points, each of which stands for a cell of some width in t.

        This frame is returned if it is near enough. Quantiles keep heavy tails from setting
        the scale.
        """
        heavy = weights > _NEGLIGIBLE_WEIGHT / weights.size
        t, weights, cells = t[:, heavy], weights[heavy], cells[heavy]
        z, blur = np.sinh(t), np.cosh(t) * cells
        for row, width in zip(z, blur, strict=True):
            order = np.argsort(row)
            ranks = np.cumsum(weights[order])
            low, middle, high = order[np.searchsorted(ranks, ranks[-1] * np.array(_QUANTILES))]
            reach = _OUTLIER_RANGES * (row[high] - row[low] + width[middle])
            weights = weights * (np.abs(row - row[middle]) <= reach)
        weights = weights / weights.sum()
        mean = z @ weights
        z = z - mean[:, None]
        scatter = (z * weights) @ z.T + np.diag(blur**2 @ weights / _CELL_VARIANCE_RATIO)
        # With one axis, panels carry over and make up for a poor frame.
        slack = _LINE_SLACK if len(t) == 1 else _BOX_SLACK
        spreads = STRETCH * np.sqrt(np.abs(np.linalg.eigvalsh(scatter)))
        if max(spreads.max(), 1 / spreads.min(), 2 * STRETCH * np.abs(mean).max()) < slack:
            return self
        root = np.linalg.cholesky(scatter + _JITTER * np.diag(scatter.diagonal()))
        return Frame(self.axes, self.centre + self.factor @ mean, STRETCH * self.factor @ root)
