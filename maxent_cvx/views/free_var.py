"""The VaR of a view on CVaR, as an unknown to be searched for.

The CVaR is the least over c of ``c + E max(loss - c, 0) / (1 - level)``, reached at the VaR
(Rockafellar and Uryasev). The candidates for the VaR are the distinct losses.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._base.inputs import Array
from .._model.objectives.base import LOG_LINK
from .._results.posterior import level_slack
from .._results.solution import Status
from .row_builder import FIXED, Fit, Interval, RowBuilder, Rows, Unknown
from .rows import Row

# Well short of the 708 nats below the peak at which exp starts to lose digits.
_LOG_RANGE = 600


def cvar_row(loss: Array, level: float, var: float, lo: float, hi: float) -> Row:
    """The row whose mean is the CVaR, for any weights under which ``var`` is the VaR."""
    return Row(f"CVaR with VaR {var:.6g}", var + np.maximum(loss - var, 0) / (1 - level), lo, hi)


class FreeVaR(Unknown):
    """The VaR at which a view on CVaR is cheapest."""

    argument, noun = "var", "VaR"
    continuous = False

    def __init__(self, builder: RowBuilder, level: float) -> None:
        super().__init__(builder)
        self.loss, self.level = builder.values, level
        self.order = builder.view.statistic.order

    def value(self, weights: Array) -> float:
        reached = np.cumsum(weights[self.order])[:-1]
        place = np.searchsorted(reached, self.level - level_slack(self.level))
        return float(self.loss[self.order[place]])

    def target(self, value: float) -> Row:
        return cvar_row(self.loss, self.level, value, self.builder.lo, self.builder.hi)

    def span(self, problem: Any, weights: Array) -> Interval:
        ascending = self.loss[self.order]
        self.starts = np.flatnonzero(np.diff(ascending, prepend=-np.inf))
        self.candidates = ascending[self.starts]
        # A CVaR is never below its VaR.
        cap = self.builder.hi if self.builder.view.distortion is None else np.inf
        last = max(int(np.searchsorted(self.candidates, cap, side="right")) - 1, 0)
        # What trials have shown of each candidate's cost, where this is the only unknown.
        self._known = np.where(np.arange(self.candidates.size) > last, np.inf, -np.inf)
        return float(self.candidates[0]), float(self.candidates[last])

    def rows(self, interval: Interval, best: Fit | None) -> Rows:
        (a, b), loss, builder = interval, self.loss, self.builder
        fixed = [
            Row(f"P(x < {a:.6g})", loss < a, -np.inf, self.level),
            Row(f"P(x <= {b:.6g})", loss <= b, self.level, np.inf),
        ]
        if a == b:
            return {"": [self.target(a)], FIXED: fixed}
        rows: Rows = {}
        if builder.lo > -np.inf:
            rows[".floor"] = [self.target(self._tangent(interval, best))._replace(hi=np.inf)]
        if builder.hi < np.inf:
            # The tail holds every loss above b, and the rest of it is at least a.
            least = a + np.where(loss > b, loss - a, 0) / (1 - self.level)
            rows[".cap"] = [Row("CVaR", least, -np.inf, builder.hi)]
        return rows | {FIXED: fixed}

    def excess_penalty(self, interval: Interval) -> float:
        # The floor and the cap are two blocks, and a custom distortion need not be zero at zero.
        view, two_sided = self.builder.view, self.builder.hi - self.builder.lo < np.inf
        if view.sigma and two_sided and interval[0] < interval[1]:
            return float(view.sigma * view.distortion.value(np.zeros(1)))
        return 0.0

    def _tangent(self, interval: Interval, best: Fit | None) -> float:
        a, b = interval
        # From b the row overstates the CVaR by b - a at most, whatever the weights.
        return b if best is None else min(max(best.interval[0], a), b)

    def branch(self, interval: Interval, fit: Fit | None, best: Fit | None) -> list[Interval]:
        a, b = interval
        cut = (a + b) / 2
        if fit and best and fit.rows and fit.y[0] < 0:
            # The floor's row was loose because the VaR lay away from its tangent: part the two.
            cut = (self._tangent(interval, best) + min(max(self.value(fit.weights), a), b)) / 2
        first, last = np.searchsorted(self.candidates, interval)
        upper = np.clip(np.searchsorted(self.candidates, cut, side="right"), first + 1, last)
        return [(a, float(self.candidates[upper - 1])), (float(self.candidates[upper]), b)]

    def tightened(self, interval: Interval, fit: Fit, cutoff: float) -> Interval | None:
        if cutoff == math.inf or (bounds := self._bounds(fit)) is None:
            return interval
        a, b = interval
        kept = self.candidates[(np.maximum(bounds, self._known) < cutoff)]
        kept = kept[(a <= kept) & (kept <= b)]
        return (float(kept[0]), float(kept[-1])) if kept.size else None

    def next_candidate(self, fit: Fit, cutoff: float) -> float | None:
        if (bounds := self._bounds(fit)) is None:
            return None
        np.maximum(self._known, bounds, out=self._known)
        self._known[np.searchsorted(self.candidates, fit.interval[0])] = np.inf
        place = self._known.argmin()
        return float(self.candidates[place]) if self._known[place] < cutoff else math.nan

    def finish(self, value: float, slack: float) -> None:
        rows = self.rows((value, value), None)
        self.builder.require(*rows[""])
        self.builder.fixed += rows[FIXED]
        reason = "found by a search over the scenarios"
        self.builder.reasons[reason].append(f"the VaR fixed at {value:.6g}")

    def _bounds(self, fit: Fit) -> Array | None:
        """A lower bound on the objective at every candidate, from one solve.

        Take the tilt by this view's rows out of the weights, to leave u. By the Pythagorean
        inequality, the rest of the objective at any w exceeds the solve's by I(w; u) or more.
        The penalty on the CVaR lies above its tangent. This needs the objective to be I(w; q),
        and multipliers that hold for every scenario.
        """
        solution = fit.solution
        if solution.form.objective.link is not LOG_LINK or solution.status is not Status.OPTIMAL:
            return None
        untilted, slope, offset = np.array(solution.log_weights), 0.0, solution.objective
        # The last two rows are the probabilities, which place the VaR.
        for position in np.flatnonzero(fit.y):
            values, y = fit.rows[position].values, fit.y[position]
            mean = values @ fit.weights
            untilted += y * (values - mean)
            if position < len(fit.rows) - 2:
                slope, offset = slope + y, offset - y * mean
        bounds: Array = offset + slope * self.candidates
        return bounds + self._least_costs(untilted, slope / (1 - self.level))

    def _least_costs(self, log_u: Array, rate: float) -> Array:
        """For each c, the least ``I(w; u) + rate * E max(loss - c, 0)`` with the VaR at c."""
        at = np.logaddexp.reduceat(log_u[self.order], self.starts)
        up_to = _log_cumsum(at)
        tilt = rate * (self.candidates - self.candidates[self.candidates.size // 2])
        onwards = _log_cumsum((at - tilt)[::-1])[::-1]
        below, above = np.append(-np.inf, up_to[:-1]), np.append(onwards[1:], -np.inf) + tilt
        body, tail = self.level, 1 - self.level
        # Where too much mass lies on one side of c, that side is cut back to its share.
        with np.errstate(invalid="ignore"):
            heavy_tail = above - up_to > math.log(tail / body)
            heavy_body = below - (onwards + tilt) > math.log(body / tail)
        costs: Array = body * (math.log(body) - np.where(heavy_tail, up_to, below))
        costs += tail * (math.log(tail) - np.where(heavy_tail, above, onwards + tilt))
        free = ~(heavy_tail | heavy_body)
        costs[free] = -np.logaddexp(up_to[free], above[free])
        costs[at == -np.inf] = np.inf
        return costs


def _log_cumsum(logs: Array) -> Array:
    """``log(cumsum(exp(logs)))``. The direct form is faster, but can underflow."""
    peak = logs.max()
    if logs[0] < peak - _LOG_RANGE:
        return np.logaddexp.accumulate(logs)
    sums: Array = np.log(np.cumsum(np.exp(logs - peak))) + peak
    return sums
