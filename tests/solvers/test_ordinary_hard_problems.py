"""Tiny shares, soft targets of zero, more rows than outcomes, and errors that help."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.special import softmax

import maxent_cvx as mx


def bell(reach, bins):
    return softmax(stats.norm.logpdf(np.linspace(-reach, reach, bins)))


def indicators(levels):
    return sparse.csr_array((np.ones(levels.size), (np.arange(levels.size), levels)))


@pytest.mark.parametrize("share", [1e-12, 1e-17, 1e-30, 1e-90])
def test_a_tiny_share_is_met_to_its_own_precision(share):
    solution = mx.Problem().subject_to(p=mx.probability([True, False, False]) == share).solve()
    assert_allclose(solution.weights, [share, 0.5, 0.5], rtol=1e-6)


@pytest.mark.parametrize(
    ("reach", "bins", "each", "hessian"),
    [(9, 41, 1, "auto"), (20, 81, 3, "auto"), (12, 600, 10, "auto"), (12, 60, 5, "matrix-free")],
)
def test_a_gaussian_histogram(reach, bins, each, hessian):
    shares, levels = bell(reach, bins), np.arange(bins * each) % bins
    prior = np.random.default_rng(0).lognormal(size=levels.size)
    problem = mx.Problem(prior).subject_to(bins=mx.mean(indicators(levels)) == shares)
    expected = prior * (shares / np.bincount(levels, prior))[levels]
    assert_allclose(problem.solve(hessian=hessian).weights, expected, rtol=1e-6)


def test_two_gaussian_margins_give_their_product():
    shares, (row, column) = bell(10, 30), np.divmod(np.arange(900), 30)
    problem = mx.Problem().subject_to(
        rows=mx.mean(indicators(row)) == shares, columns=mx.mean(indicators(column)) == shares
    )
    assert_allclose(problem.solve().weights, np.outer(shares, shares).ravel(), rtol=1e-6)


@pytest.mark.parametrize("sigma", [5, 50, 500, 1e5])
@pytest.mark.parametrize(
    ("distortion", "price"),
    [(mx.Norm(1), 2), (mx.Norm(2), 2**0.5), (mx.Norm(np.inf), 1), (mx.Custom(cp.norm1), 2)],
    ids=["l1", "l2", "max", "custom"],
)
def test_a_soft_target_of_zero_under_a_norm(distortion, price, sigma):
    # Weight t on the second level misses by (-t, t), which costs sigma * price * t.
    levels, prior = np.arange(10) % 2, np.arange(1.0, 11)
    wish = (mx.mean(np.eye(2)[levels]) == [1, 0]).soft(distortion, sigma)
    expected = softmax(np.log(prior) - sigma * price * levels)
    assert_allclose(mx.Problem(prior).subject_to(wish=wish).solve().weights, expected, atol=1e-8)


@pytest.mark.parametrize("share", [1e-2, 1e-5, 1e-9])
@pytest.mark.parametrize("distortion", [mx.Squared(), mx.Huber(0.1)], ids=repr)
def test_a_soft_target_of_zero_under_a_square(distortion, share):
    wish = (mx.mean([0, 1]) == 0).soft(distortion, np.log(1 / share - 1) / share)
    weights = mx.Problem().subject_to(wish=wish).solve().weights
    assert weights[1] == pytest.approx(share, rel=1e-6, abs=0)


@pytest.mark.parametrize("hessian", ["auto", "matrix-free"])
@pytest.mark.parametrize("kind", ["bands", "lasso"])
def test_more_hinge_features_than_outcomes(kind, hessian):
    rng, knots = np.random.default_rng(0), np.arange(25) / 25
    x = rng.random((120, 5, 1))
    X = np.hstack([np.maximum(side - knots, 0) / (1 - knots) for side in (x, 1 - x)])
    X = X.reshape(120, -1)
    y = rng.choice([-1.0, 1.0], 250) * (rng.random(250) < 0.06)
    w = softmax(-X @ y)
    if kind == "bands":
        centre = w @ X - 0.01 * np.where(y, y, rng.uniform(-0.9, 0.9, 250))
        stated = mx.mean(X).between(centre - 0.01, centre + 0.01)
    else:
        stated = (mx.mean(X) == w @ X - 0.01 * y).soft(mx.Norm(1), 1)
    solution = mx.Problem().subject_to(hinges=stated).solve(hessian=hessian)
    assert np.abs(solution.weights - w).sum() < 1e-6


@pytest.mark.parametrize("sense", ["==", "<="])
def test_thousands_of_rows_name_the_few_that_clash(sense):
    levels = np.arange(6000) % 2000
    cells, pairs = mx.mean(indicators(levels)), mx.mean(indicators(levels // 2))
    shares = softmax(np.random.default_rng(0).normal(0, 0.2, 2000))
    totals = np.bincount(np.arange(2000) // 2, shares)
    totals[777] *= 1.5
    stated = cells == shares if sense == "==" else cells <= 1.1 * shares
    floors = pairs >= np.where(np.arange(1000) == 777, totals, totals / 2)
    with pytest.raises(mx.InfeasibleError) as caught:
        mx.Problem().subject_to(cells=stated, pairs=floors).solve()
    assert set(caught.value.rows) == {("cells", 1554), ("cells", 1555), ("pairs", 777)}
    assert "pairs[777]" in str(caught.value)


def failure(constraint, **options):
    with pytest.raises(mx.ConvergenceError) as caught:
        mx.Problem().subject_to(m=constraint).solve(**options)
    return str(caught.value)


def test_advice_names_only_the_setting_at_fault():
    x = np.random.default_rng(0).normal(size=(50, 2))
    rows, settings = mx.mean(x) == [0.5, 0.3], ("max_iter", "time_limit", "sigma")

    def named(message):
        return [setting for setting in settings if setting in message]

    assert named(failure(rows, max_iter=1)) == ["max_iter"]
    assert named(failure(rows, time_limit=1e-9)) == ["time_limit"]
    assert named(failure(rows, tol=1e-30)) == []
    assert named(failure(rows.within(mx.Norm(2), 0.1), tol=1e-30)) == []
    beyond_an_edge = mx.mean([[0, 0], [1, 0], [0, 1], [0.3, 0.7]]) == [0.9, 0.8]
    assert named(failure(beyond_an_edge.soft(mx.Norm(2), 1e14))) == ["sigma"]
