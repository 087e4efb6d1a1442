"""The linear rows of one view as they are collected, and the moments fixed so far."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..constraints import Constraint
from ..inputs import Array, frozen


class Stage(Enum):
    """The order of work. A moment is fixed at its value under the stages before."""

    STATED = auto()
    VARIANCES = auto()
    CORRELATIONS = auto()


class Row(NamedTuple):
    """``lo <= values @ w <= hi``."""

    label: str
    values: Array
    lo: float
    hi: float


def block(rows: Sequence[Row], index: Any = None) -> Constraint:
    """Some rows as one hard constraint."""
    labels, values, lo, hi = zip(*rows, strict=True)
    stacked = frozen(np.array(values, dtype=np.float64))
    return Constraint(stacked, np.array(lo), np.array(hi), False, labels, index)


class Ledger:
    """The hard rows so far, so that no view fixes a moment twice or outside its bounds.

    ``reference`` gives the weights from which moments that are still free take their values.
    """

    reference: Callable[[], Array]

    def __init__(self, problem: Any) -> None:
        self._rows: list[Row] = []
        for name, given in problem.constraints.items():
            hard = isinstance(given, Constraint) and given.distortion is None
            if hard and isinstance(given.rows, np.ndarray):
                self._rows += map(partial(Row, name), given.rows, given.lo, given.hi)

    def record(self, name: str, row: Row) -> None:
        """Note a hard row of this constraint."""
        self._rows.append(row._replace(label=name))

    def mean(self, values: Array) -> tuple[float, str | None]:
        """The mean of these values, and the constraint that holds it exactly, if one does."""
        lo, hi = -np.inf, np.inf
        for row in self._rows:
            if (row.values[:16] == values[:16]).all() and (row.values == values).all():
                if row.lo == row.hi:
                    return float(row.lo), row.label
                lo, hi = max(lo, row.lo), min(hi, row.hi)
        return float(np.clip(self.reference() @ values, lo, hi)), None


class Draft:
    """One view's rows: those for its target, which may be soft, and those that fix a moment."""

    def __init__(self, name: str, view: Any, ledger: Ledger) -> None:
        self.name, self.view, self.ledger = name, view, ledger
        self.targets: list[Row] = []
        self.fixed: list[Row] = []
        self.notes: list[str] = []
        self.needs_search = False
        self._values: dict[str, float] = {}
        self._sources: dict[str, list[str]] = {}

    def require(self, row: Row) -> None:
        """Add a row for the view's target."""
        self.targets.append(row)
        if self.view.distortion is None:
            self.ledger.record(self.name, row)

    def fix(self, label: str, values: Array, stated: float | None = None) -> float:
        """Hold the mean of ``values`` exactly, and say at what. A label is fixed only once."""
        if label in self._values:
            return self._values[label]
        if stated is None:
            value, holder = self.ledger.mean(values)
            source = f"as {holder!r} requires" if holder else "its value without this view"
        else:
            value, holder, source = float(stated), None, "as stated"
        if holder is None:
            self.fixed.append(Row(f"{label}, fixed", values, value, value))
            self.ledger.record(self.name, self.fixed[-1])
        self._sources.setdefault(source, []).append(f"the {label} fixed at {value:.6g}")
        self._values[label] = value
        return value

    def snapshot(self) -> Draft:
        """A draft with the rows so far, which later stages leave alone."""
        draft = Draft(self.name, self.view, self.ledger)
        draft.targets, draft.fixed = self.targets.copy(), self.fixed.copy()
        draft.needs_search = self.needs_search
        return draft

    def remarks(self) -> list[str]:
        """What was fixed, and anything else that a reader should know."""
        parts = [f"{', '.join(items)}, {source}" for source, items in self._sources.items()]
        return [f"{self.name!r} has {'; '.join(parts)}."] * bool(parts) + self.notes

    def blocks(self) -> dict[str, Constraint]:
        """A hard view is one block. A soft one keeps what it fixes in a second, hard block."""
        rows, index = self.targets + self.fixed, self.view.statistic.x.index
        if self.view.distortion is None:
            return {self.name: block(rows, index)} if rows else {}
        blocks = {self.name: self.softened(block(self.targets, index))} if self.targets else {}
        return blocks | ({f"{self.name}.fixed": block(self.fixed, index)} if self.fixed else {})

    def softened(self, constraint: Constraint) -> Constraint:
        """These rows, as soft as the view is."""
        view = self.view
        return replace(constraint, distortion=view.distortion, sigma=view.sigma, radius=view.radius)
