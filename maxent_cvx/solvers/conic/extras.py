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
from ..._linalg.stacking import stack
from ..._model.blocks import Block, rows_of
from ..._model.cones import solve_tightly
from ..._model.distortions import Norm
from ..._model.form import Form
from ..._verify.certificate import FIGURES
from ..._verify.verdict import Verdict
from ..._verify.verifier import certify
from ...errors import ConvergenceError, InfeasibleError
from .. import driver
from .conditioning import conditioned
from .formulation import Answer
from .user_constraints import UserConstraints

# More than the error in the value of a cone program that Clarabel has solved tightly.
_MARGIN = 1e-8
# By convexity, weights that are the best of all with up to this many times their mass are the best.
_NEARBY = 2


def with_cost(form: Form, answer: Answer) -> Form:
    """The problem with the cost ``s'w`` in place of the extra constraints. Its last y is one."""
    s = answer.exponent
    assert s is not None
    # The cost is a soft row whose bound no weights like these can meet.
    return _with_row(form, s, -(_NEARBY * np.abs(s).max() + 1) * _mass(answer), sigma=1.0)


def certify_with_extras(form: Form, answer: Answer, tol: float, rays: tuple[Array, ...]) -> Verdict:
    """The verdict on weights and their duals."""
    (weights, y, s), m, mass = answer, answer.y.size, _mass(answer)
    s = np.zeros(weights.size) if s is None else s
    user = UserConstraints(form.extras, form.objective)
    reached = s @ weights / ((weights.sum() or 1) if form.objective.fixed_mass else 1)
    limit = max(_greatest(user, s, _NEARBY * mass), float(reached))
    wider = [np.append(ray, 0.0) for ray in rays]
    verdict = certify(_with_row(form, s, limit), weights, np.append(y, 1.0), tol, wider)
    figures, feasibility = verdict.figures, FIGURES.index("feasibility")
    figures[feasibility] = np.maximum(figures[feasibility], _distance(user, weights, mass))
    return verdict._replace(
        form=form,
        rays=rays,
        y=y,
        centre=verdict.centre[:m],
        offset=verdict.offset[:m],
        scale=verdict.scale[:m],
        centred_zeta=verdict.centred_zeta - verdict.centre[m],
    )


def _mass(answer: Answer) -> float:
    return float(np.abs(answer.weights).sum()) or 1.0


def conflict(form: Form) -> InfeasibleError | None:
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
        ray,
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
    user = UserConstraints({n: f for n, f in form.extras.items() if n in names}, form.objective)
    if not user.constraints:
        return None
    model, gap = conditioned(rows, "CLARABEL"), cp.Variable(form.A.k)
    link = (model.w - user.v) / user.unit == gap
    constraints = [
        *model.constraints,
        *[model.w >= 0] * (not form.objective.region.signed),
        link,
        *user.on_weights,
    ]
    nearest = cp.Problem(cp.Minimize(cp.norm1(gap)), constraints)
    if not solve_tightly(nearest):
        alone = cp.Problem(cp.Minimize(0), user.on_weights)
        return np.zeros(m) if not solve_tightly(alone) and alone.status == "infeasible" else None
    if nearest.value > _MARGIN and math.isfinite(
        limit := _greatest(user, plane := link.dual_value)
    ):
        try:
            with suppress(ConvergenceError):
                driver.solve(_with_row(rows, plane, limit + _MARGIN * user.unit))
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
        A=stack([form.A.to_matrix(), row[None]]),
        lo=np.append(form.lo, -np.inf),
        hi=np.append(form.hi, limit),
        blocks=(*form.blocks, block),
        unit=None if form.unit is None else np.append(form.unit, 1.0),
        extras={},
    )


def _greatest(user: UserConstraints, row: Array, mass: float = math.inf) -> float:
    """The greatest ``row @ v`` over the weights, up to this mass, that meet the constraints."""
    size, region = float(np.abs(row).max()) or 1.0, user.objective.region
    on_simplex = region.fixed_mass and not region.signed
    near = [] if on_simplex or math.isinf(mass) else [cp.norm1(user.v / mass) <= 1]
    furthest = cp.Problem(cp.Maximize(row / (size * user.unit) @ user.v), user.on_weights + near)
    if solve_tightly(furthest):
        return float(size * user.unit * furthest.value)
    return float(row.max()) if on_simplex else size * mass


def _distance(user: UserConstraints, weights: Array, mass: float) -> float:
    """The l1 distance, over the mass, to the nearest weights that meet the extra constraints."""
    nearest = cp.Problem(cp.Minimize(cp.norm1((user.v - weights) / mass)), user.on_weights)
    return float(nearest.value) + user.violation() if solve_tightly(nearest) else math.inf
