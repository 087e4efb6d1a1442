"""Find the groups whose own targets cannot be met.

A Farkas ray for the whole problem may draw on every group, including those that are sound. So each
group is solved alone, beside one free outcome that stands for all the others. That is a relaxation
of the whole problem with the same rows, so its ray proves the whole problem infeasible too.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._base import deadline
from ..errors import ConvergenceError, InfeasibleError
from .blocks import Outcomes, Stated
from .cells import Positions
from .targets import Target


def impossible_groups(
    blocks: Sequence[Stated],
    outcomes: Outcomes,
    groups: Target,
    total: float,
    options: Mapping[str, Any],
) -> dict[int, InfeasibleError]:
    """A Farkas ray, in the whole problem's rows, for each such group found before the deadline."""
    count, errors = len(groups.levels), dict[int, InfeasibleError]()
    if count == 1:
        return errors
    members = _positions_by_group(groups.level_of_cell[outcomes.cells], count)
    levels = {
        block: _positions_by_group(_group_of_level(block.target, groups), count)
        for block in blocks
        if block.target.soft is None
    }
    for group, inside in enumerate(members):
        if deadline.remaining() < 0:
            break
        rows = {block: found[group] for block, found in levels.items() if len(found[group])}
        if not rows:
            continue
        parts = [_part(block, kept, outcomes.cells[inside]) for block, kept in rows.items()]
        try:
            _beside_the_rest(outcomes, inside).problem(parts, total).solve(**options)
        except InfeasibleError as error:
            errors[group] = _in_whole_problem(error, rows, blocks)
        except ConvergenceError:
            # That is no evidence about this group, and the whole problem has its ray already.
            continue
    return errors


def _group_of_level(target: Target, groups: Target) -> Positions:
    """The group that each level lies in, or -1 for one that spans groups."""
    if target.group is not None:
        return target.group
    group = np.full(len(target.levels), -1)
    if target.name == groups.name:
        group[target.level_of_cell] = groups.level_of_cell
    return group


def _positions_by_group(group: Positions, count: int) -> list[Positions]:
    order = np.argsort(group, kind="stable")
    return np.split(order, np.searchsorted(group[order], np.arange(count)))[1:]


def _beside_the_rest(outcomes: Outcomes, inside: Positions) -> Outcomes:
    base = outcomes.base[inside]
    bounds = [
        np.append(np.broadcast_to(end, outcomes.base.shape)[inside], free)
        for end, free in zip(outcomes.bounds, (0, np.inf), strict=False)
    ]
    # Any positive base weight leaves the last outcome free.
    base = np.append(base, base.sum() or 1.0)
    return Outcomes(np.arange(len(base)), base, outcomes.free, bounds)


def _part(block: Stated, kept: Positions, cells: Positions) -> Stated:
    """The ``kept`` levels of a block, over these cells and one more that adds to none of them."""
    target = block.centred
    level = np.searchsorted(kept, target.level_of_cell[cells])
    values = np.ones(len(cells)) if target.values is None else target.values[cells]
    target = replace(
        target,
        levels=tuple(target.levels[i] for i in kept),
        level_of_cell=np.append(level, 0),
        values=np.append(values, 0.0),
    )
    shift = np.broadcast_to(block.shift, block.totals.shape)[kept]
    return Stated(target, block.totals[kept], block.slack[kept], target, shift)


def _in_whole_problem(
    error: InfeasibleError, rows: Mapping[Stated, Positions], blocks: Sequence[Stated]
) -> InfeasibleError:
    starts = np.cumsum([0, *(len(block.totals) for block in blocks)])
    ray = np.zeros(starts[-1])
    ray[np.concatenate([starts[blocks.index(b)] + kept for b, kept in rows.items()])] = error.ray
    named = {block.target.name: kept for block, kept in rows.items()}
    used = tuple((name, int(named[name][i])) for name, i in error.rows)
    return InfeasibleError(str(error), ray, error.constraints, used, error.attainable)
