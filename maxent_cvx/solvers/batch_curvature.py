"""The Hessians of a batch of small problems, and their linear systems.

Vectors here have shape (m, n), with the batch last, so that NumPy's inner loops are long.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .. import curvature
from ..inputs import Array
from .newton import LEAST_DAMPING

Inverse = Callable[[Array], Array]


class Covariances:
    """Each problem's weighted covariance, ``root @ root.mT``.

    With more rows than outcomes it is never formed: by Woodbury's identity, its systems reduce
    to the size of the outcomes.
    """

    def __init__(self, A: Array, weights: Array, mean: Array) -> None:
        _, m, k = A.shape
        self.root = A - mean[..., None]
        self.root *= np.sqrt(weights)[:, None, :]
        self.formed = self.root @ self.root.mT if m <= 1.5 * k else None
        self.variance = batch_last(
            np.vecdot(self.root, self.root)
            if self.formed is None
            else curvature.diagonal(self.formed)
        )

    def dense(self) -> Array:
        """The matrices, in shape (n, m, m)."""
        return self.root @ self.root.mT if self.formed is None else self.formed

    def times(self, v: Array) -> Array:
        """``H v``."""
        if self.formed is None:
            return batch_last(np.matvec(self.root, np.vecmat(v.T, self.root)))
        return batch_last(np.matvec(self.formed, v.T))

    def inverse(self, diagonal: Array) -> Inverse:
        """The map ``inv(H + diag(diagonal))``, for a positive diagonal."""
        diagonal = diagonal + LEAST_DAMPING * self.variance
        if self.formed is not None:
            return _inverse(self.formed, diagonal)
        divided = self.root / diagonal.T[..., None]
        inner = _inverse(self.root.mT @ divided, np.ones((1, 1)))
        return lambda v: v / diagonal - np.matvec(divided, inner(np.vecmat(v.T, divided).T).T).T


def batch_last(vectors: Array) -> Array:
    """Turn shape (n, m) into (m, n)."""
    return np.ascontiguousarray(vectors.T)


def dot(u: Array, v: Array) -> Array:
    """Each problem's inner product."""
    return np.asarray(np.einsum("in,in->n", u, v))


def _inverse(matrices: Array, diagonal: Array) -> Inverse:
    """Factor positive definite ``matrices + diag(diagonal)``.

    LAPACK is called once a matrix and keeps no factor. On many small ones, Cholesky's method
    run a column at a time across the batch is several times faster.
    """
    n, m, _ = matrices.shape
    if n * m < 1000 or n < 32:
        total = curvature.plus(matrices, diagonal.T)
        return lambda v: batch_last(curvature.solve(total, v.T, 0.0))
    lower = matrices.transpose(1, 2, 0).copy()
    lower.reshape(m * m, n)[:: m + 1] += diagonal
    for j in range(m):
        column = lower[j:, j]
        column -= np.einsum("ikn,kn->in", lower[j:, :j], lower[j, :j])
        column /= np.sqrt(column[0])

    def solve(v: Array) -> Array:
        x = v.copy()
        for j in range(m):
            x[j] /= lower[j, j]
            x[j + 1 :] -= lower[j + 1 :, j] * x[j]
        for j in reversed(range(m)):
            x[j] /= lower[j, j]
            x[:j] -= lower[j, :j] * x[j]
        return x

    return solve
