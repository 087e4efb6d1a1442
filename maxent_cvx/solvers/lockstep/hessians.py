"""The Hessians of a batch of small problems, and their linear systems.

Vectors here have shape (m, n), with the batch last, so that NumPy's inner loops are long.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from ..._base.inputs import Array
from ..._linalg import curvature
from ..damped import LEAST_DAMPING

Inverse = Callable[[Array], Array]
# Measured: below either of these, LAPACK on each matrix is the faster.
_LEAST_UNKNOWNS, _LEAST_PROBLEMS = 1000, 32


class Covariances(ABC):
    """Each problem's weighted covariance H, with its diagonal."""

    variance: Array

    @abstractmethod
    def times(self, v: Array) -> Array:
        """``H v``."""

    @abstractmethod
    def inverse(self, diagonal: Array) -> Inverse:
        """The map ``inv(H + diag(diagonal))``, for a positive diagonal."""


class Formed(Covariances):
    """The matrices themselves, of shape (m, m, n)."""

    def __init__(self, root: Array) -> None:
        self.matrices = batch_last(root @ root.mT)
        self.variance = self.matrices.diagonal().T

    def times(self, v: Array) -> Array:
        return np.asarray(np.einsum("ijn,jn->in", self.matrices, v))

    def inverse(self, diagonal: Array) -> Inverse:
        return _inverse(self.matrices, diagonal + LEAST_DAMPING * self.variance)


class LowRank(Covariances):
    """``root @ root.mT``, whose systems Woodbury's identity cuts to the number of outcomes."""

    def __init__(self, root: Array) -> None:
        self.root, self.variance = root, batch_last(np.vecdot(root, root))

    def times(self, v: Array) -> Array:
        return batch_last(np.matvec(self.root, np.vecmat(v.T, self.root)))

    def inverse(self, diagonal: Array) -> Inverse:
        diagonal = diagonal + LEAST_DAMPING * self.variance
        divided = self.root / diagonal.T[..., None]
        inner = _inverse(batch_last(self.root.mT @ divided), np.ones((self.root.shape[2], 1)))
        return lambda v: v / diagonal - np.matvec(divided, inner(np.vecmat(v.T, divided).T).T).T


def batch_last(batch: Array) -> Array:
    """Move the first axis to the end, in memory too."""
    return np.ascontiguousarray(batch.transpose(*range(1, batch.ndim), 0))


def dot(u: Array, v: Array) -> Array:
    """Each problem's inner product."""
    return np.asarray(np.einsum("in,in->n", u, v))


def _inverse(matrices: Array, diagonal: Array) -> Inverse:
    """Factor positive definite ``matrices + diag(diagonal)``.

    LAPACK is called once a matrix and keeps no factor. On many small ones, finding ``U'DU``
    a row at a time across the batch is several times faster.
    """
    m, _, n = matrices.shape
    if n * m < _LEAST_UNKNOWNS or n < _LEAST_PROBLEMS:
        total = curvature.plus(matrices.T, diagonal.T)
        return lambda v: batch_last(curvature.solve(total, v.T, 0.0))
    # The pivots D and the rows of D U, then the rows of U, whose diagonal is one.
    rows, unit = np.empty((2, m, m, n))
    for j in range(m):
        row = np.einsum("kin,kn->in", rows[:j, j:], unit[:j, j], out=rows[j, j:])
        np.subtract(matrices[j, j:], row, out=row)
        row[0] += diagonal[j]
        np.divide(row[1:], row[0], out=unit[j, j + 1 :])
    pivots = rows.diagonal().T

    def solve(v: Array) -> Array:
        x = v.copy()
        for j in range(1, m):
            x[j] -= dot(unit[:j, j], x[:j])
        x /= pivots
        for j in reversed(range(m - 1)):
            x[j] -= dot(unit[j, j + 1 :], x[j + 1 :])
        return x

    return solve
