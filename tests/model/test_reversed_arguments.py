"""ReverseProblem: planted answers, both routes, zeros in the source and empirical likelihood."""

import cvxpy as cp
import numpy as np
import pytest
from statsmodels.emplike.descriptive import DescStat

import maxent_cvx as mx

each_solver = pytest.mark.parametrize("solver", ["NEWTON", "CLARABEL", "SCS"])


def planted(seed, k=30, m=3):
    """Choose w and y, and find the source and targets for which they are optimal."""
    rng = np.random.default_rng(seed)
    A, w, y = rng.normal(size=(m, k)), rng.dirichlet(np.full(k, 2)), rng.normal(size=m)
    b = A @ w
    y *= 0.9 / np.abs(y @ (A - b[:, None])).max()
    return A, b, w * (1 + y @ (A - b[:, None])), w, y


@each_solver
@pytest.mark.parametrize("seed", range(3))
def test_hard_rows_recover_a_planted_answer(seed, solver):
    A, b, source, w, y = planted(seed)
    senses = ["==", *np.where(y[1:] > 0, "<=", ">=")]
    s = mx.ReverseProblem.from_arrays(A, b, 1e6 * source, senses).solve(solver)
    np.testing.assert_allclose(s.weights, w, atol=1e-9)
    np.testing.assert_allclose(s.y, y, atol=1e-8)
    assert s.relative_entropy == pytest.approx(source @ np.log(source / w))
    assert s.certificate.form == "w = source / (ζ + Aᵀy)"


@each_solver
@pytest.mark.parametrize(
    "distortion",
    [mx.Norm(1), mx.Norm(2), mx.Norm(np.inf), mx.Squared(), mx.Huber(0.02), mx.Custom(cp.norm2)],
    ids=repr,
)
def test_soft_rows_match_a_model_written_by_hand(distortion, solver):
    A, b, source, _, _ = planted(5)
    b, w = b + 0.1, cp.Variable(source.size)
    cost = cp.sum(cp.rel_entr(source, w)) + 0.3 * distortion.expression(A @ w - b)
    value = cp.Problem(cp.Minimize(cost), [cp.sum(w) == 1]).solve("CLARABEL")
    s = mx.ReverseProblem.from_arrays(A, b, source, "==", distortion, 0.3).solve(solver)
    np.testing.assert_allclose(s.weights, w.value, atol=1e-4)
    assert s.objective == pytest.approx(value, abs=1e-7)


def test_the_cvxpy_route_stands_without_polishing():
    A, b, source, w, y = planted(0)
    problem = mx.ReverseProblem.from_arrays(A, b, source)
    model = problem.to_cvxpy()
    model.problem.solve(solver="CLARABEL")
    for s in (model.extract(polish=False), problem.solve("CLARABEL", polish=False)):
        np.testing.assert_allclose(s.weights, w, atol=1e-4)
        np.testing.assert_allclose(s.y, y, atol=1e-4)


def test_the_certificate_tells_the_rational_form_from_the_exponential():
    A, b, source, w, _ = planted(1)
    problem = mx.ReverseProblem.from_arrays(A, b, source)
    forward = mx.Problem.from_arrays(A, b, source).solve()
    assert problem.verify(w).ok
    assert "exponential_form" in problem.verify(forward.weights).failures


@each_solver
def test_weight_goes_where_the_source_has_none(solver):
    s = mx.ReverseProblem([1, 0]).subject_to(mx.mean([1, 0]) <= 0.5).solve(solver)
    np.testing.assert_allclose([*s.weights, s.zeta, *s.y], [0.5, 0.5, 0, 2], atol=1e-8)


@each_solver
def test_weights_stay_nonnegative_where_the_source_has_none(solver):
    s = mx.ReverseProblem([1, 0]).subject_to(mx.mean([0, 1]) <= 0.5).solve(solver)
    np.testing.assert_allclose([*s.weights, *s.y], [1, 0, 0], atol=1e-8)


@each_solver
def test_spare_weight_goes_to_the_most_useful_empty_outcome(solver):
    s = mx.ReverseProblem([1, 0, 0]).subject_to(mx.mean([0, 1, 4]) == 1).solve(solver)
    np.testing.assert_allclose(s.weights, [0.75, 0, 0.25], atol=1e-8)


def test_every_split_of_the_spare_weight_is_optimal_between_equal_outcomes():
    problem = mx.ReverseProblem([1, 0, 0]).subject_to(mx.mean([1, 0, 0]) <= 0.5)
    assert problem.solve().weights[0] == pytest.approx(0.5)
    for share in (0, 0.1, 0.5):
        assert problem.verify([0.5, share, 0.5 - share]).ok
    assert not problem.verify([0.4, 0.3, 0.3]).ok


@pytest.mark.parametrize(("sigma", "kept"), [(0.5, 1), (1.25, 0.8), (5, 0.5)])
def test_a_soft_row_moves_weight_off_the_source_once_sigma_passes_one(sigma, kept):
    wish = (mx.mean([1, 0]) <= 0.5).soft(mx.Norm(1), sigma)
    assert mx.ReverseProblem([1, 0]).subject_to(wish).solve().weights[0] == pytest.approx(kept)


@each_solver
@pytest.mark.parametrize("target", [2, 3])
def test_targets_that_empty_an_outcome_of_the_source_are_infeasible(target, solver):
    with pytest.raises(mx.InfeasibleError, match="'m'"):
        mx.ReverseProblem().subject_to(m=mx.mean([0, 1, 2]) == target).solve(solver)


@pytest.mark.parametrize("solver", ["NEWTON", "CLARABEL"])
@pytest.mark.parametrize("seed", range(4))
def test_a_uniform_source_is_statsmodels_empirical_likelihood(seed, solver):
    X = np.random.default_rng(seed).exponential(size=(80, 3))
    target = np.array([1.1, 0.9, 1.0])
    references = [
        (X[:, 0], target[0], DescStat(X[:, 0]).test_mean(target[0], return_weights=True)),
        (X, target, DescStat(X).mv_test_mean(target, return_weights=True)),
    ]
    for values, mean, (statistic, _, weights) in references:
        s = mx.ReverseProblem().subject_to(mx.mean(values) == mean).solve(solver)
        assert 2 * len(X) * s.relative_entropy == pytest.approx(statistic, rel=1e-7)
        np.testing.assert_allclose(s.weights, np.ravel(weights), rtol=1e-6)
