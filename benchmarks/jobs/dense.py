"""Dense moment constraints"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from ebal import ebal_bin
from empirical_calibration import Objective, calibrate

import maxent_cvx as mx
from maxent_cvx import demo
from tests.support import data

from ..harness import Job
from ..peers import entropy_pooling, plain_newton

# k, m, rows, tilt, memory order, inequalities, and the speed-up wanted.
GENERATED = (
    (1_000, 5, "mixed", "weak", "C", False, 2),
    (1_000, 10, "skewed", "strong", "F", False, 2),
    (1_000, 9, "mixed", "strong", "C", True, 2),
    (10_000, 10, "correlated", "strong", "F", False, 2),
    (10_000, 20, "rare", "weak", "C", False, 2),
    (10_000, 12, "mixed", "weak", "F", True, 2),
    (20_000, 10, "normal", "weak", "C", False, 2),
    (20_000, 10, "mixed", "strong", "F", False, 2),
    (100_000, 5, "skewed", "weak", "C", False, 2),
    (100_000, 20, "mixed", "strong", "F", False, 2),
    (100_000, 15, "mixed", "strong", "C", True, 2),
    (1_000_000, 20, "normal", "weak", "C", False, 7),
    (1_000_000, 24, "mixed", "strong", "F", False, 7),
    (1_000_000, 21, "mixed", "weak", "C", True, 7),
    (500_000, 100, "mixed", "strong", "C", False, 4),
    (1_000_000, 100, "normal", "weak", "F", False, 4),
)


def jobs(quick: bool, seed: int) -> Iterator[Job]:
    yield _job("the die", np.arange(1.0, 7)[None], np.array([4.5]), target=1)
    yield from _lalonde()
    for k, m, rows, tilt, order, inequalities, target in GENERATED[:: 5 if quick else 1]:
        k = min(k, 2_000) if quick else k
        case = data.planted(
            k, m, seed, rows=rows, order=order, tilt=tilt, inequalities=inequalities
        )
        name = f"{k:,} x {m}, {rows} rows, {tilt} tilt, {order} order"
        name += ", inequalities" * inequalities
        yield _job(name, case.A, case.b, case.sense, case.prior, case.residual, target=target)


def _lalonde() -> Iterator[Job]:
    treated, controls = (demo.features(frame).to_numpy() for frame in demo.lalonde())
    A, b, means = controls.T, treated.mean(axis=0), len(demo.COVARIATES)
    yield _job("LaLonde, 8 means", A[:means], b[:means], target=2)
    yield _job("LaLonde, 8 means and 4 squares", A, b, target=2)
    sense = ["<=" if above else ">=" for above in A[:means].mean(axis=1) > b[:means]]
    yield _job("LaLonde, 8 inequalities", A[:means], b[:means], sense, target=2)


def _job(
    name: str,
    A: np.ndarray,
    b: np.ndarray,
    sense: Any = "==",
    prior: np.ndarray | None = None,
    residual: Callable[[Any], float] | None = None,
    *,
    target: float,
) -> Job:
    """Every contender gets its input ready made, in the layout that it asks for."""
    peers = entropy_pooling(A, b, sense, prior)
    if sense == "==":
        peers["ebal"] = _ebal(A, b, prior)
        peers["empirical-calibration"] = lambda: calibrate(
            A.T, b[None], baseline_weights=prior, objective=Objective.ENTROPY, autoscale=True
        )[0]
    return Job(
        name,
        lambda: mx.Problem.from_arrays(A, b, prior, sense).solve().weights,
        peers,
        residual or partial(data.residual, A, b, sense=sense),
        target,
        baseline=partial(plain_newton, A, b, prior) if sense == "==" else None,
    )


def _ebal(A: np.ndarray, b: np.ndarray, prior: np.ndarray | None) -> Callable[[], Any]:
    """Two treated units stand at the targets, since ebal ends with a regression on treatment."""
    X = np.vstack([b, b, A.T])
    treated = (np.arange(len(X)) < 2).astype(int)
    outcome = X[:, 0].copy()
    return lambda: ebal_bin(PCA=False, print_level=-1).ebalance(treated, X, outcome, prior)["w"][2:]
