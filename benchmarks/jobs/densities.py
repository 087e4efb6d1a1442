"""Continuous densities"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import special, stats
from scipy.integrate import quad_vec
from scipy.optimize import minimize

import maxent_cvx as mx

from ..harness import Job

LINE = (-np.inf, np.inf)
Features = Sequence[Callable[..., Any]]


def jobs(quick: bool, seed: int) -> Iterator[Job]:
    rng = np.random.default_rng(seed)
    loc, scale, shape = rng.uniform(0.5, 2), rng.uniform(0.8, 1.5), rng.uniform(2, 4)
    yield _known("normal", stats.norm(loc, scale), [_power(1), _power(2)])
    yield _known("gamma", stats.gamma(shape, 0, scale), [_power(1), np.log])
    yield _planted("4 powers on [-2, 2]", (-2, 2), [_power(k) for k in range(1, 5)], rng)
    if quick:
        return
    yield _known("Laplace", stats.laplace(loc, scale), [lambda x: np.abs(x - loc)])
    yield _known("beta, singular at both ends", stats.beta(0.6, 0.7), [np.log, _log_rest])
    yield _planted("10 powers on [-1, 1]", (-1, 1), [_power(k) for k in range(1, 11)], rng)
    strikes = [lambda x, k=k: np.maximum(x - k, 0) for k in np.sort(rng.uniform(0.5, 2.5, 5))]
    yield _planted("5 kinks on [0, 3]", (0, 3), strikes, rng)
    yield _normal(2, rng)
    yield _normal(3, rng)


def _power(k: int) -> Callable[[Any], Any]:
    return lambda x: x**k


def _log_rest(x: Any) -> Any:
    return np.log1p(-x)


def _known(name: str, law: Any, features: Features) -> Job:
    targets = np.array([law.expect(f, epsabs=1e-10, epsrel=1e-10) for f in features])
    # The peers are told where the mass lies: on an unbounded support they diverge.
    ends = [
        end if np.isfinite(end) else cut
        for end, cut in zip(law.support(), law.interval(1 - 1e-10), strict=True)
    ]
    x = law.ppf(np.linspace(0.01, 0.99, 50))
    return _job(name, [law.support()], [ends], features, targets, x[None], law.pdf(x))


def _planted(name: str, support: Any, features: Features, rng: np.random.Generator) -> Job:
    y = rng.normal(size=len(features)) / 2

    def terms(x: Any) -> Any:
        values = np.array([f(x) for f in features])
        return np.array([np.ones_like(x), *values]) * np.exp(-y @ values)

    mass, *sums = quad_vec(terms, *support, epsabs=0, epsrel=1e-13)[0]
    x = np.linspace(*support, 52)[1:-1]
    targets, truth = np.array(sums) / mass, terms(x)[0] / mass
    return _job(name, [support], [support], features, targets, x[None], truth)


def _normal(d: int, rng: np.random.Generator) -> Job:
    root, mean = np.eye(d) + rng.normal(size=(d, d)) / 4, rng.normal(size=d)
    law = stats.multivariate_normal(mean, root @ root.T)
    pairs = list(zip(*np.triu_indices(d), strict=True))
    features = [lambda *x, i=i: x[i] for i in range(d)]
    features += [lambda *x, i=i, j=j: x[i] * x[j] for i, j in pairs]
    targets = np.array([*mean, *(law.cov[i, j] + mean[i] * mean[j] for i, j in pairs)])
    ends = mean[:, None] + np.outer(np.sqrt(law.cov.diagonal()), [-6.5, 6.5])
    x = law.rvs(50, random_state=rng)
    name = f"normal in {d} dimensions"
    return _job(name, [LINE] * d, ends, features, targets, x.T, law.pdf(x))


def _job(
    name: str, box: Any, ends: Any, features: Features, targets: Any, x: Any, truth: Any
) -> Job:
    """Each contender returns a pdf, whose largest relative error at ``x`` is the residual."""

    def ours() -> Any:
        constraints = (mx.mean(f) == b for f, b in zip(features, targets, strict=True))
        return mx.ContinuousProblem(box).subject_to(*constraints).solve().pdf

    def package() -> Any:
        from maxentropy import maxentropy_continuous

        conditions = list(zip(features, targets, strict=True))
        return maxentropy_continuous(conditions, *ends[0], x0=np.zeros(len(targets) + 1)).pdf

    peers: dict[str, Callable[[], Any]] = {
        "BFGS on a fixed grid, given the range": partial(_on_grid, ends, features, targets)
    }
    if len(box) == 1:
        peers["BFGS over quad_vec, given the range"] = partial(_over_quad, ends, features, targets)
        peers["max-entropy, given the range"] = package
    return Job(name, ours, peers, lambda pdf: np.abs(pdf(*x) / truth - 1).max(), 2, 1e-6)


def _on_grid(ends: Any, features: Features, targets: Any) -> Any:
    """Midpoints of 2,000 cells, or of 200 or 60 a side."""
    count = (2000, 200, 60)[len(ends) - 1]
    sides = [low + (high - low) * (np.arange(count) + 0.5) / count for low, high in ends]
    points = [axis.ravel() for axis in np.meshgrid(*sides)]
    misses = np.array([f(*points) for f in features]) - targets[:, None]
    log_cell = np.log(np.diff(ends) / count).sum()

    def dual(y: Any) -> tuple[float, Any]:
        logs = -y @ misses
        total = special.logsumexp(logs)
        return total + log_cell, -misses @ np.exp(logs - total)

    return _minimised(dual, features, targets)


def _over_quad(ends: Any, features: Features, targets: Any) -> Any:
    def dual(y: Any) -> tuple[float, Any]:
        def terms(x: float) -> Any:
            misses = np.array([f(x) for f in features]) - targets
            return np.append(1, misses) * np.exp(-y @ misses)

        sums = quad_vec(terms, *ends[0], limit=200)[0]
        return np.log(sums[0]), -sums[1:] / sums[0]

    return _minimised(dual, features, targets)


def _minimised(dual: Callable[[Any], Any], features: Features, targets: Any) -> Any:
    best = minimize(dual, np.zeros(len(targets)), jac=True, method="BFGS", tol=1e-8)
    return lambda *x: np.exp(-(np.array([f(*x) for f in features]).T - targets) @ best.x - best.fun)
