"""Collapse the rows that the targets cannot tell apart."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._base.inputs import Array
from ..tabular.categories import Categories, Codes

Positions = NDArray[np.intp]

# Combinations are counted in a table while it has at most this many slots for each row.
_SLOTS_PER_ROW = 4
# Heuristic: enough rows to tell a continuous column from one with many ties.
_SAMPLE = 4096


@dataclass(frozen=True, eq=False)
class Cells:
    """Row ``j`` lies in cell ``of_row[j]``. Row ``example[c]`` stands for cell ``c``."""

    of_row: Positions
    example: Positions

    def __len__(self) -> int:
        return len(self.example)

    def sums(self, values: Array | None) -> Array:
        """Add up a value for each row by cell. None counts the rows."""
        return np.bincount(self.of_row, values, len(self)).astype(np.float64, copy=False)

    def split_by(self, numbers: Sequence[Array]) -> Cells:
        """Smaller cells, in each of which every one of these vectors is constant."""
        varied = [x for x in numbers if (x != x[self.example][self.of_row]).any()]
        if not varied:
            return self
        n = len(self.of_row)
        samples = (x[:: n // _SAMPLE + 1] for x in varied)
        # Sorting a continuous column would cost more than the few ties save.
        if any(len(np.unique(sample)) > 0.5 * len(sample) for sample in samples):
            return Cells(np.arange(n), np.arange(n))
        keys: list[tuple[Codes, int]] = [(self.of_row, len(self))]
        for x in varied:
            distinct = np.unique(x)
            keys.append((distinct.searchsorted(x), len(distinct)))
        return crossed(keys, n)


def cells_of(columns: Iterable[Categories], n: int) -> Cells:
    """The combinations of these columns' levels that occur among n rows."""
    return crossed([(column.codes, len(column.levels)) for column in columns], n)


def crossed(keys: Iterable[tuple[Codes, int]], n: int) -> Cells:
    """The same for pairs of codes and a number of levels. Cells come in the codes' order."""
    key: Codes = np.zeros(n, np.uint8)
    slots = 1
    for codes, size in keys:
        if slots * size >= 2**62:
            cells = _occupied(key, slots)
            key, slots = cells.of_row, len(cells)
        slots *= size
        # Narrow integers make each pass over the rows several times faster.
        key = key.astype(np.min_scalar_type(-slots - 1), copy=False)
        key *= size
        np.add(key, codes, out=key, casting="unsafe")
    return _occupied(key, slots)


def _occupied(key: Codes, slots: int) -> Cells:
    if slots > _SLOTS_PER_ROW * len(key):
        _, example, of_row = np.unique(key, return_index=True, return_inverse=True)
        return Cells(of_row, example)
    key = key.astype(np.intp, copy=False)
    row = np.full(slots, -1)
    row[key] = np.arange(len(key))
    used = row >= 0
    if used.all():
        return Cells(key, row)
    return Cells((used.cumsum() - 1).take(key), row[used])
