"""Soft, bounded and reversed variants of a planted case, whose answers are known too."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.optimize import brentq

import maxent_cvx as mx

from .data import Case


def penalties(y: np.ndarray) -> Iterator[tuple[mx.Distortion, Any, float, np.ndarray]]:
    """Each distortion, as a user would write it, with a sigma and a miss whose multiplier is y."""
    size, sign = np.abs(y), np.sign(y)
    top = sign * (size == size.max())
    yield mx.Norm(1), cp.norm1, size.max(), 0.1 * top
    for p in 2, 3:
        d = p / (p - 1)
        sigma = np.linalg.norm(y, d)
        yield mx.Norm(p), partial(cp.norm, p=p), sigma, 0.1 * sign * (size / sigma) ** (d - 1)
    yield mx.Norm(np.inf), cp.norm_inf, size.sum(), 0.1 * sign
    yield mx.Squared(), lambda r: cp.sum_squares(r) / 2, 5.0, y / 5
    delta = size.max() / 5
    yield mx.Huber(delta), lambda r: cp.sum(cp.huber(r, delta)) / 2, 5.0, y / 5 + delta * top

    def three_largest(r: cp.Expression) -> cp.Expression:
        return cp.sum_largest(cp.abs(r), 3)

    sigma = max(size.max(), size.sum() / 3)
    miss = 0.1 * (top if sigma == size.max() else sign)
    yield mx.Custom(three_largest), three_largest, sigma, miss


def clipped(case: Case, lower: float, upper: float) -> Case:
    """The targets that the same multipliers meet once w / q is clipped."""

    def weights(factor: float) -> np.ndarray:
        return np.clip(factor * case.weights, lower * case.prior, upper * case.prior)

    w = weights(brentq(lambda factor: weights(factor).sum() - 1, 0.1, 10, xtol=1e-15))
    return replace(case, b=case.A @ w, weights=w)


def rational(case: Case) -> Case:
    """The targets of weights that have the form ``source / (zeta + A'y)``."""
    scores = case.y @ case.A
    w = case.prior / (0.3 + scores - scores.min())
    w /= w.sum()
    return replace(case, b=case.A @ w, weights=w)
