"""The least sigma with zero distortion, against closed forms and linear programs."""

import math

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import softmax

import maxent_cvx as mx

HEADS = np.array([0.0, 1.0])
# The multiplier that takes a fair coin to a tenth.
LOG_9 = math.log(9)
DUALS = [(1, np.inf), (1.5, 3), (2, 2), (3, 1.5), (np.inf, 1)]


def coin(target=0.1, distortion=None):
    return (mx.mean(HEADS) == target).soft(distortion or mx.Norm(1))


def threshold(A, b, norm, sense="==", **settings):
    problem = mx.Problem.from_arrays(A, b, sense=sense, distortion=norm, sigma=1, **settings)
    return problem.exact_threshold()


@pytest.mark.parametrize(("p", "d"), DUALS)
def test_a_unique_multiplier_gives_its_weighted_dual_norm(p, d):
    rng = np.random.default_rng(0)
    A, y, weights = rng.normal(size=(4, 40)), rng.normal(size=4), rng.uniform(0.2, 5, 4)
    found = threshold(A, A @ softmax(-y @ A), mx.Norm(p, weights))
    assert found == pytest.approx(np.linalg.norm(y / weights, d), rel=1e-8)


@pytest.mark.parametrize("sense", ["==", "<="])
@pytest.mark.parametrize(("p", "d"), DUALS)
@pytest.mark.parametrize("factors", [(1, 1), (1, 2, 3), (1e-4, 1, 1e6)])
def test_multiples_of_one_row_share_its_multiplier(factors, p, d, sense):
    # Hölder: the least ||y||_d with factors @ y = c is c / ||factors||_p.
    factors = np.array(factors, dtype=float)
    found = threshold(np.outer(factors, HEADS), 0.1 * factors, mx.Norm(p), sense)
    assert found == pytest.approx(LOG_9 / np.linalg.norm(factors, p), rel=1e-7)


@pytest.mark.parametrize("p", [1, np.inf])
@pytest.mark.parametrize("seed", range(8))
def test_dependent_inequalities_agree_with_a_linear_program(seed, p):
    rng = np.random.default_rng(seed)
    m, k = 7, (4, 30)[seed % 2]
    A = rng.integers(-2, 3, (m, 3)) @ rng.normal(size=(3, k)) + rng.normal(size=(m, 1))
    planted, slack = rng.uniform(0, 0.3, m), np.arange(m) < 2
    planted[slack] = 0
    b = A @ softmax(-planted @ A) + 0.1 * slack
    # Over (y, zeta, top): keep every score, with 0 <= y <= top.
    program = linprog(
        np.r_[np.full(m, p > 1), 0, p == 1].astype(float),
        np.c_[np.eye(m), np.zeros(m), -np.ones(m)],
        np.zeros(m),
        np.c_[A.T, np.ones(k), np.zeros(k)],
        planted @ A,
        [(0, 0 if free else None) for free in slack] + [(None, None)] * 2,
    )
    assert threshold(A, b, mx.Norm(p), "<=") == pytest.approx(program.fun, rel=1e-7)


def test_a_full_set_of_shares_gives_half_the_range_of_the_log_ratios():
    shares = np.array([0.5, 0.3, 0.15, 0.05])
    levels = np.arange(400_000) % 4
    A = sparse.csr_array((np.ones(levels.size), (levels, np.arange(levels.size))))
    for rows in (A, A[:, :8].toarray()):
        assert threshold(rows, shares, mx.Norm(1)) == pytest.approx(math.log(10) / 2, rel=1e-7)


def test_nearly_repeated_rows_are_not_taken_for_repeated():
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, 50))
    A, y = np.array([x, x + 1e-7 * z]), np.array([3e6, 1 - 3e6])
    assert threshold(A, A @ softmax(-y @ A), mx.Norm(1)) == pytest.approx(3e6, rel=1e-5)


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (mx.mean(HEADS) == 0.1, 0),
        (mx.mean(HEADS) <= 0.1, 0),
        (mx.mean(HEADS) >= 0.1, LOG_9),
        (mx.mean(HEADS) <= 0.2, LOG_9),
        (mx.mean(HEADS) >= 0.2, np.inf),
        ((mx.mean(HEADS) == 0.1).soft(mx.Norm(2), 0.5), LOG_9 - 0.5),
        ((mx.mean(HEADS) == 0.3).soft(mx.Norm(1), 0.5), LOG_9 + 0.5),
        ((mx.mean(HEADS) == 0.3).soft(mx.Squared(), 5), LOG_9 + 1),
        ((mx.mean(HEADS) == 0.0).soft(mx.Huber(0.05), 10), LOG_9 - 0.5),
        ((mx.mean(HEADS) == 0.05).within(mx.Norm(2), 0.05), 0),
        ((mx.mean(HEADS) == 0.15).within(mx.Norm(2), 0.05), LOG_9),
        ((mx.mean(HEADS) == 0.05).within(mx.Norm(2), 0.2), LOG_9),
        *(
            ((mx.mean(np.c_[HEADS, HEADS]) == target).soft(mx.Norm(p), 0.5), LOG_9 + sign * pull)
            for p, pull in ((1, 1), (2, 0.5**0.5), (np.inf, 0.5))
            for target, sign in ((0.1, -1), (0.3, 1))
        ),
    ],
)
def test_other_blocks_take_what_share_of_the_pull_they_can(other, expected):
    problem = mx.Problem().subject_to(other=other, coin=coin())
    assert problem.exact_threshold("coin") == pytest.approx(expected, rel=1e-7)


def test_a_weight_at_its_bound_lowers_the_threshold_to_where_it_arrives():
    floor = mx.Problem(ratio_bounds=(0.2, None)).subject_to(coin=coin())
    assert floor.exact_threshold() == pytest.approx(LOG_9, rel=1e-7)
    # w = (0.5, 0.4, 0.1) with its ends clipped: the ratio 4 must be reached, and no more.
    problem = mx.Problem(weight_bounds=(0.1, 0.5))
    problem = problem.subject_to(m=(mx.mean([0, 1, 2]) == 0.6).soft(mx.Norm(2)))
    assert problem.exact_threshold() == pytest.approx(math.log(4), rel=1e-7)


def test_reversed_problems_use_the_rational_form():
    # 0.5 / 0.1 - 0.5 / 0.9 is the difference between the two denominators.
    twice = (mx.mean(np.c_[HEADS, HEADS]) == 0.1).soft(mx.Norm(1))
    assert mx.ReverseProblem().subject_to(c=twice).exact_threshold() == pytest.approx(20 / 9)
    assert mx.ReverseProblem([1, 0]).subject_to(c=coin(0.5)).exact_threshold() == pytest.approx(2)
    assert mx.ReverseProblem().subject_to(c=coin(0)).exact_threshold() == np.inf


@pytest.mark.parametrize("target", [0, 1, -0.5, 2])
def test_boundary_and_infeasible_targets_have_no_threshold(target):
    assert mx.Problem().subject_to(coin=coin(target)).exact_threshold() == np.inf


def test_a_boundary_that_another_block_forces_does_not_count():
    problem = mx.Problem().subject_to(
        never=mx.probability([0, 0, 1]) == 0, m=(mx.mean([0, 1, 2]) == 0.1).soft(mx.Norm(1))
    )
    assert problem.exact_threshold() == pytest.approx(LOG_9)
    edge = problem.replace(m=(mx.mean([0, 1, 2]) == 1).soft(mx.Norm(1)))
    assert edge.exact_threshold() == np.inf
    with pytest.raises(mx.InfeasibleError, match="never"):
        problem.replace(never=mx.probability([0, 0, 1]) == 2).exact_threshold()


@pytest.mark.parametrize("distortion", [mx.Squared(), mx.Huber(1)])
def test_smooth_distortions_are_exact_only_if_the_target_is_free(distortion):
    assert mx.Problem().subject_to(c=coin(0.1, distortion)).exact_threshold() == np.inf
    assert mx.Problem().subject_to(c=coin(0.5, distortion)).exact_threshold() == 0


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize(("target", "slope"), [(0.1, 0.8), (0.9, 0.2)])
def test_a_custom_norm_need_not_be_symmetric(target, slope, copies):
    pinball = mx.Custom(lambda r: cp.sum(cp.maximum(0.8 * r, -0.2 * r)))
    assert threshold([HEADS] * copies, target, pinball) == pytest.approx(LOG_9 / slope / copies)


def test_a_custom_norm_has_its_own_dual():
    # The dual of the sum of the two largest sizes is max(||y||_inf, ||y||_1 / 2).
    A, y = np.random.default_rng(0).normal(size=(4, 30)), np.array([0.5, -0.4, 0.3, 0.6])
    top_two = mx.Custom(lambda r: cp.sum_largest(cp.abs(r), 2))
    assert threshold(A, A @ softmax(-y @ A), top_two) == pytest.approx(0.9)


def test_tolerances_and_single_hard_rows_have_a_threshold_too():
    row = mx.mean(HEADS) == 0.1
    for constraint in (row, row.within(mx.Norm(2), 0.3)):
        assert mx.Problem().subject_to(constraint).exact_threshold() == pytest.approx(LOG_9)


@pytest.mark.parametrize(
    ("constraints", "block", "message"),
    [
        ({"a": coin(), "b": coin()}, None, r"block= one of \['a', 'b'\]"),
        ({"a": coin()}, "z", "No moment constraint is named 'z'"),
        ({}, None, "no moment constraint"),
        ({"a": mx.mean(np.eye(2)) == [0.1, 0.9]}, None, r"'a' is hard.*\.soft"),
        ({"a": coin(0.1, mx.Custom(cp.sum_squares))}, None, "not a norm"),
        ({"a": coin(0.1, mx.Custom(lambda r: cp.sum(cp.pos(r))))}, None, "not a norm"),
        ({"a": coin(), "f": lambda w: w[0] >= 0.1}, None, "'f' is a function of w"),
        ({"a": coin(), "b": coin(0.1, mx.Custom(cp.norm1))}, "a", "depend on those of 'b'"),
    ],
)
def test_questions_without_an_answer_say_why(constraints, block, message):
    with pytest.raises(ValueError, match=message):
        mx.Problem([1, 1]).subject_to(**constraints).exact_threshold(block)
