"""Judge weights that came from elsewhere, fitting their multipliers if need be."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from .._base import deadline
from .._base.inputs import Array
from .._model.blocks import Block
from .._model.form import Form
from .._verify.certificate import DEFAULT_TOL, Certificate
from .._verify.verifier import certify
from ..errors import ConvergenceError, InfeasibleError
from . import driver

# Weights that meet every condition must also be this near the solution: five times tol, or the
# accuracy that the solver itself can promise where rows are nearly dependent.
AGREEMENT, _SOLVER_ACCURACY = 5, 1e-6


def audit(form: Form, weights: Array, y: Array | None, tol: float) -> Certificate:
    """The certificate of anyone's weights.

    The problem's own solution supplies what the caller cannot: multipliers that are valid when
    rows are redundant, and the rays that a boundary target needs. It also exposes weights that are
    far from it although, on nearly dependent rows, they meet every condition.
    """
    best_y: Array | None
    attempts = [] if y is None else [certify(form, weights, y, tol).certificate]
    if attempts and not attempts[0].ok and form.objective.clearance(weights).all():
        return attempts[0]
    try:
        best = driver.solve(form, min(tol, DEFAULT_TOL), y)
        best_y, rays = best.y, best.verdict.rays
    except (InfeasibleError, ConvergenceError) as error:
        # An iterate that fell short of tol still exposes weights that are far from it.
        deadline.check()
        best_y, rays = getattr(error, "y", None), ()
    at_best = None
    if best_y is not None:
        at_best = certify(form, weights, best_y, tol, rays).certificate
    if y is None and at_best is not None:
        attempts.append(at_best)
    elif y is not None and rays:
        attempts.append(certify(form, weights, y, tol, rays).certificate)
    if y is None and (at_best is None or not at_best.ok):
        attempts.append(certify(form, weights, _matching(form, weights), tol).certificate)
    # Of two failures, the one that fits the form says more about what is wrong.
    certificate = min(attempts, key=lambda one: (not one.ok, one.exponential_form))
    if certificate.ok and at_best is not None:
        if not at_best.exponential_form <= max(AGREEMENT * tol, _SOLVER_ACCURACY):
            return at_best
    return certificate


def _matching(form: Form, weights: Array) -> Array:
    """The multipliers whose weights have the same moments as these."""
    region, m = form.objective.region, form.lo.size
    sums = form.A.sums(weights if region.signed else np.maximum(weights, 0))
    moments = sums.first / (sums.mass or 1) if region.fixed_mass else sums.first
    exact = replace(form, lo=moments, hi=moments, blocks=(Block("moments", slice(0, m)),))
    with suppress(InfeasibleError, ConvergenceError):
        return driver.solve(exact).y
    deadline.check()
    return np.zeros(m)
