"""Many problems that share their rows"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

import maxent_cvx as mx
from tests.support import data

from ..harness import Job
from ..peers import entropy_pooling

# k, m, the number of problems, and the speed-up wanted.
CASES = ((250, 4, 4000, 40), (1_200, 8, 2000, 15), (6_000, 18, 1000, 8))
# The loops run on this many of the problems, and their times are scaled up.
LOOPED = 20
MARGINS = {"sex": 2, "age": 6, "region": 5}


def jobs(quick: bool, seed: int) -> Iterator[Job]:
    for k, m, n, target in CASES:
        yield _targets(k, m, 2 * LOOPED if quick else n, seed, target)
    yield _replicates(*((2000, LOOPED) if quick else (100_000, 160)), seed)


def _targets(k: int, m: int, n: int, seed: int, target: float) -> Job:
    """Each problem's multipliers are those of one planted problem, with their sizes redrawn."""
    case, rng = data.planted(k, m, seed), np.random.default_rng([seed, 2])
    A, q = case.A, case.prior
    weights = softmax(np.log(q) - (case.y * rng.uniform(-0.5, 2, (n, m))) @ A, axis=1)
    B = weights @ A.T

    def loop(name: str) -> Any:
        return np.array([entropy_pooling(A, b, "==", q)[name]().ravel() for b in B[:LOOPED]])

    peers = {f"a loop of {name}": partial(loop, name) for name in entropy_pooling(A, B[0], "==", q)}
    return Job(
        f"{n:,} sets of targets, {k:,} x {m}",
        lambda: mx.Problem.from_arrays(A, B[0], q).solve_many({"moments": B}).weights,
        peers,
        lambda found: np.abs(found - weights[: len(found)]).sum(axis=1).max(),
        target,
        scaled=dict.fromkeys(peers, n / LOOPED),
    )


def _replicates(rows: int, n: int, seed: int) -> Job:
    rng = np.random.default_rng(seed)
    df = pd.DataFrame({name: rng.integers(size, size=rows) for name, size in MARGINS.items()})
    df["income"], base = rng.lognormal(0.1 * df.age, 0.7), rng.uniform(1, 3, rows)
    tilted = base * np.exp(0.2 * df.sex - 0.1 * df.age - 0.05 * df.income)
    shares = {name: (tilted.groupby(df[name]).sum() / tilted.sum()).to_dict() for name in MARGINS}
    mean = np.average(df.income, weights=tilted)
    rake = partial(mx.rake, df, shares, means={"income": mean})
    fit, replicates = rake(base_weights=base), base[:, None] * rng.poisson(1, (rows, n))

    def residual(weights: Any) -> float:
        w = np.asarray(weights) / np.sum(np.asarray(weights), axis=0)
        women = (df.sex == 1).to_numpy() @ w - shares["sex"][1]
        return max(np.abs(df.income.to_numpy() @ w / mean - 1).max(), np.abs(women).max())

    def loop() -> Any:
        return np.transpose([rake(base_weights=one).weights for one in replicates.T[:LOOPED]])

    return Job(
        f"{n} bootstrap replicates of {rows:,} rows, with 3 margins and a mean",
        lambda: fit.replicate_weights(replicates, factors=False),
        {"a loop of our rake": loop},
        residual,
        target=5,
        scaled={"a loop of our rake": n / LOOPED},
    )
