"""Views on variance, volatility and correlation, which are linear once lower moments are fixed."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._base.inputs import Array, frozen
from .._base.labels import shared_index
from .free_mean import FreeMean, variance_row
from .row_builder import RowBuilder, Stage
from .rows import ROUNDING, Row
from .statistic import Statistic
from .variables import Variables


def variance(values: Any, mean: Any = None) -> Statistic:
    """The posterior variance.

    Parameters
    ----------
    values : array_like of shape (k,) or (k, m)
        One entry, or one row, per scenario. Each column has its own target.
    mean : float, array_like of shape (m,) or "free", optional
        The posterior mean. "free" finds the mean with the least objective, and is the default in
        a `ReverseProblem`. In a `Problem` the mean by default stays where the other constraints
        put it. The solution's ``notes`` give the value.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> r = [-0.1, 0.0, 0.1]
    >>> mx.Problem().subject_to(v=mx.variance(r, mean=0.0) == 0.002).solve().weights.round(6)
    array([0.1, 0.8, 0.1])
    """
    return Variance.read(values, mean)


def volatility(values: Any, mean: Any = None) -> Statistic:
    """The posterior standard deviation: `variance` with its target squared.

    The solution reports the row, and a soft view is penalised, in units of variance.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> r = [-0.1, 0.0, 0.1]
    >>> calm = mx.Problem().subject_to(v=mx.volatility(r) <= 0.05).solve()
    >>> round(calm.volatility(r), 6)
    0.05
    """
    return Volatility.read(values, mean)


def correlation(x: Any, y: Any, *, means: Any = None, volatilities: Any = None) -> Statistic:
    """The posterior correlation of two quantities, with their means and variances held fixed.

    Parameters
    ----------
    x, y : array_like of shape (k,)
    means : pair of float, optional
        Their posterior means. By default they stay where the other constraints put them, and the
        solution's ``notes`` give the values. A `ReverseProblem` needs them stated.
    volatilities : pair of float, optional
        Their posterior standard deviations, likewise. Views on variance count among the others.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> x, y = [1, 1, -1, -1], [1, -1, 1, -1]
    >>> mx.Problem().subject_to(c=mx.correlation(x, y) == 0.6).solve().weights.round(6)
    array([0.4, 0.1, 0.1, 0.4])
    """
    first = Variables.single(x, "The first argument of correlation()")
    second = Variables.single(y, "The second argument of correlation()")
    if first.rows.shape != second.rows.shape:
        raise ValueError(
            f"correlation() got {first.rows.size} and {second.rows.size} values. Give one of each "
            "per scenario."
        )
    index = shared_index(first.index, second.index, "The second argument of correlation()")
    labels = (*(first.labels or ["x"]), *(second.labels or ["y"]))
    pair = Variables(frozen(np.vstack([first.rows, second.rows])), labels, index, False)
    if isinstance(means, str) or isinstance(volatilities, str):
        raise ValueError(
            "correlation() takes two numbers for means and for volatilities. Only a view on "
            'variance or volatility can leave its mean "free".'
        )
    means = None if means is None else pair.each(means, "means")
    if volatilities is not None:
        volatilities = pair.each(volatilities, "volatilities")
        if volatilities.min() <= 0:
            raise ValueError(f"volatilities must be positive, not {volatilities.min():g}.")
    return Correlation(replace(first, index=index), pair, means, volatilities)


@dataclass(frozen=True, eq=False, repr=False)
class Variance(Statistic):
    means: Array | None
    free: bool

    limits = (0.0, np.inf)

    @classmethod
    def read(cls, values: Any, mean: Any) -> Variance:
        x = Variables.read(values, f"The argument of {cls.__name__.lower()}()")
        if not isinstance(mean, str):
            return cls(x, None if mean is None else x.each(mean, "mean"), False)
        if mean != "free":
            raise ValueError(f'mean must be a number, one for each column or "free", not {mean!r}.')
        return cls(x, None, True)

    def add_rows(self, stage: Stage, builder: RowBuilder) -> None:
        bounds = self._variances(builder.lo, builder.hi)
        stated = None if self.means is None else self.means[builder.column]
        if self.free or (stated is None and builder.ledger.reversed):
            if stage is Stage.STATED:
                builder.search(FreeMean(builder, *bounds))
        elif stage is Stage.VARIANCES or (stage is Stage.STATED and stated is not None):
            mean = builder.fix(builder.label("mean"), builder.values, stated)
            if stage is Stage.VARIANCES:
                builder.require(variance_row(builder, mean, *bounds))

    def _variances(self, lo: float, hi: float) -> tuple[float, float]:
        return lo, hi


class Volatility(Variance):
    def _variances(self, lo: float, hi: float) -> tuple[float, float]:
        return lo * abs(lo), hi * hi


@dataclass(frozen=True, eq=False, repr=False)
class Correlation(Statistic):
    pair: Variables
    means: Array | None
    volatilities: Array | None

    limits = (-1.0, 1.0)

    def add_rows(self, stage: Stage, builder: RowBuilder) -> None:
        if stage is Stage.CORRELATIONS:
            first, second = self._standardised(builder)
            builder.require(Row("correlation", first * second, builder.lo, builder.hi))
        elif stage is Stage.VARIANCES and self.volatilities is not None:
            self._standardised(builder)
        elif stage is Stage.VARIANCES or self.means is not None:
            self._means(builder)

    def _means(self, builder: RowBuilder) -> list[float]:
        stated = [None, None] if self.means is None else self.means
        return [
            builder.fix(self.pair.label("mean", i), values, stated[i])
            for i, values in enumerate(self.pair.rows)
        ]

    def _standardised(self, builder: RowBuilder) -> list[Array]:
        scores = []
        for i, mean in enumerate(self._means(builder)):
            label, deviation = self.pair.label("variance", i), self.pair.rows[i] - mean
            stated = None if self.volatilities is None else self.volatilities[i] ** 2
            spread = math.sqrt(max(builder.fix(label, deviation**2, stated), 0))
            if spread <= ROUNDING * np.abs(self.pair.rows[i]).max():
                raise ValueError(
                    f"Constraint {builder.name!r} has no correlation to set: the {label} is zero. "
                    "Use a quantity that varies across the scenarios."
                )
            scores.append(deviation / spread)
        return scores
