"""A category with many levels stays sparse, and gives the answers that dense terms give."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import maxent_cvx as mx
from maxent_cvx.balance import values

COVARIATES = ["x", "time", "school"]


def pupils(n, levels, seed=0):
    rng = np.random.default_rng(seed)
    school, x = rng.integers(levels, size=n), rng.normal(size=n)
    treat = rng.logistic(size=n) < 0.4 * x + 0.4 * np.sin(school) - 0.3
    return pd.DataFrame(
        {
            "treat": treat,
            "x": x,
            "time": 1.7e9 + rng.integers(1000, size=n),
            "school": pd.Categorical(school),
            "owner": rng.random(n) < 0.6,
            "base": rng.uniform(1, 3, n) * (rng.random(n) > 0.02),
            "room": rng.integers(n // 8, size=n),
            "y": x + np.cos(school) + treat * (1 + x) + rng.normal(size=n),
        }
    )


def rows_of(fit):
    return next(iter(fit.problem.constraints.values())).rows


@pytest.mark.parametrize("estimand", ["ATT", "ATE"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"tolerance": 0.02, "base_weights": "base"},
        {"moments": 2, "interactions": [("school", "owner"), ("x", "owner")]},
    ],
)
def test_sparse_terms_give_what_dense_ones_do(estimand, settings, monkeypatch):
    frame = pupils(9000, 70)
    frame["district"] = (frame.school.astype(int) // 10).astype("category")
    if estimand == "ATT":
        # The controls of a school with no treated pupil must get no weight.
        frame = frame[~(frame.treat & (frame.school == 3))]
    arguments = frame, "treat", [*COVARIATES, "owner", "district"], estimand
    fit = pickle.loads(pickle.dumps(mx.entropy_balance(*arguments, **settings)))
    monkeypatch.setattr(values, "_SPARSE_FROM", np.inf)
    dense = mx.entropy_balance(*arguments, **settings)
    assert sparse.issparse(rows_of(fit))
    assert not sparse.issparse(rows_of(dense))
    np.testing.assert_allclose(fit.weights, dense.weights, atol=1e-7)
    assert fit.balance["covariate"] == dense.balance["covariate"]
    for column in ("treated", "control", "target", "before"):
        assert fit.balance[column] == pytest.approx(dense.balance[column], rel=1e-9, abs=1e-8)
    for cluster in (None, "room", "school"):
        ours, theirs = (one.effect("y", cluster=cluster) for one in (fit, dense))
        assert (ours.value, ours.se) == pytest.approx((theirs.value, theirs.se), nan_ok=True)
        assert ours.notes == theirs.notes


def test_one_category_gives_the_stratified_estimate_and_its_standard_error():
    frame = pupils(30_000, 450, seed=1)
    effect = mx.entropy_balance(frame, "treat", ["school"]).effect("y", small_sample=False)
    treated, control = frame[frame.treat], frame[~frame.treat]
    cells = control.groupby("school", observed=True).y
    gains = treated.y - cells.mean().to_numpy()[treated.school.cat.codes]
    weights = (treated.school.value_counts(sort=False, normalize=True) / cells.size()).to_numpy()
    noise = weights[control.school.cat.codes] * (control.y - cells.transform("mean"))
    assert effect.value == pytest.approx(gains.mean())
    assert effect.se == pytest.approx(np.sqrt(gains.var(ddof=0) / len(gains) + noise @ noise))


@pytest.mark.parametrize("estimand", ["ATT", "ATE"])
def test_a_level_without_controls_is_named(estimand):
    frame = pupils(9000, 70)
    with pytest.raises(mx.InfeasibleError, match=r"'school=5' is .* no control row") as caught:
        mx.entropy_balance(frame[frame.treat | (frame.school != 5)], "treat", COVARIATES, estimand)
    assert caught.value.constraints == ("school",)


@pytest.mark.parametrize("estimand", ["ATT", "ATE"])
def test_memory_follows_the_rows_and_not_the_levels(estimand):
    n, levels = 60_000, 500
    frame = pupils(n, levels)
    tracemalloc.start()
    fit = mx.entropy_balance(frame, "treat", COVARIATES, estimand)
    fit.effect("y", cluster="room")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.abs(fit.balance["after"]).max() < 1e-7
    assert peak < 8 * n * levels / 4
