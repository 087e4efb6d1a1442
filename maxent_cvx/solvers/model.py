"""The textbook CVXPY model, handed to the user."""

from __future__ import annotations

from types import MappingProxyType
from typing import Any

import numpy as np

from ..certificate import DEFAULT_TOL, UNPOLISHED_TOL
from ..errors import ConvergenceError
from ..form import Form
from ..inputs import positive_number
from ..solution import Solution
from . import conic
from .formulation import Formulation

# Weights further than this (in l1) from the polished ones did not come from this problem.
_SAME_ANSWER = 1e-2


class CvxpyModel:
    """A problem as plain CVXPY objects. Get one from `Problem.to_cvxpy`.

    Attributes
    ----------
    problem : cvxpy.Problem
    w : cvxpy.Variable
    constraints : mapping
        Each name's CVXPY constraint. Its ``dual_value`` is y, or -y if all its rows are ``>=``.
    residuals : mapping
        Each soft block's residual variable, or the pair (r, s) of (17) in the elastic form.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> model = mx.Problem().subject_to(m=mx.mean([0, 1]) >= 0.75).to_cvxpy()
    >>> _ = model.problem.solve(solver="CLARABEL")
    >>> model.extract().y.round(6)
    array([-1.098612])
    """

    def __init__(self, form: Form, *, elastic: bool = False) -> None:
        self._model = model = Formulation(form, elastic=elastic)
        self.problem, self.w = model.problem(), model.variable
        constraints: dict[str, Any] = {name: block.rows for name, block in model.blocks.items()}
        constraints |= {name: c[0] if len(c) == 1 else c for name, c in model.extras.items()}
        self.constraints = MappingProxyType(constraints)
        self.residuals = MappingProxyType(
            {name: b.residual for name, b in model.blocks.items() if b.residual is not None}
        )

    def extract(self, *, polish: bool = True, tol: float | None = None) -> Solution:
        """Turn the duals of the last solve into y, rebuild w from it, and certify the result.

        With ``polish=False`` the solver's own w and y are judged, by default at 1e-4.
        """
        form, answer, problem = self._model.form, self._model.answer(), self.problem
        if answer is None and problem.status is None:
            raise ValueError("The model is not solved: call model.problem.solve() first.")
        default = DEFAULT_TOL if polish and not form.extras else UNPOLISHED_TOL
        tol = default if tol is None else positive_number(tol, "tol")
        solver = problem.solver_stats.solver_name if problem.solver_stats else "CVXPY"
        details = conic.reported(problem, str(problem.status))
        result = conic.concluded(form, solver, answer, details, tol, polish)
        if answer and (apart := np.abs(result.weights - answer[0]).sum()) > _SAME_ANSWER:
            raise ConvergenceError(
                f"The model's w is {apart:.2g} (in l1) from this problem's solution. If you "
                "extended the model, state the extension with subject_to(name=lambda w: ...) so "
                "that it can be verified; if not, the solver failed: use problem.solve().",
                answer[0],
                answer[1] * form.unit,
                conic.verdict_on(form, answer, tol)[2].certificate,
                details,
            )
        return result
