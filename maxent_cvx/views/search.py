"""Find the VaR that makes a view on CVaR cheapest.

With the VaR held at a scenario's loss, the view is three linear rows. The cost of those rows is
not convex in the VaR, but the multipliers of one solve bound it from below at every scenario at
once. Trying the scenario with the lowest bound, until no bound is below the best cost, gives the
global minimum in a few solves.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..constraints import Constraint
from ..distortions import Norm
from ..inputs import Array
from ..problem import ReverseProblem
from ..solution import Solution
from .drafts import Draft, Row, block

# Trials are soft, so that a VaR that cannot be met still gives a bound. This is the charge, in
# nats, for a unit of misplaced probability: far above any multiplier of a target that can be met.
_ELASTIC = 1e4
_MOST_TRIALS = 200
_MOST_ROUNDS = 10


def cvar_row(loss: Array, level: float, var: float, lo: float, hi: float) -> Row:
    """The row whose mean is the CVaR, for any weights under which ``var`` is the VaR."""
    return Row(f"CVaR with VaR {var:.6g}", var + np.maximum(loss - var, 0) / (1 - level), lo, hi)


def with_searched_tails(problem: Any, drafts: Sequence[Draft]) -> dict[str, Draft]:
    """Finish these views, by name. Several take turns until none can improve."""
    tails = [_Tail(draft, problem) for draft in drafts]
    settled = 0
    for tail in tails * _MOST_ROUNDS:
        others = {
            name: rows
            for other in tails
            if other is not tail and other.choice is not None
            for name, rows in other.elastic(other.choice).items()
        }
        settled = 1 if tail.improve(problem.subject_to(**others)) else settled + 1
        if settled == len(tails):
            break
    return {tail.draft.name: tail.finished() for tail in tails}


class _Tail:
    """One view on CVaR. Its candidates for the VaR are the distinct losses, in order."""

    def __init__(self, draft: Draft, problem: Any) -> None:
        self.draft, view = draft, draft.view
        if isinstance(problem, ReverseProblem) or view.radius is not None:
            raise ValueError(
                f"The VaR of {draft.name!r} cannot be searched for in a ReverseProblem or with "
                ".within. State it with var=, or give a tolerance with .between."
            )
        self.loss, self.level = view.statistic.x.rows[0], view.statistic.level
        self.lo, self.hi = float(view.lo[0]), float(view.hi[0])
        self.order = np.argsort(self.loss)
        ascending = self.loss[self.order]
        self.starts = np.flatnonzero(np.diff(ascending, prepend=-np.inf))
        self.candidates = ascending[self.starts]
        low, high = self.candidates[[self.candidates.size // 4, 3 * self.candidates.size // 4]]
        self.spread = float(high - low) or 1.0
        self.choice: int | None = None

    def rows(self, candidate: int) -> list[Row]:
        var = float(self.candidates[candidate])
        return [
            cvar_row(self.loss, self.level, var, self.lo, self.hi),
            Row(f"P(x < {var:.6g})", self.loss < var, -np.inf, self.level),
            Row(f"P(x <= {var:.6g})", self.loss <= var, self.level, np.inf),
        ]

    def elastic(self, candidate: int) -> dict[str, Constraint]:
        target, *fixed = self.rows(candidate)
        name, soft = self.draft.name, self.draft.softened(block([target]))
        if soft.distortion is None:
            soft = soft.soft(Norm(1), _ELASTIC * (1 - self.level) / self.spread)
        return {name: soft, f"{name}.fixed": block(fixed).soft(Norm(1), _ELASTIC)}

    def finished(self) -> Draft:
        assert self.choice is not None
        draft = Draft(self.draft.name, self.draft.view, self.draft.ledger)
        target, *draft.fixed = self.rows(self.choice)
        draft.targets.append(target)
        draft.notes.append(
            f"{draft.name!r} has the VaR fixed at {self.candidates[self.choice]:.6g}, found by a "
            "search over the scenarios."
        )
        return draft

    def improve(self, problem: Any) -> bool:
        """Choose the best candidate given everything in ``problem``. Say whether it changed."""
        free = problem.solve()
        bounds = free.objective + self._least_costs(free.log_weights, 0.0)
        # Once met, the view's cost is under this ceiling, but for other soft constraints.
        ceiling = free.objective + free.form.divergence.ceiling + 1
        if self.draft.view.distortion is None:
            # A CVaR is never below its VaR.
            bounds[1:][self.candidates[1:] > self.hi] = np.inf
        before, best, start = self.choice, (True, math.inf), None
        candidate = int(bounds.argmin()) if before is None else before
        for _ in range(_MOST_TRIALS):
            rows = self.elastic(candidate)
            trial = problem.subject_to(**rows).solve(start=None if free.form.extras else start)
            slack = trial.certificate.tol * (1 + abs(trial.objective)) / 100
            missed = self._missed(trial)
            if (missed, trial.objective + slack) < best:
                self.choice, best = candidate, (missed, trial.objective)
                start = None if missed else trial
            np.maximum(bounds, self._bounds(trial, rows), out=bounds)
            bounds[candidate] = np.inf
            candidate = int(bounds.argmin())
            if bounds[candidate] >= (max(best[1], ceiling) if best[0] else best[1]) - slack:
                break
        return self.choice != before

    def _missed(self, trial: Solution) -> bool:
        """Whether the trial gave up on rows that must hold. They are its last three."""
        hard = slice(-3 if self.draft.view.distortion is None else -2, None)
        low, high = trial.form.room(trial.row_means)
        miss = np.maximum(low, -high)[hard]
        return bool((miss > 10 * trial.certificate.tol * trial.row_scales[hard]).any())

    def _bounds(self, trial: Solution, rows: dict[str, Constraint]) -> Array:
        """A lower bound on the objective at every candidate, from a solve at one.

        Take the trial's tilt by these rows out of its weights, to leave u. By the Pythagorean
        inequality, the rest of the objective at any w exceeds the trial's by I(w; u) or more.
        The charge on the CVaR lies above its tangent.
        """
        A, y = np.vstack([given.rows for given in rows.values()]), trial.y[-3:]
        moments = A @ trial.weights
        untilted = trial.log_weights + (y @ A - y @ moments)
        rest = trial.objective - y[1:] @ (moments[1:] - self.level)
        bounds: Array = rest + y[0] * (self.candidates - moments[0])
        return bounds + self._least_costs(untilted, y[0] / (1 - self.level))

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
    if logs[0] < peak - 600:
        return np.logaddexp.accumulate(logs)
    sums: Array = np.log(np.cumsum(np.exp(logs - peak))) + peak
    return sums
