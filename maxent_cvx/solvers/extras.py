"""Verify answers under constraints that only CVXPY can express.

Their duals give a term s in the exponent. The constraints imply the single row
``s'w <= max s'v``, so weights that are optimal with that row in their place, and that meet the
constraints themselves, are optimal. Both facts are found by separate cone programs.
"""

from __future__ import annotations

import math
from dataclasses import replace

import cvxpy as cp
import numpy as np

from ..certificate import Verdict
from ..cones import solve_tightly
from ..divergences import Tilt
from ..errors import InfeasibleError
from ..form import Block, Form
from ..inputs import Array
from ..matrix import stack
from .audit import judged
from .formulation import Formulation

# A distance between constraint sets that no solver's inaccuracy explains.
_CLEARLY_APART = 1e-6


def judged_with_extras(
    form: Form, weights: Array, y: Array, pull: Array, tol: float
) -> tuple[Form, Tilt, Verdict]:
    """The verdict on weights and their duals, with the frame and tilt that it used."""
    model, m = Formulation(form), y.size
    v, size = model.copy, float(np.abs(pull).max()) or 1.0
    allowed = [*model.extra_constraints, v >= 0, cp.sum(v) == 1]
    furthest = cp.Problem(cp.Maximize(pull / size @ v), allowed)
    nearest = cp.Problem(cp.Minimize(cp.norm1(v - weights)), allowed)
    limit = size * furthest.value if solve_tightly(furthest) else pull.max()
    distance = float(nearest.value) if solve_tightly(nearest) else math.inf
    widened = replace(
        form,
        matrix=stack([form.matrix.columns(slice(None)), pull[None]]),
        lo=np.append(form.lo, -np.inf),
        hi=np.append(form.hi, max(limit, pull @ weights / weights.sum())),
        blocks=(*form.blocks, Block("s", slice(m, m + 1))),
    )
    frame, tilt, verdict = judged(widened, weights, np.append(y, 1.0), tol)
    certificate = replace(
        verdict.certificate,
        feasibility=max(verdict.certificate.feasibility, distance),
        form=verdict.certificate.form.replace("Aᵀy", "(Aᵀy + s)"),
    )
    tilt.zeta -= frame.matrix.centre[m]
    verdict = verdict._replace(
        certificate=certificate, mean=verdict.mean[:m], scale=verdict.scale[:m]
    )
    return form.centred(frame.matrix.centre[:m]), tilt, verdict


def clash(form: Form) -> InfeasibleError | None:
    """The error, if the extra constraints keep clear of all weights that meet the hard rows."""
    model = Formulation(form)
    hard = [block.name for block in form.blocks if block.sigma is None]
    w = model.variable

    def apart(names: list[str]) -> Array | None:
        constraints = [*model.simplex, w >= 0]
        if form.divergence.support is not None:
            constraints.append(w[~form.divergence.support] == 0)
        for name in names:
            rows = model.blocks.get(name)
            constraints += model.extras[name] if rows is None else [rows.rows, *rows.others]
        problem = cp.Problem(cp.Minimize(cp.norm1(w - model.copy)), constraints)
        ray = np.zeros(form.lo.size)
        if not solve_tightly(problem):
            return ray if problem.status == "infeasible" else None
        for block in form.blocks:
            if block.name in names:
                ray[block.rows] = model.blocks[block.name].multiplier
        return ray if problem.value > _CLEARLY_APART else None

    names = [*hard, *form.extras]
    if (ray := apart(names)) is None:
        return None
    for name in list(names):
        rest = [other for other in names if other != name]
        if (smaller := apart(rest)) is not None:
            names, ray = rest, smaller
    return InfeasibleError(
        f"No distribution meets {', '.join(map(repr, names))}. Relax one of them; a moment "
        "constraint can be softened with .soft(mx.Norm(2), sigma=...).",
        ray * form.unit,
        tuple(names),
    )
