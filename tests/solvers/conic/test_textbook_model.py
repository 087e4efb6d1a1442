"""to_cvxpy() and extract(): the model that a user reads, solves and extends."""

import math

import cvxpy as cp
import numpy as np
import pytest

import maxent_cvx as mx
from tests.support import data, variants
from tests.support.handwritten import SOLVERS

DIE = mx.Problem().subject_to(pips=mx.mean(np.arange(1, 7)) == 4.5)
DIE_Y = -0.3710489380810
PLANTED = data.planted(40, 6, seed=1, rows="normal", tilt="strong", inequalities=True)


def solved(problem, solver="CLARABEL", **settings):
    model = problem.to_cvxpy(**settings)
    model.problem.solve(solver=solver, **({"eps": 1e-8} if solver == "SCS" else {}))
    return model


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_die_has_its_textbook_dual(solver):
    model = solved(DIE, solver)
    assert cp.rel_entr in model.problem.atoms()
    assert model.problem.variables() == [model.w]
    assert model.constraints["pips"].dual_value == pytest.approx([DIE_Y], abs=1e-4)
    solution = model.extract()
    assert (solution.solver, solution.y[0]) == (solver, pytest.approx(DIE_Y, abs=1e-9))
    assert model.extract(polish=False).weights == pytest.approx(model.w.value, abs=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
def test_mixed_senses_give_the_planted_multipliers(solver):
    case = PLANTED
    model = solved(mx.Problem.from_arrays(case.A, case.b, case.prior, case.sense), solver)
    assert model.constraints["moments"].dual_value == pytest.approx(case.y, abs=1e-3)
    assert model.extract().y == pytest.approx(case.y, abs=1e-8)


def test_distortions_bounds_and_reversal_are_in_the_model():
    case = data.planted(40, 4, seed=2, rows="normal", tilt="strong")
    capped, reverse = variants.clipped(case, 0.5, 2), variants.rational(case)
    problems = [
        (capped, mx.Problem.from_arrays(case.A, capped.b, case.prior, ratio_bounds=(0.5, 2))),
        (reverse, mx.ReverseProblem.from_arrays(case.A, reverse.b, case.prior)),
    ] + [
        (case, mx.Problem.from_arrays(case.A, case.b - miss, case.prior, "==", distortion, sigma))
        for distortion, _, sigma, miss in variants.penalties(case.y)
    ]
    for planted, problem in problems:
        model = solved(problem)
        assert np.abs(model.w.value - planted.weights).sum() < 1e-3
        solution = model.extract()
        assert np.abs(solution.weights - planted.weights).sum() < 1e-6
        assert solution.objective == pytest.approx(model.problem.value, abs=1e-6)


HEADS, TILTED = mx.mean([0, 1]), 1 / (1 + math.e)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("rows", "heads", "y", "excess", "shortfall"),
    [
        (HEADS <= 0.1, TILTED, 1, TILTED - 0.1, 0),
        (HEADS <= 0.9, 0.5, 0, 0, 0.4),
        (HEADS >= 0.9, 1 - TILTED, -1, 0, TILTED - 0.1),
        (HEADS == 0.1, TILTED, 1, TILTED - 0.1, 0),
        (HEADS == 0.9, 1 - TILTED, -1, 0, TILTED - 0.1),
        (HEADS.between(0.6, 0.7), 0.6, -math.log(1.5), 0, 0),
    ],
)
def test_the_elastic_form_charges_the_violated_side(solver, rows, heads, y, excess, shortfall):
    model = solved(mx.Problem().subject_to(c=rows.soft(mx.Norm(1), 1)), solver, elastic=True)
    r, s = model.residuals["c"]
    found = (model.w.value[1], r.value[0], s.value[0], model.constraints["c"].dual_value[0])
    assert found == pytest.approx((heads, excess, shortfall, y), abs=2e-4)
    assert model.extract().y == pytest.approx([y], abs=1e-8)


def test_the_elastic_form_needs_a_soft_l1_block():
    with pytest.raises(ValueError, match=r"Norm\(1\)"):
        DIE.to_cvxpy(elastic=True)


def test_an_unsolved_model_says_what_to_call():
    with pytest.raises(ValueError, match=r"model\.problem\.solve"):
        DIE.to_cvxpy().extract()


@pytest.mark.parametrize("solver", SOLVERS)
def test_extract_proves_boundary_and_infeasible_targets(solver):
    x = mx.mean([0, 1, 2])
    assert solved(mx.Problem().subject_to(m=x == 2), solver).extract().status == "boundary"
    with pytest.raises(mx.InfeasibleError, match="attainable range"):
        solved(mx.Problem().subject_to(m=x == 3), solver).extract()


@pytest.mark.parametrize("solved_first", [True, False])
def test_polishing_never_undoes_an_extension(solved_first):
    model = solved(DIE) if solved_first else DIE.to_cvxpy()

    def extend(constraint):
        extended = cp.Problem(model.problem.objective, [*model.problem.constraints, constraint])
        extended.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10)

    # The die has 0.3475 on six, so this moves the weights by less than polishing may.
    extend(model.w[5] <= 0.3465)
    assert model.w.value[5] == pytest.approx(0.3465, abs=1e-6)
    with pytest.raises(mx.ConvergenceError, match="lambda w"):
        model.extract()
    extend(model.w[5] <= 0.5)
    assert model.extract().y == pytest.approx([DIE_Y], abs=1e-4)


def test_a_function_of_w_is_part_of_the_model():
    model = solved(mx.Problem([1, 1, 2]).subject_to(cap=lambda w: w[2] <= 0.2))
    assert model.constraints["cap"].dual_value == pytest.approx(math.log(4), abs=1e-3)
    assert model.extract().weights == pytest.approx([0.4, 0.4, 0.2], abs=1e-4)


def test_rows_of_extreme_size_keep_the_users_units():
    model = mx.Problem().subject_to(m=mx.mean([0, 1e-200]) == 0.75e-200).to_cvxpy()
    model.w.value = np.array([0.5, 0.5])
    assert model.constraints["m"].expr.value * 1e200 == pytest.approx([-0.25])
