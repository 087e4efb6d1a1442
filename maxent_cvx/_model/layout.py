"""Outcomes that are the cells of a table, in C order, and arrays that lie along its axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._base.containers import Labels, axis_labels, column_labels, index_of, is_dict, is_sparse
from .._base.inputs import Array, as_real, frozen
from .._base.labels import Labelled, label_order, listing
from .constraints import Constraint


class Slab(NamedTuple):
    """Numbers along some axes of a table, with any labels that came with each axis."""

    values: Array
    keys: tuple[Labels | None, ...]

    @classmethod
    def of(cls, given: Any, what: str) -> Slab:
        """Copy an array, a Series, a dict of numbers or a frame."""
        if is_dict(given) and not any(map(np.ndim, given.values())):
            keys, values = Labelled.vector(given)
            return cls(np.array(as_real(values, what), dtype=np.float64), (keys,))
        values = as_real(given.toarray() if is_sparse(given) else given, what)
        return cls(np.array(values, dtype=np.float64), _keys(given, values.ndim))


@dataclass(frozen=True, eq=False)
class Layout:
    """A table's shape, and the labels or pandas index ``given`` along each axis that has them."""

    shape: tuple[int, ...]
    given: tuple[Any, ...]

    @cached_property
    def labels(self) -> tuple[Labels | None, ...]:
        """Listed only on demand: a vector's index may be long, and is seldom needed."""
        return tuple(
            one if one is None or isinstance(one, tuple) else axis_labels(one) for one in self.given
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_vector(self) -> bool:
        """Whether, without a marginal, it is just a list of outcomes."""
        return len(self.shape) == 1 or (len(self.shape) == 2 and 1 in self.shape)

    def ordered(self, slab: Slab, axes: Sequence[int], what: str) -> Array:
        """Values along some axes, checked and put in the order of our labels."""
        values, sizes = slab.values, tuple(self.shape[axis] for axis in axes)
        if values.shape != sizes:
            turned = values.shape[::-1] == sizes
            raise ValueError(
                f"{what} has shape {values.shape}, but needs {sizes} in a table of shape "
                f"{self.shape}. "
                + ("Transpose it." if turned else "Give one entry for each index of those axes.")
            )
        for place, (axis, keys) in enumerate(zip(axes, slab.keys, strict=True)):
            if keys is not None:
                values = values.take(self._order(keys, axis, what), place)
        return values

    def flat(self, given: Any, what: str) -> Any:
        """One value for each cell, if they come as a table. Anything else is left as it is."""
        array = as_real(given, what) if isinstance(given, list | tuple) else given
        shape: tuple[int, ...] = getattr(array, "shape", ())
        if len(shape) < 2 or (len(shape) == 2 and shape[0] == self.size and shape != self.shape):
            return given
        return self.ordered(Slab.of(given, what), range(len(self.shape)), what).ravel()

    def flattened(self, constraint: Constraint, what: str) -> Constraint:
        """A constraint on the mean of a table of values, as one row over the cells."""
        rows, keys = constraint.rows, _keys(None, len(constraint.cells))
        if self.is_vector and rows.shape[::-1] != self.shape:
            return constraint
        if constraint.cells:
            values = rows.reshape(constraint.cells)
        elif constraint.scalar or rows.shape[1] == self.size:
            return constraint
        else:
            # mean() has read a matrix as one row for each outcome.
            index = constraint.index
            values, keys = (
                rows.T,
                (None if index is None else axis_labels(index), constraint.labels),
            )
        for borrowed in constraint.borrowed:
            borrowed.check("a moment")
        what = f"{what}: the table of values"
        slab = Slab(Slab.of(values, what).values, keys)
        row = frozen(self.ordered(slab, range(len(self.shape)), what).reshape(1, -1))
        return replace(
            constraint, rows=row, scalar=True, labels=None, index=None, stated=None, borrowed=(),
            cells=(),
        )  # fmt: skip

    def _order(self, keys: Labels, axis: int, what: str) -> list[int]:
        labels = self.labels[axis]
        try:
            return label_order(keys, labels, what)
        except ValueError:
            known = set(labels or ())
            unknown = [key for key in keys if key not in known]
            fault = f"the label(s) {listing(unknown)}" if unknown else "repeated labels"
            raise ValueError(
                f"{what} has {fault} along axis {axis}, where the table has "
                f"{listing(labels) if labels else 'no labels'}. Label it like the prior, or pass "
                ".to_numpy() if the positions are right."
            ) from None


def read_prior(given: Any, what: str) -> tuple[Any, Layout | None]:
    """A prior as a vector over the outcomes, and the table that it came in."""
    if given is None:
        return None, None
    values = as_real(given, what)
    if not values.ndim or not values.size:
        return values, None
    axes = (index_of(given), column_labels(given)) + (None,) * values.ndim
    return values.reshape(-1), Layout(values.shape, axes[: values.ndim])


def _keys(given: Any, count: int) -> tuple[Labels | None, ...]:
    """The labels along each of an array's dimensions."""
    index = index_of(given)
    first = None if index is None else axis_labels(index)
    return (first, column_labels(given)) if count == 2 else (first,) * count
