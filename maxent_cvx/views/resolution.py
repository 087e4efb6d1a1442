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
from .active_set import Part, Parts, Trial, active_set, violation
from .branch_and_bound import best_values
from .row_builder import RowBuilder, RowsAtWeights, Stage, blocks, view_notes
from .rows import Ledger, Reference

# A moment fixed from weights that miss a bound by 1e-10 would contradict that bound.
_REFERENCE_TOL = 1e-14
_ADVICE = (
    "To fix other values, state mean=, means= or volatilities=. A view on variance or volatility "
    'also takes mean="free".'
)
# Heuristic: ample for Newton's method from a certified start.
_POLISH_ITERATIONS = 50


class _ReferenceNeeded(Exception):
    """A view has to fix a moment that nothing states."""


def resolved(views: Mapping[str, Any], problem: Any) -> Resolution:
    """The rows of the views. ``problem`` holds every other constraint."""
    # Adding a row and dropping it has the problem check, and learn, a view's scenarios.
    zero, quantities = np.zeros(1), {name: view.statistic.x for name, view in views.items()}
    probes = {n: Constraint(x.rows[:1], zero, zero, index=x.index) for n, x in quantities.items()}
    problem = problem.subject_to(**probes).replace(**dict.fromkeys(probes))
    builders = _builders(views, problem)
    builders.sort(key=lambda builder: list(views).index(builder.name))
    return Resolution(
        blocks(builders), _notes(builders), _tuned_to(builders, [*problem.constraints, *views])
    )


def _builders(views: Mapping[str, Any], problem: Any) -> list[RowBuilder]:
    """A cap on a quantile asks for a little more than it must, so that alone is no refutation."""
    resolver = _Resolver(views, problem, cap_margin=True)
    if not any(view.statistic.caps_quantile(view.hi) for view in views.values()):
        return resolver.builders()
    with suppress(InfeasibleError):
        if _solvable(problem, builders := resolver.builders()):
            return builders
    return _Resolver(views, problem, cap_margin=False).builders()


def _solvable(problem: Any, builders: list[RowBuilder]) -> bool:
    try:
        problem.subject_to(**blocks(builders)).solve()
    except (InfeasibleError, ConvergenceError):
        deadline.check()
        return False
    return True


def _tuned_to(builders: list[RowBuilder], names: list[str]) -> frozenset[str]:
    """The constraints whose sigma can change what these builders have found or left out."""
    tuned: set[str] = set()
    for builder in builders:
        holds = isinstance(builder, RowsAtWeights) and builder.infers
        if (builder.unknown and builder.fixed) or (holds and builder.view.radius is not None):
            return frozenset(names)
        if holds or builder.used_reference:
            tuned |= set(names) - {builder.name}
    return frozenset(tuned)


def _notes(builders: list[RowBuilder]) -> tuple[str, ...]:
    return view_notes(builders) + (_ADVICE,) * any(builder.used_reference for builder in builders)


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

    def builders(self) -> list[RowBuilder]:
        """The finished rows of every view."""
        everything = frozenset(self.parts)
        with suppress(_ReferenceNeeded):
            return self._settled(*self._built(everything))
        self.may_infer = True
        # An equality nearly always fails until it is imposed.
        first = [Part(name) for name, given in self.plain.items() if (given.lo == given.hi).any()]
        trial = cache(self._trial)
        chosen = active_set(everything, frozenset(first), trial)
        builders = self._completed(chosen)
        if chosen != everything and (found := trial(chosen)):
            # A part that holds only to within rounding can contradict a moment that is fixed.
            marginal = frozenset(part for part in everything - chosen if found.violation(part) > 0)
            if marginal and not _solvable(self.problem, builders):
                rest = everything - marginal
                chosen = active_set(rest, chosen, lambda parts: trial(parts | marginal))
                return self._completed(chosen | marginal)
        return builders

    def _completed(self, chosen: Parts) -> list[RowBuilder]:
        """The rows of the chosen views, and slack rows for the others."""
        builders = self._settled(*self._built(chosen))
        if holding := [part for part in self.parts if part.columns and part not in chosen]:
            weights = self._answer(*self._built(chosen))[1]
            builders += [one.accepted() for part in holding for one in self._rows_at(part, weights)]
        return builders

    def _built(
        self, chosen: Parts, last: Stage = Stage.CORRELATIONS
    ) -> tuple[Any, list[RowBuilder]]:
        """The chosen plain constraints as a problem, and the chosen views up to some stage."""
        problem = self.problem.replace(**{n: None for n in self.plain if Part(n) not in chosen})
        ledger = Ledger(problem, cap_margin=self.cap_margin)
        builders = [
            RowBuilder(part.name, self.views[part.name], column, ledger)
            for part in self.parts
            if part in chosen
            for column in part.columns
        ]
        for stage in list(Stage)[:last]:
            ledger.reference = cache(partial(self._reference, chosen, stage))
            for builder in builders:
                builder.view.statistic.add_rows(stage, builder)
        return problem, builders

    def _reference(self, chosen: Parts, stage: Stage) -> Reference:
        if not self.may_infer:
            raise _ReferenceNeeded
        problem, builders = self._built(chosen, Stage(stage - 1))
        imposed = [builder.name for builder in builders if builder.targets or builder.unknown]
        applied = [*map(repr, problem.constraints)] + [
            repr(name) + " (in part)" * (imposed.count(name) < self.views[name].lo.size)
            for name in dict.fromkeys(imposed)
        ]
        if any(builder.fixed and not builder.targets for builder in builders):
            applied.append(f"the {'stated' if stage is Stage.VARIANCES else 'fixed'} moments")
        source = "its value before any constraint is applied"
        if applied:
            source = "its value given only " + " and ".join(applied)
        return Reference(self._answer(problem, builders)[1], source)

    def _settled(self, problem: Any, builders: list[RowBuilder]) -> list[RowBuilder]:
        """The builders, with the rows of those whose VaR or mean had to be searched for."""
        if unknowns := [builder.unknown for builder in builders if builder.unknown]:
            if (key := _key(problem, builders)) not in self._found:
                with _explained(builders):
                    self._found[key] = best_values(problem.subject_to(**blocks(builders)), unknowns)
            for unknown, found in zip(unknowns, self._found[key], strict=True):
                unknown.finish(*found)
        return builders

    def _answer(self, problem: Any, builders: list[RowBuilder]) -> tuple[float, Array]:
        """The objective and the weights."""
        if (key := _key(problem, builders)) not in self._answers:
            problem = problem.subject_to(**blocks(self._settled(problem, builders)))
            with _explained(builders):
                solution = problem.solve()
            if solution.y.any() and solution.solver == "NEWTON":
                with suppress(ConvergenceError):
                    solution = problem.solve(
                        start=solution, tol=_REFERENCE_TOL, max_iter=_POLISH_ITERATIONS
                    )
                deadline.check()
            self._answers[key] = solution.objective, np.asarray(solution.weights)
        return self._answers[key]

    def _trial(self, chosen: Parts) -> Trial | None:
        try:
            objective, weights = self._answer(*self._built(chosen))
        except InfeasibleError:
            return None
        return Trial(objective, cache(partial(self._violation, weights)))

    def _violation(self, weights: Array, part: Part) -> float:
        if not part.columns:
            return violation(self.plain[part.name], weights)
        return max(
            violation(rows, weights) for rows in blocks(self._rows_at(part, weights)).values()
        )

    def _rows_at(self, part: Part, weights: Array) -> list[RowsAtWeights]:
        view, ledger = self.views[part.name], Ledger(self.problem, cap_margin=self.cap_margin)
        return [RowsAtWeights(part.name, view, column, ledger, weights) for column in part.columns]


def _key(problem: Any, builders: list[RowBuilder]) -> Hashable:
    """What tells these rows from others. Many choices of parts share their early stages."""
    return tuple(problem.constraints), tuple(
        (
            builder.name,
            builder.column,
            bool(builder.targets),
            tuple(row.lo for row in builder.fixed),
        )
        for builder in builders
        if builder.targets or builder.fixed or builder.unknown
    )


@contextmanager
def _explained(builders: list[RowBuilder]) -> Iterator[None]:
    """Add what the views have fixed to the message of an `InfeasibleError`."""
    try:
        yield
    except InfeasibleError as error:
        error.args = (" ".join([str(error), *_notes(builders)]),)
        raise
