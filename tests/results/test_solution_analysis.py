"""What a solution says about its rows, its weights' range, its targets and new outcomes."""

import math

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from scipy.special import softmax

import maxent_cvx as mx

RNG = np.random.default_rng(3)
A, Q = RNG.normal(size=(4, 40)), RNG.uniform(0.5, 2, 40)
B = A @ softmax(np.log(Q) - [0.3, -0.2, 0.1, 0.25] @ A)
BASES = {
    "plain": mx.Problem(Q),
    "bounded": mx.Problem(Q, ratio_bounds=(0.35, 2.6)),
    "reversed": mx.ReverseProblem(Q),
}


@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
@pytest.mark.parametrize("base", BASES.values(), ids=BASES)
def test_the_equivalent_sigma_gives_the_same_weights(base, p):
    rows, norm = mx.mean(A.T) == B, mx.Norm(p, [1, 2, 0.5, 1])
    near = base.subject_to(rows=rows.within(norm, 0.1)).solve()
    sigma = near.equivalent_sigma()
    soft = base.subject_to(rows=rows.soft(norm, sigma)).solve()
    assert norm.value(A @ soft.weights - B) == pytest.approx(0.1, rel=1e-7)
    np.testing.assert_allclose(soft.weights, near.weights, atol=1e-8)
    assert f"acts as sigma = {sigma:.6g}" in near.summary()


def test_only_a_tolerance_in_a_norm_has_an_equivalent_sigma():
    row = mx.mean([0, 1]) == 0.6
    wide = row.within(mx.Norm(2), 0.2)
    solution = mx.Problem().subject_to(a=wide, b=wide, c=row.soft()).solve()
    assert solution.equivalent_sigma("a") == 0
    with pytest.raises(ValueError, match="block= one of"):
        solution.equivalent_sigma()
    with pytest.raises(ValueError, match=r"'c' is Norm\(2\), sigma 1.*within"):
        solution.equivalent_sigma("c")


def test_row_sets_count_within_a_block_or_among_all_rows():
    # Three independent coins, pulled down with a force of at most one.
    heads = (np.arange(8)[:, None] >> np.arange(3)) & 1
    solution = mx.Problem().subject_to(
        idle=mx.mean(heads[:, 0]) >= 0.01,
        caps=mx.mean(heads).between(0, [0.4, 0.1, 0.9]).soft(mx.Norm(1), 1),
    ).solve()  # fmt: skip
    assert [rows.tolist() for rows in solution.row_sets("caps")] == [[1], [0], [2]]
    assert [rows.tolist() for rows in solution.row_sets()] == [[2], [1], [0, 3]]


@pytest.mark.parametrize("p", [1, 1.5, 2, np.inf])
def test_the_ratio_bound_is_that_of_the_farthest_pair(p):
    X = np.random.default_rng(0).normal(size=(700, 5)) + 100
    X[0], prior = 1e3, np.arange(700) > 0
    problem = mx.Problem(prior).subject_to((mx.mean(X) == 101).soft(mx.Norm(p), 0.3))
    widest = (pdist(X[1:], "chebyshev") if p == np.inf else pdist(X[1:], "minkowski", p=p)).max()
    assert problem.solve().ratio_bound() == pytest.approx(math.exp(0.3 * widest))


def test_the_ratio_bound_errs_upward_when_there_are_too_many_pairs_to_try():
    X = np.random.default_rng(0).normal(size=(6000, 50))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    X[1] = -X[0]
    for rows, most in ((X, 2.1), (sparse.csr_array(X), np.linalg.norm(np.ptp(X, axis=0)))):
        solution = mx.Problem().subject_to((mx.mean(rows) == 0).soft(mx.Norm(2), 1)).solve()
        assert 2 <= math.log(solution.ratio_bound()) <= most * (1 + 1e-12)


def test_the_ratio_bound_adds_blocks_and_respects_bounds():
    row = mx.mean([0, 2]) == 0.5
    both = {"a": row.soft(mx.Norm(1), 0.25), "b": row.soft(mx.Huber(0.1), 5)}
    assert mx.Problem().subject_to(**both).solve().ratio_bound() == pytest.approx(math.exp(1.5))
    for unbounded in (row, row.soft(mx.Squared()), row.soft(sigma=1e4)):
        assert mx.Problem().subject_to(unbounded).solve().ratio_bound() == np.inf
    assert mx.Problem(ratio_bounds=(0.25, 1.75)).subject_to(row).solve().ratio_bound() == 7
    forced = mx.Problem(weight_bounds=([0.9, 0], None)).subject_to(row.soft(sigma=0.01)).solve()
    assert forced.ratio_bound() >= 9
    with pytest.raises(ValueError, match="ReverseProblem"):
        mx.ReverseProblem().subject_to(row).solve().ratio_bound()


KINDS = {
    "hard": lambda x, b: x == b,
    "at most": lambda x, b: x <= b,
    "between": lambda x, b: x.between(b - 0.05, b + 0.05),
    "l1": lambda x, b: (x == b).soft(mx.Norm(1), 0.22),
    "l2": lambda x, b: (x <= b).soft(mx.Norm(2, [1, 2, 1, 0.5]), 0.2),
    "max": lambda x, b: (x == b).soft(mx.Norm(np.inf), 0.5),
    "squared": lambda x, b: (x == b).soft(mx.Squared(np.eye(4) + 0.5), 4),
    "huber": lambda x, b: (x == b).soft(mx.Huber(0.1), 3),
    "within": lambda x, b: (x == b).within(mx.Norm(3), 0.1),
}


def assert_matches_differences(solve, b, step=1e-5):
    slopes = solve(b).sensitivity()
    for i, move in enumerate(step * np.eye(b.size)):
        up, down = solve(b + move), solve(b - move)
        for name in ("objective", "relative_entropy", "y", "weights"):
            expected = (getattr(up, name) - getattr(down, name)) / (2 * step)
            np.testing.assert_allclose(getattr(slopes, name)[..., i], expected, 1e-4, 1e-6)
        expected = (up.moments["m"] - down.moments["m"]) / (2 * step)
        np.testing.assert_allclose(slopes.moments[:, i], expected, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("base", BASES.values(), ids=BASES)
def test_sensitivities_match_finite_differences(base, kind):
    assert_matches_differences(
        lambda b: base.subject_to(m=kind(mx.mean(A.T), b)).solve(tol=1e-12), B
    )


def test_sensitivity_where_weight_rests_on_an_outcome_without_source():
    # w = (1 - b, 0, b) and y = -1 / (1 - b).
    slopes = mx.ReverseProblem([1, 0, 0]).subject_to(mx.mean([0, 0.5, 1]) == 0.5).solve()
    np.testing.assert_allclose(slopes.sensitivity().weights[:, 0], [-1, 0, 1], atol=1e-6)
    np.testing.assert_allclose(slopes.sensitivity().y, [[-4]], rtol=1e-6)


def test_redundant_rows_have_derivatives_along_consistent_moves():
    slopes = mx.Problem().subject_to(mx.mean(np.eye(3)) == [0.5, 0.3, 0.2]).solve().sensitivity()
    np.testing.assert_allclose(slopes.weights @ [1, -1, 0], [1, -1, 0], atol=1e-12)


def test_sensitivity_says_what_it_cannot_give():
    with pytest.raises(ValueError, match="'m' is on the boundary"):
        mx.Problem().subject_to(m=mx.mean([0, 1]) == 1).solve().sensitivity()
    custom = (mx.mean([0, 1]) == 0.1).soft(mx.Custom(cp.norm1), 1)
    slopes = mx.Problem().subject_to(m=custom).solve().sensitivity()
    assert slopes.summary()["objective"] == [pytest.approx(-1)]
    with pytest.raises(ValueError, match="only CVXPY can express 'm'"):
        _ = slopes.weights


@pytest.mark.parametrize("base", BASES.values(), ids=BASES)
def test_the_tilt_of_the_old_outcomes_gives_the_weights(base):
    solution = base.subject_to(
        first=mx.mean(A[0] + 1e4) == B[0] + 1e4, rest=(mx.mean(A[1:].T) == B[1:]).soft(sigma=0.4)
    ).solve()
    named = {"first": A[0] + 1e4, "rest": A[1:].T}
    table = np.column_stack(list(named.values()))
    for ratios in (solution.tilt(**named), solution.tilt(named), solution.tilt(table)):
        np.testing.assert_allclose(ratios * Q / Q.sum(), solution.weights, rtol=1e-9)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_the_tilt_matches_columns_by_name(frame):
    # Independent coins, taken to 3/4 and 1/2: only the first is tilted.
    old, new = (
        frame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]}),
        frame({"b": [7, 0], "note": ["x", "y"], "a": [2, -1]}),
    )
    together = mx.Problem().subject_to(m=mx.mean(old) == [0.75, 0.5]).solve()
    apart = mx.Problem().subject_to(a=mx.mean(old["a"]) == 0.75, b=mx.mean(old["b"]) == 0.5).solve()
    for solution in (together, apart):
        np.testing.assert_allclose(solution.tilt(new), [4.5, 1 / 6], rtol=1e-7)
        np.testing.assert_allclose(solution.tilt([2, 7]), [4.5], rtol=1e-7)
    np.testing.assert_allclose(together.tilt(pd.Series({"b": 7, "a": 2})), [4.5], rtol=1e-7)
    with pytest.raises(ValueError, match="no column 'a'"):
        apart.tilt(frame({"b": [1], "c": [1]}))


def test_the_tilt_empties_new_outcomes_off_a_boundary_face():
    # Only (1, 0) and (0, 1) reach x + z = 1.
    X = [[0, 0], [1, 0], [0, 1], [0.2, 0.3]]
    solution = mx.Problem().subject_to(m=mx.mean(X) == [0.75, 0.25]).solve()
    found = solution.tilt([[1, 0], [0.5, 0.5], [0.9, 0], [-3, 1]])
    np.testing.assert_allclose(found, [3, math.sqrt(3), 0, 0], rtol=1e-8)
    with pytest.raises(ValueError, match=r"New outcome 1 .* beyond the boundary"):
        solution.tilt([[0, 0], [1, 1]])


@pytest.mark.parametrize(
    ("base", "arguments", "message"),
    [
        (mx.Problem(), {"z": [1]}, r"each of \['m'\]"),
        (mx.Problem(), {"m": [[1, 2]]}, "needs 1"),
        (mx.Problem(), {"m": [1, np.nan]}, "nan"),
        (mx.Problem(weight_bounds=(0, [0.5, 0.9])), {"m": [1]}, "differ between outcomes"),
        (mx.ReverseProblem(), {"m": [0, 5]}, r"New outcome 1 .* past the pole of w = source"),
    ],
)
def test_the_tilt_refuses_what_it_cannot_weigh(base, arguments, message):
    with pytest.raises(ValueError, match=message):
        base.subject_to(m=mx.mean([0, 1]) == 0.75).solve().tilt(**arguments)
