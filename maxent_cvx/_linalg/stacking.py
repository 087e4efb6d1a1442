"""Choose the operator that suits the way in which some rows are stored."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base.containers import is_sparse
from .._base.inputs import BLOCK_ENTRIES, Array, is_dask, is_operator
from .coded import CodedRows
from .dense import Dense
from .implicit import Implicit
from .margins import MarginRows
from .operator import Operator
from .table import Marginals

# Measured: with at least this share of entries stored, dense blocks cost no more than sparse ones.
_FILL_FROM = 1 / 8


def stack(parts: Sequence[Any]) -> Operator:
    """Join blocks of rows, each of shape (m_i, k)."""
    if all(type(part) is np.ndarray for part in parts):
        return Dense(parts)
    m, k = sum(part.shape[0] for part in parts), parts[0].shape[1]
    small = m * k <= BLOCK_ENTRIES
    others = [part for part in parts if not isinstance(part, MarginRows)]
    if len(others) < len(parts):
        if not small and not any(is_dask(part) or is_operator(part) for part in others):
            return Marginals(parts, stack(others) if others else None)
        parts = [part.coded() if isinstance(part, MarginRows) else part for part in parts]
    if all(isinstance(part, CodedRows) for part in parts):
        if small or len(parts) >= _FILL_FROM * m:
            return Dense([part.toarray() for part in parts])
        from .sparse import Coded

        return Coded(parts)
    parts = [part.tocsc() if isinstance(part, CodedRows) else part for part in parts]
    lazy = any(map(is_dask, parts))
    if any(map(is_operator, parts)):
        if lazy:
            raise TypeError(
                "A problem cannot hold both a LinearOperator and Dask arrays. Compute the Dask "
                "arrays first."
            )
        return Implicit(parts)
    if any(map(is_sparse, parts)):
        if lazy or (not small and sum(part.size for part in parts) < _FILL_FROM * m * k):
            from .sparse import Sparse

            return Sparse(parts)
        return Dense([part.tocsc() if is_sparse(part) else part for part in parts])
    if lazy:
        from .dask import Chunked

        return Chunked(parts)
    return Dense(parts)


def rough_sizes(rows: Any) -> Array | None:
    """The size of each row's entries, if a few of them can be read without a sweep."""
    if isinstance(rows, np.ndarray):
        return np.asarray(np.abs(rows[:, :: rows.shape[1] // 32 + 1], dtype=float).max(axis=1))
    if isinstance(rows, MarginRows):
        return np.ones(rows.shape[0])
    return np.full(rows.m, np.abs(rows.values).max()) if isinstance(rows, CodedRows) else None
