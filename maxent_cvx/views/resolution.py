"""Turn all of a problem's views into linear rows, whatever order they were given in."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from ..constraints import Constraint, Resolution
from ..errors import ConvergenceError
from ..inputs import Array
from .drafts import Draft, Ledger, Stage
from .search import with_searched_tails


def resolved(views: Mapping[str, Any], problem: Any) -> Resolution:
    """The rows of the views. ``problem`` holds every other constraint."""
    # Adding a row and dropping it has the problem check, and learn, a view's scenarios.
    zero, quantities = np.zeros(1), {name: view.statistic.x for name, view in views.items()}
    probes = {n: Constraint(x.rows[:1], zero, zero, index=x.index) for n, x in quantities.items()}
    problem = problem.subject_to(**probes).replace(**dict.fromkeys(probes))
    ledger = Ledger(problem)
    drafts = [Draft(name, view, ledger) for name, view in views.items()]
    for stage in Stage:
        ledger.reference = cache(partial(_weights, problem, [d.snapshot() for d in drafts]))
        for draft in drafts:
            draft.view.statistic.add_rows(stage, draft, draft.view.lo, draft.view.hi)
    drafts = _searched(problem, drafts)
    return Resolution(_blocks(drafts), tuple(note for draft in drafts for note in draft.remarks()))


def _blocks(drafts: Iterable[Draft]) -> dict[str, Constraint]:
    return {name: rows for draft in drafts for name, rows in draft.blocks().items()}


def _searched(problem: Any, drafts: list[Draft]) -> list[Draft]:
    """The drafts, with the rows of those whose VaR had to be searched for."""
    if not (tails := [draft for draft in drafts if draft.needs_search]):
        return drafts
    found = with_searched_tails(problem.subject_to(**_blocks(drafts)), tails)
    return [found.get(draft.name, draft) for draft in drafts]


def _weights(problem: Any, drafts: list[Draft]) -> Array:
    problem = problem.subject_to(**_blocks(_searched(problem, drafts)))
    solution = problem.solve()
    # A moment fixed from weights that miss a bound by 1e-10 would contradict that bound.
    if solution.y.any() and not solution.form.extras:
        with suppress(ConvergenceError):
            solution = problem.solve(start=solution, tol=1e-14, max_iter=50)
    return np.asarray(solution.weights)
