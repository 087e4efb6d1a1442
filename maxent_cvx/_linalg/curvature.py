"""The Hessian of the dual: a weighted covariance of the rows, formed, factored or applied."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from .._base import deadline
from .._base.inputs import EPS, Array
from . import rowspace, sweep
from .operator import Matrix

_MOST_SWEEPS = 400
_MOST_PRODUCTS = 5000
_SWEEPS_A_GRAM = 16


class _Scatter:
    """Products with the weighted scatter of the rows, each by one sweep.

    Sparse rows that seldom share an outcome have a product ``A diag(w) A'`` far smaller than A.
    It takes over once the sweeps have cost as much as forming it would, and then at every step.
    """

    def __init__(self, matrix: Any, weights: Array, mean: Array) -> None:
        self.matrix, self.weights, self.mean = matrix, weights, mean
        self.products = 0
        self.gram: Any = None

    def __call__(self, v: Array) -> Any:
        self.products += 1
        matrix = self.matrix
        can_form = self.gram is None and not matrix.can_centre
        if can_form and (matrix.gram_fits or self.products == _SWEEPS_A_GRAM):
            self.gram, self.first = matrix.gram(self.weights), self.mean * self.weights.sum()
        level = self.mean @ v
        if self.gram is not None:
            return self.gram @ v - level * self.first
        return matrix.reduce(sweep.covariance_product, np.add, self.weights, v=v, level=level)


@dataclass(frozen=True)
class MatrixFree:
    """``Cov(A) + diag(ridge)``, applied to vectors and never held as an m by m array."""

    scatter: _Scatter
    variance: Array
    ridge: Array | float = 0.0

    def diagonal(self) -> Array:
        return self.variance + self.ridge

    def __matmul__(self, v: Array) -> Array:
        return np.asarray(self.scatter(v) + self.ridge * v)

    def budget(self) -> Iterator[int]:
        """Count the products that one solve may take: more if they are cheap, one if late."""
        for count in range(_MOST_PRODUCTS):
            yield count
            swept_enough = self.scatter.gram is None and count >= _MOST_SWEEPS
            if swept_enough or deadline.remaining() < 0:
                return


@dataclass(frozen=True)
class Factored:
    """``root'root + added'added``, with the digits that forming it would lose.

    ``root`` is the rows' covariance, and ``added`` the damping and the penalties' curvature.
    ``magnitude`` is each row's root mean square, which sets the rounding of its moment.
    """

    root: Array
    magnitude: Array
    added: Array

    @classmethod
    def of(cls, matrix: Matrix, weights: Array, second: Array) -> Factored:
        """The scatter of the rows under some weights, given the rows' second moments."""
        magnitude = np.sqrt(second) + np.abs(matrix.centre)
        return cls(rowspace.of_rows(matrix, weights).root(), magnitude, np.zeros((0, matrix.m)))

    def diagonal(self) -> Array:
        return np.asarray((self.root**2).sum(axis=0) + (self.added**2).sum(axis=0))

    def __matmul__(self, v: Array) -> Array:
        return np.asarray(self.root @ v @ self.root + self.added @ v @ self.added)

    def stacked(self, root: Array) -> Factored:
        """With the curvature ``root'root`` added."""
        return replace(self, added=np.vstack([self.added, root]))

    def in_basis(self, basis: Array) -> Factored:
        """``basis' H basis``."""
        return Factored(self.root @ basis, self.magnitude @ abs(basis), self.added @ basis)

    def solve(self, rhs: Array) -> Array:
        """``inv(H) rhs``, but for rounding along redundant rows, which leads nowhere."""
        space = rowspace.of_root(self.root, self.magnitude)
        noise = space.inconsistency(rhs, Matrix.rounding * self.magnitude)
        whole = rowspace.of_root(np.vstack([self.root, self.added]), self.magnitude)
        return whole.solve(rhs if noise is None else rhs - noise)


Hessian = Any  # an array of shape (..., m, m), Factored or MatrixFree


def covariance(
    matrix: Matrix, sums: sweep.Sums, weigh: Callable[[], Array], mass: float
) -> Hessian:
    """The scatter about their mean of weights that add up to ``mass``, from their sums."""
    total = sums.mass or 1.0
    mean, second = sums.first / total, sums.second * (mass / total)
    if second.ndim == 2:
        return second - (mass * mean)[:, None] * mean
    return MatrixFree(_Scatter(matrix, weigh(), mean), np.maximum(second - mass * mean * mean, 0))


def scatter(matrix: Matrix, weights: Array, order: int) -> Hessian:
    """`covariance` for weights that are at hand."""
    sums = matrix.sums(weights, order)
    return covariance(matrix, sums, lambda: weights, sums.mass)


def diagonal(hessian: Hessian) -> Array:
    """The variances."""
    values: Array = (
        hessian.diagonal(0, -2, -1) if isinstance(hessian, np.ndarray) else hessian.diagonal()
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
    if isinstance(hessian, Factored):
        return hessian.stacked(np.diag(np.sqrt(extra)))
    total = hessian.copy()
    m = total.shape[-1]
    total.reshape(*total.shape[:-2], m * m)[..., :: m + 1] += extra
    return total


def solve(hessian: Hessian, rhs: Array, accuracy: float) -> Array:
    """``inv(H) rhs``. Only a matrix-free solve stops at the given relative accuracy."""
    if isinstance(hessian, MatrixFree):
        return conjugate_gradients(hessian, rhs, accuracy)[0]
    if isinstance(hessian, Factored):
        return hessian.solve(rhs)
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


def conjugate_gradients(hessian: MatrixFree, rhs: Array, accuracy: float) -> tuple[Array, bool]:
    """Solve a semidefinite system, preconditioned by its diagonal, and say whether that worked.

    Every iterate is a descent direction with ``x'H x = x'rhs``. So unlike SciPy's routine, this
    one can hand back its last at the `deadline`, or where rounding leaves no curvature.
    """
    scale = hessian.diagonal()
    solution, residual, search = np.zeros_like(rhs), rhs, rhs / scale
    size = residual @ search
    goal = accuracy**2 * size
    for _ in hessian.budget():
        if not size > goal:
            break
        product = hessian @ search
        if not (bend := search @ product) > 0:
            return (solution if solution.any() else search), False
        solution += size / bend * search
        residual = residual - size / bend * product
        scaled = residual / scale
        previous, size = size, residual @ scaled
        search = scaled + size / previous * search
    return solution, not size > goal


def proximal_descent(
    hessian: Hessian,
    y: Array,
    prox: Callable[[Array, Array, Array], Array],
    accuracy: float,
    budget: Iterable[int],
) -> tuple[Array, bool]:
    """Minimise a quadratic about ``y`` plus kinked terms by FISTA, and say whether that worked.

    ``prox(y + d, H d, metric)`` is the forward-backward move. Each product can cross any number
    of kinks, and redundant rows do no harm, which an active-set method cannot promise.
    """
    variance, stretch = hessian.diagonal(), 2.0
    d = point = fall = point_fall = np.zeros_like(y)
    run, opening = 0, None
    for _ in budget:
        move = prox(y + d, fall, stretch * variance)
        trial = np.where(y + d + move, d + move, -y)
        length, trial_fall = (variance * move) @ move, hessian @ trial
        if length <= EPS**2 * (variance * (y + d)) @ (y + d):
            return trial, True
        # The number of rows times the diagonal bounds any covariance, whatever rounding says.
        if move @ (trial_fall - fall) > stretch * length and stretch < y.size:
            stretch *= 1.5
            continue
        opening = opening or stretch**2 * length
        if not stretch**2 * length > accuracy**2 * opening:
            return trial, True
        # Momentum starts again whenever it carries the point uphill.
        run = 0 if (variance * move) @ (trial - point) < 0 else run + 1
        push = run / (run + 3)
        d, fall = trial + push * (trial - point), trial_fall + push * (trial_fall - point_fall)
        point, point_fall = trial, trial_fall
    return point, False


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
