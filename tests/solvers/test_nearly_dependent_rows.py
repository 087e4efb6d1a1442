"""Rows that almost repeat each other fix the weights only through their small difference."""

from contextlib import suppress

import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax

import maxent_cvx as mx

each_storage = pytest.mark.parametrize("storage", ["dense", "sparse", "matrix-free"])


def twins(gap, k=3000):
    """Two rows that differ by ``gap``, with multipliers that act on that difference."""
    x, z = np.random.default_rng(0).normal(size=(2, k))
    X, y = np.column_stack([x, x + gap * z]), np.array([0.2 + 0.5 / gap, -0.5 / gap])
    return X, y, softmax(-0.2 * x + 0.5 * (X[:, 1] - x) / gap)


def solved(X, w, constrain, storage, **options):
    stated = {}
    if storage == "sparse":
        # Enough empty places that the matrix is not filled in.
        groups = sparse.csr_array(np.eye(100)[np.arange(len(X)) % 100])
        X, stated = sparse.csr_array(X), {"groups": mx.mean(groups) == w @ groups}
    options["hessian"] = "matrix-free" if storage == "matrix-free" else "auto"
    return mx.Problem().subject_to(m=constrain(mx.mean(X)), **stated).solve(**options)


def constraining(kind, b, y):
    """A constraint for which y is the multiplier where the moments are b."""
    sides = np.where(y > 0, -np.inf, b), np.where(y > 0, b, np.inf)
    size = np.abs(y).max()
    return {
        "equal": lambda rows: rows == b,
        "bounds": lambda rows: rows.between(*sides),
        "l1": lambda rows: (rows == b).soft(mx.Norm(1), 10 * size),
        "l2": lambda rows: (rows == b).soft(mx.Norm(2), 10 * size),
        "squared": lambda rows: (rows == b - y / size**2).soft(mx.Squared(), size**2),
    }[kind]


KINDS = ["equal", "bounds", "l1", "l2", "squared"]


@each_storage
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("gap", [1e-3, 1e-6])
def test_rows_that_differ_in_the_third_or_sixth_digit_are_solved(gap, kind, storage):
    X, y, w = twins(gap)
    solution = solved(X, w, constraining(kind, w @ X, y), storage)
    assert np.abs(solution.weights - w).sum() < 1e-6


@each_storage
@pytest.mark.parametrize("kind", KINDS)
def test_rows_that_differ_in_the_eighth_digit_are_solved_or_refused(kind, storage):
    X, y, w = twins(1e-8)
    with suppress(mx.ConvergenceError):
        solution = solved(X, w, constraining(kind, w @ X, y), storage, max_iter=40)
        assert np.abs(solution.weights - w).sum() < 1e-6


@each_storage
def test_raw_powers_of_a_calendar_year(storage):
    year = np.random.default_rng(0).integers(2000, 2021, 3000).astype(float)
    X, w = year[:, None] ** [1, 2, 3], softmax(0.1 * ((year - 2010) / 6) ** 3)
    b = (w.astype(np.longdouble) / w.sum(dtype=np.longdouble) @ X).astype(float)
    solution = solved(X, w, lambda rows: rows == b, storage)
    assert np.abs(solution.weights - w).sum() < 1e-6


@each_storage
def test_rows_that_repeat_exactly_may_disagree_by_rounding_but_no_more(storage):
    x = np.random.default_rng(0).normal(size=3000)
    X, w = np.column_stack([x, x]), softmax(x / 2)
    solution = solved(X, w, lambda rows: rows == w @ X + [0, 1e-13], storage)
    assert np.abs(solution.weights - w).sum() < 1e-6
    with pytest.raises(mx.InfeasibleError):
        solved(X, w, lambda rows: rows == w @ X + [0, 1e-5], storage)


@pytest.mark.parametrize("with_y", [False, True])
@pytest.mark.parametrize(("gap", "off"), [(1e-6, 3e-4), (1e-8, 3e-2), (1e-9, 0.3)])
def test_verify_rejects_far_weights_whose_residuals_are_tiny(gap, off, with_y):
    X, _, _ = twins(gap, k=300)
    x, z = X[:, 0], (X[:, 1] - X[:, 0]) / gap
    w = softmax(off * z)
    # A tilt along x alone meets the first row, and misses the second by about gap * off.
    y = mx.Problem().subject_to(m=mx.mean(x) == w @ x).solve().y[0]
    impostor = softmax(-y * x)
    assert np.abs((impostor - w) @ X).max() < 5e-10
    assert np.abs(impostor - w).sum() > off / 2
    problem = mx.Problem().subject_to(m=mx.mean(X) == w @ X)
    assert not problem.verify(impostor, [y, 0] if with_y else None).ok


def test_a_stall_at_the_level_of_rounding_is_not_blamed_on_max_iter():
    X, _, w = twins(1e-9, k=600)
    with pytest.raises(mx.ConvergenceError) as caught:
        solved(X, w, lambda rows: rows == w @ X, "dense")
    assert "max_iter" not in str(caught.value)
