"""Restate a problem in the units in which conic solvers do best.

Outcomes with no prior weight are left out, rows are standardised, and nearly dependent equalities
are made orthonormal. The variable is ``scale * w`` and the objective is multiplied by the same
number, which leaves y unchanged.
"""

from __future__ import annotations

import math
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..._base.inputs import Array
from ..._linalg import rowspace
from ..._linalg.dense import Dense
from ..._model.blocks import Block
from ..._model.custom.scaling import standardised
from ..._model.distortions import QUIET_DENOMINATOR, Norm
from ..._model.form import Form
from .formulation import Formulation, check_size
from .user_constraints import UserConstraints

# Rows with a singular value below this can all be nearly met by weights that are far from right.
_NEARLY_DEPENDENT = 1e-2
# A row that varies by less than this share of its size, some 500 roundings, is constant.
_CONSTANT = 1e-13


def conditioned(form: Form, solver: str, power: float = 0.0) -> Formulation:
    """The model for one solver, with the weights multiplied by ``k**power``."""
    check_size(form)
    form, row_unit = form.equilibrated()
    k, objective, support = form.A.k, form.objective, form.objective.support
    kept = np.arange(k) if support is None else np.flatnonzero(support)
    # SCS is a first-order method, which wants rows of unit length; the others, entries near one.
    scale, size = float(kept.size) ** power, kept.size**-0.5 if solver == "SCS" else 1.0
    v = cp.Variable(kept.size, name="w")
    scale /= 1.0 if objective.fixed_mass else objective.prior.sum()
    cost, constraints = objective.model(v, scale)
    if objective.fixed_mass:
        constraints.append(size * cp.sum(v) == size * scale)

    A = form.A.to_matrix(slice(None) if support is None else kept)
    rows, centre, inverse = _standardised(form, A, size)
    low, high = ((end - centre) * inverse * scale for end in (form.lo, form.hi))
    # Each constraint on rows, with the rows that it covers and the map from its dual to their y.
    duals: list[tuple[cp.Constraint, Array, Array]] = []

    def bound(chosen: Array, allowed: cp.Expression | None = None) -> None:
        """One constraint for each sense: ECOS stalls on slack variables for the bounds."""
        equal = form.lo[chosen] == form.hi[chosen]
        for among, end, sign, kind in (
            (equal, high, 1, cp.Zero),
            (~equal & np.isfinite(high[chosen]), high, 1, _nonpositive),
            (~equal & np.isfinite(low[chosen]), low, -1, cp.NonNeg),
        ):
            if (some := chosen[among]).size:
                miss = rows[some] @ v - end[some]
                if allowed is not None:
                    miss -= allowed if among.all() else allowed[np.flatnonzero(among)]
                duals.append((kind(miss), some, sign * inverse[some]))

    plain, fixed = form.exact, np.flatnonzero(form.exact & (form.lo == form.hi))
    if not sparse.issparse(A) and (white := _whitened(form, A[fixed], form.lo[fixed], scale)):
        plain[fixed] = False
        duals.append((size * white[0] @ v == size * white[1], fixed, size * white[2]))
    bound(np.flatnonzero(plain))
    for block in form.blocks:
        if block.distortion is not None:
            allowed, distortion, unit = _residual(block, inverse[block.rows], scale, size, solver)
            bound(np.arange(block.rows.start, block.rows.stop), allowed)
            if block.sigma:
                cost += scale * block.sigma * unit * distortion
            elif block.radius is not None:
                constraints.append(distortion <= block.radius / unit)

    def multipliers() -> Array:
        y = np.zeros(form.lo.size)
        for constraint, some, back in duals:
            dual = np.ravel(constraint.dual_value)
            y[some] += back @ dual if back.ndim == 2 else back * dual
        return y * row_unit

    w = v if scale == 1 else v / scale
    if support is not None:
        w = sparse.eye_array(k, format="csc")[:, kept] @ w
    constraints += [constraint for constraint, _, _ in duals]
    return Formulation(
        w, cost, constraints, multipliers, UserConstraints(form.extras, objective), scale
    )


def _nonpositive(expression: cp.Expression) -> cp.Constraint:
    return expression <= 0


def _standardised(form: Form, rows: Any, size: float) -> tuple[Any, Array, Array]:
    """Centre each row, on its target if it is a hard equality, and give it the spread ``size``."""
    if sparse.issparse(rows):
        spread = np.sqrt(rows.power(2).mean(axis=1))
        inverse = size / np.where(spread > 0, spread, 1)
        return (sparse.diags_array(inverse) @ rows).tocsr(), np.zeros(inverse.size), inverse
    centre = np.where(form.exact & (form.lo == form.hi), form.lo, rows.mean(axis=1))
    # Centring would fill in indicator rows, whose zeros the solvers exploit.
    centre *= ((rows != 0).mean(axis=1) > 0.5) & form.objective.fixed_mass
    rows = rows - centre[:, None]
    inverse = size / _spread(rows, centre)
    return rows * inverse[:, None], centre, inverse


def _spread(centred: Array, centre: Array) -> Array:
    spread = np.sqrt(np.vecdot(centred, centred) / centred.shape[1])
    # A constant row holds only rounding, which must not be blown up.
    return np.where(spread > _CONSTANT * np.abs(centre), spread, 1 + np.abs(centre))


def _whitened(
    form: Form, rows: Array, targets: Array, scale: float
) -> tuple[Array, Array, Array] | None:
    """Orthonormal rows, their scaled targets and the map back, if these are nearly dependent."""
    if targets.size < 2:
        return None
    fixed, uniform = form.objective.fixed_mass, np.full(rows.shape[1], 1 / rows.shape[1])
    A = Dense([rows]).centred(rows.mean(axis=1) * fixed)
    # Exactly redundant combinations do no harm, and hold nothing but rounding.
    basis = rowspace.of_rows(A, uniform, about_mean=fixed).whitener()
    rows = rows - (centre := targets * fixed)[:, None]
    if np.abs(basis * _spread(rows, centre)[:, None]).max(initial=0) < 1 / _NEARLY_DEPENDENT:
        return None
    return basis.T @ rows, scale * (targets - centre) @ basis, basis


def _residual(
    block: Block, inverse: Array, scale: float, size: float, solver: str
) -> tuple[cp.Expression, cp.Expression, float]:
    """The block's residual in the rows' new units, and its distortion over a ``unit``."""
    distortion, u = block.distortion, cp.Variable(block.size, name="r")
    assert distortion is not None
    step = size / inverse / scale
    if not isinstance(distortion, Norm):
        return size * u, *standardised(distortion, u, step)
    # ECOS has no power cones. Polishing restores the exact p.
    p = distortion.simplified().p if solver == "ECOS" else distortion.p
    step = step * distortion.row_weights
    unit = float(np.exp(np.log(step).mean()))
    # A large penalty is shared between the objective and the rows, so that neither is extreme.
    share = 1 / math.sqrt(max((block.sigma or 0) * unit * scale, 1))
    norm = Norm(p, step / unit)
    value = norm.expression(u) if solver == "ECOS" else norm.expression(u, QUIET_DENOMINATOR)
    return size * share * u, value, unit * share
