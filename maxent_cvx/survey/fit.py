"""Raked weights, and the estimates that they give."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._base.inputs import Array, frozen
from .._base.tables import Summarised, Table
from .._results.solution import Solution
from ..problem import Problem
from ..tabular.estimates import Estimate
from ..tabular.frames import Frame, name_of
from . import report
from .calibration import Calibration, recalibrated
from .cells import Positions
from .design import Design
from .replicates import recalibrated_all, whole_weights

_RELAXED = "Meeting the relaxed targets would add about {:.3g}, so the interval reaches that far."
_ONE_UNIT = "The subgroup lies in one sampling unit, so its mean has no standard error."


@dataclass(frozen=True, eq=False, repr=False)
class RakeFit(Summarised):
    """What `rake` returns. It keeps the data as they were at that call."""

    _calibration: Calibration

    @property
    def weights(self) -> Any:
        """One weight for each row, in the input's order, as a Series with the input's index."""
        return self._frame.series(self._calibration.weights, "weight")

    @property
    def problem(self) -> Problem:
        """The problem that was solved, with one outcome for each cell and targets as shares."""
        return self._calibration.problem

    @property
    def solution(self) -> Solution:
        """Its solution: each cell's share of the population, the multipliers, the certificate.

        If the weights' sum was left free, the shares are of the base weights' sum.
        """
        return self._calibration.solution

    @property
    def cells(self) -> Positions:
        """The outcome of `problem` that each row belongs to."""
        cells: Positions = frozen(self._calibration.outcomes.of_row.view())
        return cells

    @property
    def population(self) -> float:
        """What the weights add up to."""
        return float(self._calibration.sizes.sum())

    @cached_property
    def effective_size(self) -> float:
        """Kish's effective sample size, ``sum(w)**2 / sum(w**2)``."""
        shares = self._calibration.weights / self.population
        return 1 / float(shares @ shares)

    @property
    def design_effect(self) -> float:
        """Kish's design effect of weighting: rows with a base weight over the effective size."""
        return int(np.count_nonzero(self._calibration.base)) / self.effective_size

    @property
    def weight_range(self) -> tuple[float, float]:
        """The least and greatest weight."""
        return float(self._calibration.weights.min()), float(self._calibration.weights.max())

    def summary(self) -> Table:
        """Each level before and after raking, beside its target."""
        title = (
            f"Raked {len(self._frame)} rows to a total of {self.population:.10g}: effective size "
            f"{self.effective_size:.1f}, design effect {self.design_effect:.3f}, weights from "
            "{:.4g} to {:.4g}".format(*self.weight_range)
        )
        rows = tuple(report.level_rows(self._calibration))
        notes = (*report.notes(self._calibration), self.solution.certificate.verdict)
        return Table(title, report.COLUMNS, rows, notes)

    def mean(
        self,
        column: Any,
        strata: Any = None,
        cluster: Any = None,
        fpc: Any = None,
        *,
        where: Any = None,
    ) -> Estimate:
        """The weighted mean, with a standard error that accounts for the calibration.

        Parameters
        ----------
        column : name or vector
            Numbers, or true and false for a proportion.
        strata : name or vector, or a list of these by stage, optional
            The groups within which units were drawn.
        cluster : name or vector, or a list of these by stage, optional
            The units drawn, which are taken to be nested in strata and in earlier units. By
            default they are the rows.
        fpc : name, vector or number, or a list of these by stage, optional
            The number of units that each draw was made from, or the fraction sampled. Without it,
            sampling is with replacement, and later stages need not be given.
        where : name or vector of booleans, optional
            The subgroup to estimate for. The column may be missing outside it.

        Examples
        --------
        >>> import maxent_cvx as mx
        >>> data = {"sex": ["f", "f", "m", "m"], "hours": [30, 34, 40, 44]}
        >>> hours = mx.rake(data, {"sex": {"f": 0.75, "m": 0.25}}).mean("hours")
        >>> round(hours.value, 6), round(hours.se, 4)
        (34.5, 1.291)
        """
        return self._estimate("Mean", column, Design.read(self._frame, strata, cluster, fpc), where)

    def total(
        self,
        column: Any,
        strata: Any = None,
        cluster: Any = None,
        fpc: Any = None,
        *,
        where: Any = None,
    ) -> Estimate:
        """The weighted total and its standard error. The arguments are those of `mean`."""
        design = Design.read(self._frame, strata, cluster, fpc)
        return self._estimate("Total", column, design, where)

    def recalibrate(self, base_weights: Any) -> RakeFit:
        """Rake other base weights to the same targets and bounds, starting from this solution.

        If this fit's base weights were an earlier fit, that raking is repeated first.

        Examples
        --------
        >>> import maxent_cvx as mx
        >>> fit = mx.rake({"sex": ["f", "f", "m"]}, {"sex": {"f": 6, "m": 4}})
        >>> fit.recalibrate([0, 1.5, 1.5]).weights.round(6)
        array([0., 6., 4.])
        """
        if isinstance(base_weights, RakeFit):
            raise TypeError("recalibrate takes weights. To rake a fit, pass it to rake instead.")
        return RakeFit(recalibrated(self._calibration, self._frame.base_weights(base_weights)))

    def replicate_weights(self, replicates: Any, *, factors: bool | None = None) -> Any:
        """Recalibrate each of a set of replicates, and return their weights as a frame.

        Parameters
        ----------
        replicates : list of names, frame, or array of shape (rows, replicates)
        factors : bool, optional
            Whether they are factors to multiply the base weights by, or whole weights. Without
            it, replicates that could be factors are refused, unless that makes no difference.
        """
        columns = whole_weights(self._calibration, replicates, factors)
        return self._frame.table(recalibrated_all(self._calibration, columns))

    @property
    def _frame(self) -> Frame:
        return self._calibration.plan.frame

    def _estimate(self, kind: str, column: Any, design: Design, where: Any) -> Estimate:
        from .influence import influence

        frame, weights = self._frame, self._calibration.weights
        design.check_complete(self._calibration.design_weights, self.population)
        inside = np.ones(len(frame), dtype=bool)
        if where is not None:
            flags = frame.numeric(where, "where")
            inside = flags == 1
            if not (inside | (flags == 0)).all():
                raise ValueError("where must be true or false for each row, such as (age > 30).")
            if not weights[inside].any():
                raise ValueError("where selects no row with a weight above zero.")
        values = frame.outcome(column, inside)
        value = float(weights @ values)
        if kind == "Mean":
            size = float(weights @ inside)
            value /= size
            values = inside * (values - value) / size
        terms, shift = influence(self._calibration, values)
        se = math.sqrt(design.variance(terms))
        name = kind if name_of(column) is None else f"{kind} of {name_of(column)}"
        freedom, notes = math.inf, [_RELAXED.format(shift)] * bool(shift)
        if counted := design.units_and_strata(inside & (weights > 0)):
            units, strata = counted
            freedom = max(units - strata, 1)
            if units == 1 and kind == "Mean":
                se = math.nan
                notes.append(_ONE_UNIT)
        return Estimate(value, se, name, freedom, tuple(notes), shift)


def read_base(frame: Frame, base_weights: Any) -> tuple[Array | None, Calibration | None]:
    """The base weights, if any, and the calibration that gave them, if they are an earlier fit."""
    if isinstance(base_weights, RakeFit):
        return frame.base_weights(
            base_weights.weights, "The earlier fit's column"
        ), base_weights._calibration
    return None if base_weights is None else frame.base_weights(base_weights), None
