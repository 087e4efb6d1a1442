"""Large tables are read in place, so a fingerprint must show that they are still as stated."""

from __future__ import annotations

from functools import lru_cache
from operator import add
from typing import Any

import numpy as np

from .containers import is_sparse
from .inputs import BLOCK_ENTRIES, EPS, Array, frozen, is_dask, is_operator
from .threads import fold, product


class DataChanged(ValueError):
    """The caller has edited a table since a problem was stated on it."""


class Borrowed:
    """A caller's table of shape (m, k), and weighted sums of its rows when it was first seen."""

    def __init__(self, rows: Any) -> None:
        self.rows, self.sums = rows, _fingerprint(rows)
        self._rounding = 64 * EPS * np.abs(self.sums).max(axis=0)
        if isinstance(rows, np.ndarray):
            # BLAS may add in another order next time, which shows where a sum nearly cancels.
            sample = np.abs(rows[:, :: rows.shape[1] // 32 + 1], dtype=float)
            self._rounding += EPS * np.median(sample, axis=1) * rows.shape[1] / len(self.sums)

    def check(self, what: str) -> None:
        """Refuse a table that has changed by more than the sums' rounding."""
        with np.errstate(all="ignore"):
            sums = _fingerprint(self.rows)
            same = (np.abs(sums - self.sums) <= self._rounding) | (sums == self.sums)
        if not (same | (np.isnan(sums) & np.isnan(self.sums))).all():
            raise DataChanged(
                f"The values of {what} have changed since they were given, in row "
                f"{(~same).any(axis=0).argmax()}. Large data is read in place: state the problem "
                "again, or pass a copy if you mean to go on editing it."
            )


def borrow(rows: Any) -> tuple[Borrowed, ...]:
    """The fingerprint of rows from `as_table`, unless they were small enough to copy."""
    copied = isinstance(rows, np.ndarray) and rows.size <= BLOCK_ENTRIES
    return () if copied else (Borrowed(rows),)


def _fingerprint(rows: Any) -> Array:
    """Each row's weighted sum over each run of outcomes."""
    m, k = rows.shape
    with np.errstate(all="ignore"):
        if is_sparse(rows) or is_operator(rows):
            return np.asarray(rows @ _factors.__wrapped__(k))[None]
        if is_dask(rows):
            import dask.array as da

            factors = da.random.default_rng(0).uniform(1, 2, k, chunks=rows.chunks[1:])
            return np.asarray((rows * factors).sum(axis=1))[None]
        # On our own threads: BLAS's would go on spinning, and slow the sweeps that follow.
        factors = _factors(width := max(2 * BLOCK_ENTRIES // m, 1024))

        def sums(j: int) -> list[Array]:
            return [product(np.asarray(rows[:, j : j + width], float), factors[: k - j])]

        return np.array(fold(sums, range(0, k, width), add))


@lru_cache(maxsize=4)
def _factors(count: int) -> Array:
    """Random, so that no pattern of edits cancels, and always the same."""
    return np.asarray(frozen(np.random.default_rng(0).uniform(1, 2, count)))
