"""Multipliers for the solver to start from, by proportional fitting.

With many cells a Hessian costs as much as dozens of these sweeps, which often leave the solver
nothing to do but certify.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from .._base.inputs import Array
from .._linalg.fitting import Margin, fit_once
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
    halves: tuple[list[Stated], list[Stated]] = ([], [])
    for block in sorted(margins, key=lambda block: -len(block.totals)):
        min(halves, key=lambda half: math.prod(len(b.totals) for b in half)).append(block)
    sides = [
        crossed([(b.target.level_of_cell, len(b.totals)) for b in half], len(base))
        for half in halves
    ]
    table = coo_array((base, (sides[0].of_row, sides[1].of_row)))
    tables = (table, table.T)
    y = {block: np.zeros(len(block.totals)) for block in blocks}

    def margin(block: Stated, examples: Array) -> Margin:
        levels = block.target.level_of_cell[examples]
        totals = partial(np.bincount, levels, minlength=len(block.totals))
        return Margin(block.totals, y[block], totals, lambda change: change[levels])

    fitted = [
        [margin(b, side.example) for b in half] for half, side in zip(halves, sides, strict=True)
    ]
    factors = [np.ones(len(side)) for side in sides]
    with np.errstate(all="ignore"):
        for _ in range(_MOST_SWEEPS):
            if fit_once(fitted, factors, lambda i, factor: tables[i] @ factor) <= _CONVERGED:
                break
    start = np.concatenate(list(y.values()))
    return start if np.isfinite(start).all() else None
