"""Read problems and solutions in the user's names and units."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._base.inputs import Array
from .._model.form import Form
from .._results.solution import Solution
from ..errors import InfeasibleError
from ..problem import BaseProblem


class Outcome(NamedTuple):
    """A problem with its solution or, if it is infeasible, its ray."""

    form: Form
    solution: Solution | None
    ray: Array | None


def form_of(given: Any) -> Form:
    """The rows and bounds of a problem or a solution."""
    if not isinstance(given, BaseProblem | Solution):
        raise TypeError(f"This plot needs a Problem or a Solution, not a {type(given).__name__}.")
    return given.form.unchanged() if isinstance(given, Solution) else given.form


def outcome_of(given: Any) -> Outcome:
    """Solve a problem, unless it is solved already."""
    form = form_of(given)
    try:
        return Outcome(form, solution_of(given), None)
    except InfeasibleError as error:
        return Outcome(form, None, error.ray)


def solution_of(given: Any) -> Solution:
    """The same, for plots that have nothing to show without weights."""
    form_of(given)
    solution: Solution = given if isinstance(given, Solution) else given.solve()
    return solution


def scores(form: Form, y: Array) -> Array:
    """``A'y``."""
    return form.A.rmatvec(y)


def row_values(form: Form, row: int) -> Array:
    """One row of A."""
    return scores(form, (np.arange(form.lo.size) == row) * 1.0)


def reference_name(form: Form) -> str:
    """What the weights stay near."""
    return form.objective.reference_name
