"""Verify answers under constraints that only CVXPY can express.

Their duals give a term s in the exponent. The constraints imply the single row
``s'w <= max s'v``, so weights that are optimal with that row in their place, and that meet the
constraints themselves, are optimal. Both facts are found by separate cone programs.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

import cvxpy as cp
import numpy as np

from ..._base import deadline
from ..._base.inputs import Array
from ..._linalg.operator import stack
from ..._model.cones import solve_tightly
from ..._model.distortions import Norm
from ..._model.form import Block, Form, rows_of
from ..._verify.certificate import FIGURES
from ..._verify.verifier import Verdict, certify
from ...errors import ConvergenceError, InfeasibleError
from .. import dual
from .conditioning import conditioned
from .formulation import Answer
from .rules import Rules

# More than the error in the value of a cone program that Clarabel has solved tightly.
_MARGIN = 1e-8


def charged(form: Form, pull: Array) -> Form:
    """The problem with the cost ``s'w`` in place of the extra constraints. Its last y is one."""
    return _with_row(form, pull, float(pull.min()) - 1, sigma=1.0)


def certify_with_extras(form: Form, answer: Answer, tol: float, rays: tuple[Array, ...]) -> Verdict:
    """The verdict on weights and their duals."""
    (weights, y, pull), m = answer, answer.y.size
    pull = np.zeros(weights.size) if pull is None else pull
    rules = Rules(form.extras, form.matrix.k)
    limit = max(_greatest(rules, pull), float(pull @ weights / (weights.sum() or 1)))
    wider = [np.append(ray, 0.0) for ray in rays]
    verdict = certify(_with_row(form, pull, limit), weights, np.append(y, 1.0), tol, wider)
    figures, feasibility = verdict.figures, FIGURES.index("feasibility")
    figures[feasibility] = np.maximum(figures[feasibility], _distance(rules, weights))
    return verdict._replace(
        form=replace(form, divergence=verdict.form.divergence),
        rays=rays,
        y=y,
        centre=verdict.centre[:m],
        mean=verdict.mean[:m],
        scale=verdict.scale[:m],
        zeta=verdict.zeta - verdict.centre[m],
    )


def clash(form: Form) -> InfeasibleError | None:
    """The error, if no weights meet both the extra constraints and the hard rows."""
    names = [*form.names(form.hard), *form.extras]
    if (ray := _refutation(form, names)) is None:
        return None
    for name in list(names):
        rest = [other for other in names if other != name]
        if (smaller := _refutation(form, rest)) is not None:
            names, ray = rest, smaller
    return InfeasibleError(
        f"No distribution that the prior and the bounds allow meets {', '.join(map(repr, names))}. "
        "Relax one of them; a moment constraint can be softened with .soft(mx.Norm(2), sigma=...).",
        ray * form.unit,
        tuple(names),
        tuple((b.name, int(i)) for b in form.blocks for i in np.flatnonzero(ray[b.rows])),
    )


def _refutation(form: Form, names: list[str]) -> Array | None:
    """The rows' part of a proof that these constraints cannot be met together.

    The nearest points of the two sets suggest a plane between them. Newton's method then has to
    prove that the rows cannot be met on the extra constraints' side of it.
    """
    m = form.lo.size
    rows = form.keeping(rows_of((block for block in form.blocks if block.name in names), m))
    rules = Rules({n: f for n, f in form.extras.items() if n in names}, form.matrix.k)
    if not rules.constraints:
        return None
    model, gap = conditioned(rows, "CLARABEL"), cp.Variable(form.matrix.k)
    link = model.w - rules.v == gap
    constraints = [*model.constraints, model.w >= 0, link, *rules.on_simplex]
    nearest = cp.Problem(cp.Minimize(cp.norm1(gap)), constraints)
    if not solve_tightly(nearest):
        alone = cp.Problem(cp.Minimize(0), rules.on_simplex)
        return np.zeros(m) if not solve_tightly(alone) and alone.status == "infeasible" else None
    if nearest.value > _MARGIN:
        plane = link.dual_value
        try:
            with suppress(ConvergenceError):
                dual.solve(_with_row(rows, plane, _greatest(rules, plane) + _MARGIN))
        except InfeasibleError as proof:
            return None if proof.ray is None else proof.ray[:m]
    deadline.check()
    return None


def _with_row(form: Form, row: Array, limit: float, sigma: float | None = None) -> Form:
    """The problem with ``row @ w <= limit``, hard or soft, in place of the extra constraints."""
    m = form.lo.size
    block = Block("s", slice(m, m + 1), distortion=Norm(1) if sigma else None, sigma=sigma)
    return replace(
        form,
        matrix=stack([form.matrix.columns(slice(None)), row[None]]),
        lo=np.append(form.lo, -np.inf),
        hi=np.append(form.hi, limit),
        blocks=(*form.blocks, block),
        unit=1.0,
        extras={},
    )


def _greatest(rules: Rules, row: Array) -> float:
    """The greatest ``row @ v`` over the distributions that meet the extra constraints."""
    size = float(np.abs(row).max()) or 1.0
    furthest = cp.Problem(cp.Maximize(row / size @ rules.v), rules.on_simplex)
    return float(size * furthest.value if solve_tightly(furthest) else row.max())


def _distance(rules: Rules, weights: Array) -> float:
    """The l1 distance to the nearest distribution that meets the extra constraints."""
    nearest = cp.Problem(cp.Minimize(cp.norm1(rules.v - weights)), rules.on_simplex)
    return float(nearest.value) + rules.violation() if solve_tightly(nearest) else math.inf
