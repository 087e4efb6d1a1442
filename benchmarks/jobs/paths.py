"""Paths of 50 sigmas"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import cvxpy as cp
import numpy as np

import maxent_cvx as mx
from tests.support import data

from ..harness import Job

POINTS = 50
# Cold solves are timed at the middle sigma of each run of this many.
STRIDE = 5
COLD = "50 cold solves"

DISTORTIONS = {
    "l1": lambda sd: mx.Norm(1, 1 / sd),
    "l2": lambda sd: mx.Norm(2, 1 / sd),
    "max": lambda sd: mx.Norm(np.inf, 1 / sd),
    "squared": lambda sd: mx.Squared(sd**2),
    "custom": lambda sd: mx.Custom(lambda r: cp.sum_largest(cp.abs(r / sd), 2)),
}
# k, m, tilt, distortion and divergence.
CASES = (
    (6, 1, "weak", "l1", "plain"),
    (200, 5, "strong", "l2", "plain"),
    (2_000, 40, "weak", "max", "plain"),
    (20_000, 10, "weak", "l1", "plain"),
    (20_000, 10, "strong", "l2", "plain"),
    (20_000, 10, "strong", "squared", "plain"),
    (20_000, 10, "weak", "custom", "plain"),
    (20_000, 10, "weak", "l2", "bounded"),
    (20_000, 10, "weak", "l2", "reversed"),
    (500_000, 3, "weak", "l2", "plain"),
    (500_000, 20, "strong", "l1", "plain"),
)
RATIO_BOUNDS = (0.2, 5)


def jobs(quick: bool, seed: int) -> Iterator[Job]:
    for k, m, tilt, distortion, divergence in CASES[:: 4 if quick else 1]:
        yield _job(min(k, 500) if quick else k, m, tilt, distortion, divergence, seed)


def _job(k: int, m: int, tilt: str, kind: str, divergence: str, seed: int) -> Job:
    case = data.planted(k, m, seed, tilt=tilt)
    A, b, q, sd = case.A, case.b, case.prior, data.spread(case.A)
    distortion = DISTORTIONS[kind](sd)

    def stated(sigma: float) -> Any:
        if divergence == "reversed":
            return mx.ReverseProblem.from_arrays(A, b, q, "==", distortion, sigma)
        bounds = RATIO_BOUNDS if divergence == "bounded" else None
        return mx.Problem.from_arrays(A, b, q, "==", distortion, sigma, ratio_bounds=bounds)

    # Nine points in ten lie below the threshold, where no solution can be used twice.
    threshold = stated(1).exact_threshold()
    sigmas = np.geomspace(0.02, 1.5, POINTS) * (threshold if threshold < np.inf else 50)
    timed = slice(STRIDE // 2, None, STRIDE)

    def residual(solutions: Any) -> float:
        """The worst break of the weights' formula, or of ``y'r = sigma r'D'(r)``."""
        worst, degree = 0.0, 2 if kind == "squared" else 1
        points = solutions[timed] if len(solutions) == POINTS else solutions
        for sigma, point in zip(sigmas[timed], points, strict=True):
            scores, r = point.zeta + point.y @ A, A @ point.weights - b
            ratios = 1 / scores if divergence == "reversed" else np.exp(-scores)
            ratios = np.clip(ratios, *RATIO_BOUNDS) if divergence == "bounded" else ratios
            gap = abs(point.y @ r - degree * sigma * distortion.value(r)) / (1 + sigma)
            worst = max(worst, np.abs(point.weights - q * ratios).sum(), gap)
        return worst

    return Job(
        f"{k:,} x {m}, {tilt} tilt, {kind}" + f", {divergence}" * (divergence != "plain"),
        lambda: stated(1).path(sigmas),
        {COLD: lambda: [stated(sigma).solve() for sigma in sigmas[timed]]},
        residual,
        target=POINTS / 20,
        scaled={COLD: STRIDE},
    )
