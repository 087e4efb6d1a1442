"""Multipliers for the solver to start from, by proportional fitting.

With many cells a Hessian costs as much as dozens of these sweeps, which often leave the solver
nothing to do but certify.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .._base import deadline
from .._base.inputs import Array
from .blocks import Stated
from .cells import crossed

# Heuristic: about the cost of one Hessian.
_MOST_SWEEPS = 60
# Heuristic: well inside the solver's default tolerance, so that it need take no step.
_CONVERGED = 1e-12


def proportional_start(blocks: Sequence[Stated], base: Array) -> Array | None:
    """A ``y`` that fits the exact margins to cells with these base weights, if one is found."""
    from scipy.sparse import coo_array

    margins = [block for block in blocks if block.target.values is None and block.target.exact]
    if len(margins) < 2:
        return None
    # Two halves of the margins index a table, so a sweep is just two products with it.
    halves: tuple[list[Stated], list[Stated]] = ([], [])
    for block in sorted(margins, key=lambda block: -len(block.totals)):
        min(halves, key=lambda half: math.prod(len(b.totals) for b in half)).append(block)
    sides = [
        crossed([(b.target.level_of_cell, len(b.totals)) for b in half], len(base))
        for half in halves
    ]
    table = coo_array((base, (sides[0].of_row, sides[1].of_row)))
    tables = (table, table.T)
    levels = {
        block: block.target.level_of_cell[side.example]
        for half, side in zip(halves, sides, strict=True)
        for block in half
    }
    factors = [np.ones(len(side)) for side in sides]
    y = {block: np.zeros(len(block.totals)) for block in blocks}
    with np.errstate(all="ignore"):
        for _ in range(_MOST_SWEEPS):
            deadline.check()
            moved = 0.0
            for i, half in enumerate(halves):
                mass = tables[i] @ factors[1 - i]
                for block in half:
                    sums = np.bincount(levels[block], mass * factors[i], len(block.totals))
                    change = np.where(sums > 0, block.totals / sums, 1.0)
                    factors[i] *= change[levels[block]]
                    y[block] -= np.log(change)
                    moved = max(moved, np.abs(change - 1).max())
            if moved <= _CONVERGED:
                break
    start = np.concatenate(list(y.values()))
    return start if np.isfinite(start).all() else None
