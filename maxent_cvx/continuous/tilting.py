"""Solve on one set of nodes, keeping to multipliers whose density can be integrated."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from .._base import deadline
from .._base.inputs import Array
from .._results.solution import Solution, Status
from .._verify.certificate import DEFAULT_TOL, UNPOLISHED_TOL
from ..errors import ConvergenceError, InfeasibleError
from . import failures
from .discrete import Discrete, bounded_rows
from .integrability import integrable, with_shortfalls
from .integrand import Tilted
from .mesh import Mesh
from .tails import NEGLIGIBLE, Tails

# The default tolerance rises with the rounding in the features, but no further than this.
LOOSEST_TOL = 1e-6
# Past this many spreads, rounding in a sum of multipliers starts to shape the tail.
_FARTHEST_TRUSTED = 1e9
# Heuristic: a multiplier is tried at zero below this share of all, with a floor on their total.
_SMALL_SHARE, _LEAST_TILT = 1e-2, 1e-3
# Heuristic safety factors, on the untrusted tail and on the tolerance, for claiming no minimiser.
_TAIL_FACTOR, _CLEAR_MISS = 1e3, 100
# A moment is reported to this many decimals of its spread: _CLEAR_MISS default tolerances.
_REPORTED_DECIMALS = 7


class Tilting:
    """The best density so far, and what integrability has required of its multipliers."""

    def __init__(self, mesh: Mesh, tol: float | None, settings: dict[str, Any]) -> None:
        self.mesh, m, polished = mesh, mesh.integrand.m, settings.get("polish", True)
        self.given_tol = tol or (None if polished else UNPOLISHED_TOL)
        self.tol = self.given_tol or DEFAULT_TOL
        self.settings = {**settings, "tol": min(self.tol, DEFAULT_TOL) if polished else self.tol}
        # Integrability fixes the signs of some multipliers, which opens one side of their rows.
        self.bounds = mesh.integrand.bounds.copy()
        self.opened: dict[int, str] = {}
        # Where several rows grow together, it lowers their targets instead.
        self.shortfall, self.escaping = np.zeros(m), dict[int, str]()
        self.density = Tilted(np.zeros(m), np.zeros(m), np.ones(m), 0.0)
        self.start: Array | None = None
        self.iterations = 0

    def solve(self, nodes: Discrete) -> tuple[Solution, Tails]:
        """Solve on the nodes, keeping to multipliers that are integrable if any will do."""
        if self.shortfall.any() and (best := self._solve_with_shortfalls(nodes)):
            return best
        self.shortfall, self.escaping = 0 * self.shortfall, {}
        # On a box of ordinary size, the prior itself is as good a start as a Gaussian.
        fresh = self.start is None and np.abs(nodes.t).max() > 1
        start = nodes.gaussian_start() if fresh else self.start
        if start is self.density.y:
            # From a start that new nodes overwhelm, the core would begin again at zero.
            for row, sign in self.restraining_rows():
                start = nodes.damped_start(replace(self.density, y=start), row, sign)
        found, self.density, tails = self._attempt(nodes, self.bounds, start)
        if found.status is Status.BOUNDARY:
            return found, tails
        if not tails.decaying and self._open_dominant_rows():
            found, self.density, tails = self._attempt(nodes, self.bounds, self.density.y)
        # A multiplier that should be zero is left at 1e-16, which is enough to diverge.
        bounds, density, latest = self.bounds.copy(), self.density, tails
        while not latest.decaying and density.y.any():
            terms = density.y * (self.mesh.rays.table[:-1, latest.worst] - density.centre)
            row = int(np.where(density.y != 0, terms, np.inf).argmin())
            if abs(density.y[row]) * density.spread[row] > _SMALL_SHARE * (
                np.abs(density.y) @ density.spread + _LEAST_TILT
            ):
                break
            bounds[:, row] = -np.inf, np.inf
            trial, density, latest = self._attempt(nodes, bounds, density.y)
            if not nodes.verify(self.bounds, density, self.tol_for(density)).ok:
                break
            found, self.density, tails = trial, density, latest
        return (not tails.decaying and self._solve_with_shortfalls(nodes)) or (found, tails)

    def _solve_with_shortfalls(self, nodes: Discrete) -> tuple[Solution, Tails] | None:
        """The best solution that rows which grow together allow, if its density dies away."""
        dominant = self.mesh.rays.dominant(self.density.spread, bounded_rows(self.bounds))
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
        if not (tails := self._tails(density)).decaying:
            return None
        self.density, self.shortfall = density, shortfall
        self.escaping = {
            row: self.mesh.rays.towards(ray)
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
        return Tails(
            self.mesh.rays, density, self.mesh.region.window, optional, self.tol / NEGLIGIBLE
        )

    def _open_dominant_rows(self) -> bool:
        """Drop each bound whose multiplier would have a sign that makes the integral diverge."""
        changed = False
        while True:
            bounded, before = bounded_rows(self.bounds), self.bounds.copy()
            for direction, ray in self.mesh.rays.dominant(self.density.spread, bounded):
                row, *others = np.flatnonzero(direction).tolist()
                if not others:
                    self.bounds[int(direction[row] < 0), row] = -direction[row] * np.inf
                    self.opened.setdefault(row, self.mesh.rays.towards(ray))
            if np.array_equal(before, self.bounds):
                return changed
            changed = True

    def restraining_rows(self) -> list[tuple[int, float]]:
        """The dominant rows that are still bounded, each with the sign of its multiplier."""
        low, high = np.isfinite(self.bounds)
        return [(row, 1.0 if high[row] else -1.0) for row in self.opened if low[row] or high[row]]

    def tol_for(self, density: Tilted) -> float:
        """The tolerance to which this density is held."""
        return self.given_tol or min(max(DEFAULT_TOL, density.noise), LOOSEST_TOL)

    def refuse_if_unattained(self, nodes: Discrete, tails: Tails, tol: float) -> None:
        """Raise if this is the best density that can be integrated, and it misses a target."""
        density, towards = self.density, self.opened | self.escaping
        if not towards or not nodes.verify(self.bounds - self.shortfall, density, tol).ok:
            return
        weights = nodes.weights(density)
        moments, (low, high) = nodes.table[:-1] @ weights, self.mesh.integrand.bounds
        residuals = np.abs(moments - np.clip(moments, low, high)) / density.spread
        if self.escaping:
            # A tail so heavy that only rounding in y ends it could have made up the shortfall.
            sizes = np.abs(density.evaluate(nodes.table)[1][list(self.escaping)]).max(axis=0)
            uncertainty = _TAIL_FACTOR * weights @ (sizes * (sizes > _FARTHEST_TRUSTED))
            residuals[:] = np.abs(self.shortfall / density.spread).max() - uncertainty
        residuals[tails.divergent] = np.inf
        row = min(self.escaping or [max(towards, key=residuals.__getitem__)])
        if residuals[row] > _CLEAR_MISS * tol:
            moment = (
                np.round(moments[row] / density.spread[row], _REPORTED_DECIMALS)
                * density.spread[row]
                + 0.0
            )
            rows = sorted(self.escaping) or [row]
            raise failures.unattained(
                self.mesh.integrand, rows, towards[row], None if tails.divergent[row] else moment
            )
