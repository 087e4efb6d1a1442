"""The whole problem in CVXPY, and the way back from its duals to y."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from ..._base.inputs import Array
from ..._model.form import Form
from .user_constraints import UserConstraints

# Measured: at these sizes a conic solve takes about a minute.
MOST_OUTCOMES = 200_000
MOST_ENTRIES = 20_000_000
# The solvers factorise a matrix of this order, which is usually dense even if A is not.
MOST_ROWS = 5_000


class Answer(NamedTuple):
    """A solver's own weights and duals. ``exponent`` is the extra constraints' term s."""

    weights: Array
    y: Array
    exponent: Array | None


def check_size(form: Form) -> None:
    """Refuse a problem that a conic solver would take minutes and gigabytes over."""
    A = form.A
    for size, most, what in (
        (A.k, MOST_OUTCOMES, "outcomes"),
        (A.entries, MOST_ENTRIES, "entries of A"),
        (A.m if A.k > MOST_ROWS else 0, MOST_ROWS, "rows"),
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
        user: UserConstraints,
        scale: float = 1.0,
    ) -> None:
        self.w, self.constraints, self.multipliers = w, list(constraints), multipliers
        self._signed = bool(user.objective.region.signed)
        # Extra constraints act on a copy of w, so that one dual holds their whole effect.
        self._link = [scale * (w - user.v) == 0] if user.by_name else []
        everything = self.constraints + self._link + user.constraints
        self.problem = cp.Problem(cp.Minimize(cost), everything)

    def answer(self) -> Answer | None:
        """What the last solve left in the variables, if it is an answer at all."""
        weights = self.w.value
        if weights is None or any(c.dual_value is None for c in self.constraints + self._link):
            return None
        exponent = self._link[0].dual_value if self._link else None
        answer = Answer(
            weights if self._signed else np.maximum(weights, 0), self.multipliers(), exponent
        )
        finite = all(np.isfinite(part).all() for part in answer if part is not None)
        return answer if finite and answer.weights.any() else None
