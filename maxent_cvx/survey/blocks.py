"""State a target as a constraint of the core, in shares of the population."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..constraints import Constraint
from ..inputs import Array
from ..moments import Moment
from .cells import Positions
from .targets import Target


@dataclass(frozen=True, eq=False)
class Stated:
    """A target for given group sizes.

    Attributes
    ----------
    totals, slack : ndarray
        The weighted total that each level must reach, and by how much it may miss.
    scale : float
        The factor on its rows, which puts a soft total or mean in standard deviations.
    """

    target: Target
    totals: Array
    slack: Array
    scale: float

    @classmethod
    def at(cls, target: Target, sizes: Array, base: Array) -> Stated:
        """``base`` is the base weight of each cell."""
        per_figure, scale = target.per_figure(sizes), 1.0
        if target.soft is not None and target.values is not None:
            deviations = target.values - np.average(target.values, weights=base)
            spread = float(np.sqrt(np.average(deviations**2, weights=base)))
            scale = 1 / spread if spread > 1e-12 * np.abs(target.values).max() else 1.0
        return cls(target, target.figures * per_figure, (target.tolerance or 0) * per_figure, scale)

    def constraint(self, cells: Positions, total: float, *, sparse: bool) -> Constraint:
        """Its rows, for outcomes that lie in these cells."""
        target, k = self.target, len(cells)
        m, level = len(target.levels), target.level_of_cell[cells]
        values = np.ones(k) if target.values is None else target.values[cells] * self.scale
        if sparse:
            from scipy.sparse import csc_array

            rows = csc_array((values, level, np.arange(k + 1)), shape=(m, k))
        else:
            rows = np.zeros((m, k))
            rows[level, np.arange(k)] = values
        labels = tuple(level[0] if len(level) == 1 else level for level in target.levels)
        moment = Moment(rows, scalar=labels == ((),), labels=labels)
        middle, slack = self.totals * self.scale / total, self.slack / total
        constraint = moment.between(middle - slack, middle + slack)
        return constraint if target.soft is None else constraint.soft(*target.soft)
