"""The textbook CVXPY model, handed to the user."""

from __future__ import annotations

from types import MappingProxyType
from typing import Any

import cvxpy as cp
import numpy as np

from ..._base.inputs import Array, positive_number
from ..._model.blocks import Block
from ..._model.distortions import Norm
from ..._model.form import Form
from ..._results.solution import Solution
from ..._verify.certificate import DEFAULT_TOL, UNPOLISHED_TOL
from ...errors import ConvergenceError
from . import route
from .blocks import BlockModel, block_model, bounded
from .formulation import Formulation, check_size
from .user_constraints import UserConstraints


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
        check_size(form)
        if elastic and not any(map(_is_soft_l1, form.blocks)):
            raise ValueError(
                "The elastic form is for constraints softened with .soft(mx.Norm(1), sigma=...), "
                "and this problem has none."
            )
        self.w = w = cp.Variable(form.A.k, name="w")
        A, blocks = form.A.to_matrix(), {}
        for block in form.blocks:
            moments, lo, hi = A[block.rows] @ w, form.lo[block.rows], form.hi[block.rows]
            if elastic and _is_soft_l1(block):
                blocks[block.name] = _elastic(block, moments, lo, hi)
            else:
                blocks[block.name] = block_model(block, moments, lo, hi)
        cost, bounds = form.objective.model(w, None)
        cost = sum((b.cost for b in blocks.values() if isinstance(b.cost, cp.Expression)), cost)
        stated = [one for b in blocks.values() for one in (b.rows, *b.others)]

        def multipliers() -> Array:
            return np.concatenate([[], *(b.multiplier for b in blocks.values())])

        self._form, user = form, UserConstraints(form.extras, form.objective, rescale=False)
        total = [cp.sum(w) == 1] * form.objective.fixed_mass
        self._model = Formulation(w, cost, [*total, *bounds, *stated], multipliers, user)
        self.problem = self._model.problem
        extras = {n: c[0] if len(c) == 1 else c for n, c in user.by_name.items()}
        self.constraints = MappingProxyType({n: b.rows for n, b in blocks.items()} | extras)
        self.residuals = MappingProxyType(
            {name: b.residual for name, b in blocks.items() if b.residual is not None}
        )

    def extract(self, *, polish: bool = True, tol: float | None = None) -> Solution:
        """Turn the duals of the last solve into y, rebuild w from it, and certify the result.

        With ``polish=False`` the solver's own w and y are judged, by default at 1e-4. So are the
        values left by a problem that extends the model, since polishing would undo the extension.

        Raises
        ------
        InfeasibleError, ConvergenceError
            As in `Problem.solve`, and if an extension has moved the weights.
        """
        form, answer, problem = self._form, self._model.answer(), self._model.problem
        if answer is None and problem.status is None:
            raise ValueError("The model is not solved: call model.problem.solve() first.")
        own = problem.solution.primal_vars.get(self.w.id) if problem.status else None
        extended = answer is not None and (own is None or not np.array_equal(own, self.w.value))
        polish = polish and not extended and not form.extras
        default = DEFAULT_TOL if polish else UNPOLISHED_TOL
        tol = default if tol is None else positive_number(tol, "tol")
        if not extended:
            solver, details = problem.solver_stats.solver_name, route.reported(problem)
            return route.concluded(form, solver, answer, details, tol, polish)
        try:
            details = {"status": "extended", "iterations": 0}
            return route.concluded(form, "CVXPY", answer, details, tol, polish)
        except ConvergenceError as error:
            raise ConvergenceError(
                "The values in the model come from a CVXPY problem that extends it, and they do "
                "not solve the original. Read them from model.w.value, or state the extension "
                "with subject_to(name=lambda w: ...) so that it can be verified.",
                error.weights, error.y, error.certificate, error.details,
            ) from None  # fmt: skip

    def __repr__(self) -> str:
        return f"<CvxpyModel: {self.w.size} outcomes, constraints {list(self.constraints)}>"


def _is_soft_l1(block: Block) -> bool:
    return bool(block.sigma) and isinstance(block.distortion, Norm) and block.distortion.p == 1


def _elastic(block: Block, moments: Any, lo: Array, hi: Array) -> BlockModel:
    """The corrected (17): ``A w - r + s = b``, where r is the excess and s the shortfall."""
    assert isinstance(block.distortion, Norm)
    r, s = (cp.Variable(block.size, nonneg=True, name=name) for name in "rs")
    has_upper, has_lower = np.isfinite(hi), np.isfinite(lo)
    # On a one-sided row the other variable is the free slack.
    lo, hi = np.where(has_lower, lo, hi), np.where(has_upper, hi, lo)
    model = bounded(moments - r + s, lo, hi)
    slope = block.sigma * block.distortion.row_weights
    model.cost = (slope * has_upper) @ r + (slope * has_lower) @ s
    model.residual = (r, s)
    return model
