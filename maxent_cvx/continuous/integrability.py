"""Features that grow together, so that integrability bounds a combination of their multipliers.

If f tends to a direction v and outgrows the log prior, then ``y @ v >= 0`` is needed. That bound's
Lagrange multiplier ``s >= 0`` lets the moments fall short by ``s * v``: the part of the targets
that a vanishing mass meets at infinity. A minimiser exists only if s is zero. Coordinate descent
finds s.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._base import deadline
from .._base.inputs import Array
from .._results.solution import Solution
from ..errors import ConvergenceError, InfeasibleError
from .discrete import Discrete

# y is kept inside the bound by this share of its terms, which is more than rounding can undo.
_INSIDE = 1e-13
# Heuristic: the first step and the accuracy of a shortfall, in spreads of the features.
_FIRST_STEP, _ACCURACY = 0.01, 1e-12
# Heuristic limits on the sweeps over all directions, and on the trials to bracket one root.
_MOST_SWEEPS, _MOST_TRIALS = 50, 60
# Heuristic: the bracket's step grows by the first factor, and after a failure shrinks by the other.
_EXPANSION, _BACKTRACK = 3, 4
# Heuristic: each root disturbs the others, so a sweep is held to less than one root is.
_COMPLEMENTARITY_TOL = 100 * _ACCURACY


def with_shortfalls(
    nodes: Discrete,
    bounds: Array,
    directions: Array,
    y: Array,
    guess: Array,
    settings: dict[str, Any],
) -> tuple[Solution, Array]:
    """The solution with ``directions @ y >= 0``, and what its targets were lowered by.

    The search starts from ``y`` and from a guess of that shortfall.
    """
    from scipy.optimize import brentq, nnls

    shortfalls = nnls(directions.T, guess)[0]

    def slope(shortfall: float, i: int) -> float:
        """``y @ v``, which rises with the shortfall along v."""
        nonlocal y
        shortfalls[i] = shortfall
        try:
            y = nodes.solve(bounds - shortfalls @ directions, y, settings).y
        except ConvergenceError:
            # Short of the root, mass piles up at the farthest node, where Newton's method stalls.
            deadline.check()
            return -1.0
        return float(y @ directions[i])

    def root(i: int) -> float:
        here = float(shortfalls[i])
        way, step = 1 if slope(here, i) < 0 else -1, here * _FIRST_STEP or _FIRST_STEP
        for _ in range(_MOST_TRIALS):
            if way < 0 and here == 0:
                return 0.0
            there = max(here + way * step, 0.0)
            try:
                if way * slope(there, i) >= 0:
                    return float(brentq(slope, here, there, (i,), _ACCURACY, disp=False))
                here, step = there, _EXPANSION * step
            except (InfeasibleError, ValueError):
                # Past the hull, or so near the root that rounding gave the slope its sign.
                step /= _BACKTRACK
        raise ConvergenceError("No multipliers that can be integrated were found.")

    for _ in range(_MOST_SWEEPS):
        for i in range(len(directions)):
            shortfalls[i] = root(i)
        found = nodes.solve(bounds - shortfalls @ directions, y, settings)
        if np.abs(np.minimum(directions @ found.y, shortfalls)).max() < _COMPLEMENTARITY_TOL:
            break
    return found, shortfalls @ directions


def integrable(y: Array, directions: Array) -> Array:
    """Multipliers that meet ``directions @ y >= 0`` to rounding, moved to meet it outright."""
    for v in np.tile(directions, (_MOST_SWEEPS, 1)):
        if (size := np.abs(y) @ np.abs(v)) and y @ v < _INSIDE * size / 2:
            y = y + np.abs(y) * np.sign(v) * (_INSIDE - y @ v / size)
            y[np.abs(y * v) < _INSIDE * size * (v != 0)] = 0
    return y
