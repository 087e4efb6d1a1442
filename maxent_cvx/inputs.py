"""Turn data as users hold it into checked arrays."""

from __future__ import annotations

import math
import numbers
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .threads import fold, product

# Always float64, which NumPy's annotations lose track of.
Array = NDArray[Any]
Mask = NDArray[np.bool_]

EPS = float(np.finfo(np.float64).eps)
# Tables up to this many entries (2 MB) are copied; larger ones are read in place.
BLOCK_ENTRIES = 2**18


def is_sparse(data: Any) -> bool:
    """Whether this is a SciPy sparse array, without importing SciPy."""
    return hasattr(type(data), "tocsc")


def is_dask(data: Any) -> bool:
    """Whether this is a Dask array, without importing Dask."""
    return hasattr(type(data), "numblocks")


def frozen(array: Any) -> Any:
    """Mark an array that we own as read-only."""
    if isinstance(array, np.ndarray):
        array.setflags(write=False)
    return array


def as_real(data: Any, what: str) -> NDArray[Any]:
    """View ``data`` as a real array of any width. Missing values become NaN."""
    if type(data) is not np.ndarray and hasattr(type(data), "filled"):
        data = data.astype(float).filled(np.nan)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{what} has rows of unequal length; make it rectangular.") from error
    if array.dtype.kind in "fiub":
        return array
    if array.dtype.kind == "O":
        kinds = set(map(type, array.flat))
        absent = {kind for kind in kinds if kind.__name__ in ("NoneType", "NAType")}
        if all(issubclass(kind, numbers.Number | np.bool_) for kind in kinds - absent):
            if absent:
                missing = np.reshape([type(item) in absent for item in array.flat], array.shape)
                array = np.where(missing, np.nan, array)
            return array.astype(np.float64)
    example = next((x for x in array.flat if not isinstance(x, numbers.Real)), array.dtype)
    raise TypeError(
        f"{what} must hold real numbers, but holds {example!r}. Convert text and dates to "
        "numbers, and categories to indicators such as (column == level)."
    )


def as_floats(data: Any, what: str, *, allow: float | None = None) -> Array:
    """Copy ``data`` to float64. Of the values that are not finite, only ``allow`` may occur."""
    array = np.array(as_real(data, what), dtype=np.float64)
    good = np.isfinite(array)
    if not good.all():
        bad = np.flatnonzero(~good & (array != allow))
        if bad.size:
            place = f" at position {bad[0]} ({bad.size} in all)" if array.ndim else ""
            raise ValueError(
                f"{what} holds {array.flat[bad[0]]}{place}. Every value must be finite: "
                "fill in or remove the missing and infinite ones."
            )
    return array


def as_table(data: Any, what: str, order: Literal["C", "F"] = "C") -> Any:
    """Take a vector or matrix of outcomes. Only a small one is copied, in the given order."""
    if is_sparse(data) or is_dask(data):
        if data.dtype.kind not in "fiub":
            raise TypeError(f"{what} must hold real numbers, not {data.dtype}.")
        if is_dask(data):
            if any(math.isnan(size) for size in data.shape):
                raise ValueError(f"{what} has chunks of unknown size; call compute_chunk_sizes().")
            if is_sparse(data._meta) or hasattr(data._meta, "filled"):
                raise TypeError(
                    f"{what} is a Dask array of {type(data._meta).__name__} chunks. Pass sparse "
                    "data as one SciPy array, and fill in or remove masked values."
                )
            return data
        if math.prod(data.shape) > BLOCK_ENTRIES and data.ndim == 2:
            return data
        data = data.toarray()
    array = as_real(data, what)
    if array.size <= BLOCK_ENTRIES:
        return frozen(np.array(array, dtype=np.float64, order=order))
    return frozen(array.view())


def check_finite_rows(rows: Any, what: str) -> None:
    """Refuse NaN and inf in an (m, k) table, without a temporary of its size."""
    if rows.dtype.kind != "f":
        return
    if type(rows) is np.ndarray and rows.size <= BLOCK_ENTRIES and np.isfinite(rows).all():
        return
    with np.errstate(all="ignore"):
        sums = _row_sums(rows) if isinstance(rows, np.ndarray) else rows.sum(axis=1)
    # A sum that is not finite only marks a suspect: finite entries can overflow.
    for index in np.flatnonzero(~np.isfinite(np.asarray(sums))):
        row = rows.tocsr()[[index]].toarray()[0] if is_sparse(rows) else rows[index]
        as_floats(row, f"{what}, row {index}," if rows.shape[0] > 1 else what)


def _row_sums(rows: Array) -> Array:
    """On our own threads: BLAS's would go on spinning, and slow the sweeps that follow."""
    m, k = rows.shape
    width = max(4 * BLOCK_ENTRIES // m, 1024)
    ones = np.ones(width, rows.dtype)
    starts = range(0, k, width)
    return fold(lambda j: product(rows[:, j : j + width], ones[: k - j]), starts, np.add)


def positive_number(value: Any, what: str, *, allow_zero: bool = False) -> float:
    """Check one finite, positive setting such as sigma."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{what} must be one number, not {value!r}.")
    number = float(value)
    if not (0 < number < math.inf or (allow_zero and number == 0)):
        sign = "at least zero" if allow_zero else "positive"
        raise ValueError(f"{what} must be finite and {sign}, not {number:g}.")
    return number


def index_of(data: Any) -> Any:
    """The pandas index of ``data``, if it has one."""
    return data.index if hasattr(type(data), "iloc") else None


def shared_index(first: Any, second: Any, what: str) -> Any:
    """Refuse two pandas indexes that list the same outcomes in different orders."""
    if first is None or second is None:
        return second if first is None else first
    if len(first) == len(second) and not first.equals(second) and first.isin(second).all():
        raise ValueError(
            f"{what} lists the same index labels as the other inputs, in another order. "
            "Outcomes are matched by position: reindex it, or pass .to_numpy() if the "
            "positions are right."
        )
    return first


def in_label_order(target: Any, labels: Sequence[Hashable] | None, what: str) -> Any:
    """Order a dict or Series of targets like the columns that they name."""
    index = index_of(target)
    if index is None and not isinstance(target, Mapping):
        return target
    if labels is None:
        if index is None:
            raise TypeError(f"{what} is a dict, but the values have no column names to match.")
        return target
    keys = list(target.keys())
    if keys == list(labels):
        return [value for _, value in target.items()]
    if len(keys) == len(labels) == len(set(keys)) and set(keys) == set(labels):
        return [target[label] for label in labels]
    if index is not None and keys == list(range(len(labels))):
        return target
    raise ValueError(
        f"{what} is labelled {keys}, but the columns are {list(labels)}. Give one target for "
        "each column, or a plain list in column order."
    )
