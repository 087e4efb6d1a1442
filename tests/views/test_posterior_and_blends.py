"""Statistics under fitted weights, resampling, and blending by confidence."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest

import maxent_cvx as mx

WEIGHTS = np.array([0.1, 0.0, 0.4, 0.3, 0.2])
FRAME = pd.DataFrame({"a": [3.0, 99, -1, 2, 5], "b": [1, -99, 0, 4, 2]})


@pytest.fixture(scope="module")
def posterior():
    return mx.Problem(pd.Series(WEIGHTS)).solve()


@pytest.mark.parametrize("values", [FRAME, FRAME.to_numpy(), pl.from_pandas(FRAME)])
def test_moments_agree_with_numpy(posterior, values):
    covariance = np.cov(FRAME.T, aweights=WEIGHTS, ddof=0)
    spread = np.sqrt(covariance.diagonal())
    np.testing.assert_allclose(posterior.mean(values), np.average(FRAME, 0, WEIGHTS))
    np.testing.assert_allclose(posterior.covariance(values), covariance)
    np.testing.assert_allclose(posterior.volatility(values), spread)
    np.testing.assert_allclose(posterior.correlation(values), covariance / np.outer(spread, spread))


def test_pandas_frames_give_labelled_results(posterior):
    assert posterior.mean(FRAME)["b"] == pytest.approx(1.7)
    assert posterior.covariance(FRAME).loc["b", "b"] == pytest.approx(posterior.variance(FRAME.b))
    assert posterior.quantile(FRAME, [0.3, 0.95]).loc[0.95, "a"] == 5


def test_lazy_weights_give_the_same_statistics():
    x = np.arange(6.0)
    lazy, eager = (
        mx.Problem().subject_to(m=mx.mean(values) == 3.5).solve()
        for values in (da.from_array(x, chunks=3), x)
    )
    assert lazy.variance(x) == pytest.approx(eager.variance(x))
    assert lazy.cvar(x, 0.5) == pytest.approx(eager.cvar(x, 0.5))
    assert (lazy.resample(seed=0) == eager.resample(seed=0)).all()
    assert mx.blend(lazy, 0.5).mean(x) == pytest.approx(3)


def test_quantiles_skip_outcomes_with_no_weight(posterior):
    levels = [0, 0.4, 0.41, 0.7, 0.8, 1]
    assert posterior.quantile(FRAME.a, levels).tolist() == [-1, -1, 2, 2, 3, 5]
    assert posterior.quantile(FRAME.b, 0) == 0


def test_equal_weights_give_the_order_statistic():
    uniform = mx.Problem(np.ones(100_000)).solve()
    assert uniform.quantile(np.arange(1, 100_001), [0.05, 0.95]).tolist() == [5000, 95_000]


def test_cvar_splits_the_outcome_at_the_var(posterior):
    assert posterior.cvar(FRAME.a, 0.75) == pytest.approx((0.2 * 5 + 0.05 * 3) / 0.25)
    assert posterior.cvar(FRAME, [0.75, 0.9]).loc[0.9].tolist() == pytest.approx([5, 4])


def test_systematic_counts_are_within_one_of_their_share(posterior):
    draws = posterior.resample(1003, seed=0)
    assert np.abs(np.bincount(draws) - 1003 * WEIGHTS).max() < 1
    assert (np.diff(draws) < 0).any()
    assert (draws == posterior.resample(1003, seed=0)).all()


def test_multinomial_draws_follow_the_weights(posterior):
    shares = np.bincount(posterior.resample(40_000, seed=0, method="multinomial")) / 40_000
    assert shares == pytest.approx(WEIGHTS, abs=0.01)
    assert shares[1] == 0


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda p: p.mean(FRAME.T), ValueError, "5 outcomes"),
        (lambda p: p.mean(FRAME.iloc[::-1]), ValueError, "another order"),
        (lambda p: p.quantile(FRAME, 95), ValueError, "level"),
        (lambda p: p.resample(FRAME), TypeError, "index your data"),
        (lambda p: p.resample(method="other"), ValueError, "method"),
    ],
)
def test_bad_requests_name_the_cause(posterior, call, error, text):
    with pytest.raises(error, match=text):
        call(posterior)


def coin(heads):
    return mx.Problem([3, 1]).subject_to(heads=mx.mean([0, 1]) == heads)


def test_opinions_share_the_mixture_with_the_prior():
    mixed = mx.blend([coin(0.9).solve(), coin(0.5)], [0.5, 0.3])
    heads = 0.5 * 0.9 + 0.3 * 0.5 + 0.2 * 0.25
    assert mixed.mean([0, 1]) == pytest.approx(heads)
    entropy = heads * np.log(heads / 0.25) + (1 - heads) * np.log((1 - heads) / 0.75)
    assert pickle.loads(pickle.dumps(mixed)).relative_entropy == pytest.approx(entropy)
    assert mixed.summary()["share"] == pytest.approx([0.5, 0.3, 0.2])


def test_blending_restores_outcomes_that_a_boundary_view_emptied():
    assert mx.blend(coin(1).solve(), 0.6).weights == pytest.approx([0.3, 0.7])


def test_each_named_view_holds_with_its_own_probability():
    # Independent coins, so each view moves only its own mean.
    coins = np.indices((2, 2, 2)).reshape(3, -1).T
    views = {name: mx.mean(column) == 0.9 for name, column in zip("abc", coins.T, strict=True)}
    mixed = mx.blend(mx.Problem().subject_to(**views), {"a": 0.25, "b": 0.75})
    assert mixed.mean(coins) == pytest.approx([0.6, 0.8, 0.9])
    assert mixed.shares == pytest.approx((0.25, 0.5, 0.25))


@pytest.mark.parametrize(
    ("opinions", "confidence", "error", "text"),
    [
        (coin(0.5), 60, ValueError, "between 0 and 1"),
        ([coin(0.5), coin(0.6)], [0.7, 0.7], ValueError, "add up to 1.4"),
        ([coin(0.5), coin(0.6)], 0.5, ValueError, "one confidence for each"),
        ([coin(0.5), mx.Problem([1, 1])], [0.5, 0.5], ValueError, "another prior"),
        (coin(0.5), {"tails": 0.5}, ValueError, "No view is named 'tails'"),
        (coin(0.5).solve(), {"heads": 0.5}, TypeError, "need the Problem"),
        ([0.5, 0.5], 0.5, TypeError, "a Solution or a Problem"),
    ],
)
def test_bad_blends_name_the_cause(opinions, confidence, error, text):
    with pytest.raises(error, match=text):
        mx.blend(opinions, confidence)


@pytest.mark.parametrize(
    ("settings", "view", "text"),
    [
        ({"mass": "free"}, mx.total([0, 1]) == 0.5, "has a free mass"),
        ({"divergence": mx.ChiSquared(signed=True)}, mx.mean([0, 1]) == 0.5, "allows negative"),
    ],
)
def test_only_distributions_are_blended(settings, view, text):
    problem = mx.Problem([0.75, 0.25], **settings).subject_to(heads=view)
    for opinion in (problem, problem.solve()):
        with pytest.raises(ValueError, match=f"Opinion 2 {text}"):
            mx.blend([coin(0.5), opinion], [0.5, 0.5])
    with pytest.raises(ValueError, match=text):
        mx.blend(problem, {"heads": 0.5})


def test_opinions_may_minimise_other_divergences():
    # Least squares tilts a uniform prior linearly, here to (1, 2, 3) / 6.
    linear = mx.Problem(divergence=mx.ChiSquared()).subject_to(m=mx.mean([-1, 0, 1]) == 1 / 3)
    mixed = mx.blend(linear, 0.5)
    assert mixed.weights == pytest.approx([3 / 12, 4 / 12, 5 / 12])
    entropy = np.log(1 / 2) / 6 + np.log(3 / 2) / 2
    assert mixed.summary()["relative entropy"] == pytest.approx([entropy, 0])
