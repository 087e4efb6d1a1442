"""A moment matrix that stays sparse."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from .._base.containers import is_sparse
from .._base.inputs import BLOCK_ENTRIES, Array, Mask
from .._base.threads import fold
from .coded import CodedRows, coded_block
from .dense import Dense
from .operator import Operator

# Measured: forming a Gram matrix costs about this many products with the scatter, as long as
# each stored entry meets at most this many others in its column.
_PRODUCTS_A_GRAM, _MOST_PAIRS_AN_ENTRY = 16, 64
# A Gram matrix that is formed only to be factored has room for areas of this many targets.
_MOST_GRAM_A_ROW = 128
# Each block returns vectors of length m, so it must hold this many times m entries.
_LEAST_ENTRIES_A_ROW = 16


class Sparse(Operator):
    """One copy of the stored entries, by outcome and in blocks.

    Centring would fill the zeros in, so only rows that have none may be given a centre.
    """

    # Sparse products add their terms one by one, so equal terms let the error pile up.
    rounding = 1e-11
    # Measured, as for dense rows. Products are cheaper here, and the factor is not.
    most_formed_rows = 400

    def __init__(self, parts: Sequence[Any]) -> None:
        super().__init__(sum(part.shape[0] for part in parts), parts[0].shape[1])
        count = self._stored(parts) // max(2 * BLOCK_ENTRIES, _LEAST_ENTRIES_A_ROW * self.m)
        count = min(max(count + count % 2, 1), self.k)
        self._edges = [self.k * i // count for i in range(count + 1)]
        self._uncentred = dict(zip(self._edges, self._cut(parts), strict=False))
        # Unknown until a Gram matrix has been tried.
        self._gram_fits: bool | None = None
        self._too_full = False

    def _stored(self, parts: Sequence[Any]) -> int:
        return sum(part.size for part in parts)

    def _cut(self, parts: Sequence[Any]) -> list[Any]:
        """The block between each pair of edges."""
        parts, edges = [_sliceable(part) for part in parts], self._edges
        # Slicing a matrix stored by row reads all of it, so that is done only twice.
        by_row = any(is_sparse(part) and part.format == "csr" for part in parts)
        stride = len(edges) // 2 if by_row else 1
        runs = [edges[i : i + stride + 1] for i in range(0, len(edges) - 1, stride)]
        return fold(lambda run: _blocks(parts, run), runs, operator.add)

    @property
    def entries(self) -> int:
        return sum(block.nnz for block in self._uncentred.values())

    @property
    def _spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self._edges)]

    @cached_property
    def movable(self) -> Any:
        stored = sum(np.bincount(one.indices, minlength=self.m) for one in self._uncentred.values())
        return stored == self.k

    @cached_property
    def _centred(self) -> dict[int, Any]:
        blocks = dict(self._uncentred)
        for start, block in self._uncentred.items() if self.centre.any() else ():
            arrays = block.data - self.centre[block.indices], block.indices, block.indptr
            blocks[start] = sparse.csc_array(arrays, shape=block.shape)
        return blocks

    def taking(self, rows: Mask) -> Operator:
        kept = sparse.hstack([one[rows] for one in self._centred.values()], format="csc")
        return Dense([kept]) if kept.shape[0] * self.k <= BLOCK_ENTRIES else Sparse([kept])

    def to_matrix(self, outcomes: Any = slice(None)) -> Any:
        return sparse.hstack(list(self._centred.values()), format="csc")[:, outcomes]

    def _block(self, span: slice) -> Any:
        return self._centred[span.start]

    def sparse_gram(self, weights: Array, products: int) -> Any:
        # Rows that seldom share an outcome have a Gram matrix far smaller than A. It is tried once
        # the products have cost as much as it would, and if it fits, formed at every step.
        if self._gram_fits is False or not (self._gram_fits or products == _PRODUCTS_A_GRAM):
            return None
        total = self._gram_within(self.entries // 4, weights)
        self._gram_fits = total is not None
        return total

    def gram_to_factor(self, weights: Array) -> Any:
        """``A diag(weights) A'``, even if it is no faster to multiply by, or None if it is full."""
        total = None if self._too_full else self._gram_within(_MOST_GRAM_A_ROW * self.m, weights)
        self._too_full = total is None
        return total

    def _gram_within(self, room: int, weights: Array) -> Any:
        def merge(first: Any, second: Any) -> Any:
            if (total := first + second).nnz > room:
                raise _TooFull
            return total

        total = None
        with suppress(_TooFull):
            total = self._reduce(_gram, merge, weights)
        return total if total is not None and total.nnz <= room else None


class Coded(Sparse):
    """Rows that are all given by categorical codes, whose blocks can be written down directly."""

    def _stored(self, parts: Sequence[CodedRows]) -> int:
        return len(parts) * self.k

    def _cut(self, parts: Sequence[CodedRows]) -> list[Any]:
        return fold(lambda span: [coded_block(list(parts), span)], self._spans, operator.add)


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
