"""A moment matrix of dense rows, in memory or in a memory map."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from .._base.containers import is_sparse
from .._base.inputs import BLOCK_ENTRIES, Array, Mask
from .operator import Operator

T = TypeVar("T")

# Entries to a block. Smaller ones fit a faster cache, but threads then queue for the interpreter.
_SWEPT_AT_ONCE = 2 * BLOCK_ENTRIES
# Below this many outcomes to a block, Python's share of a sweep outweighs NumPy's.
_SHORTEST_BLOCK = 1024
# The search for the farthest pair of outcomes reads about this many entries: under a second.
_MOST_PAIR_WORK = 2**26


class Dense(Operator):
    """Rows from several arrays of any real type, widened to float64 one block at a time.

    A sparse part is filled in the same way, which suits one with few zeros.
    """

    # Measured: here a Hessian and its factor cost as much as the products of one inexact step.
    most_formed_rows = 1500

    def __init__(self, parts: Sequence[Any]) -> None:
        super().__init__(sum(part.shape[0] for part in parts), parts[0].shape[1])
        self._parts = tuple(parts)
        self._maps: tuple[tuple[Array, Any], ...] = ()
        self._small = self.entries <= BLOCK_ENTRIES
        if self._small:
            self._parts = (np.ascontiguousarray(_joined(parts)),)

    @cached_property
    def _centred(self) -> Array:
        """All of a small matrix, held as one block."""
        whole = self._parts[0]
        return np.asarray(whole - self.centre[:, None] if self.centre.any() else whole)

    def scaled(self, factors: Array) -> Operator:
        return self._mapped(np.diag(factors))

    def taking(self, rows: Mask) -> Operator:
        from scipy import sparse

        return self._mapped(sparse.eye_array(self.m, format="csr")[rows])

    def sample(self, outcomes: Array) -> Operator:
        return Dense([self.to_matrix(outcomes)])

    def to_matrix(self, outcomes: Any = slice(None)) -> Array:
        if self._small:
            return self._centred[:, outcomes]
        block = _joined([part[:, outcomes] for part in self._parts])
        for centre, basis in self._maps:
            block = basis @ (block - centre[:, None])
        return block - self.centre[:, None] if self.centre.any() else block

    def diameter(self, length: Callable[[Array], Any], keep: Mask | None) -> float:
        middle = self.matvec(np.ones(self.k)) / self.k
        radii = self._vector(lambda block: length(block.T - middle))
        kept = np.arange(self.k) if keep is None else np.flatnonzero(keep)
        outermost = kept[np.argsort(-radii[kept])]
        radii, count = radii[outermost], math.isqrt(2 * _MOST_PAIR_WORK // self.m)
        points, falling = self.to_matrix(outermost[:count]).T, -radii[:count]
        # By the triangle inequality, only pairs whose radii add up to more can beat the widest.
        widest = radii[0] + radii[count] if count < radii.size else 0.0
        for i, point in enumerate(points):
            end = int(np.searchsorted(falling, radii[i] - widest))
            if end <= i + 1:
                break
            widest = max(widest, length(points[i + 1 : end] - point).max())
        return min(float(widest), super().diameter(length, keep))

    def _mapped(self, basis: Any) -> Operator:
        """The rows ``basis @ (A - centre)``."""
        if self._small:
            return Dense([basis @ self._centred])
        other = copy.copy(self)
        other._maps += ((self.centre, basis),)
        other.m, other.centre = basis.shape[0], np.zeros(basis.shape[0])
        return other

    @property
    def _spans(self) -> list[slice]:
        count = -(-self.k // max(_SWEPT_AT_ONCE // max(self.m, 4), _SHORTEST_BLOCK))
        # An even number shares out well among threads.
        count += count % 2 if self.entries > BLOCK_ENTRIES and self.k > 1 else 0
        return [slice(self.k * i // count, self.k * (i + 1) // count) for i in range(count)]

    def _reduce(
        self, kernel: Callable[..., T], merge: Callable[..., Any], *vectors: Any, **settings: Any
    ) -> T:
        if self._small:
            return kernel(self._centred, *vectors, **settings)
        return super()._reduce(kernel, merge, *vectors, **settings)

    def _vector(self, kernel: Callable[..., Array], *vectors: Any, **settings: Any) -> Array:
        if self._small:
            return kernel(self._centred, *vectors, **settings)
        return super()._vector(kernel, *vectors, **settings)


class DenseBatch(Dense):
    """The matrices of many small problems, as one array of shape (n, m, k)."""

    def __init__(self, matrices: Array) -> None:
        super().__init__([matrices[0]])
        self._small, self._centred = True, matrices

    def _common(self, mean: Array) -> Array:
        return mean


def _joined(parts: Sequence[Any]) -> Array:
    parts = [part.toarray() if is_sparse(part) else part for part in parts]
    if len(parts) == 1:
        return np.asarray(parts[0], dtype=np.float64)
    return np.concatenate(parts, dtype=np.float64)
