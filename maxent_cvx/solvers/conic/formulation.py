"""The whole problem in CVXPY, and the way back from its duals to y."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from ..._base.inputs import Array
from ..._model.form import Form
from .rules import Rules

MOST_OUTCOMES = 200_000
MOST_ENTRIES = 20_000_000
# The solvers factorise a matrix of this order, which is usually dense even if A is not.
MOST_ROWS = 5_000


class Answer(NamedTuple):
    """A solver's own weights and duals. ``pull`` is the extra constraints' term in the exponent."""

    weights: Array
    y: Array
    pull: Array | None


def check_size(form: Form) -> None:
    """Refuse a problem that a conic solver would take minutes and gigabytes over."""
    matrix = form.matrix
    for size, most, what in (
        (matrix.k, MOST_OUTCOMES, "outcomes"),
        (matrix.entries, MOST_ENTRIES, "entries of A"),
        (matrix.m if matrix.k > MOST_ROWS else 0, MOST_ROWS, "rows"),
    ):
        if size > most:
            raise ValueError(
                f"CVXPY models are limited to {most:,} {what}, and this one has {size:,}. Use "
                "solver='NEWTON', which takes moment constraints and bounds on the weights at any "
                "size, but no function of w."
            )


class Formulation:
    """An objective and constraints on the weights ``w``, joined with the extra constraints.

    ``cost`` is ``scale`` times the true objective. ``multipliers`` reads y from the duals.
    """

    def __init__(
        self,
        w: cp.Expression,
        cost: cp.Expression,
        constraints: Sequence[cp.Constraint],
        multipliers: Callable[[], Array],
        rules: Rules,
        scale: float = 1.0,
    ) -> None:
        self.w, self.constraints, self.multipliers = w, list(constraints), multipliers
        # Extra constraints act on a copy of w, so that one dual holds their whole effect.
        self._link = [scale * (w - rules.v) == 0] if rules.by_name else []
        everything = self.constraints + self._link + rules.constraints
        self.problem = cp.Problem(cp.Minimize(cost), everything)

    def answer(self) -> Answer | None:
        """What the last solve left in the variables, if it is an answer at all."""
        weights = self.w.value
        if weights is None or any(c.dual_value is None for c in self.constraints + self._link):
            return None
        pull = self._link[0].dual_value if self._link else None
        answer = Answer(np.maximum(weights, 0), self.multipliers(), pull)
        finite = all(np.isfinite(part).all() for part in answer if part is not None)
        return answer if finite and answer.weights.any() else None
