"""Tell counts from shares and percentages, and refuse a margin that could be a slip in either."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..inputs import Array, Mask
from .entries import number_text
from .targets import Target, Unit, columns_of

# How far printed shares may miss a total of one: what their digits explain, within these limits.
_LEAST_ROUNDING, _MOST_ROUNDING = 0.005, 0.03


def with_units(
    targets: Sequence[Target], total: float | None, sample_size: float, notes: list[str], *,
    rescale: bool,
) -> list[Target]:  # fmt: skip
    """The targets, with each margin's unit read from its sum. ``total`` is the population."""
    margins = [target for target in targets if target.values is None]
    percent = next((margin for margin in margins if _near(margin, 100).all()), None)
    units = {m.name: _unit(m, percent, total, sample_size, rescale) for m in margins}
    largest = max((m.added_up.max() for m in margins if units[m.name] is Unit.COUNT), default=0)
    if total is None and sample_size <= 100 and largest <= 200:
        for margin in margins:
            if units[margin.name] is Unit.PERCENT and _could_be_counts(margin):
                units[margin.name] = Unit.COUNT
                if margin.figures.sum() != sample_size:
                    notes.append(
                        f"Margin {margin.name!r} was read as counts. If it holds percentages, "
                        "pass population."
                    )
    return [replace(target, unit=units.get(target.name, target.unit)) for target in targets]


def differ(first: Array | float, second: Array | float) -> Mask:
    """Beyond what floating point explains. One person in a billion is a difference."""
    return np.abs(first - second) > np.minimum(1e-7 * first, 0.01) + 1e-12 * first


def half_digit(margin: Target) -> float:
    """The most that rounding can have moved one of its figures."""
    figures = margin.figures
    digits = next(
        (d for d in range(6) if (abs(figures - figures.round(d)) <= 1e-7 * figures).all()), 6
    )
    return 0.5 * 10.0**-digits


def _unit(
    margin: Target, percent: Target | None, total: float | None, sample_size: float, rescale: bool
) -> Unit:
    """``percent`` is a margin of the same call that adds up to 100, if there is one."""
    totals = margin.added_up
    grand, grouped = totals.sum(), len(totals) > 1
    if not totals.all():
        where = " in some group" * grouped
        raise ValueError(f"Margin {margin.name!r} has targets that are all zero{where}.")
    if total and not differ(total, grand) and (grouped or total not in (1, 100)):
        return Unit.COUNT
    for whole, unit in ((1, Unit.SHARE), (100, Unit.PERCENT)):
        if _near(margin, whole).all():
            return unit
    meant = _meant_whole(margin, percent is not None, total, sample_size)
    if rescale:
        return {None: Unit.COUNT, 1: Unit.SHARE, 100: Unit.PERCENT}[meant]
    if_counts = f"If these are counts, pass population={number_text(grand)}."
    if meant and differ(sample_size, grand):
        beside = ""
        if percent is not None and percent is not margin and meant == 100:
            beside = f" Margin {percent.name!r} adds up to {number_text(percent.added_up[0])}."
        raise ValueError(
            f"Margin {margin.name!r} adds up to {number_text(totals[abs(totals - meant).argmax()])}"
            f"{' in one group' * grouped}, which is further from {meant} than rounding explains."
            f"{beside} Correct it or pass rescale=True. {if_counts}"
        )
    if grand < sample_size and (found := _conditional(margin)):
        column, whole = found
        raise ValueError(
            f"Margin {margin.name!r} adds up to {whole} within each level of {column!r}, so it "
            f"does not give those levels' sizes. Pass by={column!r} and leave that column out of "
            f"the margin's name, or give shares of the whole population. {if_counts}"
        )
    return Unit.COUNT


def _near(margin: Target, whole: float, totals: Array | None = None) -> Mask:
    """Which of its groups, or of these other parts of it, add up to this but for rounding."""
    totals = margin.added_up if totals is None else totals
    miss = np.abs(totals / whole - 1) - 1e-7
    if miss.min() > _MOST_ROUNDING or miss.max() <= _LEAST_ROUNDING:
        return miss <= _LEAST_ROUNDING
    rounding = len(margin.figures) / len(totals) * half_digit(margin) / whole
    return miss <= min(max(rounding, _LEAST_ROUNDING), _MOST_ROUNDING)


def _meant_whole(
    margin: Target, beside_percent: bool, total: float | None, sample_size: float
) -> int | None:
    """1 or 100, if a margin that adds up to neither looks more like a slip than like counts."""
    totals = margin.added_up
    # A population smaller than its sample is counted in thousands or millions, or not counted.
    too_few = totals.sum() < sample_size
    if totals.max() < 2:
        return 1
    for whole in (1, 100):
        near = _near(margin, whole)
        if near.mean() > 0.5 or (too_few and near.any()):
            return whole
    if too_few and beside_percent and ((totals > 50) & (totals < 200)).all():
        return 100
    small = total is None and sample_size <= 120 * len(totals)
    return 100 if not small and (abs(totals - 100) <= 20).all() else None


def _could_be_counts(margin: Target) -> bool:
    """Whole numbers that add up to 100, or miss it by more than rounding them would.

    In each of several groups they are percentages: as counts they would make the groups equal.
    """
    if len(margin.added_up) > 1 or (margin.figures % 1).any():
        return False
    miss = abs(margin.figures.sum() - 100)
    return bool(miss == 0 or miss >= len(margin.figures) / 2)


def _conditional(margin: Target) -> tuple[object, int] | None:
    """The column of a crossed margin within whose levels it adds up to 1 or 100, and which."""
    columns = columns_of(margin.key)
    for position, column in enumerate(columns if len(columns) > 1 else (), -len(columns)):
        number: dict[object, int] = {}
        parts = [number.setdefault(level[position], len(number)) for level in margin.levels]
        totals = np.bincount(parts, margin.figures).astype(float)
        for whole in (1, 100):
            if _near(margin, whole, totals).all():
                return column, whole
    return None
