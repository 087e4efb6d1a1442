"""What pandas, polars, Arrow and NumPy containers hold, found without importing them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, ValuesView
from typing import Any

import numpy as np

Labels = tuple[Hashable, ...]


class Crossed(Labels):
    """Labels that are tuples, with ``names`` for their levels. An unnamed level has None."""

    names: Labels

    @classmethod
    def of(cls, labels: Iterable[Hashable], names: Iterable[Hashable]) -> Crossed:
        crossed = cls(labels)
        crossed.names = tuple(names)
        return crossed

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and getattr(other, "names", self.names) == self.names

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


class ViewRows(Labels):
    """The labels of rows that a view has worked out, one from each of its quantities."""


def axis_labels(axis: Any) -> Labels:
    """The labels along an axis, with the names of a MultiIndex's levels."""
    return Crossed.of(axis, axis.names) if getattr(axis, "nlevels", 1) > 1 else tuple(axis)


def is_sparse(data: Any) -> bool:
    """Whether this is a SciPy sparse array."""
    return hasattr(type(data), "tocsc")


def is_dict(data: Any) -> bool:
    """Whether its keys are labels. SciPy's DOK arrays are dicts too, but keyed by position."""
    return isinstance(data, Mapping) and not is_sparse(data)


def index_of(data: Any) -> Any:
    """The pandas index of ``data``, if it has one."""
    return data.index if hasattr(type(data), "iloc") else None


def column_labels(data: Any) -> Labels | None:
    """The names in a frame, a dict of columns or a record array. None for anything else."""
    kind = type(data)
    if isinstance(data, np.ndarray):
        return data.dtype.names
    if is_dict(data):
        return tuple(data)
    if hasattr(kind, "collect"):
        raise TypeError(f"A {kind.__name__} holds no values yet. Call .collect() first.")
    if hasattr(kind, "column_names"):
        return tuple(data.column_names)
    is_table = hasattr(kind, "columns") and getattr(data, "ndim", 2) == 2
    return axis_labels(data.columns) if is_table else None


def columns_in(table: Any) -> list[Any]:
    """The columns that `column_labels` names, even where a name is repeated."""
    if hasattr(type(table), "column_names"):
        return list(table.columns)
    if hasattr(type(table), "items"):
        return [column for _, column in table.items()]
    return [table[label] for label in column_labels(table) or ()]


def arrow_dictionary(column: Any) -> Any:
    """The Arrow dictionary array that a column is or wraps, in one chunk. None if it is not one."""
    if hasattr(getattr(getattr(column, "dtype", None), "pyarrow_dtype", None), "index_type"):
        column = getattr(column, "array", column).__arrow_array__()
    if not (hasattr(type(column), "null_count") and hasattr(type(column), "type")):
        return None
    if not hasattr(column.type, "index_type"):
        return None
    return column.combine_chunks() if hasattr(column, "chunks") else column


def is_categorical(column: Any) -> bool:
    """Whether a column's type says that it holds labels, whatever they look like."""
    kind = type(getattr(column, "dtype", None)).__name__
    named = kind in ("CategoricalDtype", "Categorical", "Enum")
    return named or arrow_dictionary(column) is not None


def is_too_wide(column: Any) -> bool:
    """Whether it holds polars' 128-bit integers, for which NumPy has no type."""
    return type(getattr(column, "dtype", None)).__name__ in ("Int128", "UInt128")


def as_numpy(data: Any) -> Any:
    """``np.asarray``, except that a missing entry never comes back as a value."""
    if type(data) in (np.ndarray, list, float, int):
        return np.asarray(data)
    if hasattr(type(data), "filled"):
        return data.astype(float).filled(np.nan)
    if (coded := arrow_dictionary(data)) is not None:
        data = coded.dictionary_decode()
    if is_too_wide(data):
        data = data.cast(float)
    elif hasattr(type(data), "get_columns") and any(map(is_too_wide, data)):
        return np.column_stack([as_numpy(column) for column in data])
    if isinstance(data, ValuesView):
        data = list(data)
    return np.asarray(data.as_py() if hasattr(type(data), "as_py") else data)
