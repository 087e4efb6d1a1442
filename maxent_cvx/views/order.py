"""A view on the order of several means."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from .._base.inputs import Array, frozen, positive_number
from .._base.labels import shared_index
from .._model.constraints import Constraint
from .._model.moments import Moment
from .variables import Variables


def ranking(*values: Any, margin: float = 0.0) -> Constraint:
    """Require the means to fall in the order given, highest first.

    Parameters
    ----------
    *values : array_like
        Two or more vectors, separately or in a list, or one table whose columns are in order.
    margin : float
        The least step from each mean down to the next.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> bonds, stocks = [1, 1], [0, 4]
    >>> mx.Problem().subject_to(order=mx.ranking(bonds, stocks)).solve().weights.round(6)
    array([0.75, 0.25])
    """
    if len(values) == 1 and isinstance(values[0], list | tuple) and np.ndim(values[0][:1]) > 1:
        values = tuple(values[0])
    rows: list[Array] = []
    names, index = [], None
    for position, given in enumerate(values, 1):
        what = f"Argument {position} of ranking()"
        x = Variables.read(given, what)
        index = shared_index(index, x.index, what)
        for label, row in zip(x.labels or [None] * len(x.rows), x.rows, strict=True):
            names.append(len(rows) if label is None else label)
            rows.append(row)
    if len(rows) < 2 or len({row.size for row in rows}) > 1:
        raise ValueError(
            "ranking() needs two or more quantities, each with one value per scenario, but got "
            f"lengths {[row.size for row in rows]}."
        )
    steps = frozen(-np.diff(rows, axis=0))
    labels = tuple(f"{higher} - {lower}" for higher, lower in pairwise(names))
    return Moment(steps, False, labels, index) >= positive_number(margin, "margin", allow_zero=True)
