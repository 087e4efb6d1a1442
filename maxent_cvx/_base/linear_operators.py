"""Take in a user's SciPy LinearOperator, which is code and so must be tested before use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator

# Two float64 sums of the same terms agree far better than this, and float32 ones far worse.
_ADJOINT_TOLERANCE = 1e-11


class CheckedOperator(LinearOperator):
    """It hands the user's functions one fresh float64 vector at a time, as they expect."""

    def __init__(self, given: Any, what: str) -> None:
        super().__init__(np.float64, given.shape)
        self._given, rng = given, np.random.default_rng(0)
        u, v = (rng.normal(size=size) for size in given.shape)
        try:
            forward, backward = self @ v, self.T @ u
        except NotImplementedError:
            raise TypeError(f"{what} is a LinearOperator with no adjoint. Give rmatvec.") from None
        if not np.isfinite(size := np.abs(u) @ np.abs(forward) + np.abs(v) @ np.abs(backward)):
            raise ValueError(f"{what} is a LinearOperator whose products hold NaN or inf.")
        if abs(u @ forward - v @ backward) > _ADJOINT_TOLERANCE * size:
            raise ValueError(
                f"{what} is a LinearOperator whose rmatvec is not the adjoint of its matvec: "
                f"u @ matvec(v) is {u @ forward:.12g}, and rmatvec(u) @ v is {v @ backward:.12g}. "
                "Correct them, and compute both in float64."
            )

    def _matmat(self, columns: NDArray[Any]) -> NDArray[Any]:
        return _each(self._given.matvec, columns)

    def _rmatmat(self, columns: NDArray[Any]) -> NDArray[Any]:
        return _each(self._given.rmatvec, columns)

    def _rmatvec(self, vector: NDArray[Any]) -> NDArray[Any]:
        return self._rmatmat(vector.reshape(-1, 1))

    def toarray(self) -> NDArray[Any]:
        """Its entries, by one product for each row or each column, whichever are fewer."""
        rows, columns = self.shape
        return np.asarray(self @ np.eye(columns) if columns <= rows else (self.T @ np.eye(rows)).T)


def _each(product: Callable[[Any], Any], columns: NDArray[Any]) -> NDArray[Any]:
    copies = (np.array(column, dtype=np.float64) for column in columns.T)
    return np.array([np.real(product(copy)).astype(np.float64) for copy in copies]).T
