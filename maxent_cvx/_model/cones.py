"""Copies of CVXPY expressions, and calls to CVXPY's solvers."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from .._base import deadline

# ECOS and SCS catch Ctrl-C themselves, and report it by these codes.
_ECOS_INTERRUPTED, _SCS_INTERRUPTED = -4, -5
_TIME_LIMITS = {"CLARABEL": "time_limit", "SCS": "time_limit_secs"}
# Clarabel's accuracy and step fraction: near its limit first, and at last its default accuracy with
# shorter steps. An answer within the next factor is accepted.
_ATTEMPTS, _REDUCED = ((1e-13, 0.99), (1e-11, 0.8), (1e-8, 0.8)), 1e3
# SCS reads a time limit of zero as none.
_AN_INSTANT = 1e-6
_STATING_OPTIONS = ("canon_backend", "enforce_dpp", "ignore_dpp")


def substituted(stated: Any, variable: cp.Variable, value: Any) -> Any:
    """An expression or a constraint with something else in a variable's place."""
    return stated.tree_copy({id(variable): value})


def with_own_constants(stated: Any) -> Any:
    """An expression or a constraint that no longer shares the caller's arrays."""
    arrays = (one for one in stated.constants() if one.shape)
    return stated.tree_copy({id(one): cp.Constant(one.value.copy()) for one in arrays})


class Report(NamedTuple):
    """A solver's own word on a solve."""

    status: str
    iterations: int = 0


def solve_quietly(problem: cp.Problem, solver: str, options: dict[str, Any]) -> Report:
    """Solve within the time limit, and say what the solver reported.

    These are the steps of ``problem.solve`` less its warning about accuracy, which the
    certificate judges. Filtering it out would change the filters of every thread.
    """
    deadline.check()
    options = dict(options)
    verbose = options.pop("verbose", False)
    options.pop("warm_start", None)
    stating = {name: options.pop(name) for name in _STATING_OPTIONS if name in options}
    try:
        data, chain, inverse = problem.get_problem_data(
            solver, verbose=verbose, solver_opts=options, **{"ignore_dpp": True, **stating}
        )
        if math.isfinite(seconds := deadline.remaining()) and solver in _TIME_LIMITS:
            options[_TIME_LIMITS[solver]] = max(seconds, _AN_INSTANT)
        raw = chain.solve_via_data(problem, data, False, verbose, options)
    except cp.SolverError as error:
        return Report(f"solver_error ({error})")
    info = raw.get("info", {}) if isinstance(raw, dict) else {}
    if info.get("exitFlag") == _ECOS_INTERRUPTED or info.get("status_val") == _SCS_INTERRUPTED:
        raise KeyboardInterrupt
    found = chain.invert(raw, inverse)
    if found.status in cp.settings.ERROR:
        return Report(f"solver_error (Solver '{solver}' failed.)")
    with np.errstate(all="ignore"):
        problem.unpack(found)
    return Report(str(problem.status), found.attr.get(cp.settings.NUM_ITERS) or 0)


def solve_tightly(problem: cp.Problem) -> bool:
    """Solve a small cone program as accurately as Clarabel can, and say whether it did."""
    for accuracy, stride in _ATTEMPTS:
        options = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), accuracy)
        options |= {f"reduced_{name}": _REDUCED * accuracy for name in options}
        report = solve_quietly(problem, "CLARABEL", {**options, "max_step_fraction": stride})
        deadline.check()
        if report.status.startswith("optimal"):
            return True
    return False
