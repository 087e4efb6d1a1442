"""solve(solver=...) through CVXPY: right answers, honest names, options and limits."""

import math
import pickle

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import maxent_cvx as mx
from tests.support import data, variants
from tests.support.handwritten import SOLVERS
from tests.support.hard_cases import hard_cases
from tests.support.judging import POLISHED, judge, problem_of

LIMIT = {"CLARABEL": "max_iter", "ECOS": "max_iters", "SCS": "max_iters"}
CASES = {case.name: case for case in hard_cases(max_k=400)}
DIE = mx.Problem().subject_to(pips=mx.mean(np.arange(1, 7)) == 4.5)
DIE_Y = -0.3710489380810
PLANTED = data.planted(40, 4, seed=0, rows="normal", tilt="strong")

each_solver = pytest.mark.parametrize("solver", SOLVERS)
each_finish = pytest.mark.parametrize("polish", [True, False])


def assert_gives(problem, weights, solver, polish):
    solution = problem.solve(solver, polish=polish)
    assert solution.solver == solver
    assert solution.certificate.tol == (1e-9 if polish else 1e-4)
    assert np.abs(solution.weights - weights).sum() < (1e-6 if polish else 1e-4)
    assert solution.weights.sum() == pytest.approx(1, abs=1e-12)
    return solution


@each_solver
@each_finish
def test_multipliers_have_the_same_sign_on_every_solver(solver, polish):
    heads = mx.mean([0, 1])
    for constraint, y in (
        (heads == 0.75, -math.log(3)),
        (heads >= 0.75, -math.log(3)),
        (heads <= 0.75, 0),
        (heads <= 0.25, math.log(3)),
        (heads.between(0.75, 0.9), -math.log(3)),
        (heads.between(0.1, 0.25), math.log(3)),
    ):
        solution = mx.Problem([1e9, 1e9]).subject_to(c=constraint).solve(solver, polish=polish)
        assert solution.multipliers["c"] == pytest.approx(y, abs=1e-8 if polish else 1e-4)


@each_solver
@each_finish
def test_every_distortion_gives_its_planted_weights(solver, polish):
    case = PLANTED
    for distortion, _, sigma, miss in variants.penalties(case.y):
        for sense in "==", np.where(case.y > 0, "<=", ">=").tolist():
            problem = mx.Problem.from_arrays(
                case.A, case.b - miss, case.prior, sense, distortion, sigma
            )
            assert_gives(problem, case.weights, solver, polish)


@each_solver
@each_finish
def test_weighted_and_irrational_norms_and_tolerances(solver, polish):
    case, p, factors = PLANTED, math.pi if polish else 2.5, np.array([1, 2, 0.5, 3])
    d, z = p / (p - 1), case.y / factors
    miss = 0.1 * np.sign(z) * np.abs(z) ** (d - 1) / factors
    rows, norm = mx.mean(case.A.T) == case.b - miss, mx.Norm(p, factors)
    for constraint in (
        rows.soft(norm, np.linalg.norm(z, d)),
        rows.within(norm, np.linalg.norm(factors * miss, p)),
        (mx.mean(case.A.T) == case.b - case.y / 9).within(mx.Squared(), case.y @ case.y / 162),
    ):
        assert_gives(mx.Problem(case.prior).subject_to(constraint), case.weights, solver, polish)


@each_solver
@each_finish
def test_bounds_reversal_and_sparse_rows(solver, polish):
    case = variants.clipped(PLANTED, 0.5, 2)
    bounded = mx.Problem.from_arrays(case.A, case.b, case.prior, ratio_bounds=(0.5, 2))
    assert_gives(bounded, case.weights, solver, polish)
    capped = mx.Problem([1, 3, 1, 1, 0], weight_bounds=(None, 0.5))
    capped = capped.subject_to(a=mx.mean([1, 1, 0, 0, 1]) == 0.8)
    assert_gives(capped, [0.3, 0.5, 0.1, 0.1, 0], solver, polish)

    case = variants.rational(PLANTED)
    reverse = mx.ReverseProblem.from_arrays(case.A, case.b, case.prior)
    assert_gives(reverse, case.weights, solver, polish)
    spare = mx.ReverseProblem([1, 0]).subject_to(m=mx.mean([1, 0]) <= 0.5)
    assert assert_gives(spare, [0.5, 0.5], solver, polish).y == pytest.approx([2], abs=1e-3)

    case = data.plant(data.sparse_rows(150, 12, seed=0, entries=3), 0, inequalities=True)
    rows = mx.Problem.from_arrays(case.A, case.b, case.prior, case.sense)
    assert_gives(rows, case.weights, solver, polish)


@each_solver
@each_finish
def test_boundary_and_infeasible_targets(solver, polish):
    x = mx.mean([0, 1, 2])
    edge = assert_gives(mx.Problem().subject_to(m=x == 2), [0, 0, 1], solver, polish)
    assert (edge.status, edge.forced_by, edge.weights[0]) == ("boundary", ("m",), 0)
    for target in 3, 2 + 1e-7:
        with pytest.raises(mx.InfeasibleError, match=r"attainable range is \[0, 2\]"):
            mx.Problem().subject_to(m=x == target).solve(solver, polish=polish)


@each_solver
def test_a_problem_with_no_rows_gives_the_prior(solver):
    assert_gives(mx.Problem([1, 3]), [0.25, 0.75], solver, True)


@each_solver
@each_finish
def test_hard_cases_are_never_wrong_and_beat_the_plain_model(solver, polish):
    # SCS would spend seconds failing on each case at the very edge.
    options = {"max_iters": 1500} if solver == "SCS" else {}
    missed = []
    for case in CASES.values():
        try:
            solution = problem_of(case).solve(solver, polish=polish, **options)
        except mx.InfeasibleError:
            assert case.status == "infeasible", case.name
        except mx.ConvergenceError:
            missed.append(case.name)
        else:
            allowed = POLISHED if polish else 1e-3
            assert judge(case, solution.status, solution.weights, allowed) == "right", case.name
            missed += [case.name] * (solution.solver != solver)
    assert len(missed) < 118 - {"CLARABEL": 101, "ECOS": 71, "SCS": 68}[solver], missed


def test_weights_that_only_look_right_are_refused():
    # Inequalities are not whitened, so the wrong weights can meet these to 1e-4.
    case = CASES["rank/almost-collinear"]
    sense = np.where(case.y > 0, "<=", ">=")
    problem = mx.Problem.from_arrays(case.A, case.b, case.q, sense)
    with pytest.raises(mx.ConvergenceError, match="nearly dependent") as caught:
        problem.solve("SCS", polish=False, eps=1e-6)
    assert caught.value.certificate.ok
    assert np.abs(caught.value.weights - case.w).sum() > 1e-2


@each_solver
def test_a_solver_cut_short_gets_no_credit(solver):
    case = CASES["prior/tail-mean10"]
    solution = problem_of(case).solve(solver, **{LIMIT[solver]: 3 if solver == "CLARABEL" else 8})
    assert solution.solver == "NEWTON"
    assert np.abs(solution.weights - case.w).sum() < 1e-8
    assert solution.details[solver]["distance"] > 1e-2
    assert f"{solver}'s own weights" in solution.summary()


@each_solver
def test_options_reach_the_solver(solver):
    with pytest.raises(mx.ConvergenceError, match=solver) as caught:
        DIE.solve(solver, polish=False, **{LIMIT[solver]: 2})
    assert caught.value.details["iterations"] == 2
    with pytest.raises((TypeError, ValueError)):
        DIE.solve(solver, no_such_option=1)


def test_polishing_refines_a_rough_answer_and_says_so():
    rough = DIE.solve("SCS", polish=False, tol=1e-2, eps=1e-3)
    fine = DIE.solve("SCS", eps=1e-3)
    assert abs(rough.y[0] - DIE_Y) > 1e-8 > abs(fine.y[0] - DIE_Y)
    assert (fine.solver, fine.iterations) == ("SCS", rough.iterations)
    assert fine.details["polish_steps"] > 0
    assert "polish_steps" not in rough.details
    assert pickle.loads(pickle.dumps(fine)).details == fine.details


def test_unpolished_logarithms_come_from_the_multipliers():
    case = CASES["prior/tail-mean10"]
    solution = problem_of(case).solve("CLARABEL", polish=False)
    assert solution.log_weights == pytest.approx(case.log_w, abs=1e-2)


@pytest.mark.parametrize("solver", ["CLARABEL", "SCS"])
def test_a_time_limit_stops_the_solver(solver):
    case = data.planted(500, 5, seed=0)
    problem = mx.Problem.from_arrays(case.A, case.b, case.prior)
    with pytest.raises(mx.ConvergenceError) as caught:
        problem.solve(solver, polish=False, time_limit=1e-6)
    assert caught.value.details["iterations"] < 30


def test_a_missing_solver_is_named(monkeypatch):
    monkeypatch.setattr(cp, "installed_solvers", lambda: ["CLARABEL"])
    with pytest.raises(ValueError, match="Install the ecos package"):
        DIE.solve("ECOS")


@pytest.mark.parametrize(
    ("A", "limit"),
    [
        (np.ones((1, 200_001)), "200,000 outcomes"),
        (np.broadcast_to(np.arange(100_000.0), (201, 100_000)), "20,000,000 entries"),
        (sparse.eye_array(5001), "5,000 rows"),
    ],
)
def test_large_models_are_refused_with_the_alternative(A, limit):
    problem = mx.Problem.from_arrays(A, 1.0, sense="<=")
    for call in problem.to_cvxpy, lambda: problem.solve("CLARABEL"):
        with pytest.raises(ValueError, match=f"{limit}.*NEWTON"):
            call()
