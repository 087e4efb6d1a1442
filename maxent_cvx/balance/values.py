"""The terms' values: an (m, n) array, which is sparse if categories have many levels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from .._base.inputs import BLOCK_ENTRIES, Array, frozen
from .._linalg.coded import CodedRows, coded_block

# A NumPy array, or a SciPy one by column in which a numeric term stores its zeros too.
Values = Any

# With more terms than this for each stored entry of a row of data, the solver keeps them sparse.
_SPARSE_FROM = 8


def stored_terms(terms: int, parts: int, n: int) -> int:
    """The entries to hold for each of n rows, when the terms come in so many `CodedRows`."""
    return parts if terms > _SPARSE_FROM * parts and terms * n > BLOCK_ENTRIES else terms


def stacked(parts: Iterable[CodedRows], shape: tuple[int, int], as_sparse: bool) -> Values:
    """Join the parts, which may have fewer terms than the shape allows."""
    if as_sparse:
        return coded_block(list(parts), slice(None))
    values, count = np.empty(shape), 0
    for part in parts:
        if part.m == 1:
            values[count] = part.values
        else:
            values[count : count + part.m] = 0
            values[count + part.codes, np.arange(shape[1])] = part.values
        count += part.m
    return frozen(values[:count])


def centred(values: Values, centre: Array) -> tuple[Values, Array]:
    """The values less as much of ``centre`` as fills in no zeros, and the rest of it."""
    if isinstance(values, np.ndarray):
        return values - centre[:, None], np.zeros_like(centre)
    taken = centre * (np.bincount(values.indices, minlength=centre.size) == values.shape[1])
    arrays = values.data - taken[values.indices], values.indices, values.indptr
    return type(values)(arrays, shape=values.shape), centre - taken


def padded(values: Values, span: slice, n: int) -> Values:
    """These values in a span of n columns, with zeros in the others."""
    if isinstance(values, np.ndarray):
        return np.pad(values, ((0, 0), (span.start, n - span.stop)))
    starts = np.pad(values.indptr, (span.start, n - span.stop), mode="edge")
    return type(values)((values.data, values.indices, starts), shape=(values.shape[0], n))


def distributions(values: Values, shares: Array) -> Iterator[tuple[Array, Array]]:
    """Dense runs of terms, with their columns' shares. Unstored zeros become one column."""
    if isinstance(values, np.ndarray):
        step = max(BLOCK_ENTRIES // shares.size, 1)
        yield from ((values[i : i + step], shares) for i in range(0, len(values), step))
        return
    by_term, counted = values.tocsr(), np.count_nonzero(shares)
    for start, stop in pairwise(by_term.indptr):
        entries, own = by_term.data[start:stop], shares[by_term.indices[start:stop]]
        if np.count_nonzero(own) < counted:
            entries, own = np.append(entries, 0), np.append(own, max(1 - own.sum(), 0))
        yield entries[None], own
