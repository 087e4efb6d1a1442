"""The moment matrix A, read in blocks of outcomes so that it is never copied whole."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from .._base import deadline
from .._base.containers import is_sparse
from .._base.inputs import BLOCK_ENTRIES, EPS, Array, Mask, is_dask
from .._base.threads import fold
from . import sweep

T = TypeVar("T")

# Entries to a block. Smaller ones fit a faster cache, but threads then queue for the interpreter.
_SWEPT_AT_ONCE = 2 * BLOCK_ENTRIES


class Matrix:
    """Rows from several arrays, seen as one float64 matrix less a centre.

    `reduce` and `vector` are the only ways in. A kernel gets a block, and the matching slice of
    each vector of length k (None passes through).
    """

    # The relative error to expect in a moment, from the data and from summing it.
    rounding = 64 * EPS
    can_centre = True
    in_memory = True

    def __init__(self, parts: Sequence[Any]) -> None:
        self.m, self.k = sum(part.shape[0] for part in parts), parts[0].shape[1]
        self.parts = tuple(parts)
        self.centre = np.zeros(self.m)
        self._bases: tuple[tuple[Array, Array], ...] = ()
        # Whether A is small enough to be held, centred, as one block.
        self.in_one_block = self.in_memory and self.can_centre and self.m * self.k <= BLOCK_ENTRIES
        if self.in_one_block:
            self.parts = (np.ascontiguousarray(parts[0] if len(parts) == 1 else np.vstack(parts)),)

    @cached_property
    def _whole(self) -> Array | None:
        if not self.in_one_block:
            return None
        return np.asarray(
            self.parts[0] - self.centre[:, None] if self.centre.any() else self.parts[0]
        )

    @property
    def entries(self) -> int:
        """The number of entries that one sweep reads."""
        return int(self.m * self.k)

    @property
    def spans(self) -> list[slice]:
        """The outcomes of each block."""
        count = -(-self.k // max(_SWEPT_AT_ONCE // max(self.m, 4), 1024))
        count += count % 2 if self.entries > BLOCK_ENTRIES and self.k > 1 else 0
        return [slice(self.k * i // count, self.k * (i + 1) // count) for i in range(count)]

    @cached_property
    def movable(self) -> Any:
        """The rows that may be given a centre: all of them, unless they are sparse."""
        return True

    def centred(self, centre: Array) -> Matrix:
        """The same rows less ``centre``, which replaces any earlier centre."""
        other = copy.copy(self)
        other.centre = centre
        vars(other).pop("_whole", None)
        return other

    def transformed(self, basis: Any) -> Matrix:
        """The rows ``basis @ (A - centre)``. The basis may be sparse."""
        if self._whole is not None:
            return Matrix([basis @ self._whole])
        other = copy.copy(self)
        other._bases += ((self.centre, basis),)
        other.m, other.centre = basis.shape[0], np.zeros(basis.shape[0])
        return other

    def taking(self, rows: Mask) -> Matrix:
        """Some of the rows, less their centre."""
        from scipy import sparse

        return self.transformed(sparse.eye_array(self.m, format="csr")[rows])

    def columns(self, outcomes: Any) -> Any:
        """The block for a slice or an array of outcomes."""
        if self._whole is not None:
            return self._whole[:, outcomes]
        return self.prepared([part[:, outcomes] for part in self.parts])

    def prepared(self, pieces: Sequence[Any]) -> Array:
        """Stack, widen and centre the same outcomes of each part."""
        block: Array = (
            np.asarray(pieces[0], dtype=np.float64)
            if len(pieces) == 1
            else np.concatenate(pieces, dtype=np.float64)
        )
        for centre, basis in self._bases:
            block = basis @ (block - centre[:, None])
        return block - self.centre[:, None] if self.centre.any() else block

    def reduce(
        self, kernel: Callable[..., T], merge: Callable[..., Any], *vectors: Any, **settings: Any
    ) -> T:
        """Run the kernel on every block and merge the results in order."""
        if self._whole is not None:
            return kernel(self._whole, *vectors, **settings)

        def work(span: slice) -> T:
            deadline.check()
            pieces = (None if vector is None else vector[..., span] for vector in vectors)
            return kernel(self.columns(span), *pieces, **settings)

        return fold(work, self.spans, merge)

    def vector(self, kernel: Callable[..., Array], *vectors: Any, **settings: Any) -> Array:
        """Join the kernel's value for each outcome into a vector of length k."""
        if self._whole is not None:
            return kernel(self._whole, *vectors, **settings)
        result = np.empty(self.k)

        def fill(block: Any, out: Array, *pieces: Any) -> None:
            out[:] = kernel(block, *pieces, **settings)

        self.reduce(fill, lambda *_: None, result, *vectors)
        return result

    def held(self, vector: Any) -> Any:
        """A vector over the outcomes, worked out once if it is lazy."""
        return vector

    def scores(self, y: Array) -> Array:
        """``A'y``."""
        return np.asarray(self.vector(sweep.exponents, None, y=-y))

    def sums(self, weights: Array, order: int = sweep.NONE) -> sweep.Sums:
        """The mass and moments of some weights."""
        return self.reduce(sweep.weighted, sweep.Sums.merge, weights, order=order)

    def extremes(self, keep: Mask | None) -> tuple[Array, Array]:
        """The least and greatest entry of each row, over the outcomes kept."""
        negated, greatest = self.reduce(sweep.extremes, np.maximum, keep)
        return -negated, greatest


class Stack(Matrix):
    """The matrices of many small problems, as one array of shape (n, m, k)."""

    def __init__(self, matrices: Array) -> None:
        super().__init__([matrices[0]])
        self._whole = matrices


def stack(parts: Sequence[Any]) -> Matrix:
    """Join blocks of rows, each of shape (m_i, k), in the way that suits their storage."""
    if any(map(is_sparse, parts)):
        from .sparse import stack_sparse

        return stack_sparse(parts)
    if any(map(is_dask, parts)):
        from .dask import DaskMatrix

        return DaskMatrix(parts)
    return Matrix(parts)
