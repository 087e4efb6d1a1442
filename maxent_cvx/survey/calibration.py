"""Solve matched targets for one set of base weights."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._base import deadline
from .._base.inputs import Array, frozen
from .._model.priors import Bounds
from .._results.solution import Solution
from ..errors import InfeasibleError
from ..problem import Problem
from ..tabular.frames import Frame
from . import conflicts
from .blocks import Outcomes, Stated
from .cells import Cells, Positions
from .groups import impossible_groups
from .limits import Limits
from .population import Population
from .start import proportional_start
from .targets import Target, quotient

# Heuristic: with fewer cells, Newton's method is cheap enough from a cold start.
_CELLS_WORTH_A_START = 5000


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything about a raking that does not depend on the base weights.

    Attributes
    ----------
    groups : Target
        Its levels are the groups that ``by`` forms, or one for the whole sample.
    relative : bool
        Whether base weights are first scaled to the population, because the user gave none.
    options : mapping
        For `Problem.solve`.
    time_limit : float
        Seconds for each later raking of other base weights.
    """

    frame: Frame
    cells: Cells
    groups: Target
    targets: tuple[Target, ...]
    population: Population
    limits: Limits
    relative: bool
    options: Mapping[str, Any]
    time_limit: float
    notes: tuple[str, ...]

    @property
    def group_of_cell(self) -> Positions:
        """The group that each cell lies in."""
        return self.groups.level_of_cell

    def by_group(self, cell_weights: Array) -> Array:
        """Add up the cells' weights in each group."""
        return np.bincount(self.group_of_cell, cell_weights).astype(float)


@dataclass(frozen=True, eq=False)
class Calibration:
    """Weights for each row, and the problem over ``outcomes`` whose solution they spread out.

    Attributes
    ----------
    ratio_limits : (lower, upper) or None
        On each row's ``weights / base``.
    earlier : Calibration or None
        The one whose weights are the base weights of this.
    """

    plan: Plan
    base: Array
    cell_base: Array
    sizes: Array
    blocks: tuple[Stated, ...]
    outcomes: Cells
    problem: Problem
    solution: Solution
    weights: Array
    ratio_limits: Bounds | None
    earlier: Calibration | None

    @property
    def chain(self) -> tuple[Calibration, ...]:
        """Every calibration from the design weights to this one."""
        return (*(self.earlier.chain if self.earlier else ()), self)

    @property
    def design_weights(self) -> Array | None:
        """The base weights of the first in the chain, if it was given any."""
        first = self.chain[0]
        return None if first.plan.relative else first.base


def recalibrated(calibration: Calibration, design_weights: Array) -> Calibration:
    """Repeat a chain of calibrations from other weights, each starting from its own solution."""
    given, earlier = design_weights, None
    with deadline.limit(calibration.plan.time_limit):
        if calibration.earlier is not None:
            earlier = recalibrated(calibration.earlier, design_weights)
            given = earlier.weights
        plan = calibration.plan
        return calibrate(plan, given, plan.cells.sums(given), earlier, calibration.solution)


def calibrate(
    plan: Plan,
    given: Array | None,
    cell_base: Array,
    earlier: Calibration | None,
    start: Any = None,
) -> Calibration:
    """Rake from the base weights ``given``, or from equal ones, whose sums are ``cell_base``."""
    sizes = plan.population.sizes(plan.by_group(cell_base))
    if not sizes.all():
        # Like any row with no base weight, those of an empty group get zero whatever the bounds.
        filled = 1.0 * (sizes > 0)[plan.group_of_cell]
        given = filled[plan.cells.of_row] * (1.0 if given is None else given)
        cell_base = cell_base * filled
    conflicts.check_levels_have_rows(plan.targets, cell_base, sizes)
    total = float(sizes.sum())
    factor = total / cell_base.sum() if plan.relative else 1.0
    base = np.broadcast_to(factor, len(plan.frame)) if given is None else given * factor
    cell_base = cell_base * factor
    free = plan.population.free
    blocks = tuple(
        Stated.at(t, sizes, cell_base, plan.group_of_cell, free=free) for t in plan.targets
    )
    if free:
        conflicts.check_means_in_range(blocks, cell_base, sizes, plan.groups)

    split, limits = plan.cells, None
    outcomes = Outcomes(np.arange(len(plan.cells)), cell_base, free)
    if plan.limits:
        limits = plan.limits.on_ratios(base, plan.frame, _group_means(plan, cell_base, sizes))
        split, outcomes = _with_limits(plan.cells, outcomes, base, limits)
    if plan.limits and not free:
        conflicts.check_bounds_attainable(blocks, outcomes, sizes, plan.limits)

    deadline.check()
    problem = outcomes.problem(blocks, total)
    if start is None and len(plan.cells) >= _CELLS_WORTH_A_START:
        start = proportional_start(blocks, cell_base)
    try:
        solution = problem.solve(start=start, **plan.options)
    except InfeasibleError as error:
        group_errors = impossible_groups(blocks, outcomes, plan.groups, total, plan.options)
        raise conflicts.reworded(
            error, group_errors, blocks, sizes, plan.limits, plan.groups, free=free
        ) from None

    ratios = quotient(solution.weights * total, outcomes.base)
    if outcomes.bounds:
        ratios = np.clip(ratios, *outcomes.bounds)
    weights = (
        (ratios * factor).take(split.of_row) if given is None else ratios.take(split.of_row) * base
    )
    weights = frozen(plan.limits.without_overshoot(weights, base))
    if free:
        base_sizes, sizes = sizes, plan.by_group(plan.cells.sums(weights))
        conflicts.check_weight_remains(plan.targets, base_sizes, sizes, solution.forced_by)
    return Calibration(
        plan, base, cell_base, sizes, blocks, split, problem, solution, weights, limits, earlier
    )


def _group_means(plan: Plan, cell_base: Array, sizes: Array) -> Array | None:
    """With no base weights, the mean weight in each row's group over that of the whole sample."""
    if not plan.relative or len(sizes) == 1 or plan.population.shares is None:
        return None
    means = quotient(sizes, plan.by_group(cell_base))
    # An empty group's mean of zero would make NaN of an open bound.
    return np.where(means > 0, means, 1.0)[plan.group_of_cell][plan.cells.of_row]


def _with_limits(
    cells: Cells, outcomes: Outcomes, base: Array, limits: Bounds
) -> tuple[Cells, Outcomes]:
    """Split the cells, since rows share a ratio only if they share its limits too."""
    split = cells.split_by([end for end in limits if end.ndim])
    bounds = [end[split.example] if end.ndim else end for end in limits]
    if split is cells:
        return cells, replace(outcomes, bounds=bounds)
    return split, Outcomes(cells.of_row[split.example], split.sums(base), outcomes.free, bounds)
