"""Rows given by categorical codes: each outcome counts toward exactly one row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.inputs import Array


@dataclass(frozen=True, eq=False)
class CodedRows:
    """The m rows with ``A[codes[j], j] = values[j]``, which are finite, and zeros elsewhere."""

    codes: Any
    values: Array
    m: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.m, self.codes.size

    def toarray(self) -> Array:
        """The same rows, dense."""
        rows = np.zeros(self.shape)
        rows[self.codes, np.arange(self.codes.size)] = self.values
        return rows

    def tocsc(self) -> Any:
        """The same rows, sparse."""
        return coded_block([self], slice(None))


def coded_block(parts: list[CodedRows], span: slice) -> Any:
    """A run of outcomes of some stacked parts, as a sparse array. Nothing needs sorting."""
    from scipy.sparse import csc_array

    starts = np.cumsum([0, *(part.m for part in parts)])
    entries = np.stack([part.values[span] for part in parts], axis=1, dtype=np.float64)
    rows = np.stack([part.codes[span] for part in parts], axis=1, dtype=np.int32, casting="unsafe")
    rows += starts[:-1].astype(np.int32)
    columns = np.arange(0, rows.size + 1, len(parts), dtype=np.int32)
    return csc_array((entries.ravel(), rows.ravel(), columns), shape=(starts[-1], len(rows)))
