"""The mean of a view on variance, as an unknown to be searched for.

About any centre c, ``E (x - c)**2`` is the variance plus ``(mean - c)**2``. So with the mean within
h of c, a variance in ``[lo, hi]`` puts that row in ``[lo, hi + h**2]``.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._base.inputs import EPS, Array
from .row_builder import FIXED, Fit, Interval, RowBuilder, Rows, Unknown
from .rows import Ledger, Row

# The mean may stray from its value by this many standard deviations, which moves the variance less
# than a certificate can see. Where the variance determines the mean, as for a variable with two
# values, no exact value would be feasible.
_SLACK = 1e-5
# Heuristic: an interval is not split below this part of the slack, or a few floats across.
_SLACK_PARTS, _LEAST_WIDTH = 100, 4 * EPS


def variance_row(builder: RowBuilder, mean: float, lo: float, hi: float) -> Row:
    """The row whose mean is the variance, for any weights with this mean."""
    return Row(builder.label("variance"), (builder.values - mean) ** 2, lo, hi)


class FreeMean(Unknown):
    """The mean at which a variance in ``[lo, hi]`` is cheapest."""

    argument = noun = "mean"
    continuous = True

    def __init__(self, builder: RowBuilder, lo: float, hi: float) -> None:
        super().__init__(builder)
        self.lo, self.hi = lo, hi

    def value(self, weights: Array) -> float:
        x = self.builder.values
        mean = float(weights @ x)
        # With no variance at all, the mean is one of the values.
        if self.hi == 0 and self.builder.view.distortion is None:
            return float(x[np.abs(x - mean).argmin()])
        return mean

    def target(self, value: float) -> Row:
        return variance_row(self.builder, value, self.lo, self.hi)

    def span(self, problem: Any, weights: Array) -> Interval:
        x = self.builder.values
        variances = (weights @ (x - weights @ x) ** 2, self.hi)
        self.unit = math.sqrt(min((v for v in variances if 0 < v < math.inf), default=1.0))
        self.slack = _SLACK * self.unit
        least, most = x.min(), x.max()
        if self.lo > 0 and self.builder.view.distortion is None:
            # A variance is at most (most - mean) * (mean - least): Bhatia and Davis.
            reach = math.sqrt(max(((most - least) / 2) ** 2 - self.lo, 0))
            least, most = (least + most) / 2 - reach, (least + most) / 2 + reach
        lo, hi, _ = Ledger(problem).limits(x)
        return float(np.clip(least, lo, hi)), float(np.clip(most, lo, hi))

    def rows(self, interval: Interval, best: Fit | None) -> Rows:
        lo, hi = interval
        centre = (lo + hi) / 2
        if best is not None and best.y[0] < 0:
            # A floor on the variance is convex, and its row about the best mean is a tangent.
            centre = min(max(best.interval[0], lo), hi)
        target = variance_row(
            self.builder, centre, self.lo, self.hi + max(centre - lo, hi - centre) ** 2
        )
        slack = self.slack * (lo == hi)
        mean = Row("mean", self.builder.values - centre, lo - centre - slack, hi - centre + slack)
        return {"": [target], FIXED: [mean]}

    def branch(self, interval: Interval, fit: Fit | None, best: Fit | None) -> list[Interval]:
        lo, hi = interval
        if hi - lo < max(self.slack / _SLACK_PARTS, _LEAST_WIDTH * abs(hi)):
            return []
        return [(lo, (lo + hi) / 2), ((lo + hi) / 2, hi)]

    def stationarity(self, fit: Fit) -> float:
        return float(fit.y[1] * self.unit + fit.rows[1].values @ fit.weights / self.unit)

    def finish(self, value: float, slack: float) -> None:
        builder, found = self.builder, (value, "found by a search for the least objective")
        mean = builder.infer(builder.label("mean"), builder.values, lambda _: found, slack)
        builder.require(self.target(mean))
