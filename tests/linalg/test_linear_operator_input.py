"""A LinearOperator gives the answers of its matrix, and a large one is never held as a matrix."""

import tracemalloc
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from scipy.special import softmax

import maxent_cvx as mx
from tests.support import data, variants
from tests.support.divergences import CHI_SQUARED, KL, Logit, Power, Signed
from tests.support.operators import opaque

# Up to 2**18 entries an operator is made dense.
SHAPES = {"small": (200, 12), "large": (22_000, 12)}


@cache
def planted(size, **settings):
    return data.planted(*SHAPES[size], 0, rows="normal", tilt="strong", **settings)


@pytest.fixture(params=SHAPES)
def case(request):
    return planted(request.param)


def stated(case, b=None, **settings):
    b = case.b if b is None else b
    return mx.Problem.from_arrays(opaque(case.A), b, case.prior, case.sense, **settings)


def distance(w, expected):
    return np.abs(w - expected).sum() / np.abs(expected).sum()


@pytest.mark.parametrize("hessian", ["auto", "dense", "matrix-free"])
@pytest.mark.parametrize("inequalities", [False, True])
@pytest.mark.parametrize("size", SHAPES)
def test_from_arrays_finds_the_planted_answer(size, inequalities, hessian):
    case = planted(size, inequalities=inequalities)
    solution = stated(case).solve(hessian=hessian)
    assert case.residual(solution.weights) < 1e-8
    assert_allclose(solution.y, case.y, atol=1e-7)


@pytest.mark.parametrize(
    "wrap",
    [
        opaque,
        aslinearoperator,
        lambda X: aslinearoperator(sparse.csr_array(X)),
        lambda X: 2 * opaque(X.T / 2).T,
    ],
    ids=["products only", "around an array", "around a sparse array", "composed"],
)
def test_mean_takes_one_row_for_each_outcome(case, wrap):
    solution = mx.Problem(case.prior).subject_to(x=mx.mean(wrap(case.A.T)) == case.b).solve()
    assert case.residual(solution.weights) < 1e-8
    assert_allclose(solution.moments["x"], case.b, atol=1e-8)


@pytest.mark.parametrize("phi", [KL, CHI_SQUARED, Signed(), Logit(0.3, 3), Power(-0.5)], ids=str)
def test_total_takes_an_operator_under_any_divergence(case, phi):
    q, y = 500 * case.prior, case.y / 5
    w = phi.weights(q, -y @ case.A)
    problem = mx.Problem(q, divergence=phi.stated(), mass="free")
    solution = problem.subject_to(mx.total(opaque(case.A.T)) == case.A @ w).solve()
    assert distance(solution.weights, w) < 1e-8
    assert_allclose(solution.y, y, atol=1e-7)


def test_moments_of_operators_can_be_scaled_and_added(case):
    part = np.random.default_rng(1).normal(size=case.A.shape).T
    moment = 2 * mx.mean(opaque((case.A.T - part) / 2)) + mx.mean(part) + 1
    solution = mx.Problem(case.prior).subject_to(moment == case.b + 1).solve()
    assert case.residual(solution.weights) < 1e-8


def test_rows_in_any_units(case):
    units = np.geomspace(1e-6, 1e6, case.b.size)
    A = opaque((case.A + 100) * units[:, None])
    solution = mx.Problem.from_arrays(A, (case.b + 100) * units, case.prior).solve()
    assert case.residual(solution.weights) < 1e-8


def test_bounds_on_the_ratios(case):
    bounded = variants.clipped(case, 0.5, 2)
    assert bounded.residual(stated(bounded, ratio_bounds=(0.5, 2)).solve().weights) < 1e-8


def test_soft_rows_under_every_distortion(case):
    for distortion, _, sigma, miss in variants.penalties(case.y):
        solution = stated(case, case.b - miss, distortion=distortion, sigma=sigma).solve()
        assert distance(solution.weights, case.weights) < 1e-6, distortion


def test_beside_dense_and_sparse_blocks(case):
    rng, k = np.random.default_rng(1), case.prior.size
    dense, thin = rng.normal(size=(k, 2)), sparse.csr_array(1.0 * (rng.random((k, 3)) < 0.1))
    before, after = np.array([0.3, -0.2]), np.array([0.5, -0.4, 0.1])
    w = softmax(np.log(case.weights) - dense @ before - thin @ after)
    problem = mx.Problem(case.prior).subject_to(
        dense=mx.mean(dense) == w @ dense,
        operator=mx.mean(opaque(case.A.T)) == case.A @ w,
        thin=mx.mean(thin) == w @ thin,
    )
    solution = problem.solve()
    assert distance(solution.weights, w) < 1e-8
    assert_allclose(solution.y, np.r_[before, case.y, after], atol=1e-7)


def test_a_target_out_of_reach_comes_with_a_farkas_ray(case):
    # Each row can reach this target alone, but not all of them together.
    b = np.full(case.b.size, case.A.mean(axis=0).max() + 0.05)
    assert (b < case.A.max(axis=1)).all()
    with pytest.raises(mx.InfeasibleError) as caught:
        stated(case, b).solve()
    ray = caught.value.ray
    assert (ray @ case.A).min() > ray @ b


def test_a_boundary_target_empties_outcomes(case):
    off = np.arange(case.prior.size) % 3 == 0
    A = np.vstack([case.A, off * np.linspace(1, 2, off.size)])
    w = case.weights * ~off / case.weights[~off].sum()
    solution = mx.Problem.from_arrays(opaque(A), A @ w, case.prior).solve()
    assert solution.status == "boundary"
    assert not solution.weights[off].any()
    assert distance(solution.weights, w) < 1e-8


def test_verify_tells_the_answer_from_a_feasible_neighbour(case):
    problem, rows = stated(case), np.vstack([case.A, np.ones(case.prior.size)])
    heavy, moved = np.argsort(-case.weights)[:20], case.weights.copy()
    moved[heavy] += 1e-5 * np.linalg.svd(rows[:, heavy])[2][-1]
    assert case.residual(moved) < 1e-4
    for y in case.y, None:
        assert problem.verify(case.weights, y).ok
        assert not problem.verify(moved, y).ok


def test_a_path_meets_the_optimality_conditions(case):
    threshold = np.linalg.norm(case.y)
    sigmas = threshold * np.array([0.1, 0.5, 0.9, 2])
    path = stated(case, distortion=mx.Norm(2), sigma=1).path(sigmas)
    assert path.threshold == pytest.approx(threshold, rel=1e-6)
    assert case.residual(path[-1].weights) < 1e-8
    for sigma, point in zip(sigmas[:-1], path[:-1], strict=True):
        miss = case.A @ point.weights - case.b
        y = sigma * miss / np.linalg.norm(miss)
        assert distance(point.weights, softmax(np.log(case.prior) - y @ case.A)) < 1e-6


def test_sensitivity_is_the_inverse_of_the_covariance(case):
    centred = case.A.T - case.b
    inverse = np.linalg.inv(centred.T * case.weights @ centred)
    slopes = stated(case).solve().sensitivity()
    assert_allclose(slopes.y, -inverse, atol=1e-6)
    assert_allclose(slopes.weights, case.weights[:, None] * centred @ inverse, atol=1e-7)


def test_a_small_operator_reaches_a_conic_solver():
    case = planted("small")
    solution = stated(case).solve("CLARABEL")
    assert solution.solver == "CLARABEL"
    assert case.residual(solution.weights) < 1e-8


def with_nan(A):
    A = A.copy()
    A[3, 7] = np.nan
    return opaque(A)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda A: LinearOperator(A.shape, A.dot, dtype=float), "adjoint|rmatvec"),
        (lambda A: LinearOperator(A.shape, A.dot, (1.01 * A.T).dot, dtype=float), "adjoint"),
        (lambda A: LinearOperator(A.shape, A.dot, A[::-1].T.dot, dtype=float), "adjoint"),
        (with_nan, "NaN|nan|finite"),
    ],
    ids=["no adjoint", "a scaled adjoint", "a reversed adjoint", "NaN"],
)
def test_a_faulty_operator_is_refused(case, spoil, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mx.Problem.from_arrays(spoil(case.A), case.b).solve()
    with pytest.raises((TypeError, ValueError), match=message):
        mx.Problem().subject_to(mx.mean(spoil(case.A.T)) == case.b).solve()


def test_a_transposed_operator_is_refused(case):
    with pytest.raises(ValueError, match="transposed"):
        mx.Problem.from_arrays(opaque(case.A.T), case.b, case.prior)


def blur(m, stride):
    """A circular convolution with a triangle, kept at every stride-th point."""
    rising, falling = np.bartlett(2 * stride).reshape(2, stride)

    def forward(image):
        strips = image.reshape(m, stride)
        return strips @ rising + np.roll(strips @ falling, -1)

    def adjoint(y):
        return (np.outer(y, rising) + np.outer(np.roll(y, 1), falling)).ravel()

    return LinearOperator((m, m * stride), forward, adjoint, dtype=float)


@pytest.mark.parametrize("free", [False, True])
def test_a_large_convolution_is_not_made_dense(free):
    A, rng = blur(512, 128), np.random.default_rng(0)
    prior = rng.lognormal(0, 0.5, A.shape[1])
    w = prior * np.exp(-A.rmatvec(rng.normal(0, 0.5, A.shape[0])))
    w, settings = (w, {"mass": "free"}) if free else (w / w.sum(), {})
    tracemalloc.start()
    try:
        solution = mx.Problem.from_arrays(A, A @ w, prior, **settings).solve()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert distance(solution.weights, w) < 1e-7
    assert peak < 8 * np.prod(A.shape) / 4
