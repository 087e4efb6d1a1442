"""Turn data as users hold it into checked arrays."""

from __future__ import annotations

import math
import numbers
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .containers import Labels, as_numpy, column_labels, columns_in, index_of, is_sparse
from .labels import common_index

# Always float64, which NumPy's annotations lose track of.
Array = NDArray[Any]
Mask = NDArray[np.bool_]

EPS = float(np.finfo(np.float64).eps)
# Added to a square that may be zero. Its inverse times any rounding error is still a float.
TINY = 1e-280
# Tables up to this many entries (2 MB) are copied; larger ones are read in place.
BLOCK_ENTRIES = 2**18


def is_dask(data: Any) -> bool:
    """Whether this is a Dask array, without importing Dask."""
    return hasattr(type(data), "numblocks")


def is_operator(data: Any) -> bool:
    """Whether this is a SciPy LinearOperator, without importing SciPy."""
    return hasattr(type(data), "rmatvec")


def is_function(data: Any) -> bool:
    """Whether this is a function of x. A LinearOperator can be called too, but is a table."""
    return callable(data) and not is_operator(data)


def frozen(array: Any) -> Any:
    """Mark an array that we own as read-only."""
    if isinstance(array, np.ndarray):
        array.setflags(write=False)
    return array


def as_real(data: Any, what: str) -> NDArray[Any]:
    """View any container as a real array of any width. Missing values become NaN."""
    if type(data) is np.ndarray and data.dtype.kind in "fiub":
        return data
    if isinstance(data, list | tuple):
        if data and index_of(data[0]) is not None:
            common_index(data, what)
    elif not isinstance(data, float | int) and (labels := column_labels(data)):
        if not _converts_whole(data):
            return _by_column(data, labels, what)
    try:
        array = as_numpy(data)
    except ValueError as error:
        raise ValueError(f"{what} has rows of unequal length; make it rectangular.") from error
    if array.dtype.kind in "fiub":
        return array
    if array.dtype.kind == "O":
        kinds = set(map(type, array.flat))
        absent = {kind for kind in kinds if kind.__name__ in ("NoneType", "NAType")}
        if np.timedelta64 not in kinds and all(
            issubclass(kind, numbers.Number | np.bool_) for kind in kinds - absent
        ):
            if absent:
                missing = np.reshape([type(item) in absent for item in array.flat], array.shape)
                array = np.where(missing, np.nan, array)
            return array.astype(np.float64)
    example = next((x for x in array.flat if not isinstance(x, numbers.Real)), array.dtype)
    raise TypeError(
        f"{what} must hold real numbers, but holds {example!r}. Convert text and dates to "
        "numbers, and categories to indicators such as (column == level)."
    )


def _converts_whole(table: Any) -> bool:
    """Whether it is a frame of plain numbers, which can often be viewed in place."""
    if hasattr(type(table), "get_columns"):
        types = set(table.dtypes)
        return len(types) == 1 and all(one.is_float() or one.is_integer() for one in types)
    if index_of(table) is None:
        return False
    kinds = {dtype.kind if isinstance(dtype, np.dtype) else "O" for dtype in set(table.dtypes)}
    return kinds <= set("fiu") or kinds == {"b"}


def _by_column(table: Any, labels: Labels, what: str) -> NDArray[Any]:
    """Converting a whole table would turn its dates, and some of its nulls, into numbers."""
    given = columns_in(table)
    common_index(given, what)
    columns = [
        as_real(column, f"{what}, column {label!r},")
        for label, column in zip(labels, given, strict=True)
    ]
    for label, column in zip(labels, columns, strict=True):
        if column.ndim != 1:
            raise TypeError(
                f"{what} is read as named columns, but {label!r} has shape {column.shape}. Give "
                "a list or a Series for one number per outcome."
            )
        if len(column) != len(columns[0]):
            raise ValueError(
                f"{what} has {len(columns[0])} values in column {labels[0]!r} but {len(column)} "
                f"in {label!r}."
            )
    return np.stack(columns).T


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
    if is_operator(data):
        from .linear_operators import CheckedOperator

        if np.dtype(data.dtype).kind not in "fiub":
            raise TypeError(f"{what} must hold real numbers, not {data.dtype}.")
        data = CheckedOperator(data, what)
        if math.prod(data.shape) > BLOCK_ENTRIES:
            return data
        data = data.toarray()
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
            from scipy import sparse

            # Arithmetic on the older sparse matrices gives np.matrix, whose * is a product.
            old = isinstance(data, sparse.spmatrix)
            return getattr(sparse, f"{data.format}_array")(data) if old else data
        data = data.toarray()
    array = as_real(data, what)
    if array.size <= BLOCK_ENTRIES:
        return frozen(np.array(array, dtype=np.float64, order=order))
    return frozen(array.view())


def check_finite_rows(rows: Any, what: str, sums: Any = None) -> None:
    """Refuse NaN and inf in an (m, k) table, without a temporary of its size.

    ``sums`` is any positively weighted sum of each row, if one is at hand.
    """
    # Operators and codes were checked when they were made.
    if is_operator(rows) or getattr(rows, "dtype", np.dtype(int)).kind != "f":
        return
    if type(rows) is np.ndarray and rows.size <= BLOCK_ENTRIES and np.isfinite(rows).all():
        return
    if sums is None:
        with np.errstate(all="ignore"):
            sums = np.einsum("ij->i", rows) if isinstance(rows, np.ndarray) else rows.sum(axis=1)
    # A sum that is not finite only marks a suspect: finite entries can overflow.
    for index in np.flatnonzero(~np.isfinite(np.asarray(sums))):
        row = rows.tocsr()[[index]].toarray()[0] if is_sparse(rows) else rows[index]
        as_floats(row, f"{what}, row {index}," if rows.shape[0] > 1 else what)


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
