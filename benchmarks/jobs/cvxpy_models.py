"""Against hand-written CVXPY models"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

import maxent_cvx as mx
from tests.support import handwritten
from tests.support.data import Case, planted
from tests.support.variants import clipped, penalties, rational

from ..harness import Job

M = 10
INPUTS = {
    "weak tilt": {},
    "strong tilt, inequalities": {"tilt": "strong", "inequalities": True},
}


def jobs(quick: bool, seed: int) -> Iterator[Job]:
    k = 200 if quick else 20_000
    solvers = handwritten.SOLVERS
    for label, settings in INPUTS.items():
        case = planted(k, M, seed, **settings)
        yield _job(f"hard rows, {label}", case, _ours(case), _peers(case, ["CLARABEL"]), 100)

    case = planted(k, M, seed + 1)
    for distortion, written, sigma, miss in penalties(case.y):
        soft = replace(case, b=case.b - miss)
        ours = _ours(soft, distortion=distortion, sigma=sigma)
        peers = _peers(soft, solvers, penalty=lambda r, D=written, sigma=sigma: sigma * D(r))
        custom = isinstance(distortion, mx.Custom)
        job = _job(f"soft rows, {distortion!r}", soft, ours, peers, 30 if custom else 100)
        # A custom distortion's steps are only as exact as the cone solver that takes them.
        yield replace(job, accuracy=1e-6) if custom else job

    bounds = (0.7, 1.4)
    bounded = clipped(case, *bounds)
    peers = _peers(bounded, solvers, ratio_bounds=bounds)
    yield _job("bounds on w / q", bounded, _ours(bounded, ratio_bounds=bounds), peers, 100)

    reverse = rational(case)
    peers = _peers(reverse, solvers, reverse=True)
    yield _job("reversed", reverse, _ours(reverse, kind=mx.ReverseProblem), peers, 100)

    sizes = [(k, "weak tilt")] + [(1000, label) for label in INPUTS if not quick]
    for size, label in sizes:
        case = planted(size, M, seed + 2, **INPUTS[label])
        for solver in solvers:
            peers = _peers(case, [solver], seconds=20)
            yield _job(f"our route to {solver}, {label}", case, _ours(case, solver), peers, 1 / 1.2)

    case = planted(k if quick else 1_000_000, M, seed + 3)
    custom, _, sigma, miss = list(penalties(case.y))[-1]
    ours = _ours(replace(case, b=case.b - miss), distortion=custom, sigma=sigma)
    job = _job(
        "a custom distortion against hard rows", case, ours, {"ours, hard": _ours(case)}, 1 / 3
    )
    yield replace(job, accuracy=1e-6)


def _job(name: str, case: Case, ours: Any, peers: dict[str, Any], target: float) -> Job:
    def distance(weights: np.ndarray) -> float:
        return float(np.abs(weights - case.weights).sum())

    return Job(f"{name}, k = {case.prior.size:,}", ours, peers, distance, target)


def _ours(case: Case, solver: str = "auto", kind: Any = mx.Problem, **settings: Any) -> Any:
    def call() -> np.ndarray:
        problem = kind.from_arrays(case.A, case.b, case.prior, case.sense, **settings)
        solution = problem.solve(solver)
        if solver not in ("auto", solution.solver):
            raise RuntimeError(f"{solver} left the work to {solution.solver}.")
        return solution.weights

    return call


def _peers(case: Case, solvers: list[str], seconds: float = 2, **settings: Any) -> dict[str, Any]:
    """The hand-written model on each solver. SCS, which can run for minutes, gets ``seconds``."""

    def call(solver: str) -> np.ndarray:
        data = (case.A, case.b, case.prior, case.sense)
        status, weights = handwritten.solve(solver, *data, scs_seconds=seconds, **settings)
        if weights is None:
            raise cp.SolverError(status)
        return weights

    return {solver: partial(call, solver) for solver in solvers}
