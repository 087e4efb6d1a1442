"""How far a published table may miss its total because its figures were rounded."""

from __future__ import annotations

import numpy as np

from .._base.inputs import Array, Mask
from .targets import Target

# As shares of the total. Tables of proportions commonly miss by the first whatever their digits,
# and a miss beyond the second would shift the weights visibly, even if short figures explain it.
_LEAST_ROUNDING, _MOST_ROUNDING = 0.005, 0.03
# The relative error of a figure held as float32.
SINGLE_PRECISION = 1e-7
# Heuristic: the relative error of a long float64 sum, with room to spare.
_SUM_ROUNDING = 1e-12
# A choice: counts a hundredth of a person apart differ, even where float32 could explain it.
_MOST_COUNT_NOISE = 0.01
# About as many decimals as float32 holds of a share.
_MOST_DECIMALS = 6


def differ(first: Array | float, second: Array | float) -> Mask:
    """Beyond what floating point explains. One person in a billion is a difference."""
    noise = np.minimum(SINGLE_PRECISION * first, _MOST_COUNT_NOISE) + _SUM_ROUNDING * first
    return np.abs(first - second) > noise


def half_digit(margin: Target, fewest_decimals: int = 0) -> float:
    """The most that rounding can have moved one of its figures. Thousands have -3 decimals."""
    figures = margin.figures
    for decimals in range(fewest_decimals, _MOST_DECIMALS):
        if (abs(figures - figures.round(decimals)) <= SINGLE_PRECISION * figures).all():
            return 0.5 * 10.0**-decimals
    return 0.5 * 10.0**-_MOST_DECIMALS


def adds_up_to(margin: Target, whole: float) -> Mask:
    """In which of its groups a margin of proportions adds up to this, but for rounding."""
    miss = np.abs(margin.added_up / whole - 1) - SINGLE_PRECISION
    if miss.min() > _MOST_ROUNDING or miss.max() <= _LEAST_ROUNDING:
        return miss <= _LEAST_ROUNDING
    rounding = len(margin.figures) / len(miss) * half_digit(margin) / whole
    return miss <= min(max(rounding, _LEAST_ROUNDING), _MOST_ROUNDING)


def count_rounding(margin: Target, sizes: Array) -> Array:
    """How far its counts may miss these sizes, which are one for each group or one in all."""
    figures = len(margin.figures) / len(sizes)
    to_last_digit = np.minimum(figures * half_digit(margin), _MOST_ROUNDING * sizes)
    # Trailing zeros may come from rounding to thousands, or may be exact.
    to_zeros = np.minimum(figures * half_digit(margin, -_MOST_DECIMALS), _LEAST_ROUNDING * sizes)
    return np.asarray(np.maximum(to_last_digit, to_zeros) + SINGLE_PRECISION * sizes)
