"""The one rank decision: which combinations of rows are constant, and which are only nearly so.

A covariance squares the rows' condition number, so it cannot tell a combination that varies by
1e-8 from one that does not vary. Pivoted Cholesky finds the rows that it does resolve. What is left
of each other row is then formed from the rows themselves, which keeps twice the digits.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.inputs import EPS, TINY, Array, Mask
from . import sweep
from .operator import Operator

# A row that has less of its variance than this to itself is measured again.
_RESOLVED = 1e-6
# A correlation matrix whose eigenvalues are all above this is a million roundings from singular.
_DEFINITE = 1e-9
# A combination is constant if it varies by at most this share of the terms that it adds up.
CONSTANT = 32 * EPS
# A row must vary by this many times that before it can count as resolved.
_CLEAR = 16
# Each refinement gains the digits of the resolved rows' covariance, which are at least five.
_MOST_REFINEMENTS = 3
# After a correction this small, the next would be below `CONSTANT`.
_REFINED = 1e-9


@dataclass(frozen=True)
class RowSpace:
    """The rows, as resolved ones and weak combinations, uncorrelated with them and each other.

    Attributes
    ----------
    resolved : ndarray of shape (r,)
        The positions of the rows that the covariance resolves.
    cholesky : ndarray of shape (r, r)
        The upper triangular factor of their covariance.
    weak : ndarray of shape (m, m - r)
        Combinations, each scaled so that the terms that it adds up have a size of about one.
    spread : ndarray of shape (m - r,)
        Their standard deviations, which are exactly zero for the constant ones.
    """

    resolved: Any
    cholesky: Array
    weak: Array
    spread: Array

    @property
    def null(self) -> Array:
        """A basis of the constant combinations."""
        return self.weak[:, self.spread == 0]

    def root(self) -> Array:
        """R for which ``R'R`` is the covariance."""
        m, varying = len(self.weak), self.spread > 0
        rest = np.setdiff1d(np.arange(m), self.resolved)
        inverse = np.linalg.inv(self.weak[rest])
        top, bottom = np.zeros((self.resolved.size, m)), np.zeros((varying.sum(), m))
        top[:, self.resolved] = self.cholesky
        top[:, rest] = -self.cholesky @ (self.weak[self.resolved] @ inverse)
        bottom[:, rest] = self.spread[varying, None] * inverse[varying]
        return np.vstack([top, bottom])

    def whitener(self) -> Array:
        """Combinations, one to a column, that are uncorrelated and of unit variance."""
        basis, varying = np.zeros((len(self.weak), self.resolved.size)), self.spread > 0
        basis[self.resolved] = np.linalg.inv(self.cholesky)
        return np.hstack([basis, self.weak[:, varying] / self.spread[varying]])

    def inconsistency(self, rhs: Array, allowed: Array) -> Array | None:
        """The least change that takes ``rhs`` into the covariance's range, if it is allowed."""
        null = self.null
        spread = allowed[:, None] ** 2 * null
        system = null.T @ spread
        size = np.sqrt(system.diagonal() + TINY)
        scaled = system / size / size[:, None] + CONSTANT * size.size * np.eye(size.size)
        change = spread @ (np.linalg.solve(scaled, rhs @ null / size) / size)
        return change if (np.abs(change) <= allowed).all() else None

    def solve(self, rhs: Array) -> Array:
        """``inv(covariance) rhs``, with the least spread that counts in place of none."""
        along = rhs @ self.weak / np.maximum(self.spread, CONSTANT) ** 2
        return np.asarray(_solved(self.cholesky, self.resolved, rhs) + self.weak @ along)


def of_rows(
    A: Operator,
    weights: Array,
    rows: Mask | None = None,
    sums: sweep.Sums | None = None,
    *,
    about_mean: bool = True,
) -> RowSpace:
    """The space of some rows under some weights. If not ``about_mean``, constant means zero."""
    sums = sums or A.sums(weights, sweep.FULL)
    chosen = np.arange(A.m) if rows is None else np.flatnonzero(rows)
    mean = sums.first / (sums.mass or 1.0) * about_mean
    covariance = (sums.second - np.outer(sums.first, mean))[np.ix_(chosen, chosen)]
    size = np.sqrt(sums.second.diagonal())[chosen]
    magnitude = size + np.sqrt(sums.mass) * np.abs(A.centre)[chosen]

    def padded(basis: Array) -> Array:
        whole = np.zeros((A.m, basis.shape[1]))
        whole[chosen] = basis
        return whole

    def times(basis: Array) -> Array:
        return A.scatter_times(weights, padded(basis), mean)[chosen]

    def triangle(basis: Array) -> Array:
        return A.scatter_root(weights, padded(basis), mean if about_mean else None)

    return _decided(covariance, size, magnitude, times, triangle)


def is_definite(covariance: Array) -> bool:
    """Whether a formed covariance shows by itself that no combination of its rows is constant."""
    spread = np.sqrt(covariance.diagonal())
    return bool(np.linalg.eigvalsh(covariance / spread / spread[:, None])[0] > _DEFINITE)


def of_root(root: Array, magnitude: Array) -> RowSpace:
    """The space of the covariance ``root.T @ root``, whose rows have these root mean squares."""
    covariance = root.T @ root
    return _decided(
        covariance,
        np.sqrt(covariance.diagonal()),
        magnitude,
        lambda basis: root.T @ (root @ basis),
        lambda basis: np.asarray(np.linalg.qr(root @ basis, mode="r")),
    )


def _decided(
    covariance: Array,
    size: Array,
    magnitude: Array,
    times: Callable[[Array], Array],
    triangle: Callable[[Array], Array],
) -> RowSpace:
    """``times`` multiplies by the covariance. ``triangle`` factors that of some combinations."""
    from scipy.linalg import lapack

    m, magnitude = size.size, np.where(magnitude > 0, magnitude, 1.0)
    # A row that varies only by its own rounding must not pass as resolved.
    size = size + magnitude * (_CLEAR * CONSTANT / np.sqrt(_RESOLVED))
    scaled = covariance / size / size[:, None]
    factor, order, rank = np.zeros((0, 0)), np.arange(m) + 1, 0
    if scaled.diagonal().max(initial=0) > _RESOLVED:
        factor, order, rank, _ = lapack.dpstrf(scaled, tol=_RESOLVED)
    resolved, rest = order[:rank] - 1, order[rank:] - 1
    cholesky = np.triu(factor[:rank, :rank]) * size[resolved]
    weak = np.eye(m)[:, rest] - _solved(cholesky, resolved, covariance[:, rest])
    if not rest.size:
        return RowSpace(resolved, cholesky, weak, np.zeros(0))
    for _ in range(_MOST_REFINEMENTS if rank else 0):
        weak -= (correction := _solved(cholesky, resolved, times(weak)))
        if (size @ np.abs(correction) <= _REFINED * (size @ np.abs(weak))).all():
            break
    weak /= magnitude @ np.abs(weak)
    _, spread, turn = np.linalg.svd(triangle(weak))
    spread = np.pad(spread * (spread > CONSTANT), (0, rest.size - spread.size))
    return RowSpace(resolved, cholesky, weak @ turn.T, spread)


def _solved(cholesky: Array, resolved: Any, rhs: Array) -> Array:
    from scipy.linalg import lapack

    solution = np.zeros_like(rhs)
    if resolved.size and rhs.size:
        solution[resolved] = lapack.dpotrs(cholesky, rhs[resolved])[0]
    return solution
