"""Solve through CVXPY, then let the certificate decide what the answer is worth."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from ..._base import deadline
from ..._base.inputs import Array
from ..._model.cones import solve_quietly
from ..._model.form import Form
from ..._results.solution import Solution, solution
from ..._verify import farkas
from ..._verify.certificate import DEFAULT_TOL, Certificate
from ..._verify.verdict import Verdict
from ..._verify.verifier import certify
from ...errors import ConvergenceError, InfeasibleError
from .. import driver
from ..audit import AGREEMENT
from ..failures import unverified
from . import extras
from .conditioning import conditioned
from .formulation import Answer

# If polishing moves the weights further than this in l1, it has done the solving.
MOST_POLISH = 1e-2
# A miss of ten times a conic solver's default accuracy may be one that no weights can avoid.
_SUSPECT_MISS = 1e-7
# The powers of k by which to multiply the weights: a solver that breaks down tries the next.
_POWERS = {"CLARABEL": (0.0, 0.5), "ECOS": (0.3, 1.0, 0.6), "SCS": (0.65,)}


def solve(form: Form, solver: str, tol: float, polish: bool, options: dict[str, Any]) -> Solution:
    """Run one solver on the conditioned model."""
    answer, details = raw_answer(form, solver, polish and not form.extras, options)
    return concluded(form, solver, answer, details, tol, polish)


def installed(solver: str) -> bool:
    """Whether CVXPY can call this solver."""
    return solver in cp.installed_solvers()


def raw_answer(
    form: Form, solver: str, polish: bool, options: dict[str, Any]
) -> tuple[Answer | None, dict[str, Any]]:
    """The solver's own weights and duals, unverified, and what it reported."""
    if not installed(solver):
        raise ValueError(f"{solver} is not installed. Install the {solver.lower()} package.")
    started, build_time = time.perf_counter(), 0.0
    for power in _POWERS[solver]:
        begun = time.perf_counter()
        model = conditioned(form, solver, power)
        settings = _settings(solver, form.A.k, polish) | options
        stated = time.perf_counter()
        status, iterations = solve_quietly(model.problem, solver, settings)
        deadline.check(iterations=iterations)
        build_time += stated - begun + (model.problem.compilation_time or 0)
        if not status.startswith(("solver_error", "unbounded")):
            break
    times = {"build_time": build_time, "solve_time": time.perf_counter() - started - build_time}
    details = {"status": status, "iterations": iterations, **times}
    return (model.answer() if status.startswith(("optimal", "user_limit")) else None), details


def reported(problem: cp.Problem) -> dict[str, Any]:
    """What CVXPY knows about the last solve."""
    stats = problem.solver_stats
    return {
        "status": problem.status,
        "iterations": (stats and stats.num_iters) or 0,
        "build_time": problem.compilation_time,
        "solve_time": stats and stats.solve_time,
    }


def _settings(solver: str, k: int, polish: bool) -> dict[str, Any]:
    """Defaults that bound the work, and are tighter when no polishing follows."""
    if solver == "ECOS":
        if math.isfinite(deadline.remaining()):
            raise ValueError("ECOS has no time limit. Pass max_iters, or use another solver.")
        accuracy = 1e-6 if polish else 1e-10
        return {"max_iters": 200, "abstol": accuracy, "reltol": accuracy, "feastol": accuracy}
    if solver == "SCS":
        accuracy, work = (1e-5, 2_000_000) if polish else (1e-8, 5_000_000)
        settings: dict[str, Any] = {"max_iters": int(np.clip(work // k, 1000, 50_000))}
        # The model is already balanced, so SCS need not start from its cautious scale.
        return settings | {"eps_abs": accuracy, "eps_rel": accuracy, "scale": 1.0}
    accuracy = 1e-6 if polish else 1e-11
    settings = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), accuracy)
    # Shorter steps keep Clarabel from stalling at the edge of the exponential cones.
    settings |= {"max_iter": 200, "max_step_fraction": 0.8, "accept_unknown": True}
    return settings | {"iterative_refinement_enable": not polish}


def concluded(
    form: Form,
    solver: str,
    answer: Answer | None,
    details: dict[str, Any],
    tol: float,
    polish: bool,
) -> Solution:
    """Turn whatever a solver gave into a verified solution or the right error."""
    polish = polish and not form.extras and answer is not None
    exact = _exact(form, answer, tol) if polish else _exact(form, answer, DEFAULT_TOL)
    if answer is None:
        raise (form.extras and extras.clash(form)) or ConvergenceError(
            f"{solver} gave no answer ({details['status']}), and there is no proof that the "
            "problem is infeasible. Try another solver, or pass other options to this one.",
            details=details,
        )
    if exact is not None:
        distance = np.abs(exact.verdict.weights - answer.weights).sum() / exact.verdict.mass
        details = details | {"distance": float(distance)}
        if polish:
            return _credited(exact, solver, details)
    try:
        result = _unpolished(form, solver, answer, exact, details, tol)
    except ConvergenceError as error:
        deadline.check()
        raise (form.extras and extras.clash(form)) or error from None
    if (
        form.extras
        and result.certificate.feasibility > _SUSPECT_MISS
        and (proof := extras.clash(form))
    ):
        raise proof
    return result


def _exact(form: Form, answer: Answer | None, tol: float) -> Solution | None:
    """Newton's solution from the solver's y. It proves infeasible and boundary targets too."""
    rows, start = replace(form, extras={}), None if answer is None else answer.y
    with suppress(ConvergenceError):
        if answer is not None and answer.exponent is not None:
            # Any clash among the rows is worded below, without the extra one.
            with suppress(InfeasibleError):
                return driver.solve(extras.with_cost(form, answer), tol, np.append(answer.y, 1))
        found = driver.solve(rows, tol, start)
        return None if form.extras else found
    deadline.check()
    return None


def _credited(exact: Solution, solver: str, details: dict[str, Any]) -> Solution:
    """Name whichever solver did the work."""
    if details["distance"] <= MOST_POLISH:
        return replace(exact, solver=solver, details=details | {"polish_steps": exact.iterations})
    note = (
        f"{solver}'s own weights ({details['status']}) were {details['distance']:.2g} from the "
        "solution in l1, so this answer is the work of Newton's method."
    )
    form = replace(exact.form, notes=(*exact.form.notes, note))
    return replace(
        exact, verdict=exact.verdict._replace(form=form), details={**exact.details, solver: details}
    )


def _unpolished(
    form: Form,
    solver: str,
    answer: Answer,
    exact: Solution | None,
    details: dict[str, Any],
    tol: float,
) -> Solution:
    """The solver's own answer, if it holds."""
    rays = _rays(form, exact)
    region = farkas.on_face(form, rays).objective.region
    weights = np.where(region.movable, answer.weights, region.lower)
    answer = answer._replace(
        weights=weights / (weights.sum() or 1) if region.fixed_mass else weights
    )
    verdict = verdict_on(form, answer, tol, rays)
    if not verdict.ok:
        raise unverified(solver, verdict, details)
    doubt = details.get("distance", 0.0)
    if form.extras and verdict.certificate.gap > max(tol**1.5, DEFAULT_TOL):
        # Newton's method had to take s on trust. Pinsker's inequality bounds the error in that.
        doubt = max(doubt, math.sqrt(2 * verdict.certificate.gap))
    if doubt > AGREEMENT * max(tol, DEFAULT_TOL):
        raise ConvergenceError(
            f"{solver}'s answer meets every condition to {tol:g}, yet its weights may be "
            f"{doubt:.2g} from the solution in l1, as happens when constraints are nearly "
            "dependent. Use the default solver, or pass tighter options to this one.",
            answer.weights,
            answer.y,
            verdict.certificate,
            details,
        )
    return solution(verdict, solver, details, noisy=True)


def _rays(form: Form, exact: Solution | None) -> tuple[Array, ...]:
    """The rays by which Newton's method proved a boundary target to empty some outcomes."""
    return () if exact is None else tuple(ray[: form.lo.size] for ray in exact.verdict.rays)


def verdict_on(form: Form, answer: Answer, tol: float, rays: tuple[Array, ...]) -> Verdict:
    """Judge a solver's own weights and duals."""
    if not form.extras:
        return certify(form, answer.weights, answer.y, tol, rays)
    return extras.certify_with_extras(form, answer, tol, rays)


def audit_with_extras(form: Form, weights: Array, y: Array | None, tol: float) -> Certificate:
    """Judge anyone's weights with the duals that Clarabel finds for the extra constraints."""
    found = raw_answer(form, "CLARABEL", False, {})[0]
    found = found or Answer(weights, np.zeros(form.lo.size), np.zeros(weights.size))
    rays: tuple[Array, ...] = ()
    with suppress(InfeasibleError):
        rays = _rays(form, _exact(form, found, DEFAULT_TOL))
    given = Answer(weights, found.y if y is None else y, found.exponent)
    return verdict_on(form, given, tol, rays).certificate
