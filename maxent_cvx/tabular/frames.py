"""Read checked columns from pandas, polars and Arrow frames, and hand results back in kind."""

from __future__ import annotations

import copy
import difflib
from collections.abc import Hashable, Iterable, Mapping, Set, ValuesView
from typing import Any

import narwhals as nw
import numpy as np

from .._base.containers import column_labels, index_of, is_categorical
from .._base.inputs import Array, as_real
from .._base.labels import shared_index
from .categories import Categories, encoded, listing, unwrapped


class Frame:
    """A data frame, or a dict of columns, as it was when given.

    Each reader takes a column's name or a vector with one entry per row, and ``role``, the word
    that errors use for it. If the data have no row labels, those of any ``vectors`` given with
    them stand in, and later vectors must agree.

    Examples
    --------
    >>> frame = Frame({"age": [30, 41, 52], "sex": ["m", "f", "m"]})
    >>> frame.numeric("age")
    array([30., 41., 52.])
    >>> sex = frame.categorical("sex")
    >>> sex.levels, sex.codes.tolist()
    (('f', 'm'), [1, 0, 1])
    """

    def __init__(self, data: Any, *vectors: Any) -> None:
        self.index = index_of(data)
        self._read: dict[Hashable, Any] = {}
        if isinstance(data, np.ndarray) and (fields := column_labels(data)):
            data = {name: data[name] for name in map(str, fields)}
        if isinstance(data, Mapping):
            self._data: Any = {
                name: _copied(_vector(data[name], f"Column {name!r}")) for name in data
            }
            sizes = {name: len(column) for name, column in self._data.items()}
            if len(set(sizes.values())) > 1:
                raise ValueError(f"The columns differ in length: {sizes}.")
            for name, column in data.items():
                self.index = shared_index(self.index, index_of(column), f"Column {name!r}")
            self.columns, self._size = tuple(sizes), max(sizes.values(), default=0)
        elif nw.dependencies.is_pandas_dataframe(data):
            # From version 3, pandas itself copies a column when the caller writes to it.
            self._data = data.copy(deep=nw.dependencies.get_pandas().__version__.startswith("2."))
            self.columns, self._size = tuple(data.columns.tolist()), len(data)
        else:
            if type(data).__name__ == "RecordBatch":
                data = nw.dependencies.get_pyarrow().table(data)
            frame = nw.from_native(data, pass_through=True)
            if not isinstance(frame, nw.DataFrame):
                hint = " Call .collect() first." * isinstance(frame, nw.LazyFrame)
                raise TypeError(
                    "The data must be a pandas, polars or Arrow frame, or a dict of columns, not "
                    f"a {type(data).__name__}.{hint}"
                )
            self._data = frame.clone().to_native()
            self.columns, self._size = tuple(frame.columns), len(frame)
        if not self._size:
            raise ValueError("The data have no rows.")
        self._labels = self.index
        for vector in vectors:
            if (index := index_of(vector)) is not None and len(index) == len(self):
                self.check_rows(index, what := self.describe(vector, "The Series"))
                self._labels = shared_index(self._labels, index, what)

    def __len__(self) -> int:
        return self._size

    def describe(self, column: Any, role: str = "Column") -> str:
        """How an error refers to this column or vector."""
        name = name_of(column)
        return role if name is None else f"{role} {name!r}"

    def column(self, column: Any, role: str = "Column") -> Any:
        """The values as the user holds them, checked only for length and order."""
        if is_name(column):
            if column not in self._read:
                self._check_name(column, role)
                self._read[column] = self._data[column]
            return self._read[column]
        what = self.describe(column, role)
        values = _vector(column, what)
        if len(values) != self._size:
            raise ValueError(
                f"{what} has {len(values)} entries, but the data have {len(self)} rows."
            )
        self.check_rows(index_of(values), what)
        return values

    def check_rows(self, index: Any, what: str) -> None:
        """Refuse a pandas index that shows its rows to be other than ours, or in another order."""
        if index is None:
            return
        shared_index(self._labels, index, what)
        if self._labels is not None and index.equals(self._labels):
            return
        # Rows with no labels of their own may still have the index's as a column.
        for name in filter(self.columns.__contains__, index.names):
            ours, theirs = encoded(self.column(name)), encoded(index.get_level_values(name))
            places = {level: code for code, level in enumerate(ours.levels)}
            codes = np.array([places.get(level, -1) for level in theirs.levels])[theirs.codes]
            if (differs := codes != ours.codes).any():
                raise ValueError(
                    f"{what} is indexed by {name!r}, but not as that column of the data runs: "
                    f"they first differ {self.place(differs.argmax())}. Reindex it by the column, "
                    "or pass .to_numpy() if the positions are right."
                )

    def is_numeric(self, column: Any, role: str = "Column") -> bool:
        """Whether it holds numbers or booleans, as opposed to text, dates or categoricals."""
        values = self.column(column, role)
        if isinstance(array := unwrapped(values), np.ndarray) and array.dtype.kind in "fiub":
            return True
        if is_categorical(values):
            return False
        series = nw.from_native(values, series_only=True, pass_through=True)
        if isinstance(series, nw.Series) and series.dtype not in (nw.Object, nw.Unknown):
            return series.dtype.is_numeric() or series.dtype == nw.Boolean
        try:
            as_real(values, role)
        except TypeError:
            return False
        return True

    def is_categorical(self, column: Any) -> bool:
        """Whether its type says that it holds labels, whatever they look like."""
        return is_categorical(self.column(column))

    def numeric(self, column: Any, role: str = "Column", *, rows: Any = None) -> Array:
        """Finite float64 values, in a new array.

        With the mask ``rows``, only those need be finite, and the others come back as zero.
        """
        what, values = self.describe(column, role), self.column(column, role)
        try:
            array = np.array(as_real(unwrapped(values), what), dtype=np.float64)
        except TypeError:
            raise TypeError(_not_numbers(what, encoded(values))) from None
        if rows is not None:
            array[~rows] = 0.0
        if not np.isfinite(array).all():
            missing = np.isnan(array)
            bad, kind = (missing, "missing") if missing.any() else (np.isinf(array), "infinite")
            raise ValueError(
                f"{what} has {bad.sum()} {kind} value(s), the first {self.place(bad.argmax())}. "
                "Fill them in, or remove those rows."
            )
        return array

    def outcome(self, column: Any, rows: Any) -> Array:
        """`numeric`, for a column that is first named after the fit."""
        if is_name(column):
            remedy = " If it was added after the fit, pass its values instead of its name."
            self._check_name(column, "Outcome", remedy)
        return self.numeric(column, "Outcome", rows=rows)

    def categorical(self, column: Any, role: str = "Column") -> Categories:
        """Codes for the levels that occur, in a categorical's own order or else sorted."""
        found = encoded(self.column(column, role)).tidied()
        if found.levels[-1] is None:
            first = (found.codes == len(found.levels) - 1).argmax()
            raise ValueError(
                f"{self.describe(column, role)} has {found.counts[-1]} missing value(s), the first "
                f"{self.place(first)}. Give them a level of their own, or remove those rows."
            )
        return found

    def base_weights(self, column: Any, role: str = "Base weight") -> Array:
        """Weights that are not negative and not all zero. None gives ones."""
        if column is None:
            return np.ones(self._size)
        weights, what = self.numeric(column, role), self.describe(column, role)
        if weights.min() < 0:
            negative = weights < 0
            raise ValueError(
                f"{what} has {negative.sum()} negative value(s), the first "
                f"({weights[negative.argmax()]:g}) {self.place(negative.argmax())}. Weights must "
                "be zero or more."
            )
        if not weights.any():
            raise ValueError(f"{what} is zero in every row. Give some row a positive weight.")
        return weights

    def place(self, position: Any) -> str:
        """Where a row is, in words."""
        if self.index is None:
            return f"in row {position}"
        return f"at index {self.index[position : position + 1].tolist()[0]!r}"

    def series(self, values: Array, name: str) -> Any:
        """A copy of one value per row: a Series like the input's, or an array for a dict."""
        if isinstance(self._data, dict):
            return values.copy()
        if nw.dependencies.is_pandas_dataframe(self._data):
            return nw.dependencies.get_pandas().Series(values, self.index, name=name, copy=True)
        backend = nw.get_native_namespace(self._data)
        return nw.new_series(name, values.copy(), backend=backend).to_native()

    def table(self, columns: Mapping[Any, Array]) -> Any:
        """Several such vectors: a frame like the input's, or an (n, columns) array for a dict."""
        if isinstance(self._data, dict):
            return np.column_stack(list(columns.values()))
        if nw.dependencies.is_pandas_dataframe(self._data):
            return nw.dependencies.get_pandas().DataFrame(columns, self.index)
        return nw.from_dict(columns, backend=nw.get_native_namespace(self._data)).to_native()

    def _check_name(self, name: Hashable, role: str, remedy: str = "") -> None:
        if (count := self.columns.count(name)) > 1:
            raise ValueError(f"{role} {name!r} names {count} columns of the data. Rename them.")
        if not count:
            near = difflib.get_close_matches(str(name), list(map(str, self.columns)), n=1)
            hint = f"Did you mean {near[0]!r}?" if near else f"They have {listing(self.columns)}."
            raise ValueError(f"{role} {name!r} is not in the data. {hint}{remedy}")


def is_name(column: Any) -> bool:
    """Whether this names a column, as opposed to holding its values."""
    return isinstance(column, str | tuple) or not hasattr(column, "__len__")


def name_of(column: Any) -> Hashable:
    """The name given, or a Series' own name, or None."""
    return column if is_name(column) else getattr(column, "name", None) or None


def _copied(column: Any) -> Any:
    # copy.copy would leave a pandas array sharing its memory.
    return column.copy() if hasattr(column, "copy") else copy.copy(column)


def _vector(values: Any, what: str) -> Any:
    if isinstance(values, Mapping | Set | str):
        raise TypeError(
            f"{what} is a {type(values).__name__}. Give one value per row, as a list or a Series."
        )
    if isinstance(values, list | tuple | range | ValuesView):
        # Without this NumPy would turn numbers and NaN among text into text.
        textual = any(isinstance(value, str) for value in values)
        values = np.array(list(values), dtype=object if textual else None)
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    if not isinstance(values, Iterable) or len(getattr(values, "shape", (0,))) != 1:
        raise ValueError(f"{what} must hold one value per row, but has shape {np.shape(values)}.")
    return values


def _not_numbers(what: str, found: Categories) -> str:
    levels = [level for level in found.tidied().levels if level is not None]
    words = [level for level in levels if not reads_as_number(level)]
    if not words:
        return (
            f"{what} holds numbers stored as text, such as {levels[0]!r}. Convert it first, as "
            "with pd.to_numeric or .cast(pl.Float64)."
        )
    return (
        f"{what} must hold numbers, but holds {listing(words)}. Convert text and dates to "
        "numbers, or use an indicator such as (column == level)."
    )


def reads_as_number(level: Any) -> bool:
    """Whether a label is a number, even one stored as text."""
    try:
        float(level)
    except (TypeError, ValueError):
        return False
    return True
