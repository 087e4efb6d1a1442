"""Columns of labels as integer codes."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from .._base.containers import arrow_dictionary, is_too_wide
from .._base.labels import listing as listing
from .._base.labels import plain as plain

Codes = NDArray[np.integer[Any]]

# Integers that span fewer values than this are their own codes, which saves hashing them.
_NARROW_SPAN = 256
# Heuristic: the rows read to see whether a column repeats a few label objects.
_SAMPLE = 4096
# Heuristic: hashing addresses pays in a column this long, whose sample has this few objects.
_LONG_COLUMN, _FEW_OBJECTS = 8 * _SAMPLE, _SAMPLE // 8


@dataclass(frozen=True, eq=False)
class Categories:
    """Row ``j`` has the label ``levels[codes[j]]``. The level None stands for missing values.

    Attributes
    ----------
    codes : ndarray of integers, possibly narrow ones
    ordered : bool
        Whether the order of the levels is the user's own.
    """

    codes: Codes
    levels: tuple[Hashable, ...]
    ordered: bool = False

    @cached_property
    def counts(self) -> NDArray[np.intp]:
        """The number of rows at each level."""
        return np.bincount(self.codes, minlength=len(self.levels))

    def tidied(self) -> Categories:
        """Only the levels that occur, sorted unless ``ordered``, with None last."""
        used = np.flatnonzero(self.counts).tolist()
        order = [i for i in used if self.levels[i] is not None]
        if not self.ordered:
            # Labels of mixed types have no order.
            with contextlib.suppress(TypeError):
                order = sorted(order, key=self.levels.__getitem__)  # type: ignore[arg-type]
        recode = np.full(len(self.levels), len(order))
        recode[order] = np.arange(len(order))
        levels = tuple(self.levels[i] for i in order) + (None,) * (len(order) < len(used))
        return Categories(recode.take(self.codes), levels, self.ordered)


def encoded(values: Any) -> Categories:
    """Code a column as cheaply as its type allows. Levels may be unused and in any order."""
    if isinstance(array := unwrapped(values), np.ndarray) and array.dtype.kind in "iub":
        return _from_numpy(np.asarray(array))
    if (coded := arrow_dictionary(values)) is not None:
        return _from_arrow_dictionary(coded)
    if nw.dependencies.is_pandas_series(values):
        return _from_pandas(values)
    if hasattr(type(values), "factorize"):
        return _from_pandas(nw.dependencies.get_pandas().Series(values))
    series = nw.from_native(values, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        listed = hasattr(values, "to_pylist")
        return _from_objects(values.to_pylist()) if listed else _from_numpy(np.asarray(values))
    if series.implementation.is_polars() and series.dtype in (nw.String, nw.Categorical, nw.Enum):
        return _from_polars_text(values)
    numeric = series.dtype.is_numeric() or series.dtype == nw.Boolean
    if numeric and not is_too_wide(values) and not series.null_count():
        return _from_numpy(series.to_numpy())
    return _from_objects(series.to_list())


def unwrapped(values: Any) -> Any:
    """The array inside a pandas Series of NumPy numbers, which is far cheaper to read."""
    if nw.dependencies.is_pandas_series(values):
        array = values.values
        if isinstance(array, np.ndarray) and array.dtype.kind in "fiub":
            return array
    return values


def _from_numpy(array: NDArray[Any]) -> Categories:
    if array.dtype.kind == "b":
        return Categories(array.view(np.uint8), (False, True))
    if array.dtype.kind == "O":
        return _from_objects(array.tolist())
    if whole := array.dtype.kind in "iu":
        least, most = int(array.min()), int(array.max())
        if most - least < _NARROW_SPAN:
            return Categories((array - least).astype(np.uint8), tuple(range(least, most + 1)))
    levels, codes = np.unique(array, return_inverse=True)
    return Categories(codes, tuple(levels.tolist() if whole else map(plain, levels)))


def _from_objects(labels: list[Any]) -> Categories:
    code_of = {label: code for code, label in enumerate(dict.fromkeys(labels))}
    codes = np.fromiter(map(code_of.__getitem__, labels), np.intp, len(labels))
    return Categories(codes, tuple(map(plain, code_of)))


def _from_arrow_dictionary(array: Any) -> Categories:
    # A dictionary may repeat a label, or hold a null of its own.
    entries = _from_objects([*array.dictionary.to_pylist(), None])
    places = array.indices.cast("int64").fill_null(len(array.dictionary)).to_numpy()
    return Categories(entries.codes.take(places), entries.levels, array.type.ordered)


def _from_pandas(series: Any) -> Categories:
    ordered = series.dtype.name == "category"
    if ordered:
        codes, levels = series.array.codes, series.array.categories
    elif series.dtype == object and len(series) > _LONG_COLUMN:
        codes, levels = _factorized_by_address(series)
    else:
        codes, levels = series.factorize()
    labels = tuple(map(plain, levels.tolist()))
    if codes.min() < 0:
        return Categories(
            np.where(codes < 0, np.intp(len(labels)), codes), (*labels, None), ordered
        )
    return Categories(codes, labels, ordered)


def _factorized_by_address(series: Any) -> tuple[Codes, Any]:
    """Rows mostly share a few label objects, whose addresses hash far faster than their text."""
    addresses = np.frombuffer(series.to_numpy().tobytes(), np.intp)
    if len(np.unique(addresses[:_SAMPLE])) > _FEW_OBJECTS:
        return series.factorize()
    objects, distinct = nw.get_native_namespace(series).factorize(addresses, size_hint=_SAMPLE)
    example = np.empty(len(distinct), np.intp)
    example[objects] = np.arange(len(objects))
    codes, levels = series.iloc[example].factorize()
    return codes.astype(np.min_scalar_type(-len(levels) - 1)).take(objects), levels


def _from_polars_text(series: Any) -> Categories:
    polars = nw.get_native_namespace(series)
    ordered = series.dtype == polars.Enum
    if series.dtype == polars.String:
        series = series.cast(polars.Categorical)
    used = series.unique().drop_nulls()
    numbers = used.to_physical().to_numpy()
    order = numbers.argsort()
    # Categoricals share one pool of numbers, so a column's own need not start at zero.
    missing = int(numbers.max(initial=0)) + 1
    recode = np.full(missing + 1, len(used), np.min_scalar_type(len(used)))
    recode[numbers[order]] = np.arange(len(used))
    codes = recode.take(series.to_physical().fill_null(missing).to_numpy())
    return Categories(codes, (*used.gather(order).to_list(), None), ordered)
