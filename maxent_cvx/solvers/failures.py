"""Say why a last iterate is not an answer, and what would help."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._base.inputs import EPS
from .._model.blocks import outside
from .._model.penalty import Penalty
from .._verify.verdict import Verdict
from ..errors import ConvergenceError

# Past this ratio of totals, a ratio that is linear in y has fewer digits than the default tol.
_FAR_MASS = 1e6


def unverified(
    solver: str,
    verdict: Verdict,
    details: dict[str, Any],
    kind: type[ConvergenceError] = ConvergenceError,
) -> ConvergenceError:
    """The error for a solver's last iterate."""
    certificate = verdict.certificate
    failed = ", ".join(f"{name} {getattr(certificate, name):.1e}" for name in certificate.failures)
    finding = (
        f"{failed} against tol {certificate.tol:g}"
        if failed
        else f"every condition holds to {certificate.tol:g}, but the weights had not settled"
    )
    return kind(
        f"{solver} gave no verified answer ({details['status']}): {finding}. "
        + _advice(solver, verdict, details["status"]),
        verdict.weights,
        verdict.y,
        certificate,
        details,
    )


def _far_off(verdict: Verdict, growth: float) -> bool:
    misses = np.abs(outside(*verdict.room))[verdict.form.hard] / verdict.scale[verdict.form.hard]
    return bool(growth < 1 / _FAR_MASS or growth * (1 + misses.max(initial=0)) > _FAR_MASS)


def _advice(solver: str, verdict: Verdict, status: str) -> str:
    form, newton = verdict.form, solver == "NEWTON"
    # The rounding of y alone moves the log weights by this much.
    blur, blocks = EPS * np.abs(verdict.y) * verdict.scale / verdict.mass, form.blocks
    blurred = blur.sum() > verdict.tol / 10
    growth = verdict.mass / form.objective.prior.sum()
    if "time_limit" not in status and not form.objective.fixed_mass and _far_off(verdict, growth):
        return "The weights' total is far from the prior's. Scale the prior to about that total."
    if "time_limit" in status or (newton and "max_iter" in status and not (blurred or verdict.ok)):
        limit = "time_limit" if "time_limit" in status else "max_iter"
        return f"Raise {limit}, and pass this error's y as start= to carry on."
    if newton and "could not" in status and Penalty.of(form).custom:
        return (
            "Clarabel could not solve a custom distortion's step. Check that it is finite near the "
            "targets, and that any radius exceeds its least value."
        )
    if blurred and (largest := max(blocks, key=lambda block: blur[block.rows].sum())).sigma:
        return (
            f"The multipliers of {largest.name!r} are so large that rounding blurs w. Lower its "
            "sigma, or raise tol."
        )
    if not newton:
        return "Try another solver, or pass tighter options to this one."
    if blurred or verdict.ok:
        return (
            "Some rows are so nearly dependent that rounding moves the weights. Centre a variable "
            "before taking its powers, drop a row that almost repeats others, or raise tol."
        )
    return "Pass a larger tol, or soften constraints that lie at the edge of what can be met."
