"""Many rows with bounds or caps: right answers, in few products and steps."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import maxent_cvx as mx
from maxent_cvx._linalg import curvature, sweep
from maxent_cvx._linalg.cholesky import DenseCholesky, SparseCholesky
from maxent_cvx._linalg.sparse import Sparse
from maxent_cvx.solvers.interior import QuadraticProgram
from tests.support import data


@pytest.fixture
def work(monkeypatch):
    """Counts of products with a Hessian that is not formed, and of Hessians that are."""
    counts = {"products": 0, "formed": 0}

    def count(name, owner, method):
        original = getattr(owner, method)

        def counted(*arguments):
            counts[name] += 1
            return original(*arguments)

        monkeypatch.setattr(owner, method, counted)

    count("products", curvature.MatrixFree, "__matmul__")
    count("formed", DenseCholesky, "__init__")
    return counts


def applied(A, weights, damping):
    hessian = curvature.scatter(Sparse([A]), weights, sweep.DIAGONAL)
    return curvature.plus(hessian, damping * hessian.diagonal())


def duality_gap(A, b, q, sigma, bounds, solution):
    """For Norm(1), with a dual value that is worked out here from the multipliers alone."""
    w, y = solution.weights, np.clip(solution.y, -sigma, sigma)
    assert w.sum() == pytest.approx(1, abs=1e-12)
    assert np.abs(np.clip(w / q, *bounds) - w / q).max() < 1e-12
    scores, below, above = y @ A, -1e4, 1e4
    for _ in range(70):
        zeta = (below + above) / 2
        best = q * np.exp(np.clip(-scores - zeta, *np.log(bounds)))
        below, above = (zeta, above) if best.sum() > 1 else (below, zeta)
    dual = best @ (np.log(best / q) + scores) + (zeta + 1) * (best.sum() - 1) - y @ b
    return w @ np.log(w / q) + sigma * np.abs(A @ w - b).sum() - dual


@pytest.mark.parametrize(("k", "areas", "most_steps"), [(40_000, 160, 20), (9000, 180, 40)])
def test_targets_that_disagree_under_bounds_on_the_ratios(k, areas, most_steps, work):
    case = data.plant(data.calibration_rows(k, areas, 1), 1)
    b = case.b * np.random.default_rng(1).normal(1, 0.02, case.b.size)
    problem = mx.Problem(case.prior, ratio_bounds=(0.5, 2))
    solution = problem.subject_to((mx.mean(case.A.T) == b).soft(mx.Norm(1), 10)).solve()
    assert abs(duality_gap(case.A, b, case.prior, 10, (0.5, 2), solution)) < 1e-9
    assert solution.details["iterations"] <= most_steps
    assert work["products"] < 150 * most_steps


def test_areas_whose_weights_are_mostly_at_their_bounds_do_not_hold_back_the_rest():
    case = data.plant(data.calibration_rows(10_000, 250, 1), 1)
    b = case.b * np.random.default_rng(1).normal(1, 0.05, case.b.size)
    problem = mx.Problem(case.prior, ratio_bounds=(0.5, 2))
    solution = problem.subject_to((mx.mean(case.A.T) == b).soft(mx.Squared(), 1e7)).solve()
    ratios = solution.weights / case.prior
    # Where no bound acts, the log of the ratio is a constant less the score of the misses.
    levels = np.log(ratios) + 1e7 * (case.A @ solution.weights - b) @ case.A
    assert np.ptp(levels[(ratios > 0.501) & (ratios < 1.999)]) < 1e-2
    assert solution.details["iterations"] < 150


def test_narrow_intervals_on_redundant_rows(work):
    case = data.plant(data.calibration_rows(30_000, 150, 2), 2)
    width = 2e-4 * case.b
    lo, hi = case.b - width * (case.y > 0), case.b + width * (case.y < 0)
    tracemalloc.start()
    solution = mx.Problem(case.prior).subject_to(mx.mean(case.A.T).between(lo, hi)).solve()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert case.residual(solution.weights) < 1e-7
    assert work["products"] < 1500
    assert peak < 8 * case.b.size**2 / 2


def test_equalities_with_hardly_more_outcomes_than_targets_in_an_area(work):
    case = data.plant(data.calibration_rows(8000, 500, 3), 3)
    solution = mx.Problem.from_arrays(case.A, case.b, case.prior).solve()
    assert case.residual(solution.weights) < 1e-7
    assert work["products"] < 1500


def test_intervals_that_disagree_come_with_a_ray():
    case = data.plant(data.calibration_rows(8000, 30, 4), 4)
    b = case.b * np.r_[1.05, 1.05, np.ones(case.b.size - 2)]
    lo, hi = 0.999 * b, 1.001 * b
    with pytest.raises(mx.InfeasibleError) as caught:
        mx.Problem(case.prior).subject_to(mx.mean(case.A.T).between(lo, hi)).solve()
    ray = caught.value.ray
    assert (ray @ case.A).min() > ray @ np.where(ray > 0, hi, lo)


@pytest.mark.parametrize(("rows", "forms"), [("normal", False), ("smooth", True)])
def test_more_rows_than_outcomes_form_a_hessian_only_if_products_are_slow(rows, forms, work):
    rng = np.random.default_rng(5)
    A = rng.normal(size=(500, 150))
    if rows == "smooth":
        A = np.exp(-((rng.random((500, 1)) - rng.random(150)) ** 2) / 0.005)
    y = rng.normal(0, 0.1, 500) * (np.arange(500) < 30)
    weights = np.exp(-y @ A) / np.exp(-y @ A).sum()
    b, room = A @ weights, 0.02 * A.std(axis=1)
    within = mx.mean(A.T).between(b - room * (y >= 0), b + room * (y <= 0))
    assert np.abs(mx.Problem().subject_to(within).solve().weights - weights).sum() < 1e-7
    assert bool(work["formed"]) == forms


@pytest.mark.parametrize("held", ["dense", "sparse"])
@pytest.mark.parametrize("seed", range(6))
def test_the_subproblem_finds_a_planted_move(held, seed):
    rng = np.random.default_rng(seed)
    A = data.calibration_rows(1500, 8, seed)
    m, hessian = A.shape[0], applied(A, rng.dirichlet(np.ones(1500)), 1e-10)
    matrix = np.array([hessian @ column for column in np.eye(m)])
    # Equalities, intervals and one-sided rows, each at zero, at its cap, or in between.
    cap = np.where(rng.random(m) < 0.7, rng.uniform(1, 3, m), np.inf)
    z = np.clip(rng.normal(0, 2, m) * (rng.random(m) < 0.7), -cap, cap)
    y = np.clip(rng.normal(size=m), 0, cap) * np.sign(z)
    slope = -matrix @ (z - y) - 1e-3 * rng.random(m) * np.sign(z) * (np.abs(z) == cap)
    width = rng.choice([0, 1e-3, np.inf], m)
    low, high = slope - np.where(z >= 0, width, 0), slope + np.where(z < 0, width, 0)
    factors = DenseCholesky(matrix) if held == "dense" else SparseCholesky.of(hessian)
    move = QuadraticProgram(factors, y, low, high, cap).minimise(np.zeros(m), 1e-9, 1.0)
    assert np.abs(matrix @ (y + move - z)).max() < 1e-7
    assert (np.abs(y + move) <= cap * (1 + 1e-15)).all()
    assert (y + move)[np.isinf(low)].min() >= 0 >= (y + move)[np.isinf(high)].max()


def test_a_factor_that_would_fill_in_is_not_attempted():
    rng, m, k = np.random.default_rng(6), 3000, 30_000
    A = sparse.csr_array((np.ones(2 * k), (rng.integers(m, size=2 * k), np.tile(np.arange(k), 2))))
    hessian = applied(A, np.full(k, 1 / k), 1e-6)
    assert hessian.scatter.sparse_matrix() is not None
    assert SparseCholesky.of(hessian) is None
