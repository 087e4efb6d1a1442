"""Views on variance, volatility, correlation and ranking hold in the posterior."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest

import maxent_cvx as mx


@pytest.fixture(scope="module")
def returns():
    rng = np.random.default_rng(0)
    return 0.01 * (rng.standard_t(6, (2000, 4)) + rng.normal(size=(2000, 1)))


def covariance(solution, values):
    return np.cov(values, rowvar=False, aweights=solution.weights, ddof=0)


def correlation(solution, x, y):
    (a, c), (_, b) = covariance(solution, np.column_stack([x, y]))
    return c / np.sqrt(a * b)


def test_normal_view_matches_its_closed_form():
    X = np.random.default_rng(1).multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 200_000)
    spread = mx.volatility(X[:, 0] - X[:, 1], mean=0.5) == 0.5
    solution = mx.Problem().subject_to(spread=spread).solve()
    error = 4 * np.sqrt(2 / solution.effective_size)
    assert solution.mean(X) == pytest.approx([0.25, -0.25], abs=error)
    expected = np.array([[0.8625, 0.7375], [0.7375, 0.8625]])
    assert solution.covariance(X) == pytest.approx(expected, abs=error)


@pytest.mark.parametrize("solver", ["auto", "CLARABEL"])
def test_stated_mean_and_variance_both_hold(returns, solver):
    x = returns[:, 0]
    solution = mx.Problem().subject_to(v=mx.variance(x, mean=0.002) == 4e-4).solve(solver)
    assert solution.weights @ x == pytest.approx(0.002, rel=1e-7)
    assert covariance(solution, x) == pytest.approx(4e-4, rel=1e-7)


def test_an_unstated_mean_stays_at_the_prior_and_is_reported():
    r, prior = np.array([-1.0, 0, 2]), [1, 2, 1]
    solution = mx.Problem(prior).subject_to(v=mx.variance(r) == 0.5).solve()
    assert solution.weights @ r == pytest.approx(0.25)
    assert covariance(solution, r) == pytest.approx(0.5)
    assert "'v' has the mean fixed at 0.25" in solution.summary()


def test_a_view_on_the_mean_is_the_mean_that_is_used(returns):
    x = returns[:, 0]
    solution = mx.Problem().subject_to(v=mx.volatility(x) == 0.02, m=mx.mean(x) == 0.003).solve()
    assert covariance(solution, x) == pytest.approx(4e-4)
    assert "0.003, as 'm' requires" in solution.summary()
    assert solution.y_unique


@pytest.mark.parametrize(
    ("view", "variance"),
    [
        (lambda v: v <= 0.01, 1e-4),
        (lambda v: v >= 0.02, 4e-4),
        (lambda v: v.between(0.02, 0.03), 4e-4),
        (lambda v: np.float64(0.01) >= v, 1e-4),
        (lambda v: v <= 0.5, None),
    ],
)
def test_bounds_on_volatility_bind_only_when_they_must(returns, view, variance):
    x = returns[:, 0]
    solution = mx.Problem().subject_to(v=view(mx.volatility(x))).solve()
    assert covariance(solution, x) == pytest.approx(variance or x.var())


def test_the_order_of_views_does_not_matter(returns):
    x, y = returns[:, :2].T
    views = {
        "c": mx.correlation(x, y) == 0.8,
        "v": mx.volatility(x) == 0.02,
        "t": mx.cvar(-y, 0.9) == 0.035,
    }
    first, *others = (
        mx.Problem().subject_to(**dict(order)).solve()
        for order in itertools.permutations(views.items())
    )
    assert correlation(first, x, y) == pytest.approx(0.8)
    assert covariance(first, x) == pytest.approx(4e-4)
    assert first.cvar(-y, 0.9) == pytest.approx(0.035)
    for other in others:
        assert np.abs(other.weights - first.weights).sum() < 1e-7


def test_correlation_with_stated_means_and_volatilities(returns):
    x, y = returns[:, :2].T
    view = mx.correlation(x, y, means=(0, 0.001), volatilities=(0.01, 0.02)) <= -0.2
    solution = mx.Problem().subject_to(c=view).solve()
    assert solution.weights @ y == pytest.approx(0.001)
    expected = np.array([[1e-4, -4e-5], [-4e-5, 4e-4]])
    assert covariance(solution, returns[:, :2]) == pytest.approx(expected)


@pytest.mark.parametrize("seed", [48, 54, 55, 56, 57, 58])
def test_fixed_moments_never_contradict_the_bounds_that_they_came_from(seed):
    rng, level = np.random.default_rng(seed), 100 * (seed % 2)
    X = level + 0.01 * (rng.standard_t(5, (300, 4)) + rng.normal(size=(300, 1)))
    problem = mx.Problem().subject_to(
        order=mx.ranking(X, margin=5e-4),
        floor=mx.mean(X[:, 0]) >= level + 0.003,
        pair=mx.mean(X[:, 1] + X[:, 2]) == 2 * level + 0.002,
        c=mx.correlation(X[:, 0], X[:, 1]) == 0.6,
        d=mx.correlation(X[:, 1], X[:, 2]) <= 0.2,
        v=mx.volatility(X[:, [0, 3]]) <= 0.015,
        w=mx.variance(X[:, 0] + X[:, 1]) >= 1e-4,
    )
    solution = problem.solve()
    assert correlation(solution, X[:, 0], X[:, 1]) == pytest.approx(0.6)
    assert np.diff(solution.weights @ X).max() <= -5e-4 + 1e-9


def test_a_soft_view_keeps_its_mean_exact():
    # With w = (p, 1 - 2p, p), the optimum has log(p / (1 - 2p)) = -sigma.
    r, sigma = [-1, 0, 1], 0.5
    view = (mx.variance(r, mean=0) == 0.01).soft(mx.Norm(1), sigma)
    solution = mx.Problem().subject_to(v=view).solve()
    p = 1 / (2 + np.exp(sigma))
    assert solution.weights == pytest.approx([p, 1 - 2 * p, p])
    skewed = mx.Problem([1, 1, 8]).subject_to(v=view).solve()
    assert skewed.weights @ r == pytest.approx(0, abs=1e-9)
    assert mx.Problem().subject_to(v=view.hard()).solve().variance(r) == pytest.approx(0.01)
    near = view.within(mx.Norm(1), 0.09)
    assert mx.Problem().subject_to(v=near).solve().variance(r) == pytest.approx(0.1)


def test_views_that_clash_only_together_are_named():
    r = np.array([-0.1, 0, 0.1])
    problem = mx.Problem().subject_to(
        mean=mx.mean(r) == 0,
        calm=mx.variance(r, mean=0) <= 0.001,
        loss=mx.probability(r < 0) >= 0.3,
    )
    with pytest.raises(mx.InfeasibleError) as caught:
        problem.solve()
    assert set(caught.value.constraints) == {"calm", "loss"}
    for name in caught.value.constraints:
        assert problem.replace(**{name: None}).solve().certificate.ok


def test_columns_are_matched_to_targets_by_label(returns):
    frame = pd.DataFrame(returns[:, :2], columns=["a", "b"])
    view = mx.volatility(frame, mean={"b": 0.001, "a": 0}) == pd.Series({"b": 0.01, "a": 0.02})
    solution = mx.Problem().subject_to(v=view).solve()
    assert solution.volatility(frame).to_dict() == pytest.approx({"a": 0.02, "b": 0.01})
    assert solution.mean(frame)["b"] == pytest.approx(0.001)


def test_narrow_integers_are_squared_in_float64():
    ages = np.array([20, 60, 100, 120], dtype=np.int8)
    solution = mx.Problem().subject_to(v=mx.variance(ages, mean=70) == 900).solve()
    assert covariance(solution, ages.astype(float)) == pytest.approx(900)


def test_a_view_keeps_its_own_copy_and_can_be_pickled():
    r = np.array([-0.1, 0, 0.1])
    problem = mx.Problem().subject_to(v=mx.variance(r) == 0.002)
    r *= 2
    assert pickle.loads(pickle.dumps(problem)).solve().weights == pytest.approx([0.1, 0.8, 0.1])


def test_ranking_takes_vectors_a_list_or_a_table(returns):
    a, b, c = returns[:, :3].T + np.array([[0], [0.001], [0.002]])
    table = pd.DataFrame({"a": a, "b": b, "c": c})
    for view in (mx.ranking(a, b, c), mx.ranking([a, b, c]), mx.ranking(table)):
        means = mx.Problem().subject_to(order=view).solve().weights @ table.to_numpy()
        assert np.diff(means) == pytest.approx([0, 0], abs=1e-10)
    assert "order[a - b]" in mx.Problem().subject_to(order=mx.ranking(table)).solve().summary()


X = [1.0, 2.0, 4.0]
SHUFFLED = pd.Series(X, index=[2, 0, 1])


@pytest.mark.parametrize(
    ("view", "error", "text"),
    [
        (lambda: mx.volatility(X) == -1, ValueError, r"must lie in \[0, inf\]"),
        (lambda: mx.correlation(X, X) == 80, ValueError, r"must lie in \[-1, 1\]"),
        (lambda: mx.variance(X) == np.nan, ValueError, "finite"),
        (lambda: mx.variance(X) <= np.inf, ValueError, "finite"),
        (lambda: mx.variance(X).between(2, 1), ValueError, "Swap"),
        (lambda: mx.variance(X) == [1, 2], ValueError, "1 column"),
        (lambda: mx.variance([1, np.nan]) == 1, ValueError, "position 1"),
        (lambda: mx.variance(X) <= mx.variance(X), TypeError, "not convex"),
        (lambda: mx.variance(X) < 1, TypeError, "takes =="),
        (lambda: 0 <= mx.variance(X) <= 1, TypeError, "between"),
        (lambda: mx.variance(np.sin) == 1, TypeError, "not as a function"),
        (lambda: mx.variance([1, 2]) == 0.1, ValueError, "'v' has values for 2 outcomes"),
        (lambda: mx.variance(SHUFFLED) == 1, ValueError, "another order"),
        (lambda: mx.correlation(X, [1, 2]) == 0, ValueError, "3 and 2 values"),
        (lambda: mx.correlation(X, [0.1] * 3) == 0, ValueError, "variance of y is zero"),
        (lambda: mx.variance(X, mean="held"), ValueError, 'or "free"'),
        (lambda: mx.correlation(X, X, means="free"), ValueError, "two numbers"),
        (lambda: mx.ranking(X), ValueError, "two or more"),
    ],
)
def test_bad_views_are_refused_with_the_cause(view, error, text):
    with pytest.raises(error, match=text):
        mx.Problem(pd.Series([1, 1, 1])).subject_to(v=view()).solve()


@pytest.mark.parametrize(
    "view",
    [
        lambda x: mx.variance(x) == 1,
        lambda x: (mx.variance(x) == 1).soft(),
        lambda x: mx.quantile(x, 0.5) <= 1,
        lambda x: mx.cvar(x, 0.5) == 3.2,
    ],
)
def test_a_posterior_of_views_alone_refuses_reordered_values(view):
    x = pd.Series([1.0, 2.0, 3.0, 4.0], index=list("abcd"))
    with pytest.raises(ValueError, match="another order"):
        mx.Problem().subject_to(v=view(x)).solve().mean(x[::-1])


def test_arithmetic_on_a_statistic_says_what_to_do():
    with pytest.raises(TypeError, match="Rescale the values or the target"):
        np.sqrt(252) * mx.volatility([1, 2, 3])
