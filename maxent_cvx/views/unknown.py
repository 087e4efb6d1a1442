"""What the search needs to know about a VaR or a mean that a view leaves free."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from .._base.inputs import Array
from .._results.solution import Solution
from .drafts import Draft, Row

Interval = tuple[float, float]
# An unknown's rows, by the suffix of their block's name. Those under FIXED come last, and
# are always hard.
Rows = dict[str, list[Row]]
FIXED = ".fixed"


class Fit(NamedTuple):
    """One unknown's share of a solve: its interval, and its rows with their multipliers."""

    solution: Solution
    weights: Array
    interval: Interval
    rows: list[Row]
    y: Array


class Unknown(ABC):
    """A value that one column of a view needs in order to be linear."""

    # What it is called, and the argument that states it.
    noun: str
    argument: str
    # Whether it varies continuously, and if so its natural scale.
    continuous: bool
    unit: float
    # How far the weights' own value may lie from the one that its rows are written for.
    stray = 0.0

    def __init__(self, draft: Draft) -> None:
        self.draft = draft

    @abstractmethod
    def value(self, weights: Array) -> float:
        """Its value under some weights."""

    @abstractmethod
    def target(self, value: float) -> Row:
        """The row whose mean is the statistic, for any weights that give it this value."""

    @abstractmethod
    def span(self, problem: Any, weights: Array) -> Interval:
        """Start a search, given the rest of the problem and its answer: the values to cover."""

    @abstractmethod
    def rows(self, interval: Interval, best: Fit | None) -> Rows:
        """Rows that the view implies over an interval. At a point they are the view itself."""

    @abstractmethod
    def halves(self, interval: Interval, fit: Fit | None, best: Fit | None) -> list[Interval]:
        """Two intervals that cover this one, or none if it is too narrow to split."""

    @abstractmethod
    def finish(self, value: float, stray: float) -> None:
        """Write the view's rows, and its note, into the draft."""

    def narrowed(self, interval: Interval, fit: Fit, cutoff: float) -> Interval | None:
        """Drop values at which the multipliers show the cost to be ``cutoff`` or more."""
        return interval

    def promising(self, fit: Fit, cutoff: float) -> float | None:
        """For the only unknown, the value to try next. It is NaN if none can beat ``cutoff``."""
        return None

    def overcharge(self, interval: Interval) -> float:
        """The most by which the rows for an interval can be charged more than the view is."""
        return 0.0

    def drift(self, fit: Fit) -> float:
        """For a continuous unknown, a step towards a stationary point, and zero there."""
        return 0.0

    def error(self, fit: Fit) -> float:
        """By how much more the statistic misses its target than the looser rows do."""
        exact = self.target(self.value(fit.weights))
        mean = float(exact.values @ fit.weights)
        allowed = 0.0
        if self.draft.view.distortion is not None and fit.rows:
            allowed = max(_outside(row, float(row.values @ fit.weights)) for row in fit.rows)
        spread = math.sqrt((exact.values - mean) ** 2 @ fit.weights)
        return max(_outside(exact, mean) - allowed, 0) / (spread + 1e-100)


def _outside(row: Row, mean: float) -> float:
    return max(row.lo - mean, mean - row.hi, 0)
