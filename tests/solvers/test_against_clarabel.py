"""Newton's method against an interior-point solver, on seeded mixtures of every feature."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import maxent_cvx as mx
from tests.support import data
from tests.support.random_problems import random_problem

# Soft and tolerant blocks with constant rows, whose spread gives them no scale.
DEGENERATE = [23, 110, 178, 264, 331, 339, 491, 526, 567]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", [*range(623, 683), *DEGENERATE])
def test_the_same_verdict_and_weights(seed):
    problem = random_problem(seed)
    model = problem.to_cvxpy()
    model.problem.solve(solver="CLARABEL", max_step_fraction=0.8)
    if model.problem.status.startswith("infeasible"):
        with pytest.raises(mx.InfeasibleError):
            problem.solve()
    else:
        assert np.abs(problem.solve().weights - model.w.value).sum() < 2e-3


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.integers(0, 999), st.integers(-60, 60), st.floats(-1e3, 1e3), st.booleans())
def test_units_origin_and_order_of_outcomes_do_not_matter(seed, exponent, origin, inequalities):
    case = data.planted(60, 3, seed, inequalities=inequalities)
    order = np.random.default_rng(seed).permutation(60)
    A, b = (case.A[:, order] + origin) * 10.0**exponent, (case.b + origin) * 10.0**exponent
    solution = mx.Problem.from_arrays(A, b, case.prior[order], case.sense).solve()
    assert np.abs(solution.weights - case.weights[order]).sum() < 1e-7
