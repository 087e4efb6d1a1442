"""Solve matched targets for one set of base weights."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InfeasibleError
from ..inputs import BLOCK_ENTRIES, Array, frozen
from ..problem import Problem
from ..solution import Solution
from ..tabular.frames import Frame
from . import conflicts
from .blocks import Stated
from .cells import Cells, Positions
from .limits import Limits
from .population import Population
from .start import proportional_start
from .targets import Target

# Past this many levels for each target, on average, sparse rows are the faster.
_DENSE_LEVELS = 8
_CELLS_WORTH_A_START = 5000


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything about a raking that does not depend on the base weights.

    Attributes
    ----------
    relative : bool
        Whether base weights are first scaled to the population, because the user gave none.
    options : mapping
        For `Problem.solve`.
    """

    frame: Frame
    cells: Cells
    group_of_cell: Positions
    targets: tuple[Target, ...]
    population: Population
    limits: Limits
    relative: bool
    options: Mapping[str, Any]
    notes: tuple[str, ...]

    def by_group(self, cell_weights: Array) -> Array:
        """Add up the cells' weights in each group."""
        return np.bincount(self.group_of_cell, cell_weights).astype(float)


@dataclass(frozen=True, eq=False)
class Calibration:
    """Weights for each row, and the problem over ``outcomes`` whose solution they spread out."""

    plan: Plan
    base: Array
    cell_base: Array
    sizes: Array
    blocks: tuple[Stated, ...]
    outcomes: Cells
    problem: Problem
    solution: Solution
    weights: Array


def calibrate(plan: Plan, given: Array | None, start: Any = None) -> Calibration:
    """Rake from the base weights ``given``, where None stands for equal ones."""
    cell_base, n = plan.cells.sums(given), len(plan.frame)
    for target in plan.targets:
        conflicts.check_levels_have_rows(target, cell_base)
    group_base = plan.by_group(cell_base)
    sizes = plan.population.sizes(group_base)
    total = float(sizes.sum())
    factor = total / group_base.sum() if plan.relative else 1.0
    base = np.broadcast_to(factor, n) if given is None else given * factor
    cell_base *= factor
    blocks = tuple(Stated.at(t, sizes, cell_base, plan.group_of_cell) for t in plan.targets)

    outcomes, cells, prior, bounds = plan.cells, np.arange(len(plan.cells)), cell_base, None
    if plan.limits:
        # Rows share a ratio only if they share its limits too.
        ends = plan.limits.on_ratios(base, plan.frame)
        outcomes = outcomes.split_by([end for end in ends if end.ndim])
        if outcomes is not plan.cells:
            cells, prior = plan.cells.of_row[outcomes.example], outcomes.sums(base)
        bounds = [end[outcomes.example] if end.ndim else end for end in ends]
        least, most = (np.bincount(cells, np.where(prior > 0, end, 0) * prior) for end in bounds)
        conflicts.check_within_reach(blocks, least, most, sizes, plan.limits, prior.sum())

    m = sum(len(target.levels) for target in plan.targets)
    sparse = m * len(cells) > BLOCK_ENTRIES and m > _DENSE_LEVELS * len(blocks)
    # The core compares shares, so its ratios are ours over the mean ratio.
    shrink = prior.sum() / total
    problem = Problem(
        prior, ratio_bounds=(bounds[0] * shrink, bounds[1] * shrink) if bounds else None
    ).subject_to(**{b.target.name: b.constraint(cells, total, sparse=sparse) for b in blocks})
    if start is None and len(plan.cells) >= _CELLS_WORTH_A_START:
        start = proportional_start(blocks, cell_base)
    try:
        solution = problem.solve(start=start, **plan.options)
    except InfeasibleError as error:
        raise conflicts.reworded(error, blocks, sizes, plan.limits, plan.group_of_cell) from None

    ratios = np.divide(solution.weights * total, prior, out=np.zeros(len(prior)), where=prior > 0)
    if bounds:
        ratios = np.clip(ratios, *bounds)
    weights = (
        (ratios * factor).take(outcomes.of_row)
        if given is None
        else ratios.take(outcomes.of_row) * base
    )
    weights = frozen(plan.limits.without_overshoot(weights, base))
    return Calibration(plan, base, cell_base, sizes, blocks, outcomes, problem, solution, weights)
