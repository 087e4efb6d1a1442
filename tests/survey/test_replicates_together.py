"""Replicates that share their rows are calibrated in one batch."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import maxent_cvx as mx
from maxent_cvx.solvers import driver

RNG = np.random.default_rng(0)
N = 400
DATA = pd.DataFrame(
    {"g": RNG.integers(2, size=N), "a": RNG.integers(3, size=N), "t": 1e6 + RNG.normal(size=N)}
).assign(w=RNG.uniform(1, 3, N))
REPLICATES = DATA.w.to_numpy()[:, None] * RNG.poisson(1, (N, 6))
SHARES = np.array([0.2, 0.3, 0.5])


@pytest.mark.parametrize("by", [None, "g"])
def test_each_replicate_meets_the_targets_with_log_linear_ratios(monkeypatch, by):
    margins, means = {"a": dict(enumerate(SHARES))}, {"t": 1e6 + 0.1}
    fit = mx.rake(DATA, margins, means=means, base_weights="w", by=by)
    monkeypatch.setattr(driver, "solve", lambda *_: pytest.fail("A replicate went singly."))
    raked = fit.replicate_weights(REPLICATES, factors=False).to_numpy()
    X = np.c_[np.eye(3)[DATA.a], DATA.t - 1e6]
    for group in (DATA.g == 0, DATA.g == 1) if by else (DATA.g >= 0,):
        for w, base in zip(raked[group].T, REPLICATES[group].T, strict=True):
            assert_allclose(w @ X[group], base.sum() * np.append(SHARES, 0.1), rtol=1e-7)
            used, logs = X[group][base > 0], np.log(w[base > 0] / base[base > 0])
            assert_allclose(used @ np.linalg.lstsq(used, logs)[0], logs, atol=1e-8)
            assert not w[base == 0].any()
