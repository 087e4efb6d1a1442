"""Choose the solver that a user's settings ask for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._base.inputs import Array, positive_number
from .._base.watch import Watch
from .._model.form import Form
from .._results.solution import Solution
from .._verify.certificate import DEFAULT_TOL, UNPOLISHED_TOL
from . import driver

CONIC_SOLVERS = ("CLARABEL", "ECOS", "SCS")
# From a form and any multipliers to start from, to its solution.
Solve = Callable[[Form, Array | None], Solution]


def route(
    form: Form,
    solver: str,
    tol: float | None,
    polish: bool,
    options: dict[str, Any],
    watch: Watch | None,
) -> Solve:
    """Check the settings of `Problem.solve`, and give the solver that obeys them."""
    name = solver.upper() if isinstance(solver, str) else solver
    if name not in ("AUTO", "NEWTON", *CONIC_SOLVERS):
        raise ValueError(
            f"solver must be 'auto', 'NEWTON' or one of {CONIC_SOLVERS}, not {solver!r}."
        )
    extras = form.extras
    if name == "AUTO":
        name = "CLARABEL" if extras else "NEWTON"
    bound = tolerance(form, tol, polished=polish or name == "NEWTON")
    if name != "NEWTON":
        from .conic import route as conic

        return lambda form, _: conic.solve(form, name, bound, polish, options)
    if extras:
        raise ValueError(
            f"Newton's method takes only moment constraints, and {next(iter(extras))!r} "
            "is a function of w. Use solver='auto'."
        )
    if unknown := options.keys() - {"max_iter", "hessian"}:
        raise TypeError(f"Newton's method takes max_iter and hessian, not {sorted(unknown)}.")
    settings = driver.Options(**options)
    return lambda form, y: driver.solve(form, bound, y, settings, watch)


def tolerance(form: Form, tol: float | None, *, polished: bool) -> float:
    """The user's tol, or the default for this route."""
    if tol is not None:
        return positive_number(tol, "tol")
    return DEFAULT_TOL if polished and not form.extras else UNPOLISHED_TOL
