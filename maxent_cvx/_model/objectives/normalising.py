"""For forms whose normalising constant must be searched for."""

from __future__ import annotations

import math
from collections.abc import Callable

from ..._base.inputs import EPS, Array
from ..._linalg import curvature, sweep
from ..._linalg.operator import Matrix
from .base import Tilt


def weighted_tilt(
    matrix: Matrix, order: int, value: float, zeta: float, weights: Array, bend: Array
) -> Tilt:
    """Finish a tilt whose weights fall at the rates ``bend`` as their scores rise."""
    sums = matrix.sums(weights, min(order, sweep.DIAGONAL))
    hessian = curvature.scatter(matrix, bend, order) if order else None
    mean = sums.first / sums.mass
    return Tilt(float(value), mean, float(zeta), lambda: weights, hessian, sums.second, rates=bend)


def falling_root(surplus: Callable[[float], tuple[float, float]], x: float) -> float:
    """Find where a falling function is zero, given its value and a proposed move (or NaN).

    The last call is at the point returned.
    """
    below, above, stride = -math.inf, math.inf, 1.0
    for attempt in range(200):
        excess, move = surplus(x)
        if not abs(excess) > 8 * EPS or abs(move) <= 2 * EPS * abs(x) or attempt == 199:
            break
        below, above = (x, above) if excess > 0 else (below, x)
        if below < x + move < above and (attempt < 8 or attempt % 2):
            x += move
        elif math.isinf(above - below):
            x, stride = x + math.copysign(stride, excess), 4 * stride
        elif below < (middle := (below + above) / 2) < above:
            x = middle
        else:
            break
    return x
