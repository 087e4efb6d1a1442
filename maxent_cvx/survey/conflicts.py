"""Say why targets cannot be met, in the user's columns, levels and units."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..errors import InfeasibleError
from ..inputs import Array
from ..tabular.categories import listing
from .blocks import Stated
from .cells import Positions
from .entries import level_text
from .limits import Limits
from .overlaps import disagreement
from .targets import Target, Unit

_ROUNDING = 1e-12


def check_levels_have_rows(target: Target, base: Array) -> None:
    """Refuse a margin that asks for weight where no cell has any to scale."""
    if target.values is not None or target.soft is not None:
        return
    empty = np.flatnonzero((target.sums(base) == 0) & (target.figures > (target.tolerance or 0)))
    if empty.size:
        levels = listing(empty.tolist(), lambda i: level_text(target.levels[i]))
        weightless = (
            " with a base weight above zero" * np.isin(empty, target.level_of_cell).any().item()
        )
        raise ValueError(
            f"Margin {target.name!r} has a target for {levels}, but no rows{weightless} there. "
            "Merge it with another level, or take it out of the margin."
        )


def check_within_reach(
    blocks: Sequence[Stated], least: Array, most: Array, sizes: Array, limits: Limits, base: float
) -> None:
    """Refuse bounds that keep a level, or the population, from its total.

    ``least`` and ``most`` bound each cell's weight, and ``base`` is the sum of the base weights.
    """
    total, remedy = sizes.sum(), ""
    if least.sum() > total * (1 + _ROUNDING) or most.sum() < total * (1 - _ROUNDING):
        remedy = (
            f" In all, the weights must add up to {total:.7g}, and {limits} keeps them between "
            f"{least.sum():.7g} and {most.sum():.7g}; the base weights add up to {base:.7g}."
        )
    start, m = 0, sum(len(block.totals) for block in blocks)
    for block in blocks:
        target = block.target
        if target.values is None and target.soft is None:
            low, high = target.sums(least), target.sums(most)
            short = high < (block.totals - block.slack) * (1 - _ROUNDING)
            over = low > (block.totals + block.slack) * (1 + _ROUNDING)
            if short.any() or over.any():
                i = int(short.argmax() if short.any() else over.argmax())
                ray = np.zeros(m)
                ray[start + i] = -1.0 if short[i] else 1.0
                reach = (low[i], min(high[i], total))
                raise _one_level(block, i, reach, ray, sizes, limits, remedy)
        start += len(block.totals)
    if remedy:
        raise ValueError(f"{remedy.strip()} Widen the bounds.")


def reworded(
    error: InfeasibleError,
    blocks: Sequence[Stated],
    sizes: Array,
    limits: Limits,
    group_of_cell: Positions,
) -> InfeasibleError:
    """The core's proof of infeasibility, with a message about the user's targets."""
    named = {block.target.name: block for block in blocks}
    rows = [(named[name], i) for name, i in error.rows]
    remark = ""
    if any(block.target.unit is Unit.TOTAL for block, _ in rows):
        remark = f" The weights add up to {sizes.sum():.7g}, which population= can change."
    if error.attainable is not None:
        (block, i), (low, high) = rows[0], np.multiply(error.attainable, sizes.sum())
        shift = np.broadcast_to(block.shift, block.totals.shape)[i]
        return _one_level(block, i, (low + shift, high + shift), error.ray, sizes, limits, remark)
    remark = next(
        filter(None, (_outside_group(*row, sizes, group_of_cell) for row in rows)), remark
    )
    wishes = listing(rows, lambda row: _wish(row[0].target, row[1]))
    message = disagreement([named[name].target for name in error.constraints]) or (
        f"The targets for {listing(error.constraints)} cannot be met together by these rows"
        f"{f' within {limits}' * bool(limits)}. These clash: {wishes}.{remark} {_remedy(limits)}"
    )
    return InfeasibleError(message, error.ray, error.constraints, error.rows)


def _one_level(
    block: Stated,
    i: int,
    totals: tuple[float, float],
    ray: Array | None,
    sizes: Array,
    limits: Limits,
    remark: str,
) -> InfeasibleError:
    target = block.target
    unit = 1.0 if target.unit is Unit.SIZE else target.per_figure(sizes)[i]
    low, high = float(totals[0] / unit), float(totals[1] / unit)
    message = (
        f"The target {block.totals[i] / unit:.10g} for {target.describe(i)} cannot be met"
        f"{f' within {limits}' * bool(limits)}: the attainable range is [{low:.10g}, {high:.10g}]."
        f"{remark} {_remedy(limits)}"
    )
    return InfeasibleError(message, ray, (target.name,), ((target.name, i),), (low, high))


def _outside_group(block: Stated, i: int, sizes: Array, group_of_cell: Positions) -> str:
    """A remark if a group's total or mean needs an average that its values do not span."""
    target = block.target
    if target.values is None or target.group is None:
        return ""
    values = target.values[group_of_cell == target.group[i]]
    if values.min() <= (needed := block.totals[i] / sizes[target.group[i]]) <= values.max():
        return ""
    return (
        f" In {level_text(target.levels[i])}, {target.key!r} runs from {values.min():.10g} to "
        f"{values.max():.10g}, so it cannot average {needed:.10g}."
    )


def _wish(target: Target, i: int) -> str:
    if target.unit is Unit.SIZE:
        return f"the size of group {level_text(target.levels[i])}"
    return f"{target.describe(i)} = {target.figures[i]:.10g}"


def _remedy(limits: Limits) -> str:
    first = "Widen the bounds, change" if limits else "Change"
    return f"{first} a target, merge sparse levels, or relax it with within= or soft=."
