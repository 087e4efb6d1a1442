"""Where the nodes go: the region that is integrated over, and the rules on it."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from .._base.inputs import Array
from . import failures
from .discrete import Discrete, bounded_rows
from .events import search_constant_rows
from .initial_guess import FIRST_WINDOW, POINT_MARGIN, first_region
from .integrand import Face, Integrand, Tilted, has_events
from .quadrature import Region, Rule, adapted_rule
from .sampling import event_corners, prior_peak
from .tails import NEGLIGIBLE, Rays, Tails

# Nodes to a panel, to solve on and to check on: for a line, and for a box with its fewer panels.
_LINE_ORDERS, _BOX_ORDERS = (15, 22), (25, 30)
# While a box is being located, its rules are coarse.
_COARSE_ORDER = 13
# How far in t a window first grows towards mass that lies outside it.
_FIRST_STEP = 0.7
_BOTH_WAYS = np.array([[-1.0, 1.0]])
# Heuristic: the factor by which that step grows, and the total in t at which mass has escaped.
_STEP_GROWTH, _LINE_GROWTH, _BOX_GROWTH = 1.5, 200, 12
# Heuristic: a window that was too short is taken this much further in t than the tails need.
_TAIL_MARGIN = 0.1


class Mesh:
    """What one solve has learnt about the support, and about where its mass lies."""

    def __init__(self, integrand: Integrand) -> None:
        self.integrand = integrand
        self.region = first_region(integrand)
        self.rays = Rays(integrand, self.region.frame)
        self.on_line = len(integrand.box) == 1
        self.order, self.check_order = _LINE_ORDERS if self.on_line else _BOX_ORDERS
        self.coarse = not self.on_line
        self.step, self.growth = _FIRST_STEP, 0.0
        self.unseen: list[int] = []
        # The rows whose targets empty part of the support.
        self.forcing = np.zeros(integrand.m, dtype=bool)

    def rule(self, density: Tilted, accuracy: float) -> Rule:
        """A rule over the region, adapted to this density."""
        order = _COARSE_ORDER if self.coarse else self.order
        return adapted_rule(self.integrand, self.region, density, order, accuracy)

    def first_rule(self, density: Tilted) -> Rule:
        """A rule that has searched for the features that look constant."""
        if not self.on_line:
            self._add_box_breakpoints()
        integrand, rule = self.integrand, self.rule(density, math.inf)
        failures.check_defined(integrand, rule.table, self.region.frame.to_x(rule.t))
        # Jumps multiply the panels, which then need fewer nodes each.
        if has_events(rule.table):
            self.order, self.check_order = _LINE_ORDERS
        points, faces, self.unseen = search_constant_rows(
            integrand, self.region, self.rays, rule.table
        )
        for point in points:
            self.include(point)
        for face, empties in faces:
            self.restrict(face, empties)
        return self.rule(density, math.inf) if points or faces else rule

    def _add_box_breakpoints(self) -> None:
        """Put nodes at the user's points, and at the prior's peak if the mass may be in parts."""
        frame = self.region.frame
        points = frame.from_x(self.integrand.points)
        if self.integrand.prior.arbitrary:
            peak = frame.from_x(prior_peak(self.integrand))
            if points.size or np.abs(peak).max() > FIRST_WINDOW:
                points = np.hstack([points, peak])
        for point in points.T[np.isfinite(points).all(axis=0)]:
            self.include(point[:, None])

    def restrict(self, face: Face, empties: bool = True) -> None:
        """Take the prior as zero outside a face."""
        self.integrand = replace(self.integrand, faces=(*self.integrand.faces, face))
        self.rays = Rays(self.integrand, self.region.frame)
        self.forcing |= (face.ray != 0) & empties

    def include(self, points: Array) -> None:
        """Put nodes at these points from now on."""
        if not self.on_line:
            corners = event_corners(self.integrand, self.region.frame, points[:, :1])
            points = np.hstack([points[:, :1], corners])
            self.order, self.check_order = _LINE_ORDERS
        region = self.region.reaching(
            points.min(axis=1) - POINT_MARGIN, points.max(axis=1) + POINT_MARGIN
        )
        self.region = replace(region, breakpoints=np.hstack([region.breakpoints, points]))

    def learn_from(self, rule: Rule) -> None:
        """On a line, later rules only add panels, so no jump or peak is found twice."""
        breakpoints = (
            rule.edges[None] if self.on_line and rule.complete else self.region.breakpoints
        )
        self.region = replace(self.region, breakpoints=breakpoints, chords=rule.chords)

    def widened(self, margin: float) -> Region:
        """The region, with this much more of t on every side."""
        return replace(self.region, window=self.region.window + _BOTH_WAYS * margin)

    def follow(
        self, nodes: Discrete, weights: Array, tails: Tails, density: Tilted, bounds: Array,
        tol: float,
    ) -> None:  # fmt: skip
        """Move the window, and if need be the frame, to where this solution has its mass."""
        window = self.region.window
        if tails.decaying:
            self.step, self.growth = _FIRST_STEP, 0.0
            window = _union(window, tails.needed + _BOTH_WAYS * _TAIL_MARGIN * (not tails.inside))
        else:
            window = self._grown(tails, density, bounds)
        if self.on_line and not tails.decaying:
            # Following mass that may be escaping would lose the detail near the centre.
            self.region = replace(self.region, window=window)
        else:
            moved = self.reframe(nodes, weights, window, density, tol)
            self.coarse = not self.on_line and (moved or not tails.decaying)

    def _grown(self, tails: Tails, density: Tilted, bounds: Array) -> Array:
        """The next window for a density that rises outside this one, unless it always will."""
        window, bounded = self.region.window, bounded_rows(bounds)
        for end in tails.open_ends:
            if self.rays.unrestrained(end, bounded):
                raise failures.spreading(self.rays, end)
        farthest = window + _BOTH_WAYS * self.step
        wider = _union(window, np.clip(tails.needed, farthest[:, :1], farthest[:, 1:]))
        self.growth += self.step
        self.step *= _STEP_GROWTH
        stuck = tails.open_ends.size and np.allclose(wider, window)
        if stuck or self.growth > (_LINE_GROWTH if self.on_line else _BOX_GROWTH):
            raise failures.escaping(self.integrand, self.rays, tails, density)
        return wider

    def reframe(
        self, nodes: Discrete, weights: Array, window: Array, density: Tilted, tol: float
    ) -> bool:
        """Move to the frame of the weights if this one suits them badly, and say whether it did."""
        region, old, d = self.region, self.region.frame, len(window)
        frame = old.fitted(nodes.t, weights, np.exp(nodes.log_weights / d))
        if frame is old:
            self.region = replace(self.region, window=window)
            return False
        sizes = np.abs(density.evaluate(nodes.table)[1]).max(axis=0, initial=1)
        t = old.converted(nodes.t[:, weights * sizes > tol / NEGLIGIBLE], frame)
        extent = np.column_stack([t.min(axis=1), t.max(axis=1)]) + (window - self.region.window)
        window = _union(extent, _BOTH_WAYS * FIRST_WINDOW)
        self.region = Region(
            frame, window, *(old.converted(t, frame) for t in (region.breakpoints, region.chords))
        )
        self.rays = Rays(self.integrand, frame)
        return True


def _union(first: Array, second: Array) -> Array:
    return np.column_stack(
        [np.minimum(first[:, 0], second[:, 0]), np.maximum(first[:, 1], second[:, 1])]
    )
