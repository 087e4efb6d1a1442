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
    for name, view in views.items():
        # Adding a row and dropping it has the problem check, and learn, the view's scenarios.
        x = view.statistic.x
        probe = Constraint(x.rows[:1], np.zeros(1), np.zeros(1), index=x.index)
        problem = problem.subject_to(**{name: probe}).replace(**{name: None})
    ledger = Ledger(problem)
    drafts = [Draft(name, view, ledger) for name, view in views.items()]
    for stage in Stage:
        tails = [draft for draft in drafts if draft.needs_search]
        ledger.reference = cache(partial(_weights, problem, _blocks(drafts), tails))
        for draft in drafts:
            draft.view.statistic.add_rows(stage, draft, draft.view.lo, draft.view.hi)
    if tails:
        found = with_searched_tails(problem.subject_to(**_blocks(drafts)), tails)
        drafts = [found.get(draft.name, draft) for draft in drafts]
    return Resolution(_blocks(drafts), tuple(note for draft in drafts for note in draft.remarks()))


def _blocks(drafts: Iterable[Draft]) -> dict[str, Constraint]:
    return {name: rows for draft in drafts for name, rows in draft.blocks().items()}


def _weights(problem: Any, blocks: Mapping[str, Constraint], tails: list[Draft]) -> Array:
    problem = problem.subject_to(**blocks)
    if tails:
        problem = problem.subject_to(**_blocks(with_searched_tails(problem, tails).values()))
    solution = problem.solve()
    # A moment fixed from weights that miss a bound by 1e-10 would contradict that bound.
    if solution.y.any() and not solution.form.extras:
        with suppress(ConvergenceError):
            solution = problem.solve(start=solution, tol=1e-14, max_iter=50)
    return np.asarray(solution.weights)
