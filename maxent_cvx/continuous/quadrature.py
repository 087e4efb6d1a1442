"""Adaptive quadrature rules, nested one axis inside another so that each line has its own panels.

Panels use Lobatto's nodes, which include both ends: Gauss's leave a gap there in which a jump
can hide from a rule and from its refinement alike.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre

from .._base.inputs import EPS, Array, Mask
from .coordinates import Frame
from .integrand import LOWEST_LOG, TINY, Integrand, Tilted

# End nodes sit this far inside a panel, so that a jump on its edge is on one side of it.
_NUDGE = 2e-13
# More bisections than a float64 has bits.
_MOST_SPLITS = 60
# The most table entries that one rule may evaluate: for one, two and three axes.
_BUDGETS = (4e6, 5e7, 1.5e8)
# Heuristic first edges in t, for a line and for a box. Both reach about as far as sinh does.
_FINE_KNOTS = np.concatenate([np.arange(0, 2, 0.25), 2 * 1.2 ** np.arange(33)])
_COARSE_KNOTS = np.array([0, *(2.8 * 1.7 ** np.arange(11))])
# Heuristic: a rule is built this many times more accurate than the tolerance.
ACCURACY_MARGIN = 10
# Heuristic: in a very narrow panel, the nudge is at most this share of the half-width.
_MOST_NUDGE = 1e-3
# Heuristic: a safety factor on estimates of rounding, and the least relative noise to expect.
_NOISE_FACTOR, _LEAST_NOISE = 4, 1e-14
# Heuristic: the fewest floats across a panel that is split, and the least width of a first panel.
_LEAST_SPLIT_ULPS, _LEAST_WIDTH = 1e3, 1e-14
# Heuristic: the depth from which every other split bisects.
_DEEP = 8
# Heuristic, in t: the lengths of chord that are noted, and how far away lines use them.
_SHORTEST_CHORD, _LONGEST_CHORD, _CHORD_REACH = 1e-9, 0.3, 0.2
# Heuristic: a safety factor on the Legendre series' decay, and the decay that suggests a kink.
_DECAY_FACTOR, _SLOW_DECAY = 10, 0.03
# Heuristic: each inner axis is this many times more accurate, so the outer one sees no noise.
_INNER_ACCURACY = 3
# Heuristic: one pass of the search for breaks has about this many points, in grids of these sizes.
_SEARCH_POINTS, _POINTS_PER_AXIS, _SEARCH_STEPS = 2048, 32, (8, 128)
# Heuristic: a break is at an edge within 1/200 of the panel, or 3 nudges. The cut is then at 1/8.
_EDGE_PARTS, _EDGE_NUDGES, _GRADING = 200, 3, 1 / 8
# Heuristic: a break is located to this many parts of a nudge, so end nodes fall either side of it.
_BREAK_PARTS = 4
# Stands for log(0) in second differences: a large jump that is still finite.
_EMPTY_LOG = -1e9
# Second differences shrink at order 1 at a kink and 2 if smooth: this is midway, with a margin.
_BREAK_ORDER, _BREAK_FACTOR = 1.5, 1.5
# Heuristic: evaluations that keep no nodes count this many times less against the budget.
_SEARCH_DISCOUNT = 3


class Panel(NamedTuple):
    """A rule on [-1, 1], and the map from values at its nodes to Legendre coefficients."""

    nodes: Array
    weights: Array
    to_series: Array

    def spread_over(self, left: Array, right: Array) -> Array:
        """The nodes of each panel, one row each."""
        half = (right - left) / 2
        t = (left + half)[:, None] + half[:, None] * self.nodes
        nudge = np.minimum(_NUDGE * (1 + np.abs(left)), _MOST_NUDGE * half)
        t[:, 0] += nudge
        t[:, -1] -= nudge
        return t


@cache
def lobatto(order: int) -> Panel:
    """The Gauss-Lobatto rule with this many nodes."""
    last = legendre.Legendre.basis(order - 1)
    inner = last.deriv().roots().real
    inner = inner - last.deriv()(inner) / last.deriv(2)(inner)
    nodes = np.concatenate([[-1.0], inner, [1.0]])
    weights = 2 / (order * (order - 1) * last(nodes) ** 2)
    return Panel(nodes, weights, np.linalg.inv(legendre.legvander(nodes, order - 1)).T)


@dataclass(frozen=True, eq=False)
class Region:
    """The part of the support that a rule covers.

    Attributes
    ----------
    window : ndarray of shape (d, 2)
        The range of each coordinate of t.
    breakpoints : ndarray of shape (d, n)
        Points, in t, through which panel edges must pass.
    chords : ndarray of shape (d, n)
        Points midway between two breaks on a line of the last axis. Lines nearby put a node
        there, and so keep sight of a curved set as it narrows to a tip.
    """

    frame: Frame
    window: Array
    breakpoints: Array
    chords: Array

    def covers(self, t: Array) -> Mask:
        """Which points lie in the window."""
        return np.asarray(((t >= self.window[:, :1]) & (t <= self.window[:, 1:])).all(axis=0))

    def reaching(self, low: Array | float, high: Array | float) -> Region:
        """This region, with its window widened to take in these ends."""
        ends = np.minimum(self.window[:, 0], low), np.maximum(self.window[:, 1], high)
        return replace(self, window=np.column_stack(ends))


class Rule(NamedTuple):
    """Nodes in t, the table at them, and the logarithms of their weights."""

    t: Array
    table: Array
    log_weights: Array
    # The edges of the panels on the first axis, and the chords as in `Region`.
    edges: Array
    chords: Array
    # Whether the budget allowed every split.
    complete: bool


class _Lines(NamedTuple):
    """Integrals along some lines, and the nodes that gave them.

    ``nodes`` stacks t, the table and the log weights. ``owners`` gives each node's line.
    """

    log_masses: Array
    means: Array
    nodes: Array
    owners: Array


def adapted_rule(
    integrand: Integrand,
    region: Region,
    density: Tilted,
    order: int,
    accuracy: float,
    panels: int = 1,
) -> Rule:
    """A rule that integrates the density, and each feature under it, to about this accuracy.

    Each line starts with at least this many panels.
    """
    builder = _Builder(integrand, region, density, lobatto(order), accuracy, panels)
    d = len(region.window)
    nodes = builder.integrate(np.empty((0, 1))).nodes
    return Rule(
        nodes[:d], nodes[d:-1], nodes[-1], builder.edges, builder.chords, builder.budget > 0
    )


class _Builder:
    def __init__(
        self,
        integrand: Integrand,
        region: Region,
        density: Tilted,
        panel: Panel,
        accuracy: float,
        panels: int,
    ) -> None:
        self.integrand, self.region, self.density = integrand, region, density
        self.panel, self.accuracy, self.noise = (
            panel,
            accuracy,
            _NOISE_FACTOR * density.noise + _LEAST_NOISE,
        )
        self.d, self.fractions = len(region.window), np.arange(1, panels) / panels
        first_nodes = (max(panels - 1, 0) * panel.nodes.size) ** self.d
        self.budget = _BUDGETS[self.d - 1] + first_nodes * (integrand.m + 1 + self.d)
        # The greatest panel mass so far on each axis, in logs: errors are relative to it.
        self.peaks = [LOWEST_LOG] * self.d
        self.edges, self.chords = np.empty(0), region.chords
        self.tree: Any = None
        self.failed_searches = [0] * self.d

    def integrate(self, earlier: Array) -> _Lines:
        """Integrate over the remaining axes, at each column of the earlier coordinates."""
        (axis, count), order = earlier.shape, self.panel.nodes.size
        if axis == self.d:
            table = self.integrand.in_frame(self.region.frame, earlier)
            self.budget -= table.size + earlier.size
            nodes = np.vstack([earlier, table, np.zeros(count)])
            return _Lines(*self.density.evaluate(table), nodes, np.arange(count))
        line, left, right = self._first_panels(earlier)
        finished, edges, breaks = [], [], [np.empty((2, 0))]
        for depth in range(_MOST_SPLITS + 1):
            t = self.panel.spread_over(left, right)
            inner = self.integrate(np.vstack([earlier[:, line.repeat(order)], t.ravel()]))
            log_scales, integrals, failed, nonsmooth = self._estimates(inner, left, right, axis)
            failed &= (right - left > _LEAST_SPLIT_ULPS * np.spacing(1 + np.abs(left))) & (
                depth < _MOST_SPLITS
            )
            failed &= self.budget > 0
            nodes, panels = inner.nodes, inner.owners // order
            weights = np.outer((right - left) / 2, self.panel.weights).ravel()
            nodes[-1] += np.log(weights)[inner.owners]
            if failed.any():
                kept = ~failed[panels]
                nodes, panels = nodes[:, kept], panels[kept]
            done = ~failed
            finished.append((line[done], log_scales[done], integrals[:, done], nodes, line[panels]))
            edges += [left, right]
            if not failed.any():
                break
            line, left, right, nonsmooth = (
                line[failed],
                left[failed],
                right[failed],
                nonsmooth[failed],
            )
            cut = (left + right) / 2
            # A false break can shave off slivers for ever, so deep splits bisect every other time.
            if (
                nonsmooth.any()
                and (depth or self.d == 1)
                and (depth < _DEEP or depth % 2)
                and self._may_search(axis)
            ):
                cut[nonsmooth], sharp = self._breaks(
                    earlier[:, line[nonsmooth]], left[nonsmooth], right[nonsmooth]
                )
                self.failed_searches[axis] *= not sharp.any()
                breaks.append(np.array([line, cut])[:, nonsmooth][:, sharp])
            line, left, right = np.tile(line, 2), np.append(left, cut), np.append(cut, right)
        if axis == 0:
            self.edges = np.unique(np.concatenate(edges))
        elif axis == self.d - 1 and len(breaks) > 1:
            self._note_chords(earlier, np.hstack(breaks))
        parts = (np.concatenate(part, axis=-1) for part in zip(*finished, strict=True))
        return _summed(count, *(finished[0] if len(finished) == 1 else parts))

    def _may_search(self, axis: int) -> bool:
        """Whether to look for breaks. With three axes, searches in vain make the next rarer."""
        count = self.failed_searches[axis] = self.failed_searches[axis] + 1
        return self.d < 3 or math.isqrt(count - 1) ** 2 == count - 1

    def _note_chords(self, earlier: Array, breaks: Array) -> None:
        line, t = breaks[:, np.lexsort(breaks[::-1])]
        short = np.flatnonzero(
            (np.diff(line) == 0) & (np.diff(t) < _LONGEST_CHORD) & (np.diff(t) > _SHORTEST_CHORD)
        )
        middles = np.vstack([earlier[:, line[short].astype(int)], (t[short] + t[short + 1]) / 2])
        self.chords = np.hstack([self.chords, middles])

    def _chord_tree(self) -> Any:
        from scipy.spatial import KDTree

        if self.tree is None or self.tree.n < self.chords.shape[1]:
            self.tree = KDTree(self.chords[:-1].T, balanced_tree=False)
        return self.tree

    def _first_panels(self, earlier: Array) -> tuple[Array, Array, Array]:
        region, axis = self.region, len(earlier)
        (low, high), grid = region.window[axis], _FINE_KNOTS if self.d == 1 else _COARSE_KNOTS
        knots = np.concatenate([[low, high], -grid[grid < -low], grid[grid < high]])
        breakpoints = region.breakpoints[axis]
        if axis:
            u = region.frame.centre[axis] + region.frame.offsets(region.breakpoints)[axis]
            breakpoints = region.frame.along(earlier, u)
        if axis == self.d - 1 and self.chords.size:
            nearest = self._chord_tree().query(earlier.T, 2, distance_upper_bound=_CHORD_REACH)[1]
            breakpoints = np.hstack([breakpoints, np.append(self.chords[-1], low)[nearest]])
        rows = np.empty((earlier.shape[1], knots.size + breakpoints.shape[-1]))
        rows[:, : knots.size], rows[:, knots.size :] = knots, breakpoints
        limits = np.clip(region.frame.limits(earlier), low, high)
        rows = np.hstack([rows, limits[:, :1] + np.diff(limits) * self.fractions])
        rows = np.sort(np.clip(rows, limits[:, :1], limits[:, 1:]))
        line, place = np.nonzero(np.diff(rows) > _LEAST_WIDTH)
        return line, rows[line, place], rows[line, place + 1]

    def _estimates(self, inner: _Lines, left: Array, right: Array, axis: int) -> tuple[Array, ...]:
        """Each panel's log scale and integrals, whether it fails, and whether it seems to kink."""
        order, half = self.panel.nodes.size, (right - left) / 2
        logs = inner.log_masses.reshape(-1, order)
        shift = logs.max(axis=1, initial=LOWEST_LOG)
        values = np.empty((len(inner.means) + 1, *logs.shape))
        np.exp(logs - shift[:, None], out=values[0])
        np.multiply(inner.means.reshape(values[1:].shape), values[0], out=values[1:])
        integrals, log_scales = values @ self.panel.weights, shift + np.log(half)
        if self.accuracy == math.inf or not half.size:
            return log_scales, integrals, *np.zeros((2, half.size), dtype=bool)
        self.peaks[axis] = max(self.peaks[axis], (log_scales + np.log(integrals[0])).max())
        shares = np.exp(log_scales - self.peaks[axis])
        series = np.abs(values @ self.panel.to_series[:, [order // 2 - 1, order // 2, -2, -1]])
        middle, last = series[..., 0] + series[..., 1], series[..., 2] + series[..., 3]
        decay = last / (middle + TINY)
        # The last terms bound the error of interpolation, which a cdf needs. If they fall fast,
        # the integral is far better than that.
        errors = last if self.d == 1 else last * np.minimum(_DECAY_FACTOR * decay, 1) ** 2
        sizes = np.abs(integrals)
        allowed = (
            self.accuracy
            / _INNER_ACCURACY**axis
            * np.maximum((sizes * shares).max(axis=1), 1)[:, None]
        )
        # No split can remove the rounding in the exponent, or in the places of the nodes.
        exponent_size = np.abs(self.density.y * self.density.spread) @ sizes[1:] / sizes[0]
        noise = (
            self.noise
            + _NOISE_FACTOR * EPS * (exponent_size + np.abs(shift))
            + _NUDGE * (1 + np.abs(left)) / half
        )
        failing = (errors * shares > allowed) & (last > noise * (sizes + sizes[0]))
        failed = failing.any(axis=0)
        if self.d == 1:
            hidden = _hidden_peaks(logs, self.panel.nodes) + np.log(half) - self.peaks[axis]
            failed |= hidden > math.log(self.accuracy)
        return log_scales, integrals, failed, (failing & (decay > _SLOW_DECAY)).any(axis=0)

    def _breaks(self, earlier: Array, left: Array, right: Array) -> tuple[Array, Any]:
        """Where to cut each panel, and which cuts are at a jump or kink. The others bisect.

        Second differences shrink with the square of the spacing, except across a break.
        """
        inner_axes = self.d - 1 - len(earlier)
        steps = int(
            np.clip(_SEARCH_POINTS / left.size / _POINTS_PER_AXIS**inner_axes, *_SEARCH_STEPS)
        )
        grid, shrink = np.linspace(0, 1, steps + 1), steps / 2
        nudge = _NUDGE * (1 + np.abs(left))
        low, width = left + nudge, right - left - 2 * nudge
        # A break this near an edge is not worth finding: panels are graded towards it.
        margin = width / _EDGE_PARTS if inner_axes else _EDGE_NUDGES * nudge
        active, sharp = np.arange(left.size), np.ones(left.size, dtype=bool)
        previous, budget = np.zeros(left.size), self.budget
        for _ in range(_MOST_SPLITS):
            t = low[active, None] + width[active, None] * grid
            inner = self.integrate(np.vstack([earlier[:, active.repeat(grid.size)], t.ravel()]))
            logs = np.where(inner.log_masses > -np.inf, inner.log_masses, _EMPTY_LOG)
            differences = np.abs(np.diff(np.vstack([logs, inner.means]).reshape(-1, *t.shape), 2))
            differences = differences.max(axis=0)
            low[active] += width[active] * differences.argmax(axis=1) / steps
            width[active] /= shrink
            # Each step is tested alone: a narrow peak looks sharp until the grid resolves it.
            sharp[active] = (
                _BREAK_FACTOR * shrink**_BREAK_ORDER * differences.max(axis=1) > previous[active]
            )
            previous[active] = differences.max(axis=1)
            at_left, at_right = low + width < left + margin, low > right - margin
            active = np.flatnonzero(sharp & ~at_left & ~at_right & (width > nudge / _BREAK_PARTS))
            if not active.size:
                break
        self.budget = budget - (budget - self.budget) / _SEARCH_DISCOUNT
        fraction = np.select([~sharp, at_left, at_right], [1 / 2, _GRADING, 1 - _GRADING], np.nan)
        found = np.isnan(fraction)
        return np.where(found, low + width / 2, left + fraction * (right - left)), found


def _hidden_peaks(logs: Array, nodes: Array) -> Array:
    """How high each panel's log density could rise between nodes, where that is well above them.

    A narrow peak leaves no trace in the density at the nodes, but its logarithm points to it.
    """
    gaps = np.diff(nodes)
    slopes = np.diff(logs) / gaps
    from_left, from_right = np.full((2, *slopes.shape), np.inf)
    from_left[:, 1:] = logs[:, 1:-1] + np.maximum(slopes[:, :-1], 0) * gaps[1:]
    from_right[:, :-1] = logs[:, 1:-1] - np.minimum(slopes[:, 1:], 0) * gaps[:-1]
    heights = np.minimum(from_left, from_right)
    hidden = np.isfinite(heights) & (heights > np.maximum(logs[:, 1:], logs[:, :-1]) + 2)
    return np.where(hidden, heights, -np.inf).max(axis=1)


def _summed(
    count: int, line: Array, log_scales: Array, integrals: Array, nodes: Array, owners: Array
) -> _Lines:
    """Add up the panels of each line."""
    shift = np.full(count, LOWEST_LOG)
    np.maximum.at(shift, line, log_scales)
    scaled = integrals * np.exp(log_scales - shift[line])
    totals = np.array([np.bincount(line, row, count) for row in scaled])
    return _Lines(shift + np.log(totals[0]), totals[1:] / (totals[0] + TINY), nodes, owners)
