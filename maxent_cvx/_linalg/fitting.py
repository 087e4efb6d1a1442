"""Iterative proportional fitting, which for two margins is RAS and Sinkhorn's algorithm."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .._base import deadline
from .._base.inputs import Array


class Margin(NamedTuple):
    """Targets, the multipliers ``y`` to update in place, and the maps from and to one side."""

    targets: Array
    y: Array
    totals: Callable[[Array], Array]
    spread: Callable[[Array], Array]


def fit_once(
    halves: Sequence[Sequence[Margin]],
    factors: list[Array],
    onto: Callable[[int, Array], Array],
    relaxation: float = 1.0,
) -> float:
    """Fit each margin in turn, and give the largest log ratio of a target to its total.

    Two halves of the margins index the sides of a table, so a sweep is just two products with it.
    ``onto(i, factor)`` sums it onto side i, given the other side's factors, which start as ones.
    """
    deadline.check()
    moved = 0.0
    for i, half in enumerate(halves):
        mass = onto(i, factors[1 - i])
        for targets, y, totals, spread in half:
            sums = totals(mass * factors[i])
            step = np.log(np.where(sums > 0, targets / sums, 1.0))
            moved = max(moved, np.abs(step).max())
            step *= relaxation
            factors[i] *= spread(np.exp(step))
            y -= step
    return moved
