"""Judge weights that came from elsewhere, fitting their multipliers if need be."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..certificate import Certificate, Verdict, certify
from ..divergences import Tilt
from ..errors import ConvergenceError, InfeasibleError
from ..form import Block, Form
from ..inputs import Array
from ..kernels import sweep
from ..terms import Terms
from . import dual


def judged(form: Form, weights: Array, y: Array, tol: float) -> tuple[Form, Tilt, Verdict]:
    """The verdict on a pair (w, y), with the frame and the tilt that it used."""
    with np.errstate(all="ignore"):
        sums = form.matrix.sums(np.abs(weights))
        mean = np.where(form.matrix.movable, sums.first / (sums.mass or 1), 0)
        form = form.centred(form.matrix.centre + mean)
        tilt = form.divergence.tilt(form.matrix, y, sweep.NONE)
        return (
            form,
            tilt,
            certify(form, Terms(form.blocks, form.lo, form.hi), y, tilt, tol, weights),
        )


def audit(form: Form, weights: Array, y: Array | None, tol: float) -> Certificate:
    """The certificate of anyone's weights.

    The problem's own solution supplies what the caller cannot: multipliers that are valid when
    rows are redundant, and the proof that a boundary target empties some outcomes.
    """
    if form.extras:
        from .conic.route import audit_with_extras

        return audit_with_extras(form, weights, y, tol)
    attempts = []
    if y is not None:
        attempts.append(judged(form, weights, y, tol)[2].certificate)
        if attempts[0].ok or weights.all():
            return attempts[0]
    with suppress(InfeasibleError, ConvergenceError):
        best = dual.solve(form, tol)
        multipliers = best.y / form.unit if y is None else y
        attempts.append(judged(best.form, weights, multipliers, tol)[2].certificate)
        if attempts[-1].ok:
            return attempts[-1]
    if y is None:
        attempts.append(judged(form, weights, _matching(form, weights), tol)[2].certificate)
    # Of two failures, the one that fits the form says more about what is wrong.
    return min(attempts, key=lambda certificate: (not certificate.ok, certificate.exponential_form))


def _matching(form: Form, weights: Array) -> Array:
    """The multipliers whose weights have the same moments as these."""
    sums = form.matrix.sums(np.maximum(weights, 0))
    moments, m = sums.first / (sums.mass or 1), form.lo.size
    exact = replace(form, lo=moments, hi=moments, blocks=(Block("moments", slice(0, m)),))
    with suppress(InfeasibleError, ConvergenceError):
        return dual.solve(exact).y / form.unit
    return np.zeros(m)
