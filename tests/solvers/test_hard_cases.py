"""The default solver on planted problems that break conic solvers."""

import numpy as np
import pytest

import maxent_cvx as mx
from tests.support.hard_cases import hard_cases
from tests.support.judging import problem_of

CASES = [(seed, case) for seed in (0, 1, 2) for case in hard_cases(seed)]


@pytest.mark.parametrize("case", [pytest.param(c, id=f"{c.name}-{seed}") for seed, c in CASES])
def test_answer_and_status_are_the_planted_ones(case):
    if case.status == "infeasible":
        with pytest.raises(mx.InfeasibleError) as caught:
            problem_of(case).solve()
        ray, sense = caught.value.ray, np.array(case.sense)
        assert (ray @ (case.A - case.b[:, None]))[case.q > 0].min() > 0
        assert (ray[sense == "<="] >= 0).all()
        assert (ray[sense == ">="] <= 0).all()
    else:
        solution = problem_of(case).solve()
        assert solution.status == case.status
        assert np.abs(solution.weights - case.w).sum() < 1e-6
