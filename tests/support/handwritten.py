"""The CVXPY model that a user would write from the paper, with no help from this package."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

SOLVERS = [name for name in ("CLARABEL", "ECOS", "SCS") if name in cp.installed_solvers()]


def model(
    A: Any,
    b: np.ndarray,
    q: np.ndarray,
    sense: Any = "==",
    *,
    penalty: Callable[[cp.Expression], cp.Expression] | None = None,
    ratio_bounds: tuple[float, float] | None = None,
    reverse: bool = False,
) -> tuple[cp.Problem, cp.Variable]:
    """The problem and its variable. With ``penalty``, a function of the miss, the rows are soft."""
    w = cp.Variable(q.size)
    cost = cp.sum(cp.rel_entr(q, w) if reverse else cp.rel_entr(w, q))
    constraints = [cp.sum(w) == 1]
    moments, senses = A @ w, np.broadcast_to(sense, b.shape)
    if penalty is not None and (senses == "==").all():
        cost += penalty(moments - b)
    else:
        if penalty is not None:
            miss = cp.Variable(b.size)
            moments, cost = moments - miss, cost + penalty(miss)
        for name, compare in (("==", cp.Zero), ("<=", lambda r: r <= 0), (">=", cp.NonNeg)):
            if (rows := np.flatnonzero(senses == name)).size:
                constraints.append(compare((moments - b)[rows]))
    if ratio_bounds is not None:
        constraints += [w >= ratio_bounds[0] * q, w <= ratio_bounds[1] * q]
    return cp.Problem(cp.Minimize(cost), constraints), w


def solve(solver: str, *data: Any, scs_seconds: float, **settings: Any) -> Any:
    """Build the `model` and solve it. Give the status and the weights, which may be None.

    Every setting is the solver's default, except that SCS has a time limit.
    """
    problem, w = model(*data, **settings)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            problem.solve(
                solver=solver, **({"time_limit_secs": scs_seconds} if solver == "SCS" else {})
            )
        except cp.SolverError:
            return "solver_error", None
    return problem.status, w.value
