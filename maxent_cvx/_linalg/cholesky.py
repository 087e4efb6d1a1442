"""Factorisations of a dense or a sparse Hessian, plus one diagonal after another."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from .._base.inputs import Array
from .curvature import MatrixFree

Solve = Callable[[Array], Array]

# With this many multiplications for each entry of the matrix, the dozen factorisations of an
# interior-point method cost as much as all the products that a first-order one is allowed.
_MOST_WORK_AN_ENTRY = 500
# This on a unit diagonal holds a row at zero to twice float64's digits, and keeps the pattern.
_HELD = 1e32


class Cholesky(Protocol):
    """A positive definite H, with rows and columns divided by the ``root`` of its diagonal."""

    root: Array

    def __matmul__(self, v: Array) -> Array:
        """``H v``."""

    def factor(self, extra: Array) -> Solve | None:
        """The solver for ``H + diag(extra)``, or None if rounding broke the factorisation.

        A row whose ``extra`` is infinite is held at zero.
        """


class DenseCholesky:
    """A formed Hessian, by LAPACK."""

    def __init__(self, hessian: Array) -> None:
        self.root = np.sqrt(hessian.diagonal())
        self._matrix = hessian / self.root[:, None]
        self._matrix /= self.root

    def __matmul__(self, v: Array) -> Array:
        return np.asarray(self._matrix @ v)

    def factor(self, extra: Array) -> Solve | None:
        from scipy.linalg.lapack import dpotrf, dpotrs

        free = np.flatnonzero(extra < np.inf)
        if not free.size:
            return np.zeros_like
        whole = free.size == extra.size
        square = self._matrix.copy() if whole else self._matrix.take(free, 0).take(free, 1)
        square.flat[:: free.size + 1] += extra[free]
        # The transpose is the same matrix, in the order that LAPACK need not copy.
        factor, failed = dpotrf(square.T, lower=True, clean=False, overwrite_a=True)

        def solve(rhs: Array) -> Array:
            solution = np.zeros_like(rhs)
            solution[free] = dpotrs(factor, rhs[free], lower=True)[0]
            return solution

        return None if failed else solve


class SparseCholesky:
    """A sparse Gram matrix less the means' outer product, by SuperLU and Sherman-Morrison."""

    def __init__(self, hessian: MatrixFree, ordered: Any, order: Any) -> None:
        from scipy import sparse

        self.root, self._hessian, self._order = np.sqrt(hessian.diagonal()), hessian, order
        scatter, scale = hessian.scatter, sparse.diags_array(1 / self.root[order])
        self._mean = (scatter.mean * np.sqrt(scatter.weights.sum()) / self.root)[order]
        self._ridge = (hessian.ridge / self.root**2)[order]
        self._matrix = (scale @ ordered @ scale + sparse.diags_array(self._ridge)).tocsc()
        self._diagonal = self._matrix.diagonal()

    @classmethod
    def of(cls, hessian: MatrixFree) -> SparseCholesky | None:
        """None unless the Gram matrix and its factor are both sparse."""
        if (gram := hessian.scatter.sparse_matrix()) is None:
            return None
        # Tinney's first scheme: the rows that meet fewest others go first, national totals last.
        order = np.argsort(np.diff(gram.indptr), kind="stable")
        ordered = gram[order][:, order]
        return cls(hessian, ordered, order) if _stays_sparse(ordered) else None

    def __matmul__(self, v: Array) -> Array:
        return self._hessian @ (v / self.root) / self.root

    def factor(self, extra: Array) -> Solve | None:
        from scipy.sparse.linalg import splu

        order, mean, free = self._order, self._mean, extra < np.inf
        added = np.minimum(extra[order], _HELD)
        self._matrix.setdiag(self._diagonal + added)
        try:
            # With no pivoting this is Cholesky's method. Small blocks gain nothing from panels.
            factor = splu(
                self._matrix, "NATURAL", diag_pivot_thresh=0, relax=1, panel_size=1,
                options={"SymmetricMode": True},
            )  # fmt: skip
        except RuntimeError:
            return None
        column = factor.solve(mean)
        # Where rows add up to a constant the first form cancels. The second is a lower bound on it.
        pivot = max(1 - mean @ column, (column * (self._ridge + added)) @ column)

        def solve(rhs: Array) -> Array:
            part, solution = factor.solve((rhs * free)[order]), np.empty_like(rhs)
            solution[order] = part + column * (mean @ part / pivot)
            return np.asarray(solution * free)

        return solve


def _stays_sparse(matrix: Any) -> bool:
    """Symbolic factorisation, given up once the work passes its limit, as SuperLU's cannot be."""
    from scipy import sparse

    upper, work = sparse.triu(matrix, 1, format="csr"), _MOST_WORK_AN_ENTRY * matrix.nnz
    indices, inherited = upper.indices, dict[int, set[int]]()
    for row, (start, stop) in enumerate(pairwise(upper.indptr.tolist())):
        pattern = inherited.pop(row, set())
        pattern.discard(row)
        pattern.update(indices[start:stop].tolist())
        if (work := work - len(pattern) ** 2) < 0:
            return False
        if pattern:
            # The parent in the elimination tree inherits the pattern.
            inherited.setdefault(min(pattern), set()).update(pattern)
    return True
