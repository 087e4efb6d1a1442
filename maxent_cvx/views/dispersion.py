"""Views on variance, volatility and correlation, which are linear once lower moments are fixed."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..inputs import EPS, Array, frozen, shared_index
from .drafts import Draft, Row, Stage
from .statistic import Statistic, Variables


def variance(values: Any, mean: Any = None) -> Statistic:
    """The posterior variance, with the mean held fixed.

    Parameters
    ----------
    values : array_like of shape (k,) or (k, m)
        One entry, or one row, per scenario. Each column has its own target.
    mean : float or array_like of shape (m,), optional
        The posterior mean. By default it stays where the other constraints put it, and the
        solution's ``notes`` give the value.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> r = [-0.1, 0.0, 0.1]
    >>> mx.Problem().subject_to(v=mx.variance(r, mean=0.0) == 0.002).solve().weights.round(6)
    array([0.1, 0.8, 0.1])
    """
    x = Variables.read(values, "The argument of variance()")
    return Variance(x, None if mean is None else x.each(mean, "mean"))


def volatility(values: Any, mean: Any = None) -> Statistic:
    """The posterior standard deviation: `variance` with its target squared.

    The solution reports the row, and a soft view is charged, in units of variance.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> r = [-0.1, 0.0, 0.1]
    >>> calm = mx.Problem().subject_to(v=mx.volatility(r) <= 0.05).solve()
    >>> round(calm.volatility(r), 6)
    0.05
    """
    x = Variables.read(values, "The argument of volatility()")
    return Volatility(x, None if mean is None else x.each(mean, "mean"))


def correlation(x: Any, y: Any, *, means: Any = None, volatilities: Any = None) -> Statistic:
    """The posterior correlation of two quantities, with their means and variances held fixed.

    Parameters
    ----------
    x, y : array_like of shape (k,)
    means, volatilities : pair of float, optional
        Their posterior values. By default they stay where the other constraints put them, views
        on variance included, and the solution's ``notes`` give the values.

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
    names = (getattr(x, "name", None) or "x", getattr(y, "name", None) or "y")
    labels = names if names[0] != names[1] else ("x", "y")
    pair = Variables(frozen(np.vstack([first.rows, second.rows])), labels, index, False)
    means = None if means is None else pair.each(means, "means")
    if volatilities is not None:
        volatilities = pair.each(volatilities, "volatilities")
        if volatilities.min() <= 0:
            raise ValueError(f"volatilities must be positive, not {volatilities.min():g}.")
    return Correlation(replace(first, index=index), pair, means, volatilities)


@dataclass(frozen=True, eq=False, repr=False)
class Variance(Statistic):
    means: Array | None

    limits = (0.0, np.inf)

    def add_rows(self, stage: Stage, draft: Draft, lo: Array, hi: Array) -> None:
        if stage is Stage.STATED and self.means is not None:
            _deviations(self.x, self.means, draft)
        elif stage is Stage.VARIANCES:
            for i, deviation in enumerate(_deviations(self.x, self.means, draft)):
                draft.require(Row(self.x.label("variance", i), deviation**2, lo[i], hi[i]))


class Volatility(Variance):
    def add_rows(self, stage: Stage, draft: Draft, lo: Array, hi: Array) -> None:
        super().add_rows(stage, draft, lo * np.abs(lo), hi * hi)


@dataclass(frozen=True, eq=False, repr=False)
class Correlation(Statistic):
    pair: Variables
    means: Array | None
    volatilities: Array | None

    limits = (-1.0, 1.0)

    def add_rows(self, stage: Stage, draft: Draft, lo: Array, hi: Array) -> None:
        if stage is Stage.STATED and self.means is not None:
            _deviations(self.pair, self.means, draft)
        elif stage is Stage.VARIANCES:
            _deviations(self.pair, self.means, draft)
            if self.volatilities is not None:
                self._standardised(draft)
        elif stage is Stage.CORRELATIONS:
            first, second = self._standardised(draft)
            draft.require(Row("correlation", first * second, lo[0], hi[0]))

    def _standardised(self, draft: Draft) -> list[Array]:
        scores = []
        for i, deviation in enumerate(_deviations(self.pair, self.means, draft)):
            label = self.pair.label("variance", i)
            stated = None if self.volatilities is None else self.volatilities[i] ** 2
            spread = math.sqrt(max(draft.fix(label, deviation**2, stated), 0))
            if spread <= 64 * EPS * np.abs(self.pair.rows[i]).max():
                raise ValueError(
                    f"Constraint {draft.name!r} has no correlation to set: the {label} is zero. "
                    "Use a quantity that varies across the scenarios."
                )
            scores.append(deviation / spread)
        return scores


def _deviations(x: Variables, means: Array | None, draft: Draft) -> list[Array]:
    """Fix each quantity's mean, and give its distances from it."""
    return [
        values - draft.fix(x.label("mean", i), values, None if means is None else means[i])
        for i, values in enumerate(x.rows)
    ]
