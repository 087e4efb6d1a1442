"""Each built-in's NumPy form against its CVXPY expression, and distortions of one's own."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import maxent_cvx as mx
from maxent_cvx._model.blocks import Block
from maxent_cvx._model.penalty import Penalty
from maxent_cvx.solvers.subproblem import minimise_model

COV = np.array([[2, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 0.5]])
BUILT_IN = [
    *(mx.Norm(p) for p in (1, 1.1, 1.5, 2, np.pi, 12, np.inf)),
    *(mx.Norm(p, weights=[0.5, 1, 3]) for p in (1, 2, 3, np.inf)),
    mx.Squared(),
    mx.Squared([0.5, 1, 3]),
    mx.Squared(COV),
    mx.Huber(0.3),
]
SIDES = {"equal": ([0, 0, 0], [0, 0, 0]), "mixed": ([-np.inf, -0.2, 0], [0, 0.1, np.inf])}
TIGHT = {"solver": "CLARABEL", "tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("sides", SIDES)
@pytest.mark.parametrize("distortion", BUILT_IN, ids=repr)
def test_contract(distortion, sides):
    """The value and the proximal map, which with a unit Hessian is Newton's step."""
    lo, hi = (np.array(end, dtype=float) for end in SIDES[sides])
    terms = Penalty([Block("c", slice(0, 3), distortion=distortion, sigma=0.7)], lo, hi)
    for point in np.random.default_rng(0).normal(size=(3, 3)) * [[0.2], [1], [5]]:
        assert distortion.value(point) == pytest.approx(
            distortion.expression(cp.Constant(point)).value
        )
        moved, t = cp.Variable(3), cp.Variable(3, bounds=[lo, hi])
        cost = 0.7 * distortion.expression(moved - t) + cp.sum_squares(moved - point) / 2
        least = cp.Problem(cp.Minimize(cost)).solve(**TIGHT)
        y = minimise_model(terms, np.eye(3), np.zeros(3), lo - point, hi - point, 1e-12).direction
        assert_allclose(point - y, moved.value, atol=1e-4)
        charge = 0.7 * distortion.least(point - y - hi, point - y - lo)
        assert charge + y @ y / 2 == pytest.approx(least, abs=1e-7)


class Pinball(mx.Distortion):
    def expression(self, r):
        return cp.sum(cp.maximum(0.9 * r, -0.1 * r))


@pytest.mark.parametrize(("target", "y"), [(0.1, 0.9), (0.9, -0.1)])
def test_a_subclass_needs_one_method(target, y):
    coin = mx.Problem().subject_to((mx.mean([0, 1]) == target).soft(Pinball(), 1)).solve()
    assert coin.weights[1] == pytest.approx(1 / (1 + np.exp(y)), abs=1e-8)
    assert coin.solver == "NEWTON"


@pytest.mark.parametrize(
    ("function", "gradient"),
    [
        (lambda r: cp.sum(cp.exp(r)), np.exp),
        (lambda r: cp.sum(cp.power(r, 4)), lambda r: 4 * r**3),
        (cp.log_sum_exp, lambda r: np.exp(r) / np.exp(r).sum()),
        (lambda r: cp.norm(r, 2), lambda r: r / np.linalg.norm(r)),
    ],
)
def test_custom_distortions_recover_a_planted_tilt(function, gradient):
    A, r = np.random.default_rng(0).normal(size=(3, 500)), np.array([0.4, -0.3, 0.1])
    w = np.exp(-0.5 * gradient(r) @ A)
    w /= w.sum()
    problem = mx.Problem.from_arrays(A, A @ w - r, distortion=mx.Custom(function), sigma=0.5)
    assert np.abs(problem.solve().weights - w).sum() < 1e-6


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: mx.Custom(lambda r: cp.sum(cp.sqrt(r))), ValueError, "not convex.*concave"),
        (lambda: mx.Custom(cp.abs), ValueError, "must be a scalar"),
        (lambda: mx.Custom(lambda r: 3.0), TypeError, "not a CVXPY expression"),
        (lambda: mx.Norm(0.5), ValueError, "not convex"),
        (lambda: mx.Norm(2, [1, 2, 3]), ValueError, "2 row.*3 weights"),
        (lambda: mx.Squared([[1, 2], [2, 1]]), ValueError, "positive definite"),
        (lambda: mx.Huber(0), ValueError, "positive"),
    ],
)
def test_unusable_distortions_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        mx.Problem.from_arrays(np.eye(2), [0, 1], distortion=make(), sigma=1)


@pytest.mark.parametrize(
    "function",
    [
        lambda r: cp.norm1(sparse.eye_array(1, format="csr") @ r),
        pytest.param(
            lambda r: cp.norm1(r) + cp.transforms.indicator([r <= 5]),
            marks=pytest.mark.skipif(
                cp.__version__.startswith(("1.8.", "1.9.")), reason="CVXPY cannot copy it."
            ),
        ),
        lambda r: cp.dotsort(cp.abs(r), [1.0]),
        lambda r: cp.ptp(cp.hstack([r, 0])),
    ],
    ids=["sparse", "indicator", "dotsort", "ptp"],
)
def test_other_ways_to_write_an_absolute_value(function):
    coin = mx.Problem().subject_to((mx.mean([0, 1]) == 0.9).soft(mx.Custom(function), 1)).solve()
    assert coin.weights[1] == pytest.approx(1 / (1 + np.exp(-1)), abs=1e-8)


@pytest.mark.filterwarnings("error:pnorm")
@pytest.mark.parametrize("solver", ["CLARABEL", "SCS"])
def test_an_awkward_power_draws_no_warning_from_cvxpy(solver):
    near = (mx.mean(np.eye(3)) == [0.2, 0.3, 0.5]).soft(mx.Norm(1.28), 10)
    assert_allclose(mx.Problem().subject_to(near).solve(solver).weights, [0.2, 0.3, 0.5])
