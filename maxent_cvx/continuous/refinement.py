"""Solve on a rule, look beyond it, and refine until the certificate holds on a finer one."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .. import deadline
from ..certificate import DEFAULT_TOL, UNPOLISHED_TOL, Certificate
from ..errors import ConvergenceError, InfeasibleError
from ..inputs import Array
from ..solution import Solution, Status
from . import failures
from .discrete import Discrete, bounded_rows, log_total
from .escapes import integrable, with_shortfalls
from .events import search_constant_rows
from .faces import exposing_face
from .integrand import Face, Integrand, Tilted, has_events
from .landmarks import FIRST_WINDOW, first_region
from .oversights import Oversight, check_range, end_effect, overlooked
from .proofs import Examiner, Objection
from .quadrature import Region, Rule, adapted_rule
from .sampling import event_corners, prior_peak
from .tails import Rays, Tails

# Nodes to a panel, to solve on and to check on: for a line, and for a box with its fewer panels.
_LINE_ORDERS, _BOX_ORDERS = (15, 22), (25, 30)
# While a box is being located, its rules are rough.
_ROUGH_ORDER = 13
# The default tolerance rises with the rounding in the features, but no further than this.
_LOOSEST_TOL = 1e-6
_MOST_ROUNDS = 60
_MOST_FAILED_CHECKS = 5
# Multipliers whose rounding moves the density this much may be running off towards a face.
_RUNAWAY_NOISE = 1e-11
# The check covers this much more of t than the rule that was solved on.
_MARGIN = 0.3
# Past this many spreads, rounding in a sum of multipliers starts to shape the tail.
_FARTHEST_TRUSTED = 1e9
_BOTH_WAYS = np.array([[-1.0, 1.0]])


class Fit(NamedTuple):
    """A density, with its certificate and its integrals on the finer rule.

    ``found`` is the last discrete solution. ``divergence`` is from the prior as it was given.
    """

    integrand: Integrand
    density: Tilted
    found: Solution
    certificate: Certificate
    moments: Array
    divergence: float
    log_prior_total: float
    forced_by: tuple[str, ...]
    region: Region
    edges: Array
    details: dict[str, Any]


def fit(integrand: Integrand, tol: float | None, settings: dict[str, Any]) -> Fit:
    """The verified density. ``settings`` go to the core's solver."""
    # Far from the mass, features overflow freely; such points are marked as unusable.
    with np.errstate(all="ignore"):
        return _Search(integrand, tol, settings).run()


class _Search:
    """The state of one solve: where to integrate, and the best density so far."""

    def __init__(self, integrand: Integrand, tol: float | None, settings: dict[str, Any]) -> None:
        self.integrand, m, polished = integrand, integrand.m, settings.get("polish", True)
        self.given_tol = tol or (None if polished else UNPOLISHED_TOL)
        self.tol = self.given_tol or DEFAULT_TOL
        self.settings = {**settings, "tol": min(self.tol, DEFAULT_TOL) if polished else self.tol}
        self.region = first_region(integrand)
        self.rays = Rays(integrand, self.region.frame)
        self.on_line = len(integrand.box) == 1
        self.order, self.check_order = _LINE_ORDERS if self.on_line else _BOX_ORDERS
        # Integrability fixes the signs of some multipliers, which opens one side of their rows.
        self.bounds = integrand.bounds.copy()
        self.opened: dict[int, str] = {}
        # Where several rows grow together, it lowers their targets instead.
        self.shortfall, self.escaping = np.zeros(m), dict[int, str]()
        self.density = Tilted(np.zeros(m), np.zeros(m), np.ones(m), 0.0)
        self.start: Array | None = None
        self.accuracy, self.rough = self.tol / 10, not self.on_line
        self.step, self.growth = 0.7, 0.0
        # The tails of the last solution. Once there is one, the problem is known to be feasible.
        self.tails: Tails | None = None
        self.failed_checks = self.failed_solves = self.iterations = 0
        self.least_miss = math.inf
        self.unseen: list[int] = []
        self.oversights: list[float] = []
        # The rows whose targets empty part of the support.
        self.forcing = np.zeros(m, dtype=bool)

    def run(self) -> Fit:
        rule = self._first_rule()
        for turn in range(1, _MOST_ROUNDS + 1):
            nodes = Discrete(self.integrand, rule.t, rule.table, rule.log_weights)
            self._learn_from(rule)
            if (result := self._advance(nodes)) is not None:
                result.details.update(rounds=turn, nodes=nodes.t.shape[1])
                return result
            rule = self._rule(1e-4 if self.rough or self.growth else self.accuracy)
        raise failures.on_edge()

    def _rule(self, accuracy: float) -> Rule:
        order = _ROUGH_ORDER if self.rough else self.order
        return adapted_rule(self.integrand, self.region, self.density, order, accuracy)

    def _first_rule(self) -> Rule:
        if not self.on_line:
            self._mark_box()
        integrand, rule = self.integrand, self._rule(math.inf)
        failures.check_defined(integrand, rule.table, self.region.frame.to_x(rule.t))
        # Jumps multiply the panels, which then need fewer nodes each.
        if has_events(rule.table):
            self.order, self.check_order = _LINE_ORDERS
        points, faces, self.unseen = search_constant_rows(
            integrand, self.region, self.rays, rule.table
        )
        for point in points:
            self._include(point)
        for face, empties in faces:
            self._restrict(face, empties)
        return self._rule(math.inf) if points or faces else rule

    def _mark_box(self) -> None:
        """Put nodes at the user's points, and at the prior's peak if the mass may be in parts."""
        frame = self.region.frame
        points = frame.from_x(self.integrand.points)
        if self.integrand.prior.arbitrary:
            peak = frame.from_x(prior_peak(self.integrand))
            if points.size or np.abs(peak).max() > FIRST_WINDOW:
                points = np.hstack([points, peak])
        for point in points.T[np.isfinite(points).all(axis=0)]:
            self._include(point[:, None])

    def _restrict(self, face: Face, empties: bool = True) -> None:
        """Take the prior as zero outside a face."""
        self.integrand = replace(self.integrand, faces=(*self.integrand.faces, face))
        self.rays = Rays(self.integrand, self.region.frame)
        self.forcing |= (face.ray != 0) & empties

    def _advance(self, nodes: Discrete) -> Fit | None:
        """One round: the answer, or None after preparing a better rule."""
        try:
            found, tails = self._solve(nodes)
        except InfeasibleError as error:
            self._object_to(nodes, np.asarray(error.ray))
            return None
        except ConvergenceError as error:
            deadline.check()
            self._recover(nodes, error)
            return None
        on_edge = found.status is Status.BOUNDARY or self.density.noise > _RUNAWAY_NOISE
        if on_edge and self._reduce(nodes, found.weights):
            return None
        if self.density.noise > 0.1:
            # Multipliers that outgrow floating point are a ray, to targets on the edge.
            self.tails = None
            self._object_to(nodes, self.density.y / np.abs(self.density.y).max())
            return None
        self.start, self.tails = self.density.y, tails
        if tails.inside and not self.rough and (result := self._check(found, tails)):
            return result
        window = self.region.window
        if tails.falling:
            self.step, self.growth = 0.7, 0.0
            window = _union(window, tails.needed + _BOTH_WAYS * 0.1 * (not tails.inside))
        else:
            window = self._grown(tails)
        if self.on_line and not tails.falling:
            # Following mass that may be escaping would lose the detail near the centre.
            self.region = replace(self.region, window=window)
        else:
            moved = self._reframe(nodes, found.weights, window)
            self.rough = not self.on_line and (moved or not tails.falling)
        return None

    def _solve(self, nodes: Discrete) -> tuple[Solution, Tails]:
        """Solve on the nodes, keeping to multipliers that are integrable if any will do."""
        if self.shortfall.any() and (best := self._let_mass_escape(nodes)):
            return best
        self.shortfall, self.escaping = 0 * self.shortfall, {}
        # On a box of ordinary size, the prior itself is as good a start as a bell.
        fresh = self.start is None and np.abs(nodes.t).max() > 1
        start = nodes.bell_start() if fresh else self.start
        if start is self.density.y:
            # From a start that new nodes overwhelm, the core would begin again at zero.
            for row, sign in self._restraining_rows():
                start = nodes.tamed_start(replace(self.density, y=start), row, sign)
        found, self.density, tails = self._attempt(nodes, self.bounds, start)
        if found.status is Status.BOUNDARY:
            return found, tails
        if not tails.falling and self._open_dominant_rows():
            found, self.density, tails = self._attempt(nodes, self.bounds, self.density.y)
        # A multiplier that should be zero is left at 1e-16, which is enough to diverge.
        bounds, density, latest = self.bounds.copy(), self.density, tails
        while not latest.falling and density.y.any():
            pull = density.y * (self.rays.table[:-1, latest.worst] - density.centre)
            culprit = np.where(density.y != 0, pull, np.inf).argmin()
            if abs(density.y[culprit]) * density.spread[culprit] > 1e-2 * (
                np.abs(density.y) @ density.spread + 1e-3
            ):
                break
            bounds[:, culprit] = -np.inf, np.inf
            trial, density, latest = self._attempt(nodes, bounds, density.y)
            if not nodes.judge(self.bounds, density, self._tol(density)).ok:
                break
            found, self.density, tails = trial, density, latest
        return (not tails.falling and self._let_mass_escape(nodes)) or (found, tails)

    def _let_mass_escape(self, nodes: Discrete) -> tuple[Solution, Tails] | None:
        """The best solution that rows which grow together allow, if its density dies away."""
        dominant = self.rays.dominant(self.density.spread, bounded_rows(self.bounds))
        shared = [(v, ray) for v, ray in dominant if np.count_nonzero(v) > 1]
        if not shared:
            return None
        directions = np.unique([v for v, _ in shared], axis=0)
        try:
            found, shortfall = with_shortfalls(
                nodes, self.bounds, directions, self.density.y, self.shortfall, self.settings
            )
        except (ConvergenceError, InfeasibleError):
            deadline.check()
            return None
        y = integrable(found.y * bounded_rows(self.bounds), directions)
        density = nodes.tilted(y, found.weights)
        if not (tails := self._tails(density)).falling:
            return None
        self.density, self.shortfall = density, shortfall
        self.escaping = {
            row: self.rays.towards(ray)
            for v, ray in shared
            for row in np.flatnonzero(v * shortfall).tolist()
        }
        return found, tails

    def _attempt(
        self, nodes: Discrete, bounds: Array, start: Array | None
    ) -> tuple[Solution, Tilted, Tails]:
        found = nodes.solve(bounds, start, self.settings)
        density = nodes.tilted(found.y * bounded_rows(bounds), found.weights)
        self.iterations += found.iterations
        return found, density, self._tails(density)

    def _tails(self, density: Tilted) -> Tails:
        optional = ~bounded_rows(self.bounds)
        return Tails(self.rays, density, self.region.window, optional, self.tol / 1e3)

    def _open_dominant_rows(self) -> bool:
        """Drop each bound whose multiplier would have a sign that makes the integral diverge."""
        changed = False
        while True:
            bounded, before = bounded_rows(self.bounds), self.bounds.copy()
            for direction, ray in self.rays.dominant(self.density.spread, bounded):
                row, *others = np.flatnonzero(direction).tolist()
                if not others:
                    self.bounds[int(direction[row] < 0), row] = -direction[row] * np.inf
                    self.opened.setdefault(row, self.rays.towards(ray))
            if np.array_equal(before, self.bounds):
                return changed
            changed = True

    def _restraining_rows(self) -> list[tuple[int, float]]:
        """The dominant rows that are still bounded, each with the sign of its multiplier."""
        low, high = np.isfinite(self.bounds)
        return [(row, 1.0 if high[row] else -1.0) for row in self.opened if low[row] or high[row]]

    def _tol(self, density: Tilted) -> float:
        return self.given_tol or min(max(DEFAULT_TOL, density.noise), _LOOSEST_TOL)

    def _check(self, found: Solution, tails: Tails) -> Fit | None:
        """Judge the density on a wider rule of higher order, adapted to it afresh."""
        integrand, density, tol = self.integrand, self.density, self._tol(self.density)
        region = replace(self.region, window=self.region.window + _BOTH_WAYS * _MARGIN)
        rule = adapted_rule(integrand, region, density, self.check_order, self.accuracy / 2)
        self._learn_from(rule)
        nodes = Discrete(integrand, rule.t, rule.table, rule.log_weights)
        certificate = nodes.judge(integrand.bounds, density, tol)
        if certificate.ok and rule.complete and not tails.endless.any():
            if (oversight := overlooked(integrand, region, density, rule, tol)) is not None:
                self._attend_to(oversight)
                return None
            for row in self.unseen:
                if np.ptp(nodes.table[row]) == 0:
                    raise failures.unseen(integrand, row, nodes.table[row, 0])
            check_range(integrand, region.frame, density, rule, tol)
            effect = end_effect(integrand, region.frame, density, rule)
            if effect > (self.given_tol or _LOOSEST_TOL):
                raise failures.crowded_end(effect)
            certificate = replace(certificate, tol=max(tol, effect))
            return self._fit(nodes, found, certificate, region, rule)
        self._refuse_if_unattained(nodes, tails, tol)
        # The margin may hold mass that the rays cannot see: a narrow peak, or a curved ridge.
        self.region = replace(self.region, window=region.window)
        # A large miss means that the check found a new peak, which the next rule will have. One
        # that falls fast needs only more rounds.
        miss = certificate.worst
        stalled = self.least_miss / 3 < miss < 1e-3
        self.least_miss = min(miss, self.least_miss)
        self.failed_checks += stalled
        if stalled:
            self.accuracy /= 10
        if miss < 2 * tol:
            # The discrete solve may have stopped just inside the tolerance.
            self.settings["tol"] /= 2
        if self.failed_checks == _MOST_FAILED_CHECKS or not rule.complete:
            raise failures.unverified(certificate, density, rule)
        return None

    def _refuse_if_unattained(self, nodes: Discrete, tails: Tails, tol: float) -> None:
        """Raise if this is the best density that can be integrated, and it misses a target."""
        density, towards = self.density, self.opened | self.escaping
        if not towards or not nodes.judge(self.bounds - self.shortfall, density, tol).ok:
            return
        weights = nodes.weights(density)
        moments, (low, high) = nodes.table[:-1] @ weights, self.integrand.bounds
        misses = np.abs(moments - np.clip(moments, low, high)) / density.spread
        if self.escaping:
            # A tail so heavy that only rounding in y ends it could have made up the shortfall.
            sizes = np.abs(density.evaluate(nodes.table)[1][list(self.escaping)]).max(axis=0)
            doubt = 1e3 * weights @ (sizes * (sizes > _FARTHEST_TRUSTED))
            misses[:] = np.abs(self.shortfall / density.spread).max() - doubt
        misses[tails.endless] = np.inf
        row = min(self.escaping or [max(towards, key=misses.__getitem__)])
        if misses[row] > 100 * tol:
            moment = np.round(moments[row] / density.spread[row], 7) * density.spread[row] + 0.0
            rows = sorted(self.escaping) or [row]
            raise failures.unattained(
                self.integrand, rows, towards[row], None if tails.endless[row] else moment
            )

    def _fit(
        self, nodes: Discrete, found: Solution, certificate: Certificate, region: Region, rule: Rule
    ) -> Fit:
        density, weights = self.density, nodes.weights(self.density)
        moments = nodes.table[:-1] @ weights / weights.sum()
        return Fit(
            self.integrand,
            density,
            found,
            certificate,
            moments,
            float(-density.y @ (moments - density.centre) - density.zeta),
            log_total(nodes.table[-1] + nodes.log_weights),
            self.integrand.owners(np.flatnonzero(self.forcing)),
            region,
            rule.edges,
            {"iterations": self.iterations, "check_nodes": weights.size},
        )

    def _attend_to(self, oversight: Oversight) -> None:
        """Put nodes where the search found mass, unless that has stopped making a difference."""
        if np.isclose(self.oversights, oversight.size, rtol=1e-3, atol=0).sum() >= 2:
            raise failures.unlocated()
        if not self.on_line and not self.oversights:
            # The new mass may draw the frame so far that it loses sight of the old.
            self._include(np.zeros_like(oversight.points))
        self.oversights.append(oversight.size)
        self._include(oversight.points)

    def _grown(self, tails: Tails) -> Array:
        """The next window for a density that rises outside this one, unless it always will."""
        window, bounded = self.region.window, bounded_rows(self.bounds)
        for end in tails.open_ends:
            if self.rays.unrestrained(end, bounded):
                raise failures.spreading(self.rays, end)
        farthest = window + _BOTH_WAYS * self.step
        wider = _union(window, np.clip(tails.needed, farthest[:, :1], farthest[:, 1:]))
        self.growth += self.step
        self.step *= 1.5
        stuck = tails.open_ends.size and np.allclose(wider, window)
        if stuck or self.growth > (200 if self.on_line else 12):
            raise failures.escaping(self.integrand, self.rays, tails, self.density)
        return wider

    def _reframe(self, nodes: Discrete, weights: Array, window: Array) -> bool:
        """Move to the frame of the weights if this one suits them badly, and say whether it did."""
        region, old, d = self.region, self.region.frame, len(window)
        frame = old.fitted(nodes.t, weights, np.exp(nodes.log_weights / d))
        if frame is old:
            self.region = replace(self.region, window=window)
            return False
        sizes = np.abs(self.density.evaluate(nodes.table)[1]).max(axis=0, initial=1)
        t = old.converted(nodes.t[:, weights * sizes > self.tol / 1e3], frame)
        extent = np.column_stack([t.min(axis=1), t.max(axis=1)]) + (window - self.region.window)
        window = _union(extent, _BOTH_WAYS * FIRST_WINDOW)
        self.region = Region(
            frame, window, *(old.converted(t, frame) for t in (region.marks, region.chords))
        )
        self.rays = Rays(self.integrand, frame)
        return True

    def _object_to(self, nodes: Discrete, ray: Array) -> None:
        """Raise the proof if it holds everywhere. If not, put nodes where it fails."""
        try:
            objection = Examiner(nodes, self.region, self.rays, self.bounds).object_to_proof(ray)
        except InfeasibleError as error:
            raise (error if self.tails is None else failures.on_edge()) from None
        self._follow(nodes, objection)

    def _reduce(self, nodes: Discrete, weights: Array) -> bool:
        """Carry zeros that the targets force from the nodes to the whole support, if any do."""
        face = exposing_face(self.integrand, nodes.table[:-1], weights)
        if face is None:
            return False
        objection = Examiner(nodes, self.region, self.rays, self.bounds).object_to_face(face)
        if objection is not None:
            self._follow(nodes, objection)
        else:
            self._restrict(face)
            # Multipliers that had run off along the ray are no guide to the rest.
            self.density, self.start = nodes.tilted(0 * face.ray, weights), None
        return True

    def _follow(self, nodes: Discrete, objection: Objection) -> None:
        self._include(objection.points)
        logs = -objection.y @ nodes.table[:-1]
        self.density = nodes.tilted(objection.y, np.exp(logs - log_total(logs)))
        self.rough = not self.on_line

    def _recover(self, nodes: Discrete, error: ConvergenceError) -> None:
        """Refine around the last iterate of a solve that failed, since the rule may be at fault."""
        if self.tails is not None and self.growth > 8 and not self._restraining_rows():
            raise failures.escaping(self.integrand, self.rays, self.tails, self.density) from None
        if error.weights is not None and self._reduce(nodes, error.weights):
            return
        self.failed_solves += 1
        if self.failed_solves > 3 or error.y is None or error.weights is None:
            raise error
        self.density, self.start = nodes.tilted(error.y, error.weights), error.y
        self._reframe(nodes, error.weights, self.region.window)

    def _include(self, points: Array) -> None:
        if not self.on_line:
            corners = event_corners(self.integrand, self.region.frame, points[:, :1])
            points = np.hstack([points[:, :1], corners])
            self.order, self.check_order = _LINE_ORDERS
        region = self.region.reaching(points.min(axis=1) - 0.5, points.max(axis=1) + 0.5)
        self.region = replace(region, marks=np.hstack([region.marks, points]))

    def _learn_from(self, rule: Rule) -> None:
        """On a line, later rules only add panels, so no jump or peak is found twice."""
        marks = rule.edges[None] if self.on_line and rule.complete else self.region.marks
        self.region = replace(self.region, marks=marks, chords=rule.chords)


def _union(first: Array, second: Array) -> Array:
    return np.column_stack(
        [np.minimum(first[:, 0], second[:, 0]), np.maximum(first[:, 1], second[:, 1])]
    )
