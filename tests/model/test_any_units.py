"""Tolerances and custom distortions give the planted weights in any units."""

import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import softmax

import maxent_cvx as mx

DIE = np.arange(1.0, 7)
X = np.column_stack([DIE, DIE % 2, DIE > 4, DIE == 1])
MISS = np.array([0.3, -0.1, 0.2, -0.05])
COV = np.eye(4) + 0.3
VARIANCES = np.array([4, 0.5, 1, 0.25])
each_unit = pytest.mark.parametrize("unit", [1e-9, 1, 1e9])


def planted(y, miss, unit, sense="=="):
    """Rows that the weights of y miss by this much, and those weights."""
    w = softmax(-X @ y)
    rows, b = mx.mean(X * unit), (w @ X - miss) * unit
    if sense == "==":
        return rows == b, w
    room = unit * (np.inf if sense == "one-sided" else 0.5)
    return rows.between(np.where(y > 0, b - room, b), np.where(y > 0, b, b + room)), w


def assert_gives(constraint, w):
    solution = mx.Problem().subject_to(m=constraint).solve()
    assert np.abs(solution.weights - w).sum() < 1e-6
    return solution


def assert_tolerance_gives(rows, distortion, radius, sigma, w):
    found = assert_gives(rows.within(distortion, radius), w).equivalent_sigma()
    assert found == pytest.approx(sigma, rel=1e-6, abs=0)
    assert_gives(rows.soft(distortion, found), w)


@each_unit
@pytest.mark.parametrize("sense", ["==", "one-sided", "between"])
@pytest.mark.parametrize(
    "cov", [None, 2.0, VARIANCES, COV], ids=["none", "number", "vector", "matrix"]
)
def test_within_a_squared_distance(cov, sense, unit):
    full = cov if np.ndim(cov) == 2 else np.eye(4) * (1 if cov is None else cov)
    slope = np.linalg.solve(full, MISS)
    rows, w = planted(2 * slope, MISS, unit, sense)
    distortion, size = (mx.Squared(), unit**2) if cov is None else (mx.Squared(cov * unit**2), 1)
    assert_tolerance_gives(rows, distortion, size * MISS @ slope / 2, 2 / size, w)


@each_unit
@pytest.mark.parametrize("sense", ["==", "between"])
@pytest.mark.parametrize("delta", [1e-3, 0.15, 10])
def test_within_a_huber_distance(delta, sense, unit):
    slope = np.clip(MISS, -delta, delta)
    sigma, radius = 0.4 / slope.max(), slope @ (MISS - slope / 2)
    rows, w = planted(sigma * slope, MISS, unit, sense)
    assert_tolerance_gives(rows, mx.Huber(delta * unit), radius * unit**2, sigma / unit**2, w)


@each_unit
@pytest.mark.parametrize("miss", [1e-4, 1e-8])
@pytest.mark.parametrize(
    "distortion",
    [mx.Squared(), mx.Huber(1e12), mx.Custom(lambda r: cp.sum_squares(r) / 2)],
    ids=repr,
)
def test_a_small_radius_is_neither_ignored_nor_taken_for_zero(distortion, miss, unit):
    near = (mx.mean([0, unit]) == 0.75 * unit).within(distortion, (miss * unit) ** 2 / 2)
    heads = mx.Problem().subject_to(near=near).solve().weights[1]
    assert heads == pytest.approx(0.75 - miss, abs=2e-9)


@pytest.mark.parametrize(
    "distortion", [mx.Squared(), mx.Squared(COV), mx.Huber(0.1), mx.Custom(cp.norm1)], ids=repr
)
def test_a_radius_that_does_not_bind_acts_as_a_sigma_of_zero(distortion):
    rows, _ = planted(MISS, MISS, 1)
    assert assert_gives(rows.within(distortion, 100), 1 / 6).equivalent_sigma() == 0


def test_built_in_tolerances_do_not_load_cvxpy():
    script = """
import sys, maxent_cvx as mx
rows = mx.mean([[0, 1], [1, 0], [2, 2]])
for distortion in mx.Squared(), mx.Squared([1, 2]), mx.Squared([[2, 1], [1, 2]]), mx.Huber(0.05):
    for stated in rows == [1.5, 1.4], rows >= [1.5, 1.4]:
        solution = mx.Problem().subject_to(m=stated.within(distortion, 0.01)).solve()
        assert solution.equivalent_sigma() > 0 and str(solution.summary())
assert "cvxpy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


def nuclear_slope(r):
    left, _, right = np.linalg.svd(r.reshape(2, 2))
    return (left @ right).ravel()


def norm_slope(p):
    return lambda r: np.sign(r) * (np.abs(r) / np.linalg.norm(r, p)) ** (p - 1)


# Each function with its gradient at MISS, and its degree if it is homogeneous.
CUSTOM = {
    "linear, l1": (cp.norm1, np.sign, 1),
    "linear, top two": (lambda r: cp.sum_largest(cp.abs(r), 2), lambda r: 1.0 * (r > 0), 1),
    "second-order, l2": (cp.norm2, norm_slope(2), 1),
    "second-order, form": (lambda r: cp.quad_form(r, COV), lambda r: 2 * COV @ r, 2),
    "second-order, cubes": (lambda r: cp.sum(cp.abs(r) ** 3), lambda r: 3 * r * abs(r), 3),
    "power": (lambda r: cp.pnorm(r, 2.7, approx=False), norm_slope(2.7), 1),
    "exponential, linex": (lambda r: cp.sum(cp.exp(r) - r), np.expm1, None),
    "exponential, log cosh": (lambda r: cp.sum(cp.logistic(2 * r) - r), np.tanh, None),
    "semidefinite": (lambda r: cp.normNuc(cp.reshape(r, (2, 2), "C")), nuclear_slope, 1),
}


@pytest.mark.parametrize(("unit", "sense"), [(1e-9, "=="), (1, "between"), (1e9, "==")])
@pytest.mark.parametrize("name", CUSTOM)
def test_a_custom_distortion_of_each_cone(name, unit, sense):
    function, slope, degree = CUSTOM[name]
    rows, w = planted(0.5 * slope(MISS), MISS, unit, "==" if "top" in name else sense)
    distortion = mx.Custom(function if degree else lambda r: function(r / unit))
    size = unit ** (degree or 0)
    radius = size * function(cp.Constant(MISS)).value.item()
    assert_tolerance_gives(rows, distortion, radius, 0.5 / size, w)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("name", [name for name, (*_, degree) in CUSTOM.items() if degree == 1])
def test_a_custom_norm_past_its_threshold_meets_the_targets(name, unit):
    rows, w = planted(MISS, 0, unit)
    assert_gives(rows.soft(mx.Custom(CUSTOM[name][0]), 1e4 / unit), w)


def test_each_custom_block_is_judged_on_its_own_scale():
    w, stated = softmax(-X @ MISS), {}
    for name, rows, unit in ("small", slice(2), 1e-9), ("large", slice(2, 4), 1e9):
        target = mx.mean(X[:, rows] * unit) == (w @ X - MISS)[rows] * unit
        stated[name] = target.soft(mx.Custom(cp.sum_squares), 0.5 / unit**2)
    assert np.abs(mx.Problem().subject_to(**stated).solve().weights - w).sum() < 1e-6


def test_one_custom_block_whose_rows_differ_in_units():
    units = np.array([1e9, 1, 1e-9, 1e3])
    rows, w = planted(MISS, MISS, units)
    distortion = mx.Custom(lambda r: cp.sum_squares(r / units))
    assert_tolerance_gives(rows, distortion, MISS @ MISS, 0.5, w)
