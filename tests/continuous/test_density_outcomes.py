"""Continuous problems with no answer, bad input, and the result's interface."""

import math
import pickle

import numpy as np
import pytest
from scipy import stats

import maxent_cvx as mx
from maxent_cvx.continuous import NoMinimiserError

LINE, HALF = (-np.inf, np.inf), (0, np.inf)
X = mx.mean(np.positive)


def powers(*targets):
    return {f"m{k}": mx.mean(lambda x, k=k: x**k) == b for k, b in enumerate(targets, 1)}


def lomax(x):
    return 2 / (1 + x) ** 3


@pytest.mark.parametrize(
    ("support", "targets"),
    [
        ((0, 1), [0.5, 0.2]),
        ((0, 1), [0.5, 0.6]),
        ((0, 1), [0.3, 0.09 - 1e-9]),
        (LINE, [1, 0.5]),
        (LINE, [0, 1, 1, 1.5]),
    ],
)
def test_impossible_moments_come_with_a_proof(support, targets):
    with pytest.raises(mx.InfeasibleError, match="Proof") as caught:
        mx.ContinuousProblem(support).subject_to(**powers(*targets)).solve()
    ray = caught.value.ray
    score = np.polynomial.Polynomial([-ray @ targets, *ray]).trim()
    places = np.clip([*score.deriv().roots().real, -1e9, 1e9], *support)
    assert score(places).min() > 0


@pytest.mark.parametrize(("support", "mean"), [((0, 1), 2), (HALF, -1)])
def test_one_row_at_fault_gives_its_range(support, mean):
    problem = mx.ContinuousProblem(support).subject_to(m=X == mean)
    with pytest.raises(mx.InfeasibleError, match=rf"\[0, {support[1]}\]") as caught:
        problem.solve()
    assert caught.value.constraints == ("m",)
    assert caught.value.attainable == pytest.approx(support)


@pytest.mark.parametrize(
    ("support", "targets"),
    [
        ((0, 1), [0.5, 0.25]),
        ((0, 1), [0]),
        ((0, 1), [0.3, 0.3]),
        ((0, 1), [0.7, 0.7]),
        (LINE, [0.3, 0.09]),
    ],
)
def test_moments_of_point_masses_have_no_density(support, targets):
    with pytest.raises(mx.InfeasibleError, match="point masses"):
        mx.ContinuousProblem(support).subject_to(**powers(*targets)).solve()


@pytest.mark.parametrize(
    ("support", "prior", "constraints", "culprit"),
    [
        (LINE, None, powers(0, 1, 0.5), "m3"),
        (LINE, None, powers(0, 1, 1e-4), "m3"),
        (LINE, None, powers(0, 1, 0, 4), "m4"),
        (HALF, None, powers(1, 3), "m2"),
        (HALF, lomax, powers(2), "m1"),
        (HALF, lomax, {"m1": (X == 2).soft(mx.Norm(1), 1)}, "m1"),
        (None, stats.lognorm(1), powers(3), "m1"),
        (None, stats.cauchy(), powers(0), "m1"),
        (LINE, lambda x: np.exp(-x * x / 2), {"m4": mx.mean(lambda x: x**4) == 5}, "m4"),
    ],
)
def test_an_infimum_that_is_not_attained_is_explained(support, prior, constraints, culprit):
    with pytest.raises(NoMinimiserError, match=f"'{culprit}' outgrows") as caught:
        mx.ContinuousProblem(support, prior).subject_to(**constraints).solve()
    assert caught.value.constraints == (culprit,)


def test_a_heavy_prior_allows_means_up_to_its_own():
    problem = mx.ContinuousProblem(HALF, lomax)
    assert problem.subject_to(X == 1).solve().y == pytest.approx([0], abs=1e-8)
    assert problem.subject_to(X == 0.5).solve().y[0] > 0


def test_a_multiplier_can_run_out_before_the_mean_is_reached():
    problem = mx.ContinuousProblem(HALF, log_prior=lambda x: -x - 3 * np.log1p(x))
    with pytest.raises(NoMinimiserError, match="not attained"):
        problem.subject_to(X == 2).solve()


@pytest.mark.parametrize(
    ("support", "constraints"),
    [
        (LINE, []),
        (LINE, [X == 0]),
        (HALF, [X >= 2]),
        (LINE, [mx.mean(np.cos) == 0.3]),
        (LINE, [mx.probability(lambda x: x > 0) == 0.3]),
        ([LINE, LINE], [mx.mean(lambda x, y: x * x) == 1]),
    ],
)
def test_unbounded_entropy_is_explained(support, constraints):
    with pytest.raises(NoMinimiserError, match="entropy is unbounded"):
        mx.ContinuousProblem(support).subject_to(*constraints).solve()


@pytest.mark.parametrize("mean", [36, 40])
def test_a_prior_that_underflows_is_not_taken_to_end(mean):
    problem = mx.ContinuousProblem(LINE, lambda x: np.exp(-x * x / 2)).subject_to(X == mean)
    with pytest.raises(mx.ConvergenceError, match="log_prior"):
        problem.solve()


def test_moments_lost_to_rounding_are_refused():
    with pytest.raises(mx.ConvergenceError, match="Centre them"):
        mx.ContinuousProblem().subject_to(**powers(1e6, 1e12 + 1)).solve()


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: mx.ContinuousProblem((1, 0)), ValueError, "lower < upper"),
        (lambda: mx.ContinuousProblem((0, np.nan)), ValueError, "lower < upper"),
        (lambda: mx.ContinuousProblem((0, 1, 2)), ValueError, "pair"),
        (lambda: mx.ContinuousProblem([(0, 1)] * 4), ValueError, "limited to 3"),
        (lambda: mx.ContinuousProblem(prior=[0.5, 0.5]), TypeError, "mx.Problem"),
        (lambda: mx.ContinuousProblem(prior=stats.poisson(3)), TypeError, "discrete"),
        (lambda: mx.ContinuousProblem(prior=stats.norm(0, -1)), ValueError, "parameters"),
        (lambda: mx.ContinuousProblem((-2, -1), stats.expon()), ValueError, "outside"),
        (lambda: mx.ContinuousProblem((-1, 1), np.positive).solve(), ValueError, "negative"),
        (lambda: mx.ContinuousProblem((0, 1), lambda x: 0 * x).solve(), ValueError, "zero"),
        (lambda: mx.ContinuousProblem(prior=abs, log_prior=abs), ValueError, "not both"),
    ],
)
def test_bad_supports_and_priors(build, error, words):
    with pytest.raises(error, match=words):
        build()


@pytest.mark.parametrize(
    ("constraint", "error", "words"),
    [
        (X, TypeError, "compare it"),
        (mx.mean([1, 2]) == 1, TypeError, "mx.Problem"),
        (mx.mean(math.exp) == 1, TypeError, "np.vectorize"),
        (X == [1, 2], ValueError, "2 targets"),
        (X == np.nan, ValueError, "finite"),
        (mx.mean(np.log) == -1, ValueError, "NaN at x = -"),
    ],
)
def test_bad_constraints_are_named(constraint, error, words):
    with pytest.raises(error, match=f"'odd'.*{words}"):
        mx.ContinuousProblem((-1, 1)).subject_to(odd=constraint).solve()


@pytest.fixture(scope="module")
def exponential():
    return mx.ContinuousProblem(HALF).subject_to(m=X == 2).solve()


def test_results_read_like_a_solution(exponential):
    assert exponential.status == "optimal"
    assert exponential.support == HALF
    assert exponential.multipliers["m"] == pytest.approx(0.5)
    assert exponential.moments["m"] == pytest.approx(2)
    assert exponential.residuals["m"] == pytest.approx(0, abs=1e-8)
    assert exponential.objective == pytest.approx(-1 - np.log(2))
    assert exponential.summary()["constraint"] == ["m"]
    assert exponential.details["check_nodes"] > exponential.details["nodes"]
    assert pickle.loads(pickle.dumps(exponential)).cdf(2) == pytest.approx(1 - np.exp(-1))


def test_shapes_and_ends_follow_scipy(exponential):
    law, x = stats.expon(0, 2), [[-1, 0, 3], [1e4, np.inf, np.nan]]
    np.testing.assert_allclose(exponential.logpdf(x), law.logpdf(x), rtol=1e-8)
    np.testing.assert_allclose(exponential.cdf(x), law.cdf(x), atol=1e-9)
    q = [-0.1, 0, 1e-9, 0.5, 1 - 1e-6, 1, np.nan]
    np.testing.assert_allclose(exponential.ppf(q), law.ppf(q), rtol=1e-5)
    assert all(isinstance(f(0.5), float) for f in (exponential.pdf, exponential.ppf))


def test_draws_follow_the_law_and_the_seed(exponential):
    draws = exponential.rvs(size=(50, 100), random_state=0)
    assert draws.shape == (50, 100)
    assert stats.kstest(draws.ravel(), stats.expon(0, 2).cdf).pvalue > 0.01
    assert exponential.rvs(random_state=np.random.default_rng(0)) == draws[0, 0]
    assert exponential.rvs(3, np.random.RandomState(0)).shape == (3,)


@pytest.mark.parametrize("solver", ["CLARABEL", "SCS"])
def test_named_solvers(solver):
    density = mx.ContinuousProblem(HALF).subject_to(m=X == 2).solve(solver)
    assert density.solver == solver
    assert density.y == pytest.approx([0.5], rel=1e-7)


def test_problems_show_their_mathematics():
    problem = mx.ContinuousProblem(HALF).subject_to(m=X == 2)
    assert "E[m] = 2" in repr(problem)
    assert r"\int" in problem._repr_latex_()
