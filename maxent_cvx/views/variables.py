"""The quantities that a view is about, and the numbers that are given for each."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._base.containers import column_labels
from .._base.inputs import Array, as_floats, as_real, frozen
from .._base.labels import in_label_order, table_index
from .._results.posterior import outcome_values


@dataclass(frozen=True, eq=False)
class Variables:
    """One or more quantities, each with a value in every scenario: ``rows`` has shape (m, k).

    ``labels`` are a table's column names, or the name of a Series.
    """

    rows: Array
    labels: tuple[Hashable, ...] | None
    index: Any
    scalar: bool

    @classmethod
    def read(cls, values: Any, what: str) -> Variables:
        """Copy a vector, or a table with one row per scenario."""
        table = outcome_values(values, what)
        labels = column_labels(values)
        if table.ndim == 1:
            name = getattr(values, "name", None)
            labels = None if name is None or name == "" else (name,)
        rows = frozen(np.ascontiguousarray(np.atleast_2d(table.T)))
        return cls(rows, labels, table_index(values, what), table.ndim == 1)

    @classmethod
    def single(cls, values: Any, what: str) -> Variables:
        """Copy exactly one quantity."""
        found = cls.read(values, what)
        if len(found.rows) > 1:
            raise ValueError(
                f"{what} must have one value per scenario, but has shape {found.rows.T.shape}. "
                "State one view for each column."
            )
        return replace(found, scalar=True)

    @cached_property
    def _distinct(self) -> bool:
        return len(set(map(str, self.labels or ()))) == len(self.rows)

    def label(self, word: str, position: int) -> str:
        """The name of one quantity's row, which no other quantity's shares."""
        if self.scalar:
            return word
        return f"{word} of {self.labels[position] if self.labels and self._distinct else position}"

    def each(self, numbers: Any, what: str, *, finite: bool = True) -> Array:
        """One number for each quantity, matched by label if the numbers have labels."""
        # Columns without names are labelled by their positions, as pandas would label them.
        numbers = in_label_order(numbers, self.labels or range(len(self.rows)), what)
        read = as_floats if finite else as_real
        array = np.array(read(numbers, what), dtype=np.float64)
        if array.shape not in ((), self.rows.shape[:1]):
            raise ValueError(
                f"{what} has shape {array.shape}, but the values have {len(self.rows)} column(s). "
                "Give one number, or one for each."
            )
        return frozen(np.full(len(self.rows), array))
