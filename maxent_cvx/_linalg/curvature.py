"""The Hessian of the dual: a weighted covariance of the rows, formed, factored or applied."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from .._base import deadline
from .._base.containers import is_sparse
from .._base.inputs import EPS, Array
from . import rowspace, sweep
from .operator import ROUNDING, Operator

# The products that one inexact solve may take, if each is a sweep and if each is cheap. Past
# these, a new linearisation gained more than further products in trials on raking problems.
_MOST_SWEEPS, _MOST_PRODUCTS = 400, 5000
# FISTA starts from twice the diagonal, and backtracks by this factor.
_FIRST_LIPSCHITZ, _BACKTRACK = 2.0, 1.5


class _Scatter:
    """Products with the weighted scatter of the rows: by sweeps, or by a sparse Gram matrix."""

    def __init__(self, A: Operator, weights: Array, mean: Array) -> None:
        self.A, self.weights, self.mean = A, weights, mean
        self.products = 0
        self.gram: Any = None

    def __call__(self, v: Array) -> Any:
        self.products += 1
        if self.gram is None:
            self.gram = self.A.sparse_gram(self.weights, self.products)
            if self.gram is None:
                return self.A.scatter_times(self.weights, v, self.mean)
        return self.gram @ v - (self.mean @ v) * self._first

    @cached_property
    def _first(self) -> Array:
        return np.asarray(self.mean * self.weights.sum())

    def sparse_matrix(self) -> Any:
        """The Gram matrix as a SciPy array, if it is sparse enough to be worth factoring."""
        if self.gram is None:
            return self.A.gram_to_factor(self.weights)
        return self.gram if is_sparse(self.gram) else None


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
    ``magnitude`` is the root of each row's second moment. With the ``mass`` of the weights, it
    sets the rounding of the row's moment.
    """

    root: Array
    magnitude: Array
    added: Array
    mass: float

    @classmethod
    def of(
        cls, A: Operator, weights: Array, second: Array, mass: float, about_mean: bool
    ) -> Factored:
        """The scatter of the rows under some weights, given the rows' second moments."""
        magnitude = np.sqrt(second) + np.abs(A.centre)
        root = rowspace.of_rows(A, weights, about_mean=about_mean).root()
        return cls(root, magnitude, np.zeros((0, A.m)), mass)

    def diagonal(self) -> Array:
        return np.asarray((self.root**2).sum(axis=0) + (self.added**2).sum(axis=0))

    def __matmul__(self, v: Array) -> Array:
        return np.asarray(self.root @ v @ self.root + self.added @ v @ self.added)

    def stacked(self, root: Array) -> Factored:
        """With the curvature ``root'root`` added."""
        return replace(self, added=np.vstack([self.added, root]))

    def in_basis(self, basis: Array) -> Factored:
        """``basis' H basis``."""
        return Factored(
            self.root @ basis, self.magnitude @ abs(basis), self.added @ basis, self.mass
        )

    def solve(self, rhs: Array) -> Array:
        """``inv(H) rhs``, but for rounding along redundant rows, which leads nowhere."""
        space = rowspace.of_root(self.root, self.magnitude)
        noise = space.inconsistency(rhs, ROUNDING * self.mass**0.5 * self.magnitude)
        whole = rowspace.of_root(np.vstack([self.root, self.added]), self.magnitude)
        return whole.solve(rhs if noise is None else rhs - noise)


Hessian = Any  # an array of shape (..., m, m), Factored or MatrixFree


def from_sums(
    A: Operator, sums: sweep.Sums, weigh: Callable[[], Array], mass: float, about_mean: bool = True
) -> Hessian:
    """The scatter, about their mean or zero, of weights that add up to ``mass``."""
    total = sums.mass or 1.0
    mean, second = sums.first * (about_mean / total), sums.second * (mass / total)
    if second.ndim == 2:
        return second - (mass * mean)[:, None] * mean
    return MatrixFree(_Scatter(A, weigh(), mean), np.maximum(second - mass * mean * mean, 0))


def scatter(A: Operator, weights: Array, order: int, about_mean: bool = True) -> Hessian:
    """`from_sums`, for weights that are at hand."""
    sums = A.sums(weights, order)
    return from_sums(A, sums, lambda: weights, sums.mass, about_mean)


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
        return conjugate_gradients(hessian, rhs, accuracy, hessian.budget())[0]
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


def conjugate_gradients(
    hessian: MatrixFree, rhs: Array, accuracy: float, budget: Iterable[int]
) -> tuple[Array, bool]:
    """Solve a semidefinite system, preconditioned by its diagonal, and say whether that worked.

    Every iterate is a descent direction with ``x'H x = x'rhs``. So unlike SciPy's routine, this
    one can hand back its last at the `deadline`, or where rounding leaves no curvature.
    """
    scale = hessian.diagonal()
    solution, residual, search = np.zeros_like(rhs), rhs, rhs / scale
    size = residual @ search
    goal = accuracy**2 * size
    for _ in budget:
        if not size > goal:
            break
        product = hessian @ search
        if not (along := search @ product) > 0:
            return (solution if solution.any() else search), False
        solution += size / along * search
        residual = residual - size / along * product
        scaled = residual / scale
        previous, size = size, residual @ scaled
        search = scaled + size / previous * search
    return solution, not size > goal


def fista(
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
    variance, lipschitz = hessian.diagonal(), _FIRST_LIPSCHITZ
    d = point = fall = point_fall = np.zeros_like(y)
    run, first_length = 0, None
    for _ in budget:
        move = prox(y + d, fall, lipschitz * variance)
        trial = np.where(y + d + move, d + move, -y)
        length, trial_fall = (variance * move) @ move, hessian @ trial
        if length <= EPS**2 * (variance * (y + d)) @ (y + d):
            return trial, True
        # The number of rows times the diagonal bounds any covariance, whatever rounding says.
        if move @ (trial_fall - fall) > lipschitz * length and lipschitz < y.size:
            lipschitz *= _BACKTRACK
            continue
        first_length = first_length or lipschitz**2 * length
        if not lipschitz**2 * length > accuracy**2 * first_length:
            return trial, True
        # Momentum starts again whenever it carries the point uphill.
        run = 0 if (variance * move) @ (trial - point) < 0 else run + 1
        momentum = run / (run + 3)
        d, fall = (
            trial + momentum * (trial - point),
            trial_fall + momentum * (trial_fall - point_fall),
        )
        point, point_fall = trial, trial_fall
    return point, False


@cache
def _lapack() -> Any:
    from scipy.linalg import lapack

    return lapack
