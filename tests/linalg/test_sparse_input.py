"""Sparse rows give the answers that were planted, whatever their format, and stay sparse."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import maxent_cvx as mx
from tests.support import data

solvable = mx.Problem.from_arrays


def solved(case, **settings):
    return solvable(case.A, case.b, case.prior, case.sense).solve(**settings)


@pytest.fixture(scope="module", params=["dense Hessian", "categories", "areas"])
def case(request):
    """Redundant rows of three kinds. The last two take the matrix-free step."""
    if request.param == "areas":
        return data.plant(data.area_rows(6, 2500, 1), 1, tilt="strong")
    m = 500 if request.param == "categories" else 90
    return data.plant(data.sparse_rows(12_000, m, 1), 1, tilt="strong")


@pytest.fixture(scope="module")
def counts():
    return data.plant(data.sparse_rows(6000, 60, 2, entries=3).ceil(), 2)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "lil", "dok"])
def test_every_format_works_in_both_orientations(counts, layout, kind):
    A = getattr(sparse, f"{layout}_{kind}")(counts.A)
    by_outcome = mx.Problem(counts.prior).subject_to(mx.mean(A.T) == counts.b)
    assert counts.residual(by_outcome.solve().weights) < 1e-8
    assert counts.residual(solvable(A, counts.b, counts.prior).solve().weights) < 1e-8


def test_diagonal_format_with_more_rows_than_outcomes():
    A = sparse.dia_array((np.ones((2, 600)), [0, -1]), shape=(601, 600))
    case = data.plant(A.tocsr(), 0)
    assert case.residual(solvable(A, case.b, case.prior).solve().weights) < 1e-7


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.float32, bool])
def test_narrow_entries_are_widened(counts, dtype):
    A = (5 * counts.A).astype(dtype)
    case = data.plant(A.astype(float), 3)
    assert case.residual(solvable(A, case.b, case.prior).solve().weights) < 1e-8


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("m", [6, 90])
def test_repeated_and_unsorted_entries_are_added_and_left_as_they_were(layout, m):
    case = data.plant(data.sparse_rows(50_000, m, 4, entries=2).astype(np.float32).astype(float), 4)
    tidy = case.A.asformat(layout)
    line = np.repeat(np.arange(tidy.indptr.size - 1), np.diff(tidy.indptr))
    order = np.argsort(np.r_[line, line], kind="stable")
    halves = np.tile(tidy.data / 2, 2)[order].astype(np.float32)
    arrays = (halves, np.tile(tidy.indices, 2)[order], 2 * tidy.indptr)
    A = type(tidy)(arrays, shape=tidy.shape, copy=True)
    solution = solvable(A, case.b, case.prior).solve()
    summed = mx.Problem(case.prior).subject_to(mx.mean(A.T) + mx.mean(A.T) == 2 * case.b).solve()
    assert case.residual(solution.weights) < 1e-8
    assert case.residual(summed.weights) < 1e-8
    for now, before in zip((A.data, A.indices, A.indptr), arrays, strict=True):
        np.testing.assert_array_equal(now, before)
        assert now.flags.writeable


def test_redundant_equalities(case):
    solution = solved(case)
    assert solution.status == "optimal"
    assert case.residual(solution.weights) < 1e-7
    assert solution.y_unique is False


def test_inequalities(case):
    case = data.plant(case.A, 5, tilt="strong", inequalities=True)
    solution = solved(case)
    assert case.residual(solution.weights) < 1e-7
    assert not solution.y[case.y == 0].any()


def test_intervals_on_redundant_rows(case):
    width = 0.02 * case.b
    lo, hi = case.b - width * (case.y > 0), case.b + width * (case.y < 0)
    solution = mx.Problem(case.prior).subject_to(mx.mean(case.A.T).between(lo, hi)).solve()
    assert case.residual(solution.weights) < 1e-7


@pytest.mark.parametrize("name", ["l1", "l2", "max", "squared", "huber", "within"])
def test_soft_rows(case, name):
    # With rows relative to their targets, the miss is set along the gradient of the dual norm.
    moment = mx.mean(case.A.T) / case.b
    y = case.y * case.b
    sign, length, top = np.sign(y), np.linalg.norm(y), np.abs(y).max()
    constraint = {
        "l1": lambda: (moment == 1 - 0.1 * sign * (np.abs(y) == top)).soft(mx.Norm(1), top),
        "l2": lambda: (moment == 1 - 0.1 * y / length).soft(mx.Norm(2), length),
        "max": lambda: (moment == 1 - 0.01 * sign).soft(mx.Norm(np.inf), np.abs(y).sum()),
        "squared": lambda: (moment == 1 - y / 3).soft(mx.Squared(), 3),
        "huber": lambda: (moment == 1 - y / 3).soft(mx.Huber(top), 3),
        "within": lambda: (moment == 1 - 0.1 * y / length).within(mx.Norm(2), 0.1),
    }[name]()
    assert case.residual(mx.Problem(case.prior).subject_to(constraint).solve().weights) < 1e-7


def test_bounds_on_the_weights(case):
    ratio = np.clip(case.weights / case.prior, 0.2, 3)
    ratio /= ratio @ case.prior
    weights, bounds = ratio * case.prior, (ratio.min(), ratio.max())
    solution = solvable(case.A, case.A @ weights, case.prior, ratio_bounds=bounds).solve()
    assert np.abs(solution.weights - weights).sum() < 1e-6


@pytest.mark.parametrize("origin", [0, 2000, 1.7e9])
def test_a_dense_row_far_from_zero_joins_sparse_ones(case, origin):
    seconds = np.random.default_rng(0).integers(20, size=case.prior.size)
    weights = case.weights * np.exp(seconds / 10)
    weights /= weights.sum()
    problem = mx.Problem(case.prior).subject_to(
        cells=mx.mean(case.A.T) == case.A @ weights,
        time=mx.mean(origin + seconds) == origin + seconds @ weights,
    )
    solution = problem.solve()
    assert solution.multipliers["time"] == pytest.approx(-0.1, abs=1e-6)
    assert np.abs(solution.weights - weights).sum() < 1e-6
    assert problem.verify(solution.weights, solution.y).ok


def test_rows_with_few_zeros_are_as_accurate_as_dense_ones():
    case = data.planted(70_000, 4, 6, rows="normal")
    solution = solvable(sparse.csr_array(case.A + 1e6), case.b + 1e6, case.prior).solve()
    assert case.residual(solution.weights) < 1e-7


def test_a_zero_target_empties_its_cell(case):
    kept = case.A.tocsr()[[20]].toarray()[0] == 0
    weights = case.weights * kept / (case.weights @ kept)
    solution = solvable(case.A, case.A @ weights, case.prior).solve()
    assert solution.status == "boundary"
    assert not solution.weights[~kept].any()
    assert np.abs(solution.weights - weights).sum() < 1e-7


def nested_events(case, share):
    """Two events, one inside the other, the outer with ``share`` times the inner's target."""
    draw = np.random.default_rng(0).random(case.prior.size)
    inner, outer = draw < 0.01, draw < 0.02
    weights = case.weights * (inner == outer) / (case.weights @ (inner == outer))
    problem = mx.Problem(case.prior).subject_to(
        cells=mx.mean(case.A.T) == case.A @ weights,
        inner=mx.probability(inner) == weights @ inner,
        outer=mx.probability(outer) == share * weights @ inner,
    )
    return problem, weights


def test_a_boundary_that_no_single_row_shows(case):
    problem, weights = nested_events(case, 1)
    solution = problem.solve()
    assert solution.status == "boundary"
    assert np.abs(solution.weights - weights).sum() < 1e-7


def test_a_boundary_is_found_from_a_start_that_already_meets_the_targets(case):
    problem, _ = nested_events(case, 1)
    assert problem.solve(start=np.r_[case.y, -60, 60]).status == "boundary"


def test_clashing_blocks_are_named(case):
    with pytest.raises(mx.InfeasibleError) as caught:
        nested_events(case, 0.9)[0].solve()
    assert set(caught.value.constraints) == {"inner", "outer"}


@pytest.mark.parametrize("sense", ["==", "<="])
def test_shares_that_do_not_add_up_come_with_a_ray(case, sense):
    with pytest.raises(mx.InfeasibleError) as caught:
        solvable(case.A, 0.98 * case.b, case.prior, sense).solve()
    ray = caught.value.ray
    assert (ray @ case.A).min() > ray @ (0.98 * case.b)


def test_a_row_with_no_entries(case):
    A = sparse.vstack([case.A, sparse.csr_array((1, case.prior.size))])
    assert case.residual(solvable(A, np.r_[case.b, 0], case.prior).solve().weights) < 1e-7
    with pytest.raises(mx.InfeasibleError, match=r"attainable range is \[0, 0\]"):
        solvable(A, np.r_[case.b, 0.1], case.prior).solve()


def test_a_missing_entry_is_refused_by_row(counts):
    A = counts.A.copy()
    A.data[A.indptr[7]] = np.nan
    with pytest.raises(ValueError, match="row 7"):
        solvable(A, counts.b)


def test_solutions_pickle_and_verify(case):
    problem = solvable(case.A, case.b, case.prior)
    solution = pickle.loads(pickle.dumps(problem.solve()))
    assert problem.verify(solution.weights, solution.y).ok
    assert not problem.verify(case.prior).ok


def test_the_conic_route_takes_sparse_rows():
    case = data.plant(data.sparse_rows(2000, 140, 7, entries=2), 7)
    assert case.residual(solved(case, solver="CLARABEL").weights) < 1e-7


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_memory_follows_the_entries_and_not_the_square_of_the_rows(layout):
    case = data.plant(data.sparse_rows(200_000, 6000, 8).asformat(layout), 8)
    tracemalloc.start()
    solution = solved(case)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert case.residual(solution.weights) < 1e-7
    assert peak < 40 * case.A.nnz < 8 * 6000**2 / 4
