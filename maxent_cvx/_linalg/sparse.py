"""A moment matrix that stays sparse."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from .._base.containers import is_sparse
from .._base.inputs import BLOCK_ENTRIES, Array, Mask, is_dask
from .._base.threads import fold
from .operator import Matrix

# With at least this share of entries stored, dense blocks cost no more than sparse ones.
_FILL_FROM = 1 / 8
_MOST_PAIRS_AN_ENTRY = 64


def stack_sparse(parts: Sequence[Any]) -> Matrix:
    """Join blocks of rows of which some are sparse."""
    stored, places = sum(part.size for part in parts), sum(math.prod(part.shape) for part in parts)
    if stored < _FILL_FROM * places or places <= BLOCK_ENTRIES or any(map(is_dask, parts)):
        return SparseMatrix(parts)
    return FilledMatrix([part.tocsc() if is_sparse(part) else part for part in parts])


class FilledMatrix(Matrix):
    """Sparse rows with few zeros, filled in one block at a time so that they can be centred."""

    def prepared(self, pieces: Sequence[Any]) -> Array:
        return super().prepared([one.toarray() if is_sparse(one) else one for one in pieces])


class SparseMatrix(Matrix):
    """One copy of the stored entries, by outcome and in blocks.

    Centring would fill the zeros in, so only rows that have none may be given a centre.
    """

    # Sparse products add their terms one by one, so equal terms let the error pile up.
    rounding = 1e-11
    can_centre = False

    def __init__(self, parts: Sequence[Any]) -> None:
        super().__init__(parts)
        self.parts = ()
        parts = [_sliceable(part) for part in parts]
        # Each block returns vectors of length m, so it must hold many more entries than that.
        count = sum(part.size for part in parts) // max(2 * BLOCK_ENTRIES, 16 * self.m)
        count = min(max(count + count % 2, 1), self.k)
        edges = [self.k * i // count for i in range(count + 1)]
        self._spans = [slice(*ends) for ends in pairwise(edges)]
        # Slicing a matrix stored by row reads all of it, so that is done only twice.
        by_row = any(is_sparse(part) and part.format == "csr" for part in parts)
        stride = -(-count // 2) if by_row else 1
        runs = [edges[i : i + stride + 1] for i in range(0, count, stride)]
        blocks = fold(lambda run: _blocks(parts, run), runs, operator.add)
        self._uncentred = dict(zip(edges, blocks, strict=False))
        # Unknown until `gram` has been tried.
        self.gram_fits: bool | None = None

    @property
    def entries(self) -> int:
        return sum(block.nnz for block in self._uncentred.values())

    @property
    def spans(self) -> list[slice]:
        return self._spans

    @cached_property
    def movable(self) -> Any:
        stored = sum(np.bincount(one.indices, minlength=self.m) for one in self._uncentred.values())
        return stored == self.k

    def centred(self, centre: Array) -> Matrix:
        other = super().centred(centre)
        vars(other).pop("_blocks", None)
        return other

    @cached_property
    def _blocks(self) -> dict[int, Any]:
        blocks = dict(self._uncentred)
        for start, block in self._uncentred.items() if self.centre.any() else ():
            arrays = block.data - self.centre[block.indices], block.indices, block.indptr
            blocks[start] = sparse.csc_array(arrays, shape=block.shape)
        return blocks

    def taking(self, rows: Mask) -> Matrix:
        return stack_sparse([sparse.hstack([one[rows] for one in self._blocks.values()])])

    def columns(self, outcomes: Any) -> Any:
        if isinstance(outcomes, slice) and outcomes in self._spans:
            return self._blocks[outcomes.start]
        return sparse.hstack(list(self._blocks.values()), format="csc")[:, outcomes]

    def gram(self, weights: Array) -> Any:
        """``A diag(weights) A'`` if it is much smaller than A and quick to form, or else None."""
        room = self.entries // 4

        def merge(first: Any, second: Any) -> Any:
            if (total := first + second).nnz > room:
                raise _TooFull
            return total

        total = None
        if self.gram_fits is not False:
            with suppress(_TooFull):
                total = self.reduce(_gram, merge, weights)
        self.gram_fits = total is not None and total.nnz <= room
        return total if self.gram_fits else None


class _TooFull(Exception):
    """Stops a sweep whose sparse result would not pay for itself."""


def _gram(block: Any, weights: Array) -> Any:
    counts = np.diff(block.indptr)
    if np.square(counts, dtype=np.float64).sum() > _MOST_PAIRS_AN_ENTRY * block.nnz:
        raise _TooFull
    scaled = block.copy()
    scaled.data *= np.repeat(weights, counts)
    return scaled.tocsr() @ block.T


def _sliceable(part: Any) -> Any:
    return part if not is_sparse(part) or part.format in ("csr", "csc") else part.tocsc()


def _blocks(parts: Sequence[Any], edges: list[int]) -> list[Any]:
    """The blocks between these edges, with no entry repeated. None shares memory with a part."""
    pieces = [part[:, edges[0] : edges[-1]] for part in parts]
    pieces = [
        sparse.csc_array(piece if is_sparse(piece) else np.asarray(piece, dtype=np.float64))
        for piece in pieces
    ]
    for piece in pieces:
        # Repeats add up in the caller's type, as SciPy's own methods have them.
        piece.sum_duplicates()
        piece.data = piece.data.astype(np.float64, copy=False)
    run = pieces[0] if len(pieces) == 1 else sparse.vstack(pieces, format="csc")
    if len(edges) == 2:
        return [run]
    return [run[:, start - edges[0] : stop - edges[0]] for start, stop in pairwise(edges)]
