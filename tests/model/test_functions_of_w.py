"""Convex constraints given as functions of w: solving, verifying and refusing them."""

import cvxpy as cp
import numpy as np
import pytest

import maxent_cvx as mx
from tests.support import data, variants
from tests.support.handwritten import SOLVERS

PIPS = np.arange(1.0, 7.0)
DIE = mx.Problem().subject_to(pips=mx.mean(PIPS) == 4.5)
DIE_WEIGHTS = [0.054353, 0.078772, 0.114160, 0.165447, 0.239774, 0.347494]
COIN = mx.Problem([1, 9])


def with_variable(w):
    t = cp.Variable()
    return [w <= t, t <= 0.7]


# Each of these holds the second weight to 0.7.
@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
@pytest.mark.parametrize(
    "rule",
    [
        lambda w: cp.tv(w) <= 0.4,
        lambda w: cp.sum_squares(w) <= 0.58,
        lambda w: cp.SOC(cp.Constant(0.58**0.5), w),
        lambda w: cp.sum(cp.log(w)) >= np.log(0.21),
        lambda w: 7 * w[0] == 3 * w[1],
        lambda w: (w[j] <= 0.7 for j in range(2)),
        lambda w: 1e-14 * w[1] <= 0.7e-14,
        lambda w: 1e14 * w[1] <= 0.7e14,
        with_variable,
    ],
)
def test_closed_forms(rule, solver):
    solution = COIN.subject_to(rule=rule).solve(solver)
    assert solution.weights == pytest.approx([0.3, 0.7], abs=1e-6)
    assert solution.solver == solver.replace("auto", "CLARABEL")
    assert "plain exponential form does not apply" in solution.summary()


@pytest.mark.parametrize("solver", SOLVERS)
def test_caps_as_a_function_give_the_clipped_form_and_its_multipliers(solver):
    case = variants.clipped(data.planted(60, 3, 0, rows="normal", tilt="strong"), 0.4, 2)
    problem = mx.Problem.from_arrays(case.A, case.b, case.prior).subject_to(
        floor=lambda w: w >= 0.4 * case.prior, cap=lambda w: w <= 2 * case.prior
    )
    solution = problem.solve(solver)
    assert np.abs(solution.weights - case.weights).sum() < 1e-5
    assert solution.y == pytest.approx(case.y, abs=1e-4)
    assert problem.verify(case.weights, case.y).ok


def test_it_combines_with_soft_rows_bounds_zeros_reversal_and_the_boundary():
    def cap(w):
        return w[0] <= 0.2

    last, soft = mx.mean([0, 0, 1]), (mx.mean([0, 0, 1]) == 1).soft(mx.Norm(1), np.log(3))
    for problem, weights in (
        (mx.Problem([5, 1, 1]).subject_to(soft), [0.2, 0.2, 0.6]),
        (mx.Problem([5, 1, 3], weight_bounds=(None, 0.5)), [0.2, 0.3, 0.5]),
        (mx.Problem([1, 0, 1]), [0.2, 0, 0.8]),
        (mx.ReverseProblem([4, 1, 3]), [0.2, 0.2, 0.6]),
        (mx.Problem().subject_to(last == 0), [0.2, 0.8, 0]),
    ):
        problem = problem.subject_to(cap=cap)
        solution = problem.solve()
        assert solution.weights == pytest.approx(weights, abs=1e-5)
        assert problem.verify(weights).ok
    assert solution.status == "boundary"


def test_a_slack_function_changes_nothing():
    solution = DIE.subject_to(loose=lambda w: cp.tv(w) <= 1, none=lambda w: []).solve()
    assert solution.weights == pytest.approx(DIE_WEIGHTS, abs=2e-6)


def test_verify_tells_the_optimum_from_feasible_and_infeasible_weights():
    problem = mx.Problem([1, 1, 2]).subject_to(cap=lambda w: w[2] <= 0.2)
    assert problem.verify([0.4, 0.4, 0.2]).ok
    assert "feasibility" in problem.verify([0.25, 0.25, 0.5]).failures
    for feasible in [0.41, 0.39, 0.2], [0.41, 0.41, 0.18]:
        failures = problem.verify(feasible).failures
        assert "exponential_form" in failures
        assert "feasibility" not in failures
    assert not problem.verify([0, 0, 0]).ok


def test_a_miss_hidden_by_tiny_units_is_not_verified():
    problem = COIN.subject_to(size=lambda w: cp.norm(1e-15 * w) <= 1e-15 * 0.58**0.5)
    assert "feasibility" in problem.verify([0.1, 0.9]).failures


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("rule", "names"),
    [
        (lambda w: cp.diff(w) <= 0, ("pips", "rule")),
        (lambda w: PIPS @ w <= 4.5 - 1e-5, ("pips", "rule")),
        (lambda w: w <= 0.1, ("rule",)),
    ],
)
def test_a_clash_names_only_the_constraints_in_it(rule, names, solver):
    problem = DIE.subject_to(odd=mx.mean(PIPS % 2) <= 0.9, rule=rule, loose=lambda w: w <= 0.9)
    with pytest.raises(mx.InfeasibleError) as caught:
        problem.solve(solver)
    assert caught.value.constraints == names


def test_a_solver_cut_short_is_not_taken_for_a_clash():
    with pytest.raises(mx.ConvergenceError):
        DIE.subject_to(smooth=lambda w: cp.tv(w) <= 0.28).solve("SCS", max_iters=3)


@pytest.mark.parametrize(
    ("rule", "error", "text"),
    [
        (lambda w: cp.tv(w), TypeError, "not a CVXPY constraint"),
        (lambda w: True, TypeError, "returned bool"),
        (lambda w: cp.tv(w) >= 0.5, ValueError, "not convex"),
        (lambda w: w <= cp.Variable(6, boolean=True), ValueError, "integer"),
        (lambda w: cp.FiniteSet(w, [0, 0.5]), ValueError, "integer"),
        (lambda w: cp.Variable(6) <= 0.2, ValueError, "does not depend on the weights"),
        (lambda w: w <= np.ones(5), ValueError, r"shape \(6,\)"),
    ],
)
def test_bad_functions_are_refused_by_name(rule, error, text):
    with pytest.raises(error, match=f"'mine'.*{text}"):
        DIE.subject_to(mine=rule).solve()


def test_solves_do_not_share_the_variables_that_a_function_makes():
    def capped(w):
        cap = cp.Variable(nonneg=True)
        return [w <= cap, cap <= 0.6]

    problem = mx.Problem([3, 1]).subject_to(capped=capped)
    first, second = ({v.id for v in problem.to_cvxpy().problem.variables()} for _ in range(2))
    assert not first & second
    assert problem.solve().weights == pytest.approx([0.6, 0.4], abs=1e-4)
