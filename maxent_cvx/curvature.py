"""The Hessian of the dual: a weighted covariance of the rows, formed or only applied."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from . import sweep
from .inputs import Array
from .matrix import Matrix

_MOST_PRODUCTS = 400


@dataclass(frozen=True)
class MatrixFree:
    """``Cov(A) + diag(ridge)``, applied by one sweep and never formed."""

    matrix: Matrix
    weights: Array
    mean: Array
    variance: Array
    ridge: Array | float = 0.0

    def diagonal(self) -> Array:
        return self.variance + self.ridge

    def __matmul__(self, v: Array) -> Array:
        product: Array = self.matrix.reduce(
            sweep.covariance_product, np.add, self.weights, v=v, level=self.mean @ v
        )
        return product + self.ridge * v


Hessian = Any  # an array of shape (..., m, m), or MatrixFree


def covariance(
    matrix: Matrix, sums: sweep.Sums, weigh: Callable[[], Array], mass: float
) -> Hessian:
    """The scatter about their mean of weights that add up to ``mass``, from their sums."""
    total = sums.mass or 1.0
    mean, second = sums.first / total, sums.second * (mass / total)
    if second.ndim == 2:
        return second - (mass * mean)[:, None] * mean
    return MatrixFree(matrix, weigh(), mean, np.maximum(second - mass * mean * mean, 0))


def scatter(matrix: Matrix, weights: Array, order: int) -> Hessian:
    """`covariance` for weights that are at hand."""
    sums = matrix.sums(weights, order)
    return covariance(matrix, sums, lambda: weights, sums.mass)


def diagonal(hessian: Hessian) -> Array:
    """The variances."""
    values: Array = (
        hessian.diagonal() if isinstance(hessian, MatrixFree) else hessian.diagonal(0, -2, -1)
    )
    return values


def times(hessian: Hessian, v: Array) -> Array:
    """``H v``, for one problem or a batch."""
    product: Array = hessian @ v if v.ndim == 1 else np.matvec(hessian, v)
    return product


def plus(hessian: Hessian, extra: Array) -> Hessian:
    """Add a diagonal, given as a vector."""
    if isinstance(hessian, MatrixFree):
        return replace(hessian, ridge=hessian.ridge + extra)
    total = hessian.copy()
    m = total.shape[-1]
    total.reshape(*total.shape[:-2], m * m)[..., :: m + 1] += extra
    return total


def solve(hessian: Hessian, rhs: Array, accuracy: float) -> Array:
    """``inv(H) rhs``. Only a matrix-free solve stops at the given relative accuracy."""
    if isinstance(hessian, MatrixFree):
        return conjugate_gradients(hessian.__matmul__, hessian.diagonal(), rhs, accuracy)
    if rhs.ndim == 1:
        # Cholesky does not mind the units of the rows.
        _, solution, failed = _lapack().dposv(hessian, rhs)
        if not failed:
            return np.asarray(solution)
    root = np.sqrt(np.abs(diagonal(hessian)))
    return solve_general(hessian / root[..., None] / root[..., None, :], rhs / root) / root


def solve_general(system: Array, rhs: Array) -> Array:
    """Solve a well-scaled square system, or a batch of them."""
    if rhs.ndim == 1:
        # On small systems this is five times cheaper than NumPy's call.
        return np.asarray(_lapack().dgesv(system, rhs)[2])
    return np.linalg.solve(system, rhs[..., None])[..., 0]


def conjugate_gradients(
    apply: Callable[[Array], Array], scale: Array, rhs: Array, accuracy: float
) -> Array:
    """Solve a positive semidefinite system whose diagonal is about ``scale``."""
    from scipy.sparse.linalg import LinearOperator, cg

    root = np.sqrt(scale)
    system = LinearOperator((rhs.size,) * 2, lambda v: apply(v / root) / root, dtype=np.float64)
    solution: Array = cg(system, rhs / root, rtol=accuracy, maxiter=_MOST_PRODUCTS)[0]
    return solution / root


def secant_update(hessian: Array, step: Array, change: Array) -> Array:
    """The BFGS update for a ``step`` in y that made the gradient ``change``."""
    expected = hessian @ step
    bend, expected_bend = step @ change, step @ expected
    if not 0 < 0.2 * expected_bend < bend < 5 * expected_bend:
        return hessian
    return (
        hessian + (change / bend)[:, None] * change - (expected / expected_bend)[:, None] * expected
    )


@cache
def _lapack() -> Any:
    from scipy.linalg import lapack

    return lapack
