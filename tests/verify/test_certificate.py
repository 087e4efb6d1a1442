"""The certificate accepts right answers and rejects each kind of wrong one."""

import numpy as np
import pytest

import maxent_cvx as mx

RNG = np.random.default_rng(0)
A, Q = RNG.normal(size=(2, 50)), RNG.dirichlet(np.ones(50))
Y = np.array([0.6, -0.8])


def tilted(y, rows=A, prior=Q):
    w = prior * np.exp(-np.asarray(y) @ rows)
    return w / w.sum()


W = tilted(Y)
B = A @ W
HARD = mx.Problem.from_arrays(A, B, Q)


def soft(sigma, r):
    return mx.Problem.from_arrays(A, B - r, Q, distortion=mx.Norm(2), sigma=sigma)


@pytest.mark.parametrize("y", [Y, None])
@pytest.mark.parametrize(
    "problem", [HARD, mx.Problem.from_arrays(A, B, Q, ["<=", ">="]), soft(1, 0.3 * Y), soft(5, 0)]
)
def test_planted_answers_pass(problem, y):
    assert problem.verify(W, y).ok


def test_feasible_weights_of_another_form_fail():
    null = np.linalg.svd(np.vstack([A, np.ones(50)]) * W)[2][-1]
    certificate = HARD.verify(W * (1 + 1e-5 * null))
    # The gap is the square of the error, so it alone would have passed.
    assert certificate.failures == ("exponential_form",)


@pytest.mark.parametrize("unit", [1e-150, 1e-9, 1, 1e9, 1e150])
def test_the_right_form_with_wrong_moments_fails_in_any_units(unit):
    problem = mx.Problem.from_arrays(A * unit, B * unit, Q)
    assert problem.verify(W, Y / unit).ok
    wrong = problem.verify(tilted(Y + 1e-6), (Y + 1e-6) / unit)
    assert "feasibility" in wrong.failures
    assert "exponential_form" not in wrong.failures


def test_an_outlier_does_not_loosen_the_test():
    x, q = np.array([[0, 1, 1e12]]), np.array([1, 1, 1e-20])
    problem = mx.Problem.from_arrays(x, [0.25], q)
    y = [np.log(3) + 1e-5]
    assert "feasibility" in problem.verify(tilted(y, x, q), y).failures


@pytest.mark.parametrize(("b", "sense"), [(B, "<="), (B + np.array([0.1, 0]), ["<=", ">="])])
def test_a_wrong_sign_or_a_price_on_a_slack_row_fails(b, sense):
    certificate = mx.Problem.from_arrays(A, b, Q, sense).verify(W, Y)
    assert "complementarity" in certificate.failures
    assert "feasibility" not in certificate.failures


def test_multipliers_that_are_no_subgradient_fail():
    assert "subgradient" in soft(1, np.array([0.3, 0.3])).verify(W, Y).failures


def test_multipliers_outside_the_dual_ball_fail():
    assert soft(0.8, 0).verify(W, Y).dual_norm == pytest.approx(0.25)


def test_the_gap_is_the_distance_between_the_two_objectives():
    certificate = soft(2, 0.3 * Y).verify(W, Y)
    assert "gap" in certificate.failures
    assert certificate.exponential_form < 1e-12


def test_a_custom_distortion_is_judged_too():
    import cvxpy as cp

    def problem(r):
        return mx.Problem.from_arrays(A, B - r, Q, distortion=mx.Custom(cp.sum_squares), sigma=1)

    assert problem(Y / 2).verify(W, Y).ok
    assert "subgradient" in problem(Y / 1.99).verify(W, Y).failures


@pytest.mark.parametrize("w", [0.129 * W, 50 * W, -W, 0 * W, W + 1e-6 * (np.arange(50) == 0)])
def test_weights_off_the_simplex_fail(w):
    assert not HARD.verify(w).ok


def test_weight_where_the_prior_has_none_fails():
    problem = mx.Problem([1, 1, 0]).subject_to(mx.mean([0, 2, 1]) == 1)
    assert problem.verify([0.5, 0.5, 0]).ok
    assert "feasibility" in problem.verify([0.4, 0.4, 0.2]).failures


def test_boundary_weights_are_verified():
    problem = mx.Problem().subject_to(mx.mean([0, 1, 1]) == 1)
    assert problem.verify([0, 0.5, 0.5]).ok
    assert not problem.verify([0, 0.4, 0.6]).ok


def test_running_out_of_steps_raises_with_the_last_iterate():
    with pytest.raises(mx.ConvergenceError, match="max_iter=1") as caught:
        HARD.solve(max_iter=1)
    assert not caught.value.certificate.ok
    np.testing.assert_allclose(caught.value.weights, tilted(caught.value.y))
