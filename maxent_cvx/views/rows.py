"""Linear rows, the constraints made of them, and a record of the hard ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from .._base.inputs import EPS, Array, Mask, frozen
from .._model.blocks import outside
from .._model.constraints import Constraint
from ..problem import ReverseProblem

# Stands for zero in a divisor, and leaves the quotient far from overflow.
TINY = 1e-100
# The relative error to expect in a weighted mean, as in the core.
ROUNDING = 64 * EPS
# Rows that differ usually do so in their first few entries, which saves reading the rest.
_PREFIX = 16


class Row(NamedTuple):
    """``lo <= values @ w <= hi``."""

    label: str
    values: Array
    lo: float
    hi: float

    def violation(self, weights: Array) -> float:
        """How far its mean under these weights lies outside its bounds."""
        mean = self.values @ weights
        return abs(float(outside(self.lo - mean, self.hi - mean)))


class Reference(NamedTuple):
    """The weights from which unstated moments take their values, and where they came from."""

    weights: Array
    source: str


def block(rows: Sequence[Row], index: Any = None) -> Constraint:
    """Some rows as one hard constraint."""
    labels, values, lo, hi = zip(*rows, strict=True)
    stacked = frozen(np.array(values, dtype=np.float64))
    return Constraint(stacked, np.array(lo), np.array(hi), False, labels, index)


def softened(constraint: Constraint, view: Any) -> Constraint:
    """These rows, as soft as the view is."""
    return replace(constraint, distortion=view.distortion, sigma=view.sigma, radius=view.radius)


class Ledger:
    """The hard rows so far, so that no view fixes a moment twice or outside its bounds."""

    reference: Callable[[], Reference]

    def __init__(self, problem: Any, *, cap_margin: bool = True) -> None:
        # Whether a cap on a quantile keeps its probability clear of the level.
        self.cap_margin = cap_margin
        self.problem, self.reversed = problem, isinstance(problem, ReverseProblem)
        self._rows: list[Row] = []
        for name, given in problem.constraints.items():
            hard = isinstance(given, Constraint) and given.distortion is None
            if hard and isinstance(given.rows, np.ndarray):
                self._rows += map(partial(Row, name), given.rows, given.lo, given.hi)

    @cached_property
    def possible(self) -> Mask | slice:
        """The scenarios to which the prior lets weight be given."""
        return slice(None) if self.reversed else self.problem.prior > 0

    def record(self, name: str, row: Row) -> None:
        """Note a hard row of this constraint."""
        self._rows.append(row._replace(label=name))

    def limits(self, values: Array) -> tuple[float, float, str | None]:
        """Bounds on the mean of these values, and the constraint that holds it, if one does."""
        lo, hi = -np.inf, np.inf
        for row in self._rows:
            if (row.values[:_PREFIX] == values[:_PREFIX]).all() and (row.values == values).all():
                if row.lo == row.hi:
                    return float(row.lo), float(row.hi), row.label
                lo, hi = max(lo, row.lo), min(hi, row.hi)
        return lo, hi, None
