"""The problem on the nodes of one rule, which the core solves and judges."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import ConvergenceError
from ..inputs import Array, Mask, frozen
from ..problem import Problem
from ..solution import Solution, Status, solution
from ..solvers.audit import judged
from .coordinates import STRETCH
from .integrand import Integrand, Tilted, usable

_SHARP = 1e-11


class Discrete:
    """The usable nodes of a rule, as outcomes whose prior is the density times the weight."""

    def __init__(self, integrand: Integrand, t: Array, table: Array, log_weights: Array) -> None:
        keep = usable(table)
        nodes = slice(None) if keep.all() else keep
        self.integrand, self.t, self.table = integrand, t[:, nodes], table[:, nodes]
        self.log_weights = log_weights[nodes]

    def problem(self, bounds: Array) -> Problem:
        """The core's problem. A row with no finite bound is replaced by ``0 == 0``."""
        features, free = frozen(self.table[:-1]), ~bounded_rows(bounds)
        if free.any():
            features, bounds = features * ~free[:, None], np.where(free, 0.0, bounds)
        statements = zip(self.integrand.constraints.items(), self.integrand.spans, strict=True)
        named = {
            name: replace(given, rows=features[rows], lo=bounds[0, rows], hi=bounds[1, rows])
            for (name, given), (_, rows) in statements
        }
        return Problem(log_prior=self.table[-1] + self.log_weights).subject_to(**named)

    def solve(
        self, bounds: Array, start: Array | None, settings: dict[str, Any]
    ) -> tuple[Solution, Tilted]:
        """The solution on these nodes, and the density that it stands for."""
        bounded = bounded_rows(bounds)
        start = None if start is None else start * bounded
        problem = self.problem(bounds)
        found = problem.solve(start=start, **settings)
        if found.solver == "NEWTON" and found.certificate.worst > _SHARP:
            # The tails magnify any error in y, and one more step usually removes it.
            with suppress(ConvergenceError):
                sharper = problem.solve(start=found, tol=_SHARP, max_iter=2)
                found = replace(sharper, details=found.details)
        return found, self.tilted(found.y * bounded, found.weights, self._face(found))

    def bell_start(self) -> Array:
        """The multipliers that come nearest to a standard normal density in the frame."""
        nodes = slice(None, None, self.log_weights.size // 2000 * 2 + 1)
        t, table = self.t[:, nodes], self.table[:, nodes]
        bell = (np.log(np.cosh(t)) - (STRETCH * np.sinh(t)) ** 2 / 2).sum(axis=0)
        logs = bell + self.log_weights[nodes]
        weights = np.exp(logs - log_total(logs))
        rows = np.vstack([table[:-1], table[-1] - bell])
        rows = (rows - (rows @ weights)[:, None]) * np.sqrt(weights)
        sizes = np.linalg.norm(rows[:-1], axis=1) + 1e-10 * (np.abs(table[:-1]) @ weights) + 1e-150
        return np.asarray(np.linalg.lstsq(rows[:-1].T / sizes, rows[-1], rcond=1e-6)[0] / sizes)

    def tamed_start(self, density: Tilted, row: int, sign: float) -> Array:
        """The density's multipliers, with a fast-growing row raised to keep far nodes light."""
        logs, features = density.evaluate(self.table)
        growth = sign * features[row]
        far = growth > 100
        excess = (logs + self.log_weights)[far] + np.log(growth[far])
        y = density.y.copy()
        y[row] += sign * (excess / growth[far]).max(initial=0) / density.spread[row]
        return y

    def tilted(self, y: Array, weights: Array, face: Array | None = None) -> Tilted:
        """The density with these multipliers, standardised under some weights."""
        features = self.table[:-1]
        centre = features @ weights
        spread = np.abs(features - centre[:, None]) @ weights + 1e-5 * np.abs(centre)
        raw = Tilted(y, centre, np.where(spread > 1e-130, spread, 1.0), 0.0, face)
        return replace(raw, zeta=log_total(raw.exponent(self.table) + self.log_weights))

    def judge(self, bounds: Array, density: Tilted, found: Solution, tol: float) -> Solution:
        """The density's values at these nodes, with the certificate that the core gives them."""
        exponent = density.exponent(self.table)
        weights = np.exp(exponent + self.log_weights)
        form = self.problem(bounds).form
        if density.normals is not None:
            emptied = exponent == -np.inf
            form = replace(form, divergence=form.divergence.without(emptied) or form.divergence)
        y = density.y / form.unit
        form, tilt, verdict = judged(form, weights, y, tol)
        return solution(form, y, tilt, verdict, found.solver, found.details, found.forced_by)

    def _face(self, found: Solution) -> Array | None:
        """The combinations of features that are constant where a boundary solution has weight."""
        if found.status is not Status.BOUNDARY:
            return None
        rows = np.zeros(self.integrand.m, dtype=bool)
        for block in found.form.blocks:
            rows[block.rows] = block.name in found.forced_by
        features = self.table[:-1][rows]
        spread = np.ptp(features, axis=1)
        spread[spread == 0] = 1
        kept = features[:, found.form.divergence.support]
        kept = (kept - kept[:, :1]) / spread[:, None]
        _, values, vectors = np.linalg.svd(np.linalg.qr(kept.T, mode="r"))
        level = vectors[np.count_nonzero(values > 1e-11) :]
        normals = np.zeros((len(level), rows.size))
        normals[:, rows] = level / spread
        return normals if len(level) else None


def bounded_rows(bounds: Array) -> Mask:
    """The rows that still have a finite bound."""
    return np.asarray(np.isfinite(bounds).any(axis=0))


def log_total(logs: Array) -> float:
    """``log(sum(exp(logs)))``, without the overhead of SciPy's."""
    peak = logs.max()
    return float(peak + np.log(np.exp(logs - peak).sum()))
