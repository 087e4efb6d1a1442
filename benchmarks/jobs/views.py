"""Views on scenarios: returns and views in, posterior probabilities out"""

from functools import partial

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import entr

import maxent_cvx as mx
from benchmarks.harness import Job
from benchmarks.peers import entropy_pooling

LEVEL = 0.95


def jobs(quick, seed):
    rng = np.random.default_rng(seed)
    for k in [2000] if quick else [2000, 20_000, 200_000]:
        shocks = rng.normal(size=(6, k)) + 0.8 * rng.normal(size=k)
        returns = 0.008 * shocks / np.sqrt(rng.chisquare(6, k) / 6)
        yield _moments(*returns)
        yield _tail(-returns.mean(axis=0))


def _pooled(equalities, inequalities, method):
    """The peer takes only linear rows, here as (values, target) pairs."""
    A, b = (np.array(part, dtype=float) for part in zip(*equalities, *inequalities, strict=True))
    sense = ["=="] * len(equalities) + ["<="] * len(inequalities)
    return entropy_pooling(A, b, sense, None)[f"entropy-pooling {method}"]().ravel()


def _peers(call):
    return {f"entropy-pooling {method}": partial(call, method) for method in ("TNC", "L-BFGS-B")}


def _moments(a, b, c, d, e, f):
    """Every fixed moment is stated, so that both sides solve the same rows once."""

    def ours():
        problem = mx.Problem().subject_to(
            vol=mx.volatility(a, mean=0.001) == 0.015,
            link=mx.correlation(b, c, means=(0, 0), volatilities=(0.012, 0.012)) == 0.7,
            order=mx.ranking(d, e, margin=0.001),
            var=mx.quantile(-f, LEVEL) >= 0.025,
        )
        return problem.solve().weights

    def rows():
        x, y, z = (a - 0.001) / 0.015, b / 0.012, c / 0.012
        equalities = [(x, 0), (x * x, 1), (y, 0), (z, 0), (y * y, 1), (z * z, 1), (y * z, 0.7)]
        return equalities, [((e - d) / 0.01, -0.1), (-f < 0.025, LEVEL)]

    def residual(w):
        equal, bounded = ([w @ values - target for values, target in part] for part in rows())
        return max(abs(w.sum() - 1), *np.abs(equal), *bounded)

    name = f"volatility, correlation, ranking and VaR, k = {a.size:,}"
    return Job(name, ours, _peers(lambda method: _pooled(*rows(), method)), residual, target=2)


def _tail(loss):
    """The peer has no search for the VaR, so it gets a bounded scalar search around it."""
    target = 1.3 * loss[loss > np.quantile(loss, LEVEL)].mean()

    def ours():
        return mx.Problem().subject_to(tail=mx.cvar(loss, LEVEL) == target).solve().weights

    def searched(method):
        def weights(var):
            excess = np.maximum(loss - var, 0) / (1 - LEVEL) / target
            split = [(loss < var, LEVEL), (loss > var, 1 - LEVEL)]
            return _pooled([(excess, 1 - var / target)], split, method)

        found = minimize_scalar(
            lambda var: -entr(weights(var)).sum(),
            bounds=(np.median(loss), target),
            options={"xatol": 1e-3 * target},
        )
        return weights(found.x)

    def residual(w):
        var = np.quantile(loss, LEVEL, weights=w, method="inverted_cdf")
        achieved = var + w @ np.maximum(loss - var, 0) / (1 - LEVEL)
        return max(abs(w.sum() - 1), abs(achieved / target - 1))

    return Job(
        f"CVaR with its VaR searched for, k = {loss.size:,}", ours, _peers(searched), residual, 2
    )
