"""Tables"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import combinations

import numpy as np

import maxent_cvx as mx

from ..harness import Job

Margins = dict[tuple[int, ...], np.ndarray]

# POT stops on the l2 error of one marginal, and its default of 1,000 iterations is too few.
SINKHORN = {"method": "sinkhorn", "stopThr": 1e-11, "numItermax": 1_000_000}
# ipfn stops on the largest relative miss, here our default tol, and never for slow progress.
IPFN = {"convergence_rate": 1e-9, "rate_tolerance": 0, "max_iteration": 100_000}


def jobs(quick: bool, seed: int) -> Iterator[Job]:
    n = 60 if quick else 600
    for eps, target in ((0.002, 2), (0.05, 0.5)):
        cost, margins = transport(n, seed)
        ours, peer = partial(_transport, cost, eps, margins), partial(_pot, cost, eps, margins)
        name = f"transport, {n} x {n}, eps {eps}"
        yield Job(name, ours, {"POT": peer}, partial(_residual, margins), target)
    for shape in ((20,) * 3, (10, 10, 8, 8)) if quick else ((100,) * 3, (40, 40, 25, 25)):
        for ways in (1, 2):
            table, margins = contingency(shape, ways, seed)
            name = f"IPF, {' x '.join(map(str, shape))}, all {ways}-way margins"
            peers = {"ipfn": partial(_ipfn, table, margins)}
            yield Job(name, partial(_ipf, table, margins), peers, partial(_residual, margins), 5)


def transport(n: int, seed: int) -> tuple[np.ndarray, Margins]:
    """Squared distances between two sets of points in the unit square, and unequal masses."""
    rng = np.random.default_rng(seed)
    x, y = rng.random((2, n, 2))
    a, b = rng.uniform(0.5, 1.5, (2, n))
    return ((x[:, None] - y) ** 2).sum(axis=2), {(0,): a / a.sum(), (1,): b / b.sum()}


def contingency(shape: tuple[int, ...], ways: int, seed: int) -> tuple[np.ndarray, Margins]:
    """A seed table, and the margins of another. In each, every pair of axes is associated."""
    rng = np.random.default_rng(seed)
    scores = np.ix_(*(np.linspace(-1, 1, n) for n in shape))

    def draw() -> np.ndarray:
        logs = sum(rng.normal(0, 0.5, score.shape) for score in scores)
        logs = logs + sum(rng.uniform(0.5, 1.5) * u * v for u, v in combinations(scores, 2))
        return rng.gamma(2, np.exp(logs))

    table, truth = draw(), draw()
    truth /= truth.sum()
    return table, {axes: _summed(truth, axes) for axes in combinations(range(len(shape)), ways)}


def _summed(table: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    return table.sum(axis=tuple(set(range(table.ndim)) - set(axes)))


def _residual(margins: Margins, w: np.ndarray) -> float:
    return max(np.abs(_summed(w, axes) / target - 1).max() for axes, target in margins.items())


def _solved(problem: mx.Problem, margins: Margins) -> np.ndarray:
    constraints = (mx.marginal(*axes) == target for axes, target in margins.items())
    return problem.subject_to(*constraints).solve().weights


def _transport(cost: np.ndarray, eps: float, margins: Margins) -> np.ndarray:
    return _solved(mx.Problem(log_prior=cost / -eps), margins)


def _ipf(table: np.ndarray, margins: Margins) -> np.ndarray:
    return _solved(mx.Problem(table), margins)


def _pot(cost: np.ndarray, eps: float, margins: Margins) -> np.ndarray:
    import ot

    return ot.sinkhorn(*margins.values(), cost, eps, **SINKHORN)


def _ipfn(table: np.ndarray, margins: Margins) -> np.ndarray:
    from ipfn.ipfn import ipfn

    # It overwrites the table that it is given.
    return ipfn(table.copy(), [*margins.values()], [*map(list, margins)], **IPFN).iteration()
