"""Judge weights that came from elsewhere, fitting their multipliers if need be."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from .. import deadline
from ..certificate import DEFAULT_TOL, Certificate
from ..errors import ConvergenceError, InfeasibleError
from ..form import Block, Form
from ..inputs import Array
from ..solution import Solution
from ..verifier import certify
from . import dual

# Weights that meet every condition must also be this near the solution: five times tol, or the
# accuracy that the solver itself can promise where rows are nearly dependent.
AGREEMENT, _SOLVER_ACCURACY = 5, 1e-6


def audit(form: Form, weights: Array, y: Array | None, tol: float) -> Certificate:
    """The certificate of anyone's weights.

    The problem's own solution supplies what the caller cannot: multipliers that are valid when
    rows are redundant, and the rays that a boundary target needs. It also exposes weights that are
    far from it although, on nearly dependent rows, they meet every condition.
    """
    if form.extras:
        from .conic.route import audit_with_extras

        return audit_with_extras(form, weights, y, tol)
    given = None if y is None else certify(form, weights, y, tol)
    if given is not None and not given.ok and weights.all():
        return given.certificate
    best = _solved(form, min(tol, DEFAULT_TOL), y)
    rays = () if best is None else best.rays
    attempts = [] if y is None else [certify(form, weights, y, tol, rays) if rays else given]
    if best is not None:
        own = certify(form, weights, best.y / form.unit, tol, rays)
        attempts += [own] * (y is None)
    if y is None and not (attempts and attempts[0].ok):
        attempts.append(certify(form, weights, _matching(form, weights), tol))
    # Of two failures, the one that fits the form says more about what is wrong.
    certificates = [attempt.certificate for attempt in attempts if attempt]
    certificate = min(certificates, key=lambda one: (not one.ok, one.exponential_form))
    if certificate.ok and best is not None:
        if not own.certificate.exponential_form <= max(AGREEMENT * tol, _SOLVER_ACCURACY):
            return own.certificate
    return certificate


def _solved(form: Form, tol: float, start: Array | None = None) -> Solution | None:
    with suppress(InfeasibleError, ConvergenceError):
        return dual.solve(form, tol, start)
    deadline.check()
    return None


def _matching(form: Form, weights: Array) -> Array:
    """The multipliers whose weights have the same moments as these."""
    sums = form.matrix.sums(np.maximum(weights, 0))
    moments, m = sums.first / (sums.mass or 1), form.lo.size
    exact = replace(form, lo=moments, hi=moments, blocks=(Block("moments", slice(0, m)),))
    found = _solved(exact, DEFAULT_TOL)
    return np.zeros(m) if found is None else found.y / form.unit
