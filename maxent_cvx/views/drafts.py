"""The linear rows of each view as they are collected, and the moments fixed so far."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from enum import IntEnum, auto
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._base.containers import ViewRows
from .._base.inputs import Array, Mask, frozen
from .._model.constraints import Constraint
from ..problem import ReverseProblem

if TYPE_CHECKING:
    from .unknown import Unknown


class Stage(IntEnum):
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
            if (row.values[:16] == values[:16]).all() and (row.values == values).all():
                if row.lo == row.hi:
                    return float(row.lo), float(row.hi), row.label
                lo, hi = max(lo, row.lo), min(hi, row.hi)
        return lo, hi, None


class Draft:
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
        stray: float = 0.0,
    ) -> float:  # fmt: skip
        """Hold a mean where another constraint does, or within ``stray`` of the value chosen."""
        lo, hi, holder = self.ledger.limits(values)
        if holder is None:
            value, reason = choose(values)
            self._hold(label, values, min(max(value, lo), hi), reason, stray)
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

    def _hold(self, label: str, values: Array, value: float, reason: str, stray: float = 0) -> None:
        self.fixed.append(Row(f"{label}, fixed", values, value - stray, value + stray))
        self.ledger.record(self.name, self.fixed[-1])
        self._report(label, value, reason)

    def _report(self, label: str, value: float, reason: str) -> None:
        self.reasons[reason].append(f"the {label} fixed at {value:.6g}")
        self._values[label] = value


class Reading(Draft):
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

    def infer(self, label: str, values: Array, choose: Any, stray: float = 0.0) -> float:
        self.infers = True
        return self._values.setdefault(label, float(self.weights @ values))

    def accepted(self) -> Reading:
        """The rows of a view that holds, widened so that rounding cannot make them bind."""
        if self.infers:
            for i, row in enumerate(self.targets):
                if self.view.radius is None:
                    value = float(self.weights @ row.values)
                    self.targets[i] = row._replace(lo=min(row.lo, value), hi=max(row.hi, value))
        return self


def blocks(drafts: Iterable[Draft]) -> dict[str, Constraint]:
    """A hard view is one block. A soft one keeps what it fixes in a second, hard block."""
    found = {}
    for name, columns in _by_view(drafts).items():
        view = columns[0].view
        x = view.statistic.x
        targets = [row for draft in columns for row in draft.targets]
        fixed = [row for draft in columns for row in draft.fixed]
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


def remarks(drafts: Iterable[Draft]) -> tuple[str, ...]:
    """What each view fixed and why, and anything else that a reader should know."""
    notes = []
    for name, columns in _by_view(drafts).items():
        reasons: dict[str, list[str]] = defaultdict(list)
        for draft in columns:
            for reason, items in draft.reasons.items():
                reasons[reason] += items
        parts = [f"{', '.join(items)}, {reason}" for reason, items in reasons.items()]
        notes += [f"{name!r} has {'; '.join(parts)}."] * bool(parts)
        holding = [draft for draft in columns if isinstance(draft, Reading) and draft.infers]
        if len(holding) == columns[0].view.lo.size:
            notes.append(f"{name!r} already holds, so nothing unstated is fixed for it.")
        elif holding:
            which = ", ".join(draft.label("the " + draft.view.statistic.word) for draft in holding)
            notes.append(f"{name!r} already holds for {which}, so no mean is fixed there.")
        notes += [note for draft in columns for note in draft.notes]
    return tuple(dict.fromkeys(notes))


def _by_view(drafts: Iterable[Draft]) -> dict[str, list[Draft]]:
    groups = defaultdict(list)
    for draft in drafts:
        groups[draft.name].append(draft)
    return {name: sorted(group, key=lambda draft: draft.column) for name, group in groups.items()}
