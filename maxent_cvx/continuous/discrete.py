"""The problem on the nodes of one rule, which the core solves and verifies."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from .._base import deadline
from .._base.inputs import Array, Mask, frozen
from .._results.solution import Solution
from .._verify.certificate import Certificate
from ..errors import ConvergenceError
from ..problem import Problem
from .coordinates import STRETCH
from .integrand import Integrand, Tilted, usable

# Heuristic: a hundredth of the default tolerance.
_POLISH_TOL = 1e-11
# Log weights are kept in this range: a weight of zero would be a claim about the boundary.
_LOG_WEIGHTS = (-690, 50)
# Heuristic: the Gaussian start is fitted on every node up to this many, and then on a sample.
_START_NODES = 2000
# Heuristic: weaker combinations of rows would give the start huge multipliers, so are truncated.
_START_RCOND = 1e-6
# Heuristic: floors on a feature's spread, relative to its size, so rounding is not magnified.
_START_FLOOR, _SPREAD_FLOOR = 1e-10, 1e-5
# Guards for a zero feature, whose squares are still normal floats.
_LEAST_NORM, _LEAST_SPREAD = 1e-150, 1e-130
# Heuristic: a node is far out if a feature there is this many spreads from its mean.
_FAR = 100


class Discrete:
    """The usable nodes of a rule, as outcomes whose prior is the density times the weight."""

    def __init__(self, integrand: Integrand, t: Array, table: Array, log_weights: Array) -> None:
        keep = usable(table)
        nodes = slice(None) if keep.all() else keep
        self.integrand, self.t, self.table = integrand, t[:, nodes], table[:, nodes]
        self.log_weights = log_weights[nodes]

    def problem(self, bounds: Array) -> Problem:
        """The core's problem."""
        return stated(self.integrand, self.table[:-1], bounds, self.table[-1] + self.log_weights)

    def solve(self, bounds: Array, start: Array | None, settings: dict[str, Any]) -> Solution:
        """The solution on these nodes."""
        start = None if start is None else start * bounded_rows(bounds)
        problem = self.problem(bounds)
        found = problem.solve(start=start, **settings)
        if found.solver == "NEWTON" and found.certificate.worst > _POLISH_TOL:
            # The tails magnify any error in y, and one more step usually removes it.
            try:
                return problem.solve(start=found, tol=_POLISH_TOL, max_iter=2)
            except ConvergenceError:
                deadline.check()
        return found

    def gaussian_start(self) -> Array:
        """The multipliers that come nearest to a standard normal density in the frame."""
        nodes = slice(None, None, self.log_weights.size // _START_NODES * 2 + 1)
        t, table = self.t[:, nodes], self.table[:, nodes]
        gaussian = (np.log(np.cosh(t)) - (STRETCH * np.sinh(t)) ** 2 / 2).sum(axis=0)
        logs = gaussian + self.log_weights[nodes]
        weights = np.exp(logs - log_total(logs))
        rows = np.vstack([table[:-1], table[-1] - gaussian])
        rows = (rows - (rows @ weights)[:, None]) * np.sqrt(weights)
        sizes = (
            np.linalg.norm(rows[:-1], axis=1)
            + _START_FLOOR * (np.abs(table[:-1]) @ weights)
            + _LEAST_NORM
        )
        return np.asarray(
            np.linalg.lstsq(rows[:-1].T / sizes, rows[-1], rcond=_START_RCOND)[0] / sizes
        )

    def damped_start(self, density: Tilted, row: int, sign: float) -> Array:
        """The density's multipliers, with a fast-growing row raised to keep far nodes light."""
        logs, features = density.evaluate(self.table)
        growth = sign * features[row]
        far = growth > _FAR
        excess = (logs + self.log_weights)[far] + np.log(growth[far])
        y = density.y.copy()
        y[row] += sign * (excess / growth[far]).max(initial=0) / density.spread[row]
        return y

    def tilted(self, y: Array, weights: Array) -> Tilted:
        """The density with these multipliers, standardised under some weights."""
        features = self.table[:-1]
        centre = features @ weights
        spread = np.abs(features - centre[:, None]) @ weights + _SPREAD_FLOOR * np.abs(centre)
        raw = Tilted(y, centre, np.where(spread > _LEAST_SPREAD, spread, 1.0), 0.0)
        return replace(raw, zeta=log_total(raw.exponent(self.table) + self.log_weights))

    def weights(self, density: Tilted) -> Array:
        """The density's mass at each node."""
        return np.exp(np.clip(density.exponent(self.table) + self.log_weights, *_LOG_WEIGHTS))

    def verify(self, bounds: Array, density: Tilted, tol: float) -> Certificate:
        """The certificate that the core gives to the density's masses at these nodes."""
        certificate = self.problem(bounds).verify(self.weights(density), density.y, tol=tol)
        deadline.check()
        return certificate


def stated(integrand: Integrand, features: Array, bounds: Array, log_prior: Any = None) -> Problem:
    """The constraints, on outcomes with these features. A row with no bound becomes ``0 <= 1``."""
    features, free = frozen(features), ~bounded_rows(bounds)
    if free.any():
        features, bounds = features * ~free[:, None], np.where(free, [[-np.inf], [1.0]], bounds)
    statements = zip(integrand.constraints.items(), integrand.spans, strict=True)
    named = {
        name: replace(given, rows=features[rows], lo=bounds[0, rows], hi=bounds[1, rows])
        for (name, given), (_, rows) in statements
    }
    return Problem(log_prior=log_prior).subject_to(**named)


def bounded_rows(bounds: Array) -> Mask:
    """The rows that still have a finite bound."""
    return np.asarray(np.isfinite(bounds).any(axis=0))


def log_total(logs: Array) -> float:
    """``log(sum(exp(logs)))``, without the overhead of SciPy's."""
    peak = logs.max()
    return float(peak + np.log(np.exp(logs - peak).sum()))
