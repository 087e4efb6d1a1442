"""State a hard case as a problem, and judge a solver's claim about it."""

from __future__ import annotations

from typing import Any

import numpy as np

import maxent_cvx as mx

from .hard_cases import Case

# The l1 error allowed in a polished answer.
POLISHED = 1e-6


def problem_of(case: Case) -> mx.Problem:
    penalty = case.penalty
    soft = {} if penalty is None else {"distortion": mx.Norm(penalty.p), "sigma": penalty.sigma}
    return mx.Problem.from_arrays(case.A, case.b, case.q, case.sense, **soft)


def judge(case: Case, status: str, weights: Any, allowed: float) -> str:
    """Hold a claim against the planted answer. Any status but these three claims nothing."""
    if status not in ("optimal", "boundary", "infeasible"):
        return "failed"
    if case.w is None or status == "infeasible":
        return "right" if status == case.status else "wrong"
    return "right" if np.abs(weights - case.w).sum() <= allowed else "wrong"
