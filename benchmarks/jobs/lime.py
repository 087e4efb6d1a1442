"""LIME weights for a batch of queries, neighbour search aside"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import cvxpy as cp
import numpy as np
from scipy.spatial import KDTree
from sklearn.datasets import load_digits, load_wine
from sklearn.preprocessing import scale

import maxent_cvx as mx
from benchmarks.harness import Job
from maxent_cvx.lime import lime_weights

SIGMA = 10.0


class ParametrisedLoop:
    """One CVXPY model, compiled once and solved again for each query."""

    def __init__(self, k: int, m: int, p: float, solver: str) -> None:
        self.w, self.offsets, self.solver = cp.Variable(k), cp.Parameter((m, k)), solver
        cost = SIGMA * cp.norm(self.offsets @ self.w, p) - cp.sum(cp.entr(self.w))
        self.problem = cp.Problem(cp.Minimize(cost), [cp.sum(self.w) == 1])

    def __call__(self, neighbors: np.ndarray, points: np.ndarray) -> np.ndarray:
        weights = np.full(neighbors.shape[:2], np.nan)
        for query, (near, point) in enumerate(zip(neighbors, points, strict=True)):
            self.offsets.value = (near - point).T
            with suppress(cp.SolverError):
                self.problem.solve(solver=self.solver)
                weights[query] = self.w.value
        return weights


def objectives(neighbors: np.ndarray, points: np.ndarray, p: float, w: np.ndarray) -> np.ndarray:
    w = np.maximum(w, 1e-300)
    w = w / w.sum(axis=1, keepdims=True)
    miss = np.vecmat(w, neighbors) - points
    return np.vecdot(w, np.log(w * w.shape[1])) + SIGMA * np.linalg.norm(miss, p, axis=1)


def job(name: str, train: np.ndarray, points: np.ndarray, k: int, p: float, share: int) -> Job:
    """The loops run on the first ``share`` queries, and every answer is judged on those."""
    neighbors = train[KDTree(train).query(points, k)[1]]
    (n, m), few = points.shape, (neighbors[:share], points[:share])
    solvers = sorted({"CLARABEL", "ECOS"}.intersection(cp.installed_solvers()))
    loops = {solver: ParametrisedLoop(k, m, p, solver) for solver in solvers}
    with warnings.catch_warnings(action="ignore"):
        best = np.fmin.reduce([objectives(*few, p, loop(*few)) for loop in loops.values()], axis=0)
    peers = {f"CVXPY loop, {solver}": partial(loop, *few) for solver, loop in loops.items()}

    def excess(weights: np.ndarray) -> float:
        """How far the objective is above the lowest that a loop reached, where it answered."""
        above = (objectives(*few, p, weights[:share]) - best) / (1 + best)
        # A loop may lose the odd query to a solver error and still count as a rival.
        return np.nanmax(above, initial=0.0) if np.isnan(above).mean() <= 0.05 else np.nan

    return Job(
        f"{name}: {n:,} queries, k = {k}, m = {m}, p = {p:g}",
        partial(lime_weights, neighbors, points, mx.Norm(p), SIGMA),
        peers,
        excess,
        target=100,
        scaled=dict.fromkeys(peers, n / share),
    )


def jobs(quick: bool, seed: int) -> Iterator[Job]:
    rng = np.random.default_rng(seed)
    n, share = (100, 4) if quick else (10_000, 100)
    cases = [
        ("normal", rng.normal(size=(5000, 8)), rng.normal(size=(n, 8)), 50),
        ("skewed", rng.lognormal(size=(5000, 3)), rng.lognormal(size=(n, 3)), 20),
    ]
    for name, data in (("wine", scale(load_wine().data)), ("digits", load_digits().data / 16)):
        train, held_out = np.array_split(rng.permutation(data), 2)
        points = rng.choice(held_out, n // 5)
        cases.append((name, train, points + 0.05 * rng.normal(size=points.shape), 20))
    for case in cases:
        for p in (1, 2):
            yield job(*case, p, share)
