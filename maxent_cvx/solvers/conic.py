"""Solve through CVXPY, then let the certificate decide what the answer is worth."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from ..certificate import DEFAULT_TOL, Certificate, Verdict
from ..cones import solve_quietly
from ..divergences import Tilt
from ..errors import ConvergenceError
from ..form import Form
from ..inputs import Array
from ..solution import Solution, solution
from . import dual, extras
from .audit import judged
from .formulation import Formulation
from .watch import Watch

Answer = tuple[Array, Array, Array | None]


def solve(
    form: Form, solver: str, tol: float, polish: bool, watch: Watch, options: dict[str, Any]
) -> Solution:
    """Run one solver on the conditioned model."""
    answer, details = raw_answer(form, solver, polish and not form.extras, watch, options)
    return concluded(form, solver, answer, details, tol, polish, watch)


def raw_answer(
    form: Form, solver: str, polish: bool, watch: Watch, options: dict[str, Any]
) -> tuple[Answer | None, dict[str, Any]]:
    """The solver's own weights and duals, unverified, and what it reported."""
    if solver not in cp.installed_solvers():
        raise ValueError(f"{solver} is not installed. Install the {solver.lower()} package.")
    started = time.perf_counter()
    model = Formulation(form, solver)
    problem = model.problem()
    settings = _settings(solver, form.matrix.k, polish, watch.remaining) | options
    status = solve_quietly(problem, solver, settings)
    elapsed = time.perf_counter() - started
    details = reported(problem, status)
    details["build_time"] = elapsed - (details["solve_time"] or elapsed)
    details["solve_time"] = elapsed - details["build_time"]
    return (model.answer() if status.startswith(("optimal", "user_limit")) else None), details


def reported(problem: cp.Problem, status: str) -> dict[str, Any]:
    """What CVXPY knows about the last solve."""
    stats = problem.solver_stats
    seconds = (stats.solve_time or 0) + (stats.setup_time or 0) if stats else None
    return {"status": status, "iterations": (stats and stats.num_iters) or 0, "solve_time": seconds}


def _settings(solver: str, k: int, polish: bool, seconds: float) -> dict[str, Any]:
    """Defaults that bound the work, and are tighter when no polishing follows."""
    limited = math.isfinite(seconds)
    if solver == "ECOS":
        if limited:
            raise ValueError("ECOS has no time limit. Pass max_iters, or use another solver.")
        return {"max_iters": 200} | ({} if polish else {"abstol": 1e-10, "reltol": 1e-10})
    if solver == "SCS":
        accuracy, work = (1e-4, 2_000_000) if polish else (1e-8, 20_000_000)
        settings = {"max_iters": int(np.clip(work // k, 200, 50_000))}
        settings |= dict.fromkeys(("eps_abs", "eps_rel"), accuracy)
        return settings | ({"time_limit_secs": max(seconds, 1e-6)} if limited else {})
    accuracy = 1e-6 if polish else 1e-11
    settings = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), accuracy)
    # Shorter steps keep Clarabel from stalling at the edge of the exponential cones.
    settings |= {"max_iter": 200, "max_step_fraction": 0.8, "accept_unknown": True}
    return settings | ({"time_limit": max(seconds, 1e-6)} if limited else {})


def concluded(
    form: Form,
    solver: str,
    answer: Answer | None,
    details: dict[str, Any],
    tol: float,
    polish: bool,
    watch: Watch | None = None,
) -> Solution:
    """Turn whatever a solver gave into a verified solution or the right error."""
    polish = polish and not form.extras
    # Newton's method settles whether the rows are infeasible or on the boundary, with a proof.
    start = answer[1] if answer and not form.extras else None
    refined = None
    with suppress(*(() if polish and answer else (ConvergenceError,))):
        rows_only = replace(form, extras={})
        refined = dual.solve(rows_only, tol if polish else DEFAULT_TOL, start, watch=watch)
    if answer is None:
        raise (form.extras and extras.clash(form)) or ConvergenceError(
            f"{solver} gave no answer ({details['status']}), and there is no proof that the "
            "problem is infeasible. Use the default solver, or pass other options to this one.",
            details=details,
        )
    if polish and refined is not None:
        return replace(
            refined, solver=solver, details=details | {"polish_steps": refined.iterations}
        )
    forced_by = () if refined is None else refined.forced_by
    if refined is not None and forced_by:
        form = replace(form, divergence=refined.form.divergence)
    frame, tilt, verdict = verdict_on(form, answer, tol)
    if not verdict.certificate.ok:
        error = dual.unverified(solver, form, answer[1], verdict, details)
        raise (form.extras and extras.clash(form)) or error
    with np.errstate(all="ignore"):
        # Small weights from a conic solver are noise, so their logarithms come from y.
        logs = None if form.extras else form.divergence.log_weights(frame.matrix, answer[1], tilt)
    return solution(frame, answer[1], tilt, verdict, solver, details, forced_by, logs)


def verdict_on(form: Form, answer: Answer, tol: float) -> tuple[Form, Tilt, Verdict]:
    """Judge a solver's own weights and duals."""
    weights, y, pull = answer
    if pull is None:
        return judged(form, weights, y, tol)
    return extras.judged_with_extras(form, weights, y, pull, tol)


def audit_with_extras(form: Form, weights: Array, y: Array | None, tol: float) -> Certificate:
    """Judge anyone's weights with the duals that Clarabel finds for the extra constraints."""
    answer = raw_answer(form, "CLARABEL", False, Watch(), {})[0]
    _, own_y, pull = answer or (weights, np.zeros(form.lo.size), np.zeros(weights.size))
    return verdict_on(form, (weights, own_y if y is None else y, pull), tol)[2].certificate
