"""Expectations under the unknown distribution, and their algebra."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._base.borrowed import Borrowed, borrow
from .._base.containers import column_labels, is_sparse
from .._base.inputs import Array, as_floats, as_real, as_table, is_dask, is_function, is_operator
from .._base.labels import in_label_order, label_order, shared_index, table_index
from .constraints import Constraint


@dataclass(frozen=True, eq=False)
class Moment:
    """The expectation of one or more features. Build it with `mean`, `probability` or `total`.

    Add, subtract and scale moments, then compare with ``==``, ``<=``, ``>=`` or `between`.

    Attributes
    ----------
    rows : array of shape (m, k), or callable
        The features of each outcome, or a function of x for a continuous problem.
    scalar : bool
        Whether results for it are plain numbers.
    cells : tuple of int
        The shape of values with three or more axes, which make up one row.
    """

    rows: Any
    scalar: bool = True
    labels: tuple[Hashable, ...] | None = None
    index: Any = None
    offset: Array | float = 0.0
    borrowed: tuple[Borrowed, ...] = ()
    total: bool = False
    cells: tuple[int, ...] = ()

    # Make NumPy and pandas hand `array == moment` to us.
    __array_ufunc__ = None
    __pandas_priority__ = 5000

    def between(self, lower: Any, upper: Any) -> Constraint:
        """Keep the moment in ``[lower, upper]``. An infinite end leaves that side open."""
        return self._bounded(
            self._per_row(lower, "The lower bound"),
            self._per_row(upper, "The upper bound"),
        )

    def __eq__(self, other: object) -> Constraint:  # type: ignore[override]
        moment, target = self._against(other)
        return moment._bounded(target, target)

    def __le__(self, other: Any) -> Constraint:
        moment, target = self._against(other)
        return moment._bounded(np.full_like(target, -np.inf), target)

    def __ge__(self, other: Any) -> Constraint:
        moment, target = self._against(other)
        return moment._bounded(target, np.full_like(target, np.inf))

    def __lt__(self, other: Any) -> Constraint:
        raise TypeError("A moment takes ==, <= or >=: with <, > or != no nearest w need exist.")

    __gt__ = __lt__
    __ne__ = __lt__  # type: ignore[assignment]

    def __add__(self, other: Any) -> Moment:
        if not isinstance(other, Moment):
            return replace(self, offset=self.offset + self._finite(other, "The added constant"))
        if is_function(self.rows) != is_function(other.rows):
            raise TypeError("Cannot combine the mean of a function with the mean of an array.")
        if self.total != other.total:
            raise TypeError("Cannot combine a mean with a total: a problem takes one or the other.")
        if self.cells and other.cells and self.cells != other.cells:
            raise ValueError(f"Cannot combine values of shapes {self.cells} and {other.cells}.")
        rows: Any
        labels = None
        if is_function(self.rows):
            rows = _Sum(self.rows, other.rows)
        else:
            (m, k), (other_m, other_k) = self.rows.shape, other.rows.shape
            if k != other_k or (m != other_m and 1 not in (m, other_m)):
                raise ValueError(
                    f"Cannot combine {m} moments of {k} outcomes with {other_m} of {other_k}."
                )
            if m == other_m > 1 and self.labels and other.labels:
                other = reordered(other, self.labels, "The second moment")
            size = max(m, other_m)
            labels = next((x for x in (self.labels, other.labels) if x and len(x) == size), None)
            rows = _added(_widened(self.rows, size), _widened(other.rows, size))
        return Moment(
            rows,
            self.scalar and other.scalar,
            labels,
            shared_index(self.index, other.index, "The second moment"),
            self.offset + other.offset,
            _still_borrowed(rows, self, other),
            self.total,
            self.cells or other.cells,
        )

    def __mul__(self, factor: Any) -> Moment:
        factor = self._finite(factor, "The factor")
        rows: Any
        if is_function(self.rows):
            rows = _Multiple(self.rows, factor)
        elif is_operator(self.rows):
            from scipy.sparse import diags_array

            rows = _as_operator(diags_array(np.resize(factor, self.rows.shape[0]))) @ self.rows
        elif is_sparse(self.rows):
            rows = self.rows.multiply(factor.reshape(-1, 1))
        else:
            rows = self.rows * factor.reshape(-1, 1)
        return replace(
            self, rows=rows, offset=self.offset * factor, borrowed=_still_borrowed(rows, self)
        )

    def __truediv__(self, divisor: Any) -> Moment:
        divisor = self._finite(divisor, "The divisor")
        if not divisor.all():
            raise ValueError("Cannot divide a moment by zero.")
        return self * (1 / divisor)

    def __neg__(self) -> Moment:
        return self * -1

    def __sub__(self, other: Any) -> Moment:
        return self + (
            -other if isinstance(other, Moment) else -self._finite(other, "The constant")
        )

    def __rsub__(self, other: Any) -> Moment:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        if is_function(self.rows):
            return "<Moment of a function>"
        return "<Moment: {} row(s), {} outcomes>".format(*self.rows.shape)

    def _against(self, other: Any) -> tuple[Moment, Array]:
        if isinstance(other, Moment):
            return self - other, np.zeros(())
        return self, self._per_row(other, "The target")

    def _per_row(self, values: Any, what: str) -> Array:
        # Shapes and NaN are checked in subject_to, where the constraint has a name.
        if isinstance(values, Moment):
            raise TypeError(
                f"{what} must be a number: products and ratios of moments are not linear, and a "
                "moment as a bound is written with <= or >=."
            )
        return np.array(as_real(in_label_order(values, self.labels, what), what), dtype=np.float64)

    def _finite(self, values: Any, what: str) -> Array:
        array = as_floats(self._per_row(values, what), what)
        if array.size > 1 and not is_function(self.rows) and array.shape != self.rows.shape[:1]:
            raise ValueError(
                f"{what} has shape {array.shape}; give one number or {self.rows.shape[0]}."
            )
        return array

    def _bounded(self, lo: Array, hi: Array) -> Constraint:
        if type(self.offset) is not float or self.offset:
            lo, hi = lo - self.offset, hi - self.offset
        return Constraint(
            self.rows, lo, hi, self.scalar, self.labels, self.index,
            borrowed=self.borrowed, total=self.total, offset=self.offset, cells=self.cells,
        )  # fmt: skip


def mean(values: Any) -> Moment:
    """The expectation ``sum_j w[j] * values[j]``.

    Parameters
    ----------
    values : array_like of shape (k,) or (k, m), or callable
        One entry, or one row, per outcome. Data frames, dicts of columns, sparse and Dask
        arrays and SciPy LinearOperators work. For a `ContinuousProblem`, a vectorised function
        of x. If the prior is a table, one value for each cell may also come in its shape.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> mx.Problem().subject_to(m=mx.mean([0, 1]) == 0.75).solve().weights.round(6)
    array([0.25, 0.75])
    """
    return Moment(values) if is_function(values) else _of_table(values, "mean()")


def _of_table(values: Any, called: str) -> Moment:
    what = f"The argument of {called}"
    table, index = as_table(values, what, order="F"), table_index(values, what)
    if not table.ndim or 0 in table.shape:
        raise ValueError(
            f"{called} needs one entry or one row for each outcome, but got shape {table.shape}."
        )
    if table.ndim > 2:
        return Moment(rows := table.reshape(1, -1), borrowed=borrow(rows), cells=table.shape)
    if table.ndim == 1:
        return Moment(rows := table[None], index=index, borrowed=borrow(rows))
    return Moment(rows := table.T, False, column_labels(values), index, borrowed=borrow(rows))


def total(values: Any) -> Moment:
    """The sum ``sum_j w[j] * values[j]``, for a problem with ``mass="free"``.

    It takes the same arrays as `mean`.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> problem = mx.Problem([1, 3], mass="free").subject_to(t=mx.total([2, 2]) == 16)
    >>> problem.solve().weights.round(6)
    array([2., 6.])
    """
    if is_function(values):
        raise TypeError("total() takes values at the outcomes, not a function.")
    return replace(_of_table(values, "total()"), total=True)


def probability(event: Any) -> Moment:
    """The probability of an event, given as one true or false per outcome.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> high = mx.probability([False, False, True]) == 0.5
    >>> mx.Problem().subject_to(high=high).solve().weights.round(6)
    array([0.25, 0.25, 0.5 ])
    """
    if is_operator(event):
        raise TypeError("probability() cannot check the entries of a LinearOperator. Use mean().")
    moment = mean(event)
    rows = moment.rows
    if not is_function(rows) and rows.dtype.kind != "b":
        entries = rows.tocsc().data if is_sparse(rows) else rows
        # NaN passes here and is refused, by name, in subject_to.
        other = entries[(entries != 0) & (entries != 1) & (entries == entries)]
        if len(other := other.compute() if is_dask(other) else other):
            raise ValueError(
                f"probability() needs true or false for each outcome, but got {other[0]:g}. "
                "Write a condition such as (x > 0), or use mean()."
            )
    return moment


def reordered(moment: Moment, labels: tuple[Hashable, ...] | None, what: str) -> Moment:
    """The same moments, in the order of the columns with these labels."""
    if moment.labels is None or moment.labels == labels:
        return moment
    order = label_order(moment.labels, labels, what)
    rows = moment.rows.tocsr() if is_sparse(moment.rows) else moment.rows
    offset = np.take(moment.offset, order) if np.size(moment.offset) > 1 else moment.offset
    return replace(moment, rows=rows[order], labels=labels, offset=offset)


def _still_borrowed(rows: Any, *sources: Moment) -> tuple[Borrowed, ...]:
    """What rows worked out from some moments still read. Only lazy ones read anything later."""
    borrowed = tuple(one for moment in sources for one in moment.borrowed)
    if is_dask(rows) or is_operator(rows):
        return borrowed
    for one in borrowed:
        one.check("a moment")
    return ()


def _widened(rows: Any, m: int) -> Any:
    """In float64, and ready to add to m rows: a sparse row does not broadcast."""
    if is_operator(rows):
        return rows if rows.shape[0] == m else _as_operator(np.ones((m, 1))) @ rows
    if is_sparse(rows) and rows.shape[0] < m:
        rows = rows.tocsr()[[0] * m]
    return rows.astype(np.float64, copy=False)


def _added(first: Any, second: Any) -> Any:
    if not (is_operator(first) or is_operator(second)):
        return first + second
    m = max(first.shape[0], second.shape[0])
    return _widened(_as_operator(first), m) + _widened(_as_operator(second), m)


def _as_operator(rows: Any) -> Any:
    from scipy.sparse.linalg import aslinearoperator

    return aslinearoperator(rows)


@dataclass(frozen=True)
class _Sum:
    first: Callable[..., Any]
    second: Callable[..., Any]

    def __call__(self, *x: Any) -> Array:
        # Features run along the last axis; transposing lets one broadcast against several.
        first, second = (np.asarray(f(*x), dtype=np.float64).T for f in (self.first, self.second))
        return (first + second).T


@dataclass(frozen=True)
class _Multiple:
    feature: Callable[..., Any]
    factor: Array

    def __call__(self, *x: Any) -> Array:
        return np.asarray(self.feature(*x), dtype=np.float64) * self.factor
