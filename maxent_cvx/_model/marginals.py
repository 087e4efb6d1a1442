"""The marginals of a table of weights, as a user states them."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from .._base.inputs import Array
from .._base.labels import listing
from .._linalg.margins import MarginRows
from .comparisons import Comparable
from .constraints import Constraint
from .layout import Layout, Slab


@dataclass(frozen=True, eq=False)
class Marginal(Comparable[Constraint]):
    """The sums of a table of weights over all but some ``axes``. Build it with `marginal`.

    Compare it with ``==``, ``<=``, ``>=`` or `between`.
    """

    axes: tuple[int, ...]

    def between(self, lower: Any, upper: Any) -> Constraint:
        """Keep each sum in ``[lower, upper]``. An infinite end leaves that side open."""
        ends = Slab.of(lower, "The target"), Slab.of(upper, "The target")
        return Constraint(Targets(self.axes, ends), ends[0].values, ends[1].values, False)

    def __lt__(self, other: Any) -> Constraint:
        raise TypeError("A marginal takes ==, <= or >=: with <, > or != no nearest w need exist.")

    __gt__ = __lt__
    __ne__ = __lt__  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"marginal({', '.join(map(str, self.axes))})"


def marginal(*axes: int) -> Marginal:
    """The sums of the weights over every other axis, for a problem whose prior is a table.

    They are shares, or totals if the mass is free. A target is one number, or an array with
    these axes in the order given. A Series or DataFrame is matched by its labels.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> problem = mx.Problem([[1, 1], [1, 1]], mass="free")
    >>> problem = problem.subject_to(rows=mx.marginal(0) == [2, 6], cols=mx.marginal(1) == 4)
    >>> problem.solve().weights.round(6)
    array([[1., 1.],
           [3., 3.]])
    """
    if not axes or not all(isinstance(a, numbers.Integral) and type(a) is not bool for a in axes):
        raise TypeError(
            f"marginal() takes the numbers of the axes to keep, as in marginal(0) or "
            f"marginal(1, 2), but got ({listing(axes)})."
        )
    return Marginal(tuple(map(int, axes)))


@dataclass(frozen=True, eq=False)
class Targets:
    """Stands for a marginal's rows until a problem says what the table is."""

    axes: tuple[int, ...]
    ends: tuple[Slab, Slab]


def is_marginal(statement: Any) -> bool:
    """Whether this is a constraint on a marginal, placed in a table or not."""
    return isinstance(statement, Constraint) and isinstance(statement.rows, Targets | MarginRows)


def placed(constraint: Constraint, layout: Layout, what: str) -> Constraint:
    """A constraint on a marginal, as rows and flat bounds in the order of this table."""
    targets = _targets(constraint)
    axes = _axes(targets.axes, len(layout.shape), what)
    rows = MarginRows(layout.shape, axes)
    whose = f"{what}: the target of {Marginal(targets.axes)!r}"
    lo, hi = (
        layout.ordered(end, axes, whose).ravel() if end.values.ndim else end.values
        for end in targets.ends
    )
    labels, along = None, [layout.labels[axis] for axis in axes]
    if any(along):
        each = [own or range(n) for own, n in zip(along, rows.sizes, strict=True)]
        labels = along[0] if len(axes) == 1 else tuple(product(*each))
    return replace(constraint, rows=rows, lo=lo, hi=hi, labels=labels)


def inferred(statements: Mapping[str, Any]) -> Layout:
    """The table that the targets describe, for a problem with no prior."""
    targets = {name: _targets(one) for name, one in statements.items() if is_marginal(one)}
    sizes: dict[int, int] = {}
    labels: dict[int, Any] = {}
    for name, one in targets.items():
        if min(one.axes) < 0:
            raise ValueError(
                f"Constraint {name!r} counts axis {min(one.axes)} from the end, but there is no "
                "prior to say how many there are. Count from 0, or give a prior."
            )
        for values, keys in (end for end in one.ends if end.values.ndim == len(one.axes)):
            for axis, size, own in zip(one.axes, values.shape, keys, strict=True):
                if sizes.setdefault(axis, size) == size:
                    labels[axis] = labels.get(axis) or own
    axes = range(1 + max(max(one.axes) for one in targets.values()))
    if unknown := [axis for axis in axes if not sizes.get(axis)]:
        raise ValueError(
            f"No target of {listing(list(targets))} gives the length of axis {unknown[0]}. A "
            "target needs one dimension for each of its axes; or give a prior, such as "
            "np.ones(shape)."
        )
    return Layout(tuple(sizes[axis] for axis in axes), tuple(labels[axis] for axis in axes))


def refuse_counts(constraint: Constraint, what: str) -> None:
    """With a total of one, stop at targets that can only be meant as counts."""
    lo, hi = constraint.lo, constraint.hi[np.isfinite(constraint.hi)]
    shown: Array = np.maximum(lo[np.isfinite(lo)], 0)
    if shown.any():
        counts = shown.sum() >= 2 and (shown.max() > 1 or not (shown % 1).any())
    else:
        counts, shown = (hi >= 2).any() and not ((0 < hi) & (hi < 1)).any(), hi
    if counts:
        raise ValueError(
            f"{what} has targets that add up to {math.fsum(shown):g}, but the weights add up to "
            "one. Divide counts by their total, or give the problem mass='free'."
        )


def _targets(constraint: Constraint) -> Targets:
    """The statement again, even if it was taken from another problem."""
    if isinstance(rows := constraint.rows, Targets):
        return rows
    labels: Any = constraint.labels
    keys: Any = (labels,) if len(rows.axes) == 1 else (None,) * len(rows.axes)
    if labels and len(rows.axes) > 1:
        keys = tuple(tuple(dict.fromkeys(along)) for along in zip(*labels, strict=True))
    lo, hi = (Slab(end.reshape(rows.sizes), keys) for end in (constraint.lo, constraint.hi))
    return Targets(rows.axes, (lo, hi))


def _axes(given: tuple[int, ...], count: int, what: str) -> tuple[int, ...]:
    if outside := [axis for axis in given if not -count <= axis < count]:
        raise ValueError(
            f"{what} asks for axis {outside[0]}, but the prior has {count} dimension(s). Use axes "
            f"from 0 to {count - 1}, or give the prior the table's shape."
        )
    if len(set(axes := tuple(axis % count for axis in given))) < len(axes):
        raise ValueError(f"{what} repeats an axis in {Marginal(given)!r}. Name each axis once.")
    return axes
