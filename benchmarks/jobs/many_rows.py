"""Many inequality and Norm(1) rows"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import maxent_cvx as mx
from tests.support import data

from ..harness import Job

SIGMA, RATIO_BOUNDS, NOISE = 10, (0.5, 2), 0.02
OUTCOMES_AN_AREA = 500


def jobs(quick: bool, seed: int) -> Iterator[Job]:
    for k in [20_000] if quick else [300_000, 1_000_000]:
        yield _small_areas(k, seed)
    for m, k in [(420, 120)] if quick else [(650, 190), (1400, 100), (1000, 2000), (300, 5000)]:
        for sigma in (np.inf, SIGMA):
            yield _few_outcomes(m, k, sigma, seed)


def _small_areas(k: int, seed: int) -> Job:
    """Targets that disagree, against our own hard solve of the same targets without noise."""
    case = data.plant(data.calibration_rows(k, k // OUTCOMES_AN_AREA, seed), seed)
    A, q = case.A, case.prior
    b = case.b * np.random.default_rng([seed, 2]).normal(1, NOISE, case.b.size)

    def noisy() -> Any:
        targets = (mx.mean(A.T) == b).soft(mx.Norm(1), SIGMA)
        return mx.Problem(q, ratio_bounds=RATIO_BOUNDS).subject_to(targets).solve()

    def clean() -> Any:
        return mx.Problem(q).subject_to(mx.mean(A.T) == case.b).solve().weights

    def residual(answer: Any) -> float:
        if isinstance(answer, np.ndarray):
            return case.residual(answer)
        return _optimality(A, b, b, q, SIGMA, RATIO_BOUNDS, answer)

    name = f"small areas, {k:,} x {b.size:,}, 2% noise, Norm(1), bounded ratios"
    return Job(name, noisy, {"our hard solve without noise": clean}, residual, target=1 / 8)


def _few_outcomes(m: int, k: int, sigma: float, seed: int) -> Job:
    """The default, against each way to hold the Hessian."""
    rng = np.random.default_rng(seed)
    A, q = rng.standard_normal((m, k)), np.full(k, 1 / k)
    b, room = A @ rng.dirichlet(np.ones(k)), 0.3 / np.sqrt(k)
    if sigma == np.inf:
        kind, lo, hi = "two-sided", b - room * rng.random(m), b + room * rng.random(m)
        rows = mx.mean(A.T).between(lo, hi)
    else:
        kind, lo = "Norm(1)", (hi := rng.normal(b, room))
        rows = (mx.mean(A.T) == lo).soft(mx.Norm(1), sigma)

    def solved(hessian: str) -> Any:
        return mx.Problem(q).subject_to(rows).solve(hessian=hessian)

    peers = {f"hessian={one!r}": partial(solved, one) for one in ("dense", "matrix-free")}
    residual = partial(_optimality, A, lo, hi, q, sigma, (0, np.inf))
    name = f"{m:,} {kind} rows on {k:,} outcomes"
    return Job(name, partial(solved, "auto"), peers, residual, target=1 / 2)


def _optimality(
    A: Any, lo: Any, hi: Any, q: Any, sigma: float, bounds: tuple[float, float], solution: Any
) -> float:
    """The worst miss of the optimality conditions: of the weights' form, and of each row's."""
    w, y, spread = solution.weights, solution.y, data.spread(A)
    scores, ratios = y @ A, w / q
    inside = np.where((ratios > 1.01 * bounds[0]) & (ratios < 0.99 * bounds[1]), w, 0).argmax()
    form = q * np.clip(ratios[inside] * np.exp(scores[inside] - scores), *bounds)
    # Optimal multipliers are a fixed point of the proximal gradient step.
    moments = A @ w
    step = np.clip(0, y + (moments - hi) / spread**2, y + (moments - lo) / spread**2)
    move = (np.clip(step, -sigma, sigma) - y) * spread
    return float(max(np.abs(w - form).sum(), abs(w.sum() - 1), np.abs(move).max()))
