"""Choose the active set of constraints, so that one that already holds changes nothing.

A view that fixes a moment moves the weights even where its own bound is slack, and any constraint
can move the value at which a moment is fixed. So constraints are imposed only while they fail,
the worst first, and each is then dropped if it holds without being imposed: stepwise selection.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._base import deadline
from .._base.inputs import Array
from .._model.constraints import Constraint
from .rows import ROUNDING, TINY

# In standard deviations of a row. Ten times what a certificate lets a row miss, since a
# correlation read from certified weights carries the misses of five rows.
_HOLDS_WITHIN = 1e-8
# One in this many of the failing constraints is imposed at a time, so that many take few rounds.
_BATCH = 4


class Part(NamedTuple):
    """What is imposed or left out as one: a constraint, or some columns of a view."""

    name: str
    columns: tuple[int, ...] = ()


class Trial(NamedTuple):
    """The objective with some parts imposed, and by how much each part then fails."""

    objective: float
    violation: Callable[[Part], float]


Parts = frozenset[Part]


def violation(constraint: Constraint, weights: Array) -> float:
    """How far the worst row lies outside its bounds, in standard deviations: negative if inside."""
    means = np.array([row @ weights for row in constraint.rows])
    spreads = np.sqrt(
        [(row - m) ** 2 @ weights for row, m in zip(constraint.rows, means, strict=True)]
    )
    if constraint.distortion is not None and constraint.radius is not None:
        residual = means - np.clip(means, constraint.lo, constraint.hi)
        if constraint.distortion.value(residual) <= constraint.radius:
            return 0.0
    outside = np.maximum(constraint.lo - means, means - constraint.hi)
    rounding = ROUNDING * np.abs(means) / _HOLDS_WITHIN + TINY
    return float((outside / (spreads + rounding)).max())


def active_set(everything: Parts, first: Parts, trial: Callable[[Parts], Trial | None]) -> Parts:
    """Parts whose answer meets all the others. ``trial`` gives None if there is no answer."""

    def completed(chosen: Parts, last: Parts = frozenset()) -> Parts:
        """Impose parts until the rest hold, turning to ``last`` only when no other fails."""
        while chosen != everything:
            deadline.check()
            if (found := trial(chosen)) is None:
                return everything
            failing = {
                part for part in everything - chosen if found.violation(part) > _HOLDS_WITHIN
            }
            if not failing:
                break
            worst_first = sorted(failing - last or failing, key=lambda p: (-found.violation(p), p))
            names = list(dict.fromkeys(part.name for part in worst_first))
            names = names[: math.ceil(len(names) / _BATCH)]
            chosen |= {part for part in worst_first if part.name in names}
        return chosen

    def cost(chosen: Parts) -> float:
        return math.inf if (found := trial(chosen)) is None else found.objective

    def groups(chosen: Parts) -> list[Parts]:
        """What to try without: all that is slack, each constraint from the mildest, then all."""
        if len(chosen) <= 1:
            return [chosen]
        start, found = trial(frozenset()), trial(chosen)
        order = sorted(chosen, key=lambda part: (start.violation(part) if start else 0, part))
        names = dict.fromkeys(part.name for part in order)
        slack = frozenset(p for p in chosen if found and found.violation(p) < -_HOLDS_WITHIN)
        return [
            slack,
            *(frozenset(p for p in chosen if p.name == name) for name in names),
            everything,
        ]

    chosen, seen = completed(first), set()
    while chosen not in seen:
        seen.add(chosen)
        for group in groups(chosen):
            other = completed(chosen - group, group)
            # Where each of two answers meets what the other imposes, the cheaper one is taken.
            if other not in seen and not group <= other:
                if other < chosen or cost(other) < cost(chosen):
                    chosen = other
                    break
    return chosen
