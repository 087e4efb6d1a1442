"""One seeded property test for each result of Friedlander and Gupta, and for Date's slides.

The statements are the corrected ones of docs/theory.md. Each is checked in plain NumPy, or
against a model written directly in CVXPY, and each correction has its counterexample.
"""

import math

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import brentq, minimize_scalar
from scipy.spatial.distance import cdist
from scipy.special import expit, logsumexp, softmax

import maxent_cvx as mx

M, K = 4, 9
COIN = [[0, 1]]
each_norm = pytest.mark.parametrize(
    ("p", "d"), [(1, np.inf), (1.5, 3), (2, 2), (3, 1.5), (np.inf, 1)]
)


def draws(count=12, noise=0.0):
    """A, b and q. Without noise, some positive w meets ``A w = b``, and q breaks ``A w <= b``."""
    for seed in range(count):
        rng = np.random.default_rng(seed)
        A, q = rng.normal(size=(M, K)), rng.dirichlet(np.full(K, 3))
        w = rng.dirichlet(np.full(K, 2))
        A[0] *= np.sign(A[0] @ (q - w))
        yield A, A @ w + noise * rng.normal(size=M), q


def solved(A, b, q, sense, distortion=None, sigma=None):
    return mx.Problem.from_arrays(A, b, q, sense, distortion, sigma).solve()


def coin(b, sense, distortion=None, sigma=None):
    return solved(COIN, [b], None, sense, distortion, sigma).weights[1]


def tilted(q, exponent):
    return softmax(np.log(q) - exponent)


def by_hand(q, charge):
    w = cp.Variable(q.size)
    cp.Problem(cp.Minimize(cp.sum(cp.rel_entr(w, q)) + charge(w)), [cp.sum(w) == 1]).solve(
        "CLARABEL", tol_gap_abs=1e-9, tol_gap_rel=1e-9
    )
    return w.value


def assert_close(actual, expected, atol=1e-8):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol)


def test_definition_1_1_the_kkt_conditions_hold_with_zeta_of_formula_11():
    for A, b, q in draws():
        s = solved(A, b, q, "<=")
        zeta = logsumexp(np.log(q) - s.y @ A - 1)
        assert_close(1 + np.log(s.weights / q) + zeta + s.y @ A, 0)
        assert_close(np.minimum(b - A @ s.weights, s.y), 0)
        assert_close([s.weights.sum(), s.zeta], [1, zeta + 1])


def test_theorem_2_2_only_the_tight_rows_enter_the_exponential_form():
    slack_rows = 0
    for A, b, q in draws():
        s = solved(A, b, q, "<=")
        tight = np.abs(A @ s.weights - b) < 1e-8
        assert s.y.min() >= 0
        assert (A @ s.weights <= b + 1e-8).all()
        assert_close(s.weights, tilted(q, s.y[tight] @ A[tight]))
        slack_rows += (~tight).sum()
    assert slack_rows


def test_theorem_2_2_the_weights_are_unique_though_y_is_not():
    twice = mx.Problem.from_arrays(COIN * 2, 0.1, sense="<=")
    assert twice.solve().y_unique is False
    for share in (0, 0.3, 1):
        assert twice.verify([0.9, 0.1], math.log(9) * np.array([share, 1 - share])).ok


@pytest.mark.parametrize(
    "distortion",
    [mx.Norm(2), mx.Squared(), mx.Huber(0.3), mx.Custom(lambda r: cp.sum(cp.exp(r)))],
    ids=repr,
)
def test_lemma_3_1_a_soft_solution_is_positive_exponential_and_solves_a_hard_problem(distortion):
    for A, b, q in draws(4, noise=1):
        s = solved(A, b, q, "==", distortion, 2)
        expected = by_hand(q, lambda w, A=A, b=b: 2 * distortion.expression(A @ w - b))
        assert s.weights.min() > 0
        assert_close(s.weights, expected, 1e-4)
        assert_close(s.weights, tilted(q, s.y @ A))
        assert_close(solved(A, A @ s.weights, q, "==").weights, s.weights)


def test_lemma_3_1_a_bound_may_be_raised_only_where_y_is_zero():
    for A, b, q in draws(noise=0.3):
        s = solved(A, b, q, "<=", mx.Norm(2), 1)
        assert_close(solved(A, A @ s.weights + (s.y == 0), q, "<=").weights, s.weights)
    assert coin(0.1, "<=", mx.Norm(1), 1) == pytest.approx(expit(-1))
    assert coin(0.4, "<=") == pytest.approx(0.4)
    # With a two-sided norm, the hard problem must be an equality.
    assert coin(coin(0.9, "==", mx.Norm(1), 1), "<=") == pytest.approx(0.5)


def assert_in_the_subdifferential(sense, p, d):
    """Check (15). The floor on y and on the charged residual is zero for inequalities."""
    floor = 0 if sense == "<=" else -np.inf
    for sigma, (A, b, q) in zip(np.geomspace(0.05, 20, 12), draws(noise=0.5), strict=True):
        s = solved(A, b, q, sense, mx.Norm(p), sigma)
        r = A @ s.weights - b
        assert_close(s.weights, tilted(q, s.y @ A))
        assert s.y.min() >= floor
        assert np.linalg.norm(s.y, d) <= sigma * (1 + 1e-9)
        assert_close(s.y @ r, sigma * np.linalg.norm(np.maximum(r, floor), p), 1e-7)


@each_norm
def test_theorem_4_2_y_lies_in_the_subdifferential_of_the_one_sided_norm(p, d):
    assert_in_the_subdifferential("<=", p, d)


@each_norm
def test_corollary_4_4_y_lies_in_the_subdifferential_of_the_two_sided_norm(p, d):
    assert_in_the_subdifferential("==", p, d)


def assert_exact_from_the_dual_norm_on(sense, p, d):
    for A, b, q in draws(8):
        hard = solved(A, b, q, sense)
        least = np.linalg.norm(hard.y, d)
        problem = mx.Problem.from_arrays(A, b, q, sense, mx.Norm(p), 1)
        below, *above = problem.path(least * np.array([0.99, 1.01, 100]))
        assert problem.exact_threshold() == pytest.approx(least, rel=1e-7)
        assert (np.sign(hard.y) * (A @ below.weights - b)).max() > 1e-5
        assert_close([s.weights for s in above], [hard.weights] * 2)


@each_norm
def test_theorem_4_3_the_penalty_on_inequalities_is_exact_past_the_dual_norm(p, d):
    assert_exact_from_the_dual_norm_on("<=", p, d)


@each_norm
def test_corollary_4_5_the_penalty_on_equalities_is_exact_past_the_dual_norm(p, d):
    assert_exact_from_the_dual_norm_on("==", p, d)


@pytest.mark.parametrize("sigma", [1, 10, 20])
def test_theorem_4_3_needs_a_multiplier_and_not_merely_a_feasible_target(sigma):
    assert coin(0, "<=") == 0
    assert coin(0, "<=", mx.Norm(1), sigma) == pytest.approx(expit(-sigma), rel=1e-6)


def test_lemma_4_6_the_elastic_variables_of_17_are_complementary():
    for A, b, q in draws(6, noise=0.5):
        model = mx.Problem.from_arrays(A, b, q, "<=", mx.Norm(1), 0.7).to_cvxpy(elastic=True)
        model.problem.solve(solver="CLARABEL")
        r, s = (variable.value for variable in model.residuals["moments"])
        y = model.constraints["moments"].dual_value
        assert_close(A @ model.w.value - r + s, b, 1e-6)
        assert_close([r * s, r * (0.7 - y), s * y], 0, 1e-6)
        assert min(r.min(), s.min(), y.min(), 0.7 - y.max()) > -1e-6


def test_theorem_4_7_sigma_multiplies_the_violated_rows():
    counts = np.zeros(3)
    for A, b, q in draws(30, noise=0.3):
        s = solved(A, b, q, "<=", mx.Norm(1), 0.7)
        r = A @ s.weights - b
        violated, tight, slack = s.row_sets()
        assert violated.tolist() == np.flatnonzero(r > 1e-8).tolist()
        assert slack.tolist() == np.flatnonzero(r < -1e-8).tolist()
        assert ((s.y[tight] >= 0) & (s.y[tight] <= 0.7)).all()
        assert_close(s.weights, tilted(q, s.y[tight] @ A[tight] + 0.7 * A[violated].sum(axis=0)))
        counts += violated.size, tight.size, slack.size
    assert counts.all()


@each_norm
def test_theorem_5_1_applies_because_the_weights_are_within_a_constant_of_uniform(p, d):
    rng = np.random.default_rng(0)
    for k in (3, 30, 300, 3000):
        X = rng.normal(size=(k + 1, 3))
        X /= np.linalg.norm(X, p, axis=1).max()
        s = solved(X[1:].T, X[0], None, "==", mx.Norm(p), 1.5)
        assert 1 < k * s.weights.max() <= math.exp(2 * np.abs(X[1:] @ s.y).max())
        assert np.abs(X[1:] @ s.y).max() <= np.linalg.norm(s.y, d) <= 1.5 * (1 + 1e-9)


@each_norm
def test_theorem_5_2_no_pair_of_weights_is_further_apart_than_sigma_allows(p, d):
    for A, b, q in draws(noise=2):
        s = solved(A, b, q, "==", mx.Norm(p), 1.5)
        logs, apart = np.log(s.weights / q), cdist(A.T, A.T, "minkowski", p=p)
        assert (logs[:, None] - logs <= 1.5 * apart + 1e-9).all()
        assert s.ratio_bound() == pytest.approx(math.exp(1.5 * apart.max()))
    attained = solved([[0, 10]], [0], None, "==", mx.Norm(p), 1)
    assert attained.weights[0] / attained.weights[1] == pytest.approx(attained.ratio_bound())


def test_problem_23_maximises_shannon_entropy():
    for A, b, _ in draws(noise=0.3):
        s = solved(A, b, None, "==", mx.Norm(2), 1)
        assert_close(-s.weights @ np.log(s.weights), math.log(K) - s.relative_entropy)


def test_section_6_a_a_soft_density_is_exponential_with_y_bounded_by_sigma():
    # Tilting the flat density on [0, 1] by y gives the mean 1 / y - 1 / (exp(y) - 1).
    x = np.linspace(0, 1, 7)
    for target, sigma in np.random.default_rng(0).uniform([-0.2, 1], [0.45, 6], (6, 2)):
        wish = (mx.mean(lambda x: x) == target).soft(mx.Norm(1), sigma)
        density = mx.ContinuousProblem(support=(0, 1)).subject_to(wish=wish).solve()

        def miss(y, target=target):
            return 1 / y - 1 / math.expm1(y) - target

        y = sigma if miss(sigma) > 0 else brentq(miss, 1e-3, sigma)
        assert_close(density.pdf(x), y * np.exp(-y * x) / -math.expm1(-y), 1e-6)


@pytest.mark.parametrize("softness", [(None, None), (mx.Norm(1), 0.2), (mx.Squared(), 2)], ids=str)
def test_section_6_b_reversed_arguments_give_the_rational_form_26(softness):
    for A, b, source in draws():
        s = mx.ReverseProblem.from_arrays(A, b, source, "<=", *softness).solve()
        assert s.y.min() >= 0
        assert_close(s.weights, source / (s.zeta + s.y @ A))
        assert_close(s.zeta, 1 - s.y @ (b if softness[0] is None else A @ s.weights))


def test_slides_the_tilt_is_a_root_of_the_mean_and_a_minimum_of_the_dual():
    for A, b, q in draws():
        x, s = A[0], solved(A[:1], b[:1], q, "==")
        root = brentq(lambda nu, x=x, q=q, b=b: tilted(q, nu * x) @ x - b[0], -50, 50, xtol=1e-14)
        lowest = minimize_scalar(lambda nu, x=x, q=q, b=b: logsumexp(-nu * x, b=q) + nu * b[0])
        assert_close(s.weights, tilted(q, root * x))
        assert_close([s.y[0], s.relative_entropy], [root, -lowest.fun])
    assert solved([range(1, 7)], [4.5], None, "==").y[0] == pytest.approx(-0.371048938081)
