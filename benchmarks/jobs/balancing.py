"""Entropy balancing: a data frame in, the weights and the effect with its standard error out"""

import numpy as np
import pandas as pd
from ebal import ebal_bin

import maxent_cvx as mx
from benchmarks.harness import Job
from maxent_cvx import demo


def jobs(quick, seed):
    lalonde = pd.concat(demo.lalonde(), ignore_index=True).rename(columns={"re78": "outcome"})
    yield _job("LaLonde, 8 means", lalonde, list(demo.COVARIATES))
    yield _job("LaLonde, 8 means and 4 squares", lalonde, list(demo.COVARIATES), demo.SQUARED)
    for n, m in [(2000, 6)] if quick else [(2000, 6), (200_000, 20)]:
        frame = _observational(np.random.default_rng(seed), n, m)
        yield _job(f"generated, {n:,} rows, {m} covariates", frame, list(frame.columns[:m]))


def _observational(rng, n, m):
    """Correlated, skewed and binary covariates, all of which affect who is treated."""
    X = rng.normal(size=(n, m)) + 0.5 * rng.normal(size=(n, 1))
    score = X @ rng.normal(size=m) / np.sqrt(2 * m) - 1.5
    X[:, ::3], X[:, 1::3] = np.exp(X[:, ::3] / 2), X[:, 1::3] > 1
    treat = (rng.logistic(size=n) < score).astype(int)
    outcome = X.sum(axis=1) + treat + rng.normal(size=n)
    return pd.DataFrame(X).add_prefix("x").assign(treat=treat, outcome=outcome)


def _job(name, frame, covariates, squared=()):
    # ebal is handed finished arrays, while our time includes reading the frame.
    X = frame[covariates].to_numpy(float)
    X = np.column_stack([X, frame[list(squared)].to_numpy(float) ** 2])
    treat, outcome = frame["treat"].to_numpy(int), frame["outcome"].to_numpy(float)

    def ours():
        fit = mx.entropy_balance(frame, "treat", covariates, moments=dict.fromkeys(squared, 2))
        fit.effect("outcome")
        return fit.weights

    def ebal():
        return ebal_bin(PCA=False, print_level=-1).ebalance(treat, X, outcome)["w"]

    def residual(weights):
        matched = np.average(X, axis=0, weights=np.asarray(weights) * (treat == 0))
        return np.abs((matched - X[treat == 1].mean(axis=0)) / X.std(axis=0)).max()

    return Job(name, ours, {"ebal": ebal}, residual, target=2)
