"""Turn all of a problem's views into linear rows, whatever order they were given in."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

import numpy as np

from .._base import deadline
from .._base.inputs import Array
from .._model.constraints import Constraint, Resolution
from ..errors import ConvergenceError, InfeasibleError
from .drafts import Draft, Reading, Stage, blocks, remarks
from .rows import Ledger, Reference
from .search import best_values
from .selection import Outcome, Part, Parts, miss, needed

# A moment fixed from weights that miss a bound by 1e-10 would contradict that bound.
_REFERENCE_TOL = 1e-14
_ADVICE = (
    "To fix other values, state mean=, means= or volatilities=. A view on variance or volatility "
    'also takes mean="free".'
)


class _ReferenceNeeded(Exception):
    """A view has to fix a moment that nothing states."""


def resolved(views: Mapping[str, Any], problem: Any) -> Resolution:
    """The rows of the views. ``problem`` holds every other constraint."""
    # Adding a row and dropping it has the problem check, and learn, a view's scenarios.
    zero, quantities = np.zeros(1), {name: view.statistic.x for name, view in views.items()}
    probes = {n: Constraint(x.rows[:1], zero, zero, index=x.index) for n, x in quantities.items()}
    problem = problem.subject_to(**probes).replace(**dict.fromkeys(probes))
    drafts = _drafts(views, problem)
    drafts.sort(key=lambda draft: list(views).index(draft.name))
    return Resolution(
        blocks(drafts), _notes(drafts), _tuned_to(drafts, [*problem.constraints, *views])
    )


def _drafts(views: Mapping[str, Any], problem: Any) -> list[Draft]:
    """A cap on a quantile asks for a little more than it must, so that alone is no refutation."""
    resolver = _Resolver(views, problem, cap_margin=True)
    if not any(view.statistic.caps_quantile(view.hi) for view in views.values()):
        return resolver.drafts()
    with suppress(InfeasibleError):
        if _solvable(problem, drafts := resolver.drafts()):
            return drafts
    return _Resolver(views, problem, cap_margin=False).drafts()


def _solvable(problem: Any, drafts: list[Draft]) -> bool:
    try:
        problem.subject_to(**blocks(drafts)).solve()
    except (InfeasibleError, ConvergenceError):
        deadline.check()
        return False
    return True


def _tuned_to(drafts: list[Draft], names: list[str]) -> frozenset[str]:
    """The constraints whose sigma can change what these drafts have found or left out."""
    tuned: set[str] = set()
    for draft in drafts:
        holds = isinstance(draft, Reading) and draft.infers
        if (draft.unknown and draft.fixed) or (holds and draft.view.radius is not None):
            return frozenset(names)
        if holds or draft.used_reference:
            tuned |= set(names) - {draft.name}
    return frozenset(tuned)


def _notes(drafts: list[Draft]) -> tuple[str, ...]:
    return remarks(drafts) + (_ADVICE,) * any(draft.used_reference for draft in drafts)


class _Resolver:
    """The answers to a problem with only some of its parts imposed."""

    def __init__(self, views: Mapping[str, Any], problem: Any, *, cap_margin: bool) -> None:
        self.views, self.problem, self.cap_margin = views, problem, cap_margin
        self.plain = {
            name: given
            for name, given in problem.constraints.items()
            if isinstance(given, Constraint) and isinstance(given.rows, np.ndarray)
        }
        self.parts = [Part(name) for name in self.plain]
        for name, view in views.items():
            columns = range(view.lo.size)
            # A distortion ties the columns of a soft view together.
            groups = [(i,) for i in columns] if view.distortion is None else [tuple(columns)]
            self.parts += [Part(name, group) for group in groups]
        self.may_infer = False
        self._found: dict[Hashable, list[tuple[float, float]]] = {}
        self._answers: dict[Hashable, tuple[float, Array]] = {}

    def drafts(self) -> list[Draft]:
        """The finished rows of every view."""
        everything = frozenset(self.parts)
        with suppress(_ReferenceNeeded):
            return self._settled(*self._drafted(everything))
        self.may_infer = True
        # An equality nearly always fails until it is imposed.
        first = [Part(name) for name, given in self.plain.items() if (given.lo == given.hi).any()]
        outcome = cache(self._outcome)
        chosen = needed(everything, frozenset(first), outcome)
        drafts = self._completed(chosen)
        if chosen != everything and (found := outcome(chosen)):
            # A part that holds only to within rounding can contradict a moment that is fixed.
            marginal = frozenset(part for part in everything - chosen if found.miss(part) > 0)
            if marginal and not _solvable(self.problem, drafts):
                rest = everything - marginal
                chosen = needed(rest, chosen, lambda parts: outcome(parts | marginal))
                return self._completed(chosen | marginal)
        return drafts

    def _completed(self, chosen: Parts) -> list[Draft]:
        """The rows of the chosen views, and slack rows for the others."""
        drafts = self._settled(*self._drafted(chosen))
        if holding := [part for part in self.parts if part.columns and part not in chosen]:
            weights = self._answer(*self._drafted(chosen))[1]
            drafts += [one.accepted() for part in holding for one in self._readings(part, weights)]
        return drafts

    def _drafted(self, chosen: Parts, last: Stage = Stage.CORRELATIONS) -> tuple[Any, list[Draft]]:
        """The chosen plain constraints as a problem, and the chosen views up to some stage."""
        problem = self.problem.replace(**{n: None for n in self.plain if Part(n) not in chosen})
        ledger = Ledger(problem, cap_margin=self.cap_margin)
        drafts = [
            Draft(part.name, self.views[part.name], column, ledger)
            for part in self.parts
            if part in chosen
            for column in part.columns
        ]
        for stage in list(Stage)[:last]:
            ledger.reference = cache(partial(self._reference, chosen, stage))
            for draft in drafts:
                draft.view.statistic.add_rows(stage, draft)
        return problem, drafts

    def _reference(self, chosen: Parts, stage: Stage) -> Reference:
        if not self.may_infer:
            raise _ReferenceNeeded
        problem, drafts = self._drafted(chosen, Stage(stage - 1))
        imposed = [draft.name for draft in drafts if draft.targets or draft.unknown]
        applied = [*map(repr, problem.constraints)] + [
            repr(name) + " (in part)" * (imposed.count(name) < self.views[name].lo.size)
            for name in dict.fromkeys(imposed)
        ]
        if any(draft.fixed and not draft.targets for draft in drafts):
            applied.append(f"the {'stated' if stage is Stage.VARIANCES else 'fixed'} moments")
        source = "its value before any constraint is applied"
        if applied:
            source = "its value given only " + " and ".join(applied)
        return Reference(self._answer(problem, drafts)[1], source)

    def _settled(self, problem: Any, drafts: list[Draft]) -> list[Draft]:
        """The drafts, with the rows of those whose VaR or mean had to be searched for."""
        if unknowns := [draft.unknown for draft in drafts if draft.unknown]:
            if (key := _key(problem, drafts)) not in self._found:
                with _explained(drafts):
                    self._found[key] = best_values(problem.subject_to(**blocks(drafts)), unknowns)
            for unknown, found in zip(unknowns, self._found[key], strict=True):
                unknown.finish(*found)
        return drafts

    def _answer(self, problem: Any, drafts: list[Draft]) -> tuple[float, Array]:
        """The objective and the weights."""
        if (key := _key(problem, drafts)) not in self._answers:
            problem = problem.subject_to(**blocks(self._settled(problem, drafts)))
            with _explained(drafts):
                solution = problem.solve()
            if solution.y.any() and solution.solver == "NEWTON":
                with suppress(ConvergenceError):
                    solution = problem.solve(start=solution, tol=_REFERENCE_TOL, max_iter=50)
                deadline.check()
            self._answers[key] = solution.objective, np.asarray(solution.weights)
        return self._answers[key]

    def _outcome(self, chosen: Parts) -> Outcome | None:
        try:
            objective, weights = self._answer(*self._drafted(chosen))
        except InfeasibleError:
            return None
        return Outcome(objective, cache(partial(self._miss, weights)))

    def _miss(self, weights: Array, part: Part) -> float:
        if not part.columns:
            return miss(self.plain[part.name], weights)
        return max(miss(rows, weights) for rows in blocks(self._readings(part, weights)).values())

    def _readings(self, part: Part, weights: Array) -> list[Reading]:
        view, ledger = self.views[part.name], Ledger(self.problem, cap_margin=self.cap_margin)
        return [Reading(part.name, view, column, ledger, weights) for column in part.columns]


def _key(problem: Any, drafts: list[Draft]) -> Hashable:
    """What tells these rows from others. Many choices of parts share their early stages."""
    return tuple(problem.constraints), tuple(
        (draft.name, draft.column, bool(draft.targets), tuple(row.lo for row in draft.fixed))
        for draft in drafts
        if draft.targets or draft.fixed or draft.unknown
    )


@contextmanager
def _explained(drafts: list[Draft]) -> Iterator[None]:
    """Add what the views have fixed to the message of an `InfeasibleError`."""
    try:
        yield
    except InfeasibleError as error:
        error.args = (" ".join([str(error), *_notes(drafts)]),)
        raise
