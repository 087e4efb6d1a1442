"""Boundary and infeasible targets, redundant rows, extreme scales and bounds on the weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import maxent_cvx as mx
from maxent_cvx.solvers import starts
from tests.support import data

X = np.array([0.0, 1.0, 2.0])
SOLVERS = ["NEWTON", "CLARABEL"]


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_target_outside_the_range_names_the_range(solver):
    with pytest.raises(mx.InfeasibleError, match=r"'m' = 3.*\[0, 2\].*\.soft") as caught:
        mx.Problem().subject_to(fine=mx.mean(X**2) <= 9, m=mx.mean(X) == 3).solve(solver)
    assert caught.value.constraints == ("m",)
    assert_array_equal(caught.value.ray, [0, -1])


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_target_at_the_end_of_the_range_is_the_boundary(solver):
    solution = mx.Problem().subject_to(m=mx.mean(X) == 2).solve(solver)
    assert_array_equal(solution.weights, [0, 0, 1])
    assert (solution.status, solution.forced_by) == ("boundary", ("m",))
    assert_allclose(solution.prior, 1 / 3)


def test_a_clash_is_narrowed_to_a_minimal_set():
    r = np.array([-0.1, 0, 0.1])
    views = {
        "level": mx.mean(r) == 0,
        "calm": mx.mean(r**2) <= 0.001,
        "harmless": mx.probability(r > 0) <= 0.9,
        "losses": mx.probability(r < 0) >= 0.3,
    }
    with pytest.raises(mx.InfeasibleError) as caught:
        mx.Problem().subject_to(**views).solve()
    assert caught.value.constraints == ("calm", "losses")


def test_collinear_rows_are_solved_and_flagged():
    A = np.random.default_rng(0).normal(size=(2, 40))
    case = data.plant(np.vstack([A, A.sum(axis=0), np.ones(40)]), seed=0)
    solution = mx.Problem.from_arrays(case.A, case.b, case.prior).solve()
    assert case.residual(solution.weights) < 1e-8
    assert "y is not unique" in solution.summary()
    assert mx.Problem.from_arrays(A, case.b[:2], case.prior).solve().y_unique


@pytest.mark.parametrize("unit", [1e-300, 1e-120, 1e-30, 1e30, 1e120, 1e300])
def test_rows_in_any_units(unit):
    solution = mx.Problem().subject_to(m=mx.mean([0, unit]) >= 0.75 * unit).solve()
    assert_allclose(solution.weights, [0.25, 0.75])
    assert solution.y[0] * unit == pytest.approx(-np.log(3))


def test_rows_far_from_zero():
    solution = mx.Problem().subject_to(m=mx.mean([2.0**40, 2.0**40 + 1]) == 2**40 + 0.75).solve()
    assert_allclose(solution.weights, [0.25, 0.75])


@pytest.mark.parametrize("distortion", [mx.Norm(1), mx.Norm(2), mx.Squared()], ids=repr)
def test_a_huge_sigma_projects_onto_the_hull(distortion):
    """Every outcome but the planted vertex is further from the target in every row."""
    A = np.random.default_rng(1).uniform(1, 2, size=(8, 30))
    A[:, 7] = 0.9
    solution = mx.Problem.from_arrays(A, np.zeros(8), distortion=distortion, sigma=1e6).solve()
    assert solution.weights[7] == pytest.approx(1)


def test_a_large_sigma_outside_the_hull_finds_the_nearest_point():
    from scipy.optimize import nnls

    rng = np.random.default_rng(0)
    A, b = rng.normal(size=(13, 20)), rng.normal(size=13)
    nearest = nnls(np.vstack([A, np.full(20, 1e5)]), np.append(b, 1e5))[0]
    solution = mx.Problem.from_arrays(A, b, distortion=mx.Norm(2), sigma=1e5).solve()
    assert_allclose(solution.weights, nearest, atol=1e-3)


@pytest.mark.parametrize("inequalities", [False, True])
@pytest.mark.parametrize(("k", "order"), [(20_000, "C"), (120_000, "C"), (120_000, "F")])
def test_large_problems_start_from_a_sample_and_still_agree(monkeypatch, k, order, inequalities):
    found, from_sample = [], starts.from_sample

    def recorded(*arguments):
        found.append(from_sample(*arguments))
        return found[-1]

    monkeypatch.setattr(starts, "from_sample", recorded)
    case = data.planted(k, 8, seed=3, order=order, tilt="strong", inequalities=inequalities)
    solution = mx.Problem.from_arrays(case.A, case.b, case.prior, case.sense).solve()
    assert case.residual(solution.weights) < 1e-8
    [(_, start, *_)] = found
    # The sample's multipliers give scores much nearer the answer than zero does.
    assert np.std((start - solution.y) @ case.A) < np.std(solution.y @ case.A) / 2


def test_a_category_that_the_sample_misses():
    rare = np.arange(200_000) == 77_777
    x = np.random.default_rng(0).normal(size=rare.size)
    problem = mx.Problem().subject_to(rare=mx.probability(rare) == 0.3, x=mx.mean(x) == 0.1)
    assert problem.solve().weights[77_777] == pytest.approx(0.3)


GROUP_A = mx.probability([True, True, False, False]) == 0.8


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ({}, [2, 6, 1, 1]),
        ({"weight_bounds": (None, 0.5)}, [3, 5, 1, 1]),
        ({"weight_bounds": ([0.35, 0, 0.15, 0], None)}, [3.5, 4.5, 1.5, 0.5]),
        ({"ratio_bounds": (0, [9, 1, 9, 9])}, [3, 5, 1, 1]),
    ],
)
def test_bounds_are_met_together_with_the_targets(solver, bounds, expected):
    solution = mx.Problem([1, 3, 1, 1], **bounds).subject_to(a=GROUP_A).solve(solver)
    assert_allclose(10 * solution.weights, expected)
    assert solution.y.shape == (1,)


def test_trimmed_weights_do_not_pass_as_bounded_ones():
    problem = mx.Problem([1, 3, 1, 1], weight_bounds=(0, 0.5)).subject_to(a=GROUP_A)
    assert "clip" in problem.verify([0.3, 0.5, 0.1, 0.1]).form
    assert problem.verify([0.3, 0.5, 0.1, 0.1]).ok
    assert not problem.verify([0.2, 0.6, 0.1, 0.1]).ok
    assert not problem.verify([0.4, 0.4, 0.1, 0.1]).ok


def test_a_cap_can_make_a_target_infeasible():
    with pytest.raises(mx.InfeasibleError, match="within the bounds") as caught:
        mx.Problem(weight_bounds=(0, 0.3)).subject_to(a=GROUP_A).solve()
    assert caught.value.attainable == pytest.approx((0.4, 0.6))


@pytest.mark.parametrize("share", 10.0 ** -np.arange(5, 9))
def test_a_tiny_share_in_a_full_set_is_not_taken_for_zero(share):
    solution = mx.Problem([2, 1]).subject_to(mx.mean(np.eye(2)) == [1 - share, share]).solve()
    assert solution.status == "optimal"
    assert solution.weights[1] == pytest.approx(share, rel=1e-8, abs=0)


@pytest.mark.parametrize("excess", [2e-14, 2e-13, 1e-11, 1e-10])
def test_shares_whose_total_is_off_by_rounding_are_met(excess):
    shares = [0.2, 0.3, 0.5 + excess]
    solution = mx.Problem([2, 1, 1]).subject_to(mx.mean(np.eye(3)) == shares).solve()
    assert_allclose(solution.weights, shares, atol=1e-9)


def test_shares_whose_total_is_off_by_more_are_refused():
    with pytest.raises(mx.InfeasibleError):
        mx.Problem().subject_to(mx.mean(np.eye(3)) == [0.2, 0.3, 0.5 + 1e-7]).solve()


@pytest.mark.parametrize("seed", range(5))
def test_a_reversed_answer_that_lifts_a_tiny_source(seed):
    rng = np.random.default_rng(seed)
    A, w = rng.normal(size=(6, 40)), rng.dirichlet(np.ones(40))
    scores = rng.normal(size=6) @ A
    source = w * (scores - scores.min() + 1e-12)
    solution = mx.ReverseProblem.from_arrays(A, A @ w, source).solve()
    assert_allclose(solution.weights, w, atol=1e-8)


@pytest.mark.parametrize("p", [2, 3])
def test_a_constant_row_uses_up_part_of_a_tolerance(p):
    radius = np.linalg.norm([3e-5, 4e-5], p)
    near = (mx.mean([[0, 0], [0, 1]]) == [3e-5, 0.75]).within(mx.Norm(p), radius)
    assert mx.Problem().subject_to(near).solve().weights[1] == pytest.approx(0.75 - 4e-5, abs=1e-9)


@pytest.mark.parametrize("target", [1e-20, 1e-50, 1e-100])
def test_a_tiny_probability_is_met_in_relative_terms(target):
    solution = mx.Problem.from_arrays([[0, 1]], [target]).solve()
    assert solution.y[0] == pytest.approx(-np.log(target))


@pytest.mark.parametrize(("k", "m"), [(100_000, 3), (400_000, 4), (900_000, 9)])
def test_a_long_full_set_of_indicators(k, m):
    """Sums of so many equal terms are off by 1e-13, along the redundant direction too."""
    levels, shares = np.arange(k) % m, np.random.default_rng(0).dirichlet(np.ones(m))
    solution = mx.Problem().subject_to(mx.mean(np.eye(m, dtype=bool)[levels]) == shares).solve()
    assert_allclose(np.bincount(levels, solution.weights), shares, rtol=1e-8)
    assert solution.y_unique is False
