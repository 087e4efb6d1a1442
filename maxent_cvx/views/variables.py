"""The quantities that a view is about, and the numbers that are given for each."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..inputs import Array, as_floats, as_real, frozen, in_label_order, index_of
from ..posterior import outcome_values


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
        if table.ndim == 1:
            name = getattr(values, "name", None)
            labels = None if name is None or name == "" else (name,)
        else:
            # An Arrow table's `columns` are its data.
            names = values.column_names if hasattr(type(values), "column_names") else None
            labels = tuple(names or getattr(values, "columns", ())) or None
        rows = frozen(np.ascontiguousarray(np.atleast_2d(table.T)))
        return cls(rows, labels, index_of(values), table.ndim == 1)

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
        if isinstance(numbers, Mapping) or index_of(numbers) is not None:
            numbers = self._by_label(numbers, what)
        read = as_floats if finite else as_real
        array = np.array(read(numbers, what), dtype=np.float64)
        if array.shape not in ((), self.rows.shape[:1]):
            raise ValueError(
                f"{what} has shape {array.shape}, but the values have {len(self.rows)} column(s). "
                "Give one number, or one for each."
            )
        return frozen(np.full(len(self.rows), array))

    def _by_label(self, numbers: Any, what: str) -> Any:
        """Columns without names are labelled by their positions, as pandas would label them."""
        keys, labels = list(numbers.keys()), list(self.labels or range(len(self.rows)))
        # An index of 0, 1, ... is no label, unless the columns are numbered in another way.
        unlabelled = index_of(numbers) is not None and keys == list(range(len(keys)))
        if unlabelled and all(isinstance(label, str) for label in labels):
            return numbers
        if keys != labels and (len(set(keys)) != len(labels) or set(keys) != set(labels)):
            columns = f"the columns are {labels}" if self.labels else "the values have no names"
            raise ValueError(
                f"{what} is labelled {keys}, but {columns}. Give one number for each column's "
                "name, or a plain list in column order."
            )
        return in_label_order(numbers, labels, what)
