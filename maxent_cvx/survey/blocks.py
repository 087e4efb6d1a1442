"""State a target as a constraint of the core, in shares of the population."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._base.containers import Crossed
from .._base.inputs import Array
from .._linalg.coded import CodedRows
from .._model.constraints import Constraint
from .._model.moments import Moment
from ..problem import Problem
from .cells import Positions
from .targets import Target, Unit, quotient

# A column this many standard deviations from zero, such as a timestamp, is measured from its mean.
_FAR_FROM_ZERO = 100
# Heuristic: a spread of a few hundred roundings of its mean marks a column as constant.
_CONSTANT_SPREAD = 1e-13


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The cell, the base weight and any limits on weight / base weight of each outcome.

    ``free`` is whether the weights may have any sum.
    """

    cells: Positions
    base: Array
    free: bool
    bounds: Sequence[Array] = ()

    def problem(self, blocks: Sequence[Stated], total: float) -> Problem:
        """The problem in shares of ``total``, which add up to one unless the sum is free."""
        rows = {b.target.name: b.constraint(self, total) for b in blocks}
        # A fixed sum normalises the prior, so the core's ratios are ours over the mean ratio.
        shrink = 1.0 if self.free else self.base.sum() / total
        bounds = (self.bounds[0] * shrink, self.bounds[1] * shrink) if self.bounds else None
        if self.free:
            # In shares, sigma does not depend on the unit of the weights.
            return Problem(self.base / total, mass="free", ratio_bounds=bounds).subject_to(**rows)
        return Problem(self.base, ratio_bounds=bounds).subject_to(**rows)


@dataclass(frozen=True, eq=False)
class Stated:
    """A target for given group sizes.

    Attributes
    ----------
    totals, slack : ndarray
        The weighted total that each level must reach, and by how much it may miss.
    centred, shift
        The target with a constant taken from its values, and what that takes from each total.
    scale : float
        The factor on its rows, which puts a soft total or mean in standard deviations.
    """

    target: Target
    totals: Array
    slack: Array
    centred: Target
    shift: Array | float = 0.0
    scale: float = 1.0

    @classmethod
    def at(
        cls, target: Target, sizes: Array, base: Array, group_of_cell: Positions, *, free: bool
    ) -> Stated:
        """``base`` is the base weight of each cell, and ``free`` whether the sizes may move."""
        per_figure = target.per_figure(sizes)
        totals, slack = target.figures * per_figure, (target.tolerance or 0) * per_figure
        if target.values is None:
            return cls(target, totals, slack, target)
        level, group = target.level_of_cell, target.group
        counted = np.ones(len(base)) if group is None else 1.0 * (group[level] == group_of_cell)
        if not base @ counted:
            return cls(target, totals, slack, target)
        means = quotient(target.sums(base), np.bincount(level, base * counted))
        deviations = target.values - means[level] * counted
        spread = float(np.sqrt(np.average(deviations**2, weights=base * counted)))
        largest, stated = np.abs(means).max(), cls(target, totals, slack, target)
        if free and target.unit is Unit.MEAN:
            # The ratio constraint sum(w (x - mean)) = 0 holds at any size.
            centred = replace(target, values=target.values - target.figures[level] * counted)
            stated = replace(stated, centred=centred, shift=totals)
        if spread <= _CONSTANT_SPREAD * largest:
            return stated
        # Centring takes a multiple of the size from a total, so the size must be known.
        if not free and largest > _FAR_FROM_ZERO * spread:
            shift = means * (sizes.sum() if group is None else sizes[group])
            stated = replace(stated, centred=replace(target, values=deviations), shift=shift)
        return stated if target.soft is None else replace(stated, scale=1 / spread)

    def constraint(self, outcomes: Outcomes, total: float) -> Constraint:
        """Its rows over these outcomes, in shares of ``total``."""
        target, cells, k = self.centred, outcomes.cells, len(outcomes.cells)
        m, level = len(target.levels), target.level_of_cell[cells]
        values = np.ones(k) if target.values is None else target.values[cells] * self.scale
        rows = CodedRows(level, values, m)
        labels = tuple(level[0] if len(level) == 1 else level for level in target.levels)
        if len(target.columns) > 1:
            labels = Crossed.of(labels, target.columns)
        moment = Moment(rows, scalar=labels == ((),), labels=labels, total=outcomes.free)
        constraint = moment.between(*self.bounds(total))
        return constraint if target.soft is None else constraint.soft(*target.soft)

    def bounds(self, total: float) -> tuple[Array, Array]:
        """The least and the greatest value of each of its rows, in shares of ``total``."""
        middle, slack = (self.totals - self.shift) * self.scale / total, self.slack / total
        return middle - slack, middle + slack

    def resized(self, sizes: Array, old: Array) -> Stated:
        """The same rows, for groups of these sizes in place of the ``old``."""
        target, per_figure = self.target, self.target.per_figure(sizes)
        growth = sizes.sum() / old.sum() if target.group is None else (sizes / old)[target.group]
        totals, slack = target.figures * per_figure, (target.tolerance or 0) * per_figure
        return replace(self, totals=totals, slack=slack, shift=self.shift * growth)
