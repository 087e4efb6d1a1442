"""Statistics of the outcomes under fitted weights."""

from __future__ import annotations

import numbers
from functools import cached_property
from typing import Any

import numpy as np

from .._base.containers import index_of, is_sparse
from .._base.inputs import Array, as_floats, as_table, check_finite_rows, is_function, is_operator
from .._base.labels import shared_index, table_index
from .._verify.certificate import DEFAULT_TOL


class Posterior:
    """What any object with ``weights`` that sum to one can report.

    ``values`` has one entry, or one row, per outcome, and need not be among the constraints.
    For a table of weights, it may have their shape.
    A pandas frame gives labelled results; anything else gives numbers and arrays.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> pips = [1, 2, 3, 4, 5, 6]
    >>> die = mx.Problem().subject_to(m=mx.mean(pips) == 4.5).solve()
    >>> round(die.mean(pips), 6), die.quantile(pips, 0.5)
    (4.5, 5.0)
    """

    weights: Array

    @property
    def index(self) -> Any:
        """The pandas index of the outcomes, if the inputs had one."""
        return None

    def mean(self, values: Any) -> Any:
        """``sum_j w[j] * values[j]``, with the weights scaled to sum to one."""
        return self._sum(self._w, values)

    def _sum(self, weights: Array, values: Any) -> Any:
        if is_sparse(values := self._flat(values)) or is_operator(values):
            rows = self._one_per_outcome(as_table(values, "The values")).T
            check_finite_rows(rows if rows.ndim == 2 else rows[None], "The values")
            return _labelled(rows @ weights, values)
        return _labelled(weights @ self._read(values), values)

    def variance(self, values: Any) -> Any:
        """The variance of each column about its mean, with no small-sample correction."""
        return _labelled(self._probabilities @ self._centred(values) ** 2, values)

    def volatility(self, values: Any) -> Any:
        """The standard deviation of each column."""
        return self.variance(values) ** 0.5

    def covariance(self, values: Any) -> Any:
        """The covariance matrix of the columns. For a vector, its variance."""
        rooted = self._centred(values).T * np.sqrt(self._probabilities)
        return _labelled(rooted @ rooted.T, values)

    def correlation(self, values: Any) -> Any:
        """The correlation matrix of the columns, with NaN for one that does not vary."""
        covariance = np.asarray(self.covariance(values))
        spread = np.sqrt(covariance.diagonal() if covariance.ndim else covariance)
        with np.errstate(invalid="ignore"):
            return _labelled(np.clip(covariance / np.multiply.outer(spread, spread), -1, 1), values)

    def quantile(self, values: Any, level: Any) -> Any:
        """The least value with cumulative probability ``level`` or more: for a loss, its VaR.

        Several levels give one row each.
        """
        levels, table = checked_levels(level, closed=True), self._read(values := self._flat(values))
        return _labelled(self._quantiles(table, levels), values, levels)

    def cvar(self, loss: Any, level: Any = 0.95) -> Any:
        """The mean of the largest ``1 - level`` of the loss, splitting the outcome at the VaR."""
        levels, table = checked_levels(level), self._read(loss := self._flat(loss))
        tails = [
            var + self._w @ np.maximum(table - var, 0) / (1 - one)
            for one, var in zip(levels.flat, self._quantiles(table, levels.ravel()), strict=True)
        ]
        return _labelled(np.reshape(tails, levels.shape + table.shape[1:]), loss, levels)

    def resample(
        self, size: int | None = None, *, seed: Any = None, method: str = "systematic"
    ) -> Any:
        """Positions of outcomes drawn with these weights, in random order.

        Parameters
        ----------
        size : int, optional
            The number of draws. The default is the number of outcomes.
        seed : int or numpy.random.Generator, optional
        method : {"systematic", "multinomial"}
            Systematic draws give each outcome a count within one of ``size * w``.
            Multinomial draws are independent.
        """
        size = len(self._w) if size is None else size
        if not isinstance(size, numbers.Integral):
            raise TypeError(
                f"size must be a whole number of draws, not a {type(size).__name__}. The result "
                "holds positions: index your data with it."
            )
        if size < 1:
            raise ValueError(f"size must be at least 1, not {size}.")
        rng = np.random.default_rng(seed)
        if method == "systematic":
            points = rng.permutation((np.arange(size) + rng.random()) / size)
        elif method == "multinomial":
            points = rng.random(int(size))
        else:
            raise ValueError(f"method must be 'systematic' or 'multinomial', not {method!r}.")
        used = np.flatnonzero(self._probabilities)
        return used[np.searchsorted(np.cumsum(self._w[used])[:-1], points, side="right")]

    @cached_property
    def _w(self) -> Array:
        """The weights in memory: a Dask problem's are lazy."""
        return np.asarray(self.weights)

    @property
    def _probabilities(self) -> Array:
        if (least := self._w.min()) < 0:
            raise ValueError(
                f"Weight {self._w.argmin()} is {least:g} of the total, so the weights are not a "
                "distribution and only mean() applies. Use a divergence that is not signed."
            )
        return self._w

    def _flat(self, values: Any) -> Any:
        """Values in the shape of a table of weights, as one for each outcome."""
        return values

    def _read(self, values: Any) -> Array:
        values = self._flat(values)
        table = outcome_values(values, "The values")
        shared_index(self.index, table_index(values, "The values"), "The values' index")
        return np.asarray(self._one_per_outcome(table))

    def _one_per_outcome(self, table: Any) -> Any:
        if table.shape[0] != self.weights.size:
            raise ValueError(
                f"The values have shape {table.shape}, but there are {self.weights.size} "
                "outcomes. Give one entry, or one row, per outcome."
            )
        return table

    def _centred(self, values: Any) -> Array:
        table = self._read(values)
        # Starting from one outcome leaves a constant column at exactly zero.
        table -= table[self._w.argmax()].copy()
        table -= self._w @ table
        return table

    def _quantiles(self, table: Array, levels: Array) -> Array:
        used = np.flatnonzero(self._probabilities)
        found = []
        for column in table.reshape(len(table), -1).T:
            order = used[np.argsort(column[used])]
            reached = np.cumsum(self._w[order], dtype=np.longdouble)[:-1]
            places = np.searchsorted(reached, levels - level_slack(levels))
            found.append(column[order[np.where(levels == 1, -1, places)]])
        return np.stack(found, axis=-1).reshape(levels.shape + table.shape[1:])


def outcome_values(values: Any, what: str) -> Array:
    """A finite float64 copy of a vector, or of a table with one row per outcome."""
    if is_function(values):
        raise TypeError(f"{what} must be given at the outcomes, not as a function.")
    table = as_floats(values.toarray() if is_sparse(values) else values, what)
    if table.ndim not in (1, 2) or not table.size:
        raise ValueError(
            f"{what} must have one entry, or one row, per outcome, but the shape is {table.shape}."
        )
    return table


def level_slack(level: Any) -> Any:
    """A cumulative probability this near a level has reached it: a certified row can miss so."""
    return level * (2 * DEFAULT_TOL * (1 - level) + 1e-13)


def checked_levels(level: Any, *, closed: bool = False) -> Array:
    """One or more probabilities between 0 and 1, with those ends allowed if ``closed``."""
    levels = as_floats(level, "level")
    outside = (levels < 0) | (levels > 1) if closed else (levels <= 0) | (levels >= 1)
    if outside.any() or levels.ndim > 1:
        raise ValueError(f"level must be a probability between 0 and 1, such as 0.95, not {level}.")
    return levels


def _labelled(result: Any, values: Any, rows: Array | None = None) -> Any:
    """Name the last axis after a pandas frame's columns, and the first after ``rows`` or them."""
    if not np.ndim(result):
        return float(result)
    if index_of(values) is None or values.ndim == 1:
        return result
    import pandas as pd

    if result.ndim == 1:
        return pd.Series(result, index=values.columns)
    return pd.DataFrame(result, values.columns if rows is None else rows, values.columns)
