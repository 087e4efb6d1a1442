"""The linear rows of each view as they are collected, and the unknowns that they may wait for."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from enum import IntEnum, auto
from typing import Any, NamedTuple

from .._base.containers import ViewRows
from .._base.inputs import Array
from .._model.constraints import Constraint
from .._results.solution import Solution
from .rows import TINY, Ledger, Row, block, softened

Interval = tuple[float, float]
# An unknown's rows, by the suffix of their block's name. Those under FIXED come last, and
# are always hard.
Rows = dict[str, list[Row]]
FIXED = ".fixed"


class Stage(IntEnum):
    """The order of work. A moment is fixed at its value under the stages before."""

    STATED = auto()
    VARIANCES = auto()
    CORRELATIONS = auto()


class RowBuilder:
    """The rows for one column of a view: its target, which may be soft, and what it fixes."""

    def __init__(self, name: str, view: Any, column: int, ledger: Ledger) -> None:
        self.name, self.view, self.column, self.ledger = name, view, column, ledger
        self.values: Array = view.statistic.x.rows[column]
        self.lo, self.hi = float(view.lo[column]), float(view.hi[column])
        self.targets: list[Row] = []
        self.fixed: list[Row] = []
        self.unknown: Unknown | None = None
        self.notes: list[str] = []
        # What is fixed, under the reason for its value.
        self.reasons: dict[str, list[str]] = defaultdict(list)
        self.used_reference = False
        self._values: dict[str, float] = {}

    def label(self, word: str) -> str:
        """The name of one of this column's rows."""
        return str(self.view.statistic.x.label(word, self.column))

    def require(self, row: Row) -> None:
        """Add a row for the view's target."""
        self.targets.append(row)
        if self.view.distortion is None:
            self.ledger.record(self.name, row)

    def search(self, unknown: Unknown) -> None:
        """Leave the rows until the best value of this unknown has been found."""
        self.unknown = unknown

    def fix(self, label: str, values: Array, stated: float | None = None) -> float:
        """Hold the mean of ``values`` exactly, and say at what. A label is fixed only once."""
        if label not in self._values:
            if stated is None:
                self.infer(label, values, self._from_reference)
            else:
                self._hold(label, values, float(stated), "as stated")
        return self._values[label]

    def infer(
        self, label: str, values: Array, choose: Callable[[Array], tuple[float, str]],
        slack: float = 0.0,
    ) -> float:  # fmt: skip
        """Hold a mean where another constraint does, or within ``slack`` of the value chosen."""
        lo, hi, holder = self.ledger.limits(values)
        if holder is None:
            value, reason = choose(values)
            self._hold(label, values, min(max(value, lo), hi), reason, slack)
        else:
            self._report(label, lo, f"as {holder!r} requires")
        return self._values[label]

    def _from_reference(self, values: Array) -> tuple[float, str]:
        weights, source = self.ledger.reference()
        if self.ledger.reversed:
            raise ValueError(
                f"Constraint {self.name!r} sets a correlation in a ReverseProblem. Means and "
                "variances held at their sample values would overstate the likelihood ratio, and "
                "they cannot be left free. State them with means= and volatilities=."
            )
        self.used_reference = True
        return float(weights @ values), source

    def _hold(self, label: str, values: Array, value: float, reason: str, slack: float = 0) -> None:
        self.fixed.append(Row(f"{label}, fixed", values, value - slack, value + slack))
        self.ledger.record(self.name, self.fixed[-1])
        self._report(label, value, reason)

    def _report(self, label: str, value: float, reason: str) -> None:
        self.reasons[reason].append(f"the {label} fixed at {value:.6g}")
        self._values[label] = value


class RowsAtWeights(RowBuilder):
    """Rows that some weights meet just when the view holds for them. Nothing unstated is fixed."""

    def __init__(self, name: str, view: Any, column: int, ledger: Ledger, weights: Array) -> None:
        super().__init__(name, view, column, ledger)
        # Whether the rows use a value that was read from the weights.
        self.weights, self.infers = weights, False
        for stage in Stage:
            view.statistic.add_rows(stage, self)

    def search(self, unknown: Unknown) -> None:
        self.infers = True
        self.require(unknown.target(unknown.value(self.weights)))

    def infer(self, label: str, values: Array, choose: Any, slack: float = 0.0) -> float:
        self.infers = True
        return self._values.setdefault(label, float(self.weights @ values))

    def accepted(self) -> RowsAtWeights:
        """The rows of a view that holds, widened so that rounding cannot make them bind."""
        if self.infers:
            for i, row in enumerate(self.targets):
                if self.view.radius is None:
                    value = float(self.weights @ row.values)
                    self.targets[i] = row._replace(lo=min(row.lo, value), hi=max(row.hi, value))
        return self


class Fit(NamedTuple):
    """One unknown's part of a solve: its interval, and its rows with their multipliers."""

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
    slack = 0.0

    def __init__(self, builder: RowBuilder) -> None:
        self.builder = builder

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
        """The view's convex relaxation over an interval. At a point it is the view itself."""

    @abstractmethod
    def branch(self, interval: Interval, fit: Fit | None, best: Fit | None) -> list[Interval]:
        """Two intervals that cover this one, or none if it is too narrow to split."""

    @abstractmethod
    def finish(self, value: float, slack: float) -> None:
        """Write the view's rows, and its note, into the builder."""

    def tightened(self, interval: Interval, fit: Fit, cutoff: float) -> Interval | None:
        """Bound tightening: drop values whose Lagrangian bound is ``cutoff`` or more."""
        return interval

    def next_candidate(self, fit: Fit, cutoff: float) -> float | None:
        """For the only unknown, the value to try next. It is NaN if none can beat ``cutoff``."""
        return None

    def excess_penalty(self, interval: Interval) -> float:
        """The most by which the penalty on an interval's rows can exceed that on the view."""
        return 0.0

    def stationarity(self, fit: Fit) -> float:
        """For a continuous unknown, a residual that is zero at a stationary point."""
        return 0.0

    def error(self, fit: Fit) -> float:
        """By how much more the statistic misses its target than the relaxed rows do."""
        exact = self.target(self.value(fit.weights))
        mean = float(exact.values @ fit.weights)
        allowed = 0.0
        if self.builder.view.distortion is not None and fit.rows:
            allowed = max(row.violation(fit.weights) for row in fit.rows)
        spread = math.sqrt((exact.values - mean) ** 2 @ fit.weights)
        return max(exact.violation(fit.weights) - allowed, 0) / (spread + TINY)


def blocks(builders: Iterable[RowBuilder]) -> dict[str, Constraint]:
    """A hard view is one block. A soft one keeps what it fixes in a second, hard block."""
    found = {}
    for name, columns in _by_view(builders).items():
        view = columns[0].view
        x = view.statistic.x
        targets = [row for builder in columns for row in builder.targets]
        fixed = [row for builder in columns for row in builder.fixed]
        if view.distortion is None:
            targets, fixed = targets + fixed, []
        if targets:
            found[name] = softened(block(targets, x.index), view)
            if view.distortion is not None:
                view.distortion.check(len(targets), f"Constraint {name!r}")
            if len(targets) == len(x.rows):
                by_column = view.distortion is not None and not x.scalar
                labels = (x.labels or range(len(targets))) if by_column else found[name].labels
                found[name] = replace(found[name], labels=ViewRows(labels or ()))
        if fixed:
            found[f"{name}.fixed"] = block(fixed, x.index)
    return found


def view_notes(builders: Iterable[RowBuilder]) -> tuple[str, ...]:
    """What each view fixed and why, and anything else that a reader should know."""
    notes = []
    for name, columns in _by_view(builders).items():
        reasons: dict[str, list[str]] = defaultdict(list)
        for builder in columns:
            for reason, items in builder.reasons.items():
                reasons[reason] += items
        parts = [f"{', '.join(items)}, {reason}" for reason, items in reasons.items()]
        notes += [f"{name!r} has {'; '.join(parts)}."] * bool(parts)
        holding = [
            builder for builder in columns if isinstance(builder, RowsAtWeights) and builder.infers
        ]
        if len(holding) == columns[0].view.lo.size:
            notes.append(f"{name!r} already holds, so nothing unstated is fixed for it.")
        elif holding:
            which = ", ".join(
                builder.label("the " + builder.view.statistic.word) for builder in holding
            )
            notes.append(f"{name!r} already holds for {which}, so no mean is fixed there.")
        notes += [note for builder in columns for note in builder.notes]
    return tuple(dict.fromkeys(notes))


def _by_view(builders: Iterable[RowBuilder]) -> dict[str, list[RowBuilder]]:
    groups = defaultdict(list)
    for builder in builders:
        groups[builder.name].append(builder)
    return {
        name: sorted(group, key=lambda builder: builder.column) for name, group in groups.items()
    }
