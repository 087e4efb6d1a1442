"""Say why targets cannot be met, in the user's columns, levels and units."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from .._base.inputs import Array
from ..errors import InfeasibleError
from ..tabular.categories import listing
from .blocks import Outcomes, Stated
from .entries import level_text
from .limits import Limits
from .overlaps import disagreement
from .targets import Target, Unit
from .unmatched import all_of

# Heuristic: the relative error of a long float64 sum, with room to spare.
_ROUNDING = 1e-12


def check_levels_have_rows(targets: Sequence[Target], base: Array, sizes: Array) -> None:
    """Refuse margins that ask for weight where no cell has any to scale."""
    if faults := list(levels_without_rows(targets, base, sizes)):
        raise ValueError("\n".join(faults))


def levels_without_rows(targets: Sequence[Target], base: Array, sizes: Array) -> Iterator[str]:
    """Words for each such margin. ``base`` is for each cell, and ``sizes`` for each group."""
    for target in targets:
        if target.values is not None or target.soft is not None:
            continue
        if (sums := target.sums(base)).all():
            continue
        least = (target.figures - (target.tolerance or 0)) * target.per_figure(sizes)
        empty = np.flatnonzero((sums == 0) & (least > 0))
        if empty.size:
            levels = all_of([target.levels[i] for i in empty], level_text)
            weightless = np.isin(empty, target.level_of_cell).any().item()
            yield (
                f"Margin {target.name!r} has a target for {levels}, but no rows"
                f"{' with a base weight above zero' * weightless} there. Merge it with another "
                "level, or take it out of the margin."
            )


def check_bounds_attainable(
    blocks: Sequence[Stated], outcomes: Outcomes, sizes: Array, limits: Limits
) -> None:
    """Refuse bounds that keep a level, or the population, from its total."""
    base = outcomes.base
    least, most = (
        np.bincount(outcomes.cells, np.where(base > 0, end, 0) * base) for end in outcomes.bounds
    )
    total, remedy = sizes.sum(), ""
    if least.sum() > total * (1 + _ROUNDING) or most.sum() < total * (1 - _ROUNDING):
        remedy = (
            f" In all, the weights must add up to {total:.7g}, and {limits} keeps them between "
            f"{least.sum():.7g} and {most.sum():.7g}; the base weights add up to {base.sum():.7g}."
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
                attainable = (low[i], min(high[i], total))
                raise _one_level(block, i, attainable, ray, sizes, limits, remedy)
        start += len(block.totals)
    if remedy:
        raise ValueError(f"{remedy.strip()} Widen the bounds.")


def check_means_in_range(
    blocks: Sequence[Stated], base: Array, sizes: Array, groups: Target
) -> None:
    """Refuse a mean outside its column's range, which a free sum would meet with zero weights."""
    for block in blocks:
        target = block.target
        if target.values is None or target.unit is not Unit.MEAN or not target.exact:
            continue
        level, counted = target.level_of_cell, base > 0
        if target.group is not None:
            counted &= target.group[level] == groups.level_of_cell
        low, high = np.full((2, len(target.levels)), [[np.inf], [-np.inf]])
        np.minimum.at(low, level[counted], target.values[counted])
        np.maximum.at(high, level[counted], target.values[counted])
        if (outside := (low <= high) & ((target.figures < low) | (target.figures > high))).any():
            i = int(outside.argmax())
            size = target.per_figure(sizes)[i]
            raise _one_level(block, i, (low[i] * size, high[i] * size), None, sizes, Limits({}), "")


def check_weight_remains(
    targets: Sequence[Target], base_sizes: Array, sizes: Array, forced_by: tuple[str, ...]
) -> None:
    """Refuse a solution with a free sum that leaves no weight at all, or none to take a mean of."""
    emptied = (sizes == 0) & (base_sizes > 0)
    undefined = [
        target.describe(i)
        for target in targets
        if target.unit is Unit.MEAN and target.exact and target.group is not None
        for i in np.flatnonzero(emptied[target.group]).tolist()
    ]
    if undefined or not sizes.any():
        names = forced_by or tuple(target.name for target in targets)
        result = f"{listing(undefined, str)} undefined" if undefined else "no population"
        message = (
            f"The targets for {listing(names)} can be met only with weights of zero, which leaves "
            f"{result}. Change a target, or relax it with soft=."
        )
        raise InfeasibleError(message, None, names)


def reworded(
    error: InfeasibleError,
    group_errors: Mapping[int, InfeasibleError],
    blocks: Sequence[Stated],
    sizes: Array,
    limits: Limits,
    groups: Target,
    *,
    free: bool,
) -> InfeasibleError:
    """The core's certificate of infeasibility, with a message about the user's targets.

    ``group_errors`` holds one for each group that fails on its own. The first takes its place.
    """
    error = next(iter(group_errors.values()), error)
    named = {block.target.name: block for block in blocks}
    rows = [(named[name], i) for name, i in error.rows]
    remark = at_fault = outside = ""
    if group_errors:
        names = all_of([groups.levels[group] for group in group_errors], level_text)
        at_fault = f" The group(s) of {groups.name!r} at fault: {names}."
    if not free:
        if any(block.target.unit is Unit.TOTAL for block, _ in rows):
            remark = f" The weights add up to {sizes.sum():.7g}, which population= can change."
        outside = next(filter(None, (_outside_group(*row, sizes, groups) for row in rows)), "")
    # The range of a ratio constraint's row is not that of its mean.
    is_ratio = free and any(block.target.unit is Unit.MEAN for block, _ in rows)
    # The core's range for one row lets the group's size vary, so the group's own values say more.
    if error.attainable is not None and not outside and not is_ratio:
        (block, i), (low, high) = rows[0], np.multiply(error.attainable, sizes.sum())
        shift = np.broadcast_to(block.shift, block.totals.shape)[i]
        attainable = (low + shift, high + shift)
        return _one_level(block, i, attainable, error.ray, sizes, limits, remark + at_fault)
    clashing = listing(rows, lambda row: _target_text(row[0].target, row[1]))
    message = disagreement([named[name].target for name in error.constraints]) or (
        f"The targets for {listing(error.constraints)} cannot be met together by these rows"
        f"{f' within {limits}' * bool(limits)}. These clash: {clashing}.{outside or remark}"
        f"{at_fault} {_remedy(limits)}"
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


def _outside_group(block: Stated, i: int, sizes: Array, groups: Target) -> str:
    """A remark if a group's total or mean needs an average that its values do not span."""
    target = block.target
    if target.values is None or target.group is None or not sizes[target.group[i]]:
        return ""
    values = target.values[groups.level_of_cell == target.group[i]]
    if values.min() <= (needed := block.totals[i] / sizes[target.group[i]]) <= values.max():
        return ""
    return (
        f" In {level_text(target.levels[i])}, {target.key!r} runs from {values.min():.10g} to "
        f"{values.max():.10g}, so it cannot average {needed:.10g}."
    )


def _target_text(target: Target, i: int) -> str:
    if target.unit is Unit.SIZE:
        return f"the size of group {level_text(target.levels[i])}"
    return f"{target.describe(i)} = {target.figures[i]:.10g}"


def _remedy(limits: Limits) -> str:
    first = "Widen the bounds, change" if limits else "Change"
    return f"{first} a target, merge sparse levels, or relax it with within= or soft=."
