"""Find the VaRs and free means that make the views cheapest, by branch and bound.

With its unknown at one value a view is a few linear rows, but their cost is not convex in that
value. Over an interval of values the view implies a convex relaxation, which bounds the cost
of a whole box of values from below, or proves that none of them can be met. Boxes are split until
none can beat the incumbent, the best point that has been tried.
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np

from .._base import deadline
from .._base.inputs import Array
from .._model.constraints import Constraint
from .._results.solution import Solution
from ..errors import ConvergenceError, InfeasibleError
from .coherence import incoherent, raised_spans
from .row_builder import FIXED, Fit, Interval, Unknown
from .rows import Row, block, softened

# The relative gap at which a box is closed: the default tolerance of a certificate.
_GAP = 1e-9
# A search that has not closed by now is growing exponentially with the number of unknowns.
_MOST_SOLVES = 10_000
# Marks the blocks that the search adds for a view.
_OWN = ".search"
# Heuristic: a safety factor on the estimated error in a solver's objective.
_OBJECTIVE_MARGIN = 100
# Differences are 1e-4 units wide, outside a trial's slack; the first step is half a unit at most.
_MINPACK = {"eps": 1e-8, "xtol": 1e-10, "factor": 0.5}
# Heuristic limits on the solves that polishing may take.
_POLISH_SOLVES, _SOLVES_PER_MEAN = 30, 3

Box = tuple[Interval, ...]
Point = tuple[float, ...]


def best_values(problem: Any, unknowns: Sequence[Unknown]) -> list[tuple[float, float]]:
    """Each unknown's value at the global minimum, and its slack. ``problem`` has the other rows."""
    # An order that depends on neither names nor positions breaks ties the same way each time.
    ordered = sorted(unknowns, key=_content) if len(unknowns) > 1 else unknowns
    search = _BranchAndBound(problem, ordered)
    search.run()
    if search.best is None:
        raise _conflict(problem, ordered)
    spans = dict(zip(ordered, search.spans, strict=True))
    # A VaR is read from the weights, since two neighbouring candidates can give the same answer.
    weights = search.best[0].weights
    return [(float(np.clip(u.value(weights), *spans[u])), u.slack) for u in unknowns]


def _content(unknown: Unknown) -> tuple[Any, ...]:
    view = unknown.builder.view
    return (
        view.statistic.x.rows[0].tobytes(),
        repr(view),
        unknown.builder.name,
        unknown.builder.column,
    )


class _Stop(Exception):
    """Polishing has reached a stationary point, or values at which there is no answer."""


class _BranchAndBound:
    """The state of one branch and bound. ``best`` has a `Fit` for each unknown."""

    def __init__(self, problem: Any, unknowns: Sequence[Unknown]) -> None:
        self.problem, self.unknowns = problem, unknowns
        self.best: list[Fit] | None = None
        self.cost, self.gap = math.inf, _GAP
        self.solves = 0
        self._tried: dict[Point, bool] = {}
        # The views that made the last solve infeasible.
        self._conflicting: set[str] = set()
        self._starts: dict[Any, Array] = {}

    @property
    def cutoff(self) -> float:
        """The bound at which a box cannot improve on the best point."""
        return self.cost - self.gap * (1 + abs(self.cost)) if self.best else math.inf

    def run(self, *, any_answer: bool = False) -> bool:
        """Close every box, or stop at the first answer, and say whether there is an answer."""
        free = self.problem.solve()
        weights = np.asarray(free.weights)
        # A CVXPY solver's objective is accurate to about the square of its residuals.
        self.gap = max(_GAP, _OBJECTIVE_MARGIN * free.certificate.tol**2)
        spans = [unknown.span(self.problem, weights) for unknown in self.unknowns]
        self.spans = box = tuple(raised_spans(self.unknowns, spans))
        fits = [Fit(free, weights, interval, [], np.empty(0)) for interval in box]
        tiebreak, undecided = count(), math.inf
        boxes: list[tuple[float, int, Box, list[Fit] | None]] = [(-math.inf, 0, box, fits)]
        while boxes and boxes[0][0] < self.cutoff and not (any_answer and self.best):
            bound, _, box, known = heapq.heappop(boxes)
            if self.solves > _MOST_SOLVES:
                raise self._unproved(f"took more than {_MOST_SOLVES:,} solves", bound)
            bound, smaller = self._explored(box, bound, known)
            # Only where the first point has failed, so that most searches never pay for it.
            if known and self.best is None and incoherent(self.unknowns):
                return False
            if smaller is None:
                undecided = min(undecided, bound)
            for part in smaller or ():
                heapq.heappush(boxes, (bound, -next(tiebreak), part, None))
        if undecided < self.cutoff and not (any_answer and self.best):
            raise self._unproved("met values that could be neither solved nor ruled out", undecided)
        return self.best is not None

    def _explored(
        self, box: Box, bound: float, fits: list[Fit] | None
    ) -> tuple[float, list[Box] | None]:
        """A bound for the box, and the boxes that replace it: None if it stays undecided."""
        if all(lo == hi for lo, hi in box):
            point = tuple(lo for lo, _ in box)
            self._attempt(point)
            return bound, [] if self._tried[point] else None
        try:
            fits = fits or self._solved(box)
        except ConvergenceError:
            deadline.check()
            return bound, self._split(box, None)
        if fits is None:
            return math.inf, []
        extra = sum(
            u.excess_penalty(interval) for u, interval in zip(self.unknowns, box, strict=True)
        )
        bound = max(bound, fits[0].solution.objective - extra)
        if bound < self.cutoff:
            pairs = zip(self.unknowns, fits, box, strict=True)
            if self._improve(tuple(min(max(u.value(f.weights), a), b) for u, f, (a, b) in pairs)):
                return math.inf, []
        if bound >= self.cutoff:
            return bound, []
        narrow = []
        for unknown, fit, interval in zip(self.unknowns, fits, box, strict=True):
            if (kept := unknown.tightened(interval, fit, self.cutoff + extra)) is None:
                return bound, []
            narrow.append(kept)
        return bound, self._split(tuple(narrow), fits)

    def _split(self, box: Box, fits: list[Fit] | None) -> list[Box] | None:
        """Halve the interval whose rows were loosest, preferring views that just conflicted."""
        if all(lo == hi for lo, hi in box):
            return [box]

        def need(i: int) -> tuple[bool, float]:
            (lo, hi), (least, most) = box[i], self.spans[i]
            error = self.unknowns[i].error(fits[i]) if fits and len(box) > 1 else 0.0
            blamed = error > 0 and self.unknowns[i].builder.name in self._conflicting
            return blamed, error + _GAP * (hi - lo) / (most - least)

        for i in sorted((i for i, (lo, hi) in enumerate(box) if lo < hi), key=need, reverse=True):
            fit, best = fits[i] if fits else None, self.best[i] if self.best else None
            if halves := self.unknowns[i].branch(box[i], fit, best):
                return [(*box[:i], half, *box[i + 1 :]) for half in halves]
        return None

    def _improve(self, point: Point) -> bool:
        """Try a point, and follow where it leads. True if that has ruled out every other."""
        before = self.cutoff
        fits = self._attempt(point)
        if self.cost < before:
            self._polish()
        while fits and len(fits) == 1:
            value = self.unknowns[0].next_candidate(fits[0], self.cutoff)
            if value is None or math.isnan(value):
                return value is not None
            fits = self._attempt((value,))
        return False

    def _polish(self) -> None:
        """Move the free means to a stationary point: a small gap alone leaves them rough."""
        assert self.best is not None
        start = np.array([fit.interval[0] for fit in self.best])
        # Views on one quantity share its mean, so they move together.
        sharing = defaultdict(list)
        for i, (unknown, (lo, hi)) in enumerate(zip(self.unknowns, self.spans, strict=True)):
            if unknown.continuous and lo < hi:
                sharing[unknown.builder.values.tobytes()].append(i)
        if not (moving := list(sharing.values())):
            return
        from scipy.optimize import root

        latest = self.best

        def residuals(steps: Array) -> Array:
            nonlocal latest
            point = start.copy()
            for group, step in zip(moving, steps - 1, strict=True):
                point[group] = start[group[0]] + step * self.unknowns[group[0]].unit
            if (fits := self._solved(tuple((c, c) for c in point.tolist()))) is None:
                raise _Stop
            latest = fits
            self._update_incumbent(fits)
            found = np.array(
                [sum(self.unknowns[i].stationarity(fits[i]) for i in g) for g in moving]
            )
            if np.abs(found).max() < _GAP:
                raise _Stop
            return found

        with suppress(_Stop, ConvergenceError):
            # MINPACK scales its steps by the start, hence a start of ones.
            options = {**_MINPACK, "maxfev": _POLISH_SOLVES + _SOLVES_PER_MEAN * len(moving)}
            root(residuals, np.ones(len(moving)), options=options)
        deadline.check()
        if latest[0].solution.objective - self.cost <= self.cost - self.cutoff:
            self.best = latest

    def _attempt(self, point: Point) -> list[Fit] | None:
        """Solve at a new point, and note whether that gave a verdict on it."""
        if point in self._tried:
            return None
        try:
            fits = self._solved(tuple((value, value) for value in point))
        except ConvergenceError:
            deadline.check()
            self._tried[point] = False
            return None
        self._tried[point] = True
        if fits:
            self._update_incumbent(fits)
        return fits

    def _update_incumbent(self, fits: list[Fit]) -> None:
        if fits[0].solution.objective < self.cutoff:
            self.best, self.cost = fits, fits[0].solution.objective

    def _solved(self, box: Box) -> list[Fit] | None:
        """Solve with each unknown's rows for its interval. None means infeasible."""
        deadline.check()
        self.solves += 1
        rows: dict[str, list[Row]] = defaultdict(list)
        views = {}
        places: list[list[tuple[str, int]]] = [[] for _ in box]
        # A distortion's weights are in the order of its view's columns.
        for i in sorted(range(len(box)), key=lambda i: self.unknowns[i].builder.column):
            unknown, interval, own = self.unknowns[i], box[i], places[i]
            for suffix, part in unknown.rows(interval, self.best[i] if self.best else None).items():
                name = f"{unknown.builder.name}{_OWN}{suffix}"
                if suffix != FIXED:
                    views[name] = unknown.builder.view
                own += [(name, len(rows[name]) + j) for j in range(len(part))]
                rows[name] += part
        blocks = {name: block(part) for name, part in rows.items()}
        blocks |= {name: softened(blocks[name], view) for name, view in views.items()}
        try:
            solution = self._warm_solve(blocks)
        except InfeasibleError as error:
            self._conflicting = {name.partition(_OWN)[0] for name in error.constraints}
            return None
        self._conflicting = set()
        weights, y, fits = np.asarray(solution.weights), solution.multipliers, []
        for interval, own in zip(box, places, strict=True):
            multipliers = np.array([y[name][j] for name, j in own])
            fits.append(Fit(solution, weights, interval, [rows[n][j] for n, j in own], multipliers))
        return fits

    def _warm_solve(self, blocks: dict[str, Constraint]) -> Solution:
        """Start from the last solve with blocks like these, or from zero if that misleads."""
        problem = self.problem.subject_to(**blocks)
        shape = tuple((name, rows.lo.size) for name, rows in blocks.items())
        try:
            solution = problem.solve(start=self._starts.get(shape))
        except ConvergenceError:
            deadline.check()
            if shape not in self._starts:
                raise
            solution = problem.solve()
        self._starts[shape] = solution.y
        return solution

    def _unproved(self, why: str, bound: float) -> ConvergenceError:
        found = "No answer was found, and the views were not proved infeasible."
        if self.best:
            found = (
                f"The best objective found is {self.cost:.9g}; the least is {bound:.9g} or more."
            )
        names = _listed(unknown.builder.name for unknown in self.unknowns)
        arguments = " or ".join(dict.fromkeys(f"{u.argument}=" for u in self.unknowns))
        return ConvergenceError(
            f"The search for what {names} leave free {why}. {found} State {arguments} for some.",
            self.best[0].weights if self.best else None,
            details={"status": why, "solves": self.solves},
        )


def _conflict(problem: Any, unknowns: Sequence[Unknown]) -> InfeasibleError:
    """The error for a search in which every box was refuted, naming a minimal set."""
    if conflicting := incoherent(unknowns):
        problem, unknowns = problem.replace(**dict.fromkeys(problem.constraints)), conflicting
    names = list(dict.fromkeys([*problem.constraints, *(u.builder.name for u in unknowns)]))
    for name in names.copy():
        rest = [u for u in unknowns if u.builder.name != name]
        smaller = problem.replace(**{name: None}) if name in problem.constraints else problem
        with suppress(ConvergenceError):
            search = _BranchAndBound(smaller, rest)
            if rest and not search.run(any_answer=True):
                problem, unknowns = smaller, rest
                names.remove(name)
        deadline.check()
    free = " or ".join(dict.fromkeys(unknown.noun for unknown in unknowns))
    subject = "These cannot all be met" if len(names) > 1 else "This view cannot be met"
    return InfeasibleError(
        f"{subject}, at any {free}: {_listed(names)}. Change a target, or soften it with "
        ".soft(mx.Norm(2), sigma=...) to get as near as can be.",
        constraints=tuple(names),
    )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, dict.fromkeys(names)))
