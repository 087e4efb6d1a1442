"""Say why a last iterate is not an answer, and what would help."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..errors import ConvergenceError
from ..inputs import EPS
from ..terms import Terms
from ..verifier import Verdict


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
        verdict.y * verdict.form.unit,
        certificate,
        details,
    )


def _advice(solver: str, verdict: Verdict, status: str) -> str:
    form = verdict.form
    custom = Terms(form.blocks, form.lo, form.hi).custom
    for limit in ("max_iter", "time_limit"):
        if solver == "NEWTON" and limit in status:
            return f"Raise {limit}, and pass this error's y as start= to carry on."
    if solver == "NEWTON" and "could not" in status and custom:
        return (
            "Clarabel could not solve a custom distortion's step. A radius must exceed the "
            "distortion's least value: to allow no miss at all, make the constraint hard."
        )
    # The rounding of y alone moves the log weights by this much.
    blur, blocks = EPS * np.abs(verdict.y) * verdict.scale, form.blocks
    blurred = blur.sum() > 0.1 * verdict.tol
    if blurred and (largest := max(blocks, key=lambda block: blur[block.rows].sum())).sigma:
        return (
            f"The multipliers of {largest.name!r} are so large that rounding blurs w. Lower its "
            "sigma, or raise tol."
        )
    if solver != "NEWTON":
        return "Try another solver, or pass tighter options to this one."
    if blurred or verdict.ok:
        return (
            "Some rows are so nearly dependent that rounding moves the weights. Centre a variable "
            "before taking its powers, drop a row that almost repeats others, or raise tol."
        )
    return "Pass a larger tol, or soften constraints that lie at the edge of what can be met."
